//! Registration with binfmt_misc, and being started by it.

use std::os::fd::RawFd;

use goblin::elf::header;

use crate::linux::InitialStack;

const AT_FLAGS_PRESERVE_ARGV0: u64 = 1;

/// An ISA whose programs the kernel can hand to weft.
#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Foreign {
    #[default]
    Aarch64,
    I386,
}

/// The line that, written to /proc/sys/fs/binfmt_misc/register, has the kernel run the programs of `isa` with `weft`.
pub fn registration(isa: Foreign, weft: &std::path::Path) -> String {
    let (class, machine) = match isa {
        Foreign::Aarch64 => (header::ELFCLASS64, header::EM_AARCH64),
        Foreign::I386 => (header::ELFCLASS32, header::EM_386),
    };
    // A little-endian ELF executable or shared object, for any OS ABI.
    let magic = [&header::ELFMAG[..], &[class, 1, 1], &[0; 9], &[2, 0], &machine.to_le_bytes()].concat();
    let mask = [&[0xff; 7][..], &[0; 9], &[0xfe, 0xff, 0xff, 0xff]].concat();
    let escape = |bytes: Vec<u8>| bytes.iter().map(|byte| format!("\\x{byte:02x}")).collect::<String>();
    format!(":weft-{}:M::{}:{}:{}:POF", super::invocation::name_of(isa), escape(magic), escape(mask), weft.display())
}

/// What the kernel tells an interpreter that it starts with the `P` or `O` flag. With neither, weft is started as a
/// user would start it.
pub struct Handover {
    /// The program, already open.
    pub file: Option<RawFd>,
    /// Whether the guest's own first argument follows its path.
    pub has_name: bool,
}

impl Handover {
    /// Takes the kernel's notes out of the auxiliary vector, which the guest is to inherit.
    pub fn take(stack: &mut InitialStack) -> Option<Self> {
        let file = stack.auxiliary_value(libc::AT_EXECFD).map(|descriptor| descriptor as RawFd);
        let has_name = stack.auxiliary_value(libc::AT_FLAGS).is_some_and(|flags| flags & AT_FLAGS_PRESERVE_ARGV0 != 0);
        stack.auxiliary.retain(|pair| pair[0] != libc::AT_EXECFD);
        stack.auxiliary.iter_mut().filter(|pair| pair[0] == libc::AT_FLAGS).for_each(|pair| pair[1] = 0);
        (file.is_some() || has_name)
            .then_some(Self { file, has_name })
            .filter(|_| stack.arguments.len() > 1 + usize::from(has_name))
    }
}
