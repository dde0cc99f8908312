//! One guest thread: its loop between translated code and the things that need the host.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use bytemuck::Pod;
use weft_translator::guest::aarch64;
use weft_translator::host::x64::thread::gs_base;
use weft_translator::instrument::log::BlockLog;
use weft_translator::{GuestAddress, Stop, Trap, Vcpu, interp};

use super::descriptors::Hidden;
use super::memory::pages;
use super::placement::Placed;
use super::process::{self, Process};
use super::signal::{self, Fault, Info};
use super::{syscall, user};
use crate::host::stacks::Stacks;
use crate::host::{self, Errno, Outcome, Sysno, ThreadStorage};
use crate::tools::Identity;

#[repr(C)]
pub struct Thread {
    /// First, so that the pointer to it which a signal handler finds is a pointer to the thread.
    pub vcpu: Vcpu,
    pub process: &'static Process,
    pub(super) signals: signal::State,
    /// Shared by the threads that share a descriptor table.
    pub hidden: Arc<Hidden>,
    pub identity: Identity,
    pub(super) stacks: Stacks,
    /// `None` on the first thread, which has the C library's.
    pub(super) storage: Option<ThreadStorage>,
    /// Whether [`Process::running_threads`] counts this one. A `vfork` child shares memory, but is another process.
    pub(super) is_counted: bool,
    /// Whether the parent waits for this thread to leave the address space, as in `vfork`.
    pub(super) is_freed_by_parent: bool,
    /// Set by the thread as the last thing that it does.
    pub(super) gone: AtomicU32,
    /// The arguments of an `execve`. They are kept here because a `vfork` child that succeeds frees nothing.
    pub(super) exec_arguments: syscall::ExecArguments,
    pub(super) i386: syscall::i386::State,
    releases_seen: u64,
    has_used_wild_address: bool,
}

// SAFETY: only its own thread uses a `Thread` while that runs; another frees it afterwards.
unsafe impl Send for Thread {}

impl Thread {
    pub(super) fn placed(
        process: &'static Process,
        mut vcpu: Vcpu,
        stacks: Stacks,
        signals: signal::State,
        hidden: Arc<Hidden>,
    ) -> Outcome<Placed> {
        if process.settings.reports.execution.is_some() {
            vcpu.log = BlockLog::new();
        }
        let thread = Self {
            vcpu,
            process,
            signals,
            hidden,
            identity: Identity::default(),
            stacks,
            storage: None,
            is_counted: true,
            is_freed_by_parent: false,
            gone: AtomicU32::new(0),
            exec_arguments: syscall::ExecArguments::default(),
            i386: Default::default(),
            releases_seen: 0,
            has_used_wild_address: false,
        };
        let mut locked = process.translator.lock();
        let thread = Placed::new(thread, locked.memory().tools.areas())?;
        // SAFETY: the processor stays in place, and every thread is detached before it is dropped.
        unsafe { locked.attach(&thread.vcpu) };
        Ok(thread)
    }

    /// Makes this the calling thread's state. Signals must not reach weft's handler before then.
    pub(super) fn bind(&mut self) {
        self.vcpu.bind();
        let stack = self.stacks.signal();
        let description = [stack.start, 0, stack.end - stack.start];
        // SAFETY: the stack is this thread's alone.
        unsafe { host::system_call(Sysno::sigaltstack, [host::address_of(&description), 0]) }
            .expect("the signal stack is large enough");
    }

    /// The calling thread, for a tool to look at while it is being told of something.
    pub fn current() -> &'static Self {
        // SAFETY: tools are told of things only on bound threads, which change nothing of their own meanwhile.
        unsafe { &*(gs_base() as *const Self) }
    }

    pub(super) fn run(&mut self) -> ! {
        loop {
            match self.run_guest() {
                Stop::Trap(trap @ (Trap::SystemCall | Trap::LegacySystemCall)) => syscall::dispatch(self, trap),
                Stop::Trap(Trap::CodeChanged) => {
                    self.process.translator.lock().invalidate(aarch64::state::changed_code(&self.vcpu.cpu));
                }
                Stop::Trap(Trap::NoCode) => self.stop_without_code(),
                Stop::Trap(Trap::Unsupported) if self.process.is_mirrored => self.interpret_instruction(),
                Stop::Trap(trap) => self.raise_trap(trap),
                Stop::Interrupted => self.deliver_signals(None),
                Stop::Fault => self.handle_fault(),
                Stop::Fetch(address) => match self.process.abi.run_kernel_function(self) {
                    Some(Ok(()) | Err(Errno::ERESTARTSYS)) => {}
                    _ => self.raise(self.fetch_fault(address), None),
                },
                Stop::Observed | Stop::Guard => {}
                Stop::Stepped => self.raise(Fault::single_step(self.vcpu.cpu.pc), None),
            }
        }
    }

    fn raise_trap(&mut self, trap: Trap) {
        self.raise(self.process.abi.trap_fault(trap, &self.vcpu.cpu), Some(trap));
    }

    /// Runs an instruction that `mirror` cannot copy.
    fn interpret_instruction(&mut self) {
        let (mut bytes, pc) = ([0; 15], self.vcpu.cpu.pc);
        let length = user::read_some(pc.0, &mut bytes);
        if self.process.guest.x86_processor().is_some_and(|processor| processor.lacks(&bytes[..length]).is_some()) {
            return self.raise_trap(Trap::Unsupported);
        }
        let is_stepping = self.process.abi.isa().guest().single_step_test()(&self.vcpu.cpu);
        // SAFETY: `signal::receive` passes faults on.
        let outcome = unsafe { weft_translator::interpret_unmirrored(&bytes[..length], &mut self.vcpu.cpu) };
        // A string instruction may take several turns.
        if self.process.settings.reports.summary.is_some() && outcome == interp::Outcome::Exit && self.vcpu.cpu.pc != pc
        {
            let length = self.process.abi.isa().instruction_length(&bytes[..length]);
            self.process.translator.lock().memory().tools.ran_alone(pc, length);
        }
        match outcome {
            interp::Outcome::Exit if is_stepping => self.raise(Fault::single_step(self.vcpu.cpu.pc), None),
            interp::Outcome::Exit => {}
            interp::Outcome::Trap(trap) => self.raise_trap(trap),
            interp::Outcome::Fault => self.handle_fault(),
        }
    }

    fn handle_fault(&mut self) {
        let fault = self.take_fault();
        let Info { number, code, .. } = fault.info;
        if number == libc::SIGSEGV && code == signal::SEGV_ACCERR && fault.details.is_write() {
            let mut locked = self.process.translator.lock();
            process::release(&mut locked, pages(fault.details.address, 1));
            // This thread or another has lifted a protection, which may have been the cause: try again.
            let releases = locked.memory().releases;
            if std::mem::replace(&mut self.releases_seen, releases) != releases {
                return;
            }
        }
        if let Some(guest) = self.process.abi.guest_for_wild_addresses()
            && fault.info.code == libc::SI_KERNEL
            && super::module::running().is_none()
            && !std::mem::replace(&mut self.has_used_wild_address, true)
        {
            return self.process.translator.lock().set_guest(guest);
        }
        self.raise(fault, None);
    }

    fn fetch_fault(&self, address: GuestAddress) -> Fault {
        let is_executable = self.process.translator.lock().memory().code_protection(address.0) != 0;
        Fault::fetch(address, syscall::is_mapped(pages(address.0, 1)), is_executable)
    }

    /// Whether signals must be delivered before the guest goes on.
    pub(super) fn is_interrupted(&self) -> bool {
        self.vcpu.interrupt_flag().load(Ordering::Relaxed) != 0
    }

    pub(super) fn request_delivery(&self) {
        self.vcpu.interrupt_flag().store(1, Ordering::Relaxed);
    }

    /// Makes a system call for the guest. It gives `ERESTARTSYS` if a signal must be delivered first.
    pub(super) fn call<const COUNT: usize>(&self, number: Sysno, arguments: [u64; COUNT]) -> Outcome {
        let arguments = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        // SAFETY: a guest in this process is trusted with it, and the calls that would harm weft have handlers.
        unsafe { host::interruptible_call(self.vcpu.interrupt_flag(), number, &arguments) }
    }

    /// Writes to guest memory as the kernel would.
    pub(super) fn write_bytes(&self, address: u64, bytes: &[u8]) -> Outcome<()> {
        self.process.prepare_write(pages(address, bytes.len() as u64));
        user::write_unguarded(address, bytes)
    }

    pub(super) fn write<T: Pod>(&self, address: u64, value: &T) -> Outcome<()> {
        self.write_bytes(address, bytemuck::bytes_of(value))
    }

    /// Writes through a pointer that may be null.
    pub(super) fn write_optional<T: Pod>(&self, address: u64, value: &T) -> Outcome<()> {
        if address == 0 { Ok(()) } else { self.write(address, value) }
    }
}
