//! The way into weft's signal handler, and the interrupted registers that it is given.

use std::arch::naked_asm;
use std::ffi::c_int;

use libc::{REG_CR2, REG_ERR, REG_RIP, REG_TRAPNO};
use weft_translator::Vcpu;
use weft_translator::host::x64::thread::{self, HostRegisters};

use super::entry;
use crate::linux::signal::{self, Action, Info, SA_RESTORER};

/// What the processor said about a fault.
#[derive(Clone, Copy, Debug, Default)]
pub struct FaultDetails {
    pub vector: u64,
    pub error_code: u64,
    pub address: u64,
}

impl FaultDetails {
    pub const PROTECTION: u64 = 13;
    pub const PAGE_FAULT: u64 = 14;

    pub fn is_fetch(self) -> bool {
        self.vector == Self::PAGE_FAULT && self.error_code & 0x10 != 0
    }

    pub fn is_write(self) -> bool {
        self.vector == Self::PAGE_FAULT && self.error_code & 2 != 0
    }
}

/// The state that a thread resumes with when the handler returns.
#[repr(transparent)]
pub struct SignalContext(libc::ucontext_t);

impl SignalContext {
    fn register(&mut self, index: c_int) -> &mut u64 {
        bytemuck::cast_mut(&mut self.0.uc_mcontext.gregs[index as usize])
    }

    /// Lets `edit` read and change the general registers.
    pub fn with_registers<T>(&mut self, edit: impl FnOnce(&mut HostRegisters) -> T) -> T {
        HostRegisters::edit(&mut self.0.uc_mcontext.gregs, edit)
    }

    pub fn pc(&mut self) -> u64 {
        *self.register(REG_RIP)
    }

    pub fn fault_details(&mut self) -> FaultDetails {
        let [vector, error_code, address] = [REG_TRAPNO, REG_ERR, REG_CR2].map(|index| *self.register(index));
        FaultDetails { vector, error_code, address }
    }

    /// The blocked signals.
    pub fn mask(&mut self) -> &mut u64 {
        // SAFETY: the kernel's mask is the first word of the C library's.
        unsafe { &mut *(&raw mut self.0.uc_sigmask).cast() }
    }

    /// Makes an interrupted [`entry::interruptible_call`] that has had no effect give up.
    pub fn cancel_call(&mut self) {
        let (window, escape) = entry::call_window();
        if window.contains(&self.pc()) {
            *self.register(REG_RIP) = escape;
        }
    }

    /// Makes [`entry::copy_checked`] return, if that is what faulted.
    pub fn cancel_copy(&mut self) -> bool {
        let (copy, done) = entry::copy_fixup();
        let is_copy = self.pc() == copy;
        if is_copy {
            *self.register(REG_RIP) = done;
        }
        is_copy
    }
}

/// The host's action for a signal that weft handles, with `flags` beside those that the handler needs.
pub fn signal_action(flags: u64) -> Action {
    Action {
        handler: enter_handler as *const () as u64,
        flags: flags | (libc::SA_SIGINFO | libc::SA_ONSTACK) as u64 | SA_RESTORER,
        restorer: leave_handler as *const () as u64,
        mask: u64::MAX,
    }
}

/// The kernel leaves the guest's alignment check on.
#[unsafe(naked)]
unsafe extern "C" fn enter_handler() {
    naked_asm!("pushfq", "btr dword ptr [rsp], 18", "popfq", "jmp {}", sym with_own_storage)
}

#[unsafe(naked)]
unsafe extern "C" fn leave_handler() {
    naked_asm!("mov eax, {}", "syscall", const libc::SYS_rt_sigreturn)
}

unsafe extern "C" fn with_own_storage(_: c_int, info: &Info, context: &mut SignalContext) {
    let interrupted = thread::fs_base();
    let vcpu = thread::gs_base() as *mut Vcpu;
    // SAFETY: a thread binds its processor before it unblocks signals, and its own `fs` is in place for the call.
    unsafe {
        thread::set_fs_base((*vcpu).host_fs_base());
        signal::receive(vcpu, info, context);
        thread::set_fs_base(interrupted);
    }
}
