//! A machine's memory, as its embedder and its Linux reach it.

use std::ops::Range;

use weft_translator::sandbox::WINDOW_SIZE;

use super::memory::{EVERYWHERE, PAGE, Protection};
use super::processor::{check_pages, last_page};
use super::{AccessKind, Error, Machine, State, lock};

impl State {
    /// Reads bytes that are mapped, and that allow a guest's access of `kind` if there is one.
    #[inline]
    pub(super) fn read(&self, address: u64, buffer: &mut [u8], kind: Option<AccessKind>) -> Result<(), Error> {
        let length = buffer.len() as u64;
        if let Some(host) = (1..=PAGE).contains(&length).then(|| self.sandbox.look_up(address, length, false)).flatten()
        {
            // SAFETY: the table has only pages that can be read, and the guest is not running.
            unsafe { host.copy_to_nonoverlapping(buffer.as_mut_ptr(), buffer.len()) };
            return Ok(());
        }
        self.read_slowly(address, buffer, kind)
    }

    #[inline(never)]
    fn read_slowly(&self, address: u64, buffer: &mut [u8], kind: Option<AccessKind>) -> Result<(), Error> {
        let mut memory = lock(&self.memory);
        memory.check_health()?;
        if buffer.is_empty() { Ok(()) } else { memory.read(address, buffer, kind) }
    }

    /// The address of `size` free bytes, well below the stack.
    pub(super) fn find_free(&self, size: u64) -> Option<u64> {
        const LOW: Range<u64> = 0x1_0000..0xfe00_0000;
        let (high, memory) = (WINDOW_SIZE..last_page(self.isa).min(1 << 47), lock(&self.memory));
        [LOW, high]
            .into_iter()
            .filter(|bounds| !bounds.is_empty())
            .find_map(|bounds| memory.regions.find_free(bounds, size))
    }

    /// As [`Self::read`], up to a zero or for `most` bytes.
    pub(super) fn read_string(&self, address: u64, most: usize, kind: Option<AccessKind>) -> Result<Vec<u8>, Error> {
        let mut text = Vec::new();
        for (page, within, among) in super::memory::pieces(address, most) {
            text.resize(among.end, 0);
            self.read(page + within.start as u64, &mut text[among.clone()], kind)?;
            if let Some(length) = text[among.clone()].iter().position(|&byte| byte == 0) {
                text.truncate(among.start + length);
                break;
            }
        }
        Ok(text)
    }

    /// As [`Self::read`], for writing.
    #[inline]
    pub(super) fn write(&mut self, address: u64, bytes: &[u8], kind: Option<AccessKind>) -> Result<(), Error> {
        let length = bytes.len() as u64;
        if let Some(host) = (1..=PAGE).contains(&length).then(|| self.sandbox.look_up(address, length, true)).flatten()
        {
            // SAFETY: this table has only pages that can be written unannounced, and the guest is not running.
            unsafe { host.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
            return Ok(());
        }
        self.write_slowly(address, bytes, kind)
    }

    #[inline(never)]
    fn write_slowly(&mut self, address: u64, bytes: &[u8], kind: Option<AccessKind>) -> Result<(), Error> {
        if bytes.is_empty() { Ok(()) } else { self.with_memory(|memory| memory.write(address, bytes, kind)) }
    }

    /// Reads 4 or 8 bytes, as the guest's own load would.
    #[inline(always)]
    pub(super) fn read_word(&self, address: u64, size: usize) -> Result<u64, Error> {
        let mut bytes = [0; 8];
        // Copies of a known length need no call.
        match size {
            4 => self.read(address, &mut bytes[..4], Some(AccessKind::Read)),
            _ => self.read(address, &mut bytes, Some(AccessKind::Read)),
        }?;
        Ok(u64::from_le_bytes(bytes))
    }

    /// Writes 4 or 8 bytes, as the guest's own store would.
    #[inline(always)]
    pub(super) fn write_word(&mut self, address: u64, size: usize, bits: u64) -> Result<(), Error> {
        match size {
            4 => self.write(address, &bits.to_le_bytes()[..4], Some(AccessKind::Write)),
            _ => self.write(address, &bits.to_le_bytes(), Some(AccessKind::Write)),
        }
    }
}

impl<T> Machine<T> {
    /// Maps `size` bytes of zeros at `address`. Both are multiples of 4 KiB. Memory below 4 GiB is the fastest.
    pub fn map(&mut self, address: u64, size: u64, protection: Protection) -> Result<(), Error> {
        let range = check_pages(self.isa(), address, size)?;
        self.state.must_leave = true;
        self.state.with_memory(|memory| {
            let taken = memory.regions.within(range.clone()).next();
            taken.map_or_else(|| memory.protect(range, protection), |(part, _)| Err(Error::Overlap(part.start)))
        })
    }

    /// Maps at least `size` bytes of zeros wherever there is room, below 4 GiB if it can, and gives their address.
    pub fn allocate(&mut self, size: u64, protection: Protection) -> Result<u64, Error> {
        let size = size.max(1).checked_next_multiple_of(PAGE).ok_or(Error::MemoryLimit)?;
        let address = self.state.find_free(size).ok_or(Error::MemoryLimit)?;
        self.map(address, size, protection).map(|()| address)
    }

    /// Unmaps whatever is mapped among these pages.
    pub fn unmap(&mut self, address: u64, size: u64) -> Result<(), Error> {
        let range = check_pages(self.isa(), address, size)?;
        self.state.must_leave = true;
        self.state.with_memory(|memory| memory.unmap(range))
    }

    /// Changes the protection of these pages, which must all be mapped.
    pub fn protect(&mut self, address: u64, size: u64, protection: Protection) -> Result<(), Error> {
        let range = check_pages(self.isa(), address, size)?;
        self.state.must_leave = true;
        self.state.with_memory(|memory| match memory.regions.refusal(range.clone(), None) {
            Some(address) => Err(Error::Inaccessible(address)),
            None => memory.protect(range, protection),
        })
    }

    /// Every mapping, in order. Neighbours with the same protection are one.
    pub fn mappings(&self) -> Vec<(Range<u64>, Protection)> {
        let joined: rangemap::RangeMap<_, _> = lock(&self.state.memory).regions.within(EVERYWHERE).collect();
        joined.into_iter().collect()
    }

    /// Fills `buffer` from mapped memory, whatever its protection. No hook sees this.
    #[inline]
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> Result<(), Error> {
        self.state.read(address, buffer, None)
    }

    /// The `N` bytes at `address`, as [`Self::read`] gives them.
    #[inline]
    pub fn read_array<const N: usize>(&self, address: u64) -> Result<[u8; N], Error> {
        let mut bytes = [0; N];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    /// The bytes at `address` up to a zero, or `most` of them if none comes sooner.
    pub fn read_string(&self, address: u64, most: usize) -> Result<Vec<u8>, Error> {
        self.state.read_string(address, most, None)
    }

    /// Writes to mapped memory, whatever its protection: all of `bytes`, or none. No hook sees this. Code that it changes
    /// runs as changed from the next instruction on.
    #[inline]
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Error> {
        self.state.write(address, bytes, None)
    }
}
