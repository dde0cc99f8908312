//! The `weft` command: from the kernel's initial stack to a running guest, or to one line that says why not.

mod assembler;
mod binfmt;
mod invocation;
mod options;
mod sandbox;
mod tools;

use std::convert::Infallible;
use std::ffi::{OsStr, c_char};
use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use self::invocation::Invocation;
use self::options::Inherited;
use crate::elf::Isa;
pub use crate::host::heap::Heap;
use crate::host::stacks::Stacks;
use crate::host::{self};
use crate::linux::program::{Executable, Program, Refusal};
use crate::linux::{self, Hidden, InitialStack, Launch, LaunchError, Role};
use crate::tools::Escaped;

/// The exit status for a failure of weft's own.
pub(crate) const FAILED: i32 = 125;
const CANNOT_RUN: i32 = 126;
const NOT_FOUND: i32 = 127;

struct Failure {
    status: i32,
    message: String,
}

impl Failure {
    fn own(message: impl Display) -> Self {
        Self { status: FAILED, message: message.to_string() }
    }

    fn of_file(status: i32, path: &OsStr, cause: impl Display) -> Self {
        Self { status, message: format!("{}: {cause}", Escaped(path.as_bytes())) }
    }

    fn exit(self) -> ! {
        let _ = writeln!(std::io::stderr(), "weft: {}", self.message);
        host::exit(self.status)
    }
}

/// Runs the command. [`Heap`] must be the global allocator.
///
/// # Safety
/// `arguments` must be the array that the kernel made, and this must be the only thread.
pub unsafe fn main(arguments: *const *const c_char) -> ! {
    unsafe extern "C" fn on_own_stack(start: u64) -> ! {
        // SAFETY: `main` has leaked this box.
        let (stack, stacks) = *unsafe { Box::from_raw(start as *mut (InitialStack, Stacks)) };
        let Err(failure) = run(stack, stacks);
        failure.exit()
    }

    std::panic::set_hook(Box::new(|panic| {
        Failure::own(format_args!("internal error: {panic}; please report it")).exit()
    }));
    if let Some(missing) = host::missing_feature() {
        Failure::own(missing).exit();
    }
    let stacks = Stacks::new().unwrap_or_else(|_| Failure::own("cannot map a stack; raise `ulimit -v`").exit());
    let top = stacks.main().end;
    // SAFETY: the caller vouches for `arguments`, and the new stack is unused.
    unsafe {
        host::switch_stack(top, on_own_stack, Box::into_raw(Box::new((InitialStack::read(arguments), stacks))) as u64)
    }
}

fn run(mut stack: InitialStack, stacks: Stacks) -> Result<Infallible, Failure> {
    if let Some(filters) = stack.variable("WEFT_LOG") {
        env_logger::Builder::new().parse_filters(&filters.to_string_lossy()).init();
    }
    let Invocation {
        settings,
        output,
        tool_files,
        inherited,
        program: program_name,
        file,
        arguments,
        insists_on_mirror,
        names_x86_model,
    } = invocation::parse(&mut stack)?;
    let hidden = Hidden::default();
    let (path, executable) = match inherited {
        Some(Inherited { program, report, weft, .. }) => {
            hidden.adopt(Role::Report, report);
            hidden.adopt(Role::Weft, weft);
            let executable = match file {
                // SAFETY: the weft that ran this one left the descriptor open for it.
                None if program >= 0 => Executable::check(unsafe { File::from_raw_fd(program) }),
                _ => Executable::open(&file.unwrap_or_default()),
            };
            (program_name, executable)
        }
        None => {
            let path = find_program(&program_name, stack.variable("PATH"))?;
            let executable = Executable::open_named(&path);
            (path.into(), executable)
        }
    };
    let program =
        executable.and_then(|executable| Program::resolve(executable, settings.root.as_ref())).map_err(|refusal| {
            Failure::of_file(if matches!(refusal, Refusal::Missing) { NOT_FOUND } else { CANNOT_RUN }, &path, refusal)
        })?;
    if insists_on_mirror && (program.main.image.isa != Isa::X86_64 || program.module.is_some()) {
        return Err(Failure::of_file(CANNOT_RUN, &path, "mirror runs only x86-64 programs; leave out --engine"));
    }
    if names_x86_model && linux::x86_mode(program.main.image.isa).is_none() {
        return Err(Failure::of_file(
            CANNOT_RUN,
            &path,
            "-cpu names an x86 processor, and this is no x86 program; leave it out",
        ));
    }
    if inherited.is_none() && settings.reports.has_text() {
        open_report(output.as_deref(), Role::Report, &hidden)?;
    }
    tool_files.open(&settings.reports, &hidden)?;
    stack.arguments = arguments;
    linux::launch(
        Launch { program, path: path.clone(), stack, hidden, stacks, may_interpret: inherited.is_some() },
        settings,
    )
    .map_err(|error| match error {
        LaunchError::Segments(_) | LaunchError::Interpreter(_) => Failure::of_file(CANNOT_RUN, &path, error),
        _ => Failure::own(error),
    })
}

/// Looks up a bare name in PATH as a shell does: the first file that is executable, or else the first that is there.
/// A module in the current folder comes before those.
fn find_program(name: &OsStr, search_path: Option<&OsStr>) -> Result<PathBuf, Failure> {
    let is_file_of =
        |kind| Path::new(name).extension().is_some_and(|it| it.eq_ignore_ascii_case(kind)) && Path::new(name).is_file();
    if is_file_of("wbt") && Executable::open(name.as_ref()).is_err() {
        return Err(Failure::of_file(CANNOT_RUN, name, "it is the text of a module; make the module with `weft asm`"));
    }
    if name.as_bytes().contains(&b'/') || is_file_of("wbc") {
        return Ok(name.into());
    }
    let folders = std::env::split_paths(search_path.unwrap_or("/usr/local/bin:/usr/bin:/bin".as_ref()));
    let mut candidates = folders.map(|folder| folder.join(name)).filter(|path| path.is_file()).peekable();
    let first = candidates.peek().cloned();
    candidates.find(|path| Executable::open(path).is_ok()).or(first).ok_or_else(|| {
        let cure = if Path::new(name).is_file() { "put ./ before it to run the one here" } else { "check the name" };
        Failure::of_file(NOT_FOUND, name, format_args!("no such program in PATH; {cure}"))
    })
}

fn open_report(path: Option<&Path>, role: Role, hidden: &Hidden) -> Result<(), Failure> {
    match path {
        Some(path) => {
            // Several processes may write to it.
            let mut options = File::options();
            std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_APPEND);
            let file = options.write(true).create(true).truncate(true).open(path).map_err(|error| {
                Failure::of_file(FAILED, path.as_os_str(), format_args!("cannot write: {error}; name another file"))
            })?;
            hidden.keep(role, &file);
        }
        None => hidden.keep(role, &std::io::stderr()),
    }
    Ok(())
}
