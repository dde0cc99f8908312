//! What every family's lifter works with: the instruction's fields, its registers, and the bytecode builder.

use std::ops::Deref;

use super::state::{ADDRESS_MASK, SP};
use crate::GuestAddress;
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Address, Builder, Condition, Int, Vector};
use crate::cpu::FLAGS;

/// `None` if the encoding is unallocated.
pub(super) type Lifted = Option<()>;

/// The register number that means the zero register or the stack pointer.
pub(super) const R31: usize = 31;

/// Makes the encoding unallocated unless `holds`.
pub(super) fn require(holds: bool) -> Lifted {
    holds.then_some(())
}

/// The type of `1 << size` bytes.
pub(super) fn sized(size: u32) -> Type {
    Type::of_bytes(1 << size)
}

/// A number whose low `count` bits are set, from 1 to 64.
pub(super) fn ones(count: u32) -> u64 {
    u64::MAX >> (64 - count)
}

/// Lifts one instruction. It has every method of the [`Builder`].
pub(super) struct Lifter<'a, 'block> {
    pub builder: &'a Builder<'block>,
    pub word: u32,
    pub pc: GuestAddress,
    pub clears_tags: bool,
}

impl<'block> Deref for Lifter<'_, 'block> {
    type Target = Builder<'block>;

    fn deref(&self) -> &Self::Target {
        self.builder
    }
}

impl Lifter<'_, '_> {
    /// Bits `high` down to `low` of the instruction.
    pub fn field(&self, high: u32, low: u32) -> u32 {
        self.word << (31 - high) >> (31 - high + low)
    }

    /// The same bits as a signed number.
    pub fn signed_field(&self, high: u32, low: u32) -> i64 {
        ((self.word << (31 - high)) as i32 >> (31 - high + low)).into()
    }

    pub fn bit(&self, number: u32) -> bool {
        self.word >> number & 1 != 0
    }

    /// The field Rd or Rt.
    pub fn rd(&self) -> usize {
        self.field(4, 0) as usize
    }

    pub fn rn(&self) -> usize {
        self.field(9, 5) as usize
    }

    /// The field Ra or Rt2.
    pub fn ra(&self) -> usize {
        self.field(14, 10) as usize
    }

    /// The field Rm or Rs.
    pub fn rm(&self) -> usize {
        self.field(20, 16) as usize
    }

    /// The operand size that the `sf` bit selects.
    pub fn sf(&self) -> Type {
        if self.bit(31) { I64 } else { I32 }
    }

    /// The address of the next instruction.
    pub fn next(&self) -> GuestAddress {
        self.pc + super::LENGTH as u64
    }

    /// The address that bits `high` to `low` give as a number of words from this instruction.
    pub fn label(&self, high: u32, low: u32) -> GuestAddress {
        self.pc + (self.signed_field(high, low) << 2) as u64
    }

    /// Reads a general register, where number 31 is zero. Where it is the stack pointer, `get` will do.
    pub fn x(&self, register: usize) -> Int {
        if register == R31 { Int::ZERO } else { self.get(register) }
    }

    /// Writes a general register, where number 31 discards the value.
    pub fn set_x(&self, register: usize, value: Int) {
        const _: () = assert!(SP == R31);
        if register != R31 {
            self.set(register, value);
        }
    }

    /// Reads a SIMD register.
    pub fn v(&self, register: usize) -> Vector {
        self.get_vector(register)
    }

    /// Writes the part of `value` that `ty` covers to the SIMD register Rd, and clears the rest of that.
    pub fn set_vd(&self, ty: Type, value: Vector) -> Lifted {
        let bytes = ty.bytes() as usize;
        self.set_vector(self.rd(), if bytes == 16 { value } else { self.keep_low(Type::of_bytes(bytes), value) });
        Some(())
    }

    /// `value` with zeros above the bits of `ty`.
    pub fn truncated(&self, ty: Type, value: Int) -> Int {
        if ty == I64 { value } else { self.zero_extend(ty, value) }
    }

    /// The low `from` bits of `value`, extended to `ty`. Any bits above those of `ty` stay undefined.
    pub fn extended(&self, ty: Type, from: Type, signed: bool, value: Int) -> Int {
        match (from.bits() < ty.bits(), signed) {
            (false, _) => value,
            (true, true) => self.sign_extend(ty, from, value),
            (true, false) => self.zero_extend(from, value),
        }
    }

    /// Register Rm, extended as the `option` field says.
    pub fn extended_register(&self, ty: Type) -> Int {
        self.extended(ty, sized(self.field(14, 13)), self.bit(15), self.x(self.rm()))
    }

    /// `value << count`, or `value` itself.
    pub fn shifted_left(&self, ty: Type, value: Int, count: u32) -> Int {
        if count == 0 { value } else { self.shift_left(ty, value, count) }
    }

    /// 1 if the condition code `cond` holds, else 0.
    pub fn holds(&self, cond: u32) -> Int {
        use Condition::*;
        match [Equal, AboveOrEqual, Negative, Overflow, Above, GreaterOrEqual, Greater].get(cond as usize / 2) {
            Some(test) => self.condition(if cond & 1 == 0 { *test } else { test.inverse() }, self.get(FLAGS)),
            None => self.int(1),
        }
    }

    /// Sets the flags to `flags` if `holds`, else to the instruction's `nzcv` field.
    pub fn set_flags_if(&self, holds: Int, flags: Int) {
        let otherwise = super::state::flags_word(u64::from(self.field(3, 0)) << 28);
        self.set(FLAGS, self.select(I64, holds, flags, otherwise));
    }

    /// `pointer` without its tag.
    pub fn untagged(&self, pointer: Int) -> Int {
        if self.clears_tags { self.and(I64, pointer, ADDRESS_MASK) } else { pointer }
    }

    /// Where an access to `address` goes.
    pub fn data(&self, address: Address) -> Address {
        if self.clears_tags { Address::at(self.untagged(self.address_of(address))) } else { address }
    }
}
