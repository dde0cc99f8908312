//! The functions of an ELF file, by their position in it.

use std::ops::Range;

use goblin::elf::Elf;
use goblin::elf::program_header::PT_LOAD;
use goblin::elf::sym::{STB_GLOBAL, STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE};
use weft_translator::module::{Module, SymbolKind};

/// A function, or a label that is in none.
pub struct Symbol {
    /// Positions in the file. A label reaches to the end of its section, unless another symbol comes first.
    pub code: Range<u64>,
    /// As the linker has it.
    pub name: Box<str>,
}

impl Symbol {
    pub fn readable_name(&self) -> String {
        demangle(&self.name)
    }
}

/// The readable form of a Rust or C++ name.
pub fn demangle(name: &str) -> String {
    if let Ok(rust) = rustc_demangle::try_demangle(name) {
        return format!("{rust:#}");
    }
    let cpp = name.starts_with("_Z").then(|| cpp_demangle::Symbol::new(name).ok()?.demangle().ok());
    cpp.flatten().unwrap_or_else(|| name.into())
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
    /// Reads both symbol tables of `file`, the full one from `debug_file`. What is not a sound ELF file has no symbols.
    pub fn read(file: &[u8], debug_file: &[u8]) -> Self {
        let (Ok(elf), Ok(debug_elf)) = (Elf::parse(file), Elf::parse(debug_file)) else { return Self::default() };
        let mut found = Vec::new();
        for (owner, table, names) in
            [(&debug_elf, &debug_elf.syms, &debug_elf.strtab), (&elf, &elf.dynsyms, &elf.dynstrtab)]
        {
            for symbol in table.iter().filter(|it| matches!(it.st_type(), STT_FUNC | STT_GNU_IFUNC | STT_NOTYPE)) {
                // Names that start with `$` only tell code from data.
                let name = names.get_at(symbol.st_name).filter(|name| !name.is_empty() && !name.starts_with('$'));
                let (Some(name), Some(offset), 1..) = (name, code_offset(&elf, symbol.st_value), symbol.st_shndx)
                else {
                    continue;
                };
                let section = owner.section_headers.get(symbol.st_shndx);
                let rest = section.map(|it| it.sh_addr.wrapping_add(it.sh_size).saturating_sub(symbol.st_value));
                let size = if symbol.st_size == 0 { rest.unwrap_or(u64::MAX) } else { symbol.st_size };
                let preference = (symbol.st_size == 0, name.starts_with('_'), symbol.st_bind() != STB_GLOBAL);
                let unversioned = name.split_once('@').map_or(name, |(name, _)| name);
                found.extend((size > 0).then_some((offset, preference, unversioned, size)));
            }
        }
        // The stubs that lead to other files have no symbols.
        for section in &elf.section_headers {
            let name = elf.shdr_strtab.get_at(section.sh_name).filter(|name| name.starts_with(".plt"));
            let placed = name.zip(code_offset(&elf, section.sh_addr));
            found.extend(placed.map(|(name, offset)| (offset, (true, true, true), name, section.sh_size)));
        }
        found.sort_unstable();
        found.dedup_by_key(|symbol| symbol.0);
        let mut function_end = 0;
        found.retain(|&(offset, (is_label, ..), _, size)| {
            function_end = if is_label { function_end } else { offset.saturating_add(size) };
            !is_label || offset >= function_end
        });
        let symbol = |(start, _, name, size): (u64, _, &str, _)| Symbol {
            code: start..start.saturating_add(size),
            name: name.into(),
        };
        Self(found.into_iter().map(symbol).collect())
    }

    /// The functions of a bytecode module, by their addresses.
    pub fn of_module(module: &Module) -> Self {
        let functions = module.symbols().filter(|symbol| symbol.kind == SymbolKind::Function).map(|symbol| Symbol {
            code: symbol.address.0..if symbol.size == 0 {
                u64::MAX
            } else {
                symbol.address.0.saturating_add(symbol.size)
            },
            name: String::from_utf8_lossy(symbol.name).into(),
        });
        let mut functions: Vec<_> = functions.collect();
        functions.sort_by_key(|symbol| symbol.code.start);
        Self(functions)
    }

    pub fn all(&self) -> &[Symbol] {
        &self.0
    }

    /// The function that holds the byte at `offset`.
    pub fn find(&self, offset: u64) -> Option<&Symbol> {
        let before = &self.0[..self.0.partition_point(|symbol| symbol.code.start <= offset)];
        before.last().filter(|symbol| symbol.code.contains(&offset))
    }
}
