//! Decides what running a file means, as `execve` does: follows `#!` lines, and checks the ELF file at the end of them
//! and its interpreter.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::{File, OpenOptions};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use weft_translator::module::Module;

use super::root::{self, Root};
use crate::elf::{Defect, Image, Isa};
use crate::host::files::FileId;
use crate::host::{Errno, Sysno, address_of, errno, system_call};
use crate::module::{self, Unusable};
use crate::tools::Escaped;

/// The kernel reads this much of a file to tell its format, and so of a `#!` line.
const HEAD_SIZE: usize = 256;
/// The kernel follows this many scripts that are each other's interpreter.
const MAX_SCRIPTS: usize = 5;

/// Debian's package of libraries for a cross toolchain, and where it puts them.
const fn cross_libraries(isa: Isa) -> (&'static str, &'static str) {
    match isa {
        Isa::I386 => ("libc6-i386-cross", "/usr/i686-linux-gnu"),
        _ => ("libc6-arm64-cross", "/usr/aarch64-linux-gnu"),
    }
}

/// Why a file cannot run.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("no such file; check the path")]
    Missing,
    #[error("it is not a regular file; name a program")]
    NotRegular,
    #[error("it is not executable; run `chmod +x` on it, or move it off a noexec mount")]
    NotExecutable,
    #[error("it is not readable, and weft must read a program to translate it; run `chmod +r` on it")]
    Unreadable,
    #[error("{}; check the path", .0.description().unwrap_or("unknown error"))]
    Open(Errno),
    #[error(
        "it is neither an ELF program, a bytecode module nor a `#!` script; if it is a script, give it a `#!` line"
    )]
    UnknownFormat,
    #[error("its `#!` line names no interpreter in its first {HEAD_SIZE} bytes; correct that line")]
    BadScript,
    #[error("its `#!` lines lead through more than {MAX_SCRIPTS} scripts; end them at a program")]
    TooManyScripts,
    #[error(transparent)]
    Elf(#[from] Defect),
    #[error(transparent)]
    Module(#[from] Unusable),
    #[error("{}", InterpreterMessage(.0, .1))]
    Interpreter(PathBuf, Box<Refusal>),
    #[error("install {}, or pass -L with a folder that has the guest's libraries", cross_libraries(*.0).0)]
    NoRoot(Isa),
    #[error("it is not for the same processor as the program; install the right one")]
    WrongInterpreter,
}

struct InterpreterMessage<'a>(&'a Path, &'a Refusal);

impl fmt::Display for InterpreterMessage<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = Escaped::path(self.0);
        match self.1 {
            Refusal::Missing if name.0.ends_with(b"\r") => {
                write!(out, "its interpreter {name} is missing, as the script has CRLF line ends; save it with LF")
            }
            Refusal::Missing => write!(out, "its interpreter {name} is missing; install it"),
            Refusal::NoRoot(_) => write!(out, "its interpreter {name} is missing; {}", self.1),
            other => write!(out, "its interpreter {name} cannot run: {other}"),
        }
    }
}

impl Refusal {
    /// Lays `cause` on the last interpreter that `#!` lines have led to, if there is one.
    pub fn blame(script_arguments: &[OsString], cause: Self) -> Self {
        match script_arguments.first() {
            Some(interpreter) => Self::Interpreter(interpreter.into(), Box::new(cause)),
            None => cause,
        }
    }

    /// What `execve` answers, or `None` where the kernel may be able to run what weft cannot.
    pub fn errno(&self) -> Option<Errno> {
        match self {
            Self::Missing | Self::NoRoot(_) => Some(Errno::ENOENT),
            Self::NotRegular | Self::NotExecutable => Some(Errno::EACCES),
            Self::Open(errno) => Some(*errno),
            Self::BadScript | Self::Module(_) | Self::Elf(Defect::Malformed(_) | Defect::Truncated(_)) => {
                Some(Errno::ENOEXEC)
            }
            Self::TooManyScripts => Some(Errno::ELOOP),
            Self::Interpreter(_, cause) => cause.errno(),
            Self::WrongInterpreter => Some(Errno::ELIBBAD),
            Self::Unreadable | Self::UnknownFormat | Self::Elf(_) => None,
        }
    }
}

/// A file that this process may execute, open for reading.
pub struct Executable {
    pub file: File,
    pub metadata: std::fs::Metadata,
}

impl Executable {
    pub fn open(path: &Path) -> Result<Self, Refusal> {
        // Opening a FIFO or a terminal by mistake must do no harm.
        let opened = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path);
        Self::check(opened.map_err(|error| Self::refusal(errno(error)))?)
    }

    /// As [`Self::open`], for the file that the user names. A module is a document too, and need not be executable.
    pub fn open_named(path: &Path) -> Result<Self, Refusal> {
        Self::open(path).or_else(|refusal| {
            let file = matches!(refusal, Refusal::NotExecutable).then(|| File::open(path).ok()).flatten();
            let mut head = [0; 4];
            let file = file.filter(|file| file.read_exact_at(&mut head, 0).is_ok() && Module::is_module(&head));
            file.and_then(|file| Some(Self { metadata: file.metadata().ok()?, file })).ok_or(refusal)
        })
    }

    pub fn refusal(open_error: Errno) -> Refusal {
        match open_error {
            Errno::ENOENT => Refusal::Missing,
            Errno::EACCES => Refusal::Unreadable,
            Errno::ENXIO => Refusal::NotRegular,
            other => Refusal::Open(other),
        }
    }

    pub fn check(file: File) -> Result<Self, Refusal> {
        let metadata = file.metadata().map_err(|error| Refusal::Open(errno(error)))?;
        if !metadata.is_file() {
            return Err(Refusal::NotRegular);
        }
        let flags = (libc::AT_EMPTY_PATH | libc::AT_EACCESS) as u64;
        let question = [file.as_raw_fd() as u64, address_of(c""), libc::X_OK as u64, flags];
        // SAFETY: the call changes nothing.
        let is_denied = unsafe { system_call(Sysno::faccessat2, question) } == Err(Errno::EACCES);
        if is_denied || metadata.mode() & 0o111 == 0 {
            return Err(Refusal::NotExecutable);
        }
        Ok(Self { file, metadata })
    }

    pub fn id(&self) -> FileId {
        FileId(self.metadata.dev(), self.metadata.ino())
    }

    fn format(&self) -> Result<Format, Refusal> {
        let mut buffer = [0; HEAD_SIZE];
        let length = self.file.read_at(&mut buffer, 0).map_err(|error| Refusal::Open(errno(error)))?;
        match &buffer[..length] {
            head @ [0x7f, b'E', b'L', b'F', ..] => {
                Ok(Format::Image(Image::read(&self.file, self.metadata.len(), head)?, None))
            }
            [b'#', b'!', ..] => parse_script(&buffer).ok_or(Refusal::BadScript),
            head if Module::is_module(head) => {
                let module = module::read(&self.file, self.metadata.len(), head)?;
                Ok(Format::Image(module::image(&module)?, Some(Box::new(module))))
            }
            _ => Err(Refusal::UnknownFormat),
        }
    }
}

enum Format {
    /// An ELF file, or a module and its description as one.
    Image(Image, Option<Box<Module>>),
    Script {
        interpreter: OsString,
        argument: Option<OsString>,
    },
}

/// Splits a `#!` line into an interpreter and at most one argument. The argument may be cut short, but not the name.
fn parse_script(head: &[u8; HEAD_SIZE]) -> Option<Format> {
    let is_blank = |byte: &u8| matches!(byte, b' ' | b'\t');
    let ends_name = |byte: &u8| is_blank(byte) || *byte == 0;
    let skip_blanks = |text: &[u8]| text.iter().position(|byte| !is_blank(byte));
    let string = |text: &[u8]| OsStr::from_bytes(text.split(|&byte| byte == 0).next().unwrap_or_default()).to_owned();
    let text = &head[2 + skip_blanks(&head[2..])?..];
    let newline = text.iter().take_while(|&&byte| byte != 0).position(|&byte| byte == b'\n');
    // The file's end is no blank, so without a newline the blanks before it stay.
    let line = &text[..newline.or_else(|| text.iter().any(ends_name).then(|| text.len() - 1))?];
    let line = &line[..=line.iter().rposition(|byte| !is_blank(byte))?];
    let (name, rest) = line.split_at(line.iter().position(ends_name).unwrap_or(line.len()));
    let argument = skip_blanks(rest).filter(|&start| start > 0).map(|start| string(&rest[start..]));
    Some(Format::Script { interpreter: string(name), argument })
}

/// An ELF file and what it says about itself.
pub struct Loadable {
    pub executable: Executable,
    pub image: Image,
}

/// What running a file comes to.
pub struct Program {
    pub main: Loadable,
    /// What `main` holds, if it is a module.
    pub module: Option<Box<Module>>,
    /// What `#!` lines put before the script's path, which then replaces the first argument. Empty for an ELF file.
    pub script_arguments: Vec<OsString>,
    /// Where the program finds its libraries, if not on the host.
    pub root: Option<Root>,
}

impl Program {
    pub fn resolve(mut executable: Executable, root: Option<&Root>) -> Result<Self, Refusal> {
        let mut script_arguments: Vec<OsString> = Vec::new();
        for _ in 0..=MAX_SCRIPTS {
            match executable.format().map_err(|cause| Refusal::blame(&script_arguments, cause))? {
                Format::Image(image, module) => {
                    let root = Self::root_for(&image, root);
                    return Ok(Self { main: Loadable { executable, image }, module, script_arguments, root });
                }
                Format::Script { interpreter, argument } => {
                    drop(executable);
                    executable = Executable::open(&root::resolve(root, interpreter.as_ref()))
                        .map_err(|cause| Refusal::Interpreter(interpreter.clone().into(), Box::new(cause)))?;
                    script_arguments.splice(..0, [interpreter].into_iter().chain(argument));
                }
            }
        }
        Err(Refusal::TooManyScripts)
    }

    /// A root for another processor is of no use to the host's own programs, which a guest may run. With none given, a
    /// program that needs one gets the cross toolchain's.
    fn root_for(program: &Image, given: Option<&Root>) -> Option<Root> {
        let serves = |root: &Root| program.interpreter.as_ref().is_none_or(|path| root.find(path, true).is_some());
        match (program.isa, given) {
            (Isa::X86_64, _) => given.filter(|root| serves(root)).cloned(),
            (_, Some(given)) => Some(given.clone()),
            (isa, None) => {
                let is_missing = program.interpreter.as_ref().is_some_and(|path| !path.exists());
                is_missing.then(|| Root(cross_libraries(isa).1.into())).filter(serves)
            }
        }
    }

    /// Opens the dynamic linker that a program names.
    pub fn interpreter_of(program: &Image, root: Option<&Root>) -> Result<Option<Loadable>, Refusal> {
        let Some(path) = &program.interpreter else { return Ok(None) };
        let loadable =
            Executable::open(&root::resolve(root, path)).and_then(|executable| match executable.format()? {
                Format::Image(image, None) if image.isa == program.isa => Ok(Loadable { executable, image }),
                _ => Err(Refusal::WrongInterpreter),
            });
        loadable.map(Some).map_err(|cause| match cause {
            Refusal::Missing if program.isa != Isa::X86_64 => {
                Refusal::Interpreter(path.clone(), Box::new(Refusal::NoRoot(program.isa)))
            }
            cause => Refusal::Interpreter(path.clone(), Box::new(cause)),
        })
    }
}
