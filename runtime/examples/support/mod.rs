//! Builds the examples' guests.

use std::error::Error;
use std::path::Path;
use std::process::Command;

use weft::{Config, Program};

/// Compiles a file of `examples/guests` and loads it. `CC=aarch64-linux-gnu-gcc` makes an AArch64 guest.
pub fn guest(name: &str, config: Config) -> Result<Program, Box<dyn Error>> {
    let (folder, compiler) = (tempfile::tempdir()?, std::env::var_os("CC").unwrap_or("cc".into()));
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/guests").join(name);
    let program = folder.path().join("guest");
    if !Command::new(compiler).args(["-O2", "-static", "-o"]).args([&program, &source]).status()?.success() {
        return Err(format!("{name} does not compile").into());
    }
    Ok(Program::load(config, program)?)
}
