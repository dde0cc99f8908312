//! The long, wide and narrow instructions with three registers.

use super::{Lanes, Lifted, Lifter, require};
use crate::bytecode::Type::*;
use crate::bytecode::Vector;

/// `saddl` to `pmull`.
pub(crate) fn three(b: &Lifter) -> Lifted {
    let (opcode, subtract, x, y) = (b.field(15, 12), b.bit(13), b.v(b.rn()), b.v(b.rm()));
    if opcode == 0b1110 {
        return polynomial_multiply(b, x, y);
    }
    let lanes = Lanes::new(b, b.size())?;
    let wide = lanes.wide()?;
    require(!b.is_scalar() || opcode >= 0b1000)?;
    let difference = || lanes.with_sign(false).widen(lanes.difference(x, y));
    wide.set(match opcode {
        0b0000 | 0b0010 => wide.add_or_subtract(subtract, lanes.widen(x), lanes.widen(y)),
        0b0001 | 0b0011 => wide.add_or_subtract(subtract, x, lanes.widen(y)),
        0b0100 | 0b0110 => {
            let exact = wide.add_or_subtract(subtract, x, y);
            let half = b.repeated(wide.ty, 1 << (lanes.bits() - 1));
            let sum = if b.u() { b.vector_add(wide.ty, exact, half) } else { exact };
            return b.set_narrow(lanes.ty.lane(), b.unzip_odd(lanes.ty, sum, 0));
        }
        0b0101 => wide.accumulate(false, difference()),
        0b0111 => difference(),
        0b1000..=0b1101 => return multiply_long(lanes, opcode & 1 != 0, (opcode < 0b1100).then_some(subtract), y),
        _ => return None,
    })
}

/// Multiplies half of Rn by half of `y` into wide lanes. `accumulate` says whether to subtract that from Rd or add it.
/// With `doubling`, the product is doubled and every step saturates.
pub(super) fn multiply_long(lanes: Lanes, doubling: bool, accumulate: Option<bool>, y: Vector) -> Lifted {
    let (b, wide) = (lanes.b, lanes.wide()?);
    require(if doubling { lanes.signed && lanes.size > 0 } else { !b.is_scalar() })?;
    let x = b.v(b.rn());
    let zip = |ty, x, y| if b.q() { b.zip_high(ty, x, y) } else { b.zip_low(ty, x, y) };
    let product = match (lanes.ty, lanes.signed) {
        (I8x16, _) => b.vector_mul(wide.ty, lanes.widen(x), lanes.widen(y)),
        (I16x8, true) => zip(I16x8, b.vector_mul(I16x8, x, y), b.vector_mul_high_signed(x, y)),
        (I16x8, false) => zip(I16x8, b.vector_mul(I16x8, x, y), b.vector_mul_high_unsigned(x, y)),
        (_, true) => b.mul_even_signed(zip(I32x4, x, x), zip(I32x4, y, y)),
        (_, false) => b.mul_even_unsigned(zip(I32x4, x, x), zip(I32x4, y, y)),
    };
    let product = if doubling { wide.saturating(false, product, product) } else { product };
    wide.set(match accumulate {
        Some(subtract) if doubling => wide.saturating(subtract, b.v(b.rd()), product),
        Some(subtract) => wide.accumulate(subtract, product),
        None => product,
    })
}

/// `pmull`.
fn polynomial_multiply(b: &Lifter, x: Vector, y: Vector) -> Lifted {
    require(!b.u() && !b.is_scalar())?;
    let bytes = Lanes::new(b, 0)?.with_sign(false);
    let product = match b.size() {
        0 => b.carryless_mul_lanes(I16x8, bytes.widen(x), bytes.widen(y)),
        3 => b.carryless_mul(x, y, if b.q() { 0x11 } else { 0 }),
        _ => return None,
    };
    b.set_vd(V128, product)
}
