//! Shifts and rotates of general registers and memory.

use iced_x86::Mnemonic::*;

use super::arithmetic::IntOp;
use super::{Lifted, Lifter};
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Builder, Int};

/// What a shift gives if its count is not zero. Only bit 0 of `carry` counts.
struct Shifted {
    result: Int,
    carry: Int,
}

/// Shifts a value of some type by a count that is already masked.
type Shift<'a, 'b> = fn(&Lifter<'a, 'b>, Type, Int, Int) -> Shifted;

impl<'a, 'b> Lifter<'a, 'b> {
    pub(super) fn shift(&self) -> Lifted {
        match self.mnemonic {
            Shl | Sal => self.shift_operand(Self::left),
            Shr => self.shift_operand(|this, ty, a, count| this.right(Builder::shift_right, ty, a, count)),
            Sar => self.shift_operand(|this, ty, a, count| this.right(Builder::shift_right_signed, ty, a, count)),
            Shld => self.shift_operand(Self::double_left),
            Shrd => self.shift_operand(Self::double_right),
            Rol => self.shift_operand(|this, ty, a, count| {
                let result = this.rotate_left(ty, a, count);
                Shifted { result, carry: result }
            }),
            Ror => self.shift_operand(|this, ty, a, count| {
                let result = this.rotate_right(ty, a, count);
                Shifted { result, carry: this.shift_right(ty, result, ty.bits() - 1) }
            }),
            Rcl | Rcr => self.shift_operand(Self::through_carry),
            Shlx => self.shift_without_flags(Builder::shift_left),
            Shrx => self.shift_without_flags(Builder::shift_right),
            Sarx => self.shift_without_flags(Builder::shift_right_signed),
            Rorx => self.shift_without_flags(Builder::rotate_right),
            _ => return None,
        }
        Some(())
    }

    fn shift_without_flags(&self, op: IntOp<'b>) {
        self.write(0, op(self, self.type_of(0), self.read(1), self.read(2)));
    }

    fn shift_operand(&self, shift: Shift<'a, 'b>) {
        let (ty, place) = (self.type_of(0), self.place(0));
        let (a, count) = (self.read_place(ty, place), self.read(self.instruction.op_count() - 1));
        let mask = if ty == I64 { 63 } else { 31 };
        let known = self.constant(count).map(|count| count & mask);
        if known == Some(0) {
            return self.write_place(ty, place, self.extended(ty, a));
        }
        // Shift ops mask their own counts, so the plain shifts need this mask only for their flags.
        let masked = known.map_or_else(|| self.and(I32, count, mask), |count| self.int(count));
        let plain = known.is_none() && matches!(self.mnemonic, Shl | Sal | Shr | Sar | Rol | Ror);
        let Shifted { result, carry } = shift(self, ty, a, if plain { count } else { masked });
        self.write_place(ty, place, result);

        let rotates = matches!(self.mnemonic, Rol | Ror | Rcl | Rcr);
        let mut flags =
            self.flags_with_carry(if rotates { self.flags() } else { self.result_flags(ty, result) }, carry);
        // OF is defined only for a count of one, where it says that the sign changed.
        if known.is_none_or(|count| count == 1) && self.mnemonic != Sar {
            flags = self.flags_with_overflow(flags, self.shift_right(ty, self.xor(ty, a, result), ty.bits() - 1));
        }
        self.set_flags(if known.is_some() { flags } else { self.select(I64, masked, flags, self.flags()) });
    }

    /// `a - b`, for counts, worked out now if both are known.
    fn count_difference(&self, a: Int, b: Int) -> Int {
        match (self.constant(a), self.constant(b)) {
            (Some(a), Some(b)) => self.int(a.wrapping_sub(b)),
            _ => self.sub(I32, a, b),
        }
    }

    /// The width of `ty`, less `count`.
    fn rest_of_width(&self, ty: Type, count: Int) -> Int {
        self.count_difference(self.int(ty.bits().into()), count)
    }

    fn left(&self, ty: Type, a: Int, count: Int) -> Shifted {
        Shifted { result: self.shift_left(ty, a, count), carry: self.shift_right(ty, a, self.rest_of_width(ty, count)) }
    }

    fn right(&self, op: IntOp<'b>, ty: Type, a: Int, count: Int) -> Shifted {
        Shifted { result: op(self, ty, a, count), carry: op(self, ty, a, self.count_difference(count, self.int(1))) }
    }

    /// Fills the bits that a double shift has vacated from its second operand, which `op` moves the other way.
    fn fill_vacated(&self, op: IntOp<'b>, ty: Type, shifted: Shifted, count: Int) -> Shifted {
        let (source, distance) = (self.read(1), self.rest_of_width(ty, count));
        let filler = match self.constant(count) {
            Some(_) => op(self, ty, source, distance),
            // Two steps, since a count of zero needs a shift by the whole width.
            None => op(self, ty, op(self, ty, source, self.int(1)), self.sub(I32, distance, 1)),
        };
        Shifted { result: self.or(ty, shifted.result, filler), ..shifted }
    }

    fn double_left(&self, ty: Type, a: Int, count: Int) -> Shifted {
        self.fill_vacated(Builder::shift_right, ty, self.left(ty, a, count), count)
    }

    fn double_right(&self, ty: Type, a: Int, count: Int) -> Shifted {
        self.fill_vacated(Builder::shift_left, ty, self.right(Builder::shift_right, ty, a, count), count)
    }

    fn through_carry(&self, ty: Type, a: Int, mut count: Int) -> Shifted {
        if ty.bits() < 32 {
            let ring = ty.bits() + 1;
            count = self.sub(I32, count, self.mul(I32, self.div_unsigned(I32, count, ring), ring));
        }
        let (carry, distance) = (self.carry(), self.rest_of_width(ty, count));
        let (shifted, filler) = if self.mnemonic == Rcl {
            let ring = self.or(ty, self.shift_right(ty, a, 1), self.shift_left(ty, carry, ty.bits() - 1));
            (self.left(ty, a, count), self.shift_right(ty, ring, distance))
        } else {
            let ring = self.or(ty, self.shift_left(ty, a, 1), carry);
            (self.right(Builder::shift_right, ty, a, count), self.shift_left(ty, ring, distance))
        };
        let result = self.select(ty, count, self.or(ty, shifted.result, filler), a);
        Shifted { result, carry: self.select(I32, count, shifted.carry, carry) }
    }
}
