//! The map from a place in a mirrored block to the guest's state there.
//!
//! A mark starts wherever that relation changes: at each guest instruction, and at each step of a rewritten sequence
//! that moves a register. A sequence is either undone or finished, so a stop anywhere is at an instruction boundary.

use bytemuck::Contiguous;

use crate::engine::Recovered;
use crate::guest::x86::state::{GS_BASE, RAX, RBX, RCX, RDI, RSI, RSP};
use crate::{Cpu, GuestAddress};

/// How the host's registers differ from the guest's, apart from those that a mark lists as saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Contiguous)]
#[repr(u8)]
pub(super) enum Shape {
    /// Not at all, and other blocks may jump here.
    Start,
    /// As `Start`, but the host instruction writes below the stack pointer, where the guest's would not.
    StartBelowStack,
    /// Not at all.
    Inside,
    /// As `Inside`, with the write of `StartBelowStack`.
    InsideBelowStack,
    /// One word more is on the stack.
    Pushed,
    /// A return has pushed `rcx`.
    Returning,
    /// A return has pushed `rcx` and a host address.
    ReturningPushed,
    /// A return has landed, here or at the wrong place. `rcx` and the guest's return address are on the stack.
    Returned,
    /// An indirect transfer is under way, to the address in `rax`.
    Aimed,
    /// As `Aimed`, with one word more on the stack.
    AimedPushed,
    /// An indirect transfer is complete, and has stored its target as the guest's PC.
    Stored,
    /// The guest's `gs` base has been added to the register that addresses a string instruction's source.
    SourceMoved,
    /// The same for the table of `xlat`.
    TableMoved,
    /// The same for the destination of `maskmov`.
    DestinationMoved,
    /// A short branch was taken. The mark holds its displacement in place of saved registers.
    Taken,
}

/// The shapes in which a register has the `gs` base added.
pub(super) const MOVED: [(Shape, usize); 3] =
    [(Shape::SourceMoved, RSI), (Shape::TableMoved, RBX), (Shape::DestinationMoved, RDI)];

/// A set of general registers whose guest values are in their slots of the [`Cpu`].
pub(super) type Saved = u16;

#[derive(Clone, Copy, Debug)]
pub(super) struct Mark {
    pub host: u32,
    pub guest: u32,
    pub shape: Shape,
    pub saved: Saved,
}

impl Mark {
    pub const ORIGIN: Self = Self { host: 0, guest: 0, shape: Shape::Inside, saved: 0 };

    /// From the bottom: 8 bits of host distance from `previous`, 4 of guest distance, 4 of shape, 16 of registers.
    pub fn pack(self, previous: Self) -> u32 {
        let (host, guest) = (self.host - previous.host, self.guest - previous.guest);
        debug_assert!(host < 256 && guest < 16);
        host | guest << 8 | (self.shape as u32) << 12 | u32::from(self.saved) << 16
    }

    pub fn is_entry(self) -> bool {
        matches!(self.shape, Shape::Start | Shape::StartBelowStack)
    }

    /// Whether a stop here finds the guest at the target of a branch.
    pub fn has_branched(self) -> bool {
        matches!(self.shape, Shape::Returned | Shape::Aimed | Shape::AimedPushed | Shape::Stored | Shape::Taken)
    }

    /// Sets the guest's registers from the host's, for a stop under this mark in the block at `block_pc`.
    ///
    /// # Safety
    /// `host` must be the registers of a thread that stopped there.
    pub unsafe fn recover(self, block_pc: GuestAddress, host: &[u64; 16], cpu: &mut Cpu) -> Recovered {
        let saved = if self.shape == Shape::Taken { 0 } else { self.saved };
        for (register, &value) in host.iter().enumerate() {
            if saved >> register & 1 == 0 {
                cpu.ints[register] = value;
            }
        }
        // SAFETY: a shape names only stack words that its sequence has just written or read.
        let stack = |word: usize| unsafe { (host[RSP] as *const u64).wrapping_add(word).read_unaligned() };
        let here = block_pc + self.guest.into();
        let (pc, rcx_word, pushed) = match self.shape {
            Shape::Start | Shape::StartBelowStack | Shape::Inside | Shape::InsideBelowStack => (here, None, 0),
            Shape::SourceMoved | Shape::TableMoved | Shape::DestinationMoved => (here, None, 0),
            Shape::Pushed => (here, None, 1),
            Shape::Returning => (here, Some(0), 1),
            Shape::ReturningPushed => (here, Some(1), 2),
            Shape::Returned => (GuestAddress(stack(1)), Some(0), 2),
            Shape::Aimed => (GuestAddress(host[RAX]), None, 0),
            Shape::AimedPushed => (GuestAddress(host[RAX]), None, 1),
            Shape::Stored => (cpu.pc, None, 0),
            Shape::Taken => (here + self.saved as i16 as u64, None, 0),
        };
        cpu.pc = pc;
        cpu.ints[RSP] = cpu.ints[RSP].wrapping_add(pushed * 8);
        if let Some(word) = rcx_word {
            cpu.ints[RCX] = stack(word);
        }
        if let Some(&(_, register)) = MOVED.iter().find(|moved| moved.0 == self.shape) {
            cpu.ints[register] = cpu.ints[register].wrapping_sub(cpu.ints[GS_BASE]);
            return Recovered::Exact;
        }
        match self.shape {
            Shape::Start | Shape::Inside if self.guest > 0 => Recovered::Finished,
            Shape::Stored | Shape::Taken => Recovered::Finished,
            Shape::Start | Shape::Inside => Recovered::Exact,
            _ => Recovered::Step,
        }
    }
}

/// Unpacks a block's marks.
pub(super) fn marks(map: &[u32]) -> impl Iterator<Item = Mark> {
    map.iter().scan(Mark::ORIGIN, |mark, &word| {
        *mark = Mark {
            host: mark.host + (word & 0xff),
            guest: mark.guest + (word >> 8 & 15),
            shape: Shape::from_integer((word >> 12 & 15) as u8).expect("`pack` wrote the word"),
            saved: (word >> 16) as Saved,
        };
        Some(*mark)
    })
}
