//! The signals that a guest's own instructions cause.

use bytemuck::Zeroable;
use weft_translator::GuestAddress;

use super::{Info, SEGV_ACCERR, SEGV_MAPERR};
use crate::host::FaultDetails;

/// A signal that cannot be blocked or ignored, with what the processor would say about it.
#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub info: Info,
    pub details: FaultDetails,
}

impl Fault {
    /// `vector` is the x86 exception that gives this signal.
    pub fn new(signal: i32, code: i32, address: u64, vector: u64) -> Self {
        let info = Info { number: signal, code, address, ..Info::zeroed() };
        Self { info, details: FaultDetails { vector, error_code: 0, address: 0 } }
    }

    /// A general protection fault, or a signal frame that cannot be read.
    pub fn protection() -> Self {
        Self::new(libc::SIGSEGV, libc::SI_KERNEL, 0, FaultDetails::PROTECTION)
    }

    pub fn unwritable_frame() -> Self {
        Self::new(libc::SIGSEGV, libc::SI_KERNEL, 0, 0)
    }

    pub fn single_step(next: GuestAddress) -> Self {
        Self::new(libc::SIGTRAP, libc::TRAP_TRACE, next.0, 1)
    }

    /// The guest went to run code at `address`, and there is none.
    pub fn fetch(address: GuestAddress, is_mapped: bool, is_executable: bool) -> Self {
        const USER_FETCH: u64 = 0x14;
        let (signal, code) = match (is_mapped, is_executable) {
            // The page is past the end of its file.
            (true, true) => (libc::SIGBUS, libc::BUS_ADRERR),
            (true, false) => (libc::SIGSEGV, SEGV_ACCERR),
            (false, _) => (libc::SIGSEGV, SEGV_MAPERR),
        };
        let error_code = USER_FETCH | u64::from(code == SEGV_ACCERR && signal == libc::SIGSEGV);
        let details = FaultDetails { vector: FaultDetails::PAGE_FAULT, error_code, address: address.0 };
        Self { details, ..Self::new(signal, code, address.0, 0) }
    }
}
