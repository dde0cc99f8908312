//! A private address space for one guest, and the rewriting that keeps translated code inside it.
//!
//! One mapping holds the processor, a table of pages, an edge map and then, between guards, a window for the lowest
//! [`WINDOW_SIZE`] bytes of guest memory. Code reaches all of these from the processor's address, so it has no address
//! of any one sandbox in it and many can share it. One sandbox of a process can instead have its window at the host's
//! own address zero, where accesses keep the guest's address modes.
//!
//! Code finds memory in one of three ways, which its [`Probes`](crate::instrument::Probes) choose: it checks that the
//! address is in the window, whose pages the owner protects; it looks in the table; or it asks the observer. If either
//! of the first two fails, the guest stops before the instruction. A single step always asks.

pub(crate) mod confine;

use std::io;
use std::mem::offset_of;
use std::ops::Range;
use std::ptr::NonNull;

use memmap2::{MmapOptions, MmapRaw};

use crate::Vcpu;
use crate::address::PAGE_SIZE;
use crate::instrument::EDGE_MAP_SIZE;

/// The guest addresses below this are in the window.
pub const WINDOW_SIZE: u64 = 1 << 32;
/// The inaccessible bytes on each side of the window. An address that is near a checked one needs no check.
const GUARD_SIZE: u64 = 1 << 18;
/// A host keeps some of the addresses below this from being mapped.
const LOW_FLOOR: u64 = 1 << 16;
const TABLE_ENTRIES: usize = 1024;

/// A guest page that is in the table.
#[derive(Clone, Copy)]
#[repr(C)]
struct Entry {
    /// The page's last address. Zero matches none.
    last: u64,
    /// The host's address less the guest's.
    addend: u64,
}

/// The start of the mapping.
#[repr(C)]
struct Head {
    vcpu: Vcpu,
    /// For loads, and for stores.
    tables: [[Entry; TABLE_ENTRIES]; 2],
    edges: [u8; EDGE_MAP_SIZE],
}

const HEAD_SIZE: u64 = (size_of::<Head>() as u64).next_multiple_of(PAGE_SIZE);
const WINDOW: u64 = HEAD_SIZE + GUARD_SIZE;
pub(crate) const EDGES: usize = offset_of!(Head, edges);

/// The memory that a translator made by [`Translator::confined`](crate::Translator::confined) runs a guest in.
pub struct Sandbox {
    mapping: MmapRaw,
    /// The host's lowest addresses, if the window is there rather than in `mapping`.
    low: Option<Range<usize>>,
}

/// Reserves every address up to the end of a window at zero that the host lets this process have, if all are free.
fn reserve_low() -> Option<Range<usize>> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_FIXED_NOREPLACE;
    for start in (0..=LOW_FLOOR as usize).step_by(PAGE_SIZE as usize) {
        let range = start..(WINDOW_SIZE + GUARD_SIZE) as usize;
        // SAFETY: the flags let this replace nothing.
        let placed = unsafe { libc::mmap(start as *mut _, range.len(), libc::PROT_NONE, flags, -1, 0) };
        if placed != libc::MAP_FAILED {
            assert_eq!(placed.expose_provenance(), start, "the kernel has ignored MAP_FIXED_NOREPLACE");
            return Some(range);
        }
        if io::Error::last_os_error().kind() != io::ErrorKind::PermissionDenied {
            break;
        }
    }
    None
}

impl Sandbox {
    /// Reserves the addresses, with every page of the window inaccessible, and puts a new processor there. If it
    /// `prefers_low` and the host's lowest addresses are free, those are the window.
    pub fn new(prefers_low: bool) -> io::Result<Self> {
        let length = (WINDOW + WINDOW_SIZE + GUARD_SIZE) as usize;
        let mapping = MmapRaw::from(MmapOptions::new().len(length).no_reserve_swap().map_anon()?);
        let start = mapping.as_mut_ptr();
        // SAFETY: the range is in the mapping that was just made.
        if unsafe { libc::mprotect(start.add(HEAD_SIZE as usize).cast(), length - HEAD_SIZE as usize, libc::PROT_NONE) }
            != 0
        {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the head is writable and aligned, and zeros are right for the rest of it.
        unsafe { start.cast::<Vcpu>().write(Vcpu::unattached()) };
        Ok(Self { mapping, low: prefers_low.then(reserve_low).flatten() })
    }

    /// Whether guest addresses in the window are the host's, so that code may have [`Probes::LOW`](crate::instrument::Probes::LOW).
    pub fn is_low(&self) -> bool {
        self.low.is_some()
    }

    /// The guest addresses that the window can hold. All others of it stay inaccessible.
    #[inline]
    pub fn range(&self) -> Range<u64> {
        if self.low.is_some() { LOW_FLOOR..WINDOW_SIZE } else { 0..WINDOW_SIZE }
    }

    fn head(&self) -> *mut Head {
        self.mapping.as_mut_ptr().cast()
    }

    /// The processor, which lives as long as this does.
    pub fn vcpu(&self) -> NonNull<Vcpu> {
        NonNull::new(self.head().cast()).expect("a mapping is not at address zero")
    }

    /// Where the window has the guest's `address`.
    pub fn host(&self, address: u64) -> *mut u8 {
        assert!(self.range().contains(&address));
        match self.low {
            Some(_) => std::ptr::with_exposed_provenance_mut(address as usize),
            None => self.mapping.as_mut_ptr().wrapping_add((WINDOW + address) as usize),
        }
    }

    /// The host addresses at which an interpreter's accesses can fault.
    pub fn extent(&self) -> Range<u64> {
        let start = self.mapping.as_ptr() as u64;
        start + HEAD_SIZE..start + self.mapping.len() as u64
    }

    /// The edge map, which only a running guest changes.
    pub fn edges(&self) -> *mut [u8; EDGE_MAP_SIZE] {
        self.head().wrapping_byte_add(EDGES).cast()
    }

    fn entry(&self, writes: bool, address: u64) -> *mut Entry {
        // SAFETY: the place is in the head.
        unsafe { &raw mut (*self.head()).tables[usize::from(writes)][(address / PAGE_SIZE) as usize % TABLE_ENTRIES] }
    }

    /// The host's address of `size` bytes at `address`, from one to a page, if the table has them.
    #[inline]
    pub fn look_up(&self, address: u64, size: u64, writes: bool) -> Option<*mut u8> {
        // SAFETY: entries change only through `enter` and `remove`, whose callers exclude this.
        let Entry { last, addend } = unsafe { *self.entry(writes, address) };
        (address.wrapping_add(size - 1) | (PAGE_SIZE - 1) == last)
            .then(|| std::ptr::with_exposed_provenance_mut(address.wrapping_add(addend) as usize))
    }

    /// Puts the page of `address` in the table for loads or for stores, and says whether its entry was empty.
    ///
    /// # Safety
    /// No other thread may be using the sandbox. `host` must stand for `address`, and its page must allow such accesses
    /// until it is removed.
    pub unsafe fn enter(&self, address: u64, writes: bool, host: *mut u8) -> bool {
        let entry =
            Entry { last: address | (PAGE_SIZE - 1), addend: (host.expose_provenance() as u64).wrapping_sub(address) };
        // SAFETY: the caller excludes other users.
        unsafe { self.entry(writes, address).replace(entry).last == 0 }
    }

    /// Empties the entry that the page of `address` would have.
    ///
    /// # Safety
    /// No other thread may be using the sandbox.
    pub unsafe fn remove(&self, address: u64, writes: bool) {
        // SAFETY: the caller excludes other users.
        unsafe { (*self.entry(writes, address)).last = 0 };
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        // SAFETY: `new` put it there.
        unsafe { self.vcpu().drop_in_place() };
        if let Some(range) = self.low.take() {
            // SAFETY: `new` reserved the range.
            unsafe { libc::munmap(range.start as *mut _, range.len()) };
        }
    }
}
