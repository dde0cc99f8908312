//! Decodes guest bytes and decides where a mirrored block ends.
//!
//! A block runs on past conditional branches and calls, and past a jump where an earlier branch leads to the next
//! instruction. It thus keeps the layout that the guest's compiler chose, and costs few trips to the dispatcher.

use bumpalo::Bump;
use bumpalo::collections::Vec;
use iced_x86::{Code, Decoder, DecoderError, FlowControl, Instruction, Mnemonic, Register};

use crate::cache::{Cache, EntryKind};
use crate::collections::SmallSet;
use crate::engine::{Source, Truncated};
use crate::{GuestAddress, Trap};

/// What translation must do about an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    /// Copy it.
    Plain,
    /// Copy it; it does nothing.
    Nop,
    /// Copy it; it always raises a signal.
    Signal,
    /// Copy it; it can start single-stepping.
    PopFlags,
    Conditional,
    /// `loop` or `jrcxz`, which have no long form.
    ShortConditional,
    Jump,
    Call,
    IndirectJump,
    IndirectCall,
    Return,
    SystemCall,
    Cpuid,
    /// `rdgsbase` or `wrgsbase`.
    GsBase,
    Trap(Trap),
}

impl Class {
    fn of(instruction: &Instruction) -> Self {
        match instruction.flow_control() {
            FlowControl::Next => match instruction.mnemonic() {
                Mnemonic::Nop | Mnemonic::Endbr64 => Self::Nop,
                Mnemonic::Cpuid => Self::Cpuid,
                Mnemonic::Popf | Mnemonic::Popfq => Self::PopFlags,
                Mnemonic::Hlt => Self::Signal,
                Mnemonic::Rdgsbase | Mnemonic::Wrgsbase => Self::GsBase,
                // Loading a selector into `gs` would replace the base that finds the thread's state.
                Mnemonic::Lgs => Self::Trap(Trap::Unsupported),
                Mnemonic::Mov | Mnemonic::Pop if instruction.op0_register() == Register::GS => {
                    Self::Trap(Trap::Unsupported)
                }
                _ => Self::Plain,
            },
            _ if instruction.is_jcc_short_or_near() && Self::is_wide(instruction) => Self::Conditional,
            FlowControl::ConditionalBranch if Self::is_wide(instruction) => Self::ShortConditional,
            _ => match instruction.code() {
                Code::Jmp_rel8_64 | Code::Jmp_rel32_64 => Self::Jump,
                Code::Call_rel32_64 => Self::Call,
                Code::Jmp_rm64 => Self::IndirectJump,
                Code::Call_rm64 => Self::IndirectCall,
                Code::Retnq | Code::Retnq_imm16 => Self::Return,
                Code::Syscall => Self::SystemCall,
                Code::Int_imm8 if instruction.immediate8() == 0x80 => Self::Trap(Trap::LegacySystemCall),
                Code::Int_imm8 | Code::Int1 | Code::Int3 => Self::Signal,
                // Transactions are hidden from `cpuid`, and nothing else here works in a 64-bit program.
                _ if instruction.flow_control() == FlowControl::Exception || instruction.is_privileged() => {
                    Self::Trap(Trap::Undefined)
                }
                Code::Xbegin_rel16 | Code::Xbegin_rel32 | Code::Sysenter => Self::Trap(Trap::Undefined),
                _ => Self::Trap(Trap::Unsupported),
            },
        }
    }

    /// Whether a branch keeps all 64 bits of its target. With an operand-size prefix, AMD's keep sixteen.
    fn is_wide(instruction: &Instruction) -> bool {
        instruction.op0_kind() == iced_x86::OpKind::NearBranch64
    }

    /// Whether the next instruction in memory can run next.
    pub fn falls_through(self) -> bool {
        !matches!(self, Self::Jump | Self::IndirectJump | Self::Return) && !self.leaves_block()
    }

    /// Whether the block must end here.
    fn leaves_block(self) -> bool {
        matches!(self, Self::Signal | Self::SystemCall | Self::Cpuid | Self::Trap(_))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Decoded<'a> {
    pub instruction: Instruction,
    pub bytes: &'a [u8],
    pub class: Class,
    /// Where the displacement of a RIP-relative operand is in `bytes`, or zero if there is none.
    pub relative_at: u8,
}

impl<'a> Decoded<'a> {
    /// Decodes the next instruction of `decoder`, which reads `source`.
    pub fn next(decoder: &mut Decoder<'_>, source: &'a [u8]) -> Result<Self, Truncated> {
        let start = decoder.position();
        let instruction = decoder.decode();
        if instruction.is_invalid() && decoder.last_error() == DecoderError::NoMoreBytes {
            return Err(Truncated);
        }
        let relative_at = match instruction.is_ip_rel_memory_operand() {
            true => decoder.get_constant_offsets(&instruction).displacement_offset() as u8,
            false => 0,
        };
        Ok(Self { instruction, bytes: &source[start..decoder.position()], class: Class::of(&instruction), relative_at })
    }

    pub fn pc(&self) -> GuestAddress {
        GuestAddress(self.instruction.ip())
    }

    pub fn next_pc(&self) -> GuestAddress {
        GuestAddress(self.instruction.next_ip())
    }

    pub fn target(&self) -> GuestAddress {
        GuestAddress(self.instruction.near_branch64())
    }
}

/// The offsets in a block that its own direct branches lead to.
#[derive(Default)]
pub(super) struct Targets {
    pub forward: SmallSet<u32, 16>,
    pub backward: SmallSet<u32, 16>,
}

/// Returns the instructions of the block that starts `source`, and fills in `targets`.
pub(super) fn scan<'a>(
    source: Source<'a>,
    kind: EntryKind,
    decoder_options: u32,
    cache: &Cache,
    arena: &'a Bump,
    targets: &mut Targets,
) -> Result<Vec<'a, Decoded<'a>>, Truncated> {
    let mut decoder = Decoder::with_ip(64, source.bytes, source.pc.0, decoder_options);
    let mut instructions = Vec::with_capacity_in(64, arena);
    targets.forward.clear();
    targets.backward.clear();
    let mut reachable = true;
    let mut kept = 0;
    loop {
        let is_first = instructions.is_empty();
        let offset = decoder.position() as u32;
        let decoded = match Decoded::next(&mut decoder, source.bytes) {
            Ok(decoded) => decoded,
            Err(truncated) if is_first => return Err(truncated),
            Err(_) => break,
        };
        reachable = reachable || !source.volatile && targets.forward.contains(offset);
        // Padding may stand between a jump and the target of a branch.
        if !reachable && decoded.class != Class::Nop {
            break;
        }
        let must_translate = source.volatile || is_first && matches!(kind, EntryKind::Jump | EntryKind::Step);
        if matches!(decoded.class, Class::Call | Class::IndirectCall) && !must_translate && has_landing(cache, &decoded)
        {
            break;
        }
        instructions.push(decoded);
        if !reachable {
            continue;
        }
        kept = instructions.len();
        if matches!(decoded.class, Class::Conditional | Class::Jump) {
            match decoded.target() - source.pc {
                target if target <= offset.into() => targets.backward.insert(target as u32),
                target if target < source.bytes.len() as u64 => targets.forward.insert(target as u32),
                _ => {}
            }
        }
        if kind == EntryKind::Step || decoded.class.leaves_block() {
            break;
        }
        reachable = decoded.class.falls_through();
    }
    instructions.truncate(kept);
    Ok(instructions)
}

/// Whether another block already has this call. A return finds one landing place for each guest address, so with two
/// copies of a call, every return to one of them would be mispredicted.
fn has_landing(cache: &Cache, call: &Decoded<'_>) -> bool {
    cache.lookup(call.next_pc(), EntryKind::Return).is_some_and(|entry| cache.block(entry.block()).pc <= call.pc())
}
