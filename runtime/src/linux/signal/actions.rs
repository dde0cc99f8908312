//! What the guest has asked to happen for each signal, and the host action that stands for it.

use bytemuck::{Pod, Zeroable};

use super::{FAULT_SIGNALS, LAST, NEVER_BLOCKED, SA_RESTORER, SET_SIZE, UNBLOCKABLE, bit};
use crate::host::{self, Errno, Outcome, Sysno, address_of, address_of_mut, system_call};

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Action {
    pub handler: u64,
    pub flags: u64,
    pub restorer: u64,
    pub mask: u64,
}

const SA_EXPOSE_TAGBITS: u64 = 0x800;
/// The flags that the kernel acts on before any handler runs.
const KERNEL_FLAGS: u64 = (libc::SA_NOCLDSTOP | libc::SA_NOCLDWAIT | libc::SA_RESTART) as u64;
const KNOWN_FLAGS: u64 = (libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER | libc::SA_RESETHAND) as u32 as u64
    | KERNEL_FLAGS
    | SA_RESTORER
    | SA_EXPOSE_TAGBITS;

impl Action {
    pub fn is_ignored(&self) -> bool {
        self.handler == libc::SIG_IGN as u64
    }

    pub fn is_handled(&self) -> bool {
        self.handler > libc::SIG_IGN as u64
    }

    pub fn has(&self, flag: i32) -> bool {
        self.flags & u64::from(flag as u32) != 0
    }
}

/// Sets the host's action if there is a new one, and returns the old.
pub(super) fn exchange_host_action(signal: i32, new: Option<&Action>) -> Outcome<Action> {
    let mut old = Action::default();
    let arguments = [signal as u64, new.map_or(0, address_of), address_of_mut(&mut old), SET_SIZE];
    // SAFETY: the only handler that is ever installed is weft's.
    unsafe { system_call(Sysno::rt_sigaction, arguments) }.map(|_| old)
}

/// The guest's actions. One that it has never set is whatever the process inherited.
#[derive(Clone)]
pub struct Actions {
    known: [Option<Action>; LAST as usize],
    /// The signals whose default action weft takes itself, as it has something to finish first.
    taken_over: u64,
}

impl Default for Actions {
    fn default() -> Self {
        Self { known: [None; _], taken_over: 0 }
    }
}

impl Actions {
    pub fn get(&self, signal: i32) -> Outcome<Action> {
        let known = self.known.get((signal as usize).wrapping_sub(1)).ok_or(Errno::EINVAL)?;
        known.map_or_else(|| exchange_host_action(signal, None), Ok)
    }

    /// Sets the guest's action, and returns the old one.
    pub fn set(&mut self, signal: i32, action: Action) -> Outcome<Action> {
        let action = Action { flags: action.flags & KNOWN_FLAGS, mask: action.mask & !UNBLOCKABLE, ..action };
        let is_needed = if action.is_ignored() {
            matches!(signal, libc::SIGSEGV | libc::SIGBUS)
        } else {
            (1..=LAST).contains(&signal) && self.is_taken_over(signal)
        };
        let host_action = match action.is_handled() {
            true => host::signal_action(action.flags & KERNEL_FLAGS),
            false if is_needed => host::signal_action(libc::SA_RESTART as u64),
            false => action,
        };
        let inherited = exchange_host_action(signal, Some(&host_action))?;
        Ok(self.known[signal as usize - 1].replace(action).unwrap_or(inherited))
    }

    /// Installs weft's handler for the signals that instructions cause, and keeps the guest's view of them.
    pub(super) fn take_over_faults(&mut self) {
        self.take_over(FAULT_SIGNALS);
    }

    /// Does the same for every other signal that can be caught and would end the process.
    pub fn take_over_fatal_signals(&mut self) {
        use libc::{SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH};
        // The kernel spares the first process of a PID namespace any signal that it does not handle.
        if std::process::id() != 1 {
            let others =
                [SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH].into_iter().chain(FAULT_SIGNALS);
            let spared = others.fold(UNBLOCKABLE, |set, signal| set | bit(signal));
            self.take_over((1..=LAST).filter(|&signal| spared & bit(signal) == 0));
        }
    }

    /// Does the same for the signals that usually end a process. One that shares its memory with another, as after
    /// `vfork`, must not end while it holds a lock of weft's.
    pub fn take_over_usual_endings(&mut self) {
        self.take_over([libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGPIPE, libc::SIGTERM]);
    }

    fn take_over(&mut self, signals: impl IntoIterator<Item = i32>) {
        for signal in signals {
            self.taken_over |= bit(signal);
            let known = self.known[signal as usize - 1];
            let inherited = self.set(signal, known.unwrap_or_default()).unwrap_or_default();
            if known.is_none() && inherited.is_ignored() {
                let _ = self.set(signal, inherited);
            }
        }
    }

    pub(super) fn is_taken_over(&self, signal: i32) -> bool {
        self.taken_over & bit(signal) != 0
    }

    /// Resets every handled signal to its default action.
    pub fn clear_handlers(&mut self) {
        for signal in 1..=LAST {
            if self.known[signal as usize - 1].is_some_and(|action| action.is_handled()) {
                let _ = self.set(signal, Action::default());
            }
        }
    }

    /// Whether the guest handles any signal that an instruction causes, and so can see its registers at a fault.
    pub fn handles_faults(&self) -> bool {
        FAULT_SIGNALS.iter().any(|&signal| self.known[signal as usize - 1].is_some_and(|action| action.is_handled()))
    }

    /// The signals that the guest ignores and the host does not.
    pub(super) fn ignored_in_name(&self) -> impl Iterator<Item = i32> + use<> {
        let ignored =
            FAULT_SIGNALS.map(|signal| self.get(signal).is_ok_and(|action| action.is_ignored()).then_some(signal));
        ignored.into_iter().flatten().filter(|&signal| NEVER_BLOCKED & bit(signal) != 0)
    }
}
