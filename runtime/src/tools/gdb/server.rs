//! The guest as a target of GDB's remote protocol.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::sync::PoisonError;
use std::sync::atomic::Ordering;
use std::time::Duration;

use gdbstub::arch::Arch;
use gdbstub::common::{Pid, Signal, Tid};
use gdbstub::conn::Connection;
use gdbstub::stub::state_machine::GdbStubStateMachine as Machine;
use gdbstub::stub::{DisconnectReason, GdbStub, MultiThreadStopReason as Reason};
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::multithread::*;
use gdbstub::target::ext::breakpoints::*;
use gdbstub::target::ext::{auxv, exec_file, target_description_xml_override as description};
use gdbstub::target::{Target, TargetError, TargetResult};
use weft_translator::{GuestAddress, Vcpu};

use super::connection::{Socket, packet};
use super::registers::Registers;
use super::{Debugger, Event, IS_ATTACHED, Order};
use crate::host::{Sysno, lock, system_call};
use crate::linux::{self, Role, Thread};

/// How long GDB's request to interrupt the guest may go unnoticed.
const GLANCE: Duration = Duration::from_millis(20);
/// How long a thread has to notice that it is to stop, before its translations are taken away to make it.
const PATIENCE: Duration = Duration::from_millis(1);

/// Any ISA: the target description says which.
enum AnyIsa {}

#[derive(Clone, Debug, Default, PartialEq)]
struct Bytes(Vec<u8>);

impl Arch for AnyIsa {
    type Usize = u64;
    type Registers = Bytes;
    type BreakpointKind = usize;
    type RegId = ();
}

impl gdbstub::arch::Registers for Bytes {
    type ProgramCounter = u64;

    /// The stub asks only on behalf of tracepoints, which this target does not offer.
    fn pc(&self) -> u64 {
        0
    }

    fn gdb_serialize(&self, write: impl FnMut(Option<u8>)) {
        self.0.iter().copied().map(Some).for_each(write);
    }

    fn gdb_deserialize(&mut self, bytes: &[u8]) -> Result<(), ()> {
        self.0 = bytes.into();
        Ok(())
    }
}

/// GDB's number for one of Linux's signals.
fn gdb_signal(signal: i32) -> Signal {
    match signal {
        libc::SIGBUS => Signal::SIGBUS,
        libc::SIGUSR1 => Signal::SIGUSR1,
        libc::SIGUSR2 => Signal::SIGUSR2,
        libc::SIGSTKFLT => Signal::UNKNOWN,
        libc::SIGCHLD => Signal::SIGCHLD,
        libc::SIGCONT => Signal::SIGCONT,
        libc::SIGSTOP => Signal::SIGSTOP,
        libc::SIGTSTP => Signal::SIGTSTP,
        libc::SIGURG => Signal::SIGURG,
        libc::SIGIO => Signal::SIGIO,
        libc::SIGPWR => Signal::SIGPWR,
        libc::SIGSYS => Signal::SIGSYS,
        32 => Signal::SIG32,
        33..64 => Signal(Signal::SIG33.0 + (signal - 33) as u8),
        64 => Signal::SIG64,
        _ => Signal(signal as u8),
    }
}

struct Server<'a> {
    debugger: &'static Debugger,
    own: &'a Thread,
    registers: Registers,
    /// The orders that GDB is giving, and whether the threads that it does not name are to stay.
    orders: Vec<(Tid, Order, Option<Signal>)>,
    holds_others: bool,
}

/// Copies a piece of a document that GDB reads bit by bit.
fn piece(whole: &[u8], offset: u64, length: usize, buffer: &mut [u8]) -> usize {
    let rest = whole.get(offset as usize..).unwrap_or_default();
    let length = length.min(rest.len()).min(buffer.len());
    buffer[..length].copy_from_slice(&rest[..length]);
    length
}

impl Server<'_> {
    fn with_registers<T>(&self, id: Tid, action: impl FnOnce(&mut Vcpu) -> Option<T>) -> TargetResult<T, Self> {
        let state = lock(&self.debugger.state);
        let member = state.members.iter().find(|member| member.id == id.get() && !member.is_running);
        // SAFETY: the thread runs no guest code, and cannot leave the list meanwhile.
        member.and_then(|member| action(unsafe { &mut (*member.thread).vcpu })).ok_or(TargetError::NonFatal)
    }

    fn invalidate(&self, start: u64, length: usize) {
        // A block that ends just before an instruction has looked at its probes.
        let range = GuestAddress(start.saturating_sub(1))..GuestAddress(start.saturating_add(length as u64));
        self.own.process.translator.lock().invalidate(range);
    }

    fn set_breakpoint(&mut self, address: u64, is_set: bool) -> TargetResult<bool, Self> {
        let mut breakpoints = lock(&self.debugger.breakpoints);
        _ = if is_set { breakpoints.insert(GuestAddress(address)) } else { breakpoints.remove(&GuestAddress(address)) };
        drop(breakpoints);
        self.invalidate(address, 1);
        Ok(true)
    }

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
    let registers = Registers::of(own.process.abi.isa());
    let reason = Server { debugger, own, registers, orders: Vec::new(), holds_others: false }.converse(follows_exec);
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

impl Target for Server<'_> {
    type Arch = AnyIsa;
    type Error = Infallible;

    fn base_ops(&mut self) -> BaseOps<'_, AnyIsa, Infallible> {
        BaseOps::MultiThread(self)
    }

    fn support_breakpoints(&mut self) -> Option<BreakpointsOps<'_, Self>> {
        Some(self)
    }

    fn support_target_description_xml_override(
        &mut self,
    ) -> Option<description::TargetDescriptionXmlOverrideOps<'_, Self>> {
        Some(self)
    }

    fn support_auxv(&mut self) -> Option<auxv::AuxvOps<'_, Self>> {
        Some(self)
    }

    fn support_exec_file(&mut self) -> Option<exec_file::ExecFileOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadBase for Server<'_> {
    fn read_registers(&mut self, bytes: &mut Bytes, id: Tid) -> TargetResult<(), Self> {
        self.with_registers(id, |vcpu| Some(self.registers.read(vcpu))).map(|read| bytes.0 = read)
    }

    fn write_registers(&mut self, bytes: &Bytes, id: Tid) -> TargetResult<(), Self> {
        self.with_registers(id, |vcpu| self.registers.write(vcpu, &bytes.0))
    }

    fn read_addrs(&mut self, start: u64, bytes: &mut [u8], _: Tid) -> TargetResult<usize, Self> {
        Some(linux::read_some(start, bytes)).filter(|&length| length > 0).ok_or(TargetError::Errno(libc::EFAULT as u8))
    }

    /// A debugger may write to what the guest cannot, such as its code.
    fn write_addrs(&mut self, start: u64, bytes: &[u8], _: Tid) -> TargetResult<(), Self> {
        let written =
            File::options().write(true).open("/proc/thread-self/mem").and_then(|file| file.write_all_at(bytes, start));
        self.invalidate(start, bytes.len());
        written.map_err(TargetError::Io)
    }

    fn list_active_threads(&mut self, add: &mut dyn FnMut(Tid)) -> Result<(), Infallible> {
        lock(&self.debugger.state).members.iter().filter_map(|member| Tid::new(member.id)).for_each(add);
        Ok(())
    }

    fn support_resume(&mut self) -> Option<MultiThreadResumeOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadResume for Server<'_> {
    fn resume(&mut self) -> Result<(), Infallible> {
        let mut state = lock(&self.debugger.state);
        state.order_all(if self.holds_others { Order::Stay } else { Order::Continue });
        for &(id, order, signal) in &self.orders {
            if let Some(member) = state.members.iter_mut().find(|member| member.id == id.get()) {
                (member.order, member.signal) =
                    (order, (1..=linux::signal::LAST).find(|&own| Some(gdb_signal(own)) == signal));
            }
        }
        self.debugger.changed.notify_all();
        Ok(())
    }

    fn clear_resume_actions(&mut self) -> Result<(), Infallible> {
        (self.orders, self.holds_others) = (Vec::new(), false);
        Ok(())
    }

    fn set_resume_action_continue(&mut self, id: Tid, signal: Option<Signal>) -> Result<(), Infallible> {
        self.orders.push((id, Order::Continue, signal));
        Ok(())
    }

    fn support_single_step(&mut self) -> Option<MultiThreadSingleStepOps<'_, Self>> {
        Some(self)
    }

    fn support_scheduler_locking(&mut self) -> Option<MultiThreadSchedulerLockingOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadSingleStep for Server<'_> {
    fn set_resume_action_step(&mut self, id: Tid, signal: Option<Signal>) -> Result<(), Infallible> {
        self.orders.push((id, Order::Step, signal));
        Ok(())
    }
}

impl MultiThreadSchedulerLocking for Server<'_> {
    fn set_resume_action_scheduler_lock(&mut self) -> Result<(), Infallible> {
        self.holds_others = true;
        Ok(())
    }
}

impl Breakpoints for Server<'_> {
    fn support_sw_breakpoint(&mut self) -> Option<SwBreakpointOps<'_, Self>> {
        Some(self)
    }
}

/// A breakpoint is a probe, so the guest never finds its code changed.
impl SwBreakpoint for Server<'_> {
    fn add_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        self.set_breakpoint(address, true)
    }

    fn remove_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        self.set_breakpoint(address, false)
    }
}

impl description::TargetDescriptionXmlOverride for Server<'_> {
    fn target_description_xml(
        &self,
        _: &[u8],
        offset: u64,
        length: usize,
        buffer: &mut [u8],
    ) -> TargetResult<usize, Self> {
        Ok(piece(self.registers.description().as_bytes(), offset, length, buffer))
    }
}

/// GDB finds a relocatable program and its libraries from this.
impl auxv::Auxv for Server<'_> {
    fn get_auxv(&self, offset: u64, length: usize, buffer: &mut [u8]) -> TargetResult<usize, Self> {
        Ok(piece(bytemuck::cast_slice(&self.own.process.layout.auxiliary), offset, length, buffer))
    }
}

impl exec_file::ExecFile for Server<'_> {
    fn get_exec_file(
        &self,
        _: Option<Pid>,
        offset: u64,
        length: usize,
        buffer: &mut [u8],
    ) -> TargetResult<usize, Self> {
        Ok(piece(self.own.process.program_path().as_os_str().as_bytes(), offset, length, buffer))
    }
}
