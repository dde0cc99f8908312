//! What differs between the Linux ABIs of the guest instruction sets.

mod aarch64;
mod i386;
mod vdso;
pub mod x86_64;

use weft_translator::guest::Guest;
use weft_translator::{Cpu, GuestAddress, Trap};

use super::Thread;
use super::memory::Memory;
use super::signal::{Delivery, Fault, Restored};
use crate::elf::Isa;
use crate::host::Outcome;
use crate::linux::syscall::Entered;

/// One instruction set's conventions. Registers are indexes into [`Cpu::ints`].
pub trait Abi: Sync {
    fn isa(&self) -> Isa;

    /// Whether flags and structures are laid out as the host's are.
    fn is_host(&self) -> bool {
        self.isa() == Isa::X86_64
    }

    /// Makes the host's auxiliary vector describe the guest's machine, and provides the code that the kernel would.
    fn describe_machine(&self, auxiliary: &mut Vec<[u64; 2]>, memory: &mut Memory) -> Outcome<()>;

    /// The text of /proc/cpuinfo, if the host's will not do.
    fn cpu_information(&self, processors: usize) -> Option<String>;

    /// Sets the registers that a program starts with.
    fn start(&self, cpu: &mut Cpu, entry: GuestAddress, stack_pointer: u64) {
        cpu.pc = entry;
        cpu.ints[self.stack_pointer()] = stack_pointer;
    }

    fn stack_pointer(&self) -> usize;

    /// Does what `CLONE_SETTLS` asks for.
    fn set_thread_pointer(&self, cpu: &mut Cpu, value: u64);

    /// The register that holds a system call's result.
    fn result_register(&self) -> usize;

    /// Reads a system call from the registers, and changes them as the instruction does.
    fn enter_system_call(&self, cpu: &mut Cpu, trap: Trap) -> Entered;

    /// The length of the instruction that makes a system call.
    fn system_call_length(&self) -> u64;

    /// The signal that a trap raises.
    fn trap_fault(&self, trap: Trap, cpu: &Cpu) -> Fault;

    /// How to lift the guest's code once it has used an address that is not canonical on the host, if such an address
    /// can be valid.
    fn guest_for_wild_addresses(&self) -> Option<&'static dyn Guest> {
        None
    }

    /// Runs the function that the kernel provides at the guest's PC, where there is no code to fetch, if it has one.
    fn run_kernel_function(&self, _: &mut Thread) -> Option<Outcome<()>> {
        None
    }

    /// How many bytes under the stack pointer a signal frame leaves alone.
    fn red_zone(&self) -> u64;

    /// The smallest alternate stack that the kernel accepts.
    fn least_signal_stack(&self) -> u64;

    /// Writes a signal frame, and sets the registers to run the handler. On failure they are unchanged.
    fn push_signal_frame(&self, thread: &mut Thread, delivery: &Delivery) -> Outcome<()>;

    /// Restores the registers from the frame of a handler that has returned.
    fn pop_signal_frame(&self, thread: &mut Thread) -> Outcome<Restored>;

    /// The registers that a crash report shows.
    fn registers(&self, cpu: &Cpu) -> Vec<(String, u64)>;
}

pub fn of(isa: Isa) -> &'static dyn Abi {
    match isa {
        Isa::X86_64 => &x86_64::X86_64,
        Isa::I386 => &i386::I386,
        Isa::Aarch64 => &aarch64::Arm64,
    }
}
