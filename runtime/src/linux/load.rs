//! Maps an ELF file's segments into this process.

use std::ops::Range;
use std::os::fd::AsRawFd;

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE, MAP_PRIVATE, PROT_NONE, PROT_WRITE};
use weft_translator::address::PAGE_SIZE;

use super::low;
use super::memory::{Memory, host_protection, pages};
use super::program::Loadable;
use crate::elf::Segment;
use crate::host::{Errno, Outcome, Sysno, own, system_call};

/// Where an image went.
pub struct Loaded {
    /// What was added to each address in the file.
    pub bias: u64,
    pub end: u64,
}

fn map(range: &Range<u64>, protection: i32, flags: i32, file: i32, offset: u64) -> Outcome {
    if flags & MAP_FIXED != 0 && own::overlaps(range) {
        return Err(Errno::EEXIST);
    }
    let (protection, flags) = (protection as u64, (flags | MAP_PRIVATE) as u64);
    // SAFETY: the range is not weft's.
    unsafe { system_call(Sysno::mmap, [range.start, range.end - range.start, protection, flags, file as u64, offset]) }
}

fn unmap(range: Range<u64>) -> Outcome {
    // SAFETY: callers pass what is left of their own reservation.
    if range.is_empty() { Ok(0) } else { unsafe { system_call(Sysno::munmap, [range.start, range.end - range.start]) } }
}

pub fn load(loadable: &Loadable, memory: &mut Memory) -> Outcome<Loaded> {
    let image = &loadable.image;
    let mut extents: Vec<_> = image.segments.iter().map(|it| pages(it.address, it.memory_size)).collect();
    extents.sort_unstable_by_key(|extent| extent.start);
    let (start, end) = (extents[0].start, extents.iter().map(|extent| extent.end).max().unwrap_or_default());
    let mut bias = 0;
    if image.is_relocatable {
        // The kernel's choice is next to the code cache, so RIP-relative operands stay in reach.
        let size = (end - start).checked_add(image.alignment - PAGE_SIZE).ok_or(Errno::ENOMEM)?;
        let wanted = match image.isa.word_size() {
            4 => {
                memory.low.claim(image.interpreter.as_ref().map_or(0, |_| memory.low.program_base), size, PAGE_SIZE)?
            }
            _ => 0..size,
        };
        let mut free = map(&wanted, PROT_NONE, MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)?;
        memory.low.release(wanted);
        let reserved_end = free + size;
        bias = free.wrapping_sub(start).wrapping_add(image.alignment - 1) & !(image.alignment - 1);
        for extent in &extents {
            unmap(free..extent.start.wrapping_add(bias))?;
            free = free.max(extent.end.wrapping_add(bias));
        }
        unmap(free..reserved_end)?;
    }
    for segment in &image.segments {
        let placed = Segment {
            address: segment.address.wrapping_add(bias),
            protection: host_protection(segment.protection, memory.may_execute),
            ..*segment
        };
        load_segment(&placed, loadable.executable.file.as_raw_fd())?;
        if placed.address < low::LIMIT {
            memory.low.occupy(pages(placed.address, placed.memory_size));
        }
        memory.set_protection(pages(placed.address, placed.memory_size), segment.protection);
        memory.add_image(pages(placed.address, placed.memory_size), !image.is_relocatable);
    }
    Ok(Loaded { bias, end: end.wrapping_add(bias) })
}

fn load_segment(segment: &Segment, file: i32) -> Outcome<()> {
    let mut zeroed = pages(segment.address, segment.memory_size);
    if segment.file_size != 0 {
        let from_file = pages(segment.address, segment.file_size);
        map(&from_file, segment.protection, MAP_FIXED, file, segment.offset & !(PAGE_SIZE - 1))?;
        if segment.memory_size > segment.file_size && segment.protection & PROT_WRITE != 0 {
            let end = segment.address + segment.file_size;
            super::user::write_unguarded(end, &[0; PAGE_SIZE as usize][..(from_file.end - end) as usize])?;
        }
        zeroed.start = from_file.end;
    }
    if !zeroed.is_empty() {
        map(&zeroed, segment.protection | PROT_WRITE, MAP_FIXED | MAP_ANONYMOUS, -1, 0)?;
    }
    Ok(())
}
