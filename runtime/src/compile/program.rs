//! A static ELF program as the compiler reads it: its memory, its sections of code, its symbols and its relocations.

use std::ops::Range;

use goblin::elf::reloc::*;
use goblin::elf::section_header::{SHN_LORESERVE, SHT_PROGBITS};
use goblin::elf::sym::{STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE, STT_OBJECT};
use goblin::elf::{Elf, SectionHeader};
use weft_translator::GuestAddress;
use weft_translator::bytecode::Block;
use weft_translator::guest::{Limits, lift_block};

use super::Refusal;
use super::convention::Convention;
use crate::elf::symbols::demangle;
use crate::elf::{Defect, Image, Isa, Segment};
use crate::module::{ABIS, ModuleAbi};
use crate::tools::Escaped;

/// Where a position-independent program goes, since a module's addresses are fixed.
const BASE: u64 = 0x40_0000;

/// What a symbol says of the bytes at its address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Function,
    Object,
    /// A label in assembly.
    Label,
    /// AArch64's `$x`.
    StartOfCode,
    /// AArch64's `$d`.
    StartOfData,
}

pub struct Symbol<'a> {
    pub address: u64,
    pub size: u64,
    pub name: &'a str,
    pub kind: Kind,
}

/// How one place names another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    /// A direct jump or call.
    Branch,
    /// An instruction works out the address.
    InCode,
    /// Data holds the address.
    InData,
}

/// A mention of an address in a section of code.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reference {
    pub to: u64,
    pub from: u64,
    pub how: Use,
}

/// All its addresses are those of the module.
pub struct Program<'a> {
    pub file: &'a [u8],
    pub elf: Elf<'a>,
    pub image: Image,
    pub abi: &'static ModuleAbi,
    pub convention: &'static Convention,
    /// What has been added to the addresses in the file.
    pub bias: u64,
    /// The sections of code, in order.
    pub code: Vec<Range<u64>>,
    /// In the order of their addresses.
    pub symbols: Vec<Symbol<'a>>,
    /// What the relocations say.
    pub references: Vec<Reference>,
    /// Whether the linker has kept its relocations.
    pub has_relocations: bool,
    /// The places that name a function which is chosen at start-up, in order. A call there goes to a nameless stub.
    stub_calls: Vec<(u64, &'a str)>,
}

impl<'a> Program<'a> {
    /// Reads the rest of a `file` whose `image` has been checked.
    pub fn read(file: &'a [u8], mut image: Image) -> Result<Self, Refusal> {
        let abi = ABIS.iter().find(|abi| abi.isa == image.isa);
        let (abi, convention) = abi.zip(Convention::of(image.isa)).ok_or(Refusal::Isa)?;
        if image.interpreter.is_some() {
            return Err(Refusal::Dynamic);
        }
        let elf = Elf::parse(file).map_err(|_| Defect::Malformed("its sections cannot be read"))?;
        if !elf.libraries.is_empty() {
            return Err(Refusal::Dynamic);
        }
        if elf.syms.is_empty() {
            return Err(Refusal::Stripped);
        }
        let bias = if image.is_relocatable { BASE.max(image.alignment) } else { 0 };
        let addresses = image.segments.iter_mut().map(|segment| &mut segment.address);
        addresses.chain([&mut image.entry, &mut image.headers]).for_each(|it| *it = it.wrapping_add(bias));
        let (code, symbols, references, stub_calls) = Default::default();
        let mut program = Self {
            file,
            elf,
            image,
            abi,
            convention,
            bias,
            code,
            symbols,
            references,
            has_relocations: false,
            stub_calls,
        };
        program.read_code_sections()?;
        program.read_symbols();
        program.read_relocations();
        // An assembly file that says nothing of the stack also makes it executable.
        match program.nested_function().filter(|_| program.image.has_executable_stack) {
            Some(name) => Err(Refusal::Trampoline(Escaped(name.as_bytes()).to_string())),
            None => Ok(program),
        }
    }

    /// The name of a nested function, to which GCC adds a dot and a number.
    fn nested_function(&self) -> Option<&'a str> {
        let functions = self.symbols.iter().filter(|symbol| symbol.kind == Kind::Function);
        let mut parts = functions.filter_map(|symbol| symbol.name.split_once('.'));
        parts.find(|(_, suffix)| suffix.parse::<u32>().is_ok()).map(|(name, _)| name)
    }

    fn read_code_sections(&mut self) -> Result<(), Defect> {
        let is_code = |section: &&SectionHeader| section.is_executable() && section.sh_type == SHT_PROGBITS;
        for section in self.elf.section_headers.iter().filter(is_code).filter(|section| section.sh_size != 0) {
            let start = section.sh_addr.wrapping_add(self.bias);
            if (self.bytes(start).len() as u64) < section.sh_size {
                return Err(Defect::Malformed("a section of code lies outside its segments"));
            }
            self.code.push(start..start + section.sh_size);
        }
        self.code.sort_by_key(|range| range.start);
        let overlaps = self.code.windows(2).any(|pair| pair[0].end > pair[1].start);
        if overlaps { Err(Defect::Malformed("its sections of code overlap")) } else { Ok(()) }
    }

    fn read_symbols(&mut self) {
        for symbol in self.elf.syms.iter().filter(|it| (1..SHN_LORESERVE as usize).contains(&it.st_shndx)) {
            let name = self.elf.strtab.get_at(symbol.st_name).unwrap_or_default();
            let kind = match symbol.st_type() {
                STT_FUNC | STT_GNU_IFUNC => Kind::Function,
                STT_OBJECT => Kind::Object,
                STT_NOTYPE if name.starts_with("$x") => Kind::StartOfCode,
                STT_NOTYPE if name.starts_with("$d") => Kind::StartOfData,
                STT_NOTYPE if !name.is_empty() => Kind::Label,
                _ => continue,
            };
            let address = symbol.st_value.wrapping_add(self.bias);
            if self.segment_at(address).is_some() {
                self.symbols.push(Symbol { address, size: symbol.st_size.min(u32::MAX.into()), name, kind });
            }
        }
        self.symbols.sort_by_key(|symbol| symbol.address);
    }

    fn read_relocations(&mut self) {
        let holds_address: &[u32] = match self.image.isa {
            Isa::Aarch64 => &[R_AARCH64_ABS64, R_AARCH64_ADD_ABS_LO12_NC, R_AARCH64_RELATIVE, R_AARCH64_IRELATIVE],
            _ => &[R_X86_64_64, R_X86_64_RELATIVE, R_X86_64_IRELATIVE],
        };
        for (index, relocations) in &self.elf.shdr_relocs {
            let Some(section) = self.elf.section_headers.get(*index) else { continue };
            let subject = self.elf.section_headers.get(section.sh_info as usize);
            self.has_relocations |= !section.is_alloc();
            if !section.is_alloc() && !subject.is_some_and(SectionHeader::is_alloc) {
                continue;
            }
            for relocation in relocations.iter() {
                let symbol = self.elf.syms.get(relocation.r_sym).unwrap_or_default();
                let from = relocation.r_offset.wrapping_add(self.bias);
                let to = symbol.st_value.wrapping_add_signed(relocation.r_addend.unwrap_or(0)).wrapping_add(self.bias);
                if symbol.st_type() == STT_GNU_IFUNC {
                    self.stub_calls.extend(self.elf.strtab.get_at(symbol.st_name).map(|name| (from, name)));
                }
                if holds_address.contains(&relocation.r_type) && self.section_at(to).is_some() {
                    let how = if self.section_at(from).is_some() { Use::InCode } else { Use::InData };
                    self.references.push(Reference { to, from, how });
                }
            }
        }
        self.stub_calls.sort_unstable();
    }

    pub fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.image.segments.iter().find(|segment| address.wrapping_sub(segment.address) < segment.memory_size)
    }

    /// The section of code that holds `address`.
    pub fn section_at(&self, address: u64) -> Option<&Range<u64>> {
        self.code.get(self.code.partition_point(|range| range.end <= address)).filter(|range| range.start <= address)
    }

    /// Where the file has the bytes from `address` to the end of its segment.
    pub fn file_range(&self, address: u64) -> Range<usize> {
        self.segment_at(address).filter(|segment| segment.file_size != 0).map_or(0..0, |segment| {
            let into = (address - segment.address).min(segment.file_size);
            (segment.offset + into) as usize..(segment.offset + segment.file_size) as usize
        })
    }

    /// The bytes from `address` on that the file has.
    pub fn bytes(&self, address: u64) -> &'a [u8] {
        &self.file[self.file_range(address)]
    }

    /// Lifts the one instruction at `address`, with an explicit final exit. Returns whether there is one.
    pub fn lift(&self, address: u64, block: &mut Block) -> bool {
        self.section_at(address).is_some_and(|section| {
            let bytes = self.bytes(address);
            let bytes = &bytes[..bytes.len().min((section.end - address) as usize)];
            lift_block(self.image.isa.guest(), bytes, GuestAddress(address), Limits::ONE_INSTRUCTION, block).is_ok()
        })
    }

    /// The symbols whose addresses are in `range`.
    pub fn symbols_in(&self, range: Range<u64>) -> &[Symbol<'a>] {
        within(&self.symbols, range, |symbol| symbol.address)
    }

    /// The names of the function that starts at `address`.
    pub fn names_at(&self, address: u64) -> impl Iterator<Item = &'a str> {
        let symbols = self.symbols_in(address..address.saturating_add(1)).iter();
        symbols.filter(|symbol| matches!(symbol.kind, Kind::Function | Kind::Label)).map(|symbol| symbol.name)
    }

    /// The name by which a programmer knows the function at `address`.
    pub fn function_name(&self, address: u64) -> Option<String> {
        let name = self.names_at(address).min_by_key(|name| (name.starts_with('_'), name.len()))?;
        // The C library's headers send the scanf family and strtol to these.
        let plain = ["__isoc99_", "__isoc23_"].iter().find_map(|prefix| name.strip_prefix(prefix));
        Some(demangle(plain.unwrap_or(name)))
    }

    /// The name of the function at `callee`, which the instruction at `call` calls.
    pub fn callee_name(&self, call: Range<u64>, callee: u64) -> Option<String> {
        let behind_stub = within(&self.stub_calls, call, |stub| stub.0).first();
        behind_stub.map(|stub| stub.1.into()).or_else(|| self.function_name(callee))
    }
}

/// Those of the `items`, which are sorted by `key`, whose keys are in `range`.
pub fn within<T>(items: &[T], range: Range<u64>, key: impl Fn(&T) -> u64) -> &[T] {
    let rest = &items[items.partition_point(|item| key(item) < range.start)..];
    &rest[..rest.partition_point(|item| key(item) < range.end)]
}
