//! Converts the flags and structures that another ABI lays out differently from the host's. The table says which
//! arguments those are.
//!
//! The host gets a copy of each such structure, even of one that it only fills in, and the guest's is rewritten if the
//! copy changes. So the guest sees exactly the writes that the kernel makes, also in a call that fails.

use weft_translator::guest::aarch64::state::ADDRESS_MASK;

use super::Call;
use super::handlers::Handler;
use crate::elf::Isa;
use crate::host::{Errno, Outcome, Sysno, address_of_mut};
use crate::kernel::table::{self, Argument, Names, Row, Size, Structure, swap_open_flags};
use crate::linux::{Thread, user};

/// This stands for memory that the guest cannot read. The kernel then fails if, and only if, it needs that memory.
pub(super) const UNREADABLE: u64 = 0xffff_8000_0000_0000;
/// No call takes a longer array from a 32-bit address space.
const MAX_ELEMENTS: usize = 1 << 20;
/// The most events that one wait returns. The rest stay ready for the next.
const MAX_EVENTS: i32 = 1024;
const MAX_GROUPS: i32 = 65536;

/// Converts `O_` flags or an id, which need no memory of their own.
fn convert_value(isa: Isa, argument: Argument, value: u64) -> u64 {
    match argument {
        Argument::Named(Names::Open) => swap_open_flags(isa, value),
        Argument::ShortId if value as u16 == u16::MAX => u32::MAX.into(),
        Argument::ShortId => value & 0xffff,
        _ => value,
    }
}

/// Whether a 64-bit ABI has the host's form of everything in `row`, whatever the call's command is.
pub(super) fn is_needless(isa: Isa, row: &Row) -> bool {
    let is_same = |argument: Argument| match (argument, argument.size()) {
        (Argument::Named(Names::Open) | Argument::DecidedBy(_), _) => false,
        (_, Some(Size::One(structure) | Size::Many(structure, _) | Size::Results(structure, _))) => {
            structure.is_as_on_host(isa)
        }
        _ => true,
    };
    row.arguments.into_iter().chain([row.result]).all(is_same)
}

/// The kernel ignores a tag where it only names a range of memory, and elsewhere if the program asks it to.
fn remove_tags(thread: &Thread, call: &mut Call) {
    for (index, argument) in call.row.arguments() {
        let is_pointer = matches!(argument, Argument::Path(_) | Argument::Text | Argument::Texts)
            || argument.size().is_some_and(|size| size != Size::ANY);
        let value = &mut call.arguments[index];
        if argument == Argument::Address && !matches!(call.row.number, Sysno::brk | Sysno::mmap)
            || is_pointer && thread.process.accepts_tags() && *value >> 55 & 1 == 0
        {
            *value &= ADDRESS_MASK;
        }
    }
}

/// The host's form of something in the guest's memory.
pub(super) struct Staged {
    isa: Isa,
    address: u64,
    /// `None` for a set of bits, which only needs more room.
    structure: Option<Structure>,
    host: Vec<u8>,
    /// What `host` held before the call.
    before: Vec<u8>,
}

impl Staged {
    /// Converts an array of the guest's.
    pub fn read(isa: Isa, structure: Structure, address: u64, count: usize) -> Outcome<Self> {
        let (size, host_size) = (structure.view(isa).size(), structure.host_size());
        if count > MAX_ELEMENTS {
            return Err(Errno::EFAULT);
        }
        // One buffer serves first for the guest's bytes.
        let mut before = Vec::with_capacity(count * size.max(host_size));
        before.resize(count * size, 0);
        user::read_bytes(address, &mut before)?;
        let mut host = vec![0; count * host_size];
        for (from, to) in before.chunks_exact(size).zip(host.chunks_exact_mut(host_size)) {
            structure.to_host(isa, from, to);
        }
        before.clone_from(&host);
        Ok(Self { isa, address, structure: Some(structure), host, before })
    }

    /// Where the host is to find it.
    pub fn host_address(&mut self) -> u64 {
        self.host.as_mut_ptr() as u64
    }

    /// Gives the guest the first `count` elements.
    fn write(&self, thread: &Thread, structure: Structure, count: usize) -> Outcome<()> {
        let size = structure.view(self.isa).size();
        let mut guest = vec![0; count * size];
        for (from, to) in self.host.chunks_exact(structure.host_size()).zip(guest.chunks_exact_mut(size)) {
            structure.to_guest(self.isa, from, to)?;
        }
        thread.write_bytes(self.address, &guest)
    }

    /// Gives the guest whatever the call has written.
    fn write_back(&self, thread: &Thread, outcome: Outcome) -> Outcome<()> {
        match self.structure {
            Some(structure) if self.before.is_empty() => self.write(thread, structure, outcome.unwrap_or(0) as usize),
            _ if self.host == self.before => Ok(()),
            Some(structure) => self.write(thread, structure, self.host.len() / structure.host_size()),
            None => {
                let changes = self.host.iter().zip(&self.before).rposition(|(new, old)| new != old);
                thread.write_bytes(self.address, &self.host[..changes.map_or(0, |last| last + 1)])
            }
        }
    }
}

impl Call {
    /// Makes the host's form of what argument `index` points to, if that differs from the guest's.
    fn stage(&mut self, index: usize, size: Size) -> Option<Outcome<Staged>> {
        let (isa, address) = (self.isa, Some(self.arguments[index]).filter(|&address| address != 0)?);
        let count = |argument: u8| Some(self.arguments[usize::from(argument)] as u32 as usize).filter(|&it| it != 0);
        let differing = |structure: Structure| (!structure.is_as_on_host(isa)).then_some(structure);
        Some(match size {
            Size::One(structure) => Staged::read(isa, differing(structure)?, address, 1),
            Size::Many(structure, argument) => Staged::read(isa, differing(structure)?, address, count(argument)?),
            Size::Vectors(argument) => Staged::read(isa, differing(Structure::Vector)?, address, count(argument)?),
            Size::Results(structure, argument) => {
                let (structure, count) = (differing(structure)?, &mut self.arguments[usize::from(argument)]);
                let most = if structure == Structure::Event { MAX_EVENTS } else { MAX_GROUPS };
                *count = Some((*count as i32).min(most)).filter(|&count| count > 0)? as u64;
                let host = vec![0; *count as usize * structure.host_size()];
                Ok(Staged { isa, address, structure: Some(structure), host, before: Vec::new() })
            }
            Size::Bits(argument) if isa.word_size() == 4 => {
                // The calls on memory nodes are given one more than the number of bits.
                let spare = usize::from(!matches!(self.row.number, Sysno::select | Sysno::pselect6));
                let words = (count(argument)? - spare).div_ceil(32);
                // The kernel reads no more bits than there are descriptors, so a set may be shorter than is claimed.
                let mut before = vec![0; Some(words).filter(|words| words % 2 == 1 && *words < MAX_ELEMENTS)? * 4];
                user::read_bytes(address, &mut before).ok()?;
                Ok(Staged { isa, address, structure: None, host: [&before[..], &[0; 4]].concat(), before })
            }
            _ => return None,
        })
    }
}

/// Has `make` make the call with the host's flags and structures in place of the guest's.
pub(super) fn with_host_arguments(thread: &mut Thread, call: &mut Call, make: Handler) -> Outcome {
    if call.isa == Isa::Aarch64 {
        remove_tags(thread, call);
    }
    let (row, mut copies) = (call.row, [const { None }; 6]);
    for (index, argument) in row.arguments() {
        call.arguments[index] = match argument.size().and_then(|size| call.stage(index, size)) {
            Some(Ok(staged)) => copies[index].insert(staged).host_address(),
            Some(Err(_)) => UNREADABLE,
            None => convert_value(call.isa, argument, call.arguments[index]),
        };
    }
    let outcome = make(thread, call);
    for (staged, argument) in copies.iter().zip(row.arguments) {
        // It is the array that is converted, and not the buffers that it names.
        if let Some(staged) = staged
            && argument.written().is_some_and(|size| !matches!(size, Size::Vectors(_)))
        {
            staged.write_back(thread, outcome)?;
        }
    }
    outcome.map(|result| match row.result {
        Argument::ShortId => table::shorten_id(result),
        other => convert_value(call.isa, other, result),
    })
}

/// The flags of `openat2` as the host has them, and the rest of its structure.
pub(super) fn open_how(call: &Call, address: u64, size: u64) -> Outcome<Vec<u64>> {
    let mut how = vec![0_u64; 512];
    let bytes = bytemuck::cast_slice_mut(&mut how).get_mut(..size as usize).ok_or(Errno::E2BIG)?;
    user::read_bytes(address, bytes)?;
    how[0] = convert_value(call.isa, Argument::Named(Names::Open), how[0]);
    Ok(how)
}

/// An i386 program sees the host's machine, as it would natively.
pub(super) fn system_name(thread: &mut Thread, call: &mut Call) -> Outcome {
    const MACHINE: usize = 4;
    if call.isa == Isa::I386 {
        return call.pass(thread);
    }
    let mut fields = [[0_u8; 65]; 6];
    thread.call(Sysno::uname, [address_of_mut(&mut fields)])?;
    let machine = call.isa.platform().as_bytes();
    fields[MACHINE].fill(0);
    fields[MACHINE][..machine.len()].copy_from_slice(machine);
    thread.write(call.arguments[0], &fields).map(|()| 0)
}

/// The guest cannot run the host's vDSO, so weft calls it, and still saves entering the kernel.
pub(super) fn read_clock(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [first, second, ..] = call.arguments;
    let clock = match call.row.number {
        Sysno::clock_gettime => first as i32,
        Sysno::gettimeofday if second == 0 => libc::CLOCK_REALTIME,
        Sysno::time => libc::CLOCK_REALTIME_COARSE,
        _ => return call.pass(thread),
    };
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call fills in `time`.
    if unsafe { libc::clock_gettime(clock, &mut time) } != 0 {
        return call.pass(thread);
    }
    match call.row.number {
        Sysno::clock_gettime => thread.write(second, &[time.tv_sec, time.tv_nsec]).map(|()| 0),
        Sysno::gettimeofday => thread.write_optional(first, &[time.tv_sec, time.tv_nsec / 1000]).map(|()| 0),
        _ => thread.write_optional(first, &time.tv_sec).map(|()| time.tv_sec as u64),
    }
}
