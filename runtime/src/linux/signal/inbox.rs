//! weft's signal handler, and what it leaves for its thread. It takes no lock and allocates nothing.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering, compiler_fence};

use weft_translator::Vcpu;

use super::actions::exchange_host_action;
use super::{Action, FAULT_SIGNALS, FROZEN, Fault, Info};
use crate::host::SignalContext;
use crate::linux::Thread;

/// Written by the handler, and read by the code that it interrupts.
#[derive(Default)]
pub(super) struct Inbox {
    /// Whether `waiting` holds a signal. The host's mask is then [`FROZEN`].
    pub is_frozen: AtomicU32,
    /// A signal, and the host's mask before it came.
    pub waiting: Cell<Option<(Info, u64)>>,
    /// Signals of [`FAULT_SIGNALS`] that a process sent. No mask keeps them from the handler.
    pub held: [Cell<Option<Info>>; FAULT_SIGNALS.len()],
    pub fault: Cell<Option<Fault>>,
}

impl Inbox {
    pub fn is_frozen(&self) -> bool {
        let is_frozen = self.is_frozen.load(Ordering::Relaxed) != 0;
        compiler_fence(Ordering::SeqCst);
        is_frozen
    }

    pub fn hold(&self, info: &Info) -> bool {
        let slot = FAULT_SIGNALS.iter().position(|&signal| signal == info.number);
        slot.inspect(|&slot| self.held[slot].set(Some(*info))).is_some()
    }
}

/// Handles any signal.
///
/// # Safety
/// `vcpu` must belong to the [`Thread`] that was interrupted.
pub unsafe fn receive(vcpu: *mut Vcpu, info: &Info, context: &mut SignalContext) {
    // SAFETY: a processor is the first field of its thread. The interrupted code is not using the parts that change
    // here: the inbox, and the fields of the processor that exist for this purpose.
    let (inbox, vcpu) = unsafe { (&(*vcpu.cast::<Thread>()).signals.inbox, &mut *vcpu) };
    const BUS_MCEERR_AO: i32 = 5;
    const TRAP_PERF: i32 = 6;
    let is_notice = matches!((info.number, info.code), (libc::SIGBUS, BUS_MCEERR_AO) | (libc::SIGTRAP, TRAP_PERF));
    if FAULT_SIGNALS.contains(&info.number) && info.code > 0 && !is_notice {
        let details = context.fault_details();
        if context.cancel_copy() {
            return;
        }
        if context.with_registers(|registers| vcpu.fault(registers)) {
            return inbox.fault.set(Some(Fault { info: *info, details }));
        }
        // The instruction runs again and the process dies of it, with a core dump that shows where.
        crate::tools::report_own_crash(info.number, context.pc());
        let _ = exchange_host_action(info.number, Some(&Action::default()));
        return;
    }
    if !inbox.hold(info) {
        inbox.waiting.set(Some((*info, std::mem::replace(context.mask(), FROZEN))));
        inbox.is_frozen.store(1, Ordering::Relaxed);
    }
    context.cancel_call();
    context.with_registers(|registers| vcpu.interrupt(registers));
}
