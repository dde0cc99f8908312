//! The reports that the user can ask for.

use clap::ValueEnum;

use crate::trace::Options;

/// What a trace shows of each block that runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Execution {
    Blocks,
    Registers,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum TextFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum CoverFormat {
    /// Basic blocks, for Lighthouse and similar viewers
    Drcov,
    /// Source lines, for genhtml; the program must be built with -g
    Lcov,
}

/// A report on a whole run, which is written at its end.
#[derive(Clone, Copy, Debug)]
pub enum Summary {
    Count(TextFormat),
    Cover(CoverFormat),
}

/// How GDB comes to be connected.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Debugging {
    Port(u16),
    /// It was debugging the program that executed this one.
    Inherited,
}

#[derive(Clone, Debug, Default)]
pub struct Requests {
    pub trace: Option<Options>,
    pub execution: Option<Execution>,
    pub summary: Option<Summary>,
    pub debugging: Option<Debugging>,
    pub system_calls: bool,
    pub stats: bool,
    pub perf_map: bool,
    /// The [`Identity::lineage`](super::Identity::lineage) of a process that has executed this program.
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

    /// Whether any tool must see each translation, or add to it.
    pub fn follows_code(&self) -> bool {
        self.trace.is_some()
            || self.execution.is_some()
            || self.summary.is_some()
            || self.debugging.is_some()
            || self.perf_map
    }

    /// Whether a thread must leave the cache for every system call.
    pub fn needs_system_calls(&self) -> bool {
        self.system_calls || self.execution.is_some() || self.debugging.is_some()
    }

    /// Whether anything is left to do when the process ends, so that no signal may end it unseen.
    pub fn needs_ending(&self) -> bool {
        self.stats || self.execution.is_some() || self.summary.is_some() || self.debugging.is_some()
    }
}
