//! Loads a program, and starts its first thread.

use std::ffi::{CString, OsString};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use libc::{AT_BASE, AT_ENTRY, AT_PHDR, AT_PHNUM, PROT_EXEC, PROT_READ, PROT_WRITE};
use weft_translator::address::PAGE_SIZE;
use weft_translator::{Config, EngineKind, GuestAddress, Translator};

use super::descriptors::{Hidden, Role};
use super::load::{Loaded, load};
use super::lodgers::Lodgers;
use super::memory::{Memory, host_protection};
use super::process::{
    Process, Settings, default_cache_size, is_writable_code, keep_reserve_under, memory_limit, soft_limit,
};
use super::program::{Executable, Program, Refusal};
use super::start::InitialStack;
use super::thread::Thread;
use super::{abi, low, processor, procfs, signal, syscall};
use crate::elf::Image;
use crate::host::files::FileId;
use crate::host::stacks::Stacks;
use crate::host::{Errno, Sysno, address_of, own, system_call};
use crate::tools::Tools;

/// The main stack can grow at least this far before it meets the kernel's other mappings.
const STACK_GAP: u64 = 128 << 20;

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
