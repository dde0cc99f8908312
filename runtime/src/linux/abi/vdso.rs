//! Builds and maps the small shared library that a kernel gives each process.

use goblin::elf::dynamic::*;
use goblin::elf::header::ET_DYN;
use goblin::elf::program_header::{PF_R, PF_X, PT_DYNAMIC, PT_GNU_EH_FRAME, PT_LOAD};
use goblin::elf::sym::{STB_GLOBAL, STT_FUNC};
use libc::{MAP_ANONYMOUS, MAP_FIXED_NOREPLACE, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};
use weft_translator::address::PAGE_SIZE;

use crate::elf::Isa;
use crate::host::{Outcome, Sysno, system_call};
use crate::linux::memory::{Memory, pages};

/// Where each part starts in the image's one page.
const DYNAMIC: u64 = 0x100;
const HASH: u64 = 0x1b0;
const SYMBOLS: u64 = 0x200;
const STRINGS: u64 = 0x400;
const VERSIONS: u64 = 0x580;
const SYMBOL_VERSIONS: u64 = 0x5c0;
const FRAME_INDEX: u64 = 0x600;
const FRAMES: u64 = 0x620;
const CODE: u64 = 0x800;

/// What goes into the library.
pub struct Library<'a> {
    pub isa: Isa,
    /// The ELF header's number for it.
    pub machine: u16,
    pub name: &'a str,
    /// The version of every symbol. Go's runtime needs there to be one.
    pub version: &'a str,
    /// Each function's name and code.
    pub functions: &'a [(&'a str, &'a [u8])],
    /// How many of the first functions have unwind information. They must leave the stack as they find it. An unwinder
    /// knows the code that returns from a signal handler by its bytes, if it has none.
    pub leaves: usize,
    /// The end of their common information entry: the alignment factors, the return address's column, and then the
    /// instructions that describe a function's entry.
    pub entry_rules: (&'a [u8; 3], &'a [u8]),
}

/// ELF's hash of a name.
fn hash(name: &str) -> u64 {
    name.bytes().fold(0, |hash, byte| {
        let shifted = (hash << 4) + u64::from(byte);
        (shifted ^ shifted >> 24 & 0xf0) & 0x0fff_ffff
    })
}

struct Page {
    bytes: Vec<u8>,
    word: usize,
}

impl Page {
    fn seek(&mut self, offset: u64) -> &mut Self {
        assert!(self.bytes.len() as u64 <= offset, "a part of the vDSO has outgrown its place");
        self.bytes.resize(offset as usize, 0);
        self
    }

    fn put(&mut self, size: usize, values: &[u64]) -> &mut Self {
        self.bytes.extend(values.iter().flat_map(|value| value.to_le_bytes().into_iter().take(size)));
        self
    }

    fn words(&mut self, values: &[u64]) -> &mut Self {
        self.put(self.word, values)
    }

    fn text(&mut self, bytes: &[u8]) -> &mut Self {
        self.bytes.extend(bytes);
        self
    }

    fn segment(&mut self, kind: u32, flags: u32, start: u64, end: u64, alignment: u64) {
        let extent = [start, start, start, end - start, end - start];
        match self.word {
            4 => self.put(4, &[kind.into()]).words(&extent).words(&[flags.into(), alignment]),
            _ => self.put(4, &[kind.into(), flags.into()]).words(&extent).words(&[alignment]),
        };
    }
}

impl Library<'_> {
    /// Where the function at `position` is, from the start of the library. There is a gap before each, as an unwinder
    /// looks one byte before a return address.
    pub fn offset(&self, position: usize) -> u64 {
        CODE + self.functions[..position]
            .iter()
            .map(|(_, code)| (code.len() as u64 + 1).next_multiple_of(16))
            .sum::<u64>()
    }

    fn image(&self) -> Vec<u8> {
        let (word, count) = (self.isa.word_size(), self.functions.len() as u64);
        let [header_size, segment_size, symbol_size] = if word == 4 { [52, 32, 16] } else { [64, 56, 24] };
        let mut page = Page { bytes: Vec::with_capacity(PAGE_SIZE as usize), word };
        page.text(b"\x7fELF").put(1, &[word as u64 / 4, 1, 1]).seek(16).put(2, &[ET_DYN.into(), self.machine.into()]);
        page.put(4, &[1]).words(&[CODE, header_size, 0]).put(4, &[0]).put(2, &[header_size, segment_size, 3, 0, 0, 0]);
        page.segment(PT_LOAD, PF_R | PF_X, 0, PAGE_SIZE, PAGE_SIZE);
        page.segment(PT_DYNAMIC, PF_R, DYNAMIC, HASH, word as u64);
        page.segment(PT_GNU_EH_FRAME, PF_R, FRAME_INDEX, FRAME_INDEX + 20, 4);

        page.seek(DYNAMIC).words(&[DT_SONAME, 1, DT_HASH, HASH, DT_SYMTAB, SYMBOLS, DT_SYMENT, symbol_size]);
        page.words(&[DT_STRTAB, STRINGS, DT_STRSZ, VERSIONS - STRINGS]);
        page.words(&[DT_VERDEF, VERSIONS, DT_VERDEFNUM, 2, DT_VERSYM, SYMBOL_VERSIONS, DT_NULL, 0]);
        // One bucket, whose chain runs from the last symbol to the first.
        page.seek(HASH).put(4, &[1, count + 1, count, 0]).put(4, &Vec::from_iter(0..count));

        let mut strings = format!("\0{}\0{}\0", self.name, self.version);
        page.seek(SYMBOLS + symbol_size);
        for (position, (name, code)) in self.functions.iter().enumerate() {
            let (extent, kind) = ([self.offset(position), code.len() as u64], [(STB_GLOBAL << 4 | STT_FUNC).into(), 0]);
            page.put(4, &[strings.len() as u64]);
            match word {
                4 => page.words(&extent).put(1, &kind).put(2, &[1]),
                _ => page.put(1, &kind).put(2, &[1]).words(&extent),
            };
            strings.extend([name, "\0"]);
        }
        page.seek(STRINGS).text(strings.as_bytes());
        // The first definition names the library itself.
        page.seek(VERSIONS).put(2, &[1, 1, 1, 1]).put(4, &[hash(self.name), 20, 28, 1, 0]);
        page.put(2, &[1, 0, 2, 1]).put(4, &[hash(self.version), 20, 0, self.name.len() as u64 + 2, 0]);
        page.seek(SYMBOL_VERSIONS + 2).put(2, &vec![2; count as usize]);

        // Addresses are 32 bits, from where they are stored (0x1b) or from the index (0x3b).
        const COMMON_SIZE: u64 = 32;
        let description = FRAMES + COMMON_SIZE;
        page.seek(FRAME_INDEX).text(&[1, 0x1b, 0x03, 0x3b]);
        page.put(4, &[FRAMES - FRAME_INDEX - 4, 1, CODE - FRAME_INDEX, description - FRAME_INDEX]);
        let (factors, instructions) = self.entry_rules;
        page.seek(FRAMES).put(4, &[COMMON_SIZE - 4, 0]).text(b"\x01zR\0").text(factors).text(&[1, 0x1b]);
        page.text(instructions).seek(description);
        page.put(4, &[20, COMMON_SIZE + 4, CODE - description - 8, self.offset(self.leaves).saturating_sub(CODE + 1)]);

        for (position, (_, code)) in self.functions.iter().enumerate() {
            page.seek(self.offset(position)).text(code);
        }
        page.bytes
    }

    /// Maps the library, and returns where.
    pub fn map(&self, memory: &mut Memory) -> Outcome {
        let (wanted, placing) = match self.isa.word_size() {
            4 => (memory.low.claim(0, PAGE_SIZE, PAGE_SIZE)?.start, MAP_FIXED_NOREPLACE),
            _ => (0, 0),
        };
        let (image, flags) = (self.image(), (MAP_PRIVATE | MAP_ANONYMOUS | placing) as u64);
        // SAFETY: the mapping is new, and the image fits it.
        let start = unsafe {
            let start =
                system_call(Sysno::mmap, [wanted, PAGE_SIZE, (PROT_READ | PROT_WRITE) as u64, flags, u64::MAX])?;
            std::slice::from_raw_parts_mut(start as *mut u8, PAGE_SIZE as usize)[..image.len()].copy_from_slice(&image);
            system_call(Sysno::mprotect, [start, PAGE_SIZE, PROT_READ as u64])?;
            start
        };
        memory.set_protection(pages(start, PAGE_SIZE), PROT_EXEC);
        memory.add_image(pages(start, PAGE_SIZE), false);
        memory.vdso = Some(start);
        Ok(start)
    }
}
