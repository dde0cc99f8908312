//! One guest thread as the engines see it: its registers, and the words that generated code shares with Rust.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, compiler_fence};

use super::{Landmarks, Stop};
use crate::host::x64::backend::JitState;
use crate::host::x64::escape::Escape;
use crate::host::x64::extended::ExtendedState;
use crate::host::x64::thread::{self, HostRegisters};
use crate::instrument::call_out::Watcher;
use crate::instrument::log::BlockLog;
use crate::{Cpu, GuestAddress, HostAddress};

/// Values of [`Vcpu::exit`] that are not the id of an exit.
pub(crate) mod exit {
    /// A search of the look-up table failed. The entry kind is added to this.
    pub const LOOKUP: u32 = 0xffff_ff00;
    /// The thread has stored the guest's PC and wants the dispatcher to look at it, as the block there may be hot.
    pub const PAUSED: u32 = 0xffff_ffe0;
    /// The guest makes a system call.
    pub const SYSTEM_CALL: u32 = 0xffff_fff0;
    /// The thread was interrupted before it ran anything.
    pub const NOT_ENTERED: u32 = 0xffff_fff1;
    /// A signal stopped the thread in a block, with the registers in [`super::Vcpu::host`].
    pub const SIGNAL: u32 = 0xffff_fff2;
    /// As `SIGNAL`, and the instruction there caused it.
    pub const FAULT: u32 = 0xffff_fff3;
    /// The observer ended the run, and the registers are exact.
    pub const OBSERVED: u32 = 0xffff_fff4;
}

/// Where generated code finds the fields of a [`Vcpu`], from the base of `gs`.
pub(crate) mod offsets {
    use std::mem::offset_of;

    use super::Vcpu;

    pub const PC: i32 = offset_of!(Vcpu, cpu.pc) as i32;
    pub const INTERRUPT: i32 = offset_of!(Vcpu, interrupt) as i32;
    /// The word whose low six bytes are the end of `stack_limit`, and whose top two are the start of `interrupt`.
    pub const POLL: i32 = INTERRUPT - 6;
    pub const INSIDE: i32 = offset_of!(Vcpu, inside) as i32;
    pub const EXIT: i32 = offset_of!(Vcpu, exit) as i32;
    pub const CHECK_BUDGET: i32 = offset_of!(Vcpu, check_budget) as i32;
    pub const NEXT: i32 = offset_of!(Vcpu, next) as i32;
    pub const HOST_STACK: i32 = offset_of!(Vcpu, host_stack) as i32;
    pub const HOST_FS: i32 = offset_of!(Vcpu, host_fs) as i32;
    pub const HOST_FLAGS: i32 = offset_of!(Vcpu, host.flags) as i32;
    /// The address of the log's next entry.
    pub const LOG: i32 = offset_of!(Vcpu, log) as i32;
    pub const EXTENDED: i32 = offset_of!(Vcpu, extended) as i32;

    pub const fn int(register: usize) -> i32 {
        (offset_of!(Vcpu, cpu.ints) + register * 8) as i32
    }
}

/// How many byte checks a thread passes between two reports that checked code is hot.
pub(crate) const CHECK_BUDGET: u32 = 20_000;

/// A virtual processor. It must stay in place from [`attach`](super::Locked::attach) until it is detached.
#[repr(C)]
pub struct Vcpu {
    /// The guest's registers, whenever [`Translator::run`](super::Translator::run) is not running.
    pub cpu: Cpu,
    /// See [`Self::set_stack_limit`].
    stack_limit: u64,
    pub(crate) interrupt: AtomicU32,
    /// Whether the thread may be running a block, or still needs the cache to learn where it stopped.
    pub(crate) inside: AtomicU32,
    /// Why the thread last left the cache.
    pub(crate) exit: u32,
    pub(crate) check_budget: u32,
    /// The target of a jump that has no register to spare.
    next: HostAddress,
    pub(crate) host_stack: u64,
    host_fs: u64,
    pub(crate) host: HostRegisters,
    /// The stop that goes with [`exit::FAULT`], if no signal did.
    pub(crate) raised: Option<Stop>,
    /// The value of `epoch` when the thread last entered the cache with the lock.
    pub(crate) generation: u64,
    pub(crate) epoch: Arc<AtomicU64>,
    /// Whether a flush makes this thread pass a fence, so that it needs none of its own on the way into the cache.
    pub(crate) is_fenced_by_others: bool,
    pub(crate) watcher: Watcher,
    /// Whether the block that is running is a single step.
    pub(crate) is_in_step: bool,
    /// An instruction that the observer has been told of and that has not completed. A run that starts there does not
    /// tell it again.
    pub announced: Option<GuestAddress>,
    /// Where [`Probes::LOG`](crate::instrument::Probes::LOG) writes.
    pub log: BlockLog,
    pub(crate) jit: JitState,
    pub(crate) landmarks: Landmarks,
    /// The floating-point and vector registers, for an engine that leaves the whole of the host's to the guest.
    pub(crate) extended: ExtendedState,
}

impl Vcpu {
    pub(crate) fn unattached() -> Self {
        Self {
            cpu: Cpu::default(),
            stack_limit: 0,
            interrupt: AtomicU32::new(0),
            inside: AtomicU32::new(0),
            exit: 0,
            check_budget: CHECK_BUDGET,
            next: HostAddress(0),
            host_stack: 0,
            host_fs: 0,
            host: HostRegisters::default(),
            raised: None,
            generation: u64::MAX,
            epoch: Arc::default(),
            is_fenced_by_others: false,
            watcher: Watcher::default(),
            is_in_step: false,
            announced: None,
            log: BlockLog::default(),
            jit: JitState::default(),
            landmarks: Landmarks::NONE,
            extended: ExtendedState::default(),
        }
    }

    /// A new processor with the same guest registers, as a new thread starts with.
    pub fn duplicate(&self) -> Self {
        let (landmarks, epoch) = (self.landmarks.clone(), self.epoch.clone());
        Self { cpu: self.cpu.clone(), extended: self.extended.clone(), landmarks, epoch, ..Self::unattached() }
    }

    /// Keeps the cache from being reset, without the lock. It fails if a flush has begun since the thread last had that.
    #[inline]
    pub(crate) fn go_inside(&self) -> bool {
        if self.is_fenced_by_others {
            self.inside.store(1, Ordering::Relaxed);
            compiler_fence(Ordering::SeqCst);
        } else {
            self.inside.swap(1, Ordering::SeqCst);
        }
        let is_current = self.epoch.load(Ordering::SeqCst) == self.generation;
        if !is_current {
            self.inside.store(0, Ordering::Release);
        }
        is_current
    }

    /// Forgets the calls that have not returned, as is best before the owner starts a new one.
    #[inline]
    pub fn forget_returns(&mut self) {
        self.jit.forget_returns();
    }

    /// Whether the guest has asked for a trap after each instruction.
    pub fn traps_each_instruction(&self) -> bool {
        (self.landmarks.is_stepping)(&self.cpu)
    }

    /// Whether the host's code at `pc` is a translation that this processor may be running.
    pub fn runs_code_at(&self, pc: HostAddress) -> bool {
        self.landmarks.blocks.contains(&pc) || self.landmarks.subroutines.contains(&pc)
    }

    /// Makes the calling thread the one that runs this processor.
    pub fn bind(&mut self) {
        self.host_fs = thread::fs_base();
        thread::set_gs_base(std::ptr::from_mut(self) as u64);
    }

    /// The `fs` base that Rust needs on this processor's thread.
    pub fn host_fs_base(&self) -> u64 {
        self.host_fs
    }

    /// The floating-point and vector registers of an x86 guest.
    pub fn extended_state(&self) -> ExtendedState {
        if self.landmarks.owns_extended_state { self.extended.clone() } else { ExtendedState::from_cpu(&self.cpu) }
    }

    /// Sets the floating-point and vector registers of an x86 guest.
    pub fn set_extended_state(&mut self, state: ExtendedState) {
        if self.landmarks.owns_extended_state { self.extended = state } else { state.to_cpu(&mut self.cpu) }
    }

    /// Makes the word at [`offsets::POLL`] equal to `limit` while the thread is not interrupted, and above every address
    /// while it is. One comparison with a stack pointer then tests for both.
    pub(crate) fn set_stack_limit(&mut self, limit: u64) {
        // The poll's load spans two fields, so it would have to wait for a store to this one.
        if self.stack_limit != limit << 16 {
            self.stack_limit = limit << 16;
        }
    }

    /// Nonzero from [`Self::interrupt`] until the owner clears it. The guest does not run meanwhile.
    pub fn interrupt_flag(&self) -> &AtomicU32 {
        &self.interrupt
    }

    /// From a signal handler on this processor's thread: makes the guest stop at an instruction boundary.
    pub fn interrupt(&mut self, registers: &mut HostRegisters) {
        self.interrupt.store(1, Ordering::Relaxed);
        let pc = HostAddress(registers.pc);
        if let Some(window) = self.landmarks.windows.iter().find(|window| window.code.contains(&pc)) {
            registers.pc = window.escape.0;
        } else if !self.landmarks.polls {
            self.stop_in_block(registers, exit::SIGNAL);
        }
    }

    /// From a signal handler on this processor's thread: makes the guest stop at the instruction that faulted.
    /// Returns `false` if the fault is not in guest code.
    pub fn fault(&mut self, registers: &mut HostRegisters) -> bool {
        if self.landmarks.subroutines.contains(&HostAddress(registers.pc)) {
            let stack = &mut registers.general[crate::guest::x86::state::RSP];
            // SAFETY: a subroutine has only its return address on the stack where it can fault.
            registers.pc = unsafe { *std::ptr::with_exposed_provenance::<u64>(*stack as usize) } - 1;
            *stack += 8;
        }
        self.stop_in_block(registers, exit::FAULT) || Escape::current().map(|escape| escape.take(registers)).is_some()
    }

    fn stop_in_block(&mut self, registers: &mut HostRegisters, why: u32) -> bool {
        let in_block = self.landmarks.blocks.contains(&HostAddress(registers.pc));
        if in_block {
            self.host = *registers;
            self.exit = why;
            registers.pc = self.landmarks.leave_after_signal.0;
            registers.flags &= !crate::guest::x86::state::CONTROL_FLAG_BITS;
        }
        in_block
    }
}
