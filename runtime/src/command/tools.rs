//! The options of the tools that watch a guest, and the reports that they ask for.

use std::io::IsTerminal;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use weft_translator::guest::x86::model::Model;

use super::invocation::name_of;
use super::options::Run;
use crate::linux::InitialStack;
use crate::tools::{Execution, Requests};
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
pub enum TextFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
enum Colouring {
    /// On a terminal, unless NO_COLOR is set
    #[default]
    Auto,
    Always,
    Never,
}

/// The subcommand that a program is run by.
#[derive(Clone, Default)]
pub enum Watcher {
    #[default]
    None,
    Trace(TraceOptions),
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
    pub fn settle_tools(&mut self, stack: &InitialStack) {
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
    }

    /// The x86 processor that the guest is to see, if not all that the engine offers.
    pub fn model(&self) -> Option<Model> {
        match self.cpu {
            Some(ProcessorChoice::X86(model)) => Some(model),
            _ => None,
        }
    }

    /// The words that start the command line of the next weft.
    pub fn lasting_tool_options(&self) -> Vec<String> {
        let mut words = Vec::new();
        match &self.watcher {
            Watcher::None => {}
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
        let mut requests = Requests {
            system_calls: self.strace,
            stats: self.stats,
            perf_map: self.perf_map,
            lineage: self.lineage.clone(),
            ..Requests::default()
        };
        match &self.watcher {
            Watcher::None => {}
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
