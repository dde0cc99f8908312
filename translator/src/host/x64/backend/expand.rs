//! Rewrites ops that the host has no instruction for as a few that it has. This comes before the optimizer, which
//! then shares and folds the parts. An op that is neither expanded nor inline calls its meaning.

use super::neon::{expand_neon, is_neon};
use crate::bytecode::Type::*;
use crate::bytecode::{Builder, Conversion, Effects, Int, Op, Opcode, Type, Value, Vector};

/// Whether [`expand`] might change `op`.
#[inline]
pub(crate) fn may_expand(op: &Op) -> bool {
    use Opcode::*;
    match op.opcode {
        _ if is_neon(op) => true,
        UnzipEven | UnzipOdd => op.ty.lanes() > 4,
        VectorShiftLeft | VectorShiftRight | VectorMul | VectorCountOnes => op.ty == I8x16,
        VectorShiftRightSigned => matches!(op.ty, I8x16 | I64x2),
        MinSigned | MaxSigned | MinUnsigned | MaxUnsigned | VectorAbs => op.ty == I64x2,
        SignMask | BlendBySign => op.ty == I16x8,
        AddSaturateUnsigned | SubSaturateUnsigned => op.ty == I32x4,
        GreaterUnsigned | NarrowUnsigned => true,
        FloatToLanes if op.ty == F32x4 => !op.conversion().signed && op.conversion().fraction_bits == 0,
        FloatToLanes | LanesToFloat => op.ty != F32x4,
        _ => op.ty == F32x2 && op.opcode != FloatConvert,
    }
}

fn sign_bits(b: &Builder<'_>, ty: Type) -> Vector {
    b.repeated(ty, 1 << (ty.lane_bits() - 1))
}

fn greater(b: &Builder<'_>, ty: Type, is_signed: bool, x: Vector, y: Vector) -> Vector {
    let [x, y] = [x, y].map(|side| if is_signed { side } else { b.vector_xor(side, sign_bits(b, ty)) });
    b.greater_signed(ty, x, y)
}

/// Shifts bytes as pairs, and clears the bits that crossed over.
fn shift_bytes(b: &Builder<'_>, is_left: bool, x: Vector, count: u64) -> Vector {
    let (pairs, kept) = match count.min(8) {
        count if is_left => (b.vector_shift_left(I16x8, x, count), 0xff << count),
        count => (b.vector_shift_right(I16x8, x, count), 0xff >> count),
    };
    b.vector_and(pairs, b.repeated(I8x16, kept))
}

/// Appends ops that do what `op` does and gives their result, unless `op` is best left as it is.
pub(crate) fn expand(b: &Builder<'_>, op: &Op) -> Option<Value> {
    use Opcode::*;
    let (ty, [x, y, z]) = (op.ty, op.operands.map(Vector));
    let result = match op.opcode {
        _ if !may_expand(op) => return None,
        _ if is_neon(op) => return expand_neon(b, op),
        UnzipEven | UnzipOdd => {
            let (width, odd) = (ty.lane_bits() as u8 / 8, u8::from(op.opcode == UnzipOdd));
            let order = std::array::from_fn(|byte| (byte as u8 % 8 / width * 2 + odd) * width + byte as u8 % width);
            let order = u128::from_le_bytes(order);
            if x == y {
                b.shuffle_bytes(x, order)
            } else if y == b.vector(0) {
                b.shuffle_bytes(x, order | u128::MAX << 64)
            } else {
                b.zip_low(I64x2, b.shuffle_bytes(x, order), b.shuffle_bytes(y, order))
            }
        }
        VectorShiftLeft | VectorShiftRight => shift_bytes(b, op.opcode == VectorShiftLeft, x, b.constant(Int(y.0))?),
        VectorShiftRightSigned => {
            let count = b.constant(Int(y.0))?.min(u64::from(ty.lane_bits()) - 1);
            let shifted =
                if ty == I8x16 { shift_bytes(b, false, x, count) } else { b.vector_shift_right(ty, x, count) };
            let sign = b.repeated(ty, 1 << (ty.lane_bits() - 1) >> count);
            b.vector_sub(ty, b.vector_xor(shifted, sign), sign)
        }
        VectorMul => {
            let low = b.repeated(I16x8, 0xff);
            let odd = b.vector_mul(I16x8, b.vector_shift_right(I16x8, x, 8), b.vector_and_not(y, low));
            b.vector_or(b.vector_and(b.vector_mul(I16x8, x, y), low), odd)
        }
        VectorCountOnes => {
            let counts = u128::from_le_bytes(std::array::from_fn(|nibble| nibble.count_ones() as u8));
            let nibbles = [b.vector_and(x, b.repeated(ty, 15)), shift_bytes(b, false, x, 4)];
            let [low, high] = nibbles.map(|nibbles| b.shuffle_bytes(counts, nibbles));
            b.vector_add(ty, low, high)
        }
        MinSigned | MinUnsigned => b.blend_by_sign(ty, x, y, greater(b, ty, op.opcode == MinSigned, x, y)),
        MaxSigned | MaxUnsigned => b.blend_by_sign(ty, y, x, greater(b, ty, op.opcode == MaxSigned, x, y)),
        VectorAbs => b.blend_by_sign(ty, x, b.vector_sub(ty, 0_u128, x), x),
        SignMask => return Some(b.sign_mask(I8x16, b.narrow_signed(ty, x, 0_u128)).0),
        BlendBySign => b.blend_by_sign(I8x16, x, y, b.vector_shift_right_signed(ty, z, 15)),
        AddSaturateUnsigned => b.vector_add(ty, x, b.min_unsigned(ty, y, b.vector_not(x))),
        SubSaturateUnsigned => b.vector_sub(ty, b.max_unsigned(ty, x, y), y),
        GreaterUnsigned => greater(b, ty, false, x, y),
        NarrowUnsigned => {
            let [x, y] = [x, y].map(|side| b.min_unsigned(ty, side, b.repeated(ty, ty.mask() >> (ty.lane_bits() / 2))));
            b.narrow_signed_to_unsigned(ty, x, y)
        }
        FloatToLanes | LanesToFloat if ty != F32x2 => return convert_by_lane(b, op),
        _ if ty == F32x2 && op.effects().any(Effects::FLOAT) => {
            // A copy of the two lanes raises no exception that they do not.
            if matches!(op.opcode, FloatToLanes | LanesToFloat) && op.conversion().other != I32 {
                return None;
            }
            let mut wide = Op { ty: F32x4, ..*op };
            for (operand, class) in wide.operands.iter_mut().zip(op.opcode.row().operands) {
                *operand = class.map_or(*operand, |_| b.zip_low(I64x2, Vector(*operand), Vector(*operand)).0);
            }
            b.keep_low(I64, Vector(expand(b, &wide).unwrap_or_else(|| b.push(wide))))
        }
        _ => return None,
    };
    Some(result.0)
}

/// Converts scalars, 64-bit lanes and unsigned ones, which the host does only through its general registers.
fn convert_by_lane(b: &Builder<'_>, op: &Op) -> Option<Value> {
    let (conversion @ Conversion { other, .. }, [x, rest, _]) = (op.conversion(), op.operands.map(Vector));
    let (lane, lanes) = (op.ty.lane(), op.ty.int_lanes());
    if lane == F16 || other.bits() != lane.bits() {
        return None;
    }
    let convert = |index: u8| match op.opcode {
        Opcode::LanesToFloat => b.int_to_float(lane, b.extract_lane(lanes, x, index), rest, conversion),
        _ => {
            let source = if index == 0 { x } else { b.splat_lane(lanes, x, index) };
            b.vector_from_int(other, b.float_to_int(lane, source, conversion))
        }
    };
    let pair = |first| b.zip_low(lanes, convert(first), convert(first + 1));
    let all = match op.ty {
        F32x4 => b.zip_low(I64x2, pair(0), pair(2)),
        F64x2 => pair(0),
        _ => convert(0),
    };
    Some(all.0)
}
