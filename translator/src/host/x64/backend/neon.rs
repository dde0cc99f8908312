//! Expansions for the ops that come from Arm's vector and checksum instructions and have no counterpart on the host.

use std::arch::is_x86_feature_detected;

use super::expand::expand;
use crate::bytecode::Type::*;
use crate::bytecode::option::{ROUND, SATURATE, SIGNED};
use crate::bytecode::{Builder, Conversion, Int, Negate, Op, Opcode, Polynomial, Rounding, Type, Value, Vector};

/// Whether [`expand_neon`] is for `op`.
#[inline]
pub(super) fn is_neon(op: &Op) -> bool {
    use Opcode::*;
    match op.opcode {
        AddSaturateSigned | SubSaturateSigned => op.ty.lanes() <= 4,
        AddSaturateUnsigned | SubSaturateUnsigned | ShiftLanesRightSigned => op.ty == I64x2,
        NarrowSigned | NarrowSignedToUnsigned | NarrowUnsigned => op.ty == I64x2,
        Average => op.ty == I32x4,
        ShiftLanes => op.modifier & !(SIGNED | ROUND) == 0,
        VectorLeadingZeros | VectorReverseBits | DotProduct => true,
        Crc32 => op.modifier == Polynomial::Ieee as u8 && is_x86_feature_detected!("pclmulqdq"),
        IntToFloat => op.ty != F16 && op.conversion().fraction_bits != 0,
        LanesToFloat => {
            let Conversion { other, signed, fraction_bits, .. } = op.conversion();
            op.ty == F32x4 && other == I32 && (!signed || fraction_bits != 0)
        }
        FloatToLanes => {
            let Conversion { signed, rounding, fraction_bits, .. } = op.conversion();
            op.ty == F32x4 && signed && fraction_bits == 0 && (rounding as u8) < Rounding::Zero as u8
        }
        _ => false,
    }
}

/// Appends an op of two operands, or its expansion.
fn lowered(b: &Builder<'_>, opcode: Opcode, ty: Type, x: Vector, y: Value) -> Vector {
    let op = Op { ty, operands: [x.0, y, Value::ZERO], ..Op::new(opcode) };
    Vector(expand(b, &op).unwrap_or_else(|| b.push(op)))
}

/// Appends ops that do what `op` does, and gives their result.
pub(super) fn expand_neon(b: &Builder<'_>, op: &Op) -> Option<Value> {
    use Opcode::*;
    let (ty, [x, y, _]) = (op.ty, op.operands.map(Vector));
    let binary = |opcode, x, y: Vector| lowered(b, opcode, ty, x, y.0);
    let result = match op.opcode {
        AddSaturateSigned | SubSaturateSigned => {
            let (wrapped, can_overflow) = match op.opcode {
                AddSaturateSigned => (b.vector_add(ty, x, y), b.vector_xor(x, b.vector_not(y))),
                _ => (b.vector_sub(ty, x, y), b.vector_xor(x, y)),
            };
            let overflowed = b.vector_and(can_overflow, b.vector_xor(x, wrapped));
            let limit =
                b.vector_add(ty, b.vector_shift_right(ty, x, ty.lane_bits() - 1), b.repeated(ty, ty.mask() >> 1));
            b.blend_by_sign(ty, wrapped, limit, overflowed)
        }
        AddSaturateUnsigned => {
            let wrapped = b.vector_add(ty, x, y);
            b.vector_or(wrapped, binary(GreaterUnsigned, x, wrapped))
        }
        SubSaturateUnsigned => b.vector_and_not(b.vector_sub(ty, x, y), binary(GreaterUnsigned, y, x)),
        ShiftLanesRightSigned => {
            let negative = b.greater_signed(ty, 0, x);
            b.vector_xor(b.shift_lanes_right(ty, b.vector_xor(x, negative), y), negative)
        }
        NarrowSigned | NarrowSignedToUnsigned | NarrowUnsigned => narrow_doublewords(b, op.opcode, x, y),
        Average => b.vector_sub(ty, b.vector_or(x, y), b.vector_shift_right(ty, b.vector_xor(x, y), 1)),
        ShiftLanes => shift_lanes(b, ty, x, y, op.modifier),
        VectorLeadingZeros => leading_zeros(b, ty, x),
        VectorReverseBits => {
            let [low, high] = by_nibble(b, x, u8::reverse_bits, |nibble| nibble.reverse_bits() >> 4);
            b.vector_or(low, high)
        }
        DotProduct => {
            let extend = if op.modifier & SIGNED == 0 { VectorShiftRight } else { VectorShiftRightSigned };
            let odd = |bytes| lowered(b, extend, I16x8, bytes, b.int(8).0);
            let even = |bytes| odd(b.vector_shift_left(I16x8, bytes, 8));
            b.vector_add(I32x4, b.mul_add_pairs(even(x), even(y)), b.mul_add_pairs(odd(x), odd(y)))
        }
        Crc32 => return Some(checksum(b, ty, Int(x.0), Int(y.0)).0),
        IntToFloat | LanesToFloat => to_float(b, op)?,
        // A number that is out of range is whole already, so rounding it first raises no other exception.
        FloatToLanes => {
            let whole = b.float_round_exact(ty, x, 0, op.conversion().rounding);
            b.float_to_lanes(ty, whole, Conversion { rounding: Rounding::Zero, ..op.conversion() })
        }
        _ => return None,
    };
    Some(result.0)
}

fn narrow_doublewords(b: &Builder<'_>, opcode: Opcode, x: Vector, y: Vector) -> Vector {
    let (low, high) = (b.unzip_even(I32x4, x, y), b.unzip_odd(I32x4, x, y));
    let sign = |words| b.vector_shift_right_signed(I32x4, words, 31);
    let (high_if_it_fits, limit) = match opcode {
        Opcode::NarrowSigned => (sign(low), b.vector_xor(sign(high), b.repeated(I32, i32::MAX as u64))),
        Opcode::NarrowSignedToUnsigned => (b.vector(0), b.vector_not(sign(high))),
        _ => (b.vector(0), b.vector(u128::MAX)),
    };
    b.blend_by_sign(I32x4, limit, low, b.vector_equal(I32x4, high, high_if_it_fits))
}

/// `shift_lanes` without saturation.
fn shift_lanes(b: &Builder<'_>, ty: Type, x: Vector, counts: Vector, options: u8) -> Vector {
    debug_assert_eq!(options & SATURATE, 0);
    let signed = options & SIGNED != 0;
    if ty.lanes() > 4 {
        // The host shifts only words and doublewords, each by its own count.
        let wide = if ty == I8x16 { I16x8 } else { I32x4 };
        let extension = if signed { b.greater_signed(ty, 0, x) } else { b.vector(0) };
        let low = shift_lanes(b, wide, b.zip_low(ty, x, extension), b.zip_low(ty, counts, counts), options);
        let high = shift_lanes(b, wide, b.zip_high(ty, x, extension), b.zip_high(ty, counts, counts), options);
        return lowered(b, Opcode::UnzipEven, ty, low, high.0);
    }
    let low_byte = |counts| b.vector_and(counts, b.repeated(ty, 0xff));
    let opcode = if signed { Opcode::ShiftLanesRightSigned } else { Opcode::ShiftLanesRight };
    let shift_right = |x, counts| lowered(b, opcode, ty, x, low_byte(counts).0);
    let right = if options & ROUND == 0 {
        shift_right(x, b.vector_sub(I8x16, 0, counts))
    } else {
        let doubled = shift_right(x, b.vector_not(counts));
        b.vector_sub(ty, doubled, shift_right(doubled, b.repeated(ty, 1)))
    };
    let goes_right = b.vector_shift_left(ty, counts, ty.lane_bits() - 8);
    b.blend_by_sign(ty, b.shift_lanes_left(ty, x, low_byte(counts)), right, goes_right)
}

/// A function of the low four bits of each byte, and another of the high four.
fn by_nibble(b: &Builder<'_>, x: Vector, low: fn(u8) -> u8, high: fn(u8) -> u8) -> [Vector; 2] {
    [(x, low), (b.vector_shift_right(I16x8, x, 4), high)].map(|(nibbles, function)| {
        let table = u128::from_le_bytes(std::array::from_fn(|nibble| function(nibble as u8)));
        b.shuffle_bytes(table, b.vector_and(nibbles, b.repeated(I8, 15)))
    })
}

fn leading_zeros(b: &Builder<'_>, ty: Type, x: Vector) -> Vector {
    if ty == I8x16 {
        let [low, high] = by_nibble(b, x, |low| low.leading_zeros() as u8, |high| (high << 4).leading_zeros() as u8);
        return b.min_unsigned(ty, low, high);
    }
    // The lower half counts only if the upper is all zeros.
    let half = if ty == I16x8 { I8x16 } else { I16x8 };
    let (of_halves, upper) = (leading_zeros(b, half, x), |lanes| b.vector_shift_right(ty, lanes, half.lane_bits()));
    b.vector_add(ty, upper(of_halves), b.vector_and(of_halves, upper(b.vector_equal(half, x, 0))))
}

/// The host's `crc32` has the other polynomial, so this is Barrett's reduction, with its bits reflected.
fn checksum(b: &Builder<'_>, ty: Type, sum: Int, data: Int) -> Int {
    const POLYNOMIAL: u128 = 0x1_db71_0641;
    const RECIPROCAL: u128 = 0xb4e5_b025_f701_1641;
    let sum = b.zero_extend(I32, sum);
    let dividend = b.vector_from_int(I64, b.shift_left(I64, b.xor(I64, sum, data), 64 - ty.bits()));
    let quotient = b.carryless_mul(dividend, RECIPROCAL, 0);
    let remainder = b.extract_lane(I32x4, b.carryless_mul(quotient, POLYNOMIAL, 0), 2);
    if ty.bits() < 32 { b.xor(I32, remainder, b.shift_right(I32, sum, ty.bits())) } else { remainder }
}

/// Converts unsigned words or fixed-point numbers. Only one step of each rounds, so results and flags are exact.
fn to_float(b: &Builder<'_>, op: &Op) -> Option<Vector> {
    let (ty, conversion, x) = (op.ty, op.conversion(), Vector(op.operands[0]));
    let whole = Conversion { fraction_bits: 0, ..conversion };
    let power = |exponent| match ty {
        F64 => b.repeated(ty, 2_f64.powi(exponent).to_bits()),
        _ => b.repeated(ty, 2_f32.powi(exponent).to_bits().into()),
    };
    let unscaled = if op.opcode == Opcode::IntToFloat || conversion.signed {
        Vector(b.push(Op { immediate: whole.to_bits(), ..*op }))
    } else if conversion.rounding == Rounding::Current {
        let halves = [b.vector_shift_right(I32x4, x, 16), b.vector_and(x, b.repeated(I32, 0xffff))];
        let [high, low] = halves.map(|half| b.lanes_to_float(ty, half, 0, Conversion { signed: true, ..whole }));
        b.float_mul_add(ty, high, power(16), low, Negate::Neither)
    } else {
        return None;
    };
    let scale = -i32::from(conversion.fraction_bits);
    Some(if scale == 0 { unscaled } else { b.float_mul(ty, unscaled, power(scale)) })
}
