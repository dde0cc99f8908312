//! The memory that a case can reach. It is at fixed addresses below 2 GiB, so that a seed always gives the same
//! case and 32-bit code can run in it. Nothing is mapped around it, so a stray access faults.

use std::ptr::null_mut;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use libc::{MAP_FIXED_NOREPLACE, MAP_SHARED, PROT_EXEC, PROT_READ, PROT_WRITE};

/// Where the code is. A case cannot write there.
pub const CODE: u64 = 0x1000_0000;
/// The size of the code.
pub const CODE_SIZE: usize = 4096;
/// Where the writable data is.
pub const DATA: u64 = 0x2000_0000;
/// The size of the writable data.
pub const DATA_SIZE: usize = 8192;
/// A page of zeros that follows the data and cannot be written.
pub const READ_ONLY: u64 = DATA + DATA_SIZE as u64;

/// The right to use that memory, and to handle signals. One thread has it at a time.
pub struct Memory {
    /// A second, writable view of the code.
    code: &'static mut [u8],
}

/// Maps `size` bytes of `file`, or of zeros if that is negative, at `address` or anywhere if that is zero.
fn map(address: u64, size: usize, protection: i32, file: i32) -> *mut u8 {
    let place = if address == 0 { 0 } else { MAP_FIXED_NOREPLACE };
    let backing = if file < 0 { libc::MAP_PRIVATE | libc::MAP_ANONYMOUS } else { MAP_SHARED };
    let wanted = if address == 0 { null_mut() } else { address as *mut _ };
    // SAFETY: no existing mapping is replaced.
    let start = unsafe { libc::mmap(wanted, size, protection, place | backing, file, 0) };
    assert_ne!(start, libc::MAP_FAILED, "cannot map {address:#x}: {}", std::io::Error::last_os_error());
    start.cast()
}

impl Memory {
    /// Waits until no other test is using the memory.
    pub fn take() -> MutexGuard<'static, Self> {
        static MEMORY: LazyLock<Mutex<Memory>> = LazyLock::new(|| Mutex::new(Memory::new()));
        let memory = MEMORY.lock().unwrap_or_else(PoisonError::into_inner);
        super::signals::install();
        memory
    }

    fn new() -> Self {
        // SAFETY: the name is a C string, and the descriptor is new.
        let file = unsafe {
            let file = libc::memfd_create(c"code".as_ptr(), libc::MFD_CLOEXEC);
            assert_eq!(libc::ftruncate(file, CODE_SIZE as i64), 0);
            file
        };
        map(CODE, CODE_SIZE, PROT_READ | PROT_EXEC, file);
        map(DATA, DATA_SIZE, PROT_READ | PROT_WRITE, -1);
        map(READ_ONLY, 4096, PROT_READ, -1);
        let code = map(0, CODE_SIZE, PROT_READ | PROT_WRITE, file);
        // SAFETY: the mapping has that size and is never removed.
        Self { code: unsafe { std::slice::from_raw_parts_mut(code, CODE_SIZE) } }
    }

    /// The code.
    pub fn code(&mut self) -> &mut [u8] {
        self.code
    }

    /// The writable data.
    pub fn data(&mut self) -> &mut [u8] {
        // SAFETY: the mapping has that size, and only the holder of `self` uses it.
        unsafe { std::slice::from_raw_parts_mut(DATA as *mut u8, DATA_SIZE) }
    }
}

/// The code from `address` on, which is none if that is not executable.
pub(super) fn code_from(address: u64) -> &'static [u8] {
    // SAFETY: the mapping has that size and is never removed, and it changes only between cases.
    let code = unsafe { std::slice::from_raw_parts(CODE as *const u8, CODE_SIZE) };
    code.get(address.wrapping_sub(CODE) as usize..).unwrap_or_default()
}
