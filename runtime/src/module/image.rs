//! Reads a module's file, and describes the module as a program to load.

use std::fs::File;
use std::os::unix::fs::FileExt;

use weft_translator::module::{Module, ModuleError, Protection};

use super::{ABIS, abi_of, property};
use crate::elf::{Image, Segment};

/// Why a module cannot run.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error(transparent)]
    Unsound(#[from] ModuleError),
    #[error("cannot read the module: {0}; check the file")]
    Unreadable(#[from] std::io::Error),
    #[error("the module needs the ABI {0}, which this weft lacks; use {abis}, or a newer weft", abis = ABIS.each_ref().map(|abi| abi.conventions.name).join(" or "))]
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
    let abi = abi_of(module)?;
    if let Some((name, _)) = module.properties().find(|(name, _)| !abi.conventions.properties.contains(name)) {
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
        isa: abi.isa,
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
