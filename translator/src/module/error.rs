//! Why a module cannot be built or loaded.

use super::{MAX_SIZE, VERSION};
use crate::GuestAddress;
use crate::bytecode::VerifyError;

/// Why a module cannot be built or loaded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ModuleError {
    /// The bytes do not start with [`MAGIC`](super::MAGIC).
    #[error("it is not a weft module; make one with `weft compile` or `weft asm`")]
    NotModule,
    /// The file has a later version than [`VERSION`].
    #[error("the module has format version {0}, and this weft reads up to version {VERSION}; install a newer weft")]
    NewerVersion(u32),
    /// The file has a number for an op, a type or a choice that a later release may have added.
    #[error("the module uses {what} {number}, which this weft does not know; install a newer weft")]
    Unknown {
        /// What is numbered.
        what: &'static str,
        /// Its number.
        number: u64,
    },
    /// The file is shorter than its header says.
    #[error("the module is truncated: it has {found} of at least {expected} bytes; copy or build it again")]
    Truncated {
        /// The file's size.
        found: u64,
        /// The size that it needs.
        expected: u64,
    },
    /// The file is not as it was written.
    #[error("the module is corrupted: {0}; copy or build it again")]
    Corrupted(&'static str),
    /// The file is larger than [`MAX_SIZE`].
    #[error("the module is larger than the limit of {} MiB; make its data smaller", MAX_SIZE >> 20)]
    TooLarge,
    /// The file is as it was written, and breaks the format.
    #[error("the module is malformed: {0}; correct the program that wrote it")]
    Malformed(&'static str),
    /// Segments, data or code are where they cannot be.
    #[error("{what} at {address:?} {problem}")]
    Misplaced {
        /// What it is.
        what: &'static str,
        /// Where it is.
        address: GuestAddress,
        /// What is wrong, and the cure.
        problem: &'static str,
    },
    /// An instruction breaks a rule. Its ops are counted from 1.
    #[error("in the instruction at {address:?}, {error}")]
    Instruction {
        /// The first instruction with the fault.
        address: GuestAddress,
        /// The op and the rule.
        error: VerifyError,
    },
}

pub(super) type Result<T> = std::result::Result<T, ModuleError>;

pub(super) fn require(holds: bool, problem: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(ModuleError::Malformed(problem)) }
}

pub(super) fn place(holds: bool, what: &'static str, address: GuestAddress, problem: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(ModuleError::Misplaced { what, address, problem }) }
}
