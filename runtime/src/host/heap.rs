//! The command's allocator. The C library's would need threads that it knows of, and a `fork` that goes through it.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use dlmalloc::Dlmalloc;

use super::own::{self, HUGE_PAGE};
use super::{Sysno, lock, system_call};

struct OwnArea;

// SAFETY: `alloc` returns fresh, zeroed memory, and the rest refuse.
unsafe impl dlmalloc::Allocator for OwnArea {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let size = (size as u64).next_multiple_of(HUGE_PAGE);
        let Ok(start) = own::map(size, true) else { return (std::ptr::null_mut(), 0, 0) };
        SIZE.fetch_add(size, Ordering::Relaxed);
        // Start-up touches enough of the heap for one large page fault to be cheaper than the small ones.
        // SAFETY: advice changes no contents.
        let _ = unsafe { system_call(Sysno::madvise, [start, size, libc::MADV_HUGEPAGE as u64]) };
        (start as *mut u8, size as usize, 0)
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        std::ptr::null_mut()
    }

    fn free_part(&self, _: *mut u8, _: usize, _: usize) -> bool {
        false
    }

    fn free(&self, _: *mut u8, _: usize) -> bool {
        false
    }

    fn can_release_part(&self, _: u32) -> bool {
        false
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        4096
    }
}

static STATE: Mutex<Dlmalloc<OwnArea>> = Mutex::new(Dlmalloc::new_with_allocator(OwnArea));

static SIZE: AtomicU64 = AtomicU64::new(0);

/// How much has been mapped for the heap.
pub fn size() -> u64 {
    SIZE.load(Ordering::Relaxed)
}

/// Runs `action`, which must not allocate, while no other thread is in the allocator.
pub fn while_idle<T>(action: impl FnOnce() -> T) -> T {
    let _idle = lock(&STATE);
    action()
}

/// The allocator that the `weft` command needs.
pub struct Heap;

// SAFETY: each method passes its contract on to dlmalloc's, under one lock.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { lock(&STATE).malloc(layout.size(), layout.align()) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { lock(&STATE).free(pointer, layout.size(), layout.align()) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        unsafe { lock(&STATE).realloc(pointer, layout.size(), layout.align(), size) }
    }
}
