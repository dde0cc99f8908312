//! The addresses that belong to weft, which the guest must neither see nor unmap.
//!
//! Memory that weft needs while the guest runs comes from one area far below the kernel's usual choice. It therefore
//! never fills a hole that the guest has made and means to use.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Outcome, Sysno, system_call};

/// Mappings in the area are aligned for huge pages.
pub const HUGE_PAGE: u64 = 2 << 20;
/// How far the area is below weft's own image: beyond most programs' mappings, yet where sanitizers allow libraries.
const DISTANCE: u64 = 256 << 30;

static USED: AtomicU64 = AtomicU64::new(0);
/// The start of the code cache, of the part that it has given up and of the rest, and its end.
static CACHE: [AtomicU64; 4] = [const { AtomicU64::new(0) }; _];

unsafe extern "C" {
    static __ehdr_start: u8;
    static _end: u8;
}

fn image() -> Range<u64> {
    &raw const __ehdr_start as u64..(&raw const _end as u64).next_multiple_of(4096)
}

fn area_start() -> u64 {
    image().start.wrapping_sub(DISTANCE) & !(HUGE_PAGE - 1)
}

/// Maps `size` bytes of zeroed, writable memory for good. `size` must be a multiple of [`HUGE_PAGE`].
pub fn map(size: u64) -> Outcome {
    let hint = area_start().wrapping_add(USED.fetch_add(size, Ordering::Relaxed));
    let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) as u64;
    // SAFETY: a hint replaces nothing.
    unsafe { system_call(Sysno::mmap, [hint, size, protection, flags, u64::MAX, 0]) }
}

/// Records where the code cache is, but for a `hole` in it.
pub fn set_cache(extent: Range<u64>, hole: Range<u64>) {
    for (slot, bound) in CACHE.iter().zip([extent.start, hole.start, hole.end, extent.end]) {
        slot.store(bound, Ordering::Relaxed);
    }
}

/// All of weft's addresses, in order.
pub fn ranges() -> [Range<u64>; 4] {
    let area = area_start()..area_start().saturating_add(USED.load(Ordering::Relaxed));
    let [start, hole_start, hole_end, end] = CACHE.each_ref().map(|bound| bound.load(Ordering::Relaxed));
    let mut ranges = [image(), area, start..hole_start, hole_end..end];
    ranges.sort_unstable_by_key(|range| range.start);
    ranges
}

/// Whether any of `range` is weft's.
pub fn overlaps(range: &Range<u64>) -> bool {
    ranges().iter().any(|own| own.start.max(range.start) < own.end.min(range.end))
}

/// The parts of `range` that are not weft's.
pub fn outside(range: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let mut from = range.start;
    ranges().into_iter().chain(std::iter::once(u64::MAX..u64::MAX)).filter_map(move |own| {
        let part = from..own.start.min(range.end);
        from = from.max(own.end);
        (!part.is_empty()).then_some(part)
    })
}
