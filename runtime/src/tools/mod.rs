//! What weft can report about a guest: a trace, counts, coverage, names for `perf`, and where it crashed.

mod count;
mod cover;
mod crash;
mod escape;
mod execution;
pub mod gdb;
mod identity;
pub mod ledger;
mod locate;
mod message;
mod perf_map;
mod requests;
mod stats;
pub mod strace;
mod tally;
mod trace;

use std::cell::RefCell;
use std::ops::Range;

pub use crash::{report_crash, report_missing_code, report_own_crash};
pub use escape::Escaped;
use execution::Lister;
pub use identity::Identity;
use locate::Locator;
pub use message::warn;
use perf_map::PerfMap;
pub use requests::{CoverFormat, Debugging, Execution, Requests, Summary, TextFormat};
pub use stats::report_stats;
use tally::Tallies;
pub use trace::MemoryChange;
use trace::Tracer;
use weft_translator::GuestAddress;
use weft_translator::event::Event;
use weft_translator::instrument::Probes;

use crate::linux::{Areas, Hidden, Mapping, Role, Thread};
use crate::trace::Names;
use crate::trace::record::Record;

/// The tools that watch translation. They are used under the translator's lock.
pub struct Tools {
    /// What every instruction gets.
    probes: Probes,
    /// An engine asks for a tally while it holds the guest's memory, so these two change through a shared reference.
    locator: RefCell<Locator>,
    tallies: RefCell<Option<Tallies>>,
    perf_map: Option<PerfMap>,
    tracer: Option<Tracer>,
    lister: Option<Lister>,
    has_ended: bool,
}

impl Tools {
    pub fn new(requests: &Requests, hidden: &Hidden) -> Self {
        let mut tools = Self {
            probes: Probes::NONE,
            locator: RefCell::default(),
            tallies: RefCell::new(requests.summary.map(Tallies::new)),
            perf_map: requests.perf_map.then(PerfMap::default),
            tracer: requests.trace.clone().map(Tracer::new),
            lister: (requests.execution == Some(Execution::Blocks)).then(Lister::default),
            has_ended: false,
        };
        tools.begin_process(hidden);
        tools
    }

    /// Starts the reports that each process has to itself.
    pub fn begin_process(&mut self, hidden: &Hidden) {
        gdb::forget(hidden);
        if let Some(perf_map) = &mut self.perf_map {
            perf_map.create(hidden);
        }
        if let Some(tallies) = self.tallies.get_mut() {
            tallies.clear();
        }
    }

    /// Chooses the probes, before anything is translated.
    pub fn choose_probes(&mut self, requests: &Requests, is_mirrored: bool) {
        self.probes = match (requests.summary, requests.execution) {
            (Some(Summary::Count(_)), _) => Probes::COUNT,
            (Some(Summary::Cover(_)), _) => Probes::MARK,
            // A call from mirrored code costs too much for every block.
            (_, Some(Execution::Blocks)) if is_mirrored => Probes::LOG,
            (_, Some(_)) => Probes::BLOCK,
            _ => Probes::NONE,
        };
    }

    #[inline]
    pub fn probes(&self, pc: GuestAddress) -> Probes {
        self.probes | Probes::INSTRUCTION.when(gdb::attached().is_some_and(|debugger| debugger.has_breakpoint(pc)))
    }

    pub fn tally(&self, boundaries: &[GuestAddress]) -> Option<u32> {
        self.tallies.borrow_mut().as_mut()?.slot(boundaries, &mut self.locator.borrow_mut())
    }

    pub fn cut_short(&mut self, slot: u32, pc: GuestAddress, is_counted: bool) {
        if let Some(tallies) = self.tallies.get_mut() {
            tallies.cut_short(slot, pc, is_counted);
        }
    }

    /// Is told of an instruction that has run outside the cache.
    pub fn ran_alone(&mut self, pc: GuestAddress, length: usize) {
        if let Some(tallies) = self.tallies.get_mut() {
            tallies.ran_alone(pc, length, self.locator.get_mut());
        }
    }

    /// Where threads must be placed, if they have tallies.
    pub fn areas(&mut self) -> Option<&mut Areas> {
        self.tallies.get_mut().as_mut().map(|tallies| &mut tallies.areas)
    }

    /// Adds to the trace, after the blocks that the calling thread has run, unless there is none or nothing reads it.
    fn trace(&mut self, action: impl FnOnce(&mut Tracer, &Thread, &mut Locator)) {
        let Some(tracer) = &mut self.tracer else { return };
        let (thread, locator) = (Thread::current(), self.locator.get_mut());
        if thread.hidden.get(Role::Report).is_some() {
            self.lister.iter_mut().for_each(|lister| lister.drain(thread, &thread.hidden, tracer, locator));
            action(tracer, thread, locator);
        }
    }

    /// Is told that the first thread is about to run a program.
    pub fn begin_program(&mut self, program: Record, mappings: &[Mapping]) {
        self.trace(|tracer, thread, _| tracer.begin(thread, program, mappings));
    }

    /// Is told that code has been mapped or unmapped.
    pub fn code_mapping_changed(&mut self, range: Range<u64>) {
        self.locator.get_mut().mapping_changed(range);
        self.lister.iter_mut().for_each(Lister::forget);
    }

    /// Is told of what the guest has done to its memory.
    pub fn memory_changed(&mut self, range: &Range<u64>, change: MemoryChange) {
        self.trace(|tracer, thread, _| tracer.memory_changed(thread, range, change));
    }

    pub fn observe(&mut self, event: Event<'_>) {
        if let (Some(perf_map), Event::Translated(block)) = (&mut self.perf_map, event) {
            perf_map.add(block, &self.locator.get_mut().place(block.pc), &Thread::current().hidden);
        }
        self.trace(|tracer, thread, locator| tracer.observe(thread, event, locator));
    }

    /// Lists the block that the calling thread is about to run, with its registers.
    pub fn list_registers(&mut self) {
        self.trace(|tracer, thread, locator| execution::list_with_registers(thread, tracer, locator));
    }

    /// Lists the blocks in a thread's log. Says whether the trace has just lost its reader, and so needs no more probes.
    pub fn list_blocks(&mut self, thread: &Thread) -> bool {
        self.trace(|_, _, _| {});
        let hidden = &Thread::current().hidden;
        match (&mut self.lister, &mut self.tracer, hidden.get(Role::Report)) {
            (Some(lister), Some(tracer), Some(_)) => lister.drain(thread, hidden, tracer, self.locator.get_mut()),
            (_, _, None) => return std::mem::take(&mut self.probes) != Probes::NONE,
            _ => {}
        }
        false
    }

    /// Writes what is due when a program ends. If the process ends too, only the first thread to get here does that.
    pub fn finish(&mut self, is_last_program: bool) {
        if self.has_ended {
            return;
        }
        let thread = Thread::current();
        let is_first_process = thread.identity.origin().process == "1";
        if is_first_process && is_last_program {
            self.trace(|tracer, thread, _| tracer.finish(thread));
        }
        if let Some(tallies) = self.tallies.get_mut()
            && let Err(error) =
                ledger::settle(tallies, self.locator.get_mut(), &thread.hidden, is_first_process && is_last_program)
            && error.kind() != std::io::ErrorKind::BrokenPipe
        {
            warn(format_args!("cannot write the report: {error}; name another file with -o"));
        }
    }

    /// Is told that the process is certain to end, so that no other thread writes the reports again.
    pub fn end(&mut self) {
        self.has_ended = true;
    }
}
