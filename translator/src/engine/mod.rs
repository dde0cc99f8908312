//! What every engine shares: the translator that owns the cache, the dispatch loop, and their interfaces to an
//! engine on one side and to the guest's memory on the other.

mod dispatch;
pub mod event;
mod front;
mod masked;
mod report;
pub mod store;
pub(crate) mod vcpu;

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bumpalo::Bump;
pub(crate) use front::FrontEnd;
pub(crate) use report::Span;
pub use report::Stats;
use smallvec::SmallVec;
pub use vcpu::Vcpu;

use self::event::{Cause, Event, Route};
use self::store::{Context, Image, Shelves, Store};
use crate::bytecode::{Block, Placement};
use crate::cache::{BlockId, Cache, Draft, EntryKind, Layout, Medium};
use crate::guest::Guest;
use crate::guest::x86::model::{Missing, Model};
use crate::instrument::Probes;
use crate::instrument::tally::Progress;
use crate::interp::{self, Dispatch, Interp};
use crate::jit::{Jit, Tiering};
use crate::mirror::Mirror;
use crate::opt::Passes;
use crate::{GuestAddress, HostAddress, Trap};

/// The guest's memory, as far as translation needs it.
pub trait GuestCode {
    /// Copies executable bytes from `address` on into `buffer`: all that are executable up to the end of the
    /// page and one instruction beyond, or more.
    ///
    /// Unless the result says that they are volatile, the owner must call [`Locked::invalidate`] before they change.
    fn fetch(&mut self, address: GuestAddress, buffer: &mut [u8]) -> Fetched;

    /// The aligned pointer at `address`, if the owner will call [`Locked::invalidate`] on its page before it changes.
    fn constant_pointer(&self, _address: GuestAddress) -> Option<GuestAddress> {
        None
    }

    /// The image that `address` is in, if any. Only the translations of those are [stored](Locked::use_store).
    fn image_at(&self, _address: GuestAddress) -> Option<Image> {
        None
    }

    /// The variant of the instruction set that the code at `address` is for, if that is not [`Config::guest`].
    fn guest_at(&self, _address: GuestAddress) -> Option<&'static dyn Guest> {
        None
    }

    /// What to add to the instruction at `pc`. The owner must invalidate `pc` and the byte before it if this changes.
    fn probes(&self, _pc: GuestAddress) -> Probes {
        Probes::NONE
    }

    /// The slot that counts a run of instructions, under [`Probes::COUNT`] or [`Probes::MARK`], if it is to have one.
    /// `boundaries` are the address of each, and the end of the last. Every processor must have
    /// [room for the slots](crate::instrument::tally) behind it.
    fn tally(&self, _boundaries: &[GuestAddress]) -> Option<u32> {
        None
    }

    /// Is told that a thread has stopped at `pc` since it began the run of `slot`. If that is one of the run's
    /// instructions, only those before it have run, even if the run `is_counted` in its tally.
    fn cut_short(&mut self, _slot: u32, _pc: GuestAddress, _is_counted: bool) {}

    /// Is told which of the fetched bytes a bytecode engine has used.
    fn lifted(&self, _bytes: Range<GuestAddress>) {}

    /// Says that volatile code on `page` runs often. Returns whether it is no longer volatile.
    fn stabilize(&mut self, page: GuestAddress) -> bool;

    /// Whether there is memory for the cache's tables to grow. If not, the cache is flushed at the size that it has.
    fn has_room(&mut self) -> bool {
        true
    }

    /// Is told of each translation and of what becomes of it, if [`Config::report_blocks`] is set.
    fn observe(&mut self, _event: Event<'_>) {}
}

/// The result of [`GuestCode::fetch`].
#[derive(Clone, Copy, Debug)]
pub struct Fetched {
    /// How many bytes were copied.
    pub length: usize,
    /// Whether they can change unannounced, so that their translation must compare them before it runs.
    pub volatile: bool,
}

/// Why [`Translator::run`] returned. The guest's registers are exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// An instruction needs the host.
    Trap(Trap),
    /// [`Vcpu::interrupt`] was called.
    Interrupted,
    /// An instruction caused the signal that was passed to [`Vcpu::fault`].
    Fault,
    /// The next instruction needs the byte at this address, which is not executable.
    Fetch(GuestAddress),
    /// One instruction ran, and the guest or [`Translator::step`] has asked for a stop after it.
    Stepped,
    /// The [`Observer`](crate::instrument::Observer) ended the run.
    Observed,
    /// The next instruction must run as a single step: its basic block needs more fuel than is left, or it has an access
    /// that a sandbox's fast paths refused.
    Guard,
}

/// Which engine runs the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineKind {
    /// Copies x86-64 instructions to an x86-64 host.
    Mirror,
    /// Lifts to bytecode and interprets that, with no executable memory.
    Interp(Dispatch),
    /// Lifts to bytecode and compiles that.
    Jit(Tiering),
}

impl EngineKind {
    /// As much of an x86 model as this engine offers on this host, unless that leaves out something essential.
    pub fn offer(self, model: Model) -> Result<Model, Missing> {
        match self {
            Self::Mirror => model.within(crate::host::x64::cpuid::usable),
            _ => model.within(|leaf, subleaf| Model::LIFTED.cpuid(leaf, subleaf)),
        }
    }
}

/// One byte for each value of the low sixteen bits of a system call's number. While it is nonzero, an engine may make
/// that call itself, with the guest's registers as they are.
pub type DirectCalls = [AtomicU8; 1 << 16];

/// How to set up a [`Translator`].
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The engine.
    pub engine: EngineKind,
    /// The instruction set, for an engine that lifts it.
    pub guest: &'static dyn Guest,
    /// The passes that such an engine may run.
    pub passes: Passes,
    /// The room for translated code, in bytes, within [`Config::CACHE_SIZES`].
    pub cache_size: u32,
    /// Whether to call [`GuestCode::observe`].
    pub report_blocks: bool,
    /// Whether to measure [`Stats::translating`].
    pub time_translation: bool,
    /// The system calls that need not stop the guest.
    pub direct_calls: &'static DirectCalls,
}

impl Config {
    /// The least holds the largest block, and the most keeps every branch within 32 bits.
    pub const CACHE_SIZES: std::ops::RangeInclusive<u32> = 64 << 10..=1 << 30;
}

/// The bytes that a block is translated from.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub pc: GuestAddress,
    pub bytes: &'a [u8],
    pub volatile: bool,
    /// Whether the flags must be exact at a fault.
    pub precise: bool,
    /// Whether it is for a single step.
    pub is_step: bool,
    pub placement: Placement,
    pub guest: &'static dyn Guest,
    pub memory: &'a dyn GuestCode,
}

/// Gets the bytes at any address.
pub(crate) struct Fetcher<'a> {
    memory: &'a mut dyn GuestCode,
    buffer: &'a mut [u8],
    precise: bool,
    /// Whether translations are being stored.
    is_stored: bool,
    guest: &'static dyn Guest,
}

impl Fetcher<'_> {
    pub fn memory(&self) -> &dyn GuestCode {
        self.memory
    }

    pub fn fetch(&mut self, pc: GuestAddress) -> Source<'_> {
        let Fetched { length, volatile } = self.memory.fetch(pc, self.buffer);
        let image = self.is_stored.then(|| self.memory.image_at(pc)).flatten();
        Source {
            placement: image.map_or(Placement::Fixed, |image| image.placement()),
            pc,
            bytes: &self.buffer[..length],
            volatile,
            precise: self.precise,
            is_step: false,
            guest: self.memory.guest_at(pc).unwrap_or(self.guest),
            memory: self.memory,
        }
    }
}

/// The first instruction does not fit in [`Source::bytes`].
pub(crate) struct Truncated;

/// A way of turning guest code into something that the host runs.
pub(crate) trait Engine: Send {
    /// Drafts a block for the cache's origin, with an entry of `kind` at its first instruction.
    fn translate(
        &mut self,
        source: Source<'_>,
        kind: EntryKind,
        cache: &Cache,
        arena: &Bump,
        draft: &mut Draft,
    ) -> Result<(), Truncated>;

    /// Drafts a better translation to take the place of `block`, if that has become hot.
    fn promote(&mut self, _block: BlockId, _fetcher: &mut Fetcher<'_>, _cache: &Cache, _draft: &mut Draft) -> bool {
        false
    }

    /// Is told of a block that an earlier run translated, before that can run.
    fn adopt_block(&self, _block: BlockId, _cache: &Cache) {}

    /// The code offset at which a jump can enter a block to run the instruction `guest_offset` bytes into it.
    fn entry_within(&self, _map: &[u32], _guest_offset: u32) -> Option<u32> {
        None
    }

    /// Works out the guest's registers after a signal stopped a thread `offset` bytes into the block at `pc`.
    fn recover(&self, pc: GuestAddress, map: &[u32], offset: u32, vcpu: &mut Vcpu) -> Recovered;

    /// The run that a thread is in at `address`, for an engine whose code does not note that as it goes.
    fn progress_at(&self, _address: HostAddress) -> Option<Progress> {
        None
    }

    /// Sets the guest's registers after a signal stopped a thread in an exit stub.
    fn adopt_registers(&self, vcpu: &mut Vcpu);

    /// Undoes what a thread did in order to arrive by `kind`, as it has arrived in the dispatcher instead.
    fn cancel_transfer(&self, kind: EntryKind, vcpu: &mut Vcpu);

    /// Finishes an instruction whose exit has [`Action::Assist`](crate::cache::Action::Assist).
    fn assist(&self, what: u8, next: GuestAddress, vcpu: &mut Vcpu);

    /// Says which host code of the last translation stands for which guest bytes.
    fn spans(&self, map: &[u32], code_size: u32) -> Vec<Span>;

    /// For an engine with no bytecode: where an instruction goes, if it leaves by a way that the cache does not link.
    fn unlinked_route(&self, _instruction: &[u8]) -> Option<Route> {
        None
    }

    /// The optimized bytecode of the last translation, if the engine has any.
    fn bytecode(&self) -> &[Block] {
        &[]
    }
}

/// What [`Engine::recover`] learnt about a fault at the place where a thread stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Recovered {
    /// It would be the guest instruction's own.
    Exact,
    /// As `Exact`, and at least one instruction of the block has run.
    Finished,
    /// It is the host's own trap after the guest set its trap flag, which the guest is not to see.
    TrapFlag,
    /// It might come from a short cut in the translation, so the instruction must run again as a single step.
    Step,
    /// There was no signal: the instruction stopped the guest itself.
    Raised(Stop),
}

/// A stretch of a shared routine that has checked for an interrupt and not yet acted on the answer.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub code: Range<HostAddress>,
    /// Where the check would have gone.
    pub escape: HostAddress,
}

/// What a thread, and its signal handler, know of their engine without taking the lock.
#[derive(Clone, Debug)]
pub(crate) struct Landmarks {
    /// Runs the code at an address until the thread leaves the cache, and sets [`Vcpu::exit`].
    pub enter: unsafe fn(&mut Vcpu, HostAddress),
    /// The routine behind `enter`.
    pub enter_routine: HostAddress,
    /// Whether the guest has asked for a trap after each instruction.
    pub is_stepping: fn(&crate::Cpu) -> bool,
    pub blocks: Range<HostAddress>,
    /// Shared routines whose faults belong to the block that called them.
    pub subroutines: Range<HostAddress>,
    pub windows: SmallVec<[Window; 3]>,
    /// Leaves the cache for a thread whose general registers a signal handler has saved.
    pub leave_after_signal: HostAddress,
    /// Whether blocks check for an interrupt themselves.
    pub polls: bool,
    /// Whether [`Vcpu::extended`] holds the floating-point and vector registers, rather than [`Vcpu::cpu`].
    pub owns_extended_state: bool,
}

impl Landmarks {
    /// Those of a processor that belongs to no translator yet.
    pub const NONE: Self = Self {
        enter: |_, _| {},
        enter_routine: HostAddress(0),
        is_stepping: |_| false,
        blocks: HostAddress(0)..HostAddress(0),
        subroutines: HostAddress(0)..HostAddress(0),
        windows: SmallVec::new_const(),
        leave_after_signal: HostAddress(0),
        polls: true,
        owns_extended_state: false,
    };
}

/// Runs the threads of one guest address space on one shared code cache.
pub struct Translator<M> {
    shared: Mutex<Shared<M>>,
    landmarks: Landmarks,
    layout: Layout,
}

struct Shared<M> {
    memory: M,
    config: Config,
    cache: Cache,
    engine: Box<dyn Engine>,
    arena: Bump,
    draft: Draft,
    fetched: Box<[u8]>,
    threads: Vec<InsideFlag>,
    /// The cache is full and its blocks are invalid. It is reset when the last thread has left.
    flushing: bool,
    /// How many blocks [`GuestCode::has_room`] has allowed.
    allowed_blocks: usize,
    /// Changes when a flush starts, and when it ends. Threads read it without the lock.
    epoch: Arc<AtomicU64>,
    is_confined: bool,
    /// See [`Locked::set_precise_faults`].
    precise: bool,
    shelves: Option<Shelves>,
}

impl<M: GuestCode> Shared<M> {
    /// Runs `action` if translations are being stored.
    fn with_shelves<T>(&mut self, action: impl FnOnce(&mut Shelves, &mut Context<'_>) -> T) -> Option<T> {
        let Self { memory, cache, engine, config, precise, threads, shelves, .. } = self;
        let (engine, is_alone) = (&**engine, threads.len() <= 1);
        Some(action(shelves.as_mut()?, &mut Context { memory, cache, engine, config, precise: *precise, is_alone }))
    }
}

/// Points at [`Vcpu::inside`] of an attached processor.
#[derive(PartialEq)]
struct InsideFlag(*const AtomicU32);

// SAFETY: the target is atomic, and `attach` requires it to outlive this.
unsafe impl Send for InsideFlag {}

/// How many more blocks one answer of [`GuestCode::has_room`] is good for.
const BLOCKS_PER_ALLOWANCE: usize = 2048;

/// The most guest bytes that one block is made from.
pub(crate) const MAX_SOURCE: usize = 1024;

impl<M: GuestCode> Translator<M> {
    /// Sets up an engine and an empty cache. Fails if the host will not map the cache.
    pub fn new(config: Config, memory: M) -> io::Result<Self> {
        Self::with(config, memory, false)
    }

    /// As [`Self::new`], for processors that each live in a [`Sandbox`](crate::sandbox::Sandbox). No mapping of its code is
    /// both writable and executable, and the child of a `fork` must not use it. `memory` must give no volatile code.
    pub fn confined(config: Config, memory: M) -> io::Result<Self> {
        assert!(config.engine != EngineKind::Mirror, "only bytecode can be confined");
        Self::with(config, memory, true)
    }

    fn with(config: Config, memory: M, is_confined: bool) -> io::Result<Self> {
        assert!(Config::CACHE_SIZES.contains(&config.cache_size), "the cache size is out of range");
        let medium = match config.engine {
            EngineKind::Mirror => Medium::HOST_CODE,
            EngineKind::Interp(_) => interp::MEDIUM,
            EngineKind::Jit(_) => crate::host::x64::backend::MEDIUM,
        };
        let mut cache = Cache::new(config.cache_size, medium, is_confined)?;
        cache.journal = config.report_blocks.then(Vec::new);
        let (engine, landmarks) = match config.engine {
            EngineKind::Mirror => Mirror::install(&mut cache, &config),
            EngineKind::Interp(dispatch) => Interp::install(&mut cache, &config, dispatch, is_confined),
            EngineKind::Jit(tiering) => Jit::install(&mut cache, &config, tiering, is_confined),
        };
        let layout = cache.layout();
        let shared = Shared {
            memory,
            config,
            cache,
            engine,
            arena: Bump::new(),
            draft: Draft::default(),
            fetched: vec![0; MAX_SOURCE].into(),
            threads: Vec::new(),
            flushing: false,
            allowed_blocks: BLOCKS_PER_ALLOWANCE,
            epoch: Arc::default(),
            precise: true,
            is_confined,
            shelves: None,
        };
        Ok(Self { shared: Mutex::new(shared), landmarks, layout })
    }

    /// A processor with its registers at their initial values.
    pub fn new_vcpu(&self) -> Vcpu {
        let mut vcpu = Vcpu::unattached();
        self.adopt(&mut vcpu);
        vcpu
    }

    /// Makes `vcpu` one of this translator's, with the registers that it has. It is then still to be attached.
    pub fn adopt(&self, vcpu: &mut Vcpu) {
        let shared = self.lock().0;
        (vcpu.landmarks, vcpu.epoch, vcpu.generation) = (self.landmarks.clone(), shared.epoch.clone(), u64::MAX);
        vcpu.is_fenced_by_others = shared.is_confined;
    }

    /// Keeps every thread from translating, so that the guest's memory and its translations change together.
    pub fn lock(&self) -> Locked<'_, M> {
        Locked(self.shared.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Exclusive access to a [`Translator`]. Other threads go on running cached code.
pub struct Locked<'a, M>(MutexGuard<'a, Shared<M>>);

impl<M: GuestCode> Locked<'_, M> {
    /// The guest's memory.
    pub fn memory(&mut self) -> &mut M {
        &mut self.0.memory
    }

    /// Drops the translations of every page that `range` touches.
    pub fn invalidate(&mut self, range: Range<GuestAddress>) {
        self.0.with_shelves(|shelves, _| shelves.forget(&range));
        self.0.cache.invalidate(range, Cause::CodeChanged);
        self.0.report_changes();
    }

    /// Says whether anything can see the guest's condition flags at a fault, as is assumed at first. If nothing can,
    /// the bytecode engines leave out flags that the guest overwrites unread.
    pub fn set_precise_faults(&mut self, precise: bool) {
        if std::mem::replace(&mut self.0.precise, precise) != precise && self.0.config.engine != EngineKind::Mirror {
            self.retranslate();
        }
    }

    /// Lifts with another variant of the same instruction set from now on.
    pub fn set_guest(&mut self, guest: &'static dyn Guest) {
        self.0.config.guest = guest;
        self.retranslate();
    }

    /// Drops every translation, so that every thread soon comes back to the dispatcher.
    pub fn retranslate(&mut self) {
        self.0.with_shelves(|shelves, context| {
            shelves.put_aside(context);
            shelves.clear();
        });
        self.0.cache.invalidate_all(Cause::Reconfigured);
        self.0.report_changes();
    }

    /// Takes translations of [images](GuestCode::image_at) from `store` from now on, where it has them. `build` must tell
    /// this build of the translator from every other. It does nothing for the interpreter or a sandbox, or if blocks are
    /// reported, and the guest must have no probes.
    pub fn use_store(&mut self, store: Box<dyn Store>, build: &[u8]) {
        if self.0.cache.is_executable() && !self.0.is_confined && !self.0.config.report_blocks {
            self.0.shelves = Some(Shelves::new(store, build));
        }
    }

    /// Leaves the store alone from now on.
    pub fn close_store(&mut self) {
        self.0.shelves = None;
    }

    /// Adds to the store what has been translated, as far as that is worth the time.
    pub fn save(&mut self) {
        self.0.with_shelves(|shelves, context| {
            shelves.put_aside(context);
            shelves.save(context.is_alone);
        });
    }

    /// The counts so far.
    pub fn stats(&mut self) -> &mut Stats {
        &mut self.0.cache.stats
    }

    /// The host addresses that the cache takes up.
    pub fn extent(&self) -> Range<u64> {
        self.0.cache.extent()
    }

    /// Leaves the cache `spare` bytes of room, if it has more, and returns the part of its extent that is now unmapped.
    ///
    /// # Safety
    /// The translator must never be dropped.
    pub unsafe fn shrink_cache(&mut self, spare: u32) -> Range<u64> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.0.cache.shrink(spare) }
    }

    /// Lets a flush of the cache wait for `vcpu`.
    ///
    /// # Safety
    /// `vcpu` must stay in place until it is detached.
    pub unsafe fn attach(&mut self, vcpu: &Vcpu) {
        self.0.threads.push(InsideFlag(&vcpu.inside));
    }

    /// The processors that are attached.
    pub fn attached(&self) -> impl Iterator<Item = *const Vcpu> {
        self.0.threads.iter().map(|flag| flag.0.wrapping_byte_sub(vcpu::offsets::INSIDE as usize).cast())
    }

    /// Forgets a processor that will not run again.
    pub fn detach(&mut self, vcpu: &Vcpu) {
        self.0.threads.retain(|flag| *flag != InsideFlag(&vcpu.inside));
    }

    /// Makes this the translator of a fork's child, whose only processor is `vcpu`.
    pub fn after_fork(&mut self, vcpu: &Vcpu) {
        self.0.with_shelves(|shelves, _| shelves.leave_to_parent());
        self.0.cache.stats = Stats::default();
        self.0.threads.retain(|flag| *flag == InsideFlag(&vcpu.inside));
    }
}
