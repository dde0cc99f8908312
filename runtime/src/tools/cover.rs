//! `weft cover`: which code ran, as basic blocks in a drcov file or as source lines in an lcov file.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use goblin::elf::Elf;
use goblin::elf::program_header::PT_LOAD;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};
use weft_translator::address::PAGE_SIZE;

use super::locate::Locator;
use super::tally::Pass;
use super::{CoverFormat, Escaped};
use crate::elf::debug_file::{self, Search};
use crate::elf::lines::Lines;
use crate::elf::symbols::Symbols;

/// What has run of one file.
#[derive(Deserialize, Serialize)]
pub struct Covered {
    path: Vec<u8>,
    /// An offset in the file, and the address that it had.
    sample: (u64, u64),
    /// The offset and size of each block.
    blocks: Vec<(u64, u16)>,
}

impl Covered {
    fn path(&self) -> &Path {
        OsStr::from_bytes(&self.path).as_ref()
    }
}

/// One program's share of the coverage.
pub fn share(passes: &[Pass<'_>], locator: &Locator) -> Vec<Covered> {
    let mut files = BTreeMap::new();
    for Pass { run, lengths, .. } in passes {
        let Some((module, offset)) = run.position else { continue };
        let file = files.entry(module).or_insert_with(|| Covered {
            path: locator.module(module).path.as_os_str().as_bytes().into(),
            sample: (offset, run.start.0),
            blocks: Vec::new(),
        });
        file.blocks.push((offset, lengths.iter().map(|&length| u16::from(length)).sum()));
    }
    files.into_values().collect()
}

/// A name for one line of a report. Tools open files by it, so it is changed only if it holds control characters.
fn one_line(name: &[u8]) -> Cow<'_, [u8]> {
    let has_control = name.utf8_chunks().any(|chunk| chunk.valid().contains(char::is_control));
    if has_control { Escaped(name).to_string().into_bytes().into() } else { name.into() }
}

/// The report on every program's share.
pub fn report(shares: Vec<Covered>, format: CoverFormat) -> Vec<u8> {
    let (mut files, mut numbers) = (Vec::<Covered>::new(), BTreeMap::new());
    for share in shares {
        match *numbers.entry(share.path.clone()).or_insert(files.len()) {
            number if number < files.len() => files[number].blocks.extend(share.blocks),
            _ => files.push(share),
        }
    }
    for file in &mut files {
        file.blocks.sort_unstable();
        file.blocks.dedup();
    }
    let mut out = Vec::new();
    let written = match format {
        CoverFormat::Drcov => drcov(&files[..files.len().min(u16::MAX.into())], &mut out),
        CoverFormat::Lcov => lcov(&files, &mut out),
    };
    written.expect("a vector takes any bytes");
    out
}

/// How a file lies in memory, from the start of its first page.
#[derive(Default)]
struct Layout {
    /// The positions in the file of each executable segment, and where it starts.
    segments: Vec<(std::ops::Range<u64>, u64)>,
    size: u64,
    entry: u64,
}

impl Layout {
    fn read(path: &Path) -> Option<Self> {
        let file = debug_file::map(path)?;
        let elf = Elf::parse(&file).ok()?;
        let loaded = || elf.program_headers.iter().filter(|header| header.p_type == PT_LOAD);
        let first = loaded().map(|header| header.p_vaddr).min()? & !(PAGE_SIZE - 1);
        let code = loaded().filter(|header| header.is_executable());
        Some(Self {
            segments: code
                .map(|it| (it.p_offset..it.p_offset.saturating_add(it.p_filesz), it.p_vaddr - first))
                .collect(),
            size: loaded().map(|it| it.p_vaddr.saturating_add(it.p_memsz) - first).max()?,
            entry: elf.entry.saturating_sub(first),
        })
    }

    /// Where the byte at `offset` in the file is. Without segments the two are the same, as in the vDSO.
    fn place(&self, offset: u64) -> u64 {
        let segment = self.segments.iter().find(|(range, _)| range.contains(&offset));
        segment.map_or(offset, |(range, start)| start.wrapping_add(offset - range.start))
    }
}

fn drcov(files: &[Covered], out: &mut Vec<u8>) -> io::Result<()> {
    writeln!(out, "DRCOV VERSION: 2\nDRCOV FLAVOR: drcov\nModule Table: version 2, count {}", files.len())?;
    writeln!(out, "Columns: id, base, end, entry, checksum, timestamp, path")?;
    let mut table = Vec::new();
    for (number, file) in files.iter().enumerate() {
        let layout = Layout::read(file.path()).unwrap_or_default();
        let mut size = layout.size;
        for &(offset, length) in &file.blocks {
            let Ok(start) = u32::try_from(layout.place(offset)) else { continue };
            size = size.max(u64::from(start) + u64::from(length));
            table.push(u64::from(start) | u64::from(length) << 32 | (number as u64) << 48);
        }
        let base = file.sample.1.wrapping_sub(layout.place(file.sample.0));
        let end = base.saturating_add(size).saturating_add(PAGE_SIZE - 1) & !(PAGE_SIZE - 1);
        let entry = base.wrapping_add(layout.entry);
        write!(out, "{number:>3}, {base:#018x}, {end:#018x}, {entry:#018x}, 0x00000000, 0x00000000, ")?;
        out.extend(one_line(&file.path).iter().chain(b"\n"));
    }
    writeln!(out, "BB Table: {} bbs", table.len())?;
    out.write_all(bytemuck::cast_slice(&table))
}

/// Which lines and functions of a source file have run.
#[derive(Default)]
struct Source {
    lines: BTreeMap<u32, bool>,
    functions: BTreeMap<Box<str>, (u32, bool)>,
}

fn add_lines(file: &Covered, sources: &mut BTreeMap<PathBuf, Source>) -> Option<()> {
    let read = |file: &[u8], debug_file: &[u8]| {
        let lines = Some(Lines::read(file, debug_file)).filter(|lines| !lines.rows().is_empty())?;
        Some((lines, Symbols::read(file, debug_file)))
    };
    let (lines, symbols) = debug_file::read(file.path(), Search::Nearby, read)??;
    let ran: RangeSet<u64> = file.blocks.iter().map(|&(start, size)| start..start + u64::from(size.max(1))).collect();
    let mut own = BTreeMap::<&OsStr, Source>::new();
    for row in lines.rows() {
        *own.entry(lines.path(row).as_os_str()).or_default().lines.entry(row.line).or_default() |=
            ran.overlaps(&row.code);
    }
    for (symbol, row) in symbols.all().iter().filter_map(|symbol| Some((symbol, lines.find(symbol.code.start)?))) {
        let functions = &mut own.entry(lines.path(row).as_os_str()).or_default().functions;
        functions.entry(symbol.name.clone()).or_insert((row.line, false)).1 |= ran.contains(&symbol.code.start);
    }
    // genhtml stops at a source that it cannot read, such as one of the compiler's own library. If none is here, the
    // report is for the machine that built the program.
    let is_here = |path: &OsStr| Path::new(path).is_file();
    if own.keys().any(|path| is_here(path)) {
        own.retain(|path, _| is_here(path));
    }
    for (path, Source { lines, functions }) in own {
        let source = sources.entry(path.into()).or_default();
        lines.into_iter().for_each(|(line, has_run)| *source.lines.entry(line).or_default() |= has_run);
        for (name, (line, has_run)) in functions {
            source.functions.entry(name).or_insert((line, false)).1 |= has_run;
        }
    }
    Some(())
}

fn lcov(files: &[Covered], out: &mut Vec<u8>) -> io::Result<()> {
    let mut sources = BTreeMap::new();
    files.iter().for_each(|file| _ = add_lines(file, &mut sources));
    if sources.is_empty() {
        super::warn("the lcov file is empty, as no program that ran has source lines; build it with -g");
    }
    for (path, Source { lines, functions }) in sources {
        out.extend(b"TN:\nSF:".iter().chain(&*one_line(path.as_os_str().as_bytes())).chain(b"\n"));
        for (name, (line, _)) in &functions {
            writeln!(out, "FN:{line},{}", Escaped(name.as_bytes()))?;
        }
        for (name, (_, has_run)) in &functions {
            writeln!(out, "FNDA:{},{}", u8::from(*has_run), Escaped(name.as_bytes()))?;
        }
        writeln!(out, "FNF:{}\nFNH:{}", functions.len(), functions.values().filter(|function| function.1).count())?;
        lines.iter().try_for_each(|(line, has_run)| writeln!(out, "DA:{line},{}", u8::from(*has_run)))?;
        writeln!(out, "LF:{}\nLH:{}\nend_of_record", lines.len(), lines.values().filter(|&&has_run| has_run).count())?;
    }
    Ok(())
}
