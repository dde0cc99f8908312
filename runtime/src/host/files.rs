//! Questions about files that need no descriptor, and a way to open files when the guest has left none.

use std::ffi::{CStr, CString};
use std::sync::atomic::AtomicU32;

use libc::{CLONE_FS, CLONE_SIGHAND, CLONE_THREAD, CLONE_VFORK, CLONE_VM};

use super::stacks::Stacks;
use super::{Errno, Outcome, Sysno, address_of, address_of_mut, system_call};

/// What tells one file from every other: its device and its inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId(pub u64, pub u64);

/// The regular file at a path. `flags` are those of `fstatat`.
pub fn regular_file_at(directory: u64, path: &CStr, flags: i32) -> Option<FileId> {
    // SAFETY: all zeros is a valid `stat`, which the call fills in.
    let status = unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        system_call(Sysno::newfstatat, [directory, address_of(path), address_of_mut(&mut status), flags as u64])
            .ok()?;
        status
    };
    (status.st_mode & libc::S_IFMT == libc::S_IFREG).then_some(FileId(status.st_dev, status.st_ino))
}

pub fn read_link_at(directory: u64, path: &CStr) -> Option<CString> {
    let mut target = [0_u8; libc::PATH_MAX as usize];
    let request = [directory, address_of(path), address_of_mut(&mut target), libc::PATH_MAX as u64];
    // SAFETY: the call fills in `target`.
    let length = unsafe { system_call(Sysno::readlinkat, request) }.ok()?;
    CString::new(&target[..length as usize]).ok()
}

/// Runs `action` on a thread with a descriptor table of its own, in which only `kept` is open.
///
/// # Safety
/// Every signal must be blocked. `action` must not fault, use any other descriptor, or return one.
pub unsafe fn with_own_descriptors<T>(kept: u64, action: impl FnOnce() -> T) -> Outcome<T> {
    unsafe extern "C" fn start(job: u64) -> ! {
        // SAFETY: the parent waits, so this thread has the job, and the parent's thread storage, to itself.
        unsafe {
            (*(job as *mut &mut dyn FnMut()))();
            super::exit_thread(&AtomicU32::new(0), 0)
        }
    }

    let (mut action, mut result) = (Some(action), None);
    let mut job: &mut dyn FnMut() = &mut || {
        let kept = u64::from(kept as u32);
        for range in [0..kept, kept + 1..1 << 32].into_iter().filter(|range| !range.is_empty()) {
            // SAFETY: the table is a copy.
            let _ = unsafe { system_call(Sysno::close_range, [range.start, range.end - 1, 0]) };
        }
        result = action.take().map(|action| action());
    };
    let stacks = Stacks::new()?;
    let flags = (CLONE_VM | CLONE_FS | CLONE_SIGHAND | CLONE_THREAD | CLONE_VFORK) as u64;
    // SAFETY: the stack is new, and the call returns when the thread is done with it.
    unsafe { super::clone_onto(Sysno::clone, [flags, stacks.main().end, 0, 0, 0], start, address_of_mut(&mut job)) }?;
    result.ok_or(Errno::EINTR)
}
