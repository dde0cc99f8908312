//! The instructions that work on RFLAGS, and the shorthands that other families use for flags.

use iced_x86::Mnemonic::*;

use super::operand::Place;
use super::{Lifted, Lifter};
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Carry, Condition, Int};
use crate::cpu::{FLAGS, flag};
use crate::guest::x86::state::{
    CONTROL_FLAG_BITS, CONTROL_FLAGS, DIRECTION_FLAG, FIXED_FLAG_BITS, OVERFLOW_BIT, RAX, TRAP_FLAG,
};

/// The flags that `lahf` and `sahf` move. A flags word keeps them where `ah` is in `ax`.
const AH_FLAGS: u64 = flag::ALL & !flag::OVERFLOW;

impl Lifter<'_, '_> {
    pub(super) fn flag_control(&self) -> Lifted {
        match self.mnemonic {
            Clc => self.set_carry(Int::ZERO),
            Stc => self.set_carry(self.int(1)),
            Cmc => self.set_carry(self.holds(Condition::AboveOrEqual)),
            Cld => self.set(CONTROL_FLAGS, self.and(I64, self.get(CONTROL_FLAGS), !DIRECTION_FLAG)),
            Std => self.set(CONTROL_FLAGS, self.or(I64, self.get(CONTROL_FLAGS), DIRECTION_FLAG)),
            Lahf => self.write_place(I8, Place::HighByte(RAX), self.or(I32, self.low_rflags(), FIXED_FLAG_BITS)),
            Sahf => {
                let overflow = self.holds(Condition::Overflow);
                self.set_flags(self.flags_with_overflow(self.and(I32, self.get(RAX), AH_FLAGS), overflow));
            }
            Salc => self.write_register(I8, RAX, self.neg(I8, self.carry())),
            Pushf | Pushfd | Pushfq => self.push_value(self.stack_type(), self.rflags()),
            Popf | Popfd | Popfq => {
                let rflags = self.pop_value(self.stack_type());
                self.set_rflags(self.stack_type(), rflags);
                // Only the dispatcher looks at the trap flag.
                self.exit_if(self.is_zero(I32, self.and(I32, rflags, TRAP_FLAG)), self.next());
                self.leave(self.next());
            }
            _ => return None,
        }
        Some(())
    }

    pub(super) fn flags(&self) -> Int {
        self.get(FLAGS)
    }

    pub(super) fn set_flags(&self, flags: Int) {
        self.set(FLAGS, flags);
    }

    /// 1 if `condition` holds for the current flags, else 0.
    pub(super) fn holds(&self, condition: Condition) -> Int {
        self.condition(condition, self.flags())
    }

    /// 1 if the condition that is part of the mnemonic holds, else 0.
    pub(super) fn own_condition(&self) -> Int {
        // The decoder numbers the conditions as the encoding does, after one that means none.
        self.holds(Condition::from_number((self.instruction.condition_code() as u8).wrapping_sub(1)))
    }

    pub(super) fn carry(&self) -> Int {
        self.holds(Condition::Below)
    }

    /// Sets CF to bit 0 of `bit`, and keeps the other flags.
    pub(super) fn set_carry(&self, bit: Int) {
        self.set_flags(self.flags_with_carry(self.flags(), bit));
    }

    /// SF, ZF and PF of `result`, with the other flags clear.
    pub(super) fn result_flags(&self, ty: Type, result: Int) -> Int {
        self.flags_logic(ty, result, Carry::Plain)
    }

    /// SF, ZF and PF of `result`, with CF from bit 0 of `carry`.
    pub(super) fn result_flags_and_carry(&self, ty: Type, result: Int, carry: Int) -> Int {
        self.flags_with_carry(self.result_flags(ty, result), carry)
    }

    pub(super) fn is_zero(&self, ty: Type, value: Int) -> Int {
        self.compare(ty, Condition::Equal, value, 0)
    }

    pub(super) fn is_not_zero(&self, ty: Type, value: Int) -> Int {
        self.compare(ty, Condition::NotEqual, value, 0)
    }

    fn low_rflags(&self) -> Int {
        self.shift_right(I32, self.and(I32, self.flags(), AH_FLAGS), 8)
    }

    /// The whole RFLAGS register.
    pub(super) fn rflags(&self) -> Int {
        let overflow = self.shift_left(I32, self.holds(Condition::Overflow), OVERFLOW_BIT);
        let control = self.or(I32, self.get(CONTROL_FLAGS), FIXED_FLAG_BITS);
        self.or(I32, self.or(I32, self.low_rflags(), overflow), control)
    }

    /// Sets the low bits of RFLAGS, as far as a program may.
    pub(super) fn set_rflags(&self, ty: Type, rflags: Int) {
        let low = self.and(I32, self.shift_left(I32, rflags, 8), AH_FLAGS);
        self.set_flags(self.flags_with_overflow(low, self.shift_right(I32, rflags, OVERFLOW_BIT)));
        self.write_register(ty, CONTROL_FLAGS, self.and(I32, rflags, CONTROL_FLAG_BITS));
    }
}
