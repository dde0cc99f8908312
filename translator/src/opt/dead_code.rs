//! The backward sweep: keeps the ops that have an effect which can be seen, and the ops that those use.

use super::dead_flags::{ALL, LiveFlags};
use super::dead_sets::Overwritten;
use super::{FlagsNeeded, Passes};
use crate::bytecode::{Block, Op};
use crate::cpu::FLAGS;

pub(super) struct Sweep<'a> {
    passes: Passes,
    pub flags: LiveFlags<'a>,
    overwritten: Overwritten,
    demand: &'a mut [u16],
}

impl<'a> Sweep<'a> {
    pub fn new(passes: Passes, hidden: u128, exits: FlagsNeeded<'a>, demand: &'a mut Vec<u16>, block: &Block) -> Self {
        demand.clear();
        demand.resize(block.ops.len(), if passes.contains(Passes::DEAD_CODE) { 0 } else { ALL });
        Self { passes, flags: LiveFlags::new(block, hidden, exits), overwritten: Overwritten::default(), demand }
    }

    /// What the op at `index` becomes, unless it goes. The ops after it have been visited.
    #[inline(always)]
    pub fn visit(&mut self, block: &Block, index: usize) -> Option<Op> {
        let (mut op, demand) = (block.ops[index], self.demand[index]);
        let register = op.register();
        let is_dead = match register.filter(|_| op.is_set()) {
            Some(FLAGS) => self.passes.contains(Passes::DEAD_FLAGS) && self.flags.live == 0,
            Some(register) => self.passes.contains(Passes::DEAD_SETS) && self.overwritten.contains(register),
            None => demand == 0 && op.effects().is_removable(),
        };
        if is_dead {
            return None;
        }
        self.overwritten.step_over(block, &op);
        let wanted = if self.passes.contains(Passes::DEAD_FLAGS) && register.is_none_or(|register| register == FLAGS) {
            self.flags.step_over(block, &mut op, demand)
        } else {
            [ALL; 3]
        };
        for (operand, wanted) in op.operands.into_iter().zip(wanted) {
            if let Some(definition) = operand.op_index() {
                self.demand[definition] |= wanted;
            }
        }
        Some(op)
    }
}
