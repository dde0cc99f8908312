//! Decodes guest bytes and decides where a mirrored block ends.
//!
//! A block runs on past conditional branches and calls. It thus keeps the layout that the guest's compiler chose, and
//! costs few trips to the dispatcher.

use bumpalo::Bump;
use bumpalo::collections::Vec;
use iced_x86::{Code, Decoder, DecoderError, FlowControl, Instruction, Mnemonic, Register};

use super::fallback::uses_gs_selector;
use super::probes::OF_RUNS;
use crate::cache::{BlockId, Cache, EntryKind};
use crate::engine::{MAX_SOURCE, Source, Truncated};
use crate::guest::x86::model::Model;
use crate::instrument::Probes;
use crate::{GuestAddress, Trap};

/// The most instructions in a block with probes, which must still fit the smallest cache.
const MAX_PROBED: usize = 128;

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
    /// Copy it from [`Decoded::bytes`], which are not the guest's.
    Edited,
    /// `xgetbv`, under a model.
    Components,
    /// `xsave` or one of its kin, under a model with these state components.
    SaveState(u8),
    /// `rdgsbase` or `wrgsbase`.
    GsBase,
    Trap(Trap),
}

impl Class {
    #[inline]
    fn of(instruction: &Instruction) -> Self {
        match instruction.flow_control() {
            FlowControl::Next => match instruction.mnemonic() {
                Mnemonic::Nop | Mnemonic::Endbr64 => Self::Nop,
                Mnemonic::Cpuid => Self::Cpuid,
                Mnemonic::Popf | Mnemonic::Popfq => Self::PopFlags,
                Mnemonic::Hlt => Self::Signal,
                Mnemonic::Rdgsbase | Mnemonic::Wrgsbase => Self::GsBase,
                Mnemonic::Mov | Mnemonic::Push | Mnemonic::Pop | Mnemonic::Lgs if uses_gs_selector(instruction) => {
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

    /// Whether the next instruction in memory always runs next, in the same block.
    pub fn is_straight(self) -> bool {
        self.falls_through()
            && !matches!(self, Self::Conditional | Self::ShortConditional | Self::Call | Self::IndirectCall)
    }

    /// Whether the block goes on to the next instruction in memory.
    pub fn falls_through(self) -> bool {
        !matches!(
            self,
            Self::Jump
                | Self::IndirectJump
                | Self::Return
                | Self::Signal
                | Self::SystemCall
                | Self::Cpuid
                | Self::Components
                | Self::Trap(_)
        )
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
    pub fn empty() -> Self {
        Self { instruction: Instruction::default(), bytes: &[], class: Class::Plain, relative_at: 0 }
    }

    /// Becomes the next instruction of `decoder`, which reads `source`, unless that is cut short. Instructions are
    /// large, so they are decoded in place.
    #[inline]
    pub fn decode(&mut self, decoder: &mut Decoder<'_>, source: &'a [u8]) -> Option<&mut Self> {
        let start = decoder.position();
        decoder.decode_out(&mut self.instruction);
        if self.instruction.is_invalid() && decoder.last_error() == DecoderError::NoMoreBytes {
            return None;
        }
        if self.instruction.is_ip_rel_memory_operand() {
            self.relative_at = decoder.get_constant_offsets(&self.instruction).displacement_offset() as u8;
        }
        (self.bytes, self.class) = (&source[start..decoder.position()], Class::of(&self.instruction));
        Some(self)
    }

    /// Makes the instruction do what it would on `model`.
    fn restrict(&mut self, model: &Model, arena: &'a Bump) {
        use Mnemonic::*;
        self.class = match self.instruction.mnemonic() {
            _ if model.lacks(&self.instruction).is_some() => Class::Trap(Trap::Unsupported),
            Xgetbv => Class::Components,
            Xsave | Xsave64 | Xsavec | Xsavec64 | Xsaveopt | Xsaveopt64 | Xrstor | Xrstor64 => {
                Class::SaveState(model.components() as u8)
            }
            // The host would take this for `tzcnt`. The prefix for `ds` means nothing.
            Bsf if self.instruction.has_rep_prefix() => {
                let bytes = arena.alloc_slice_copy(self.bytes);
                bytes
                    .iter_mut()
                    .take_while(|byte| **byte != 0x0f)
                    .filter(|byte| **byte == 0xf3)
                    .for_each(|byte| *byte = 0x3e);
                self.bytes = bytes;
                Class::Edited
            }
            _ => return,
        };
    }

    /// Whether the instruction means the same wherever it is.
    pub fn is_verbatim(&self) -> bool {
        self.class == Class::Plain && self.relative_at == 0 && self.instruction.segment_prefix() != Register::GS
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

/// A set of offsets into a block's guest bytes.
#[derive(Default)]
pub(super) struct Offsets([u64; MAX_SOURCE / 64]);

impl Offsets {
    fn insert(&mut self, offset: u64) {
        if let Some(word) = self.0.get_mut(offset as usize / 64) {
            *word |= 1 << (offset % 64);
        }
    }

    pub fn contains(&self, offset: usize) -> bool {
        self.0[offset / 64] >> (offset % 64) & 1 != 0
    }
}

/// The instructions of one block.
pub(super) struct Scan<'a> {
    pub instructions: Vec<'a, Decoded<'a>>,
    /// Where the block's own direct branches lead.
    pub targets: Offsets,
    /// Those that a later instruction leads back to.
    pub loop_heads: Offsets,
    /// The block that has its first instruction, a call, and cannot be entered there.
    pub replaces: Option<BlockId>,
}

/// Decodes the block that starts `source`.
pub(super) fn scan<'a>(
    source: Source<'a>,
    kind: EntryKind,
    decoder_options: u32,
    cache: &Cache,
    arena: &'a Bump,
) -> Result<Scan<'a>, Truncated> {
    let model = source.guest.x86_processor().map(|processor| &processor.model);
    let decoder_options = decoder_options | model.map_or(0, Model::decoder_options);
    let mut decoder = Decoder::with_ip(64, source.bytes, source.pc.0, decoder_options);
    let mut instructions = Vec::with_capacity_in(source.bytes.len() / 2, arena);
    let (mut targets, mut loop_heads) = (Offsets::default(), Offsets::default());
    let (has_runs, mut replaces) = (source.memory.probes(source.pc).any(OF_RUNS), None);
    while decoder.can_decode() {
        let offset = decoder.position() as u64;
        let is_first = instructions.is_empty();
        if !is_first && source.memory.probes(source.pc + offset).any(Probes::CALLS)
            || has_runs && instructions.len() == MAX_PROBED
        {
            break;
        }
        instructions.push(Decoded::empty());
        let Some(decoded) = instructions.last_mut().and_then(|slot| slot.decode(&mut decoder, source.bytes)) else {
            instructions.pop();
            break;
        };
        if let Some(model) = model {
            decoded.restrict(model, arena);
        }
        match decoded.class {
            // Blocks are saved by the page that they start on, so only there can a second copy of a call be avoided.
            Class::Call | Class::IndirectCall if decoded.pc().page() != source.pc.page() => {
                instructions.pop();
                break;
            }
            Class::Call | Class::IndirectCall => {
                let must_translate = source.volatile || is_first && matches!(kind, EntryKind::Jump | EntryKind::Step);
                let other = block_with_landing(cache, decoded).filter(|&other| Some(other) != replaces);
                if !must_translate && other.is_some() {
                    instructions.pop();
                    return Ok(Scan { instructions, targets, loop_heads, replaces });
                } else if has_runs && !source.volatile && is_first && kind == EntryKind::Jump {
                    replaces = other;
                }
            }
            Class::Conditional | Class::Jump => {
                let target = decoded.target() - source.pc;
                targets.insert(target);
                if target <= offset {
                    loop_heads.insert(target);
                }
            }
            _ => {}
        }
        if kind == EntryKind::Step || !decoded.class.falls_through() {
            break;
        }
    }
    if instructions.is_empty() { Err(Truncated) } else { Ok(Scan { instructions, targets, loop_heads, replaces }) }
}

/// Another block that already has this call. A return finds one landing place for each guest address, so with two
/// copies of a call, every return to one of them would be mispredicted.
fn block_with_landing(cache: &Cache, call: &Decoded<'_>) -> Option<BlockId> {
    let block = cache.lookup(call.next_pc(), EntryKind::Return)?.block();
    (cache.block(block).pc <= call.pc()).then_some(block)
}
