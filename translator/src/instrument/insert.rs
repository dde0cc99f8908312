//! Adds the ops for [`Probes`] to a block that has just been lifted.

use smallvec::SmallVec;

use super::call_out::Reason;
use super::tally::{self, Progress};
use super::{APPROACH, Approach, EDGE_MAP_SIZE, FUEL, Probes};
use crate::bytecode::Type::I64;
use crate::bytecode::{Block, Builder, Condition, Effects, Int, Op, Opcode, Value};
use crate::collections::HASH_MULTIPLIER;
use crate::{GuestAddress, Trap};

/// What is being added to a block.
pub(crate) struct Insertion<'a> {
    pub probes: &'a dyn Fn(GuestAddress) -> Probes,
    /// See [`GuestCode::tally`](crate::GuestCode::tally).
    pub tally: &'a dyn Fn(&[GuestAddress]) -> Option<u32>,
    /// Whether the block is a single step, whose observer the dispatcher has called.
    pub is_step: bool,
    /// See [`Guest::repeats_instructions`](crate::guest::Guest::repeats_instructions).
    pub has_repeats: bool,
    /// Whether the last op is the lifting loop's own jump, and no instruction's.
    pub is_cut: bool,
}

/// The guest instruction that is being copied.
#[derive(Clone, Copy, Default)]
struct Current {
    pc: GuestAddress,
    next: GuestAddress,
    probes: Probes,
    is_repeated: bool,
    /// Whether it ends a basic block.
    branches: bool,
}

fn instructions(ops: &[Op]) -> impl Iterator<Item = &[Op]> {
    ops.chunk_by(|_, next| next.opcode != Opcode::Instruction)
}

fn can_leave(ops: &[Op]) -> bool {
    ops.iter().any(|op| op.effects().any(Effects::EXITS))
}

/// How many instructions complete from the start of `ops` to their first exit, if none faults.
fn run_length(ops: &[Op]) -> u64 {
    let mut count = 0;
    for ops in instructions(ops) {
        let only_traps = ops.last().is_some_and(|last| {
            last.opcode == Opcode::Trap
                && last.immediate == ops[0].immediate
                && !Trap::from_number(last.modifier).is_request()
        });
        count += u64::from(!only_traps || can_leave(&ops[..ops.len() - 1]));
        if can_leave(ops) {
            break;
        }
    }
    count
}

/// AFL's number for a place in the code.
fn location(address: GuestAddress) -> u64 {
    address.0.wrapping_mul(HASH_MULTIPLIER) >> (64 - EDGE_MAP_SIZE.ilog2())
}

impl Insertion<'_> {
    /// Builds `block` from `lifted`.
    pub fn apply(&self, lifted: &Block, block: &mut Block, renamed: &mut Vec<Value>) {
        let own = &lifted.ops[..lifted.ops.len() - usize::from(self.is_cut)];
        let (mut index, mut current, mut is_paid) = (0, Current::default(), false);
        Builder::new(block, lifted.start, lifted.float_rules).append(lifted, renamed, |b, op| {
            index += 1;
            if op.opcode == Opcode::Instruction {
                let ops = instructions(&own[index - 1..]).next().unwrap_or_default();
                current = self.describe(ops);
                b.push(*op);
                if index == 1 && !self.is_step && current.probes.any(Probes::CALLS) {
                    b.call_out(Reason::BEFORE.0, 0, 0, 0_u128);
                }
                if !is_paid && current.probes.any(Probes::FUEL) {
                    spend(b, run_length(&own[index - 1..]));
                }
                if !is_paid && current.probes.any(Probes::TALLIES) {
                    self.count_run(b, &own[index - 1..]);
                }
                is_paid = !can_leave(ops);
                return Some(Value::ZERO);
            }
            if index > own.len() {
                if !current.branches && self.needs_approach(GuestAddress(op.immediate)) {
                    b.set(APPROACH, Approach::Sequence.mark(GuestAddress(op.immediate)));
                }
            } else if current.is_repeated && op.opcode == Opcode::ExitIfCompare {
                self.leave_repeated(b, op, current);
            } else if current.probes.any(Probes::EDGES) && op.effects().any(Effects::EXITS) {
                count_edge(b, op, current);
            }
            None
        });
    }

    fn describe(&self, ops: &[Op]) -> Current {
        let pc = GuestAddress(ops[0].immediate);
        let is_repeated = self.has_repeats
            && ops.iter().any(|op| op.opcode == Opcode::ExitIfCompare && op.target() == Some(pc))
            && ops.iter().any(|op| op.effects().any(Effects::FAULTS));
        let next = pc + ops[0].modifier.into();
        Current { pc, next, probes: (self.probes)(pc), is_repeated, branches: can_leave(ops) && !is_repeated }
    }

    /// Counts the instructions from the start of `ops` to their first exit, and notes that the thread is among them.
    fn count_run(&self, b: &Builder<'_>, ops: &[Op]) {
        let mut boundaries = SmallVec::<[_; 32]>::from_slice(&[GuestAddress(ops[0].immediate)]);
        for ops in instructions(ops) {
            boundaries.push(GuestAddress(ops[0].immediate) + ops[0].modifier.into());
            if can_leave(ops) {
                break;
            }
        }
        let slot = (self.tally)(&boundaries);
        slot.into_iter().for_each(|slot| b.tally(tally::offset(slot) as u64, 1));
        b.set(tally::RUN, slot.map_or(0, |slot| Progress { slot, is_counted: true }.pack()));
    }

    fn needs_approach(&self, target: GuestAddress) -> bool {
        self.is_step || (self.probes)(target).any(Probes::CALLS)
    }

    /// Goes before an exit of a string instruction, which is no branch.
    fn leave_repeated(&self, b: &Builder<'_>, exit: &Op, current: Current) {
        let (target, leaves) = (GuestAddress(exit.immediate), is_taken(b, exit));
        let approach = if target == current.pc { Approach::Repeat } else { Approach::Sequence };
        if approach == Approach::Repeat && current.probes.any(Probes::FUEL) {
            b.set(FUEL, b.add(I64, b.get(FUEL), leaves));
        }
        // The next turn counts the instruction again, as a run of its own.
        if approach == Approach::Repeat
            && current.probes.any(Probes::TALLIES)
            && let Some(slot) = (self.tally)(&[current.pc, current.next])
        {
            b.tally(tally::offset(slot) as u64, b.neg(I64, leaves));
        }
        if self.needs_approach(target) {
            b.set(APPROACH, b.select(I64, leaves, approach.mark(target), 0));
        }
    }
}

fn is_taken(b: &Builder<'_>, exit: &Op) -> Int {
    b.compare(exit.ty, exit.condition(), Int(exit.operands[0]), Int(exit.operands[1]))
}

/// Pays for a basic block ahead. The engines give back what a fault, or this guard, leaves unused.
fn spend(b: &Builder<'_>, count: u64) {
    if count > 0 {
        let left = b.sub(I64, b.get(FUEL), count);
        b.set(FUEL, left);
        b.guard(I64, Condition::Negative, left, 0, count);
    }
}

/// Counts an edge where it starts, so that the map does not depend on where translated blocks end.
fn count_edge(b: &Builder<'_>, exit: &Op, current: Current) {
    let from = location(current.pc) >> 1;
    let edge = |target| from ^ location(target);
    let index = match (exit.opcode, exit.target()) {
        (Opcode::ExitIfCompare, Some(target)) => b.select(I64, is_taken(b, exit), edge(target), edge(current.next)),
        (_, Some(target)) => b.int(edge(target)),
        (Opcode::JumpIndirect | Opcode::CallIndirect | Opcode::Return, _) => {
            let mixed = b.mul(I64, Int(exit.operands[0]), HASH_MULTIPLIER);
            b.xor(I64, b.shift_right(I64, mixed, 64 - EDGE_MAP_SIZE.ilog2()), from)
        }
        _ => return,
    };
    b.count_edge(index);
}

/// Makes `block` the one for an address with [`Probes::FUNCTION`].
pub(crate) fn host_function(block: &mut Block, pc: GuestAddress, float_rules: crate::bytecode::FloatRules) {
    let b = Builder::new(block, pc, float_rules);
    b.instruction(pc, 0);
    b.host_function();
}

/// Follows the ops of a block, to know how much of the fuel that was paid ahead a fault must give back.
#[derive(Clone, Copy, Default)]
pub(crate) struct Unspent(pub u8);

impl Unspent {
    /// Takes in the next op.
    #[inline]
    pub fn step(&mut self, op: &Op) {
        match op.opcode {
            Opcode::Instruction => self.0 = self.0.saturating_sub(1),
            Opcode::Guard if op.immediate != 0 => self.0 = op.immediate as u8,
            _ => {}
        }
    }
}
