//! The instructions that copy a lane, a general register or an immediate.

use super::super::float::expand_immediate;
use super::{Lifted, Lifter, require, sized};
use crate::bytecode::Type::{self, *};

/// The part of a register that Q selects.
fn extent(b: &Lifter) -> Type {
    if b.q() { V128 } else { I64 }
}

/// The size and number of the lane that `imm5` selects.
fn selected_lane(b: &Lifter) -> Option<(u32, u32)> {
    let imm5 = b.field(20, 16);
    let size = imm5.trailing_zeros();
    (size < 4).then(|| (size, imm5 >> (size + 1)))
}

/// `dup`, `ins`, `smov` and `umov`.
pub(crate) fn vector(b: &Lifter) -> Lifted {
    let ((size, lane), imm4) = (selected_lane(b)?, b.field(14, 11));
    let (ty, lanes, general) = (sized(size), sized(size).int_lanes(), if b.q() { I64 } else { I32 });
    let extract = |lane: u32| b.extract_lane(lanes, b.v(b.rn()), lane);
    let result = match (b.u(), imm4) {
        (false, 0b0000) if b.q() || size < 3 => b.splat_lane(lanes, b.v(b.rn()), lane),
        (false, 0b0001) if b.q() || size < 3 => b.splat(lanes, b.x(b.rn())),
        (false, 0b0011) if b.q() => b.insert_lane(lanes, b.v(b.rd()), b.x(b.rn()), lane),
        (false, 0b0101) if ty.bits() < general.bits() => {
            b.set_x(b.rd(), b.sign_extend(general, ty, extract(lane)));
            return Some(());
        }
        (false, 0b0111) if b.q() == (size == 3) => {
            b.set_x(b.rd(), extract(lane));
            return Some(());
        }
        (true, _) if b.q() && size == 0 => b.insert_lane(lanes, b.v(b.rd()), extract(imm4), lane),
        (true, _) if b.q() => b.blend(lanes, b.v(b.rd()), b.splat_lane(lanes, b.v(b.rn()), imm4 >> size), 1 << lane),
        _ => return None,
    };
    b.set_vd(extent(b), result)
}

/// `dup` of one lane to a scalar.
pub(crate) fn scalar(b: &Lifter) -> Lifted {
    let ((size, lane), x) = (selected_lane(b)?, b.v(b.rn()));
    b.set_vd(sized(size), if lane == 0 { x } else { b.splat_lane(sized(size).int_lanes(), x, lane) })
}

/// `movi`, `mvni`, `orr`, `bic` and `fmov`.
pub(crate) fn immediate(b: &Lifter) -> Lifted {
    let (cmode, op, half) = (b.field(15, 12), b.u(), b.bit(11));
    require(!half || cmode == 0b1111 && !op)?;
    let imm8 = b.field(18, 16) << 5 | b.field(9, 5);
    let (byte, float) = (u64::from(imm8), |ty| (ty, expand_immediate(ty, imm8)));
    let (ty, lane) = match (cmode, op) {
        (0b0000..=0b0111, _) => (I32, byte << (cmode / 2 * 8)),
        (0b1000..=0b1011, _) => (I16, byte << (cmode / 2 % 2 * 8)),
        (0b1100, _) => (I32, byte << 8 | 0xff),
        (0b1101, _) => (I32, byte << 16 | 0xffff),
        (0b1110, false) => (I8, byte),
        (0b1110, true) => (I64, u64::from_le_bytes(std::array::from_fn(|bit| (byte >> bit & 1) as u8 * 0xff))),
        (_, false) => float(if half { F16 } else { F32 }),
        (_, true) if b.q() => float(F64),
        _ => return None,
    };
    let lane = if op && cmode < 0b1110 { !lane } else { lane };
    let doubleword = u128::from(u64::MAX / ty.mask() * (lane & ty.mask()));
    let constant = b.vector(if b.q() { doubleword << 64 | doubleword } else { doubleword });
    match (cmode & 1 != 0 && cmode < 0b1100, op) {
        (true, false) => b.set_vd(extent(b), b.vector_or(b.v(b.rd()), constant)),
        (true, true) => b.set_vd(V128, b.vector_and(b.v(b.rd()), constant)),
        (false, _) => b.set_vd(V128, constant),
    }
}
