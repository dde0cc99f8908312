//! Runs a case on each of weft's bytecode engines, through the cache and the dispatch loop.

use std::cell::Cell;
use std::sync::atomic::AtomicU8;

use libc::{c_int, siginfo_t, ucontext_t};
use weft_translator::guest::Guest;
use weft_translator::host::x64::thread::HostRegisters;
use weft_translator::interp::Dispatch;
use weft_translator::opt::Passes;
use weft_translator::store::{Image, Store, Stored};
use weft_translator::{
    Config, DirectCalls, EngineKind, Fetched, GuestAddress, GuestCode, Stop, Tiering, Translator, Trap, Vcpu,
};

use super::memory::code_from;
use super::{CODE, CODE_SIZE, End, Memory, State, signals};

static NO_DIRECT_CALLS: DirectCalls = [const { AtomicU8::new(0) }; _];

thread_local! {
    static RUNNING: Cell<*mut Vcpu> = const { Cell::new(std::ptr::null_mut()) };
    static FAULT: Cell<End> = const { Cell::new(End::NotStarted) };
}

struct Code;

impl GuestCode for Code {
    fn fetch(&mut self, address: GuestAddress, buffer: &mut [u8]) -> Fetched {
        let code = code_from(address.0);
        let length = code.len().min(buffer.len());
        buffer[..length].copy_from_slice(&code[..length]);
        Fetched { length, volatile: false }
    }

    fn image_at(&self, address: GuestAddress) -> Option<Image> {
        let range = GuestAddress(CODE)..GuestAddress(CODE + CODE_SIZE as u64);
        range.contains(&address).then_some(Image { range, is_fixed: false })
    }

    fn stabilize(&mut self, _: GuestAddress) -> bool {
        true
    }
}

/// Keeps nothing, but has the engine make code that could be kept.
struct Forgetful;

impl Store for Forgetful {
    fn open(&mut self, _: u128, _: bool) -> Option<Box<dyn Stored>> {
        None
    }

    fn replace(&mut self, _: u128, _: &[Vec<u8>], _: bool) {}
}

/// One way of running guest code.
pub struct Engine {
    pub name: &'static str,
    translator: Translator<Code>,
    vcpu: Box<Vcpu>,
}

unsafe extern "sysv64" fn on_signal(_: c_int, info: &siginfo_t, context: &mut ucontext_t) {
    // SAFETY: this handler is in place only while that processor runs.
    let vcpu = unsafe { &mut *RUNNING.get() };
    HostRegisters::edit(&mut context.uc_mcontext.gregs, |registers| {
        if !vcpu.fault(registers) {
            eprintln!("signal {} at {:#x}, outside guest code", info.si_signo, registers.pc);
            std::process::abort();
        }
    });
    FAULT.set(signals::end_of(info));
}

impl Engine {
    fn new(name: &'static str, engine: EngineKind, guest: &'static dyn Guest, passes: Passes) -> Self {
        let config = Config {
            engine,
            guest,
            passes,
            cache_size: if name == "jit-movable" { 64 << 20 } else { 1 << 20 },
            report_blocks: false,
            time_translation: false,
            direct_calls: &NO_DIRECT_CALLS,
        };
        let translator = Translator::new(config, Code).unwrap();
        if name == "jit-movable" {
            translator.lock().use_store(Box::new(Forgetful), b"");
        }
        let vcpu = Box::new(translator.new_vcpu());
        // SAFETY: the processor is boxed, and is dropped after the translator.
        unsafe { translator.lock().attach(&vcpu) };
        Self { name, translator, vcpu }
    }

    /// Every engine, set up for `guest`. `WEFT_DIFFERENTIAL_ENGINE` can name some, with commas between them.
    pub fn all(guest: &'static dyn Guest) -> Vec<Self> {
        let kinds = [
            ("interp-unoptimized", EngineKind::Interp(Dispatch::Switch), Passes::NONE),
            ("interp", EngineKind::Interp(Dispatch::Direct), Passes::ALL),
            ("jit-unoptimized", EngineKind::Jit(Tiering { threshold: 0 }), Passes::NONE),
            ("jit-cold", EngineKind::Jit(Tiering::default()), Passes::ALL),
            ("jit-warming", EngineKind::Jit(Tiering { threshold: 2 }), Passes::ALL),
            ("jit-hot", EngineKind::Jit(Tiering { threshold: 0 }), Passes::ALL),
            ("jit-movable", EngineKind::Jit(Tiering { threshold: 0 }), Passes::ALL),
        ];
        let only = std::env::var("WEFT_DIFFERENTIAL_ENGINE").ok();
        let chosen = kinds
            .into_iter()
            .filter(|(name, ..)| only.as_ref().is_none_or(|only| only.split(',').any(|one| one == *name)));
        let engines: Vec<_> = chosen.map(|(name, kind, passes)| Self::new(name, kind, guest, passes)).collect();
        assert!(!engines.is_empty(), "there is no engine named {only:?}");
        engines
    }

    /// Says whether the flags must be exact where a case faults or traps before its end, as they are at first.
    #[allow(dead_code, reason = "not every tester needs it")]
    pub fn set_precise_faults(&mut self, precise: bool) {
        self.translator.lock().set_precise_faults(precise);
    }

    /// Runs the code in `memory` from `before` until it traps or faults.
    pub fn run(&mut self, memory: &mut Memory, before: &State) -> State {
        memory.data().copy_from_slice(&before.data);
        self.translator.lock().invalidate(GuestAddress(CODE)..GuestAddress(CODE + CODE_SIZE as u64));
        self.vcpu.cpu.clone_from(&before.cpu);
        self.vcpu.bind();
        RUNNING.set(&raw mut *self.vcpu);
        // SAFETY: a case holds no pointer to anything but its own memory, and the handler passes its faults on.
        let end = match signals::with_handler(on_signal, || unsafe { self.translator.run(&mut self.vcpu) }) {
            // A signal's number and code do not say which unit raised it.
            Stop::Trap(Trap::X87) => End::Trap(Trap::Float),
            Stop::Trap(trap) => End::Trap(trap),
            Stop::Fault => FAULT.get(),
            Stop::Fetch(address) => End::Fault(address.page().0),
            stop => panic!("{} stopped with {stop:?}", self.name),
        };
        State { cpu: self.vcpu.cpu.clone(), data: memory.data().to_vec(), end }
    }
}
