//! The instructions with one source register, which the manual calls two-register miscellaneous.

use super::super::float::{ROUNDINGS, absolute, negate, same_width};
use super::{Lanes, Lifted, Lifter, require};
use crate::bytecode::Type::{self, *};
use crate::bytecode::option::{EQUAL, GREATER, LESS, SIGNALING};
use crate::bytecode::{Conversion, Rounding, Vector};

/// The integer, single-precision and double-precision instructions.
pub(crate) fn two(b: &Lifter) -> Lifted {
    match b.field(16, 12) {
        0b00101 => bytewise(b),
        opcode @ 0b00000..=0b01011 => integer(b, opcode),
        opcode @ 0b10010..=0b10100 => change_width(b, opcode),
        0b10110 | 0b10111 => change_precision(b),
        _ => float(b, b.float_type(2 + b.field(22, 22))?),
    }
}

/// The half-precision instructions.
pub(crate) fn two_half(b: &Lifter) -> Lifted {
    float(b, b.float_type(1)?)
}

/// `cnt`, `not` and `rbit`.
fn bytewise(b: &Lifter) -> Lifted {
    require(!b.is_scalar())?;
    let x = b.v(b.rn());
    Lanes::new(b, 0)?.set(match (b.u(), b.size()) {
        (false, 0) => b.vector_count_ones(I8x16, x),
        (true, 0) => b.vector_not(x),
        (true, 1) => b.vector_reverse_bits(x),
        _ => return None,
    })
}

fn integer(b: &Lifter, opcode: u32) -> Lifted {
    let lanes = Lanes::new(b, b.size())?.with_sign(true);
    let (ty, x, zero) = (lanes.ty, b.v(b.rn()), b.vector(0));
    require(match opcode {
        0b00011 | 0b00111 => true,
        0b01000.. => !b.is_scalar() || ty == I64x2,
        _ => !b.is_scalar() && ty != I64x2,
    })?;
    let add_pairs = || lanes.with_sign(!b.u()).add_pairs_long(x);
    lanes.set(match (opcode, b.u()) {
        (0b00000, false) => reverse(lanes, 8, x)?,
        (0b00000, true) => reverse(lanes, 4, x)?,
        (0b00001, false) => reverse(lanes, 2, x)?,
        (0b00010, _) => add_pairs()?,
        (0b00110, _) => lanes.wide()?.accumulate(false, add_pairs()?),
        // `suqadd` and `usqadd`. Flipping the top bit moves Rd's range onto that of the other operand.
        (0b00011, signed) => {
            let flip = |value| b.vector_xor(value, lanes.sign_bits());
            flip(lanes.with_sign(signed).saturating(false, flip(b.v(b.rd())), x))
        }
        (0b00100, false) => {
            let changes = b.vector_xor(x, lanes.shift_right(x, 1));
            b.vector_sub(ty, b.vector_leading_zeros(ty, changes), b.repeated(ty, 1))
        }
        (0b00100, true) => b.vector_leading_zeros(ty, x),
        (0b00111, false) => {
            let overflowed = b.vector_equal(ty, x, lanes.sign_bits());
            lanes.note_saturation(overflowed);
            b.vector_xor(b.vector_abs(ty, x), overflowed)
        }
        (0b00111, true) => lanes.saturating(true, zero, x),
        (0b01000, false) => lanes.greater(x, zero),
        (0b01000, true) => b.greater_signed(ty, x, u128::MAX),
        (0b01001, false) => b.vector_equal(ty, x, zero),
        (0b01001, true) => b.greater_signed(ty, b.repeated(ty, 1), x),
        (0b01010, false) => lanes.negative(x),
        (0b01011, false) => b.vector_abs(ty, x),
        (0b01011, true) => b.vector_sub(ty, zero, x),
        _ => return None,
    })
}

/// Reverses the lanes within each group of `bytes`.
fn reverse(lanes: Lanes, bytes: u8, x: Vector) -> Option<Vector> {
    let flipped_bits = bytes.checked_sub(1 << lanes.size).filter(|&bits| bits != 0)?;
    Some(lanes.b.shuffle_bytes(x, u128::from_le_bytes(std::array::from_fn(|byte| byte as u8 ^ flipped_bits))))
}

/// `xtn`, `sqxtun`, `shll`, `sqxtn` and `uqxtn`.
fn change_width(b: &Lifter, opcode: u32) -> Lifted {
    let (lanes, x) = (Lanes::new(b, b.size())?, b.v(b.rn()));
    let wide = lanes.wide()?;
    match (opcode, b.u(), b.is_scalar()) {
        (0b10010, false, false) => lanes.set_truncated(x),
        (0b10010, true, _) => lanes.set_clamped(true, x),
        (0b10011, true, false) => wide.set(b.vector_shift_left(wide.ty, lanes.widen(x), lanes.bits())),
        (0b10100, ..) => lanes.set_clamped(lanes.signed, x),
        _ => None,
    }
}

/// `fcvtn`, `fcvtxn` and `fcvtl`.
fn change_precision(b: &Lifter) -> Lifted {
    let (narrow, wide) = *[(F16x4, F32x4), (F32x2, F64x2)].get(b.size() as usize)?;
    let x = b.v(b.rn());
    let convert = |to, x, from: Type, rounding| b.float_convert(to, x, 0, Conversion::new(from.lane(), rounding));
    match (b.bit(12), b.u(), b.is_scalar()) {
        (false, false, false) => b.set_narrow(narrow.lane(), convert(narrow, x, wide, Rounding::Current)),
        (false, true, scalar) if wide == F64x2 => {
            b.set_narrow(F32, convert(if scalar { F32 } else { narrow }, x, wide, Rounding::Odd))
        }
        (true, false, false) => {
            b.set_vd(V128, convert(wide, if b.q() { b.upper_half(x) } else { x }, narrow, Rounding::Current))
        }
        _ => None,
    }
}

/// The conversion between `ty` and integers of the same width, which are signed unless U is set.
pub(super) fn conversion(b: &Lifter, ty: Type, rounding: Rounding, fraction_bits: u32) -> Conversion {
    Conversion { other: same_width(ty), signed: !b.u(), rounding, fraction_bits: fraction_bits as u8 }
}

fn float(b: &Lifter, ty: Type) -> Lifted {
    let (x, opcode, vector) = (b.v(b.rn()), b.field(16, 12), !b.is_scalar());
    let named_rounding = ROUNDINGS[(b.field(12, 12) << 1 | b.field(23, 23)) as usize];
    let compare = |relations| b.set_float(ty, b.float_compare(ty, x, 0, relations));
    let result = match (opcode, b.bit(23), b.u()) {
        (0b01100, true, false) => return compare(GREATER | SIGNALING),
        (0b01100, true, true) => return compare(GREATER | EQUAL | SIGNALING),
        (0b01101, true, false) => return compare(EQUAL),
        (0b01101, true, true) => return compare(LESS | EQUAL | SIGNALING),
        (0b01110, true, false) => return compare(LESS | SIGNALING),
        (0b01111, true, false) if vector => return b.set_vd(ty, absolute(b, ty, x)),
        (0b01111, true, true) if vector => return b.set_vd(ty, negate(b, ty, x)),
        (0b11000 | 0b11001, _, false) if vector => b.float_round(ty, x, 0, named_rounding),
        (0b11000, false, true) if vector => b.float_round(ty, x, 0, Rounding::Away),
        (0b11001, false, true) if vector => b.float_round_exact(ty, x, 0, Rounding::Current),
        (0b11001, true, true) if vector => b.float_round(ty, x, 0, Rounding::Current),
        (0b11010 | 0b11011, ..) => b.float_to_lanes(ty, x, conversion(b, ty, named_rounding, 0)),
        (0b11100, false, _) => b.float_to_lanes(ty, x, conversion(b, ty, Rounding::Away, 0)),
        (0b11100, true, root) if vector && ty.lane() == F32 => {
            return b.set_vd(ty, if root { b.unsigned_root_estimate(x) } else { b.unsigned_reciprocal_estimate(x) });
        }
        (0b11101, false, _) => b.lanes_to_float(ty, x, 0, conversion(b, ty, Rounding::Current, 0)),
        (0b11101, true, false) => b.reciprocal_estimate(ty, x, 0),
        (0b11101, true, true) => b.root_estimate(ty, x, 0),
        (0b11111, true, false) if !vector => b.reciprocal_exponent(ty, x, 0),
        (0b11111, true, true) if vector => b.float_sqrt(ty, x, 0),
        _ => return None,
    };
    b.set_vd(V128, result)
}
