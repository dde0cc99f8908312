//! The functions of an ELF file, by their position in it.

use goblin::elf::Elf;
use goblin::elf::program_header::PT_LOAD;
use goblin::elf::sym::{STB_GLOBAL, STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE};

struct Symbol {
    offset: u64,
    size: u64,
    name: Box<str>,
}

/// A file's code symbols, in order.
#[derive(Default)]
pub struct Symbols(Vec<Symbol>);

/// The position in the file of the code that is linked at `address`.
pub(super) fn code_offset(elf: &Elf<'_>, address: u64) -> Option<u64> {
    let mut code = elf.program_headers.iter().filter(|it| it.p_type == PT_LOAD && it.is_executable());
    let segment = code.find(|it| address.wrapping_sub(it.p_vaddr) < it.p_filesz)?;
    segment.p_offset.checked_add(address - segment.p_vaddr)
}

impl Symbols {
    /// Reads both symbol tables. Something that is not a sound ELF file has no symbols.
    pub fn read(file: &[u8]) -> Self {
        let Ok(elf) = Elf::parse(file) else { return Self::default() };
        let mut found = Vec::new();
        for (table, names) in [(&elf.syms, &elf.strtab), (&elf.dynsyms, &elf.dynstrtab)] {
            for symbol in table.iter().filter(|it| matches!(it.st_type(), STT_FUNC | STT_GNU_IFUNC | STT_NOTYPE)) {
                // Names that start with `$` only tell code from data.
                let name = names.get_at(symbol.st_name).filter(|name| !name.is_empty() && !name.starts_with('$'));
                if let (Some(name), Some(offset), false) =
                    (name, code_offset(&elf, symbol.st_value), symbol.st_shndx == 0)
                {
                    let preference = (symbol.st_size == 0, name.starts_with('_'), symbol.st_bind() != STB_GLOBAL);
                    found.push((offset, preference, name, symbol.st_size));
                }
            }
        }
        found.sort_unstable();
        found.dedup_by_key(|symbol| symbol.0);
        Self(found.into_iter().map(|(offset, _, name, size)| Symbol { offset, size, name: name.into() }).collect())
    }

    /// The readable name of the function that holds the byte at `offset`, and how far into it that is.
    pub fn find(&self, offset: u64) -> Option<(String, u64)> {
        let symbol = self.0[..self.0.partition_point(|symbol| symbol.offset <= offset)].last()?;
        let into = offset - symbol.offset;
        (symbol.size == 0 || into < symbol.size).then(|| (demangle(&symbol.name), into))
    }
}

fn demangle(name: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}");
    }
    let cpp = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()?.demangle().ok());
    cpp.flatten().unwrap_or_else(|| name.into())
}
