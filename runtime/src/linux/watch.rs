//! Runs a thread's guest code under the tools that follow it as it goes: `--exec` and the debugger.

use libc::{CLONE_FILES, CLONE_FS, CLONE_SETTLS, CLONE_SIGHAND, CLONE_SYSVSEM, CLONE_THREAD, CLONE_VM};
use weft_translator::instrument::Observer;
use weft_translator::{Stop, Vcpu};

use super::{Thread, signal};
use crate::host::stacks::Stacks;
use crate::host::{self, Outcome, Sysno, ThreadStorage};
use crate::tools::Execution;
use crate::tools::gdb::{self, Debugger};

struct Watch {
    execution: Option<Execution>,
    debugger: Option<&'static Debugger>,
}

impl Observer for Watch {
    fn before(&mut self, vcpu: &mut Vcpu, starts_block: bool) -> bool {
        let has_room = match self.execution.filter(|_| starts_block) {
            Some(Execution::Blocks) if !Thread::current().process.is_mirrored => vcpu.log.push(vcpu.cpu.pc),
            Some(Execution::Registers) => {
                let mut locked = Thread::current().process.translator.lock();
                locked.memory().tools.list_registers();
                true
            }
            _ => true,
        };
        has_room && !self.debugger.is_some_and(|debugger| debugger.has_breakpoint(vcpu.cpu.pc))
    }
}

/// What a thread of weft's own does. It gives the status to exit with.
pub type Errand = Box<dyn FnOnce(&Thread) -> u64>;

impl Thread {
    /// The debugger, if this thread is under it. A `vfork` child is another process.
    pub(super) fn debugger(&self) -> Option<&'static Debugger> {
        gdb::attached().filter(|_| self.is_counted)
    }

    /// Runs guest code until it needs its host.
    #[inline]
    pub(super) fn run_guest(&mut self) -> Stop {
        match (self.process.settings.reports.execution, self.debugger()) {
            // SAFETY: the thread is attached, bound and placed, and `signal::receive` passes faults on.
            (None, None) => unsafe { self.process.translator.run(&mut self.vcpu) },
            (execution, debugger) => self.run_watched(Watch { execution, debugger }),
        }
    }

    #[inline(never)]
    fn run_watched(&mut self, mut watch: Watch) -> Stop {
        let (translator, is_step) = (&self.process.translator, watch.debugger.is_some_and(|it| it.before_run(self)));
        let traps = self.vcpu.traps_each_instruction();
        // SAFETY: as in `run_guest`, and the thread has a log if any probe writes to one.
        let stop = unsafe {
            if is_step {
                translator.step(&mut self.vcpu, &mut watch)
            } else {
                translator.run_observed(&mut self.vcpu, &mut watch)
            }
        };
        if let Some(debugger) = watch.debugger {
            debugger.after_run(self, stop, is_step);
        }
        if watch.execution.is_some() {
            let mut locked = translator.lock();
            if locked.memory().tools.list_blocks(self) {
                locked.retranslate();
            }
            self.vcpu.log.empty(matches!(stop, Stop::Observed | Stop::Stepped));
        }
        if is_step && stop == Stop::Stepped && !traps { Stop::Observed } else { stop }
    }

    /// Starts a thread that runs no guest code and takes none of the guest's signals.
    pub fn start_assistant(&mut self, errand: Errand) -> Outcome<()> {
        unsafe extern "C" fn begin(job: u64) -> ! {
            // SAFETY: the parent has given this thread the box.
            let (thread, errand) = *unsafe { Box::from_raw(job as *mut (&'static mut Thread, Errand)) };
            thread.bind();
            thread.set_mask(u64::MAX);
            let status = errand(thread);
            Thread::block_every_signal();
            // SAFETY: signals are blocked.
            unsafe { host::exit_thread(&thread.gone, status) }
        }

        let signals = signal::State::new(self.signals.actions.clone());
        let thread =
            Self::placed(self.process, self.vcpu.duplicate(), Stacks::new()?, signals, self.hidden.clone())?.leak();
        let (stack, storage) = (thread.stacks.main().end, thread.storage.insert(ThreadStorage::new()).pointer());
        let flags = CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM | CLONE_SETTLS;
        let job = Box::into_raw(Box::new((thread, errand))) as u64;
        let mask = self.pause_signals()?;
        // SAFETY: the thread has its own stack and storage.
        let started = unsafe { host::clone_onto(Sysno::clone, [flags as u64, stack, 0, 0, storage], begin, job) };
        self.set_mask(mask);
        started.map(drop)
    }
}
