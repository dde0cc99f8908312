//! Takes vectors apart into lanes and puts them together.

use crate::bytecode::Type;

/// Lane `index` of `vector`, zero-extended.
#[inline]
pub(super) fn lane(ty: Type, vector: u128, index: u32) -> u64 {
    (vector >> (index * ty.lane_bits())) as u64 & ty.mask()
}

/// Lane `index` of `vector`, sign-extended.
#[inline]
pub(super) fn signed_lane(ty: Type, vector: u128, index: u32) -> i64 {
    ty.signed(lane(ty, vector, index))
}

/// The vector whose lanes `make` gives by index. Bits above the type are zero.
#[inline]
pub(super) fn build(ty: Type, mut make: impl FnMut(u32) -> u64) -> u128 {
    (0..ty.lanes()).fold(0, |vector, index| vector | u128::from(make(index) & ty.mask()) << (index * ty.lane_bits()))
}

/// All ones in the bits that `ty` covers.
#[inline]
pub(super) fn covered(ty: Type) -> u128 {
    u128::MAX >> (128 - ty.bits())
}

/// All ones or zero.
#[inline]
pub(super) fn all(holds: bool) -> u64 {
    u64::from(holds).wrapping_neg()
}

/// Applies `function` to each pair of zero-extended lanes.
#[inline]
pub(super) fn map(ty: Type, a: u128, b: u128, function: impl Fn(u64, u64) -> u64) -> u128 {
    build(ty, |index| function(lane(ty, a, index), lane(ty, b, index)))
}

/// Applies `function` to each pair of sign-extended lanes.
#[inline]
pub(super) fn map_signed(ty: Type, a: u128, b: u128, function: impl Fn(i128, i128) -> i128) -> u128 {
    map(ty, a, b, |x, y| function(ty.signed(x).into(), ty.signed(y).into()) as u64)
}

/// The lane of `ty` that is nearest to `value`.
#[inline]
pub(super) fn clamp(ty: Type, signed: bool, value: i128) -> i128 {
    let highest = i128::from(ty.mask() >> u32::from(signed));
    value.clamp(if signed { !highest } else { 0 }, highest)
}

/// The top bit of every lane.
#[inline]
pub(super) fn top_bits(ty: Type) -> u128 {
    splat(ty, 1 << (ty.lane_bits() - 1))
}

/// The low bits of `value` in every lane.
#[inline]
pub(super) fn splat(ty: Type, value: u64) -> u128 {
    let ones = match ty.lane_bits() {
        8 => 0x0101_0101_0101_0101,
        16 => 0x0001_0001_0001_0001,
        32 => 0x0000_0001_0000_0001,
        _ => 1,
    };
    let half = u128::from((value & ty.mask()) * ones);
    half << 64 | half
}

/// Fills each lane with its top bit. The lanes' other bits must be clear.
#[inline]
pub(super) fn spread(ty: Type, tops: u128) -> u128 {
    tops | (tops - (tops >> (ty.lane_bits() - 1)))
}
