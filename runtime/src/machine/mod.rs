//! The sandbox: guests that run inside the embedder's process, in an address space of their own.

mod call;
mod catch;
mod config;
mod convention;
mod error;
mod hooks;
mod host_function;
mod interrupt;
mod linux;
mod mapping;
mod memory;
mod observe;
mod probes;
mod processor;
mod program;
mod registers;
mod run;
mod snapshot;
mod stop;
mod system_call;
mod translations;
mod values;

use std::any::Any;
use std::ptr::NonNull;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

pub use call::{Function, Location};
pub use config::{Config, Engine};
pub use error::Error;
pub use hooks::{Access, HookId, SystemCall};
pub use interrupt::Interrupter;
pub use linux::{Capture, Linux};
pub use memory::Protection;
pub use program::Program;
pub use registers::{Register, VectorRegister, aarch64, x86};
pub use snapshot::Snapshot;
pub use stop::{AccessKind, Fault, FaultKind, Stop};
pub use values::{Arguments, Returns, Value};
use weft_translator::instrument::Probes;
use weft_translator::sandbox::Sandbox;
use weft_translator::{Cpu, Vcpu};

pub use crate::elf::Isa;
use crate::mutex::lock;

/// One guest with one thread, in a sandbox. `T` is the embedder's own data, which hooks and host functions can reach.
///
/// ```
/// use weft::{Config, Isa, Machine, Program, Protection};
///
/// let program = Program::empty(Config::new(), Isa::Aarch64)?;
/// let mut machine = Machine::new(&program)?;
/// machine.map(0x1000, 0x1000, Protection::READ_EXECUTE)?;
/// // mul x0, x0, x1; ret
/// machine.write(0x1000, &[0x00, 0x7c, 0x01, 0x9b, 0xc0, 0x03, 0x5f, 0xd6])?;
/// let multiply = program.function::<(u64, u64), u64>(0x1000)?;
/// assert_eq!(machine.call(multiply, (6, 7))?, 42);
/// # Ok::<(), weft::Error>(())
/// ```
pub struct Machine<T = ()> {
    state: State,
    hooks: hooks::Hooks<T>,
    /// In the order of their addresses.
    functions: Vec<host_function::HostFunction<T>>,
    data: T,
}

/// All of a machine that does not depend on the embedder's type.
struct State {
    program: Program,
    isa: Isa,
    sandbox: Arc<Sandbox>,
    /// The sandbox's processor. During a run it is the pointer that translated code has passed.
    vcpu: NonNull<Vcpu>,
    /// A translator of the machine's own reads code from it.
    memory: Arc<Mutex<memory::Memory>>,
    translations: translations::Translations,
    kernel: Option<Arc<linux::Kernel>>,
    linux: Option<Box<Linux>>,
    interrupter: Option<Interrupter>,
    has_fuel: bool,
    /// Whether the edge map has been in use.
    has_edges: bool,
    /// Where a function that the host calls returns to.
    return_address: u64,
    unfinished: Option<call::Caller>,
    /// An instruction that has not completed, and the last of its accesses that hooks have seen.
    reported: Option<(u64, u16)>,
    /// The address of a system call that hooks have seen, and that has not been made.
    told_of_call: Option<u64>,
    /// How many runs are in progress, as a hook can start another.
    depth: u32,
    goal: Option<u64>,
    /// What the run is about to return.
    ending: Option<Result<Stop, Error>>,
    panic: Option<Box<dyn Any + Send>>,
    /// Whether a hook has done something after which its block cannot go on.
    must_leave: bool,
    has_new_registers: bool,
}

// SAFETY: the pointer leads into the sandbox, which only this machine uses. The pointer also keeps it from being `Sync`.
unsafe impl Send for State {}

/// Translated code is waiting for a machine that is gone, and unwinding would return to it.
#[cold]
fn abort_for_move() -> ! {
    eprintln!("weft: a hook has moved or dropped the machine that is running it");
    std::process::abort()
}

impl State {
    #[inline]
    fn vcpu(&self) -> &Vcpu {
        // SAFETY: the processor is this machine's, and runs only while the machine is borrowed mutably.
        unsafe { self.vcpu.as_ref() }
    }

    #[inline]
    fn vcpu_mut(&mut self) -> &mut Vcpu {
        // SAFETY: as for `vcpu`.
        unsafe { self.vcpu.as_mut() }
    }

    #[inline]
    fn cpu(&self) -> &Cpu {
        &self.vcpu().cpu
    }

    #[inline]
    fn cpu_mut(&mut self) -> &mut Cpu {
        self.has_new_registers = true;
        &mut self.vcpu_mut().cpu
    }

    /// Says that the guest has been moved, so that hooks have seen nothing of its next instruction.
    #[inline]
    fn forget_instruction(&mut self) {
        (self.vcpu_mut().announced, self.reported, self.told_of_call) = (None, None, None);
    }
}

impl Machine {
    /// A machine that holds `program` as it was loaded, with the program counter at its entry and an empty stack.
    pub fn new(program: &Program) -> Result<Self, Error> {
        Self::with_data(program, ())
    }
}

impl<T> Machine<T> {
    /// As [`Machine::new`], with data of the embedder's.
    pub fn with_data(program: &Program, data: T) -> Result<Self, Error> {
        let (memory, isa) = (program.memory()?, program.isa());
        let (sandbox, return_address) = (lock(&memory).sandbox.clone(), processor::last_page(isa));
        let mut state = State {
            program: program.clone(),
            isa,
            vcpu: sandbox.vcpu(),
            sandbox,
            memory,
            translations: Default::default(),
            kernel: None,
            linux: None,
            interrupter: None,
            has_fuel: false,
            has_edges: false,
            return_address,
            unfinished: None,
            reported: None,
            told_of_call: None,
            depth: 0,
            goal: None,
            ending: None,
            panic: None,
            must_leave: false,
            has_new_registers: false,
        };
        state.translations.shape.functions.insert(return_address);
        state.translations.shape.everywhere = Probes::LOW.when(state.sandbox.is_low());
        state.cpu_mut().clone_from(&program.loaded.cpu);
        state.forget_instruction();
        state.vcpu().interrupt_flag().store(0, Ordering::Relaxed);
        Ok(Self { state, hooks: Default::default(), functions: Vec::new(), data })
    }

    /// The program that it was made from.
    #[inline]
    pub fn program(&self) -> &Program {
        &self.state.program
    }

    /// The guest's instruction set.
    #[inline]
    pub fn isa(&self) -> Isa {
        self.state.isa
    }

    /// The embedder's data.
    #[inline]
    pub fn data(&self) -> &T {
        &self.data
    }

    /// The embedder's data, to change.
    #[inline]
    pub fn data_mut(&mut self) -> &mut T {
        &mut self.data
    }

    /// Drops the machine, but for the embedder's data.
    pub fn into_data(self) -> T {
        self.data
    }
}

impl<T> std::fmt::Debug for Machine<T> {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Machine").field("isa", &self.isa()).field("pc", &self.state.cpu().pc).finish_non_exhaustive()
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if self.depth > 0 {
            abort_for_move();
        }
        self.interrupter.iter().for_each(Interrupter::disconnect);
        self.retire_translator();
        if !self.translations.has_forked() {
            if self.has_edges {
                // SAFETY: the guest has stopped for good.
                unsafe { (*self.sandbox.edges()).fill(0) };
            }
            self.program.recycle(&self.memory);
        }
    }
}
