//! The command line.

use std::ffi::{CString, OsString};
use std::io::Write;
use std::os::fd::RawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Args, Parser, Subcommand, ValueEnum};
use weft_translator::interp::Dispatch;
use weft_translator::opt::Passes;
use weft_translator::{Config, EngineKind, Tiering};

use super::Failure;
use super::binfmt::Handover;
use crate::linux::root::Root;
use crate::linux::{InitialStack, Settings};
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
    /// Print the line that registers weft with binfmt_misc for AArch64 programs
    Binfmt,
}

#[derive(Args)]
struct Trace {
    /// What to show of each block
    #[arg(long, value_enum, value_delimiter = ',', value_name = "PARTS", default_value = "guest,bytecode,host")]
    show: Vec<Part>,
    /// Write the trace to FILE rather than standard error
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    run: Run,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    #[value(alias = "in_asm")]
    Guest,
    #[value(alias = "op", alias = "op_opt")]
    Bytecode,
    #[value(alias = "out_asm")]
    Host,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Engine {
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
enum DispatchMethod {
    /// Each op holds its handler's address
    #[default]
    Direct,
    /// Each handler jumps through a table
    Indirect,
    /// One loop switches on each op
    Switch,
}

#[derive(Args, Default)]
struct Run {
    /// How to run the guest's code
    #[arg(long, value_enum, default_value_t)]
    engine: Engine,
    /// How the interpreter goes from op to op
    #[arg(long, value_enum, default_value_t)]
    dispatch: DispatchMethod,
    /// With `--engine jit`, how often a block runs before it is compiled as part of a region [default: 1000]
    #[arg(long, value_name = "RUNS", value_parser = clap::value_parser!(u16).range(..=32767))]
    hot_after: Option<u16>,
    /// Print counts of the translator's work when each process ends
    #[arg(long)]
    stats: bool,
    /// Write /tmp/perf-PID.map, so that `perf report` names the guest's functions
    #[arg(long)]
    perf_map: bool,
    /// The room for translated code, from 64K to 1G [default: 256M]
    #[arg(long, value_name = "SIZE", value_parser = parse_cache_size)]
    cache_size: Option<u32>,
    /// Switch off these passes of the optimizer, or `all`
    #[arg(long, value_name = "PASSES")]
    disable_passes: Option<Passes>,
    /// Look for the guest's libraries and other files under ROOT first [default: $QEMU_LD_PREFIX]
    #[arg(short = 'L', value_name = "ROOT", help_heading = QEMU)]
    root: Option<PathBuf>,
    /// Set a variable in the guest's environment
    #[arg(short = 'E', value_name = "VAR=VALUE", help_heading = QEMU)]
    set: Vec<OsString>,
    /// Remove a variable from the guest's environment
    #[arg(short = 'U', value_name = "VAR", help_heading = QEMU)]
    unset: Vec<OsString>,
    /// Give the guest this as its first argument
    #[arg(short = '0', value_name = "ARGV0", allow_hyphen_values = true, help_heading = QEMU)]
    name: Option<OsString>,
    /// The processor: an AArch64 guest gets a Neoverse N1, and an x86-64 guest all that its engine offers
    #[arg(long, value_name = "MODEL", value_parser = ["max", "neoverse-n1"], help_heading = QEMU)]
    cpu: Option<String>,
    /// Print each system call
    #[arg(long, help_heading = QEMU)]
    strace: bool,
    /// Trace each block as it is translated: in_asm, op, out_asm
    #[arg(short = 'd', value_enum, value_delimiter = ',', value_name = "PARTS", hide_possible_values = true)]
    #[arg(help_heading = QEMU)]
    log: Vec<Part>,
    /// Write reports to FILE rather than standard error
    #[arg(short = 'D', value_name = "FILE", help_heading = QEMU)]
    log_file: Option<PathBuf>,
    #[arg(long, hide = true, value_parser = parse_inherited)]
    inherit: Option<Inherited>,
    /// An ELF program or a #! script, and its arguments; a bare name is looked up in PATH
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

const QEMU: &str = "Options as in qemu-user";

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
    /// The program to run, as it was named.
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// Whether `mirror` was asked for by the user, rather than by a weft that is running another program.
    pub insists_on_mirror: bool,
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

/// qemu-user spells its long options with one dash.
fn double_dashes(arguments: &mut [OsString]) {
    const TAKE_VALUES: [&str; 15] = [
        "--engine",
        "--dispatch",
        "--cache-size",
        "--disable-passes",
        "--show",
        "--output",
        "--cpu",
        "-cpu",
        "-o",
        "-L",
        "-E",
        "-U",
        "-0",
        "-d",
        "-D",
    ];
    let mut index = 1 + usize::from(arguments.get(1).is_some_and(|first| first == "run" || first == "trace"));
    while let Some(argument) = arguments.get_mut(index).filter(|it| it.as_bytes().starts_with(b"-") && *it != "--") {
        index += 1 + usize::from(TAKE_VALUES.iter().any(|option| argument == option));
        if argument == "-cpu" || argument == "-strace" {
            *argument = OsString::from_vec([b"-", argument.as_bytes()].concat());
        }
    }
}

fn name_of(value: impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

impl Run {
    /// The options that hold for every program that the guest goes on to run.
    fn lasting_options(&self, weft: OsString) -> Vec<CString> {
        let flags = [(self.stats, "--stats"), (self.perf_map, "--perf-map"), (self.strace, "--strace")];
        let disabled = Passes::NAMED.iter().filter(|pass| self.disable_passes.is_some_and(|all| all.contains(pass.1)));
        let disabled = disabled.map(|pass| pass.0).collect::<Vec<_>>().join(",");
        let options = flags.into_iter().filter(|flag| flag.0).map(|flag| flag.1.into());
        let options = options
            .chain((self.engine != Engine::Auto).then(|| format!("--engine={}", name_of(self.engine))))
            .chain((self.engine == Engine::Interp).then(|| format!("--dispatch={}", name_of(self.dispatch))))
            .chain(self.hot_after.map(|runs| format!("--hot-after={runs}")))
            .chain(self.cache_size.map(|size| format!("--cache-size={size}")))
            .chain((!disabled.is_empty()).then(|| format!("--disable-passes={disabled}")))
            .chain(self.log.iter().map(|&part| format!("-d{}", name_of(part))))
            .map(String::into_bytes)
            .chain(self.root.iter().map(|root| [b"-L", root.as_os_str().as_bytes()].concat()));
        [weft.into_vec()].into_iter().chain(options).filter_map(|option| CString::new(option).ok()).collect()
    }

    fn edit_environment(&self, environment: &mut Vec<OsString>) -> Result<(), Failure> {
        let name = |entry: &OsString| entry.as_bytes().iter().position(|&byte| byte == b'=');
        let mut remove = |unwanted: &[u8]| {
            environment.retain(|entry| name(entry).is_none_or(|length| &entry.as_bytes()[..length] != unwanted));
        };
        self.unset.iter().for_each(|variable| remove(variable.as_bytes()));
        for entry in &self.set {
            let length = name(entry).filter(|&length| length > 0).ok_or_else(|| {
                Failure::own(format_args!("-E {}: there is no value; write VAR=VALUE", Escaped(entry.as_bytes())))
            })?;
            environment.retain(|old| !old.as_bytes().starts_with(&entry.as_bytes()[..=length]));
            environment.push(entry.clone());
        }
        Ok(())
    }
}

/// Reads the options. Most runs have none, and building the parser would be a noticeable part of their start-up.
fn read_options(mut arguments: Vec<OsString>) -> Result<Run, Failure> {
    let is_plain = |first: &OsString| {
        !first.as_bytes().starts_with(b"-") && !["run", "trace", "binfmt"].iter().any(|tool| first == tool)
    };
    match &arguments[..] {
        [_, first, ..] if is_plain(first) => return Ok(Run { command: arguments.split_off(1), ..Run::default() }),
        [_, first, second, _, _, ..] if second == "--" => {
            let inherit = first.to_str().and_then(|first| parse_inherited(first.strip_prefix("--inherit=")?).ok());
            if inherit.is_some() {
                return Ok(Run { inherit, command: arguments.split_off(3), ..Run::default() });
            }
        }
        _ => {}
    }
    double_dashes(&mut arguments);
    let parsed = Command::try_parse_from(arguments).map_err(|error| usage_failure(&error))?;
    Ok(match parsed.tool {
        Some(Tool::Trace(Trace { show, output, run })) => Run { log: show, log_file: output.or(run.log_file), ..run },
        Some(Tool::Run(run)) => run,
        Some(Tool::Binfmt) => {
            let weft = std::env::current_exe()
                .map_err(|error| Failure::own(format_args!("cannot find weft's own path: {error}; mount /proc")))?;
            let written = writeln!(std::io::stdout(), "{}", super::binfmt::registration(&weft));
            crate::host::exit(if written.is_ok() { 0 } else { super::FAILED })
        }
        None => parsed.run,
    })
}

/// Takes weft's arguments from `stack`, and makes the changes to its environment that they ask for.
pub fn parse(stack: &mut InitialStack) -> Result<Invocation, Failure> {
    let handover = Handover::take(stack);
    let mut arguments = std::mem::take(&mut stack.arguments);
    let weft = arguments.first().cloned().unwrap_or_default();
    let mut run = match &handover {
        Some(_) => Run { command: arguments.split_off(1), ..Run::default() },
        None => read_options(arguments)?,
    };
    if run.inherit.is_none() {
        run.root =
            run.root.or_else(|| stack.variable("QEMU_LD_PREFIX").filter(|root| !root.is_empty()).map(PathBuf::from));
        if let Some(root) = &mut run.root {
            *root = std::fs::canonicalize(&root).ok().filter(|root| root.is_dir()).ok_or_else(|| {
                Failure::of_file(super::FAILED, root.as_os_str(), "no such folder; check -L or QEMU_LD_PREFIX")
            })?;
        }
    }
    run.edit_environment(&mut stack.environment)?;
    let dispatch = match run.dispatch {
        DispatchMethod::Direct => Dispatch::Direct,
        DispatchMethod::Indirect => Dispatch::Indirect,
        DispatchMethod::Switch => Dispatch::Switch,
    };
    let [guest_code, bytecode, host_code] =
        [Part::Guest, Part::Bytecode, Part::Host].map(|part| run.log.contains(&part));
    let settings = Settings {
        engine: match run.engine {
            Engine::Auto => None,
            Engine::Mirror => Some(EngineKind::Mirror),
            Engine::Jit => {
                Some(EngineKind::Jit(run.hot_after.map_or(Tiering::default(), |threshold| Tiering { threshold })))
            }
            Engine::Interp => Some(EngineKind::Interp(dispatch)),
        },
        passes: Passes::ALL.without(run.disable_passes.unwrap_or(Passes::NONE)),
        cache_size: run.cache_size,
        root: run.root.clone().map(Root),
        reports: Requests {
            guest_code,
            bytecode,
            host_code,
            system_calls: run.strace,
            stats: run.stats,
            perf_map: run.perf_map,
        },
        options: if handover.is_some() { Vec::new() } else { run.lasting_options(weft) },
    };
    let path_is_separate = run.inherit.is_some() || handover.as_ref().is_some_and(|handover| handover.has_name);
    let program = if path_is_separate { run.command.remove(0) } else { run.command[0].clone() };
    if let (Some(name), Some(first)) = (run.name, run.command.first_mut()) {
        *first = name;
    }
    let opened = handover.and_then(|handover| handover.file).map(|program| Inherited { program, report: -1, weft: -1 });
    Ok(Invocation {
        insists_on_mirror: run.engine == Engine::Mirror && run.inherit.is_none(),
        settings,
        output: run.log_file,
        inherited: run.inherit.or(opened),
        program,
        arguments: run.command,
    })
}
