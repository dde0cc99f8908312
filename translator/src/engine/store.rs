//! Keeps translations from one run to the next, in files that the owner looks after.
//!
//! A file is for one [`Image`] under one configuration. It starts with an index that has a [`Place`] for each page of the
//! image, and goes on with a record for each page that has blocks. A record is taken in when its page first runs. It has
//! a checksum, and the hash of each guest page that its blocks were made from, so a file that is damaged, out of date or
//! misnamed only costs time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use bytemuck::{Pod, Zeroable};
use twox_hash::{XxHash3_64, XxHash3_128};

use super::{Config, Engine, EngineKind, GuestCode};
use crate::GuestAddress;
use crate::address::PAGE_SIZE;
use crate::bytecode::Placement;
use crate::cache::{Bundler, Cache};

/// Code that is likely to be the same in another run, as a library's executable segment is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// Its whole pages.
    pub range: Range<GuestAddress>,
    /// Whether it will be at the same address too.
    pub is_fixed: bool,
}

impl Image {
    pub(crate) fn placement(&self) -> Placement {
        if self.is_fixed { Placement::Fixed } else { Placement::of(&self.range) }
    }

    fn pages(&self) -> usize {
        ((self.range.end - self.range.start) / PAGE_SIZE) as usize
    }
}

/// Where translations are kept. `is_alone` says that the guest has no other thread.
pub trait Store: Send {
    /// The file of this name, if there is one that the user can trust.
    fn open(&mut self, name: u128, is_alone: bool) -> Option<Box<dyn Stored>>;

    /// Puts a whole new file in the place of any that has this name, or else does nothing.
    fn replace(&mut self, name: u128, contents: &[u8], is_alone: bool);
}

/// A file of a [`Store`].
pub trait Stored: Send {
    /// Its size in bytes.
    fn size(&self) -> u64;

    /// Fills `buffer` from `offset` on, and says whether it could.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> bool;
}

/// No file grows beyond this. Pages that do not fit are left out.
const MAX_FILE_SIZE: usize = 96 << 20;
/// An index must leave room for records.
const MAX_PAGES: usize = 1 << 20;
/// A guest that maps libraries for ever gets no more files than this.
const MAX_OPENINGS: u32 = 2048;

/// A page's record in a file. All is zero if it has none.
#[derive(Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Place {
    offset: u32,
    size: u32,
    checksum: u64,
}

/// The start of a record. Its sources follow, and then its bundle.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Heading {
    name: [u8; 16],
    page: u32,
    sources: u32,
}

/// A page of the image, as it was when blocks were made from it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SourcePage {
    page: u32,
    hash: [u8; 16],
}

/// What this process knows of a page of an image.
#[derive(Clone, Copy, Default)]
struct Page {
    /// That of its bytes, from when they were first used.
    hash: Option<u128>,
    /// Its record's checksum, from when it first ran.
    seen: Option<u64>,
    /// The size of what it has gained since.
    unsaved: u32,
}

/// An image and its file.
struct Shelf {
    image: Image,
    name: u128,
    file: Option<Box<dyn Stored>>,
    pages: BTreeMap<u32, Page>,
}

/// A record to be written, and the checksum of the one that it builds on.
struct Record {
    bytes: Vec<u8>,
    seen: u64,
}

/// The new records of one file, by page.
struct Update {
    name: u128,
    pages: usize,
    records: BTreeMap<u32, Record>,
}

/// The rest of the translator, as far as shelves need it.
pub(super) struct Context<'a> {
    pub memory: &'a mut dyn GuestCode,
    pub cache: &'a mut Cache,
    pub engine: &'a dyn Engine,
    pub config: &'a Config,
    pub precise: bool,
    pub is_alone: bool,
}

pub(super) struct Shelves {
    store: Box<dyn Store>,
    /// Tells this build of the translator, on this kind of host, from every other.
    identity: Vec<u8>,
    /// By the start of the image.
    shelves: BTreeMap<GuestAddress, Shelf>,
    openings: u32,
    updates: Vec<Update>,
    /// Room for a record, which is aligned.
    buffer: Vec<u32>,
}

/// The hash of a page, if its code can change only by announcement.
fn hash_page(memory: &mut dyn GuestCode, page: GuestAddress) -> Option<u128> {
    let mut bytes = [0; PAGE_SIZE as usize];
    let fetched = memory.fetch(page, &mut bytes);
    (fetched.length == bytes.len() && !fetched.volatile).then(|| XxHash3_128::oneshot(&bytes))
}

fn place_of(file: &dyn Stored, page: u32) -> Place {
    let mut place = Place::default();
    let is_read = file.read(u64::from(page) * size_of::<Place>() as u64, bytemuck::bytes_of_mut(&mut place));
    if is_read && u64::from(place.offset) + u64::from(place.size) <= file.size() { place } else { Place::default() }
}

impl Shelf {
    fn number_of(&self, address: GuestAddress) -> u32 {
        ((address - self.image.range.start) / PAGE_SIZE) as u32
    }

    fn address_of(&self, page: u32) -> GuestAddress {
        self.image.range.start + u64::from(page) * PAGE_SIZE
    }

    fn hash_of(&mut self, page: u32, memory: &mut dyn GuestCode) -> Option<u128> {
        let address = self.address_of(page);
        let hash = &mut self.pages.entry(page).or_default().hash;
        *hash = hash.or_else(|| hash_page(memory, address));
        *hash
    }

    /// Gives the bundle in the record of `page`, if that is whole and is for the bytes that are there now.
    fn read<'a>(&mut self, page: u32, buffer: &'a mut Vec<u32>, memory: &mut dyn GuestCode) -> Option<&'a mut [u8]> {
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
    fn is_worth_saving(&self) -> bool {
        const SAVING_PER_TRANSLATING: u64 = 24;
        const COST_OF_TRANSLATING_AT_ALL: u64 = 8 << 10;
        const COST_OF_ANY_FILE: u64 = 128 << 10;
        let unsaved: u64 = self.pages.values().map(|page| u64::from(page.unsaved)).sum();
        let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().subsec_nanos();
        let luck = XxHash3_64::oneshot_with_seed(time.into(), &self.name.to_le_bytes());
        let gain = SAVING_PER_TRANSLATING * (unsaved + COST_OF_TRANSLATING_AT_ALL);
        unsaved != 0 && self.file.as_ref().is_none_or(|file| luck % (file.size() + COST_OF_ANY_FILE) < gain)
    }

    /// Makes records of the pages that have gained blocks.
    fn update(&self, context: &mut Context<'_>) -> Update {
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

impl Update {
    /// The contents of a file with these records and the rest of `latest`, unless that would gain nothing. Where another
    /// process has saved a page meanwhile, the larger record stays.
    fn merge(mut self, latest: Option<&dyn Stored>) -> Option<Vec<u8>> {
        let old = |page| latest.map_or(Place::default(), |file| place_of(file, page));
        self.records.retain(|&page, new| old(page).checksum == new.seen || new.bytes.len() > old(page).size as usize);
        if self.records.is_empty() {
            return None;
        }
        let added: usize = self.records.values().map(|record| record.bytes.len()).sum();
        let index_size = self.pages * size_of::<Place>();
        let old_size = latest.map_or(0, |file| file.size() as usize).max(index_size);
        let mut contents = Vec::with_capacity((old_size + added).min(MAX_FILE_SIZE));
        contents.resize(index_size, 0);
        for page in 0..self.pages {
            let (start, new) = (contents.len(), self.records.remove(&(page as u32)));
            let place = match &new {
                Some(Record { bytes, .. }) => {
                    Place { offset: 0, size: bytes.len() as u32, checksum: XxHash3_64::oneshot(bytes) }
                }
                None => old(page as u32),
            };
            if place.size == 0 || start + place.size as usize > MAX_FILE_SIZE {
                continue;
            }
            match new {
                Some(record) => contents.extend(record.bytes),
                None => {
                    contents.resize(start + place.size as usize, 0);
                    latest?.read(place.offset.into(), &mut contents[start..]).then_some(())?;
                }
            }
            let place = Place { offset: start as u32, ..place };
            contents[page * size_of::<Place>()..][..size_of::<Place>()].copy_from_slice(bytemuck::bytes_of(&place));
        }
        Some(contents)
    }
}

impl Shelves {
    pub fn new(store: Box<dyn Store>, build: &[u8]) -> Self {
        let identity = [build, bytemuck::cast_slice(&crate::host::x64::cpuid::identity())].concat();
        Self { store, identity, shelves: BTreeMap::new(), openings: 0, updates: Vec::new(), buffer: Vec::new() }
    }

    /// A name that stands for all that the translations of `image` depend on, but for the bytes of its later pages.
    fn name_of(&self, image: &Image, context: &mut Context<'_>) -> Option<u128> {
        const WITHIN_REACH: u64 = 3 << 29;
        let (Config { engine, guest, passes, .. }, start) = (context.config, image.range.start);
        let (placement, precise) = (image.placement(), context.precise && *engine != EngineKind::Mirror);
        // Code that is made far from its image would work near it too, and be slower than it need be.
        let is_near = start.0.abs_diff(context.cache.origin().0) < WITHIN_REACH;
        let address = if placement == Placement::Fixed { start.0 } else { start.0.ilog2().into() };
        let settings = format!("{engine:?} {guest:?} {passes:?} {placement:?} {precise} {is_near}");
        let (first_page, bounds) = (hash_page(context.memory, start)?, [address, image.pages() as u64]);
        let parts = [&self.identity, &first_page.to_le_bytes()[..], bytemuck::cast_slice(&bounds), settings.as_bytes()];
        Some(XxHash3_128::oneshot(&parts.concat()))
    }

    /// Takes in the blocks that were saved for the page of `pc`, if this is the first time that it runs.
    pub fn restore(&mut self, pc: GuestAddress, context: &mut Context<'_>) -> Option<()> {
        let image = context.memory.image_at(pc).filter(|image| image.pages() <= MAX_PAGES)?;
        let start = image.range.start;
        if self.shelves.get(&start).is_none_or(|shelf| shelf.image != image) {
            self.openings = Some(self.openings + 1).filter(|&count| count <= MAX_OPENINGS)?;
            let name = self.name_of(&image, context)?;
            let file = self.store.open(name, context.is_alone);
            self.shelves.insert(start, Shelf { image, name, file, pages: BTreeMap::new() });
        }
        let shelf = self.shelves.get_mut(&start)?;
        let page = shelf.number_of(pc);
        if shelf.pages.get(&page).is_some_and(|page| page.seen.is_some()) {
            return None;
        }
        let (bundle, engine) = (shelf.read(page, &mut self.buffer, context.memory)?, context.engine);
        context.cache.take_in(pc.page(), bundle, |block, cache| engine.adopt_block(block, cache))
    }

    /// Notes that the page of `pc` has gained `size` bytes of code, which was made from `pages` of `image`. Returns
    /// whether that can be saved.
    pub fn note(
        &mut self,
        image: &Image,
        (pc, size): (GuestAddress, u32),
        mut pages: impl Iterator<Item = GuestAddress>,
        memory: &mut dyn GuestCode,
    ) -> bool {
        let Some(shelf) = self.shelves.get_mut(&image.range.start).filter(|shelf| shelf.image == *image) else {
            return false;
        };
        let is_known = |page| image.range.contains(&page) && shelf.hash_of(shelf.number_of(page), memory).is_some();
        let is_portable = pages.all(is_known);
        if is_portable {
            let unsaved = &mut shelf.pages.entry(shelf.number_of(pc)).or_default().unsaved;
            *unsaved = unsaved.saturating_add(size);
        }
        is_portable
    }

    /// Forgets what was known of the pages of `range`.
    pub fn forget(&mut self, range: &Range<GuestAddress>) {
        if range.is_empty() {
            return;
        }
        let earlier = self.shelves.range_mut(..range.end).rev();
        for (_, shelf) in earlier.take_while(|(_, shelf)| shelf.image.range.end > range.start) {
            let Range { start, end } = shelf.image.range;
            let pages = shelf.number_of(range.start.max(start))..=shelf.number_of(range.end.min(end) + u64::MAX);
            shelf.pages.extract_if(pages, |_, _| true).for_each(drop);
        }
        self.shelves.extract_if(range.clone(), |_, shelf| shelf.image.range.end <= range.end).for_each(drop);
    }

    /// Leaves it to the parent of a fork to save what it has translated.
    pub fn leave_to_parent(&mut self) {
        self.updates.clear();
        let pages = self.shelves.values_mut().flat_map(|shelf| shelf.pages.values_mut());
        pages.filter(|page| page.unsaved != 0).for_each(|page| page.unsaved = 0);
    }

    /// Puts aside what is worth saving, as the cache is about to lose it.
    pub fn put_aside(&mut self, context: &mut Context<'_>) {
        let worthwhile = self.shelves.values().filter(|shelf| shelf.is_worth_saving());
        self.updates.extend(worthwhile.map(|shelf| shelf.update(context)));
        self.shelves.values_mut().flat_map(|shelf| shelf.pages.values_mut()).for_each(|page| page.unsaved = 0);
    }

    /// Starts afresh, as the cache has lost every block.
    pub fn clear(&mut self) {
        self.shelves.clear();
    }

    /// Writes what was put aside.
    pub fn save(&mut self, is_alone: bool) {
        for update in self.updates.drain(..) {
            let (name, latest) = (update.name, self.store.open(update.name, is_alone));
            if let Some(contents) = update.merge(latest.as_deref()) {
                self.store.replace(name, &contents, is_alone);
            }
        }
    }
}
