//! The host's side of the window: its mappings, their protections, and the table of pages.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

use rangemap::RangeSet;

use super::{Memory, PAGE, Protection};
use crate::machine::{AccessKind, Error};

/// Whether `address` is in the first of `ranges` that ends after it, and where that answer ends.
fn edge(address: u64, mut ranges: impl Iterator<Item = Range<u64>>) -> (bool, u64) {
    match ranges.next() {
        Some(range) if range.start <= address => (true, range.end),
        next => (false, next.map_or(u64::MAX, |range| range.start)),
    }
}

impl Memory {
    /// The part of `range` that is in the window. It may be empty.
    pub(super) fn windowed(&self, range: &Range<u64>) -> Range<u64> {
        let Range { start, end } = self.sandbox.range();
        range.start.clamp(start, end)..range.end.clamp(start, end)
    }

    /// Whether `page` lives in the window, rather than in a frame.
    pub(super) fn is_in_window(&self, page: u64) -> bool {
        self.sandbox.range().contains(&page) && !self.frames.contains_key(&page)
    }

    /// What the host must let translated code do at `address`, and how far below `limit` that goes on.
    pub(super) fn host_protection(&self, address: u64, limit: u64) -> (Protection, u64) {
        let Some((region, guest)) = self.regions.within(address..limit).next() else {
            return (Protection::NONE, limit);
        };
        if region.start > address {
            return (Protection::NONE, region.start);
        }
        let (rest, page) = (address..region.end, |&page: &u64| page..page + PAGE);
        let in_set = |set: &RangeSet<u64>| edge(address, set.overlapping(&rest).cloned());
        let answers @ [(is_watched, _), (is_elsewhere, _), (is_changed, _), (is_code, _)] = [
            in_set(&self.watched),
            edge(address, self.frames.range(rest.clone()).map(|entry| page(entry.0))),
            in_set(&self.changed),
            edge(address, self.code.live_pages(rest.clone()).map(|start| page(&start))),
        ];
        let is_shared_code = self.code.is_shared && guest.allows(AccessKind::Execute);
        let protection = match () {
            () if is_watched || is_elsewhere || guest == Protection::NONE => Protection::NONE,
            () if guest.allows(AccessKind::Write) && is_changed && !is_code && !is_shared_code => {
                Protection::READ_WRITE
            }
            () => Protection::READ,
        };
        (protection, answers.iter().fold(region.end, |end, answer| end.min(answer.1)))
    }

    fn runs(&self, range: &Range<u64>) -> impl Iterator<Item = (Range<u64>, Protection)> {
        let Range { mut start, end } = self.windowed(range);
        std::iter::from_fn(move || {
            let (protection, mut stop) = (start < end).then(|| self.host_protection(start, end))?;
            while let Some((_, further)) =
                (stop < end).then(|| self.host_protection(stop, end)).filter(|next| next.0 == protection)
            {
                stop = further;
            }
            Some((std::mem::replace(&mut start, stop)..stop, protection))
        })
    }

    /// After a refusal the host's protections are unknown, so nothing may touch the window again.
    fn checked(&mut self, failed: bool) -> Result<(), Error> {
        if !failed {
            return Ok(());
        }
        let error = io::Error::last_os_error();
        self.is_broken = true;
        self.empty_table();
        Err(Error::Host(error))
    }

    fn set_host_protection(&mut self, range: Range<u64>, protection: Protection) -> Result<(), Error> {
        // SAFETY: the range is in the window, to which no reference is held.
        let result = unsafe {
            libc::mprotect(self.sandbox.host(range.start).cast(), (range.end - range.start) as usize, protection.bits())
        };
        self.checked(result != 0)
    }

    /// Brings the host's protections of `range` up to date. The caller empties the table if it has taken any away.
    pub(super) fn apply(&mut self, range: Range<u64>) -> Result<(), Error> {
        let runs: smallvec::SmallVec<[_; 8]> = self.runs(&range).collect();
        runs.into_iter().try_for_each(|(run, protection)| self.set_host_protection(run, protection))
    }

    /// Calls `body` while the host can make accesses of `kind` to the window's part of `range`.
    pub(super) fn while_open<R>(
        &mut self,
        range: Range<u64>,
        kind: AccessKind,
        body: impl FnOnce(&mut Self) -> R,
    ) -> Result<R, Error> {
        if self.runs(&range).all(|(_, protection)| protection.allows(kind)) {
            return Ok(body(self));
        }
        self.set_host_protection(self.windowed(&range), Protection::READ_WRITE)?;
        let result = body(self);
        self.apply(range).map(|()| result)
    }

    /// Replaces the window's part of `range` with inaccessible pages: zeros, or those at the same offsets in `file`.
    pub(super) fn replace(&mut self, range: &Range<u64>, file: Option<&File>) -> Result<(), Error> {
        let Range { start, end } = self.windowed(range);
        if start == end {
            return Ok(());
        }
        let (kind, descriptor, offset) =
            file.map_or((libc::MAP_ANONYMOUS, -1, 0), |file| (0, file.as_raw_fd(), start as i64));
        let flags = libc::MAP_PRIVATE | libc::MAP_FIXED | libc::MAP_NORESERVE | kind;
        // SAFETY: the range is in the window, to which no reference is held.
        let result = unsafe {
            libc::mmap(
                self.sandbox.host(start).cast(),
                (end - start) as usize,
                libc::PROT_NONE,
                flags,
                descriptor,
                offset,
            )
        };
        self.checked(result == libc::MAP_FAILED)
    }

    /// Lets translated code, and the machine's own short cuts, find the page of `address` at `host`.
    pub(super) fn enter_in_table(&mut self, address: u64, writes: bool, host: *mut u8) {
        // SAFETY: the machine is borrowed, and whatever takes a page or its protection away empties the table.
        if unsafe { self.sandbox.enter(address, writes, host) } {
            self.in_table.push((address, writes));
        }
    }

    pub(super) fn empty_table(&mut self) {
        // SAFETY: the machine is borrowed.
        self.in_table.drain(..).for_each(|(address, writes)| unsafe { self.sandbox.remove(address, writes) });
    }
}
