//! A file of translations: an index with a [`Place`] for each page of the image, and then a record for each page that has
//! blocks. A record is a [`Heading`], the pages that its blocks were made from, and their bundle.

use std::collections::BTreeMap;

use bytemuck::{Pod, Zeroable};
use twox_hash::XxHash3_64;

use super::Stored;

/// No file grows beyond this. Pages that do not fit are left out.
const MAX_FILE_SIZE: usize = 96 << 20;
/// An index must leave room for records.
pub(super) const MAX_PAGES: usize = 1 << 20;

/// A page's record in a file. All is zero if it has none.
#[derive(Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Place {
    pub offset: u32,
    pub size: u32,
    pub checksum: u64,
}

/// The start of a record. Its sources follow, and then its bundle.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Heading {
    pub name: [u8; 16],
    pub page: u32,
    pub sources: u32,
}

/// A page of the image, as it was when blocks were made from it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct SourcePage {
    pub page: u32,
    pub hash: [u8; 16],
}

pub(super) fn place_of(file: &dyn Stored, page: u32) -> Place {
    let mut place = Place::default();
    let is_read = file.read(u64::from(page) * size_of::<Place>() as u64, bytemuck::bytes_of_mut(&mut place));
    if is_read && u64::from(place.offset) + u64::from(place.size) <= file.size() { place } else { Place::default() }
}

/// A record to be written, and the checksum of the one that it builds on.
pub(super) struct Record {
    pub bytes: Vec<u8>,
    pub seen: u64,
}

/// The new records of one file, by page.
pub(super) struct Update {
    pub name: u128,
    pub pages: usize,
    pub records: BTreeMap<u32, Record>,
}

impl Update {
    /// The pieces of a file with these records and the rest of `latest`, unless that would gain nothing. Where another
    /// process has saved a page meanwhile, the larger record stays.
    pub fn merge(mut self, latest: Option<&dyn Stored>) -> Option<Vec<Vec<u8>>> {
        let old = |page| latest.map_or(Place::default(), |file| place_of(file, page));
        self.records.retain(|&page, new| old(page).checksum == new.seen || new.bytes.len() > old(page).size as usize);
        if self.records.is_empty() {
            return None;
        }
        let (mut index, mut pieces) = (vec![Place::default(); self.pages], vec![Vec::new()]);
        let mut end = size_of_val(&index[..]);
        for (page, place) in (0..).zip(&mut index) {
            let (checksum, bytes) = match (self.records.remove(&page), old(page)) {
                (Some(Record { bytes, .. }), _) => (XxHash3_64::oneshot(&bytes), bytes),
                (None, Place { size: 0, .. }) => continue,
                // A damaged index could claim the whole file for every page.
                (None, Place { size, .. }) if end + size as usize > MAX_FILE_SIZE => continue,
                (None, Place { offset, size, checksum }) => {
                    let mut bytes = vec![0; size as usize];
                    (checksum, latest?.read(offset.into(), &mut bytes).then_some(bytes)?)
                }
            };
            if end + bytes.len() <= MAX_FILE_SIZE {
                *place = Place { offset: end as u32, size: bytes.len() as u32, checksum };
                end += bytes.len();
                pieces.push(bytes);
            }
        }
        pieces[0] = bytemuck::cast_slice(&index).into();
        Some(pieces)
    }
}
