//! Linux's interface to a program, as both a process and a machine offer it. Nothing here touches the host.

pub mod stack;
pub mod table;
pub mod thread_area;

pub use syscalls::{Errno, Sysno};

/// The result of a system call.
pub type Outcome<T = u64> = Result<T, Errno>;
/// A system call's argument registers.
pub type Arguments = [u64; 6];

/// The error number behind a failed file operation.
pub fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::EIO)
}
