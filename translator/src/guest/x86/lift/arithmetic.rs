//! Binary arithmetic and logic on general registers and memory.

use iced_x86::Mnemonic::*;

use super::operand::Place;
use super::{Lifted, Lifter};
use crate::bytecode::Type::{self, *};
use crate::bytecode::{AtomicOperation, Builder, Carry, Int};
use crate::cpu::flag;
use crate::guest::x86::state::{RAX, RDX};

/// A builder method with a type and two integer operands.
pub(super) type IntOp<'b> = fn(&Builder<'b>, Type, Int, Int) -> Int;

impl<'b> Lifter<'_, 'b> {
    pub(super) fn arithmetic(&self) -> Lifted {
        match self.mnemonic {
            Xor | Sub if self.same_register(0, 1) => {
                self.write(0, Int::ZERO);
                self.set_flags(self.int(flag::ZERO | flag::PARITY));
            }
            Add => self.set_flags(self.add_to_operand(self.read(1))),
            Sub => self.set_flags(self.subtract_from_operand(self.read(1))),
            Inc => self.set_flags_but_carry(self.add_to_operand(self.int(1))),
            Dec => self.set_flags_but_carry(self.subtract_from_operand(self.int(1))),
            Adc => self.add_with_carry(),
            Sbb => self.subtract_with_borrow(),
            Cmp => self.set_flags(self.flags_sub(self.type_of(0), self.read(0), self.read(1))),
            Test => {
                let (ty, a) = (self.type_of(0), self.read(0));
                let common = if self.same_register(0, 1) { a } else { self.and(ty, a, self.read(1)) };
                self.set_flags(self.result_flags(ty, common));
            }
            And => self.logic(Builder::and, AtomicOperation::And),
            Or => self.logic(Builder::or, AtomicOperation::Or),
            Xor => self.logic(Builder::xor, AtomicOperation::Xor),
            Not => {
                let ty = self.type_of(0);
                self.modify(ty, self.place(0), |a| self.not(ty, a), || (AtomicOperation::Xor, self.int(u64::MAX)));
            }
            Neg => {
                let (ty, atomic) = (self.type_of(0), || (AtomicOperation::SubtractFrom, Int::ZERO));
                let (a, _) = self.modify(ty, self.place(0), |a| self.neg(ty, a), atomic);
                self.set_flags(self.flags_sub(ty, 0, a));
            }
            Imul if self.instruction.op_count() > 1 => self.multiply(),
            Imul | Mul => self.multiply_accumulator(),
            Mulx => {
                let (ty, a, b) = (self.type_of(0), self.get(RDX), self.read(2));
                let (low, high) = (self.mul(ty, a, b), self.mul_high_unsigned(ty, a, b));
                self.write(1, low);
                self.write(0, high);
            }
            Div | Idiv => self.divide(),
            _ => return None,
        }
        Some(())
    }

    /// Adds `b` to the first operand, and gives the flags.
    fn add_to_operand(&self, b: Int) -> Int {
        let ty = self.type_of(0);
        let (a, _) = self.modify(ty, self.place(0), |a| self.add(ty, a, b), || (AtomicOperation::Add, b));
        self.flags_add(ty, a, b, Carry::Plain)
    }

    /// Subtracts `b` from the first operand, and gives the flags.
    fn subtract_from_operand(&self, b: Int) -> Int {
        let ty = self.type_of(0);
        let (a, _) = self.modify(ty, self.place(0), |a| self.sub(ty, a, b), || (AtomicOperation::Add, self.neg(ty, b)));
        self.flags_sub(ty, a, b)
    }

    fn set_flags_but_carry(&self, flags: Int) {
        self.set_flags(self.flags_with_carry(flags, self.carry()));
    }

    fn add_with_carry(&self) {
        let (ty, b, carry) = (self.type_of(0), self.read(1), self.carry());
        let sum = |a| self.add(ty, self.add(ty, a, b), carry);
        let (a, _) = self.modify(ty, self.place(0), sum, || (AtomicOperation::Add, sum(Int::ZERO)));
        self.set_flags(self.flags_add_carry(ty, a, b, carry, Carry::Plain));
    }

    fn subtract_with_borrow(&self) {
        let (ty, borrow) = (self.type_of(0), self.carry());
        if self.same_register(0, 1) {
            self.write(0, self.neg(ty, borrow));
            return self.set_flags(self.flags_sub(ty, 0, borrow));
        }
        let b = self.read(1);
        let difference = |a| self.sub(ty, self.sub(ty, a, b), borrow);
        let (a, _) = self.modify(ty, self.place(0), difference, || (AtomicOperation::Add, difference(Int::ZERO)));
        self.set_flags(self.flags_sub_borrow(ty, a, b, borrow));
    }

    fn logic(&self, op: IntOp<'b>, atomic: AtomicOperation) {
        let (ty, b) = (self.type_of(0), self.read(1));
        let (_, result) = self.modify(ty, self.place(0), |a| op(self, ty, a, b), || (atomic, b));
        self.set_flags(self.result_flags(ty, result));
    }

    fn set_product_flags(&self, overflows: Int) {
        self.set_flags(self.flags_with_overflow(self.flags_with_carry(0, overflows), overflows));
    }

    /// The forms of `imul` that keep only the low half.
    fn multiply(&self) {
        let (ty, last) = (self.type_of(0), self.instruction.op_count() - 1);
        let (a, b) = (self.read(last - 1), self.read(last));
        self.write(0, self.mul(ty, a, b));
        self.set_product_flags(self.mul_overflows(ty, a, b));
    }

    /// Where the upper half of a product or a dividend is.
    fn upper_accumulator(ty: Type) -> Place {
        if ty == I8 { Place::HighByte(RAX) } else { Place::Low(RDX) }
    }

    fn multiply_accumulator(&self) {
        let (ty, a, b) = (self.type_of(0), self.get(RAX), self.read(0));
        let signed = self.mnemonic == Imul;
        let low = self.mul(ty, a, b);
        let high = if signed { self.mul_high_signed(ty, a, b) } else { self.mul_high_unsigned(ty, a, b) };
        self.write_register(ty, RAX, low);
        self.write_place(ty, Self::upper_accumulator(ty), high);
        self.set_product_flags(if signed { self.mul_overflows(ty, a, b) } else { self.is_not_zero(ty, high) });
    }

    fn divide(&self) {
        let (ty, divisor) = (self.type_of(0), self.read(0));
        let (high, low) = (self.read_place(ty, Self::upper_accumulator(ty)), self.get(RAX));
        let quotient = match self.mnemonic {
            Idiv => self.div_wide_signed(ty, high, low, divisor),
            _ => self.div_wide_unsigned(ty, high, low, divisor),
        };
        let remainder = self.sub(ty, low, self.mul(ty, quotient, divisor));
        self.write_register(ty, RAX, quotient);
        self.write_place(ty, Self::upper_accumulator(ty), remainder);
    }
}
