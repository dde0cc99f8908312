//! Looks a little way past a region's exits, to learn whether the code there overwrites the flags unread.

use super::graph::Explorer;
use crate::GuestAddress;
use crate::bytecode::{Block, Opcode};
use crate::collections::SmallMap;
use crate::cpu::{FLAGS, flag};
use crate::guest::Limits;
use crate::host::x64::backend::FlagsNeed;

/// How many blocks deep the search goes.
const DEPTH: usize = 4;
const LIMITS: Limits = Limits { instructions: 24, ..Limits::BASIC };

/// The flags that some code needs on entry, and whether its first block reads them.
#[derive(Clone, Copy)]
pub(super) struct Need {
    pub flags: u64,
    pub is_read: bool,
}

impl Need {
    const UNKNOWN: Self = Self { flags: flag::ALL, is_read: false };

    pub fn of(block: &Block, flags: u64) -> Self {
        let first = block.ops.iter().find(|op| op.register() == Some(FLAGS));
        Self { flags, is_read: first.is_some_and(|op| op.opcode == Opcode::Get) }
    }
}

impl From<Need> for FlagsNeed {
    fn from(need: Need) -> Self {
        match need {
            Need { flags: 0, .. } => Self::Dead,
            Need { is_read: true, .. } => Self::Read,
            _ => Self::Possible,
        }
    }
}

#[derive(Default)]
pub(super) struct Lookahead {
    known: SmallMap<u64, Need, 16>,
    blocks: [Block; DEPTH],
}

impl Lookahead {
    pub fn clear(&mut self) {
        self.known.clear();
    }

    /// What [`Self::search`] found for `pc`.
    pub fn need(&self, pc: GuestAddress) -> Need {
        self.known.get(pc.0).copied().unwrap_or(Need::UNKNOWN)
    }

    pub fn search(&mut self, pc: GuestAddress, explorer: &mut Explorer<'_, '_>) {
        self.search_at(0, pc, explorer);
    }

    fn search_at(&mut self, depth: usize, pc: GuestAddress, explorer: &mut Explorer<'_, '_>) {
        if depth == DEPTH || self.known.get(pc.0).is_some() {
            return;
        }
        let mut block = std::mem::take(&mut self.blocks[depth]);
        if explorer.lift(pc, LIMITS, &mut block) {
            let mut flags = explorer.front.optimizer.flags_needed(&block, &|target| self.need(target).flags);
            if flags != 0 && explorer.front.optimizer.flags_needed(&block, &|_| 0) != flags {
                block
                    .ops
                    .iter()
                    .filter_map(|op| op.target())
                    .for_each(|next| self.search_at(depth + 1, next, explorer));
                flags = explorer.front.optimizer.flags_needed(&block, &|target| self.need(target).flags);
            }
            self.known.get_or_insert_with(pc.0, || Need::of(&block, flags));
        }
        self.blocks[depth] = block;
    }
}
