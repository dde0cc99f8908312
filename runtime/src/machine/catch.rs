//! Catches the host signals that a guest's faults raise, and passes every other on to the embedder's handler.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use weft_translator::HostAddress;
use weft_translator::host::x64::thread::HostRegisters;
use weft_translator::sandbox::Sandbox;

const SIGNALS: [c_int; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL];

static EARLIER: [OnceLock<libc::sigaction>; SIGNALS.len()] = [const { OnceLock::new() }; _];

thread_local! {
    /// The sandbox of the innermost run on this thread.
    static RUNNING: Cell<*const Sandbox> = const { Cell::new(std::ptr::null()) };
    /// The number and code of the last signal that was a guest's.
    static CAUGHT: Cell<(c_int, c_int)> = const { Cell::new((0, 0)) };
}

/// Installs the handlers, the first time.
pub(super) fn install() {
    static DONE: std::sync::Once = std::sync::Once::new();
    DONE.call_once(|| {
        for (number, earlier) in SIGNALS.into_iter().zip(&EARLIER) {
            // SAFETY: zeros are a valid action, and the handler is given the earlier one before it can run.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(number, std::ptr::null(), &mut action);
                earlier.get_or_init(|| action);
                // Rust reports a stack overflow from the alternate stack.
                (action.sa_sigaction, action.sa_flags) = (
                    receive as *const () as usize,
                    libc::SA_SIGINFO | libc::SA_ONSTACK | action.sa_flags & (libc::SA_NODEFER | libc::SA_RESTART),
                );
                libc::sigaction(number, &action, std::ptr::null_mut());
            }
        }
    });
}

/// Makes `sandbox` the one that this thread runs, and gives the one before.
#[inline]
pub(super) fn exchange(sandbox: *const Sandbox) -> *const Sandbox {
    RUNNING.replace(sandbox)
}

/// The signal behind the last fault, and its code.
pub(super) fn caught() -> (c_int, c_int) {
    CAUGHT.get()
}

unsafe extern "C" fn receive(number: c_int, information: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes these, and a run keeps its sandbox alive.
    let (details, saved, sandbox) = unsafe {
        (&*information, &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs, RUNNING.get().as_ref())
    };
    let is_fault = details.si_code > 0;
    let is_guests = sandbox.filter(|_| is_fault).is_some_and(|sandbox| {
        // SAFETY: a fault has an address, and this thread is the one that runs the processor.
        let (address, vcpu) = unsafe { (details.si_addr() as u64, sandbox.vcpu().as_mut()) };
        HostRegisters::edit(saved, |registers| {
            (vcpu.runs_code_at(HostAddress(registers.pc)) || sandbox.extent().contains(&address))
                && vcpu.fault(registers)
        })
    });
    if is_guests {
        return CAUGHT.set((number, details.si_code));
    }
    let earlier = SIGNALS.iter().position(|&known| known == number).and_then(|index| EARLIER[index].get());
    let Some(earlier) = earlier else { return };
    // SAFETY: this does what the kernel would have done with the earlier action.
    unsafe {
        match earlier.sa_sigaction {
            libc::SIG_IGN if !is_fault => {}
            libc::SIG_DFL | libc::SIG_IGN => {
                // A fault comes again when its instruction does.
                libc::signal(number, libc::SIG_DFL);
                if !is_fault {
                    libc::raise(number);
                }
            }
            handler => {
                if earlier.sa_flags & libc::SA_RESETHAND != 0 {
                    libc::signal(number, libc::SIG_DFL);
                }
                // A handler that takes only the number ignores the other two registers.
                std::mem::transmute::<usize, unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void)>(handler)(
                    number,
                    information,
                    context,
                );
            }
        }
    }
}
