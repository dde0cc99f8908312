//! The AArch64 instruction set, as a Neoverse N1 has it in user mode.
//!
//! Instructions are decoded from the manual's bit fields. A64 is regular enough that a lifter for a whole class of
//! encodings is shorter than one that matches on a disassembler's operands, and it rejects exactly what the manual
//! leaves unallocated. `yaxpeax-arm` only prints.

mod atomic;
mod branch;
mod data_immediate;
mod data_register;
mod decode;
pub mod features;
mod float;
mod lifter;
mod load_store;
mod simd;
pub mod state;
mod structures;
mod system;
#[cfg(test)]
mod tests;

pub use decode::{ENCODINGS, Encoding};
use yaxpeax_arch::{Decoder, U8Reader};
use yaxpeax_arm::armv8::a64::InstDecoder;

use super::{Guest, Lifting, Refusal, Truncated};
use crate::bytecode::{Class, FloatRules};
use crate::cpu::FLAGS;
use crate::{GuestAddress, Trap};

/// The length of every instruction.
const LENGTH: usize = 4;

/// The AArch64 guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aarch64 {
    clears_tags: bool,
}

impl Aarch64 {
    /// Uses addresses as they are. One with a tag in its top byte is not canonical on the host, so the access faults
    /// without effect, and the guest can go on as [`Self::TAGGED`]. Programs that use no tags pay nothing.
    pub const UNTAGGED: Self = Self { clears_tags: false };
    /// Clears the top byte of every address before using it.
    pub const TAGGED: Self = Self { clears_tags: true };
}

impl Guest for Aarch64 {
    fn lift(&self, lifting: Lifting<'_>) -> Result<(), Truncated> {
        lifting.each_instruction(|builder, bytes, pc| {
            let refuse = |trap| Refusal::Trap { trap, length: bytes.len().min(LENGTH) };
            if !pc.0.is_multiple_of(LENGTH as u64) && !bytes.is_empty() {
                return Err(refuse(Trap::Misaligned));
            }
            let word = u32::from_le_bytes(*bytes.first_chunk().ok_or(Refusal::Truncated)?);
            let lifter = lifter::Lifter { builder, word, pc, clears_tags: self.clears_tags };
            decode::lift(&lifter).map(|()| LENGTH).ok_or(refuse(Trap::Undefined))
        })
    }

    fn float_rules(&self) -> FloatRules {
        FloatRules::Arm
    }

    fn register_name(&self, class: Class, register: usize) -> Option<&'static str> {
        match class {
            Class::Int if register == FLAGS => Some("nzcv"),
            Class::Int => state::INT_NAMES.get(register).copied(),
            Class::Vector => state::VECTOR_NAMES.get(register).copied(),
        }
    }

    fn registers_by_use(&self, class: Class) -> &'static [usize] {
        match class {
            Class::Int => &[0, 1, 2, state::SP, 19, 3, 20, 21, 4, 30, 22, 5, 23, 6, 29, 24],
            Class::Vector => &[0, 1, 2, 3, 4, 5, 6, 7, 16, 17, 8, 18, 9, 19, 20, 21],
        }
    }

    fn disassemble(&self, bytes: &[u8], _: GuestAddress) -> String {
        let Some(word) = bytes.first_chunk() else { return "(truncated)".into() };
        match InstDecoder::default().decode(&mut U8Reader::new(word)) {
            Ok(instruction) => instruction.to_string(),
            Err(_) => format!(".inst {:#010x}", u32::from_le_bytes(*word)),
        }
    }
}
