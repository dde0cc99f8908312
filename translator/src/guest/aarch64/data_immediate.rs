//! Data processing with an immediate operand.

use super::data_register::{add_or_subtract, logical_operation};
use super::lifter::{Lifted, Lifter, ones, require};
use crate::bytecode::Int;
use crate::bytecode::Type::{self, *};

/// `adr` and `adrp`.
pub(super) fn pc_relative(b: &Lifter) -> Lifted {
    let offset = (b.signed_field(23, 5) << 2) as u64 | u64::from(b.field(30, 29));
    let address = if b.bit(31) { b.pc.page() + (offset << 12) } else { b.pc + offset };
    b.set_x(b.rd(), b.code_address(address));
    Some(())
}

/// `add`, `adds`, `sub` and `subs`.
pub(super) fn add_subtract(b: &Lifter) -> Lifted {
    let immediate = b.field(21, 10) << if b.bit(22) { 12 } else { 0 };
    add_or_subtract(b, b.get(b.rn()), b.int(immediate.into()), true)
}

/// `and`, `orr`, `eor` and `ands`.
pub(super) fn logical(b: &Lifter) -> Lifted {
    require(b.bit(31) || !b.bit(22))?;
    let (immr, imms) = (b.field(21, 16), b.field(15, 10));
    // The mask repeats an element that is a rotated run of ones.
    let width = 1 << (b.field(22, 22) << 6 | !imms & 0x3f).checked_ilog2()?;
    let (run, rotation) = (imms % width + 1, immr % width);
    require(run < width)?;
    let mask = (u64::MAX / ones(width) * ones(run)).rotate_right(rotation);
    logical_operation(b, b.int(mask & b.sf().mask()), false, true)
}

/// `movn`, `movz` and `movk`.
pub(super) fn move_wide(b: &Lifter) -> Lifted {
    let (ty, position) = (b.sf(), b.field(22, 21) * 16);
    require(position < ty.bits())?;
    let immediate = u64::from(b.field(20, 5)) << position;
    let value = match b.field(30, 29) {
        0b00 => b.int(!immediate & ty.mask()),
        0b10 => b.int(immediate),
        0b11 => b.or(ty, b.and(ty, b.x(b.rd()), !(0xffff << position) & ty.mask()), immediate),
        _ => return None,
    };
    b.set_x(b.rd(), value);
    Some(())
}

/// `sbfm`, `bfm` and `ubfm`, whose aliases are the shifts, extensions, extractions and insertions.
pub(super) fn bitfield(b: &Lifter) -> Lifted {
    let (ty, immr, imms) = (b.sf(), b.field(21, 16), b.field(15, 10));
    require(b.bit(22) == b.bit(31) && immr.max(imms) < ty.bits())?;
    let (from, width, to) = if imms >= immr { (immr, imms - immr + 1, 0) } else { (0, imms + 1, ty.bits() - immr) };
    let field = Field { ty, from, width, to };
    let source = b.x(b.rn());
    let value = match b.field(30, 29) {
        0b00 => field.signed(b, source),
        0b01 => b.or(ty, b.and(ty, b.x(b.rd()), !(ones(width) << to) & ty.mask()), field.unsigned(b, source)),
        0b10 => field.unsigned(b, source),
        _ => return None,
    };
    b.set_x(b.rd(), value);
    Some(())
}

/// A move of `width` bits from one position to another. One of the positions is zero.
struct Field {
    ty: Type,
    from: u32,
    width: u32,
    to: u32,
}

impl Field {
    /// The field in its new place, among zeros.
    fn unsigned(&self, b: &Lifter, source: Int) -> Int {
        let &Self { ty, from, width, to } = self;
        if from + width == ty.bits() {
            return b.shift_right(ty, source, from);
        }
        if to + width == ty.bits() {
            return b.shift_left(ty, source, to);
        }
        let low = if from == 0 { source } else { b.shift_right(ty, source, from) };
        let field = self.whole_type().map_or_else(|| b.and(ty, low, ones(width)), |whole| b.zero_extend(whole, low));
        b.shifted_left(ty, field, to)
    }

    /// The field in its new place, with copies of its sign above and zeros below.
    fn signed(&self, b: &Lifter, source: Int) -> Int {
        let &Self { ty, from, width, to } = self;
        if let Some(whole) = self.whole_type().filter(|_| from == 0 && width < ty.bits()) {
            return b.shifted_left(ty, b.sign_extend(ty, whole, source), to);
        }
        let at_top = b.shifted_left(ty, source, ty.bits() - from - width);
        b.shift_right_signed(ty, at_top, ty.bits() - width - to)
    }

    fn whole_type(&self) -> Option<Type> {
        [I8, I16, I32].into_iter().find(|ty| ty.bits() == self.width)
    }
}

/// `extr`, and its alias `ror`.
pub(super) fn extract(b: &Lifter) -> Lifted {
    let (ty, lsb, low) = (b.sf(), b.field(15, 10), b.x(b.rm()));
    require(b.bit(22) == b.bit(31) && lsb < ty.bits())?;
    let value = if b.rn() == b.rm() || lsb == 0 {
        b.rotate_right(ty, low, lsb)
    } else {
        b.or(ty, b.shift_right(ty, low, lsb), b.shift_left(ty, b.x(b.rn()), ty.bits() - lsb))
    };
    b.set_x(b.rd(), value);
    Some(())
}
