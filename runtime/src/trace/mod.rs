//! Turns a translator's [events](Event) into the text or JSON Lines of `weft trace`.
//!
//! ```
//! use weft::trace::{Event, Format, Options, Printer, Unnamed};
//!
//! let mut printer = Printer::new(Options { format: Format::Json, ..Options::default() });
//! let mut lines = String::new();
//! printer.print(Event::Flushed, &mut Unnamed, &mut lines);
//! assert_eq!(lines, "{\"event\":\"flush\"}\n");
//! ```

mod cost;
mod describe;
mod filter;
mod names;
pub(crate) mod record;
mod text;

use std::collections::BTreeMap;

pub use filter::{BadFilter, Filter};
pub use names::{Names, Place, SourceLine, Unnamed};
use weft_translator::HostAddress;
pub use weft_translator::event::*;

use self::record::{Location, Origin, Record};

/// What a trace shows of each instruction. With none of these, it shows no translations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Show {
    /// Its assembly text.
    pub guest: bool,
    /// Its ops, if the engine has any.
    pub bytecode: bool,
    /// Its host code, if the engine makes any.
    pub host: bool,
    /// The source line that it comes from.
    pub source: bool,
    /// An estimate of its latency and throughput.
    pub cost: bool,
}

impl Show {
    /// Whether anything is shown.
    pub fn any(self) -> bool {
        self != Self::default()
    }
}

/// The form of a trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// Plain text.
    #[default]
    Text,
    /// Text with a terminal's colours.
    Colour,
    /// One JSON object on each line.
    Json,
}

/// What to print, and how.
#[derive(Clone, Debug)]
pub struct Options {
    /// What to show of each instruction.
    pub show: Show,
    /// The form.
    pub format: Format,
    /// If there are any, only code that one of these matches is shown.
    pub only: Vec<Filter>,
}

impl Default for Options {
    /// Guest code, bytecode and host code, as plain text.
    fn default() -> Self {
        let show = Show { guest: true, bytecode: true, host: true, ..Show::default() };
        Self { show, format: Format::Text, only: Vec::new() }
    }
}

impl Options {
    pub(crate) fn selects(&self, location: &Location) -> bool {
        self.only.is_empty() || self.only.iter().any(|filter| filter.matches(location))
    }
}

/// Prints the events of one translator.
#[derive(Debug)]
pub struct Printer {
    options: Options,
    /// The translations that were shown and are still valid, as their names may be gone when they are dropped.
    shown: BTreeMap<HostAddress, Location>,
    /// The instruction behind each exit that was shown.
    sites: BTreeMap<HostAddress, weft_translator::GuestAddress>,
}

impl Printer {
    /// A printer that has seen no event.
    pub fn new(options: Options) -> Self {
        Self { options, shown: BTreeMap::new(), sites: BTreeMap::new() }
    }

    /// Appends the lines for `event` to `out`, unless the options leave it out.
    pub fn print(&mut self, event: Event<'_>, names: &mut dyn Names, out: &mut String) {
        if let Some(record) = self.describe(event, names) {
            self.write(&record, None, out);
        }
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    pub(crate) fn write(&self, record: &Record, origin: Option<Origin<'_>>, out: &mut String) {
        match self.options.format {
            Format::Json => record.write_json(origin, out),
            format => text::write(record, origin, format == Format::Colour, out),
        }
    }
}
