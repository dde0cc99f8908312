//! Builds a region: joins its basic blocks into extended ones along their hot edges, and optimizes them together.

use super::graph::{Explorer, Graph, Vertex};
use super::homes::Assignments;
use super::lookahead::{Lookahead, Need};
use super::profile::Profile;
use crate::GuestAddress;
use crate::bytecode::{Block, Builder, Op, Opcode, Value};
use crate::cache::{Cache, Draft};
use crate::engine::{Fetcher, FrontEnd};
use crate::host::x64::backend::{self, Backend, Edge, FlagsNeed, Homes, Node, Tier, TooLarge, Unit};

/// [`Block::unread_flags`] has a bit for this many instructions.
const MAX_INSTRUCTIONS: usize = u128::BITS as usize;
/// The share of a block's runs from which an edge counts as hot.
const HOT_SHARE: f32 = 0.2;

/// The buffers of the region that is being built. They are reused.
#[derive(Default)]
pub(super) struct Region {
    graph: Graph,
    assignments: Assignments,
    lookahead: Lookahead,
    pages: Vec<GuestAddress>,
    /// As many are in use as there are nodes.
    blocks: Vec<Block>,
    nodes: Vec<Node>,
    edges: Vec<Edge>,
    /// By vertex, the node that it is part of.
    node_of: Vec<usize>,
    renamed: Vec<Value>,
    needs: Vec<u64>,
}

impl Region {
    pub fn blocks(&self) -> &[Block] {
        &self.blocks[..self.nodes.len()]
    }

    /// Builds the region at `head`, and returns whether there is one.
    pub fn build(
        &mut self,
        head: GuestAddress,
        front: &mut FrontEnd,
        fetcher: &mut Fetcher<'_>,
        profile: &mut Profile,
        cache: &Cache,
        pinned: &Homes,
    ) -> bool {
        self.pages.clear();
        self.nodes.clear();
        self.edges.clear();
        self.node_of.clear();
        self.lookahead.clear();
        let mut explorer = Explorer { front, fetcher, profile, cache, pages: &mut self.pages };
        self.graph.explore(head, &mut explorer);
        let vertices = self.graph.vertices();
        if vertices.is_empty() {
            return false;
        }
        for vertex in vertices {
            let exits = vertex.block.ops.iter().filter_map(Op::target).filter(|_| !vertex.has_stub);
            let outside =
                exits.filter(|&target| !vertex.arcs.iter().any(|arc| arc.target == target && arc.vertex.is_some()));
            outside.for_each(|target| self.lookahead.search(target, &mut explorer));
        }
        explorer.profile.note_region(head, vertices.iter().map(|vertex| vertex.block.instructions().count()).sum());
        self.assignments.choose(vertices, pinned);
        while self.node_of.len() < self.graph.vertices().len() {
            self.join();
        }

        let blocks = &mut self.blocks[..self.nodes.len()];
        self.needs.clear();
        self.needs.extend(front.optimizer.optimize_region(blocks, &|target| self.lookahead.need(target).flags));
        for edge in &mut self.edges {
            edge.node = edge.node.map(|vertex| self.node_of[vertex]);
            let inside = blocks.iter().position(|block| block.start == edge.target);
            edge.flags = inside
                .map_or(self.lookahead.need(edge.target), |node| Need::of(&blocks[node], self.needs[node]))
                .into();
        }
        blocks.iter_mut().for_each(|block| front.finish(block, fetcher.memory(), false));
        true
    }

    /// Makes the next node from the next vertex, and from those after it that only it leads to.
    fn join(&mut self) {
        let (vertices, first, number) = (self.graph.vertices(), self.node_of.len(), self.nodes.len());
        let (head, homes, first_edge) = (&vertices[first], self.assignments.chosen[first], self.edges.len());
        self.blocks.resize_with(self.blocks.len().max(number + 1), Block::default);
        let builder = Builder::new(&mut self.blocks[number], head.block.start, head.block.float_rules);
        let (mut instructions, mut share) = (0, 1.0);
        for (index, vertex) in vertices.iter().enumerate().skip(first) {
            self.node_of.push(number);
            instructions += vertex.block.instructions().count();
            // The arc that goes last is the one that can fall through, or else the colder one.
            let onward = vertex.arcs.iter().rposition(|arc| arc.vertex == Some(index + 1));
            let swaps = match (&vertex.arcs[..], onward) {
                _ if !ends_in_two_ways(&vertex.block) => false,
                (arcs, Some(onward)) => onward + 2 == arcs.len(),
                ([.., taken, last], None) => last.count > taken.count,
                _ => false,
            };
            let last = vertex.arcs.len().wrapping_sub(1 + usize::from(swaps));
            let joins = onward == Some(last)
                && vertex.departures == 0.0
                && vertex.block.ops.last().is_some_and(|op| op.opcode == Opcode::Jump)
                && vertices[index + 1].incoming == 1
                && !vertices[index + 1].block.calls_out
                && self.assignments.chosen[index + 1] == homes
                && vertex.arcs[last].count >= HOT_SHARE * vertex.runs
                && instructions + vertices[index + 1].block.instructions().count() <= MAX_INSTRUCTIONS;
            append(&builder, vertex, swaps, joins, &mut self.renamed);
            for (_, arc) in vertex.arcs.iter().enumerate().filter(|&(position, _)| !joins || position != last) {
                let is_hot = share * arc.count >= HOT_SHARE * vertex.runs;
                self.edges.push(Edge { target: arc.target, node: arc.vertex, flags: FlagsNeed::Possible, is_hot });
            }
            if !joins {
                let callee = vertex.block.ops.last().filter(|op| op.opcode == Opcode::Call).and_then(Op::target);
                let edge = |target| Edge { target, node: None, flags: FlagsNeed::Possible, is_hot: share >= HOT_SHARE };
                self.edges.extend(callee.map(edge));
                break;
            }
            share *= vertex.arcs[last].count / vertex.runs.max(1.0);
        }
        self.nodes.push(Node { edges: first_edge..self.edges.len(), homes, is_loop_head: head.body != 0 });
    }

    pub fn emit(&mut self, backend: &mut Backend, draft: &mut Draft) -> Result<(), TooLarge> {
        let Assignments { homes, written, .. } = &self.assignments;
        let unit = Unit {
            tier: Tier::Hot,
            blocks: self.blocks(),
            nodes: &self.nodes,
            edges: &self.edges,
            homes,
            unchanged: !written & !backend.pinned.residents(),
            is_indirect: true,
        };
        backend.translate(&unit, draft)?;
        let head = &self.graph.vertices()[0].block;
        draft.guest = head.start..head.start + (head.end - head.start).max(1);
        for &page in &self.pages {
            if !draft.own_pages().any(|own| own == page) {
                draft.depend_on(page);
            }
        }
        Ok(())
    }
}

/// Whether `block` ends in a conditional exit and a jump, which can change places.
fn ends_in_two_ways(block: &Block) -> bool {
    matches!(block.ops[..], [.., Op { opcode: Opcode::ExitIfCompare, .. }, Op { opcode: Opcode::Jump, .. }])
}

/// Appends the ops of `vertex`, with its last two exits exchanged if `swaps`, and without the last if it `joins` the next.
fn append(builder: &Builder<'_>, vertex: &Vertex, swaps: bool, joins: bool, renamed: &mut Vec<Value>) {
    let ops = &vertex.block.ops;
    let mut left = ops.len();
    builder.append(&vertex.block, renamed, |builder, op| {
        left -= 1;
        match left {
            0 if joins || vertex.has_stub => Some(Value::ZERO),
            0 if swaps => Some(builder.push(Op { immediate: ops[ops.len() - 2].immediate, ..*op })),
            1 if swaps => {
                let (modifier, immediate) = (op.condition().inverse() as u8, ops[ops.len() - 1].immediate);
                Some(builder.push(Op { modifier, immediate, ..*op }))
            }
            _ => backend::expand(builder, op),
        }
    });
    if let Some(link) = vertex.arcs.last().filter(|_| vertex.has_stub) {
        builder.append(&vertex.stub, renamed, |builder, op| match op.opcode {
            Opcode::JumpIndirect => {
                builder.call_indirect(crate::bytecode::Int(op.operands[0]), link.target);
                Some(Value::ZERO)
            }
            _ => backend::expand(builder, op),
        });
    }
}
