//! The command line.

use std::ffi::{CString, OsString};
use std::os::fd::RawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Args, Parser, Subcommand, ValueEnum};
use weft_translator::{Config, EngineKind};

use super::Failure;
use crate::linux::Settings;
use crate::tools::{Escaped, Requests};

const EXAMPLES: &str = "\
Examples:
  weft ls -l                    run a program
  weft --stats python3 app.py   and count the translator's work
  weft trace -o ls.trace ls     print each block as it is translated

Everything after PROGRAM is the guest's. weft exits as the guest does, or with 125 if it fails itself,
126 if it cannot run PROGRAM and 127 if there is none.";

/// Runs a Linux program by translating it, block by block, into cached host code
#[derive(Parser)]
#[command(name = "weft", version, after_help = EXAMPLES, args_conflicts_with_subcommands = true)]
#[command(subcommand_negates_reqs = true, disable_help_subcommand = true, arg_required_else_help = true)]
struct Command {
    #[command(subcommand)]
    tool: Option<Tool>,
    #[command(flatten)]
    run: Run,
}

#[derive(Subcommand)]
enum Tool {
    /// Run a program (the default)
    Run(Run),
    /// Run a program, and print each block as it is translated
    Trace(Trace),
}

#[derive(Args)]
struct Trace {
    /// Write the trace to FILE rather than standard error
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    run: Run,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Engine {
    /// The fastest that runs the program
    #[default]
    Auto,
    /// Copy x86-64 instructions, and rewrite only those that must change
    Mirror,
}

#[derive(Args, Default)]
struct Run {
    /// How to run the guest's code
    #[arg(long, value_enum, default_value_t)]
    engine: Engine,
    /// Print counts of the translator's work when each process ends
    #[arg(long)]
    stats: bool,
    /// Write /tmp/perf-PID.map, so that `perf report` names the guest's functions
    #[arg(long)]
    perf_map: bool,
    /// The room for translated code, from 64K to 1G [default: 256M]
    #[arg(long, value_name = "SIZE", value_parser = parse_cache_size)]
    cache_size: Option<u32>,
    #[arg(long, hide = true, value_parser = parse_inherited)]
    inherit: Option<Inherited>,
    /// An ELF program or a #! script, and its arguments; a bare name is looked up in PATH
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// The descriptors that a weft passes to the one that it becomes when its guest calls `execve`.
#[derive(Clone, Copy)]
pub struct Inherited {
    pub program: RawFd,
    pub report: RawFd,
    pub weft: RawFd,
}

/// What the command line asks for.
pub struct Invocation {
    pub settings: Settings,
    pub output: Option<PathBuf>,
    pub inherited: Option<Inherited>,
    /// The guest's arguments, not empty. With `inherited`, the program's path comes before them.
    pub command: Vec<OsString>,
}

fn parse_cache_size(text: &str) -> Result<u32, &'static str> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let shift = match text[digits.len()..].to_ascii_lowercase().as_str() {
        "" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        _ => None,
    };
    let size = digits.parse::<u32>().ok().zip(shift).and_then(|(number, shift)| number.checked_mul(1 << shift));
    size.filter(|size| Config::CACHE_SIZES.contains(size)).ok_or("give a size from 64K to 1G, such as 32M")
}

fn parse_inherited(text: &str) -> Result<Inherited, &'static str> {
    match text.split(',').map_while(|number| number.parse().ok()).collect::<Vec<_>>()[..] {
        [program, report, weft] if program >= 0 => Ok(Inherited { program, report, weft }),
        _ => Err("this option is only for weft to pass to itself"),
    }
}

/// Prints help if that is what was asked for, and otherwise puts clap's complaint on one line.
fn usage_failure(error: &clap::Error) -> Failure {
    let status = match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => 0,
        ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => super::FAILED,
        _ => {
            let text = error.to_string();
            let complaint = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
            let complaint = complaint.split_whitespace().collect::<Vec<_>>().join(" ");
            return Failure::own(format_args!("{}; see `weft --help`", Escaped(complaint.as_bytes())));
        }
    };
    let _ = error.print();
    crate::host::exit(status)
}

pub fn parse(arguments: Vec<OsString>) -> Result<Invocation, Failure> {
    let parsed = Command::try_parse_from(&arguments).map_err(|error| usage_failure(&error))?;
    let (run, output, trace) = match parsed.tool {
        Some(Tool::Trace(Trace { output, run })) => (run, output, true),
        Some(Tool::Run(run)) => (run, None, false),
        None => (parsed.run, None, false),
    };
    let own = arguments.len() - run.command.len();
    let is_passed_on = |argument: &OsString| argument != "--" && !argument.as_bytes().starts_with(b"--inherit");
    let options = arguments.into_iter().take(own).filter(is_passed_on);
    let settings = Settings {
        engine: match run.engine {
            Engine::Auto => None,
            Engine::Mirror => Some(EngineKind::Mirror),
        },
        cache_size: run.cache_size,
        reports: Requests { trace, stats: run.stats, perf_map: run.perf_map },
        options: options.filter_map(|argument| CString::new(argument.into_vec()).ok()).collect(),
    };
    Ok(Invocation { settings, output, inherited: run.inherit, command: run.command })
}
