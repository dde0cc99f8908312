//! What weft can report about a guest: a trace, counts, names for `perf`, and where it crashed.

mod crash;
mod escape;
mod locate;
mod perf_map;
mod stats;
mod trace;

pub use crash::{report_crash, report_own_crash};
pub use escape::Escaped;
use locate::Locator;
use perf_map::PerfMap;
pub use stats::report_stats;
use weft_translator::BlockReport;

use crate::elf::Isa;
use crate::linux::{Hidden, Role, Thread};

/// The reports that the user has asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Requests {
    pub trace: bool,
    pub stats: bool,
    pub perf_map: bool,
}

impl Requests {
    pub fn needs_blocks(self) -> bool {
        self.trace || self.perf_map
    }
}

/// The tools that watch translation.
pub struct Tools {
    requests: Requests,
    isa: Isa,
    locator: Locator,
    perf_map: PerfMap,
}

impl Tools {
    pub fn new(requests: Requests, isa: Isa, hidden: &Hidden) -> Self {
        let mut tools = Self { requests, isa, locator: Locator::default(), perf_map: PerfMap::default() };
        tools.begin_process(hidden);
        tools
    }

    /// Starts the reports that each process has to itself.
    pub fn begin_process(&mut self, hidden: &Hidden) {
        if self.requests.perf_map {
            self.perf_map.create(hidden);
        }
    }

    /// Is told that code has been mapped or unmapped.
    pub fn mappings_changed(&mut self) {
        self.locator.forget_mappings();
    }

    pub fn translated(&mut self, block: &BlockReport<'_>) {
        let hidden = Thread::current_hidden();
        let place = self.locator.locate(block.pc);
        if self.requests.perf_map {
            self.perf_map.add(block, &place, &hidden);
        }
        if self.requests.trace && hidden.get(Role::Report).is_some() {
            hidden.write(Role::Report, &trace::describe(block, &place, self.isa));
        }
    }
}
