//! The moments in a process's life that its tools are told of.

use std::ffi::CString;

use weft_translator::EngineKind;

use super::memory::pages;
use super::syscall::Arguments;
use super::{Role, Thread, procfs};
use crate::host::{Outcome, Sysno};
use crate::tools::{self, Debugging, Escaped, Identity, MemoryChange, gdb};
use crate::trace::record::Record;

/// How a program is about to end.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Exit(i32),
    Signal(i32),
    /// By an `execve`, if that succeeds.
    Exec,
    /// The same, of a program that will not be under weft.
    ExecElsewhere,
}

impl Thread {
    /// Starts the reports on a program, on its first thread.
    pub(super) fn begin_reports(&mut self, engine: EngineKind) -> Outcome<()> {
        let (process, requests) = (self.process, &self.process.settings.reports);
        if let Some(identity) = requests.lineage.as_deref().and_then(Identity::from_lineage) {
            self.identity = identity;
        }
        if requests.needs_ending() {
            process.translator.lock().memory().tools.choose_probes(requests, process.is_mirrored);
            crate::host::lock(&self.signals.actions).take_over_fatal_signals();
        }
        if requests.trace.is_some() {
            let engine = match engine {
                EngineKind::Mirror => "mirror",
                EngineKind::Jit(_) => "jit",
                EngineKind::Interp(_) => "interp",
            };
            let file = Escaped::path(&process.program_path()).to_string();
            let program = Record::Program { file, isa: process.abi.isa().platform(), engine };
            let mut locked = process.translator.lock();
            let mappings = procfs::guest_mappings(locked.memory());
            locked.memory().tools.begin_program(program, &mappings);
        }
        requests.debugging.map_or(Ok(()), |how| gdb::start(self, how == Debugging::Inherited))
    }

    /// Shows what a system call that has succeeded did to the memory map, if anything.
    pub(super) fn trace_memory_call(&self, number: Sysno, arguments: &Arguments, result: u64) {
        if self.process.settings.reports.trace.is_none() {
            return;
        }
        let [address, length, third, flags, descriptor, offset] = *arguments;
        let file = (flags as i32 & libc::MAP_ANONYMOUS == 0).then_some((descriptor as i32, offset));
        let changes = match number {
            Sysno::mmap => vec![(pages(result, length), MemoryChange::Mapped(third as i32, file))],
            Sysno::munmap => vec![(pages(address, length), MemoryChange::Unmapped)],
            Sysno::mprotect | Sysno::pkey_mprotect => {
                vec![(pages(address, length), MemoryChange::Protected(third as i32))]
            }
            Sysno::mremap => {
                let old = if flags as i32 & libc::MREMAP_DONTUNMAP == 0 { pages(address, length) } else { 0..0 };
                vec![(old, MemoryChange::Unmapped), (pages(result, third), MemoryChange::Appeared)]
            }
            Sysno::shmat => {
                let attached = procfs::mappings().into_iter().filter(|it| it.range.start == result);
                attached.map(|it| (it.range, MemoryChange::Appeared)).collect()
            }
            Sysno::brk => {
                vec![(self.process.translator.lock().memory().heap.start..pages(result, 0).end, MemoryChange::Heap)]
            }
            _ => return,
        };
        let mut locked = self.process.translator.lock();
        changes.into_iter().for_each(|(range, change)| locked.memory().tools.memory_changed(&range, change));
    }

    /// The tools' descriptors that the next weft inherits.
    pub(super) fn lasting_roles(&self) -> impl Iterator<Item = Role> + use<> {
        let is_debugged = self.debugger().is_some();
        Role::OF_TOOLS.into_iter().filter(move |&role| role != Role::Debugger || is_debugged)
    }

    /// The options that let the next weft go on with this process's reports.
    pub(super) fn report_options(&self) -> Vec<CString> {
        let requests = &self.process.settings.reports;
        let is_named = requests.trace.is_some() || requests.summary.is_some();
        let lineage = is_named.then(|| format!("--lineage={}", self.identity.lineage()));
        let kept = self
            .lasting_roles()
            .filter_map(|role| Some(format!("--tool-file={}:{}", role as u8, self.hidden.get(role)?)));
        lineage.into_iter().chain(kept).filter_map(|option| CString::new(option).ok()).collect()
    }

    /// Writes the reports that are due when this program ends.
    pub(super) fn finish_reports(&self, ending: Ending) {
        let requests = &self.process.settings.reports;
        if !self.is_counted || !requests.needs_ending() && requests.trace.is_none() {
            return;
        }
        let mut locked = self.process.translator.lock();
        if requests.execution.is_some() {
            for vcpu in locked.attached().collect::<Vec<_>>() {
                // SAFETY: a processor is the first field of its thread, which stays while it is attached.
                locked.memory().tools.list_blocks(unsafe { &*vcpu.cast::<Thread>() });
            }
        }
        locked.memory().tools.finish(ending != Ending::Exec);
        if requests.stats && ending != Ending::ExecElsewhere {
            tools::report_stats(locked.stats(), &self.hidden);
        }
        let status = match ending {
            Ending::Exit(status) => Some(Ok(status)),
            Ending::Signal(signal) => Some(Err(signal)),
            Ending::Exec | Ending::ExecElsewhere => None,
        };
        if status.is_some() {
            locked.memory().tools.end();
        }
        drop(locked);
        match (self.debugger(), status) {
            (Some(debugger), Some(status)) => debugger.end(self, status),
            (Some(debugger), None) => debugger.wait_until_running(self),
            _ => {}
        }
    }
}
