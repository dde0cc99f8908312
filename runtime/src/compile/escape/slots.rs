//! Keeps the stack slots that do not escape in spare registers.
//!
//! Every function uses the same registers, so no value stays in one across a call. A slot that has changed is written to
//! its own place before the call if anything may read it later, and loaded again after it. That serves recursion,
//! and shows a callee the memory that it would have seen. A signal's frame saves the registers.

use std::cmp::Reverse;
use std::ops::Range;

use weft_translator::bytecode::{Address, Builder, Int, Op, Opcode, Type, Value, Vector};

use super::flow::{Exit, Graph, Node};
use super::frame::{Frame, overlap};
use super::pointers::Access;
use crate::compile::convention::{Convention, members};
use crate::compile::program::Program;

/// A set of the slots that are candidates.
type Set = u128;

/// Code that may be optimized is rewritten only if one in this many of its instructions would gain. Its slots are mostly
/// spills for which the host has no register either, and rewritten code takes longer to load.
const WORTHWHILE_SHARE: i64 = 4;

/// What becomes of a slot.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Register(usize),
    Pinned,
    Argument,
    Volatile,
    /// It is accessed in a way that no one register could serve.
    Wide,
    /// The unwinder or a landing pad reads it.
    Unwinder,
    /// It has no name, and may hold something from before the function's entry.
    Inherited,
    /// Calls would save and restore it more often than it is used.
    Costly,
    /// The function spends too little of its time on such slots.
    Marginal,
    /// Busier slots have taken the registers.
    Crowded,
}

/// Some bytes of the frame that no access lies partly in.
pub struct Slot {
    pub place: Range<i64>,
    pub verdict: Verdict,
    is_named: bool,
    /// The weight of its accesses, and then what a register would save.
    gain: i64,
}

impl Slot {
    fn ty(&self) -> Type {
        Type::of_bytes((self.place.end - self.place.start) as usize)
    }
}

/// What one node does with the candidates.
#[derive(Clone, Copy, Default)]
struct Uses {
    reads: Set,
    writes: Set,
    /// Those that it writes the whole of.
    kills: Set,
    /// Whether the registers are lost by the time of its successors, or of some.
    saves: bool,
    /// Those that it must write to memory first.
    saved: Set,
}

/// Decides on every slot, and rewrites the accesses to those that get a register.
pub fn promote(graph: &mut Graph, frame: &Frame<'_>, program: &Program<'_>) -> Vec<Slot> {
    let convention = program.convention;
    let mut slots = divide(graph, frame, convention);
    let mut candidates: Vec<_> = slots.iter_mut().filter(|slot| slot.verdict == Verdict::Crowded).collect();
    candidates.sort_by_key(|slot| Reverse(slot.gain));
    candidates.truncate(Set::BITS as usize);
    candidates.sort_by_key(|slot| slot.place.start);
    let (gain, whole) =
        (candidates.iter().map(|slot| slot.gain).sum::<i64>(), graph.nodes.iter().map(|node| node.weight));
    if !frame.keeps_bounds && gain * WORTHWHILE_SHARE < whole.sum() {
        candidates.iter_mut().for_each(|slot| slot.verdict = Verdict::Marginal);
    } else if !candidates.is_empty() {
        let mut plan = Plan::new(graph, candidates);
        plan.assign(graph, program.abi.spare_registers.clone());
        plan.rewrite(graph, convention);
    }
    slots
}

/// The slots in order. Those that could have a register are `Crowded` so far.
fn divide(graph: &Graph, frame: &Frame<'_>, convention: &Convention) -> Vec<Slot> {
    let accesses = graph.nodes.iter().flat_map(|node| node.accesses.iter().map(|access| (access, node.weight)));
    let mut accesses: Vec<_> = accesses.collect();
    accesses.sort_by_key(|(access, _)| access.place.start);
    let mut slots = Vec::<Slot>::new();
    for (access, weight) in accesses {
        if slots.last().is_none_or(|slot| slot.place.end <= access.place.start) {
            slots.push(Slot { place: access.place.clone(), verdict: Verdict::Crowded, is_named: false, gain: 0 });
        }
        let Some(slot) = slots.last_mut() else { continue };
        (slot.place.end, slot.gain) = (slot.place.end.max(access.place.end), slot.gain + weight);
        slot.verdict = if access.is_plain { slot.verdict } else { Verdict::Wide };
    }
    for slot in &mut slots {
        let place = &slot.place;
        slot.is_named = frame.is_named(place);
        slot.verdict = match () {
            () if frame.saved.iter().any(|saved| overlap(saved, place)) => Verdict::Unwinder,
            () if frame.is_pinned(place) => Verdict::Pinned,
            () if place.end > -convention.pushed_by_call => Verdict::Argument,
            () if frame.overlapping(place).any(|(variable, _)| variable.shape.is_volatile) => Verdict::Volatile,
            () if slot.ty() == Type::V128 => Verdict::Wide,
            () => slot.verdict,
        };
    }
    slots
}

struct Plan<'a> {
    /// In order.
    slots: Vec<&'a mut Slot>,
    /// By node.
    uses: Vec<Uses>,
    /// By node, the slots that must be in registers before it. A return site loads them first.
    needed: Vec<Set>,
}

impl<'a> Plan<'a> {
    fn new(graph: &Graph, slots: Vec<&'a mut Slot>) -> Self {
        let mut plan = Self { slots, uses: Vec::new(), needed: Vec::new() };
        let mut uses: Vec<_> = graph.nodes.iter().map(|node| plan.uses_of(graph, node)).collect();
        let unnamed = (plan.slots.iter().zip(0..)).fold(0, |set, (slot, bit)| set | Set::from(!slot.is_named) << bit);
        let read_by_callee = |index: usize| match graph.nodes[index].exit {
            Exit::Call(_) | Exit::Tail(_) => unnamed,
            Exit::None | Exit::Return => 0,
        };
        let read = |index: usize, after: Set| uses[index].reads | after & !uses[index].kills;
        let inherited = graph.flow_backward(read)[0] & unnamed;
        let live = graph.flow_backward(|index, after| read(index, after | read_by_callee(index)));
        let at_pads = graph.nodes.iter().filter_map(|node| node.landing_pad).fold(0, |set, pad| set | live[pad]);
        members(inherited).for_each(|bit| plan.slots[bit].verdict = Verdict::Inherited);
        members(at_pads).for_each(|bit| plan.slots[bit].verdict = Verdict::Unwinder);

        let changed =
            graph.flow_forward(|index, before| if uses[index].saves { 0 } else { before | uses[index].writes });
        for (index, uses) in uses.iter_mut().enumerate().filter(|(_, uses)| uses.saves) {
            uses.saved = changed[index] & (graph.after(&live, index) | read_by_callee(index));
        }
        let needed = |index: usize, after: Set| uses[index].saved | uses[index].reads | after & !uses[index].kills;
        let on_edges = graph
            .flow_backward(|index, after| if graph.nodes[index].is_return_site { 0 } else { needed(index, after) });
        plan.needed = (0..uses.len()).map(|index| needed(index, graph.after(&on_edges, index))).collect();
        plan.uses = uses;
        plan
    }

    /// The number of the candidate that `access` is to.
    fn find(&self, access: &Access) -> Option<usize> {
        let number = self.slots.partition_point(|slot| slot.place.end <= access.place.start);
        self.slots.get(number).is_some_and(|slot| overlap(&slot.place, &access.place)).then_some(number)
    }

    fn uses_of(&self, graph: &Graph, node: &Node) -> Uses {
        let saves = matches!(node.exit, Exit::Call(_) | Exit::Tail(_))
            || node.successors.iter().any(|&next| graph.nodes[next].is_return_site);
        let mut uses = Uses { saves, ..Uses::default() };
        for (access, number) in node.accesses.iter().filter_map(|access| Some((access, self.find(access)?))) {
            let is_replaced = access.is_store && access.place == self.slots[number].place;
            uses.reads |= Set::from(!is_replaced) << number;
            uses.writes |= Set::from(access.is_store) << number;
            uses.kills |= Set::from(is_replaced) << number;
        }
        uses
    }

    /// Gives registers to the slots that gain most. Those that are never needed together share one.
    fn assign(&mut self, graph: &Graph, spare: Range<usize>) {
        let mut conflicts = vec![0; self.slots.len()];
        for ((node, uses), &needed) in graph.nodes.iter().zip(&self.uses).zip(&self.needed) {
            members(needed).for_each(|bit| conflicts[bit] |= needed);
            let loaded = if node.is_return_site { needed } else { 0 };
            members(uses.saved).chain(members(loaded)).for_each(|bit| self.slots[bit].gain -= node.weight);
        }
        // What a node writes must not take the register of anything that it reads, or that another path needs.
        for (index, uses) in self.uses.iter().enumerate().filter(|(_, uses)| uses.writes != 0) {
            let after = graph.after(&self.needed, index);
            let together = after | if uses.writes.is_power_of_two() { 0 } else { uses.reads };
            members(together).for_each(|bit| conflicts[bit] |= together);
        }
        let mut order: Vec<_> =
            (0..self.slots.len()).filter(|&bit| self.slots[bit].verdict == Verdict::Crowded).collect();
        order.sort_by_key(|&bit| Reverse(self.slots[bit].gain));
        let mut holders: Vec<(usize, Set)> = spare.map(|register| (register, 0)).collect();
        for bit in order {
            let slot = &mut self.slots[bit];
            if slot.gain < i64::from(!slot.is_named) {
                slot.verdict = Verdict::Costly;
            } else if let Some((register, held)) = holders.iter_mut().find(|(_, held)| held & conflicts[bit] == 0) {
                (slot.verdict, *held) = (Verdict::Register(*register), *held | 1 << bit);
            }
        }
    }

    /// Those of `set` that have a register, with that.
    fn promoted(&self, set: Set) -> impl Iterator<Item = (&Slot, usize)> {
        members(set).filter_map(|bit| match self.slots[bit].verdict {
            Verdict::Register(register) => Some((&*self.slots[bit], register)),
            _ => None,
        })
    }

    fn rewrite(&self, graph: &mut Graph, convention: &Convention) {
        for index in 0..graph.nodes.len() {
            let needed_after = graph.after(&self.needed, index);
            let node = &mut graph.nodes[index];
            let accesses = std::mem::take(&mut node.accesses);
            if !accesses.is_empty() {
                node.rebuild(|builder, number, op| {
                    let access = accesses.iter().find(|access| access.op == number)?;
                    let bit = self.find(access)?;
                    let (slot, register) = self.promoted(1 << bit).next()?;
                    // The register may be another slot's by now.
                    let is_dead = access.is_store && needed_after >> bit & 1 == 0;
                    let position = 8 * (access.place.start - slot.place.start) as u32;
                    Some(if is_dead { Value::ZERO } else { in_register(builder, op, slot.ty(), position, register) })
                });
            }
            let (loaded, saved) = (if node.is_return_site { self.needed[index] } else { 0 }, self.uses[index].saved);
            if self.promoted(loaded | saved).next().is_some() {
                let stack = node.stack;
                node.prepend(|b| {
                    let home =
                        |slot: &Slot| Address::at(b.get(convention.stack_pointer)).plus(slot.place.start - stack);
                    self.promoted(loaded).for_each(|(slot, register)| b.set(register, b.load(slot.ty(), home(slot))));
                    self.promoted(saved).for_each(|(slot, register)| b.store(slot.ty(), home(slot), b.get(register)));
                });
            }
        }
    }
}

/// Does the load or store `op` on the bits from `position` of a slot of type `ty`. The bits of `register` above the
/// slot's mean nothing.
fn in_register(b: &Builder<'_>, op: &Op, ty: Type, position: u32, register: usize) -> Value {
    let field = || b.shift_right(Type::I64, b.get(register), position);
    let stored = match op.opcode {
        Opcode::Load => return b.zero_extend(op.ty, field()).0,
        Opcode::LoadVector => return b.vector_from_int(op.ty, field()).0,
        Opcode::Store => Int(op.operands[2]),
        _ => b.extract_lane(op.ty.int_lanes(), Vector(op.operands[2]), 0),
    };
    b.set(register, if op.ty == ty { stored } else { b.deposit(op.ty, b.get(register), stored, position) });
    Value::ZERO
}
