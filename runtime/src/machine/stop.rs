//! The reasons that a guest stops.

use std::fmt;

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
