//! The system call table: each call's name and number in every ABI, its arguments, the structures that they point to
//! and the names of their values. It is only data: a process and a machine each decide what to do about a call.

mod commands;
mod i386;
mod layout;
mod names;
mod refused;
mod row;
mod rows;
mod structures;

use std::sync::atomic::{AtomicPtr, Ordering};

pub use i386::Number as I386Number;
pub use layout::{Field, Kind, shorten_id};
pub use names::{Names, swap_open_flags};
pub use refused::{is_ever_refused, refusal};
pub use row::{Argument, Follow, Row, Size};
use rows::ROWS;
pub use structures::Structure;

use super::Arguments;
use crate::elf::Isa;
use crate::kernel::{Errno, Outcome, Sysno};

/// No ABI has a number this high.
const NUMBERS: usize = 512;

/// The position in [`ROWS`] of each host number.
static POSITIONS: [u16; NUMBERS] = {
    let mut positions = [u16::MAX; _];
    let mut position = 0;
    while position < ROWS.len() {
        let number = ROWS[position].number.id() as usize;
        assert!(positions[number] == u16::MAX, "a call has two rows");
        positions[number] = position as u16;
        position += 1;
    }
    positions
};

impl Row {
    /// The host's rows.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        ROWS.iter()
    }

    /// The row for one of the host's numbers.
    pub fn numbered(number: usize) -> Option<Self> {
        ROWS.get(usize::from(*POSITIONS.get(number)?)).copied()
    }

    fn named(name: &str) -> Option<Self> {
        Self::all().find(|row| row.number.name() == name).copied()
    }
}

/// The rows of another ABI's numbers, each found when it is first used. There is no lock for `fork` to copy.
struct Table([AtomicPtr<Row>; NUMBERS]);

impl Table {
    const fn new() -> Self {
        Self([const { AtomicPtr::new(std::ptr::null_mut()) }; _])
    }

    fn get(&self, number: usize, find: impl FnOnce() -> Option<Row>) -> Option<Row> {
        let slot = self.0.get(number)?;
        // SAFETY: a slot holds nothing but a row that has been leaked.
        let known = unsafe { slot.load(Ordering::Acquire).as_ref() };
        known.copied().or_else(|| find().inspect(|&row| slot.store(Box::leak(Box::new(row)), Ordering::Release)))
    }
}

/// A system call as a guest has made it.
#[derive(Clone, Copy, Debug)]
pub struct Request {
    /// Whose ABI it follows.
    pub isa: Isa,
    /// Its number there.
    pub number: usize,
    /// Empty if the number is unknown.
    pub name: &'static str,
    /// Or the kernel's answer to a request that names no call.
    pub row: Outcome<Row>,
    /// One for each of the row's, in the host's order.
    pub arguments: Arguments,
}

impl Request {
    fn new(isa: Isa, number: usize, name: &'static str, row: Outcome<Row>, mut arguments: Arguments) -> Self {
        // Other ABIs give the thread pointer before the child's id.
        if isa != Isa::X86_64 && row.is_ok_and(|row| row.number == Sysno::clone) {
            arguments.swap(3, 4);
        }
        Self { isa, number, name, row, arguments }
    }

    /// Finds what a call's number and registers mean. `read` fills words from an address, as some calls of i386 keep
    /// their arguments in memory.
    pub fn decode(
        isa: Isa,
        number: usize,
        registers: Arguments,
        read: impl Fn(u64, &mut [u32]) -> Outcome<()>,
    ) -> Self {
        static GENERIC: Table = Table::new();
        let row = match isa {
            Isa::X86_64 => Row::numbered(number),
            Isa::I386 if let Some(number) = I386Number::new(number) => return i386::decode(number, registers, read),
            Isa::I386 => None,
            Isa::Aarch64 => GENERIC.get(number, || match syscalls::aarch64::Sysno::new(number)?.name() {
                "fstatat" => Row::named("newfstatat"),
                name => Row::named(name),
            }),
        };
        Self::new(isa, number, row.map_or("", |row| row.number.name()), row.ok_or(Errno::ENOSYS), registers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn without_rows(isa: Isa, numbers: impl Iterator<Item = (i32, &'static str)>) -> Vec<&'static str> {
        let has_row = |number| Request::decode(isa, number as usize, [1; 6], |_, _| Ok(())).row.is_ok();
        numbers.filter(|&(number, _)| !has_row(number)).map(|(_, name)| name).collect()
    }

    #[test]
    fn every_call_of_the_host_has_a_row() {
        assert_eq!(without_rows(Isa::X86_64, Sysno::iter().map(|call| (call.id(), call.name()))), [""; 0]);
    }

    #[test]
    fn every_call_of_aarch64_has_a_row() {
        // The crate lists these, but only 32-bit kernels have them.
        let calls = syscalls::aarch64::Sysno::iter().filter(|call| !(403..=423).contains(&call.id()));
        assert_eq!(without_rows(Isa::Aarch64, calls.map(|call| (call.id(), call.name()))), [""; 0]);
    }

    #[test]
    fn every_call_of_i386_that_a_64_bit_kernel_has_has_a_row() {
        let absent = "stty gtty ftime prof lock mpx ulimit profil idle vm86old bdflush vm86";
        let missing = without_rows(Isa::I386, I386Number::iter().map(|call| (call.id(), call.name())));
        assert_eq!(missing.into_iter().filter(|name| !name.contains("break")).collect::<Vec<_>>().join(" "), absent);
    }
}
