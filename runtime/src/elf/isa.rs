//! The instruction sets that a program can be built for.

use weft_translator::guest::Guest;
use weft_translator::guest::aarch64::Aarch64;
use weft_translator::guest::x86::X86;

/// The instruction sets that weft runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Isa {
    /// 64-bit x86.
    X86_64,
    /// 64-bit Arm.
    Aarch64,
    /// 32-bit x86.
    I386,
}

impl Isa {
    pub(crate) fn guest(self) -> &'static dyn Guest {
        match self {
            Self::X86_64 => &X86::Long,
            Self::Aarch64 => &Aarch64::UNTAGGED,
            Self::I386 => &X86::Protected,
        }
    }

    /// The length of the instruction at the start of `bytes`, or of as much of it as is there.
    pub(crate) fn instruction_length(self, bytes: &[u8]) -> usize {
        match self {
            Self::X86_64 => X86::Long.instruction_length(bytes),
            Self::Aarch64 => bytes.len().min(4),
            Self::I386 => X86::Protected.instruction_length(bytes),
        }
    }

    /// Linux's name for it.
    pub(crate) const fn platform(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
            Self::I386 => "i686",
        }
    }

    /// The size of a pointer, and of C's `long`.
    pub const fn word_size(self) -> usize {
        if matches!(self, Self::I386) { 4 } else { 8 }
    }
}
