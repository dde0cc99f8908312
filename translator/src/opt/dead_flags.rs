//! Finds which flags are read before they are written, one by one, so that an instruction which keeps one old flag
//! does not keep the computation of all.

use super::FlagsNeeded;
use crate::bytecode::{Block, Effects, Op, Opcode, Value};
use crate::cpu::{FLAGS, flag};

/// Every flag, and also the demand of any use that is not of a flags word.
pub(super) const ALL: u16 = flag::ALL as u16;

/// The one flag that `op` replaces in its first operand, if it is such an op.
pub(super) fn replaced_flag(op: &Op) -> Option<u64> {
    match op.opcode {
        Opcode::FlagsWithCarry => Some(flag::CARRY),
        Opcode::FlagsWithOverflow => Some(flag::OVERFLOW),
        Opcode::FlagsWithZero => Some(flag::ZERO),
        _ => None,
    }
}

pub(super) struct LiveFlags<'a> {
    /// The bits of the flags register that may be read from here on.
    pub live: u16,
    /// The instructions, by number, in which a fault is no reason to keep the flags.
    hidden: u128,
    /// Those found so far that start with no flag live.
    pub unread: u128,
    /// The number of the current instruction.
    instruction: u32,
    exits: FlagsNeeded<'a>,
}

impl<'a> LiveFlags<'a> {
    pub fn new(block: &Block, hidden: u128, exits: FlagsNeeded<'a>) -> Self {
        Self { live: ALL, hidden, unread: 0, instruction: (block.instructions().count() as u32).wrapping_sub(1), exits }
    }

    fn instruction_bit(&self) -> u128 {
        1_u128.checked_shl(self.instruction).unwrap_or(0)
    }

    /// Goes back from after `op` to before it, given the flags that are wanted of its result. Gives those that are
    /// wanted of its operands.
    #[inline]
    pub fn step_over(&mut self, block: &Block, op: &mut Op, demand: u16) -> [u16; 3] {
        let effects = op.effects();
        if effects.any(Effects::EXITS) {
            let after = if effects.any(Effects::ENDS) { 0 } else { self.live };
            self.live = after | op.target().map_or(ALL, |target| (self.exits)(target) as u16);
        } else if op.opcode == Opcode::Instruction {
            self.unread |= if self.live == 0 { self.instruction_bit() } else { 0 };
            self.instruction = self.instruction.wrapping_sub(1);
        } else if block.can_fault(op) && self.hidden & self.instruction_bit() == 0 {
            self.live = ALL;
        }
        let (words, wanted) = match (op.opcode, op.register()) {
            (Opcode::Get, Some(FLAGS)) => {
                self.live |= demand;
                return [0; 3];
            }
            (Opcode::Set, Some(FLAGS)) => (0..1, std::mem::take(&mut self.live)),
            (Opcode::Condition, _) => (0..1, op.condition().flags() as u16),
            (Opcode::Select, _) => (1..3, demand),
            _ => match replaced_flag(op) {
                Some(replaced) => (0..1, demand & !replaced as u16),
                None => return [ALL; 3],
            },
        };
        let mut demands = [ALL; 3];
        for word in words {
            (op.operands[word], demands[word]) = (source(block, op.operands[word], wanted), wanted);
        }
        demands
    }
}

/// The simplest word that agrees with `word` in the `wanted` flags.
fn source(block: &Block, mut word: Value, wanted: u16) -> Value {
    while let Some(op) = block.definition(word)
        && replaced_flag(op).is_some_and(|replaced| replaced as u16 & wanted == 0)
    {
        word = op.operands[0];
    }
    if wanted == 0 { Value::ZERO } else { word }
}
