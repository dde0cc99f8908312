//! Divides by a constant by multiplying with its scaled reciprocal, after Granlund and Montgomery.

use super::rewrite::Rewriter;
use crate::bytecode::Opcode::*;
use crate::bytecode::{Op, Type, Value};

#[inline]
pub(super) fn rewrite(rewriter: &mut Rewriter<'_>, op: &mut Op) -> Option<Value> {
    let (ty, [a, b, c]) = (op.ty, op.operands);
    let (dividend, divisor) = match op.opcode {
        DivUnsigned | DivSigned => (a, b),
        // These trap unless the dividend fits in its low half.
        DivWideUnsigned if a == Value::ZERO => (b, c),
        DivWideSigned if is_sign_of(rewriter, ty, a, b) => (b, c),
        _ => return None,
    };
    let divisor = rewriter.constant(divisor).filter(|_| ty.bits() >= 32)?;
    match op.opcode {
        DivUnsigned | DivWideUnsigned => {
            (divisor & ty.mask() > 1).then(|| unsigned(rewriter, ty, dividend, divisor & ty.mask()))
        }
        _ => (ty.signed(divisor).unsigned_abs() > 1).then(|| signed(rewriter, ty, dividend, ty.signed(divisor))),
    }
}

fn is_sign_of(rewriter: &Rewriter<'_>, ty: Type, high: Value, low: Value) -> bool {
    rewriter.definition(high).is_some_and(|op| {
        (op.opcode, op.ty, op.operands[0]) == (ShiftRightSigned, ty, low)
            && rewriter.constant(op.operands[1]) == Some((ty.bits() - 1).into())
    })
}

fn unsigned(rewriter: &mut Rewriter<'_>, ty: Type, dividend: Value, divisor: u64) -> Value {
    let shift = divisor.ilog2();
    if divisor.is_power_of_two() {
        return rewriter.with_constant(ShiftRight, ty, dividend, shift.into());
    }
    let (scale, divisor) = (1_u128 << (ty.bits() + shift), u128::from(divisor));
    let factor = scale.div_ceil(divisor);
    let scaled = if factor * divisor - scale <= 1 << shift {
        rewriter.with_constant(MulHighUnsigned, ty, dividend, factor as u64)
    } else {
        // The factor needs one more bit than the type has. That bit adds the dividend, by way of an average.
        let factor = 2 * (scale / divisor) + 2 * (scale % divisor) / divisor + 1;
        let high = rewriter.with_constant(MulHighUnsigned, ty, dividend, factor as u64 & ty.mask());
        let gap = rewriter.binary(Sub, ty, dividend, high);
        let half = rewriter.with_constant(ShiftRight, ty, gap, 1);
        rewriter.binary(Add, ty, half, high)
    };
    rewriter.with_constant(ShiftRight, ty, scaled, shift.into())
}

fn signed(rewriter: &mut Rewriter<'_>, ty: Type, dividend: Value, divisor: i64) -> Value {
    let shift = (divisor.unsigned_abs() - 1).ilog2();
    // The factor's top bit is set, so a signed product comes out short by the dividend.
    let factor = (1_u128 << (ty.bits() + shift)) / u128::from(divisor.unsigned_abs()) + 1;
    let high = rewriter.with_constant(MulHighSigned, ty, dividend, ty.signed(factor as u64) as u64);
    let scaled = rewriter.binary(Add, ty, high, dividend);
    let floor = rewriter.with_constant(ShiftRightSigned, ty, scaled, shift.into());
    let sign = rewriter.with_constant(ShiftRightSigned, ty, dividend, (ty.bits() - 1).into());
    if divisor < 0 { rewriter.binary(Sub, ty, sign, floor) } else { rewriter.binary(Sub, ty, floor, sign) }
}
