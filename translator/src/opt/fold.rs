//! Computes ops whose operands are constants, and applies identities to the rest.

use super::rewrite::Rewriter;
use crate::bytecode::Opcode::*;
use crate::bytecode::meaning::evaluate;
use crate::bytecode::{Class, Effects, Op, Placement, Type, Value};

#[inline]
pub(super) fn rewrite(rewriter: &mut Rewriter<'_>, op: &mut Op) -> Option<Value> {
    if matches!(op.opcode, Instruction | Get | Set | GetVector | SetVector) {
        return None;
    }
    narrow_operands(rewriter, op);
    if op.operands.iter().all(|operand| operand.is_constant())
        && let Some(result) = compute(rewriter, op)
    {
        return Some(result);
    }
    if matches!(op.opcode, Add | Mul | And | Or | Xor | VectorAnd | VectorOr | VectorXor)
        && op.operands[0].is_constant()
        && rewriter.block.constant(op.operands[1]).is_none()
    {
        op.operands.swap(0, 1);
    }
    match op.opcode.row().result {
        Some(Class::Int) => int_identity(rewriter, op),
        Some(Class::Vector) => vector_identity(rewriter, op),
        None => control(rewriter, op),
    }
}

fn compute(rewriter: &mut Rewriter<'_>, op: &Op) -> Option<Value> {
    let block = &mut *rewriter.block;
    let class = op.opcode.row().result.filter(|_| !op.effects().any(Effects::FLOAT))?;
    let [a, b, c] = op.operands.map(|operand| block.constant(operand));
    let bits = evaluate(op, [a?, b?, c?], block.float_rules, &mut 0).ok()?;
    Some(block.intern(class, bits))
}

/// Where an op reads only the low bits of an operand, looks through ops that change only the others.
fn narrow_operands(rewriter: &Rewriter<'_>, op: &mut Op) {
    let (operands, ty) = match op.opcode {
        Add | Sub | Mul | And | Or | Xor | AndNot | Compare | ExitIfCompare | FlagsAdd | FlagsSub | FlagsLogic
        | ShiftLeft | ShiftRight | ShiftRightSigned | RotateLeft | RotateRight | ZeroExtend | VectorFromInt => {
            (0..2, op.ty)
        }
        SignExtend => (0..1, Type::of_bytes(1 << op.modifier)),
        Select => (1..3, op.ty),
        Deposit => (1..2, op.ty),
        Store => (2..3, op.ty),
        _ => return,
    };
    for operand in &mut op.operands[operands] {
        while let Some(inner) = rewriter.block.definition(*operand) {
            let source = match inner.opcode {
                ZeroExtend if inner.ty.bits() >= ty.bits() => inner.operands[0],
                SignExtend if 8 << inner.modifier >= ty.bits() => inner.operands[0],
                Deposit if inner.modifier == 0 && inner.ty.bits() >= ty.bits() => inner.operands[1],
                _ => break,
            };
            if rewriter.is_displaced(source) {
                break;
            }
            *operand = source;
        }
    }
}

fn int_identity(rewriter: &mut Rewriter<'_>, op: &mut Op) -> Option<Value> {
    let (ty, [a, b, c]) = (op.ty, op.operands);
    let constant = rewriter.constant(b).map(|bits| bits & ty.mask());
    let same = match (op.opcode, constant) {
        (ZeroExtend, _) => return (rewriter.width(a) <= ty.bits()).then_some(a),
        (SignExtend, _) if rewriter.width(a) < 8 << op.modifier => return Some(a),
        (Sub | Xor | AndNot, _) if a == b => return Some(Value::ZERO),
        (And | Mul, Some(0)) => return Some(Value::ZERO),
        (And | Or, _) if a == b => a,
        (Add | Sub | Or | Xor | AndNot, Some(0)) | (Mul, Some(1)) => a,
        (ShiftLeft | ShiftRight | ShiftRightSigned | RotateLeft | RotateRight, Some(count))
            if ty.shift_count(count) == 0 =>
        {
            a
        }
        (And, Some(mask)) if mask.trailing_ones() >= rewriter.width(a).min(ty.bits()) => a,
        (Mul, Some(factor)) if factor.is_power_of_two() => {
            return Some(rewriter.with_constant(ShiftLeft, ty, a, factor.ilog2().into()));
        }
        (Add | Sub, Some(distance)) if a.is_movable() => return move_address(rewriter, op, distance),
        (Add | Sub | And | Or | Xor, Some(outer)) => return merge_constants(rewriter, op, outer),
        (Select, _) if b == c => b,
        (Select, _) => {
            if rewriter.constant(a)? != 0 {
                b
            } else {
                c
            }
        }
        (Deposit, _) if op.modifier == 0 && rewriter.width(a) <= ty.bits() => b,
        // AArch64 has no other way to count trailing zeros.
        (LeadingZeros, _) => {
            let source = rewriter.definition(a).filter(|source| source.opcode == ReverseBits && source.ty == ty)?;
            return Some(rewriter.emit(Op { opcode: TrailingZeros, ..source }));
        }
        (AddressOf, _) => return plain_address(rewriter, op),
        (ExtractLane, _) if op.modifier == 0 => {
            let source = rewriter.open(a).filter(|source| source.opcode == VectorFromInt && source.ty == ty.lane())?;
            return Some(rewriter.zero_extend(source.ty, source.operands[0]));
        }
        _ => return None,
    };
    Some(rewriter.zero_extend(ty, same))
}

/// A movable address plus or minus a constant is another, unless it could wrap around.
fn move_address(rewriter: &mut Rewriter<'_>, op: &Op, distance: u64) -> Option<Value> {
    let distance = op.ty.signed(if op.opcode == Sub { distance.wrapping_neg() } else { distance });
    let address = rewriter.block.present_address(op.operands[0])? + i32::try_from(distance).ok()? as u64;
    let moved = rewriter.block.intern_address(address);
    (op.ty == Type::I64 || op.ty == Type::I32 && moved.is_movable_and_low()).then_some(moved)
}

/// Makes one op of two in a row that each have a constant.
fn merge_constants(rewriter: &mut Rewriter<'_>, op: &Op, outer: u64) -> Option<Value> {
    let inner = rewriter.open(op.operands[0]).filter(|inner| inner.ty.bits() >= op.ty.bits())?;
    let first = rewriter.constant(inner.operands[1])?;
    let signed = |opcode, bits: u64| if opcode == Sub { bits.wrapping_neg() } else { bits };
    let (opcode, merged) = match (inner.opcode, op.opcode) {
        (Add | Sub, Add | Sub) => (Add, signed(inner.opcode, first).wrapping_add(signed(op.opcode, outer))),
        (And, And) => (And, first & outer),
        (Or, Or) => (Or, first | outer),
        (Xor, Xor) => (Xor, first ^ outer),
        _ => return None,
    };
    Some(rewriter.with_constant(opcode, op.ty, inner.operands[0], op.ty.signed(merged) as u64))
}

/// An address with at most two terms is an addition.
fn plain_address(rewriter: &mut Rewriter<'_>, op: &Op) -> Option<Value> {
    let address = op.address();
    let ty = if address.wrap32 { Type::I32 } else { Type::I64 };
    match (address.index.0, address.shift, address.offset) {
        (Value::ZERO, _, offset) => Some(rewriter.with_constant(Add, ty, address.base.0, offset as u64)),
        (index, 0, 0) => Some(rewriter.binary(Add, ty, address.base.0, index)),
        _ => None,
    }
}

fn vector_identity(rewriter: &mut Rewriter<'_>, op: &mut Op) -> Option<Value> {
    let [a, b, c] = op.operands;
    let is_zero = rewriter.block.constant(b) == Some(0);
    match op.opcode {
        VectorXor | VectorAndNot | VectorSub if a == b => Some(rewriter.block.intern(Class::Vector, 0)),
        VectorEqual if a == b => Some(rewriter.block.intern(Class::Vector, u128::MAX)),
        VectorAnd | VectorOr if a == b => Some(a),
        VectorOr | VectorXor | VectorAndNot | VectorAdd | VectorSub if is_zero => Some(a),
        VectorAnd if is_zero => Some(b),
        KeepLow if rewriter.width(a) <= op.ty.bits() => Some(a),
        Blend | BlendBySign if a == b => Some(a),
        ExtractBytes if op.modifier == 0 => Some(a),
        LoadMasked => unmask(rewriter, op),
        VectorSelect => Some(if rewriter.constant(a)? != 0 { b } else { c }),
        _ => None,
    }
}

/// A masked access to no lane is nothing, and one to every lane is a plain access.
fn unmask(rewriter: &mut Rewriter<'_>, op: &Op) -> Option<Value> {
    let [address, mask, value] = op.operands;
    let opcode = if op.opcode == LoadMasked { LoadVector } else { StoreVector };
    match rewriter.block.constant(mask)? {
        0 => Some(mask),
        u128::MAX => {
            Some(rewriter.emit(Op { ty: Type::V128, operands: [address, Value::ZERO, value], ..Op::new(opcode) }))
        }
        _ => None,
    }
}

fn control(rewriter: &mut Rewriter<'_>, op: &mut Op) -> Option<Value> {
    if op.opcode == StoreMasked {
        return unmask(rewriter, op);
    }
    let [a, b, _] = op.operands;
    let first = rewriter.block.present_address(a)?.0;
    // The target of a direct exit moves with the code.
    let can_be_direct = a.is_movable() || rewriter.block.placement == Placement::Fixed;
    match op.opcode {
        TrapIf if a == Value::ZERO => return Some(a),
        JumpIndirect if can_be_direct => *op = Op { immediate: first, ..Op::new(Jump) },
        CallIndirect if can_be_direct => {
            *op = Op { immediate: first, operands: [b, Value::ZERO, Value::ZERO], ..Op::new(Call) }
        }
        ExitIfCompare if b.is_constant() => match compute(rewriter, &Op { opcode: Compare, ..*op })? {
            Value::ZERO => return Some(a),
            _ => *op = Op { immediate: op.immediate, ..Op::new(Jump) },
        },
        _ => {}
    }
    None
}
