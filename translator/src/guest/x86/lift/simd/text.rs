//! The string comparisons of SSE 4.2.

use iced_x86::Mnemonic::*;

use super::{Lifted, Lifter};
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Condition, Int, Vector};
use crate::cpu::flag;
use crate::guest::x86::state::{RAX, RCX, RDX};

/// The bit of the control byte that asks for the last match, or for a mask of whole elements.
const OUTPUT_SELECTION: u8 = 0x40;

impl Lifter<'_, '_> {
    pub(super) fn text(&self) -> Lifted {
        match self.mnemonic {
            Pcmpistri | Vpcmpistri => self.write_match_index(self.compare_strings(None)),
            Pcmpestri | Vpcmpestri => self.write_match_index(self.compare_strings(Some(I32))),
            Pcmpestri64 | Vpcmpestri64 => self.write_match_index(self.compare_strings(Some(I64))),
            Pcmpistrm | Vpcmpistrm => self.write_match_mask(self.compare_strings(None)),
            Pcmpestrm | Vpcmpestrm => self.write_match_mask(self.compare_strings(Some(I32))),
            Pcmpestrm64 | Vpcmpestrm64 => self.write_match_mask(self.compare_strings(Some(I64))),
            _ => return None,
        }
        Some(())
    }

    fn text_elements(&self) -> Type {
        if self.imm8() & 1 == 0 { I8x16 } else { I16x8 }
    }

    /// The number of elements before the first that is zero.
    fn implicit_length(&self, text: Vector) -> Int {
        let zeros = self.sign_mask(I8x16, self.vector_equal(self.text_elements(), text, 0_u128));
        self.shift_right(I32, self.trailing_zeros(I32, self.or(I32, zeros, 1 << 16)), self.imm8() & 1)
    }

    /// Sets the flags and gives the mask of matches. The lengths are in registers of type `explicit`, or implicit.
    fn compare_strings(&self, explicit: Option<Type>) -> Int {
        let (a, b, elements) = (self.low(0), self.low(1), self.text_elements().lanes());
        let length = |text: Vector, register| {
            let Some(ty) = explicit else { return self.implicit_length(text) };
            let given = self.get(register);
            let size = self.select(ty, self.compare(ty, Condition::Less, given, 0), self.neg(ty, given), given);
            self.select(ty, self.compare(ty, Condition::Below, size, elements), size, elements)
        };
        let (length_a, length_b) = (length(a, RAX), length(b, RDX));
        let matches = self.string_compare(a, b, self.deposit(I8, length_a, length_b, 8), self.imm8() & 0x3f);

        let is_short = |length| self.compare(I32, Condition::Below, length, elements);
        let flags = self.shift_left(I32, is_short(length_a), flag::NEGATIVE.ilog2());
        let flags = self.flags_with_zero(self.flags_with_overflow(flags, matches), is_short(length_b));
        self.set_flags(self.flags_with_carry(flags, self.is_not_zero(I32, matches)));
        matches
    }

    fn write_match_index(&self, matches: Int) {
        let none = self.text_elements().lanes();
        let index = match self.imm8() & OUTPUT_SELECTION {
            0 => self.trailing_zeros(I32, self.or(I32, matches, 1 << none)),
            _ => self.select(I32, matches, self.xor(I32, self.leading_zeros(I32, matches), 31), none),
        };
        self.set(RCX, index);
    }

    fn write_match_mask(&self, matches: Int) {
        let (ty, bits) = (self.text_elements(), self.vector_from_int(I16, matches));
        if self.imm8() & OUTPUT_SELECTION == 0 {
            return self.write_vector_register(0, bits.into());
        }
        // Each element gets the byte that holds its bit, and tests that bit.
        let (bytes, own_bit): (u128, u128) = match ty {
            I8x16 => (0x0101_0101_0101_0101 << 64, 0x8040_2010_0804_0201_8040_2010_0804_0201),
            _ => (0, 0x0080_0040_0020_0010_0008_0004_0002_0001),
        };
        let mask = self.vector_equal(ty, self.vector_and(self.shuffle_bytes(bits, bytes), own_bit), own_bit);
        self.write_vector_register(0, mask.into());
    }
}
