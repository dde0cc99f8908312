//! Modules: programs whose code is bytecode. A [`Module`] is a verified `.wbc` file, as `docs/bytecode.md` specifies.
//!
//! Code is a set of instructions, each a few ops at a guest address. No value passes from one instruction to the next,
//! so a block can start or stop at any of them, and the engines treat a [`ModuleGuest`] as any other guest.
//!
//! ```
//! use weft_translator::GuestAddress;
//! use weft_translator::bytecode::FloatRules;
//! use weft_translator::module::{Module, ModuleBuilder, Protection, Segment};
//!
//! let start = GuestAddress(0x40_0000);
//! let mut builder = ModuleBuilder::new("linux-aarch64", FloatRules::Arm);
//! builder.segment(Segment { address: start, size: 4, protection: Protection::CODE }).entry(start);
//! builder.instruction(start, 4, |b| b.jump(start))?;
//! let file = builder.finish()?.bytes().to_vec();
//! assert_eq!(Module::load(file)?.entry(), start);
//! # Ok::<(), weft_translator::module::ModuleError>(())
//! ```

mod builder;
mod code;
mod error;
mod form;
mod guest;
mod load;
mod numbers;
mod rules;
#[cfg(test)]
mod tests;
pub mod text;
mod wire;

use std::fmt;
use std::ops::Range;

pub use builder::ModuleBuilder;
pub use error::ModuleError;
pub use guest::ModuleGuest;
pub use numbers::TYPES as STABLE_TYPES;
pub use rules::RESERVED_REGISTERS;

use crate::GuestAddress;
use crate::bytecode::{Block, Builder, FloatRules};

/// The first bytes of every module. A transfer that alters line ends or top bits alters these.
pub const MAGIC: [u8; 8] = *b"\x89WBC\r\n\x1a\n";
/// The version of the format that this release writes. It reads every version up to this one.
pub const VERSION: u32 = 1;
/// The most bytes in a module's file.
pub const MAX_SIZE: u64 = 1 << 30;
/// The most addresses that one instruction takes up.
pub const MAX_LENGTH: usize = 255;
/// The size of the magic number, the version, the checksum and the file's size.
const HEADER_SIZE: usize = 24;

/// What a program may do with a segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Protection {
    /// It may load from it.
    pub read: bool,
    /// It may store to it.
    pub write: bool,
    /// It may run the instructions that the module has there.
    pub execute: bool,
}

impl Protection {
    /// For instructions.
    pub const CODE: Self = Self { read: true, write: false, execute: true };
    /// For variables.
    pub const DATA: Self = Self { read: true, write: true, execute: false };
    /// For data that does not change.
    pub const CONSTANT: Self = Self { read: true, write: false, execute: false };

    /// Its number in a file.
    fn bits(self) -> u8 {
        u8::from(self.read) | u8::from(self.write) << 1 | u8::from(self.execute) << 2
    }

    fn from_bits(bits: u8) -> Self {
        Self { read: bits & 1 != 0, write: bits & 2 != 0, execute: bits & 4 != 0 }
    }
}

/// A range of memory that exists when the program starts. No two segments share a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Its first byte.
    pub address: GuestAddress,
    /// Its size, which is not zero. The bytes are zero where the module has no data.
    pub size: u64,
    /// What the program may do there.
    pub protection: Protection,
}

impl Segment {
    /// Whether all of the `size` bytes at `address` are in the segment.
    pub fn holds(&self, address: GuestAddress, size: u64) -> bool {
        size <= self.size && address - self.address <= self.size - size
    }
}

/// What a symbol names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SymbolKind {
    /// The instructions in its range.
    Function,
    /// Anything else.
    Data,
}

/// A name for a range of addresses. Symbols only serve people and tools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    /// Any bytes.
    pub name: &'a [u8],
    /// Where it starts.
    pub address: GuestAddress,
    /// Its size, or zero if that is not known.
    pub size: u64,
    /// What it names.
    pub kind: SymbolKind,
}

/// A whole program, verified. It stays encoded, and an instruction is decoded when the guest gets to it.
#[derive(Clone)]
pub struct Module {
    bytes: Vec<u8>,
    abi: String,
    float_rules: FloatRules,
    entry: GuestAddress,
    properties: Vec<(String, u64)>,
    segments: Vec<Segment>,
    /// In order, with where the file has their bytes.
    data: Vec<(GuestAddress, Range<usize>)>,
    /// Where the first symbol is in the file, and how many there are.
    symbols: (usize, usize),
    code: code::Code,
}

impl Module {
    /// The module's file.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The name of its conventions for start-up, system calls and signals, such as `linux-x86_64`.
    pub fn abi(&self) -> &str {
        &self.abi
    }

    /// The rules of its floating-point ops.
    pub fn float_rules(&self) -> FloatRules {
        self.float_rules
    }

    /// The first instruction to run.
    pub fn entry(&self) -> GuestAddress {
        self.entry
    }

    /// The named numbers that its ABI needs in order to start it, sorted by name.
    pub fn properties(&self) -> impl Iterator<Item = (&str, u64)> {
        self.properties.iter().map(|(name, value)| (name.as_str(), *value))
    }

    /// The value of one property.
    pub fn property(&self, name: &str) -> Option<u64> {
        self.properties().find(|property| property.0 == name).map(|property| property.1)
    }

    /// The segments in order. There is at least one.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// The bytes that the segments start with, in order. Each piece lies in one segment.
    pub fn data(&self) -> impl Iterator<Item = (GuestAddress, &[u8])> {
        self.data.iter().map(|(address, range)| (*address, &self.bytes[range.clone()]))
    }

    /// The symbols, in the order of their addresses.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        let mut reader = wire::Reader::at(&self.bytes, self.symbols.0);
        (0..self.symbols.1).map_while(move |_| load::symbol(&mut reader).ok())
    }

    /// The address and length of every instruction, in order. They may overlap.
    pub fn instructions(&self) -> impl Iterator<Item = (GuestAddress, usize)> {
        self.code
            .instructions(&self.bytes, GuestAddress(0))
            .map(|instruction| (instruction.address, instruction.length))
    }

    /// Puts the marker and the ops of the instruction at `address` in `block`, and returns whether there is one. The
    /// block lacks a final exit if the instruction goes on to the next.
    pub fn instruction(&self, address: GuestAddress, block: &mut Block) -> bool {
        let builder = Builder::new(block, address, self.float_rules);
        let Some(instruction) = self.code.instructions(&self.bytes, address).seek(address) else { return false };
        builder.instruction(address, instruction.length);
        instruction.append_to(&builder);
        true
    }

    /// The byte that the program starts with at `address`.
    fn initial_byte(&self, address: GuestAddress) -> u8 {
        let piece = self.data[..self.data.partition_point(|piece| piece.0 <= address)].last();
        piece.and_then(|(start, range)| self.bytes[range.clone()].get((address - *start) as usize)).map_or(0, |it| *it)
    }
}

impl fmt::Debug for Module {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = out.debug_struct("Module");
        fields.field("abi", &self.abi).field("entry", &self.entry).field("segments", &self.segments);
        fields.finish_non_exhaustive()
    }
}
