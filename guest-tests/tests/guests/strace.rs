//! `-strace`: the same calls read the same in every ABI.

use libtest_mimic::Trial;

use crate::pairs::{Isa, Pair};
use crate::{build, trials};

pub fn trials(pair: Pair) -> impl IntoIterator<Item = Trial> {
    trials!(pair, "strace": calls_are_decoded)
}

/// The lines for `programs/calls.c`, in order. A `*` stands for what differs between runs or ABIs.
const LINES: &str = r#"
openat(AT_FDCWD, "/absent/\"\u{1b}[2J\n\xff", O_RDONLY|O_DIRECTORY|O_NOFOLLOW) = -1 ENOENT (No such file or directory)
openat(AT_FDCWD, 0x8, O_WRONLY|O_CREAT, 0640) = -1 EFAULT (Bad address)
pipe2([3, 4], O_CLOEXEC) = 0
writev(4, [{iov_base="one", iov_len=3}, {iov_base="01234567890123456789012345678901"..., iov_len=40}], 2) = 43
ioctl(3, FIONREAD, [43]) = 0
read(3, "one01", 5) = 5
pread64(3, NULL, 0, 0) = -1 ESPIPE (Illegal seek)
fcntl*(3, F_SETFL, O_RDONLY|O_NONBLOCK) = 0
ppoll*([{fd=4, events=POLLIN|POLLPRI, revents=0}], 1, {tv_sec=0, tv_nsec=7}, NULL, 8) = 0
socket(AF_UNIX, SOCK_STREAM|SOCK_CLOEXEC, 0) = 5
connect(5, {AF_UNIX, "/absent"}, 20) = -1 ENOENT (No such file or directory)
mmap*(NULL, 0, PROT_READ|PROT_EXEC, MAP_PRIVATE|MAP_ANONYMOUS, -1, 0) = -1 EINVAL (Invalid argument)
rt_sigprocmask(SIG_BLOCK, [HUP CHLD], NULL, 8) = 0
rt_sigaction(SIGUSR1, {sa_handler=0x*SA_RESTART, sa_restorer=*, sa_mask=[USR1]}, {sa_handler=SIG_DFL, *}, 8) = 0
--- SIGUSR1 {si_signo=SIGUSR1, si_errno=0, si_code=-6, si_pid=*} ---
*sigreturn() = ?
syscall_999(*) = -1 ENOSYS (*)
execve("/bin/sh", ["sh", "-c", "exit 3"], 0x*) = ?
exit_group(3) = ?
wait4(-1, [exited with 3], 0, NULL) = *
exit_group(4) = ?"#;

fn matches(pattern: &str, line: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == line,
        Some((start, rest)) => line
            .strip_prefix(start)
            .is_some_and(|line| (0..=line.len()).filter_map(|at| line.get(at..)).any(|end| matches(rest, end))),
    }
}

fn calls_are_decoded(pair: Pair) {
    let outcome = pair.weft().arg("-strace").arg(build::program("calls.c", pair.isa, &[])).finish();
    assert_eq!(outcome.status.code(), Some(4), "{outcome}");
    assert!(!outcome.errors.contains(|character: char| character.is_control() && character != '\n'), "{outcome}");
    // Each line starts with the thread's id.
    let mut lines = outcome.errors.lines().filter_map(|line| Some(line.split_once(' ')?.1));
    for pattern in LINES.lines().skip(1) {
        assert!(lines.any(|line| matches(pattern, line)), "no line for {pattern} in {outcome}");
    }
    // A call has the name that its own ABI gives it.
    assert_eq!(outcome.errors.contains(" mmap2("), pair.isa == Isa::I386, "{outcome}");
}
