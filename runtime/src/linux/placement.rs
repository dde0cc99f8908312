//! Where a thread's state lives: on the heap, or at the start of an area that also holds its tallies.

use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use weft_translator::instrument::tally::{TALLY_OFFSET, TALLY_SLOTS};

use super::Thread;
use crate::host::{Outcome, Sysno, own, system_call};

/// Only the pages that are used take up memory.
#[repr(C)]
struct Area {
    thread: [u8; TALLY_OFFSET - size_of::<u64>()],
    is_taken: AtomicBool,
    tallies: [AtomicU64; TALLY_SLOTS],
}

const _: () = assert!(size_of::<Thread>() < TALLY_OFFSET - 8 && std::mem::offset_of!(Area, tallies) == TALLY_OFFSET);

/// The areas of a process. One outlasts its thread, and the next thread adds to the tallies that are there.
#[derive(Default)]
pub struct Areas(Vec<NonNull<Area>>);

// SAFETY: the areas are never unmapped, and only their atomic parts are used through this.
unsafe impl Send for Areas {}

impl Areas {
    fn take(&mut self) -> Outcome<NonNull<Area>> {
        // SAFETY: see `Send`.
        let claim = |area: &NonNull<Area>| !unsafe { &(*area.as_ptr()).is_taken }.swap(true, Ordering::Acquire);
        loop {
            if let Some(area) = self.0.iter().rev().copied().find(claim) {
                return Ok(area);
            }
            let start = own::map(size_of::<Area>() as u64, false)?;
            // SAFETY: advice changes no contents.
            let _ =
                unsafe { system_call(Sysno::madvise, [start, size_of::<Area>() as u64, libc::MADV_NOHUGEPAGE as u64]) };
            self.0.extend(NonNull::new(start as *mut Area));
        }
    }

    /// The sums of the first `count` tallies over every thread. They start again from zero.
    pub fn harvest(&self, count: usize) -> Vec<u64> {
        let mut sums = vec![0_u64; count];
        for area in &self.0 {
            // SAFETY: see `Send`.
            for (sum, tally) in sums.iter_mut().zip(unsafe { &(*area.as_ptr()).tallies }) {
                if let value @ 1.. = tally.load(Ordering::Relaxed) {
                    tally.store(0, Ordering::Relaxed);
                    *sum = sum.wrapping_add(value);
                }
            }
        }
        sums
    }

    /// Sets every tally to zero, in the child of a fork, without copying its parent's pages.
    pub fn clear(&self) {
        for area in &self.0 {
            let tallies =
                [(area.addr().get() + TALLY_OFFSET) as u64, TALLY_SLOTS as u64 * 8, libc::MADV_DONTNEED as u64];
            // SAFETY: the range holds only tallies.
            let _ = unsafe { system_call(Sysno::madvise, tallies) };
        }
    }
}

/// Owns a thread's state, as a box would.
pub struct Placed(NonNull<Thread>);

// SAFETY: a `Thread` is `Send`.
unsafe impl Send for Placed {}

impl Placed {
    /// Takes one of `areas` if the process has tallies.
    pub fn new(thread: Thread, areas: Option<&mut Areas>) -> Outcome<Self> {
        let Some(areas) = areas else { return Ok(Self(Box::leak(Box::new(thread)).into())) };
        let place = areas.take()?.cast::<Thread>();
        // SAFETY: the area is free, aligned to a page and large enough.
        unsafe { place.write(thread) };
        Ok(Self(place))
    }

    pub fn leak(self) -> &'static mut Thread {
        // SAFETY: nothing frees it now.
        unsafe { std::mem::ManuallyDrop::new(self).0.as_mut() }
    }

    /// # Safety
    /// `thread` must come from [`Self::leak`], and must not be used once the result is dropped.
    pub unsafe fn reclaim(thread: *mut Thread) -> Self {
        // SAFETY: it was a reference.
        Self(unsafe { NonNull::new_unchecked(thread) })
    }
}

impl Deref for Placed {
    type Target = Thread;

    fn deref(&self) -> &Thread {
        // SAFETY: this owns it.
        unsafe { self.0.as_ref() }
    }
}

impl DerefMut for Placed {
    fn deref_mut(&mut self) -> &mut Thread {
        // SAFETY: this owns it.
        unsafe { self.0.as_mut() }
    }
}

impl Drop for Placed {
    fn drop(&mut self) {
        // SAFETY: this owns the thread, which `new` put in an area exactly if the process has tallies.
        unsafe {
            if self.process.settings.reports.summary.is_none() {
                return drop(Box::from_raw(self.0.as_ptr()));
            }
            self.0.drop_in_place();
            (*self.0.cast::<Area>().as_ptr()).is_taken.store(false, Ordering::Release);
        }
    }
}
