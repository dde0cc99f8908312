//! Finds the block for an indirect exit without leaving the interpreter: first in a table indexed by a hash of the
//! target, and then in the cache's look-up table.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

use super::cell::{Cell, Cursor};
use crate::GuestAddress;
use crate::cache::{EntryKind, Layout, lookup};

/// The cell in front of a block's first, which is never run. It holds the block's guest address twice: as its
/// handler, and as its immediate, which invalidation spoils.
#[derive(Clone, Copy)]
pub(super) struct Header(*const Cell);

impl Header {
    pub fn cell(pc: GuestAddress) -> Cell {
        Cell { handler: pc.0 as usize, immediate: pc.0, ..Cell::default() }
    }

    /// The patch that turns probes away from a header at `offset`. No address that probes its slot is the new one.
    pub fn disarm(offset: u32, pc: GuestAddress) -> crate::cache::Patch {
        crate::cache::Patch::new(offset + offset_of!(Cell, immediate) as u32, &[pc.0 as u8 ^ 1])
    }

    /// # Safety
    /// `first` must be the first cell of a block in the cache.
    pub unsafe fn of(first: Cursor) -> Self {
        Self(first.pointer().wrapping_sub(1))
    }

    pub fn pc(self) -> GuestAddress {
        // SAFETY: a header is a cell, and this field never changes.
        GuestAddress(unsafe { (*self.0).handler } as u64)
    }

    /// The `length` guest bytes that a volatile block keeps in front of its header.
    pub fn source(self, length: usize) -> *const u8 {
        self.0.cast::<u8>().wrapping_sub(length)
    }
}

/// The addresses of the cache's tables.
#[derive(Clone, Copy)]
pub(super) struct Directory {
    probes: std::num::NonZero<usize>,
    lookup_root: u64,
    base: u64,
}

impl Directory {
    pub fn new(layout: &Layout) -> Self {
        let probes = (layout.probes[0].0 as usize).try_into().expect("the cache is not at address zero");
        Self { probes, lookup_root: layout.lookup_root, base: layout.base.0 }
    }

    #[inline(always)]
    fn slot(&self, target: u64) -> &AtomicU64 {
        // Only the start of the cache's table is used, so that it stays in the processor's first-level cache.
        const SLOTS: u64 = 2048;
        let index = (target ^ (target / SLOTS)) % SLOTS;
        // SAFETY: the table has more words than that, and lasts as long as the cache.
        unsafe { &*std::ptr::with_exposed_provenance::<AtomicU64>(self.probes.get()).add(index as usize) }
    }

    /// The block for `target`, if it is the last one that was found for its slot.
    #[inline(always)]
    pub fn probe(&self, target: u64) -> Option<Cursor> {
        let header = std::ptr::with_exposed_provenance::<Cell>(self.slot(target).load(Ordering::Acquire) as usize);
        // SAFETY: every slot leads to a header, which stays in place while any thread is in the cache.
        unsafe {
            let claimed = AtomicU64::from_ptr((&raw const (*header).immediate).cast_mut()).load(Ordering::Relaxed);
            (claimed == target).then(|| Cursor::new(header.add(1)))
        }
    }

    /// The block for `target`, if there is one. It takes over its slot.
    pub fn search(&self, target: u64) -> Option<Cursor> {
        // SAFETY: this thread is in the cache.
        let entry = unsafe { lookup::search(self.lookup_root, GuestAddress(target), EntryKind::Jump) }?;
        let body = self.base + u64::from(entry.body());
        self.slot(target).store(body - size_of::<Cell>() as u64, Ordering::Release);
        // SAFETY: an entry leads to a block's first cell.
        Some(unsafe { Cursor::new(std::ptr::with_exposed_provenance(body as usize)) })
    }
}
