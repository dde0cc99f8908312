//! Reads a file and verifies all of it.

use super::code::Code;
use super::error::{ModuleError, Result, place, require};
use super::numbers::FLOAT_RULES;
use super::wire::Reader;
use super::{HEADER_SIZE, MAGIC, MAX_SIZE, Module, Protection, Segment, Symbol, SymbolKind, VERSION};
use crate::GuestAddress;

/// No segment reaches beyond this.
pub(super) const ADDRESS_LIMIT: u64 = 1 << 47;
const MAX_SEGMENTS: usize = 256;

/// In the order of their numbers.
pub(super) const SYMBOL_KINDS: [SymbolKind; 2] = [SymbolKind::Function, SymbolKind::Data];

impl Module {
    /// Whether a file that starts with `head` was meant to be a module, even if it is damaged.
    pub fn is_module(head: &[u8]) -> bool {
        head.starts_with(&MAGIC[..4])
    }

    /// Checks the header at the start of `head` against the size of its file, so that a file which cannot be sound
    /// need not be read. Gives the checksum.
    pub fn check_header(head: &[u8], size: u64) -> Result<u32> {
        let truncated = |expected| ModuleError::Truncated { found: size, expected };
        let is_cut = !head.is_empty() && MAGIC.starts_with(head);
        if !Self::is_module(head) && !is_cut {
            return Err(ModuleError::NotModule);
        }
        if !head.starts_with(&MAGIC) && !is_cut {
            return Err(ModuleError::Corrupted("its magic number was altered, as by a transfer in text mode"));
        }
        let (mut reader, short) = (Reader::at(head, MAGIC.len()), |_| truncated(HEADER_SIZE as u64));
        match u32::from_le_bytes(reader.array().map_err(short)?) {
            0 => return Err(ModuleError::Corrupted("its version is zero")),
            1..=VERSION => {}
            newer => return Err(ModuleError::NewerVersion(newer)),
        }
        let checksum = u32::from_le_bytes(reader.array().map_err(short)?);
        match u64::from_le_bytes(reader.array().map_err(short)?) {
            expected if expected > size => Err(truncated(expected)),
            expected if expected < size => Err(ModuleError::Corrupted("it is longer than its header says")),
            expected if expected > MAX_SIZE => Err(ModuleError::TooLarge),
            _ => Ok(checksum),
        }
    }

    /// Verifies the contents of a `.wbc` file. They need not be trusted.
    pub fn load(bytes: Vec<u8>) -> Result<Self> {
        if Self::check_header(&bytes, bytes.len() as u64)? != crc32fast::hash(&bytes[HEADER_SIZE..]) {
            return Err(ModuleError::Corrupted("its checksum does not match"));
        }
        let reader = &mut Reader::at(&bytes, HEADER_SIZE);
        let abi = reader.word()?;
        let number = reader.byte()?;
        let unknown = ModuleError::Unknown { what: "float rules", number: number.into() };
        let float_rules = *FLOAT_RULES.get(usize::from(number)).ok_or(unknown)?;
        let entry = GuestAddress(reader.number()?);
        let properties = list(reader, |reader| Ok((reader.word()?, reader.number()?)))?;
        require(properties.is_sorted_by(|a, b| a.0 < b.0), "its properties are out of order")?;
        let segments = segments(reader)?;
        let data = data(reader, &segments)?;
        let (count, position) = (reader.count()?, reader.position());
        (0..count).try_fold(GuestAddress(0), |previous, _| {
            let address = symbol(reader)?.address;
            require(previous <= address, "its symbols are out of order").map(|()| address)
        })?;
        let code = Code::read(&bytes, reader, &segments, float_rules)?;
        require(reader.is_empty(), "bytes follow its last part")?;
        let starts = code.instructions(&bytes, entry).seek(entry).is_some();
        place(starts, "the entry", entry, "is not an instruction; make it one")?;
        Ok(Self { abi, float_rules, entry, properties, segments, data, symbols: (position, count), code, bytes })
    }
}

fn list<T>(reader: &mut Reader<'_>, mut item: impl FnMut(&mut Reader<'_>) -> Result<T>) -> Result<Vec<T>> {
    (0..reader.count()?).map(|_| item(reader)).collect()
}

fn segments(reader: &mut Reader<'_>) -> Result<Vec<Segment>> {
    let (mut free, mut count) = (GuestAddress(0), 0);
    list(reader, |reader| {
        let (address, size, bits) = (GuestAddress(reader.number()?), reader.number()?, reader.byte()?);
        require(bits < 8, "a protection has unknown bits")?;
        let check = |holds, problem| place(holds, "the segment", address, problem);
        count += 1;
        check(count <= MAX_SEGMENTS, "is one more than the limit of 256; join some")?;
        check(size != 0, "is empty; remove it")?;
        check(address.0.saturating_add(size) <= ADDRESS_LIMIT, "goes past 0x800000000000; move or shrink it")?;
        check(address >= free, "is not above the last page of the one before; move it")?;
        free = (address + (size + crate::address::PAGE_SIZE - 1)).page();
        let protection = Protection::from_bits(bits);
        Ok(Segment { address, size, protection })
    })
}

fn data(reader: &mut Reader<'_>, segments: &[Segment]) -> Result<Vec<(GuestAddress, std::ops::Range<usize>)>> {
    let (mut free, mut segments) = (GuestAddress(0), segments.iter().peekable());
    list(reader, |reader| {
        let (address, size) = (GuestAddress(free.0.saturating_add(reader.number()?)), reader.bytes()?.len());
        require(size != 0, "a piece of data is empty")?;
        while segments.next_if(|segment| segment.address + segment.size <= address).is_some() {}
        let fits = segments.peek().is_some_and(|segment| segment.holds(address, size as u64));
        place(fits, "the data", address, "is not within one segment; add or extend one")?;
        free = address + size as u64;
        Ok((address, reader.position() - size..reader.position()))
    })
}

pub(super) fn symbol<'a>(reader: &mut Reader<'a>) -> Result<Symbol<'a>> {
    let (name, address, size, number) = (reader.bytes()?, reader.number()?, reader.number()?, reader.byte()?);
    let unknown = ModuleError::Unknown { what: "symbol kind", number: number.into() };
    let kind = *SYMBOL_KINDS.get(usize::from(number)).ok_or(unknown)?;
    Ok(Symbol { name, address: GuestAddress(address), size, kind })
}
