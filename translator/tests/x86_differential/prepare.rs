//! Adjusts a case's starting state to its instruction, where random contents would be unsafe, undefined or dull.

use iced_x86::Mnemonic::*;
use iced_x86::{FlowControl, Instruction, OpKind, Register};
use weft_translator::Cpu;
use weft_translator::guest::x86::X86;
use weft_translator::guest::x86::state::*;

use crate::generate::{Generator, START};
use crate::native::code_selector;
use crate::support::DATA;
use crate::values::{self, Flavor, one_in, pick};

/// The address of the instruction's memory operand, if it has one with no vector index.
pub fn operand_address(instruction: &Instruction, cpu: &Cpu) -> Option<u64> {
    let operand = instruction.op_kinds().position(|kind| kind == OpKind::Memory)?;
    instruction.virtual_address(operand as u32, 0, |register, _, _| match register {
        Register::FS => Some(cpu.ints[FS_BASE]),
        Register::GS => Some(cpu.ints[GS_BASE]),
        _ if register.is_segment_register() => Some(0),
        _ => register.is_gpr().then(|| cpu.ints[register.full_register().number()]),
    })
}

impl Generator {
    /// Writes as many of `bytes` at `address` as lie within the data.
    fn poke(&mut self, address: u64, bytes: &[u8]) {
        for (offset, &byte) in (0..).zip(bytes) {
            if let Some(place) = self.before.data.get_mut(address.wrapping_add(offset).wrapping_sub(DATA) as usize) {
                *place = byte;
            }
        }
    }

    /// Writes `words`, of `size` bytes each.
    fn poke_words(&mut self, address: u64, size: usize, words: &[u64]) {
        self.poke(
            address,
            &words.iter().flat_map(|word| word.to_le_bytes().into_iter().take(size)).collect::<Vec<_>>(),
        );
    }

    fn set_register(&mut self, register: usize, value: u64) {
        self.before.cpu.ints[register] = value & self.register_mask();
    }

    fn set_operand(&mut self, instruction: &Instruction, operand: u32, value: u64) {
        match (instruction.op_kind(operand), operand_address(instruction, &self.before.cpu)) {
            (OpKind::Register, _) => {
                self.set_register(instruction.op_register(operand).full_register().number(), value)
            }
            (_, Some(address)) => self.poke_words(address, instruction.memory_size().size(), &[value]),
            _ => {}
        }
    }

    /// A selector whose meaning does not depend on the kernel's configuration.
    fn selector(&mut self) -> u64 {
        pick(&mut self.rng, &[DATA_SELECTOR, DATA_SELECTOR, 0x28, CODE_SELECTOR_32, CODE_SELECTOR_64, 0x10, 0x1233])
    }

    /// RFLAGS for `popf`, without the bits that make the processor trap.
    fn harmless_rflags(&mut self) -> u64 {
        const ALIGNMENT_CHECK: u64 = 1 << 18;
        self.rng.u64(..) & !(TRAP_FLAG | ALIGNMENT_CHECK)
    }

    /// Prepares for an instruction whose operands earlier ones may change. Returns whether it can be run.
    pub fn prepare_in_block(&mut self, instruction: &Instruction) -> bool {
        let loop_count = self.before.cpu.ints[self.index];
        let fit = self.prepare_implicit(instruction);
        self.before.cpu.ints[self.index] = loop_count;
        fit
    }

    fn prepare_implicit(&mut self, instruction: &Instruction) -> bool {
        let size = instruction.memory_size().size();
        match instruction.mnemonic() {
            _ if instruction.is_string_instruction() => {
                let source = self.data_address(size);
                let nearby = source.wrapping_add(self.rng.i64(-20..20) as u64);
                let destination = if one_in(&mut self.rng, 3) { nearby } else { self.data_address(size) };
                let count = match self.rng.u8(..20) {
                    0 => self.rng.u64(..10_000),
                    1 if instruction
                        .op_kinds()
                        .all(|kind| !matches!(kind, OpKind::MemoryESEDI | OpKind::MemorySegESI)) =>
                    {
                        u64::MAX
                    }
                    _ => self.rng.u64(..200) >> self.rng.u32(..7),
                };
                self.set_register(RSI, source.wrapping_sub(self.segment_base(instruction)));
                self.set_register(RDI, destination);
                self.set_register(RCX, count);
            }
            Maskmovq | Maskmovdqu | Vmaskmovdqu => {
                let address = self.data_address(size).wrapping_sub(self.segment_base(instruction));
                self.set_register(RDI, address);
            }
            Xlatb | Leave | Enter => {
                let address = self.data_address(8).wrapping_sub(self.segment_base(instruction));
                self.set_register(if instruction.mnemonic() == Xlatb { RBX } else { RBP }, address);
            }
            Shld | Shrd if instruction.op1_register().is_gpr16() && instruction.op2_kind() == OpKind::Immediate8 => {
                return instruction.immediate8() % 32 <= 16;
            }
            Bt | Bts | Btr | Btc
                if instruction.op0_kind() == OpKind::Memory && instruction.op1_kind() == OpKind::Register =>
            {
                let offset = self.rng.i64(-3000..3000);
                self.set_operand(instruction, 1, offset as u64);
            }
            _ if instruction.is_vsib() => {
                let bits = if instruction.is_vsib64() { 64 } else { 32 };
                for half in [0, UPPER_HALVES] {
                    let reach = if one_in(&mut self.rng, 8) { 2000 } else { 40 };
                    let lane =
                        |lane| (self.rng.i64(-reach..reach) as u128 & u128::MAX >> (128 - bits)) << (lane * bits);
                    self.before.cpu.vectors[instruction.memory_index().number() + half] =
                        (0..128 / bits).map(lane).sum();
                }
            }
            _ => {}
        }
        true
    }

    /// Prepares for an instruction that runs alone. Returns whether it can be run.
    pub fn prepare(&mut self, instruction: &Instruction) -> bool {
        if !self.prepare_implicit(instruction) {
            return false;
        }
        // A 32-bit address ignores the upper halves of its registers.
        if self.mode == X86::Long && instruction.memory_base().is_gpr32() && instruction.memory_base() != Register::ESP
        {
            self.before.cpu.ints[instruction.memory_base().number()] |= self.rng.u64(..) << 32;
        }
        let address = operand_address(instruction, &self.before.cpu).unwrap_or(0);
        let (stack, size) = (self.before.cpu.ints[RSP], instruction.memory_size().size());
        let (landing, own_code) = (START + self.rng.u64(20..200), code_selector(self.mode));
        let popped = instruction.stack_pointer_increment() as usize;
        let released = if instruction.op_count() == 0 { 0 } else { instruction.immediate16() as usize };
        let (selector, rflags) = (self.selector(), self.harmless_rflags());
        match instruction.mnemonic() {
            Int => return instruction.immediate8() != 0x80,
            Jmp | Call if instruction.op0_kind() == OpKind::Memory || instruction.op0_kind() == OpKind::Register => {
                if instruction.is_jmp_far_indirect() || instruction.is_call_far_indirect() {
                    self.poke_words(address, size - 2, &[landing, own_code]);
                } else {
                    self.set_operand(instruction, 0, landing);
                }
                return instruction.op0_kind() == OpKind::Register || self.holds(address, size);
            }
            Ret => self.poke_words(stack, popped - released, &[landing]),
            Retf => self.poke_words(stack, (popped - released) / 2, &[landing, own_code]),
            Iret | Iretd | Iretq => {
                const VIRTUAL_AND_RESUME: u64 = 0x1b_0000;
                let size = popped / if self.mode == X86::Long { 5 } else { 3 };
                self.poke_words(
                    stack,
                    size,
                    &[landing, own_code, rflags & !VIRTUAL_AND_RESUME, DATA + 64, DATA_SELECTOR],
                );
            }
            Popf | Popfd | Popfq => self.poke_words(stack, popped, &[rflags]),
            Pop if instruction.op0_register().is_segment_register() => self.poke_words(stack, 2, &[selector]),
            Mov if instruction.op0_register().is_segment_register() => self.set_operand(instruction, 1, selector),
            Lds | Les | Lfs | Lgs | Lss => self.poke_words(address.wrapping_add(size as u64 - 2), 2, &[selector]),
            Lar | Lsl => self.set_operand(instruction, 1, selector),
            Verr | Verw => self.set_operand(instruction, 0, selector),
            Shld | Shrd if instruction.op1_register().is_gpr16() => self.before.cpu.ints[RCX] &= !0x10,
            Loop | Loope | Loopne | Jcxz | Jecxz | Jrcxz if self.rng.bool() => {
                let count = self.rng.u64(..3) | self.rng.u64(..2) << pick(&mut self.rng, &[16, 32]);
                self.set_register(RCX, count);
            }
            // weft has no register 1, which tells which components are in use.
            Xgetbv => self.before.cpu.ints[RCX] = pick(&mut self.rng, &[0, 0, 2, 1 << 32]) & self.register_mask(),
            Div | Idiv if !one_in(&mut self.rng, 3) => {
                let high = pick(&mut self.rng, &[0, 0, 1, u64::MAX]);
                self.set_register(RDX, high);
            }
            Cmpxchg | Cmpxchg8b | Cmpxchg16b if self.rng.bool() => {
                let [low, high] = [RAX, RDX].map(|register| self.before.cpu.ints[register]);
                match instruction.mnemonic() {
                    Cmpxchg => self.set_operand(instruction, 0, low),
                    _ => self.poke_words(address, size / 2, &[low, high]),
                }
            }
            _ if crate::forms::compares_text(instruction.code()) && !one_in(&mut self.rng, 4) => {
                for register in [RAX, RDX] {
                    let length = self.rng.i64(-18..18);
                    self.set_register(register, length as u64);
                }
            }
            Ldmxcsr | Vldmxcsr => self.poke_mxcsr(address),
            _ if crate::forms::is_image(instruction.code()) => self.prepare_image(address),
            _ => {}
        }
        // The contents of the stack matter to these, so they must be the ones written above.
        let pops_control = matches!(instruction.flow_control(), FlowControl::Return)
            || matches!(instruction.mnemonic(), Popf | Popfd | Popfq);
        !pops_control || self.holds(stack, popped - released) || {
            self.before.cpu.ints[RSP] = DATA + 0x800;
            false
        }
    }

    fn holds(&self, address: u64, size: usize) -> bool {
        address >= DATA && address - DATA <= (self.before.data.len() - size) as u64
    }

    fn poke_mxcsr(&mut self, address: u64) {
        let reserved = if one_in(&mut self.rng, 12) { 1 << self.rng.u32(18..32) } else { 0 };
        let mxcsr = values::mxcsr(&mut self.rng) | reserved;
        self.poke_words(address, 4, &[mxcsr.into()]);
    }

    /// Writes an `xsave` image that is usually valid, and asks for some of its components.
    fn prepare_image(&mut self, address: u64) {
        let x87 = values::x87(&mut self.rng, Flavor::Extended);
        self.poke(address, &x87.0);
        self.poke_mxcsr(address.wrapping_add(24));
        let mut header = [0; 8];
        header[0] = self.rng.u64(..8);
        if is_x86_feature_detected!("xsavec") && self.rng.bool() {
            header[1] = 1 << 63 | if one_in(&mut self.rng, 8) { 0 } else { header[0] } | self.rng.u64(..8);
        }
        if one_in(&mut self.rng, 8) {
            header[self.rng.usize(..8)] |= 1 << 40;
        }
        self.poke_words(address.wrapping_add(512), 8, &header);
        // The real processor has components that weft lacks.
        self.before.cpu.ints[RAX] &= 7;
        self.before.cpu.ints[RAX] |= pick(&mut self.rng, &[0, 6, 7]);
        self.before.cpu.ints[RDX] = 0;
    }
}
