//! `weft asm` and `weft disasm`.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use weft_translator::module::MAX_SIZE;

use super::{FAILED, Failure};
use crate::module::{self, Module, TextError};
use crate::output;
use crate::tools::Escaped;

/// How many bytes of a line are shown on each side of a mistake's start.
const CONTEXT: usize = 100;
/// The mode of a text file, before the umask.
const DOCUMENT: u32 = 0o666;

#[derive(Args)]
pub struct Assemble {
    /// The text of a module
    #[arg(value_name = "FILE.wbt")]
    input: PathBuf,
    /// Where to write the module
    #[arg(short, long, value_name = "FILE.wbc")]
    output: PathBuf,
}

#[derive(Args)]
pub struct Disassemble {
    /// A module
    #[arg(value_name = "FILE.wbc")]
    input: PathBuf,
    /// Write the text to a file rather than standard output
    #[arg(short, long, value_name = "FILE.wbt")]
    output: Option<PathBuf>,
}

fn failure(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::of_file(FAILED, path.as_os_str(), cause)
}

/// Reads a file or a pipe.
fn read(path: &Path) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    let size = File::open(path).and_then(|file| match file.metadata()?.len() {
        size if size > MAX_SIZE => Ok(size),
        _ => file.take(MAX_SIZE + 1).read_to_end(&mut bytes).map(|size| size as u64),
    });
    match size.map_err(|error| failure(path, format_args!("cannot read: {error}; check the path")))? {
        ..=MAX_SIZE => Ok(bytes),
        _ => Err(failure(path, format_args!("it is larger than the limit of {} MiB; make it smaller", MAX_SIZE >> 20))),
    }
}

fn write(path: &Path, bytes: &[u8], mode: u32, input: &Path) -> Result<(), Failure> {
    if output::is_same_file(path, input) {
        return Err(failure(path, "the output would replace the input; name another file after -o"));
    }
    output::replace(path, bytes, mode)
        .map_err(|error| failure(path, format_args!("cannot write: {error}; name another file")))
}

/// The place and the message, then the line with carets under the mistake.
fn explain(path: &Path, text: &[u8], error: &TextError) -> String {
    let ((number, line), span) = (error.line(text), &error.span);
    let is_boundary = |at: &usize| !matches!(text.get(*at), Some(0x80..0xc0));
    let column = 1 + (line.start..span.start).filter(is_boundary).count();
    let first =
        (span.start.saturating_sub(CONTEXT).max(line.start)..span.start).find(is_boundary).unwrap_or(span.start);
    let last = ((span.start + CONTEXT).min(line.end)..line.end).find(is_boundary).unwrap_or(line.end);
    let middle = span.end.min(last);
    let [before, culprit, after] =
        [first..span.start, span.start..middle, middle..last].map(|part| Escaped::source(&text[part]));
    let (margin, carets) = (" ".repeat(before.chars().count()), "^".repeat(culprit.chars().count().max(1)));
    let name = Escaped::path(path);
    format!("{name}:{number}:{column}: {error}\n  {before}{culprit}{after}\n  {margin}{carets}")
}

impl Assemble {
    pub(super) fn run(&self) -> Result<(), Failure> {
        let text = read(&self.input)?;
        if Module::is_module(&text) {
            return Err(failure(&self.input, "it is a module already; `weft disasm` gives its text"));
        }
        let module = module::assemble(&text).map_err(|error| Failure::own(explain(&self.input, &text, &error)))?;
        write(&self.output, module.bytes(), output::EXECUTABLE, &self.input)
    }
}

impl Disassemble {
    pub(super) fn run(&self) -> Result<(), Failure> {
        let module = Module::load(read(&self.input)?).map_err(|error| failure(&self.input, error))?;
        let text = module::disassemble(&module);
        if let Some(path) = &self.output {
            return write(path, text.to_string().as_bytes(), DOCUMENT, &self.input);
        }
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        let written = write!(out, "{text}").and_then(|()| out.flush());
        written.map_err(|error| Failure::own(format_args!("cannot write the text: {error}; name a file with -o")))
    }
}
