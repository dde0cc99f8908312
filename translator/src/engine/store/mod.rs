//! Keeps translations from one run to the next, in files that the owner looks after.
//!
//! A file is for one [`Image`] under one configuration, and has a record for each page, which is taken in when that page
//! first runs. A record has a checksum, and the hash of each guest page that its blocks were made from, so a file that is
//! damaged, out of date or misnamed only costs time.

mod file;
mod shelf;

use std::collections::BTreeMap;
use std::ops::Range;

use twox_hash::XxHash3_128;

use self::file::{MAX_PAGES, Update};
use self::shelf::{Shelf, hash_page};
use super::{Config, Engine, EngineKind, GuestCode};
use crate::GuestAddress;
use crate::address::PAGE_SIZE;
use crate::bytecode::Placement;
use crate::cache::Cache;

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

    /// Puts a whole new file, made of `pieces`, in the place of any that has this name, or else does nothing.
    fn replace(&mut self, name: u128, pieces: &[Vec<u8>], is_alone: bool);
}

/// A file of a [`Store`].
pub trait Stored: Send {
    /// Its size in bytes.
    fn size(&self) -> u64;

    /// Fills `buffer` from `offset` on, and says whether it could.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> bool;
}

/// A guest that maps libraries for ever gets no more files than this.
const MAX_OPENINGS: u32 = 2048;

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
        self.count_as_saved();
    }

    /// It writes only where it must, as the child of a fork copies each page of memory that it writes to.
    fn count_as_saved(&mut self) {
        let pages = self.shelves.values_mut().flat_map(|shelf| shelf.pages.values_mut());
        pages.filter(|page| page.unsaved != 0).for_each(|page| page.unsaved = 0);
    }

    /// Puts aside what is worth saving, as the cache is about to lose it.
    pub fn put_aside(&mut self, context: &mut Context<'_>) {
        let worthwhile = self.shelves.values().filter(|shelf| shelf.is_worth_saving());
        self.updates.extend(worthwhile.map(|shelf| shelf.update(context)));
        self.count_as_saved();
    }

    /// Starts afresh, as the cache has lost every block.
    pub fn clear(&mut self) {
        self.shelves.clear();
    }

    /// Writes what was put aside.
    pub fn save(&mut self, is_alone: bool) {
        for update in self.updates.drain(..) {
            let (name, latest) = (update.name, self.store.open(update.name, is_alone));
            if let Some(pieces) = update.merge(latest.as_deref()) {
                self.store.replace(name, &pieces, is_alone);
            }
        }
    }
}
