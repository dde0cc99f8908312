//! Presents a module to the engines as a guest, which lifts by decoding the module's instructions.

use std::ops::Range;

use super::Module;
use crate::bytecode::{Block, Class, FloatRules};
use crate::guest::{Guest, Lifting, Refusal, Truncated};
use crate::{Cpu, GuestAddress, Trap};

/// A block takes no further instruction once it has this many ops, so that its translation fits any cache.
const FULL_BLOCK: usize = 512;

/// Runs a [`Module`] whose segments are in the guest's memory.
///
/// The fetched bytes say only whether an address may run. Where the module has no instruction, or the program has
/// written over the bytes under one, the guest raises [`Trap::NoCode`].
#[derive(Debug)]
pub struct ModuleGuest {
    module: Module,
    processor: &'static dyn Guest,
    system_code: Vec<Range<GuestAddress>>,
}

impl ModuleGuest {
    /// `processor` is the one whose register conventions the module's ABI follows. It lifts nothing but `system_code`,
    /// the machine code that the operating system puts in every program.
    pub fn new(module: Module, processor: &'static dyn Guest, system_code: Vec<Range<GuestAddress>>) -> Self {
        Self { module, processor, system_code }
    }

    /// The module that it runs.
    pub fn module(&self) -> &Module {
        &self.module
    }

    fn is_system_code(&self, address: GuestAddress) -> bool {
        self.system_code.iter().any(|range| range.contains(&address))
    }

    fn is_unchanged(&self, address: GuestAddress, bytes: &[u8]) -> bool {
        bytes.iter().all(|&byte| byte == 0)
            || (0..).zip(bytes).all(|(offset, &byte)| byte == self.module.initial_byte(address + offset))
    }
}

impl Guest for ModuleGuest {
    fn lift(&self, lifting: Lifting<'_>) -> Result<(), Truncated> {
        if self.is_system_code(lifting.start) {
            return self.processor.lift(lifting);
        }
        let (start, mut instructions) =
            (lifting.start, self.module.code.instructions(&self.module.bytes, lifting.start));
        lifting.each_instruction(|builder, bytes, address| {
            if bytes.is_empty() || address != start && builder.op_count() > FULL_BLOCK {
                return Err(Refusal::Truncated);
            }
            let no_code = |length| Refusal::Trap { trap: Trap::NoCode, length };
            let instruction = instructions.seek(address).ok_or(no_code(1))?;
            // A fetch may stop short of a long instruction's end, which holds nothing.
            let length = instruction.length.min(bytes.len());
            if !self.is_unchanged(address, &bytes[..length]) {
                return Err(no_code(length));
            }
            instruction.append_to(builder);
            if length < instruction.length && !builder.is_finished() {
                builder.jump(address + instruction.length as u64);
            }
            Ok(length)
        })
    }

    fn float_rules(&self) -> FloatRules {
        self.module.float_rules
    }

    fn single_step_test(&self) -> fn(&Cpu) -> bool {
        self.processor.single_step_test()
    }

    fn register_name(&self, class: Class, register: usize) -> Option<&'static str> {
        self.processor.register_name(class, register)
    }

    fn registers_by_use(&self, class: Class) -> &'static [usize] {
        self.processor.registers_by_use(class)
    }

    fn disassemble(&self, bytes: &[u8], address: GuestAddress) -> String {
        let mut block = Block::default();
        if self.is_system_code(address) {
            self.processor.disassemble(bytes, address)
        } else if self.module.instruction(address, &mut block) {
            let ops = (1..block.ops.len()).map(|index| block.display_op(index, Some(self)).to_string());
            ops.collect::<Vec<_>>().join("; ")
        } else {
            "(no code)".into()
        }
    }
}
