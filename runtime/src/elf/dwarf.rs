//! The DWARF sections of an ELF file, ready for gimli.

use std::borrow::Cow;
use std::convert::Infallible;

use gimli::{DwarfSections, EndianSlice, LittleEndian};
use goblin::container::{Container, Ctx, Endian};
use goblin::elf::Elf;
use goblin::elf::compression_header::{CompressionHeader, ELFCOMPRESS_ZLIB};
use goblin::elf::section_header::SHF_COMPRESSED;

/// How gimli reads a section. Every guest is little-endian.
pub type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// A linked file's debugging information.
pub struct Sections<'a>(DwarfSections<Cow<'a, [u8]>>);

/// The contents of a section, inflated if need be.
pub fn section<'a>(elf: &Elf<'_>, file: &'a [u8], name: &str) -> Option<Cow<'a, [u8]>> {
    let header = elf.section_headers.iter().find(|header| elf.shdr_strtab.get_at(header.sh_name) == Some(name))?;
    let bytes = file.get(header.file_range()?)?;
    if header.sh_flags & u64::from(SHF_COMPRESSED) == 0 {
        return Some(bytes.into());
    }
    let context = Ctx::new(if elf.is_64 { Container::Big } else { Container::Little }, Endian::Little);
    let compression = CompressionHeader::parse(bytes, 0, context).ok().filter(|it| it.ch_type == ELFCOMPRESS_ZLIB)?;
    let deflated = bytes.get(CompressionHeader::size(context)..)?;
    miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(deflated, compression.ch_size as usize).ok().map(Cow::from)
}

impl<'a> Sections<'a> {
    /// Finds the sections of `file`, which `elf` was parsed from. One that is missing or unreadable is empty.
    pub fn read(elf: &Elf<'_>, file: &'a [u8]) -> Self {
        let Ok(sections) =
            DwarfSections::load(|id| Ok::<_, Infallible>(section(elf, file, id.name()).unwrap_or_default()));
        Self(sections)
    }

    pub fn dwarf(&self) -> gimli::Dwarf<Reader<'_>> {
        self.0.borrow(|bytes| Reader::new(bytes, LittleEndian))
    }
}
