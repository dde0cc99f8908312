//! What weft can report about a guest: a trace, counts, names for `perf`, and where it crashed.

mod crash;
mod escape;
mod locate;
mod perf_map;
mod stats;
pub mod strace;
mod trace;

pub use crash::{report_crash, report_missing_code, report_own_crash};
pub use escape::Escaped;
use locate::Locator;
use perf_map::PerfMap;
pub use stats::report_stats;
use weft_translator::event::Event;

use crate::elf::Isa;
use crate::linux::{Hidden, Role, Thread};

/// The reports that the user has asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Requests {
    /// What a trace shows of each block. With none of these, there is no trace.
    pub guest_code: bool,
    pub bytecode: bool,
    pub host_code: bool,
    pub system_calls: bool,
    pub stats: bool,
    pub perf_map: bool,
}

impl Requests {
    fn traces(self) -> bool {
        self.guest_code || self.bytecode || self.host_code
    }

    /// Whether anything is written to the report's descriptor.
    pub fn has_text(self) -> bool {
        self.traces() || self.system_calls || self.stats
    }

    pub fn needs_blocks(self) -> bool {
        self.traces() || self.perf_map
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

    pub fn observe(&mut self, event: Event<'_>) {
        let Event::Translated(block) = event else { return };
        let hidden = Thread::current_hidden();
        let place = self.locator.locate(block.pc);
        if self.requests.perf_map {
            self.perf_map.add(block, &place, &hidden);
        }
        if self.requests.traces() && hidden.get(Role::Report).is_some() {
            hidden.write(Role::Report, &trace::describe(block, &place, self.isa, self.requests));
        }
    }
}
