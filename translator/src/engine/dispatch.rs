//! The dispatch loop: finds or translates the next block, links the exit that asked for it, and enters the cache.

use std::ptr::NonNull;
use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

use bumpalo::Bump;

use super::event::Cause;
use super::vcpu::{CHECK_BUDGET, exit};
use super::{Engine, Fetcher, GuestCode, Recovered, Shared, Source, Stop, Translator, Truncated, Vcpu};
use crate::cache::{Action, Cache, Draft, DraftEntry, Entry, EntryKind, ExitId, lookup};
use crate::instrument::call_out::announce;
use crate::instrument::tally::{self, Progress, RUN};
use crate::instrument::{APPROACH, Observer, Probes};
use crate::{GuestAddress, HostAddress, Trap};

/// How a thread wants to arrive at its next instruction, and the exit to link if there is one.
#[derive(Clone, Copy)]
struct Arrival {
    kind: EntryKind,
    exit: Option<ExitId>,
    /// The code to go on at, in the block that the thread has just left.
    resume: Option<HostAddress>,
}

impl Arrival {
    const fn by(kind: EntryKind) -> Self {
        Self { kind, exit: None, resume: None }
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
        // SAFETY: the caller's promises are the same.
        unsafe { self.run_observed(vcpu, &mut ()) }
    }

    /// As [`Self::run`], for a guest whose probes call `observer`.
    ///
    /// # Safety
    /// As for `run`. If the translator is confined, `vcpu` need not be bound and must be a sandbox's, and the guest
    /// reaches only what that sandbox and `observer` allow.
    #[inline]
    pub unsafe fn run_observed(&self, vcpu: &mut Vcpu, observer: &mut dyn Observer) -> Stop {
        // SAFETY: the caller's promises are the same.
        watch(vcpu, observer, |vcpu| unsafe { self.resume(vcpu) })
    }

    /// As [`Self::run_observed`], for one instruction or one part of a repeated one.
    ///
    /// # Safety
    /// As for `run_observed`.
    pub unsafe fn step(&self, vcpu: &mut Vcpu, observer: &mut dyn Observer) -> Stop {
        // SAFETY: the caller's promises are the same.
        watch(vcpu, observer, |vcpu| unsafe { self.dispatch(vcpu, true, false) })
    }

    /// Enters code that is there already without the lock, which threads that stop often would fight over.
    #[inline]
    unsafe fn resume(&self, vcpu: &mut Vcpu) -> Stop {
        let is_plain = vcpu.announced.is_none()
            && vcpu.interrupt_flag().load(Ordering::Relaxed) == 0
            && !vcpu.traps_each_instruction();
        // SAFETY: the thread is inside when it searches.
        let entry = (is_plain && vcpu.go_inside())
            .then(|| unsafe { lookup::search(self.layout.lookup_root, vcpu.cpu.pc, EntryKind::Jump) });
        let has_entered = match entry.flatten() {
            // SAFETY: this is a block's body, and the thread is inside.
            Some(entry) => match unsafe { enter(vcpu, self.layout.base + entry.body().into(), false) } {
                Some(stop) => return stop,
                None => true,
            },
            None => false,
        };
        // SAFETY: the caller's promises are those of `run`.
        unsafe { self.dispatch(vcpu, false, has_entered) }
    }

    /// The dispatch loop, for a thread that `has_left` the cache just now or is yet to enter it.
    #[inline(never)]
    unsafe fn dispatch(&self, vcpu: &mut Vcpu, is_single: bool, mut has_left: bool) -> Stop {
        let (mut arrival, mut stepping, mut is_step) = (Arrival::by(EntryKind::Jump), false, false);
        loop {
            let mut shared = self.lock().0;
            vcpu.inside.store(0, Ordering::Relaxed);
            if std::mem::take(&mut has_left) {
                arrival = match shared.depart(vcpu, is_step) {
                    Ok(arrival) => arrival,
                    Err(Stop::Stepped) if !stepping => Arrival::by(EntryKind::Jump),
                    Err(stop) => return stop,
                };
            }
            if vcpu.interrupt_flag().load(Ordering::Relaxed) != 0 {
                return Stop::Interrupted;
            }
            let (pc, is_announced) = (vcpu.cpu.pc, vcpu.announced == Some(vcpu.cpu.pc));
            stepping = is_single || vcpu.traps_each_instruction();
            // Mirrored code never calls the observer itself.
            let is_mirrored = shared.config.engine == super::EngineKind::Mirror;
            is_step = stepping || is_announced || is_mirrored && shared.memory.probes(pc).any(Probes::CALLS);
            if is_step {
                arrival = Arrival::by(EntryKind::Step);
                let probes = shared.memory.probes(pc);
                if probes.any(Probes::FUNCTION) || probes.any(Probes::CALLS) && !is_announced {
                    drop(shared);
                    match call_for_step(vcpu, probes) {
                        Some(Stop::Stepped) if !stepping => arrival = Arrival::by(EntryKind::Jump),
                        Some(stop) => return stop,
                        None => {}
                    }
                    continue;
                }
                vcpu.cpu.ints[APPROACH] = 0;
            }
            let code = match shared.arrive(pc, arrival) {
                Ok(code) => code,
                Err(NoBlock::Fetch(address)) => return Stop::Fetch(address),
                Err(NoBlock::Flushing) => {
                    arrival = Arrival::by(arrival.kind);
                    if !shared.finish_flush() {
                        drop(shared);
                        std::thread::yield_now();
                    }
                    continue;
                }
            };
            shared.report_changes();
            if std::mem::replace(&mut vcpu.generation, shared.epoch.load(Ordering::Relaxed)) != vcpu.generation {
                vcpu.jit.forget_returns();
            }
            vcpu.announced = None;
            vcpu.inside.store(1, Ordering::Relaxed);
            drop(shared);
            // SAFETY: `code` is a block's body, and `inside` keeps it from being freed.
            if let Some(stop) = unsafe { enter(vcpu, code, is_step) } {
                return stop;
            }
            has_left = true;
        }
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

/// Makes `observer` the one that `vcpu` calls during `run`.
#[inline(always)]
fn watch(vcpu: &mut Vcpu, observer: &mut dyn Observer, run: impl FnOnce(&mut Vcpu) -> Stop) -> Stop {
    // SAFETY: this changes only the lifetime, and the pointer is gone before the borrow ends.
    let observer = unsafe { std::mem::transmute::<NonNull<dyn Observer + '_>, NonNull<dyn Observer>>(observer.into()) };
    let outer = (vcpu.watcher.0.replace(observer), vcpu.host_stack, vcpu.is_in_step);
    let stop = run(vcpu);
    (vcpu.watcher.0, vcpu.host_stack, vcpu.is_in_step) = outer;
    stop
}

/// Calls the observer for a single step, whose code does not. It gives `None` if the instruction is now to run.
fn call_for_step(vcpu: &mut Vcpu, probes: Probes) -> Option<Stop> {
    // SAFETY: `watch` has set the observer, and nothing else is using it.
    let observer = unsafe { vcpu.watcher.0?.as_mut() };
    if probes.any(Probes::FUNCTION) {
        vcpu.announced = None;
        return Some(if observer.function(vcpu) { Stop::Stepped } else { Stop::Observed });
    }
    if !announce(vcpu, observer) {
        return Some(Stop::Observed);
    }
    vcpu.announced = Some(vcpu.cpu.pc);
    None
}

/// Runs cached code, and gives the stop if that needs nothing of the cache.
///
/// # Safety
/// `code` must be a block's body, and the thread must be inside.
#[inline(always)]
unsafe fn enter(vcpu: &mut Vcpu, code: HostAddress, is_step: bool) -> Option<Stop> {
    vcpu.is_in_step = is_step;
    // SAFETY: the caller vouches for `code`.
    unsafe { (vcpu.landmarks.enter)(vcpu, code) };
    let stop = match vcpu.exit {
        exit::SYSTEM_CALL => Stop::Trap(Trap::SystemCall),
        exit::OBSERVED => Stop::Observed,
        _ => return None,
    };
    vcpu.inside.store(0, Ordering::Release);
    Some(stop)
}

impl<M: GuestCode> Shared<M> {
    fn arrive(&mut self, pc: GuestAddress, Arrival { kind, exit, resume }: Arrival) -> Result<HostAddress, NoBlock> {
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
    fn finish_flush(&mut self) -> bool {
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

    /// Tells the owner of a run that has a tally, if a thread has stopped in one.
    fn settle_run(&mut self, vcpu: &mut Vcpu) {
        if let Some(Progress { slot, is_counted }) = Progress::unpack(std::mem::take(&mut vcpu.cpu.ints[RUN])) {
            self.memory.cut_short(slot, vcpu.cpu.pc, is_counted);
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
        self.settle_run(vcpu);
        match (vcpu.exit, recovered) {
            (exit::SIGNAL, Recovered::Finished) | (_, Recovered::TrapFlag) if stepping => Err(Stop::Stepped),
            (_, Recovered::Raised(stop)) => Err(stop),
            (exit::SIGNAL, _) => Err(Stop::Interrupted),
            (_, Recovered::Step | Recovered::TrapFlag) => Ok(Arrival::by(EntryKind::Step)),
            _ => Err(Stop::Fault),
        }
    }

    fn depart_by_exit(&mut self, id: ExitId, vcpu: &mut Vcpu, stepping: bool) -> Result<Arrival, Stop> {
        let exit = self.cache.exit(id);
        match exit.action {
            Action::Assist(_) => {}
            Action::Bind(offset) => vcpu.cpu.pc = self.cache.block(exit.owner).pc + offset.into(),
            _ => vcpu.cpu.pc = exit.target,
        }
        if matches!(exit.action, Action::Trap(_) | Action::Stale | Action::Bind(_)) {
            let placed = self.engine.progress_at(self.cache.site(id));
            // Bytecode finds that it is stale before it begins a run.
            if placed.is_some() || exit.action == Action::Stale {
                vcpu.cpu.ints[RUN] = placed.map_or(0, Progress::pack);
            }
            self.settle_run(vcpu);
        }
        match exit.action {
            Action::Link(kind) => {
                self.engine.cancel_transfer(kind, vcpu);
                return Ok(Arrival { exit: Some(id), ..Arrival::by(kind) });
            }
            Action::Trap(trap) => return Err(Stop::Trap(trap)),
            Action::LogFull => return Err(Stop::Observed),
            Action::Mark => {
                if let Some(Progress { slot, .. }) = self.engine.progress_at(self.cache.site(id)) {
                    let place = std::ptr::from_mut(vcpu).expose_provenance() + tally::offset(slot) as usize;
                    // SAFETY: an owner that gives out tallies keeps them behind each processor.
                    unsafe { *std::ptr::with_exposed_provenance_mut::<u8>(place) = 1 };
                }
                return Ok(Arrival { resume: Some(self.cache.erase(id)), ..Arrival::by(EntryKind::Jump) });
            }
            Action::Stale => {
                self.cache.invalidate_block(exit.owner, Cause::CodeChanged);
                self.cache.invalidate(exit.target..exit.target + 1, Cause::CodeChanged);
            }
            Action::Bind(_) => match self.memory.constant_pointer(exit.target) {
                Some(target) if self.cache.is_live(exit.owner) => {
                    return Ok(Arrival { resume: Some(self.cache.bind(id, target)), ..Arrival::by(EntryKind::Jump) });
                }
                _ => self.cache.invalidate_block(exit.owner, Cause::CodeChanged),
            },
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
