//! Where each instruction set's C calling convention puts a call's arguments, result and return address.

use weft_translator::Cpu;
use weft_translator::guest::aarch64::state::X0;
use weft_translator::guest::x86::state::{R8, R9, RAX, RCX, RDI, RDX, RSI};

use super::Isa;
use super::values::Kind;

/// Where an argument is.
pub(super) enum Place {
    Int(usize),
    Vector(usize),
    /// Its distance from the first argument on the stack, and its size.
    Stack(u64, usize),
}

/// Hands out the places of a call's arguments in order.
pub(super) struct Places {
    isa: Isa,
    ints: usize,
    vectors: usize,
    /// The bytes of stack so far.
    pub stack: u64,
}

impl Places {
    #[inline(always)]
    pub fn new(isa: Isa) -> Self {
        Self { isa, ints: 0, vectors: 0, stack: 0 }
    }

    #[inline(always)]
    pub fn next(&mut self, kind: Kind) -> Place {
        const X86_64: [usize; 6] = [RDI, RSI, RDX, RCX, R8, R9];
        let is_float = matches!(kind, Kind::Single | Kind::Double);
        let count = if is_float { &mut self.vectors } else { &mut self.ints };
        *count += 1;
        let size = match (self.isa, is_float, *count - 1) {
            (Isa::X86_64 | Isa::Aarch64, true, number @ ..8) => return Place::Vector(number),
            (Isa::X86_64, false, number @ ..6) => return Place::Int(X86_64[number]),
            (Isa::Aarch64, false, number @ ..8) => return Place::Int(X0 + number),
            (Isa::I386, ..) if matches!(kind, Kind::Word | Kind::Single) => 4,
            _ => 8,
        };
        self.stack += size;
        Place::Stack(self.stack - size, size as usize)
    }

    /// How many vector registers a variadic x86-64 function is told of.
    #[inline(always)]
    pub fn vectors(&self) -> u64 {
        self.vectors.min(8) as u64
    }
}

#[inline(always)]
pub(super) fn get_result(isa: Isa, cpu: &mut Cpu, kind: Kind) -> u64 {
    const _: () = assert!(RAX == X0);
    match (isa, kind) {
        (Isa::I386, Kind::Single) => (cpu.x87.pop() as f32).to_bits().into(),
        (Isa::I386, Kind::Double) => cpu.x87.pop().to_bits(),
        (Isa::I386, _) => cpu.ints[RAX] | cpu.ints[RDX] << 32,
        (_, Kind::Single | Kind::Double) => cpu.vectors[0] as u64,
        _ => cpu.ints[RAX],
    }
}

#[inline(always)]
pub(super) fn put_result(isa: Isa, cpu: &mut Cpu, kind: Kind, bits: u64) {
    match (isa, kind) {
        (Isa::I386, Kind::Single) => cpu.x87.push(f32::from_bits(bits as u32).into()),
        (Isa::I386, Kind::Double) => cpu.x87.push(f64::from_bits(bits)),
        (Isa::I386, _) => (cpu.ints[RAX], cpu.ints[RDX]) = (bits & u64::from(u32::MAX), bits >> 32),
        (_, Kind::Single | Kind::Double) => cpu.vectors[0] = bits.into(),
        _ => cpu.ints[RAX] = bits,
    }
}

/// The size of the return address on the stack.
#[inline(always)]
pub(super) fn link_size(isa: Isa) -> u64 {
    if isa == Isa::Aarch64 { 0 } else { isa.word_size() as u64 }
}
