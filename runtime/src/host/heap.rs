//! The command's allocator. The C library's would need threads that it knows of, and a `fork` that goes through it.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::UnsafeCell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use dlmalloc::Dlmalloc;

use super::own::{self, HUGE_PAGE};
use super::{Sysno, is_single_threaded, lock, stacks, system_call};

struct OwnArea;

// SAFETY: `alloc` returns fresh, zeroed memory, and the rest refuse.
unsafe impl dlmalloc::Allocator for OwnArea {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let size = (size as u64).next_multiple_of(HUGE_PAGE);
        let Ok(start) = own::map(size, true) else { return (std::ptr::null_mut(), 0, 0) };
        SIZE.fetch_add(size, Ordering::Relaxed);
        // Start-up touches enough of the heap for one large page fault to be cheaper than the small ones. But each
        // thread takes much that it hardly touches.
        if !stacks::are_many() {
            // SAFETY: advice changes no contents.
            let _ = unsafe { system_call(Sysno::madvise, [start, size, libc::MADV_HUGEPAGE as u64]) };
        }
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

struct State(UnsafeCell<Dlmalloc<OwnArea>>);

// SAFETY: only `with_state` looks inside.
unsafe impl Sync for State {}

static STATE: State = State(UnsafeCell::new(Dlmalloc::new_with_allocator(OwnArea)));
static LOCK: Mutex<()> = Mutex::new(());

/// Most processes never have a second thread, and the lock would be a few percent of their start-up.
fn with_state<T>(action: impl FnOnce(&mut Dlmalloc<OwnArea>) -> T) -> T {
    let _alone = (!is_single_threaded()).then(|| lock(&LOCK));
    // SAFETY: no other thread is here, and neither the allocator nor a signal handler allocates.
    action(unsafe { &mut *STATE.0.get() })
}

static SIZE: AtomicU64 = AtomicU64::new(0);

/// How much has been mapped for the heap.
pub fn size() -> u64 {
    SIZE.load(Ordering::Relaxed)
}

/// Runs `action`, which must not allocate, while no other thread is in the allocator.
pub fn while_idle<T>(action: impl FnOnce() -> T) -> T {
    let _idle = lock(&LOCK);
    action()
}

/// The allocator that the `weft` command needs.
pub struct Heap;

// SAFETY: each method passes its contract on to dlmalloc's, one thread at a time.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        with_state(|state| unsafe { state.malloc(layout.size(), layout.align()) })
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        with_state(|state| unsafe { state.free(pointer, layout.size(), layout.align()) })
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        with_state(|state| unsafe { state.realloc(pointer, layout.size(), layout.align(), size) })
    }
}
