//! What the ABIs that a bytecode module can name mean, and how its file is read.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use weft_translator::module::{Module, ModuleError, Protection, RESERVED_REGISTERS};

use crate::elf::{Image, Isa, Segment};

/// Conventions that a module can name.
pub struct ModuleAbi {
    pub name: &'static str,
    /// The processor whose registers, system calls and signal frames it has.
    pub isa: Isa,
    /// The integer registers that the processor lacks and a module may use.
    pub spare_registers: Range<usize>,
}

pub static ABIS: [ModuleAbi; 2] = [
    ModuleAbi { name: "linux-aarch64", isa: Isa::Aarch64, spare_registers: 39..*RESERVED_REGISTERS.start() },
    ModuleAbi { name: "linux-x86_64", isa: Isa::X86_64, spare_registers: 26..*RESERVED_REGISTERS.start() },
];

/// The ABI that `module` names.
pub fn abi_of(module: &Module) -> Result<&'static ModuleAbi, Unusable> {
    ABIS.iter().find(|abi| abi.name == module.abi()).ok_or_else(|| Unusable::UnknownAbi(module.abi().into()))
}

/// The properties that those ABIs know.
pub mod property {
    /// The address of the ELF program headers in which a C library finds its thread-local storage and unwind tables.
    pub const PROGRAM_HEADERS: &str = "program_headers";
    /// How many of them there are.
    pub const PROGRAM_HEADER_COUNT: &str = "program_header_count";
    /// Not zero if the program expects to run code on its stack. It is then told that it cannot, rather than faulting.
    pub const EXECUTABLE_STACK: &str = "executable_stack";
    pub(super) const ALL: [&str; 3] = [PROGRAM_HEADERS, PROGRAM_HEADER_COUNT, EXECUTABLE_STACK];
}

/// Why a module cannot run.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error(transparent)]
    Unsound(#[from] ModuleError),
    #[error("cannot read the module: {0}; check the file")]
    Unreadable(#[from] std::io::Error),
    #[error("the module needs the ABI {0}, which this weft lacks; use {abis}, or a newer weft", abis = ABIS.each_ref().map(|abi| abi.name).join(" or "))]
    UnknownAbi(String),
    #[error("the module has the property {0}, which this weft does not know; install a newer weft")]
    UnknownProperty(String),
}

/// Reads and verifies `file`, which is `size` bytes long and starts with `head`. A mapping would be quicker, but could
/// change after it was verified.
pub fn read(file: &File, size: u64, head: &[u8]) -> Result<Module, Unusable> {
    Module::check_header(head, size)?;
    let mut bytes = vec![0; size as usize];
    file.read_exact_at(&mut bytes, 0)?;
    Ok(Module::load(bytes)?)
}

fn protection_bits(Protection { read, write, execute }: Protection) -> i32 {
    let bits = [(read, libc::PROT_READ), (write, libc::PROT_WRITE), (execute, libc::PROT_EXEC)];
    bits.into_iter().filter(|bit| bit.0).fold(0, |all, bit| all | bit.1)
}

/// Describes `module` as a static program whose segments start empty. [`Module::data`] has what goes in them.
pub fn image(module: &Module) -> Result<Image, Unusable> {
    let isa = abi_of(module)?.isa;
    if let Some((name, _)) = module.properties().find(|(name, _)| !property::ALL.contains(name)) {
        return Err(Unusable::UnknownProperty(name.into()));
    }
    let segments = module.segments().iter().map(|segment| Segment {
        address: segment.address.0,
        memory_size: segment.size,
        offset: 0,
        file_size: 0,
        protection: protection_bits(segment.protection),
    });
    let value = |name| module.property(name).unwrap_or(0);
    Ok(Image {
        isa,
        is_relocatable: false,
        entry: module.entry().0,
        segments: segments.collect(),
        alignment: weft_translator::address::PAGE_SIZE,
        headers: value(property::PROGRAM_HEADERS),
        header_count: value(property::PROGRAM_HEADER_COUNT),
        interpreter: None,
        reads_imply_execution: false,
        has_executable_stack: value(property::EXECUTABLE_STACK) != 0,
    })
}
