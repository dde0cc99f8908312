//! The commands of calls such as `ioctl`, `fcntl` and `prctl`, and what each takes.
//!
//! A command that is not here goes to the host as it is. That is right for any whose argument is a number or has no
//! `long` or pointer in it, as the kernel has asked of new ones for many years.

use super::Request;
use super::names::{Entry, Names, entries};
use super::row::shorthand::*;
use crate::kernel::Sysno;

const NONE: Argument = Argument::Unused;
const GETS_INT: Argument = fills(Int);
const SETS_INT: Argument = takes(Int);

pub(super) const FILE: &[Entry] = entries! {
    F_DUPFD => N, F_DUPFD_CLOEXEC => N, F_DUPFD_QUERY = 1027 => Fd, F_CREATED_QUERY = 1028 => NONE,
    F_GETFD => NONE, F_SETFD => Named(Of::DescriptorFlags), F_GETFL => NONE, F_SETFL => OPEN,
    F_GETLK => updates(Lock), F_SETLK => takes(Lock), F_SETLKW => takes(Lock),
    F_GETLK64 = 5 / 12 => updates(Lock64), F_SETLK64 = 6 / 13 => takes(Lock64), F_SETLKW64 = 7 / 14 => takes(Lock64),
    F_OFD_GETLK => updates(Lock64), F_OFD_SETLK => takes(Lock64), F_OFD_SETLKW => takes(Lock64),
    F_SETOWN => Long, F_GETOWN => NONE, F_SETSIG = 10 => SIGNAL, F_GETSIG = 11 => NONE,
    F_SETOWN_EX = 15 => reads(8), F_GETOWN_EX = 16 => writes(8),
    F_SETLEASE => Named(Of::LockType), F_GETLEASE => NONE, F_NOTIFY, F_SETPIPE_SZ, F_GETPIPE_SZ => NONE,
    F_ADD_SEALS => Named(Of::Seals), F_GET_SEALS => NONE, F_GET_RW_HINT = 1035 => writes(8),
    F_SET_RW_HINT = 1036 => reads(8),
};

const INTERFACE: Argument = updates(Interface);

pub(super) const DEVICE: &[Entry] = entries! {
    // Terminals.
    TCGETS => writes(36), TCSETS => reads(36), TCSETSW => reads(36), TCSETSF => reads(36),
    TCGETS2 => writes(44), TCSETS2 => reads(44), TCSETSW2 => reads(44), TCSETSF2 => reads(44),
    TCSBRK, TCSBRKP, TCXONC, TCFLSH, TIOCEXCL => NONE, TIOCNXCL => NONE, TIOCSCTTY, TIOCNOTTY => NONE,
    TIOCGPGRP => GETS_INT, TIOCSPGRP => SETS_INT, TIOCGSID => GETS_INT, TIOCOUTQ => GETS_INT, TIOCSTI => reads(1),
    TIOCGWINSZ => fills(WindowSize), TIOCSWINSZ => takes(WindowSize), TIOCMGET => GETS_INT, TIOCMSET => SETS_INT,
    TIOCPKT => SETS_INT, TIOCGETD => GETS_INT, TIOCSETD => SETS_INT, TIOCGPTN => GETS_INT, TIOCSPTLCK => SETS_INT,
    TIOCGPTPEER => OPEN,

    // Files.
    FIONREAD => GETS_INT, FIONBIO => SETS_INT, FIOASYNC => SETS_INT, FIOCLEX => NONE, FIONCLEX => NONE,
    FICLONE => Fd, FICLONERANGE => reads(32), FS_IOC_FIEMAP = 0xc020_660b => ANY,
    FS_IOC_GETFLAGS / 0x8004_6601 => GETS_INT, FS_IOC_SETFLAGS / 0x4004_6602 => SETS_INT,
    FS_IOC_GETVERSION / 0x8004_7601 => GETS_INT, FS_IOC_SETVERSION / 0x4004_7602 => SETS_INT,

    // Block and other devices.
    BLKGETSIZE = 0x1260 => fills(OneWord), BLKRAGET = 0x1263 => fills(OneLong), BLKFRAGET = 0x1265 => fills(OneLong),
    BLKSSZGET => GETS_INT, BLKPG = 0x1269 => takes(Partition), BLKBSZGET = 0x8008_1270 / 0x8004_1270 => GETS_INT,
    BLKBSZSET = 0x4008_1271 / 0x4004_1271 => SETS_INT, BLKGETSIZE64 = 0x8008_1272 / 0x8004_1272 => fills(Offset),
    LOOP_SET_FD = 0x4c00 => Fd, SG_IO = 0x2285 => updates(ScsiRequest),
    RTC_IRQP_READ = 0x8008_700b / 0x8004_700b => fills(OneWord), RTC_IRQP_SET = 0x4008_700c / 0x4004_700c,
    RTC_EPOCH_READ = 0x8008_700d / 0x8004_700d => fills(OneWord), RTC_EPOCH_SET = 0x4008_700e / 0x4004_700e,
    PERF_EVENT_IOC_SET_FILTER = 0x4008_2406 / 0x4004_2406 => Text,
    PERF_EVENT_IOC_ID = 0x8008_2407 / 0x8004_2407 => writes(8),
    TUNSETIFF => INTERFACE, TUNGETIFF => INTERFACE, TUNSETQUEUE => INTERFACE,
    TUNATTACHFILTER / 0x4008_54d5 => takes(Filter), TUNDETACHFILTER / 0x4008_54d6 => NONE,

    // Sockets and network interfaces.
    SIOCATMARK = 0x8905 => GETS_INT, SIOCGSTAMP = 0x8906 => fills(Timeval), SIOCGSTAMPNS = 0x8907 => fills(Timespec),
    SIOCGIFCONF => updates(InterfaceList), SIOCGIFNAME => INTERFACE, SIOCSIFNAME => INTERFACE,
    SIOCGIFINDEX => INTERFACE, SIOCGIFFLAGS => INTERFACE, SIOCSIFFLAGS => INTERFACE, SIOCGIFADDR => INTERFACE,
    SIOCSIFADDR => INTERFACE, SIOCDIFADDR => INTERFACE, SIOCGIFDSTADDR => INTERFACE, SIOCSIFDSTADDR => INTERFACE,
    SIOCGIFBRDADDR => INTERFACE, SIOCSIFBRDADDR => INTERFACE, SIOCGIFNETMASK => INTERFACE,
    SIOCSIFNETMASK => INTERFACE, SIOCGIFMETRIC => INTERFACE, SIOCSIFMETRIC => INTERFACE, SIOCGIFMTU => INTERFACE,
    SIOCSIFMTU => INTERFACE, SIOCGIFHWADDR => INTERFACE, SIOCSIFHWADDR => INTERFACE, SIOCGIFTXQLEN => INTERFACE,
    SIOCSIFTXQLEN => INTERFACE, SIOCADDMULTI => INTERFACE, SIOCDELMULTI => INTERFACE, SIOCBRADDIF = 0x89a2 => INTERFACE,
    SIOCBRDELIF = 0x89a3 => INTERFACE, SIOCGIFMAP => updates(InterfaceMap), SIOCSIFMAP => takes(InterfaceMap),
    SIOCETHTOOL => takes(InterfaceData), SIOCGHWTSTAMP => takes(InterfaceData), SIOCSHWTSTAMP => takes(InterfaceData),
};

pub(super) const QUOTA: &[Entry] = entries! {
    Q_SYNC = 0x8000_0100 => NONE, Q_QUOTAON = 0x8000_0200 => PATH, Q_QUOTAOFF = 0x8000_0300 => NONE,
    Q_GETFMT = 0x8000_0400 => GETS_INT, Q_GETINFO = 0x8000_0500 => writes(24), Q_SETINFO = 0x8000_0600 => reads(24),
    Q_GETQUOTA = 0x8000_0700 => fills(Quota), Q_SETQUOTA = 0x8000_0800 => takes(Quota),
};

/// An option that has no structure is as long as `setsockopt` is told.
const BYTES: Argument = reads_buffer(4);

pub(super) const SOCKET: &[Entry] = entries! {
    SO_DEBUG, SO_REUSEADDR, SO_TYPE, SO_ERROR, SO_DONTROUTE, SO_BROADCAST, SO_SNDBUF, SO_RCVBUF, SO_KEEPALIVE,
    SO_OOBINLINE, SO_PRIORITY, SO_LINGER, SO_REUSEPORT, SO_PASSCRED, SO_PEERCRED, SO_RCVLOWAT, SO_SNDLOWAT,
    SO_RCVTIMEO => takes(Timeval), SO_SNDTIMEO => takes(Timeval), SO_BINDTODEVICE, SO_ATTACH_FILTER => takes(Filter),
    SO_DETACH_FILTER, SO_TIMESTAMP, SO_ACCEPTCONN, SO_PEERSEC, SO_TIMESTAMPNS, SO_MARK, SO_TIMESTAMPING, SO_PROTOCOL,
    SO_DOMAIN, SO_ATTACH_REUSEPORT_CBPF => takes(Filter), SO_RCVTIMEO_NEW = 66, SO_SNDTIMEO_NEW = 67,
};

pub(super) const IP: &[Entry] = entries! {
    IP_TOS, IP_TTL, IP_HDRINCL, IP_OPTIONS, IP_PKTINFO, IP_MTU_DISCOVER, IP_RECVERR, IP_RECVTTL, IP_MTU, IP_FREEBIND,
    IP_MULTICAST_IF, IP_MULTICAST_TTL, IP_MULTICAST_LOOP, IP_ADD_MEMBERSHIP, IP_DROP_MEMBERSHIP, MCAST_JOIN_GROUP,
    MCAST_LEAVE_GROUP, MCAST_MSFILTER,
};

pub(super) const IPV6: &[Entry] = entries! {
    IPV6_UNICAST_HOPS, IPV6_MULTICAST_IF, IPV6_MULTICAST_HOPS, IPV6_MULTICAST_LOOP, IPV6_ADD_MEMBERSHIP,
    IPV6_DROP_MEMBERSHIP, IPV6_RECVERR, IPV6_V6ONLY, IPV6_RECVPKTINFO, IPV6_TCLASS, MCAST_JOIN_GROUP,
    MCAST_LEAVE_GROUP, MCAST_MSFILTER,
};

pub(super) const TCP: &[Entry] = entries! {
    TCP_NODELAY, TCP_MAXSEG, TCP_CORK, TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_KEEPCNT, TCP_DEFER_ACCEPT, TCP_INFO,
    TCP_QUICKACK, TCP_CONGESTION, TCP_USER_TIMEOUT, TCP_FASTOPEN,
};

/// Those that do not wait have a count where the others have a time limit.
pub(super) const FUTEX: &[Entry] = entries! {
    FUTEX_WAIT => Address, FUTEX_WAKE => NONE, FUTEX_REQUEUE => N, FUTEX_CMP_REQUEUE => N, FUTEX_WAKE_OP => N,
    FUTEX_LOCK_PI => Address, FUTEX_UNLOCK_PI => NONE, FUTEX_TRYLOCK_PI => NONE, FUTEX_WAIT_BITSET => Address,
    FUTEX_WAKE_BITSET => N, FUTEX_WAIT_REQUEUE_PI => Address, FUTEX_CMP_REQUEUE_PI => N, FUTEX_LOCK_PI2 => Address,
};

pub(super) const PROCESS: &[Entry] = entries! {
    PR_SET_PDEATHSIG => SIGNAL, PR_GET_PDEATHSIG => GETS_INT, PR_GET_DUMPABLE, PR_SET_DUMPABLE, PR_GET_KEEPCAPS,
    PR_SET_KEEPCAPS, PR_SET_NAME => Text, PR_GET_NAME => writes(16), PR_GET_SECCOMP, PR_SET_SECCOMP, PR_CAPBSET_READ,
    PR_CAPBSET_DROP, PR_GET_TSC => GETS_INT, PR_SET_TSC, PR_GET_SECUREBITS, PR_SET_SECUREBITS, PR_SET_TIMERSLACK,
    PR_GET_TIMERSLACK, PR_SET_MM, PR_SET_PTRACER => Long, PR_SET_CHILD_SUBREAPER,
    PR_GET_CHILD_SUBREAPER => GETS_INT, PR_SET_NO_NEW_PRIVS, PR_GET_NO_NEW_PRIVS,
    PR_GET_TID_ADDRESS => fills(OnePointer), PR_SET_THP_DISABLE, PR_GET_THP_DISABLE, PR_CAP_AMBIENT,
    PR_SET_TAGGED_ADDR_CTRL = 55, PR_GET_TAGGED_ADDR_CTRL = 56, PR_SET_SYSCALL_USER_DISPATCH = 59, PR_SET_MDWE = 65,
    PR_GET_MDWE = 66, PR_SET_VMA, PR_GET_AUXV = 0x4155_5856 => writes_buffer(2),
};

pub(super) const PROCESSOR: &[Entry] = entries! {
    ARCH_SET_GS = 0x1001 => Address, ARCH_SET_FS = 0x1002 => Address, ARCH_GET_FS = 0x1003 => fills(OnePointer),
    ARCH_GET_GS = 0x1004 => fills(OnePointer), ARCH_GET_CPUID = 0x1011, ARCH_SET_CPUID = 0x1012,
    ARCH_GET_XCOMP_SUPP = 0x1021 => writes(8), ARCH_GET_XCOMP_PERM = 0x1022 => writes(8), ARCH_REQ_XCOMP_PERM = 0x1023,
    ARCH_ENABLE_TAGGED_ADDR = 0x4002, ARCH_SHSTK_ENABLE = 0x5001,
};

pub(super) const FILTER: &[Entry] = entries! {
    SECCOMP_SET_MODE_STRICT => Address, SECCOMP_SET_MODE_FILTER => takes(Filter),
    SECCOMP_GET_ACTION_AVAIL => SETS_INT, SECCOMP_GET_NOTIF_SIZES => writes(6),
};

pub(super) const TRACE: &[Entry] = entries! {
    PTRACE_TRACEME, PTRACE_PEEKTEXT => fills(OneWord), PTRACE_PEEKDATA => fills(OneWord),
    PTRACE_PEEKUSER => fills(OneWord), PTRACE_POKETEXT, PTRACE_POKEDATA, PTRACE_POKEUSER, PTRACE_CONT => SIGNAL,
    PTRACE_KILL, PTRACE_SINGLESTEP => SIGNAL, PTRACE_GETREGS => ANY, PTRACE_SETREGS => Address,
    PTRACE_GETFPREGS => ANY, PTRACE_SETFPREGS => Address, PTRACE_ATTACH, PTRACE_DETACH => SIGNAL,
    PTRACE_SYSCALL => SIGNAL, PTRACE_SETOPTIONS, PTRACE_GETEVENTMSG => fills(OneWord),
    PTRACE_GETSIGINFO => fills(Info), PTRACE_SETSIGINFO => takes(Info), PTRACE_GETREGSET => updates(Vector),
    PTRACE_SETREGSET => updates(Vector), PTRACE_SEIZE, PTRACE_INTERRUPT, PTRACE_LISTEN,
};

pub(super) const KEY: &[Entry] = entries! {
    KEYCTL_GET_KEYRING_ID, KEYCTL_UPDATE => reads_buffer(3), KEYCTL_REVOKE, KEYCTL_SETPERM,
    KEYCTL_DESCRIBE => writes_buffer(3), KEYCTL_CLEAR, KEYCTL_LINK, KEYCTL_UNLINK, KEYCTL_SEARCH => Text,
    KEYCTL_READ => writes_buffer(3), KEYCTL_INSTANTIATE_IOV => gathers(3), KEYCTL_DH_COMPUTE => writes_buffer(3),
};

pub(super) const SEMAPHORE: &[Entry] = entries! {
    IPC_RMID => NONE, IPC_SET => takes(Semaphores), IPC_STAT => fills(Semaphores), IPC_INFO => writes(40),
    GETPID => NONE, GETVAL => NONE, GETALL => ANY, GETNCNT => NONE, GETZCNT => NONE, SETVAL => N, SETALL => Address,
    SEM_STAT => fills(Semaphores), SEM_INFO => writes(40), SEM_STAT_ANY => fills(Semaphores),
};

pub(super) const QUEUE: &[Entry] = entries! {
    IPC_RMID => NONE, IPC_SET => takes(MessageQueue), IPC_STAT => fills(MessageQueue), IPC_INFO => writes(32),
    MSG_STAT => fills(MessageQueue), MSG_INFO => writes(32), MSG_STAT_ANY = 13 => fills(MessageQueue),
};

pub(super) const SEGMENT: &[Entry] = entries! {
    IPC_RMID => NONE, IPC_SET => takes(Segment), IPC_STAT => fills(Segment), IPC_INFO => fills(SegmentLimits),
    SHM_LOCK => NONE, SHM_UNLOCK => NONE, SHM_STAT = 13 => fills(Segment), SHM_INFO = 14 => fills(SegmentUsage),
    SHM_STAT_ANY = 15 => fills(Segment),
};

impl Request {
    /// The position of the argument that holds a command, and the command if it is a known one.
    pub fn command(&self) -> Option<(usize, &'static Entry)> {
        self.row.ok()?.arguments().find_map(|(index, argument)| {
            use Names::*;
            let Named(
                names @ (FileCommand | DeviceCommand | QuotaCommand | SocketOption | FutexCommand | ProcessCommand
                | ProcessorCommand | FilterCommand | TraceCommand | KeyCommand | SemaphoreCommand
                | QueueCommand | SegmentCommand),
            ) = argument
            else {
                return None;
            };
            Some((index, names.vocabulary().choice(self.arguments[index], self.isa.word_size() == 4)?))
        })
    }

    /// Makes the row describe the arguments that this call's command takes.
    pub fn decide(&mut self) {
        let is_option = matches!(self.row.map(|row| row.number), Ok(Sysno::setsockopt | Sysno::getsockopt));
        if let Ok(row) = &mut self.row
            && is_option
        {
            row.arguments[2] = Named(match self.arguments[1] as i32 {
                libc::SOL_SOCKET => Of::SocketOption,
                libc::SOL_IP => Of::IpOption,
                libc::SOL_IPV6 => Of::Ipv6Option,
                libc::SOL_TCP => Of::TcpOption,
                _ => Of::OtherOption,
            });
        }
        let command = self.command().map(|(_, entry)| entry);
        let (Ok(row), taken) = (&mut self.row, command.map(|entry| entry.argument)) else { return };
        let is = |value: u32| command.is_some_and(|entry| entry.value == value);
        match (row.number, taken) {
            (Sysno::setsockopt, _) => row.arguments[3] = taken.filter(|&taken| taken != L).unwrap_or(BYTES),
            (Sysno::getsockopt, Some(Input(Size::One(Timeval)))) => row.arguments[3] = fills(Timeval),
            (Sysno::getsockopt, _) | (Sysno::futex, Some(Address)) | (_, None) => {}
            (Sysno::futex, Some(taken)) => row.arguments[3] = taken,
            (Sysno::fcntl, _) if is(libc::F_GETFL as u32) => (row.arguments[2], row.result) = (NONE, OPEN),
            (_, Some(taken)) => {
                row.arguments.iter_mut().filter(|it| matches!(it, DecidedBy(_))).for_each(|decided| *decided = taken);
                if row.number == Sysno::keyctl && is(libc::KEYCTL_DH_COMPUTE) {
                    row.arguments[4] = takes(KeyDerivation);
                }
            }
        }
    }
}
