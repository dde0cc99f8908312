//! Forwards values through guest registers, and drops a `set` of the value that a register already holds.

use super::rewrite::Rewriter;
use crate::bytecode::{Op, REGISTERS, Value};

/// What the guest's registers hold at this point of the block.
pub(super) struct Registers {
    contents: [Option<Value>; REGISTERS],
    /// By op, how many registers hold its result, if any ever did.
    holders: Vec<Option<u8>>,
}

impl Default for Registers {
    fn default() -> Self {
        Self { contents: [None; REGISTERS], holders: Vec::new() }
    }
}

impl Registers {
    pub fn clear(&mut self) {
        self.contents.fill(None);
        self.holders.clear();
    }

    /// Whether `value` was in a register and no longer is in any.
    pub fn is_displaced(&self, value: Value) -> bool {
        value.op_index().and_then(|index| self.holders.get(index)) == Some(&Some(0))
    }

    fn put(&mut self, register: usize, value: Value) {
        if let Some(old) = self.contents[register].replace(value).and_then(Value::op_index) {
            self.holders[old] = self.holders[old].map(|count| count - 1);
        }
        if let Some(new) = value.op_index() {
            self.holders.resize(self.holders.len().max(new + 1), None);
            *self.holders[new].get_or_insert(0) += 1;
        }
    }
}

#[inline]
pub(super) fn rewrite(rewriter: &mut Rewriter<'_>, op: &mut Op) -> Option<Value> {
    let register = op.register()?;
    let value = if op.is_set() { op.operands[0] } else { rewriter.next_value() };
    let registers = &mut rewriter.tables.registers;
    let known = registers.contents[register].filter(|&known| !op.is_set() || known == value);
    if known.is_none() {
        registers.put(register, value);
    }
    known
}
