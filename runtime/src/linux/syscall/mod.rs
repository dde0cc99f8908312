//! System calls. One table says what each call's arguments are; only calls that need thought have a function.

mod clone;
mod control;
mod convert;
mod direct;
mod exec;
mod file;
mod handlers;
pub mod i386;
mod locking;
mod memory;
mod signal;

use std::ffi::CString;

pub use crate::kernel::Arguments;
use crate::kernel::table::{self, Argument, Request, Row, Size};
pub use direct::{DIRECT_CALLS, allow_direct_calls, restrict_direct_calls};
pub use exec::ExecArguments;
pub use memory::is_mapped;
use weft_translator::Trap;

use super::memory::pages;
use super::procfs::Special;
use super::{Role, Thread, user};
use crate::elf::Isa;
use crate::host::{Errno, Outcome, Sysno};
use crate::tools::strace::Line;

/// A system call on its way to the host.
pub struct Call {
    /// The ABI that it was made in, and its number there.
    isa: Isa,
    number: usize,
    row: Row,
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

/// A system call as it is in the guest's registers.
#[derive(Clone, Copy)]
pub struct Entered {
    /// Whose ABI it follows.
    pub isa: Isa,
    pub number: u64,
    pub registers: Arguments,
}

/// Makes the system call that the guest has stopped at.
#[inline]
pub fn dispatch(thread: &mut Thread, trap: Trap) {
    let abi = thread.process.abi;
    let entered = abi.enter_system_call(&mut thread.vcpu.cpu, trap);
    let outcome = match direct::host_number(&entered) {
        Some(number) => thread.call(number, entered.registers),
        None => decode_and_make(thread, entered),
    };
    let cpu = &mut thread.vcpu.cpu;
    let result = match outcome {
        Ok(result) => result,
        Err(Errno::ERESTARTSYS) => return cpu.pc.0 -= abi.system_call_length(),
        Err(JUST_RETURN) => return,
        Err(errno) => -errno.into_raw() as u64,
    };
    cpu.ints[abi.result_register()] = if abi.isa().word_size() == 4 { u64::from(result as u32) } else { result };
}

#[inline(never)]
fn decode_and_make(thread: &mut Thread, Entered { isa, number, registers }: Entered) -> Outcome {
    let read = |address, words: &mut [u32]| user::read_bytes(address, bytemuck::cast_slice_mut(words));
    let mut request = Request::decode(isa, number as u32 as usize, registers, read);
    direct::learn(&request);
    let is_traced = thread.process.settings.reports.system_calls;
    if is_traced || request.isa != Isa::X86_64 {
        request.decide();
    }
    if is_traced { make_and_report(thread, &request) } else { make(thread, &request) }
}

fn make_and_report(thread: &mut Thread, request: &Request) -> Outcome {
    use Sysno::{execve, execveat, exit, exit_group, rt_sigreturn};
    let may_not_return =
        request.row.is_ok_and(|row| matches!(row.number, exit | exit_group | execve | execveat | rt_sigreturn));
    let line = if may_not_return {
        // Nothing is kept meanwhile, as a `vfork` child that succeeds would leave it in its parent's memory.
        thread.hidden.write(Role::Report, &Line::new(request).finish(None));
        None
    } else {
        Some(Line::new(request))
    };
    let outcome = make(thread, request);
    if outcome != Err(JUST_RETURN) {
        thread.hidden.write(Role::Report, &line.unwrap_or_else(|| Line::new(request)).finish(Some(outcome)));
    }
    outcome
}

fn make(thread: &mut Thread, request: &Request) -> Outcome {
    if let Some(errno) = table::refusal(request, !thread.process.is_mirrored) {
        return Err(errno);
    }
    let Request { isa, number, row, arguments, .. } = *request;
    let mut call = Call { isa, number, row: row?, arguments, original: arguments, special: None, paths: [None, None] };
    if isa == Isa::I386
        && let Some((index, command)) = request.command().filter(|(_, command)| command.narrow_value != command.value)
    {
        call.arguments[index] = command.value.into();
    }
    match isa {
        Isa::X86_64 => Call::resolve(thread, &mut call),
        _ => convert::with_host_arguments(thread, &mut call, Call::resolve),
    }
}

impl Call {
    /// Puts what the guest means in place of its descriptors and paths, and goes on.
    fn resolve(thread: &mut Thread, call: &mut Self) -> Outcome {
        for (index, argument) in call.row.arguments() {
            match argument {
                // A number that is never valid gets the kernel's own answer for a closed descriptor.
                Argument::Descriptor | Argument::Directory if thread.hidden.contains(call.arguments[index]) => {
                    call.arguments[index] = i32::MAX as u64;
                }
                Argument::Path(follow) => file::resolve_path(thread, call, index, follow),
                _ => {}
            }
        }
        if call.isa == Isa::I386 { i386::make(thread, call) } else { Self::handle(thread, call) }
    }

    /// Makes a call whose arguments are all in the host's form.
    fn handle(thread: &mut Thread, call: &mut Self) -> Outcome {
        if thread.process.has_writable_code() {
            for (index, argument) in call.row.arguments() {
                argument.written().inspect(|&size| call.prepare_output(thread, index, size));
            }
        }
        let Some(handler) = handlers::of(call.row.number, call.isa == Isa::X86_64) else { return call.pass(thread) };
        let arguments = call.arguments;
        let outcome = match thread.process.reads_imply_execution() {
            true => control::imply_execution(thread, call, handler),
            false => handler(thread, call),
        };
        outcome.inspect(|&result| thread.trace_memory_call(call.row.number, &arguments, result))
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
            Size::One(structure) => prepare(address, structure.host_size() as u64),
            Size::Many(structure, argument) | Size::Results(structure, argument) => {
                prepare(address, count(argument).saturating_mul(structure.host_size() as u64))
            }
            Size::Bits(argument) => prepare(address, u64::from(count(argument) as u32).div_ceil(64) * 8),
            Size::SocketAddress => prepare(address, size_of::<libc::sockaddr_storage>() as u64),
            Size::Vectors(argument) => vectors(address, count(argument)),
            Size::Message => message(address),
            Size::Messages(argument) => (0..count(argument).min(MAX_VECTORS))
                .for_each(|index| message(address.wrapping_add(index * size_of::<libc::mmsghdr>() as u64))),
        }
    }
}
