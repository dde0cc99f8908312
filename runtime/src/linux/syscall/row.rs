//! The shape of a row in the system call table.

use std::sync::atomic::{AtomicU16, Ordering};

use super::Call;
use super::table::ROWS;
use crate::host::{Outcome, Sysno};
use crate::linux::Thread;

/// How much memory a pointer argument names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    /// This many bytes, or at most this many where another argument's meaning decides.
    Bytes(u16),
    /// As many elements as another argument says.
    Counted { argument: u8, each: u8 },
    /// An array of `iovec`, as long as another argument says, and the buffers that it names.
    Vectors(u8),
    /// A `stat`.
    Status,
    /// An `epoll_event`.
    Event,
    /// An array of `epoll_event`, as long as another argument says.
    Events(u8),
    /// A `msghdr`, and all that it names.
    Message,
    /// An array of `mmsghdr`, as long as another argument says.
    Messages(u8),
}

/// Whether a call follows a symbolic link at the end of its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Follow {
    Always,
    Never,
    /// Unless this argument has `AT_SYMLINK_NOFOLLOW`.
    UnlessFlag(u8),
    /// If this argument has `AT_SYMLINK_FOLLOW`.
    IfFlag(u8),
    /// Unless this argument has `O_NOFOLLOW`.
    UnlessOpenFlag(u8),
}

/// What an argument is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    /// The call has no more arguments.
    Unused,
    /// A number, an id or flags that fit 32 bits.
    Number,
    /// `O_` flags.
    OpenFlags,
    /// A file offset, or another number that takes 64 bits on the host.
    Wide,
    /// An address that the kernel does not read through.
    Address,
    Descriptor,
    /// The descriptor that the next argument's path is relative to.
    Directory,
    /// A descriptor number that the call is to use or close.
    NewDescriptor,
    Path(Follow),
    /// Any other string.
    Text,
    /// Memory that the kernel reads.
    Input(Size),
    /// Memory that the kernel writes, and may read first.
    Output(Size),
}

#[derive(Clone, Copy)]
pub enum Handling {
    /// The host does it.
    Pass,
    Function(fn(&mut Thread, &mut Call) -> Outcome),
    /// The host does it, if the guest has the host's ABI.
    Convert(fn(&mut Thread, &mut Call) -> Outcome),
    /// A translator cannot honour it, so the guest is told that the kernel lacks it.
    Refuse,
}

/// One system call.
pub struct Row {
    /// The host's number, which also gives the name.
    pub number: Sysno,
    pub(super) arguments: [Argument; 6],
    pub(super) handling: Handling,
}

/// The position in [`ROWS`] of each host number.
static POSITIONS: [u16; 512] = {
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
    pub(super) const fn new(number: Sysno, listed: &[Argument], handling: Handling) -> Self {
        let mut arguments = [Argument::Unused; 6];
        arguments.split_at_mut(listed.len()).0.copy_from_slice(listed);
        Self { number, arguments, handling }
    }

    /// The row for one of the host's numbers.
    pub fn numbered(number: usize) -> Option<&'static Self> {
        ROWS.get(usize::from(*POSITIONS.get(number)?))
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        ROWS.iter().find(|row| row.number.name() == name)
    }

    /// Each argument, with its position.
    pub fn arguments(&self) -> impl Iterator<Item = (usize, Argument)> {
        self.arguments.iter().copied().take_while(|&argument| argument != Argument::Unused).enumerate()
    }

    /// Whether i386's call of this name takes the same arguments: nothing wide, and no structure.
    pub fn is_same_for_32_bits(&self) -> bool {
        self.arguments().all(|(_, argument)| match argument {
            Argument::Input(size) | Argument::Output(size) => matches!(size, Size::Counted { each: 1, .. }),
            Argument::Wide | Argument::Address => false,
            _ => true,
        })
    }
}

/// The rows of another ABI's numbers, each found by its name when it is first used.
pub struct RowCache([AtomicU16; 512]);

impl RowCache {
    pub const fn new() -> Self {
        Self([const { AtomicU16::new(0) }; _])
    }

    pub fn get(&self, number: usize, name: impl FnOnce() -> Option<&'static str>) -> Option<&'static Row> {
        // Each slot holds one more than the host's number.
        let slot = self.0.get(number)?;
        if slot.load(Ordering::Relaxed) == 0 {
            slot.store(Row::named(name()?)?.number.id() as u16 + 1, Ordering::Relaxed);
        }
        Row::numbered(usize::from(slot.load(Ordering::Relaxed)) - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_call_of_the_host_has_a_row() {
        let missing: Vec<_> = Sysno::iter().filter(|call| Row::numbered(call.id() as usize).is_none()).collect();
        assert_eq!(missing, []);
    }
}
