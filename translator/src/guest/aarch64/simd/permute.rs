//! The instructions that rearrange the lanes of several registers.

use super::{Lanes, Lifted, Lifter, require};
use crate::bytecode::Type::*;
use crate::bytecode::Vector;

/// `tbl` and `tbx`.
pub(crate) fn table(b: &Lifter) -> Lifted {
    let (count, indices) = (b.field(14, 13) as usize + 1, b.v(b.rm()));
    // Sets the top bit of each index that is not below `limit`, and keeps the low four bits of the rest.
    let mark_from = |indices, limit: usize| b.add_saturate_unsigned(I8x16, indices, b.repeated(I8, 128 - limit as u64));
    let look_up = |number: usize| {
        let within = if number == 0 { indices } else { b.vector_xor(indices, b.repeated(I8, 16 * number as u64)) };
        b.shuffle_bytes(b.v((b.rn() + number) % 32), mark_from(within, 16))
    };
    let found = (1..count).fold(look_up(0), |found, number| b.vector_or(found, look_up(number)));
    let keep_others = || b.blend_by_sign(I8x16, found, b.v(b.rd()), mark_from(indices, 16 * count));
    Lanes::new(b, 0)?.set(if b.bit(12) { keep_others() } else { found })
}

/// `uzp1`, `uzp2`, `trn1`, `trn2`, `zip1` and `zip2`.
pub(crate) fn interleave(b: &Lifter) -> Lifted {
    let lanes = Lanes::new(b, b.size())?;
    let (ty, second, x, y) = (lanes.ty, b.bit(14), b.v(b.rn()), b.v(b.rm()));
    let unzip = |x, y| if second { b.unzip_odd(ty, x, y) } else { b.unzip_even(ty, x, y) };
    lanes.set(match (b.field(13, 12), lanes.wide()) {
        (0b00, _) => return None,
        (0b01, _) if b.q() => unzip(x, y),
        (0b01, _) => unzip(b.zip_low(I64x2, x, y), b.vector(0)),
        (0b10, Some(wide)) if second => merge(lanes, b.vector_shift_right(wide.ty, x, lanes.bits()), y),
        (0b10, Some(wide)) => merge(lanes, x, b.vector_shift_left(wide.ty, y, lanes.bits())),
        // Transposing two lanes is zipping them.
        _ if !second => b.zip_low(ty, x, y),
        _ if b.q() => b.zip_high(ty, x, y),
        _ => b.upper_half(b.zip_low(ty, x, y)),
    })
}

/// The even lanes of one vector and the odd lanes of another.
fn merge(lanes: Lanes, even: Vector, odd: Vector) -> Vector {
    let b = lanes.b;
    match lanes.ty {
        I8x16 => b.blend_by_sign(I8x16, even, odd, b.repeated(I16, 0xff00)),
        I16x8 => b.blend(I16x8, even, odd, 0b1010_1010),
        _ => b.blend(I32x4, even, odd, 0b1010),
    }
}

/// `ext`.
pub(crate) fn extract(b: &Lifter) -> Lifted {
    let (start, x, y) = (b.field(14, 11), b.v(b.rn()), b.v(b.rm()));
    require(b.q() || start < 8)?;
    let (low, high) = if b.q() { (x, y) } else { (b.zip_low(I64x2, x, y), y) };
    Lanes::new(b, 0)?.set(b.extract_bytes(low, high, start))
}
