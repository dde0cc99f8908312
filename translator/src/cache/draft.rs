//! A translation on its way from an engine into the cache.

use std::ops::Range;

use super::BlockId;
use crate::host::x64::Assembler;
use crate::{GuestAddress, Trap};

/// How control arrives at a guest address. Each kind but the first has a prologue in front of the block's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum EntryKind {
    /// A direct jump.
    Jump,
    /// A direct call, made with a host call.
    Call,
    /// A return, through the probe table for returns.
    Return,
    /// An indirect jump or call, through the probe table for those.
    Indirect,
    /// An indirect jump whose target is already in the register that probes use.
    Switch,
    /// The dispatcher, to run one instruction and come back.
    Step,
}

impl EntryKind {
    /// The kinds that have a probe table, in the order of the tables.
    pub const PROBED: [Self; 3] = [Self::Return, Self::Indirect, Self::Switch];

    /// Which probe table leads to entries of this kind.
    pub fn table(self) -> Option<usize> {
        Self::PROBED.iter().position(|&kind| kind == self)
    }
}

/// What the dispatcher does when a thread leaves the cache by an exit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Finds the target, and patches the exit to go straight there.
    Link(EntryKind),
    /// Stops the guest.
    Trap(Trap),
    /// Drops the block, which found that its guest bytes have changed.
    Stale,
    /// Tells the guest's memory that code which checks its bytes is running a lot.
    Hot,
    /// Stops the guest, so that the owner reads its log.
    LogFull,
    /// Marks the run that it is in, and is then erased.
    Mark,
    /// Has the engine finish an instruction in Rust. The engine gives the number its meaning.
    Assist(u8),
}

/// A branch out of a block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DraftExit {
    /// The offset of the branch's 32-bit displacement.
    pub site: u32,
    pub target: GuestAddress,
    pub action: Action,
}

/// A way into a block. Offsets are from the start of its code.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DraftEntry {
    pub pc: GuestAddress,
    pub kind: EntryKind,
    pub prologue: u32,
    pub body: u32,
    /// For a probed kind, the four bytes of the prologue's check that invalidation overwrites, and with what.
    pub disarm: Option<(u32, u32)>,
}

/// The buffers that an engine fills to describe one block. They are reused, so filling them does not allocate.
#[derive(Default)]
pub(crate) struct Draft {
    pub code: Assembler,
    /// The guest bytes that the code stands for.
    pub guest: Range<GuestAddress>,
    /// The other pages whose bytes the code depends on.
    pub pages: Vec<GuestAddress>,
    /// Four-byte words of the code that invalidation overwrites, besides those of the entries, and with what.
    pub pads: Vec<(u32, u32)>,
    pub exits: Vec<DraftExit>,
    pub entries: Vec<DraftEntry>,
    /// Constants for the pool: the offset of an instruction's final 32-bit displacement, and the word to aim it at.
    pub literals: Vec<(u32, u64)>,
    /// The engine's own map from host code to guest state.
    pub map: Vec<u32>,
    /// A block that is to be invalidated once this one is in the cache.
    pub replaces: Option<BlockId>,
}

impl Draft {
    pub fn clear(&mut self) {
        self.pages.clear();
        self.pads.clear();
        self.exits.clear();
        self.entries.clear();
        self.literals.clear();
        self.map.clear();
        self.replaces = None;
    }
}
