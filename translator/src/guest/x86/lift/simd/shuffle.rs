//! Shuffles, blends, packs and unpacks.

use iced_x86::Mnemonic::*;

use super::{Lifted, Lifter};
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Builder, Vector};

/// The `shuffle_words` order that takes 64-bit lane `first & 1` of one vector, then lane `second & 1` of another.
fn doubles_order(first: u8, second: u8) -> u8 {
    let pair = |lane: u8| if lane & 1 == 0 { 0b0100 } else { 0b1110 };
    pair(first) | pair(second) << 4
}

impl<'b> Lifter<'_, 'b> {
    pub(super) fn shuffle(&self) -> Lifted {
        let imm8 = self.imm8();
        let by_immediate = self.instruction.op2_kind() == iced_x86::OpKind::Immediate8;
        match self.mnemonic {
            Punpcklbw | Vpunpcklbw => self.lanewise(I8x16, Builder::zip_low),
            Punpcklwd | Vpunpcklwd => self.lanewise(I16x8, Builder::zip_low),
            Punpckldq | Vpunpckldq | Unpcklps | Vunpcklps => self.lanewise(I32x4, Builder::zip_low),
            Punpcklqdq | Vpunpcklqdq | Unpcklpd | Vunpcklpd => self.lanewise(I64x2, Builder::zip_low),
            Punpckhbw | Vpunpckhbw => self.unpack_high(I8x16),
            Punpckhwd | Vpunpckhwd => self.unpack_high(I16x8),
            Punpckhdq | Vpunpckhdq | Unpckhps | Vunpckhps => self.unpack_high(I32x4),
            Punpckhqdq | Vpunpckhqdq | Unpckhpd | Vunpckhpd => self.unpack_high(I64x2),
            Packsswb | Vpacksswb => self.concatenating(&|a, b| self.narrow_signed(I16x8, a, b)),
            Packssdw | Vpackssdw => self.concatenating(&|a, b| self.narrow_signed(I32x4, a, b)),
            Packuswb | Vpackuswb => self.concatenating(&|a, b| self.narrow_signed_to_unsigned(I16x8, a, b)),
            Packusdw | Vpackusdw => self.concatenating(&|a, b| self.narrow_signed_to_unsigned(I32x4, a, b)),
            Pmovzxbw | Vpmovzxbw => self.widen(&[I8x16], Builder::widen_unsigned),
            Pmovzxbd | Vpmovzxbd => self.widen(&[I8x16, I16x8], Builder::widen_unsigned),
            Pmovzxbq | Vpmovzxbq => self.widen(&[I8x16, I16x8, I32x4], Builder::widen_unsigned),
            Pmovzxwd | Vpmovzxwd => self.widen(&[I16x8], Builder::widen_unsigned),
            Pmovzxwq | Vpmovzxwq => self.widen(&[I16x8, I32x4], Builder::widen_unsigned),
            Pmovzxdq | Vpmovzxdq => self.widen(&[I32x4], Builder::widen_unsigned),
            Pmovsxbw | Vpmovsxbw => self.widen(&[I8x16], Builder::widen_signed),
            Pmovsxbd | Vpmovsxbd => self.widen(&[I8x16, I16x8], Builder::widen_signed),
            Pmovsxbq | Vpmovsxbq => self.widen(&[I8x16, I16x8, I32x4], Builder::widen_signed),
            Pmovsxwd | Vpmovsxwd => self.widen(&[I16x8], Builder::widen_signed),
            Pmovsxwq | Vpmovsxwq => self.widen(&[I16x8, I32x4], Builder::widen_signed),
            Pmovsxdq | Vpmovsxdq => self.widen(&[I32x4], Builder::widen_signed),

            Pshufd | Vpshufd => self.permute_words(imm8),
            Vpermilps if by_immediate => self.permute_words(imm8),
            Movsldup | Vmovsldup => self.permute_words(0b10_10_00_00),
            Movshdup | Vmovshdup => self.permute_words(0b11_11_01_01),
            Movddup | Vmovddup => self.unary(&|a| self.splat_lane(I64x2, a, 0)),
            Pshufw | Pshuflw | Vpshuflw => self.permute_four_halfwords(0),
            Pshufhw | Vpshufhw => self.permute_four_halfwords(4),
            Shufps | Vshufps => self.binary(&|a, b| self.shuffle_words(a, b, imm8)),
            Shufpd | Vshufpd => self.binary_by_half(&|a, b, half| self.shuffle_doubles(a, b, half)),
            Vpermilpd if by_immediate => {
                let a = self.packed(1);
                self.each_half(&|half| self.shuffle_doubles(a.half(half), a.half(half), half));
            }
            Pshufb if self.is_mmx() => self.binary(&|a, b| self.shuffle_bytes(self.zip_low(I64x2, a, a), b)),
            Pshufb | Vpshufb => self.binary(&|a, b| self.shuffle_bytes(a, b)),
            Vpermilps => self.binary(&|a, b| self.shuffle_bytes(a, self.bytes_of_words(b))),
            Vpermilpd => self.binary(&|a, b| {
                let (first, second) = (self.splat_lane(I64x2, a, 0), self.splat_lane(I64x2, a, 1));
                self.blend_by_sign(I64x2, first, second, self.vector_shift_left(I64x2, b, 62))
            }),
            Vpermd | Vpermps => {
                let (indices, table) = self.sources();
                self.each_half(&|half| {
                    let bytes = self.bytes_of_words(indices.half(half));
                    let (low, high) = (self.shuffle_bytes(table.low, bytes), self.shuffle_bytes(table.half(1), bytes));
                    self.blend_by_sign(I32x4, low, high, self.vector_shift_left(I32x4, indices.half(half), 29))
                });
            }
            Vpermq | Vpermpd => {
                let a = self.packed(1);
                self.each_half(&|half| {
                    let (first, second) = (imm8 >> (4 * half), imm8 >> (4 * half + 2));
                    self.shuffle_words(a.half(first & 2), a.half(second & 2), doubles_order(first, second))
                });
            }
            Vperm2f128 | Vperm2i128 => {
                let (a, b) = self.sources();
                self.each_half(&|half| match imm8 >> (4 * half) & 0b1011 {
                    choice @ (0 | 1) => a.half(choice),
                    choice @ (2 | 3) => b.half(choice & 1),
                    _ => self.vector(0),
                });
            }

            Palignr if self.is_mmx() => self.binary(&|a, b| self.bytes_down(self.zip_low(I64x2, b, a), imm8.into())),
            Palignr | Vpalignr => self.binary(&|a, b| match imm8.checked_sub(16) {
                None => self.extract_bytes(b, a, imm8),
                Some(beyond) => self.bytes_down(a, beyond.into()),
            }),
            Psrldq | Vpsrldq | Pslldq | Vpslldq => self.shift_bytes(),

            Pblendw | Vpblendw => self.binary(&|a, b| self.blend(I16x8, a, b, imm8)),
            Blendps | Vblendps | Vpblendd => {
                self.binary_by_half(&|a, b, half| self.blend(I32x4, a, b, imm8 >> (4 * half) & 15))
            }
            Blendpd | Vblendpd => self.binary_by_half(&|a, b, half| self.blend(I64x2, a, b, imm8 >> (2 * half) & 3)),
            Pblendvb | Vpblendvb => self.blend_variable(I8x16),
            Blendvps | Vblendvps => self.blend_variable(I32x4),
            Blendvpd | Vblendvpd => self.blend_variable(I64x2),
            Insertps | Vinsertps => self.binary(&|a, b| {
                let from = if self.is_memory(self.first_source() + 1) { 0 } else { imm8 >> 6 };
                let inserted = self.blend(I32x4, a, self.splat_lane(I32x4, b, from), 1 << (imm8 >> 4 & 3));
                if imm8 & 15 == 0 { inserted } else { self.blend(I32x4, inserted, 0_u128, imm8 & 15) }
            }),
            _ => return None,
        }
        Some(())
    }

    fn unpack_high(&self, ty: Type) {
        self.binary(&|a, b| {
            if self.is_mmx() { self.bytes_down(self.zip_low(ty, a, b), 8) } else { self.zip_high(ty, a, b) }
        });
    }

    /// `pmovzx` and `pmovsx`, which double the width of the lanes once for each of `steps`.
    fn widen(&self, steps: &[Type], op: fn(&Builder<'b>, Type, Vector) -> Vector) {
        let a = self.low(1);
        self.each_half(&|half| {
            let part = self.bytes_down(a, u32::from(half) * (16 >> steps.len()));
            steps.iter().fold(part, |lanes, &ty| op(self, ty, lanes))
        });
    }

    fn permute_words(&self, order: u8) {
        self.unary(&|a| self.shuffle_words(a, a, order));
    }

    /// Permutes the four 16-bit lanes from `first` on, and keeps the others.
    fn permute_four_halfwords(&self, first: u8) {
        let indices = std::array::from_fn(|byte| {
            let lane = byte as u8 / 2;
            let from = if lane & 4 == first { first + (self.imm8() >> (lane % 4 * 2) & 3) } else { lane };
            from * 2 + byte as u8 % 2
        });
        self.unary(&|a| self.shuffle_bytes(a, u128::from_le_bytes(indices)));
    }

    fn shuffle_doubles(&self, a: Vector, b: Vector, half: u8) -> Vector {
        let choices = self.imm8() >> (2 * half);
        self.shuffle_words(a, b, doubles_order(choices, choices >> 1))
    }

    /// The `shuffle_bytes` indices that pick the 32-bit lane named by the low two bits of each lane of `words`.
    fn bytes_of_words(&self, words: Vector) -> Vector {
        const FIRST_BYTE_OF_EACH_LANE: u128 = 0x0c0c_0c0c_0808_0808_0404_0404_0000_0000;
        let starts = self.vector_shift_left(I32x4, self.vector_and(words, self.repeated(I32, 3)), 2);
        self.vector_or(self.shuffle_bytes(starts, FIRST_BYTE_OF_EACH_LANE), self.repeated(I32, 0x0302_0100))
    }

    fn shift_bytes(&self) {
        let (a, count) = (self.packed(self.first_source()), u32::from(self.imm8()));
        self.each_half(&|half| match (self.mnemonic, count) {
            (Pslldq | Vpslldq, 1..16) => self.extract_bytes(0_u128, a.half(half), 16 - count),
            _ => self.bytes_down(a.half(half), count),
        });
    }

    fn blend_variable(&self, ty: Type) {
        let mask = if self.vex { self.packed(3) } else { self.get_vector(0).into() };
        self.binary_by_half(&|a, b, half| self.blend_by_sign(ty, a, b, mask.half(half)));
    }
}
