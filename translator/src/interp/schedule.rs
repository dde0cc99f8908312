//! Orders a block's ops so that results can go straight into guest registers, and finds how long each value lives.
//!
//! A result can be written to the register that a later `set` gives it only if nothing can fault in between, and if the
//! register's old value is no longer needed. So within an instruction, pure ops sink below accesses, and the note of
//! the flags, which reads the old values, rises above the other `set`s.

use super::frame::Recipe;
use crate::bytecode::{Block, Effects, Op, Opcode, REGISTERS, Value};
use crate::cpu::FLAGS;

/// An op of the block, and what is known of it and of its result. Times are positions in [`Schedule::order`].
#[derive(Clone, Copy)]
pub(super) struct Node {
    /// A `set` of the flags with a recipe has the flags op's operands in place of its own.
    pub op: Op,
    /// On a `set` of the flags or a conditional exit: the flags that it notes.
    pub recipe: Recipe,
    pub last_use: u32,
    /// The register that the result can go straight to, and the time of the `set` that says so.
    pub home: Option<(u8, u32)>,
    is_needed: bool,
    time: Option<u32>,
}

#[derive(Default)]
pub(super) struct Schedule {
    pub nodes: Vec<Node>,
    /// Indices into `nodes`.
    pub order: Vec<u32>,
}

impl Schedule {
    pub fn plan(&mut self, block: &Block) {
        self.nodes.clear();
        self.order.clear();
        let node = |&op| Node { op, recipe: Recipe::NONE, last_use: 0, home: None, is_needed: false, time: None };
        self.nodes.extend(block.ops.iter().map(node));
        self.mark_needed(block);
        self.sort();
        self.find_homes(block);
    }

    /// Finds the ops that need cells, going backward. On the way, `set`s of the flags become notes.
    fn mark_needed(&mut self, block: &Block) {
        // The conditional exit that is the next op to see the flags.
        let mut exit: Option<usize> = None;
        for index in (0..self.nodes.len()).rev() {
            let op = self.nodes[index].op;
            if op.register() == Some(FLAGS) {
                if op.is_set()
                    && let Some(flags) = block.definition(op.operands[0])
                {
                    self.note_flags(index, flags, exit);
                }
                exit = None;
            } else if block.is_barrier(&op) {
                exit = (op.opcode == Opcode::ExitIfCompare).then_some(index);
            }
            let node = &mut self.nodes[index];
            node.is_needed |= !node.op.effects().is_removable();
            if node.is_needed {
                for operand in node.op.operands.into_iter().filter_map(Value::op_index) {
                    self.nodes[operand].is_needed = true;
                }
            }
        }
    }

    fn note_flags(&mut self, set: usize, flags: &Op, exit: Option<usize>) {
        let Some(recipe) = Recipe::of(flags) else { return };
        let compares_the_same = |exit: &Op| recipe == Recipe::subtraction(exit.ty) && exit.operands == flags.operands;
        match exit
            .filter(|&exit| compares_the_same(&self.nodes[exit].op) && super::compile::can_branch(&self.nodes[exit].op))
        {
            Some(exit) => (self.nodes[exit].recipe, self.nodes[set].op) = (recipe, Op::NOP),
            None => (self.nodes[set].recipe, self.nodes[set].op.operands) = (recipe, flags.operands),
        }
    }

    fn sort(&mut self) {
        let mut waiting = 0;
        for index in 0..self.nodes.len() {
            let op = self.nodes[index].op;
            if op.effects() == Effects::PURE {
                continue;
            }
            if op.is_set() {
                let is_passable =
                    |&later: &usize| self.nodes[later].op.is_set() || self.nodes[later].op.effects() == Effects::PURE;
                let mut run = (index..self.nodes.len()).take_while(is_passable);
                if let Some(flags) = run.find(|&later| self.nodes[later].op.register() == Some(FLAGS)) {
                    self.place(flags);
                }
            }
            if op.is_set() || op.opcode == Opcode::Instruction {
                (waiting..index).for_each(|earlier| self.place(earlier));
                waiting = index;
            }
            self.place(index);
        }
    }

    /// Gives an op its time, after any pure ops that it needs.
    fn place(&mut self, index: usize) {
        let Node { op, is_needed: true, time: None, .. } = self.nodes[index] else { return };
        let operands = op.operands.into_iter().filter_map(Value::op_index);
        operands.clone().for_each(|operand| self.place(operand));
        let time = self.order.len() as u32;
        operands.for_each(|operand| self.nodes[operand].last_use = time);
        (self.nodes[index].time, self.nodes[index].last_use) = (Some(time), time);
        self.order.push(index as u32);
    }

    fn find_homes(&mut self, block: &Block) {
        let (mut last_barrier, mut last_touched) = (None, [None; REGISTERS]);
        for (time, &index) in (0..).zip(&self.order) {
            let op = self.nodes[index as usize].op;
            let Some(register) = op.register() else {
                last_barrier = if block.is_barrier(&op) { Some(time) } else { last_barrier };
                continue;
            };
            if op.is_set()
                && register != FLAGS
                && let Some(value) = op.operands[0].op_index()
            {
                let node = &mut self.nodes[value];
                if node.time >= last_barrier && node.time > last_touched[register] {
                    node.home.get_or_insert((register as u8, time));
                }
            }
            last_touched[register] = Some(time);
        }
    }
}
