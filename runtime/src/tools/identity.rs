//! Names for processes and threads that are the same on every run, as their ids are not.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::trace::record::Origin;

struct Family {
    /// `1` for the first process, and for a child its parent's with a dot and a number after it.
    name: String,
    children: AtomicU32,
    threads: AtomicU32,
}

/// One thread of one process.
pub struct Identity {
    process: Arc<Family>,
    thread: u32,
}

impl Default for Identity {
    fn default() -> Self {
        Self::first_thread("1".into(), 0)
    }
}

impl Identity {
    fn first_thread(name: String, children: u32) -> Self {
        Self { process: Arc::new(Family { name, children: children.into(), threads: 1.into() }), thread: 1 }
    }

    /// What the next weft needs in order to go on as this process.
    pub fn lineage(&self) -> String {
        format!("{}/{}", self.process.name, self.process.children.load(Ordering::Relaxed))
    }

    pub fn from_lineage(lineage: &str) -> Option<Self> {
        let (name, children) = lineage.split_once('/')?;
        Some(Self::first_thread(name.into(), children.parse().ok()?))
    }

    /// Names a new thread of this process, or a new process.
    pub fn next(&self, is_thread: bool) -> Self {
        let following = |count: &AtomicU32| count.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
        match is_thread {
            true => Self { process: self.process.clone(), thread: following(&self.process.threads) },
            false => Self::first_thread(format!("{}.{}", self.process.name, following(&self.process.children)), 0),
        }
    }

    pub fn origin(&self) -> Origin<'_> {
        Origin { process: &self.process.name, thread: self.thread }
    }
}
