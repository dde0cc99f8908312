//! Makes a bytecode module the program of this process.

use std::sync::OnceLock;

use weft_translator::module::{Module, ModuleGuest};
use weft_translator::{GuestAddress, Locked};

use super::memory::{Memory, host_protection, pages};
use super::{Thread, user};
use crate::elf::Image;
use crate::host::{self, Outcome, Sysno, system_call};

static RUNNING: OnceLock<ModuleGuest> = OnceLock::new();

/// The module that this process runs, unless it runs machine code.
pub fn running() -> Option<&'static ModuleGuest> {
    RUNNING.get()
}

/// Fills the segments of `image`, which were just mapped empty and writable, and has the engine lift from `module`.
/// Whatever else is executable by now is the kernel's code.
pub fn install(module: Module, image: &Image, locked: &mut Locked<'_, Memory>) -> Outcome<()> {
    module.data().try_for_each(|(address, bytes)| user::write_unguarded(address.0, bytes))?;
    let mut system_code = locked.memory().executable_ranges();
    for segment in &image.segments {
        let range = pages(segment.address, segment.memory_size);
        let protection = host_protection(segment.protection, locked.memory().may_execute);
        // SAFETY: the segment is the guest's.
        unsafe { system_call(Sysno::mprotect, [range.start, range.end - range.start, protection as u64]) }?;
        system_code.remove(range);
    }
    let system_code = system_code.into_iter().map(|range| GuestAddress(range.start)..GuestAddress(range.end)).collect();
    locked.set_guest(RUNNING.get_or_init(|| ModuleGuest::new(module, image.isa.guest(), system_code)));
    Ok(())
}

/// The registers that a signal frame has no room for.
fn spare_registers() -> Option<std::ops::Range<usize>> {
    Some(crate::module::abi_of(running()?.module()).ok()?.spare_registers.clone())
}

impl Thread {
    /// Puts a module's spare registers under `stack_top` and lowers that. Gives their address, or zero.
    pub(super) fn save_spare_registers(&self, stack_top: &mut u64) -> Outcome {
        let Some(registers) = spare_registers().map(|range| &self.vcpu.cpu.ints[range]) else { return Ok(0) };
        *stack_top = stack_top.wrapping_sub(size_of_val(registers) as u64);
        self.write_bytes(*stack_top, bytemuck::cast_slice(registers)).map(|()| *stack_top)
    }

    /// Undoes [`Self::save_spare_registers`]. A frame that the program made itself names none.
    pub(super) fn restore_spare_registers(&mut self, address: u64) {
        if let Some(range) = spare_registers().filter(|_| address != 0) {
            user::read_some(address, bytemuck::cast_slice_mut(&mut self.vcpu.cpu.ints[range]));
        }
    }

    /// Ends the process. No signal would do, as the program has done nothing that a processor forbids.
    pub(super) fn stop_without_code(&self) -> ! {
        self.finish_reports(super::reports::Ending::Exit(crate::command::FAILED));
        crate::tools::report_missing_code(self.vcpu.cpu.pc);
        host::exit(crate::command::FAILED)
    }
}
