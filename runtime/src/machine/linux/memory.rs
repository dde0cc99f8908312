//! The calls that map memory.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_PRIVATE, MAP_SHARED, MREMAP_MAYMOVE};

use super::{Answer, Call, require};
use crate::kernel::{Errno, errno};
use crate::machine::memory::PAGE;
use crate::machine::processor::check_pages;
use crate::machine::{Protection, lock};

const CHUNK: usize = 1 << 16;

impl Call<'_> {
    /// The whole pages that hold `length` bytes at `address`, which starts one.
    fn pages(&self, address: u64, length: u64) -> Answer<Range<u64>> {
        Ok(check_pages(self.request.isa, address, length.checked_next_multiple_of(PAGE).ok_or(Errno::ENOMEM)?)?)
    }

    fn is_free(&self, range: &Range<u64>) -> bool {
        lock(&self.state.memory).regions.within(range.clone()).next().is_none()
    }

    fn set(&mut self, range: Range<u64>, protection: Protection) -> Answer {
        Ok(self.state.with_memory(|memory| memory.protect(range, protection)).map(|()| 0)?)
    }

    pub(super) fn unmap(&mut self, address: u64, length: u64) -> Answer {
        let range = self.pages(address, length)?;
        Ok(self.state.with_memory(|memory| memory.unmap(range)).map(|()| 0)?)
    }

    /// Fills new pages from what `source` gives for each offset, until it gives nothing. Zeros cost no memory.
    fn copy_into(&mut self, range: Range<u64>, source: impl Fn(&Self, u64, &mut [u8]) -> Answer<usize>) -> Answer {
        let (mut room, mut done) = (vec![0; CHUNK], 0);
        while let left @ 1.. = range.end - range.start - done
            && let length @ 1.. = source(self, done, &mut room[..CHUNK.min(left as usize)])?
        {
            if room[..length].iter().fold(0, |all, byte| all | byte) != 0 {
                self.state.write(range.start + done, &room[..length], None)?;
            }
            done += length as u64;
        }
        Ok(range.start)
    }

    /// `brk`, which reports failure by giving the old end.
    pub(super) fn move_break(&mut self, wanted: u64) -> Answer {
        let (start, old) = (self.state.program.loaded.layout.end, self.kernel().heap_end);
        let Some(new) = wanted.checked_next_multiple_of(PAGE).filter(|_| start > 0 && wanted >= start) else {
            return Ok(old);
        };
        let moved = match old.next_multiple_of(PAGE) {
            end if new == end => Ok(0),
            end if new < end => self.unmap(new, end - new),
            end => self.pages(end, new - end).and_then(|range| {
                require(self.is_free(&range), Errno::ENOMEM)?;
                self.set(range, Protection::READ_WRITE)
            }),
        };
        if super::unless_refused(moved)?.is_some() {
            self.kernel().heap_end = wanted;
        }
        Ok(self.kernel().heap_end)
    }

    /// `mmap`. A file's pages are a copy, so no mapping can write to one.
    pub(super) fn map(&mut self, [address, length, protection, flags, number, offset]: [u64; 6]) -> Answer {
        let (size, protection, flags) = (self.pages(0, length)?.end, protection as i32, flags as i32);
        require(flags & (MAP_SHARED | MAP_PRIVATE) != 0 && offset.is_multiple_of(PAGE), Errno::EINVAL)?;
        let host = (flags & MAP_ANONYMOUS == 0).then(|| self.kernel().descriptors.file(number, Errno::ENODEV));
        let host = host.transpose()?;
        require(host.is_none() || flags & MAP_SHARED == 0, Errno::ENODEV)?;
        let range = match self.pages(address, size) {
            range if flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) != 0 => range?,
            Ok(range) if address != 0 && self.is_free(&range) => range,
            _ => self.state.find_free(size).map(|start| start..start + size).ok_or(Errno::ENOMEM)?,
        };
        if !self.is_free(&range) {
            require(flags & MAP_FIXED_NOREPLACE == 0, Errno::EEXIST)?;
            self.unmap(range.start, size)?;
        }
        let protection = Protection::from_bits(protection);
        let Some(host) = host else { return self.set(range.clone(), protection).map(|_| range.start) };
        // The copy counts toward the limit whatever its protection.
        self.set(range.clone(), Protection::READ)?;
        let read = |_: &Self, done, room: &mut [u8]| {
            Ok(host.file.read_at(room, offset.saturating_add(done)).map_err(errno)?)
        };
        let copied = self.copy_into(range.clone(), read);
        if copied.is_ok() { self.set(range, protection) } else { self.unmap(range.start, size) }.and(copied)
    }

    pub(super) fn protect(&mut self, address: u64, length: u64, protection: u64) -> Answer {
        if length == 0 {
            return Ok(0);
        }
        let range = self.pages(address, length)?;
        require(lock(&self.state.memory).regions.refusal(range.clone(), None).is_none(), Errno::ENOMEM)?;
        self.set(range, Protection::from_bits(protection as i32))
    }

    /// `mremap`, to wherever there is room.
    pub(super) fn remap(&mut self, address: u64, old_length: u64, new_length: u64, flags: u64) -> Answer {
        require(flags as i32 & !MREMAP_MAYMOVE == 0, Errno::EINVAL)?;
        let (old, size) = (self.pages(address, old_length)?, self.pages(0, new_length)?.end);
        let first = lock(&self.state.memory).regions.within(old.clone()).next();
        let (_, protection) = first.filter(|(part, _)| *part == old).ok_or(Errno::EFAULT)?;
        let Some(growth @ 1..) = size.checked_sub(old.end - old.start) else {
            return if address + size == old.end {
                Ok(0)
            } else {
                self.unmap(address + size, old.end - address - size)
            }
            .map(|_| address);
        };
        if let Some(added) = self.pages(old.end, growth).ok().filter(|added| self.is_free(added)) {
            return self.set(added, protection).map(|_| address);
        }
        require(flags as i32 & MREMAP_MAYMOVE != 0 && protection != Protection::NONE, Errno::ENOMEM)?;
        // With room to double, a block that grows by little steps is copied only a few times.
        let roomy = self.state.find_free(size.saturating_mul(2)).filter(|&start| start < 1 << 32);
        let start = roomy.or_else(|| self.state.find_free(size)).ok_or(Errno::ENOMEM)?;
        self.set(start..start + size, protection)?;
        self.copy_into(start..start + size - growth, |this, done, room| {
            Ok(this.state.read(address + done, room, None).map(|()| room.len())?)
        })?;
        self.unmap(address, old_length).map(|_| start)
    }

    /// `madvise`. Only `MADV_DONTNEED` has an effect that a guest can count on.
    pub(super) fn advise(&mut self, address: u64, length: u64, advice: u64) -> Answer {
        use libc::{MADV_DODUMP, MADV_DONTDUMP, MADV_FREE, MADV_HUGEPAGE, MADV_NOHUGEPAGE, MADV_NORMAL, MADV_WILLNEED};
        match advice as i32 {
            libc::MADV_DONTNEED if length > 0 => {
                let range = self.pages(address, length)?;
                let parts: Vec<_> = lock(&self.state.memory).regions.within(range).collect();
                for (part, protection) in parts {
                    self.unmap(part.start, part.end - part.start)?;
                    self.set(part, protection)?;
                }
                Ok(0)
            }
            MADV_NORMAL..=MADV_WILLNEED | libc::MADV_DONTNEED | MADV_FREE => Ok(0),
            MADV_HUGEPAGE | MADV_NOHUGEPAGE | MADV_DONTDUMP | MADV_DODUMP => Ok(0),
            _ => Err(Errno::EINVAL.into()),
        }
    }
}
