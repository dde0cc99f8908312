//! Scalar floating-point instructions.

use super::lifter::{Lifted, Lifter, ones, require};
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Conversion, Int, Negate, Rounding, Vector, option};
use crate::cpu::FLAGS;

/// The rounding modes as an `rmode` field numbers them.
pub(super) const ROUNDINGS: [Rounding; 4] = [Rounding::Nearest, Rounding::Up, Rounding::Down, Rounding::Zero];

fn precision(ftype: u32) -> Option<Type> {
    [Some(F32), Some(F64), None, Some(F16)][ftype as usize]
}

/// The type that the `ftype` field selects.
fn ftype(b: &Lifter) -> Option<Type> {
    precision(b.field(23, 22))
}

/// The integer type that is as wide as one lane of `ty`.
pub(super) fn same_width(ty: Type) -> Type {
    ty.int_lanes().lane()
}

/// The sign bit of each lane of `ty`.
fn signs(b: &Lifter, ty: Type) -> Vector {
    b.vector((0..ty.lanes()).fold(0, |signs, _| signs << ty.lane_bits() | 1 << (ty.lane_bits() - 1)))
}

pub(super) fn negate(b: &Lifter, ty: Type, value: Vector) -> Vector {
    b.vector_xor(value, signs(b, ty))
}

pub(super) fn absolute(b: &Lifter, ty: Type, value: Vector) -> Vector {
    b.vector_and_not(value, signs(b, ty))
}

/// The number that an 8-bit immediate stands for, as the manual's VFPExpandImm gives it.
pub(super) fn expand_immediate(ty: Type, imm8: u32) -> u64 {
    let exponent_bits = match ty.lane() {
        F16 => 5,
        F32 => 8,
        _ => 11,
    };
    let upper_exponent = ones(exponent_bits - 3) + u64::from(imm8 & 0x40 == 0);
    let magnitude = (upper_exponent << 6 | u64::from(imm8 & 0x3f)) << (ty.lane_bits() - exponent_bits - 5);
    u64::from(imm8 >> 7) << (ty.lane_bits() - 1) | magnitude
}

/// `fcvt*` to a general register.
fn to_integer(b: &Lifter, rounding: Rounding, fraction_bits: u8) -> Lifted {
    let conversion = Conversion { other: b.sf(), signed: !b.bit(16), rounding, fraction_bits };
    b.set_x(b.rd(), b.float_to_int(ftype(b)?, b.v(b.rn()), conversion));
    Some(())
}

/// `scvtf` and `ucvtf` from a general register.
fn from_integer(b: &Lifter, fraction_bits: u8) -> Lifted {
    let conversion = Conversion { other: b.sf(), signed: !b.bit(16), rounding: Rounding::Current, fraction_bits };
    b.set_vd(V128, b.int_to_float(ftype(b)?, b.x(b.rn()), 0, conversion))
}

/// Conversions between floating point and fixed point.
pub(super) fn convert_fixed(b: &Lifter) -> Lifted {
    let fraction_bits = 64 - b.field(15, 10);
    require(fraction_bits <= b.sf().bits())?;
    match (b.field(20, 19), b.bit(17)) {
        (0b00, true) => from_integer(b, fraction_bits as u8),
        (0b11, false) => to_integer(b, Rounding::Zero, fraction_bits as u8),
        _ => None,
    }
}

/// Conversions between floating point and integers, and `fmov` to or from a general register.
pub(super) fn convert_integer(b: &Lifter) -> Lifted {
    match (b.field(18, 17), b.field(20, 19)) {
        (0b00, rmode) => to_integer(b, ROUNDINGS[rmode as usize], 0),
        (0b01, 0) => from_integer(b, 0),
        (0b10, 0) => to_integer(b, Rounding::Away, 0),
        (0b11, 0) => move_general(b, ftype(b).filter(|&ty| ty == F16 || same_width(ty) == b.sf())?, 0),
        (0b11, 1) if b.bit(31) && ftype(b).is_none() => move_general(b, F64, 1),
        _ => None,
    }
}

fn move_general(b: &Lifter, ty: Type, lane: u8) -> Lifted {
    match (b.bit(16), lane) {
        (true, 0) => b.set_vector(b.rd(), b.vector_from_int(same_width(ty), b.x(b.rn()))),
        (true, _) => b.set_vector(b.rd(), b.insert_lane(I64x2, b.v(b.rd()), b.x(b.rn()), lane)),
        (false, _) => b.set_x(b.rd(), b.extract_lane(ty.int_lanes(), b.v(b.rn()), lane)),
    }
    Some(())
}

/// `fmov`, `fabs`, `fneg`, `fsqrt`, `fcvt` and `frint*`.
pub(super) fn one_source(b: &Lifter) -> Lifted {
    let (ty, x, opcode) = (ftype(b)?, b.v(b.rn()), b.field(18, 15));
    let result = match opcode {
        0b0000 => return b.set_vd(ty, x),
        0b0001 => b.vector_and(x, u128::from(ty.mask() >> 1)),
        0b0010 => return b.set_vd(ty, negate(b, ty, x)),
        0b0011 => b.float_sqrt(ty, x, 0),
        0b0100..=0b0111 => {
            let to = precision(opcode & 3).filter(|&to| to != ty)?;
            b.float_convert(to, x, 0, Conversion::new(ty, Rounding::Current))
        }
        0b1000..=0b1011 => b.float_round(ty, x, 0, ROUNDINGS[opcode as usize & 3]),
        0b1100 => b.float_round(ty, x, 0, Rounding::Away),
        0b1110 => b.float_round_exact(ty, x, 0, Rounding::Current),
        0b1111 => b.float_round(ty, x, 0, Rounding::Current),
        _ => return None,
    };
    b.set_vd(V128, result)
}

fn comparison_flags(b: &Lifter, x: Vector, y: Vector) -> Option<Int> {
    Some(b.flags_float(ftype(b)?, x, y, if b.bit(4) { option::SIGNALING } else { 0 }))
}

/// `fcmp` and `fcmpe`.
pub(super) fn compare(b: &Lifter) -> Lifted {
    let y = if b.bit(3) { b.vector(0) } else { b.v(b.rm()) };
    b.set(FLAGS, comparison_flags(b, b.v(b.rn()), y)?);
    Some(())
}

/// `fccmp` and `fccmpe`.
pub(super) fn conditional_compare(b: &Lifter) -> Lifted {
    let holds = b.holds(b.field(15, 12));
    // Comparing zeros raises no exception.
    let [x, y] = [b.rn(), b.rm()].map(|register| b.vector_select(holds, b.v(register), 0));
    b.set_flags_if(holds, comparison_flags(b, x, y)?);
    Some(())
}

/// `fcsel`.
pub(super) fn conditional_select(b: &Lifter) -> Lifted {
    b.set_vd(ftype(b)?, b.vector_select(b.holds(b.field(15, 12)), b.v(b.rn()), b.v(b.rm())))
}

/// `fmov` of an immediate.
pub(super) fn immediate(b: &Lifter) -> Lifted {
    b.set_vd(V128, b.vector(expand_immediate(ftype(b)?, b.field(20, 13)).into()))
}

/// `fmul`, `fdiv`, `fadd`, `fsub`, `fmax`, `fmin`, `fmaxnm`, `fminnm` and `fnmul`.
pub(super) fn two_sources(b: &Lifter) -> Lifted {
    let (ty, x, y) = (ftype(b)?, b.v(b.rn()), b.v(b.rm()));
    let result = match b.field(15, 12) {
        0b0000 => b.float_mul(ty, x, y),
        0b0001 => b.float_div(ty, x, y),
        0b0010 => b.float_add(ty, x, y),
        0b0011 => b.float_sub(ty, x, y),
        0b0100 => b.float_max(ty, x, y),
        0b0101 => b.float_min(ty, x, y),
        0b0110 => b.float_max_number(ty, x, y),
        0b0111 => b.float_min_number(ty, x, y),
        0b1000 => negate(b, ty, b.float_mul(ty, x, y)),
        _ => return None,
    };
    b.set_vd(ty, result)
}

/// `fmadd`, `fmsub`, `fnmadd` and `fnmsub`.
pub(super) fn three_sources(b: &Lifter) -> Lifted {
    let negate = match (b.bit(21), b.bit(15)) {
        (false, false) => Negate::Neither,
        (false, true) => Negate::Product,
        (true, false) => Negate::Both,
        (true, true) => Negate::Addend,
    };
    let ty = ftype(b)?;
    b.set_vd(ty, b.float_mul_add(ty, b.v(b.rn()), b.v(b.rm()), b.v(b.ra()), negate))
}
