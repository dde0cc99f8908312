//! Taking blocks out of use: one at a time, by guest address, or all at once.

use std::ops::Range;

use super::{BlockId, Cache, Entry};
use crate::GuestAddress;
use crate::event::{Cause, Event};

impl Cache {
    /// Closes every way into a block. A thread that is inside it leaves at its next exit or back edge.
    pub fn invalidate_block(&mut self, id: BlockId, cause: Cause) {
        if !std::mem::take(&mut self.blocks[id.index()].live) {
            return;
        }
        let pc = self.block(id).pc;
        while let Some(door) = self.doors.pop(id.index()) {
            door.kind.into_iter().for_each(|kind| self.lookup.remove(pc + door.pc_offset as u64, kind, id));
            // Probe tables and the processor's return stack may still lead here, so the prologue must turn them away.
            if door.patch_length != 0 {
                let old: u32 = bytemuck::pod_read_unaligned(self.memory.bytes(door.patch_site..door.patch_site + 4));
                let kept = u32::MAX.unbounded_shl(u32::from(door.patch_length) * 8);
                self.memory.patch(door.patch_site, old & kept | door.patch_bytes);
            }
        }
        while let Some(exit) = self.incoming.pop(id.index()) {
            self.unlink(exit);
        }
        self.dead_blocks += 1;
        self.stats.invalidated += 1;
        self.record(|cache| Event::Invalidated { pc, address: cache.code(id).0, cause });
    }

    /// Invalidates a block whose only linked entry has a successor, and links those exits to that.
    pub fn replace(&mut self, old: BlockId, new: Entry) {
        while let Some(exit) = self.incoming.pop(old.index()) {
            self.link(exit, new);
        }
        self.invalidate_block(old, Cause::Replaced);
    }

    /// Invalidates every block that has a byte on a page of `range`.
    pub fn invalidate(&mut self, range: Range<GuestAddress>, cause: Cause) {
        let mut from = range.start.page();
        while from < range.end
            && let Some((&page, &key)) = self.pages.range(from..range.end).next()
        {
            while let Some(id) = self.page_blocks.pop(key as usize) {
                self.invalidate_block(id, cause);
            }
            from = page + 1;
        }
    }

    /// Invalidates every block, so that every thread soon leaves the cache.
    pub fn invalidate_all(&mut self, cause: Cause) {
        (0..self.blocks.len() as u32).for_each(|index| self.invalidate_block(BlockId(index), cause));
    }

    /// Whether a flush would cost little beside the work that made the dead blocks. A guest that rewrites its code for
    /// ever then keeps the cache small.
    pub fn is_mostly_dead(&self) -> bool {
        const WORTH_FREEING: usize = 1 << 16;
        self.dead_blocks >= WORTH_FREEING && self.dead_blocks >= 7 * (self.blocks.len() - self.dead_blocks)
    }

    /// Frees every block. [`Self::invalidate_all`] comes first, and no thread may be inside.
    pub fn reset(&mut self) {
        self.memory.truncate(Self::FIRST_BLOCK as u32);
        self.reset_probes();
        self.lookup.clear();
        self.blocks.clear();
        self.dead_blocks = 0;
        self.exits.clear();
        self.maps.clear();
        self.relocations.clear();
        self.recent_page = None;
        self.incoming.clear();
        self.doors.clear();
        self.pages.clear();
        self.page_blocks.clear();
        (self.stubs, self.literals, self.stubs_owed) = (0..0, 0..0, 0);
        self.stats.flushes += 1;
        self.record(|_| Event::Flushed);
    }
}
