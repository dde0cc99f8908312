//! Lets another thread stop a running machine.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use super::{Machine, lock};

/// The interrupt flag of a machine that is alive.
struct Flag(NonNull<AtomicU32>);

// SAFETY: the target is atomic, and the machine takes this away before it lets go of that.
unsafe impl Send for Flag {}

/// Stops a machine from another thread.
#[derive(Clone)]
pub struct Interrupter(Arc<Mutex<Option<Flag>>>);

impl Interrupter {
    /// Makes the machine stop with [`Stop::Interrupted`](super::Stop::Interrupted) within a few instructions, or at
    /// once when it next runs. A hook or a system call that is in progress ends first.
    pub fn interrupt(&self) {
        // SAFETY: the flag is there for as long as it is here.
        lock(&self.0).iter().for_each(|flag| unsafe { flag.0.as_ref() }.store(1, Ordering::Relaxed));
    }

    /// Makes this and its clones do nothing, as their machine is going.
    pub(super) fn disconnect(&self) {
        *lock(&self.0) = None;
    }
}

impl std::fmt::Debug for Interrupter {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Interrupter").finish_non_exhaustive()
    }
}

impl<T> Machine<T> {
    /// A handle that can stop this machine from any thread.
    pub fn interrupter(&mut self) -> Interrupter {
        let flag = Flag(self.state.vcpu().interrupt_flag().into());
        self.state.interrupter.get_or_insert_with(|| Interrupter(Arc::new(Mutex::new(Some(flag))))).clone()
    }
}
