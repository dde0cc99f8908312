//! The optimizer.
//!
//! Translation time matters as much as the result, so there are just two kinds of sweep. [`Optimizer::simplify`] goes forward
//! and offers each op to every pass that rewrites. [`Optimizer::prune`] goes backward and removes what nothing
//! needs. Each pass has a switch in [`Passes`], and debug builds verify the block after each sweep.

mod address;
mod dead_code;
mod dead_flags;
mod dead_sets;
mod divide;
mod fold;
mod forward;
mod fuse;
mod loads;
mod rewrite;
#[cfg(test)]
mod tests;
mod vectors;

use std::str::FromStr;

use crate::GuestAddress;
use crate::bytecode::{Block, Op};
use crate::cpu::flag;

/// A set of passes. It parses from names with commas between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Passes(u16);

macro_rules! passes {
    ($($(#[$doc:meta])* $name:ident = $bit:literal $text:literal,)*) => {
        impl Passes {
            $($(#[$doc])* pub const $name: Self = Self(1 << $bit);)*
            /// Every pass.
            pub const ALL: Self = Self($(1 << $bit)|*);
            /// Each pass by itself, with its name.
            pub const NAMED: &[(&str, Self)] = &[$(($text, Self::$name)),*];
        }
    };
}

passes! {
    /// Replaces a `get` with the value that the register is known to hold.
    FORWARD = 0 "forward",
    /// Computes ops on constants, and applies identities.
    FOLD = 1 "fold",
    /// Turns conditions on flags into comparisons, and joins those to exits.
    FUSE = 2 "fuse",
    /// Moves additions and shifts into address modes.
    ADDRESS = 3 "address",
    /// Reuses a value that was just loaded or stored.
    LOADS = 4 "loads",
    /// Divides by a constant with a multiplication and shifts.
    DIVIDE = 5 "divide",
    /// Removes a `set` that another overwrites before anything can see it.
    DEAD_SETS = 6 "dead-sets",
    /// The same for the flags, bit by bit and across blocks.
    DEAD_FLAGS = 7 "dead-flags",
    /// Removes ops whose results nothing uses.
    DEAD_CODE = 8 "dead-code",
    /// Cancels shuffles, joins the halves of AES rounds, and shares equal vector ops.
    VECTORS = 9 "vectors",
}

impl Passes {
    /// No pass.
    pub const NONE: Self = Self(0);

    /// These passes but for `others`.
    pub const fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    /// Whether all of `others` are among these.
    pub const fn contains(self, others: Self) -> bool {
        self.0 & others.0 == others.0
    }
}

/// A name that no pass has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is no pass `{0}`; choose from all, {names}", names = Passes::NAMED.iter().map(|pass| pass.0).collect::<Vec<_>>().join(", "))]
pub struct UnknownPass(String);

impl FromStr for Passes {
    type Err = UnknownPass;

    fn from_str(names: &str) -> Result<Self, UnknownPass> {
        names.split(',').try_fold(Self::NONE, |passes, name| {
            let known = Self::NAMED.iter().chain(&[("all", Self::ALL)]).find(|(known, _)| *known == name);
            known.map(|(_, pass)| Self(passes.0 | pass.0)).ok_or_else(|| UnknownPass(name.into()))
        })
    }
}

/// Says which [`flag`]s the code at a direct exit's target may read before it writes them.
pub type FlagsNeeded<'a> = &'a dyn Fn(GuestAddress) -> u64;

/// The passes to run, and their buffers.
pub struct Optimizer {
    /// The passes that are on.
    pub passes: Passes,
    /// Whether the flags must be exact at every fault. If not, they may be stale where the guest would have
    /// overwritten them unread had there been no fault.
    pub precise: bool,
    tables: rewrite::Tables,
    /// By op, the flags that are wanted of its result. All of them stand for any other use.
    demand: Vec<u16>,
    /// By block of a region, the flags that it needs on entry.
    entry_flags: Vec<u64>,
}

impl Optimizer {
    /// An optimizer with these settings.
    pub fn new(passes: Passes, precise: bool) -> Self {
        Self { passes, precise, tables: Default::default(), demand: Vec::new(), entry_flags: Vec::new() }
    }

    /// Runs every pass on a block whose exits all need the flags.
    pub fn optimize(&mut self, block: &mut Block) {
        if !self.precise {
            self.prune_lifted(block, &|_| flag::ALL);
        }
        self.simplify(block);
        self.prune(block, &|_| flag::ALL);
    }

    /// Runs every pass on blocks whose exits may name each other. `outside` speaks for the other targets. It gives the
    /// flags that each block needs on entry.
    pub fn optimize_region(&mut self, blocks: &mut [Block], outside: FlagsNeeded<'_>) -> &[u64] {
        let mut entry_flags = std::mem::take(&mut self.entry_flags);
        entry_flags.clear();
        entry_flags.resize(blocks.len(), 0);
        let needed = |blocks: &[Block], entry_flags: &[u64], target| {
            blocks.iter().position(|block| block.start == target).map_or_else(|| outside(target), |at| entry_flags[at])
        };
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for index in (0..blocks.len()).rev() {
                let flags = self.flags_needed(&blocks[index], &|target| needed(blocks, &entry_flags, target));
                changed |= flags & !entry_flags[index] != 0;
                entry_flags[index] |= flags;
            }
        }
        for index in 0..blocks.len() {
            let start = blocks[index].start;
            let mut block = std::mem::take(&mut blocks[index]);
            blocks[index].start = start;
            let exits = |target| needed(blocks, &entry_flags, target);
            self.prune_lifted(&mut block, &exits);
            self.simplify(&mut block);
            self.prune(&mut block, &exits);
            blocks[index] = block;
        }
        self.entry_flags = entry_flags;
        &self.entry_flags
    }

    /// The forward sweep. It renumbers the block's values.
    pub fn simplify(&mut self, block: &mut Block) {
        rewrite::sweep(block, self.passes, &mut self.tables);
        debug_assert_eq!(block.verify(), Ok(()), "after simplifying to\n{block}");
    }

    /// The backward sweep, which leaves `nop`s. A guest can restart after a fault, so this keeps the flags there
    /// unless [`prune_lifted`](Self::prune_lifted) has found that they would not be read.
    pub fn prune(&mut self, block: &mut Block, exits: FlagsNeeded<'_>) {
        self.sweep_back(block, block.unread_flags, exits);
    }

    /// The backward sweep of a block that has not been simplified, in which every read of the flags is still a `get`.
    /// It also finds [`Block::unread_flags`].
    pub fn prune_lifted(&mut self, block: &mut Block, exits: FlagsNeeded<'_>) {
        block.unread_flags = self.sweep_back(block, self.hidden_when_lifted(), exits);
    }

    fn hidden_when_lifted(&self) -> u128 {
        if self.precise { 0 } else { u128::MAX }
    }

    fn sweep_back(&mut self, block: &mut Block, hidden: u128, exits: FlagsNeeded<'_>) -> u128 {
        let mut sweep = dead_code::Sweep::new(self.passes, hidden, exits, &mut self.demand, block);
        for index in (0..block.ops.len()).rev() {
            block.ops[index] = sweep.visit(block, index).unwrap_or(Op::NOP);
        }
        debug_assert_eq!(block.verify(), Ok(()), "after pruning to\n{block}");
        sweep.flags.unread
    }

    /// The flags that a block which has not been simplified needs on entry.
    pub fn flags_needed(&mut self, block: &Block, exits: FlagsNeeded<'_>) -> u64 {
        let hidden = self.hidden_when_lifted();
        let mut sweep = dead_code::Sweep::new(self.passes, hidden, exits, &mut self.demand, block);
        (0..block.ops.len()).rev().for_each(|index| _ = sweep.visit(block, index));
        sweep.flags.live.into()
    }
}
