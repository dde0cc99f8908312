//! What weft can report about a guest: a trace, counts, coverage, names for `perf`, and where it crashed.

mod crash;
mod escape;
mod identity;
mod locate;
mod perf_map;
mod stats;
pub mod strace;
mod trace;

use std::ops::Range;

pub use crash::{report_crash, report_missing_code, report_own_crash};
pub use escape::Escaped;
pub use identity::Identity;
use locate::Locator;
use perf_map::PerfMap;
pub use stats::report_stats;
pub use trace::MemoryChange;
use trace::Tracer;
use weft_translator::event::Event;

use crate::linux::{Hidden, Mapping, Role, Thread};
use crate::trace::record::Record;
use crate::trace::{Names, Options};

/// What a trace shows of each block that runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Execution {
    Blocks,
    Registers,
}

/// The reports that the user has asked for.
#[derive(Clone, Debug, Default)]
pub struct Requests {
    pub trace: Option<Options>,
    pub execution: Option<Execution>,
    pub system_calls: bool,
    pub stats: bool,
    pub perf_map: bool,
    /// The [`Identity::lineage`] of a process that has executed this program.
    pub lineage: Option<String>,
}

impl Requests {
    /// Whether anything is written to the report's descriptor.
    pub fn has_text(&self) -> bool {
        self.trace.is_some() || self.system_calls || self.stats
    }

    pub fn needs_blocks(&self) -> bool {
        self.trace.as_ref().is_some_and(|trace| trace.show.any()) || self.perf_map
    }

    /// Whether anything is left to write when the process ends, so that no signal may end it unseen.
    pub fn needs_ending(&self) -> bool {
        self.stats || self.execution.is_some()
    }
}

/// The tools that watch translation.
pub struct Tools {
    locator: Locator,
    perf_map: Option<PerfMap>,
    tracer: Option<Tracer>,
}

impl Tools {
    pub fn new(requests: &Requests, hidden: &Hidden) -> Self {
        let mut tools = Self {
            locator: Locator::default(),
            perf_map: requests.perf_map.then(PerfMap::default),
            tracer: requests.trace.clone().map(Tracer::new),
        };
        tools.begin_process(hidden);
        tools
    }

    /// Starts the reports that each process has to itself.
    pub fn begin_process(&mut self, hidden: &Hidden) {
        if let Some(perf_map) = &mut self.perf_map {
            perf_map.create(hidden);
        }
    }

    /// The trace, unless there is none or nothing reads it any more.
    fn tracer(tracer: &mut Option<Tracer>) -> Option<(&mut Tracer, &'static Thread)> {
        let (tracer, thread) = (tracer.as_mut()?, Thread::current());
        thread.hidden.get(Role::Report).map(|_| (tracer, thread))
    }

    /// Is told that the first thread is about to run a program.
    pub fn begin_program(&mut self, program: Record, mappings: &[Mapping]) {
        if let Some((tracer, thread)) = Self::tracer(&mut self.tracer) {
            tracer.begin(thread, program, mappings);
        }
    }

    /// Is told that code has been mapped or unmapped.
    pub fn code_mapping_changed(&mut self, range: Range<u64>) {
        self.locator.mapping_changed(range);
    }

    /// Is told of what the guest has done to its memory.
    pub fn memory_changed(&mut self, range: &Range<u64>, change: MemoryChange) {
        if let Some((tracer, thread)) = Self::tracer(&mut self.tracer) {
            tracer.memory_changed(thread, range, change);
        }
    }

    pub fn observe(&mut self, event: Event<'_>) {
        if let (Some(perf_map), Event::Translated(block)) = (&mut self.perf_map, event) {
            perf_map.add(block, &self.locator.place(block.pc), &Thread::current().hidden);
        }
        if let Some((tracer, thread)) = Self::tracer(&mut self.tracer) {
            tracer.observe(thread, event, &mut self.locator);
        }
    }

    /// Writes what is due when a program ends.
    pub fn finish(&mut self) {
        if let Some((tracer, thread)) = Self::tracer(&mut self.tracer) {
            tracer.finish(thread);
        }
    }
}
