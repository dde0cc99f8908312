//! The guest's accesses that translated code could not make by itself.

use std::ops::Range;

use weft_translator::instrument::{Access, Purpose};

use super::{Frame, Memory, PAGE, pages, pieces};
use crate::machine::{AccessKind, Error};

/// The most that a first store opens at once.
const LONGEST_OPENING: u64 = 512 * PAGE;
/// After this many first stores, each opens twice as much. That bounds the faults and the host's mappings.
const STORES_PER_DOUBLING: u64 = 64;
/// A page of code that has been stored to this often has data in it, and leaves the window.
const STORES_BEFORE_EVICTION: u32 = 4;

/// The quickest way by which code could make an access again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::machine) enum Route {
    #[default]
    Window,
    Table,
    Ask,
}

/// Why an access that the guest may make has no host address.
pub(in crate::machine) enum Refusal {
    /// The instruction must start again, as a single step.
    Again,
    Failed(Error),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Stand-ins for bytes on two pages that are not neighbours on the host. An op has at most one to read and one to write.
#[derive(Default)]
pub(super) struct Bridges {
    frames: [Option<Box<[Frame; 2]>>; 2],
    /// The bytes that the one for writing stands for.
    unwritten: Option<Range<u64>>,
}

impl Memory {
    /// The first of `size` bytes at `address` that refuses a guest's access of `kind`.
    pub fn refusal(&self, address: u64, size: u64, kind: AccessKind) -> Option<u64> {
        let Err(Error::Inaccessible(refused)) = self.bytes(address, size as usize, Some(kind)) else { return None };
        Some(refused)
    }

    /// The host's address for an access that the guest's protections allow, and how to reach it from now on. `tagged` is
    /// its address with any bits that the guest's processor ignores.
    pub fn reach(&mut self, access: Access, tagged: u64, is_step: bool) -> Result<(*mut u8, Route), Refusal> {
        let (address, size, writes) = (access.address.0, access.size as usize, access.purpose != Purpose::Read);
        self.finish_store()?;
        let (mut route, mut places) = (Route::Window, [std::ptr::null_mut(); 2]);
        for ((page, within, _), place) in pieces(address, size).zip(&mut places) {
            if self.watched.contains(&page) && self.evict(page)?
                || writes && self.prepare_store(page, within, is_step)?
            {
                // An address that the instruction was given before may be that of the old place.
                return Err(Refusal::Again);
            }
            *place = self.place(page).cast::<u8>();
            route = route.max(self.offer(page, writes));
        }
        if tagged != address && route != Route::Ask {
            self.enter_in_table(tagged - tagged % PAGE, writes, places[0]);
            route = Route::Table;
        }
        let offset = (address % PAGE) as usize;
        match places {
            [first, second] if second.is_null() || second == first.wrapping_add(PAGE as usize) => {
                Ok((first.wrapping_add(offset), route))
            }
            _ if !is_step => Err(Refusal::Again),
            _ => {
                let mut bridge = self.bridges.frames[usize::from(writes)]
                    .take()
                    .unwrap_or_else(|| Box::new([Frame(pages::ZEROS), Frame(pages::ZEROS)]));
                for ((page, within, _), frame) in pieces(address, size).zip(bridge.iter_mut()) {
                    self.read(page + within.start as u64, &mut frame.0[within], None)?;
                }
                self.bridges.unwritten = writes.then(|| address..address + access.size);
                let bridge = self.bridges.frames[usize::from(writes)].insert(bridge);
                Ok((bridge.as_mut_ptr().cast::<u8>().wrapping_add(offset), route))
            }
        }
    }

    /// Passes on what was stored to a bridge.
    pub fn finish_store(&mut self) -> Result<(), Error> {
        let Some((bytes, bridge)) =
            self.bridges.unwritten.take().and_then(|bytes| Some((bytes, self.bridges.frames[1].take()?)))
        else {
            return Ok(());
        };
        for ((page, within, _), frame) in pieces(bytes.start, (bytes.end - bytes.start) as usize).zip(bridge.iter()) {
            self.write(page + within.start as u64, &frame.0[within], None)?;
        }
        self.bridges.frames[1] = Some(bridge);
        Ok(())
    }

    /// Puts the page of `address` in the table, if a guest's load or store there needs no attention.
    pub(super) fn offer(&mut self, address: u64, writes: bool) -> Route {
        let (page, kind) = (address - address % PAGE, if writes { AccessKind::Write } else { AccessKind::Read });
        let is_allowed = self.regions.get(page).is_some_and(|protection| {
            protection.allows(kind) && !(writes && self.code.is_shared && protection.allows(AccessKind::Execute))
        });
        if !is_allowed
            || self.watched.contains(&page)
            || writes && (self.code.is_live(page) || !self.changed.contains(&page))
        {
            return Route::Ask;
        }
        let host = self.place(page);
        self.enter_in_table(page, writes, host.cast());
        if self.frames.contains_key(&page) { Route::Table } else { Route::Window }
    }

    /// Moves `page` out of the window, and says whether it was there.
    fn evict(&mut self, page: u64) -> Result<bool, Error> {
        if !self.is_in_window(page) {
            return Ok(false);
        }
        let mut frame = Box::new(Frame(pages::ZEROS));
        self.read(page, &mut frame.0, None)?;
        self.frames.insert(page, frame);
        self.empty_table();
        self.replace(&(page..page + PAGE), None).map(|()| true)
    }

    /// Does all that must come before a store to these bytes of `page`. Says whether the instruction must start again.
    fn prepare_store(&mut self, page: u64, within: Range<usize>, is_step: bool) -> Result<bool, Error> {
        // A page outside the window must get its frame while it still counts as unchanged.
        self.place(page);
        let (whole, is_in_window) = (page..page + PAGE, self.is_in_window(page));
        let spoils_code = match () {
            () if self.code.is_shared => self.regions.has_code(whole.clone()),
            () if is_in_window => self.code.is_live(page),
            () => self.code.covers(page, within),
        };
        if spoils_code {
            // Only a step is sure to run nothing stale afterward.
            if !is_step || is_in_window && self.code.count_store(page) > STORES_BEFORE_EVICTION && self.evict(page)? {
                return Ok(true);
            }
            self.stop_sharing()?;
            self.code.spoil(page);
            self.apply(whole.clone())?;
        }
        if !self.changed.contains(&page) {
            let opening = if is_in_window { self.opening(page) } else { whole };
            self.changed.insert(opening.clone());
            self.apply(opening)?;
        }
        Ok(false)
    }

    /// The pages to count as changed at the first store to `page`. A run that grows in either direction doubles.
    fn opening(&mut self, page: u64) -> Range<u64> {
        self.first_stores += 1;
        let length = |run: &Range<u64>| ((run.end - run.start) / 2).next_multiple_of(PAGE).min(LONGEST_OPENING);
        let granule = ((self.first_stores / STORES_PER_DOUBLING + 1).next_power_of_two() * PAGE).min(LONGEST_OPENING);
        let (start, after) = (page - page % granule, page + PAGE);
        let up = self.changed.get(&page.wrapping_sub(PAGE)).map_or(0, length);
        let down = self.changed.get(&after).map_or(0, length);
        let wanted = self.windowed(&(start.min(after.saturating_sub(down))..(start + granule).max(page + up)));
        let region = self.regions.within(wanted).map(|(part, _)| part).find(|part| part.contains(&page));
        region.unwrap_or(page..after)
    }
}
