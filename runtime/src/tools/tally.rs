//! The runs of instructions that have tallies, and how often each has run. `count` and `cover` both start from this.

use std::collections::BTreeMap;

use indexmap::IndexSet;
use smallvec::SmallVec;
use weft_translator::GuestAddress;
use weft_translator::instrument::tally::TALLY_SLOTS;

use super::Summary;
use super::locate::Locator;
use super::message::give_up;
use crate::linux::Areas;

/// Instructions that follow one another.
#[derive(PartialEq, Eq, Hash)]
pub struct Run {
    pub start: GuestAddress,
    /// Its [`Locator::position`] when it was translated, as other code may have its address later.
    pub position: Option<(usize, u64)>,
    lengths: SmallVec<[u8; 16]>,
}

/// The instructions at the start of a run, and how often just those have run.
pub struct Pass<'a> {
    pub run: &'a Run,
    pub lengths: &'a [u8],
    pub times: u64,
}

pub struct Tallies {
    pub summary: Summary,
    pub areas: Areas,
    /// By slot. Code that is translated again keeps its slot.
    runs: IndexSet<Run, foldhash::fast::FixedState>,
    /// How often a slot's run stopped after this many instructions, and how many of those times it had been counted.
    stops: BTreeMap<(u32, usize), (u64, u64)>,
}

impl Tallies {
    pub fn new(summary: Summary) -> Self {
        Self { summary, areas: Areas::default(), runs: IndexSet::default(), stops: BTreeMap::new() }
    }

    /// The slot for the instructions between these `boundaries`.
    pub fn slot(&mut self, boundaries: &[GuestAddress], locator: &mut Locator) -> Option<u32> {
        let position = locator.position(boundaries[0]);
        match (self.summary, position) {
            // The file may be gone by the end.
            (Summary::Count(_), Some((module, _))) => _ = locator.module(module).symbols(),
            (Summary::Cover(_), None) => return None,
            _ => {}
        }
        let lengths = boundaries.windows(2).map(|pair| (pair[1] - pair[0]) as u8).collect();
        let (slot, _) = self.runs.insert_full(Run { start: boundaries[0], position, lengths });
        if slot == TALLY_SLOTS {
            give_up(format_args!("the program has more than {TALLY_SLOTS} basic blocks; count a shorter run"));
        }
        Some(slot as u32)
    }

    /// Notes that the run in `slot` has stopped before the instruction at `pc`, unless that is none of its own.
    pub fn cut_short(&mut self, slot: u32, pc: GuestAddress, is_counted: bool) {
        let run = &self.runs[slot as usize];
        let mut starts =
            run.lengths.iter().scan(run.start, |next, &length| Some(std::mem::replace(next, *next + length.into())));
        if let Some(finished) = starts.position(|start| start == pc) {
            // The instruction that a guest crashes at has been reached, though it has not run.
            let shown = finished + usize::from(matches!(self.summary, Summary::Cover(_)));
            let (stops, counted) = self.stops.entry((slot, shown)).or_default();
            (*stops, *counted) = (*stops + 1, *counted + u64::from(is_counted));
        }
    }

    /// Notes that an instruction has run outside the cache.
    pub fn ran_alone(&mut self, pc: GuestAddress, length: usize, locator: &mut Locator) {
        if let Some(slot) = self.slot(&[pc, pc + length as u64], locator) {
            self.stops.entry((slot, 1)).or_default().0 += 1;
        }
    }

    /// Forgets what the parent of a fork has run.
    pub fn clear(&mut self) {
        self.areas.clear();
        self.stops.clear();
    }

    /// Takes all that has run since the last time. The counts wrap, since a tally may have been taken back.
    pub fn harvest(&mut self) -> Vec<Pass<'_>> {
        let (mut tallies, mut passes) = (self.areas.harvest(self.runs.len()), Vec::new());
        for ((slot, instructions), (times, counted)) in std::mem::take(&mut self.stops) {
            let (run, tally) = (&self.runs[slot as usize], &mut tallies[slot as usize]);
            *tally = tally.wrapping_sub(counted);
            passes.push(Pass { run, lengths: &run.lengths[..instructions], times });
        }
        passes.extend(self.runs.iter().zip(tallies).map(|(run, times)| Pass { run, lengths: &run.lengths, times }));
        passes.retain(|pass| pass.times != 0 && !pass.lengths.is_empty());
        passes
    }
}
