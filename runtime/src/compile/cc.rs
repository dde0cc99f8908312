//! Has the system's C compiler build a program that a module can be made from.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::Error;

const C_PLUS_PLUS: [&str; 6] = ["cc", "cpp", "cxx", "c++", "C", "ii"];
/// C, assembly, objects and archives.
const OTHERS: [&str; 6] = ["c", "i", "s", "S", "o", "a"];

/// These come before the user's flags, which can so override them.
const DEFAULTS: [&str; 3] = ["-O2", "-g", "-fasynchronous-unwind-tables"];
const LINKING: [&str; 3] = ["-static", "-Wl,--emit-relocs", "-lm"];

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|&known| own == known))
}

/// Whether the name of the file is one that a C compiler knows what to do with.
pub fn takes(path: &Path) -> bool {
    has_extension(path, &C_PLUS_PLUS) || has_extension(path, &OTHERS)
}

/// Builds `inputs` into the program `output`. The compiler writes its own messages to standard error.
pub fn build(inputs: &[PathBuf], flags: &[OsString], output: &Path) -> Result<(), Error> {
    let is_c_plus_plus = inputs.iter().any(|input| has_extension(input, &C_PLUS_PLUS));
    let (variable, usual) = if is_c_plus_plus { ("CXX", "c++") } else { ("CC", "cc") };
    // As for make, the variable may hold a wrapper or options too.
    let setting = std::env::var_os(variable).unwrap_or_default();
    let words = setting.as_bytes().split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let mut words = words.map(std::ffi::OsStr::from_bytes);
    let name = words.next().unwrap_or(usual.as_ref());
    let mut command = Command::new(name);
    command.args(words).args(DEFAULTS).args(inputs).args(flags).args(LINKING).arg("-o").arg(output);
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(Error::CompilerFailed(name.into(), status)),
        Err(error) => Err(Error::NoCompiler(name.into(), error, variable)),
    }
}
