//! Data processing on general registers.

use super::lifter::{Lifted, Lifter, R31, require, sized};
use crate::bytecode::Type::*;
use crate::bytecode::{Address, Carry, Condition, Int, Polynomial};
use crate::cpu::FLAGS;

/// Register Rm, shifted as the `shift` and `imm6` fields say.
fn shifted_register(b: &Lifter) -> Option<Int> {
    let (value, count) = (b.x(b.rm()), b.field(15, 10));
    require(count < b.sf().bits())?;
    Some(if count == 0 { value } else { shift(b, b.field(23, 22), value, b.int(count.into())) })
}

fn shift(b: &Lifter, kind: u32, value: Int, count: Int) -> Int {
    match kind {
        0b00 => b.shift_left(b.sf(), value, count),
        0b01 => b.shift_right(b.sf(), value, count),
        0b10 => b.shift_right_signed(b.sf(), value, count),
        _ => b.rotate_right(b.sf(), value, count),
    }
}

/// `and`, `bic`, `orr`, `orn`, `eor`, `eon`, `ands` and `bics`.
pub(super) fn logical(b: &Lifter) -> Lifted {
    logical_operation(b, shifted_register(b)?, b.bit(21), false)
}

/// Combines Rn with `operand` or its complement. With `writes_sp`, an Rd of 31 is SP unless the flags are set.
pub(super) fn logical_operation(b: &Lifter, operand: Int, invert: bool, writes_sp: bool) -> Lifted {
    let (ty, opc) = (b.sf(), b.field(30, 29));
    let inverted = || if invert { b.not(ty, operand) } else { operand };
    let result = match opc {
        0b01 if b.rn() == R31 => b.truncated(ty, inverted()),
        0b01 => b.or(ty, b.x(b.rn()), inverted()),
        0b10 => b.xor(ty, b.x(b.rn()), inverted()),
        _ if invert => b.and_not(ty, b.x(b.rn()), operand),
        _ => b.and(ty, b.x(b.rn()), operand),
    };
    if opc == 0b11 {
        b.set(FLAGS, b.flags_logic(ty, result, Carry::Inverted));
    }
    if b.rd() != R31 || writes_sp && opc != 0b11 {
        b.set(b.rd(), result);
    }
    Some(())
}

/// The flags of `x + y`, or of `x - y` if bit 30 is set.
fn arithmetic_flags(b: &Lifter, x: Int, y: Int) -> Int {
    if b.bit(30) { b.flags_sub(b.sf(), x, y) } else { b.flags_add(b.sf(), x, y, Carry::Inverted) }
}

/// Adds or subtracts as bit 30 says. With `writes_sp`, an Rd of 31 is SP unless the flags are set.
pub(super) fn add_or_subtract(b: &Lifter, x: Int, y: Int, writes_sp: bool) -> Lifted {
    let sets_flags = b.bit(29);
    if sets_flags {
        b.set(FLAGS, arithmetic_flags(b, x, y));
    }
    if b.rd() != R31 || writes_sp && !sets_flags {
        b.set(b.rd(), if b.bit(30) { b.sub(b.sf(), x, y) } else { b.add(b.sf(), x, y) });
    }
    Some(())
}

/// `x + (y << count)` as one op, if this is a plain `add` and the shift is one that an address can have.
fn add_scaled(b: &Lifter, x: Int, y: Int, count: u32) -> Option<Int> {
    require(b.field(30, 29) == 0 && (1..=3).contains(&count))?;
    Some(b.address_of(Address { wrap32: b.sf() == I32, ..Address::at(x).indexed(y, count as u8) }))
}

/// `add`, `adds`, `sub` and `subs` of a shifted register.
pub(super) fn add_subtract_shifted(b: &Lifter) -> Lifted {
    require(b.field(23, 22) != 0b11)?;
    let (x, count) = (b.x(b.rn()), b.field(15, 10));
    if b.field(23, 22) == 0
        && count != 0
        && let Some(sum) = add_scaled(b, x, b.x(b.rm()), count)
    {
        b.set_x(b.rd(), sum);
        return Some(());
    }
    add_or_subtract(b, x, shifted_register(b)?, false)
}

/// `add`, `adds`, `sub` and `subs` of an extended register.
pub(super) fn add_subtract_extended(b: &Lifter) -> Lifted {
    let (x, y, count) = (b.get(b.rn()), b.extended_register(b.sf()), b.field(12, 10));
    require(count <= 4)?;
    if let Some(sum) = add_scaled(b, x, y, count) {
        b.set(b.rd(), sum);
        return Some(());
    }
    add_or_subtract(b, x, b.shifted_left(b.sf(), y, count), true)
}

/// `adc`, `adcs`, `sbc` and `sbcs`.
pub(super) fn add_subtract_carry(b: &Lifter) -> Lifted {
    let (ty, x, y, subtract) = (b.sf(), b.x(b.rn()), b.x(b.rm()), b.bit(30));
    let carry = b.condition(if subtract { Condition::Below } else { Condition::AboveOrEqual }, b.get(FLAGS));
    let result = if subtract { b.sub(ty, b.sub(ty, x, y), carry) } else { b.add(ty, b.add(ty, x, y), carry) };
    match (b.bit(29), subtract) {
        (true, true) => b.set(FLAGS, b.flags_sub_borrow(ty, x, y, carry)),
        (true, false) => b.set(FLAGS, b.flags_add_carry(ty, x, y, carry, Carry::Inverted)),
        (false, _) => {}
    }
    b.set_x(b.rd(), result);
    Some(())
}

/// `ccmn` and `ccmp`.
pub(super) fn conditional_compare(b: &Lifter) -> Lifted {
    let holds = b.holds(b.field(15, 12));
    let y = if b.bit(11) { b.int(b.rm() as u64) } else { b.x(b.rm()) };
    b.set_flags_if(holds, arithmetic_flags(b, b.x(b.rn()), y));
    Some(())
}

/// `csel`, `csinc`, `csinv` and `csneg`.
pub(super) fn conditional_select(b: &Lifter) -> Lifted {
    let (ty, cond, invert, increment) = (b.sf(), b.field(15, 12), b.bit(30), b.bit(10));
    let (x, y) = (b.x(b.rn()), b.x(b.rm()));
    // The aliases with one source need no selection.
    let one_source = b.rn() == b.rm() && cond < 0b1110;
    let result = match (invert, increment) {
        (false, true) if one_source && b.rn() == R31 => b.holds(cond ^ 1),
        (false, true) if one_source => b.add(ty, x, b.holds(cond ^ 1)),
        (true, false) if one_source && b.rn() == R31 => b.neg(ty, b.holds(cond ^ 1)),
        _ => {
            let otherwise = match (invert, increment) {
                (false, false) => y,
                (false, true) => b.add(ty, y, 1),
                (true, false) => b.not(ty, y),
                (true, true) => b.neg(ty, y),
            };
            b.select(ty, b.holds(cond), x, otherwise)
        }
    };
    b.set_x(b.rd(), result);
    Some(())
}

/// `rbit`, `rev16`, `rev32`, `rev`, `clz` and `cls`.
pub(super) fn one_source(b: &Lifter) -> Lifted {
    let (ty, x) = (b.sf(), b.x(b.rn()));
    let result = match (b.field(12, 10), ty) {
        (0b000, _) => b.reverse_bits(ty, x),
        (0b001, _) => {
            let even_bytes = 0x00ff_00ff_00ff_00ff & ty.mask();
            let odd = b.and(ty, b.shift_right(ty, x, 8), even_bytes);
            b.or(ty, b.shift_left(ty, b.and(ty, x, even_bytes), 8), odd)
        }
        (0b010, I32) | (0b011, I64) => b.reverse_bytes(ty, x),
        (0b010, _) => b.rotate_right(ty, b.reverse_bytes(ty, x), 32),
        (0b100, _) => b.leading_zeros(ty, x),
        (0b101, _) => b.sub(ty, b.leading_zeros(ty, b.xor(ty, x, b.shift_right_signed(ty, x, 1))), 1),
        _ => return None,
    };
    b.set_x(b.rd(), result);
    Some(())
}

/// `udiv`, `sdiv`, the shifts by a register, and the checksums.
pub(super) fn two_sources(b: &Lifter) -> Lifted {
    let (ty, x, y, low_bits) = (b.sf(), b.x(b.rn()), b.x(b.rm()), b.field(11, 10));
    let result = match b.field(14, 10) {
        0b00010 => b.div_unsigned(ty, x, y),
        0b00011 => b.div_signed(ty, x, y),
        0b01000..=0b01011 => shift(b, low_bits, x, y),
        0b10000..=0b10111 if (low_bits == 3) == (ty == I64) => {
            b.crc32(sized(low_bits), x, y, if b.bit(12) { Polynomial::Castagnoli } else { Polynomial::Ieee })
        }
        _ => return None,
    };
    b.set_x(b.rd(), result);
    Some(())
}

/// `madd`, `msub`, their long forms, `smulh` and `umulh`.
pub(super) fn three_sources(b: &Lifter) -> Lifted {
    let (ty, x, y, signed, subtract) = (b.sf(), b.x(b.rn()), b.x(b.rm()), !b.bit(23), b.bit(15));
    let accumulate = |product| match (subtract, b.ra()) {
        (false, R31) => product,
        (false, addend) => b.add(ty, b.x(addend), product),
        (true, addend) => b.sub(ty, b.x(addend), product),
    };
    let result = match (b.field(23, 21), ty) {
        (0b000, _) => accumulate(b.mul(ty, x, y)),
        (0b001 | 0b101, I64) => accumulate(b.mul(ty, b.extended(ty, I32, signed, x), b.extended(ty, I32, signed, y))),
        (0b010, I64) if !subtract => b.mul_high_signed(ty, x, y),
        (0b110, I64) if !subtract => b.mul_high_unsigned(ty, x, y),
        _ => return None,
    };
    b.set_x(b.rd(), result);
    Some(())
}
