//! The first 4 GiB of the address space, where all of a 32-bit program's memory must be. The kernel places nothing
//! there for a 64-bit process, so weft chooses, from the top down as the kernel would.
//!
//! What it knows is only a guide: a stack grows unseen, and threads race. A mapping is made so that it replaces
//! nothing, and the kernel has the last word.

use std::collections::BTreeMap;
use std::ops::Range;

use rangemap::RangeSet;
use weft_translator::address::PAGE_SIZE;

use super::start::InitialStack;
use super::syscall::is_mapped;
use crate::host::{Errno, Outcome, Sysno, own, system_call};

/// The end of a 32-bit program's address space under a 64-bit kernel.
pub const LIMIT: u64 = 0xffff_e000;
/// Where the kernel puts a relocatable program.
pub const PROGRAM_BASE: u64 = 0x5655_5000;
/// Kernels keep the first pages unmapped.
const FLOOR: u64 = 0x1_0000;

pub struct LowSpace {
    used: RangeSet<u64>,
    /// The ends of the mappings that are removed by their start alone.
    attached: BTreeMap<u64, u64>,
    /// Above this is the room for the stack, which is used last.
    ceiling: u64,
    /// Where a relocatable program with an interpreter would best go.
    pub program_base: u64,
}

impl Default for LowSpace {
    fn default() -> Self {
        Self { used: RangeSet::new(), attached: BTreeMap::new(), ceiling: LIMIT, program_base: PROGRAM_BASE }
    }
}

impl LowSpace {
    /// Makes this the guest's whole address space, with a stack at its top that has `room` to grow.
    pub fn move_in(&mut self, stack: &mut InitialStack, room: u64) -> Outcome<()> {
        const FIRST_SIZE: u64 = 132 << 10;
        const MOST_ROOM: u64 = 1 << 30;
        // The kernel shifts the stack by up to 2,048 pages, and the rest by up to 256.
        let shift = |pages: u64, skipped_bits: u32| {
            (stack.layout_entropy().saturating_sub(1) >> skipped_bits) % pages * PAGE_SIZE
        };
        let top = LIMIT - shift(2048, 0);
        self.ceiling = top - room.min(MOST_ROOM).next_multiple_of(PAGE_SIZE) - shift(256, 11);
        self.program_base += shift(256, 14);
        let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
        let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_GROWSDOWN | libc::MAP_FIXED_NOREPLACE) as u64;
        // SAFETY: the mapping replaces nothing, and it is then the guest's stack.
        unsafe {
            system_call(Sysno::mmap, [top - FIRST_SIZE, FIRST_SIZE, protection, flags, u64::MAX])?;
            stack.move_to(top);
        }
        self.occupy(top - FIRST_SIZE..top);
        own::claim_from(LIMIT);
        Ok(())
    }

    /// Finds and occupies a free range, at `hint` if that is free.
    pub fn claim(&mut self, hint: u64, length: u64, alignment: u64) -> Outcome<Range<u64>> {
        let size = length.checked_next_multiple_of(alignment).filter(|&size| size <= LIMIT).ok_or(Errno::ENOMEM)?;
        let start = Some((hint & !(PAGE_SIZE - 1)).max(FLOOR).next_multiple_of(alignment))
            .filter(|&start| hint >= PAGE_SIZE && start + size <= LIMIT && !self.used.overlaps(&(start..start + size)))
            .or_else(|| self.highest_gap(self.ceiling, size, alignment))
            .or_else(|| self.highest_gap(LIMIT, size, alignment))
            .ok_or(Errno::ENOMEM)?;
        self.occupy(start..start + size);
        Ok(start..start + size)
    }

    fn highest_gap(&self, mut end: u64, size: u64, alignment: u64) -> Option<u64> {
        for used in self.used.iter().rev().chain([&(0..FLOOR)]) {
            let start = end.checked_sub(size)? & !(alignment - 1);
            if start >= used.end.max(FLOOR) {
                return Some(start);
            }
            end = end.min(used.start);
        }
        None
    }

    pub fn occupy(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.used.insert(range);
        }
    }

    pub fn release(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.used.remove(range);
        }
    }

    /// Occupies a range that [`Self::detach`] will release.
    pub fn attach(&mut self, range: Range<u64>) {
        self.attached.insert(range.start, range.end);
        self.occupy(range);
    }

    pub fn detach(&mut self, start: u64) {
        let end = self.attached.remove(&start);
        self.release(start..end.unwrap_or(start));
    }

    /// Asks the kernel which pages of `range` are in use.
    pub fn survey(&mut self, range: Range<u64>) {
        self.release(range.clone());
        for page in range.step_by(PAGE_SIZE as usize).map(|page| page..page + PAGE_SIZE) {
            if is_mapped(page.clone()) {
                self.occupy(page);
            }
        }
    }
}
