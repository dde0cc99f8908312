//! Finds the basic blocks of a region by a depth-first walk that takes the busiest edge first, so that their order is
//! also the layout in which hot paths fall through.

use smallvec::SmallVec;

use super::inline::Inliner;
use super::profile::Profile;
use crate::GuestAddress;
use crate::bytecode::{Block, Op, Opcode};
use crate::cache::Cache;
use crate::engine::{Fetcher, FrontEnd};
use crate::guest::Limits;

/// A set of vertices.
pub(super) type Set = u128;
const MAX_VERTICES: usize = Set::BITS as usize;
const MAX_OPS: usize = 12_000;
/// The most instructions that a region copies from others. The shared tails of an interpreter's handlers get hot first,
/// and each handler gains from a copy: it saves the jumps between them, and has its own history for the next dispatch.
const MAX_COPIED: usize = 128;
/// A fault map holds the distance of each instruction from the entry in 32 bits.
const MAX_DISTANCE: u64 = 1 << 30;
/// The longest stub or function that is compiled into its callers.
const STUB_LIMITS: Limits = Limits { instructions: 6, ..Limits::BASIC };

#[derive(Clone, Copy, Debug)]
pub(super) struct Arc {
    pub target: GuestAddress,
    pub vertex: Option<usize>,
    pub count: f32,
}

#[derive(Default)]
pub(super) struct Vertex {
    pub block: Block,
    /// The stub that the block calls, if that only jumps through a pointer, as the entries of a linkage table do.
    pub stub: Block,
    pub has_stub: bool,
    pub runs: f32,
    /// The direct exits in order, with the return in place of a call.
    pub arcs: SmallVec<[Arc; 2]>,
    /// How often it leaves the region other than along an arc.
    pub departures: f32,
    pub predecessors: Set,
    pub incoming: u32,
    /// The vertices of the loop that it heads.
    pub body: Set,
}

#[derive(Default)]
pub(super) struct Graph {
    /// Only the first `length` are in use; the rest keep their buffers.
    pool: Vec<Vertex>,
    length: usize,
    ops: usize,
    /// How many more instructions may be copied from other regions.
    allowance: usize,
    inliner: Inliner,
}

/// Where a region's code and counts come from.
pub(super) struct Explorer<'a, 'b> {
    pub front: &'a mut FrontEnd,
    pub fetcher: &'a mut Fetcher<'b>,
    pub profile: &'a mut Profile,
    pub cache: &'a Cache,
    /// The pages whose bytes the region depends on.
    pub pages: &'a mut Vec<GuestAddress>,
}

impl Explorer<'_, '_> {
    /// Lifts the block at `pc`, unless it cannot be fetched or can change unannounced.
    pub fn lift(&mut self, pc: GuestAddress, limits: Limits, block: &mut Block) -> bool {
        let source = self.fetcher.fetch(pc);
        let is_lifted = !source.volatile && self.front.lift(source, limits, block).is_ok();
        if is_lifted {
            for page in [pc.page(), (pc + (block.end - pc).saturating_sub(1)).page()] {
                if !self.pages.contains(&page) {
                    self.pages.push(page);
                }
            }
        }
        is_lifted
    }
}

pub(super) fn members(mut set: Set) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let member = (set != 0).then(|| set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        member
    })
}

/// Whether `block` goes straight to an indirect jump or a return.
fn is_dead_end(block: &Block) -> bool {
    block.ops.iter().all(|op| op.target().is_none())
        && block.ops.last().is_some_and(|op| matches!(op.opcode, Opcode::JumpIndirect | Opcode::Return))
}

impl Graph {
    pub fn vertices(&self) -> &[Vertex] {
        &self.pool[..self.length]
    }

    /// Finds the region that starts at `head`. It is empty if that cannot be lifted.
    pub fn explore(&mut self, head: GuestAddress, explorer: &mut Explorer<'_, '_>) {
        (self.length, self.ops, self.allowance) = (0, 0, MAX_COPIED);
        self.visit(head, 0.0, explorer);
    }

    /// Adds the block at `pc`, which an edge reached `count` times, and all that it leads to.
    fn visit(&mut self, pc: GuestAddress, count: f32, explorer: &mut Explorer<'_, '_>) -> Option<usize> {
        let index = self.length;
        let is_near = |pc: GuestAddress, vertices: &[Vertex]| {
            vertices.first().is_none_or(|head| pc.0.abs_diff(head.block.start.0) < MAX_DISTANCE)
        };
        if index == MAX_VERTICES || self.ops > MAX_OPS || !is_near(pc, self.vertices()) {
            return None;
        }
        self.pool.resize_with(self.pool.len().max(index + 1), Vertex::default);
        let (vertices, [vertex, ..]) = self.pool.split_at_mut(index) else { return None };
        if !explorer.lift(pc, Limits::BASIC, &mut vertex.block) {
            return None;
        }
        // A block with no counts is copied all the same if that saves a jump and ends there.
        let counts = match explorer.profile.take(explorer.cache, pc, count, &mut self.allowance) {
            Some(counts) => counts,
            None if is_dead_end(&vertex.block) => super::profile::Counts { runs: count, finishes: count },
            None => return None,
        };
        let call = vertex.block.ops.last().filter(|op| op.opcode == Opcode::Call);
        let callee = call.and_then(Op::target).filter(|&callee| is_near(callee, vertices));
        let is_short = callee.is_some_and(|callee| explorer.lift(callee, STUB_LIMITS, &mut vertex.stub))
            && is_dead_end(&vertex.stub)
            && !vertex.stub.calls_out;
        vertex.has_stub = is_short && vertex.stub.ops.last().is_some_and(|op| op.opcode == Opcode::JumpIndirect);
        if is_short && !vertex.has_stub {
            self.inliner.take_in_callee(&mut vertex.block, &vertex.stub, &mut explorer.front.optimizer);
        }
        let (last, others) = vertex.block.ops.split_last()?;
        let arc = |target, count| Arc { target, vertex: None, count };
        vertex.arcs.clear();
        vertex.arcs.extend(others.iter().filter_map(|op| op.target()).map(|target| arc(target, 0.0)));
        let (sides, finishes) =
            (vertex.arcs.len() as f32, if vertex.arcs.is_empty() { counts.runs } else { counts.finishes });
        vertex.arcs.iter_mut().for_each(|arc| arc.count = (counts.runs - finishes) / sides);
        let link = |operand: usize| vertex.block.present_address(last.operands[operand]);
        let next = match last.opcode {
            Opcode::Jump => last.target(),
            Opcode::Call => link(0),
            Opcode::CallIndirect => link(1),
            _ => None,
        };
        vertex.arcs.extend(next.map(|target| arc(target, finishes)));
        vertex.departures = if last.opcode == Opcode::Jump { 0.0 } else { finishes };
        (vertex.runs, vertex.predecessors, vertex.incoming, vertex.body) = (counts.runs, 0, 0, 0);
        (self.length, self.ops) = (index + 1, self.ops + vertex.block.ops.len());

        let mut order: SmallVec<[usize; 4]> = (0..vertex.arcs.len()).rev().collect();
        order.sort_by(|&a, &b| vertex.arcs[b].count.total_cmp(&vertex.arcs[a].count));
        for number in order {
            let Arc { target, count, .. } = self.pool[index].arcs[number];
            let known = self.vertices().iter().position(|vertex| vertex.block.start == target);
            let found =
                known.or_else(|| self.visit(target, explorer.profile.is_warm(count).then_some(count)?, explorer));
            self.pool[index].arcs[number].vertex = found;
            if let Some(found) = found {
                self.pool[found].predecessors |= 1 << index;
                self.pool[found].incoming += 1;
            }
        }
        self.find_loop(index);
        Some(index)
    }

    /// Finds the loop that `head` heads, once every vertex below it in the walk has been visited.
    fn find_loop(&mut self, head: usize) {
        let below = Set::MAX << head;
        let (mut body, mut fresh) = (0, self.pool[head].predecessors & below);
        while fresh != 0 {
            body |= fresh;
            fresh = members(fresh).fold(0, |set, member| set | self.pool[member].predecessors) & below & !body;
        }
        self.pool[head].body = if body == 0 { 0 } else { body | 1 << head };
    }
}
