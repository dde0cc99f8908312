//! Every system call that a machine's guest can make. Any other gives `ENOSYS`.

use std::fs::File;
use std::time::Duration;

use libc::{AT_REMOVEDIR, AT_SYMLINK_NOFOLLOW, CLOCK_REALTIME, O_CLOEXEC, O_CREAT, O_TRUNC, O_WRONLY};
use rustix::fs::OFlags;

use super::paths::HERE;
use super::{Answer, Call, Failure, PROCESS, USER, require};
use crate::kernel::{Errno, Sysno};
use crate::machine::Stop;
use crate::machine::memory::PAGE;

impl Call<'_> {
    pub(super) fn make(&mut self) -> Answer {
        use Sysno::*;
        let [a, b, c, d, e, f] = self.request.arguments;
        let is_self = |id: u64| require(id as u32 == 0 || id as u32 == PROCESS as u32, Errno::ESRCH);
        // The table gives the host's name for a call. The guest's own tells apart the forms that i386 has.
        match (self.request.row?.number, self.request.name) {
            (read, _) => self.read(a, &[[b, c]], None),
            (pread64, _) => self.read(a, &[[b, c]], Some(d)),
            (readv, _) => self.read(a, &self.vectors(b, c)?, None),
            (write, _) => self.write(a, &[[b, c]], None),
            (pwrite64, _) => self.write(a, &[[b, c]], Some(d)),
            (writev, _) => self.write(a, &self.vectors(b, c)?, None),
            (lseek, "_llseek") => self.seek(a, b << 32 | c, e).and_then(|offset| self.fill(3, &[offset])),
            (lseek, _) => self.seek(a, b, c),
            (getdents64, _) => self.list(a, b, c),
            (ftruncate, _) => self.with_file(a, |file| file.set_len(b)),
            (fsync, _) => self.with_file(a, File::sync_all),
            (fdatasync, _) => self.with_file(a, File::sync_data),
            (fchmod, _) => self.change_mode((a, 0), b),
            (fcntl, _) => self.control_file(a, b, c),
            (ioctl, _) => self.control_device(a, b, c),
            (poll, _) => self.poll(a, b, u64::try_from(c as i32).ok().map(Duration::from_millis)),
            (ppoll, _) => self.timeout(2, None).and_then(|timeout| self.poll(a, b, timeout)),
            (close, _) => Ok(self.kernel().descriptors.close(a)?),
            (dup, _) => Ok(self.kernel().descriptors.duplicate(a, 0, false)?),
            (dup2, _) => Ok(self.kernel().descriptors.duplicate_to(a, b, false)?),
            (dup3, _) if a as u32 == b as u32 => Err(Errno::EINVAL.into()),
            (dup3, _) => Ok(self.kernel().descriptors.duplicate_to(a, b, c as i32 & O_CLOEXEC != 0)?),

            (open, _) => self.open((HERE, a), b, c),
            (openat, _) => self.open((a, b), c, d),
            (creat, _) => self.open((HERE, a), (O_CREAT | O_WRONLY | O_TRUNC) as u64, b),
            (stat, _) => self.status((HERE, a), 0, 1),
            (lstat, _) => self.status((HERE, a), AT_SYMLINK_NOFOLLOW as u64, 1),
            (newfstatat, _) => self.status((a, b), d, 2),
            (fstat, _) => self.descriptor_status(a, 1),
            (access, _) => self.check_access((HERE, a), b),
            (faccessat, _) => self.check_access((a, b), c),
            (readlink, _) => self.read_link((HERE, a), b, c),
            (readlinkat, _) => self.read_link((a, b), c, d),
            (mkdir, _) => self.make_folder((HERE, a), b),
            (mkdirat, _) => self.make_folder((a, b), c),
            (unlink, _) => self.remove((HERE, a), 0),
            (rmdir, _) => self.remove((HERE, a), AT_REMOVEDIR as u64),
            (unlinkat, _) => self.remove((a, b), c),
            (rename, _) => self.rename((HERE, a), (HERE, b), 0),
            (renameat, _) => self.rename((a, b), (c, d), 0),
            (renameat2, _) => self.rename((a, b), (c, d), e),
            (symlink, _) => self.make_link(a, (HERE, b)),
            (symlinkat, _) => self.make_link(a, (b, c)),
            (chmod, _) => self.change_mode((HERE, a), b),
            (fchmodat, _) => self.change_mode((a, b), c),
            (utimensat, _) => self.change_times((a, b), d),
            (truncate, _) => self.change((HERE, a), OFlags::WRONLY, |file| rustix::fs::ftruncate(file, b)),
            (getcwd, _) => self.current_folder(a, b),
            (chdir, _) => self.change_folder_by_name(a),
            (fchdir, _) => {
                let host = self.kernel().descriptors.file(a, Errno::ENOTDIR)?;
                self.change_folder(host.path.clone())
            }
            (umask, _) => Ok(std::mem::replace(&mut self.kernel().creation_mask, a & 0o777)),

            (brk, _) => self.move_break(a),
            (mmap, "mmap2") => self.map([a, b, c, d, e, f * PAGE]),
            (mmap, _) => self.map([a, b, c, d, e, f]),
            (munmap, _) => self.unmap(a, b),
            (mprotect, _) => self.protect(a, b, c),
            (mremap, _) => self.remap(a, b, c, d),
            (madvise, _) => self.advise(a, b, c),

            (clock_gettime, _) => self.now(a).and_then(|now| self.fill(1, &[now.as_secs(), now.subsec_nanos().into()])),
            (clock_getres, _) => self.now(a).and_then(|_| self.fill_optional(1, &[0, 1])),
            (gettimeofday, _) => {
                let now = self.now(CLOCK_REALTIME as u64)?;
                self.fill_optional(0, &[now.as_secs(), now.subsec_micros().into()])?;
                if b == 0 { Ok(0) } else { self.put(b, &[0; 8]) }
            }
            (time, _) => {
                let seconds = self.now(CLOCK_REALTIME as u64)?.as_secs();
                self.fill_optional(0, &[seconds]).map(|_| seconds)
            }
            (nanosleep, _) => self.timeout(0, None).and_then(|timeout| self.wait(timeout)),
            (clock_nanosleep, _) => {
                let timeout = self.timeout(2, Some(a).filter(|_| b as i32 & libc::TIMER_ABSTIME != 0))?;
                self.wait(timeout)
            }
            (futex, _) => self.futex(a, b, c),
            (getrandom, _) => self.randomize(a, b),

            (exit | exit_group, _) => Err(Failure::Stop(Stop::Exit(a as i32))),
            (arch_prctl, _) => self.segment_base(a, b),
            (set_thread_area, _) => self.set_thread_area(a),
            (rt_sigaction, "rt_sigaction") => self.signal_action(a as u32 as u64),
            (rt_sigprocmask, "rt_sigprocmask") => self.signal_mask(a),
            (sigaltstack, _) => self.signal_stack(),
            (kill | tkill, _) => is_self(a).map_err(Failure::from).and_then(|()| self.raise(b as u32 as u64)),
            (tgkill, _) => is_self(b).map_err(Failure::from).and_then(|()| self.raise(c as u32 as u64)),
            (getrlimit, _) => self.limits(a, 1),
            (prlimit64, _) if c == 0 => self.limits(b, 3),
            (sched_getaffinity, _) if b >= 8 => self.put(c, &1_u64.to_le_bytes()).map(|_| 8),
            (uname, "uname") => self.system_name(a),
            // There is no other thread to tell of this one's end.
            (getpid | gettid | set_tid_address, _) => Ok(PROCESS),
            (set_robust_list | sched_yield, _) => Ok(0),
            (getppid, _) => Ok(1),
            (getuid | geteuid | getgid | getegid, _) => Ok(USER),
            _ => Err(Errno::ENOSYS.into()),
        }
    }
}
