//! The two thread pointers of x86-64. While a guest runs, `fs` is the guest's and `gs` points at its
//! [`Vcpu`](crate::Vcpu); Rust needs its own `fs` back.

use std::arch::asm;

/// The base of `fs`.
pub fn fs_base() -> u64 {
    let base;
    // SAFETY: reads a register.
    unsafe { asm!("rdfsbase {}", out(reg) base, options(nomem, nostack, preserves_flags)) };
    base
}

/// Sets the base of `fs`.
///
/// # Safety
/// Rust code may use thread-local storage only while the base is this thread's own.
pub unsafe fn set_fs_base(base: u64) {
    // SAFETY: the caller vouches for the value.
    unsafe { asm!("wrfsbase {}", in(reg) base, options(nostack, preserves_flags)) };
}

/// The base of `gs`.
pub fn gs_base() -> u64 {
    let base;
    // SAFETY: reads a register.
    unsafe { asm!("rdgsbase {}", out(reg) base, options(nomem, nostack, preserves_flags)) };
    base
}

pub(crate) fn set_gs_base(base: u64) {
    // SAFETY: Rust and the C library never use `gs`.
    unsafe { asm!("wrgsbase {}", in(reg) base, options(nostack, preserves_flags)) };
}

/// The registers of a thread that a signal interrupted. Changes take effect when the handler returns.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct HostRegisters {
    /// The general registers, in encoding order.
    pub general: [u64; 16],
    /// RFLAGS.
    pub flags: u64,
    /// RIP.
    pub pc: u64,
}
