//! One image in this process: which of its pages have run, what they held, and what is still to be saved.

use std::collections::BTreeMap;

use twox_hash::{XxHash3_64, XxHash3_128};

use super::file::{Heading, Place, Record, SourcePage, Update, place_of};
use super::{Context, Image, Stored};
use crate::address::PAGE_SIZE;
use crate::cache::Bundler;
use crate::{GuestAddress, GuestCode};

/// What this process knows of a page of an image.
#[derive(Clone, Copy, Default)]
pub(super) struct Page {
    /// That of its bytes, from when they were first used.
    pub hash: Option<u128>,
    /// Its record's checksum, from when it first ran.
    pub seen: Option<u64>,
    /// The size of what it has gained since.
    pub unsaved: u32,
}

/// An image and its file.
pub(super) struct Shelf {
    pub image: Image,
    pub name: u128,
    pub file: Option<Box<dyn Stored>>,
    pub pages: BTreeMap<u32, Page>,
}

/// The hash of a page, if its code can change only by announcement.
pub(super) fn hash_page(memory: &mut dyn GuestCode, page: GuestAddress) -> Option<u128> {
    let mut bytes = [0; PAGE_SIZE as usize];
    let fetched = memory.fetch(page, &mut bytes);
    (fetched.length == bytes.len() && !fetched.volatile).then(|| XxHash3_128::oneshot(&bytes))
}

impl Shelf {
    pub fn number_of(&self, address: GuestAddress) -> u32 {
        ((address - self.image.range.start) / PAGE_SIZE) as u32
    }

    fn address_of(&self, page: u32) -> GuestAddress {
        self.image.range.start + u64::from(page) * PAGE_SIZE
    }

    pub fn hash_of(&mut self, page: u32, memory: &mut dyn GuestCode) -> Option<u128> {
        let address = self.address_of(page);
        let hash = &mut self.pages.entry(page).or_default().hash;
        *hash = hash.or_else(|| hash_page(memory, address));
        *hash
    }

    /// Gives the bundle in the record of `page`, if that is whole and is for the bytes that are there now.
    pub fn read<'a>(
        &mut self,
        page: u32,
        buffer: &'a mut Vec<u32>,
        memory: &mut dyn GuestCode,
    ) -> Option<&'a mut [u8]> {
        let place = self.file.as_deref().map_or(Place::default(), |file| place_of(file, page));
        self.pages.entry(page).or_default().seen = Some(place.checksum);
        let size = Some(place.size as usize).filter(|&size| size >= size_of::<Heading>())?;
        buffer.resize(buffer.len().max(size.div_ceil(4)), 0);
        let record = &mut bytemuck::cast_slice_mut(buffer)[..size];
        if !self.file.as_ref()?.read(place.offset.into(), record) || XxHash3_64::oneshot(record) != place.checksum {
            return None;
        }
        let (heading, rest) = record.split_at_mut(size_of::<Heading>());
        let heading: Heading = *bytemuck::from_bytes(heading);
        if heading != (Heading { name: self.name.to_le_bytes(), page, ..heading }) {
            return None;
        }
        let (sources, bundle) = rest.split_at_mut(heading.sources as usize * size_of::<SourcePage>());
        let is_same = |it: &SourcePage| self.hash_of(it.page, memory) == Some(u128::from_le_bytes(it.hash));
        bytemuck::cast_slice(sources).iter().all(is_same).then_some(bundle)
    }

    /// Whether to write the file again. That takes time in proportion to its size, so a small gain is saved only now and
    /// then: on average each run spends about as long on writing as it did on translating.
    pub fn is_worth_saving(&self) -> bool {
        const SAVING_PER_TRANSLATING: u64 = 24;
        const COST_OF_TRANSLATING_AT_ALL: u64 = 8 << 10;
        const COST_OF_ANY_FILE: u64 = 128 << 10;
        let unsaved: u64 = self.pages.values().map(|page| u64::from(page.unsaved)).sum();
        if unsaved == 0 {
            return false;
        }
        let Some(file) = &self.file else { return true };
        // Containers repeat process ids, and address randomization can be off.
        let seed = u64::from(std::process::id()) ^ self.image.range.start.0 ^ std::ptr::from_ref(self).addr() as u64;
        let luck = XxHash3_64::oneshot_with_seed(seed, &self.name.to_le_bytes());
        let gain = SAVING_PER_TRANSLATING * (unsaved + COST_OF_TRANSLATING_AT_ALL);
        luck % (file.size() + COST_OF_ANY_FILE) < gain
    }

    /// Makes records of the pages that have gained blocks.
    pub fn update(&self, context: &mut Context<'_>) -> Update {
        // Another process may have overwritten the image's own file meanwhile.
        let mut unchanged = BTreeMap::new();
        let mut source = |address| {
            let page = self.number_of(address);
            let hash = self.pages.get(&page)?.hash?;
            let is_same = unchanged.entry(page).or_insert_with(|| hash_page(context.memory, address) == Some(hash));
            is_same.then_some(SourcePage { page, hash: hash.to_le_bytes() })
        };
        let mut bundler = Bundler::default();
        let records = self.pages.iter().filter(|(_, page)| page.unsaved != 0).filter_map(|(&page, state)| {
            bundler.gather(context.cache, self.address_of(page));
            let sources: Vec<_> = bundler.pages.iter().map(|&address| source(address)).collect::<Option<_>>()?;
            let heading = Heading { name: self.name.to_le_bytes(), page, sources: sources.len() as u32 };
            let mut bytes = [bytemuck::bytes_of(&heading), bytemuck::cast_slice(&sources)].concat();
            bundler.write(&mut bytes);
            Some((page, Record { bytes, seen: state.seen? }))
        });
        Update { name: self.name, pages: self.image.pages(), records: records.collect() }
    }
}
