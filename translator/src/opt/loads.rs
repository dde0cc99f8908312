//! Replaces a load with the value that was just loaded from or stored to the same place.
//!
//! That moves the load back in time, which x86 lets other threads see only if it passes nothing but stores. So every
//! load that stays, and every fence, forgets all that came before. The earlier access has shown that the load cannot
//! fault.

use smallvec::SmallVec;

use super::rewrite::Rewriter;
use crate::bytecode::{Address, Effects, Op, Opcode, Type, Value};

/// Nearer than this, two addresses cannot be two mappings of the same byte.
const NEAR: u64 = crate::address::PAGE_SIZE / 2;

#[derive(Clone, Copy)]
struct Known {
    address: Address,
    ty: Type,
    /// The op that would load `value`.
    load: Opcode,
    value: Value,
}

impl Known {
    fn is_apart_from(&self, other: &Self) -> bool {
        let distance = other.address.offset.wrapping_sub(self.address.offset);
        let lower = if distance < 0 { other } else { self };
        self.address.plus(distance) == other.address
            && (lower.ty.bytes().into()..NEAR).contains(&distance.unsigned_abs())
    }
}

/// The places in memory whose contents are known.
#[derive(Default)]
pub(super) struct Memory(SmallVec<[Known; 8]>);

impl Memory {
    pub fn clear(&mut self) {
        self.0.clear();
    }
}

#[inline]
pub(super) fn rewrite(rewriter: &mut Rewriter<'_>, op: &mut Op) -> Option<Value> {
    let (load, value) = match op.opcode {
        Opcode::Load | Opcode::LoadVector => (op.opcode, rewriter.next_value()),
        Opcode::Store => (Opcode::Load, op.operands[2]),
        Opcode::StoreVector => (Opcode::LoadVector, op.operands[2]),
        _ => {
            if op.effects().any(Effects::STORES) || op.opcode == Opcode::LoadMasked {
                rewriter.tables.memory.clear();
            }
            return None;
        }
    };
    let (access, is_load) = (Known { address: op.address(), ty: op.ty, load, value }, op.opcode == load);
    let Memory(places) = &mut rewriter.tables.memory;
    let is_same = |known: &&Known| (known.address, known.ty, known.load) == (access.address, access.ty, load);
    if let Some(&Known { ty, value, .. }) = places.iter().find(is_same).filter(|_| is_load) {
        return Some(match load {
            Opcode::Load => rewriter.zero_extend(ty, value),
            _ if ty == Type::V128 => value,
            _ => rewriter.binary(Opcode::KeepLow, ty, value, Value::ZERO),
        });
    }
    places.retain(|known| !is_load && known.is_apart_from(&access));
    if !access.address.ordered && places.len() < places.inline_size() {
        places.push(access);
    }
    None
}
