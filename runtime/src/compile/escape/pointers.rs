//! Follows the addresses of a function's frame and allocations through its registers and variables, and finds where
//! each is accessed and where it is lost from sight.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use weft_translator::bytecode::meaning::evaluate;
use weft_translator::bytecode::{Block, Effects, Op, Opcode, Type};

use super::callee::may_use;
use super::flow::{Exit, Graph, Node};
use super::frame::Frame;
use super::value::{Known, Targets};
use super::{Function, Obstacle};
use crate::compile::convention::{GENERAL_REGISTERS, Registers, members};
use crate::compile::unwind::row_at;

const POINTER_SIZE: i64 = 8;

/// A load or a store at a known place in the frame.
#[derive(Clone)]
pub struct Access {
    /// The index of the op.
    pub op: usize,
    pub place: Range<i64>,
    pub is_store: bool,
    /// Whether a register would do as well.
    pub is_plain: bool,
}

/// Why what a pointer points to must be in memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    /// The call at this node may take it.
    Passed(usize),
    Stored,
    Returned,
    Computed,
    /// It is accessed through a pointer that is not known exactly, though that stays within the function.
    Indexed,
}

/// A call of `malloc`.
#[derive(Clone)]
pub struct Allocation {
    pub node: usize,
    pub size: Option<u64>,
    pub escape: Option<Cause>,
    /// The nodes that free it.
    pub frees: Vec<usize>,
}

#[derive(Default)]
pub struct Findings {
    pub exposures: Vec<(Targets, Cause)>,
    pub allocations: Vec<Allocation>,
    /// The offsets at which a variable has held a pointer that was followed.
    pub holders: Vec<i64>,
}

#[derive(Clone, PartialEq)]
struct State {
    registers: [Known; GENERAL_REGISTERS],
    /// The pointers in variables, by offset.
    variables: BTreeMap<i64, Known>,
}

impl State {
    /// Makes this hold for `other` too, and returns whether it has changed.
    fn include(&mut self, other: &Self) -> bool {
        let old = self.clone();
        self.registers.iter_mut().zip(other.registers).for_each(|(own, other)| *own = own.or(other));
        for offset in old.variables.keys().chain(other.variables.keys()) {
            let [own, other] = [&old, other].map(|it| it.variables.get(offset).copied().unwrap_or(Known::Nothing));
            self.variables.insert(*offset, own.or(other));
        }
        *self != old
    }

    fn forget(&mut self, registers: Registers) {
        members(registers).for_each(|register| self.registers[register] = Known::Nothing);
    }
}

struct Walker<'a> {
    function: &'a Function<'a>,
    frame: &'a Frame<'a>,
    /// The registers that a callee is not meant to read: those that this function saves, and so is free to use.
    private: Registers,
    findings: Findings,
    /// Of the current instruction.
    values: Vec<Known>,
    accesses: Vec<Access>,
}

/// Analyses the function, and fills in each node's `stack` and `accesses`.
pub fn follow(function: &Function<'_>, frame: &Frame<'_>, graph: &mut Graph) -> Result<Findings, Obstacle> {
    let convention = function.program.convention;
    let private = function.saved_registers() | 1 << convention.stack_pointer;
    let calls_malloc = |node: &usize| graph.nodes[*node].exit == Exit::Call(function.allocator.map(|it| it.malloc));
    let sites = (0..graph.nodes.len()).filter(|node| function.allocator.is_some() && calls_malloc(node));
    let allocations = sites.map(|node| Allocation { node, size: None, escape: None, frees: Vec::new() });
    let blank = || Findings { allocations: allocations.clone().take(u64::BITS as usize).collect(), ..<_>::default() };
    let mut walker = Walker { function, frame, private, findings: blank(), values: Vec::new(), accesses: Vec::new() };

    let mut entry = State { registers: [Known::Nothing; GENERAL_REGISTERS], variables: BTreeMap::new() };
    entry.registers[convention.stack_pointer] = Known::base(-convention.pushed_by_call);
    let (mut states, mut pending) = (BTreeMap::from([(0, entry)]), BTreeSet::from([0]));
    while let Some(first) = pending.pop_first() {
        let arrive = |next: usize, state: &State, states: &mut BTreeMap<usize, State>| match states.get_mut(&next) {
            Some(known) => known.include(state),
            None => states.insert(next, state.clone()).is_none(),
        };
        let state = states[&first].clone();
        let edge = |next, state: &State| pending.extend(arrive(next, state, &mut states).then_some(next));
        walker.walk(graph, first, state, edge, |_, _, _| {})?;
    }

    // Only what is found from the final states counts.
    walker.findings = blank();
    let mut visits = Vec::new();
    for (first, state) in states {
        walker.walk(graph, first, state, |_, _| {}, |index, stack, accesses| visits.push((index, stack, accesses)))?;
    }
    for (index, stack, accesses) in visits {
        (graph.nodes[index].stack, graph.nodes[index].accesses) = (stack, accesses);
    }
    Ok(walker.findings)
}

impl Walker<'_> {
    /// Goes through the straight line of nodes from `index`. It gives `edge` the state at each way out, and `visit` each
    /// node's stack pointer and accesses.
    fn walk(
        &mut self,
        graph: &Graph,
        mut index: usize,
        mut state: State,
        mut edge: impl FnMut(usize, &State),
        mut visit: impl FnMut(usize, i64, Vec<Access>),
    ) -> Result<(), Obstacle> {
        let convention = self.function.program.convention;
        loop {
            let node = &graph.nodes[index];
            let stack = state.registers[convention.stack_pointer].exact_offset().ok_or(Obstacle::DynamicFrame)?;
            if let Some(pad) = node.landing_pad {
                let mut unwound = state.clone();
                unwound.forget(convention.clobbered);
                edge(pad, &unwound);
            }
            self.values.clear();
            for (number, op) in node.block.ops.iter().enumerate() {
                let value = self.step(&node.block, number, op, &mut state);
                self.values.push(value);
                // The ops after a side exit do not run on its path.
                if op.opcode == Opcode::ExitIfCompare && number + 2 < node.block.ops.len() {
                    node.successors.iter().for_each(|&next| edge(next, &state));
                }
            }
            self.leave(index, node, stack, &mut state)?;
            visit(index, stack, std::mem::take(&mut self.accesses));
            match node.successors[..] {
                [next] if node.falls_through() && next != 0 && graph.nodes[next].predecessors.len() == 1 => {
                    index = next
                }
                _ => break node.successors.iter().for_each(|&next| edge(next, &state)),
            }
        }
        Ok(())
    }

    fn expose(&mut self, value: Known, cause: Cause) {
        let targets = value.targets();
        for number in members(targets.allocations.into()) {
            self.findings.allocations[number].escape.get_or_insert(cause);
        }
        if targets.frame != Targets::NONE.frame {
            self.findings.exposures.push((targets, cause));
        }
    }

    fn sum(&mut self, a: Known, b: Known) -> Known {
        match (a.is_pointer(), b.is_pointer()) {
            (true, true) => self.lose([a, b]),
            (false, true) => b.plus(a.number()),
            _ => a.plus(b.number()),
        }
    }

    /// The result of an op that is not followed.
    fn lose(&mut self, operands: impl IntoIterator<Item = Known>) -> Known {
        operands.into_iter().for_each(|operand| self.expose(operand, Cause::Computed));
        Known::Nothing
    }

    fn address(&mut self, op: &Op, base: Known, index: Known) -> Known {
        let address = op.address();
        if address.wrap32 || address.shift != 0 && index.is_pointer() {
            return self.lose([base, index]);
        }
        let index = index.number().map_or(index, |number| Known::Number(number << address.shift));
        self.sum(base, index).plus(Some(op.immediate))
    }

    /// What is known of the result of `op`.
    fn step(&mut self, block: &Block, number: usize, op: &Op, state: &mut State) -> Known {
        use Opcode::*;
        if matches!(op.opcode, Nop | Instruction | Jump) {
            return Known::Nothing;
        }
        let [a, b, c] = op.operands.map(|operand| match operand.op_index() {
            Some(index) => self.values[index],
            None => block.int_constant(operand).map_or(Known::Nothing, Known::Number),
        });
        let (convention, is_wide) = (self.function.program.convention, op.ty == Type::I64);
        match op.opcode {
            Get => state.registers.get(op.immediate as usize).copied().unwrap_or(Known::Nothing),
            Set => {
                let register = op.immediate as usize;
                // Any other is a global variable.
                if (self.private | convention.clobbered) >> register & 1 == 0 {
                    self.expose(a, Cause::Stored);
                }
                let base = a.exact_offset().filter(|_| convention.is_base(register)).map(Known::base);
                state.registers.get_mut(register).into_iter().for_each(|it| *it = base.unwrap_or(a.held()));
                Known::Nothing
            }
            AddressOf => self.address(op, a, b),
            Load | LoadVector | Store | StoreVector => {
                let address = self.address(op, a, b);
                self.access(number, op, address, c, state)
            }
            Add if is_wide => self.sum(a, b),
            Sub if is_wide && !b.is_pointer() => a.plus(b.number().map(u64::wrapping_neg)),
            Select if is_wide => b.or(c),
            // What `sete al` leaves of an old pointer is not meant to be used, and the low byte is not a pointer.
            Deposit if !b.is_pointer() && a.is_pointer() => a.or(Known::Nothing),
            ZeroExtend | SignExtend | And | Or | Xor if matches!(a, Known::Mixed(_)) && is_of_bytes(op) => {
                self.lose([b])
            }
            Compare | ExitIfCompare | FlagsAdd | FlagsSub | FlagsLogic | Prefetch => {
                // Two objects from one call of `malloc` would compare equal in the frame.
                for value in [a, b].into_iter().filter(|value| matches!(value, Known::Mixed(_))) {
                    self.expose(value.outside_frame(), Cause::Indexed);
                }
                Known::Nothing
            }
            _ => match [a, b, c].map(Known::number) {
                [Some(a), Some(b), Some(c)] if op.effects() == Effects::PURE && is_of_integers(op) => {
                    let result = evaluate(op, [a, b, c].map(u128::from), block.float_rules, &mut 0);
                    result.map_or(Known::Nothing, |bits| Known::Number(bits as u64))
                }
                _ => self.lose([a, b, c]),
            },
        }
    }

    /// A load or a store of `stored`. It gives what is loaded.
    fn access(&mut self, number: usize, op: &Op, address: Known, stored: Known, state: &mut State) -> Known {
        let Some(offset) = address.exact_offset() else {
            if !matches!(address, Known::Allocation(_)) {
                self.expose(address, Cause::Indexed);
            }
            self.expose(stored, Cause::Stored);
            return Known::Nothing;
        };
        let (place, is_store) = (offset..offset + i64::from(op.ty.bytes()), op.effects().any(Effects::STORES));
        let is_whole = matches!(op.opcode, Opcode::Load | Opcode::Store) && op.ty == Type::I64;
        let touched = state.variables.range(offset - POINTER_SIZE + 1..place.end).map(|(&at, &held)| (at, held));
        let mut loaded = Known::Nothing;
        for (at, held) in touched.collect::<Vec<_>>() {
            if is_store && offset <= at && at + POINTER_SIZE <= place.end {
                state.variables.remove(&at);
            } else if is_whole && at == offset {
                loaded = held;
            } else {
                self.expose(held, Cause::Stored);
            }
        }
        if stored.is_pointer() && is_whole && self.frame.is_private(&place) {
            state.variables.insert(offset, stored.held());
            self.findings.holders.push(offset);
        } else {
            self.expose(stored, Cause::Stored);
        }
        self.accesses.push(Access { op: number, place, is_store, is_plain: !op.address().ordered });
        loaded
    }

    /// Accounts for a call or a return at the end of `node`, before which the stack pointer was at `stack`.
    fn leave(&mut self, index: usize, node: &Node, stack: i64, state: &mut State) -> Result<(), Obstacle> {
        let (function, convention) = (self.function, self.function.program.convention);
        let (top, first_argument) =
            (state.registers[convention.stack_pointer], state.registers[convention.arguments[0]]);
        let callee = match node.exit {
            Exit::None => return Ok(()),
            Exit::Return if top.exact_offset() != Some(0) => return Err(Obstacle::Unusual),
            Exit::Return => {
                // The frame is gone, and so any address in it is of no use.
                for value in members(function.result_registers()).map(|register| state.registers[register]) {
                    self.expose(value.outside_frame(), Cause::Returned);
                }
                return Ok(());
            }
            Exit::Tail(_) if stack != -convention.pushed_by_call => return Err(Obstacle::Parts),
            Exit::Tail(_) => {
                members(convention.clobbered).for_each(|it| self.expose(state.registers[it], Cause::Passed(index)));
                return Ok(());
            }
            Exit::Call(callee) => callee,
        };
        let (base, distance) = row_at(&function.rows, node.address()).frame;
        if convention.dwarf_register(base) == convention.stack_pointer && stack != -distance {
            return Err(Obstacle::Unusual);
        }
        self.accesses.iter_mut().for_each(|access| access.is_plain &= !access.is_store);
        let allocation = self.findings.allocations.iter().position(|allocation| allocation.node == index);
        let is_free = function.allocator.is_some_and(|allocator| Some(allocator.free) == callee);
        match (allocation, first_argument) {
            (Some(number), size) => {
                self.findings.allocations[number].size = size.number();
                // The frame has room for one object, so a pointer to an earlier one must not be used again.
                let values = state.registers.iter_mut().chain(state.variables.values_mut());
                values.filter(|it| **it == Known::Allocation(number)).for_each(|it| *it = it.or(Known::Nothing));
            }
            (_, Known::Allocation(number)) if is_free => self.findings.allocations[number].frees.push(index),
            (_, pointer) if is_free => self.expose(pointer, Cause::Passed(index)),
            _ => {
                for register in members(convention.clobbered).filter(|&it| state.registers[it].is_pointer()) {
                    // An optimizer may pass a value in any register.
                    if !self.frame.keeps_bounds || may_use(function.program, callee, register) {
                        self.expose(state.registers[register], Cause::Passed(index));
                    }
                }
            }
        }
        if allocation.is_some() {
            self.lose([first_argument]);
        }
        state.forget(convention.clobbered);
        state.registers[convention.results[0]] = allocation.map_or(Known::Nothing, Known::Allocation);
        state.registers[convention.stack_pointer] = Known::base(stack);
        Ok(())
    }
}

/// Whether `op` reads only the low byte of its first operand.
fn is_of_bytes(op: &Op) -> bool {
    if op.opcode == Opcode::SignExtend { op.modifier == Type::I8 as u8 } else { op.ty == Type::I8 }
}

fn is_of_integers(op: &Op) -> bool {
    use weft_translator::bytecode::Class;
    let row = op.opcode.row();
    row.result == Some(Class::Int) && !row.operands.contains(&Some(Class::Vector))
}
