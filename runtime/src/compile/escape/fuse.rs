//! Joins runs of a function's instructions into one instruction each, and drops the values that nothing reads.
//!
//! The engines keep every register exact at each instruction that can fault, so the scratch values of unoptimized code
//! would all be computed. A joined instruction does its loads, then at most one instruction's stores, and only then sets
//! the registers that are still needed. A fault therefore finds the state before it, and it can run again.

use weft_translator::bytecode::{Block, Builder, Effects, Int, Op, Opcode, REGISTERS, Type, Value, Vector};
use weft_translator::cpu::{FLAGS, INT_REGISTERS};
use weft_translator::module::MAX_LENGTH;
use weft_translator::opt::Optimizer;

use super::Function;
use super::flow::{Exit, Graph, Node};
use crate::compile::convention::{Registers, members, set_of};

// These keep an instruction within a module's limits on ops and on values that are live at once.
/// The most ops that an instruction is made from, not counting those for registers.
const MAX_OPS: usize = 100;
/// The most registers that it may name.
const MAX_REGISTERS: u32 = 16;
/// How many of the latest results are used again by an equal op.
const REMEMBERED: usize = 20;

struct Fuser<'a> {
    graph: &'a Graph,
    /// What a callee may read, and what the caller may.
    visible: Registers,
    returned: Registers,
    spare: Registers,
    /// The stack pointer and the frame pointer, which an unwinder may read anywhere.
    bases: Registers,
    /// By node, the registers that may be read from there on.
    live: Vec<Registers>,
}

/// The function's new instructions.
pub fn fuse(graph: &Graph, function: &Function<'_>, optimizer: &mut Optimizer) -> Vec<Block> {
    let (convention, spare) = (function.program.convention, set_of(function.program.abi.spare_registers.clone()));
    let bases = set_of([convention.stack_pointer, convention.frame_pointer]);
    // Assembly code may pass the flags to another function.
    let visible = set_of(0..REGISTERS) & !spare & !(Registers::from(function.keeps_bounds()) << FLAGS);
    let returned = visible & !convention.clobbered | function.result_registers() | function.saved_registers();
    let mut fuser = Fuser { graph, visible, returned, spare, bases, live: Vec::new() };
    fuser.live = graph.flow_backward(|index, after| {
        let at_exits = fuser.at_exits(index, after);
        graph.nodes[index].block.ops.iter().rev().fold(0, |live, op| match op.register() {
            Some(register) if op.is_set() => live & !(1 << register),
            Some(register) => live | 1 << register,
            None if op.effects().any(Effects::EXITS) => live | at_exits,
            None => live,
        })
    });
    let (mut blocks, mut is_taken) = (Vec::new(), vec![false; graph.nodes.len()]);
    for first in 0..graph.nodes.len() {
        if !is_taken[first] {
            let run = fuser.run_from(first);
            run.iter().for_each(|&index| is_taken[index] = true);
            let mut block = fuser.join(&run);
            optimizer.optimize(&mut block);
            blocks.push(block);
        }
    }
    blocks
}

fn has_effect(op: &Op) -> bool {
    op.effects().any(Effects::STORES.and(Effects::WRITES)) && !op.is_set() && op.opcode != Opcode::Instruction
}

fn size(node: &Node) -> usize {
    let is_work =
        |op: &&Op| op.register().is_none() && !matches!(op.opcode, Opcode::Nop | Opcode::Instruction | Opcode::Jump);
    node.block.ops.iter().filter(is_work).count()
}

fn named_by(node: &Node) -> Registers {
    set_of(node.block.ops.iter().filter_map(Op::register))
}

fn written_by(node: &Node) -> Registers {
    set_of(node.block.ops.iter().filter(|op| op.is_set()).filter_map(Op::register))
}

/// Whether `node` can fault once it has had an effect. What came before it must not run again then.
fn faults_late(node: &Node) -> bool {
    let mut ops = node.block.ops.iter().skip_while(|op| !has_effect(op) && !op.effects().any(Effects::EXITS));
    ops.next().is_some() && ops.any(|op| node.block.can_fault(op))
}

impl Fuser<'_> {
    /// The registers that may be read after a node, given those that its successors may read.
    fn at_exits(&self, index: usize, after: Registers) -> Registers {
        let outside = match self.graph.nodes[index].exit {
            Exit::None => 0,
            Exit::Return => self.returned,
            Exit::Call(_) | Exit::Tail(_) => self.visible,
        };
        after | outside | self.bases
    }

    /// The nodes that make one instruction with `first`.
    fn run_from(&self, first: usize) -> Vec<usize> {
        let (nodes, mut run, mut written, mut named, mut ops) = (&self.graph.nodes, vec![first], 0, 0, 0);
        let mut last = &nodes[first];
        while let [index] = last.successors[..] {
            (written, named, ops) = (written | written_by(last), named | named_by(last), ops + size(last));
            let next = &nodes[index];
            let is_straight = last.falls_through() && next.predecessors.len() == 1 && !next.is_named && index > first;
            // The unwinder takes a fault to be at the start of the instruction.
            let may_land_elsewhere = next.landing_pad.is_some() || next.call_site != nodes[first].call_site;
            if !is_straight
                || ops + size(next) > MAX_OPS
                || (named | named_by(next)).count_ones() > MAX_REGISTERS
                || last.block.ops.iter().any(has_effect)
                || faults_late(next)
                || next.can_fault() && may_land_elsewhere
                || self.is_good_end(written & self.live[index] & !self.bases & !(1 << FLAGS), next)
            {
                break;
            }
            run.push(index);
            last = next;
        }
        run
    }

    /// Whether the `waiting` values are better set before `next`: at the end of a statement, or if the JIT would
    /// have to hold several across a fault, in the few registers that it has for that.
    fn is_good_end(&self, waiting: Registers, next: &Node) -> bool {
        let kept = waiting & !named_by(next);
        waiting != 0 && waiting & !self.spare == 0 || next.can_fault() && kept.count_ones() > 1
    }

    fn join(&self, run: &[usize]) -> Block {
        let (nodes, last) = (&self.graph.nodes, run[run.len() - 1]);
        let (first, needed) = (&nodes[run[0]].block, self.at_exits(last, self.graph.after(&self.live, last)));
        let mut block = Block::default();
        let builder = Builder::new(&mut block, first.start, first.float_rules);
        builder.instruction(first.start, (nodes[last].block.end - first.start).min(MAX_LENGTH as u64));
        let (mut contents, mut waiting, mut computed) = ([None; REGISTERS], 0, Vec::<(Op, Value)>::new());
        for &index in run {
            builder.append(&nodes[index].block, &mut Vec::new(), |b, op| match op.register() {
                Some(register) if op.is_set() => {
                    (contents[register], waiting) = (Some(op.operands[0]), waiting | 1 << register);
                    Some(Value::ZERO)
                }
                Some(register) => Some(*contents[register].get_or_insert_with(|| b.push(*op))),
                None if op.opcode == Opcode::Instruction || op.opcode == Opcode::Jump && index != last => {
                    Some(Value::ZERO)
                }
                None if op.effects().any(Effects::EXITS) => {
                    let values = members(std::mem::take(&mut waiting) & needed);
                    values.filter_map(|it| Some((it, contents[it]?))).for_each(|(it, value)| set(b, it, value));
                    None
                }
                None if op.effects() == Effects::PURE => {
                    let op = simplest(b, op);
                    let known = computed.iter().rev().take(REMEMBERED).find(|known| known.0 == op).map(|known| known.1);
                    known.or_else(|| Some(b.push(op)).inspect(|&value| computed.push((op, value))))
                }
                None => None,
            });
        }
        block
    }
}

fn set(builder: &Builder<'_>, register: usize, value: Value) {
    match register.checked_sub(INT_REGISTERS) {
        Some(vector) => builder.set_vector(vector, Vector(value)),
        None => builder.set(register, Int(value)),
    }
}

/// `op`, or the shift that it stands for, which the optimizer can move into an address.
fn simplest(builder: &Builder<'_>, op: &Op) -> Op {
    match op.has_address().then(|| op.address()) {
        Some(address) if address.base == Int::ZERO && address.offset == 0 && !address.wrap32 => {
            let operands = [address.index.0, builder.int(address.shift.into()).0, Value::ZERO];
            Op { ty: Type::I64, operands, ..Op::new(Opcode::ShiftLeft) }
        }
        _ => *op,
    }
}
