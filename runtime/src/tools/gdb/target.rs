//! Answers GDB's requests about the guest: registers, memory, breakpoints, and which threads are to run.

use std::convert::Infallible;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use gdbstub::arch::Arch;
use gdbstub::common::{Pid, Signal, Tid};
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::multithread::*;
use gdbstub::target::ext::breakpoints::*;
use gdbstub::target::ext::{auxv, exec_file, target_description_xml_override as description};
use gdbstub::target::{Target, TargetError, TargetResult};
use weft_translator::{GuestAddress, Vcpu};

use super::registers::Registers;
use super::{Debugger, Order};
use crate::host::lock;
use crate::linux::{self, Thread};

/// Any ISA: the target description says which.
pub(super) enum AnyIsa {}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Bytes(Vec<u8>);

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
pub(super) fn gdb_signal(signal: i32) -> Signal {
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

pub(super) struct Server<'a> {
    pub debugger: &'static Debugger,
    pub own: &'a Thread,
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

impl<'a> Server<'a> {
    pub fn new(debugger: &'static Debugger, own: &'a Thread) -> Self {
        let registers = Registers::of(own.process.abi.isa());
        Self { debugger, own, registers, orders: Vec::new(), holds_others: false }
    }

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
