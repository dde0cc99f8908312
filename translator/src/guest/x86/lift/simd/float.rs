//! SSE and AVX floating-point arithmetic and comparisons, and FMA.

use iced_x86::Mnemonic::*;

use super::{Lifted, Lifter};
use crate::bytecode::Type::{self, *};
use crate::bytecode::option::{EQUAL, GREATER, LESS, SIGNALING, UNORDERED};
use crate::bytecode::{Builder, Negate, Rounding, Vector};

/// The first sixteen predicates of `cmpps`. The next sixteen differ only in whether they signal.
const PREDICATES: [u8; 16] = [
    EQUAL,
    LESS | SIGNALING,
    LESS | EQUAL | SIGNALING,
    UNORDERED,
    LESS | GREATER | UNORDERED,
    EQUAL | GREATER | UNORDERED | SIGNALING,
    GREATER | UNORDERED | SIGNALING,
    LESS | EQUAL | GREATER,
    EQUAL | UNORDERED,
    LESS | UNORDERED | SIGNALING,
    LESS | EQUAL | UNORDERED | SIGNALING,
    0,
    LESS | GREATER,
    EQUAL | GREATER | SIGNALING,
    GREATER | SIGNALING,
    LESS | EQUAL | GREATER | UNORDERED,
];

impl Lifter<'_, '_> {
    pub(super) fn vector_float(&self) -> Lifted {
        match self.mnemonic {
            Addps | Vaddps => self.lanewise(F32x4, Builder::float_add),
            Addpd | Vaddpd => self.lanewise(F64x2, Builder::float_add),
            Addss | Vaddss => self.lanewise(F32, Builder::float_add),
            Addsd | Vaddsd => self.lanewise(F64, Builder::float_add),
            Subps | Vsubps => self.lanewise(F32x4, Builder::float_sub),
            Subpd | Vsubpd => self.lanewise(F64x2, Builder::float_sub),
            Subss | Vsubss => self.lanewise(F32, Builder::float_sub),
            Subsd | Vsubsd => self.lanewise(F64, Builder::float_sub),
            Mulps | Vmulps => self.lanewise(F32x4, Builder::float_mul),
            Mulpd | Vmulpd => self.lanewise(F64x2, Builder::float_mul),
            Mulss | Vmulss => self.lanewise(F32, Builder::float_mul),
            Mulsd | Vmulsd => self.lanewise(F64, Builder::float_mul),
            Divps | Vdivps => self.lanewise(F32x4, Builder::float_div),
            Divpd | Vdivpd => self.lanewise(F64x2, Builder::float_div),
            Divss | Vdivss => self.lanewise(F32, Builder::float_div),
            Divsd | Vdivsd => self.lanewise(F64, Builder::float_div),
            Minps | Vminps => self.lanewise(F32x4, Builder::float_min),
            Minpd | Vminpd => self.lanewise(F64x2, Builder::float_min),
            Minss | Vminss => self.lanewise(F32, Builder::float_min),
            Minsd | Vminsd => self.lanewise(F64, Builder::float_min),
            Maxps | Vmaxps => self.lanewise(F32x4, Builder::float_max),
            Maxpd | Vmaxpd => self.lanewise(F64x2, Builder::float_max),
            Maxss | Vmaxss => self.lanewise(F32, Builder::float_max),
            Maxsd | Vmaxsd => self.lanewise(F64, Builder::float_max),
            Addsubps | Vaddsubps => self.lanewise(F32x4, Builder::float_sub_add),
            Addsubpd | Vaddsubpd => self.lanewise(F64x2, Builder::float_sub_add),
            Haddps | Vhaddps => self.horizontal(F32x4, Builder::float_add),
            Haddpd | Vhaddpd => self.horizontal(F64x2, Builder::float_add),
            Hsubps | Vhsubps => self.horizontal(F32x4, Builder::float_sub),
            Hsubpd | Vhsubpd => self.horizontal(F64x2, Builder::float_sub),
            Dpps | Vdpps => self.dot_product_of(F32x4),
            Dppd | Vdppd => self.dot_product_of(F64x2),

            Sqrtps | Vsqrtps => self.square_root(F32x4),
            Sqrtpd | Vsqrtpd => self.square_root(F64x2),
            Sqrtss | Vsqrtss => self.square_root(F32),
            Sqrtsd | Vsqrtsd => self.square_root(F64),
            Roundps | Vroundps => self.round(F32x4),
            Roundpd | Vroundpd => self.round(F64x2),
            Roundss | Vroundss => self.round(F32),
            Roundsd | Vroundsd => self.round(F64),
            Rcpps | Vrcpps => self.float_unary(F32x4, &|ty, a, rest| self.reciprocal_estimate(ty, a, rest)),
            Rcpss | Vrcpss => self.float_unary(F32, &|ty, a, rest| self.reciprocal_estimate(ty, a, rest)),
            Rsqrtps | Vrsqrtps => self.float_unary(F32x4, &|ty, a, rest| self.root_estimate(ty, a, rest)),
            Rsqrtss | Vrsqrtss => self.float_unary(F32, &|ty, a, rest| self.root_estimate(ty, a, rest)),

            Cmpps | Vcmpps => self.compare_to_mask(F32x4),
            Cmppd | Vcmppd => self.compare_to_mask(F64x2),
            Cmpss | Vcmpss => self.compare_to_mask(F32),
            Cmpsd | Vcmpsd => self.compare_to_mask(F64),
            Comiss | Vcomiss => self.compare_to_flags(F32, SIGNALING),
            Comisd | Vcomisd => self.compare_to_flags(F64, SIGNALING),
            Ucomiss | Vucomiss => self.compare_to_flags(F32, 0),
            Ucomisd | Vucomisd => self.compare_to_flags(F64, 0),
            _ => return None,
        }
        Some(())
    }

    /// An instruction with one source, whose scalar form takes the rest of its result from another operand.
    fn float_unary(&self, ty: Type, compute: &dyn Fn(Type, Vector, Vector) -> Vector) {
        if ty.lanes() == 1 { self.binary(&|rest, a| compute(ty, a, rest)) } else { self.unary(&|a| compute(ty, a, a)) }
    }

    fn square_root(&self, ty: Type) {
        self.float_unary(ty, &|ty, a, rest| self.float_sqrt(ty, a, rest));
    }

    /// The rounding mode in the low three bits of the immediate.
    pub(super) fn immediate_rounding(&self) -> Rounding {
        if self.imm8() & 4 == 0 { Rounding::from_number(self.imm8() & 3) } else { Rounding::Current }
    }

    fn round(&self, ty: Type) {
        const NEVER_INEXACT: u8 = 8;
        self.float_unary(ty, &|ty, a, rest| match self.imm8() & NEVER_INEXACT {
            0 => self.float_round_exact(ty, a, rest, self.immediate_rounding()),
            _ => self.float_round(ty, a, rest, self.immediate_rounding()),
        });
    }

    fn compare_to_mask(&self, ty: Type) {
        let predicate = self.imm8() & if self.vex { 31 } else { 7 };
        let relations = PREDICATES[usize::from(predicate % 16)] ^ if predicate < 16 { 0 } else { SIGNALING };
        self.binary(&|a, b| self.float_compare(ty, a, b, relations));
    }

    fn compare_to_flags(&self, ty: Type, options: u8) {
        self.set_flags(self.flags_float(ty, self.low(0), self.low(1), options));
    }

    fn dot_product_of(&self, ty: Type) {
        let (lanes, all) = (ty.int_lanes(), (1 << ty.lanes()) - 1);
        let only = |a: Vector, chosen: u8| self.blend(lanes, 0_u128, a, chosen & all);
        let add_swapped = |a: Vector, order: u8| self.float_add(ty, a, self.shuffle_words(a, a, order));
        self.binary(&|a, b| {
            let products = self.float_mul(ty, only(a, self.imm8() >> 4), only(b, self.imm8() >> 4));
            let pairs = if ty == F32x4 { add_swapped(products, 0b10_11_00_01) } else { products };
            only(add_swapped(pairs, 0b01_00_11_10), self.imm8())
        });
    }

    /// The FMA instructions, whose opcode byte spells out the operand order, the signs and the shape.
    pub(super) fn fused(&self) -> Lifted {
        if self.instruction.cpuid_features() != [iced_x86::CpuidFeature::FMA] {
            return None;
        }
        // Only segment and address-size prefixes can come before the three bytes of VEX.
        let [_, _, width, opcode] = *self.bytes[self.bytes.iter().position(|&byte| byte == 0xc4)?..].first_chunk()?;
        let (kind, scalar) = (opcode & 15, opcode & 9 == 9);
        let ty = [[F32x4, F32], [F64x2, F64]][usize::from(width >> 7)][usize::from(scalar)];
        let [third, second, first] = [2, 1, 0].map(|operand| self.packed(operand));
        let (a, b, addend) = match opcode >> 4 {
            0x9 => (first, third, second),
            0xa => (second, first, third),
            _ => (second, third, first),
        };
        self.each_half(&|half| {
            let (a, b, addend) = (a.half(half), b.half(half), addend.half(half));
            let negate = match kind {
                6 | 7 => return self.float_mul_sub_add(ty, a, b, addend, kind & 1),
                8 | 9 => Negate::Neither,
                10 | 11 => Negate::Addend,
                12 | 13 => Negate::Product,
                _ => Negate::Both,
            };
            let result = self.float_mul_add(ty, a, b, addend, negate);
            if scalar && addend != first.low { self.merge_scalar(ty, first.low, result) } else { result }
        });
        Some(())
    }
}
