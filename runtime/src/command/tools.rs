//! The options of the tools that watch a guest, and the reports that they ask for.

use std::ffi::CString;
use std::io::IsTerminal;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use weft_translator::guest::x86::model::Model;

use super::invocation::name_of;
use super::options::Run;
use super::{Failure, open_report};
use crate::host::{Sysno, address_of, system_call};
use crate::linux::{Hidden, InitialStack, Role};
use crate::tools::{CoverFormat, Debugging, Execution, Requests, Summary, TextFormat, gdb, ledger};
use crate::trace::{self, Filter, Format, Show};

const TRACE_EXAMPLES: &str = "\
Examples:
  weft trace -o ls.trace ls                              every block, guest beside host
  weft trace --engine jit --only main ./app              one function, with its bytecode
  weft trace --show source,guest,cost --only blur ./app  its source lines, and what each instruction costs
  weft trace --exec --show none -o run.log ./app         the blocks in the order that they run
  weft trace --format json -o trace.jsonl ./app          one JSON object on each line";

#[derive(Args)]
#[command(after_help = TRACE_EXAMPLES)]
pub struct Trace {
    #[command(flatten)]
    options: TraceOptions,
    /// Write the trace to FILE rather than standard error
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    run: Run,
}

#[derive(Args, Clone, Default)]
pub struct TraceOptions {
    /// What to show of each block
    #[arg(long, value_enum, value_delimiter = ',', ignore_case = true, value_name = "PARTS")]
    #[arg(default_value = "guest,bytecode,host")]
    show: Vec<Part>,
    /// List each basic block as it runs
    #[arg(long)]
    exec: bool,
    /// As --exec, with the registers at the start of each block
    #[arg(long)]
    registers: bool,
    /// Show only this function, or these hexadecimal addresses; may be repeated
    #[arg(long, value_name = "SYMBOL|FROM..TO")]
    only: Vec<Filter>,
    /// Text, or JSON Lines
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: TextFormat,
    /// When to colour the text
    #[arg(long, alias = "colour", value_enum, value_name = "WHEN", default_value_t)]
    color: Colouring,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    /// The guest's instructions
    #[value(alias = "in_asm")]
    Guest,
    /// The bytecode of each, if the engine has any
    #[value(alias = "op", alias = "op_opt")]
    Bytecode,
    /// The host code of each
    #[value(alias = "out_asm")]
    Host,
    /// Source lines, from the program's debugging information
    Source,
    /// Estimated latency and throughput, and the longest dependency chain
    Cost,
    /// No blocks, for use with --exec
    #[value(alias = "nochain")]
    None,
    #[value(hide = true)]
    Exec,
    #[value(hide = true)]
    Cpu,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Colouring {
    /// On a terminal, unless NO_COLOR is set
    #[default]
    Auto,
    Always,
    Never,
}

const COUNT_EXAMPLES: &str = "\
Examples:
  weft count ./app                               the total and the busiest functions
  weft count --format json -o count.json ./app   the total is the field `instructions`
  weft count -cpu x86-64 ./app                   with the routines that libc picks for the oldest processors

The count is the same on every run of a deterministic program, on every engine. To that end addresses are not
randomized, and an x86 guest gets `-cpu weft` unless another is named.";

#[derive(Args)]
#[command(after_help = COUNT_EXAMPLES)]
pub struct Count {
    /// Text, or one JSON object
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    format: TextFormat,
    /// Write the counts to FILE rather than standard error
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    run: Run,
}

const COVER_EXAMPLES: &str = "\
Examples:
  weft cover -o app.drcov ./app                                   blocks, for a disassembler's coverage viewer
  weft cover --format lcov -o app.info ./app; genhtml app.info    source lines, as web pages";

#[derive(Args)]
#[command(after_help = COVER_EXAMPLES)]
pub struct Cover {
    /// The kind of file
    #[arg(long, value_enum, ignore_case = true, default_value = "drcov")]
    format: CoverFormat,
    /// Write the coverage to FILE
    #[arg(short, long, value_name = "FILE", required_unless_present = "inherit")]
    output: Option<PathBuf>,
    #[command(flatten)]
    run: Run,
}

impl From<Count> for Run {
    fn from(Count { format, output, run }: Count) -> Self {
        Self { watcher: Watcher::Summary(Summary::Count(format), output), ..run }
    }
}

impl From<Cover> for Run {
    fn from(Cover { format, output, run }: Cover) -> Self {
        Self { watcher: Watcher::Summary(Summary::Cover(format), output), ..run }
    }
}

pub fn parse_tool_file(text: &str) -> Result<(Role, RawFd), &'static str> {
    let parsed = text.split_once(':').and_then(|(role, descriptor)| {
        Some((Role::OF_TOOLS.into_iter().find(|&known| role.parse() == Ok(known as u8))?, descriptor.parse().ok()?))
    });
    parsed.ok_or("this option is only for weft to pass to itself")
}

/// The files that the tools need.
pub enum ToolFiles {
    /// They are still to be opened. This is the one that `-o` names for a summary.
    New(Option<PathBuf>),
    Inherited(Vec<(Role, RawFd)>),
}

impl ToolFiles {
    pub fn open(self, requests: &Requests, hidden: &Hidden) -> Result<(), Failure> {
        match self {
            Self::Inherited(files) => files.into_iter().for_each(|(role, descriptor)| hidden.adopt(role, descriptor)),
            Self::New(output) if requests.summary.is_some() => {
                open_report(output.as_deref(), Role::Results, hidden)?;
                ledger::create(hidden).map_err(|error| {
                    Failure::own(format_args!("cannot make a file in memory: {error}; raise `ulimit -n`"))
                })?;
            }
            Self::New(_) => {}
        }
        let Some(Debugging::Port(port)) = requests.debugging else { return Ok(()) };
        gdb::accept(port, hidden).map_err(|error| {
            Failure::own(format_args!("cannot wait for GDB on port {port}: {error}; choose another port"))
        })
    }
}

/// Starts this weft again with address randomization off, unless it is off or the host will not allow that.
fn stop_randomizing(stack: &InitialStack) {
    // SAFETY: the first call only asks, the second takes effect at `execve`, and the last reads lists that end in zero.
    unsafe {
        let current = system_call(Sysno::personality, [u32::MAX.into()]).unwrap_or_default();
        let wanted = current | libc::ADDR_NO_RANDOMIZE as u64;
        if wanted != current && system_call(Sysno::personality, [wanted]).is_ok() {
            let words = [stack.path.clone()].into_iter().chain(std::env::args_os());
            let words: Vec<_> = words.filter_map(|word| CString::new(word.into_vec()).ok()).collect();
            let pointers: Vec<_> = words.iter().map(|word| address_of(word.as_c_str())).chain([0]).collect();
            let _ = system_call(Sysno::execve, [pointers[0], address_of(&pointers[1]), libc::environ as u64]);
        }
    }
}

/// The subcommand that a program is run by.
#[derive(Clone, Default)]
pub enum Watcher {
    #[default]
    None,
    Trace(TraceOptions),
    /// With the file that `-o` names.
    Summary(Summary, Option<PathBuf>),
}

impl From<Trace> for Run {
    fn from(Trace { options, output, run }: Trace) -> Self {
        Self { watcher: Watcher::Trace(options), log_file: output.or(run.log_file), ..run }
    }
}

/// What `-cpu` names.
#[derive(Clone, Copy)]
pub enum ProcessorChoice {
    /// All that the engine offers.
    Most,
    X86(Model),
}

pub fn parse_processor(name: &str) -> Result<ProcessorChoice, String> {
    const MOST: [&str; 3] = ["max", "host", "neoverse-n1"];
    if MOST.iter().any(|known| known.eq_ignore_ascii_case(name)) {
        return Ok(ProcessorChoice::Most);
    }
    Model::named(name).map(ProcessorChoice::X86).ok_or_else(|| {
        let names: Vec<_> = Model::ALL.iter().map(|model| model.name).chain(MOST).collect();
        format!("choose from {}", names.join(", "))
    })
}

impl Run {
    /// Gives `-d` its meaning, and settles what depends on the surroundings of the first weft.
    pub fn settle_tools(&mut self, stack: &mut InitialStack) -> Result<ToolFiles, Failure> {
        let mut output = None;
        if let Watcher::Summary(summary, named) = &mut self.watcher {
            if !self.log.is_empty() {
                return Err(Failure::own("-d does not go with `count` or `cover`; run `weft trace` by itself"));
            }
            output = named.take();
            if let Summary::Count(_) = summary {
                if self.inherit.is_none() {
                    stop_randomizing(stack);
                }
                stack.make_repeatable();
            }
        }
        if !self.log.is_empty() && matches!(self.watcher, Watcher::None) {
            self.watcher = Watcher::Trace(TraceOptions::default());
        }
        if let Watcher::Trace(options) = &mut self.watcher {
            options.show.append(&mut self.log);
            if options.color == Colouring::Auto {
                let is_unwanted = stack.variable("NO_COLOR").is_some_and(|value| !value.is_empty())
                    || stack.variable("TERM").is_some_and(|name| name == "dumb");
                let is_seen = self.log_file.is_none() && std::io::stderr().is_terminal();
                options.color = if is_seen && !is_unwanted { Colouring::Always } else { Colouring::Never };
            }
        }
        Ok(if self.inherit.is_some() { ToolFiles::Inherited(self.tool_file.clone()) } else { ToolFiles::New(output) })
    }

    /// The x86 processor that the guest is to see, if not all that the engine offers.
    pub fn model(&self) -> Option<Model> {
        match self.cpu {
            Some(ProcessorChoice::X86(model)) => Some(model),
            None if matches!(self.watcher, Watcher::Summary(Summary::Count(_), _)) => Some(Model::LIFTED),
            _ => None,
        }
    }

    /// The words that start the command line of the next weft.
    pub fn lasting_tool_options(&self) -> Vec<String> {
        let mut words = Vec::new();
        match &self.watcher {
            Watcher::None => {}
            Watcher::Summary(Summary::Count(format), _) => {
                words.extend(["count".into(), format!("--format={}", name_of(*format))])
            }
            Watcher::Summary(Summary::Cover(format), _) => {
                words.extend(["cover".into(), format!("--format={}", name_of(*format))])
            }
            Watcher::Trace(TraceOptions { show, exec, registers, only, format, color }) => {
                words.extend(["trace".into(), format!("--format={}", name_of(*format))]);
                words.push(format!("--color={}", name_of(*color)));
                words.extend(show.iter().map(|&part| format!("--show={}", name_of(part))));
                words.extend(only.iter().map(|filter| format!("--only={filter}")));
                words.extend(
                    [(exec, "--exec"), (registers, "--registers")].iter().filter(|it| *it.0).map(|it| it.1.into()),
                );
            }
        }
        words.extend(self.cpu.map(|_| format!("--cpu={}", self.model().map_or("max", |model| model.name))));
        words
    }

    pub fn requests(&self) -> Requests {
        let is_debugged = self.tool_file.iter().any(|(role, _)| *role == Role::Debugger);
        let mut requests = Requests {
            system_calls: self.strace,
            stats: self.stats,
            perf_map: self.perf_map,
            debugging: self.port.map(Debugging::Port).or(is_debugged.then_some(Debugging::Inherited)),
            lineage: self.lineage.clone(),
            ..Requests::default()
        };
        match &self.watcher {
            Watcher::None => {}
            Watcher::Summary(summary, _) => requests.summary = Some(*summary),
            Watcher::Trace(options) => {
                let [guest, bytecode, host, source, cost, exec, cpu] =
                    [Part::Guest, Part::Bytecode, Part::Host, Part::Source, Part::Cost, Part::Exec, Part::Cpu]
                        .map(|part| options.show.contains(&part));
                let format = match (options.format, options.color) {
                    (TextFormat::Json, _) => Format::Json,
                    (_, Colouring::Always) => Format::Colour,
                    _ => Format::Text,
                };
                let show = Show { guest, bytecode, host, source, cost };
                requests.trace = Some(trace::Options { show, format, only: options.only.clone() });
                requests.execution = match () {
                    () if options.registers || cpu => Some(Execution::Registers),
                    () => (options.exec || exec).then_some(Execution::Blocks),
                };
            }
        }
        requests
    }
}
