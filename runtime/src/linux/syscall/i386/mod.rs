//! The calls of i386 that need more than the table's conversions. Each function here gets its arguments converted as
//! the call's own row says, and makes the host's call of them.

mod files;
mod memory;
mod signals;
mod sockets;
mod threads;

use std::cell::Cell;

pub use threads::mirror_robust_list;

use super::Call;
use super::handlers::Handler;
use crate::elf::Isa;
use crate::host::{Errno, Outcome, Sysno, address_of, address_of_mut};
use crate::kernel::table::{I386Number as Number, Row};
use crate::linux::{Thread, user};

/// What a thread keeps for these calls.
#[derive(Default)]
pub struct State {
    /// The head of the guest's list of robust futexes, and whether the kernel's copy of the list has entries.
    robust_list: u32,
    holds_locks: Cell<bool>,
    /// The arguments and environment of an `execve`. A `vfork` child that succeeds frees nothing.
    lists: [Vec<u64>; 2],
}

/// Makes a call of i386's ABI.
pub(super) fn make(thread: &mut Thread, call: &mut Call) -> Outcome {
    mirror_robust_list(thread);
    // Signal frames and thread state follow the program's own ABI, and `int 0x80` in a 64-bit one cannot change that.
    let is_bound_to_abi = matches!(
        call.row.number,
        Sysno::rt_sigaction
            | Sysno::rt_sigreturn
            | Sysno::set_robust_list
            | Sysno::get_robust_list
            | Sysno::set_thread_area
            | Sysno::get_thread_area
    );
    if is_bound_to_abi && thread.process.abi.isa() != Isa::I386 {
        return Err(Errno::ENOSYS);
    }
    adapter(call).unwrap_or(Call::handle)(thread, call)
}

fn adapter(call: &Call) -> Option<Handler> {
    Some(match (Number::new(call.number)?, call.row.number) {
        (Number::_llseek, _) => files::seek_wide,
        (_, Sysno::lseek) => files::seek,
        (_, Sysno::getdents | Sysno::getdents64) => files::list,
        (Number::statfs64 | Number::fstatfs64, _) => files::describe_file_system,
        (_, Sysno::io_submit) => files::submit,

        (_, Sysno::mmap) => memory::map,
        (_, Sysno::munmap) => memory::unmap,
        (_, Sysno::mremap) => memory::remap,
        (_, Sysno::brk) => memory::set_break,
        (_, Sysno::shmat) => memory::attach,
        (_, Sysno::shmdt | Sysno::io_destroy) => memory::detach,
        (_, Sysno::io_setup) => memory::create_ring,

        (Number::signal, _) => signals::set_handler,
        (Number::sigaction | Number::sigpending, _) => signals::add_set_size,
        (Number::sigprocmask, _) => signals::change_mask,
        (Number::sgetmask | Number::ssetmask, _) => signals::exchange_mask,
        (Number::sigsuspend, _) => signals::suspend,

        (_, Sysno::sendmsg | Sysno::recvmsg | Sysno::sendmmsg | Sysno::recvmmsg) => sockets::transfer,
        (_, Sysno::setsockopt) => sockets::set_option,
        (_, Sysno::getsockopt) => sockets::get_option,
        (_, Sysno::ioctl) if call.arguments[1] == libc::SIOCGIFCONF => sockets::list_interfaces,

        (_, Sysno::set_thread_area) => threads::set_area,
        (_, Sysno::get_thread_area) => threads::get_area,
        (_, Sysno::clone | Sysno::clone3) => threads::clone,
        (_, Sysno::set_robust_list) => threads::set_robust_list,
        (_, Sysno::get_robust_list) => threads::get_robust_list,

        (_, Sysno::execve | Sysno::execveat) => execute,
        (_, Sysno::msgsnd | Sysno::msgrcv) => queue_message,
        (_, Sysno::sched_getaffinity) => get_affinity,
        (_, Sysno::sysinfo) => describe_system,
        (_, Sysno::ptrace) => trace,
        (Number::nice, _) => add_niceness,
        (Number::stime, _) => set_seconds,
        _ => return None,
    })
}

impl Call {
    /// Goes on as one of the host's calls.
    fn forward<const COUNT: usize>(&mut self, thread: &mut Thread, number: Sysno, arguments: [u64; COUNT]) -> Outcome {
        self.row = Row::numbered(number.id() as usize).ok_or(Errno::ENOSYS)?;
        self.arguments = std::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
        Self::handle(thread, self)
    }

    fn is(&self, number: Number) -> bool {
        self.number == number.id() as usize
    }
}

fn execute(thread: &mut Thread, call: &mut Call) -> Outcome {
    const MAX_STRINGS: usize = (6 << 20) / 4;
    let first = call.path_index() + 1;
    for (list, address) in thread.i386.lists.iter_mut().zip(&mut call.arguments[first..]) {
        list.clear();
        while *address != 0
            && let pointer @ 1.. = user::read::<u32>(*address + list.len() as u64 * 4)?
        {
            if list.len() == MAX_STRINGS {
                return Err(Errno::E2BIG);
            }
            list.push(pointer.into());
        }
        list.push(0);
        *address = address_of(&list[..]);
    }
    Call::handle(thread, call)
}

/// A System V message starts with a `long`.
fn queue_message(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [_, address, size, ..] = call.arguments;
    // No message is longer than `msgmax`, so a larger size needs no larger buffer.
    let mut limits = [0_i32; 8];
    thread.call(Sysno::msgctl, [0, libc::IPC_INFO as u64, address_of_mut(&mut limits)])?;
    let room = usize::try_from((size as i32).min(limits[2])).map_err(|_| Errno::EINVAL)?;
    let mut message = vec![0; 8 + room];
    call.arguments[1] = message.as_mut_ptr() as u64;
    if call.row.number == Sysno::msgsnd {
        message[..8].copy_from_slice(&i64::from(user::read::<i32>(address)?).to_le_bytes());
        user::read_bytes(address + 4, &mut message[8..])?;
        return call.pass(thread);
    }
    call.arguments[2] = room as u64;
    let length = call.pass(thread)?;
    message.copy_within(..4, 4);
    thread.write_bytes(address, &message[4..8 + length as usize]).map(|()| length)
}

/// The host takes only whole words of its own.
fn get_affinity(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [process, size, address, ..] = call.arguments;
    if size % 4 != 0 {
        return Err(Errno::EINVAL);
    }
    let mut set = [0_u8; 1024];
    let room = size.next_multiple_of(8).min(set.len() as u64);
    let length = thread.call(Sysno::sched_getaffinity, [process, room, address_of_mut(&mut set)])? as usize;
    let (given, rest) = set[..length].split_at(length.min(size as usize));
    if rest.iter().any(|&processors| processors != 0) {
        return Err(Errno::EINVAL);
    }
    thread.write_bytes(address, given).map(|()| given.len() as u64)
}

/// Memory is counted in pages if its bytes do not fit a word.
fn describe_system(thread: &mut Thread, call: &mut Call) -> Outcome {
    const PAGE: u32 = weft_translator::address::PAGE_SIZE as u32;
    call.pass(thread)?;
    // SAFETY: the call has succeeded, so this is the converted copy, which nothing else refers to.
    let system = unsafe { &mut *(call.arguments[0] as *mut libc::sysinfo) };
    if (system.totalram | system.totalswap) >> 32 != 0 {
        let libc::sysinfo { totalram, freeram, sharedram, bufferram, totalswap, freeswap, mem_unit, .. } = system;
        for amount in [totalram, freeram, sharedram, bufferram, totalswap, freeswap] {
            *amount /= u64::from(PAGE / *mem_unit);
        }
        *mem_unit = PAGE;
    }
    Ok(0)
}

/// The host pokes eight bytes at a time.
fn trace(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [request, process, address, ..] = call.arguments;
    if matches!(request as u32, libc::PTRACE_POKETEXT | libc::PTRACE_POKEDATA) {
        let mut old = 0_u64;
        thread.call(Sysno::ptrace, [libc::PTRACE_PEEKDATA.into(), process, address, address_of_mut(&mut old)])?;
        call.arguments[3] |= old >> 32 << 32;
    }
    Call::handle(thread, call)
}

fn add_niceness(thread: &mut Thread, call: &mut Call) -> Outcome {
    let own = u64::from(libc::PRIO_PROCESS);
    let niceness = 20 - thread.call(Sysno::getpriority, [own, 0])? as i32 + (call.arguments[0] as i32).clamp(-40, 40);
    let outcome = thread.call(Sysno::setpriority, [own, 0, niceness as u64]);
    outcome.map_err(|errno| if errno == Errno::EACCES { Errno::EPERM } else { errno })
}

fn set_seconds(thread: &mut Thread, call: &mut Call) -> Outcome {
    let time = [user::read::<i64>(call.arguments[0])?, 0];
    thread.call(Sysno::settimeofday, [address_of(&time), 0])
}
