//! Escape analysis, one function at a time: stack slots that do not escape become registers, and small allocations
//! that do not escape move to the frame. Whatever is in doubt escapes.

mod callee;
mod explain;
mod flow;
mod frame;
mod fuse;
mod heap;
mod pointers;
mod slots;
mod switch;
mod value;

use std::ops::Range;

pub use explain::Remark;
use gimli::UnwindContext;
use weft_translator::bytecode::Block;
use weft_translator::opt::{Optimizer, Passes};

use self::explain::Explainer;
use self::flow::{Exit, Graph};
use self::frame::Frame;
use self::heap::Allocator;
use self::pointers::{Allocation, Findings};
use self::slots::{Slot, Verdict};
use super::convention::{GENERAL_REGISTERS, Registers, set_of};
use super::discover::Code;
use super::program::Program;
use super::unwind::{Entry, Row, Tables};
use super::variables::{self, Description};
use crate::elf::lines::Lines;

/// How often pointers are followed through variables that then turn out to escape, before they no longer are.
const MAX_ROUNDS: usize = 6;

/// Why a function is left as it is. It reads on from "the function".
#[derive(Clone, Copy, Debug, thiserror::Error)]
enum Obstacle {
    #[error("calls {0}")]
    ReturnsTwice(&'static str),
    #[error("sizes or aligns its frame at run time")]
    DynamicFrame,
    #[error("has a jump whose targets are not known")]
    ComputedJump,
    #[error("takes the address of a label")]
    Label,
    #[error("is split into parts")]
    Parts,
    #[error("makes a system call or traps")]
    Trap,
    #[error("does not keep to the C conventions")]
    Unusual,
}

/// One function, and what is known of the program around it.
struct Function<'a> {
    program: &'a Program<'a>,
    code: &'a Code,
    tables: &'a Tables<'a>,
    allocator: Option<Allocator>,
    entry: &'a Entry<'a>,
    rows: Vec<Row>,
    description: Option<&'a Description>,
}

/// What has been decided for one function.
struct Decisions<'a> {
    graph: Graph,
    frame: Frame<'a>,
    slots: Vec<Slot>,
    allocations: Vec<(Allocation, heap::Verdict)>,
    rewritten: Option<Rewritten>,
}

/// A function's new code.
pub struct Rewritten {
    /// The addresses of the instructions that it replaces.
    pub code: Range<u64>,
    /// One instruction each.
    pub blocks: Vec<Block>,
    /// New bytes for its unwind table, and their address.
    pub patch: Option<(u64, Vec<u8>)>,
}

/// Analyses every function that has an unwind table. It gives those that have changed, in order, and if it `explains`
/// the reasons.
pub fn analyse(
    program: &Program<'_>,
    tables: &Tables<'_>,
    code: &Code,
    explains: bool,
) -> (Vec<Rewritten>, Vec<Remark>) {
    let (descriptions, allocator) = (variables::read(program, explains), Allocator::find(program));
    let mut explainer = explains.then(|| Explainer {
        lines: Lines::read(program.file, program.file),
        includes_undescribed: descriptions.is_empty(),
        remarks: Vec::new(),
    });
    // The engines run the rest, and know the host.
    let mut optimizer = Optimizer::new(Passes::ALL.without(Passes::DIVIDE).without(Passes::VECTORS), true);
    let (mut context, mut rewritten) = (UnwindContext::new(), Vec::new());
    for entry in &tables.entries {
        let rows = tables.rows(entry, &mut context).unwrap_or_default();
        let description = descriptions.get(&entry.code.start);
        let function = Function { program, code, tables, allocator, entry, rows, description };
        let outcome = function.decide(&mut optimizer);
        explainer.iter_mut().for_each(|explainer| explainer.explain(&function, &outcome));
        rewritten.extend(outcome.ok().and_then(|decisions| decisions.rewritten));
    }
    let mut remarks = explainer.map(|explainer| explainer.remarks).unwrap_or_default();
    remarks.sort();
    remarks.dedup();
    (rewritten, remarks)
}

/// Whether `entry` holds the rare paths of another function.
fn is_cold_part(program: &Program<'_>, entry: &Entry<'_>) -> bool {
    program.names_at(entry.code.start).any(|name| name.contains(".cold"))
}

impl<'a> Function<'a> {
    fn keeps_bounds(&self) -> bool {
        self.description.is_some_and(|description| description.keeps_bounds)
    }

    /// The general registers that it saves for its caller.
    fn saved_registers(&self) -> Registers {
        let saved = self.rows.iter().flat_map(|row| &row.saved).filter(|saved| !self.rows[0].saved.contains(saved));
        let registers = saved.map(|saved| self.program.convention.dwarf_register(saved.0));
        set_of(registers.filter(|&register| register < GENERAL_REGISTERS))
    }

    /// Those of the registers that a call need not keep in which it may return something. An optimizer that sees all
    /// the callers may choose any.
    fn result_registers(&self) -> Registers {
        let convention = self.program.convention;
        match self.description.filter(|description| description.keeps_bounds) {
            Some(description) if description.has_small_result => 1 << convention.results[0],
            Some(_) => set_of(convention.results),
            None => convention.clobbered,
        }
    }

    fn decide(&self, optimizer: &mut Optimizer) -> Result<Decisions<'a>, Obstacle> {
        let (convention, (base, distance)) =
            (self.program.convention, self.rows.first().ok_or(Obstacle::DynamicFrame)?.frame);
        if (convention.dwarf_register(base), distance) != (convention.stack_pointer, convention.pushed_by_call)
            || is_cold_part(self.program, self.entry)
        {
            return Err(Obstacle::Parts);
        }
        let mut graph = Graph::build(self, optimizer)?;
        let (frame, findings) = self.find_escapes(&mut graph)?;
        let has_candidates = findings.allocations.iter().any(|allocation| allocation.escape.is_none());
        let grown = has_candidates.then(|| self.transform(graph.clone(), &frame, &findings, true, optimizer)).flatten();
        grown.or_else(|| self.transform(graph, &frame, &findings, false, optimizer)).ok_or(Obstacle::Unusual)
    }

    fn find_escapes(&self, graph: &mut Graph) -> Result<(Frame<'a>, Findings), Obstacle> {
        let (mut frame, mut rounds) = (Frame::new(self), 0);
        loop {
            let findings = pointers::follow(self, &frame, graph)?;
            findings.exposures.iter().for_each(|&(targets, cause)| frame.expose(targets, cause));
            if findings.holders.iter().all(|&offset| frame.is_private(&(offset..offset + 8))) {
                return Ok((frame, findings));
            }
            rounds += 1;
            frame.follows_variables &= rounds < MAX_ROUNDS;
        }
    }

    /// Acts on the findings. It fails only if the frame grows and the unwind table has no room to say so.
    fn transform(
        &self,
        mut graph: Graph,
        frame: &Frame<'a>,
        findings: &Findings,
        may_grow: bool,
        optimizer: &mut Optimizer,
    ) -> Option<Decisions<'a>> {
        let convention = self.program.convention;
        let (verdicts, growth) = heap::decide(self, &graph, frame, findings, may_grow);
        let allocations: Vec<_> = findings.allocations.iter().cloned().zip(verdicts).collect();
        for (allocation, verdict) in &allocations {
            if let heap::Verdict::Moved(offset) = *verdict {
                heap::remove_calls(&mut graph, allocation, offset, convention);
            }
        }
        graph.separate_return_sites(self);
        let slots = slots::promote(&mut graph, frame, self.program);
        let mut rewritten = None;
        if growth != 0 || slots.iter().any(|slot| matches!(slot.verdict, Verdict::Register(_))) {
            if growth != 0 {
                heap::grow_frame(&mut graph, growth, convention);
            }
            let blocks = fuse::fuse(&graph, self, optimizer);
            let patch = if growth == 0 { None } else { Some(self.unwind_patch(&graph, &blocks, growth)?) };
            rewritten = Some(Rewritten { code: self.entry.code.clone(), blocks, patch });
        }
        Some(Decisions { graph, frame: frame.clone(), slots, allocations, rewritten })
    }

    /// The unwind entry for a frame that has grown. It must hold at each new instruction and at each call.
    fn unwind_patch(&self, graph: &Graph, blocks: &[Block], growth: i64) -> Option<(u64, Vec<u8>)> {
        let calls = graph.nodes.iter().filter(|node| matches!(node.exit, Exit::Call(_))).map(|node| node.address());
        let mut places: Vec<_> = blocks.iter().map(|block| block.start.0).chain(calls).collect();
        places.sort_unstable();
        self.tables.grown(self.entry, &self.rows, &places, growth)
    }
}
