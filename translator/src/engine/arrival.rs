//! Before a thread enters the cache: finds, restores or translates its next block, and flushes the cache if that is full.

use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

use bumpalo::Bump;

use super::event::Cause;
use super::{Engine, Fetcher, GuestCode, Shared, Source, Truncated};
use crate::cache::{Cache, Draft, DraftEntry, Entry, EntryKind, ExitId};
use crate::{GuestAddress, HostAddress};

/// How a thread wants to arrive at its next instruction, and the exit to link if there is one.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub kind: EntryKind,
    pub exit: Option<ExitId>,
    /// The code to go on at, in the block that the thread has just left.
    pub resume: Option<HostAddress>,
}

impl Arrival {
    pub const fn by(kind: EntryKind) -> Self {
        Self { kind, exit: None, resume: None }
    }
}

pub(super) enum NoBlock {
    Fetch(GuestAddress),
    Flushing,
}

impl<M: GuestCode> Shared<M> {
    pub(super) fn arrive(
        &mut self,
        pc: GuestAddress,
        Arrival { kind, exit, resume }: Arrival,
    ) -> Result<HostAddress, NoBlock> {
        if self.flushing {
            return Err(NoBlock::Flushing);
        }
        if let Some(code) = resume {
            return Ok(code);
        }
        let known = self.cache.lookup(pc, kind).or_else(|| self.restore(pc, kind));
        let entry = match known.or_else(|| self.open_within(pc, kind)) {
            Some(entry) => entry,
            None => self.translate(pc, kind)?,
        };
        if let Some(exit) = exit {
            self.cache.link(exit, entry);
        }
        Ok(self.cache.address(entry.body()))
    }

    /// Takes in what earlier runs have translated of the page of `pc`.
    fn restore(&mut self, pc: GuestAddress, kind: EntryKind) -> Option<Entry> {
        let started = self.config.time_translation.then(Instant::now);
        let restored = self.with_shelves(|shelves, context| shelves.restore(pc, context))?;
        self.cache.stats.translating += started.map(|started| started.elapsed()).unwrap_or_default();
        restored.and_then(|()| self.cache.lookup(pc, kind))
    }

    /// Notes that the draft is about to be committed, and returns whether it can be saved.
    fn note_draft(&mut self) -> bool {
        let Self { memory, draft, shelves: Some(shelves), .. } = self else { return false };
        let image = memory.image_at(draft.guest.start).filter(|image| draft.moves_with(&image.range));
        image.is_some_and(|image| shelves.note(&image, (draft.guest.start, draft.code.offset()), draft.pages(), memory))
    }

    /// Opens an entry in the middle of a block that already has the instruction at `pc`.
    fn open_within(&mut self, pc: GuestAddress, kind: EntryKind) -> Option<Entry> {
        // The other engines optimize across instructions, so the search would be in vain.
        if kind != EntryKind::Jump || self.config.engine != super::EngineKind::Mirror {
            return None;
        }
        let (block, body) = self.cache.blocks_over(pc).find_map(|id| {
            let guest_offset = (pc - self.cache.block(id).pc) as u32;
            Some((id, self.engine.entry_within(self.cache.map(id), guest_offset)?))
        })?;
        let start = self.cache.block(block).pc;
        if let (Some(shelves), Some(image)) = (&mut self.shelves, self.memory.image_at(start)) {
            shelves.note(&image, (start, size_of::<DraftEntry>() as u32), std::iter::empty(), &mut self.memory);
        }
        Some(self.cache.add_entry(block, &DraftEntry { pc, kind, prologue: body, body, disarm: None }))
    }

    /// Empties the draft, and gives what an engine needs to fill it.
    fn begin(&mut self) -> (&mut dyn Engine, Fetcher<'_>, &Cache, &Bump, &mut Draft) {
        self.arena.reset();
        self.draft.clear();
        self.draft.code.begin(self.cache.origin());
        let (memory, buffer) = (&mut self.memory, &mut self.fetched);
        let fetcher = Fetcher {
            memory,
            buffer,
            precise: self.precise,
            is_stored: self.shelves.is_some(),
            guest: self.config.guest,
        };
        (&mut *self.engine, fetcher, &self.cache, &self.arena, &mut self.draft)
    }

    fn translate(&mut self, pc: GuestAddress, kind: EntryKind) -> Result<Entry, NoBlock> {
        let started = self.config.time_translation.then(Instant::now);
        let (engine, mut fetcher, cache, arena, draft) = self.begin();
        let source = Source { is_step: kind == EntryKind::Step, ..fetcher.fetch(pc) };
        let (end, is_fleeting) = (pc + source.bytes.len() as u64, source.is_step && source.volatile);
        engine.translate(source, kind, cache, arena, draft).map_err(|Truncated| NoBlock::Fetch(end))?;
        let entry = self.commit(pc, kind, false, started)?;
        if let Some(old) = self.draft.replaces {
            self.cache.invalidate_block(old, Cause::Replaced);
        }
        // A step need not compare its bytes if it runs only once.
        if is_fleeting {
            self.cache.invalidate_block(entry.block(), Cause::CodeChanged);
        }
        Ok(entry)
    }

    /// Lets the engine replace the block at `pc`.
    pub(super) fn promote(&mut self, pc: GuestAddress) {
        let Some(old) = self.cache.lookup(pc, EntryKind::Jump).map(Entry::block) else { return };
        let started = self.config.time_translation.then(Instant::now);
        let (engine, mut fetcher, cache, _, draft) = self.begin();
        if !engine.promote(old, &mut fetcher, cache, draft) {
            return;
        }
        if let Ok(entry) = self.commit(pc, EntryKind::Jump, true, started) {
            self.cache.replace(old, entry);
        }
    }

    fn commit(
        &mut self,
        pc: GuestAddress,
        kind: EntryKind,
        is_region: bool,
        started: Option<Instant>,
    ) -> Result<Entry, NoBlock> {
        let blocks = self.cache.next_block().index();
        if blocks >= self.allowed_blocks && self.memory.has_room() {
            self.allowed_blocks = blocks + super::BLOCKS_PER_ALLOWANCE;
        }
        let has_room = blocks < self.allowed_blocks && !self.cache.is_mostly_dead();
        let is_portable = self.note_draft();
        let Some(block) = has_room.then(|| self.cache.commit(&mut self.draft, is_portable)).flatten() else {
            log::debug!("the code cache is full");
            // Whole pages would fill it again with more than the guest needs.
            self.shelves = None;
            self.draft.code.finish();
            self.flushing = true;
            self.epoch.fetch_add(1, Ordering::SeqCst);
            self.cache.invalidate_all(Cause::CacheFull);
            if self.is_confined && self.threads.len() > 1 {
                fence_every_thread();
            }
            return Err(NoBlock::Flushing);
        };
        if let Some(started) = started {
            self.cache.stats.translating += started.elapsed();
        }
        if self.config.report_blocks {
            self.report_translation(block, kind, is_region);
        }
        Ok(self.cache.lookup(pc, kind).expect("an engine opens the entry that it was asked for"))
    }

    /// Resets the cache if every thread has left it.
    pub(super) fn finish_flush(&mut self) -> bool {
        // A thread that comes back from a direct system call sets its flag and then searches the look-up table. This
        // one has emptied the table and now reads the flags, so at least one of the two sees the other.
        fence(Ordering::SeqCst);
        // SAFETY: an attached processor stays in place.
        let empty = self.threads.iter().all(|flag| unsafe { &*flag.0 }.load(Ordering::Acquire) == 0);
        if empty {
            self.cache.reset();
            self.flushing = false;
            self.epoch.fetch_add(1, Ordering::SeqCst);
        }
        empty
    }
}

/// Has every other thread of the process pass a fence. A flush is so rare that this is far cheaper than a fence in each
/// call between host and guest.
fn fence_every_thread() {
    // SAFETY: these commands only order memory.
    let ask = |command: i32| unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) } == 0;
    if !(ask(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) && ask(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
        // A store leaves its processor within microseconds, and at the latest at the next interrupt.
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}
