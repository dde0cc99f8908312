//! Splits masked accesses of narrow lanes, which hosts lack, into plain ones. It uses an address of the host's, so it must
//! come after a block has been confined.

use std::sync::atomic::AtomicU64;

use crate::bytecode::Type::I64;
use crate::bytecode::{Address, Builder, Int, Op, Opcode, Value, Vector};

/// Where the lanes that are switched off go.
static SINK: AtomicU64 = AtomicU64::new(0);

pub(super) fn is_narrow(op: &Op) -> bool {
    matches!(op.opcode, Opcode::LoadMasked | Opcode::StoreMasked) && op.ty.lanes() > 4
}

/// Accesses the lanes one by one.
pub(super) fn split(b: &Builder<'_>, op: &Op) -> Value {
    let (ty, lane, [address, mask, value]) = (op.ty, op.ty.lane(), op.operands);
    let place = |index: u32| {
        let is_on = b.shift_right(lane, b.extract_lane(ty, Vector(mask), index), lane.bits() - 1);
        (is_on, b.select(I64, is_on, b.add(I64, Int(address), index * lane.bytes()), SINK.as_ptr() as u64))
    };
    if op.opcode == Opcode::LoadMasked {
        let insert = |lanes, index| {
            let (is_on, place) = place(index);
            b.insert_lane(ty, lanes, b.select(lane, is_on, b.load(lane, Address::at(place)), 0), index)
        };
        return (0..ty.lanes()).fold(b.vector(0), insert).0;
    }
    (0..ty.lanes()).for_each(|index| b.probe_store(place(index).1, lane.bytes()));
    (0..ty.lanes()).for_each(|index| b.store(lane, place(index).1, b.extract_lane(ty, Vector(value), index)));
    Value::ZERO
}
