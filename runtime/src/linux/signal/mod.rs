//! Signals. The kernel does the queueing, choosing and masking; weft only moves each delivery onto the guest's stack.
//!
//! The guest's mask and dispositions are the host's, with weft's handler in place of the guest's. That handler notes
//! the signal, blocks all others and stops the guest at an instruction boundary. The thread then writes the guest's
//! frame and sets the mask that the guest's handler expects. SIGSEGV and SIGBUS are never really blocked or ignored,
//! as weft needs them itself.

mod actions;
mod deliver;
mod fault;
mod inbox;

use std::sync::{Arc, Mutex};

pub use actions::{Action, Actions};
use bytemuck::{Pod, Zeroable};
pub use deliver::{Delivery, Restored};
pub use fault::Fault;
pub use inbox::receive;
use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};

use crate::host::{Errno, Outcome, Sysno, address_of, address_of_mut, system_call};

pub const SA_RESTORER: u64 = 0x0400_0000;
pub const SEGV_MAPERR: i32 = 1;
pub const SEGV_ACCERR: i32 = 2;
const SS_AUTODISARM: i32 = 1 << 31;

/// The highest signal number.
pub const LAST: i32 = 64;
/// The size of a set of signals, as system calls take it.
pub const SET_SIZE: u64 = 8;

/// The set of one signal.
pub const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// The signals that instructions cause. weft always handles them.
const FAULT_SIGNALS: [i32; 5] = [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP];
/// The signals that stay unblocked on the host whatever the guest asks.
const NEVER_BLOCKED: u64 = bit(SIGSEGV) | bit(SIGBUS);
/// The host's mask while a signal waits to be delivered.
const FROZEN: u64 = !(NEVER_BLOCKED | bit(SIGILL) | bit(SIGFPE) | bit(SIGTRAP));
pub const UNBLOCKABLE: u64 = bit(libc::SIGKILL) | bit(libc::SIGSTOP);

/// `siginfo_t`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Info {
    pub number: i32,
    errno: i32,
    pub code: i32,
    padding: i32,
    /// For a fault, the address. Other signals keep other fields here.
    pub address: u64,
    rest: [u64; 13],
}

/// `stack_t`: the guest's alternate signal stack.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct AlternateStack {
    pub start: u64,
    pub flags: i32,
    padding: i32,
    pub size: u64,
}

impl AlternateStack {
    const NONE: Self = Self { start: 0, flags: libc::SS_DISABLE, padding: 0, size: 0 };

    fn holds(&self, stack_pointer: u64) -> bool {
        stack_pointer > self.start && stack_pointer - self.start <= self.size
    }

    fn is_in_use(&self, stack_pointer: u64) -> bool {
        self.flags & SS_AUTODISARM == 0 && self.holds(stack_pointer)
    }

    /// What `sigaltstack` reports.
    pub fn status(&self, stack_pointer: u64) -> Self {
        let state = match self.size {
            0 => libc::SS_DISABLE,
            _ if self.is_in_use(stack_pointer) => libc::SS_ONSTACK,
            _ => 0,
        };
        Self { flags: state | self.flags & SS_AUTODISARM, ..*self }
    }

    /// Changes the stack as `sigaltstack` does.
    pub fn set(&mut self, new: Self, stack_pointer: u64, least_size: u64) -> Outcome<()> {
        if self.is_in_use(stack_pointer) {
            return Err(Errno::EPERM);
        }
        *self = match new.flags & !SS_AUTODISARM {
            libc::SS_DISABLE => Self { flags: new.flags, ..Self::NONE },
            0 | libc::SS_ONSTACK if new.size < least_size => return Err(Errno::ENOMEM),
            0 | libc::SS_ONSTACK => Self { padding: 0, ..new },
            _ => return Err(Errno::EINVAL),
        };
        Ok(())
    }
}

/// A thread's signal state.
pub struct State {
    /// Shared by the threads that share their handlers.
    pub actions: Arc<Mutex<Actions>>,
    pub alternate_stack: AlternateStack,
    /// The mask that a call such as `sigsuspend` had in force when a signal ended it.
    pub temporary_mask: Option<u64>,
    /// The part of the guest's mask in [`NEVER_BLOCKED`].
    blocked_in_name: u64,
    inbox: inbox::Inbox,
}

impl Default for State {
    fn default() -> Self {
        Self::new(Arc::default())
    }
}

impl State {
    pub fn new(actions: Arc<Mutex<Actions>>) -> Self {
        let inbox = inbox::Inbox::default();
        Self { actions, alternate_stack: AlternateStack::NONE, temporary_mask: None, blocked_in_name: 0, inbox }
    }
}

/// Changes the host's mask, and returns the old one.
fn change_host_mask(how: i32, set: u64) -> u64 {
    let mut old = 0;
    // SAFETY: the call reads `set` and fills in `old`.
    let _ = unsafe {
        system_call(Sysno::rt_sigprocmask, [how as u64, address_of(&set), address_of_mut(&mut old), SET_SIZE])
    };
    old
}

/// Runs a write of weft's own, which must not raise the guest's SIGPIPE.
pub fn without_pipe_signal(write: impl FnOnce() -> std::io::Result<()>) -> std::io::Result<()> {
    // With every signal blocked, no handler changes the mask in between.
    let (old, pipe) = (change_host_mask(libc::SIG_BLOCK, FROZEN), bit(libc::SIGPIPE));
    let result = write();
    if result.as_ref().is_err_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
        // SAFETY: the call takes the signal that the write raised, without waiting.
        let _ =
            unsafe { system_call(Sysno::rt_sigtimedwait, [address_of(&pipe), 0, address_of(&[0_u64; 2]), SET_SIZE]) };
    }
    change_host_mask(libc::SIG_SETMASK, old);
    result
}
