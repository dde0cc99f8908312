//! The counters of cold blocks. Threads share them without a lock, so they are only nearly right.

use std::sync::atomic::Ordering::Relaxed;

use super::Kind;
use crate::cache::{BlockId, Cache, EntryKind};
use crate::{GuestAddress, HostAddress};

pub(super) struct Profile {
    pub threshold: u16,
}

/// How a block has run since it was translated or last taken into a region.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    pub runs: f32,
    /// The runs that took no side exit, if it has any.
    pub finishes: f32,
}

impl Profile {
    /// Sets up the counters of the block that the cache takes next, and gives their address.
    pub fn start(&self, cache: &Cache) -> HostAddress {
        self.restart(cache, cache.next_block());
        HostAddress(cache.counters(cache.next_block()).as_ptr() as u64)
    }

    pub fn restart(&self, cache: &Cache, block: BlockId) {
        let [countdown, finishes] = cache.counters(block);
        countdown.store(self.threshold, Relaxed);
        finishes.store(0, Relaxed);
    }

    fn is_counted(cache: &Cache, block: BlockId) -> bool {
        cache.map(block).first() == Some(&(Kind::Counted as u32))
    }

    pub fn is_hot(&self, cache: &Cache, block: BlockId) -> bool {
        Self::is_counted(cache, block) && (cache.counters(block)[0].load(Relaxed) as i16) < 0
    }

    /// Takes the counts of the cold block at `pc`. They start again, so that it becomes hot only if code outside the
    /// region that now takes it in goes on using it.
    pub fn take(&self, cache: &Cache, pc: GuestAddress) -> Option<Counts> {
        if self.threshold == 0 {
            return Some(Counts { runs: 2.0, finishes: 1.0 });
        }
        let block = cache.lookup(pc, EntryKind::Jump)?.block();
        let [countdown, finishes] = Self::is_counted(cache, block).then(|| cache.counters(block))?;
        let runs = f32::from(self.threshold) - f32::from((countdown.load(Relaxed) as i16).max(0));
        let finishes = f32::from(finishes.load(Relaxed)).min(runs);
        self.restart(cache, block);
        Some(Counts { runs, finishes })
    }

    /// Whether an edge that was taken this often is worth compiling along.
    pub fn is_warm(&self, count: f32) -> bool {
        count > f32::from(self.threshold) / 64.0
    }
}
