//! Calls that change the guest's mappings. Each runs under the translator's lock, so that no block is translated from
//! memory that is half changed.

use std::ops::Range;

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_PRIVATE, PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};
use weft_translator::Locked;
use weft_translator::address::PAGE_SIZE;

use super::Call;
use crate::host::{Errno, Outcome, Sysno, address_of_mut, own, system_call};
use crate::linux::memory::{Memory, pages};
use crate::linux::process::{invalidate, is_writable_code, release};
use crate::linux::{Thread, procfs};

/// Whether every page of `range` is mapped.
pub fn is_mapped(range: Range<u64>) -> bool {
    // SAFETY: an asynchronous `msync` only checks its range.
    unsafe { system_call(Sysno::msync, [range.start, range.end - range.start, libc::MS_ASYNC as u64]) }.is_ok()
}

/// Records that `range` now holds something else, or nothing.
fn replace(thread: &Thread, locked: &mut Locked<'_, Memory>, range: Range<u64>, protection: i32, is_aliased: bool) {
    if range.is_empty() {
        return;
    }
    if is_writable_code(protection) && !is_aliased {
        thread.process.expect_writable_code(&thread.hidden);
    }
    invalidate(locked, range.clone());
    locked.memory().set_protection(range.clone(), protection);
    locked.memory().set_aliased(range, is_aliased);
}

pub(super) fn map(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [address, length, protection, flags, descriptor, _] = call.arguments;
    let (protection, flags) = (protection as i32, flags as i32);
    if flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) == MAP_FIXED && own::overlaps(&pages(address, length)) {
        return Err(Errno::ENOMEM);
    }
    // A private mapping shows writes to its file until the page is copied, so a writable file can change the code.
    // SAFETY: the call only asks.
    let access = || unsafe { system_call(Sysno::fcntl, [descriptor, libc::F_GETFL as u64]) };
    let is_aliased = flags & libc::MAP_TYPE != MAP_PRIVATE
        || flags & MAP_ANONYMOUS == 0 && access().is_ok_and(|access| access as i32 & libc::O_ACCMODE != libc::O_RDONLY);
    call.arguments[2] = thread.process.host_protection(protection) as u64;
    if !thread.process.abi.is_host() {
        call.arguments[3] &= !(libc::MAP_32BIT as u64);
    }
    let mut locked = thread.process.translator.lock();
    let start = call.pass(thread)?;
    replace(thread, &mut locked, pages(start, length), protection, is_aliased);
    Ok(start)
}

pub(super) fn unmap(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [address, length, ..] = call.arguments;
    let range = pages(address, length);
    let mut locked = thread.process.translator.lock();
    if address == range.start && own::overlaps(&range) {
        for part in own::outside(range.clone()) {
            thread.call(Sysno::munmap, [part.start, part.end - part.start])?;
        }
    } else {
        call.pass(thread)?;
    }
    replace(thread, &mut locked, range, PROT_NONE, false);
    Ok(0)
}

pub(super) fn protect(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [address, length, protection, ..] = call.arguments;
    let (mut range, protection) = (pages(address, length), protection as i32);
    if own::overlaps(&range) {
        return Err(Errno::ENOMEM);
    }
    call.arguments[2] = thread.process.host_protection(protection) as u64;
    let mut locked = thread.process.translator.lock();
    // Other threads can write as soon as the call is made.
    if protection & PROT_WRITE != 0 && address == range.start {
        invalidate(&mut locked, range.clone());
    }
    let result = call.pass(thread);
    match result {
        Ok(_) => {}
        // The kernel changes the pages that come before a hole.
        Err(Errno::ENOMEM) if !is_mapped(range.clone()) => range.end = first_hole(range.clone()),
        Err(_) => return result,
    }
    let stack = locked.memory().stack.clone();
    if protection & libc::PROT_GROWSDOWN != 0 && stack.contains(&range.start) {
        range.start = stack.start;
    } else if is_writable_code(protection) {
        thread.process.expect_writable_code(&thread.hidden);
    }
    if locked.memory().set_protection(range.clone(), protection) {
        invalidate(&mut locked, range.clone());
    }
    if protection == PROT_READ && call.row.number == Sysno::mprotect && !range.is_empty() {
        locked.memory().seal(range);
    }
    result
}

/// The first page of `range` that is not mapped.
fn first_hole(mut range: Range<u64>) -> u64 {
    while range.end - range.start > PAGE_SIZE {
        let middle = range.start.midpoint(range.end) & !(PAGE_SIZE - 1);
        if is_mapped(range.start..middle) { range.start = middle } else { range.end = middle }
    }
    range.start
}

pub(super) fn remap(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [address, old_length, new_length, flags, wanted, _] = call.arguments;
    let old = pages(address, old_length);
    if own::overlaps(&old) || flags as i32 & libc::MREMAP_FIXED != 0 && own::overlaps(&pages(wanted, new_length)) {
        return Err(Errno::EFAULT);
    }
    let mut locked = thread.process.translator.lock();
    // weft's protection splits a mapping, and the kernel moves only a whole one.
    release(&mut locked, old.clone());
    let start = call.pass(thread)?;
    let (protection, is_aliased) = (locked.memory().code_protection(address), locked.memory().is_aliased(address));
    match flags as i32 & libc::MREMAP_DONTUNMAP {
        0 => replace(thread, &mut locked, old, PROT_NONE, false),
        _ => invalidate(&mut locked, old),
    }
    replace(thread, &mut locked, pages(start, new_length), protection, is_aliased);
    Ok(start)
}

pub(super) fn advise(thread: &mut Thread, call: &mut Call) -> Outcome {
    const MADV_GUARD_INSTALL: i32 = 102;
    let [address, length, advice, ..] = call.arguments;
    let range = pages(address, length);
    if own::overlaps(&range) {
        return Err(Errno::ENOMEM);
    }
    match advice as i32 {
        libc::MADV_DONTNEED | libc::MADV_DONTNEED_LOCKED | libc::MADV_FREE | libc::MADV_REMOVE | MADV_GUARD_INSTALL => {
            let mut locked = thread.process.translator.lock();
            invalidate(&mut locked, range);
            call.pass(thread)
        }
        libc::MADV_POPULATE_WRITE => {
            thread.process.prepare_write(range);
            call.pass(thread)
        }
        _ => call.pass(thread),
    }
}

pub(super) fn attach(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [id, _, flags, ..] = call.arguments;
    // SAFETY: all zeros is a valid `shmid_ds`.
    let mut status: libc::shmid_ds = unsafe { std::mem::zeroed() };
    thread.call(Sysno::shmctl, [id, libc::IPC_STAT as u64, address_of_mut(&mut status)])?;
    let mut locked = thread.process.translator.lock();
    let start = call.pass(thread)?;
    let protection = if flags as i32 & libc::SHM_EXEC == 0 { PROT_READ } else { PROT_READ | PROT_EXEC };
    replace(thread, &mut locked, pages(start, status.shm_segsz as u64), protection, true);
    Ok(start)
}

pub(super) fn detach(thread: &mut Thread, call: &mut Call) -> Outcome {
    let start = call.arguments[0];
    let mut locked = thread.process.translator.lock();
    // The call names no length. Only a segment with code in it is worth looking up.
    let mappings = if locked.memory().code_protection(start) == 0 { Vec::new() } else { procfs::mappings() };
    call.pass(thread)?;
    for mapping in mappings.into_iter().filter(|it| it.range.start.wrapping_sub(it.offset) == start) {
        replace(thread, &mut locked, mapping.range, PROT_NONE, false);
    }
    Ok(0)
}

/// The code cache counts against the limits on address space and data.
pub(super) fn set_limit(thread: &mut Thread, call: &mut Call) -> Outcome {
    call.pass(thread)?;
    let resource = call.arguments[usize::from(call.row.number == Sysno::prlimit64)] as u32;
    if matches!(resource, libc::RLIMIT_AS | libc::RLIMIT_DATA) {
        thread.process.fit_cache_to_limits();
    }
    Ok(0)
}

/// Locking every page at once would fill the whole code cache, so each is locked when it is first used.
pub(super) fn lock_all(thread: &mut Thread, call: &mut Call) -> Outcome {
    if call.arguments[0] as i32 & libc::MCL_CURRENT != 0 {
        call.arguments[0] |= libc::MCL_ONFAULT as u64;
    }
    call.pass(thread)
}

/// The kernel's own break is weft's, so the guest's heap is an ordinary mapping.
pub(super) fn set_break(thread: &mut Thread, call: &mut Call) -> Outcome {
    let wanted = call.arguments[0];
    let mut locked = thread.process.translator.lock();
    let heap = locked.memory().heap.clone();
    let (old_end, new_end) = (pages(heap.end, 0).end, pages(wanted, 0).end);
    let changed = if wanted < heap.start || new_end < wanted {
        Err(Errno::EINVAL)
    } else if new_end > old_end {
        let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
        thread.call(Sysno::mmap, [old_end, new_end - old_end, (PROT_READ | PROT_WRITE) as u64, flags as u64, u64::MAX])
    } else if new_end < old_end {
        thread.call(Sysno::munmap, [new_end, old_end - new_end])
    } else {
        Ok(0)
    };
    match changed {
        Err(Errno::ERESTARTSYS) => changed,
        Err(_) => Ok(heap.end),
        Ok(_) => {
            replace(thread, &mut locked, new_end..old_end, PROT_NONE, false);
            locked.memory().heap.end = wanted;
            Ok(wanted)
        }
    }
}
