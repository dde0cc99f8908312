//! The multiplications by one element of a register.

use super::different::multiply_long;
use super::same::{dot_product, float_accumulate, multiply_accumulate_high, multiply_high};
use super::{Lanes, Lifted, Lifter, require, sized};
use crate::bytecode::Vector;

/// The element that H, L, M and Rm select, in every lane.
fn element(b: &Lifter, size: u32) -> Option<Vector> {
    let index = b.field(11, 11) << 2 | b.field(21, 20);
    let register = match size {
        1 => b.rm() % 16,
        2 => b.rm(),
        3 if !b.bit(21) => b.rm(),
        _ => return None,
    };
    Some(b.splat_lane(sized(size).int_lanes(), b.v(register), index >> (size - 1)))
}

/// Every instruction of the class.
pub(crate) fn indexed(b: &Lifter) -> Lifted {
    let (opcode, subtract) = (b.field(15, 12), b.bit(14));
    if matches!(opcode, 0b0001 | 0b0101 | 0b1001) {
        return float(b, opcode);
    }
    let lanes = Lanes::new(b, b.size()).filter(|lanes| lanes.size < 3)?;
    let y = element(b, lanes.size)?;
    let product = || require(!b.is_scalar()).map(|()| b.vector_mul(lanes.ty, b.v(b.rn()), y));
    match (opcode, b.u()) {
        (0b0000 | 0b0100, true) => lanes.set(lanes.accumulate(subtract, product()?)),
        (0b1000, false) => lanes.set(product()?),
        (0b0010 | 0b0011 | 0b0110 | 0b0111, _) => multiply_long(lanes, b.bit(12), Some(subtract), y),
        (0b1010 | 0b1011, _) => multiply_long(lanes, b.bit(12), None, y),
        (0b1100 | 0b1101, false) => multiply_high(lanes, b.bit(12), y),
        (0b1101 | 0b1111, true) => multiply_accumulate_high(lanes, b.bit(13), y),
        (0b1110, _) => dot_product(lanes, y),
        _ => None,
    }
}

/// `fmla`, `fmls`, `fmul` and `fmulx`.
fn float(b: &Lifter, opcode: u32) -> Lifted {
    let size = match b.size() {
        0 => 1,
        1 => return None,
        size => size,
    };
    let (ty, y) = (b.float_type(size)?, element(b, size)?);
    let result = match (opcode, b.u()) {
        (0b1001, false) => b.float_mul(ty, b.v(b.rn()), y),
        (0b1001, true) => b.float_mul_extended(ty, b.v(b.rn()), y),
        (_, false) => float_accumulate(b, ty, b.bit(14), y),
        (_, true) => return None,
    };
    b.set_float(ty, result)
}
