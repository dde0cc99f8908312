//! The names of flags and constants, with the host's values.

use crate::elf::Isa;

use super::commands;
use super::row::Argument;

/// A short name that is held in place, so that a table of them needs no relocation when weft starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name<const CAPACITY: usize>([u8; CAPACITY]);

impl<const CAPACITY: usize> Name<CAPACITY> {
    pub(super) const fn new(text: &str) -> Self {
        let mut bytes = [0; CAPACITY];
        bytes.split_at_mut(text.len()).0.copy_from_slice(text.as_bytes());
        Self(bytes)
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default().trim_end_matches('\0')
    }
}

/// A flag, a constant or a command.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub name: Name<34>,
    pub value: u32,
    /// Its value on i386. An `ioctl` has the size of its argument in its number.
    pub narrow_value: u32,
    /// What a command takes.
    pub argument: Argument,
}

/// The named values of an argument or a field.
#[derive(Clone, Copy, Debug)]
pub struct Vocabulary {
    /// The bits that together choose one of `choices`.
    pub mask: u32,
    pub choices: &'static [Entry],
    /// A flag of several bits comes before those that it includes.
    pub flags: &'static [Entry],
}

/// Entries are written `NAME = value / narrow_value => argument`. Only the name is needed, if `libc` has the value.
macro_rules! entries {
    (@first $first:expr $(, $rest:expr)*) => { $first };
    (@value $name:ident) => { libc::$name as u32 };
    (@value $name:ident $value:literal) => { $value };
    ($($name:ident $(= $value:literal)? $(/ $narrow:literal)? $(=> $argument:expr)?),* $(,)?) => {
        const {
            &[$($crate::kernel::table::names::Entry {
                name: $crate::kernel::table::names::Name::new(stringify!($name)),
                value: entries!(@value $name $($value)?),
                narrow_value: entries!(@first $($narrow,)? entries!(@value $name $($value)?)),
                argument: entries!(@first $($argument,)? Argument::Length),
            }),*]
        }
    };
}
pub(super) use entries;

macro_rules! vocabularies {
    (@choices) => { &[] };
    (@choices [$($entries:tt)*]) => { entries!($($entries)*) };
    (@choices $table:ident) => { commands::$table };
    ($($name:ident $(& $mask:literal)? $(is $choices:tt)? $(with $flags:tt)?;)*) => {
        /// A set of named values.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Names { $($name),* }

        impl Names {
            pub fn vocabulary(self) -> Vocabulary {
                match self {
                    $(Self::$name => {
                        let choices: &[Entry] = vocabularies!(@choices $($choices)?);
                        let mask = entries!(@first $($mask,)? if choices.is_empty() { 0 } else { u32::MAX });
                        Vocabulary { mask, choices, flags: vocabularies!(@choices $($flags)?) }
                    })*
                }
            }
        }
    };
}

vocabularies! {
    // Files.
    Open & 3 is [O_RDONLY, O_WRONLY, O_RDWR] with [
        O_CREAT, O_EXCL, O_NOCTTY, O_TRUNC, O_APPEND, O_NONBLOCK, O_SYNC, O_DSYNC, O_ASYNC, O_DIRECT,
        O_LARGEFILE = 0o100_000, O_TMPFILE, O_DIRECTORY, O_NOFOLLOW, O_NOATIME, O_CLOEXEC, O_PATH,
    ];
    Creation with [O_NONBLOCK, O_CLOEXEC];
    FileMode & 0o170_000 is [S_IFREG, S_IFDIR, S_IFLNK, S_IFCHR, S_IFBLK, S_IFIFO, S_IFSOCK];
    At with [AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_NO_AUTOMOUNT, AT_EMPTY_PATH, AT_RECURSIVE];
    Access & 0 is [F_OK] with [R_OK, W_OK, X_OK];
    AccessAt with [AT_SYMLINK_NOFOLLOW, AT_EACCESS, AT_EMPTY_PATH];
    StatusMask with [
        STATX_BASIC_STATS, STATX_TYPE, STATX_MODE, STATX_NLINK, STATX_UID, STATX_GID, STATX_ATIME, STATX_MTIME,
        STATX_CTIME, STATX_INO, STATX_SIZE, STATX_BLOCKS, STATX_BTIME, STATX_MNT_ID,
    ];
    Whence is [SEEK_SET, SEEK_CUR, SEEK_END, SEEK_DATA, SEEK_HOLE];
    Rename with [RENAME_NOREPLACE, RENAME_EXCHANGE, RENAME_WHITEOUT];
    FileLock with [LOCK_SH, LOCK_EX, LOCK_NB, LOCK_UN];
    LockType is [F_RDLCK, F_WRLCK, F_UNLCK];
    DescriptorFlags with [FD_CLOEXEC];
    Seals with [F_SEAL_SEAL, F_SEAL_SHRINK, F_SEAL_GROW, F_SEAL_WRITE, F_SEAL_FUTURE_WRITE];
    FileAdvice is [
        POSIX_FADV_NORMAL, POSIX_FADV_RANDOM, POSIX_FADV_SEQUENTIAL, POSIX_FADV_WILLNEED, POSIX_FADV_DONTNEED,
        POSIX_FADV_NOREUSE,
    ];
    MemoryFile with [MFD_CLOEXEC, MFD_ALLOW_SEALING, MFD_HUGETLB, MFD_NOEXEC_SEAL, MFD_EXEC];
    Watch with [
        IN_ACCESS, IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE, IN_CLOSE_NOWRITE, IN_OPEN, IN_MOVED_FROM, IN_MOVED_TO,
        IN_CREATE, IN_DELETE, IN_DELETE_SELF, IN_MOVE_SELF, IN_ONLYDIR, IN_DONT_FOLLOW, IN_MASK_ADD, IN_ONESHOT,
    ];
    Mount with [
        MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_SYNCHRONOUS, MS_REMOUNT, MS_NOATIME, MS_BIND, MS_MOVE, MS_REC,
        MS_SILENT, MS_PRIVATE, MS_SLAVE, MS_SHARED, MS_RELATIME,
    ];
    Poll with [POLLIN, POLLPRI, POLLOUT, POLLERR, POLLHUP, POLLNVAL, POLLRDNORM, POLLWRNORM, POLLRDHUP];
    Event with [EPOLLIN, EPOLLPRI, EPOLLOUT, EPOLLERR, EPOLLHUP, EPOLLRDHUP, EPOLLEXCLUSIVE, EPOLLONESHOT, EPOLLET];
    EventCommand is [EPOLL_CTL_ADD, EPOLL_CTL_DEL, EPOLL_CTL_MOD];
    FileCommand is FILE;
    DeviceCommand is DEVICE;
    QuotaCommand & 0xffff_ff00 is QUOTA;

    // Sockets.
    Family is [AF_UNSPEC, AF_UNIX, AF_INET, AF_INET6, AF_NETLINK, AF_PACKET, AF_CAN, AF_BLUETOOTH, AF_ALG, AF_VSOCK];
    SocketType & 0xf is [SOCK_STREAM, SOCK_DGRAM, SOCK_RAW, SOCK_SEQPACKET] with [SOCK_NONBLOCK, SOCK_CLOEXEC];
    Shutdown is [SHUT_RD, SHUT_WR, SHUT_RDWR];
    Message with [
        MSG_OOB, MSG_PEEK, MSG_DONTROUTE, MSG_CTRUNC, MSG_TRUNC, MSG_DONTWAIT, MSG_EOR, MSG_WAITALL, MSG_ERRQUEUE,
        MSG_NOSIGNAL, MSG_MORE, MSG_WAITFORONE, MSG_FASTOPEN, MSG_CMSG_CLOEXEC,
    ];
    Level is [SOL_IP, SOL_SOCKET, SOL_TCP, SOL_UDP, SOL_IPV6, SOL_RAW = 255, SOL_PACKET, SOL_NETLINK];
    SocketOption is SOCKET;
    IpOption is IP;
    Ipv6Option is IPV6;
    TcpOption is TCP;
    OtherOption;

    // Memory.
    Protection & 0 is [PROT_NONE] with [PROT_READ, PROT_WRITE, PROT_EXEC, PROT_GROWSDOWN];
    Mapping & 0xf is [MAP_SHARED, MAP_PRIVATE, MAP_SHARED_VALIDATE] with [
        MAP_FIXED, MAP_ANONYMOUS, MAP_32BIT, MAP_GROWSDOWN, MAP_DENYWRITE, MAP_EXECUTABLE, MAP_LOCKED, MAP_NORESERVE,
        MAP_POPULATE, MAP_NONBLOCK, MAP_STACK, MAP_HUGETLB, MAP_SYNC, MAP_FIXED_NOREPLACE,
    ];
    Remapping with [MREMAP_MAYMOVE, MREMAP_FIXED, MREMAP_DONTUNMAP];
    MemorySync with [MS_ASYNC, MS_INVALIDATE, MS_SYNC];
    MemoryAdvice is [
        MADV_NORMAL, MADV_RANDOM, MADV_SEQUENTIAL, MADV_WILLNEED, MADV_DONTNEED, MADV_FREE, MADV_REMOVE,
        MADV_DONTFORK, MADV_DOFORK, MADV_MERGEABLE, MADV_HUGEPAGE, MADV_NOHUGEPAGE, MADV_DONTDUMP, MADV_DODUMP,
        MADV_WIPEONFORK, MADV_COLD, MADV_PAGEOUT, MADV_POPULATE_READ, MADV_POPULATE_WRITE,
    ];

    // Processes.
    Clone & 0xff is [SIGCHLD] with [
        CLONE_VM, CLONE_FS, CLONE_FILES, CLONE_SIGHAND, CLONE_PIDFD, CLONE_PTRACE, CLONE_VFORK, CLONE_PARENT,
        CLONE_THREAD, CLONE_NEWNS, CLONE_SYSVSEM, CLONE_SETTLS, CLONE_PARENT_SETTID, CLONE_CHILD_CLEARTID,
        CLONE_UNTRACED, CLONE_CHILD_SETTID, CLONE_NEWCGROUP, CLONE_NEWUTS, CLONE_NEWIPC, CLONE_NEWUSER, CLONE_NEWPID,
        CLONE_NEWNET, CLONE_IO,
    ];
    Wait with [WNOHANG, WSTOPPED, WEXITED, WCONTINUED, WNOWAIT, __WNOTHREAD, __WALL, __WCLONE];
    WaitTarget is [P_ALL, P_PID, P_PGID, P_PIDFD];
    WaitStatus;
    Personality & 0xff is [PER_LINUX = 0, PER_LINUX32 = 8] with [UNAME26, ADDR_NO_RANDOMIZE, READ_IMPLIES_EXEC];
    Resource is [
        RLIMIT_CPU, RLIMIT_FSIZE, RLIMIT_DATA, RLIMIT_STACK, RLIMIT_CORE, RLIMIT_RSS, RLIMIT_NPROC, RLIMIT_NOFILE,
        RLIMIT_MEMLOCK, RLIMIT_AS, RLIMIT_LOCKS, RLIMIT_SIGPENDING, RLIMIT_MSGQUEUE, RLIMIT_NICE, RLIMIT_RTPRIO,
        RLIMIT_RTTIME,
    ];
    Policy is [SCHED_OTHER, SCHED_FIFO, SCHED_RR, SCHED_BATCH, SCHED_IDLE];
    Random with [GRND_NONBLOCK, GRND_RANDOM, GRND_INSECURE];
    FutexCommand & 0x7f is FUTEX with [FUTEX_PRIVATE_FLAG, FUTEX_CLOCK_REALTIME];
    ProcessCommand is PROCESS;
    ProcessorCommand is PROCESSOR;
    FilterCommand is FILTER;
    TraceCommand is TRACE;
    KeyCommand is KEY;

    // Signals and time.
    Signal is [
        SIGHUP, SIGINT, SIGQUIT, SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGKILL, SIGUSR1, SIGSEGV, SIGUSR2,
        SIGPIPE, SIGALRM, SIGTERM, SIGSTKFLT, SIGCHLD, SIGCONT, SIGSTOP, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGXCPU,
        SIGXFSZ, SIGVTALRM, SIGPROF, SIGWINCH, SIGIO, SIGPWR, SIGSYS,
    ];
    SignalSet;
    Handler is [SIG_DFL, SIG_IGN];
    Action with [
        SA_NOCLDSTOP, SA_NOCLDWAIT, SA_SIGINFO, SA_RESTORER = 0x0400_0000, SA_ONSTACK, SA_RESTART, SA_NODEFER,
        SA_RESETHAND,
    ];
    MaskChange is [SIG_BLOCK, SIG_UNBLOCK, SIG_SETMASK];
    Stack with [SS_ONSTACK, SS_DISABLE, SS_AUTODISARM = 0x8000_0000];
    Clock is [
        CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID, CLOCK_MONOTONIC_RAW,
        CLOCK_REALTIME_COARSE, CLOCK_MONOTONIC_COARSE, CLOCK_BOOTTIME, CLOCK_TAI,
    ];
    Timer is [ITIMER_REAL, ITIMER_VIRTUAL, ITIMER_PROF];
    Deadline with [TIMER_ABSTIME];

    // System V.
    SharedObject with [IPC_CREAT, IPC_EXCL];
    SemaphoreCommand is SEMAPHORE;
    QueueCommand is QUEUE;
    SegmentCommand is SEGMENT;
}

impl Vocabulary {
    /// The choice that a value makes, in the terms of a 32-bit ABI if `is_narrow`.
    pub fn choice(&self, value: u64, is_narrow: bool) -> Option<&'static Entry> {
        let value = if self.mask == 0 { value as u32 } else { value as u32 & self.mask };
        self.choices.iter().find(|entry| value == if is_narrow { entry.narrow_value } else { entry.value })
    }
}

/// Converts `O_` flags between an ABI's and the host's, in either direction. On AArch64 `O_DIRECTORY` trades places with
/// `O_DIRECT`, and `O_NOFOLLOW` with `O_LARGEFILE`.
pub fn swap_open_flags(isa: Isa, flags: u64) -> u64 {
    const LOW_PAIR: u64 = 0o140_000;
    if isa != Isa::Aarch64 {
        return flags;
    }
    flags & !(LOW_PAIR | LOW_PAIR << 2) | (flags & LOW_PAIR) << 2 | flags >> 2 & LOW_PAIR
}
