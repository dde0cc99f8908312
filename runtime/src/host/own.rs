//! The addresses that belong to weft, which the guest must neither see nor unmap.
//!
//! Memory that weft needs while the guest runs comes from one area far below the kernel's usual choice. It therefore
//! never fills a hole that the guest has made and means to use.
//!
//! Under a limit on address space, a guest may take the last page and then go on running. So part of the area is then
//! mapped ahead, as a reserve for the heap, and the code cache grows only while that is whole.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::{Errno, Outcome, Sysno, lock, system_call};

/// Mappings in the area are aligned for huge pages.
pub const HUGE_PAGE: u64 = 2 << 20;
/// How far the area is below weft's own image: beyond most programs' mappings, yet where sanitizers allow libraries.
const DISTANCE: u64 = 256 << 30;

/// How much of the area is mapped.
static MAPPED: AtomicU64 = AtomicU64::new(0);
/// `fork` needs no hold on this: it is taken only under the locks of the heap, the stacks or the translator.
static RESERVE: Mutex<Reserve> = Mutex::new(Reserve { size: 0, wanted: 0 });
/// The start of the code cache, of the part that it has given up and of the rest, and its end.
static CACHE: [AtomicU64; 4] = [const { AtomicU64::new(0) }; _];

/// The guest has no addresses from here up.
static GUEST_LIMIT: AtomicU64 = AtomicU64::new(u64::MAX);

unsafe extern "C" {
    static __ehdr_start: u8;
    static _end: u8;
}

fn image() -> Range<u64> {
    &raw const __ehdr_start as u64..(&raw const _end as u64).next_multiple_of(4096)
}

/// What the linker made to tell this build of weft from every other.
pub fn build_id() -> Option<&'static [u8]> {
    const HEADING: usize = 16;
    const KIND_AND_OWNER: &[u8] = b"\x03\0\0\0GNU\0";
    let start = image().start;
    // SAFETY: the header, the program headers and the notes are all in the first segment, at their offsets in the file.
    let notes = unsafe {
        let header = &*(start as *const libc::Elf64_Ehdr);
        let segments = (start + header.e_phoff) as *const libc::Elf64_Phdr;
        let segments = std::slice::from_raw_parts(segments, header.e_phnum.into());
        let notes = segments.iter().filter(|it| it.p_type == libc::PT_NOTE);
        notes.map(move |it| std::slice::from_raw_parts((start + it.p_offset) as *const u8, it.p_filesz as usize))
    };
    notes.into_iter().find_map(|notes| {
        let at = (0..notes.len()).step_by(4).find(|&at| notes.get(at + 8..at + HEADING) == Some(KIND_AND_OWNER))?;
        notes[at + HEADING..].get(..notes[at + 4].into())
    })
}

fn area_start() -> u64 {
    image().start.wrapping_sub(DISTANCE) & !(HUGE_PAGE - 1)
}

/// The end of what is mapped, which nothing uses yet.
struct Reserve {
    size: u64,
    wanted: u64,
}

fn map_near(hint: u64, size: u64, flags: i32) -> Outcome {
    let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
    let flags = (flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) as u64;
    // SAFETY: callers replace nothing.
    unsafe { system_call(Sysno::mmap, [hint, size, protection, flags, u64::MAX, 0]) }
}

impl Reserve {
    fn end() -> u64 {
        area_start().wrapping_add(MAPPED.load(Ordering::Relaxed))
    }

    fn grow_to(&mut self, size: u64) -> Outcome<()> {
        if let missing @ 1.. = size.saturating_sub(self.size) {
            map_near(Self::end(), missing, libc::MAP_FIXED_NOREPLACE)?;
            MAPPED.fetch_add(missing, Ordering::Relaxed);
            self.size = size;
        }
        Ok(())
    }
}

/// Maps `size` bytes of zeroed, writable memory for good. `size` must be a multiple of [`HUGE_PAGE`]. Only a caller
/// that cannot fail may use up the reserve.
pub fn map(size: u64, is_vital: bool) -> Outcome {
    let mut reserve = lock(&RESERVE);
    let needed = size + if is_vital { 0 } else { reserve.wanted };
    if reserve.grow_to(needed).is_err() {
        // The guest may have mapped something in the way.
        return map_near(0, size, 0);
    }
    let start = Reserve::end() - reserve.size;
    reserve.size -= size;
    Ok(start)
}

/// Starts to keep a reserve.
pub fn expect_shortage(heap_size: u64) {
    lock(&RESERVE).wanted = HUGE_PAGE;
    renew_reserve(heap_size);
}

/// Makes the reserve, if there is one, large enough for every table in the heap to double. Returns whether it is.
pub fn renew_reserve(heap_size: u64) -> bool {
    let mut reserve = lock(&RESERVE);
    if reserve.wanted != 0 {
        reserve.wanted = heap_size + HUGE_PAGE;
    }
    let wanted = reserve.wanted;
    reserve.grow_to(wanted) != Err(Errno::ENOMEM)
}

/// Records where the code cache is, but for a `hole` in it.
pub fn set_cache(extent: Range<u64>, hole: Range<u64>) {
    for (slot, bound) in CACHE.iter().zip([extent.start, hole.start, hole.end, extent.end]) {
        slot.store(bound, Ordering::Relaxed);
    }
}

/// Counts every address from `start` up as weft's.
pub fn claim_from(start: u64) {
    GUEST_LIMIT.store(start, Ordering::Relaxed);
}

/// All of weft's addresses, in order.
pub fn ranges() -> [Range<u64>; 5] {
    let area = area_start()..area_start().saturating_add(MAPPED.load(Ordering::Relaxed));
    let [start, hole_start, hole_end, end] = CACHE.each_ref().map(|bound| bound.load(Ordering::Relaxed));
    let mut ranges = [image(), area, start..hole_start, hole_end..end, GUEST_LIMIT.load(Ordering::Relaxed)..u64::MAX];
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
