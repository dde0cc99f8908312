//! The shifts by an immediate, and the fixed-point conversions that share their encoding.

use super::miscellaneous::conversion;
use super::{Lanes, Lifted, Lifter, ones, require};
use crate::bytecode::Type::*;
use crate::bytecode::{Rounding, Vector};

/// Every instruction of the class.
pub(crate) fn immediate(b: &Lifter) -> Lifted {
    let (opcode, x) = (b.field(15, 11), b.v(b.rn()));
    let lanes = Lanes::new(b, b.field(22, 19).checked_ilog2()?)?;
    let (ty, left, right) = (lanes.ty, b.field(22, 16) - lanes.bits(), 2 * lanes.bits() - b.field(22, 16));
    require(opcode >= 0b01100 || !b.is_scalar() || ty == I64x2)?;
    let insert = |shifted, kept_bits| b.vector_or(shifted, b.vector_and(b.v(b.rd()), b.repeated(ty, kept_bits)));
    lanes.set(match (opcode, b.u()) {
        (0b00000 | 0b00100, _) => shift_right(lanes, x, right, b.bit(13)),
        (0b00010 | 0b00110, _) => lanes.accumulate(false, shift_right(lanes, x, right, b.bit(13))),
        (0b01000, true) => insert(lanes.shift_right(x, right), ones(right) << (lanes.bits() - right)),
        (0b01010, false) => b.vector_shift_left(ty, x, left),
        (0b01010, true) => insert(b.vector_shift_left(ty, x, left), (1 << left) - 1),
        (0b01100, true) => {
            let negative = lanes.negative(x);
            lanes.note_saturation(negative);
            shift_left_saturating(lanes, b.vector_and_not(x, negative), left)
        }
        (0b01110, _) => shift_left_saturating(lanes, x, left),
        (0b10000..=0b10011, _) => return narrow(lanes, x, right),
        (0b10100, _) if !b.is_scalar() => {
            let (wide, long) = (lanes.wide()?, lanes.widen(x));
            return wide.set(if left == 0 { long } else { b.vector_shift_left(wide.ty, long, left) });
        }
        (0b11100, _) => {
            let ty = b.float_type(lanes.size)?;
            b.lanes_to_float(ty, x, 0, conversion(b, ty, Rounding::Current, right))
        }
        (0b11111, _) => {
            let ty = b.float_type(lanes.size)?;
            b.float_to_lanes(ty, x, conversion(b, ty, Rounding::Zero, right))
        }
        _ => return None,
    })
}

fn shift_right(lanes: Lanes, x: Vector, count: u32, round: bool) -> Vector {
    if !round {
        return lanes.shift_right(x, count);
    }
    // Halving upward at the last step rounds, and cannot overflow as adding a half first could.
    let doubled = lanes.shift_right(x, count - 1);
    lanes.b.vector_sub(lanes.ty, doubled, lanes.shift_right(doubled, 1))
}

fn shift_left_saturating(lanes: Lanes, x: Vector, count: u32) -> Vector {
    let Lanes { b, ty, .. } = lanes;
    let shifted = b.vector_shift_left(ty, x, count);
    let overflowed = b.vector_not(b.vector_equal(ty, lanes.shift_right(shifted, count), x));
    lanes.note_saturation(overflowed);
    if !lanes.signed {
        return b.vector_or(shifted, overflowed);
    }
    b.select_bits(overflowed, b.vector_xor(lanes.negative(x), b.repeated(ty, ty.mask() >> 1)), shifted)
}

/// `shrn`, `sqshrun`, `sqshrn`, `uqshrn` and their rounding forms.
fn narrow(lanes: Lanes, x: Vector, count: u32) -> Lifted {
    let b = lanes.b;
    // With bit 12 clear, U turns `shrn`, whose sign does not matter, into `sqshrun`.
    let from_signed = b.bit(12) != b.u();
    let shifted = shift_right(lanes.wide()?.with_sign(from_signed), x, count, b.bit(11));
    if b.bit(12) || b.u() {
        return lanes.set_clamped(from_signed, shifted);
    }
    require(!b.is_scalar())?;
    lanes.set_truncated(shifted)
}
