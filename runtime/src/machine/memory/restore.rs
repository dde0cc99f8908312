//! Saving and restoring memory, at a cost that follows the pages that have changed.
//!
//! A restored page stays writable and counts as changed, since a guest that runs again mostly stores to the same pages,
//! and comparing one costs far less than a fault. The set is emptied once the comparisons that found nothing have cost
//! as much as those faults would.

use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeSet;

use super::pages::ZEROS;
use super::{Contents, Memory, PAGE, Pages, each_page};
use crate::machine::{AccessKind, Error};

/// About how many comparisons of a page take as long as a first store to one.
const COMPARISONS_PER_FAULT: u64 = 64;
/// With more changed pages than this, those that go back to zeros are given to the host.
const MANY_PAGES: u64 = 4096;

impl Memory {
    /// How many pages may differ from the last snapshot.
    pub fn changed_pages(&self) -> u64 {
        self.changed.iter().map(|range| (range.end - range.start) / PAGE).sum()
    }

    pub fn save(&mut self) -> Result<Contents, Error> {
        if !self.changed.is_empty() {
            let (mut pages, regions) = (Pages::clone(&self.base), self.regions.clone());
            for range in self.changed.clone() {
                // What is not mapped holds zeros.
                let mapped: RangeSet<u64> = regions.within(range.clone()).map(|(part, _)| part).collect();
                mapped.gaps(&range).flat_map(each_page).for_each(|page| pages.set(page, &ZEROS));
                for part in mapped {
                    let copy = |this: &mut Self| {
                        // SAFETY: the pages are open.
                        each_page(part.clone()).for_each(|page| pages.set(page, unsafe { &*this.place(page) }))
                    };
                    self.while_open(part.clone(), AccessKind::Read, copy)?;
                }
            }
            self.base = Arc::new(pages);
            self.close()?;
        }
        Ok(Contents { regions: self.regions.clone(), pages: self.base.clone() })
    }

    /// Counts every page as unchanged.
    fn close(&mut self) -> Result<(), Error> {
        (self.first_stores, self.waste) = (0, 0);
        self.empty_table();
        std::mem::take(&mut self.changed).into_iter().try_for_each(|range| self.apply(range))
    }

    pub fn restore(&mut self, contents: &Contents) -> Result<(), Error> {
        if !Arc::ptr_eq(&self.base, &contents.pages) {
            for range in self.base.differences(&contents.pages) {
                self.check_sharing(range.clone())?;
                // A far page that counts as changed and has no frame holds zeros.
                each_page(range.clone()).for_each(|page| _ = self.place(page));
                self.changed.insert(range.clone());
                self.apply(range)?;
            }
            self.base = contents.pages.clone();
        }
        let (total, mut rewritten) = (self.changed_pages(), 0);
        if total <= MANY_PAGES {
            for range in self.changed.iter().cloned().collect::<smallvec::SmallVec<[_; 16]>>() {
                rewritten += self.rewrite(range)?;
            }
            self.waste += total - rewritten;
        }
        if total > MANY_PAGES || self.waste > COMPARISONS_PER_FAULT * (rewritten + 8) {
            for range in self.changed.clone() {
                let resident = self.base.resident(range.clone());
                for zeros in resident.gaps(&range) {
                    self.clear(zeros)?;
                }
                resident.into_iter().try_for_each(|run| self.rewrite(run).map(drop))?;
            }
            self.close()?;
        }
        if !Arc::ptr_eq(&self.regions, &contents.regions) {
            self.change_regions(contents.regions.clone(), &self.regions.differences(&contents.regions))?;
        }
        Ok(())
    }

    /// Gives the pages of `range` the contents that they have in the base, and counts those that differed.
    fn rewrite(&mut self, range: Range<u64>) -> Result<u64, Error> {
        let stale_before = self.code.stale.len();
        let rewritten = self.while_open(range.clone(), AccessKind::Write, |this| {
            let mut rewritten = 0;
            for page in each_page(range.clone()) {
                // SAFETY: the page is open.
                let (now, then) = (unsafe { &mut *this.place(page) }, this.base.get(page));
                if now != then {
                    if this.code.tells_apart(page, now, then) {
                        this.code.spoil(page);
                    }
                    *now = *then;
                    rewritten += 1;
                }
            }
            rewritten
        })?;
        if self.code.stale.len() > stale_before {
            self.apply(range)?;
        }
        Ok(rewritten)
    }
}
