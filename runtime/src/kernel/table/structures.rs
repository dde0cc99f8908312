//! The structures that system calls take. Conversion between ABIs and `-strace` both read these descriptions.
//!
//! `A as B` says that the host takes a `B` where a guest gives an `A`; their fields are matched by name. `A + B` says
//! that an `A` starts with the fields of a `B`.

use super::layout::Kind::*;
use super::layout::{Layout, View};
use super::names::Names;
use crate::elf::Isa;
use crate::kernel::Outcome;

macro_rules! structures {
    (@first $first:expr $(, $rest:expr)*) => { $first };
    ($($name:ident $(+ $base:ident)? $(as $host:ident)? { $($field:tt: $kind:expr $(=> $names:ident)?),* })*) => {
        /// A structure, or the form of one that some ABI or call has.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Structure { $($name),* }

        #[expect(non_upper_case_globals)]
        mod layouts {
            use super::*;

            $(pub const $name: Layout = structures!(@first $($base,)? Layout::EMPTY)
                $(.with(stringify!($field), $kind, structures!(@first $(Some(Names::$names),)? None)))*;)*
        }

        static LAYOUTS: [Layout; [$(Structure::$name),*].len()] = [$(layouts::$name),*];

        impl Structure {
            /// The structure that the host takes in its place.
            pub const fn host(self) -> Self {
                match self { $(Self::$name => structures!(@first $(Self::$host,)? Self::$name)),* }
            }
        }
    };
}

structures! {
    // Single values.
    Int { value: I32 }
    OneLong { value: Long }
    OneWord { value: Word }
    OnePointer { value: Pointer }
    Offset { value: I64 }
    Offset32 as Offset { value: Long }
    Id { value: U32 }
    Id16 as Id { value: ShortId }
    WaitStatus { value: I32 => WaitStatus }
    DescriptorPair { first: I32, second: I32 }

    // Time. The upper half of the nanoseconds is padding in a 32-bit program.
    Timespec { tv_sec: Long, tv_nsec: Long }
    Timespec64 as Timespec { tv_sec: I64, tv_nsec: Word, _: Until(16) }
    WholeTimespec { tv_sec: I64, tv_nsec: I64 }
    Timeval { tv_sec: Long, tv_usec: Long }
    TimerSpec { interval_sec: Long, interval_nsec: Long, value_sec: Long, value_nsec: Long }
    TimerSpec64 as TimerSpec {
        interval_sec: I64, interval_nsec: Word, _: Until(16), value_sec: I64, value_nsec: Word, _: Until(32)
    }
    TimerValue { interval_sec: Long, interval_usec: Long, value_sec: Long, value_usec: Long }
    FileTimespecs { atime_sec: Long, atime_nsec: Long, mtime_sec: Long, mtime_nsec: Long }
    FileTimespecs64 as FileTimespecs {
        atime_sec: I64, atime_nsec: Word, _: Until(16), mtime_sec: I64, mtime_nsec: Word, _: Until(32)
    }
    FileTimevals { atime_sec: Long, atime_usec: Long, mtime_sec: Long, mtime_usec: Long }
    FileSeconds { actime: Long, modtime: Long }
    Timex {
        modes: U32, offset: Long, freq: Long, maxerror: Long, esterror: Long, status: I32, constant: Long,
        precision: Long, tolerance: Long, time_sec: Long, time_usec: Long, tick: Long, ppsfreq: Long, jitter: Long,
        shift: I32, stabil: Long, jitcnt: Long, calcnt: Long, errcnt: Long, stbcnt: Long, tai: I32, _: Bytes(44)
    }

    // Files.
    Stat {
        st_dev: U64, st_ino: U64, st_nlink: U64, st_mode: U32 => FileMode, st_uid: U32, st_gid: U32, st_rdev: U64,
        st_size: I64, st_blksize: I64, st_blocks: I64, st_atime: I64, st_atime_nsec: U64, st_mtime: I64,
        st_mtime_nsec: U64, st_ctime: I64, st_ctime_nsec: U64, _: Words(3)
    }
    GenericStat as Stat {
        st_dev: U64, st_ino: U64, st_mode: U32 => FileMode, st_nlink: U32, st_uid: U32, st_gid: U32, st_rdev: U64,
        _: U64, st_size: I64, st_blksize: I32, st_blocks: I64, st_atime: I64, st_atime_nsec: U64, st_mtime: I64,
        st_mtime_nsec: U64, st_ctime: I64, st_ctime_nsec: U64, _: U64
    }
    Stat64 as Stat {
        st_dev: U64, _: U32, st_ino: U32, st_mode: U32 => FileMode, st_nlink: U32, st_uid: U32, st_gid: U32,
        st_rdev: U64, _: U32, st_size: I64, st_blksize: U32, st_blocks: U64, st_atime: U32, st_atime_nsec: U32,
        st_mtime: U32, st_mtime_nsec: U32, st_ctime: U32, st_ctime_nsec: U32, st_ino: U64
    }
    Stat32 as Stat {
        st_dev: U32, st_ino: ExactWord, st_mode: U16 => FileMode, st_nlink: Exact16, st_uid: ShortId, st_gid: ShortId,
        st_rdev: U32, st_size: ExactLong, st_blksize: U32, st_blocks: U32, st_atime: U32, st_atime_nsec: U32,
        st_mtime: U32, st_mtime_nsec: U32, st_ctime: U32, st_ctime_nsec: U32, _: Words(2)
    }
    Stat16 as Stat {
        st_dev: U16, st_ino: Exact16, st_mode: U16 => FileMode, st_nlink: Exact16, st_uid: ShortId, st_gid: ShortId,
        st_rdev: U16, st_size: U32, st_atime: U32, st_mtime: U32, st_ctime: U32
    }
    Statx { _: Until(28), stx_mode: U16 => FileMode, stx_ino: U64, stx_size: U64, _: Bytes(208) }
    Statfs {
        f_type: Word, f_bsize: ExactWord, f_blocks: ExactWord, f_bfree: ExactWord, f_bavail: ExactWord,
        f_files: ExactWord, f_ffree: ExactWord, f_fsid: Packed64, f_namelen: Word, f_frsize: Word, f_flags: Word,
        _: Words(4)
    }
    Statfs64 as Statfs {
        f_type: U32, f_bsize: U32, f_blocks: U64, f_bfree: U64, f_bavail: U64, f_files: U64, f_ffree: U64,
        f_fsid: Packed64, f_namelen: U32, f_frsize: U32, f_flags: U32, _: Words(4)
    }
    Ustat { f_tfree: I32, f_tinode: Word, _: Bytes(12) }
    Lock { l_type: I16 => LockType, l_whence: I16 => Whence, l_start: ExactLong, l_len: Long, l_pid: I32 }
    Lock64 as Lock { l_type: I16 => LockType, l_whence: I16 => Whence, l_start: I64, l_len: I64, l_pid: I32 }
    OpenHow { flags: U64 => Open, mode: U64 => FileMode, resolve: U64 }
    Quota { limits: Bytes(64), dqb_valid: U32, _: Only64(4) }
    Vector { iov_base: Pointer, iov_len: Long }
    Poll { fd: I32, events: U16 => Poll, revents: U16 => Poll }
    Event { events: U32 => Event, data: Packed64 }
    AlignedEvent as Event { events: U32 => Event, data: U64 }

    // Devices.
    WindowSize { ws_row: U16, ws_col: U16, ws_xpixel: U16, ws_ypixel: U16 }
    Partition { op: I32, flags: I32, datalen: I32, data: Pointer }
    ScsiRequest {
        request: Bytes(16), dxferp: Pointer, cmdp: Pointer, sbp: Pointer, options: Bytes(12), usr_ptr: Pointer,
        results: Bytes(20)
    }

    // Sockets.
    Message {
        msg_name: Pointer, msg_namelen: U32, msg_iov: Pointer, msg_iovlen: Word, msg_control: Pointer,
        msg_controllen: Word, msg_flags: U32 => Message
    }
    CountedMessage + Message { _: Words(0), msg_len: U32 }
    Filter { len: U16, filter: Pointer }
    Interface { ifr_name: Text(16), value: Bytes(16), _: Only64(8) }
    InterfaceData { ifr_name: Text(16), ifr_data: Pointer, _: Until(32), _: Only64(8) }
    InterfaceMap { ifr_name: Text(16), mem_start: Word, mem_end: Word, resources: Bytes(5) }
    InterfaceList { ifc_len: I32, ifc_buf: Pointer }

    // Processes.
    Limits { rlim_cur: Limit, rlim_max: Limit }
    SignedLimits as Limits { rlim_cur: SignedLimit, rlim_max: SignedLimit }
    Limits64 { rlim_cur: U64, rlim_max: U64 }
    Usage {
        utime_sec: Long, utime_usec: Long, stime_sec: Long, stime_usec: Long, ru_maxrss: Long, _: Words(3),
        ru_minflt: Long, ru_majflt: Long, ru_nswap: Long, ru_inblock: Long, ru_oublock: Long, _: Words(3),
        ru_nvcsw: Long, ru_nivcsw: Long
    }
    Times { tms_utime: Long, tms_stime: Long, tms_cutime: Long, tms_cstime: Long }
    CloneArguments { flags: U64 => Clone, pidfd: U64, child_tid: U64, parent_tid: U64, exit_signal: U64 => Signal }
    ThreadArea { entry_number: I32, base_addr: U32, limit: U32, flags: U32 }
    KeyDerivation { hashname: Pointer, otherinfo: Pointer, otherinfolen: U32, spare: Bytes(32) }

    // Signals.
    SignalSet { value: U64 => SignalSet }
    SignalSet32 as SignalSet { value: U32 => SignalSet }
    SizedSignalSet { set: Pointer, size: Word }
    Action { sa_handler: Pointer => Handler, sa_flags: Word => Action, sa_restorer: Pointer, sa_mask: U64 => SignalSet }
    Action32 as Action {
        sa_handler: Pointer => Handler, sa_mask: U32 => SignalSet, sa_flags: Word => Action, sa_restorer: Pointer
    }
    Stack { ss_sp: Pointer, ss_flags: I32 => Stack, ss_size: Word }
    SignalEvent { sigev_value: Pointer, sigev_signo: I32 => Signal, sigev_notify: I32, thread_id: I32, _: Until(64) }
    // `siginfo_t` is a union, and `Structure::holding` finds the member.
    InfoHeader { si_signo: I32 => Signal, si_errno: I32, si_code: I32, _: Words(0) }
    Info + InfoHeader { si_pid: I32, si_uid: U32, _: Until(128) }
    QueuedInfo + InfoHeader { si_pid: I32, si_uid: U32, si_value: Pointer, _: Until(128) }
    TimerInfo + InfoHeader { si_timerid: I32, si_overrun: I32, si_value: Pointer, _: Until(128) }
    ChildInfo + InfoHeader { si_pid: I32, si_uid: U32, si_status: I32, si_utime: Long, si_stime: Long, _: Until(128) }
    FaultInfo + InfoHeader { si_addr: Pointer, si_addr_lsb: Word, _: Until(128) }
    PollInfo + InfoHeader { si_band: Long, si_fd: I32, _: Until(128) }
    CallInfo + InfoHeader { si_call_addr: Pointer, si_syscall: I32, si_arch: U32, _: Until(128) }

    // Messages, semaphores and shared memory.
    Owner { key: I32, uid: U32, gid: U32, cuid: U32, cgid: U32, mode: U16 => FileMode, _: U16, seq: U16, _: Words(2) }
    Semaphores + Owner { sem_otime: I64, _: U64, sem_ctime: I64, _: U64, sem_nsems: Word, _: Words(2) }
    GenericSemaphores + Owner as Semaphores { sem_otime: I64, sem_ctime: I64, sem_nsems: Word, _: Words(2) }
    MessageQueue + Owner {
        msg_stime: I64, msg_rtime: I64, msg_ctime: I64, msg_cbytes: Word, msg_qnum: Word, msg_qbytes: Word,
        msg_lspid: I32, msg_lrpid: I32, _: Words(2)
    }
    Segment + Owner {
        shm_segsz: Word, shm_atime: I64, shm_dtime: I64, shm_ctime: I64, shm_cpid: I32, shm_lpid: I32,
        shm_nattch: Word, _: Words(2)
    }
    SegmentLimits { shmmax: SignedLimit, shmmin: Word, shmmni: Word, shmseg: Word, shmall: Word, _: Words(4) }
    SegmentUsage { used_ids: I32, shm_tot: Word, shm_rss: Word, shm_swp: Word, _: Words(2) }
    Owner16 { key: I32, uid: ShortId, gid: ShortId, cuid: ShortId, cgid: ShortId, mode: U16 => FileMode, seq: U16 }
    Semaphores16 + Owner16 as Semaphores { sem_otime: Long, sem_ctime: Long, _: Words(4), sem_nsems: U16 }
    MessageQueue16 + Owner16 as MessageQueue {
        _: Words(2), msg_stime: Long, msg_rtime: Long, msg_ctime: Long, _: Words(2), msg_cbytes: U16, msg_qnum: U16,
        msg_qbytes: U16, msg_lspid: U16, msg_lrpid: U16
    }
    Segment16 + Owner16 as Segment {
        shm_segsz: I32, shm_atime: Long, shm_dtime: Long, shm_ctime: Long, shm_cpid: U16, shm_lpid: U16,
        shm_nattch: U16, _: Words(2)
    }
    SegmentLimits16 as SegmentLimits { shmmax: SignedLimit, shmmin: Word, shmmni: Word, shmseg: Word, shmall: Word }
    Queue { mq_flags: Long, mq_maxmsg: Long, mq_msgsize: Long, mq_curmsgs: Long, _: Words(4) }

    // The system as a whole.
    System {
        uptime: Long, load_1: Word, load_5: Word, load_15: Word, totalram: Word, freeram: Word, sharedram: Word,
        bufferram: Word, totalswap: Word, freeswap: Word, procs: U16, totalhigh: Word, freehigh: Word, mem_unit: U32,
        _: Only32(8)
    }
    Identity5 as Identity {
        sysname: Text(65), nodename: Text(65), release: Text(65), version: Text(65), machine: Text(65)
    }
    Identity + Identity5 { domainname: Text(65) }
    ShortIdentity as Identity {
        sysname: Text(9), nodename: Text(9), release: Text(9), version: Text(9), machine: Text(9)
    }
    KernelSegment { buf: Pointer, bufsz: Word, mem: Pointer, memsz: Word }
}

impl Structure {
    /// The form that an ABI has of a structure that the host's table names.
    const fn form(self, isa: Isa) -> Self {
        match (self, isa) {
            (Self::Stat, Isa::Aarch64) => Self::GenericStat,
            (Self::Stat, Isa::I386) => Self::Stat32,
            (Self::Event, Isa::Aarch64) => Self::AlignedEvent,
            (Self::Semaphores, Isa::Aarch64 | Isa::I386) => Self::GenericSemaphores,
            _ => self,
        }
    }

    /// The form with 64-bit seconds or 16-bit ids, or from before System V's structures grew, that i386 has too.
    pub(super) const fn other_form(self) -> Self {
        match self {
            Self::Timespec => Self::Timespec64,
            Self::TimerSpec => Self::TimerSpec64,
            Self::FileTimespecs => Self::FileTimespecs64,
            Self::Id => Self::Id16,
            Self::Semaphores => Self::Semaphores16,
            Self::MessageQueue => Self::MessageQueue16,
            Self::Segment => Self::Segment16,
            Self::SegmentLimits => Self::SegmentLimits16,
            _ => self,
        }
    }

    pub fn view(self, isa: Isa) -> View {
        View::new(&LAYOUTS[self.form(isa) as usize], isa.word_size())
    }

    /// Its size as the host takes it.
    pub fn host_size(self) -> usize {
        self.host().view(Isa::X86_64).size()
    }

    /// Whether an ABI lays it out as the host does.
    pub fn is_as_on_host(self, isa: Isa) -> bool {
        let is_same_size = || isa.word_size() == 8 || self.view(isa).size() == self.host_size();
        self.form(isa) == self.host() && is_same_size() && !self.is_padded(isa)
    }

    /// Whether padding makes up for its narrower fields.
    fn is_padded(self, isa: Isa) -> bool {
        isa.word_size() == 4 && matches!(self, Self::Info | Self::SignalEvent)
    }

    /// The member of a union that is in use in `bytes`, which may have any ABI's layout.
    pub fn holding(self, bytes: &[u8]) -> Self {
        if self != Self::Info {
            return self;
        }
        let (signal, code) = (I32.read(&bytes[..4]) as i32, I32.read(&bytes[8..12]) as i32);
        match (signal, code) {
            (_, libc::SI_TIMER) => Self::TimerInfo,
            (_, libc::SI_SIGIO) => Self::PollInfo,
            (_, ..libc::SI_USER) => Self::QueuedInfo,
            (_, libc::SI_USER | libc::SI_KERNEL..) => Self::Info,
            (libc::SIGILL | libc::SIGFPE | libc::SIGSEGV | libc::SIGBUS | libc::SIGTRAP, _) => Self::FaultInfo,
            (libc::SIGCHLD, _) => Self::ChildInfo,
            (libc::SIGSYS, _) => Self::CallInfo,
            _ => Self::PollInfo,
        }
    }

    /// Converts one of a guest's to the host's.
    pub fn to_host(self, isa: Isa, guest: &[u8], host: &mut [u8]) {
        let member = self.holding(guest);
        // The host's fields are never narrower.
        let _ = member.view(isa).convert(guest, member.host().view(Isa::X86_64), host);
    }

    /// Converts one of the host's to a guest's.
    pub fn to_guest(self, isa: Isa, host: &[u8], guest: &mut [u8]) -> Outcome<()> {
        let member = self.holding(host);
        member.host().view(Isa::X86_64).convert(host, member.view(isa), guest)
    }
}
