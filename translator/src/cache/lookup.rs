//! The table from a guest address to its host code. Generated code searches it without a lock.

use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

use super::memory::Offset;
use super::{BlockId, EntryKind};
use crate::GuestAddress;
use crate::collections::hash;

/// A way into a block, packed into one word so that it changes atomically.
///
/// From the bottom: 32 bits of code offset, 3 of kind, 7 of distance back to the prologue and 22 of block id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Entry(u64);

impl Entry {
    pub const KIND_SHIFT: u32 = 32;
    pub const KIND_MASK: u32 = 7;
    pub const PROLOGUE_SHIFT: u32 = 35;
    pub const PROLOGUE_MASK: u32 = 127;
    const BLOCK_SHIFT: u32 = 42;
    pub const MAX_BLOCKS: usize = 1 << (64 - Self::BLOCK_SHIFT);

    pub fn new(block: BlockId, kind: EntryKind, prologue: Offset, body: Offset) -> Self {
        assert!(body - prologue <= Self::PROLOGUE_MASK);
        Self(
            u64::from(body)
                | (kind as u64) << Self::KIND_SHIFT
                | u64::from(body - prologue) << Self::PROLOGUE_SHIFT
                | u64::from(block.0) << Self::BLOCK_SHIFT,
        )
    }

    /// Where the guest's instructions start, with every register in place.
    pub fn body(self) -> Offset {
        self.0 as Offset
    }

    /// Where code that arrives by this entry's kind of transfer starts.
    pub fn prologue(self) -> Offset {
        self.body() - ((self.0 >> Self::PROLOGUE_SHIFT) as u32 & Self::PROLOGUE_MASK)
    }

    pub fn block(self) -> BlockId {
        BlockId((self.0 >> Self::BLOCK_SHIFT) as u32)
    }

    fn kind_bits(self) -> u32 {
        (self.0 >> Self::KIND_SHIFT) as u32 & Self::KIND_MASK
    }

    /// The slot of an entry that was removed keeps its address and kind, with no code.
    fn removed(self) -> Self {
        Self(self.0 & u64::from(Self::KIND_MASK) << Self::KIND_SHIFT | 1 << Self::PROLOGUE_SHIFT)
    }
}

/// A pair of guest address and [`Entry`]. An entry of zero marks a slot that was never used.
type Slot = [AtomicU64; 2];

const FIRST_SLOTS: usize = 1 << 12;

/// Open addressing with linear probing. One writer changes it, under the translator's lock.
pub(crate) struct Lookup {
    /// Slot 0 holds the index mask, so that a reader gets size and contents from one pointer.
    slots: Box<[Slot]>,
    used: usize,
    published: Box<AtomicPtr<Slot>>,
    /// Outgrown tables, which a thread in the cache may still be reading.
    retired: Vec<Box<[Slot]>>,
}

impl Lookup {
    pub fn new() -> Self {
        let slots = Self::allocate(FIRST_SLOTS);
        let published = Box::new(AtomicPtr::new(slots.as_ptr().cast_mut()));
        Self { slots, used: 0, published, retired: Vec::new() }
    }

    fn allocate(count: usize) -> Box<[Slot]> {
        let slots: Box<[Slot]> = std::iter::repeat_with(Slot::default).take(count + 1).collect();
        slots[0][0].store(count as u64 - 1, Ordering::Relaxed);
        slots
    }

    /// The address of the word that points at the current table.
    pub fn root(&self) -> u64 {
        self.published.as_ptr() as u64
    }

    /// The slot that holds this address and kind, or the free one where they belong.
    fn slot(slots: &[Slot], pc: u64, kind_bits: u32) -> (&Slot, Entry) {
        let mask = slots.len() - 2;
        let mut index = hash(pc) as usize;
        loop {
            let slot = &slots[(index & mask) + 1];
            let entry = Entry(slot[1].load(Ordering::Acquire));
            if entry.0 == 0 || slot[0].load(Ordering::Relaxed) == pc && entry.kind_bits() == kind_bits {
                return (slot, entry);
            }
            index = index.wrapping_add(1);
        }
    }

    /// Returns whether the slot was free. A reader loads the entry before the address, so it is stored last.
    fn store(slots: &[Slot], pc: u64, entry: Entry) -> bool {
        let (slot, old) = Self::slot(slots, pc, entry.kind_bits());
        slot[0].store(pc, Ordering::Relaxed);
        slot[1].store(entry.0, Ordering::Release);
        old.0 == 0
    }

    pub fn get(&self, pc: GuestAddress, kind: EntryKind) -> Option<Entry> {
        Some(Self::slot(&self.slots, pc.0, kind as u32).1).filter(|entry| entry.body() != 0)
    }

    /// Starts to load the slot that `pc` hashes to, so that many misses of the processor's cache can overlap.
    pub fn prefetch(&self, pc: GuestAddress) {
        crate::host::x64::prefetch(&self.slots[(hash(pc.0) as usize & (self.slots.len() - 2)) + 1]);
    }

    pub fn insert(&mut self, pc: GuestAddress, entry: Entry) {
        self.used += usize::from(Self::store(&self.slots, pc.0, entry));
        let count = self.slots.len() - 1;
        if self.used * 8 > count * 5 {
            // A table that is outgrown stays, and a small one soon is.
            self.rebuild(if count < 1 << 16 { count * 4 } else { count * 2 });
        }
    }

    fn rebuild(&mut self, count: usize) {
        let slots = Self::allocate(count);
        self.used = 0;
        for slot in &self.slots[1..] {
            let entry = Entry(slot[1].load(Ordering::Relaxed));
            if entry.body() != 0 {
                self.used += usize::from(Self::store(&slots, slot[0].load(Ordering::Relaxed), entry));
            }
        }
        self.published.store(slots.as_ptr().cast_mut(), Ordering::SeqCst);
        self.retired.push(std::mem::replace(&mut self.slots, slots));
    }

    /// Removes the entry for `pc` and `kind`, if it leads into `block`.
    pub fn remove(&mut self, pc: GuestAddress, kind: EntryKind, block: BlockId) {
        let (slot, entry) = Self::slot(&self.slots, pc.0, kind as u32);
        if entry.body() != 0 && entry.block() == block {
            slot[1].store(entry.removed().0, Ordering::Release);
        }
    }

    /// Forgets everything. No thread may be in the cache, though one may be about to search the current table.
    pub fn clear(&mut self) {
        self.slots[1..].iter().for_each(|slot| slot[1].store(0, Ordering::Relaxed));
        self.used = 0;
        self.retired.clear();
    }
}

/// Searches the table without the lock, as generated code does. `root` is [`Lookup::root`].
///
/// # Safety
/// The calling thread must be in the cache, which keeps outgrown tables from being freed.
pub(crate) unsafe fn search(root: u64, pc: GuestAddress, kind: EntryKind) -> Option<Entry> {
    // SAFETY: the root points at a table whose first slot gives its size.
    let slots = unsafe {
        let first = (*std::ptr::with_exposed_provenance::<AtomicPtr<Slot>>(root as usize)).load(Ordering::Acquire);
        std::slice::from_raw_parts(first, (*first)[0].load(Ordering::Relaxed) as usize + 2)
    };
    Some(Lookup::slot(slots, pc.0, kind as u32).1).filter(|entry| entry.body() != 0)
}
