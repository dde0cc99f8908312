//! The conversation with GDB: it passes packets to the stub, and reports each stop of the guest.

use std::collections::VecDeque;
use std::os::unix::ffi::OsStrExt;
use std::sync::PoisonError;
use std::sync::atomic::Ordering;
use std::time::Duration;

use gdbstub::common::{Signal, Tid};
use gdbstub::conn::Connection;
use gdbstub::stub::state_machine::GdbStubStateMachine as Machine;
use gdbstub::stub::{DisconnectReason, GdbStub, MultiThreadStopReason as Reason};

use super::connection::{Socket, packet};
use super::target::{Server, gdb_signal};
use super::{Debugger, Event, IS_ATTACHED, Order};
use crate::host::{Sysno, lock, system_call};
use crate::linux::{Role, Thread};

/// How long GDB's request to interrupt the guest may go unnoticed.
const GLANCE: Duration = Duration::from_millis(20);
/// How long a thread has to notice that it is to stop, before its translations are taken away to make it.
const PATIENCE: Duration = Duration::from_millis(1);

impl Server<'_> {
    /// Brings every thread to a stop, and gives the reason: a thread's event, or else an interruption.
    fn stop(&self) -> Reason<u64> {
        let mut state = lock(&self.debugger.state);
        let (id, event) = state.event.take().unwrap_or((state.members[0].id, Event::Signal(libc::SIGINT)));
        state.order_all(Order::Stay);
        let is_ending = matches!(event, Event::Exited(_) | Event::Killed(_));
        while !is_ending && state.members.iter().any(|member| member.is_running) {
            for member in state.members.iter().filter(|member| member.is_running) {
                // SAFETY: the thread is in the list, and the flag is atomic.
                unsafe { &(*member.thread).vcpu }.interrupt_flag().store(1, Ordering::Relaxed);
            }
            let (waited, outcome) =
                self.debugger.changed.wait_timeout(state, PATIENCE).unwrap_or_else(PoisonError::into_inner);
            drop(waited);
            if outcome.timed_out() {
                self.own.process.translator.lock().retranslate();
            }
            state = lock(&self.debugger.state);
        }
        let tid = Tid::new(id).unwrap_or(Tid::MIN);
        match event {
            Event::Breakpoint => Reason::SwBreak(tid),
            Event::Stepped => Reason::SignalWithThread { tid, signal: Signal::SIGTRAP },
            Event::Signal(signal) => Reason::SignalWithThread { tid, signal: gdb_signal(signal) },
            Event::Exited(status) => Reason::Exited(status as u8),
            Event::Killed(signal) => Reason::Terminated(gdb_signal(signal)),
        }
    }

    /// Waits for a while, and says whether a thread has something to report.
    fn has_event(&self) -> bool {
        let waited =
            self.debugger.changed.wait_timeout_while(lock(&self.debugger.state), GLANCE, |state| state.event.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.event.is_some()
    }

    /// Brings a new stub to where the last program's was, and tells GDB, which is waiting, of the new program.
    fn follow_exec<'a>(&mut self, mut machine: Machine<'a, Self, Socket<'a>>) -> Option<Machine<'a, Self, Socket<'a>>> {
        let choice = format!("Hgp1.{:x}", std::process::id());
        for byte in ["qSupported:multiprocess+;swbreak+", "QStartNoAckMode", "?", &choice].into_iter().flat_map(packet)
        {
            let Machine::Idle(idle) = machine else { return None };
            machine = idle.incoming_data(self, byte).ok()?;
        }
        let Machine::Idle(idle) = &mut machine else { return None };
        let path: String =
            self.own.process.program_path().as_os_str().as_bytes().iter().map(|byte| format!("{byte:02x}")).collect();
        let socket = idle.borrow_conn();
        (socket.is_muted, socket.unsent) =
            (false, packet(&format!("T05exec:{path};thread:p1.{:x};", std::process::id())));
        socket.flush().ok().map(|()| machine)
    }

    /// Speaks with GDB until it goes.
    fn converse(&mut self, follows_exec: bool) -> Option<DisconnectReason> {
        let socket = Socket { hidden: &self.own.hidden, unsent: Vec::new(), is_muted: follows_exec };
        let mut machine = GdbStub::new(socket).run_state_machine(self).ok()?;
        if follows_exec {
            machine = self.follow_exec(machine)?;
        }
        let mut input = VecDeque::new();
        let mut next_byte = |socket: &Socket<'_>| {
            if input.is_empty() {
                input.extend(socket.receive()?);
            }
            input.pop_front().map(|byte| (byte, !input.is_empty()))
        };
        let (mut byte, mut has_more) = (0, false);
        loop {
            let next = match machine {
                Machine::Idle(mut idle) => {
                    (byte, has_more) = next_byte(idle.borrow_conn())?;
                    idle.incoming_data(self, byte)
                }
                Machine::Running(mut running) => {
                    running.borrow_conn().flush().ok()?;
                    if !has_more && self.has_event() {
                        let reason = self.stop();
                        running.report_stop(self, reason)
                    } else if has_more || running.borrow_conn().is_ready() {
                        (byte, has_more) = next_byte(running.borrow_conn())?;
                        running.incoming_data(self, byte)
                    } else {
                        Ok(running.into())
                    }
                }
                Machine::CtrlCInterrupt(interrupt) => {
                    let reason = self.stop();
                    interrupt.interrupt_handled(self, Some(reason))
                }
                Machine::Disconnected(mut gone) => {
                    // GDB waits for an answer to `vKill`, which the stub does not give.
                    if gone.get_reason() == DisconnectReason::Kill {
                        gone.borrow_conn().unsent.extend(packet("OK"));
                    }
                    let _ = gone.borrow_conn().flush();
                    return Some(gone.get_reason());
                }
            };
            machine = next
                .inspect_err(|error| log::warn!("the session with GDB has failed after {byte:#x}: {error}"))
                .ok()?;
        }
    }
}

/// Serves GDB on weft's `own` thread, and then lets the guest run free. Gives the status for that thread to exit with.
pub fn serve(debugger: &'static Debugger, own: &Thread, follows_exec: bool) -> u64 {
    let reason = Server::new(debugger, own).converse(follows_exec);
    if let Some(DisconnectReason::Kill) = reason {
        // SAFETY: this ends the process, as GDB has asked.
        let _ = unsafe { system_call(Sysno::kill, [std::process::id().into(), libc::SIGKILL as u64]) };
    }
    IS_ATTACHED.store(false, Ordering::Relaxed);
    own.hidden.adopt(Role::Debugger, -1);
    if !std::mem::take(&mut *lock(&debugger.breakpoints)).is_empty() {
        own.process.translator.lock().retranslate();
    }
    lock(&debugger.state).order_all(Order::Continue);
    debugger.changed.notify_all();
    // If this is the last thread to go, its status is the process's.
    if let Some(DisconnectReason::TargetExited(status)) = reason { status.into() } else { 0 }
}
