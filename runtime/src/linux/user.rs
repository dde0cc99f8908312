//! Reads guest memory as the kernel would: a bad address is an error, not a crash.

use std::ffi::CString;

use bytemuck::Pod;
use weft_translator::address::PAGE_SIZE;

use crate::host::{self, Errno, Outcome};

/// Fills as much of `buffer` as is readable, and returns how much that was.
pub fn read_some(address: u64, buffer: &mut [u8]) -> usize {
    let mut done = 0;
    // A copy that faults may stop short of the fault, so each stays within one page.
    while done < buffer.len() {
        let from = address.wrapping_add(done as u64);
        let length = (buffer.len() - done).min((PAGE_SIZE - from % PAGE_SIZE) as usize);
        // SAFETY: the handlers are installed before the guest starts, and the target is the caller's buffer.
        if unsafe { host::copy_checked(buffer[done..].as_mut_ptr(), from as *const u8, length) } < length {
            break;
        }
        done += length;
    }
    done
}

pub fn read_bytes(address: u64, buffer: &mut [u8]) -> Outcome<()> {
    if read_some(address, buffer) == buffer.len() { Ok(()) } else { Err(Errno::EFAULT) }
}

pub fn read<T: Pod>(address: u64) -> Outcome<T> {
    let mut value = T::zeroed();
    read_bytes(address, bytemuck::bytes_of_mut(&mut value))?;
    Ok(value)
}

/// Reads through a pointer that may be null.
pub fn read_optional<T: Pod>(address: u64) -> Outcome<Option<T>> {
    (address != 0).then(|| read(address)).transpose()
}

pub fn read_path(address: u64) -> Outcome<CString> {
    let mut path = Vec::new();
    while path.len() < libc::PATH_MAX as usize {
        let mut piece = [0; 128];
        let length = read_some(address.wrapping_add(path.len() as u64), &mut piece);
        let end = piece[..length].iter().position(|&byte| byte == 0);
        path.extend_from_slice(&piece[..end.unwrap_or(length)]);
        if end.is_some() {
            return CString::new(path).map_err(|_| Errno::EINVAL);
        }
        if length < piece.len() {
            return Err(Errno::EFAULT);
        }
    }
    Err(Errno::ENAMETOOLONG)
}

/// Writes to memory that weft has not write-protected; [`Thread::write`](super::Thread::write) sees to that.
pub(super) fn write_unguarded(address: u64, bytes: &[u8]) -> Outcome<()> {
    // SAFETY: the handlers are installed, and a guest in this process can write anywhere in it already.
    let copied = unsafe { host::copy_checked(address as *mut u8, bytes.as_ptr(), bytes.len()) };
    if copied == bytes.len() { Ok(()) } else { Err(Errno::EFAULT) }
}
