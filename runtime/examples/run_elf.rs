//! Runs a static program in a sandbox, which can read the current folder and nothing else.
//!
//! `cargo run --example run_elf -- PROGRAM [ARGS...]`

use std::process::ExitCode;

use weft::{Config, Linux, Machine, Program, Stop};

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let program = Program::load(Config::new().memory_limit(1 << 30), arguments.first().ok_or("name a program")?)?;
    let mut machine = Machine::new(&program)?;
    machine.start(Linux::new().args(&arguments).inherit_streams().read_only_dir(".", "/")?)?;
    match machine.run()? {
        Stop::Exit(status) => Ok(ExitCode::from(status as u8)),
        stop => Err(format!("the guest was stopped by {stop}").into()),
    }
}
