//! weft's own use of the host: raw system calls, and memory that stays out of the guest's way.

pub mod files;
pub mod heap;
pub mod own;
pub mod stacks;
mod x64;

pub use x64::*;

pub use crate::kernel::{Errno, Outcome, Sysno, errno};
pub use crate::mutex::lock;

/// Makes a system call with up to six arguments.
///
/// # Safety
/// The call must not disturb memory or descriptors that Rust code relies on.
pub unsafe fn system_call<const COUNT: usize>(number: Sysno, arguments: [u64; COUNT]) -> Outcome {
    let at = |index| arguments.get(index).map_or(0, |&argument: &u64| argument as usize);
    let arguments = syscalls::SyscallArgs::new(at(0), at(1), at(2), at(3), at(4), at(5));
    // SAFETY: the caller vouches for the call.
    unsafe { syscalls::syscall(number, &arguments) }.map(|result| result as u64)
}

/// The address of a value, as a system call's argument.
pub fn address_of<T: ?Sized>(value: &T) -> u64 {
    std::ptr::from_ref(value).cast::<u8>() as u64
}

/// The address of a value that a system call fills in.
pub fn address_of_mut<T: ?Sized>(value: &mut T) -> u64 {
    std::ptr::from_mut(value).cast::<u8>() as u64
}

/// The effective user id.
pub fn user_id() -> u32 {
    // SAFETY: the call only asks.
    unsafe { libc::geteuid() }
}

/// Ends the process at once.
pub fn exit(status: i32) -> ! {
    // SAFETY: nothing runs afterwards.
    unsafe { libc::_exit(status) }
}
