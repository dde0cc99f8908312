//! The source lines of an ELF file's code, by its position in the file.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::{Dwarf, LineProgramHeader, Unit};
use goblin::elf::Elf;

use super::dwarf::{Reader, Sections};
use super::symbols::code_offset;

/// A stretch of code that comes from one line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// Positions in the ELF file.
    pub code: Range<u64>,
    /// An index for [`Lines::path`].
    pub source: usize,
    pub line: u32,
}

/// A file's line table.
#[derive(Default)]
pub struct Lines {
    /// In order.
    rows: Vec<Row>,
    paths: Vec<PathBuf>,
}

/// The path of the source file that has the number `file` in `header`.
pub fn source_path(
    dwarf: &Dwarf<Reader<'_>>,
    unit: &Unit<Reader<'_>>,
    header: &LineProgramHeader<Reader<'_>>,
    file: u64,
) -> Option<PathBuf> {
    let entry = header.file(file)?;
    let text = |value| dwarf.attr_string(unit, value).ok();
    // The first folder is the unit's own.
    let folder = entry.directory(header).filter(|_| entry.directory_index() != 0).and_then(text);
    let pieces = [unit.comp_dir, folder, Some(text(entry.path_name())?)];
    let path: PathBuf = pieces.iter().flatten().map(|piece| OsStr::from_bytes(piece.slice())).collect();
    Some(path.components().collect())
}

impl Lines {
    /// Reads the table of `file` from `debug_file`, which may be the same. It keeps whatever is sound.
    pub fn read(file: &[u8], debug_file: &[u8]) -> Self {
        let (Ok(elf), Ok(debug_elf)) = (Elf::parse(file), Elf::parse(debug_file)) else { return Self::default() };
        let sections = Sections::read(&debug_elf, debug_file);
        let (dwarf, mut lines, mut numbers) = (sections.dwarf(), Self::default(), BTreeMap::new());
        let mut headers = dwarf.units();
        while let Ok(Some(header)) = headers.next() {
            let Ok(unit) = dwarf.unit(header) else { continue };
            let Some(program) = unit.line_program.clone() else { continue };
            let (mut rows, mut sources) = (program.rows(), BTreeMap::new());
            let mut open: Option<(u64, Option<(usize, u32)>)> = None;
            let mut is_discarded = false;
            while let Ok(Some((header, row))) = rows.next_row() {
                match open.take() {
                    // A linker leaves the lines of a function that it has dropped at address zero.
                    None => is_discarded = row.address() == 0,
                    Some((start, Some((source, line)))) if start < row.address() && !is_discarded => {
                        let code = code_offset(&elf, start).map(|at| at..at.saturating_add(row.address() - start));
                        lines.rows.extend(code.map(|code| Row { code, source, line }));
                    }
                    Some(_) => {}
                }
                if !row.end_sequence() {
                    let source = *sources.entry(row.file_index()).or_insert_with(|| {
                        let path = source_path(&dwarf, &unit, header, row.file_index())?;
                        Some(*numbers.entry(path).or_insert_with_key(|path| {
                            lines.paths.push(path.clone());
                            lines.paths.len() - 1
                        }))
                    });
                    open = Some((row.address(), source.zip(row.line().and_then(|line| line.get().try_into().ok()))));
                }
            }
        }
        lines.rows.sort_by_key(|row| row.code.start);
        lines
    }

    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    pub fn path(&self, row: &Row) -> &Path {
        &self.paths[row.source]
    }

    /// The row that holds the byte at `offset`.
    pub fn find(&self, offset: u64) -> Option<&Row> {
        let before = &self.rows[..self.rows.partition_point(|row| row.code.start <= offset)];
        before.last().filter(|row| row.code.contains(&offset))
    }
}
