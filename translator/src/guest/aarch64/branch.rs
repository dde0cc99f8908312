//! Branches.

use super::lifter::{Lifted, Lifter};
use super::state::X30;
use crate::bytecode::Condition::{self, *};
use crate::bytecode::Type::*;

/// `b` and `bl`.
pub(super) fn immediate(b: &Lifter) -> Lifted {
    if b.bit(31) {
        b.set(X30, b.next());
        b.call(b.label(25, 0), b.next());
    } else {
        b.jump(b.label(25, 0));
    }
    Some(())
}

/// `b.cond`.
pub(super) fn conditional(b: &Lifter) -> Lifted {
    match b.field(3, 0) {
        0b1110.. => b.jump(b.label(23, 5)),
        cond => b.exit_if(b.holds(cond), b.label(23, 5)),
    }
    Some(())
}

/// `when_zero` for `cbz` and `tbz`, and its inverse for `cbnz` and `tbnz`.
fn sense(b: &Lifter, when_zero: Condition) -> Condition {
    if b.bit(24) { when_zero.inverse() } else { when_zero }
}

/// `cbz` and `cbnz`.
pub(super) fn compare(b: &Lifter) -> Lifted {
    b.exit_if_compare(b.sf(), sense(b, Equal), b.x(b.rd()), 0, b.label(23, 5));
    Some(())
}

/// `tbz` and `tbnz`.
pub(super) fn test(b: &Lifter) -> Lifted {
    let (ty, value, target) = (b.sf(), b.x(b.rd()), b.label(18, 5));
    match b.field(23, 19) {
        31 => b.exit_if_compare(ty, sense(b, GreaterOrEqual), value, 0, target),
        number => {
            let word = if ty == I64 { b.shift_right(I64, value, 32) } else { value };
            b.exit_if_compare(I32, sense(b, Equal), b.and(I32, word, 1_u32 << number), 0, target);
        }
    }
    Some(())
}

/// `br`, `blr` and `ret`.
pub(super) fn register(b: &Lifter) -> Lifted {
    let target = b.untagged(b.x(b.rn()));
    match b.field(22, 21) {
        0b00 => b.jump_indirect(target),
        0b01 => {
            b.set(X30, b.next());
            b.call_indirect(target, b.next());
        }
        0b10 => b.ret(target),
        _ => return None,
    }
    Some(())
}
