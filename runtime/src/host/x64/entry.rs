//! System calls and copies that a signal handler can cut short, and the start and end of a thread.

use std::arch::{asm, global_asm};
use std::ops::Range;
use std::sync::atomic::AtomicU32;

use crate::host::{Errno, Outcome, Sysno};

global_asm!(
    ".globl weft_call, weft_call_check, weft_call_done, weft_call_escape, weft_copy, weft_copy_move, weft_copy_done",
    ".hidden weft_call, weft_call_check, weft_call_done, weft_call_escape, weft_copy, weft_copy_move, weft_copy_done",
    "weft_call:",
    "mov r11, rdi",
    "mov rax, rsi",
    "mov rdi, [rdx]",
    "mov rsi, [rdx + 8]",
    "mov r10, [rdx + 24]",
    "mov r8, [rdx + 32]",
    "mov r9, [rdx + 40]",
    "mov rdx, [rdx + 16]",
    "weft_call_check:",
    "cmp dword ptr [r11], 0",
    "jne weft_call_escape",
    "syscall",
    "weft_call_done:",
    "ret",
    "weft_call_escape:",
    "mov rax, -512", // ERESTARTSYS
    "ret",
    "weft_copy:",
    "mov rcx, rdx",
    "weft_copy_move:",
    "rep movsb",
    "weft_copy_done:",
    "mov rax, rcx",
    "ret",
);

unsafe extern "sysv64" {
    fn weft_call(flag: &AtomicU32, number: u64, arguments: &[u64; 6]) -> usize;
    fn weft_copy(to: *mut u8, from: *const u8, length: usize) -> usize;
    static weft_call_check: u8;
    static weft_call_done: u8;
    static weft_call_escape: u8;
    static weft_copy_move: u8;
    static weft_copy_done: u8;
}

/// The code in which [`interruptible_call`] has checked its flag and not yet made its call, and where to go instead.
/// The kernel restarts a call by stepping back into it.
pub(super) fn call_window() -> (Range<u64>, u64) {
    (&raw const weft_call_check as u64..&raw const weft_call_done as u64, &raw const weft_call_escape as u64)
}

/// The instruction of [`copy_checked`] that can fault, and where to go if it does.
pub(super) fn copy_fixup() -> (u64, u64) {
    (&raw const weft_copy_move as u64, &raw const weft_copy_done as u64)
}

/// Makes a system call, unless `flag` is set or a signal comes before the call takes effect: then it gives
/// `ERESTARTSYS`. So a signal that arrives just before a call that would block is never left waiting.
///
/// # Safety
/// As for [`system_call`](crate::host::system_call).
pub unsafe fn interruptible_call(flag: &AtomicU32, number: Sysno, arguments: &[u64; 6]) -> Outcome {
    // SAFETY: the caller vouches for the call.
    Errno::from_ret(unsafe { weft_call(flag, number.id() as u64, arguments) }).map(|result| result as u64)
}

/// Copies until done or until a fault, and returns how many bytes were copied.
///
/// # Safety
/// weft's handlers for SIGSEGV and SIGBUS must be in place, and `to` must not be memory that Rust relies on.
pub unsafe fn copy_checked(to: *mut u8, from: *const u8, length: usize) -> usize {
    // SAFETY: the handler turns a fault into an early return.
    length - unsafe { weft_copy(to, from, length) }
}

/// Calls `entry(argument)` on another stack.
///
/// # Safety
/// `top` must be the aligned end of a stack that nothing else uses.
pub unsafe fn switch_stack(top: u64, entry: unsafe extern "C" fn(u64) -> !, argument: u64) -> ! {
    // SAFETY: the caller vouches for the stack, and nothing returns to the old one.
    unsafe { asm!("mov rsp, {}", "call {}", in(reg) top, in(reg) entry, in("rdi") argument, options(noreturn)) }
}

/// Makes a `clone` or `clone3` call whose child calls `entry(argument)` on the stack that the arguments name.
///
/// # Safety
/// The arguments must give the child a stack and thread storage of its own.
pub unsafe fn clone_onto(
    number: Sysno,
    arguments: [u64; 5],
    entry: unsafe extern "C" fn(u64) -> !,
    argument: u64,
) -> Outcome {
    let result: usize;
    // SAFETY: the parent sees an ordinary system call, and the child never leaves this block.
    unsafe {
        asm!(
            "syscall",
            "test rax, rax",
            "jnz 2f",
            "mov rdi, r13",
            "call r12",
            "2:",
            inlateout("rax") number.id() as usize => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") arguments[4], in("r12") entry, in("r13") argument,
            lateout("rcx") _, lateout("r11") _,
        );
    }
    Errno::from_ret(result).map(|result| result as u64)
}

/// Sets `gone` and ends this thread, touching no memory in between, so that its stacks can be reused from then on.
///
/// # Safety
/// Every signal must be blocked.
pub unsafe fn exit_thread(gone: &AtomicU32, status: u64) -> ! {
    // SAFETY: nothing runs afterwards.
    unsafe {
        asm!(
            "mov dword ptr [{}], 1",
            "syscall",
            in(reg) gone, in("rax") Sysno::exit.id(), in("rdi") status, options(noreturn, nostack),
        )
    }
}
