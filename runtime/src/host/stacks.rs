//! The two stacks that weft needs on each guest thread: one for its own code, one for its signal handler.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::own::{self, HUGE_PAGE};
use super::{Outcome, Sysno, lock, system_call};

const SIZE: u64 = 512 << 10;
const GUARD: u64 = 4096;
const SIGNAL_STACK: u64 = 64 << 10;

/// The starts of stacks that nothing uses.
pub static SPARE: Mutex<Vec<u64>> = Mutex::new(Vec::new());

static MAPPED: AtomicU64 = AtomicU64::new(0);

/// Whether the guest has had many threads at once.
pub fn are_many() -> bool {
    MAPPED.load(Ordering::Relaxed) > 64
}

/// From the bottom: a guard page, the main stack and the signal stack.
pub struct Stacks(u64);

impl Stacks {
    pub fn new() -> Outcome<Self> {
        let mut spare = lock(&SPARE);
        if spare.is_empty() {
            let start = own::map(HUGE_PAGE, false)?;
            MAPPED.fetch_add(HUGE_PAGE / SIZE, Ordering::Relaxed);
            spare.extend((start..start + HUGE_PAGE).step_by(SIZE as usize));
            // A stack needs only a few pages of a huge one.
            // SAFETY: advice changes no contents.
            let _ = unsafe { system_call(Sysno::madvise, [start, HUGE_PAGE, libc::MADV_NOHUGEPAGE as u64]) };
        }
        let start = spare[spare.len() - 1];
        // SAFETY: nothing uses the guard page.
        unsafe { system_call(Sysno::mprotect, [start, GUARD, libc::PROT_NONE as u64]) }?;
        spare.pop();
        Ok(Self(start))
    }

    /// The address of the guard page.
    pub fn guard(&self) -> u64 {
        self.0
    }

    pub fn main(&self) -> Range<u64> {
        self.0 + GUARD..self.signal().start
    }

    pub fn signal(&self) -> Range<u64> {
        self.0 + SIZE - SIGNAL_STACK..self.0 + SIZE
    }
}

impl Drop for Stacks {
    fn drop(&mut self) {
        lock(&SPARE).push(self.0);
    }
}
