//! The system calls of i386 that are more than the host's of the same name with words of four bytes.

pub use syscalls::x86::Sysno as Number;

use super::row::shorthand::*;
use super::row::{Row, row};
use super::{Request, Table};
use crate::elf::Isa;
use crate::kernel::Arguments;
use crate::kernel::{Errno, Outcome, Sysno};

fn host(number: Sysno) -> Option<Row> {
    Row::numbered(number.id() as usize)
}

/// The row of a call, which names the host's call that does its work.
pub(super) fn row_of(number: Number) -> Option<Row> {
    use Number::*;
    let name = number.name();
    Some(match number {
        // The plain names have 16-bit ids.
        chown | lchown | fchown | getuid | geteuid | getgid | getegid | setuid | setgid | setreuid | setregid
        | setresuid | setresgid | getresuid | getresgid | setfsuid | setfsgid | getgroups | setgroups => {
            Row::named(name)?.other_form()
        }
        _ if let Some(plain) = name.strip_suffix("32") => Row::named(plain)?,

        // What the kernel only writes needs no conversion, once its seconds have 64 bits.
        clock_gettime64 => row!(clock_gettime(CLOCK, fills(WholeTimespec))),
        clock_adjtime64 => row!(clock_adjtime(CLOCK, writes(208))),
        clock_settime64 | timer_gettime64 | timer_settime64 | timerfd_gettime64 | timerfd_settime64 => {
            Row::named(name.strip_suffix("64")?)?.other_form()
        }
        _ if let Some(plain) = name.strip_suffix("_time64") => Row::named(plain)?.other_form(),
        epoll_pwait2 | futex_wait | futex_waitv => Row::named(name)?.other_form(),
        stime => row!(settimeofday(takes(OneLong))),

        stat64 => row!(stat(PATH, fills(Stat64))),
        lstat64 => row!(lstat(LINK, fills(Stat64))),
        fstat64 => row!(fstat(Fd, fills(Stat64))),
        fstatat64 => row!(newfstatat(Dir, path_unless(3), fills(Stat64), AT)),
        oldstat => row!(stat(PATH, fills(Stat16))),
        oldlstat => row!(lstat(LINK, fills(Stat16))),
        oldfstat => row!(fstat(Fd, fills(Stat16))),
        statfs64 => row!(statfs(PATH, L, fills(Statfs64))),
        fstatfs64 => row!(fstatfs(Fd, L, fills(Statfs64))),
        truncate64 => row!(truncate(PATH, Wide)),
        ftruncate64 => row!(ftruncate(Fd, Wide)),
        fadvise64_64 => row!(fadvise64(Fd, Wide, Wide, Named(Of::FileAdvice))),
        _llseek => row!(lseek(Fd, L, L, fills(Offset), Named(Of::Whence))),
        sendfile => row!(sendfile(Fd, Fd, updates(Offset32), L)),
        sendfile64 => host(Sysno::sendfile)?,
        fcntl64 => host(Sysno::fcntl)?,
        readdir => row!(getdents(Fd, ANY, N)),
        umount => row!(umount2(PATH)),
        _newselect => host(Sysno::select)?,

        mmap2 => host(Sysno::mmap)?,
        waitpid => row!(wait4(N, fills(WaitStatus), Named(Of::Wait))),
        nice => row!(setpriority(N)),
        getrlimit => row!(getrlimit(Named(Of::Resource), fills(SignedLimits))),
        ugetrlimit => host(Sysno::getrlimit)?,
        olduname => row!(uname(fills(Identity5))),
        oldolduname => row!(uname(fills(ShortIdentity))),

        signal => row!(rt_sigaction(SIGNAL, Named(Of::Handler)) -> Address),
        sigaction => row!(rt_sigaction(SIGNAL, takes(Action32), fills(Action32))),
        sigprocmask => row!(rt_sigprocmask(Named(Of::MaskChange), takes(SignalSet32), fills(SignalSet32))),
        sgetmask => row!(rt_sigprocmask() -> Named(Of::SignalSet)),
        ssetmask => row!(rt_sigprocmask(Named(Of::SignalSet)) -> Named(Of::SignalSet)),
        sigpending => row!(rt_sigpending(fills(SignalSet32))),
        sigsuspend => row!(rt_sigsuspend(N, N, Named(Of::SignalSet))),
        sigreturn => host(Sysno::rt_sigreturn)?,

        _ => Row::named(name)?,
    })
}

/// The calls that `socketcall` stands for, from 1 on, each with the number of its arguments.
#[rustfmt::skip]
const SOCKET_CALLS: [(Sysno, usize); 20] = {
    use Sysno::*;
    [
        (socket, 3), (bind, 3), (connect, 3), (listen, 2), (accept, 3), (getsockname, 3), (getpeername, 3),
        (socketpair, 4), (sendto, 4), (recvfrom, 4), (sendto, 6), (recvfrom, 6), (shutdown, 2), (setsockopt, 5),
        (getsockopt, 5), (sendmsg, 3), (recvmsg, 3), (accept4, 4), (recvmmsg, 5), (sendmmsg, 4),
    ]
};

/// The bit of a System V command that asks for the structures with 32-bit ids.
const IPC_64: u64 = 0x100;

/// Reads a call from its registers. Where one call stands for several or keeps its arguments in memory, this is the
/// call that it means. `read` fills words from an address.
pub(super) fn decode(number: Number, registers: Arguments, read: impl Fn(u64, &mut [u32]) -> Outcome<()>) -> Request {
    let words = |address, count: usize| {
        let mut words = [0; 6];
        read(address, &mut words[..count]).map(|()| words.map(u64::from))
    };
    let inner = |call: Sysno, arguments| (call.name(), host(call).ok_or(Errno::ENOSYS), arguments);
    let unpacked = match number {
        Number::mmap => words(registers[0], 6).map(|arguments| inner(Sysno::mmap, arguments)),
        Number::select => words(registers[0], 5).map(|arguments| inner(Sysno::select, arguments)),
        Number::socketcall => match SOCKET_CALLS.get((registers[0] as usize).wrapping_sub(1)) {
            Some(&(call, count)) => words(registers[1], count).map(|arguments| inner(call, arguments)),
            None => Err(Errno::EINVAL),
        },
        Number::ipc => unpack_ipc(registers, words).map(|(call, arguments)| inner(call, arguments)),
        _ => {
            static ROWS: Table = Table::new();
            Ok((number.name(), ROWS.get(number.id() as usize, || row_of(number)).ok_or(Errno::ENOSYS), registers))
        }
    };
    let (name, row, words) = unpacked.unwrap_or_else(|errno| (number.name(), Err(errno), registers));
    let mut words = words.into_iter();
    let mut next = || words.next().unwrap_or_default();
    let arguments = row.map_or([Argument::Unused; 6], |row| row.arguments).map(|argument| match argument {
        Argument::Unused | UpperHalf => 0,
        Long => next() as i32 as u64,
        Wide => next() | next() << 32,
        _ => next(),
    });
    let mut request = Request::new(Isa::I386, number.id() as usize, name, row, arguments);
    if let Ok(Row { number: call @ (Sysno::semctl | Sysno::msgctl | Sysno::shmctl), .. }) = row {
        let command = &mut request.arguments[1 + usize::from(call == Sysno::semctl)];
        let is_old = number == Number::ipc && *command & IPC_64 == 0;
        *command &= !IPC_64;
        if is_old {
            request.decide();
            request.row = request.row.map(Row::other_form);
        }
    }
    request
}

fn unpack_ipc(registers: Arguments, words: impl Fn(u64, usize) -> Outcome<Arguments>) -> Outcome<(Sysno, Arguments)> {
    let [call, first, second, third, pointer, fifth] = registers;
    let version = call >> 16;
    let (call, [first, second, third, fourth, fifth]) = match call & 0xffff {
        1 => (Sysno::semop, [first, pointer, second, 0, 0]),
        2 => (Sysno::semget, [first, second, third, 0, 0]),
        3 | 12 if pointer == 0 && (call & 0xffff == 3 || version == 0) => return Err(Errno::EINVAL),
        3 => (Sysno::semctl, [first, second, third, words(pointer, 1)?[0], 0]),
        4 => (Sysno::semtimedop, [first, pointer, second, fifth, 0]),
        11 => (Sysno::msgsnd, [first, pointer, second, third, 0]),
        12 if version == 0 => {
            words(pointer, 2).map(|[message, kind, ..]| (Sysno::msgrcv, [first, message, second, kind, third]))?
        }
        12 => (Sysno::msgrcv, [first, pointer, second, fifth, third]),
        13 => (Sysno::msgget, [first, second, 0, 0, 0]),
        14 => (Sysno::msgctl, [first, second, pointer, 0, 0]),
        21 if version == 1 => return Err(Errno::EINVAL),
        // The address goes where `third` points.
        21 => (Sysno::shmat, [first, pointer, second, 0, 0]),
        22 => (Sysno::shmdt, [pointer, 0, 0, 0, 0]),
        23 => (Sysno::shmget, [first, second, third, 0, 0]),
        24 => (Sysno::shmctl, [first, second, pointer, 0, 0]),
        _ => return Err(Errno::ENOSYS),
    };
    Ok((call, [first, second, third, fourth, fifth, 0]))
}
