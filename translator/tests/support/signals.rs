//! Catches the signals that cases raise, and hands each to whoever is running the case.

use std::arch::naked_asm;
use std::cell::Cell;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use libc::{c_int, siginfo_t, ucontext_t};
use weft_translator::Trap;
use weft_translator::address::PAGE_SIZE;

use super::End;

/// A signal handler.
pub type Handler = unsafe extern "sysv64" fn(c_int, &siginfo_t, &mut ucontext_t);

static HANDLER: AtomicPtr<()> = AtomicPtr::new(null_mut());

/// Calls `body`, during which signals go to `handler`.
pub fn with_handler<T>(handler: Handler, body: impl FnOnce() -> T) -> T {
    HANDLER.store(handler as *mut (), Ordering::SeqCst);
    let result = body();
    HANDLER.store(null_mut(), Ordering::SeqCst);
    result
}

/// How a signal from the processor ends a case.
pub fn end_of(info: &siginfo_t) -> End {
    const FPE_INTDIV: c_int = 1;
    match (info.si_signo, info.si_code) {
        (libc::SIGTRAP, _) => End::Trap(Trap::Breakpoint),
        (libc::SIGILL, _) => End::Trap(Trap::Undefined),
        (libc::SIGFPE, FPE_INTDIV) => End::Trap(Trap::Divide),
        (libc::SIGFPE, _) => End::Trap(Trap::Float),
        (_, libc::SI_KERNEL) => End::Trap(Trap::Protection),
        // SAFETY: the signals of memory faults have an address.
        _ => End::Fault(unsafe { info.si_addr() } as u64 & !(PAGE_SIZE - 1)),
    }
}

/// It is not Rust, because a case may have left any value in the thread pointer.
#[unsafe(naked)]
unsafe extern "sysv64" fn forward() {
    naked_asm!("mov rax, [rip + {}]", "test rax, rax", "jz {}", "jmp rax", sym HANDLER, sym libc::abort)
}

/// Installs the handlers, with a stack of their own for the calling thread.
pub(super) fn install() {
    const STACK_SIZE: usize = 256 << 10;
    thread_local!(static INSTALLED: Cell<bool> = const { Cell::new(false) });
    if INSTALLED.replace(true) {
        return;
    }
    let stack =
        libc::stack_t { ss_sp: vec![0_u8; STACK_SIZE].leak().as_mut_ptr().cast(), ss_flags: 0, ss_size: STACK_SIZE };
    // SAFETY: the stack is never freed, and an action of zeros is valid.
    unsafe {
        assert_eq!(libc::sigaltstack(&stack, null_mut()), 0);
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = forward as *const () as usize;
        // A handler need not return.
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_NODEFER;
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP] {
            assert_eq!(libc::sigaction(signal, &action, null_mut()), 0);
        }
    }
}
