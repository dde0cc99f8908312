//! Gives a form random operands and prefixes, and encodes it.

use iced_x86::OpCodeOperandKind::*;
use iced_x86::{Code, Decoder, DecoderOptions, Encoder, Instruction, OpCodeOperandKind, OpKind, Register};
use weft_translator::guest::x86::X86;
use weft_translator::guest::x86::state::{FS_BASE, GS_BASE, RSP};

use crate::generate::Generator;
use crate::native::code_selector;
use crate::support::CODE;
use crate::values::{self, one_in, pick};

impl Generator {
    /// A random instance of `code` at `ip` and its bytes, unless the operands that were drawn cannot be encoded.
    /// A branch goes to `target`.
    pub fn instance(&mut self, code: Code, ip: u64, target: u64) -> Option<(Instruction, Vec<u8>)> {
        let (form, mut instruction) = (code.op_code(), Instruction::default());
        instruction.set_code(code);
        let address_bits = match (form.address_size(), one_in(&mut self.rng, 12)) {
            (0, true) if self.mode == X86::Long || one_in(&mut self.rng, 4) => self.mode.bits() / 2,
            (0, _) => self.mode.bits(),
            (bits, _) => bits,
        };
        if one_in(&mut self.rng, 12) {
            instruction.set_segment_prefix(pick(&mut self.rng, &[Register::FS, Register::GS, Register::DS]));
        }
        for (operand, &kind) in (0..).zip(form.op_kinds()) {
            self.operand(&mut instruction, operand, kind, address_bits, target);
        }
        instruction.set_has_lock_prefix(form.can_use_lock_prefix() && one_in(&mut self.rng, 3));
        if form.can_use_rep_prefix() && !one_in(&mut self.rng, 3) {
            let until_equal = form.can_use_repne_prefix() && instruction.rflags_written() != 0 && self.rng.bool();
            instruction.set_has_repne_prefix(until_equal);
            instruction.set_has_rep_prefix(!until_equal);
        }

        let mut encoder = Encoder::new(self.mode.bits());
        encoder.encode(&instruction, ip).ok()?;
        let bytes = encoder.take_buffer();
        let decode = |options| Decoder::with_ip(self.mode.bits(), &bytes, ip, options).decode();
        let decoded = decode(DecoderOptions::NONE);
        (decoded.code() == code).then_some((decoded, bytes))
    }

    /// One of the first few registers from `first` on, so that operands often coincide.
    fn register_from(&mut self, first: Register, count: u32) -> Register {
        let choices = if one_in(&mut self.rng, 3) { count } else { self.spread };
        first + (self.favorite + self.rng.u32(..choices)) % count
    }

    fn register(&mut self, kind: OpCodeOperandKind) -> Option<Register> {
        let count = self.register_count() as u32;
        Some(match kind {
            r8_or_mem | r8_reg | r8_opcode => self.register_from(Register::AL, if count == 16 { 20 } else { 8 }),
            r16_or_mem | r16_reg | r16_rm | r16_opcode => self.register_from(Register::AX, count),
            r32_or_mem | r32_reg | r32_rm | r32_opcode | r32_vvvv => self.register_from(Register::EAX, count),
            r64_or_mem | r64_reg | r64_rm | r64_opcode | r64_vvvv => self.register_from(Register::RAX, count),
            mm_or_mem | mm_reg | mm_rm => self.register_from(Register::MM0, 8),
            xmm_or_mem | xmm_reg | xmm_rm | xmm_vvvv | xmm_is4 => self.register_from(Register::XMM0, count),
            ymm_or_mem | ymm_reg | ymm_rm | ymm_vvvv | ymm_is4 => self.register_from(Register::YMM0, count),
            seg_reg => Register::ES + self.rng.u32(..6),
            sti_opcode => Register::ST0 + self.rng.u32(..8).min(self.rng.u32(..8)),
            cr_reg => Register::CR0,
            dr_reg => Register::DR0,
            es | cs | ss | ds | fs | gs => Register::ES + (kind as u32 - es as u32),
            al => Register::AL,
            cl => Register::CL,
            ax => Register::AX,
            dx => Register::DX,
            eax => Register::EAX,
            rax => Register::RAX,
            st0 => Register::ST0,
            _ => return Option::None,
        })
    }

    fn operand(
        &mut self,
        instruction: &mut Instruction,
        operand: u32,
        kind: OpCodeOperandKind,
        bits: u32,
        target: u64,
    ) {
        let either =
            matches!(kind, r8_or_mem | r16_or_mem | r32_or_mem | r64_or_mem | mm_or_mem | xmm_or_mem | ymm_or_mem);
        if let Some(register) = self.register(kind).filter(|_| !either || !one_in(&mut self.rng, 3)) {
            instruction.set_op_kind(operand, OpKind::Register);
            return instruction.set_op_register(operand, register);
        }
        let by_width = |kinds: [OpKind; 3]| kinds[bits.ilog2() as usize - 4];
        let op_kind = match kind {
            imm8 if operand > 0 && instruction.op_kind(operand - 1) == OpKind::Immediate16 => OpKind::Immediate8_2nd,
            imm8 | imm8_const_1 => OpKind::Immediate8,
            imm8sex16 => OpKind::Immediate8to16,
            imm8sex32 => OpKind::Immediate8to32,
            imm8sex64 => OpKind::Immediate8to64,
            imm16 => OpKind::Immediate16,
            imm32 => OpKind::Immediate32,
            imm32sex64 => OpKind::Immediate32to64,
            imm64 => OpKind::Immediate64,
            br16_1 | br16_2 => OpKind::NearBranch16,
            br32_1 | br32_4 => OpKind::NearBranch32,
            br64_1 | br64_4 => OpKind::NearBranch64,
            farbr2_2 => OpKind::FarBranch16,
            farbr4_2 => OpKind::FarBranch32,
            seg_rSI => by_width([OpKind::MemorySegSI, OpKind::MemorySegESI, OpKind::MemorySegRSI]),
            seg_rDI => by_width([OpKind::MemorySegDI, OpKind::MemorySegEDI, OpKind::MemorySegRDI]),
            es_rDI => by_width([OpKind::MemoryESDI, OpKind::MemoryESEDI, OpKind::MemoryESRDI]),
            _ => OpKind::Memory,
        };
        instruction.set_op_kind(operand, op_kind);
        match op_kind {
            OpKind::Memory => self.memory_operand(instruction, kind, bits),
            OpKind::NearBranch16 => instruction.set_near_branch16(target as u16),
            OpKind::NearBranch32 => instruction.set_near_branch32(target as u32),
            OpKind::NearBranch64 => instruction.set_near_branch64(target),
            OpKind::FarBranch16 | OpKind::FarBranch32 => {
                instruction.set_far_branch32(target as u32);
                instruction.set_far_branch_selector(code_selector(self.mode) as u16);
            }
            _ if matches!(kind, seg_rSI | seg_rDI | es_rDI) => {}
            _ => {
                let value = match kind {
                    imm8_const_1 => 1,
                    imm8 if self.rng.bool() => self.rng.u64(..),
                    _ => values::general(&mut self.rng, 64),
                };
                instruction.set_immediate_u64(operand, value);
            }
        }
    }

    /// Picks an addressing mode, with the displacement that makes it reach an interesting address.
    fn memory_operand(&mut self, instruction: &mut Instruction, kind: OpCodeOperandKind, bits: u32) {
        let first = [Register::AX, Register::EAX, Register::RAX][bits.ilog2() as usize - 4];
        if kind == seg_rBX_al {
            instruction.set_memory_base(first + 3_u32);
            return instruction.set_memory_index(Register::AL);
        }
        let size = instruction.memory_size().size();
        let mut displacement = self.data_address(size).wrapping_sub(self.segment_base(instruction));
        let mut displacement_size = bits / 8;
        let shape = if kind == mem_offs { 0 } else { self.rng.u8(..12) };
        let vector_index = matches!(kind, mem_vsib32x | mem_vsib64x | mem_vsib32y | mem_vsib64y);
        if bits == 16 && kind != mem_offs {
            instruction.set_memory_base(pick(&mut self.rng, &[Register::BX, Register::BP]));
            instruction.set_memory_index(pick(&mut self.rng, &[Register::None, Register::SI, Register::DI]));
        } else if shape == 1 && self.mode == X86::Long && !vector_index {
            instruction.set_memory_base(if bits == 64 { Register::RIP } else { Register::EIP });
            displacement = if one_in(&mut self.rng, 20) { CODE } else { displacement };
        } else {
            if shape > 2 {
                let base = pick(&mut self.rng, &[self.pointers[0], self.pointers[1], RSP]);
                instruction.set_memory_base(first + base as u32);
                displacement = displacement.wrapping_sub(self.before.cpu.ints[base]);
                displacement_size = 1;
            }
            let scale = 1 << self.rng.u32(..4);
            if vector_index {
                let first = if matches!(kind, mem_vsib32x | mem_vsib64x) { Register::XMM0 } else { Register::YMM0 };
                instruction.set_memory_index(self.register_from(first, self.register_count() as u32));
                instruction.set_memory_index_scale(scale);
            } else if shape == 2 || shape > 8 {
                instruction.set_memory_index(first + self.index as u32);
                instruction.set_memory_index_scale(scale);
                displacement = displacement.wrapping_sub(self.before.cpu.ints[self.index].wrapping_mul(scale.into()));
            }
        }
        instruction.set_memory_displacement64(displacement & u64::MAX >> (64 - bits));
        instruction.set_memory_displ_size(displacement_size);
    }

    /// The base of the segment that the instruction's prefix names.
    pub fn segment_base(&self, instruction: &Instruction) -> u64 {
        match instruction.segment_prefix() {
            Register::FS => self.before.cpu.ints[FS_BASE],
            Register::GS => self.before.cpu.ints[GS_BASE],
            _ => 0,
        }
    }
}
