//! The guest instruction sets, and the one loop that lifts any of them to bytecode.

pub mod aarch64;
#[cfg(test)]
mod tests;
pub mod x86;

use crate::bytecode::{Block, Builder, Class, Effects, FloatRules, Placement};
use crate::instrument::Probes;
use crate::{Cpu, GuestAddress, Trap};

/// Why an instruction was not lifted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The bytes end before the instruction does.
    Truncated,
    /// Running the instruction only raises `trap`, with the program counter at the instruction.
    Trap {
        /// Usually [`Trap::Undefined`] or [`Trap::Unsupported`].
        trap: Trap,
        /// How many bytes the decoder looked at.
        length: usize,
    },
}

/// An instruction set that can be lifted to bytecode.
pub trait Guest: Sync + std::fmt::Debug {
    /// Lifts one block, by calling [`Lifting::each_instruction`]. Whatever is costly to set up can so serve them all.
    fn lift(&self, lifting: Lifting<'_>) -> Result<(), Truncated>;

    /// The processor, if this is an x86 guest whose model was chosen.
    fn x86_processor(&self) -> Option<&x86::Processor> {
        None
    }

    /// The rules that its floating-point ops follow.
    fn float_rules(&self) -> FloatRules;

    /// A function that tells whether the guest has asked for a trap after each instruction.
    fn single_step_test(&self) -> fn(&Cpu) -> bool {
        |_| false
    }

    /// Whether an instruction that accesses memory and branches to itself is a string instruction, which ends in time
    /// and counts as one.
    fn repeats_instructions(&self) -> bool {
        false
    }

    /// The name of a register of the [`Cpu`], if this guest uses it.
    fn register_name(&self, class: Class, register: usize) -> Option<&'static str>;

    /// The registers of a class that are worth keeping in host registers, the most used first, without the flags.
    fn registers_by_use(&self, class: Class) -> &'static [usize];

    /// The assembly text of the instruction at the start of `bytes`, which is at `address`.
    fn disassemble(&self, bytes: &[u8], address: GuestAddress) -> String;
}

/// Where a block ends if no instruction ends it first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The most instructions in a block.
    pub instructions: usize,
    /// The most instructions with side exits. One gives basic blocks.
    pub side_exits: usize,
    /// Whether the block ends with the first instruction that stores.
    pub end_at_store: bool,
}

impl Limits {
    /// Blocks of one instruction, for stepping.
    pub const ONE_INSTRUCTION: Self = Self { instructions: 1, side_exits: 1, end_at_store: false };
    /// Blocks that end at their first branch.
    pub const BASIC: Self = Self { instructions: 64, side_exits: 1, end_at_store: false };
    /// Blocks that run on past conditional branches.
    pub const EXTENDED: Self = Self { instructions: 64, side_exits: 8, end_at_store: false };
}

/// The first instruction of a block runs past the bytes that can be fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the instruction runs past the end of executable memory")]
pub struct Truncated;

/// Lifts the code in `bytes`, which start at `start`, into `block`.
///
/// The block stops before a later instruction that `bytes` cuts short, so that the fetch faults only if the guest
/// gets there.
pub fn lift_block(
    guest: &dyn Guest,
    bytes: &[u8],
    start: GuestAddress,
    limits: Limits,
    block: &mut Block,
) -> Result<(), Truncated> {
    lift_probed(guest, bytes, (start, Placement::Fixed), limits, &mut |_| Probes::NONE, block)
}

/// As [`lift_block`], and ends the block where the `probes` of its instructions need that.
pub(crate) fn lift_probed(
    guest: &dyn Guest,
    bytes: &[u8],
    (start, placement): (GuestAddress, Placement),
    limits: Limits,
    probes: &mut dyn FnMut(GuestAddress) -> Probes,
    block: &mut Block,
) -> Result<(), Truncated> {
    let builder = Builder::new(block, start, guest.float_rules());
    builder.place(placement);
    guest.lift(Lifting { bytes, start, limits, probes, builder })?;
    debug_assert_eq!(block.verify(), Ok(()), "in\n{}", block.display(Some(guest)));
    Ok(())
}

/// A block that is about to be lifted.
pub struct Lifting<'a> {
    /// The code.
    pub bytes: &'a [u8],
    /// Its address.
    pub start: GuestAddress,
    limits: Limits,
    probes: &'a mut dyn FnMut(GuestAddress) -> Probes,
    builder: Builder<'a>,
}

impl Lifting<'_> {
    /// Calls `lift` for one instruction after another, with the bytes from that instruction on and its address.
    /// `lift` appends the instruction's ops and gives its length.
    ///
    /// The instruction's marker is already there. Everything that can fault must come before the first `set`. A
    /// conditional branch is an `exit_if`, and the block goes on; any final exit ends it. After a refusal the ops
    /// that were appended are dropped.
    pub fn each_instruction(
        self,
        mut lift: impl FnMut(&Builder<'_>, &[u8], GuestAddress) -> Result<usize, Refusal>,
    ) -> Result<(), Truncated> {
        let Self { bytes, start, limits, probes, builder } = self;
        let (mut offset, mut side_exits, mut current) = (0, 0, probes(start));
        for _ in 0..limits.instructions {
            let address = start + offset as u64;
            let marker = builder.open_instruction(address);
            let length = match lift(&builder, &bytes[offset..], address) {
                Ok(length) => length,
                Err(Refusal::Truncated) if offset == 0 => return Err(Truncated),
                Err(Refusal::Truncated) => {
                    builder.truncate(marker);
                    break;
                }
                Err(Refusal::Trap { trap, length }) => {
                    builder.truncate(marker + 1);
                    builder.trap(trap, address);
                    length
                }
            };
            let effects = builder.close_instruction(marker, length);
            // The observer sees exact state only at the start of a block, and the fuel only if nothing follows.
            let asks = current.any(Probes::ASK) && effects.any(Effects::FAULTS);
            if asks && offset > 0 {
                builder.truncate(marker);
                break;
            }
            offset += length;
            side_exits += usize::from(effects.any(Effects::EXITS));
            if effects.any(Effects::ENDS) {
                break;
            }
            current = probes(start + offset as u64);
            if asks
                || current.needs_own_block(effects.any(Effects::EXITS))
                || side_exits >= limits.side_exits
                || limits.end_at_store && effects.any(Effects::STORES)
            {
                break;
            }
        }
        if !builder.is_finished() {
            builder.cut(start + offset as u64);
        }
        Ok(())
    }
}
