//! The list of basic blocks that a thread has started, which `mirror`'s code writes without leaving the cache.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::GuestAddress;

/// The entries end at a multiple of this, so code tells that the log is full from the low half of one word.
const SPAN: u64 = 1 << 16;
/// An entry holds an address below this bit. Above it, code notes ahead that the entry is reached by no branch.
pub(crate) const SEQUENCE_SHIFT: u32 = 48;

/// A thread's log. Only that thread adds to it, and any other may read it.
#[derive(Default)]
#[repr(C)]
pub struct BlockLog {
    /// The address of the next entry.
    next: AtomicU64,
    /// The address of the first that has not been read.
    unread: AtomicU64,
    room: Box<[AtomicU64]>,
}

impl BlockLog {
    /// An empty log with room for some thousand blocks. The default one has none, and no code may write to it.
    pub fn new() -> Self {
        let log = Self { room: (0..SPAN / 4 + 1).map(|_| AtomicU64::new(0)).collect(), ..Self::default() };
        log.restart();
        log
    }

    fn restart(&self) {
        let first = (self.room.as_ptr().expose_provenance() as u64).next_multiple_of(SPAN) + 8;
        self.next.store(first, Relaxed);
        self.unread.store(first, Relaxed);
    }

    fn entry(&self, address: u64) -> &AtomicU64 {
        &self.room[(address - self.room.as_ptr().addr() as u64) as usize / 8]
    }

    /// Adds a block, for an engine that calls an observer instead. Says whether there is room for another.
    pub fn push(&self, block: GuestAddress) -> bool {
        let next = self.next.load(Relaxed);
        self.entry(next).store(block.0, Relaxed);
        self.next.store(next + 8, Release);
        !(next + 8).is_multiple_of(SPAN)
    }

    /// Takes the blocks that have not been read. Two threads must not do this, or [`Self::empty`], at once.
    pub fn read(&self) -> impl Iterator<Item = GuestAddress> {
        let end = self.next.load(Acquire);
        let entries = (self.unread.swap(end, Relaxed)..end).step_by(8).map(|address| self.entry(address));
        entries.filter_map(|entry| {
            let word = entry.load(Relaxed);
            entry.store(0, Relaxed);
            (word >> SEQUENCE_SHIFT == 0).then_some(GuestAddress(word))
        })
    }

    /// Makes room again after a [read](Self::read), on the log's own thread. If the guest `goes_straight_on`, it keeps
    /// what code has noted about the next entry.
    pub fn empty(&self, goes_straight_on: bool) {
        let noted = self.entry(self.next.load(Relaxed)).swap(0, Relaxed);
        self.restart();
        self.entry(self.next.load(Relaxed)).store(if goes_straight_on { noted } else { 0 }, Relaxed);
    }
}
