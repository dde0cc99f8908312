//! Which parts of a frame can be reached other than by the function's own accesses at known places.

use std::ops::Range;

use super::Function;
use super::pointers::Cause;
use super::value::Targets;
use crate::compile::variables::Variable;

/// GCC lets objects of this size share their place with others, even when it does not optimize.
const SHARED_FROM: u32 = 32;

/// Why a part of the frame stays in memory.
#[derive(Clone, Copy)]
pub struct Pin {
    pub cause: Cause,
    /// Whether its own address is the cause, and not another in the frame.
    pub is_own: bool,
}

impl Pin {
    /// How well it explains.
    fn rank(self) -> (bool, bool) {
        (self.is_own, self.cause != Cause::Indexed)
    }

    fn put(self, place: &mut Option<Self>) {
        if place.is_none_or(|known| known.rank() < self.rank()) {
            *place = Some(self);
        }
    }
}

pub fn overlap(a: &Range<i64>, b: &Range<i64>) -> bool {
    a.start < b.end && b.start < a.end
}

#[derive(Clone)]
pub struct Frame<'a> {
    pub variables: &'a [Variable],
    pub keeps_bounds: bool,
    /// Whether a pointer may be followed through a variable.
    pub follows_variables: bool,
    /// The saved registers and the return address.
    pub saved: Vec<Range<i64>>,
    /// By variable.
    pub pins: Vec<Option<Pin>>,
    /// For what is not part of any variable.
    pub unnamed: Option<Pin>,
}

impl<'a> Frame<'a> {
    pub fn new(function: &Function<'a>) -> Self {
        let (variables, keeps_bounds) =
            function.description.map_or((&[][..], false), |it| (&it.variables[..], it.keeps_bounds));
        let mut saved: Vec<_> = function.rows.iter().flat_map(|row| &row.saved).map(|it| it.1..it.1 + 8).collect();
        saved.sort_by_key(|place| place.start);
        saved.dedup();
        let pins = vec![None; variables.len()];
        Self { variables, keeps_bounds, follows_variables: keeps_bounds, saved, pins, unnamed: None }
    }

    /// Pins all that a pointer to `targets` may lead to.
    pub fn expose(&mut self, targets: Targets, cause: Cause) {
        let named = targets.frame.low..targets.frame.high.saturating_add(1);
        // The address of the frame itself, as `__builtin_frame_address` gives it, belongs to no one variable.
        let is_of_frame = !targets.is_indexed && self.saved.iter().any(|saved| saved.contains(&named.start));
        for (Variable { place, shape, .. }, pin) in self.variables.iter().zip(&mut self.pins) {
            // Part of the offset of an indexed address may be hidden in the index.
            let may_be_meant = !shape.is_scalar && targets.is_indexed || shape.size >= SHARED_FROM;
            if overlap(place, &named) || may_be_meant || is_of_frame || !self.keeps_bounds {
                Pin { cause, is_own: overlap(place, &named) }.put(pin);
            }
        }
        Pin { cause, is_own: false }.put(&mut self.unnamed);
    }

    /// The variables that have some of the bytes in `place`, each with its pin.
    pub fn overlapping(&self, place: &Range<i64>) -> impl Iterator<Item = (&'a Variable, Option<Pin>)> {
        self.variables.iter().zip(self.pins.iter().copied()).filter(|(variable, _)| overlap(&variable.place, place))
    }

    /// Whether `place` is within a variable whose bounds can be relied on. Any other may be an argument of a call.
    pub fn is_named(&self, place: &Range<i64>) -> bool {
        let holds = |variable: &Variable| variable.place.start <= place.start && place.end <= variable.place.end;
        self.keeps_bounds && self.variables.iter().any(holds)
    }

    pub fn is_pinned(&self, place: &Range<i64>) -> bool {
        self.overlapping(place).any(|(_, pin)| pin.is_some()) || self.unnamed.is_some() && !self.is_named(place)
    }

    /// Whether nothing but the function's own accesses to `place` can see a pointer that is kept there.
    pub fn is_private(&self, place: &Range<i64>) -> bool {
        self.follows_variables && self.is_named(place) && !self.is_pinned(place)
    }
}
