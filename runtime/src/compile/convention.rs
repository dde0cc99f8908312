//! What the compiler relies on in each ISA's C calling convention.

use weft_translator::guest::aarch64::state as arm;
use weft_translator::guest::x86::state::*;

use crate::elf::Isa;

/// The ISAs' general registers are among the first this many.
pub const GENERAL_REGISTERS: usize = 32;

/// A set of registers, numbered as `Op::register` numbers them.
pub type Registers = u128;

/// The set that holds `registers`.
pub fn set_of(registers: impl IntoIterator<Item = usize>) -> Registers {
    registers.into_iter().fold(0, |set, register| set | 1 << register)
}

/// The members of a set of bits, lowest first.
pub fn members(mut set: u128) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let member = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        member
    })
}

/// A calling convention. Offsets in a frame count from the caller's stack pointer, DWARF's canonical frame address.
pub struct Convention {
    pub stack_pointer: usize,
    pub frame_pointer: usize,
    /// The bytes that a call pushes.
    pub pushed_by_call: i64,
    /// The registers that can take a pointer to a callee, with the static chain. The first takes the first argument.
    pub arguments: &'static [usize],
    pub results: [usize; 2],
    /// The general registers that a call need not keep.
    pub clobbered: Registers,
    /// The register behind each of DWARF's first numbers. Later general registers have the same number in both.
    dwarf_order: &'static [usize],
}

static X86_64: Convention = Convention {
    stack_pointer: RSP,
    frame_pointer: RBP,
    pushed_by_call: 8,
    arguments: &[RDI, RSI, RDX, RCX, R8, R9, R10],
    results: [RAX, RDX],
    clobbered: 1 << RAX | 1 << RCX | 1 << RDX | 1 << RSI | 1 << RDI | 0xf << R8,
    dwarf_order: &[RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP],
};

static AARCH64: Convention = Convention {
    stack_pointer: arm::SP,
    frame_pointer: arm::X29,
    pushed_by_call: 0,
    arguments: &[0, 1, 2, 3, 4, 5, 6, 7, 8, 18],
    results: [0, 1],
    clobbered: ((1 << 19) - 1) | 1 << arm::X30,
    dwarf_order: &[],
};

impl Convention {
    /// The convention of an ISA that modules can be made from.
    pub fn of(isa: Isa) -> Option<&'static Self> {
        match isa {
            Isa::X86_64 => Some(&X86_64),
            Isa::Aarch64 => Some(&AARCH64),
            Isa::I386 => None,
        }
    }

    /// The general register that DWARF means by `number`.
    pub fn dwarf_register(&self, number: u16) -> usize {
        self.dwarf_order.get(usize::from(number)).copied().unwrap_or(number.into())
    }

    /// Whether `register` is the stack pointer or the frame pointer.
    pub fn is_base(&self, register: usize) -> bool {
        register == self.stack_pointer || register == self.frame_pointer
    }
}
