//! Packed integer arithmetic, logic, comparisons and shifts.

use iced_x86::Mnemonic::*;
use iced_x86::OpKind;

use super::{Lifted, Lifter};
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Builder, Int, Vector};

impl<'b> Lifter<'_, 'b> {
    pub(super) fn vector_integer(&self) -> Lifted {
        match self.mnemonic {
            Pxor | Vpxor | Xorps | Vxorps | Xorpd | Vxorpd if self.has_equal_sources() => self.write_constant(0),
            Pcmpeqb | Vpcmpeqb | Pcmpeqw | Vpcmpeqw | Pcmpeqd | Vpcmpeqd if self.has_equal_sources() => {
                self.write_constant(u128::MAX);
            }
            Pand | Vpand | Andps | Vandps | Andpd | Vandpd => self.binary(&|a, b| self.vector_and(a, b)),
            Pandn | Vpandn | Andnps | Vandnps | Andnpd | Vandnpd => self.binary(&|a, b| self.vector_and_not(b, a)),
            Por | Vpor | Orps | Vorps | Orpd | Vorpd => self.binary(&|a, b| self.vector_or(a, b)),
            Pxor | Vpxor | Xorps | Vxorps | Xorpd | Vxorpd => self.binary(&|a, b| self.vector_xor(a, b)),
            Ptest | Vptest => self.test_bits(None),
            Vtestps => self.test_bits(Some(self.repeated(I32, 1 << 31))),
            Vtestpd => self.test_bits(Some(self.repeated(I64, 1 << 63))),

            Paddb | Vpaddb => self.lanewise(I8x16, Builder::vector_add),
            Paddw | Vpaddw => self.lanewise(I16x8, Builder::vector_add),
            Paddd | Vpaddd => self.lanewise(I32x4, Builder::vector_add),
            Paddq | Vpaddq => self.lanewise(I64x2, Builder::vector_add),
            Psubb | Vpsubb => self.lanewise(I8x16, Builder::vector_sub),
            Psubw | Vpsubw => self.lanewise(I16x8, Builder::vector_sub),
            Psubd | Vpsubd => self.lanewise(I32x4, Builder::vector_sub),
            Psubq | Vpsubq => self.lanewise(I64x2, Builder::vector_sub),
            Paddsb | Vpaddsb => self.lanewise(I8x16, Builder::add_saturate_signed),
            Paddsw | Vpaddsw => self.lanewise(I16x8, Builder::add_saturate_signed),
            Paddusb | Vpaddusb => self.lanewise(I8x16, Builder::add_saturate_unsigned),
            Paddusw | Vpaddusw => self.lanewise(I16x8, Builder::add_saturate_unsigned),
            Psubsb | Vpsubsb => self.lanewise(I8x16, Builder::sub_saturate_signed),
            Psubsw | Vpsubsw => self.lanewise(I16x8, Builder::sub_saturate_signed),
            Psubusb | Vpsubusb => self.lanewise(I8x16, Builder::sub_saturate_unsigned),
            Psubusw | Vpsubusw => self.lanewise(I16x8, Builder::sub_saturate_unsigned),
            Pavgb | Vpavgb => self.lanewise(I8x16, Builder::average),
            Pavgw | Vpavgw => self.lanewise(I16x8, Builder::average),
            Psignb | Vpsignb => self.lanewise(I8x16, Builder::apply_sign),
            Psignw | Vpsignw => self.lanewise(I16x8, Builder::apply_sign),
            Psignd | Vpsignd => self.lanewise(I32x4, Builder::apply_sign),
            Phaddw | Vphaddw => self.horizontal(I16x8, Builder::vector_add),
            Phaddd | Vphaddd => self.horizontal(I32x4, Builder::vector_add),
            Phsubw | Vphsubw => self.horizontal(I16x8, Builder::vector_sub),
            Phsubd | Vphsubd => self.horizontal(I32x4, Builder::vector_sub),
            Phaddsw | Vphaddsw => self.horizontal(I16x8, Builder::add_saturate_signed),
            Phsubsw | Vphsubsw => self.horizontal(I16x8, Builder::sub_saturate_signed),

            Pcmpeqb | Vpcmpeqb => self.lanewise(I8x16, Builder::vector_equal),
            Pcmpeqw | Vpcmpeqw => self.lanewise(I16x8, Builder::vector_equal),
            Pcmpeqd | Vpcmpeqd => self.lanewise(I32x4, Builder::vector_equal),
            Pcmpeqq | Vpcmpeqq => self.lanewise(I64x2, Builder::vector_equal),
            Pcmpgtb | Vpcmpgtb => self.lanewise(I8x16, Builder::greater_signed),
            Pcmpgtw | Vpcmpgtw => self.lanewise(I16x8, Builder::greater_signed),
            Pcmpgtd | Vpcmpgtd => self.lanewise(I32x4, Builder::greater_signed),
            Pcmpgtq | Vpcmpgtq => self.lanewise(I64x2, Builder::greater_signed),
            Pminsb | Vpminsb => self.lanewise(I8x16, Builder::min_signed),
            Pminsw | Vpminsw => self.lanewise(I16x8, Builder::min_signed),
            Pminsd | Vpminsd => self.lanewise(I32x4, Builder::min_signed),
            Pminub | Vpminub => self.lanewise(I8x16, Builder::min_unsigned),
            Pminuw | Vpminuw => self.lanewise(I16x8, Builder::min_unsigned),
            Pminud | Vpminud => self.lanewise(I32x4, Builder::min_unsigned),
            Pmaxsb | Vpmaxsb => self.lanewise(I8x16, Builder::max_signed),
            Pmaxsw | Vpmaxsw => self.lanewise(I16x8, Builder::max_signed),
            Pmaxsd | Vpmaxsd => self.lanewise(I32x4, Builder::max_signed),
            Pmaxub | Vpmaxub => self.lanewise(I8x16, Builder::max_unsigned),
            Pmaxuw | Vpmaxuw => self.lanewise(I16x8, Builder::max_unsigned),
            Pmaxud | Vpmaxud => self.lanewise(I32x4, Builder::max_unsigned),

            Psllw | Vpsllw => self.shift_all(I16x8, Builder::vector_shift_left),
            Pslld | Vpslld => self.shift_all(I32x4, Builder::vector_shift_left),
            Psllq | Vpsllq => self.shift_all(I64x2, Builder::vector_shift_left),
            Psrlw | Vpsrlw => self.shift_all(I16x8, Builder::vector_shift_right),
            Psrld | Vpsrld => self.shift_all(I32x4, Builder::vector_shift_right),
            Psrlq | Vpsrlq => self.shift_all(I64x2, Builder::vector_shift_right),
            Psraw | Vpsraw => self.shift_all(I16x8, Builder::vector_shift_right_signed),
            Psrad | Vpsrad => self.shift_all(I32x4, Builder::vector_shift_right_signed),
            Vpsllvd => self.lanewise(I32x4, Builder::shift_lanes_left),
            Vpsllvq => self.lanewise(I64x2, Builder::shift_lanes_left),
            Vpsrlvd => self.lanewise(I32x4, Builder::shift_lanes_right),
            Vpsrlvq => self.lanewise(I64x2, Builder::shift_lanes_right),
            Vpsravd => self.lanewise(I32x4, Builder::shift_lanes_right_signed),

            Pmullw | Vpmullw => self.lanewise(I16x8, Builder::vector_mul),
            Pmulld | Vpmulld => self.lanewise(I32x4, Builder::vector_mul),
            Pmulhw | Vpmulhw => self.binary(&|a, b| self.vector_mul_high_signed(a, b)),
            Pmulhuw | Vpmulhuw => self.binary(&|a, b| self.vector_mul_high_unsigned(a, b)),
            Pmulhrsw | Vpmulhrsw => self.binary(&|a, b| self.mul_high_rounded(a, b)),
            Pmuldq | Vpmuldq => self.binary(&|a, b| self.mul_even_signed(a, b)),
            Pmuludq | Vpmuludq => self.binary(&|a, b| self.mul_even_unsigned(a, b)),
            Pmaddwd | Vpmaddwd => self.binary(&|a, b| self.mul_add_pairs(a, b)),
            Pmaddubsw | Vpmaddubsw => self.binary(&|a, b| self.mul_add_bytes(a, b)),
            Psadbw | Vpsadbw => self.binary(&|a, b| self.sum_differences(a, b)),
            Mpsadbw | Vmpsadbw => {
                self.binary_by_half(&|a, b, half| self.sliding_differences(a, b, self.imm8() >> (3 * half) & 7));
            }
            Phminposuw | Vphminposuw => self.unary(&|a| self.min_position(a)),
            Pabsb | Vpabsb => self.unary(&|a| self.vector_abs(I8x16, a)),
            Pabsw | Vpabsw => self.unary(&|a| self.vector_abs(I16x8, a)),
            Pabsd | Vpabsd => self.unary(&|a| self.vector_abs(I32x4, a)),
            _ => return None,
        }
        Some(())
    }

    /// `ptest` and its kin, which look only at the bits in `mask` if there is one.
    fn test_bits(&self, mask: Option<Vector>) {
        let (a, b) = (self.packed(0), self.packed(1));
        let none = |combine: &dyn Fn(Vector, Vector) -> Vector| {
            let low = combine(a.low, b.low);
            let bits = a.high.map_or(low, |high| self.vector_or(low, combine(high, b.half(1))));
            self.is_zero(I32, self.vector_test(bits, mask.unwrap_or(bits)))
        };
        let (zero, carry) = (none(&|a, b| self.vector_and(a, b)), none(&|a, b| self.vector_and_not(b, a)));
        self.set_flags(self.flags_with_zero(self.flags_with_carry(0, carry), zero));
    }

    /// A shift of every lane by an immediate, or by the low 64 bits of a vector.
    fn shift_all(&self, ty: Type, op: fn(&Builder<'b>, Type, Vector, Int) -> Vector) {
        let operand = self.first_source() + 1;
        let count = match self.instruction.op_kind(operand) {
            OpKind::Immediate8 => self.read(operand),
            _ => self.extract_lane(I64x2, self.low(operand), 0),
        };
        let a = self.packed(self.first_source());
        self.each_half(&|half| op(self, ty, a.half(half), count));
    }
}
