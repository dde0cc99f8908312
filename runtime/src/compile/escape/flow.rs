//! The control flow of one function, instruction by instruction. A function has a graph only if every way into it and
//! through it is known.

use std::ops::Range;

use weft_translator::GuestAddress;
use weft_translator::bytecode::{Block, Builder, Op, Opcode, Value};
use weft_translator::opt::Optimizer;

use super::pointers::Access;
use super::{Function, Obstacle, switch};
use crate::compile::program::Use;
use crate::compile::unwind::row_at;

/// Functions that may return more than once, without their leading underscores.
const RETURNS_TWICE: [&str; 6] = ["setjmp", "sigsetjmp", "savectx", "vfork", "getcontext", "swapcontext"];

/// How an instruction leaves its function. A callee is `None` behind a pointer.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Exit {
    #[default]
    None,
    Call(Option<u64>),
    /// A jump to another function, which may be conditional.
    Tail(u64),
    Return,
}

/// One instruction.
#[derive(Clone, Default)]
pub struct Node {
    pub block: Block,
    pub exit: Exit,
    /// That of a call is its return site.
    pub successors: Vec<usize>,
    /// With those that unwind to it.
    pub predecessors: Vec<usize>,
    /// The index of the call site that it is part of.
    pub call_site: Option<usize>,
    /// Where an exception that passes through it lands.
    pub landing_pad: Option<usize>,
    /// Whether control comes to it by its address: as the entry, a case of a switch or a landing pad.
    pub is_named: bool,
    pub is_return_site: bool,
    /// How often it is guessed to run.
    pub weight: i64,
    /// The offset in the frame of the stack pointer before it.
    pub stack: i64,
    pub accesses: Vec<Access>,
}

impl Node {
    pub fn address(&self) -> u64 {
        self.block.start.0
    }

    pub fn code(&self) -> Range<u64> {
        self.block.start.0..self.block.end.0
    }

    pub fn can_fault(&self) -> bool {
        self.block.ops.iter().any(|op| self.block.can_fault(op))
    }

    /// Whether it can only go on to the next instruction.
    pub fn falls_through(&self) -> bool {
        let mut targets = self.block.ops.iter().filter_map(Op::target);
        self.exit == Exit::None && targets.next() == Some(self.block.end) && targets.next().is_none()
    }

    /// Builds the instruction again. `edit` sees each op, the marker first, with its old index. It may append others,
    /// and give the op's result in its place.
    pub fn rebuild(&mut self, mut edit: impl FnMut(&Builder<'_>, usize, &Op) -> Option<Value>) {
        let (old, mut indices) = (std::mem::take(&mut self.block), 0..);
        let builder = Builder::new(&mut self.block, old.start, old.float_rules);
        builder.append(&old, &mut Vec::new(), |builder, op| edit(builder, indices.next()?, op));
    }

    /// Puts the ops that `build` appends right after the marker.
    pub fn prepend(&mut self, build: impl Fn(&Builder<'_>)) {
        self.rebuild(|builder, index, _| {
            if index == 1 {
                build(builder);
            }
            None
        });
    }
}

/// The instructions that can run. The first is the entry.
#[derive(Clone)]
pub struct Graph {
    pub nodes: Vec<Node>,
}

impl Graph {
    pub fn build(function: &Function<'_>, optimizer: &mut Optimizer) -> Result<Self, Obstacle> {
        let (program, code) = (function.program, &function.entry.code);
        let (mut nodes, mut address) = (Vec::new(), code.start);
        while address < code.end {
            let mut node = Node::default();
            if !program.lift(address, &mut node.block) || node.block.end.0 > code.end {
                return Err(Obstacle::Unusual);
            }
            // Then `xor eax, eax` does not seem to read a pointer that the register held.
            optimizer.optimize(&mut node.block);
            address = node.block.end.0;
            nodes.push(node);
        }
        let mut graph = Self { nodes };
        let tables = graph.connect(function)?;
        for table in &tables {
            if graph.nodes[table.nodes.start + 1..table.nodes.end].iter().any(|node| node.predecessors.len() != 1) {
                return Err(Obstacle::ComputedJump);
            }
        }
        for reference in function.code.references_to(code.start + 1..code.end) {
            let is_of = |table: &switch::Table| {
                let instructions = graph.nodes[table.nodes.start].address()..graph.nodes[table.nodes.end - 1].address();
                table.entries.contains(&reference.from) || instructions.contains(&reference.from)
            };
            match reference.how {
                Use::Branch if !code.contains(&reference.from) => return Err(Obstacle::Parts),
                Use::InCode | Use::InData if !tables.iter().any(is_of) => return Err(Obstacle::Label),
                _ => {}
            }
        }
        graph.drop_unreached();
        graph.weigh();
        Ok(graph)
    }

    /// Adds the edges of all that the entry leads to, and gives the tables of its switches.
    fn connect(&mut self, function: &Function<'_>) -> Result<Vec<switch::Table>, Obstacle> {
        let (code, sites) = (&function.entry.code, function.entry.call_sites.as_ref().ok_or(Obstacle::Unusual)?);
        let (mut pending, mut tables) = (vec![0], Vec::new());
        self.nodes[0].is_named = true;
        while let Some(index) = pending.pop() {
            let node = &self.nodes[index];
            let (mut exit, mut targets, mut are_named) = (Exit::None, Vec::new(), false);
            for op in &node.block.ops {
                match op.opcode {
                    Opcode::Jump | Opcode::ExitIfCompare | Opcode::Leave if code.contains(&op.immediate) => {
                        targets.push(op.immediate);
                    }
                    Opcode::Jump | Opcode::ExitIfCompare | Opcode::Leave => exit = Exit::Tail(op.immediate),
                    Opcode::Call | Opcode::CallIndirect => {
                        let (callee, next) = (op.target().map(|callee| callee.0), node.block.end.0);
                        callee.map_or(Ok(()), |callee| check_callee(function, callee))?;
                        exit = Exit::Call(callee);
                        // What follows a call that does not return may be in another state of the frame.
                        let frame = |address| row_at(&function.rows, address).frame;
                        targets.extend(Some(next).filter(|&next| next < code.end && frame(next) == frame(next - 1)));
                    }
                    Opcode::JumpIndirect => {
                        let table = switch::read(function, &self.nodes, index).ok_or(Obstacle::ComputedJump)?;
                        (targets, are_named) = (table.targets.clone(), true);
                        tables.push(table);
                    }
                    Opcode::Return => exit = Exit::Return,
                    Opcode::Trap => return Err(Obstacle::Trap),
                    _ => {}
                }
            }
            let site = sites.partition_point(|site| site.code.end <= node.address());
            let site = Some(site).filter(|&site| sites.get(site).is_some_and(|it| it.code.start < node.block.end.0));
            let may_throw = matches!(exit, Exit::Call(_)) || node.can_fault();
            let pad = site.and_then(|site| sites[site].landing_pad).filter(|_| may_throw);
            let find = |address| position(&self.nodes, address).ok_or(Obstacle::Unusual);
            let successors = targets.into_iter().map(find).collect::<Result<Vec<_>, _>>()?;
            let landing_pad = pad.map(find).transpose()?;
            for &next in successors.iter().chain(&landing_pad) {
                let (node, is_pad) = (&mut self.nodes[next], Some(next) == landing_pad);
                pending.extend(Some(next).filter(|_| next != 0 && node.predecessors.is_empty()));
                node.predecessors.push(index);
                node.is_named |= are_named || is_pad;
                node.is_return_site |= matches!(exit, Exit::Call(_)) && successors.contains(&next);
            }
            let node = &mut self.nodes[index];
            (node.exit, node.successors, node.call_site, node.landing_pad) = (exit, successors, site, landing_pad);
        }
        Ok(tables)
    }

    fn drop_unreached(&mut self) {
        let is_reached = |node: &Node| node.is_named || !node.predecessors.is_empty();
        let count = |kept: &mut usize, node| Some(std::mem::replace(kept, *kept + usize::from(is_reached(node))));
        let renumbered: Vec<_> = self.nodes.iter().scan(0, count).collect();
        self.nodes.retain(is_reached);
        for node in &mut self.nodes {
            let edges = node.successors.iter_mut().chain(&mut node.predecessors).chain(&mut node.landing_pad);
            edges.for_each(|index| *index = renumbered[*index]);
        }
    }

    /// Guesses that a loop, which is all that lies between a branch back and its target, runs eight times.
    fn weigh(&mut self) {
        let mut changes = vec![0; self.nodes.len() + 1];
        for (head, node) in self.nodes.iter().enumerate() {
            if let Some(last) = node.predecessors.iter().max().filter(|&&last| last >= head) {
                changes[head] += 1;
                changes[last + 1] -= 1;
            }
        }
        let mut depth = 0;
        for (node, change) in self.nodes.iter_mut().zip(changes) {
            depth += change;
            node.weight = 1 << (3 * depth.min(8));
        }
    }

    /// Gives each return site that is also a branch's target an instruction of its own, which only the return passes
    /// through. The old instruction moves back one address, into the call, where the unwind tables say the same.
    pub fn separate_return_sites(&mut self, function: &Function<'_>) {
        for call in 0..self.nodes.len() {
            let (Exit::Call(_), &[shared]) = (self.nodes[call].exit, &self.nodes[call].successors[..]) else {
                continue;
            };
            let (node, caller) = (&self.nodes[shared], &self.nodes[call]);
            let (site, moved) = (node.block.start, GuestAddress(node.address() - 1));
            let is_alike = node.call_site == caller.call_site
                && std::ptr::eq(row_at(&function.rows, site.0), row_at(&function.rows, moved.0));
            if node.predecessors.len() == 1 || node.is_named || !is_alike || moved == caller.block.start {
                continue;
            }
            let (weight, stack, call_site, number) = (caller.weight, node.stack, node.call_site, self.nodes.len());
            let (successors, predecessors) = (vec![shared], vec![call]);
            let mut new = Node { successors, predecessors, call_site, weight, stack, ..Node::default() };
            let builder = Builder::new(&mut new.block, site, node.block.float_rules);
            builder.instruction(site, 1);
            builder.jump(moved);
            (new.block.end, new.is_return_site) = (site + 1, true);
            for index in node.predecessors.clone().into_iter().filter(|&index| index != call) {
                let ops = self.nodes[index].block.ops.iter_mut();
                ops.filter(|op| op.target() == Some(site)).for_each(|op| op.immediate = moved.0);
            }
            let node = &mut self.nodes[shared];
            (node.block.start, node.block.ops[0].immediate, node.is_return_site) = (moved, moved.0, false);
            node.predecessors.iter_mut().filter(|index| **index == call).for_each(|index| *index = number);
            self.nodes[call].successors[0] = number;
            self.nodes.push(new);
        }
    }

    /// The union of the `sets` of a node's successors.
    pub fn after(&self, sets: &[u128], index: usize) -> u128 {
        self.nodes[index].successors.iter().fold(0, |set, &next| set | sets[next])
    }

    /// The least set before each node, where `transfer` gives that from its index and the set after it. A set also
    /// holds that of the node's landing pad.
    pub fn flow_backward(&self, transfer: impl Fn(usize, u128) -> u128) -> Vec<u128> {
        let (mut sets, mut pending) = (vec![0; self.nodes.len()], Vec::from_iter(0..self.nodes.len()));
        while let Some(index) = pending.pop() {
            let node = &self.nodes[index];
            let set = transfer(index, self.after(&sets, index)) | node.landing_pad.map_or(0, |pad| sets[pad]);
            if std::mem::replace(&mut sets[index], set) != set {
                pending.extend(&node.predecessors);
            }
        }
        sets
    }

    /// The least set before each node, where `transfer` gives the set after one from its index and the set before.
    pub fn flow_forward(&self, transfer: impl Fn(usize, u128) -> u128) -> Vec<u128> {
        let (mut sets, mut pending) = (vec![0; self.nodes.len()], Vec::from_iter((0..self.nodes.len()).rev()));
        while let Some(index) = pending.pop() {
            let set = transfer(index, sets[index]);
            for &next in &self.nodes[index].successors {
                pending.extend(Some(next).filter(|_| set & !sets[next] != 0));
                sets[next] |= set;
            }
        }
        sets
    }
}

/// The index of the instruction at `address` among `nodes` that are in order.
pub fn position(nodes: &[Node], address: u64) -> Option<usize> {
    nodes.binary_search_by_key(&address, Node::address).ok()
}

fn check_callee(function: &Function<'_>, callee: u64) -> Result<(), Obstacle> {
    let mut names = function.program.names_at(callee).map(|name| name.trim_start_matches('_'));
    match names.find_map(|name| RETURNS_TWICE.into_iter().find(|&known| known == name)) {
        Some(name) => Err(Obstacle::ReturnsTwice(name)),
        None if (function.entry.code.start + 1..function.entry.code.end).contains(&callee) => Err(Obstacle::Unusual),
        None => Ok(()),
    }
}
