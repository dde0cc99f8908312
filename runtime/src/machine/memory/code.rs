//! Knows which bytes of guest memory have been translated, so that a change to any of them is noticed.

use std::collections::BTreeMap;
use std::ops::Range;

use super::pages::Page;
use super::{PAGE, pieces};

/// One bit for each byte of a page.
type Bits = [u64; PAGE as usize / 64];

#[derive(Default)]
struct CodePage {
    lifted: Option<Box<Bits>>,
    /// How often a guest's store has found it protected.
    stores: u32,
}

/// The record of one machine's code.
#[derive(Default)]
pub(in crate::machine) struct CodeMap {
    /// Whether the translations are the program's, which are right while no executable page has changed.
    pub is_shared: bool,
    pages: BTreeMap<u64, CodePage>,
    /// The pages whose translations are still to be dropped.
    pub stale: Vec<u64>,
}

fn has(bits: &Bits, byte: usize) -> bool {
    bits[byte / 64] >> (byte % 64) & 1 != 0
}

impl CodeMap {
    pub fn shared() -> Self {
        Self { is_shared: true, ..Self::default() }
    }

    fn lifted(&self, page: u64) -> Option<&Bits> {
        self.pages.get(&page)?.lifted.as_deref()
    }

    pub fn is_live(&self, page: u64) -> bool {
        self.lifted(page).is_some()
    }

    /// The pages of `range` that have translations.
    pub fn live_pages(&self, range: Range<u64>) -> impl Iterator<Item = u64> {
        self.pages.range(range).filter(|(_, page)| page.lifted.is_some()).map(|(&start, _)| start)
    }

    /// Notes that `bytes` were translated, and gives the pages that had no translation before.
    pub fn mark(&mut self, bytes: Range<u64>) -> impl Iterator<Item = u64> {
        pieces(bytes.start, (bytes.end - bytes.start) as usize).filter_map(|(page, within, _)| {
            let lifted = &mut self.pages.entry(page).or_default().lifted;
            let is_new = lifted.is_none();
            let bits = lifted.get_or_insert_with(|| Box::new([0; _]));
            within.for_each(|byte| bits[byte / 64] |= 1 << (byte % 64));
            is_new.then_some(page)
        })
    }

    /// Whether any of these bytes of `page` was translated.
    pub fn covers(&self, page: u64, mut within: Range<usize>) -> bool {
        self.lifted(page).is_some_and(|bits| within.any(|byte| has(bits, byte)))
    }

    /// Whether a translated byte of `page` is not the same in both.
    pub fn tells_apart(&self, page: u64, old: &Page, new: &Page) -> bool {
        self.lifted(page).is_some_and(|bits| (0..old.len()).any(|byte| has(bits, byte) && old[byte] != new[byte]))
    }

    /// Counts a store to `page`, and gives the count.
    pub fn count_store(&mut self, page: u64) -> u32 {
        let stores = &mut self.pages.entry(page).or_default().stores;
        *stores += 1;
        *stores
    }

    /// Gives up the translations of `page`.
    pub fn spoil(&mut self, page: u64) {
        self.stale.extend(self.pages.get_mut(&page).and_then(|page| page.lifted.take()).map(|_| page));
    }

    /// Gives up the translations of `range`, and all that is known of it.
    pub fn forget(&mut self, range: Range<u64>) {
        let forgotten = self.pages.extract_if(range, |_, _| true);
        self.stale.extend(forgotten.filter(|(_, page)| page.lifted.is_some()).map(|(start, _)| start));
    }
}
