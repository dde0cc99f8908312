//! A translation on its way from an engine into the cache.

use std::ops::Range;

use super::BlockId;
use super::relocation::{Anchor, DraftRelocation, Form};
use crate::host::x64::Assembler;
use crate::{GuestAddress, Trap};

/// How control arrives at a guest address. Each kind but the first has a prologue in front of the block's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Contiguous)]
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
    /// Stands before a branch through a constant pointer, whose address is the exit's target. It aims the next exit where
    /// that points, and is then out of the way until the block is invalid. The branch is this far into the guest's bytes.
    Bind(u16),
}

/// A branch out of a block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DraftExit {
    /// The offset of the branch's 32-bit displacement.
    pub site: u32,
    pub target: GuestAddress,
    pub action: Action,
}

/// Up to four bytes of code that invalidation overwrites.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Patch {
    pub site: u32,
    pub bytes: u32,
    pub length: u8,
}

impl Patch {
    pub fn new(site: u32, bytes: &[u8]) -> Self {
        let word = bytes.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        Self { site, bytes: word, length: bytes.len() as u8 }
    }
}

/// A way into a block. Offsets are from the start of its code.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DraftEntry {
    pub pc: GuestAddress,
    pub kind: EntryKind,
    pub prologue: u32,
    pub body: u32,
    /// For a probed kind, what makes the prologue's check fail.
    pub disarm: Option<Patch>,
}

/// The buffers that an engine fills to describe one block. They are reused, so filling them does not allocate.
#[derive(Default)]
pub(crate) struct Draft {
    pub code: Assembler,
    /// The guest bytes that the code stands for.
    pub guest: Range<GuestAddress>,
    /// What invalidation overwrites, besides the checks of the entries.
    pub pads: Vec<Patch>,
    pub exits: Vec<DraftExit>,
    pub entries: Vec<DraftEntry>,
    /// Every address in the code, but for those of its exits, and the other pages that it depends on.
    pub relocations: Vec<DraftRelocation>,
    /// Whether it has an address that no relocation describes, so that it is of no use to another process.
    pub is_tied_down: bool,
    /// The engine's own map from host code to guest state.
    pub map: Vec<u32>,
    /// A block that is to be invalidated once this one is in the cache.
    pub replaces: Option<BlockId>,
}

impl Draft {
    pub fn clear(&mut self) {
        self.pads.clear();
        self.exits.clear();
        self.entries.clear();
        self.relocations.clear();
        self.map.clear();
        (self.replaces, self.is_tied_down) = (None, false);
    }

    /// Says that the last `back` bytes of the code start with `address`.
    pub fn relocate(&mut self, back: usize, form: Form, anchor: Anchor, address: u64) {
        self.relocations.push(DraftRelocation { site: self.code.offset() - back as u32, form, anchor, address });
    }

    /// Has the block invalidated with `page` too.
    pub fn depend_on(&mut self, page: GuestAddress) {
        self.relocations.push(DraftRelocation { site: 0, form: Form::Page, anchor: Anchor::Guest, address: page.0 });
    }

    /// The pages that [`Self::guest`] touches.
    pub fn own_pages(&self) -> impl Iterator<Item = GuestAddress> {
        super::pages_of(self.guest.clone())
    }

    /// Every page whose bytes the code stands for.
    pub fn pages(&self) -> impl Iterator<Item = GuestAddress> {
        let others = self.relocations.iter().filter(|relocation| relocation.form == Form::Page);
        self.own_pages().chain(others.map(|page| GuestAddress(page.address)))
    }

    /// Whether the block means the same wherever `image`, which holds it, is mapped.
    pub fn moves_with(&self, image: &Range<GuestAddress>) -> bool {
        let mut is_bound = false;
        let stays_inside = |exit: &DraftExit| {
            let was_bound = std::mem::replace(&mut is_bound, matches!(exit.action, Action::Bind(_)));
            match exit.action {
                Action::Bind(_) => i32::try_from((exit.target - self.guest.start) as i64).is_ok(),
                Action::Link(_) | Action::Trap(_) | Action::Assist(_) => was_bound || image.contains(&exit.target),
                Action::Stale | Action::Hot | Action::LogFull | Action::Mark => false,
            }
        };
        let is_step = self.entries.iter().any(|entry| entry.kind == EntryKind::Step);
        !self.is_tied_down && !is_step && self.exits.iter().all(stays_inside)
    }
}
