//! `weft run --sandbox`: runs a program in a [`Machine`], and ends as it does.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::Args;

use super::options::{self, Run, parse_size};
use super::{CANNOT_RUN, FAILED, Failure, NOT_FOUND};
use crate::{Config, Engine, Error, FaultKind, Linux, Machine, Program, Stop};

const HEADING: &str = "Sandbox";
/// The options that a machine has no use for.
const OF_PROCESSES: [&str; 12] = [
    "dispatch",
    "stats",
    "perf_map",
    "cache_size",
    "disable_passes",
    "root",
    "cpu",
    "port",
    "strace",
    "log",
    "log_file",
    "inherit",
];

#[derive(Args, Default)]
pub struct Sandbox {
    /// Run a static program or a module with no access to the host but its standard streams and -E variables
    #[arg(long = "sandbox", conflicts_with_all = OF_PROCESSES, help_heading = HEADING)]
    pub is_on: bool,
    /// Let it read and change the files under DIR
    #[arg(long = "dir", value_name = "DIR", requires = "is_on", help_heading = HEADING)]
    folders: Vec<PathBuf>,
    /// Stop it after N instructions
    #[arg(long, value_name = "N", requires = "is_on", help_heading = HEADING)]
    fuel: Option<u64>,
    /// Limit its memory and translations [default: 8G]
    #[arg(long, value_name = "SIZE", requires = "is_on", help_heading = HEADING)]
    #[arg(value_parser = |text: &str| parse_size(text).ok_or("give a size, such as 64M"))]
    memory: Option<u64>,
}

/// Ends the process by `signal`, with no core dump, as that would not be the guest's.
fn die_of(signal: i32) -> ! {
    // SAFETY: nothing runs afterward.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        if !matches!(signal, libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU) {
            libc::raise(signal);
        }
    }
    crate::host::exit(128 + signal)
}

impl Run {
    fn config(&self) -> Result<Config, Failure> {
        let config = match self.engine {
            options::Engine::Mirror => return Err(Failure::own("mirror has no sandbox; leave out --engine")),
            options::Engine::Interp => Config::new().engine(Engine::Interpreter),
            _ => Config::new().prefer_low_memory(true),
        };
        let config = self.hot_after.map_or(config, |runs| config.hot_after(runs));
        Ok(self.sandbox.memory.map_or(config, |limit| config.memory_limit(limit)))
    }

    fn grants(&self) -> Result<Linux, Failure> {
        let (mut variables, name) = (Vec::<OsString>::new(), self.name.as_ref().unwrap_or(&self.command[0]));
        self.edit_environment(&mut variables)?;
        let mut linux = Linux::new().inherit_streams().args([name]).args(&self.command[1..]);
        for variable in &variables {
            let mut parts = variable.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
            linux = linux.env(parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        }
        // The guest knows a folder by the host's paths, so that its arguments mean what they do in the shell.
        for folder in &self.sandbox.folders {
            let paths = [std::path::absolute(folder), folder.canonicalize()];
            let mut paths = Vec::from(paths.map(|path| path.unwrap_or_else(|_| folder.clone())));
            paths.dedup();
            for path in paths {
                let granted = linux.dir(folder, path);
                linux = granted.or(Err(Failure::of_file(FAILED, folder.as_os_str(), "no such folder; check --dir")))?;
            }
        }
        let here = std::env::current_dir().ok().filter(|_| !self.sandbox.folders.is_empty());
        Ok(linux.current_dir(here.unwrap_or_default()))
    }

    /// Returns only if weft fails.
    pub(super) fn run_in_sandbox(&self, search_path: Option<&OsStr>) -> Result<std::convert::Infallible, Failure> {
        if !matches!(self.watcher, super::tools::Watcher::None) {
            return Err(Failure::own(
                "--sandbox goes only with `weft run`; use the library's hooks to watch a sandbox",
            ));
        }
        let (config, linux, path) =
            (self.config()?, self.grants()?, super::find_program(&self.command[0], search_path)?);
        let failure = |status, cause: &dyn std::fmt::Display| Failure::of_file(status, path.as_os_str(), cause);
        let run = || {
            let mut machine = Machine::new(&Program::load(config, &path)?)?;
            machine.start(linux)?;
            machine.set_fuel(self.sandbox.fuel);
            Ok((machine.run()?, machine.pc()))
        };
        let (stop, pc) = run().map_err(|error| match error {
            Error::Unreadable { source, .. } if source.kind() == std::io::ErrorKind::NotFound => {
                failure(NOT_FOUND, &"no such file; check the path")
            }
            Error::Unreadable { source, .. } => failure(CANNOT_RUN, &source),
            Error::BadProgram(_) => failure(CANNOT_RUN, &error),
            Error::MemoryLimit => failure(CANNOT_RUN, &"it does not fit in the memory limit; raise --memory"),
            _ => failure(FAILED, &error),
        })?;
        let signal = match stop {
            Stop::Exit(status) => crate::host::exit(status),
            Stop::Signal(signal) => die_of(signal),
            Stop::OutOfFuel => return Err(failure(FAILED, &format_args!("out of fuel at {pc:#x}; raise --fuel"))),
            Stop::Breakpoint => libc::SIGTRAP,
            Stop::Fault(fault) => match fault.kind {
                FaultKind::Misaligned => libc::SIGBUS,
                FaultKind::Divide | FaultKind::Float => libc::SIGFPE,
                _ => libc::SIGSEGV,
            },
            Stop::Returned => libc::SIGSEGV,
            _ => libc::SIGILL,
        };
        if std::io::IsTerminal::is_terminal(&std::io::stderr()) {
            crate::tools::warn(failure(FAILED, &Error::Stopped(stop)).message);
        }
        die_of(signal)
    }
}
