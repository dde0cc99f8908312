//! The instructions with three registers whose lanes are all the same size.

use super::super::float::absolute;
use super::{Lanes, Lifted, Lifter, require};
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Negate, Vector, option};

/// The integer, bitwise, single-precision and double-precision instructions.
pub(crate) fn three(b: &Lifter) -> Lifted {
    match b.field(15, 11) {
        0b00011 => bitwise(b),
        0b11000.. => float(b, b.float_type(2 + b.field(22, 22))?),
        opcode => integer(b, opcode),
    }
}

/// The half-precision instructions.
pub(crate) fn three_half(b: &Lifter) -> Lifted {
    float(b, b.float_type(1)?)
}

/// `sqrdmlah`, `sqrdmlsh`, `sdot` and `udot`.
pub(crate) fn three_extra(b: &Lifter) -> Lifted {
    let (lanes, y) = (Lanes::new(b, b.size())?, b.v(b.rm()));
    match (b.field(12, 11), b.u()) {
        (0b00 | 0b01, true) => multiply_accumulate_high(lanes, b.bit(11), y),
        (0b10, _) => dot_product(lanes, y),
        _ => None,
    }
}

/// `and`, `bic`, `orr`, `orn`, `eor`, `bsl`, `bit` and `bif`.
fn bitwise(b: &Lifter) -> Lifted {
    require(!b.is_scalar())?;
    let (x, y) = (b.v(b.rn()), b.v(b.rm()));
    let result = match (b.u(), b.size()) {
        (false, 0b00) => b.vector_and(x, y),
        (false, 0b01) => b.vector_and_not(x, y),
        (false, 0b10) if b.rn() == b.rm() => x,
        (false, 0b10) => b.vector_or(x, y),
        (false, _) => b.vector_or(x, b.vector_not(y)),
        (true, 0b00) => b.vector_xor(x, y),
        (true, 0b01) => b.select_bits(b.v(b.rd()), x, y),
        (true, 0b10) => b.select_bits(y, x, b.v(b.rd())),
        (true, _) => b.select_bits(y, b.v(b.rd()), x),
    };
    Lanes::new(b, 0)?.set(result)
}

fn integer(b: &Lifter, opcode: u32) -> Lifted {
    let lanes = Lanes::new(b, b.size())?;
    let (ty, u, x, y) = (lanes.ty, b.u(), b.v(b.rn()), b.v(b.rm()));
    require(match opcode {
        // What saturates has every form.
        0b00001 | 0b00101 | 0b01001 | 0b01011 | 0b10110 => true,
        0b00110..=0b01010 | 0b10000 | 0b10001 => !b.is_scalar() || ty == I64x2,
        0b10111 => !b.is_scalar(),
        _ => !b.is_scalar() && ty != I64x2,
    })?;
    // Halving works on the bits that differ, so that nothing overflows.
    let half_difference = || lanes.shift_right(b.vector_xor(x, y), 1);
    lanes.set(match opcode {
        0b00000 => b.vector_add(ty, b.vector_and(x, y), half_difference()),
        0b00001 | 0b00101 => lanes.saturating(b.bit(13), x, y),
        0b00010 if u => b.average(ty, x, y),
        0b00010 => b.vector_sub(ty, b.vector_or(x, y), half_difference()),
        0b00100 => b.vector_sub(ty, half_difference(), b.vector_and_not(y, x)),
        0b00110 => lanes.greater(x, y),
        0b00111 => lanes.greater_or_equal(x, y),
        0b01000..=0b01011 => shift_by_register(lanes, x, y),
        0b01100 => lanes.max(x, y),
        0b01101 => lanes.min(x, y),
        0b01110 => lanes.difference(x, y),
        0b01111 => lanes.accumulate(false, lanes.difference(x, y)),
        0b10000 => lanes.add_or_subtract(u, x, y),
        0b10001 if u => b.vector_equal(ty, x, y),
        0b10001 => b.vector_not(b.vector_equal(ty, b.vector_and(x, y), 0)),
        0b10010 => lanes.accumulate(u, b.vector_mul(ty, x, y)),
        0b10011 if !u => b.vector_mul(ty, x, y),
        0b10011 if ty == I8x16 => b.carryless_mul_lanes(ty, x, y),
        0b10100 => pairwise(lanes, x, y, |x, y| lanes.max(x, y)),
        0b10101 => pairwise(lanes, x, y, |x, y| lanes.min(x, y)),
        0b10110 => return multiply_high(lanes, u, y),
        0b10111 if !u => pairwise(lanes, x, y, |x, y| b.vector_add(ty, x, y)),
        _ => return None,
    })
}

/// `sshl` to `uqrshl`.
fn shift_by_register(lanes: Lanes, x: Vector, counts: Vector) -> Vector {
    let Lanes { b, ty, signed, .. } = lanes;
    let (round, saturate) = (b.bit(12), b.bit(11));
    let flag = |wanted, option| if wanted { option } else { 0 };
    let options = flag(signed, option::SIGNED) | flag(round, option::ROUND) | flag(saturate, option::SATURATE);
    if saturate {
        lanes.note_saturation(b.shift_lanes(ty, x, counts, options | option::REPORT));
    }
    b.shift_lanes(ty, x, counts, options)
}

/// The even lanes and the odd lanes of `x` followed by `y`, where each has as many bits as Q says.
fn neighbours(b: &Lifter, ty: Type, x: Vector, y: Vector) -> (Vector, Vector) {
    let (x, y) = if b.q() { (x, y) } else { (b.zip_low(I64x2, x, y), b.vector(0)) };
    (b.unzip_even(ty, x, y), b.unzip_odd(ty, x, y))
}

/// Combines each pair of neighbours in `x` followed by `y`.
fn pairwise(lanes: Lanes, x: Vector, y: Vector, combine: impl Fn(Vector, Vector) -> Vector) -> Vector {
    let Lanes { b, ty, .. } = lanes;
    let Some(wide) = lanes.wide().filter(|_| lanes.size < 2) else {
        let (even, odd) = neighbours(b, ty, x, y);
        return combine(even, odd);
    };
    // Unzipping small lanes is dear, so combine in place and unzip only the results.
    let in_even_lanes = |x| combine(x, b.vector_shift_right(wide.ty, x, lanes.bits()));
    if !b.q() {
        return b.unzip_even(ty, in_even_lanes(b.zip_low(I64x2, x, y)), 0);
    }
    let first = in_even_lanes(x);
    b.unzip_even(ty, first, if b.rn() == b.rm() { first } else { in_even_lanes(y) })
}

/// `sqdmulh` and `sqrdmulh` of Rn and `y`.
pub(super) fn multiply_high(lanes: Lanes, round: bool, y: Vector) -> Lifted {
    let (b, ty) = (lanes.b, lanes.ty);
    let x = b.v(b.rn());
    let wrapped = match (ty, round) {
        (I16x8, true) => b.mul_high_rounded(x, y),
        (I16x8, false) => {
            let high = b.vector_mul_high_signed(x, y);
            b.vector_or(b.vector_add(ty, high, high), b.vector_shift_right(ty, b.vector_mul(ty, x, y), 15))
        }
        (I32x4, _) => {
            let odd = |x| b.vector_shift_right(I64x2, x, 32);
            let product = |x, y| b.vector_add(I64x2, b.mul_even_signed(x, y), b.repeated(I64, u64::from(round) << 30));
            let (even, odd) = (product(x, y), product(odd(x), odd(y)));
            b.blend(ty, b.vector_shift_right(I64x2, even, 31), b.vector_add(I64x2, odd, odd), 0b1010)
        }
        _ => return None,
    };
    // Only the square of the most negative number overflows, and nothing else gives that number.
    let overflowed = b.vector_equal(ty, wrapped, lanes.sign_bits());
    lanes.note_saturation(overflowed);
    lanes.set(b.vector_xor(wrapped, overflowed))
}

/// `sqrdmlah` and `sqrdmlsh` of Rn and `y`.
pub(super) fn multiply_accumulate_high(lanes: Lanes, subtract: bool, y: Vector) -> Lifted {
    let (b, ty) = (lanes.b, lanes.ty);
    require(matches!(ty, I16x8 | I32x4))?;
    let (x, addend, options) = (b.v(b.rn()), b.v(b.rd()), option::ROUND | if subtract { option::SUBTRACT } else { 0 });
    lanes.note_saturation(b.mul_doubled_high(ty, x, y, addend, options | option::REPORT));
    lanes.set(b.mul_doubled_high(ty, x, y, addend, options))
}

/// `sdot` and `udot` of Rn and `y`.
pub(super) fn dot_product(lanes: Lanes, y: Vector) -> Lifted {
    let b = lanes.b;
    require(lanes.ty == I32x4 && !b.is_scalar())?;
    lanes.set(lanes.accumulate(false, b.dot_product(b.v(b.rn()), y, if lanes.signed { option::SIGNED } else { 0 })))
}

/// `fmla` and `fmls` of Rn and `y`.
pub(super) fn float_accumulate(b: &Lifter, ty: Type, subtract: bool, y: Vector) -> Vector {
    b.float_mul_add(ty, b.v(b.rn()), y, b.v(b.rd()), if subtract { Negate::Product } else { Negate::Neither })
}

fn float(b: &Lifter, ty: Type) -> Lifted {
    const AT_LEAST: u8 = option::GREATER | option::EQUAL | option::SIGNALING;
    const ABOVE: u8 = option::GREATER | option::SIGNALING;
    let operation = (b.u(), b.bit(23), b.field(13, 11));
    let has_scalar_form = matches!(operation, (_, _, 0b100 | 0b101) | (false, _, 0b011 | 0b111) | (true, true, 0b010));
    require(has_scalar_form || !b.is_scalar())?;
    let (x, y) = (b.v(b.rn()), b.v(b.rm()));
    let is_pairwise = matches!(operation, (true, _, 0b000 | 0b110) | (true, false, 0b010));
    let (x, y) = if is_pairwise { neighbours(b, ty.int_lanes(), x, y) } else { (x, y) };
    let result = match operation {
        (_, false, 0b000) => b.float_max_number(ty, x, y),
        (_, true, 0b000) => b.float_min_number(ty, x, y),
        (false, subtract, 0b001) => float_accumulate(b, ty, subtract, y),
        (_, false, 0b010) => b.float_add(ty, x, y),
        (false, true, 0b010) => b.float_sub(ty, x, y),
        (true, true, 0b010) => absolute(b, ty, b.float_sub(ty, x, y)),
        (false, false, 0b011) => b.float_mul_extended(ty, x, y),
        (true, false, 0b011) => b.float_mul(ty, x, y),
        (false, false, 0b100) => b.float_compare(ty, x, y, option::EQUAL),
        (true, strict, 0b100) => b.float_compare(ty, x, y, if strict { ABOVE } else { AT_LEAST }),
        (true, strict, 0b101) => {
            b.float_compare(ty, absolute(b, ty, x), absolute(b, ty, y), if strict { ABOVE } else { AT_LEAST })
        }
        (_, false, 0b110) => b.float_max(ty, x, y),
        (_, true, 0b110) => b.float_min(ty, x, y),
        (false, false, 0b111) => b.reciprocal_step(ty, x, y),
        (false, true, 0b111) => b.root_step(ty, x, y),
        (true, false, 0b111) => b.float_div(ty, x, y),
        _ => return None,
    };
    b.set_float(ty, result)
}
