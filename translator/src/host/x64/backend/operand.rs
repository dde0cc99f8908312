//! The registers, operands and opcodes that instructions are encoded from.

use crate::HostAddress;
use crate::cache::Anchor;

/// A general register below 16, a vector register below 32, or an opcode extension in the same field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Reg(pub u8);

pub(super) const RAX: Reg = Reg(0);
pub(super) const RCX: Reg = Reg(1);
pub(super) const RDX: Reg = Reg(2);
pub(super) const RBX: Reg = Reg(3);
pub(super) const RSP: Reg = Reg(4);
pub(super) const RBP: Reg = Reg(5);
pub(super) const RSI: Reg = Reg(6);
pub(super) const XMM0: Reg = Reg(16);
/// What a VEX prefix holds in place of an operand that its instruction lacks.
pub(super) const UNUSED: Reg = extension(0);

/// The manual's `/digit`.
pub(super) const fn extension(digit: u8) -> Reg {
    Reg(32 + digit)
}

impl Reg {
    pub const fn is_vector(self) -> bool {
        self.0 >= XMM0.0
    }

    pub const fn bit(self) -> u32 {
        1 << self.0
    }

    pub const fn number(self) -> u8 {
        self.0 & 15
    }

    pub const fn high(self) -> u8 {
        self.0 >> 3 & 1
    }
}

/// A place in the code that need not be known yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Label(pub u32);

/// What a branch or a RIP-relative operand points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Target {
    Label(Label),
    /// An address beyond this code, and what it moves with, if anything.
    Outside(Option<Anchor>, u64),
}

impl From<Label> for Target {
    fn from(label: Label) -> Self {
        Self::Label(label)
    }
}

impl From<HostAddress> for Target {
    fn from(address: HostAddress) -> Self {
        Self::Outside(Some(Anchor::Cache), address.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Memory {
    pub base: Option<Reg>,
    pub index: Option<Reg>,
    pub shift: u8,
    pub wrap32: bool,
    pub displacement: i32,
    /// Whether the displacement is a guest address that moves with the code, in a sum of 32 bits.
    pub is_movable: bool,
}

impl Memory {
    pub const ZERO: Self =
        Self { base: None, index: None, shift: 0, wrap32: false, displacement: 0, is_movable: false };
}

/// The operand that a ModRM byte names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rm {
    Reg(Reg),
    Memory(Memory),
    At(Target),
}

impl From<Reg> for Rm {
    fn from(register: Reg) -> Self {
        Self::Reg(register)
    }
}

impl Rm {
    pub const fn based(base: Reg, displacement: i32) -> Self {
        Self::Memory(Memory { base: Some(base), displacement, ..Memory::ZERO })
    }

    pub const fn indexed(base: Option<Reg>, index: Reg, shift: u8) -> Self {
        Self::Memory(Memory { base, index: Some(index), shift, ..Memory::ZERO })
    }

    /// The X and B bits of a REX prefix, and whether addresses have 32 bits.
    #[inline]
    pub fn prefixes(self) -> (u8, bool) {
        match self {
            Self::Reg(register) => (register.high(), false),
            Self::Memory(Memory { base, index, wrap32, .. }) => {
                (base.map_or(0, Reg::high) | index.map_or(0, Reg::high) << 1, wrap32)
            }
            Self::At(_) => (0, false),
        }
    }
}

/// A second operand that may be an immediate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    Rm(Rm),
    Immediate(i32),
}

impl<T: Into<Rm>> From<T> for Source {
    fn from(operand: T) -> Self {
        Self::Rm(operand.into())
    }
}

/// The eight classic arithmetic instructions, numbered as they are encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Alu {
    Add,
    Or,
    Adc,
    Sbb,
    And,
    Sub,
    Xor,
    Cmp,
}

/// The shifts and rotations, by their opcode extensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shift {
    Rol = 0,
    Ror = 1,
    Shl = 4,
    Shr = 5,
    Sar = 7,
}

/// A VEX-encoded instruction, written as the manual does: the implied prefix, then the escape and opcode bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Vex {
    pub prefix: u8,
    pub map: u8,
    pub opcode: u8,
    pub wide: bool,
}

pub(super) const fn vex(prefix: u8, opcode: u32) -> Vex {
    let prefix = match prefix {
        0x66 => 1,
        0xf3 => 2,
        0xf2 => 3,
        _ => 0,
    };
    let map = match opcode >> 8 {
        0x0f => 1,
        0x0f38 => 2,
        _ => 3,
    };
    Vex { prefix, map, opcode: opcode as u8, wide: false }
}

impl Vex {
    /// With the W bit as given.
    pub const fn wide(self, wide: bool) -> Self {
        Self { wide, ..self }
    }
}

pub(super) const VMOVDQU_STORE: Vex = vex(0xf3, 0x0f7f);
pub(super) const VMOVD_IN: Vex = vex(0x66, 0x0f6e);
pub(super) const VMOVD_OUT: Vex = vex(0x66, 0x0f7e);
