//! Starts a machine's program as Linux would.

use std::ffi::OsString;
use std::sync::Arc;

use libc::{
    AT_BASE, AT_CLKTCK, AT_EGID, AT_ENTRY, AT_EUID, AT_EXECFN, AT_FLAGS, AT_GID, AT_HWCAP, AT_HWCAP2, AT_PAGESZ,
    AT_PHDR, AT_PHENT, AT_PHNUM, AT_PLATFORM, AT_RANDOM, AT_SECURE, AT_UID, Elf32_Phdr, Elf64_Phdr,
};
use weft_translator::guest::aarch64::features;

use super::{Kernel, Linux, USER};
use crate::kernel::stack::Start;
use crate::machine::memory::PAGE;
use crate::machine::{Error, Isa, Machine, Stop};

impl<T> Machine<T> {
    /// Gives the guest `linux`, and readies it to run from its entry with its arguments on its stack. Its memory stays as
    /// it is, so this is for a new machine.
    pub fn start(&mut self, mut linux: Linux) -> Result<(), Error> {
        /// The features that `AT_HWCAP` shows on any x86-64 processor, from FPU to SSE2.
        const X86_FEATURES: u64 = 0x0780_8111;
        let (isa, layout) = (self.isa(), self.program().loaded.layout);
        let header_size = if isa == Isa::I386 { size_of::<Elf32_Phdr>() } else { size_of::<Elf64_Phdr>() };
        let mut auxiliary = vec![
            [AT_HWCAP, if isa == Isa::Aarch64 { features::HWCAP } else { X86_FEATURES }],
            [AT_PAGESZ, PAGE],
            [AT_CLKTCK, 100],
            [AT_PHDR, layout.headers],
            [AT_PHENT, header_size as u64],
            [AT_PHNUM, layout.header_count],
            [AT_ENTRY, layout.entry],
        ];
        auxiliary.extend([AT_UID, AT_EUID, AT_GID, AT_EGID].map(|key| [key, USER]));
        auxiliary
            .extend([AT_BASE, AT_FLAGS, AT_SECURE, AT_HWCAP2, AT_RANDOM, AT_EXECFN, AT_PLATFORM].map(|key| [key, 0]));
        let mut random = [0; 16];
        rustix::rand::getrandom(&mut random, rustix::rand::GetRandomFlags::empty())
            .map_err(|error| Error::Host(error.into()))?;
        if linux.arguments.is_empty() {
            linux.arguments.push(OsString::new());
        }
        let Linux { arguments, environment, .. } = &linux;
        if arguments.iter().chain(environment).any(|text| text.as_encoded_bytes().contains(&0)) {
            return Err(Error::BadArguments("one has a zero byte"));
        }
        let (bytes, stack) =
            Start { isa, path: &arguments[0], arguments, environment, random, auxiliary }.lay_out(layout.stack_top, 0);
        if bytes.len() as u64 > layout.stack_size / 4 {
            return Err(Error::BadArguments("they take more than a quarter of the stack"));
        }
        self.write(stack.pointer, &bytes)?;
        self.set_sp(stack.pointer);
        self.set_pc(layout.entry);
        let kernel = Kernel { current_folder: linux.current_folder.clone(), ..Kernel::new(layout.end) };
        (self.state.kernel, self.state.linux, self.state.unfinished) =
            (Some(Arc::new(kernel)), Some(Box::new(linux)), None);
        Ok(())
    }

    /// As [`Self::start`], and then runs the guest up to `main`. Its C library is then ready for [`Self::call`].
    pub fn initialize(&mut self, linux: Linux) -> Result<(), Error> {
        self.start(linux)?;
        match self.run_to("main")? {
            Stop::Reached => Ok(()),
            stop => Err(Error::Stopped(stop)),
        }
    }
}
