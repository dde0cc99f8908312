//! The guest's signal mask, and the delivery of signals to its handlers.

use std::sync::atomic::{Ordering, compiler_fence};

use libc::{SIG_BLOCK, SIG_SETMASK, SIG_UNBLOCK, SIGSEGV};
use weft_translator::Trap;

use super::actions::exchange_host_action;
use super::{
    Action, AlternateStack, FROZEN, Fault, Info, NEVER_BLOCKED, SET_SIZE, SS_AUTODISARM, UNBLOCKABLE, bit,
    change_host_mask,
};
use crate::host::{self, Errno, FaultDetails, Outcome, Sysno, address_of, address_of_mut, lock, system_call};
use crate::linux::Thread;
use crate::linux::reports::Ending;

/// The code of a SIGSYS that gives the address after the call that a filter has refused.
const SYS_SECCOMP: i32 = 1;

/// What goes into a signal frame.
pub struct Delivery {
    pub info: Info,
    pub details: FaultDetails,
    pub action: Action,
    /// The mask and the alternate stack that the handler's return restores.
    pub saved: Restored,
    /// The frame goes below this.
    pub stack_top: u64,
    /// It must not go below this, if it is on the alternate stack.
    pub stack_limit: u64,
}

/// The part of a signal frame that is not registers.
#[derive(Clone, Copy)]
pub struct Restored {
    pub mask: u64,
    pub alternate_stack: AlternateStack,
    /// Where a module's spare registers were saved, or zero. The frame has it in a word that the kernel leaves unused.
    pub spare_registers: u64,
}

/// Sends a signal to this thread again, for the kernel to keep or act on.
fn requeue(info: &Info) {
    // SAFETY: the calls only send a signal, which a process may do to itself with any details.
    let _ = unsafe {
        let [process, thread] = [Sysno::getpid, Sysno::gettid].map(|call| system_call(call, []).unwrap_or_default());
        system_call(Sysno::rt_tgsigqueueinfo, [process, thread, info.number as u64, address_of(info)])
    };
}

impl Thread {
    /// Takes over the signal state that the process started with.
    pub fn inherit_signals(&mut self) {
        lock(&self.signals.actions).take_over_faults();
        self.signals.blocked_in_name = change_host_mask(SIG_UNBLOCK, NEVER_BLOCKED) & NEVER_BLOCKED;
    }

    /// Runs an `execve` with the host's state for SIGSEGV and SIGBUS as the guest has asked, for the new program to
    /// inherit.
    pub fn with_true_signal_state(&self, exec: impl FnOnce() -> Outcome) -> Outcome {
        let ignored = || lock(&self.signals.actions).ignored_in_name();
        let ignore = Action { handler: libc::SIG_IGN as u64, ..Action::default() };
        for signal in ignored() {
            let _ = exchange_host_action(signal, Some(&ignore));
        }
        let blocked = self.signals.blocked_in_name;
        if blocked != 0 {
            change_host_mask(SIG_BLOCK, blocked);
            self.signals.inbox.held.iter().filter_map(|held| held.take()).for_each(|info| requeue(&info));
        }
        let result = self.ending(exec);
        for signal in ignored() {
            let _ = exchange_host_action(signal, Some(&host::signal_action(libc::SA_RESTART as u64)));
        }
        change_host_mask(SIG_UNBLOCK, NEVER_BLOCKED);
        result
    }

    /// Changes the guest's mask as `sigprocmask` does, and returns the old one.
    pub fn change_mask(&mut self, how: i32, set: u64) -> Outcome {
        let (host_set, mut old) = (set & !NEVER_BLOCKED, 0);
        self.call(Sysno::rt_sigprocmask, [how as u64, address_of(&host_set), address_of_mut(&mut old), SET_SIZE])?;
        let in_name = self.signals.blocked_in_name;
        self.set_blocked_in_name(match how {
            SIG_BLOCK => in_name | set,
            SIG_UNBLOCK => in_name & !set,
            _ => set,
        });
        Ok(old & !NEVER_BLOCKED | in_name)
    }

    fn set_blocked_in_name(&mut self, mask: u64) {
        self.signals.blocked_in_name = mask & NEVER_BLOCKED;
        if self.held_signals() & !self.signals.blocked_in_name != 0 {
            self.request_delivery();
        }
    }

    /// Blocks what can be blocked until [`Self::set_mask`], unless a signal must be delivered first. Returns the mask.
    pub fn pause_signals(&mut self) -> Outcome {
        self.change_mask(SIG_BLOCK, FROZEN)
    }

    /// Blocks every signal for good, on a thread that is about to end or has yet to start.
    pub fn block_every_signal() {
        change_host_mask(SIG_SETMASK, u64::MAX);
    }

    /// Runs `action` while no signal can arrive.
    pub fn with_every_signal_blocked<T>(action: impl FnOnce() -> T) -> T {
        let mask = change_host_mask(SIG_SETMASK, u64::MAX);
        let result = action();
        change_host_mask(SIG_SETMASK, mask);
        result
    }

    /// Sets the guest's mask, even if a signal is waiting.
    pub fn set_mask(&mut self, mask: u64) {
        let host_mask = mask & !NEVER_BLOCKED;
        let inbox = &self.signals.inbox;
        let arguments = [SIG_SETMASK as u64, address_of(&host_mask), 0, SET_SIZE, 0, 0];
        // SAFETY: the call only reads `host_mask`.
        while unsafe { host::interruptible_call(&inbox.is_frozen, Sysno::rt_sigprocmask, &arguments) }.is_err() {
            if inbox.is_frozen() {
                inbox.waiting.set(inbox.waiting.get().map(|(info, _)| (info, host_mask)));
                break;
            }
        }
        self.set_blocked_in_name(mask);
    }

    /// The pending signals that the kernel does not know of.
    pub fn held_signals(&self) -> u64 {
        compiler_fence(Ordering::SeqCst);
        self.signals.inbox.held.iter().filter_map(|held| held.get()).fold(0, |set, info| set | bit(info.number))
    }

    /// Removes a signal of `set` from those that [`Self::held_signals`] lists.
    pub fn take_held_signal(&self, set: u64) -> Option<Info> {
        self.signals.inbox.held.iter().find(|held| held.get().is_some_and(|info| set & bit(info.number) != 0))?.take()
    }

    /// The fault that stopped the guest, in the guest's terms.
    pub fn take_fault(&mut self) -> Fault {
        compiler_fence(Ordering::SeqCst);
        let mut fault = self.signals.inbox.fault.take().unwrap_or_else(Fault::protection);
        // These signals give the address of the instruction.
        if !matches!(fault.info.number, SIGSEGV | libc::SIGBUS) && fault.info.address != 0 {
            fault.info.address = self.vcpu.cpu.pc.0;
        }
        fault
    }

    /// Delivers a fault, which `trap` caused if weft found it itself.
    pub fn raise(&mut self, fault: Fault, trap: Option<Trap>) {
        self.deliver_signals(Some((fault, trap)));
    }

    /// Gives the guest's handlers the fault, and every signal that is waiting.
    pub fn deliver_signals(&mut self, fault: Option<(Fault, Option<Trap>)>) {
        let inbox = &self.signals.inbox;
        let host_mask = if inbox.is_frozen() { 0 } else { change_host_mask(SIG_SETMASK, FROZEN) };
        let waiting = if inbox.is_frozen() { inbox.waiting.take() } else { None };
        inbox.is_frozen.store(0, Ordering::Relaxed);
        self.vcpu.interrupt_flag().store(0, Ordering::Relaxed);
        let restored = waiting.map_or(host_mask, |(_, mask)| mask) & !NEVER_BLOCKED | self.signals.blocked_in_name;
        let mut masks = Masks { restored, active: self.signals.temporary_mask.take().unwrap_or(restored) };

        if let Some((fault, trap)) = fault {
            self.deliver_fault(fault, trap, &mut masks);
        }
        // The kernel too takes these before any other.
        while let Some(info) = self.take_held_signal(!(masks.active & NEVER_BLOCKED)) {
            self.deliver_sent(&info, &mut masks);
        }
        if let Some((mut info, _)) = waiting {
            if (info.number, info.code) == (libc::SIGSYS, SYS_SECCOMP) {
                info.address = self.vcpu.cpu.pc.0;
            }
            self.deliver_sent(&info, &mut masks);
        }
        self.set_mask(masks.restored);
    }

    fn deliver_fault(&mut self, fault: Fault, trap: Option<Trap>, masks: &mut Masks) {
        let signal = fault.info.number;
        if self.debugger().is_some_and(|debugger| !debugger.lets_through(self, signal)) {
            return;
        }
        let action = self.take_action(signal);
        if !action.is_handled() || masks.active & bit(signal) != 0 {
            crate::tools::report_crash(&fault, trap, &self.vcpu.cpu, self.process.abi, self.process.guest);
            self.die(&fault.info);
        }
        if self.enter_handler(&fault.info, fault.details, action, masks).is_err() {
            if signal == SIGSEGV {
                self.die(&Fault::protection().info);
            }
            self.deliver_fault(Fault::unwritable_frame(), None, masks);
        }
    }

    fn deliver_sent(&mut self, info: &Info, masks: &mut Masks) {
        if masks.active & bit(info.number) != 0 {
            change_host_mask(SIG_BLOCK, bit(info.number));
            return requeue(info);
        }
        if self.debugger().is_some_and(|debugger| !debugger.lets_through(self, info.number)) {
            return;
        }
        let action = self.take_action(info.number);
        if action.is_handled() {
            if self.enter_handler(info, FaultDetails::default(), action, masks).is_err() {
                self.deliver_fault(Fault::unwritable_frame(), None, masks);
            }
        } else if action.is_ignored() {
        } else if lock(&self.signals.actions).is_taken_over(info.number) {
            self.die(info);
        } else {
            // The guest gave up its handler while the signal was on its way.
            requeue(info);
        }
    }

    /// The action for a signal that is being delivered.
    fn take_action(&self, signal: i32) -> Action {
        let mut actions = lock(&self.signals.actions);
        let action = actions.get(signal).unwrap_or_default();
        if action.is_handled() && action.has(libc::SA_RESETHAND) {
            let _ = actions.set(signal, Action { handler: libc::SIG_DFL as u64, ..action });
        }
        action
    }

    fn enter_handler(&mut self, info: &Info, details: FaultDetails, action: Action, masks: &mut Masks) -> Outcome<()> {
        self.report_signal(info);
        let abi = self.process.abi;
        let alternate_stack = self.signals.alternate_stack;
        let stack_pointer = self.vcpu.cpu.ints[abi.stack_pointer()];
        let is_nested = alternate_stack.is_in_use(stack_pointer);
        let switches = action.has(libc::SA_ONSTACK) && alternate_stack.size != 0 && !is_nested;
        let mut delivery = Delivery {
            info: *info,
            details,
            action,
            saved: Restored { mask: masks.restored, alternate_stack, spare_registers: 0 },
            stack_top: match switches {
                true => alternate_stack.start.wrapping_add(alternate_stack.size),
                false => stack_pointer.wrapping_sub(abi.red_zone()),
            },
            stack_limit: if switches || is_nested { alternate_stack.start } else { 0 },
        };
        delivery.saved.spare_registers = self.save_spare_registers(&mut delivery.stack_top)?;
        abi.push_signal_frame(self, &delivery)?;
        if alternate_stack.flags & SS_AUTODISARM != 0 {
            self.signals.alternate_stack = AlternateStack::NONE;
        }
        masks.active |= action.mask | if action.has(libc::SA_NODEFER) { 0 } else { bit(info.number) };
        masks.restored = masks.active & !UNBLOCKABLE;
        Ok(())
    }

    /// Resumes what a handler interrupted.
    pub fn return_from_handler(&mut self) {
        let abi = self.process.abi;
        let frame_pointer = self.vcpu.cpu.ints[abi.stack_pointer()];
        match abi.pop_signal_frame(self) {
            Ok(Restored { mask, alternate_stack, spare_registers }) => {
                self.restore_spare_registers(spare_registers);
                self.set_mask(mask);
                // As in the kernel, a stack that cannot be set is no error here.
                let _: Result<(), Errno> =
                    self.signals.alternate_stack.set(alternate_stack, frame_pointer, abi.least_signal_stack());
            }
            Err(_) => self.raise(Fault::protection(), None),
        }
    }

    fn report_signal(&self, info: &Info) {
        if self.process.settings.reports.system_calls {
            self.hidden.write(crate::linux::Role::Report, &crate::tools::strace::describe_signal(info));
        }
    }

    /// Ends the process by a signal, as its default action does.
    fn die(&self, info: &Info) -> ! {
        self.report_signal(info);
        crate::linux::syscall::i386::mirror_robust_list(self);
        self.finish_reports(Ending::Signal(info.number));
        let _ = exchange_host_action(info.number, Some(&Action::default()));
        change_host_mask(SIG_UNBLOCK, bit(info.number));
        self.ending(|| requeue(info));
        // The first process of a PID namespace ignores a signal that is sent, even by itself.
        host::exit(128 + info.number)
    }
}

struct Masks {
    /// What the guest's mask is once deliveries are over, and what the next frame saves.
    restored: u64,
    /// What decides whether the next signal can be delivered.
    active: u64,
}
