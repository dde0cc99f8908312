//! The reasons that a guest stops, and those that a request fails.

use std::{fmt, io};

/// Why a guest has stopped. Its registers are exact, and running it again goes on from there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// It asked to exit with this status. The program counter is at the system call.
    Exit(i32),
    /// It sent itself this signal, as `abort` does, or wrote to a closed pipe. The program counter is at the system call.
    Signal(i32),
    /// The next instruction faults. It has changed no register.
    Fault(Fault),
    /// The next instruction is undefined, or one that weft does not run.
    IllegalInstruction,
    /// It met a breakpoint instruction or x86's trap flag. The program counter is where the processor leaves it: past
    /// the instruction on x86, and at it on AArch64.
    Breakpoint,
    /// It has no fuel left for the next instruction.
    OutOfFuel,
    /// An [`Interrupter`](super::Interrupter) asked it to.
    Interrupted,
    /// A hook or a host function called [`Machine::stop`](super::Machine::stop).
    Requested,
    /// It has come to the address that was given to [`Machine::run_to`](super::Machine::run_to).
    Reached,
    /// It has run the one instruction of a [`Machine::step`](super::Machine::step).
    Stepped,
    /// The function that the host called has returned.
    Returned,
}

/// What an instruction could not do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// What went wrong.
    pub kind: FaultKind,
    /// The first byte that was refused, for the kinds that have an access. Otherwise it is `pc`.
    pub address: u64,
    /// The instruction's address.
    pub pc: u64,
}

/// The kinds of [`Fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultKind {
    /// Nothing is mapped at the address.
    Unmapped(AccessKind),
    /// The page's protection forbids the access.
    Protected(AccessKind),
    /// An AArch64 address or program counter is not aligned as it must be.
    Misaligned,
    /// x86's general protection fault: a privileged instruction, or a vector that is not aligned as it must be.
    General,
    /// Integer division by zero, or a quotient that does not fit.
    Divide,
    /// A floating-point exception that the guest has unmasked.
    Float,
}

/// What a guest does with memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AccessKind {
    /// A load.
    Read,
    /// A store.
    Write,
    /// The fetch of an instruction.
    Execute,
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, address, pc } = *self;
        let verb = |access| match access {
            AccessKind::Read => "a read of",
            AccessKind::Write => "a write to",
            AccessKind::Execute => "a jump to",
        };
        match kind {
            FaultKind::Unmapped(access) => write!(out, "{} unmapped memory at {address:#x}", verb(access)),
            FaultKind::Protected(access) => write!(out, "{} protected memory at {address:#x}", verb(access)),
            FaultKind::Misaligned => out.write_str("a misaligned address"),
            FaultKind::General => out.write_str("a general protection fault"),
            FaultKind::Divide => out.write_str("a division that has no result"),
            FaultKind::Float => out.write_str("a floating-point exception"),
        }?;
        write!(out, ", by the instruction at {pc:#x}")
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exit(status) => write!(out, "an exit with status {status}"),
            Self::Signal(number) => write!(out, "signal {number}"),
            Self::Fault(fault) => fault.fmt(out),
            Self::IllegalInstruction => out.write_str("an illegal instruction"),
            Self::Breakpoint => out.write_str("a breakpoint"),
            Self::OutOfFuel => out.write_str("the end of its fuel"),
            Self::Interrupted => out.write_str("an interrupt"),
            Self::Requested => out.write_str("a hook's request"),
            Self::Reached => out.write_str("the address that it was to run to"),
            Self::Stepped => out.write_str("the end of a step"),
            Self::Returned => out.write_str("the return of a call"),
        }
    }
}

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The guest stopped before it had done what was asked. [`Machine::finish`](super::Machine::finish) resumes a call.
    #[error("the guest was stopped by {0}")]
    Stopped(Stop),
    /// A file or folder could not be read.
    #[error("cannot open {}: {source}", .path.display())]
    Unreadable {
        /// Its name.
        path: std::path::PathBuf,
        /// What the host said.
        source: io::Error,
    },
    /// The file is not a program that a machine can run.
    #[error("{0}")]
    BadProgram(String),
    /// A guest cannot be given these arguments and environment variables.
    #[error("the guest's arguments and variables cannot be passed: {0}")]
    BadArguments(&'static str),
    /// The program has no such symbol.
    #[error("the program has no symbol `{}`; check the name, and that it is neither stripped nor inlined", .0.escape_debug())]
    UnknownSymbol(String),
    /// The byte at this address is not mapped, or refuses the access.
    #[error("the guest's memory at {0:#x} is not accessible")]
    Inaccessible(u64),
    /// A range of pages is empty, is not aligned to 4 KiB or takes in the last page of the address space.
    #[error("{size:#x} bytes at {address:#x} are not a range of 4 KiB pages that the guest can have")]
    BadRange {
        /// Its start.
        address: u64,
        /// Its size.
        size: u64,
    },
    /// A new mapping would cover the one at this address.
    #[error("the guest's memory at {0:#x} is mapped already; unmap it first")]
    Overlap(u64),
    /// The request would pass [`Config::memory_limit`](super::Config::memory_limit), or no addresses are free for it.
    #[error("the guest needs more memory than its limit allows; raise the limit")]
    MemoryLimit,
    /// The guest has this many stretches of memory with different protections.
    #[error("the guest has {0} mappings, which is the most; join or unmap some")]
    TooManyMappings(usize),
    /// There are this many host functions that have no address in the guest's own code.
    #[error("the machine has {0} pointers to host functions, which is the most")]
    TooManyFunctions(usize),
    /// The snapshot is of a machine with another program.
    #[error("the snapshot was taken from another program; make a machine from it instead")]
    ForeignSnapshot,
    /// [`Machine::finish`](super::Machine::finish) found no call to finish.
    #[error("no call is in progress")]
    NoCall,
    /// The host refused memory.
    #[error(
        "the host refused memory: {0}; raise `ulimit -v` or vm.max_map_count, or if it forbids executable memory use the interpreter"
    )]
    Host(io::Error),
    /// An earlier [`Error::Host`] has left the machine's memory in an unknown state.
    #[error("the host refused this machine memory earlier; make a new one")]
    Broken,
}
