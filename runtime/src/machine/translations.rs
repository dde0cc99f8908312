//! Finds a machine its translator: one of its program's while it has changed no code, or else one of its own.

use std::ops::{Range, RangeInclusive};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, Once};

use weft_translator::event::Event;
use weft_translator::guest::Guest;
use weft_translator::instrument::Probes;
use weft_translator::opt::Passes;
use weft_translator::{DirectCalls, EngineKind, Fetched, GuestAddress, GuestCode, Tiering, Translator};

use super::memory::{Memory, PAGE, Regions, pieces};
use super::probes::{Routes, Shape};
use super::program::Loaded;
use super::{AccessKind, Engine, Error, State, lock};

/// The most translators that a program keeps, each for machines with other hooks.
const SHELF_SIZE: usize = 8;
/// A machine whose hooks keep changing is better off with a translator that it can change too.
const SHARED_TRIES: u32 = 4;

/// How many times this process or an ancestor has been the child of a fork. Code memory is shared with the parent, so a
/// child makes new translators.
static FORKS: AtomicU32 = AtomicU32::new(0);

pub(super) type Listener = Arc<Mutex<dyn FnMut(Event<'_>) + Send>>;

/// A translator's view of the guest.
pub(super) struct Code {
    /// It also keeps alive the [`Guest`] that the translator uses.
    program: Arc<Loaded>,
    /// With none, the code is the program's as it was loaded.
    memory: Option<Arc<Mutex<Memory>>>,
    shape: Shape,
    pub routes: Routes,
    listener: Option<Listener>,
}

fn executable_length(regions: &Regions, address: u64, most: usize) -> usize {
    let wanted = address..address.saturating_add(most as u64);
    let end = if wanted.is_empty() {
        address
    } else {
        regions.refusal(wanted.clone(), Some(AccessKind::Execute)).unwrap_or(wanted.end)
    };
    (end - address) as usize
}

impl GuestCode for Code {
    fn fetch(&mut self, GuestAddress(address): GuestAddress, buffer: &mut [u8]) -> Fetched {
        let length = if let Some(memory) = &self.memory {
            let mut memory = lock(memory);
            let length = executable_length(&memory.regions, address, buffer.len());
            let is_read = memory.check_health().is_ok() && memory.read(address, &mut buffer[..length], None).is_ok();
            if is_read { length } else { 0 }
        } else {
            let contents = &self.program.contents;
            let length = executable_length(&contents.regions, address, buffer.len());
            pieces(address, length)
                .for_each(|(page, within, among)| buffer[among].copy_from_slice(&contents.pages.get(page)[within]));
            length
        };
        Fetched { length, volatile: false }
    }

    fn probes(&self, pc: GuestAddress) -> Probes {
        self.shape.probes(pc.0) | self.routes.probes(pc.0)
    }

    fn lifted(&self, bytes: Range<GuestAddress>) {
        if let Some(memory) = &self.memory {
            // A failure breaks the machine, which its next request reports.
            let _ = lock(memory).lifted(bytes.start.0..bytes.end.0);
        }
    }

    fn stabilize(&mut self, _: GuestAddress) -> bool {
        false
    }

    fn observe(&mut self, event: Event<'_>) {
        self.listener.iter().for_each(|listener| lock(listener)(event));
    }
}

impl Code {
    fn into_translator(self) -> Result<Arc<Translator<Self>>, Error> {
        static NO_CALLS: DirectCalls = [const { std::sync::atomic::AtomicU8::new(0) }; _];
        static COUNT_FORKS: Once = Once::new();
        extern "C" fn count_fork() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        // SAFETY: the function is safe in the child of a fork.
        COUNT_FORKS.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(count_fork)) });
        let settings = self.program.config;
        let config = weft_translator::Config {
            engine: match settings.engine {
                Engine::Jit => EngineKind::Jit(Tiering { threshold: settings.hot_after }),
                Engine::Interpreter => EngineKind::Interp(Default::default()),
            },
            // SAFETY: the translator owns this `Code`, and lends the guest only for as long as an event lasts.
            guest: unsafe { std::mem::transmute::<&dyn Guest, &'static dyn Guest>(self.program.guest()) },
            passes: Passes::ALL,
            cache_size: settings.cache_size(),
            report_blocks: self.listener.is_some(),
            time_translation: false,
            direct_calls: &NO_CALLS,
        };
        Translator::confined(config, self).map(Arc::new).map_err(Error::Host)
    }
}

/// A program's translators, the newest last.
#[derive(Default)]
pub(super) struct Shelf(Mutex<Vec<Shelved>>);

/// A translator, with its shape and the number of forks before it was made.
type Shelved = (Shape, u32, Arc<Translator<Code>>);

impl Shelf {
    fn get(&self, code: impl FnOnce() -> Code, shape: &Shape, forks: u32) -> Result<Arc<Translator<Code>>, Error> {
        let mut shelf = lock(&self.0);
        if let Some((.., translator)) = shelf.iter().find(|entry| entry.0 == *shape && entry.1 == forks) {
            return Ok(translator.clone());
        }
        let translator = code().into_translator()?;
        if shelf.len() == SHELF_SIZE {
            shelf.remove(0);
        }
        shelf.push((shape.clone(), forks, translator.clone()));
        Ok(translator)
    }
}

/// One machine's translator.
#[derive(Default)]
pub(super) struct Translations {
    pub shape: Shape,
    pub listener: Option<Listener>,
    current: Option<Arc<Translator<Code>>>,
    is_private: bool,
    tries: u32,
    forks: u32,
    /// Those that a run may still be in.
    pub retired: Vec<Arc<Translator<Code>>>,
}

impl Translations {
    pub fn is_retired(&self) -> bool {
        self.current.is_none()
    }

    #[inline]
    pub fn has_forked(&self) -> bool {
        self.forks != FORKS.load(Ordering::Relaxed)
    }
}

impl State {
    /// The translator to run on. It lives until the outermost run is over.
    #[inline]
    pub(super) fn translator(&mut self) -> Result<*const Translator<Code>, Error> {
        match &self.translations.current {
            Some(current) if !self.translations.has_forked() => Ok(Arc::as_ptr(current)),
            _ => self.find_translator(),
        }
    }

    #[cold]
    fn find_translator(&mut self) -> Result<*const Translator<Code>, Error> {
        super::catch::install();
        self.retire_translator();
        let (this, mut memory) = (&mut self.translations, lock(&self.memory));
        (this.tries, this.forks) = (this.tries + 1, FORKS.load(Ordering::Relaxed));
        if this.tries > SHARED_TRIES || this.listener.is_some() {
            memory.stop_sharing()?;
        }
        this.is_private = !memory.code.is_shared;
        drop(memory);
        let code = || Code {
            program: self.program.loaded.clone(),
            memory: this.is_private.then(|| self.memory.clone()),
            shape: this.shape.clone(),
            routes: Routes::default(),
            listener: this.listener.clone(),
        };
        let translator = if this.is_private {
            code().into_translator()
        } else {
            self.program.common.shelf.get(code, &this.shape, this.forks)
        }?;
        translator.adopt(self.vcpu_mut());
        // SAFETY: the processor is in the sandbox, and is detached before the machine lets go of that.
        unsafe { translator.lock().attach(self.vcpu()) };
        Ok(Arc::as_ptr(self.translations.current.insert(translator)))
    }

    /// Gives up the translator. The next run finds another.
    pub(super) fn retire_translator(&mut self) {
        if let Some(translator) = self.translations.current.take() {
            if self.translations.has_forked() {
                // A thread that was not copied may hold its lock.
                std::mem::forget(translator);
            } else {
                translator.lock().detach(self.vcpu());
                self.translations.retired.extend((self.depth > 0).then_some(translator));
            }
            self.must_leave = true;
        }
    }

    /// The machine's own translator, if it has one that is fit to change.
    fn private_translator(&mut self) -> Option<&Translator<Code>> {
        if !self.translations.is_private || self.translations.has_forked() {
            self.retire_translator();
        }
        self.translations.current.as_deref()
    }

    /// Makes a `change` to the shape, which matters only to the instructions in `range`.
    pub(super) fn reshape(&mut self, range: RangeInclusive<u64>, change: impl Fn(&mut Shape)) {
        change(&mut self.translations.shape);
        self.must_leave = true;
        if let Some(translator) = self.private_translator() {
            let mut locked = translator.lock();
            change(&mut locked.memory().shape);
            // The block before may have to end here, or say how it goes on.
            locked
                .invalidate(GuestAddress(range.start().saturating_sub(1))..GuestAddress(range.end().saturating_add(1)));
        }
    }

    /// Gives every instruction `probes`, or takes them away.
    pub(super) fn probe_everywhere(&mut self, probes: Probes, is_on: bool) {
        if self.translations.shape.everywhere.any(probes) != is_on {
            self.reshape(0..=u64::MAX, |shape| {
                shape.everywhere = shape.everywhere.without(probes) | probes.when(is_on)
            });
        }
    }

    /// Forgets which instructions have needed the slow routes, as other memory is watched now.
    pub(super) fn forget_routes(&mut self) {
        self.must_leave = true;
        if let Some(translator) = self.private_translator() {
            let mut locked = translator.lock();
            locked.memory().routes = Routes::default();
            locked.retranslate();
        }
    }

    /// Lets `body` use the memory, and then drops the translations that it has made stale.
    pub(super) fn with_memory<R, E: From<Error>>(
        &mut self,
        body: impl FnOnce(&mut Memory) -> Result<R, E>,
    ) -> Result<R, E> {
        let mut memory = lock(&self.memory);
        memory.check_health()?;
        let was_shared = memory.code.is_shared;
        let result = body(&mut memory);
        if was_shared != memory.code.is_shared || !memory.code.stale.is_empty() {
            let stale = std::mem::take(&mut memory.code.stale);
            drop(memory);
            self.must_leave = true;
            if let Some(translator) = self.private_translator() {
                let mut locked = translator.lock();
                stale.into_iter().for_each(|page| locked.invalidate(GuestAddress(page)..GuestAddress(page + PAGE)));
            }
        }
        result
    }
}
