//! The instructions that reduce a vector to one number.

use super::{Lanes, Lifted, Lifter, require};
use crate::bytecode::Type::{self, *};
use crate::bytecode::Vector;

/// `saddlv`, `smaxv`, `sminv`, `addv`, `fmaxv` and their kin.
pub(crate) fn lanes(b: &Lifter) -> Lifted {
    let (opcode, x) = (b.field(16, 12), b.v(b.rn()));
    if matches!(opcode, 0b01100 | 0b01111) {
        require(!b.bit(22) && (b.q() || !b.u()))?;
        return reduce_floats(b, b.float_type(1 + u32::from(b.u()))?, x);
    }
    let lanes = Lanes::new(b, b.size())?;
    require(lanes.size < 2 + u32::from(b.q()))?;
    let add = |lanes: Lanes, x| reduce(lanes, x, |x, y| b.vector_add(lanes.ty, x, y));
    let add_bytes = || add(Lanes { size: 3, ty: I64x2, ..lanes }, b.sum_differences(x, 0));
    let (result_lanes, result) = match (opcode, b.u()) {
        (0b00011, true) if lanes.size == 0 => (lanes.wide()?, add_bytes()),
        (0b00011, _) => (lanes.wide()?, add(lanes.wide()?, lanes.add_pairs_long(x)?)),
        (0b01010, _) => (lanes, reduce(lanes, x, |x, y| lanes.max(x, y))),
        (0b11010, _) => (lanes, reduce(lanes, x, |x, y| lanes.min(x, y))),
        (0b11011, false) => (lanes, if lanes.size == 0 { add_bytes() } else { add(lanes, x) }),
        _ => return None,
    };
    b.set_vd(result_lanes.ty.lane(), result)
}

/// Combines the lanes of as many bits of `x` as Q says into lane 0, by folding it in half again and again.
fn reduce(lanes: Lanes, x: Vector, combine: impl Fn(Vector, Vector) -> Vector) -> Vector {
    let b = lanes.b;
    (lanes.size..3 + u32::from(b.q())).rev().fold(x, |x, half| {
        combine(x, if half == 3 { b.upper_half(x) } else { b.vector_shift_right(I64x2, x, 8 << half) })
    })
}

/// `addp`, `faddp`, `fmaxp` and their kin, on the two lanes of one register.
pub(crate) fn pair(b: &Lifter) -> Lifted {
    let x = b.v(b.rn());
    let ty = match (b.field(16, 12), b.u(), b.size()) {
        (0b11011, false, 3) => return b.set_vd(I64, b.vector_add(I64x2, x, b.upper_half(x))),
        (_, false, 0 | 2) => F16,
        (_, true, 0 | 2) => F32,
        (_, true, _) => F64,
        _ => return None,
    };
    b.set_vd(ty, combine_floats(b, ty, x, b.splat_lane(ty.int_lanes(), x, 1))?)
}

/// Which NaN comes out depends on the order, so neighbours are combined first, as the manual's Reduce does.
fn reduce_floats(b: &Lifter, ty: Type, mut x: Vector) -> Lifted {
    let lanes = ty.int_lanes();
    if !b.q() {
        x = b.zip_low(I64x2, x, x);
    }
    // The spare lanes repeat the ones that count, so they raise no other exceptions.
    let whole = if ty == F16x4 { F16x8 } else { ty };
    for _ in 0..ty.lanes().ilog2() {
        x = combine_floats(b, whole, b.unzip_even(lanes, x, x), b.unzip_odd(lanes, x, x))?;
    }
    b.set_vd(ty.lane(), x)
}

fn combine_floats(b: &Lifter, ty: Type, x: Vector, y: Vector) -> Option<Vector> {
    Some(match (b.field(16, 12), b.bit(23)) {
        (0b01100, false) => b.float_max_number(ty, x, y),
        (0b01100, true) => b.float_min_number(ty, x, y),
        (0b01101, false) => b.float_add(ty, x, y),
        (0b01111, false) => b.float_max(ty, x, y),
        (0b01111, true) => b.float_min(ty, x, y),
        _ => return None,
    })
}
