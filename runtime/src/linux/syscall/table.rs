//! The system call table: each call's arguments, and what weft does about it. A row with no `=>` goes to the host,
//! and so does one with a `convert` function when the guest has the host's ABI.
//!
//! A number with no row is refused, so that a call newer than weft cannot map code or start a thread behind its back.

use super::row::Argument::{
    self, Address, Descriptor as Fd, Directory as Dir, NewDescriptor, Number as N, OpenFlags, Text, Wide,
};
use super::row::{Follow, Handling, Row, Size};
use super::{clone, control, convert, exec, file, locking, memory, signal};
use crate::host::Sysno;

const PATH: Argument = Argument::Path(Follow::Always);
/// A path whose last part is not followed if it is a link.
const LINK: Argument = Argument::Path(Follow::Never);

const fn path_unless(flags: u8) -> Argument {
    Argument::Path(Follow::UnlessFlag(flags))
}

const fn path_if(flags: u8) -> Argument {
    Argument::Path(Follow::IfFlag(flags))
}

const fn path_to_open(flags: u8) -> Argument {
    Argument::Path(Follow::UnlessOpenFlag(flags))
}

const fn reads(bytes: u16) -> Argument {
    Argument::Input(Size::Bytes(bytes))
}

const fn writes(bytes: u16) -> Argument {
    Argument::Output(Size::Bytes(bytes))
}

const fn reads_array(argument: u8, each: u8) -> Argument {
    Argument::Input(Size::Counted { argument, each })
}

const fn writes_array(argument: u8, each: u8) -> Argument {
    Argument::Output(Size::Counted { argument, each })
}

const fn reads_buffer(length: u8) -> Argument {
    reads_array(length, 1)
}

const fn writes_buffer(length: u8) -> Argument {
    writes_array(length, 1)
}

const fn gathers(count: u8) -> Argument {
    Argument::Input(Size::Vectors(count))
}

const fn scatters(count: u8) -> Argument {
    Argument::Output(Size::Vectors(count))
}

/// An argument that a command decides the meaning of. No `ioctl` can name a larger structure.
pub(super) const ANY: Argument = writes(1 << 14);
const INT: u16 = 4;
const LONG: u16 = 8;
const TIME: u16 = 16;
const INTERVAL: u16 = 32;
const STATUS: Argument = Argument::Output(Size::Status);
const STATFS: u16 = 120;
const USAGE: u16 = 144;
const LIMIT: u16 = 16;
const SOCKET_ADDRESS: u16 = 128;
const SIGNAL_INFO: u16 = 128;
const SIGNAL_SET: u16 = 8;
const SIGNAL_EVENT: u16 = 64;
const DESCRIPTOR_SET: Argument = writes_buffer(0);
const TIMEX: u16 = 208;
const QUEUE: u16 = 64;
const EVENTS: Argument = Argument::Output(Size::Events(2));

macro_rules! rows {
    (@handling) => { Handling::Pass };
    (@handling refused) => { Handling::Refuse };
    (@handling convert :: $function:ident) => { Handling::Convert(convert::$function) };
    (@handling $module:ident :: $function:ident) => { Handling::Function($module::$function) };
    ($($name:ident($($argument:expr),*) $(=> $($handler:ident)::+)?;)*) => {
        &[$(Row::new(Sysno::$name, &[$($argument),*], rows!(@handling $($($handler)::+)?))),*]
    };
}

pub(super) const ROWS: &[Row] = rows! {
    // Reading and writing.
    read(Fd, writes_buffer(2), N);
    write(Fd, reads_buffer(2), N);
    pread64(Fd, writes_buffer(2), N, Wide);
    pwrite64(Fd, reads_buffer(2), N, Wide);
    readv(Fd, scatters(2), N);
    writev(Fd, gathers(2), N);
    preadv(Fd, scatters(2), N, Wide, N);
    pwritev(Fd, gathers(2), N, Wide, N);
    preadv2(Fd, scatters(2), N, Wide, N, N);
    pwritev2(Fd, gathers(2), N, Wide, N, N);
    lseek(Fd, Wide, N);
    sendfile(Fd, Fd, writes(LONG), N);
    splice(Fd, writes(LONG), Fd, writes(LONG), N, N);
    tee(Fd, Fd, N, N);
    vmsplice(Fd, scatters(2), N, N);
    copy_file_range(Fd, writes(LONG), Fd, writes(LONG), N, N);
    getdents(Fd, writes_buffer(2), Wide) => file::list;
    getdents64(Fd, writes_buffer(2), N) => file::list;
    ioctl(Fd, N, ANY);
    fcntl(Fd, N, ANY) => convert::control_file;
    flock(Fd, N);
    fsync(Fd);
    fdatasync(Fd);
    sync();
    syncfs(Fd);
    sync_file_range(Fd, Wide, Wide, N);
    readahead(Fd, Wide, N);
    fadvise64(Fd, Wide, Wide, N);
    fallocate(Fd, N, Wide, Wide);
    ftruncate(Fd, Wide);
    cachestat(Fd, reads(16), writes(40), N);

    // Descriptors.
    open(path_to_open(1), OpenFlags, N) => file::open;
    openat(Dir, path_to_open(2), OpenFlags, N) => file::open;
    openat2(Dir, PATH, reads_buffer(3), N) => file::open;
    creat(PATH, N) => memory::overwrite_file;
    name_to_handle_at(Dir, path_if(4), writes(136), writes(LONG), N);
    open_by_handle_at(Fd, reads(136), OpenFlags);
    close(Fd);
    close_range(NewDescriptor, NewDescriptor, N) => file::close_range;
    dup(Fd);
    dup2(Fd, NewDescriptor) => file::duplicate;
    dup3(Fd, NewDescriptor, N) => file::duplicate;
    pipe(writes(2 * INT));
    pipe2(writes(2 * INT), OpenFlags);
    eventfd(N);
    eventfd2(N, N);
    memfd_create(Text, N);
    memfd_secret(N);

    // Files and folders.
    stat(PATH, STATUS);
    lstat(LINK, STATUS);
    fstat(Fd, STATUS);
    newfstatat(Dir, path_unless(3), STATUS, N);
    statx(Dir, path_unless(2), N, N, writes(256));
    statfs(PATH, writes(STATFS));
    fstatfs(Fd, writes(STATFS));
    ustat(N, writes(32));
    access(PATH, N);
    faccessat(Dir, PATH, N);
    faccessat2(Dir, path_unless(3), N, N);
    readlink(LINK, writes_buffer(2), N) => file::read_link;
    readlinkat(Dir, LINK, writes_buffer(3), N) => file::read_link;
    truncate(PATH, Wide) => memory::overwrite_file;
    getcwd(writes_buffer(1), N);
    chdir(PATH);
    fchdir(Fd);
    umask(N);
    rename(LINK, LINK);
    renameat(Dir, LINK, Dir, LINK);
    renameat2(Dir, LINK, Dir, LINK, N);
    mkdir(LINK, N);
    mkdirat(Dir, LINK, N);
    mknod(LINK, N, N);
    mknodat(Dir, LINK, N, N);
    rmdir(LINK);
    link(LINK, LINK);
    linkat(Dir, path_if(4), Dir, LINK, N);
    unlink(LINK);
    unlinkat(Dir, LINK, N);
    symlink(Text, LINK);
    symlinkat(Text, Dir, LINK);
    chmod(PATH, N);
    fchmod(Fd, N);
    fchmodat(Dir, PATH, N);
    fchmodat2(Dir, path_unless(3), N, N);
    chown(PATH, N, N);
    fchown(Fd, N, N);
    lchown(LINK, N, N);
    fchownat(Dir, path_unless(4), N, N, N);
    utime(PATH, reads(TIME));
    utimes(PATH, reads(INTERVAL));
    futimesat(Dir, PATH, reads(INTERVAL));
    utimensat(Dir, path_unless(3), reads(INTERVAL), N);
    setxattr(PATH, Text, reads_buffer(3), N, N);
    lsetxattr(LINK, Text, reads_buffer(3), N, N);
    fsetxattr(Fd, Text, reads_buffer(3), N, N);
    setxattrat(Dir, path_unless(2), N, Text, reads_buffer(5), N);
    getxattr(PATH, Text, writes_buffer(3), N);
    lgetxattr(LINK, Text, writes_buffer(3), N);
    fgetxattr(Fd, Text, writes_buffer(3), N);
    getxattrat(Dir, path_unless(2), N, Text, reads_buffer(5), N);
    listxattr(PATH, writes_buffer(2), N);
    llistxattr(LINK, writes_buffer(2), N);
    flistxattr(Fd, writes_buffer(2), N);
    listxattrat(Dir, path_unless(2), N, writes_buffer(4), N);
    removexattr(PATH, Text);
    lremovexattr(LINK, Text);
    fremovexattr(Fd, Text);
    removexattrat(Dir, path_unless(2), N, Text);
    file_getattr(Dir, path_unless(4), writes_buffer(3), N, N);
    file_setattr(Dir, path_unless(4), reads_buffer(3), N, N);
    inotify_init();
    inotify_init1(N);
    inotify_add_watch(Fd, PATH, N);
    inotify_rm_watch(Fd, N);
    fanotify_init(N, OpenFlags);
    fanotify_mark(Fd, N, Wide, Dir, PATH);

    // Mounts.
    chroot(PATH) => exec::change_root;
    pivot_root(PATH, PATH) => exec::change_root;
    mount(Text, PATH, Text, N, reads(4096));
    umount2(PATH, N);
    open_tree(Dir, path_unless(2), N);
    open_tree_attr(Dir, path_unless(2), N, reads_buffer(4), N);
    move_mount(Dir, LINK, Dir, LINK, N);
    mount_setattr(Dir, path_unless(2), N, reads_buffer(4), N);
    fsopen(Text, N);
    fsconfig(Fd, N, Text, reads(4096), N);
    fsmount(Fd, N, N);
    fspick(Dir, PATH, N);
    statmount(reads(32), writes_buffer(2), N, N);
    listmount(reads(32), writes_array(2, 8), N, N);
    sysfs(N, Wide, ANY);
    quotactl(N, PATH, N, ANY);
    quotactl_fd(Fd, N, N, ANY);
    swapon(PATH, N);
    swapoff(PATH);
    acct(PATH);

    // Waiting for descriptors, and asynchronous input and output.
    poll(writes_array(1, 8), N, N);
    ppoll(writes_array(1, 8), N, writes(TIME), reads(SIGNAL_SET), N) => signal::wait_with_mask;
    select(N, DESCRIPTOR_SET, DESCRIPTOR_SET, DESCRIPTOR_SET, writes(TIME));
    pselect6(N, DESCRIPTOR_SET, DESCRIPTOR_SET, DESCRIPTOR_SET, writes(TIME), reads(16)) => signal::wait_with_mask;
    epoll_create(N);
    epoll_create1(N);
    epoll_ctl(Fd, N, Fd, Argument::Input(Size::Event));
    epoll_wait(Fd, EVENTS, N, N);
    epoll_pwait(Fd, EVENTS, N, N, reads(SIGNAL_SET), N) => signal::wait_with_mask;
    epoll_pwait2(Fd, EVENTS, N, reads(TIME), reads(SIGNAL_SET), N) => signal::wait_with_mask;
    io_setup(N, writes(LONG));
    io_destroy(Address);
    io_submit(Address, N, reads_array(1, 8));
    io_cancel(Address, Address, writes(32));
    io_getevents(Address, N, N, writes_array(2, 32), reads(TIME));
    io_pgetevents(Address, N, N, writes_array(2, 32), reads(TIME), reads(16)) => signal::wait_with_mask;
    io_uring_setup(N, writes(120));
    io_uring_enter(Fd, N, N, N, reads_buffer(5), N) => signal::wait_with_mask;
    io_uring_register(Fd, N, ANY, N);

    // Sockets.
    socket(N, N, N);
    socketpair(N, N, N, writes(2 * INT));
    bind(Fd, reads_buffer(2), N);
    connect(Fd, reads_buffer(2), N);
    listen(Fd, N);
    accept(Fd, writes(SOCKET_ADDRESS), writes(INT));
    accept4(Fd, writes(SOCKET_ADDRESS), writes(INT), N);
    shutdown(Fd, N);
    getsockname(Fd, writes(SOCKET_ADDRESS), writes(INT));
    getpeername(Fd, writes(SOCKET_ADDRESS), writes(INT));
    setsockopt(Fd, N, N, reads_buffer(4), Wide);
    getsockopt(Fd, N, N, ANY, writes(INT));
    sendto(Fd, reads_buffer(2), N, N, reads_buffer(5), N);
    recvfrom(Fd, writes_buffer(2), N, N, writes(SOCKET_ADDRESS), writes(INT));
    sendmsg(Fd, Argument::Input(Size::Message), N);
    recvmsg(Fd, Argument::Output(Size::Message), N);
    sendmmsg(Fd, writes_array(2, 64), N, N);
    recvmmsg(Fd, Argument::Output(Size::Messages(2)), N, N, writes(TIME));

    // Memory.
    brk(Address) => memory::set_break;
    mmap(Address, N, N, N, Fd, Wide) => memory::map;
    munmap(Address, N) => memory::unmap;
    mprotect(Address, N, N) => memory::protect;
    pkey_mprotect(Address, N, N, N) => memory::protect;
    mremap(Address, N, N, N, Address) => memory::remap;
    madvise(Address, N, N) => memory::advise;
    shmat(N, Address, N) => memory::attach;
    shmdt(Address) => memory::detach;
    remap_file_pages(Address, N, N, N, N);
    msync(Address, N, N);
    mincore(Address, N, ANY);
    mlock(Address, N);
    mlock2(Address, N, N);
    munlock(Address, N);
    mlockall(N) => locking::lock_all;
    munlockall() => locking::unlock_all;
    mseal(Address, N, N) => memory::seal;
    pkey_alloc(N, N) => control::allocate_key;
    pkey_free(N);
    mbind(Address, N, N, reads(128), N, N);
    set_mempolicy(N, reads(128), N);
    get_mempolicy(writes(INT), writes(128), N, Address, N);
    set_mempolicy_home_node(Address, N, N, N);
    migrate_pages(N, N, reads(128), reads(128));
    move_pages(N, N, reads_array(1, 8), reads_array(1, 4), writes_array(1, 4), N);
    userfaultfd(N);
    membarrier(N, N, N);
    process_vm_readv(N, scatters(2), N, reads_array(4, 16), N, N);
    process_vm_writev(N, gathers(2), N, scatters(4), N, N);
    process_madvise(Fd, reads_array(2, 16), N, N, N);
    process_mrelease(Fd, N);

    // Processes and threads.
    clone(N, Address, writes(INT), writes(INT), Address) => clone::clone;
    clone3(reads_buffer(1), Wide) => clone::clone3;
    fork() => clone::fork;
    vfork() => clone::fork;
    execve(PATH, reads(LONG), reads(LONG)) => exec::execute;
    execveat(Dir, path_unless(4), reads(LONG), reads(LONG), N) => exec::execute;
    exit(N) => clone::exit_thread;
    exit_group(N) => clone::exit_process;
    wait4(N, writes(INT), N, writes(USAGE));
    waitid(N, N, writes(SIGNAL_INFO), N, writes(USAGE));
    arch_prctl(N, writes(LONG)) => control::architecture;
    prctl(N, ANY, Wide, Wide, Wide) => control::process;
    personality(N);
    unshare(N) => clone::unshare;
    setns(Fd, N) => exec::change_root;
    seccomp(N, N, ANY);
    ptrace(N, N, Address, ANY);
    kcmp(N, N, N, N, N);
    pidfd_open(N, N);
    pidfd_getfd(Fd, N, N);
    set_tid_address(Address);
    set_robust_list(Address, N);
    get_robust_list(N, writes(LONG), writes(LONG));
    futex(writes(INT), N, N, reads(TIME), writes(INT), N);
    futex_wake(Address, N, N, N);
    futex_wait(reads(INT), N, N, N, reads(TIME), N);
    futex_waitv(reads_array(1, 24), N, N, reads(TIME), N);
    futex_requeue(reads(48), N, N, N);
    modify_ldt(N, writes_buffer(2), N);
    getpid();
    getppid();
    gettid();
    getpgrp();
    getpgid(N);
    setpgid(N, N);
    getsid(N);
    setsid();
    getrlimit(N, writes(LIMIT));
    setrlimit(N, reads(LIMIT)) => memory::set_limit;
    prlimit64(N, N, reads(LIMIT), writes(LIMIT)) => memory::set_limit;
    getrusage(N, writes(USAGE));
    times(writes(32));

    // Credentials.
    getuid();
    geteuid();
    getgid();
    getegid();
    setuid(N);
    setgid(N);
    setreuid(N, N);
    setregid(N, N);
    setresuid(N, N, N);
    setresgid(N, N, N);
    getresuid(writes(INT), writes(INT), writes(INT));
    getresgid(writes(INT), writes(INT), writes(INT));
    setfsuid(N);
    setfsgid(N);
    getgroups(N, writes_array(0, 4));
    setgroups(N, reads_array(0, 4));
    capget(writes(8), writes(24));
    capset(writes(8), reads(24));
    add_key(Text, Text, reads_buffer(3), N, N);
    request_key(Text, Text, Text, N);
    keyctl(N, ANY, ANY, ANY, Wide);
    landlock_create_ruleset(reads_buffer(1), N, N);
    landlock_add_rule(Fd, N, reads(16), N);
    landlock_restrict_self(Fd, N);
    lsm_get_self_attr(N, ANY, writes(INT), N);
    lsm_set_self_attr(N, reads_buffer(2), N, N);
    lsm_list_modules(ANY, writes(INT), N);

    // Scheduling.
    sched_yield();
    getpriority(N, N);
    setpriority(N, N, N);
    sched_setparam(N, reads(INT));
    sched_getparam(N, writes(INT));
    sched_setscheduler(N, N, reads(INT));
    sched_getscheduler(N);
    sched_get_priority_max(N);
    sched_get_priority_min(N);
    sched_rr_get_interval(N, writes(TIME));
    sched_setaffinity(N, N, reads_buffer(1));
    sched_getaffinity(N, N, writes_buffer(1));
    sched_setattr(N, writes(56), N);
    sched_getattr(N, writes_buffer(2), N, N);
    ioprio_set(N, N, N);
    ioprio_get(N, N);
    getcpu(writes(INT), writes(INT));

    // Signals.
    rt_sigaction(N, reads(32), writes(32), N) => signal::set_action;
    rt_sigprocmask(N, reads(SIGNAL_SET), writes(SIGNAL_SET), N) => signal::set_mask;
    rt_sigreturn() => signal::finish_handler;
    rt_sigpending(writes(SIGNAL_SET), N) => signal::pending;
    rt_sigtimedwait(reads(SIGNAL_SET), writes(SIGNAL_INFO), reads(TIME), N) => signal::accept;
    rt_sigsuspend(reads(SIGNAL_SET), N) => signal::wait_with_mask;
    sigaltstack(reads(24), writes(24)) => signal::set_stack;
    pause();
    kill(N, N);
    tkill(N, N);
    tgkill(N, N, N);
    rt_sigqueueinfo(N, N, reads(SIGNAL_INFO));
    rt_tgsigqueueinfo(N, N, N, reads(SIGNAL_INFO));
    pidfd_send_signal(Fd, N, reads(SIGNAL_INFO), N);
    signalfd(Fd, reads(SIGNAL_SET), N);
    signalfd4(Fd, reads(SIGNAL_SET), N, N);
    restart_syscall();

    // Clocks and timers.
    time(writes(LONG));
    gettimeofday(writes(TIME), writes(8));
    settimeofday(reads(TIME), reads(8));
    clock_gettime(N, writes(TIME)) => convert::read_clock;
    clock_settime(N, reads(TIME));
    clock_getres(N, writes(TIME));
    clock_adjtime(N, writes(TIMEX));
    adjtimex(writes(TIMEX));
    nanosleep(reads(TIME), writes(TIME));
    clock_nanosleep(N, N, reads(TIME), writes(TIME));
    alarm(N);
    getitimer(N, writes(INTERVAL));
    setitimer(N, reads(INTERVAL), writes(INTERVAL));
    timer_create(N, reads(SIGNAL_EVENT), writes(INT));
    timer_settime(N, N, reads(INTERVAL), writes(INTERVAL));
    timer_gettime(N, writes(INTERVAL));
    timer_getoverrun(N);
    timer_delete(N);
    timerfd_create(N, N);
    timerfd_settime(Fd, N, reads(INTERVAL), writes(INTERVAL));
    timerfd_gettime(Fd, writes(INTERVAL));

    // System V and POSIX messages, semaphores and shared memory.
    shmget(N, N, N);
    shmctl(N, N, writes(112));
    semget(N, N, N);
    semop(N, reads_array(2, 6), N);
    semtimedop(N, reads_array(2, 6), N, reads(TIME));
    semctl(N, N, N, ANY) => convert::control_semaphores;
    msgget(N, N);
    msgsnd(N, reads(LONG), N, N);
    msgrcv(N, ANY, N, Wide, N);
    msgctl(N, N, writes(120));
    mq_open(Text, N, N, reads(QUEUE));
    mq_unlink(Text);
    mq_timedsend(Fd, reads_buffer(2), N, N, reads(TIME));
    mq_timedreceive(Fd, writes_buffer(2), N, writes(INT), reads(TIME));
    mq_notify(Fd, reads(SIGNAL_EVENT));
    mq_getsetattr(Fd, reads(QUEUE), writes(QUEUE));

    // The system as a whole.
    uname(writes(390)) => convert::system_name;
    sysinfo(writes(112));
    getrandom(writes_buffer(1), N, N);
    sethostname(reads_buffer(1), N);
    setdomainname(reads_buffer(1), N);
    syslog(N, writes_buffer(2), N);
    reboot(N, N, N, Text);
    vhangup();
    iopl(N);
    ioperm(N, N, N);
    init_module(reads_buffer(1), N, Text);
    finit_module(Fd, Text, N);
    delete_module(Text, N);
    kexec_load(Address, N, reads_array(1, 32), N);
    kexec_file_load(Fd, Fd, N, reads_buffer(2), N);
    perf_event_open(writes(136), N, N, Fd, N);
    bpf(N, writes_buffer(2), N);

    // The kernel would look for these sequences, stacks and probes at the guest's addresses, where no code runs.
    rseq(Address, N, N, N) => refused;
    map_shadow_stack(Address, N, N) => refused;
    uprobe() => refused;
    uretprobe() => refused;

    // x86-64 kernels reserve these numbers and have no such calls.
    uselib() => refused;
    _sysctl() => refused;
    create_module() => refused;
    get_kernel_syms() => refused;
    query_module() => refused;
    nfsservctl() => refused;
    getpmsg() => refused;
    putpmsg() => refused;
    afs_syscall() => refused;
    tuxcall() => refused;
    security() => refused;
    vserver() => refused;
    set_thread_area() => refused;
    get_thread_area() => refused;
    lookup_dcookie() => refused;
    epoll_ctl_old() => refused;
    epoll_wait_old() => refused;
};
