//! Finds the file and function that a guest address is in.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use weft_translator::GuestAddress;

use super::Escaped;
use crate::elf::symbols::Symbols;
use crate::linux::{self, Mapping};

/// What is known about an address. The names are safe to print.
#[derive(Default)]
pub struct Place {
    /// The mapped file, and the offset in it.
    pub file: Option<(String, u64)>,
    /// The function, and the offset in it.
    pub function: Option<(String, u64)>,
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.function, &self.file) {
            (Some((function, 0)), Some((file, _))) => write!(out, "{function} in {file}"),
            (Some((function, offset)), Some((file, _))) => write!(out, "{function}+{offset:#x} in {file}"),
            (_, Some((file, offset))) => write!(out, "{file}+{offset:#x}"),
            (_, None) => out.write_str("anonymous memory"),
        }
    }
}

#[derive(Default)]
pub struct Locator {
    /// Empty until they are needed.
    mappings: Vec<Mapping>,
    symbols: BTreeMap<PathBuf, Symbols>,
}

fn read_symbols(mapping: &Mapping) -> Symbols {
    if mapping.name == Path::new("[vdso]") {
        let mut image = vec![0; (mapping.range.end - mapping.range.start) as usize];
        linux::read_some(mapping.range.start, &mut image);
        return Symbols::read(&image);
    }
    let file = mapping.name.is_file().then(|| std::fs::File::open(&mapping.name).ok()).flatten();
    // SAFETY: the guest has mapped this file too, and would not survive its truncation either.
    file.and_then(|file| unsafe { Mmap::map(&file) }.ok()).map(|image| Symbols::read(&image)).unwrap_or_default()
}

impl Locator {
    pub fn forget_mappings(&mut self) {
        self.mappings.clear();
    }

    pub fn locate(&mut self, address: GuestAddress) -> Place {
        if self.mappings.is_empty() {
            self.mappings = linux::mappings();
        }
        let found = self.mappings.get(self.mappings.partition_point(|mapping| mapping.range.end <= address.0));
        let Some(mapping) = found.filter(|it| it.range.contains(&address.0) && !it.name.as_os_str().is_empty()) else {
            return Place::default();
        };
        let offset = mapping.offset + (address.0 - mapping.range.start);
        let symbols = self.symbols.entry(mapping.name.clone()).or_insert_with(|| read_symbols(mapping));
        Place {
            file: Some((Escaped(mapping.name.as_os_str().as_bytes()).to_string(), offset)),
            function: symbols.find(offset).map(|(name, into)| (Escaped(name.as_bytes()).to_string(), into)),
        }
    }
}
