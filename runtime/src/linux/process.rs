//! The state that a guest's threads share, and the start of the first one.

use std::ffi::{CString, OsString};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use libc::{AT_BASE, AT_ENTRY, AT_PHDR, AT_PHNUM, PROT_EXEC, PROT_READ, PROT_WRITE};
use weft_translator::address::PAGE_SIZE;
use weft_translator::guest::Guest;
use weft_translator::guest::x86::model::Model;
use weft_translator::opt::Passes;
use weft_translator::{Config, EngineKind, GuestAddress, Locked, Translator};

use super::abi::{self, Abi};
use super::descriptors::{Hidden, Role};
use super::disk_cache::DiskCache;
use super::load::{Loaded, load};
use super::lodgers::Lodgers;
use super::memory::{Memory, host_protection};
use super::placement::Placed;
use super::program::{Executable, Program, Refusal};
use super::root::Root;
use super::start::InitialStack;
use super::thread::Thread;
use super::{low, processor, procfs, signal, syscall};
use crate::elf::Image;
use crate::host::files::FileId;
use crate::host::stacks::Stacks;
use crate::host::{self, Errno, Sysno, address_of, heap, own, system_call};
use crate::kernel::stack::Layout;
use crate::tools::{self, Tools};

/// How to run a guest, and every program that it goes on to execute.
#[derive(Clone, Debug)]
pub struct Settings {
    /// `None` picks the best engine for each program.
    pub engine: Option<EngineKind>,
    /// The processor of an x86 guest. `None` gives all that the engine offers.
    pub model: Option<Model>,
    pub passes: Passes,
    pub cache_size: Option<u32>,
    pub disk_cache: Option<DiskCache>,
    pub root: Option<Root>,
    pub reports: tools::Requests,
    /// weft's path, and the arguments that give another weft these settings. Empty if binfmt_misc started weft, as it will again.
    pub options: Vec<CString>,
}

/// A program to start.
pub struct Launch {
    pub program: Program,
    /// The name that it was started by.
    pub path: OsString,
    /// With the guest's own arguments and environment.
    pub stack: InitialStack,
    pub hidden: Hidden,
    /// The calling thread runs on these.
    pub stacks: Stacks,
    /// Whether to use the interpreter if executable memory is forbidden, as no user is there to choose it.
    pub may_interpret: bool,
}

/// Why a sound program could not be started.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error(
        "cannot map the code cache: {0}; pass `--engine interp` if this host forbids executable memory, or raise `ulimit -v`"
    )]
    Cache(io::Error),
    #[error("cannot map its segments: {}; check that they fit the address space and `ulimit -v`", .0.description().unwrap_or("unknown error"))]
    Segments(Errno),
    #[error(transparent)]
    Interpreter(Refusal),
    #[error("cannot start the tool: {}; raise `ulimit -v` and `ulimit -u`", .0.description().unwrap_or("unknown error"))]
    Tool(Errno),
    #[error(transparent)]
    Model(#[from] processor::Unavailable),
}

pub struct Process {
    pub translator: Translator<Memory>,
    pub abi: &'static dyn Abi,
    /// The instruction set, as the chosen model has it.
    pub guest: &'static dyn Guest,
    pub settings: Settings,
    pub program_file: FileId,
    /// See [`procfs::bookmark`].
    pub bookmark: u64,
    pub layout: Layout,
    /// Whether /proc shows `layout` by itself.
    pub layout_is_published: bool,
    /// Whether any page off the main stack has been both writable and executable.
    has_writable_code: AtomicBool,
    /// Whether system calls ignore the top byte of an address.
    accepts_tags: AtomicBool,
    may_execute: bool,
    pub(super) has_left_disk_cache: AtomicBool,
    /// Whether the guest runs the host's own instructions, some of which are not lifted.
    pub is_mirrored: bool,
    /// The personality of a program from before memory could be readable and not executable.
    reads_imply_execution: AtomicBool,
    pub root: Option<Root>,
    pub running_threads: AtomicUsize,
    pub lodgers: Lodgers,
    /// Threads that have called `exit`, which are freed once they are gone.
    pub exited_threads: Mutex<Vec<Placed>>,
}

const DEFAULT_CACHE_SIZE: u64 = 256 << 20;
/// The main stack can grow at least this far before it meets the kernel's other mappings.
const STACK_GAP: u64 = 128 << 20;

pub fn soft_limit(resource: libc::__rlimit_resource_t) -> u64 {
    let mut limits = [u64::MAX; 2];
    // SAFETY: the call fills in `limits`.
    let _ = unsafe { system_call(Sysno::getrlimit, [resource.into(), host::address_of_mut(&mut limits)]) };
    limits[0]
}

fn memory_limit() -> u64 {
    soft_limit(libc::RLIMIT_AS).min(soft_limit(libc::RLIMIT_DATA))
}

/// Under a limit on address space or data, the cache leaves most of it to the guest.
fn default_cache_size(limit: u64) -> u32 {
    (limit / 16).clamp(1 << 20, DEFAULT_CACHE_SIZE) as u32
}

fn keep_reserve_under(limit: u64) {
    if limit != libc::RLIM_INFINITY {
        own::expect_shortage(heap::size());
    }
}

/// Loads a program and runs it on this thread.
pub fn launch(launch: Launch, settings: Settings) -> Result<std::convert::Infallible, LaunchError> {
    let Launch { mut program, path, mut stack, hidden, stacks, may_interpret } = launch;
    let abi = abi::of(program.main.image.isa);
    let limit = memory_limit();
    let (mut engine, guest) = processor::choose(&settings, abi, program.module.is_some())?;
    let may_execute = !matches!(engine, EngineKind::Interp(_));
    let config = Config {
        engine,
        guest,
        passes: settings.passes,
        cache_size: settings.cache_size.unwrap_or(default_cache_size(limit)),
        report_blocks: settings.reports.needs_blocks(),
        time_translation: settings.reports.stats,
        direct_calls: &syscall::DIRECT_CALLS,
    };
    // Its files would take address space that the guest may need.
    let may_store = program.module.is_none() && limit == libc::RLIM_INFINITY;
    let store = settings.disk_cache.clone().zip(own::build_id()).filter(|_| may_store);
    let memory = || Memory::new(Tools::new(&settings.reports, &hidden), may_execute);
    let translator = match Translator::new(config, memory()) {
        Err(error) if may_interpret && error.kind() != io::ErrorKind::OutOfMemory => {
            engine = EngineKind::Interp(Default::default());
            Translator::new(Config { engine, ..config }, memory())
        }
        other => other,
    };
    let translator = translator.map_err(LaunchError::Cache)?;
    keep_reserve_under(limit);
    let mut locked = translator.lock();
    own::set_cache(locked.extent(), locked.extent().end..locked.extent().end);
    locked.set_precise_faults(false);
    store.into_iter().for_each(|(folder, build)| locked.use_store(Box::new(folder), build));
    let memory = locked.memory();

    if abi.isa().word_size() == 4 {
        memory.low.move_in(&mut stack, soft_limit(libc::RLIMIT_STACK).max(STACK_GAP)).map_err(LaunchError::Segments)?;
    }
    let main = load(&program.main, memory).map_err(LaunchError::Segments)?;
    let bookmark = procfs::bookmark(&program.main.executable.file, &stacks);
    // The program is closed before its interpreter is opened, as there may be only one descriptor to spare.
    let program_file = name_program(program.main.executable, &path, &hidden);
    let interpreter_file = Program::interpreter_of(&program.main.image, program.root.as_ref())
        .map_err(|cause| LaunchError::Interpreter(Refusal::blame(&program.script_arguments, cause)))?;
    let interpreter =
        interpreter_file.as_ref().map(|it| load(it, memory)).transpose().map_err(LaunchError::Segments)?;
    let has_writable_code = program.main.image.segments.iter().any(|it| is_writable_code(it.protection));
    let main_entry = main.bias.wrapping_add(program.main.image.entry);
    let entry = interpreter_file.zip(interpreter.as_ref());
    let entry = entry.map_or(main_entry, |(file, loaded)| loaded.bias.wrapping_add(file.image.entry));
    memory.heap = heap_start(&program.main.image, &main, &stack);
    memory.stack = stack.top() - STACK_GAP..stack.top();

    let mut auxiliary = stack.auxiliary.clone();
    for [key, value] in &mut auxiliary {
        match *key {
            AT_PHDR => *value = main.bias.wrapping_add(program.main.image.headers),
            AT_PHNUM => *value = program.main.image.header_count,
            AT_BASE => *value = interpreter.as_ref().map_or(0, |loaded| loaded.bias),
            AT_ENTRY => *value = main_entry,
            _ => {}
        }
    }
    abi.describe_machine(&mut auxiliary, memory).map_err(LaunchError::Segments)?;
    processor::describe_model(guest, &mut auxiliary, memory);
    if !program.script_arguments.is_empty() {
        let replacement = program.script_arguments.iter().chain([&path]).cloned();
        stack.arguments.splice(..stack.arguments.len().min(1), replacement);
    }
    // SAFETY: `stack` holds copies of all that is needed, and this thread runs on `stacks`.
    let layout = unsafe { stack.rewrite(&path, abi.isa(), auxiliary) };
    if let Some(module) = program.module.take() {
        super::module::install(*module, &program.main.image, &mut locked).map_err(LaunchError::Segments)?;
    }
    if program.main.image.has_executable_stack {
        make_stack_executable(locked.memory());
    }
    drop(locked);

    let image_start = main.bias.wrapping_add(program.main.image.segments[0].address).min(main.end - 1);
    let process = Process {
        translator,
        abi,
        guest,
        settings,
        program_file,
        bookmark,
        layout_is_published: layout.publish(image_start..main.end),
        layout,
        has_writable_code: AtomicBool::new(has_writable_code),
        accepts_tags: AtomicBool::new(false),
        may_execute,
        has_left_disk_cache: AtomicBool::new(false),
        is_mirrored: engine == EngineKind::Mirror,
        reads_imply_execution: AtomicBool::new(program.main.image.reads_imply_execution),
        root: program.root,
        running_threads: AtomicUsize::new(1),
        lodgers: Lodgers::default(),
        exited_threads: Mutex::default(),
    };
    drop(stack);
    let process: &'static Process = Box::leak(Box::new(process));
    if abi.isa().word_size() == 8 && !process.settings.reports.needs_system_calls() {
        syscall::allow_direct_calls(abi.is_host());
    }
    process.review_direct_calls(&hidden);

    let mut vcpu = process.translator.new_vcpu();
    abi.start(&mut vcpu.cpu, GuestAddress(entry), process.layout.pointer);
    let thread = Thread::placed(process, vcpu, stacks, signal::State::default(), Arc::new(hidden));
    let thread = thread.map_err(LaunchError::Tool)?.leak();
    thread.bind();
    thread.inherit_signals();
    thread.begin_reports(engine).map_err(LaunchError::Tool)?;
    thread.run()
}

pub fn is_writable_code(protection: i32) -> bool {
    protection & (PROT_WRITE | PROT_EXEC) == PROT_WRITE | PROT_EXEC
}

/// The heap follows a program at a fixed address. A relocatable one is among other mappings, so its heap goes where the
/// kernel would have put it, above weft's own.
fn heap_start(image: &Image, main: &Loaded, stack: &InitialStack) -> Range<u64> {
    const RANDOM_PAGES: u64 = 8192;
    const ROOM_FOR_WEFT: u64 = 64 << 20;
    let start = if image.isa.word_size() == 4 && image.is_relocatable {
        if image.interpreter.is_some() { main.end } else { low::PROGRAM_BASE }
    } else if image.is_relocatable {
        // SAFETY: the call only asks.
        (unsafe { system_call(Sysno::brk, [0]) }.unwrap_or_default() + ROOM_FOR_WEFT).next_multiple_of(PAGE_SIZE)
    } else {
        main.end + stack.layout_entropy() % RANDOM_PAGES * PAGE_SIZE
    };
    start..start
}

fn make_stack_executable(memory: &mut Memory) {
    let protection = PROT_READ | PROT_WRITE | PROT_EXEC;
    let top_page = [
        memory.stack.end - PAGE_SIZE,
        PAGE_SIZE,
        (host_protection(protection, memory.may_execute) | libc::PROT_GROWSDOWN) as u64,
    ];
    // SAFETY: the stack is the guest's. If the host refuses, only /proc shows a difference.
    let _ = unsafe { system_call(Sysno::mprotect, top_page) };
    memory.set_protection(memory.stack.clone(), protection);
}

/// Gives the process the program's name, and says which file that is. A file with no path is kept open.
fn name_program(executable: Executable, path: &OsString, hidden: &Hidden) -> FileId {
    let file_path = path.as_bytes().starts_with(b"/dev/fd/").then(|| procfs::path_of(&executable.file)).flatten();
    let named = file_path.as_deref().unwrap_or(Path::new(path));
    let name = CString::new(named.file_name().unwrap_or_default().as_bytes()).unwrap_or_default();
    // SAFETY: the call reads a string.
    let _ = unsafe { system_call(Sysno::prctl, [libc::PR_SET_NAME as u64, address_of(name.as_c_str())]) };
    if executable.metadata.nlink() == 0 {
        hidden.keep(Role::Program, &executable.file);
    }
    executable.id()
}

impl Process {
    /// The path of the program's file, for a report.
    pub fn program_path(&self) -> PathBuf {
        procfs::mappings().into_iter().find(|it| it.range.start == self.bookmark).map(|it| it.name).unwrap_or_default()
    }

    pub fn host_protection(&self, protection: i32) -> i32 {
        host_protection(protection, self.may_execute)
    }

    /// Gives the guest the address space that the cache would not have taken under the limits now in force.
    pub fn fit_cache_to_limits(&self) {
        let (limit, mut locked) = (memory_limit(), self.translator.lock());
        if self.settings.cache_size.is_none() {
            // SAFETY: the process is leaked.
            own::set_cache(locked.extent(), unsafe { locked.shrink_cache(default_cache_size(limit)) });
        }
        if limit != libc::RLIM_INFINITY {
            locked.close_store();
        }
        keep_reserve_under(limit);
    }

    pub fn accepts_tags(&self) -> bool {
        self.accepts_tags.load(Ordering::Relaxed)
    }

    pub fn set_accepts_tags(&self, accepts: bool) {
        self.accepts_tags.store(accepts, Ordering::Relaxed);
    }

    pub fn reads_imply_execution(&self) -> bool {
        self.reads_imply_execution.load(Ordering::Relaxed)
    }

    pub fn set_reads_imply_execution(&self, implies: bool) {
        self.reads_imply_execution.store(implies, Ordering::Relaxed);
    }

    pub fn has_writable_code(&self) -> bool {
        self.has_writable_code.load(Ordering::Relaxed)
    }

    /// From now on, weft must see each system call that writes to memory.
    pub fn expect_writable_code(&self, hidden: &Hidden) {
        if !self.has_writable_code.swap(true, Ordering::Relaxed) {
            self.review_direct_calls(hidden);
        }
    }

    /// Stops the direct calls that weft now needs to see.
    pub fn review_direct_calls(&self, hidden: &Hidden) {
        syscall::restrict_direct_calls(self.has_writable_code(), hidden.any());
    }

    /// Lets the kernel, or weft, write to `range` on the guest's behalf.
    pub fn prepare_write(&self, range: Range<u64>) {
        if self.has_writable_code() && !range.is_empty() {
            let mut locked = self.translator.lock();
            locked.memory().pin(&range);
            release(&mut locked, range);
        }
    }
}

/// Drops the translations of `range`.
pub fn invalidate(locked: &mut Locked<'_, Memory>, range: Range<u64>) {
    locked.invalidate(GuestAddress(range.start)..GuestAddress(range.end));
}

/// Undoes weft's write protection in `range`, and drops the translations that relied on it.
pub fn release(locked: &mut Locked<'_, Memory>, mut range: Range<u64>) {
    while let Some(page) = locked.memory().first_protected(range.clone()) {
        range.start = page;
        // Other threads can write as soon as the protection is gone, so the translations go first.
        invalidate(locked, page..page + PAGE_SIZE);
        locked.memory().unprotect(page);
    }
}
