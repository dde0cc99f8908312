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

impl HostRegisters {
    /// Where a signal's context keeps the general registers, in encoding order.
    pub const CONTEXT_SLOTS: [libc::c_int; 16] = {
        use libc::*;
        [
            REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9, REG_R10, REG_R11,
            REG_R12, REG_R13, REG_R14, REG_R15,
        ]
    };

    /// Lets `edit` read and change the registers in the `gregs` of a signal's context.
    pub fn edit<T>(saved: &mut [i64; 23], edit: impl FnOnce(&mut Self) -> T) -> T {
        let (slots, flags, pc) =
            (Self::CONTEXT_SLOTS.map(|slot| slot as usize), libc::REG_EFL as usize, libc::REG_RIP as usize);
        let general = slots.map(|slot| saved[slot] as u64);
        let mut registers = Self { general, flags: saved[flags] as u64, pc: saved[pc] as u64 };
        let result = edit(&mut registers);
        slots.into_iter().zip(registers.general).for_each(|(slot, value)| saved[slot] = value as i64);
        (saved[flags], saved[pc]) = (registers.flags as i64, registers.pc as i64);
        result
    }
}
