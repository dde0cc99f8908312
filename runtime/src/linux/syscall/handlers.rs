//! The calls that need thought in a process, each with its function. Any other goes to the host as it stands.

use super::{Call, control, convert, exec, file, locking, memory, signal};
use crate::host::{Outcome, Sysno};
use crate::linux::Thread;

pub(super) type Handler = fn(&mut Thread, &mut Call) -> Outcome;

/// The function for one of the host's calls, whose arguments are by then laid out as the host's.
pub(super) fn of(number: Sysno, is_host_abi: bool) -> Option<Handler> {
    use Sysno::*;
    Some(match number {
        open | openat | openat2 => file::open,
        getdents | getdents64 => file::list,
        close_range => file::close_range,
        dup2 | dup3 => file::duplicate,
        readlink | readlinkat => file::read_link,

        brk => memory::set_break,
        mmap => memory::map,
        munmap => memory::unmap,
        mprotect | pkey_mprotect => memory::protect,
        mremap => memory::remap,
        madvise => memory::advise,
        shmat => memory::attach,
        shmdt => memory::detach,
        mlockall => locking::lock_all,
        munlockall => locking::unlock_all,
        mseal => memory::seal,
        creat | truncate => memory::overwrite_file,
        pkey_alloc => control::allocate_key,
        setrlimit | prlimit64 => memory::set_limit,

        clone => super::clone::clone,
        clone3 => super::clone::clone3,
        fork | vfork => super::clone::fork,
        exit => super::clone::exit_thread,
        exit_group => super::clone::exit_process,
        unshare => super::clone::unshare,
        execve | execveat => exec::execute,
        chroot | pivot_root | setns => exec::change_root,
        arch_prctl => control::architecture,
        prctl => control::process,
        seccomp => control::filter_calls,
        personality => control::personality,

        rt_sigaction => signal::set_action,
        rt_sigprocmask => signal::set_mask,
        rt_sigreturn => signal::finish_handler,
        rt_sigpending => signal::pending,
        rt_sigtimedwait => signal::accept,
        sigaltstack => signal::set_stack,
        rt_sigsuspend | ppoll | pselect6 | epoll_pwait | epoll_pwait2 | io_pgetevents | io_uring_enter => {
            signal::wait_with_mask
        }

        _ if is_host_abi => return None,
        uname => convert::system_name,
        clock_gettime | gettimeofday | time => convert::read_clock,
        _ => return None,
    })
}
