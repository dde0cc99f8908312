//! The register file that every guest ISA and engine shares, and the reasons that a guest leaves its code.

use crate::GuestAddress;

/// The number of integer registers in a [`Cpu`].
pub const INT_REGISTERS: usize = 48;
/// The number of 128-bit vector registers in a [`Cpu`].
pub const VECTOR_REGISTERS: usize = 32;
/// The integer register that holds the condition flags, as the bits named in [`flag`].
pub const FLAGS: usize = INT_REGISTERS - 1;

/// The bits of a flags word. They sit where `seto al` and `lahf` leave them, so an x86-64 host makes one cheaply.
pub mod flag {
    /// Signed overflow.
    pub const OVERFLOW: u64 = 1;
    /// Carry out of an addition, or borrow out of a subtraction.
    pub const CARRY: u64 = 1 << 8;
    /// The result's low byte has an even number of set bits.
    pub const PARITY: u64 = 1 << 10;
    /// Carry or borrow out of the low four bits.
    pub const HALF_CARRY: u64 = 1 << 12;
    /// The result is zero.
    pub const ZERO: u64 = 1 << 14;
    /// The result's top bit is set.
    pub const NEGATIVE: u64 = 1 << 15;
    /// Every flag. The other bits of a flags word carry no meaning.
    pub const ALL: u64 = OVERFLOW | CARRY | PARITY | HALF_CARRY | ZERO | NEGATIVE;
}

/// The floating-point environment of a new program: round to nearest, every exception masked.
pub const DEFAULT_FLOAT_ENVIRONMENT: u32 = 0x1f80;

/// The state of one guest thread. Each guest ISA's `state` module says which register is which.
#[derive(Clone, Debug, PartialEq, Eq)]
#[repr(C, align(64))]
pub struct Cpu {
    /// The integer registers.
    pub ints: [u64; INT_REGISTERS],
    /// The next instruction to run.
    pub pc: GuestAddress,
    /// Floating-point modes and sticky exception flags. The low sixteen bits are laid out as MXCSR.
    pub float_environment: u32,
    /// The vector registers.
    pub vectors: [u128; VECTOR_REGISTERS],
    /// The x87 unit, which only x86 guests use.
    pub x87: X87State,
}

impl Default for Cpu {
    fn default() -> Self {
        Self {
            ints: [0; INT_REGISTERS],
            pc: GuestAddress(0),
            float_environment: DEFAULT_FLOAT_ENVIRONMENT,
            vectors: [0; VECTOR_REGISTERS],
            x87: X87State::default(),
        }
    }
}

/// The x87 and MMX registers, as the first 160 bytes of an `fxsave` image. Its MXCSR fields are unused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[repr(C, align(16))]
pub struct X87State(pub [u8; 160]);

impl Default for X87State {
    fn default() -> Self {
        let mut image = [0; 160];
        image[..2].copy_from_slice(&0x037f_u16.to_le_bytes());
        Self(image)
    }
}

/// Why a guest instruction needs its host. For a system call and a breakpoint on x86, [`Cpu::pc`] is past the
/// instruction; for the rest it is at the instruction, which has had no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Trap {
    /// A system call by the ISA's own convention.
    SystemCall,
    /// `int 0x80`.
    LegacySystemCall,
    /// A breakpoint instruction.
    Breakpoint,
    /// An encoding that the architecture leaves undefined.
    Undefined,
    /// A valid instruction that weft cannot run.
    Unsupported,
    /// A privileged instruction, or an operand that x86 answers with a general protection fault.
    Protection,
    /// An address that must be aligned and is not.
    Misaligned,
    /// Integer division by zero, or a quotient that does not fit.
    Divide,
    /// An unmasked floating-point exception, other than the x87 unit's.
    Float,
    /// The guest has announced that it changed some code: AArch64's `ic ivau`. [`Cpu::pc`] is past the instruction.
    CodeChanged,
    /// An earlier x87 instruction left an unmasked exception pending.
    X87,
    /// A module has no instruction here, as when its program has generated machine code.
    NoCode,
}
