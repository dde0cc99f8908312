//! A trace as text: one line for each event, and for a translation a table with a row for each instruction.

use std::fmt::{self, Display, Write};

use super::record::{Item, Listing, Location, Mapping, Origin, Record, Way};

/// The parameters of a terminal's "select graphic rendition".
#[derive(Clone, Copy)]
struct Style(&'static str);

const HEADING: Style = Style("1");
const FAINT: Style = Style("2");
const WARNING: Style = Style("31");
const SOURCE: Style = Style("32");
const CHAINING: Style = Style("33");
const BYTECODE: Style = Style("34");
const COST: Style = Style("35");
const HOST: Style = Style("36");
const PLAIN: Style = Style("");

/// A cell that is wider than this pushes the rest of its own line aside, rather than widening its column.
const WIDEST_COLUMN: usize = 56;

struct Page<'a> {
    out: &'a mut String,
    has_colour: bool,
}

pub fn write(record: &Record, origin: Option<Origin<'_>>, has_colour: bool, out: &mut String) {
    Page { out, has_colour }.record(record, origin).expect("a string takes any text");
}

fn brief(location: &Location) -> impl Display {
    fmt::from_fn(|out| write!(out, "{} {}", location.address, location.place.brief()))
}

pub fn counted(count: usize, noun: &str) -> impl Display {
    fmt::from_fn(move |out| write!(out, "{count} {noun}{}", if count == 1 { "" } else { "s" }))
}

impl Display for Mapping {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}", self.start, self.end)?;
        [&self.permissions, &self.file].into_iter().flatten().try_for_each(|text| write!(out, " {text}"))?;
        self.file_offset.filter(|&offset| offset != 0).map_or(Ok(()), |offset| write!(out, "+{offset:#x}"))
    }
}

impl Display for Way {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Linked { to, host_address } => write!(out, "{}: linked to {host_address}", brief(to)),
            Self::Unlinked { to } => write!(out, "{}: by the dispatcher until it is linked", brief(to)),
            Self::Indirect => out.write_str("a computed address: by a table, checked on arrival"),
            Self::Return => out.write_str("the return address: checked on arrival"),
            Self::Trap { trap } => write!(out, "the host, for a {trap}"),
            Self::Recheck => out.write_str("the dispatcher, if the code or a constant pointer has changed"),
            Self::Dispatcher => out.write_str("the dispatcher"),
        }
    }
}

/// The lines of each column of an instruction's row.
type Cells<'a> = [&'a [String]; 4];

impl Page<'_> {
    fn paint(&mut self, style: Style, text: impl Display) -> fmt::Result {
        match style.0 {
            code if self.has_colour && !code.is_empty() => write!(self.out, "\x1b[{code}m{text}\x1b[m"),
            _ => write!(self.out, "{text}"),
        }
    }

    fn line(&mut self, style: Style, text: fmt::Arguments<'_>) -> fmt::Result {
        self.paint(style, text)?;
        self.out.write_char('\n')
    }

    fn record(&mut self, record: &Record, origin: Option<Origin<'_>>) -> fmt::Result {
        match origin {
            None | Some(Origin { process: "1", thread: 1 }) => {}
            Some(Origin { process, thread: 1 }) => self.paint(FAINT, format_args!("[{process}] "))?,
            Some(Origin { process, thread }) => self.paint(FAINT, format_args!("[{process}:{thread}] "))?,
        }
        match record {
            Record::Program { file, isa, engine } => {
                self.line(HEADING, format_args!("program {file}: {isa} on {engine}"))
            }
            Record::Map(mapping) => self.line(FAINT, format_args!("map {mapping}")),
            Record::Protect(mapping) => self.line(FAINT, format_args!("protect {mapping}")),
            Record::Unmap(mapping) => self.line(FAINT, format_args!("unmap {mapping}")),
            Record::Block(listing) => self.listing("block", listing),
            Record::Region(listing) => self.listing("region", listing),
            Record::Link { from, to, host_address } => {
                self.line(CHAINING, format_args!("link {} -> {}: linked to {host_address}", brief(from), brief(to)))
            }
            Record::Invalidate { start, host_address, cause } => {
                self.line(WARNING, format_args!("invalidate {} at {host_address}: {cause}", brief(start)))
            }
            Record::Flush => self.line(WARNING, format_args!("flush: the cache is empty")),
            Record::Exec { start, registers } => {
                writeln!(self.out, "exec {}", brief(start))?;
                registers.chunks(4).try_for_each(|row| {
                    row.iter().try_for_each(|(name, value)| write!(self.out, "  {name:<6} {:016x}", value.0))?;
                    self.out.write_char('\n')
                })
            }
            Record::Note { text } => self.line(WARNING, format_args!("note: {text}")),
        }
    }

    fn listing(&mut self, kind: &str, listing: &Listing) -> fmt::Result {
        let Listing { start, entered_by, host_address, host_bytes, instructions: items, .. } = listing;
        self.line(HEADING, format_args!("{kind} {} {}", start.address, start.place))?;
        let (instructions, bytes) =
            (counted(listing.instruction_count, "instruction"), counted(listing.guest_bytes, "byte"));
        let host = fmt::from_fn(|out| match host_bytes {
            0 => write!(out, ", at {host_address}"),
            _ => write!(out, " became {host_bytes} at {host_address}"),
        });
        self.line(FAINT, format_args!("  entered by {entered_by}; {instructions}, {bytes}{host}"))?;

        let own_cells = |item: &Item| {
            let guest =
                item.address.map(|at| item.guest.as_ref().map_or(at.to_string(), |text| format!("{at}  {text}")));
            (guest, item.cost.as_ref().map(ToString::to_string))
        };
        let owned: Vec<_> = items.iter().map(own_cells).collect();
        let rows: Vec<Cells<'_>> = (items.iter().zip(&owned))
            .map(|(item, (guest, cost))| [guest.as_slice(), cost.as_slice(), &item.bytecode, &item.host])
            .collect();
        let widths: [usize; 4] = std::array::from_fn(|column| {
            let cells = rows.iter().flat_map(|row| row[column]);
            cells.map(|cell| cell.len().min(WIDEST_COLUMN)).max().unwrap_or(0)
        });
        let mut last_source = None;
        for (item, row) in items.iter().zip(rows) {
            if let Some(source) = item.source.as_ref().filter(|&source| last_source.replace(source) != Some(source)) {
                let file = source.file.rsplit('/').next().unwrap_or_default();
                let text = format!("{file}:{}  {}", source.line, source.text.as_deref().unwrap_or_default());
                self.line(SOURCE, format_args!("  {}", text.trim_end()))?;
            }
            self.row(row, widths)?;
            item.exits.iter().try_for_each(|way| self.line(CHAINING, format_args!("    -> {way}")))?;
        }
        if let Some(total) = &listing.cost {
            self.line(COST, format_args!("  {total}"))?;
        }
        self.out.write_char('\n')
    }

    fn row(&mut self, cells: Cells<'_>, widths: [usize; 4]) -> fmt::Result {
        for line in 0..cells.iter().map(|cell| cell.len()).max().unwrap_or(0) {
            let last = cells.iter().rposition(|cell| line < cell.len()).unwrap_or(0);
            for column in (0..=last).filter(|&column| column == 0 || widths[column] > 0) {
                let text = cells[column].get(line).map_or("", String::as_str);
                self.out.push_str(if column == 0 { "  " } else { " | " });
                if !text.is_empty() {
                    self.paint([PLAIN, COST, BYTECODE, HOST][column], text)?;
                }
                let padding = if column == last { 0 } else { widths[column].saturating_sub(text.len()) };
                self.out.extend(std::iter::repeat_n(' ', padding));
            }
            self.out.write_char('\n')?;
        }
        Ok(())
    }
}
