//! Moves small allocations that do not escape to the frame.
//!
//! The machine code has fixed the frame's layout, so the room is made above it: the first instruction moves the stack
//! pointer down, with the return address if that is on the stack, and each way out moves it back.

use std::collections::BTreeSet;

use weft_translator::bytecode::{Address, Builder, Effects, Op, Type};

use super::Function;
use super::flow::{Exit, Graph, Node};
use super::frame::Frame;
use super::pointers::{Allocation, Cause, Findings};
use crate::compile::convention::Convention;
use crate::compile::program::{Program, Use};

/// The most bytes that one function moves to its frame.
pub const LIMIT: u64 = 256;
/// That of the stack, and of what `malloc` gives.
const ALIGNMENT: u64 = 16;

/// The addresses of the C library's `malloc` and `free`.
#[derive(Clone, Copy)]
pub struct Allocator {
    pub malloc: u64,
    pub free: u64,
}

impl Allocator {
    /// Finds glibc's or musl's. A program's own may do more than allocate.
    pub fn find(program: &Program<'_>) -> Option<Self> {
        let address = |name| program.symbols.iter().find(|symbol| symbol.name == name).map(|symbol| symbol.address);
        let (malloc, free) = (address("malloc")?, address("free").unwrap_or(0));
        let is_standard = program.names_at(malloc).any(|name| matches!(name, "__libc_malloc" | "default_malloc"));
        is_standard.then_some(Self { malloc, free })
    }
}

/// What becomes of an allocation.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    /// It is at this offset in the frame.
    Moved(i64),
    Escapes(Cause),
    UnknownSize,
    Large,
    /// A deep recursion could run out of stack.
    Recursive,
    /// The function has arguments on the stack, or something else that ties its frame to its caller's.
    FixedFrame,
}

/// The verdict on each allocation, and the bytes by which the frame must grow.
pub fn decide(
    function: &Function<'_>,
    graph: &Graph,
    frame: &Frame<'_>,
    findings: &Findings,
    may_grow: bool,
) -> (Vec<Verdict>, i64) {
    let (mut used, mut objection) = (0, None);
    let verdicts = findings.allocations.iter().map(|allocation| match (allocation.escape, allocation.size) {
        (Some(cause), _) => Verdict::Escapes(cause),
        (_, None) => Verdict::UnknownSize,
        (_, Some(size)) if size > LIMIT - used || used == LIMIT => Verdict::Large,
        (_, Some(size)) => {
            let objection = *objection.get_or_insert_with(|| match () {
                () if is_recursive(function) => Some(Verdict::Recursive),
                () => (!may_grow || !can_grow(graph, frame, findings)).then_some(Verdict::FixedFrame),
            });
            objection.unwrap_or_else(|| {
                let end = used + size.max(1).next_multiple_of(ALIGNMENT);
                Verdict::Moved(std::mem::replace(&mut used, end) as i64)
            })
        }
    });
    let verdicts = verdicts.collect();
    let pushed = if used == 0 { 0 } else { function.program.convention.pushed_by_call as u64 };
    (verdicts, (used + pushed).next_multiple_of(ALIGNMENT) as i64)
}

/// Whether direct calls lead from the function back to it.
fn is_recursive(function: &Function<'_>) -> bool {
    let own = function.entry.code.start;
    let (mut pending, mut seen) = (vec![own], BTreeSet::new());
    while let Some(callee) = pending.pop() {
        let calls = function.code.references_to(callee..callee + 1).iter().filter(|it| it.how == Use::Branch);
        let callers = calls.filter_map(|call| function.tables.entry_at(call.from)).map(|caller| caller.code.start);
        pending.extend(callers.filter(|&caller| seen.insert(caller)));
    }
    seen.contains(&own)
}

fn can_grow(graph: &Graph, frame: &Frame<'_>, findings: &Findings) -> bool {
    let has_arguments = !frame.keeps_bounds || frame.variables.iter().any(|variable| variable.place.end > 0);
    let exposes_arguments = findings
        .exposures
        .iter()
        .any(|(targets, _)| if targets.is_indexed { has_arguments } else { targets.frame.high >= 0 });
    let is_simple = |node: &Node| {
        let leaves_sometimes =
            matches!(node.exit, Exit::Tail(_)) && node.block.ops.iter().filter_map(Op::target).count() != 1;
        !leaves_sometimes && node.accesses.iter().all(|access| access.place.end <= 0)
    };
    let entry = &graph.nodes[0];
    !exposes_arguments && entry.predecessors.is_empty() && entry.exit == Exit::None && graph.nodes.iter().all(is_simple)
}

/// Replaces the calls of `malloc` and `free` for an allocation that is now at `offset`.
pub fn remove_calls(graph: &mut Graph, allocation: &Allocation, offset: i64, convention: &Convention) {
    for &index in allocation.frees.iter().chain([&allocation.node]) {
        let node = &mut graph.nodes[index];
        let (next, distance) = (node.block.end, offset - node.stack);
        node.block.ops.truncate(1);
        node.rebuild(|b, _, marker| {
            let marker = b.push(*marker);
            if index == allocation.node {
                b.set(convention.results[0], b.add(Type::I64, b.get(convention.stack_pointer), distance));
            }
            b.jump(next);
            Some(marker)
        });
        (node.exit, node.accesses) = (Exit::None, Vec::new());
        for next in node.successors.clone() {
            graph.nodes[next].is_return_site = false;
        }
    }
}

/// Puts `growth` bytes between the function's frame and its caller's.
pub fn grow_frame(graph: &mut Graph, growth: i64, convention: &Convention) {
    let top = convention.stack_pointer;
    let shift = |b: &Builder<'_>, bytes: i64| b.set(top, b.add(Type::I64, b.get(top), bytes));
    graph.nodes[0].prepend(|b| {
        if convention.pushed_by_call != 0 {
            b.store(Type::I64, Address::at(b.get(top)).plus(-growth), b.load(Type::I64, b.get(top)));
        }
        shift(b, -growth);
    });
    for node in graph.nodes.iter_mut().filter(|node| matches!(node.exit, Exit::Return | Exit::Tail(_))) {
        node.rebuild(|b, _, op| {
            if op.effects().any(Effects::ENDS) {
                shift(b, growth);
            }
            None
        });
    }
}
