//! The children of `vfork` that still run in this process's memory.
//!
//! They use its locks, and would wait for ever for one that a thread held when the process ended. So the process lets
//! them leave first, which most do within microseconds.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// A child may be waiting for its parent to end. It then holds no lock, and is left to its luck.
const PATIENCE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_micros(100);

#[derive(Default)]
pub struct Lodgers {
    count: AtomicU32,
    /// How many threads are about to end the process.
    endings: AtomicU32,
}

impl Lodgers {
    /// Runs `vfork`, unless the process ends first.
    pub fn host<T>(&self, vfork: impl FnOnce() -> T) -> T {
        loop {
            self.count.fetch_add(1, SeqCst);
            if self.endings.load(SeqCst) == 0 {
                break;
            }
            self.count.fetch_sub(1, SeqCst);
            std::thread::sleep(PAUSE);
        }
        let result = vfork();
        self.count.fetch_sub(1, SeqCst);
        result
    }

    /// Runs `end`, which ends every thread unless it fails, once the children have left.
    fn after_leaving<T>(&self, end: impl FnOnce() -> T) -> T {
        self.endings.fetch_add(1, SeqCst);
        if self.count.load(SeqCst) != 0 {
            let start = Instant::now();
            while self.count.load(SeqCst) != 0 && start.elapsed() < PATIENCE {
                std::thread::sleep(PAUSE);
            }
        }
        let result = end();
        self.endings.fetch_sub(1, SeqCst);
        result
    }

    /// Starts afresh, in the child of a fork.
    pub fn forget(&self) {
        self.count.store(0, SeqCst);
        self.endings.store(0, SeqCst);
    }
}

impl super::Thread {
    /// Runs `end`, which ends this thread's process unless it fails.
    pub(super) fn ending<T>(&self, end: impl FnOnce() -> T) -> T {
        if self.is_counted { self.process.lodgers.after_leaving(end) } else { end() }
    }
}
