//! The ABIs that a module can name.

use std::ops::Range;

use weft_translator::guest::x86::state::{R8, R9, R10, RAX, RCX, RDI, RDX, RSI, RSP};
use weft_translator::guest::{aarch64, x86};
use weft_translator::module::text::Conventions;
use weft_translator::module::{Module, RESERVED_REGISTERS};

use super::Unusable;
use crate::elf::Isa;

/// The properties that the ABIs know.
pub mod property {
    /// The address of the ELF program headers in which a C library finds its thread-local storage and unwind tables.
    pub const PROGRAM_HEADERS: &str = "program_headers";
    /// How many of them there are.
    pub const PROGRAM_HEADER_COUNT: &str = "program_header_count";
    /// Not zero if the program expects to run code on its stack. It is then told that it cannot, rather than faulting.
    pub const EXECUTABLE_STACK: &str = "executable_stack";
    pub(super) const ALL: &[&str] = &[PROGRAM_HEADERS, PROGRAM_HEADER_COUNT, EXECUTABLE_STACK];
}

/// Conventions that a module can name.
pub struct ModuleAbi {
    /// The processor whose registers, system calls and signal frames it has.
    pub isa: Isa,
    /// The integer registers that the processor lacks and a module may use.
    pub spare_registers: Range<usize>,
    pub conventions: Conventions,
}

/// The first is that of a text which names none.
pub static ABIS: [ModuleAbi; 2] = [
    ModuleAbi {
        isa: Isa::Aarch64,
        spare_registers: 39..*RESERVED_REGISTERS.start(),
        conventions: Conventions {
            name: "linux-aarch64",
            processor: &aarch64::Aarch64::UNTAGGED,
            instruction_length: 4,
            stack_pointer: aarch64::state::SP,
            arguments: &[0, 1, 2, 3, 4, 5, 6, 7],
            result: aarch64::state::X0,
            system_call_register: aarch64::state::X8,
            system_call_arguments: &[0, 1, 2, 3, 4, 5],
            system_call_number: |name| name.parse::<syscalls::aarch64::Sysno>().ok().map(|call| call.id() as u64),
            properties: property::ALL,
        },
    },
    ModuleAbi {
        isa: Isa::X86_64,
        spare_registers: 26..*RESERVED_REGISTERS.start(),
        conventions: Conventions {
            name: "linux-x86_64",
            processor: &x86::X86::Long,
            instruction_length: 2,
            stack_pointer: RSP,
            arguments: &[RDI, RSI, RDX, RCX, R8, R9],
            result: RAX,
            system_call_register: RAX,
            system_call_arguments: &[RDI, RSI, RDX, R10, R8, R9],
            system_call_number: |name| name.parse::<syscalls::x86_64::Sysno>().ok().map(|call| call.id() as u64),
            properties: property::ALL,
        },
    },
];

/// The ABI that `module` names.
pub fn abi_of(module: &Module) -> Result<&'static ModuleAbi, Unusable> {
    let named = ABIS.iter().find(|abi| abi.conventions.name == module.abi());
    named.ok_or_else(|| Unusable::UnknownAbi(module.abi().into()))
}
