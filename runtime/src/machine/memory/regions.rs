//! Which guest addresses are mapped, and what the guest may do there.

use std::fmt;
use std::ops::{BitOr, Range};

use rangemap::RangeMap;

use crate::machine::{AccessKind, Error};

/// The most stretches of memory with different protections, as each is a mapping of the host's.
const MAX_REGIONS: usize = 4096;

/// What a guest may do with a page. As on its processor, a page that it can write or execute it can also read.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Protection(u8);

impl Protection {
    /// No access.
    pub const NONE: Self = Self(0);
    /// Loads.
    pub const READ: Self = Self(libc::PROT_READ as u8);
    /// Loads and stores.
    pub const READ_WRITE: Self = Self(Self::READ.0 | libc::PROT_WRITE as u8);
    /// Loads and instructions.
    pub const READ_EXECUTE: Self = Self(Self::READ.0 | libc::PROT_EXEC as u8);
    /// Every access.
    pub const ALL: Self = Self(Self::READ_WRITE.0 | Self::READ_EXECUTE.0);

    /// From `PROT_` bits.
    pub(crate) fn from_bits(bits: i32) -> Self {
        match bits as u8 & Self::ALL.0 {
            0 => Self::NONE,
            bits => Self(bits | Self::READ.0),
        }
    }

    pub(super) fn bits(self) -> i32 {
        self.0.into()
    }

    /// Whether a guest may make this kind of access.
    pub fn allows(self, kind: AccessKind) -> bool {
        let needed = match kind {
            AccessKind::Read => Self::READ,
            AccessKind::Write => Self::READ_WRITE,
            AccessKind::Execute => Self::READ_EXECUTE,
        };
        self | needed == self
    }
}

impl BitOr for Protection {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Debug for Protection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letters = [(AccessKind::Read, 'r'), (AccessKind::Write, 'w'), (AccessKind::Execute, 'x')];
        letters.iter().try_for_each(|&(kind, letter)| write!(out, "{}", if self.allows(kind) { letter } else { '-' }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Region {
    protection: Protection,
    /// Whether it may hold data. Addresses that were only ever reserved cost nothing.
    is_charged: bool,
}

/// A guest's mappings.
#[derive(Clone, Default)]
pub(in crate::machine) struct Regions {
    map: RangeMap<u64, Region>,
    /// The bytes that count toward the memory limit.
    pub charged: u64,
}

/// The part of `a` that is in `b`, which it overlaps.
pub(super) fn common(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

impl Regions {
    pub fn get(&self, address: u64) -> Option<Protection> {
        self.map.get(&address).map(|region| region.protection)
    }

    /// The mapped parts of `range`, in order.
    pub fn within(&self, range: Range<u64>) -> impl DoubleEndedIterator<Item = (Range<u64>, Protection)> {
        self.map.overlapping(range.clone()).map(move |(part, region)| (common(part, &range), region.protection))
    }

    /// The first byte of `range` that is not mapped, or that refuses `kind`.
    pub fn refusal(&self, range: Range<u64>, kind: Option<AccessKind>) -> Option<u64> {
        let mut next = range.start;
        for (part, protection) in self.within(range.clone()) {
            if part.start != next || kind.is_some_and(|kind| !protection.allows(kind)) {
                break;
            }
            next = part.end;
        }
        (next < range.end).then_some(next)
    }

    pub fn has_code(&self, range: Range<u64>) -> bool {
        self.within(range).any(|(_, protection)| protection.allows(AccessKind::Execute))
    }

    /// The highest `size` bytes of `bounds` that are free.
    pub fn find_free(&self, bounds: Range<u64>, size: u64) -> Option<u64> {
        let mut end = bounds.end;
        for (part, _) in self.within(bounds.clone()).rev() {
            if end - part.end >= size {
                break;
            }
            end = part.start;
        }
        end.checked_sub(size).filter(|&start| start >= bounds.start)
    }

    fn charged_within(&self, range: &Range<u64>) -> u64 {
        let parts = self.map.overlapping(range).filter(|(_, region)| region.is_charged);
        parts.map(|(part, _)| common(part, range)).map(|part| part.end - part.start).sum()
    }

    /// Gives `range` this protection, whether or not it was mapped, unless more than `limit` bytes would be charged.
    pub fn set(&mut self, range: Range<u64>, protection: Protection, limit: u64) -> Result<(), Error> {
        let is_charged = protection != Protection::NONE;
        let added = if is_charged { range.end - range.start - self.charged_within(&range) } else { 0 };
        if added > limit.saturating_sub(self.charged) {
            return Err(Error::MemoryLimit);
        }
        self.check_room(&range)?;
        let kept = self.map.overlapping(&range).filter(|(_, region)| region.is_charged && !is_charged);
        let kept: Vec<_> = kept.map(|(part, _)| common(part, &range)).collect();
        self.map.insert(range, Region { protection, is_charged });
        kept.into_iter().for_each(|part| self.map.insert(part, Region { protection, is_charged: true }));
        self.charged += added;
        Ok(())
    }

    pub fn remove(&mut self, range: Range<u64>) -> Result<(), Error> {
        self.check_room(&range)?;
        self.charged -= self.charged_within(&range);
        self.map.remove(range);
        Ok(())
    }

    /// A change that replaces a whole region is always allowed, so a guest at the limit can get below it.
    fn check_room(&self, range: &Range<u64>) -> Result<(), Error> {
        let replaces_one = || self.map.overlapping(range).any(|(part, _)| common(part, range) == *part);
        if self.map.len() < MAX_REGIONS || replaces_one() { Ok(()) } else { Err(Error::TooManyMappings(MAX_REGIONS)) }
    }

    /// Stretches that together hold every address at which `other` differs.
    pub fn differences(&self, other: &Self) -> Vec<Range<u64>> {
        let mut found = Vec::new();
        for (one, other) in [(self, other), (other, self)] {
            for (range, region) in one.map.iter() {
                found.extend(other.map.gaps(range));
                let differing = other.map.overlapping(range).filter(|(_, theirs)| *theirs != region);
                found.extend(differing.map(|(part, _)| common(part, range)).filter(|_| std::ptr::eq(one, self)));
            }
        }
        found
    }
}
