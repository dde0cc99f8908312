//! Bit tests, scans and counts, BMI, and `crc32`.

use iced_x86::Mnemonic::*;

use super::arithmetic::IntOp;
use super::operand::Place;
use super::{Lifted, Lifter};
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Address, AtomicOperation, Builder, Condition, Int, Polynomial};

impl<'b> Lifter<'_, 'b> {
    pub(super) fn bit_manipulation(&self) -> Lifted {
        let ty = self.type_of(0);
        match self.mnemonic {
            Bt => {
                let (place, bit) = self.bit_place(ty);
                self.set_carry(self.shift_right(ty, self.read_place(ty, place), bit));
            }
            Bts => self.change_bit(Builder::or, |mask| (AtomicOperation::Or, mask)),
            Btc => self.change_bit(Builder::xor, |mask| (AtomicOperation::Xor, mask)),
            Btr => self.change_bit(Builder::and_not, |mask| (AtomicOperation::And, self.not(ty, mask))),
            Bsf => self.scan(|a| self.trailing_zeros(ty, a)),
            Bsr => self.scan(|a| self.xor(ty, self.leading_zeros(ty, a), ty.bits() - 1)),
            Tzcnt => self.unary_with_carry(Condition::Equal, |a| self.trailing_zeros(ty, a)),
            Lzcnt => self.unary_with_carry(Condition::Equal, |a| self.leading_zeros(ty, a)),
            Blsr => self.unary_with_carry(Condition::Equal, |a| self.and(ty, a, self.sub(ty, a, 1))),
            Blsmsk => self.unary_with_carry(Condition::Equal, |a| self.xor(ty, a, self.sub(ty, a, 1))),
            Blsi => self.unary_with_carry(Condition::NotEqual, |a| self.and(ty, a, self.neg(ty, a))),
            Popcnt => {
                let count = self.count_ones(ty, self.read(1));
                self.write(0, count);
                self.set_flags(self.flags_with_zero(0, self.is_zero(ty, count)));
            }
            Andn => self.write_with_flags(ty, self.and_not(ty, self.read(2), self.read(1))),
            Bextr => {
                let (a, control) = (self.read(1), self.read(2));
                let field = self.select(ty, self.within_width(ty, control), self.shift_right(ty, a, control), 0);
                self.write_with_flags(ty, self.keep_bits(ty, field, self.shift_right(I32, control, 8)));
            }
            Bzhi => {
                let (a, count) = (self.read(1), self.read(2));
                let result = self.keep_bits(ty, a, count);
                self.write(0, result);
                let beyond = self.compare(I8, Condition::AboveOrEqual, count, ty.bits());
                self.set_flags(self.result_flags_and_carry(ty, result, beyond));
            }
            Pext => self.write(0, self.gather_bits(ty, self.read(1), self.read(2))),
            Pdep => self.write(0, self.scatter_bits(ty, self.read(1), self.read(2))),
            Crc32 => self.write(0, self.crc32(self.type_of(1), self.read(0), self.read(1), Polynomial::Castagnoli)),
            _ => return None,
        }
        Some(())
    }

    /// The word that a bit test reaches, and a shift count that brings the bit to position 0.
    fn bit_place(&self, ty: Type) -> (Place, Int) {
        let offset = self.read(1);
        let place = if self.is_memory(0) && self.is_register(1) {
            // A register's offset is signed, and runs on beyond the operand.
            let words = self.shift_right_signed(I64, self.signed(I64, ty, offset), ty.bits().ilog2());
            let start = self.offset();
            let word = Address::at(self.address_of(start)).indexed(words, ty.bytes().ilog2() as u8);
            Place::Memory(self.in_segment(self.wrapped(self.address_type(), word)))
        } else {
            self.place(0)
        };
        (place, if ty == I16 { self.and(I32, offset, 15) } else { offset })
    }

    fn change_bit(&self, op: IntOp<'b>, atomic: impl FnOnce(Int) -> (AtomicOperation, Int)) {
        let ty = self.type_of(0);
        let (place, bit) = self.bit_place(ty);
        let mask = self.shift_left(ty, 1, bit);
        let (old, _) = self.modify(ty, place, |a| op(self, ty, a, mask), || atomic(mask));
        self.set_carry(self.shift_right(ty, old, bit));
    }

    /// `bsf` and `bsr`. Programs rely on a source of zero leaving the whole destination alone.
    fn scan(&self, position: impl FnOnce(Int) -> Int) {
        let (ty, a) = (self.type_of(0), self.read(1));
        self.write_register_if(self.is_not_zero(ty, a), ty, self.place(0), position(a));
        self.set_flags(self.result_flags(ty, a));
    }

    /// An instruction that sets CF by comparing its source with zero.
    fn unary_with_carry(&self, carry: Condition, compute: impl FnOnce(Int) -> Int) {
        let (ty, a) = (self.type_of(0), self.read(1));
        let result = compute(a);
        self.write(0, result);
        self.set_flags(self.result_flags_and_carry(ty, result, self.compare(ty, carry, a, 0)));
    }

    fn write_with_flags(&self, ty: Type, result: Int) {
        self.write(0, result);
        self.set_flags(self.result_flags(ty, result));
    }

    /// Whether the low byte of `count` is less than the width of `ty`.
    fn within_width(&self, ty: Type, count: Int) -> Int {
        self.compare(I8, Condition::Below, count, ty.bits())
    }

    /// As many low bits of `a` as the low byte of `count` says.
    fn keep_bits(&self, ty: Type, a: Int, count: Int) -> Int {
        self.select(ty, self.within_width(ty, count), self.and_not(ty, a, self.shift_left(ty, -1, count)), a)
    }
}
