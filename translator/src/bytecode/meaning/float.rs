//! Floating-point ops, lane by lane. Ordinary numbers in the default mode take a short cut through the host's own
//! arithmetic, wherever that cannot change a flag.

use std::cmp::Ordering::{Greater, Less};

use super::arithmetic::relation_of;
use super::lanes::{all, build, covered, lane, map};
use super::softfloat::{FloatUnit, Format};
use super::{Meaning, Parameters, estimate};
use crate::bytecode::environment::{INEXACT, MASK_SHIFT, ROUNDING_SHIFT};
use crate::bytecode::{Conversion, Negate, Opcode, Rounding, Type, option};
use crate::cpu::flag;

/// Tries the host's arithmetic on lanes `x` and `y`, and falls back on the exact method.
macro_rules! arithmetic {
    ($operator:tt, $exact:ident $(, $extra:expr)?) => {
        {
            #[inline(always)]
            fn meaning(unit: &mut FloatUnit, Parameters { ty, .. }: Parameters, a: u128, b: u128, _: u128) -> u128 {
                binary(unit, ty, a, b, #[inline(always)] |unit, format, x, y| {
                    let quick = unit.on_host(ty, x, y, |x, y| x $operator y, |x, y| x $operator y);
                    quick.unwrap_or_else(|| unit.$exact(format, x, y $(, $extra)?))
                })
            }
            meaning
        }
    };
}

pub(super) const fn meaning(opcode: Opcode) -> Option<Meaning> {
    use Opcode::*;
    Some(Meaning::Float(match opcode {
        FloatAdd => arithmetic!(+, add, false),
        FloatSub => arithmetic!(-, add, true),
        FloatMul => arithmetic!(*, mul),
        FloatDiv => arithmetic!(/, div),
        FloatSubAdd => {
            |u, p, a, b, _| build(p.ty, |n| u.add(Format::of(p.ty), lane(p.ty, a, n), lane(p.ty, b, n), n % 2 == 0))
        }
        FloatMulAdd => |u, p, a, b, c| fused(u, p.ty, [a, b, c], |_| Negate::from_number(p.modifier)),
        FloatMulSubAdd => |u, p, a, b, c| {
            fused(u, p.ty, [a, b, c], |n| if n % 2 == u32::from(p.modifier) { Negate::Addend } else { Negate::Neither })
        },
        FloatSqrt => |u, p, a, rest, _| unary(u, p.ty, a, rest, FloatUnit::sqrt),
        FloatMin => |u, p, a, b, _| binary(u, p.ty, a, b, |u, f, x, y| u.extreme(f, x, y, Less, false)),
        FloatMax => |u, p, a, b, _| binary(u, p.ty, a, b, |u, f, x, y| u.extreme(f, x, y, Greater, false)),
        FloatMinNumber => |u, p, a, b, _| binary(u, p.ty, a, b, |u, f, x, y| u.extreme(f, x, y, Less, true)),
        FloatMaxNumber => |u, p, a, b, _| binary(u, p.ty, a, b, |u, f, x, y| u.extreme(f, x, y, Greater, true)),
        FloatRound => |u, p, a, rest, _| round(u, p, a, rest, false),
        FloatRoundExact => |u, p, a, rest, _| round(u, p, a, rest, true),
        FloatCompare => |u, p, a, b, _| binary(u, p.ty, a, b, |u, _, x, y| all(relation(u, p, x, y) & p.modifier != 0)),
        FlagsFloat => flags,
        FloatConvert => |u, p, a, rest, _| convert(u, p, a, rest, FloatUnit::convert),
        IntToFloat | LanesToFloat => |u, p, a, rest, _| convert(u, p, a, rest, FloatUnit::convert_from_int),
        FloatToInt | FloatToLanes => |u, p, a, _, _| {
            let conversion = Conversion::decode(p.immediate.into());
            let mut whole = |n| u128::from(u.convert_to_int(Format::of(p.ty), lane(p.ty, a, n), conversion));
            (0..p.ty.lanes()).map(|n| whole(n) << (n * conversion.other.bits())).sum()
        },
        ReciprocalEstimate => |u, p, a, rest, _| unary(u, p.ty, a, rest, FloatUnit::reciprocal_estimate),
        RootEstimate => |u, p, a, rest, _| unary(u, p.ty, a, rest, FloatUnit::root_estimate),
        ReciprocalStep => |u, p, a, b, _| binary(u, p.ty, a, b, |u, f, x, y| u.newton_step(f, x, y, 2, 0)),
        RootStep => |u, p, a, b, _| binary(u, p.ty, a, b, |u, f, x, y| u.newton_step(f, x, y, 3, -1)),
        ReciprocalExponent => |u, p, a, rest, _| unary(u, p.ty, a, rest, FloatUnit::reciprocal_exponent),
        FloatMulExtended => |u, p, a, b, _| binary(u, p.ty, a, b, FloatUnit::mul_extended),
        UnsignedReciprocalEstimate => {
            return Some(Meaning::Vector(|_, a, _, _| fixed_estimate(a, 256, estimate::reciprocal)));
        }
        UnsignedRootEstimate => return Some(Meaning::Vector(|_, a, _, _| fixed_estimate(a, 128, estimate::root))),
        _ => return None,
    }))
}

/// Whether `bits` are zero or a normal number, as an operand that raises no exception by itself.
#[inline(always)]
fn is_ordinary(format: Format, bits: u64) -> bool {
    let magnitude = format.magnitude(bits);
    magnitude == 0 || (format.smallest_normal()..format.infinity(false)).contains(&magnitude)
}

impl FloatUnit {
    /// The host's result, if the only exception that it may hide is an inexact one that is sticky already.
    #[inline(always)]
    fn on_host(
        &self,
        ty: Type,
        x: u64,
        y: u64,
        single: impl Fn(f32, f32) -> f32,
        double: impl Fn(f64, f64) -> f64,
    ) -> Option<u64> {
        const WANTED: u32 = INEXACT | INEXACT << MASK_SHIFT;
        let format = Format::of(ty);
        if self.environment & (WANTED | 3 << ROUNDING_SHIFT) != WANTED
            || !is_ordinary(format, x)
            || !is_ordinary(format, y)
        {
            return None;
        }
        let result = match ty.lane() {
            Type::F32 => single(f32::from_bits(x as u32), f32::from_bits(y as u32)).to_bits().into(),
            Type::F64 => double(f64::from_bits(x), f64::from_bits(y)).to_bits(),
            _ => return None,
        };
        let is_safe = (format.smallest_normal() + 1..format.infinity(false)).contains(&format.magnitude(result));
        is_safe.then_some(result)
    }
}

#[inline(always)]
fn relation(unit: &mut FloatUnit, Parameters { ty, modifier, .. }: Parameters, x: u64, y: u64) -> u8 {
    let format = Format::of(ty);
    match ty.lane() {
        _ if !is_ordinary(format, x) || !is_ordinary(format, y) => unit.relation(format, x, y, modifier),
        Type::F32 => relation_of(f32::from_bits(x as u32).partial_cmp(&f32::from_bits(y as u32))),
        Type::F64 => relation_of(f64::from_bits(x).partial_cmp(&f64::from_bits(y))),
        _ => unit.relation(format, x, y, modifier),
    }
}

#[inline(always)]
fn flags(unit: &mut FloatUnit, parameters: Parameters, a: u128, b: u128, _: u128) -> u128 {
    let ty = parameters.ty;
    u128::from(match (relation(unit, parameters, lane(ty, a, 0), lane(ty, b, 0)), unit.is_arm()) {
        (option::LESS, false) => flag::CARRY,
        (option::LESS, true) => flag::NEGATIVE | flag::CARRY,
        (option::EQUAL, _) => flag::ZERO,
        (option::GREATER, _) => 0,
        (_, false) => flag::ZERO | flag::PARITY | flag::CARRY,
        (_, true) => flag::OVERFLOW,
    })
}

/// The lanes that `make` gives, under the upper bits of `rest` if the type is a scalar.
#[inline(always)]
fn merged(ty: Type, rest: u128, make: impl FnMut(u32) -> u64) -> u128 {
    build(ty, make) | if ty.lanes() == 1 { rest & !covered(ty) } else { 0 }
}

#[inline(always)]
fn unary(
    unit: &mut FloatUnit,
    ty: Type,
    a: u128,
    rest: u128,
    each: impl Fn(&mut FloatUnit, Format, u64) -> u64,
) -> u128 {
    merged(ty, rest, |n| each(unit, Format::of(ty), lane(ty, a, n)))
}

#[inline(always)]
fn binary(
    unit: &mut FloatUnit,
    ty: Type,
    a: u128,
    b: u128,
    each: impl Fn(&mut FloatUnit, Format, u64, u64) -> u64,
) -> u128 {
    merged(ty, a, |n| each(unit, Format::of(ty), lane(ty, a, n), lane(ty, b, n)))
}

fn fused(unit: &mut FloatUnit, ty: Type, operands: [u128; 3], negate: impl Fn(u32) -> Negate) -> u128 {
    merged(ty, operands[2], |n| unit.mul_add(Format::of(ty), operands.map(|x| lane(ty, x, n)), negate(n)))
}

fn round(unit: &mut FloatUnit, parameters: Parameters, a: u128, rest: u128, signal: bool) -> u128 {
    let rounding = Rounding::from_number(parameters.modifier);
    unary(unit, parameters.ty, a, rest, |unit, format, x| unit.round_to_whole(format, x, rounding, signal))
}

fn convert(
    unit: &mut FloatUnit,
    Parameters { ty, immediate, .. }: Parameters,
    a: u128,
    rest: u128,
    each: impl Fn(&mut FloatUnit, Format, u64, Conversion) -> u64,
) -> u128 {
    let conversion = Conversion::decode(immediate.into());
    merged(ty, rest, |n| each(unit, Format::of(ty), lane(conversion.other, a, n), conversion))
}

fn fixed_estimate(a: u128, least: u64, estimate: fn(u64) -> u64) -> u128 {
    map(Type::I32x4, a, 0, |x, _| if x >> 23 < least { u64::MAX } else { estimate(x >> 23) << 23 })
}
