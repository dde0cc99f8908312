//! Decides what translated code has added to it: for a machine's hooks, and for the memory that it turns out to use.

use std::collections::{BTreeSet, HashMap, HashSet};

use rangemap::RangeInclusiveSet;
use weft_translator::instrument::Probes;

use super::memory::{PAGE, Route};

/// How often an instruction takes the slow path before it is translated to suit.
const MISSES_BEFORE_CHANGE: u32 = 8;
/// The most instructions that are remembered, which bounds what a guest can make the host keep.
const MAX_MARKS: usize = 1 << 14;

/// What a machine wants of its translations. Machines that want the same can share them.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Shape {
    /// The probes that every instruction has.
    pub everywhere: Probes,
    pub instructions: RangeInclusiveSet<u64>,
    pub blocks: RangeInclusiveSet<u64>,
    pub functions: BTreeSet<u64>,
}

impl Shape {
    pub fn probes(&self, pc: u64) -> Probes {
        self.everywhere
            | Probes::INSTRUCTION.when(self.instructions.contains(&pc))
            | Probes::BLOCK.when(self.blocks.contains(&pc))
            | Probes::FUNCTION.when(self.functions.contains(&pc))
    }
}

/// The code that does not find its memory in the window. Any route gives the same results, so machines share these too.
#[derive(Default)]
pub(super) struct Routes {
    /// By instruction, its route and its misses since that was chosen.
    instructions: HashMap<u64, (Route, u32)>,
    /// Code that reaches beyond the window once will mostly do so again, so whole pages of it use the table.
    far_pages: HashSet<u64>,
}

impl Routes {
    fn route(&self, pc: u64) -> Route {
        let of_page = if self.far_pages.contains(&(pc / PAGE)) { Route::Table } else { Route::Window };
        self.instructions.get(&pc).map_or(of_page, |&(own, _)| own.max(of_page))
    }

    pub fn probes(&self, pc: u64) -> Probes {
        match self.route(pc) {
            Route::Window => Probes::NONE,
            Route::Table => Probes::TABLE,
            Route::Ask => Probes::ASK,
        }
    }

    /// Notes that the instruction at `pc` needed `route`, and says whether it must now be translated again.
    pub fn note(&mut self, pc: u64, route: Route, is_far: bool) -> bool {
        if route <= self.route(pc) {
            return false;
        }
        if self.instructions.len() + self.far_pages.len() >= MAX_MARKS {
            *self = Self::default();
        }
        let (own, misses) = self.instructions.entry(pc).or_default();
        *misses += 1;
        if *misses < MISSES_BEFORE_CHANGE {
            return false;
        }
        (*own, *misses) = (route, 0);
        if is_far {
            self.far_pages.insert(pc / PAGE);
        }
        true
    }
}
