//! The few descriptors that weft keeps open in the guest's table, and hides from it.

use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::sync::atomic::{AtomicI32, Ordering};

use super::signal;
use crate::host::{Errno, Sysno, address_of, address_of_mut, system_call};

/// What a hidden descriptor is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Where reports go. It lasts across `execve`.
    Report,
    /// weft's own file, once the guest has changed its root. It lasts across `execve`.
    Weft,
    PerfMap,
    /// The guest's file, if it has no path.
    Program,
    /// Where the report of `count` or `cover` goes.
    Results,
    /// The shares of that report.
    Ledger,
    /// The connection to GDB.
    Debugger,
}

impl Role {
    /// Those of the tools that last across `execve`, besides [`Self::Report`].
    pub const OF_TOOLS: [Self; 3] = [Self::Results, Self::Ledger, Self::Debugger];
}

const NONE: RawFd = -1;
/// Hidden descriptors go just under this, out of the way of the numbers that programs expect, without making the
/// kernel's table large.
const CEILING: u64 = 1024;

/// The hidden descriptors of one descriptor table.
#[derive(Debug)]
pub struct Hidden([AtomicI32; Role::Debugger as usize + 1]);

impl Default for Hidden {
    fn default() -> Self {
        Self([const { AtomicI32::new(NONE) }; _])
    }
}

impl Clone for Hidden {
    fn clone(&self) -> Self {
        Self(self.0.each_ref().map(|slot| AtomicI32::new(slot.load(Ordering::Relaxed))))
    }
}

fn close(descriptor: RawFd) {
    // SAFETY: callers own the descriptor.
    let _ = unsafe { system_call(Sysno::close, [descriptor as u64]) };
}

/// Sets whether `execve` closes a descriptor.
pub fn set_close_on_exec(descriptor: RawFd, closes: bool) {
    // SAFETY: only the flag changes.
    let _ = unsafe { system_call(Sysno::fcntl, [descriptor as u64, libc::F_SETFD as u64, closes.into()]) };
}

/// Copies a descriptor to a high number.
fn copy_high(descriptor: RawFd) -> RawFd {
    let mut limits = [CEILING; 2];
    // SAFETY: the first call fills in `limits`, and the second takes a number that is free.
    unsafe {
        let _ = system_call(Sysno::getrlimit, [libc::RLIMIT_NOFILE.into(), address_of_mut(&mut limits)]);
        let copy = |from| system_call(Sysno::fcntl, [descriptor as u64, libc::F_DUPFD_CLOEXEC as u64, from]).ok();
        copy(limits[0].min(CEILING).saturating_sub(8)).or_else(|| copy(3)).map_or(NONE, |copy| copy as RawFd)
    }
}

impl Hidden {
    pub fn get(&self, role: Role) -> Option<RawFd> {
        Some(self.0[role as usize].load(Ordering::Relaxed)).filter(|&descriptor| descriptor != NONE)
    }

    /// The descriptors, in order.
    pub fn all(&self) -> impl Iterator<Item = RawFd> + use<> {
        let mut all = self.0.each_ref().map(|slot| slot.load(Ordering::Relaxed));
        all.sort_unstable();
        all.into_iter().filter(|&descriptor| descriptor != NONE)
    }

    pub fn any(&self) -> bool {
        self.all().next().is_some()
    }

    /// Whether a system call's argument names one of these.
    pub fn contains(&self, argument: u64) -> bool {
        self.all().any(|descriptor| descriptor == argument as RawFd)
    }

    /// Keeps a copy of a descriptor, in place of any other with this role.
    pub fn keep(&self, role: Role, descriptor: &impl AsRawFd) {
        self.adopt(role, copy_high(descriptor.as_raw_fd()));
    }

    /// Takes over a descriptor that is already out of the way.
    pub fn adopt(&self, role: Role, descriptor: RawFd) {
        if descriptor != NONE {
            set_close_on_exec(descriptor, true);
        }
        match self.0[role as usize].swap(descriptor, Ordering::Relaxed) {
            NONE => {}
            old => close(old),
        }
    }

    /// Frees a number that the guest wants for itself.
    pub fn vacate(&self, argument: u64) {
        for slot in
            self.0.iter().filter(|slot| argument as RawFd != NONE && slot.load(Ordering::Relaxed) == argument as RawFd)
        {
            close(slot.swap(copy_high(argument as RawFd), Ordering::Relaxed));
        }
    }

    /// The open file, which is not to be dropped.
    pub fn file(&self, role: Role) -> Option<ManuallyDrop<File>> {
        // SAFETY: the descriptor stays open, as the file is not dropped.
        self.get(role).map(|descriptor| ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor) }))
    }

    /// Whether every write goes to the end of the file.
    pub fn appends(&self, role: Role) -> bool {
        // SAFETY: the call only asks.
        let flags = unsafe { system_call(Sysno::fcntl, [self.get(role).unwrap_or(NONE) as u64, libc::F_GETFL as u64]) };
        flags.is_ok_and(|flags| flags as i32 & libc::O_APPEND != 0)
    }

    /// Keeps other processes from taking their turn at the file until the result is dropped, or this one dies.
    pub fn take_turn(&self, role: Role) -> Turn {
        let turn = Turn(self.get(role).unwrap_or(NONE));
        turn.set(libc::F_WRLCK);
        turn
    }

    /// Writes a report, without the guest noticing if that fails. After a failure, later writes do nothing.
    pub fn write(&self, role: Role, text: &str) {
        let _ = self.try_write(role, text.as_bytes());
    }

    /// As [`Self::write`], and gives the failure.
    pub fn try_write(&self, role: Role, bytes: &[u8]) -> io::Result<()> {
        let (Some(descriptor), Some(mut file), false) = (self.get(role), self.file(role), bytes.is_empty()) else {
            return Ok(());
        };
        // Only a plain file keeps the long writes of several processes apart by itself.
        let may_mingle = bytes.len() > libc::PIPE_BUF && !file.metadata().is_ok_and(|metadata| metadata.is_file());
        let _turn = may_mingle.then(|| self.take_turn(role));
        let written = signal::without_pipe_signal(|| {
            let mut rest = bytes;
            while !rest.is_empty() {
                match file.write(rest) {
                    Ok(length) => rest = &rest[length..],
                    // The guest shares the open file, and may have made it non-blocking.
                    Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                        let mut wait = libc::pollfd { fd: descriptor, events: libc::POLLOUT, revents: 0 };
                        // SAFETY: the call fills in `wait`.
                        let _ = unsafe { system_call(Sysno::poll, [address_of_mut(&mut wait), 1, u64::MAX]) };
                    }
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        });
        if written.is_err() {
            self.adopt(role, NONE);
        }
        written
    }
}

/// A lock on a whole file.
pub struct Turn(RawFd);

impl Turn {
    fn set(&self, kind: i32) {
        let lock = libc::flock { l_type: kind as i16, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
        let request = [self.0 as u64, libc::F_SETLKW as u64, address_of(&lock)];
        // SAFETY: the call reads `lock`.
        while unsafe { system_call(Sysno::fcntl, request) } == Err(Errno::EINTR) {}
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.set(libc::F_UNLCK);
    }
}
