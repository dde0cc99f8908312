//! Copies an instruction whose memory operand may depend on where it is, or on the guest's `gs`.

use iced_x86::{
    Code, Decoder, Encoder, Instruction, InstructionInfoFactory, MemoryOperand, Mnemonic, OpKind, Register,
};

use super::block::Emitter;
use super::marks::{MOVED, Shape};
use super::scan::Decoded;
use crate::Trap;
use crate::cache::{Action, Anchor, Form};
use crate::engine::vcpu::offsets;
use crate::guest::x86::state::{GS_BASE, RAX, RDX};
use crate::host::x64::{Branch, emit};

const MAX_LENGTH: usize = 15;

/// Registers to borrow, with those that need no REX prefix first, as an instruction that names `ah` can have none.
const SPARE: [Register; 10] = {
    use Register::*;
    [RSI, RDI, RBX, RBP, RDX, RCX, RAX, R8, R9, R10]
};

/// iced's tools for the rare instructions that must be encoded anew. The encoder's tables are slow to build.
#[derive(Default)]
pub(super) struct Rewriter {
    info: Option<InstructionInfoFactory>,
    encoder: Option<Encoder>,
}

impl Rewriter {
    pub fn info(&mut self, instruction: &Instruction) -> &iced_x86::InstructionInfo {
        self.info.get_or_insert_with(InstructionInfoFactory::new).info(instruction)
    }
}

fn is_legacy_prefix(byte: u8) -> bool {
    matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3)
}

/// Splits an instruction into its prefixes, the REX prefix that counts (or zero), and the rest.
fn split_prefixes(bytes: &[u8]) -> (&[u8], u8, &[u8]) {
    let length = bytes.iter().take_while(|&&byte| is_legacy_prefix(byte) || byte & 0xf0 == 0x40).count();
    let (prefixes, rest) = bytes.split_at(length);
    (prefixes, prefixes.last().copied().filter(|byte| byte & 0xf0 == 0x40).unwrap_or(0), rest)
}

/// Whether the bit that extends an index register is set. It would turn "no index" into `r12`.
fn extends_index(bytes: &[u8]) -> bool {
    match split_prefixes(bytes) {
        (_, _, [0xc4 | 0x62 | 0x8f, second, ..]) => second & 0x40 == 0,
        (_, rex, _) => rex & 2 != 0,
    }
}

fn number(register: Register) -> u8 {
    register.number() as u8
}

fn uses_gs(instruction: &Instruction) -> bool {
    instruction.segment_prefix() == Register::GS && instruction.mnemonic() != Mnemonic::Lea
}

impl Emitter<'_> {
    /// Emits a whole instruction that does not branch.
    pub fn copy(&mut self, decoded: &Decoded<'_>) {
        self.relocate(decoded);
        self.finish_borrowing(decoded);
    }

    fn finish_borrowing(&mut self, decoded: &Decoded<'_>) {
        if self.saved != 0 {
            self.pc = decoded.next_pc();
            self.mark(Shape::Inside);
            self.restore();
        }
    }

    /// Loads the target of an indirect jump or call into `rax`.
    pub fn load_target(&mut self, decoded: &Decoded<'_>) {
        // `ff /2` or `ff /4` becomes `mov rax` with the same operand.
        let (prefixes, rex, rest) = split_prefixes(decoded.bytes);
        let mut bytes = smallvec::SmallVec::<[u8; MAX_LENGTH + 1]>::new();
        bytes.extend(prefixes.iter().copied().rfind(|byte| matches!(byte, 0x64 | 0x65)));
        bytes.extend(prefixes.contains(&0x67).then_some(0x67));
        bytes.extend([0x48 | rex & 3, 0x8b, rest[1] & 0xc7]);
        bytes.extend_from_slice(&rest[2..]);
        let pc = decoded.next_pc().0.wrapping_sub(bytes.len() as u64);
        let mut load = Decoded::empty();
        load.decode(&mut Decoder::with_ip(64, &bytes, pc, 0), &bytes).expect("the operand was decoded once already");
        let kept = self.saved;
        self.relocate(&load);
        self.saved &= !kept;
        self.restore();
        self.saved = kept;
    }

    /// Emits an instruction with the same effect. It may leave borrowed registers in [`Self::saved`].
    fn relocate(&mut self, decoded: &Decoded<'_>) {
        let Decoded { instruction, bytes, relative_at, .. } = decoded;
        let code = &mut self.draft.code;
        if uses_gs(instruction) {
            return self.through_gs(decoded);
        }
        if *relative_at == 0 {
            return code.bytes(bytes);
        }
        let target = instruction.ip_rel_memory_address();
        self.draft.is_tied_down |= instruction.memory_base() != Register::RIP;
        let (head, tail) = (&bytes[..*relative_at as usize], &bytes[*relative_at as usize + 4..]);
        let near = code.displacement(bytes.len(), target).filter(|_| instruction.memory_base() == Register::RIP);
        if let Some(displacement) = near {
            code.bytes(head);
            code.bytes(&displacement.to_le_bytes());
            code.bytes(tail);
            self.draft.relocate(4 + tail.len(), Form::Relative, Anchor::Guest, target.wrapping_sub(tail.len() as u64));
        } else if let Ok(absolute) = i32::try_from(target)
            && let [opcode @ .., mod_rm] = head
            && bytes.len() < MAX_LENGTH
            && !extends_index(bytes)
        {
            // A SIB byte with neither base nor index makes the displacement an absolute address.
            code.bytes(opcode);
            code.bytes(&[mod_rm & !7 | 4, 0x25]);
            code.bytes(&absolute.to_le_bytes());
            code.bytes(tail);
            self.draft.relocate(4 + tail.len(), Form::Signed, Anchor::Guest, target);
        } else if instruction.code() == Code::Lea_r64_m {
            self.load_address(instruction.op0_register(), target);
        } else {
            let [base] = self.borrow(instruction);
            self.load_address(base, target);
            self.encode_with_operand(*instruction, base, Register::None);
        }
    }

    /// Loads the address of a RIP-relative operand.
    fn load_address(&mut self, register: Register, address: u64) {
        emit!(self.draft.code; mov Rq(number(register)), QWORD address as i64);
        self.draft.relocate(8, Form::Whole, Anchor::Guest, address);
    }

    /// Saves registers that `instruction` does not use.
    fn borrow<const COUNT: usize>(&mut self, instruction: &Instruction) -> [Register; COUNT] {
        let used = self.rewriter.info(instruction).used_registers();
        let taken = self.saved;
        let mut free = SPARE.into_iter().filter(|&spare| {
            taken >> spare.number() & 1 == 0 && used.iter().all(|used| used.register().full_register() != spare)
        });
        let borrowed = std::array::from_fn(|_| free.next().expect("no instruction uses more than six registers"));
        borrowed.iter().for_each(|register| self.save(register.number()));
        self.mark(Shape::Inside);
        borrowed
    }

    /// Puts the address of an explicit memory operand in `offset`, without its segment's base.
    fn load_offset(&mut self, decoded: &Decoded<'_>, offset: Register) {
        let instruction = &decoded.instruction;
        let has_registers = instruction.memory_base() != Register::None || instruction.memory_index() != Register::None;
        if has_registers && decoded.relative_at == 0 {
            let operand = MemoryOperand::with_base_index_scale_displ_size(
                instruction.memory_base(),
                instruction.memory_index(),
                instruction.memory_index_scale(),
                instruction.memory_displacement64() as i64,
                instruction.memory_displ_size().min(1),
            );
            self.encode(&Instruction::with2(Code::Lea_r64_m, offset, operand).expect("`lea` takes these operands"));
        } else {
            self.draft.is_tied_down |= decoded.relative_at != 0;
            emit!(self.draft.code; mov Rq(number(offset)), QWORD instruction.memory_displacement64() as i64);
        }
    }

    /// Emits `xsave` or one of its kin for no more than `components`, as the guest has made room for only those.
    pub fn save_state(&mut self, decoded: &Decoded<'_>, components: u8) {
        if uses_gs(&decoded.instruction) {
            return self.exit(Branch::Jump, self.pc, Action::Trap(Trap::Unsupported));
        }
        self.save(RAX);
        self.save(RDX);
        let [area] = self.borrow(&decoded.instruction);
        self.load_offset(decoded, area);
        emit!(self.draft.code; mov edx, components as i32; pext eax, eax, edx; pdep eax, eax, edx; mov edx, 0);
        self.encode_with_operand(decoded.instruction, area, Register::None);
        self.finish_borrowing(decoded);
    }

    /// The host's `gs` is the translator's, so the guest's base is added by hand.
    fn through_gs(&mut self, decoded: &Decoded<'_>) {
        let mut instruction = decoded.instruction;
        let mut accesses = self.rewriter.info(&instruction).used_memory().iter();
        let Some(access) = accesses.find(|access| access.segment() == Register::GS).copied() else {
            // The prefix is padding, or the instruction is a hint such as a prefetch.
            if decoded.relative_at == 0 {
                self.draft.code.bytes(decoded.bytes);
            }
            return;
        };
        let is_explicit =
            instruction.op_kinds().any(|kind| kind == OpKind::Memory) && instruction.mnemonic() != Mnemonic::Xlatb;
        if !is_explicit || instruction.is_vsib() {
            return match MOVED.iter().find(|moved| access.base().is_gpr64() && moved.1 == access.base().number()) {
                Some(&(shape, pointer)) if !is_explicit => self.through_moved_pointer(decoded, shape, pointer as u8),
                _ => self.exit(Branch::Jump, self.pc, Action::Trap(Trap::Unsupported)),
            };
        }
        let [base, offset] = self.borrow(&instruction);
        self.load_offset(decoded, offset);
        emit!(self.draft.code; gs mov Rq(number(base)), [offsets::int(GS_BASE)]);
        instruction.set_segment_prefix(Register::None);
        instruction.set_code(match instruction.code() {
            Code::Mov_AL_moffs8 => Code::Mov_r8_rm8,
            Code::Mov_AX_moffs16 => Code::Mov_r16_rm16,
            Code::Mov_EAX_moffs32 => Code::Mov_r32_rm32,
            Code::Mov_RAX_moffs64 => Code::Mov_r64_rm64,
            Code::Mov_moffs8_AL => Code::Mov_rm8_r8,
            Code::Mov_moffs16_AX => Code::Mov_rm16_r16,
            Code::Mov_moffs32_EAX => Code::Mov_rm32_r32,
            Code::Mov_moffs64_RAX => Code::Mov_rm64_r64,
            code => code,
        });
        self.encode_with_operand(instruction, base, offset);
    }

    /// An instruction whose address is a fixed register runs with the base added to that register.
    fn through_moved_pointer(&mut self, decoded: &Decoded<'_>, shape: Shape, pointer: u8) {
        let [base] = self.borrow(&decoded.instruction).map(number);
        emit!(self.draft.code; gs mov Rq(base), [offsets::int(GS_BASE)]; lea Rq(pointer), [Rq(pointer) + Rq(base)]);
        self.mark(shape);
        let (prefixes, _, rest) = split_prefixes(decoded.bytes);
        // The prefix for `ds` stands in for those of `fs` and `gs`, so that the others keep their places.
        prefixes
            .iter()
            .for_each(|&byte| self.draft.code.bytes(&[if matches!(byte, 0x64 | 0x65) { 0x3e } else { byte }]));
        self.draft.code.bytes(rest);
        self.pc = decoded.next_pc();
        self.mark(shape);
        emit!(self.draft.code; not Rq(base); lea Rq(pointer), [Rq(pointer) + Rq(base) + 1]);
    }

    fn encode_with_operand(&mut self, mut instruction: Instruction, base: Register, index: Register) {
        instruction.set_memory_base(base);
        instruction.set_memory_index(index);
        instruction.set_memory_index_scale(1);
        instruction.set_memory_displacement64(0);
        instruction.set_memory_displ_size(0);
        self.encode(&instruction);
    }

    fn encode(&mut self, instruction: &Instruction) {
        let encoder = self.rewriter.encoder.get_or_insert_with(|| Encoder::new(64));
        let encoded = encoder.encode(instruction, 0);
        let mut buffer = encoder.take_buffer();
        match encoded {
            Ok(_) => self.draft.code.bytes(&buffer),
            Err(_) => {
                let saved = self.saved;
                self.restore();
                self.exit(Branch::Jump, self.pc, Action::Trap(Trap::Unsupported));
                self.saved = saved;
            }
        }
        buffer.clear();
        if let Some(encoder) = &mut self.rewriter.encoder {
            encoder.set_buffer(buffer);
        }
    }
}
