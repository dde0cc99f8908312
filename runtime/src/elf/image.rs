//! Reads and checks what loading an ELF program needs: its header, segments and interpreter.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use goblin::container::{Container, Ctx, Endian};
use goblin::elf::header::{self, ET_DYN, ET_EXEC};
use goblin::elf::program_header::{PF_R, PF_W, PF_X, PT_GNU_STACK, PT_INTERP, PT_LOAD};
use goblin::elf::{Elf, ProgramHeader};
use weft_translator::address::PAGE_SIZE;

use super::Isa;

/// Why a file that starts like an ELF cannot run.
#[derive(Debug, thiserror::Error)]
pub enum Defect {
    #[error("the file is truncated: it ends inside its {0}; copy or build it again")]
    Truncated(&'static str),
    #[error("the ELF file is malformed: {0}; copy or build it again")]
    Malformed(&'static str),
    #[error("it is an ELF {0}, not a program; link it into an executable")]
    NotProgram(&'static str),
    #[error("it is built for {0}, which weft does not run; use a build for x86-64, AArch64 or i386")]
    Foreign(String),
}

/// A part of the file that is mapped. Addresses are as linked.
#[derive(Clone, Copy, Debug)]
pub struct Segment {
    pub address: u64,
    pub memory_size: u64,
    pub offset: u64,
    pub file_size: u64,
    /// `PROT_` bits.
    pub protection: i32,
}

/// A program or its interpreter, checked and ready to map.
#[derive(Debug)]
pub struct Image {
    pub isa: Isa,
    pub is_relocatable: bool,
    pub entry: u64,
    /// Not empty, and in the file's order.
    pub segments: Vec<Segment>,
    pub alignment: u64,
    /// The address of the program headers.
    pub headers: u64,
    pub header_count: u64,
    pub interpreter: Option<PathBuf>,
    pub has_executable_stack: bool,
    /// Whether it is from before memory could be readable and not executable.
    pub reads_imply_execution: bool,
}

/// The kernel's limit on the size of the program headers.
const MAX_HEADER_BYTES: usize = 65536;
/// No segment of a program can reach beyond this.
const ADDRESS_LIMIT: u64 = 1 << 47;

fn read(file: &File, offset: u64, length: usize, part: &'static str) -> Result<Vec<u8>, Defect> {
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, offset).map_err(|_| Defect::Truncated(part))?;
    Ok(bytes)
}

impl Image {
    /// Checks `file`, which is `size` bytes long and starts with `head`.
    pub fn read(file: &File, size: u64, head: &[u8]) -> Result<Self, Defect> {
        let is_32_bit = head.get(header::EI_CLASS) == Some(&header::ELFCLASS32);
        if head.len() < if is_32_bit { header::header32::SIZEOF_EHDR } else { header::header64::SIZEOF_EHDR } {
            return Err(Defect::Truncated("ELF header"));
        }
        let header = Elf::parse_header(head).map_err(|_| Defect::Malformed("its class or byte order is unknown"))?;
        let (is_64_bit, is_little) = (head[header::EI_CLASS] == header::ELFCLASS64, head[header::EI_DATA] == 1);
        let isa = match (header.e_machine, is_64_bit && is_little) {
            (header::EM_X86_64, true) => Isa::X86_64,
            (header::EM_AARCH64, true) => Isa::Aarch64,
            (header::EM_386, _) if is_32_bit && is_little => Isa::I386,
            (machine, _) => {
                let (name, bits) = (header::machine_to_str(machine), if is_64_bit { 64 } else { 32 });
                let order = if is_little { "" } else { "big-endian " };
                return Err(Defect::Foreign(format!("{order}{bits}-bit {name} (machine {machine})")));
            }
        };
        match header.e_type {
            ET_EXEC | ET_DYN => {}
            header::ET_REL => return Err(Defect::NotProgram("object file")),
            header::ET_CORE => return Err(Defect::NotProgram("core dump")),
            _ => return Err(Defect::Malformed("its type is unknown")),
        }
        let context = Ctx::new(if is_32_bit { Container::Little } else { Container::Big }, Endian::Little);
        let (count, entry_size) = (usize::from(header.e_phnum), usize::from(header.e_phentsize));
        if entry_size != ProgramHeader::size(context) || count * entry_size > MAX_HEADER_BYTES {
            return Err(Defect::Malformed("its program headers have the wrong size"));
        }
        let table = read(file, header.e_phoff, count * entry_size, "program headers")?;
        let headers =
            ProgramHeader::parse(&table, 0, count, context).map_err(|_| Defect::Truncated("program headers"))?;
        let of_type = |kind| headers.iter().filter(move |header| header.p_type == kind);

        let loaded = || of_type(PT_LOAD).filter(|load| load.p_memsz != 0 || load.p_filesz != 0);
        let mut segments = loaded().map(|load| Segment::check(load, size, isa)).collect::<Result<Vec<_>, _>>()?;
        let reads_imply_execution = isa == Isa::I386 && of_type(PT_GNU_STACK).next().is_none();
        for segment in segments.iter_mut().filter(|it| reads_imply_execution && it.protection & libc::PROT_READ != 0) {
            segment.protection |= libc::PROT_EXEC;
        }
        let first = segments.first().ok_or(Defect::Malformed("it has nothing to load"))?;
        let holder = segments.iter().find(|it| (it.offset..it.offset + it.file_size).contains(&header.e_phoff));
        let holder = holder.unwrap_or(first);
        Ok(Self {
            isa,
            is_relocatable: header.e_type == ET_DYN,
            entry: header.e_entry,
            alignment: loaded().map(|load| load.p_align).filter(|it| it.is_power_of_two()).fold(PAGE_SIZE, u64::max),
            headers: holder.address.wrapping_sub(holder.offset).wrapping_add(header.e_phoff),
            header_count: count as u64,
            interpreter: of_type(PT_INTERP).next().map(|name| interpreter_path(file, name)).transpose()?,
            has_executable_stack: reads_imply_execution || of_type(PT_GNU_STACK).any(|stack| stack.p_flags & PF_X != 0),
            reads_imply_execution,
            segments,
        })
    }
}

fn interpreter_path(file: &File, header: &ProgramHeader) -> Result<PathBuf, Defect> {
    let malformed = Defect::Malformed("the name of its interpreter is not a path");
    if !(2..=libc::PATH_MAX as u64).contains(&header.p_filesz) {
        return Err(malformed);
    }
    let bytes = read(file, header.p_offset, header.p_filesz as usize, "interpreter's name")?;
    let name = CStr::from_bytes_until_nul(&bytes).map_err(|_| malformed)?;
    Ok(OsStr::from_bytes(name.to_bytes()).into())
}

impl Segment {
    fn check(header: &ProgramHeader, file_size: u64, isa: Isa) -> Result<Self, Defect> {
        if header.p_filesz > header.p_memsz {
            return Err(Defect::Malformed("a segment is larger in the file than in memory"));
        }
        if header
            .p_vaddr
            .checked_add(header.p_memsz)
            .is_none_or(|end| end > ADDRESS_LIMIT.min(u64::MAX >> (64 - 8 * isa.word_size())))
        {
            return Err(Defect::Malformed("a segment lies outside the address space"));
        }
        let offset = if header.p_filesz == 0 { header.p_vaddr % PAGE_SIZE } else { header.p_offset };
        if offset % PAGE_SIZE != header.p_vaddr % PAGE_SIZE {
            return Err(Defect::Malformed("a segment's address and file offset disagree"));
        }
        if header.p_filesz != 0 && offset.checked_add(header.p_filesz).is_none_or(|end| end > file_size) {
            return Err(Defect::Truncated("segments"));
        }
        let protection = [(PF_R, libc::PROT_READ), (PF_W, libc::PROT_WRITE), (PF_X, libc::PROT_EXEC)]
            .into_iter()
            .filter(|(flag, _)| header.p_flags & flag != 0)
            .fold(0, |all, (_, bit)| all | bit);
        Ok(Self {
            address: header.p_vaddr,
            memory_size: header.p_memsz,
            offset,
            file_size: header.p_filesz,
            protection,
        })
    }
}
