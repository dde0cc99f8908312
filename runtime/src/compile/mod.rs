//! `weft compile`: makes a bytecode module of a static ELF program, or of sources that the C compiler first builds into
//! one. `docs/compile.md` describes it.

mod cc;
mod convention;
mod discover;
mod emit;
mod escape;
mod program;
mod unwind;
mod variables;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use goblin::elf::header::ELFMAG;
use memmap2::Mmap;

use self::discover::Code;
use self::escape::Remark;
use self::program::Program;
use self::unwind::Tables;
use crate::elf::{Defect, Image};
use crate::module::{Module, ModuleError};
use crate::output;
use crate::tools::Escaped;

/// What to compile.
#[derive(clap::Args)]
pub struct Request {
    /// Explain each decision of escape analysis
    #[arg(short = 'm')]
    explains: bool,
    /// One static ELF program, or the C, C++, assembly and object files of one
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,
    /// The module to write
    #[arg(short, long, value_name = "FILE.wbc")]
    output: PathBuf,
    /// Flags for the compiler that $CC or $CXX names, after `-O2 -g`
    #[arg(value_name = "CC_FLAGS", last = true)]
    flags: Vec<OsString>,
}

/// Why no module can be made of a program.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("cannot read it: {0}; check the name")]
    Unreadable(#[from] io::Error),
    #[error("it is neither an ELF program nor named as a source is; give a .c, .cpp, .s, .o or .a file")]
    Unknown,
    #[error("a program that is already built goes alone; leave out the other inputs and the C flags")]
    NotAlone,
    #[error("it is also the output; name another with -o")]
    IsOutput,
    #[error(transparent)]
    Defect(#[from] Defect),
    #[error("modules are made of x86-64 and AArch64 programs; build it for one of those")]
    Isa,
    #[error("it is dynamically linked; link it with -static -Wl,--emit-relocs")]
    Dynamic,
    #[error("it has no symbols; link it with -Wl,--emit-relocs, and do not strip it")]
    Stripped,
    #[error("it has no relocations; link it with -Wl,--emit-relocs")]
    NoRelocations,
    #[error(
        "it has no relocations; build it with -ldflags '-linkmode=external -extldflags \"-static -Wl,--emit-relocs\"'"
    )]
    NoRelocationsInGo,
    #[error("it makes machine code on the stack, for a pointer to the nested function {0}; move that to file scope")]
    Trampoline(String),
    #[error("it does not fit a module: {0}")]
    Module(#[from] ModuleError),
}

/// Why `weft compile` has written nothing.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {}", Escaped::path(.0), .1)]
    Input(PathBuf, Refusal),
    #[error("{}: cannot write: {}; name another file, or make room", Escaped::path(.0), .1)]
    Output(PathBuf, io::Error),
    #[error("{}: cannot run the compiler: {}; install it, or name one in ${}", Escaped::path(.0), .1, .2)]
    NoCompiler(PathBuf, io::Error, &'static str),
    #[error("{} failed with {}; mend what it reports", Escaped::path(.0), .1)]
    CompilerFailed(PathBuf, ExitStatus),
}

impl Request {
    /// Writes the module, and any explanations to standard error.
    pub fn run(&self) -> Result<(), Error> {
        for input in &self.inputs {
            self.check(input).map_err(|refusal| Error::Input(input.clone(), refusal))?;
        }
        let compiled = if cc::takes(&self.inputs[0]) {
            let folder = tempfile::tempdir().map_err(|error| Error::Output(std::env::temp_dir(), error))?;
            let built = folder.path().join("program");
            cc::build(&self.inputs, &self.flags, &built)?;
            compile(&built, self.explains)
        } else {
            compile(&self.inputs[0], self.explains)
        };
        let (module, remarks) = compiled.map_err(|refusal| Error::Input(self.inputs[0].clone(), refusal))?;
        output::replace(&self.output, module.bytes(), output::EXECUTABLE)
            .map_err(|error| Error::Output(self.output.clone(), error))?;
        // The module is written, so a reader that has gone is no failure.
        let _ = print(&remarks);
        Ok(())
    }

    fn check(&self, input: &Path) -> Result<(), Refusal> {
        fs::metadata(input)?;
        if output::is_same_file(input, &self.output) {
            return Err(Refusal::IsOutput);
        }
        if !cc::takes(input) {
            open(input)?;
            if self.inputs.len() > 1 || !self.flags.is_empty() {
                return Err(Refusal::NotAlone);
            }
        }
        Ok(())
    }
}

/// Opens and maps an ELF file.
fn open(path: &Path) -> Result<(File, Mmap), Refusal> {
    if !fs::metadata(path)?.is_file() {
        return Err(Refusal::Unknown);
    }
    let file = File::open(path)?;
    // SAFETY: the mapping is only read, and as for any compiler the inputs must not change while it runs.
    let bytes = unsafe { Mmap::map(&file) }?;
    if bytes.starts_with(ELFMAG) { Ok((file, bytes)) } else { Err(Refusal::Unknown) }
}

fn compile(path: &Path, explains: bool) -> Result<(Module, Vec<Remark>), Refusal> {
    let (file, bytes) = open(path)?;
    let program = Program::read(&bytes, Image::read(&file, bytes.len() as u64, &bytes)?)?;
    let tables = Tables::read(&program);
    let code = Code::discover(&program, &tables);
    // A short program in assembly may have had none to keep.
    if code.uses_pointers && !program.has_relocations {
        let is_go = program.symbols.iter().any(|symbol| symbol.name == "runtime.goexit.abi0");
        return Err(if is_go { Refusal::NoRelocationsInGo } else { Refusal::NoRelocations });
    }
    let (rewritten, remarks) = escape::analyse(&program, &tables, &code, explains);
    Ok((emit::module(&program, &code, &rewritten)?, remarks))
}

/// Prints remarks as a compiler does, with paths that start from the current folder if they can.
fn print(remarks: &[Remark]) -> io::Result<()> {
    let (here, mut out) = (std::env::current_dir().unwrap_or_default(), io::BufWriter::new(io::stderr()));
    for Remark { place, line, text } in remarks {
        let line = if *line == 0 { String::new() } else { format!(":{line}") };
        let place = Escaped::path(place.strip_prefix(&here).unwrap_or(place));
        writeln!(out, "{place}{line}: {}", Escaped(text.as_bytes()))?;
    }
    out.flush()
}
