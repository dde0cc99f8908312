//! MMX, SSE and AVX: their operands, and the shapes that most of their instructions share.
//!
//! One lifter serves every encoding of an instruction. A legacy form reads its destination where a VEX form has a
//! source of its own, a 256-bit form does the same work on two halves, and an MMX form works on the low half of a
//! vector whose upper half is zero.

mod convert;
mod crypto;
mod float;
mod integer;
mod shuffle;
mod text;
mod transfer;

use iced_x86::Mnemonic::*;

use super::{Lifted, Lifter};
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Address, Builder, Vector};
use crate::guest::x86::state::UPPER_HALVES;

/// A builder method with a type and two vector operands.
type LaneOp<'b> = fn(&Builder<'b>, Type, Vector, Vector) -> Vector;

/// The value of a vector operand.
#[derive(Clone, Copy)]
struct Packed {
    low: Vector,
    /// Bits 128 to 255, if the operand has them.
    high: Option<Vector>,
}

impl From<Vector> for Packed {
    fn from(low: Vector) -> Self {
        Self { low, high: None }
    }
}

impl Packed {
    /// Half 0 or half 1. A 128-bit operand serves as both.
    fn half(self, half: u8) -> Vector {
        self.high.filter(|_| half != 0).unwrap_or(self.low)
    }
}

impl<'b> Lifter<'_, 'b> {
    pub(super) fn simd(&self) -> Lifted {
        self.vector_transfer()
            .or_else(|| self.vector_integer())
            .or_else(|| self.vector_float())
            .or_else(|| self.shuffle())
            .or_else(|| self.convert())
            .or_else(|| self.fused())
            .or_else(|| self.text())
            .or_else(|| self.crypto())
    }

    /// Whether the destination is an MMX register.
    fn is_mmx(&self) -> bool {
        self.instruction.op0_register().is_mm()
    }

    /// The operand that is the first source of an instruction that can overwrite it.
    fn first_source(&self) -> u32 {
        self.vex.into()
    }

    /// The address of a vector operand, checked for alignment if the instruction asks for that.
    fn vector_address(&self) -> Address {
        let (address, bytes) = (self.address(), self.memory_bytes());
        let aligned = match self.mnemonic {
            Vmovaps | Vmovapd | Vmovdqa | Vmovntps | Vmovntpd | Vmovntdq | Vmovntdqa => true,
            Movups | Movupd | Movdqu | Lddqu => false,
            Pcmpestri | Pcmpestri64 | Pcmpestrm | Pcmpestrm64 | Pcmpistri | Pcmpistrm => false,
            // Intel's processors want these aligned, and AMD's do not.
            Sha1rnds4 | Sha1nexte | Sha1msg1 | Sha1msg2 | Sha256rnds2 | Sha256msg1 | Sha256msg2 => false,
            _ => !self.vex,
        };
        if aligned && bytes == 32 {
            self.require_alignment(address, 32);
        }
        Address { aligned: aligned && bytes == 16, ..address }
    }

    /// The value of a vector register or memory operand. One in memory is zero-extended to 128 bits.
    fn packed(&self, operand: u32) -> Packed {
        let wide = self.operand_bytes(operand) == 32;
        if self.is_memory(operand) {
            let address = self.vector_address();
            let low = self.load_vector(self.type_of(operand), address);
            return Packed { low, high: wide.then(|| self.load_vector(V128, address.plus(16))) };
        }
        let register = self.instruction.op_register(operand);
        if register.is_mm() {
            return self.mmx_get(register.number()).into();
        }
        let low = self.get_vector(register.number());
        Packed { low, high: wide.then(|| self.get_vector(register.number() + UPPER_HALVES)) }
    }

    /// The low 128 bits of an operand.
    fn low(&self, operand: u32) -> Vector {
        self.packed(operand).low
    }

    /// The two sources. Memory is read first, since reading an MMX register changes the x87 stack.
    fn sources(&self) -> (Packed, Packed) {
        let second = self.packed(self.first_source() + 1);
        (self.packed(self.first_source()), second)
    }

    /// Writes a vector register. A VEX form clears the upper half if the value has none, and a legacy form keeps it.
    fn write_vector_register(&self, register: usize, value: Packed) {
        self.set_vector(register, value.low);
        if self.vex {
            self.set_vector(register + UPPER_HALVES, value.high.unwrap_or_else(|| self.vector(0)));
        }
    }

    /// Writes the destination, which is a vector register or memory.
    ///
    /// The halves of a 256-bit store are two accesses, so the first stays written if only the second faults.
    fn write_packed(&self, value: impl std::convert::Into<Packed>) {
        let (value, register) = (value.into(), self.instruction.op0_register());
        if self.is_memory(0) {
            let address = self.vector_address();
            self.store_vector(self.type_of(0), address, value.low);
            if let Some(high) = value.high {
                self.store_vector(V128, address.plus(16), high);
            }
        } else if register.is_mm() {
            self.mmx_set(register.number(), value.low);
        } else {
            self.write_vector_register(register.number(), value);
        }
    }

    /// Writes each half of the destination with `compute` of its number.
    fn each_half(&self, compute: &dyn Fn(u8) -> Vector) {
        self.write_packed(Packed { low: compute(0), high: (self.operand_bytes(0) == 32).then(|| compute(1)) });
    }

    /// An instruction with one source.
    fn unary(&self, compute: &dyn Fn(Vector) -> Vector) {
        let a = self.packed(1);
        self.each_half(&|half| compute(a.half(half)));
    }

    /// An instruction with two sources, whose halves differ in what they take from the immediate.
    fn binary_by_half(&self, compute: &dyn Fn(Vector, Vector, u8) -> Vector) {
        let (a, b) = self.sources();
        self.each_half(&|half| compute(a.half(half), b.half(half), half));
    }

    /// An instruction with two sources.
    fn binary(&self, compute: &dyn Fn(Vector, Vector) -> Vector) {
        self.binary_by_half(&|a, b, _| compute(a, b));
    }

    /// An instruction that is one op.
    fn lanewise(&self, ty: Type, op: LaneOp<'b>) {
        self.binary(&|a, b| op(self, ty, a, b));
    }

    /// An instruction whose result is the lanes that come of its first source, then those that come of its second.
    fn concatenating(&self, compute: &dyn Fn(Vector, Vector) -> Vector) {
        self.binary(&|a, b| {
            if !self.is_mmx() {
                return compute(a, b);
            }
            let both = self.zip_low(I64x2, a, b);
            compute(both, both)
        });
    }

    /// An instruction that combines neighbouring lanes.
    fn horizontal(&self, ty: Type, op: LaneOp<'b>) {
        let lanes = ty.int_lanes();
        self.concatenating(&|a, b| op(self, ty, self.unzip_even(lanes, a, b), self.unzip_odd(lanes, a, b)));
    }

    /// Whether both sources are one SSE register, which makes some instructions give a constant.
    fn has_equal_sources(&self) -> bool {
        !self.is_mmx() && self.same_register(self.first_source(), self.first_source() + 1)
    }

    /// Fills the destination with a constant, without reading the sources.
    fn write_constant(&self, bits: u128) {
        self.each_half(&|_| self.vector(bits));
    }

    /// `a` moved down by a number of bytes, with zeros above.
    fn bytes_down(&self, a: Vector, bytes: u32) -> Vector {
        match bytes {
            0 => a,
            1..16 => self.extract_bytes(a, 0_u128, bytes),
            _ => self.vector(0),
        }
    }

    /// `a` with lane 0 taken from `b`.
    fn merge_scalar(&self, ty: Type, a: Vector, b: Vector) -> Vector {
        self.blend(ty.int_lanes(), a, b, 1)
    }
}
