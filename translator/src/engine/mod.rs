//! What every engine shares: the translator that owns the cache, the dispatch loop, and their interfaces to an
//! engine on one side and to the guest's memory on the other.

mod arrival;
mod config;
mod departure;
mod dispatch;
pub mod event;
mod front;
mod interface;
mod masked;
mod memory;
mod report;
pub mod store;
pub(crate) mod vcpu;

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bumpalo::Bump;
pub use config::{Config, DirectCalls, EngineKind};
pub(crate) use front::FrontEnd;
pub(crate) use interface::{Engine, Landmarks, Recovered, Truncated, Window};
pub use memory::{Fetched, GuestCode};
pub(crate) use memory::{Fetcher, Source};
pub(crate) use report::Span;
pub use report::Stats;
pub use vcpu::Vcpu;

use self::event::Cause;
use self::store::{Context, Shelves, Store};
use crate::cache::{Cache, Draft, Layout, Medium};
use crate::guest::Guest;
use crate::interp::{self, Interp};
use crate::jit::Jit;
use crate::mirror::Mirror;
use crate::{GuestAddress, Trap};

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
