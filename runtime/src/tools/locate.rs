//! Finds the file, function and source line that a guest address is in.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rangemap::RangeSet;
use weft_translator::GuestAddress;
use weft_translator::module::ModuleGuest;

use super::Escaped;
use crate::elf::debug_file::{self, Search};
use crate::elf::lines::Lines;
use crate::elf::symbols::Symbols;
use crate::linux::{self, Mapping, Thread};
use crate::trace::{Names, Place, SourceLine};

/// A file that the guest has mapped.
pub struct Module {
    pub path: PathBuf,
    /// The path, safe to print.
    pub name: String,
    /// Where it was first seen.
    mapped: Range<u64>,
    symbols: OnceCell<Symbols>,
    lines: OnceCell<Lines>,
}

impl Module {
    pub fn symbols(&self) -> &Symbols {
        self.symbols.get_or_init(|| {
            if self.path != Path::new("[vdso]") {
                return debug_file::read(&self.path, Search::Everywhere, Symbols::read).unwrap_or_default();
            }
            let mut image = vec![0; (self.mapped.end - self.mapped.start) as usize];
            linux::read_some(self.mapped.start, &mut image);
            Symbols::read(&image, &image)
        })
    }

    fn lines(&self) -> &Lines {
        self.lines.get_or_init(|| debug_file::read(&self.path, Search::Everywhere, Lines::read).unwrap_or_default())
    }
}

#[derive(Default)]
struct Modules {
    all: Vec<Module>,
    /// By the bytes of each path, which compare faster than its components.
    numbers: BTreeMap<OsString, usize>,
}

impl Modules {
    fn number(&mut self, path: &Path, mapped: Range<u64>) -> usize {
        self.numbers.get(path.as_os_str()).copied().unwrap_or_else(|| {
            let name = Escaped::path(path).to_string();
            self.numbers.insert(path.into(), self.all.len());
            self.all.push(Module { path: path.into(), name, mapped, symbols: OnceCell::new(), lines: OnceCell::new() });
            self.all.len() - 1
        })
    }
}

#[derive(Default)]
pub struct Locator {
    /// Empty until they are needed.
    mappings: Vec<Mapping>,
    /// Where those may be out of date.
    changed: RangeSet<u64>,
    modules: Modules,
    /// The number of the bytecode module, once it has one.
    bytecode: Option<usize>,
    /// The lines of source files, ready to print.
    sources: BTreeMap<PathBuf, Vec<String>>,
}

/// The lines of a source file. Its path comes from the guest, so it is read only if it is a plain file.
fn read_source(path: &Path) -> Vec<String> {
    let printable = |line: &[u8]| Escaped::source(line.trim_ascii_end());
    let text = debug_file::map(path);
    let text = text.as_deref().map(|text| text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text));
    text.map(|text| text.split(|&byte| byte == b'\n').map(printable).collect()).unwrap_or_default()
}

impl Locator {
    pub fn mapping_changed(&mut self, range: Range<u64>) {
        if !self.mappings.is_empty() {
            self.changed.insert(range);
        }
    }

    pub fn module(&self, number: usize) -> &Module {
        &self.modules.all[number]
    }

    /// The number of the module that `address` is in, and the offset in its file. A bytecode module's code is not mapped
    /// from its file, so there the offset is the address itself.
    pub fn position(&mut self, address: GuestAddress) -> Option<(usize, u64)> {
        let bytecode = linux::module::running().map(ModuleGuest::module);
        if let Some(module) = bytecode.filter(|module| module.segments().iter().any(|it| it.holds(address, 1))) {
            let number = *self.bytecode.get_or_insert_with(|| {
                let number = self.modules.number(&Thread::current().process.program_path(), 0..0);
                self.modules.all[number].symbols = Symbols::of_module(module).into();
                number
            });
            return Some((number, address.0));
        }
        if self.mappings.is_empty() || self.changed.contains(&address.0) {
            (self.mappings, self.changed) = (linux::mappings(), RangeSet::new());
        }
        let found = self.mappings.get(self.mappings.partition_point(|mapping| mapping.range.end <= address.0));
        let mapping = found.filter(|it| it.range.contains(&address.0) && !it.name.as_os_str().is_empty())?;
        let offset = mapping.offset + (address.0 - mapping.range.start);
        Some((self.modules.number(&mapping.name, mapping.range.clone()), offset))
    }
}

impl Names for Locator {
    fn place(&mut self, address: GuestAddress) -> Place {
        let Some((number, offset)) = self.position(address) else { return Place::default() };
        let module = &self.modules.all[number];
        let symbol = module.symbols().find(offset);
        Place {
            file: Some((module.name.clone(), offset)),
            function: symbol.map(|it| (Escaped(it.readable_name().as_bytes()).to_string(), offset - it.code.start)),
        }
    }

    fn source(&mut self, address: GuestAddress) -> Option<SourceLine> {
        let (number, offset) = self.position(address)?;
        let lines = self.modules.all[number].lines();
        let row = lines.find(offset)?;
        let path = lines.path(row);
        let source = self.sources.entry(path.into()).or_insert_with(|| read_source(path));
        let text = source.get((row.line as usize).wrapping_sub(1)).cloned();
        Some(SourceLine { file: Escaped::path(path).to_string(), line: row.line, text })
    }
}
