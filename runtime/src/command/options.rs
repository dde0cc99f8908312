//! The grammar of the command line.

use std::ffi::OsString;
use std::io::Write;
use std::os::fd::RawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Arg, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use weft_translator::Config;
use weft_translator::opt::Passes;

use super::Failure;
use super::tools::{Count, Cover, Part, ProcessorChoice, Trace, Watcher, parse_processor, parse_tool_file};
use crate::linux::{DiskCache, Role};
use crate::tools::Escaped;

const EXAMPLES: &str = "\
Examples:
  weft ls -l                    run a program
  weft --stats python3 app.py   and count the translator's work
  weft trace -o ls.trace ls     print each block as it is translated
  weft count ./app              count its instructions, by function
  weft cover -o app.drcov ./app record the code that runs
  weft -cpu x86-64-v2 ./app     check that it runs on an older processor
  weft --sandbox --dir . ./app  let it reach nothing but this folder
  weft -g 1234 ./app            wait for GDB's `target remote :1234`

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
    /// Run a program, and count its instructions exactly, in all and by function
    Count(Count),
    /// Run a program, and record which of its code runs
    Cover(Cover),
    /// Make a bytecode module of C or C++ sources, or of a static ELF program
    Compile(crate::compile::Request),
    /// Make a bytecode module from its text form
    Asm(super::assembler::Assemble),
    /// Print the text form of a bytecode module
    Disasm(super::assembler::Disassemble),
    /// Print the line that registers weft with binfmt_misc
    Binfmt {
        /// Whose programs it is to run
        #[arg(value_enum, default_value_t)]
        isa: super::binfmt::Foreign,
    },
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Engine {
    /// The fastest that runs the program
    #[default]
    Auto,
    /// Copy x86-64 instructions, and rewrite only those that must change
    Mirror,
    /// Lift to bytecode and compile that
    Jit,
    /// Lift to bytecode and interpret it, with no executable memory
    Interp,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum DispatchMethod {
    /// Each op holds its handler's address
    #[default]
    Direct,
    /// Each handler jumps through a table
    Indirect,
    /// One loop switches on each op
    Switch,
}

#[derive(Args, Default)]
pub struct Run {
    /// How to run the guest's code
    #[arg(long, value_enum, default_value_t)]
    pub engine: Engine,
    /// How the interpreter goes from op to op
    #[arg(long, value_enum, default_value_t)]
    pub dispatch: DispatchMethod,
    /// With `--engine jit`, how often a block runs before it is compiled as part of a region [default: 1000]
    #[arg(long, value_name = "RUNS", value_parser = clap::value_parser!(u16).range(..=32767))]
    pub hot_after: Option<u16>,
    /// Print counts of the translator's work when each process ends
    #[arg(long)]
    pub stats: bool,
    /// Write /tmp/perf-PID.map, so that `perf report` names the guest's functions
    #[arg(long)]
    pub perf_map: bool,
    /// The room for translated code, from 64K to 1G [default: 256M]
    #[arg(long, value_name = "SIZE", value_parser = parse_cache_size)]
    pub cache_size: Option<u32>,
    /// Where to keep translations between runs, or `off` [default: $WEFT_DISK_CACHE, or ~/.cache/weft/translations]
    #[arg(long, value_name = "DIR")]
    pub disk_cache: Option<PathBuf>,
    /// Switch off these passes of the optimizer, or `all`
    #[arg(long, value_name = "PASSES")]
    pub disable_passes: Option<Passes>,
    #[command(flatten)]
    pub sandbox: super::sandbox::Sandbox,
    /// Look for the guest's libraries and other files under ROOT first [default: $QEMU_LD_PREFIX]
    #[arg(short = 'L', value_name = "ROOT", help_heading = QEMU)]
    pub root: Option<PathBuf>,
    /// Set a variable in the guest's environment
    #[arg(short = 'E', value_name = "VAR=VALUE", help_heading = QEMU)]
    pub set: Vec<OsString>,
    /// Remove a variable from the guest's environment
    #[arg(short = 'U', value_name = "VAR", help_heading = QEMU)]
    pub unset: Vec<OsString>,
    /// Give the guest this as its first argument
    #[arg(short = '0', value_name = "ARGV0", allow_hyphen_values = true, help_heading = QEMU)]
    pub name: Option<OsString>,
    /// The processor: x86-64, x86-64-v2, x86-64-v3, x86-64-v4, a name such as Nehalem, or max [default: max]
    #[arg(long, value_name = "MODEL", value_parser = parse_processor, help_heading = QEMU)]
    pub cpu: Option<ProcessorChoice>,
    /// Wait for GDB on this port of 127.0.0.1; with 0, weft picks one and prints it
    #[arg(short = 'g', value_name = "PORT", help_heading = QEMU)]
    pub port: Option<u16>,
    /// Print each system call
    #[arg(long, help_heading = QEMU)]
    pub strace: bool,
    /// Trace blocks as they are translated (in_asm, op, out_asm) or run (exec, cpu)
    #[arg(short = 'd', value_enum, value_delimiter = ',', value_name = "PARTS", hide_possible_values = true)]
    #[arg(help_heading = QEMU)]
    pub log: Vec<Part>,
    /// Write reports to FILE rather than standard error
    #[arg(short = 'D', value_name = "FILE", help_heading = QEMU)]
    pub log_file: Option<PathBuf>,
    #[arg(long, hide = true, value_parser = OsStringValueParser::new().try_map(|text| parse_inherited(text.as_bytes())))]
    pub inherit: Option<Inherited>,
    #[arg(long, hide = true, requires = "inherit")]
    pub lineage: Option<String>,
    #[arg(long, hide = true, requires = "inherit", value_parser = parse_tool_file)]
    pub tool_file: Vec<(Role, RawFd)>,
    #[arg(skip)]
    pub watcher: Watcher,
    /// An ELF program, a #! script or a .wbc module, and its arguments; a bare name is looked up in PATH
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

const QEMU: &str = "Options as in qemu-user";

/// What a weft passes to the one that it becomes when its guest calls `execve`.
#[derive(Clone)]
pub struct Inherited {
    /// Negative if the program's path comes first among the arguments instead.
    pub program: RawFd,
    pub report: RawFd,
    pub weft: RawFd,
    pub disk_cache: Option<DiskCache>,
}

/// A number of bytes, with or without a unit.
pub fn parse_size(text: &str) -> Option<u64> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let shift = match text[digits.len()..].to_ascii_lowercase().as_str() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        "t" | "tb" | "tib" => 40,
        _ => return None,
    };
    digits.parse::<u64>().ok()?.checked_mul(1 << shift)
}

fn parse_cache_size(text: &str) -> Result<u32, &'static str> {
    let size = parse_size(text).and_then(|size| size.try_into().ok());
    size.filter(|size| Config::CACHE_SIZES.contains(size)).ok_or("give a size from 64K to 1G, such as 32M")
}

fn parse_inherited(text: &[u8]) -> Result<Inherited, &'static str> {
    let mut parts = text.splitn(4, |&byte| byte == b',');
    let mut number = || str::from_utf8(parts.next()?).ok()?.parse().ok();
    let ([Some(program), Some(report), Some(weft)], Some(folder)) = ([number(), number(), number()], parts.next())
    else {
        return Err("this option is only for weft to pass to itself");
    };
    let disk_cache = (!folder.is_empty()).then(|| DiskCache(OsString::from_vec(folder.into()).into()));
    Ok(Inherited { program, report, weft, disk_cache })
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

/// qemu-user spells its long options with one dash. `grammar` says which options the next argument belongs to.
fn double_dashes(arguments: &mut [OsString], grammar: &clap::Command) {
    let options = || grammar.find_subcommand("trace").into_iter().flat_map(clap::Command::get_arguments);
    let mut index = 1 + usize::from(arguments.get(1).is_some_and(|first| grammar.find_subcommand(first).is_some()));
    while let Some(argument) = arguments.get_mut(index).filter(|it| it.as_bytes().starts_with(b"-") && *it != "--") {
        if argument == "-cpu" || argument == "-strace" {
            *argument = OsString::from_vec([b"-", argument.as_bytes()].concat());
        }
        let is_spelled = |option: &Arg| {
            let spellings =
                [option.get_long().map(|name| format!("--{name}")), option.get_short().map(|name| format!("-{name}"))];
            spellings.into_iter().flatten().any(|spelling| *argument == *spelling)
        };
        index += 1 + usize::from(options().any(|option| is_spelled(option) && option.get_action().takes_values()));
    }
}

/// Reads the options. Most runs have none, and building the parser would be a noticeable part of their start-up.
pub fn read_options(mut arguments: Vec<OsString>) -> Result<Run, Failure> {
    let is_plain = |first: &OsString| {
        !first.as_bytes().starts_with(b"-")
            && !["run", "trace", "count", "cover", "compile", "asm", "disasm", "binfmt"]
                .iter()
                .any(|tool| first == tool)
    };
    match &arguments[..] {
        [_, first, ..] if is_plain(first) => return Ok(Run { command: arguments.split_off(1), ..Run::default() }),
        [_, first, second, _, _, ..] if second == "--" => {
            let inherit = first.as_bytes().strip_prefix(b"--inherit=").and_then(|text| parse_inherited(text).ok());
            if inherit.is_some() {
                return Ok(Run { inherit, command: arguments.split_off(3), ..Run::default() });
            }
        }
        _ => {}
    }
    let grammar = Command::command();
    double_dashes(&mut arguments, &grammar);
    let parsed = grammar.try_get_matches_from(arguments).and_then(|matches| Command::from_arg_matches(&matches));
    let parsed = parsed.map_err(|error| usage_failure(&error))?;
    Ok(match parsed.tool {
        Some(Tool::Trace(trace)) => trace.into(),
        Some(Tool::Count(count)) => count.into(),
        Some(Tool::Cover(cover)) => cover.into(),
        Some(Tool::Run(run)) => run,
        Some(Tool::Compile(request)) => {
            request.run().map_err(Failure::own)?;
            crate::host::exit(0)
        }
        Some(Tool::Asm(request)) => crate::host::exit(request.run().map(|()| 0)?),
        Some(Tool::Disasm(request)) => crate::host::exit(request.run().map(|()| 0)?),
        Some(Tool::Binfmt { isa }) => {
            let weft = std::env::current_exe()
                .map_err(|error| Failure::own(format_args!("cannot find weft's own path: {error}; mount /proc")))?;
            let written = writeln!(std::io::stdout(), "{}", super::binfmt::registration(isa, &weft));
            crate::host::exit(if written.is_ok() { 0 } else { super::FAILED })
        }
        None => parsed.run,
    })
}
