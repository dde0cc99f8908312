//! The contents of guest memory at one moment. Copies share what they have in common.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rangemap::RangeSet;

use super::PAGE;

/// The bytes of one page.
pub(in crate::machine) type Page = [u8; PAGE as usize];
pub(super) static ZEROS: Page = [0; _];

const CHUNK_PAGES: usize = 64;
const CHUNK: u64 = CHUNK_PAGES as u64 * PAGE;
type Chunk = [Option<Arc<Page>>; CHUNK_PAGES];

/// Every page that is not all zeros, by address.
#[derive(Clone, Default)]
pub(in crate::machine) struct Pages(BTreeMap<u64, Arc<Chunk>>);

fn split(address: u64) -> (u64, usize) {
    (address - address % CHUNK, (address % CHUNK / PAGE) as usize)
}

impl Pages {
    fn stored(&self, address: u64) -> Option<&Arc<Page>> {
        let (chunk, index) = split(address);
        self.0.get(&chunk)?[index].as_ref()
    }

    /// The page that holds `address`.
    pub fn get(&self, address: u64) -> &Page {
        self.stored(address).map_or(&ZEROS, |page| page)
    }

    pub fn set(&mut self, address: u64, bytes: &Page) {
        if self.get(address) == bytes {
            return;
        }
        let (start, index) = split(address);
        let chunk = Arc::make_mut(self.0.entry(start).or_insert_with(|| Arc::new([const { None }; _])));
        chunk[index] = (*bytes != ZEROS).then(|| Arc::new(*bytes));
        if chunk.iter().all(Option::is_none) {
            self.0.remove(&start);
        }
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        for (page, within, among) in super::pieces(address, bytes.len()) {
            let mut contents = *self.get(page);
            contents[within].copy_from_slice(&bytes[among]);
            self.set(page, &contents);
        }
    }

    /// The pages of `range` that are not all zeros.
    pub fn resident(&self, range: Range<u64>) -> RangeSet<u64> {
        let chunks = self.0.range(split(range.start).0..range.end);
        let pages = chunks.flat_map(|(&start, chunk)| {
            (0..CHUNK_PAGES).filter(|&index| chunk[index].is_some()).map(move |index| start + index as u64 * PAGE)
        });
        pages.filter(|page| range.contains(page)).map(|page| page..page + PAGE).collect()
    }

    /// The pages that may differ in `other`.
    pub fn differences(&self, other: &Self) -> RangeSet<u64> {
        let is_shared = |start| self.0.get(start).zip(other.0.get(start)).is_some_and(|(a, b)| Arc::ptr_eq(a, b));
        let chunks = self.0.keys().chain(other.0.keys()).filter(|start| !is_shared(start));
        let pages = chunks.flat_map(|&start| (0..CHUNK_PAGES as u64).map(move |index| start + index * PAGE));
        let differs = |&page: &u64| self.stored(page).map(Arc::as_ptr) != other.stored(page).map(Arc::as_ptr);
        pages.filter(differs).map(|page| page..page + PAGE).collect()
    }
}
