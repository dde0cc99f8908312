//! Lets a signal handler abandon Rust code that has faulted, as `siglongjmp` would.

use std::arch::naked_asm;
use std::cell::Cell;

use super::thread::HostRegisters;

thread_local! {
    /// The stack pointer of the innermost [`guarded`] call, or zero.
    static STACK: Cell<u64> = const { Cell::new(0) };
}

/// Where a signal handler sends its thread in order to abandon the guarded code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Escape {
    /// The new program counter.
    pub pc: u64,
    /// The new stack pointer.
    pub stack: u64,
}

impl Escape {
    /// The way out for the calling thread, if it is running guarded code. It is safe to call in a signal handler.
    pub fn current() -> Option<Self> {
        let stack = STACK.get();
        (stack != 0).then_some(Self { pc: land as *const () as u64, stack })
    }

    /// Makes a thread take this way out when its signal handler returns.
    pub fn take(self, registers: &mut HostRegisters) {
        const RSP: usize = 4;
        (registers.pc, registers.general[RSP]) = (self.pc, self.stack);
    }
}

/// Calls `body` with `argument`, and says whether it ran to its end.
///
/// # Safety
/// `body` must be safe to call with `argument`, and must own nothing that needs dropping wherever it can fault.
pub(crate) unsafe fn guarded<T>(body: unsafe extern "sysv64" fn(*mut T), argument: *mut T) -> bool {
    let outer = STACK.get();
    // SAFETY: the caller vouches for the call, and the thread's own variable outlives it.
    let finished = unsafe { enter(argument.cast(), body as *const (), STACK.with(Cell::as_ptr)) };
    STACK.set(outer);
    finished
}

#[unsafe(naked)]
unsafe extern "sysv64" fn enter(argument: *mut (), body: *const (), stack: *mut u64) -> bool {
    naked_asm!(
        ".irp register, rbx, rbp, r12, r13, r14, r15",
        "push \\register",
        ".endr",
        // This word aligns the stack, and is the result.
        "push 0",
        "mov [rdx], rsp",
        "call rsi",
        "inc dword ptr [rsp]",
        "jmp {}",
        sym land,
    )
}

#[unsafe(naked)]
unsafe extern "sysv64" fn land() {
    naked_asm!(".irp register, rax, r15, r14, r13, r12, rbp, rbx", "pop \\register", ".endr", "ret")
}
