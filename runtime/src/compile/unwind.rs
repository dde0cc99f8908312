//! The unwind tables: where each function is, where it has landing pads, and what the unwinder reads in its frame.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, FrameDescriptionEntry, LittleEndian, Reader as _, RegisterRule,
    UnwindContext, UnwindSection, Vendor, constants, leb128,
};

use super::program::Program;
use crate::elf::Isa;
use crate::elf::dwarf::Reader;

/// A stretch of code from which an exception may pass.
pub struct CallSite {
    pub code: Range<u64>,
    pub landing_pad: Option<u64>,
}

/// One function, or one part of it.
pub struct Entry<'a> {
    pub code: Range<u64>,
    /// In order, or `None` if they cannot be read.
    pub call_sites: Option<Vec<CallSite>>,
    description: FrameDescriptionEntry<Reader<'a>, usize>,
}

/// How to unwind from `start` until the next row. Registers have DWARF's numbers.
#[derive(Clone, PartialEq)]
pub struct Row {
    pub start: u64,
    /// The frame's address is this register plus this offset.
    pub frame: (u16, i64),
    /// The registers that are saved, with their offsets in the frame.
    pub saved: Vec<(u16, i64)>,
    /// The bytes of arguments that have been pushed.
    pub arguments: u64,
}

/// The row that holds at `address`, which is in the function.
pub fn row_at(rows: &[Row], address: u64) -> &Row {
    &rows[rows.partition_point(|row| row.start <= address).saturating_sub(1)]
}

pub struct Tables<'a> {
    address: u64,
    bytes: &'a [u8],
    section: EhFrame<Reader<'a>>,
    bases: BaseAddresses,
    /// In order. Each lies in one section of code.
    pub entries: Vec<Entry<'a>>,
}

impl<'a> Tables<'a> {
    /// Reads as much of `.eh_frame` as is sound.
    pub fn read(program: &Program<'a>) -> Self {
        let (headers, names) = (&program.elf.section_headers, &program.elf.shdr_strtab);
        let header = headers.iter().find(|header| names.get_at(header.sh_name) == Some(".eh_frame"));
        let (address, size) = header.map_or((0, 0), |it| (it.sh_addr.wrapping_add(program.bias), it.sh_size as usize));
        let bytes = program.bytes(address).get(..size).unwrap_or_default();
        let (mut section, bases) = (EhFrame::new(bytes, LittleEndian), BaseAddresses::default().set_eh_frame(address));
        section.set_vendor(if program.image.isa == Isa::Aarch64 { Vendor::AArch64 } else { Vendor::Default });
        let (mut entries, mut found) = (Vec::new(), section.entries(&bases));
        while let Ok(Some(entry)) = found.next() {
            let CieOrFde::Fde(partial) = entry else { continue };
            let Ok(description) = partial.parse(EhFrame::cie_from_offset) else { continue };
            let code = description.initial_address()..description.end_address();
            if !code.is_empty() && program.section_at(code.start).is_some_and(|section| code.end <= section.end) {
                let table = description.lsda().map(|table| program.bytes(table.pointer()));
                let call_sites = table.map_or(Some(Vec::new()), |table| read_call_sites(table, code.start));
                entries.push(Entry { code, call_sites, description });
            }
        }
        entries.sort_by_key(|entry| entry.code.start);
        Self { address, bytes, section, bases, entries }
    }

    /// The entry whose code holds `address`.
    pub fn entry_at(&self, address: u64) -> Option<&Entry<'a>> {
        let before = &self.entries[..self.entries.partition_point(|entry| entry.code.start <= address)];
        before.last().filter(|entry| entry.code.contains(&address))
    }

    /// The rows of `entry`, of which there is at least one, unless they use more than registers and offsets.
    pub fn rows(&self, entry: &Entry<'a>, context: &mut UnwindContext<usize>) -> Option<Vec<Row>> {
        let (mut table, mut rows) = (entry.description.rows(&self.section, &self.bases, context).ok()?, Vec::new());
        while let Some(row) = table.next_row().ok()? {
            let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
            let mut saved = Vec::new();
            for (register, rule) in row.registers() {
                match *rule {
                    RegisterRule::Offset(offset) => saved.push((register.0, i32::try_from(offset).ok()?.into())),
                    // Whether the return address is signed. To weft's processor, signing does nothing.
                    RegisterRule::Constant(_) => {}
                    _ => return None,
                }
            }
            let frame = (register.0, i32::try_from(offset).ok()?.into());
            rows.push(Row { start: row.start_address(), frame, saved, arguments: row.saved_args_size() });
        }
        (!rows.is_empty()).then_some(rows)
    }

    /// New instructions for `entry`, and their address, for a frame that is `growth` bytes further from the caller's
    /// once the first instruction has run. They hold at the sorted `places`, and must fit where the old ones are.
    pub fn grown(&self, entry: &Entry<'a>, rows: &[Row], places: &[u64], growth: i64) -> Option<(u64, Vec<u8>)> {
        let (description, common) = (&entry.description, entry.description.cie());
        let usual = constants::DW_EH_PE_pcrel | constants::DW_EH_PE_sdata4;
        // The length, the pointer to the common part, the address and the size come before the augmentation's length.
        let augmentation = description.offset() + 16;
        let first = augmentation + 1 + usize::from(*self.bytes.get(augmentation)?);
        let room = (description.offset() + 4 + description.entry_len()).checked_sub(first)?;
        let initial = rows.first().filter(|_| common.fde_address_encoding() == Some(usual))?;
        let (mut bytes, mut last) = (Vec::new(), initial.clone());
        for &place in places.iter().filter(|&&place| place != entry.code.start) {
            let mut row = row_at(rows, place).clone();
            row.frame.1 += growth;
            // What the call itself saved has not moved.
            row.saved.iter_mut().filter(|saved| !initial.saved.contains(saved)).for_each(|saved| saved.1 -= growth);
            row.start = last.start;
            if row != last {
                let steps = (place - last.start).checked_div(common.code_alignment_factor())?;
                encode_change(&mut bytes, steps, &last, &row, common.data_alignment_factor())?;
                last = Row { start: last.start + steps * common.code_alignment_factor(), ..row };
            }
        }
        bytes.extend(std::iter::repeat_n(constants::DW_CFA_nop.0, room.checked_sub(bytes.len())?));
        Some((self.address + first as u64, bytes))
    }
}

/// Appends the call frame instructions that advance by `steps` and lead from the row `old` to `new`.
fn encode_change(bytes: &mut Vec<u8>, steps: u64, old: &Row, new: &Row, data_factor: i64) -> Option<()> {
    use constants::*;
    match steps {
        ..0x40 => bytes.push(DW_CFA_advance_loc.0 | steps as u8),
        0x40..0x100 => bytes.extend([DW_CFA_advance_loc1.0, steps as u8]),
        _ => bytes.extend([DW_CFA_advance_loc2.0].into_iter().chain(u16::try_from(steps).ok()?.to_le_bytes())),
    }
    let mut push = |instruction: u8, operands: &[i64]| {
        bytes.push(instruction);
        operands.iter().try_for_each(|&operand| {
            bytes.extend(leb128::write::Leb128::unsigned(operand.try_into().ok()?).bytes());
            Some(())
        })
    };
    match (old.frame.0 == new.frame.0, old.frame.1 == new.frame.1) {
        (true, true) => {}
        (true, false) => push(DW_CFA_def_cfa_offset.0, &[new.frame.1])?,
        (false, true) => push(DW_CFA_def_cfa_register.0, &[new.frame.0.into()])?,
        (false, false) => push(DW_CFA_def_cfa.0, &[new.frame.0.into(), new.frame.1])?,
    }
    if old.arguments != new.arguments {
        push(DW_CFA_GNU_args_size.0, &[new.arguments as i64])?;
    }
    for &(register, _) in old.saved.iter().filter(|old| new.saved.iter().all(|new| new.0 != old.0)) {
        match register {
            ..0x40 => push(DW_CFA_restore.0 | register as u8, &[])?,
            _ => push(DW_CFA_restore_extended.0, &[register.into()])?,
        }
    }
    for &(register, offset) in new.saved.iter().filter(|saved| !old.saved.contains(saved)) {
        let factored = offset.checked_div(data_factor)?;
        match register {
            ..0x40 => push(DW_CFA_offset.0 | register as u8, &[factored])?,
            _ => push(DW_CFA_offset_extended.0, &[register.into(), factored])?,
        }
    }
    Some(())
}

/// Reads the exception table of the function at `start`, in the layout that GCC and LLVM share.
fn read_call_sites(table: &[u8], start: u64) -> Option<Vec<CallSite>> {
    let (mut reader, omitted) = (Reader::new(table, LittleEndian), constants::DW_EH_PE_omit.0);
    if reader.read_u8().ok()? != omitted {
        return None;
    }
    if reader.read_u8().ok()? != omitted {
        reader.read_uleb128().ok()?;
    }
    let (encoding, length) = (constants::DwEhPe(reader.read_u8().ok()?), reader.read_uleb128().ok()?);
    let (mut reader, mut sites) = (reader.split(length as usize).ok()?, Vec::new());
    while !reader.is_empty() {
        let mut field = || match encoding {
            constants::DW_EH_PE_uleb128 => reader.read_uleb128_u32().ok().map(u64::from),
            constants::DW_EH_PE_udata4 => reader.read_u32().ok().map(u64::from),
            _ => None,
        };
        let (first, length, pad) = (start + field()?, field()?, field()?);
        reader.read_uleb128().ok()?;
        sites.push(CallSite { code: first..first + length, landing_pad: (pad != 0).then_some(start + pad) });
    }
    sites.is_sorted_by_key(|site| site.code.start).then_some(sites)
}
