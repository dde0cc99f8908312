//! The moments in a process's life that its tools are told of.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;

use weft_translator::EngineKind;

use super::memory::pages;
use super::syscall::Arguments;
use super::{Thread, procfs};
use crate::host::Sysno;
use crate::tools::{self, Escaped, Identity, MemoryChange};
use crate::trace::record::Record;

impl Thread {
    /// Starts the reports on a program, on its first thread.
    pub(super) fn begin_reports(&mut self, engine: EngineKind) {
        let (process, requests) = (self.process, &self.process.settings.reports);
        if let Some(identity) = requests.lineage.as_deref().and_then(Identity::from_lineage) {
            self.identity = identity;
        }
        if requests.needs_ending() {
            crate::host::lock(&self.signals.actions).take_over_fatal_signals();
        }
        if requests.trace.is_some() {
            let engine = match engine {
                EngineKind::Mirror => "mirror",
                EngineKind::Jit(_) => "jit",
                EngineKind::Interp(_) => "interp",
            };
            let file = Escaped(process.program_path().as_os_str().as_bytes()).to_string();
            let program = Record::Program { file, isa: process.abi.platform().to_str().unwrap_or_default(), engine };
            let mut locked = process.translator.lock();
            let mappings = procfs::guest_mappings(locked.memory());
            locked.memory().tools.begin_program(program, &mappings);
        }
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

    /// The options that let the next weft go on with this process's reports.
    pub(super) fn report_options(&self) -> Vec<CString> {
        let is_named = self.process.settings.reports.trace.is_some();
        let options = is_named.then(|| format!("--lineage={}", self.identity.lineage()));
        options.into_iter().filter_map(|option| CString::new(option).ok()).collect()
    }

    /// Writes the reports that are due when this program ends.
    pub(super) fn finish_reports(&self) {
        let requests = &self.process.settings.reports;
        if self.is_counted && (requests.stats || requests.trace.is_some()) {
            let mut locked = self.process.translator.lock();
            locked.memory().tools.finish();
            if requests.stats {
                tools::report_stats(locked.stats(), &self.hidden);
            }
        }
    }
}
