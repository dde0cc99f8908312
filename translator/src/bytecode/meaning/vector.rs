//! Integer vectors. The ops that string and hash routines lean on work on all lanes at once, with carries between
//! lanes masked off; the rest go lane by lane.

use super::lanes::{all, build, clamp, covered, lane, map, map_signed, signed_lane, splat, spread, top_bits};
use super::{Meaning, Parameters};
use crate::bytecode::Type::{self, I8x16, I16x8, I32x4, I64x2};
use crate::bytecode::{Opcode, option};

pub(super) const fn meaning(opcode: Opcode) -> Option<Meaning> {
    use Opcode::*;
    Some(Meaning::Vector(match opcode {
        VectorFromInt | KeepLow => |p, a, _, _| a & covered(p.ty),
        Splat => |p, a, _, _| splat(p.ty, a as u64),
        SplatLane => |p, a, _, _| splat(p.ty, lane(p.ty, a, p.modifier.into())),
        ExtractLane => |p, a, _, _| lane(p.ty, a, p.modifier.into()).into(),
        InsertLane => |p, a, value, _| {
            let place = u32::from(p.modifier) * p.ty.lane_bits();
            mix(a, value << place, u128::from(p.ty.mask()) << place)
        },
        SignMask => |p, a, _, _| sign_mask(p.ty, a).into(),
        VectorTest => |_, a, b, _| u128::from(a & b != 0),
        VectorSelect => |_, condition, a, b| if condition as u64 != 0 { a } else { b },
        Blend => |p, a, b, _| mix(a, b, build(p.ty, |n| all(p.modifier >> n & 1 != 0))),
        BlendBySign => |p, a, b, mask| mix(a, b, spread(p.ty, mask & top_bits(p.ty))),
        ZipLow => |p, a, b, _| zip(p.ty, a, b),
        ZipHigh => |p, a, b, _| zip(p.ty, a >> 64, b >> 64),
        UnzipEven => |p, a, b, _| unzip(p.ty, a, b),
        UnzipOdd => |p, a, b, _| unzip(p.ty, a >> p.ty.lane_bits(), b >> p.ty.lane_bits()),
        ShuffleWords => {
            |p, a, b, _| build(I32x4, |n| lane(I32x4, if n < 2 { a } else { b }, u32::from(p.modifier) >> (2 * n) & 3))
        }
        ShuffleBytes => |_, a, indices, _| {
            let table = a.to_le_bytes();
            u128::from_le_bytes(indices.to_le_bytes().map(|n| if n < 0x80 { table[usize::from(n & 15)] } else { 0 }))
        },
        ExtractBytes => |p, low, high, _| {
            let start = 8 * u32::from(p.modifier);
            low >> start | high.unbounded_shl(128 - start)
        },
        WidenUnsigned => |p, a, _, _| zip(p.ty, a, 0),
        WidenSigned => |p, a, _, _| zip(p.ty, a, spread(p.ty, a & top_bits(p.ty))),
        NarrowSigned => |p, a, b, _| narrow(p.ty, a, b, |half, x| clamp(half, true, p.ty.signed(x).into())),
        NarrowSignedToUnsigned => |p, a, b, _| narrow(p.ty, a, b, |half, x| clamp(half, false, p.ty.signed(x).into())),
        NarrowUnsigned => |p, a, b, _| narrow(p.ty, a, b, |half, x| clamp(half, false, x.into())),

        VectorAnd => |_, a, b, _| a & b,
        VectorOr => |_, a, b, _| a | b,
        VectorXor => |_, a, b, _| a ^ b,
        VectorAndNot => |_, a, b, _| a & !b,
        VectorAdd => |p, a, b, _| {
            let tops = top_bits(p.ty);
            ((a & !tops) + (b & !tops)) ^ (a ^ b) & tops
        },
        VectorSub => |p, a, b, _| sub(p.ty, a, b),
        AddSaturateSigned => |p, a, b, _| map_signed(p.ty, a, b, |x, y| clamp(p.ty, true, x + y)),
        AddSaturateUnsigned => |p, a, b, _| map(p.ty, a, b, |x, y| x.saturating_add(y).min(p.ty.mask())),
        SubSaturateSigned => |p, a, b, _| map_signed(p.ty, a, b, |x, y| clamp(p.ty, true, x - y)),
        SubSaturateUnsigned => |p, a, b, _| sub(p.ty, a, b) & above(p.ty, a, b),
        Average => |p, a, b, _| map(p.ty, a, b, |x, y| (x + y).div_ceil(2)),
        MinSigned => |p, a, b, _| mix(a, b, greater(p.ty, a, b)),
        MinUnsigned => |p, a, b, _| mix(a, b, above(p.ty, a, b)),
        MaxSigned => |p, a, b, _| mix(b, a, greater(p.ty, a, b)),
        MaxUnsigned => |p, a, b, _| mix(b, a, above(p.ty, a, b)),
        VectorAbs => |p, a, _, _| map_signed(p.ty, a, 0, |x, _| x.abs()),
        ApplySign => |p, a, b, _| map_signed(p.ty, a, b, |x, y| x * y.signum()),
        VectorEqual => |p, a, b, _| {
            let (tops, different) = (top_bits(p.ty), a ^ b);
            spread(p.ty, !(((different & !tops) + !tops) | different) & tops)
        },
        GreaterSigned => |p, a, b, _| greater(p.ty, a, b),
        GreaterUnsigned => |p, a, b, _| above(p.ty, a, b),

        VectorShiftLeft => |p, a, count, _| {
            let count = (count as u64).min(64) as u32;
            a << count & splat(p.ty, u64::MAX.unbounded_shl(count))
        },
        VectorShiftRight => |p, a, count, _| {
            let count = (count as u64).min(64) as u32;
            a >> count & splat(p.ty, p.ty.mask().unbounded_shr(count))
        },
        VectorShiftRightSigned => |p, a, count, _| map_signed(p.ty, a, 0, |x, _| x >> (count as u64).min(63)),
        ShiftLanesLeft => |p, a, counts, _| map(p.ty, a, counts, |x, count| x.unbounded_shl(count.min(64) as u32)),
        ShiftLanesRight => |p, a, counts, _| map(p.ty, a, counts, |x, count| x.unbounded_shr(count.min(64) as u32)),
        ShiftLanesRightSigned => {
            |p, a, counts, _| map(p.ty, a, counts, |x, count| (p.ty.signed(x) >> count.min(63)) as u64)
        }
        ShiftLanes => |p, a, counts, _| map(p.ty, a, counts, |x, count| shift_lane(p, x, count as i8)),
        VectorCountOnes => |p, a, _, _| map(p.ty, a, 0, |x, _| x.count_ones().into()),
        VectorLeadingZeros => |p, a, _, _| map(p.ty, a, 0, |x, _| (x.leading_zeros() + p.ty.lane_bits() - 64).into()),
        VectorReverseBits => |_, a, _, _| a.reverse_bits().swap_bytes(),

        VectorMul => |p, a, b, _| map(p.ty, a, b, u64::wrapping_mul),
        VectorMulHighSigned => |_, a, b, _| map_signed(I16x8, a, b, |x, y| (x * y) >> 16),
        VectorMulHighUnsigned => |_, a, b, _| map(I16x8, a, b, |x, y| (x * y) >> 16),
        MulHighRounded => |_, a, b, _| map_signed(I16x8, a, b, |x, y| (x * y + 0x4000) >> 15),
        MulDoubledHigh => mul_doubled_high,
        MulEvenSigned => |_, a, b, _| map(I64x2, a, b, |x, y| (I32x4.signed(x) * I32x4.signed(y)) as u64),
        MulEvenUnsigned => |_, a, b, _| map(I64x2, a, b, |x, y| (x & I32x4.mask()) * (y & I32x4.mask())),
        MulAddPairs => {
            |_, a, b, _| build(I32x4, |n| sum_of(2, n, |k| signed_lane(I16x8, a, k) * signed_lane(I16x8, b, k)) as u64)
        }
        MulAddBytes => |_, a, b, _| {
            let product = |k| lane(I8x16, a, k) as i64 * signed_lane(I8x16, b, k);
            build(I16x8, |n| clamp(I16x8, true, sum_of(2, n, product).into()) as u64)
        },
        DotProduct => |p, a, b, _| {
            let byte = |vector, k| extend(I8x16, p.modifier, lane(I8x16, vector, k)) as i64;
            build(I32x4, |n| sum_of(4, n, |k| byte(a, k) * byte(b, k)) as u64)
        },
        SumDifferences => |_, a, b, _| build(I64x2, |n| differences(8, a >> (64 * n), b >> (64 * n))),
        SlidingDifferences => |p, a, b, _| {
            let (window, pattern) = (a >> (32 * (p.modifier >> 2 & 1)), b >> (32 * (p.modifier & 3)));
            build(I16x8, |n| differences(4, window >> (8 * n), pattern))
        },
        MinPosition => |_, a, _, _| {
            let smallest = (0..8).map(|n| (lane(I16x8, a, n) as u32) << 16 | n).fold(u32::MAX, u32::min);
            smallest.rotate_left(16).into()
        },
        _ => return None,
    }))
}

/// The bits of `b` where `mask` is set, and of `a` elsewhere.
#[inline]
fn mix(a: u128, b: u128, mask: u128) -> u128 {
    a & !mask | b & mask
}

#[inline]
fn sub(ty: Type, a: u128, b: u128) -> u128 {
    let tops = top_bits(ty);
    ((a | tops) - (b & !tops)) ^ (a ^ !b) & tops
}

/// All ones where `a > b` as unsigned lanes, which is where `b - a` borrows.
#[inline]
fn above(ty: Type, a: u128, b: u128) -> u128 {
    spread(ty, (!b & a | (!b | a) & sub(ty, b, a)) & top_bits(ty))
}

#[inline]
fn greater(ty: Type, a: u128, b: u128) -> u128 {
    above(ty, a ^ top_bits(ty), b ^ top_bits(ty))
}

#[inline]
fn sign_mask(ty: Type, a: u128) -> u64 {
    if ty == I8x16 {
        // The product moves the top bit of byte `n` to bit `56 + n`, and no two terms meet.
        let gather = |half: u64| (half & 0x8080_8080_8080_8080).wrapping_mul(0x0002_0408_1020_4081) >> 56;
        return gather(a as u64) | gather((a >> 64) as u64) << 8;
    }
    (0..ty.lanes()).map(|n| u64::from(signed_lane(ty, a, n) < 0) << n).sum()
}

#[inline]
fn zip(ty: Type, a: u128, b: u128) -> u128 {
    build(ty, |n| lane(ty, if n % 2 == 0 { a } else { b }, n / 2))
}

#[inline]
fn unzip(ty: Type, a: u128, b: u128) -> u128 {
    build(ty, |n| lane(ty, if 2 * n < ty.lanes() { a } else { b }, (2 * n) & (ty.lanes() - 1)))
}

fn narrow(ty: Type, a: u128, b: u128, fit: impl Fn(Type, u64) -> i128) -> u128 {
    let half = Type::of_bytes(ty.lane_bits() as usize / 16).int_lanes();
    let [a, b] = [a, b].map(|vector| map(ty, vector, 0, |x, _| fit(half, x) as u64));
    unzip(half, a, b)
}

/// The sum of `term` over the `group`th run of `count` indices.
fn sum_of(count: u32, group: u32, term: impl Fn(u32) -> i64) -> i64 {
    (count * group..count * (group + 1)).map(term).sum()
}

fn differences(bytes: u32, a: u128, b: u128) -> u64 {
    (0..bytes).map(|k| lane(I8x16, a, k).abs_diff(lane(I8x16, b, k))).sum()
}

fn extend(ty: Type, options: u8, x: u64) -> i128 {
    if options & option::SIGNED != 0 { ty.signed(x).into() } else { x.into() }
}

/// The clamped lane, or whether clamping changes it.
fn saturate(Parameters { ty, modifier, .. }: Parameters, signed: bool, exact: i128) -> u64 {
    let clamped = clamp(ty, signed, exact);
    if modifier & option::REPORT != 0 { all(clamped != exact) } else { clamped as u64 }
}

fn shift_lane(parameters: Parameters, x: u64, count: i8) -> u64 {
    let options = parameters.modifier;
    let x = extend(parameters.ty, options, x);
    let exact = match i32::from(count) {
        // Any number as large as this is out of every lane's range, and has no low bits.
        64.. => x.signum() << 64,
        left @ 0.. => x << left,
        negative => {
            let right = (-negative).min(66);
            (x + (i128::from(options & option::ROUND != 0) << (right - 1))) >> right
        }
    };
    if options & (option::SATURATE | option::REPORT) == 0 {
        return exact as u64;
    }
    saturate(parameters, options & option::SIGNED != 0, exact)
}

fn mul_doubled_high(parameters: Parameters, a: u128, b: u128, addend: u128) -> u128 {
    let Parameters { ty, modifier: options, .. } = parameters;
    let factor = if options & option::SUBTRACT != 0 { -2 } else { 2 };
    let half = i128::from(options & option::ROUND != 0) << (ty.lane_bits() - 1);
    build(ty, |n| {
        let [x, y, z] = [a, b, addend].map(|vector| i128::from(signed_lane(ty, vector, n)));
        saturate(parameters, true, z + ((factor * x * y + half) >> ty.lane_bits()))
    })
}
