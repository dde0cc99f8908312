//! Moves constants, additions and shifts into the address modes of the ops that use them.

use super::rewrite::Rewriter;
use crate::bytecode::{Address, Int, Op, Opcode, Type, Value};

#[inline]
pub(super) fn rewrite(rewriter: &mut Rewriter<'_>, op: &mut Op) -> Option<Value> {
    if op.has_address() {
        let mut address = op.address();
        while let Some(simpler) = absorb_base(rewriter, address).or_else(|| absorb_index(rewriter, address)) {
            address = simpler;
        }
        address.store_in(op);
    }
    None
}

/// The op behind a term of `address`, if it is as wide as the address.
fn term(rewriter: &Rewriter<'_>, address: Address, value: Int) -> Option<Op> {
    rewriter.open(value.0).filter(|op| op.ty == Type::I64 || address.wrap32 && op.ty == Type::I32)
}

/// The amount that an op adds to its first operand, if that is a constant which x86 can encode.
fn addend(rewriter: &Rewriter<'_>, op: &Op) -> Option<i64> {
    let constant = i64::from(i32::try_from(op.ty.signed(rewriter.constant(op.operands[1])?)).ok()?);
    match op.opcode {
        Opcode::Add => Some(constant),
        Opcode::Sub => Some(-constant),
        Opcode::ZeroExtend => Some(0),
        _ => None,
    }
}

fn absorb_base(rewriter: &Rewriter<'_>, address: Address) -> Option<Address> {
    let has_index = address.index != Int::ZERO;
    match rewriter.constant(address.base.0) {
        Some(0) if has_index && address.shift == 0 => {
            return Some(Address { base: address.index, index: Int::ZERO, ..address });
        }
        Some(0) => return None,
        Some(base) => return Some(Address { base: Int::ZERO, ..address }.plus(base as i64)),
        None => {}
    }
    let op = term(rewriter, address, address.base)?;
    let [a, b, _] = op.operands.map(Int);
    if let Some(bytes) = addend(rewriter, &op) {
        return Some(Address { base: a, ..address }.plus(bytes));
    }
    match op.opcode {
        Opcode::Add if !has_index => Some(Address { base: a, ..address }.indexed(b, 0)),
        Opcode::AddressOf if !has_index && (address.wrap32 || !op.address().wrap32) => {
            let inner = op.address();
            Some(Address { base: a, ..address }.indexed(b, inner.shift).plus(inner.offset))
        }
        _ => None,
    }
}

fn absorb_index(rewriter: &Rewriter<'_>, address: Address) -> Option<Address> {
    if let Some(index) = rewriter.constant(address.index.0).filter(|&index| index != 0) {
        return Some(address.indexed(Int::ZERO, 0).plus((index as i64) << address.shift));
    }
    let op = term(rewriter, address, address.index)?;
    let inner = Int(op.operands[0]);
    if let Some(elements) = addend(rewriter, &op) {
        return Some(address.indexed(inner, address.shift).plus(elements << address.shift));
    }
    let shift = op.ty.shift_count(rewriter.constant(op.operands[1])?) + u32::from(address.shift);
    (op.opcode == Opcode::ShiftLeft && shift < 4).then(|| address.indexed(inner, shift as u8))
}
