//! The counters of cold blocks. Threads share them without a lock, so they are only nearly right.

use std::sync::atomic::Ordering::Relaxed;

use super::Kind;
use crate::cache::{BlockId, Cache, EntryKind};
use crate::collections::SmallMap;
use crate::{GuestAddress, HostAddress};

pub(super) struct Profile {
    pub threshold: u16,
    /// By address, the blocks that regions have taken in. It may be out of date, as it only guides later regions.
    taken: SmallMap<u64, Taken, 1>,
}

#[derive(Clone, Copy, Default)]
struct Taken {
    /// The share of its runs that took no side exit.
    finishing: f32,
    /// The number of instructions in the region that it heads, if any.
    region_size: usize,
}

/// The share of the threshold from which an edge is worth a copy of the region that it leads to.
const BUSY_SHARE: f32 = 0.2;

/// How a block has run since it was translated or last taken into a region.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    pub runs: f32,
    /// The runs that took no side exit, if it has any.
    pub finishes: f32,
}

impl Profile {
    pub fn new(threshold: u16) -> Self {
        Self { threshold: threshold.min(i16::MAX as u16), taken: SmallMap::default() }
    }

    /// Sets up the counters of the block that the cache takes next, and gives their address.
    pub fn start(&mut self, cache: &Cache) -> HostAddress {
        if cache.next_block() == BlockId(0) {
            self.taken.clear();
        }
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

    /// Takes the counts of the cold block at `pc`, which an edge reached `count` times. They start again, so that it becomes
    /// hot only if code outside the region that now takes it in goes on using it.
    ///
    /// A block that runs as part of another region has no counts of its own, and is taken to branch as it did before. That
    /// region is copied only along a busy edge, and if it fits the `allowance` of instructions.
    pub fn take(&mut self, cache: &Cache, pc: GuestAddress, count: f32, allowance: &mut usize) -> Option<Counts> {
        if self.threshold == 0 {
            return Some(Counts { runs: 2.0, finishes: 1.0 });
        }
        let (block, before) = (cache.lookup(pc, EntryKind::Jump)?.block(), self.taken.get(pc.0).copied());
        let as_before = |before: Taken| Counts { runs: count, finishes: count * before.finishing };
        if !Self::is_counted(cache, block) {
            let is_busy = count >= f32::from(self.threshold) * BUSY_SHARE;
            let before = before.filter(|before| before.region_size != 0 && is_busy)?;
            *allowance = allowance.checked_sub(before.region_size)?;
            return Some(as_before(before));
        }
        let [countdown, finishes] = cache.counters(block);
        let runs = f32::from(self.threshold) - f32::from((countdown.load(Relaxed) as i16).max(0));
        let finishes = f32::from(finishes.load(Relaxed)).min(runs);
        self.restart(cache, block);
        if let Some(before) = before.filter(|_| runs < count / 2.0) {
            return Some(as_before(before));
        }
        *self.taken.get_or_insert_with(pc.0, Taken::default) =
            Taken { finishing: finishes / runs.max(1.0), region_size: 0 };
        Some(Counts { runs, finishes })
    }

    /// Records that `head` now heads a region of `size` instructions.
    pub fn note_region(&mut self, head: GuestAddress, size: usize) {
        self.taken.get_or_insert_with(head.0, Taken::default).region_size = size;
    }

    /// Whether an edge that was taken this often is worth compiling along.
    pub fn is_warm(&self, count: f32) -> bool {
        count > f32::from(self.threshold) / 64.0
    }
}
