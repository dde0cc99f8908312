//! Cancels the work that only adapts one vector instruction set to another: shuffles into a layout and straight back
//! out of it, an AES round in two halves, and a computation that neighbouring instructions both need.

use super::rewrite::Rewriter;
use crate::bytecode::Opcode::*;
use crate::bytecode::{Class, Effects, Op, Opcode, Value};

/// How many ops back an equal one is looked for. Any further, and keeping its result costs more than it saves.
const REACH: usize = 32;

#[inline]
pub(super) fn rewrite(rewriter: &mut Rewriter<'_>, op: &mut Op) -> Option<Value> {
    if op.opcode.row().result != Some(Class::Vector) || op.effects() != Effects::PURE {
        return None;
    }
    let simpler = match op.opcode {
        ShuffleWords => compose_shuffles(rewriter, op),
        AesMix => join_round(rewriter, op, AesEncryptLast, AesEncrypt),
        AesUnmix => join_round(rewriter, op, AesDecryptLast, AesDecrypt),
        VectorXor => add_round_key(rewriter, op),
        _ => None,
    };
    *op = simpler.unwrap_or(*op);
    const IN_ORDER: u8 = 0b11_10_01_00;
    if op.opcode == ShuffleWords && op.modifier == IN_ORDER && op.operands[0] == op.operands[1] {
        return Some(op.operands[0]);
    }
    let ops = &rewriter.block.ops;
    (ops.len().saturating_sub(REACH)..ops.len()).rfind(|&index| ops[index] == *op).map(Value::of_op)
}

/// The value and the lane that a lane of a shuffle comes from.
fn source(shuffle: &Op, lane: u8) -> (Value, u8) {
    (shuffle.operands[usize::from(lane / 2)], shuffle.modifier >> (2 * lane) & 3)
}

/// One shuffle that does what `op` does to the results of two others.
fn compose_shuffles(rewriter: &Rewriter<'_>, op: &Op) -> Option<Op> {
    let trace = |lane| {
        let (value, lane) = source(op, lane);
        rewriter.definition(value).filter(|inner| inner.opcode == ShuffleWords).map(|inner| source(&inner, lane))
    };
    let lanes = [trace(0)?, trace(1)?, trace(2)?, trace(3)?];
    let modifier = lanes.iter().rev().fold(0, |order, (_, lane)| order << 2 | lane);
    let [a, also_a, b, also_b] = lanes.map(|(value, _)| value);
    (a == also_a && b == also_b).then_some(Op { modifier, operands: [a, b, Value::ZERO], ..*op })
}

fn has_no_key(rewriter: &Rewriter<'_>, round: &Op) -> bool {
    rewriter.block.constant(round.operands[1]) == Some(0)
}

/// The `whole` round, if `op` mixes the columns of a `partial` one.
fn join_round(rewriter: &Rewriter<'_>, op: &Op, partial: Opcode, whole: Opcode) -> Option<Op> {
    let round = rewriter.definition(op.operands[0]).filter(|round| round.opcode == partial)?;
    has_no_key(rewriter, &round).then_some(Op { opcode: whole, ..round })
}

/// The round with a key, if `op` adds one to a round without. Arm adds each key at the start of the next round.
fn add_round_key(rewriter: &Rewriter<'_>, op: &Op) -> Option<Op> {
    let [a, b, unused] = op.operands;
    [(a, b), (b, a)].into_iter().find_map(|(state, key)| {
        let round = rewriter.definition(state)?;
        let is_round = matches!(round.opcode, AesEncrypt | AesEncryptLast | AesDecrypt | AesDecryptLast);
        (is_round && has_no_key(rewriter, &round)).then_some(Op { operands: [round.operands[0], key, unused], ..round })
    })
}
