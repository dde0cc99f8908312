//! A machine's memory: its mappings, and the host's reads and writes.
//!
//! Pages below 4 GiB live in the sandbox's window, whose host protections refuse whatever needs attention: the first
//! store to a page since the last snapshot, a store to translated code, and any access to a page that a hook watches.
//! Other pages, and those that need attention often, live in frames on the heap.

mod access;
mod code;
mod pages;
mod regions;
mod restore;
mod window;

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

pub(super) use access::{Refusal, Route};
use code::CodeMap;
use pages::Page;
pub(super) use pages::Pages;
use rangemap::RangeSet;
pub use regions::Protection;
pub(super) use regions::Regions;
use weft_translator::sandbox::Sandbox;

use super::{AccessKind, Config, Engine, Error};

pub(super) const PAGE: u64 = weft_translator::address::PAGE_SIZE;
/// Every address that can be mapped.
pub(super) const EVERYWHERE: Range<u64> = 0..PAGE.wrapping_neg();

/// All of a guest's memory at one moment.
#[derive(Clone, Default)]
pub(super) struct Contents {
    pub regions: Arc<Regions>,
    pub pages: Arc<Pages>,
}

/// A page outside the window, aligned as one inside is.
#[repr(C, align(4096))]
struct Frame(Page);

pub(super) struct Memory {
    pub sandbox: Arc<Sandbox>,
    pub regions: Arc<Regions>,
    /// What every page holds, but for those in `changed`.
    base: Arc<Pages>,
    changed: RangeSet<u64>,
    frames: BTreeMap<u64, Box<Frame>>,
    watched: RangeSet<u64>,
    pub code: CodeMap,
    limit: u64,
    in_table: Vec<(u64, bool)>,
    bridges: access::Bridges,
    /// How many stores have found their page unchanged, since `changed` was last emptied.
    first_stores: u64,
    /// How many pages restoring has compared in vain since then.
    waste: u64,
    is_broken: bool,
}

/// Cuts `length` bytes at `address` at the ends of pages. Each piece is its page, its place there and its place among
/// the bytes.
pub(super) fn pieces(address: u64, length: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let here = address.wrapping_add(done as u64);
        let offset = (here % PAGE) as usize;
        let size = (length - done).min(PAGE as usize - offset);
        done += size;
        (size > 0).then(|| (here - offset as u64, offset..offset + size, done - size..done))
    })
}

/// The whole pages that hold `bytes`, which are mapped.
fn pages_of(bytes: &Range<u64>) -> Range<u64> {
    bytes.start - bytes.start % PAGE..bytes.end.next_multiple_of(PAGE)
}

fn each_page(range: Range<u64>) -> impl Iterator<Item = u64> {
    range.step_by(PAGE as usize)
}

impl Memory {
    /// Memory that holds `contents`, whose pages in the window `file` has at their addresses.
    pub fn new(contents: &Contents, file: &File, config: &Config) -> Result<Self, Error> {
        let mut memory = Self {
            sandbox: Arc::new(
                Sandbox::new(config.prefers_low_memory && config.engine == Engine::Jit).map_err(Error::Host)?,
            ),
            regions: contents.regions.clone(),
            base: contents.pages.clone(),
            changed: RangeSet::new(),
            frames: BTreeMap::new(),
            watched: RangeSet::new(),
            code: CodeMap::shared(),
            limit: config.mapping_limit(),
            in_table: Vec::new(),
            bridges: access::Bridges::default(),
            first_stores: 0,
            waste: 0,
            is_broken: false,
        };
        // Whole regions, so that the pages of zeros among the others cost no mappings.
        for (region, _) in contents.regions.within(memory.sandbox.range()) {
            let resident = contents.pages.resident(region);
            if let Some((first, last)) = resident.first().zip(resident.last()) {
                memory.replace(&(first.start..last.end), Some(file))?;
            }
        }
        memory.apply(EVERYWHERE).map(|()| memory)
    }

    pub fn check_health(&self) -> Result<(), Error> {
        if self.is_broken { Err(Error::Broken) } else { Ok(()) }
    }

    /// Gives up the program's translations for the machine's own.
    pub fn stop_sharing(&mut self) -> Result<(), Error> {
        if !std::mem::take(&mut self.code.is_shared) {
            return Ok(());
        }
        let regions = self.regions.clone();
        let mut both = regions.within(EVERYWHERE).filter(|(_, protection)| *protection == Protection::ALL);
        both.try_for_each(|(range, _)| self.apply(range))
    }

    /// Says that the bytes of `range` are about to change.
    fn check_sharing(&mut self, range: Range<u64>) -> Result<(), Error> {
        if self.code.is_shared && self.regions.has_code(range) { self.stop_sharing() } else { Ok(()) }
    }

    /// Takes `regions` for the mappings, which are the same as now outside `ranges`.
    fn change_regions(&mut self, regions: Arc<Regions>, ranges: &[Range<u64>]) -> Result<(), Error> {
        let has_code = |regions: &Regions| ranges.iter().any(|range| regions.has_code(range.clone()));
        let changes_code = has_code(&self.regions) || has_code(&regions);
        self.regions = regions;
        self.empty_table();
        if changes_code {
            self.stop_sharing()?;
            ranges.iter().for_each(|range| self.code.forget(range.clone()));
        }
        ranges.iter().try_for_each(|range| self.apply(range.clone()))
    }

    /// Maps the pages of `range` that are not mapped, and gives them all `protection`.
    pub fn protect(&mut self, range: Range<u64>, protection: Protection) -> Result<(), Error> {
        let had_code = self.regions.has_code(range.clone());
        Arc::make_mut(&mut self.regions).set(range.clone(), protection, self.limit)?;
        self.regions_changed(range, had_code)
    }

    pub fn unmap(&mut self, range: Range<u64>) -> Result<(), Error> {
        let had_code = self.regions.has_code(range.clone());
        Arc::make_mut(&mut self.regions).remove(range.clone())?;
        self.changed.remove(range.clone());
        self.changed.extend(self.base.resident(range.clone()));
        self.clear(range.clone())?;
        self.regions_changed(range, had_code)
    }

    fn regions_changed(&mut self, range: Range<u64>, had_code: bool) -> Result<(), Error> {
        if had_code {
            self.stop_sharing()?;
            self.code.forget(range.clone());
        }
        self.change_regions(self.regions.clone(), &[range])
    }

    /// Gives the host back the memory of `range`, which then holds zeros and needs its protections applied.
    fn clear(&mut self, range: Range<u64>) -> Result<(), Error> {
        self.empty_table();
        self.code.forget(range.clone());
        self.frames.extract_if(range.clone(), |_, _| true).for_each(drop);
        self.replace(&range, None)
    }

    /// Makes accesses to the pages of `ranges`, and to no others, ask the observer.
    pub fn watch(&mut self, ranges: RangeSet<u64>) -> Result<(), Error> {
        let old = std::mem::replace(&mut self.watched, ranges);
        self.empty_table();
        let freed: Vec<_> = old.iter().flat_map(|range| self.watched.gaps(range)).collect();
        for range in freed {
            let frames: Vec<_> = self.frames.extract_if(self.windowed(&range), |_, _| true).collect();
            self.apply(range)?;
            for (page, frame) in frames {
                // SAFETY: the page is open.
                self.while_open(page..page + PAGE, AccessKind::Write, |this| unsafe { *this.place(page) = frame.0 })?;
            }
        }
        let added: Vec<_> = self.watched.iter().flat_map(|range| old.gaps(range)).collect();
        added.into_iter().try_for_each(|range| self.apply(range))
    }

    /// Where `page` lives. If that is in the window, the host may not be allowed there.
    fn place(&mut self, page: u64) -> *mut Page {
        if self.is_in_window(page) {
            return self.sandbox.host(page).cast();
        }
        let first = || Box::new(Frame(*if self.changed.contains(&page) { &pages::ZEROS } else { self.base.get(page) }));
        &raw mut self.frames.entry(page).or_insert_with(first).0
    }

    /// The mapped bytes at `address`, if they also allow a guest's access of `kind`.
    fn bytes(&self, address: u64, length: usize, kind: Option<AccessKind>) -> Result<Range<u64>, Error> {
        let range = address..address.saturating_add(length as u64);
        let refused = if address == u64::MAX { Some(address) } else { self.regions.refusal(range.clone(), kind) };
        refused.map_or(Ok(range), |address| Err(Error::Inaccessible(address)))
    }

    /// Reads mapped bytes that allow `kind`.
    pub fn read(&mut self, address: u64, buffer: &mut [u8], kind: Option<AccessKind>) -> Result<(), Error> {
        self.bytes(address, buffer.len(), kind)?;
        for (page, within, among) in pieces(address, buffer.len()) {
            let part = &mut buffer[among];
            if self.changed.contains(&page) {
                // SAFETY: the page is open.
                self.with_page(page, AccessKind::Read, |bytes| part.copy_from_slice(unsafe { &(&*bytes)[within] }))?;
            } else {
                part.copy_from_slice(&self.base.get(page)[within]);
            }
        }
        self.offer(address, false);
        Ok(())
    }

    fn with_page(&mut self, page: u64, kind: AccessKind, body: impl FnOnce(*mut Page)) -> Result<(), Error> {
        let in_window = if self.frames.contains_key(&page) { 0..0 } else { page..page + PAGE };
        self.while_open(in_window, kind, |this| body(this.place(page)))
    }

    /// Writes mapped bytes that allow `kind`. It writes all of them or none.
    pub fn write(&mut self, address: u64, bytes: &[u8], kind: Option<AccessKind>) -> Result<(), Error> {
        let range = pages_of(&self.bytes(address, bytes.len(), kind)?);
        self.check_sharing(range.clone())?;
        let mut needs_protections = self.changed.gaps(&range).next().is_some();
        for (page, within, _) in pieces(address, bytes.len()) {
            self.place(page);
            if self.code.covers(page, within) {
                self.code.spoil(page);
                needs_protections = true;
            }
        }
        if needs_protections {
            self.changed.insert(range.clone());
            self.apply(range.clone())?;
        }
        let write = |this: &mut Self| {
            for (page, within, among) in pieces(address, bytes.len()) {
                // SAFETY: the page is open.
                (unsafe { &mut *this.place(page) })[within].copy_from_slice(&bytes[among]);
            }
        };
        let is_all_frames = each_page(range.clone()).all(|page| self.frames.contains_key(&page));
        self.while_open(if is_all_frames { 0..0 } else { range }, AccessKind::Write, write)?;
        self.offer(address, true);
        Ok(())
    }

    /// Notes that `bytes` were translated, so that a store to them is noticed.
    pub fn lifted(&mut self, bytes: Range<u64>) -> Result<(), Error> {
        let new: smallvec::SmallVec<[u64; 2]> = self.code.mark(bytes).collect();
        for page in new {
            if self.regions.get(page) == Some(Protection::ALL) {
                self.empty_table();
                self.apply(page..page + PAGE)?;
            }
        }
        Ok(())
    }
}
