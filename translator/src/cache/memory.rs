//! The executable memory of the cache, handed out by a bump pointer and patched atomically.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::{AtomicU16, AtomicU64, Ordering};

use memmap2::{Advice, MmapOptions, MmapRaw};

use super::Entry;
use crate::HostAddress;
use crate::address::PAGE_SIZE;

const HUGE_PAGE: usize = 2 << 20;
/// There are counters for one block to this many bytes of code.
const BYTES_PER_BLOCK: usize = 32;

/// A position in [`CodeMemory`]. Zero is never the position of code.
pub(crate) type Offset = u32;

/// Memory that holds generated code and the tables that it reads.
pub(crate) struct CodeMemory {
    mapping: MmapRaw,
    /// Aligned to a huge page, so that the tables and the first blocks cost one page fault.
    base: *mut u8,
    /// The same code, writable, if it is not writable where it runs.
    alias: Option<MmapRaw>,
    size: u32,
    used: u32,
    counters_offset: usize,
    counter_pairs: usize,
}

// SAFETY: the mapping is owned, and Rust writes to it only through `&mut self`.
unsafe impl Send for CodeMemory {}

impl CodeMemory {
    /// Reserves `size` bytes, which take up memory only when they are used.
    pub fn new(size: u32) -> io::Result<Self> {
        let counter_pairs = (size as usize / BYTES_PER_BLOCK).min(Entry::MAX_BLOCKS) + 1;
        let mapping = MmapRaw::from(
            MmapOptions::new()
                .len(Self::counters_offset(size) + counter_pairs * 4 + HUGE_PAGE)
                .no_reserve_swap()
                .map_anon()?,
        );
        let base = mapping.as_mut_ptr().map_addr(|address| address.next_multiple_of(HUGE_PAGE));
        Ok(Self {
            mapping,
            base,
            alias: None,
            size,
            used: 0,
            counters_offset: Self::counters_offset(size),
            counter_pairs,
        })
    }

    /// Makes this the cache of a whole process: in huge pages, and private so that `fork` copies it.
    pub fn dedicate(&mut self, executable: bool) -> io::Result<()> {
        let (mapping, everything) = (&self.mapping, libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC);
        // SAFETY: the range is this mapping.
        if executable && unsafe { libc::mprotect(mapping.as_mut_ptr().cast(), mapping.len(), everything) } != 0 {
            return Err(io::Error::last_os_error());
        }
        // Huge pages only save time, so a kernel without them is no error.
        let _ = mapping.advise_range(Advice::HugePage, 0, self.counters_offset + HUGE_PAGE - PAGE_SIZE as usize);
        Ok(())
    }

    /// Makes the memory from the page at `start` on executable and read-only, and maps it again elsewhere for writing.
    pub fn split(&mut self, start: Offset) -> io::Result<()> {
        let checked = |failed: bool| if failed { Err(io::Error::last_os_error()) } else { Ok(()) };
        // SAFETY: the name is a C string.
        let descriptor = unsafe { libc::memfd_create(c"weft-code".as_ptr(), libc::MFD_CLOEXEC) };
        checked(descriptor < 0)?;
        // SAFETY: the descriptor is new.
        let file = unsafe { File::from_raw_fd(descriptor) };
        file.set_len(self.size.into())?;
        self.alias = Some(MmapRaw::map_raw(&file)?);
        let (place, length) = (self.base.wrapping_add(start as usize).cast(), (self.size - start) as usize);
        let (protection, flags) = (libc::PROT_READ | libc::PROT_EXEC, libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: the range is in this mapping, and nothing is there yet.
        checked(
            unsafe { libc::mmap(place, length, protection, flags, file.as_raw_fd(), start.into()) } == libc::MAP_FAILED,
        )
    }

    /// Unmaps the room for code beyond `size`, and returns all the addresses that have been given up.
    ///
    /// # Safety
    /// This must never be dropped, as that would unmap whatever has taken those addresses.
    pub unsafe fn shrink(&mut self, size: usize) -> Range<u64> {
        let (old, new) = (Self::counters_offset(self.size), size.next_multiple_of(HUGE_PAGE));
        if new < old {
            // SAFETY: the range is this mapping's, and the caller leaves room for all that is in use.
            unsafe { libc::munmap(self.base.add(new).cast(), old - new) };
            self.size = new as u32;
        }
        self.base as u64 + new.min(old) as u64..self.base as u64 + self.counters_offset as u64
    }

    /// The counters come after the code, where they take no huge page.
    fn counters_offset(size: u32) -> usize {
        (size as usize).next_multiple_of(HUGE_PAGE)
    }

    /// A pair of counters for each block that there can be, and one more.
    pub fn counters(&self) -> &[[AtomicU16; 2]] {
        // SAFETY: the mapping has this room, aligned and apart from the code, and any bits are a valid counter.
        unsafe { std::slice::from_raw_parts(self.base.add(self.counters_offset).cast(), self.counter_pairs) }
    }

    /// The addresses that the mapping takes up.
    pub fn extent(&self) -> Range<u64> {
        let start = self.mapping.as_ptr() as u64;
        start..start + (self.mapping.len() as u64).next_multiple_of(PAGE_SIZE)
    }

    pub fn address(&self, offset: Offset) -> HostAddress {
        HostAddress(self.base as u64 + u64::from(offset))
    }

    pub fn offset(&self, address: HostAddress) -> Offset {
        (address.0 - self.base as u64) as Offset
    }

    /// Where the next allocation starts.
    pub fn used(&self) -> Offset {
        self.used
    }

    pub fn available(&self) -> usize {
        (self.size - self.used) as usize
    }

    pub fn allocate(&mut self, bytes: usize) -> Offset {
        assert!(bytes <= self.available(), "the cache checks for room before it allocates");
        self.used += bytes as u32;
        self.used - bytes as u32
    }

    /// Frees everything from `offset` on.
    pub fn truncate(&mut self, offset: Offset) {
        self.used = offset;
    }

    fn pointer(&self, offset: Offset, bytes: usize) -> *mut u8 {
        assert!(offset as usize + bytes <= self.used as usize);
        self.base.wrapping_add(offset as usize)
    }

    /// Where code is written.
    fn writable(&self, offset: Offset, bytes: usize) -> *mut u8 {
        let pointer = self.pointer(offset, bytes);
        self.alias.as_ref().map_or(pointer, |alias| alias.as_mut_ptr().wrapping_add(offset as usize))
    }

    pub fn bytes(&self, range: Range<Offset>) -> &[u8] {
        // SAFETY: `pointer` checks the range, and generated code writes only to the probe tables, never to code.
        unsafe { std::slice::from_raw_parts(self.pointer(range.start, range.len()), range.len()) }
    }

    /// Writes bytes that no thread can be running.
    pub fn write(&mut self, offset: Offset, bytes: &[u8]) {
        // SAFETY: `pointer` checks the range.
        unsafe { self.writable(offset, bytes.len()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    /// Changes four bytes of code that threads may be running, with one store.
    pub fn patch(&mut self, offset: Offset, value: u32) {
        // SAFETY: `pointer` checks the range, and the emitter has placed it where a store is atomic.
        unsafe { crate::host::x64::store_code_word(self.writable(offset, 4), value) }
    }

    /// A run of aligned words that generated code reads and writes too.
    pub fn words(&self, offset: Offset, count: usize) -> &[AtomicU64] {
        assert!(offset.is_multiple_of(8));
        // SAFETY: the range is checked and aligned, and every access to it is a single word.
        unsafe { std::slice::from_raw_parts(self.pointer(offset, count * 8).cast(), count) }
    }

    /// Sets every word of a run that no thread can be reading.
    pub fn fill(&mut self, offset: Offset, count: usize, value: u64) {
        let words = self.words(offset, count).as_ptr().cast::<u64>().cast_mut();
        // SAFETY: `words` checks the range, and no thread is in the cache.
        unsafe { std::slice::from_raw_parts_mut(words, count) }.fill(value);
        std::sync::atomic::fence(Ordering::Release);
    }
}
