//! Lifts one decoded x86 instruction to bytecode.
//!
//! Each family's file has one method that matches its mnemonics, and gives `None` for any other. Flags that the
//! manual leaves undefined get whatever value is cheapest.

mod arithmetic;
mod bits;
mod branch;
mod decimal;
mod flags;
mod operand;
mod save;
mod segment;
mod shift;
mod simd;
mod stack;
mod string;
mod system;
mod transfer;
mod x87;

use std::ops::Deref;

use iced_x86::{EncodingKind, Instruction, Mnemonic};

use super::X86;
use super::model::{self, Model};
use crate::bytecode::{Builder, Type};
use crate::{GuestAddress, Trap};

/// `Some` if the instruction belongs to a family, which has then lifted it.
type Lifted = Option<()>;

/// One instruction, and the builder that its ops go to. The builder's methods are reached through `Deref`.
struct Lifter<'a, 'b> {
    builder: &'a Builder<'b>,
    instruction: &'a Instruction,
    bytes: &'a [u8],
    mnemonic: Mnemonic,
    mode: X86,
    model: &'a Model,
    /// Whether the instruction has a VEX prefix.
    vex: bool,
}

impl<'b> Deref for Lifter<'_, 'b> {
    type Target = Builder<'b>;

    fn deref(&self) -> &Self::Target {
        self.builder
    }
}

/// Appends the ops of `instruction`, whose encoding is `bytes`, or gives the trap that is all it does.
pub(super) fn lift(
    mode: X86,
    model: &Model,
    builder: &Builder<'_>,
    instruction: &Instruction,
    bytes: &[u8],
) -> Result<(), Trap> {
    let advertised = || instruction.cpuid_features().iter().all(|&feature| model::advertises(feature));
    if instruction.is_privileged() {
        return Err(if advertised() { Trap::Protection } else { Trap::Undefined });
    }
    // Later extensions reuse the mnemonics of AVX.
    let vex = instruction.encoding() != EncodingKind::Legacy;
    if vex && !advertised() {
        return Err(Trap::Unsupported);
    }
    let lifter = Lifter { builder, instruction, bytes, mnemonic: instruction.mnemonic(), mode, model, vex };
    lifter
        .transfer()
        .or_else(|| lifter.arithmetic())
        .or_else(|| lifter.branch())
        .or_else(|| lifter.stack())
        .or_else(|| lifter.shift())
        .or_else(|| lifter.string())
        .or_else(|| lifter.simd())
        .or_else(|| lifter.bit_manipulation())
        .or_else(|| lifter.system())
        .or_else(|| lifter.flag_control())
        .or_else(|| lifter.save_and_restore())
        .or_else(|| lifter.segment())
        .or_else(|| lifter.decimal())
        .or_else(|| lifter.floating_point_unit())
        .ok_or(Trap::Unsupported)
}

impl Lifter<'_, '_> {
    /// The address of this instruction.
    fn here(&self) -> GuestAddress {
        GuestAddress(self.instruction.ip())
    }

    /// The address of the next instruction.
    fn next(&self) -> GuestAddress {
        GuestAddress(self.instruction.next_ip())
    }

    /// The type of the stack pointer and the instruction pointer.
    fn pointer_type(&self) -> Type {
        Type::of_bytes(self.mode.bits() as usize / 8)
    }

    /// The instruction's first byte-sized immediate.
    fn imm8(&self) -> u8 {
        self.instruction.immediate8()
    }
}
