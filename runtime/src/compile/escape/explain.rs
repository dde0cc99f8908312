//! Puts the analysis's decisions into words, for `weft compile -m`.

use std::path::{Path, PathBuf};

use super::flow::{Exit, Graph};
use super::frame::{Pin, overlap};
use super::pointers::Cause;
use super::slots::{Slot, Verdict};
use super::{Decisions, Function, Obstacle, heap};
use crate::compile::variables::Variable;
use crate::elf::lines::Lines;

/// One decision, with the file and line that it is about, or the function's name and zero.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Remark {
    pub place: PathBuf,
    pub line: u64,
    pub text: String,
}

pub struct Explainer {
    pub lines: Lines,
    /// Whether to speak of functions that DWARF does not describe. Most are the C library's.
    pub includes_undescribed: bool,
    pub remarks: Vec<Remark>,
}

impl Explainer {
    pub fn explain(&mut self, function: &Function<'_>, outcome: &Result<Decisions<'_>, Obstacle>) {
        if function.description.is_none() && !self.includes_undescribed {
            return;
        }
        let name = function.program.function_name(function.entry.code.start).unwrap_or_else(|| "?".into());
        for (number, variable) in function.description.iter().flat_map(|it| &it.variables).enumerate() {
            let Some((name, path, line)) = &variable.declaration else { continue };
            let fate = match outcome {
                _ if variable.place.is_empty() => "has no place in the frame: left to the C compiler".into(),
                Ok(decisions) => of_variable(function, decisions, variable, decisions.frame.pins[number]),
                Err(obstacle) => format!("escapes: its function {obstacle}"),
            };
            self.add(path, *line, format!("{name} {fate}"));
        }
        if function.description.is_none() {
            self.remarks.extend(of_frame(function, outcome).map(|text| Remark {
                place: (&name).into(),
                line: 0,
                text,
            }));
        }
        for (address, text) in of_allocations(function, outcome) {
            match self.lines.find(function.program.file_range(address).start as u64) {
                Some(row) => self.add(&std::path::PathBuf::from(self.lines.path(row)), row.line.into(), text),
                None => self.add(name.as_ref(), 0, text),
            }
        }
    }

    fn add(&mut self, place: &Path, line: u64, text: String) {
        self.remarks.push(Remark { place: place.into(), line, text });
    }
}

/// What happens to an address, such as "passed to scanf".
fn what_happens(function: &Function<'_>, graph: &Graph, cause: Cause) -> String {
    match cause {
        Cause::Passed(node) => {
            let node = &graph.nodes[node];
            let callee = match node.exit {
                Exit::Call(Some(callee)) | Exit::Tail(callee) => function.program.callee_name(node.code(), callee),
                _ => None,
            };
            format!("passed to {}", callee.as_deref().unwrap_or("a function through a pointer"))
        }
        Cause::Stored => "stored in memory".into(),
        Cause::Returned => "returned".into(),
        Cause::Computed => "used in a computation".into(),
        Cause::Indexed => "indexed or chosen at run time".into(),
    }
}

fn of_variable(function: &Function<'_>, decisions: &Decisions<'_>, variable: &Variable, pin: Option<Pin>) -> String {
    let stays = |reason: &str| format!("does not escape: stays in memory, as {reason}");
    if let Some(Pin { cause, is_own }) = pin {
        let event = what_happens(function, &decisions.graph, cause);
        return match (is_own, cause) {
            (true, Cause::Indexed) => stays(&format!("its address is {event}")),
            (true, _) => format!("escapes: its address is {event}"),
            (false, _) => format!("escapes: it may be reached from another address in the frame, which is {event}"),
        };
    }
    let own: Vec<_> = decisions.slots.iter().filter(|slot| overlap(&slot.place, &variable.place)).collect();
    stays(match own.iter().map(|slot| slot.verdict).find(|verdict| !matches!(verdict, Verdict::Register(_))) {
        None if own.len() > 1 => return "does not escape: kept in registers".into(),
        None if own.len() == 1 => return "does not escape: kept in a register".into(),
        None | Some(Verdict::Register(_)) => return "does not escape: never used".into(),
        Some(Verdict::Pinned) => "it is accessed together with something that escapes",
        Some(Verdict::Argument) => "it is passed on the stack",
        Some(Verdict::Volatile) => "it is volatile",
        Some(Verdict::Wide) => "it is accessed in pieces that fit no register",
        Some(Verdict::Unwinder) => "it may be read when an exception passes",
        Some(Verdict::Inherited) => "it may be read before it is written",
        Some(Verdict::Costly) => "calls would save and restore it more often than it is used",
        Some(Verdict::Marginal) => "its function would gain too little",
        Some(Verdict::Crowded) => "busier variables have taken the registers",
    })
}

/// Sums up a function whose variables are not known, unless there is nothing to say.
fn of_frame(function: &Function<'_>, outcome: &Result<Decisions<'_>, Obstacle>) -> Option<String> {
    let is_promoted = |slot: &&Slot| matches!(slot.verdict, Verdict::Register(_));
    Some(match outcome.as_ref().map(|it| (it, it.frame.unnamed, it.slots.iter().filter(is_promoted).count())) {
        Err(obstacle) => format!("the frame escapes: the function {obstacle}"),
        Ok((decisions, Some(pin), _)) => {
            format!("the frame escapes: an address in it is {}", what_happens(function, &decisions.graph, pin.cause))
        }
        Ok((_, _, 0)) => return None,
        Ok((_, _, 1)) => "1 stack slot does not escape: kept in a register".into(),
        Ok((_, _, count)) => format!("{count} stack slots do not escape: kept in registers"),
    })
}

/// The address of each call of `malloc`, and what becomes of it.
fn of_allocations(function: &Function<'_>, outcome: &Result<Decisions<'_>, Obstacle>) -> Vec<(u64, String)> {
    let decisions = match outcome {
        Ok(decisions) => decisions,
        Err(obstacle) => {
            let calls = function.allocator.iter().flat_map(|it| function.code.references_to(it.malloc..it.malloc + 1));
            let own = calls.filter(|call| function.entry.code.contains(&call.from));
            return own.map(|call| (call.from, format!("malloc escapes: its function {obstacle}"))).collect();
        }
    };
    let stays = |reason: &str| format!("does not escape: stays on the heap, as {reason}");
    let remarks = decisions.allocations.iter().map(|(allocation, verdict)| {
        let fate = match *verdict {
            heap::Verdict::Moved(_) => "does not escape: moved to the frame".into(),
            heap::Verdict::Escapes(Cause::Indexed) => "escapes: its pointer is mixed with others".into(),
            heap::Verdict::Escapes(cause) => format!("escapes: {}", what_happens(function, &decisions.graph, cause)),
            heap::Verdict::UnknownSize => stays("its size is not a constant"),
            heap::Verdict::Large => stays(&format!("a frame takes at most {} bytes", heap::LIMIT)),
            heap::Verdict::Recursive => stays("its function is recursive"),
            heap::Verdict::FixedFrame => stays("its function's frame cannot grow"),
        };
        let size = allocation.size.map_or(String::new(), |size| format!("({size})"));
        (decisions.graph.nodes[allocation.node].block.end.0 - 1, format!("malloc{size} {fate}"))
    });
    remarks.collect()
}
