//! System calls. One table says what each call's arguments are; only calls that need thought have a function.

mod clone;
mod control;
mod convert;
mod exec;
mod file;
mod locking;
mod memory;
mod row;
mod signal;
mod table;

use std::ffi::CString;
use std::sync::atomic::Ordering;

pub use exec::ExecArguments;
pub use memory::is_mapped;
pub use row::{Argument, Row, RowCache};
use row::{Handling, Size};
use weft_translator::{DirectCalls, Trap};

use super::memory::pages;
use super::procfs::Special;
use super::{Role, Thread, user};
use crate::host::{Errno, Outcome, Sysno};
use crate::tools::strace;

/// A system call's argument registers.
pub type Arguments = [u64; 6];

/// A system call on its way to the host.
pub struct Call {
    row: &'static Row,
    arguments: Arguments,
    /// The arguments before weft changed any.
    original: Arguments,
    /// The entry of /proc that the call's path names, if weft must step in.
    special: Option<Special>,
    /// The paths that weft has put in place of the guest's.
    paths: [Option<CString>; 2],
}

/// A handler's answer for a call that has set all of the guest's registers itself.
const JUST_RETURN: Errno = Errno::ERESTARTNOHAND;

/// Makes the system call that the guest has stopped at.
pub fn dispatch(thread: &mut Thread, trap: Trap) {
    let abi = thread.process.abi;
    let (row, arguments) = abi.enter_system_call(&mut thread.vcpu.cpu, trap);
    let line = thread.process.settings.reports.system_calls.then(|| strace::describe_call(row, &arguments));
    let may_not_return = |row: &Row| {
        matches!(row.number, Sysno::exit | Sysno::exit_group | Sysno::execve | Sysno::execveat | Sysno::rt_sigreturn)
    };
    if let Some(line) = line.clone().filter(|_| row.is_some_and(may_not_return)) {
        thread.hidden.write(Role::Report, &(line + &strace::describe_outcome(None)));
    }
    let call = row.map(|row| Call { row, arguments, original: arguments, special: None, paths: [None, None] });
    let outcome = call.ok_or(Errno::ENOSYS).and_then(|mut call| call.make(thread));
    if let Some(line) = line.filter(|_| outcome != Err(JUST_RETURN)) {
        thread.hidden.write(Role::Report, &(line + &strace::describe_outcome(Some(outcome))));
    }
    let cpu = &mut thread.vcpu.cpu;
    match outcome {
        Ok(result) => cpu.ints[abi.result_register()] = result,
        Err(Errno::ERESTARTSYS) => cpu.pc.0 -= abi.system_call_length(),
        Err(JUST_RETURN) => {}
        Err(errno) => cpu.ints[abi.result_register()] = -errno.into_raw() as u64,
    }
}

impl Call {
    fn make(&mut self, thread: &mut Thread) -> Outcome {
        let is_host = thread.process.abi.is_host();
        if !is_host {
            convert::convert_values(thread, self);
        }
        for (index, argument) in self.row.arguments() {
            match argument {
                // A number that is never valid gets the kernel's own answer for a closed descriptor.
                Argument::Descriptor | Argument::Directory if thread.hidden.contains(self.arguments[index]) => {
                    self.arguments[index] = i32::MAX as u64;
                }
                Argument::Path(follow) => file::resolve_path(thread, self, index, follow),
                Argument::Output(size) if thread.process.has_writable_code() => {
                    self.prepare_output(thread, index, size)
                }
                _ => {}
            }
        }
        if is_host { Self::handle(thread, self) } else { convert::with_host_structures(thread, self, Self::handle) }
    }

    fn handle(thread: &mut Thread, call: &mut Self) -> Outcome {
        match call.row.handling {
            Handling::Convert(handler) if !thread.process.abi.is_host() => handler(thread, call),
            Handling::Pass | Handling::Convert(_) => call.pass(thread),
            Handling::Function(handler) => {
                let arguments = call.arguments;
                handler(thread, call).inspect(|&result| thread.trace_memory_call(call.row.number, &arguments, result))
            }
            Handling::Refuse => Err(Errno::ENOSYS),
        }
    }

    /// Hands the call to the host as it stands.
    fn pass(&self, thread: &Thread) -> Outcome {
        thread.call(self.row.number, self.arguments)
    }

    /// The kernel fails where the guest would fault, so weft's write protection must not be in its way.
    fn prepare_output(&self, thread: &Thread, index: usize, size: Size) {
        const MAX_VECTORS: u64 = 1024;
        let prepare = |start, length| thread.process.prepare_write(pages(start, length));
        let vectors = |start: u64, count: u64| {
            let pieces = (0..count.min(MAX_VECTORS)).map_while(|index| user::read(start.wrapping_add(index * 16)).ok());
            pieces.for_each(|[start, length]: [u64; 2]| prepare(start, length));
        };
        let message = |header: u64| {
            if let Ok([name, name_length, pieces, count, control, control_length]) = user::read::<[u64; 6]>(header) {
                prepare(header, size_of::<libc::mmsghdr>() as u64);
                prepare(name, name_length & u64::from(u32::MAX));
                prepare(control, control_length);
                vectors(pieces, count);
            }
        };
        let address = self.arguments[index];
        let count = |argument: u8| self.arguments[usize::from(argument)];
        match size {
            _ if address == 0 => {}
            Size::Bytes(length) => prepare(address, length.into()),
            Size::Counted { argument, each } => prepare(address, count(argument).saturating_mul(each.into())),
            Size::Status => prepare(address, size_of::<libc::stat>() as u64),
            Size::Event => prepare(address, size_of::<libc::epoll_event>() as u64),
            Size::Events(argument) => {
                prepare(address, count(argument).saturating_mul(size_of::<libc::epoll_event>() as u64))
            }
            Size::Vectors(argument) => vectors(address, count(argument)),
            Size::Message => message(address),
            Size::Messages(argument) => (0..count(argument).min(MAX_VECTORS))
                .for_each(|index| message(address.wrapping_add(index * size_of::<libc::mmsghdr>() as u64))),
        }
    }
}

/// Lets translated code make each call that weft would only pass on.
pub fn allow_direct_calls(allowed: &DirectCalls) {
    for row in table::ROWS.iter().filter(|row| matches!(row.handling, Handling::Pass | Handling::Convert(_))) {
        let has_path = row.arguments().any(|(_, argument)| matches!(argument, Argument::Path(_)));
        allowed[row.number.id() as usize].store(u8::from(!has_path), Ordering::Relaxed);
    }
    for number in file::DIRECT_UNLESS_HIDING {
        allowed[number.id() as usize].store(1, Ordering::Relaxed);
    }
}

/// Takes back the direct calls that could write to a protected page, or touch a hidden descriptor.
pub fn restrict_direct_calls(allowed: &DirectCalls, has_writable_code: bool, has_hidden_descriptors: bool) {
    let is_restricted = |(_, argument)| match argument {
        Argument::Output(_) => has_writable_code,
        Argument::Descriptor | Argument::Directory | Argument::NewDescriptor => has_hidden_descriptors,
        _ => false,
    };
    for row in table::ROWS.iter().filter(|row| row.arguments().any(is_restricted)) {
        allowed[row.number.id() as usize].store(0, Ordering::Relaxed);
    }
}
