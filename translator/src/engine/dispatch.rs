//! The dispatch loop: finds or translates the next block, links the exit that asked for it, and enters the cache.

use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

use bumpalo::Bump;

use super::event::Cause;
use super::vcpu::{CHECK_BUDGET, exit};
use super::{Engine, Fetcher, GuestCode, Recovered, Shared, Stop, Translator, Truncated, Vcpu};
use crate::cache::{Action, Cache, Draft, DraftEntry, Entry, EntryKind, ExitId};
use crate::{GuestAddress, HostAddress, Trap};

/// How a thread wants to arrive at its next instruction, and the exit to link if there is one.
#[derive(Clone, Copy)]
struct Arrival {
    kind: EntryKind,
    exit: Option<ExitId>,
}

impl Arrival {
    const fn by(kind: EntryKind) -> Self {
        Self { kind, exit: None }
    }
}

enum NoBlock {
    Fetch(GuestAddress),
    Flushing,
}

impl<M: GuestCode> Translator<M> {
    /// Runs the guest on the calling thread until it needs its host.
    ///
    /// # Safety
    /// `vcpu` must be attached to this translator and bound to this thread. The guest runs in this address space and
    /// can change any of it, and the caller must pass the signals that its faults raise to [`Vcpu::fault`].
    pub unsafe fn run(&self, vcpu: &mut Vcpu) -> Stop {
        let mut arrival = Arrival::by(EntryKind::Jump);
        let mut shared = self.lock().0;
        loop {
            if vcpu.interrupt_flag().load(Ordering::Relaxed) != 0 {
                return Stop::Interrupted;
            }
            let stepping = (vcpu.landmarks.is_stepping)(&vcpu.cpu);
            if stepping {
                arrival = Arrival::by(EntryKind::Step);
            }
            let code = match shared.arrive(vcpu.cpu.pc, arrival) {
                Ok(code) => code,
                Err(NoBlock::Fetch(address)) => return Stop::Fetch(address),
                Err(NoBlock::Flushing) => {
                    arrival.exit = None;
                    if !shared.finish_flush() {
                        drop(shared);
                        std::thread::yield_now();
                        shared = self.lock().0;
                    }
                    continue;
                }
            };
            shared.report_changes();
            if std::mem::replace(&mut vcpu.generation, shared.cache.generation()) != vcpu.generation {
                vcpu.jit.forget_returns();
            }
            vcpu.inside.store(1, Ordering::Relaxed);
            drop(shared);
            // SAFETY: `code` is a block's body, and `inside` keeps it from being freed.
            unsafe { (vcpu.landmarks.enter)(vcpu, code) };
            if vcpu.exit == exit::SYSTEM_CALL {
                vcpu.inside.store(0, Ordering::Release);
                return Stop::Trap(Trap::SystemCall);
            }
            shared = self.lock().0;
            vcpu.inside.store(0, Ordering::Relaxed);
            arrival = match shared.depart(vcpu, stepping) {
                Ok(arrival) => arrival,
                Err(stop) => return stop,
            };
        }
    }
}

impl<M: GuestCode> Shared<M> {
    fn arrive(&mut self, pc: GuestAddress, Arrival { kind, exit }: Arrival) -> Result<HostAddress, NoBlock> {
        if self.flushing {
            return Err(NoBlock::Flushing);
        }
        let entry = match self.cache.lookup(pc, kind).or_else(|| self.open_within(pc, kind)) {
            Some(entry) => entry,
            None => self.translate(pc, kind)?,
        };
        if let Some(exit) = exit {
            self.cache.link(exit, entry);
        }
        Ok(self.cache.address(entry.body()))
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
        Some(self.cache.add_entry(block, &DraftEntry { pc, kind, prologue: body, body, disarm: None }))
    }

    /// Empties the draft, and gives what an engine needs to fill it.
    fn begin(&mut self) -> (&mut dyn Engine, Fetcher<'_>, &Cache, &Bump, &mut Draft) {
        self.arena.reset();
        self.draft.clear();
        self.draft.code.begin(self.cache.origin());
        let (memory, buffer) = (&mut self.memory, &mut self.fetched);
        let fetcher = Fetcher { memory, buffer, precise: self.precise, guest: self.config.guest };
        (&mut *self.engine, fetcher, &self.cache, &self.arena, &mut self.draft)
    }

    fn translate(&mut self, pc: GuestAddress, kind: EntryKind) -> Result<Entry, NoBlock> {
        let started = self.config.time_translation.then(Instant::now);
        let (engine, mut fetcher, cache, arena, draft) = self.begin();
        let source = fetcher.fetch(pc);
        let end = pc + source.bytes.len() as u64;
        engine.translate(source, kind, cache, arena, draft).map_err(|Truncated| NoBlock::Fetch(end))?;
        self.commit(pc, kind, false, started)
    }

    /// Lets the engine replace the block at `pc`.
    fn promote(&mut self, pc: GuestAddress) {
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
            self.allowed_blocks += super::BLOCKS_PER_ALLOWANCE;
        }
        let has_room = blocks < self.allowed_blocks && !self.cache.is_mostly_dead();
        let Some(block) = has_room.then(|| self.cache.commit(&mut self.draft)).flatten() else {
            log::debug!("the code cache is full");
            self.draft.code.finish();
            self.flushing = true;
            self.cache.invalidate_all(Cause::CacheFull);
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
    fn finish_flush(&mut self) -> bool {
        // A thread that comes back from a direct system call sets its flag and then searches the look-up table. This
        // one has emptied the table and now reads the flags, so at least one of the two sees the other.
        fence(Ordering::SeqCst);
        // SAFETY: an attached processor stays in place.
        let empty = self.threads.iter().all(|flag| unsafe { &*flag.0 }.load(Ordering::Acquire) == 0);
        if empty {
            self.cache.reset();
            self.flushing = false;
        }
        empty
    }

    /// Makes the guest's registers exact after its thread left the cache, and decides what comes next.
    fn depart(&mut self, vcpu: &mut Vcpu, stepping: bool) -> Result<Arrival, Stop> {
        self.cache.stats.exits += 1;
        match vcpu.exit {
            exit::NOT_ENTERED => Err(Stop::Interrupted),
            exit::SIGNAL | exit::FAULT => self.depart_by_signal(vcpu, stepping),
            exit::LOOKUP.. if stepping => Err(Stop::Stepped),
            exit::PAUSED => {
                self.promote(vcpu.cpu.pc);
                Ok(Arrival::by(EntryKind::Jump))
            }
            exit::LOOKUP.. => {
                let probed = EntryKind::PROBED.into_iter().find(|&kind| exit::LOOKUP + kind as u32 == vcpu.exit);
                Ok(Arrival::by(probed.unwrap_or(EntryKind::Jump)))
            }
            id => self.depart_by_exit(ExitId(id), vcpu, stepping),
        }
    }

    fn depart_by_signal(&mut self, vcpu: &mut Vcpu, stepping: bool) -> Result<Arrival, Stop> {
        let stopped_at = HostAddress(vcpu.host.pc);
        let Some((id, offset)) = self.cache.block_at(stopped_at) else {
            // An exit stub changes no register, so the thread has as good as taken that exit.
            self.engine.adopt_registers(vcpu);
            return self.depart_by_exit(self.cache.exit_of_stub(stopped_at), vcpu, stepping);
        };
        let recovered = self.engine.recover(self.cache.block(id).pc, self.cache.map(id), offset, vcpu);
        match (vcpu.exit, recovered) {
            (exit::SIGNAL, Recovered::Finished) | (_, Recovered::TrapFlag) if stepping => Err(Stop::Stepped),
            (_, Recovered::Trap(trap)) => Err(Stop::Trap(trap)),
            (exit::SIGNAL, _) => Err(Stop::Interrupted),
            (_, Recovered::Step | Recovered::TrapFlag) => Ok(Arrival::by(EntryKind::Step)),
            _ => Err(Stop::Fault),
        }
    }

    fn depart_by_exit(&mut self, id: ExitId, vcpu: &mut Vcpu, stepping: bool) -> Result<Arrival, Stop> {
        let exit = self.cache.exit(id);
        if !matches!(exit.action, Action::Assist(_)) {
            vcpu.cpu.pc = exit.target;
        }
        match exit.action {
            Action::Link(kind) => {
                self.engine.cancel_transfer(kind, vcpu);
                return Ok(Arrival { kind, exit: Some(id) });
            }
            Action::Trap(trap) => return Err(Stop::Trap(trap)),
            Action::Stale => {
                self.cache.invalidate_block(exit.owner, Cause::CodeChanged);
                self.cache.invalidate(exit.target..exit.target + 1, Cause::CodeChanged);
            }
            Action::Hot => {
                vcpu.check_budget = CHECK_BUDGET;
                if self.memory.stabilize(exit.target.page()) {
                    self.cache.invalidate(exit.target..exit.target + 1, Cause::Stabilized);
                }
            }
            Action::Assist(what) => {
                self.engine.assist(what, exit.target, vcpu);
                if stepping {
                    return Err(Stop::Stepped);
                }
            }
        }
        Ok(Arrival::by(EntryKind::Jump))
    }
}
