//! Answers conditions from the operands of a flags op, so that its word need not be computed, and joins comparisons
//! to the exits that test them.

use super::dead_flags::replaced_flag;
use super::rewrite::Rewriter;
use crate::bytecode::{Carry, Condition, Op, Opcode, Type, Value};
use crate::cpu::flag;

/// The flags that depend on nothing but the result.
const OF_RESULT: u64 = flag::ZERO | flag::NEGATIVE | flag::PARITY;

#[inline]
pub(super) fn rewrite(rewriter: &mut Rewriter<'_>, op: &mut Op) -> Option<Value> {
    match op.opcode {
        Opcode::Condition => condition(rewriter, op.condition(), op.operands[0]),
        Opcode::Compare | Opcode::ExitIfCompare => {
            join(rewriter, op);
            None
        }
        _ => None,
    }
}

/// A test of a comparison's result against zero is that comparison.
fn join(rewriter: &Rewriter<'_>, op: &mut Op) {
    while op.operands[1] == Value::ZERO
        && matches!(op.condition(), Condition::Equal | Condition::NotEqual)
        && let Some(inner) = rewriter.definition(op.operands[0]).filter(|inner| inner.opcode == Opcode::Compare)
    {
        let condition =
            if op.condition() == Condition::Equal { inner.condition().inverse() } else { inner.condition() };
        *op = Op { opcode: op.opcode, immediate: op.immediate, modifier: condition as u8, ..inner };
    }
}

fn test(rewriter: &mut Rewriter<'_>, condition: Condition, flags: Value) -> Value {
    let operands = [flags, Value::ZERO, Value::ZERO];
    rewriter.emit(Op { modifier: condition as u8, operands, ..Op::new(Opcode::Condition) })
}

fn condition(rewriter: &mut Rewriter<'_>, condition: Condition, flags: Value) -> Option<Value> {
    let source = rewriter.definition(flags)?;
    let (ty, [a, b, c], reads) = (source.ty, source.operands, condition.flags());
    let is_inverted = source.modifier == Carry::Inverted as u8;
    if let Some(replaced) = replaced_flag(&source) {
        if reads & replaced == 0 {
            return Some(test(rewriter, condition, a));
        }
        let bit = (reads == replaced).then(|| rewriter.with_constant(Opcode::And, Type::I64, b, 1))?;
        let is_positive = condition as u8 & 1 == 0;
        return Some(if is_positive { bit } else { rewriter.compare(Type::I64, Condition::Equal, bit, Value::ZERO) });
    }
    match source.opcode {
        Opcode::FlagsSub => Some(match nearby(rewriter, Opcode::Sub, flags) {
            Some(result) if reads & !OF_RESULT == 0 => rewriter.compare(ty, condition, result, Value::ZERO),
            _ => rewriter.compare(ty, condition, a, b),
        }),
        Opcode::FlagsLogic if !is_inverted || reads & flag::CARRY == 0 => {
            Some(rewriter.compare(ty, condition, a, Value::ZERO))
        }
        Opcode::FlagsAdd => addition(rewriter, condition, flags, &source),
        // A chain of additions or subtractions passes on only the carry.
        Opcode::FlagsAddCarry | Opcode::FlagsSubBorrow if reads == flag::CARRY => {
            let subtract = u8::from(source.opcode == Opcode::FlagsSubBorrow);
            let carry = rewriter.emit(Op { opcode: Opcode::CarryOut, modifier: subtract, ..source });
            let is_direct = (condition == Condition::Below) != is_inverted;
            Some(if is_direct { carry } else { rewriter.with_constant(Opcode::Xor, Type::I64, carry, 1) })
        }
        // A conditional comparison.
        Opcode::Select if ty != Type::I8 && (b.is_constant() || c.is_constant()) => {
            let operands = [a, test(rewriter, condition, b), test(rewriter, condition, c)];
            Some(rewriter.emit(Op { operands, ..Op::new(Opcode::Select) }))
        }
        _ => None,
    }
}

fn addition(rewriter: &mut Rewriter<'_>, condition: Condition, flags: Value, source: &Op) -> Option<Value> {
    let (ty, [a, b, _], reads) = (source.ty, source.operands, condition.flags());
    let is_inverted = source.modifier == Carry::Inverted as u8;
    let sum = nearby(rewriter, Opcode::Add, flags);
    if let Some(sum) = sum.filter(|_| reads & !OF_RESULT == 0) {
        return Some(rewriter.compare(ty, condition, sum, Value::ZERO));
    }
    // Adding a number is subtracting its negation, but for the sense of the carry. Zero and the most negative number
    // are their own negations, and are the exceptions.
    let negation =
        rewriter.constant(b).map(|bits| ty.signed(bits.wrapping_neg())).filter(|&n| n as u64 & ty.mask() >> 1 != 0);
    if let Some(negation) = negation.filter(|_| is_inverted || reads & flag::CARRY == 0) {
        let negation = rewriter.int(negation as u64);
        return Some(rewriter.compare(ty, condition, a, negation));
    }
    let condition = if is_inverted { condition.inverse() } else { condition };
    sum.filter(|_| reads == flag::CARRY).map(|sum| rewriter.compare(ty, condition, sum, b))
}

/// The result that goes with a flags word, if the same instruction computes it.
fn nearby(rewriter: &Rewriter<'_>, opcode: Opcode, flags: Value) -> Option<Value> {
    const REACH: usize = 4;
    let (ops, index) = (&rewriter.block.ops, flags.op_index()?);
    let wanted = Op { opcode, modifier: 0, ..ops[index] };
    (index.saturating_sub(REACH)..ops.len().min(index + REACH)).find(|&other| ops[other] == wanted).map(Value::of_op)
}
