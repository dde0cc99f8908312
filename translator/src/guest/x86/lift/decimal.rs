//! The decimal adjustments, which only 32-bit mode has.

use iced_x86::Mnemonic::*;

use super::arithmetic::IntOp;
use super::operand::Place;
use super::{Lifted, Lifter};
use crate::bytecode::Type::*;
use crate::bytecode::{Builder, Condition, Int};
use crate::cpu::flag;
use crate::guest::x86::state::RAX;

impl<'b> Lifter<'_, 'b> {
    pub(super) fn decimal(&self) -> Lifted {
        match self.mnemonic {
            Daa => self.adjust_packed(Builder::add),
            Das => self.adjust_packed(Builder::sub),
            Aaa => self.adjust_unpacked(Builder::add),
            Aas => self.adjust_unpacked(Builder::sub),
            Aam => {
                let al = self.get(RAX);
                let tens = self.div_wide_unsigned(I8, 0, al, self.imm8());
                self.set_digits(tens, self.sub(I8, al, self.mul(I8, tens, self.imm8())));
            }
            Aad => {
                let tens = self.mul(I8, self.read_place(I8, Place::HighByte(RAX)), self.imm8());
                self.set_digits(Int::ZERO, self.add(I8, self.get(RAX), tens));
            }
            _ => return None,
        }
        Some(())
    }

    fn set_digits(&self, ah: Int, al: Int) {
        self.write_register(I16, RAX, self.deposit(I8, al, ah, 8));
        self.set_flags(self.result_flags(I8, al));
    }

    /// 1 if the low digit of `al` is above nine or has carried, else 0.
    fn low_digit_overflowed(&self) -> Int {
        let above_nine = self.compare(I8, Condition::Above, self.and(I8, self.get(RAX), 15), 9);
        self.or(I8, above_nine, self.bits(self.flags(), flag::HALF_CARRY.ilog2(), 1))
    }

    fn adjust_packed(&self, op: IntOp<'b>) {
        let (al, low) = (self.get(RAX), self.low_digit_overflowed());
        let high = self.or(I8, self.compare(I8, Condition::Above, al, 0x99), self.carry());
        let low_step = self.mul(I8, low, 6);
        let result = op(self, I8, al, self.add(I8, low_step, self.mul(I8, high, 0x60)));
        let borrowed = if self.mnemonic == Das { self.compare(I8, Condition::Below, al, low_step) } else { Int::ZERO };
        let flags = self.result_flags_and_carry(I8, result, self.or(I8, high, borrowed));
        self.write_register(I8, RAX, result);
        self.set_flags(self.or(I32, flags, self.mul(I32, low, flag::HALF_CARRY)));
    }

    fn adjust_unpacked(&self, op: IntOp<'b>) {
        let adjust = self.low_digit_overflowed();
        let ax = op(self, I16, self.get(RAX), self.mul(I16, adjust, 0x106));
        self.write_register(I16, RAX, self.and(I16, ax, 0xff0f));
        self.set_flags(self.mul(I32, adjust, flag::HALF_CARRY | flag::CARRY));
    }
}
