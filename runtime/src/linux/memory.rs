//! What weft knows of the guest's mappings: where code may run, and how a change to it is noticed.
//!
//! Code that is mapped privately and read-only changes only through a system call. Any other code is volatile: its
//! translation compares its bytes before it runs. When a writable page turns out to be hot, weft write-protects it and
//! drops the comparisons. A write then undoes that, and the page must stay hot for twice as long to be protected again.

use std::collections::BTreeMap;
use std::ops::Range;

use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};
use rangemap::{RangeMap, RangeSet};
use weft_translator::address::PAGE_SIZE;
use weft_translator::event::Event;
use weft_translator::guest::Guest;
use weft_translator::instrument::Probes;
use weft_translator::store::Image;
use weft_translator::{Fetched, GuestAddress, GuestCode};

use super::low::LowSpace;
use super::user;
use crate::host::files::FileId;
use crate::host::{Sysno, heap, own, system_call};
use crate::tools::Tools;

/// No instruction is longer, on any guest.
const LONGEST_INSTRUCTION: usize = 15;
/// A page that is written all the time is protected again after two to the power of this many reports that it is hot.
const MAX_BACK_OFF: u32 = 8;

/// The history of a page that is both writable and executable.
#[derive(Clone, Copy, Default)]
struct Watch {
    is_protected: bool,
    writes: u32,
    reports: u32,
}

/// What else can change the bytes of a mapping.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Backing {
    /// Another mapping, a file or another process can, at any time.
    Aliased,
    /// Nothing does, unless this process opens the file for writing.
    Library(FileId),
}

pub struct Memory {
    /// Whether each executable range is writable too.
    executable: RangeMap<u64, bool>,
    backings: RangeMap<u64, Backing>,
    /// The code that came from programs and libraries.
    images: RangeMap<u64, Image>,
    /// Writable code that must not be protected: the kernel writes there, and would fail rather than fault.
    pinned: RangeSet<u64>,
    /// Ranges that the guest has made read-only, as a dynamic linker does once it has filled in its pointers.
    sealed: RangeSet<u64>,
    watches: BTreeMap<u64, Watch>,
    /// Code that is for another variant of the instruction set than the rest.
    foreign: Option<(Range<u64>, &'static dyn Guest)>,
    /// Where the main stack is or may grow to.
    pub stack: Range<u64>,
    /// From the start of the heap to the break.
    pub heap: Range<u64>,
    /// The page that weft has made in place of the host's vDSO, for a guest that cannot run that.
    pub vdso: Option<u64>,
    pub low: LowSpace,
    /// The guest can write past protections, as through /proc/self/mem.
    pub all_volatile: bool,
    /// Ranges that the child of a fork may find empty or unmapped.
    pub lost_at_fork: RangeSet<u64>,
    /// The flags for `mlock2` with which `mlockall` has asked for each new mapping to be locked.
    pub future_locking: Option<u64>,
    /// How many times a protected page has become writable again.
    pub releases: u64,
    /// Whether weft asks the host for executable memory at all.
    pub may_execute: bool,
    pub tools: Tools,
}

/// The whole pages that `length` bytes at `start` touch.
pub fn pages(start: u64, length: u64) -> Range<u64> {
    start & !(PAGE_SIZE - 1)..start.saturating_add(length).saturating_add(PAGE_SIZE - 1) & !(PAGE_SIZE - 1)
}

/// The protection that the host gives to guest memory. Translation reads code, so none is execute-only. No guest code runs
/// in place, so it is executable only in order to look right, and only if `may_execute`.
pub fn host_protection(protection: i32, may_execute: bool) -> i32 {
    match protection & PROT_EXEC {
        0 => protection,
        _ if may_execute => protection | PROT_READ,
        _ => protection & !PROT_EXEC | PROT_READ,
    }
}

fn protect_page(page: u64, protection: i32, may_execute: bool) -> bool {
    let protection = host_protection(protection, may_execute);
    // SAFETY: the page is the guest's.
    unsafe { system_call(Sysno::mprotect, [page, PAGE_SIZE, protection as u64]) }.is_ok()
}

impl Memory {
    pub fn new(tools: Tools, may_execute: bool) -> Self {
        Self {
            executable: RangeMap::new(),
            backings: RangeMap::new(),
            images: RangeMap::new(),
            pinned: RangeSet::new(),
            sealed: RangeSet::new(),
            watches: BTreeMap::new(),
            foreign: None,
            stack: 0..0,
            heap: 0..0,
            vdso: None,
            low: LowSpace::default(),
            all_volatile: false,
            lost_at_fork: RangeSet::new(),
            future_locking: None,
            releases: 0,
            may_execute,
            tools,
        }
    }

    /// Records a new protection. Returns whether translations of the range may now be wrong.
    pub fn set_protection(&mut self, range: Range<u64>, protection: i32) -> bool {
        if range.is_empty() {
            return false;
        }
        let writable = (protection & PROT_EXEC != 0).then_some(protection & PROT_WRITE != 0);
        let changed = self.executable.overlapping(&range).any(|(_, &was)| was || writable != Some(false));
        let was_sealed = self.sealed.overlaps(&range);
        self.sealed.remove(range.clone());
        for (_, watch) in self.watches.extract_if(range.clone(), |_, _| true) {
            self.releases += u64::from(watch.is_protected);
        }
        if changed || writable.is_some() {
            self.tools.code_mapping_changed(range.clone());
        }
        match writable {
            Some(writable) => self.executable.insert(range, writable),
            None => self.executable.remove(range),
        }
        changed || was_sealed
    }

    /// Records that `range` has just been mapped from a program or library, which is always there if it `is_fixed`.
    pub fn add_image(&mut self, range: Range<u64>, is_fixed: bool) {
        if self.executable.get(&range.start) == Some(&false) && !range.is_empty() {
            let image = Image { range: GuestAddress(range.start)..GuestAddress(range.end), is_fixed };
            self.images.insert(range, image);
        }
    }

    /// Has the executable range that holds `address` translated as `guest`.
    pub fn lift_code_as(&mut self, address: u64, guest: &'static dyn Guest) {
        self.foreign = self.executable.get_key_value(&address).map(|(range, _)| (address..range.end, guest));
    }

    /// Records that the guest has just made `range` read-only.
    pub fn seal(&mut self, range: Range<u64>) {
        self.sealed.insert(range);
    }

    pub fn set_backing(&mut self, range: Range<u64>, backing: Option<Backing>) {
        match backing {
            Some(backing) => self.backings.insert(range, backing),
            None => self.backings.remove(range),
        }
    }

    /// Forgets what the guest has done with the mappings that were in `range`.
    pub fn forget_uses(&mut self, range: Range<u64>) {
        self.images.remove(range.clone());
        self.pinned.remove(range.clone());
        self.lost_at_fork.remove(range);
    }

    fn is_aliased(&self, address: u64) -> bool {
        self.backings.get(&address) == Some(&Backing::Aliased)
    }

    /// Where a library is mapped.
    pub fn ranges_of(&self, library: FileId) -> Vec<Range<u64>> {
        let mapped = self.backings.iter().filter(|(_, backing)| **backing == Backing::Library(library));
        mapped.map(|(range, _)| range.clone()).collect()
    }

    /// Whether nothing is recorded of `range`, so that no translation depends on it.
    pub fn is_plain(&self, range: &Range<u64>) -> bool {
        !self.executable.overlaps(range) && !self.sealed.overlaps(range) && !self.backings.overlaps(range)
    }

    /// Cuts `range` into pieces that each have one [`Self::code_protection`] and one backing.
    pub fn pieces(&self, range: Range<u64>) -> Vec<(Range<u64>, i32, Option<Backing>)> {
        let code = self.executable.overlapping(&range).map(|(piece, _)| piece);
        let recorded = code.chain(self.backings.overlapping(&range).map(|(piece, _)| piece)).chain([&range]);
        let mut bounds: Vec<_> = recorded.flat_map(|it| [it.start.max(range.start), it.end.min(range.end)]).collect();
        bounds.sort_unstable();
        bounds.dedup();
        let describe =
            |ends: &[u64]| (ends[0]..ends[1], self.code_protection(ends[0]), self.backings.get(&ends[0]).copied());
        bounds.windows(2).map(describe).collect()
    }

    /// The protection at `address` if it is executable, and otherwise none.
    pub fn code_protection(&self, address: u64) -> i32 {
        self.executable.get(&address).map_or(0, |&writable| PROT_EXEC | if writable { PROT_WRITE } else { 0 })
    }

    pub fn executable_ranges(&self) -> RangeSet<u64> {
        self.executable.iter().map(|(range, _)| range.clone()).collect()
    }

    fn is_protected(&self, page: u64) -> bool {
        self.watches.get(&page).is_some_and(|watch| watch.is_protected)
    }

    pub fn first_protected(&self, range: Range<u64>) -> Option<u64> {
        self.watches.range(range).find(|(_, watch)| watch.is_protected).map(|(&page, _)| page)
    }

    /// Makes a protected page writable again.
    pub fn unprotect(&mut self, page: u64) {
        // The guest may since have forbidden memory that is both writable and executable.
        if !protect_page(page, PROT_READ | PROT_WRITE | PROT_EXEC, self.may_execute) {
            protect_page(page, PROT_READ | PROT_WRITE, false);
        }
        let watch = self.watches.entry(page).or_default();
        *watch = Watch { is_protected: false, writes: watch.writes + 1, reports: 0 };
        self.releases += 1;
    }

    /// Keeps the writable code pages of `range` from ever being protected.
    pub fn pin(&mut self, range: &Range<u64>) {
        for (code, _) in self.executable.overlapping(range).filter(|(_, writable)| **writable) {
            self.pinned.insert(code.start.max(range.start)..code.end.min(range.end));
        }
    }

    /// Whether code on `page` is volatile, if it is executable.
    fn volatility(&self, page: u64) -> Option<bool> {
        let &writable = self.executable.get(&page)?;
        Some(self.all_volatile || self.is_aliased(page) || writable && !self.is_protected(page))
    }
}

impl GuestCode for Memory {
    fn fetch(&mut self, address: GuestAddress, buffer: &mut [u8]) -> Fetched {
        let Some(mut volatile) = self.volatility(address.page().0) else {
            return Fetched { length: 0, volatile: false };
        };
        let next_page = address.page() + PAGE_SIZE;
        let mut length = buffer.len().min((next_page - address) as usize);
        if length < buffer.len() {
            // Only what cannot change is translated across pages, but for one instruction that straddles them.
            match self.volatility(next_page.0) {
                Some(false) if !volatile => length = buffer.len(),
                Some(next) if length < LONGEST_INSTRUCTION => {
                    (length, volatile) = (LONGEST_INSTRUCTION, volatile || next)
                }
                _ => {}
            }
        }
        Fetched { length: user::read_some(address.0, &mut buffer[..length]), volatile }
    }

    fn constant_pointer(&self, address: GuestAddress) -> Option<GuestAddress> {
        let is_constant = self.sealed.contains(&address.0) && !self.is_aliased(address.0) && !self.all_volatile;
        is_constant.then(|| user::read(address.0).ok().map(GuestAddress))?
    }

    fn image_at(&self, address: GuestAddress) -> Option<Image> {
        self.images.get(&address.0).filter(|_| self.guest_at(address).is_none()).cloned()
    }

    fn guest_at(&self, address: GuestAddress) -> Option<&'static dyn Guest> {
        self.foreign.as_ref().filter(|(range, _)| range.contains(&address.0)).map(|(_, guest)| *guest)
    }

    #[inline]
    fn probes(&self, pc: GuestAddress) -> Probes {
        self.tools.probes(pc)
    }

    fn tally(&self, boundaries: &[GuestAddress]) -> Option<u32> {
        self.tools.tally(boundaries)
    }

    fn cut_short(&mut self, slot: u32, pc: GuestAddress, is_counted: bool) {
        self.tools.cut_short(slot, pc, is_counted);
    }

    fn stabilize(&mut self, page: GuestAddress) -> bool {
        let is_writable = self.executable.get(&page.0) == Some(&true);
        if !is_writable || self.all_volatile || self.is_aliased(page.0) || self.stack.contains(&page.0) {
            return false;
        }
        let watch = self.watches.entry(page.0).or_default();
        watch.reports += 1;
        if watch.is_protected || self.pinned.contains(&page.0) || watch.reports < 1 << watch.writes.min(MAX_BACK_OFF) {
            return false;
        }
        watch.is_protected = protect_page(page.0, PROT_READ | PROT_EXEC, self.may_execute);
        watch.is_protected
    }

    fn has_room(&mut self) -> bool {
        own::renew_reserve(heap::size())
    }

    fn observe(&mut self, event: Event<'_>) {
        self.tools.observe(event);
    }
}
