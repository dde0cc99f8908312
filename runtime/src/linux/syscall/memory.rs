//! Calls that change the guest's mappings. Where there may be code, each runs under the translator's lock, so that no
//! block is translated from memory that is half changed.

use std::ops::Range;

use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_PRIVATE, PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};
use weft_translator::Locked;
use weft_translator::address::PAGE_SIZE;

use super::Call;
use super::locking::map_locked;
use crate::host::files::regular_file_at;
use crate::host::{Errno, Outcome, Sysno, address_of_mut, own, system_call};
use crate::linux::memory::{Backing, Memory, pages};
use crate::linux::process::{invalidate, is_writable_code, release};
use crate::linux::{Thread, procfs, user};

/// Where a process's addresses end, unless it asks for more.
const ADDRESS_LIMIT: u64 = 1 << 47;

/// Whether every page of `range` is mapped.
pub fn is_mapped(range: Range<u64>) -> bool {
    // SAFETY: an asynchronous `msync` only checks its range.
    unsafe { system_call(Sysno::msync, [range.start, range.end - range.start, libc::MS_ASYNC as u64]) }.is_ok()
}

/// Records that `range` now holds something else, or nothing.
fn replace(
    thread: &Thread,
    locked: &mut Locked<'_, Memory>,
    range: Range<u64>,
    protection: i32,
    backing: Option<Backing>,
) {
    if range.is_empty() {
        return;
    }
    if is_writable_code(protection) && backing != Some(Backing::Aliased) {
        thread.process.expect_writable_code(&thread.hidden);
    }
    invalidate(locked, range.clone());
    locked.memory().set_protection(range.clone(), protection);
    locked.memory().forget_uses(range.clone());
    locked.memory().set_backing(range, backing);
}

/// Has the code in `range` compared from now on.
fn alias(locked: &mut Locked<'_, Memory>, range: Range<u64>) {
    release(locked, range.clone());
    invalidate(locked, range.clone());
    locked.memory().set_backing(range, Some(Backing::Aliased));
}

/// Keeps the lock only if weft has a record of one of `ranges`. A call on plain memory can take long, or wait for
/// another thread to answer a `userfaultfd`.
fn lock_unless_plain<'a>(mut locked: Locked<'a, Memory>, ranges: &[Range<u64>]) -> Option<Locked<'a, Memory>> {
    ranges.iter().any(|range| !locked.memory().is_plain(range)).then_some(locked)
}

/// A private mapping shows writes to its file until the page is copied. Comparing all code from files would be slow,
/// so a library is trusted as the kernel trusts a program.
fn backing_of(protection: i32, flags: i32, descriptor: u64) -> Option<Backing> {
    if flags & libc::MAP_TYPE == MAP_PRIVATE && flags & MAP_ANONYMOUS != 0 {
        return None;
    }
    // SAFETY: the calls only ask, and fill in `magic`.
    let is_read_only_library = || unsafe {
        let (access, mut magic) = (system_call(Sysno::fcntl, [descriptor, libc::F_GETFL as u64]), [0_u8; 4]);
        access.is_ok_and(|access| access as i32 & libc::O_ACCMODE == libc::O_RDONLY)
            && system_call(Sysno::pread64, [descriptor, address_of_mut(&mut magic), 4, 0]).is_ok()
            && matches!(magic, [0x7f, b'E', b'L', b'F'] | [b'M', b'Z', ..])
    };
    // The GNU dynamic linker says what it is mapping.
    let is_declared = flags & libc::MAP_DENYWRITE != 0;
    let may_be_library = flags & libc::MAP_TYPE == MAP_PRIVATE && (is_declared || protection & !PROT_READ != 0);
    let file = may_be_library.then(|| regular_file_at(descriptor, c"", libc::AT_EMPTY_PATH)).flatten();
    Some(file.filter(|_| is_declared || is_read_only_library()).map_or(Backing::Aliased, Backing::Library))
}

/// Refuses a call that would open the running program for writing, and stops trusting a library that it would.
pub(super) fn before_opening(thread: &Thread, call: &Call, flags: i32) -> Outcome<()> {
    const EXCLUSIVE: i32 = libc::O_CREAT | libc::O_EXCL;
    if flags & (libc::O_ACCMODE | libc::O_TRUNC) == 0 || flags & libc::O_PATH != 0 || flags & EXCLUSIVE == EXCLUSIVE {
        return Ok(());
    }
    let (directory, path) = (call.directory_of(call.path_index()), call.arguments[call.path_index()]);
    let following = if flags & libc::O_NOFOLLOW == 0 { 0 } else { libc::AT_SYMLINK_NOFOLLOW };
    let Some(file) = user::read_path(path).ok().and_then(|path| regular_file_at(directory, &path, following)) else {
        return Ok(());
    };
    if file == thread.process.program_file {
        thread.call(Sysno::faccessat2, [directory, path, libc::W_OK as u64, libc::AT_EACCESS as u64])?;
        return Err(Errno::ETXTBSY);
    }
    let mut locked = thread.process.translator.lock();
    for range in locked.memory().ranges_of(file) {
        alias(&mut locked, range);
    }
    Ok(())
}

pub(super) fn overwrite_file(thread: &mut Thread, call: &mut Call) -> Outcome {
    before_opening(thread, call, libc::O_WRONLY)?;
    call.pass(thread)
}

pub(super) fn map(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [address, length, protection, flags, descriptor, _] = call.arguments;
    let (protection, flags) = (protection as i32, flags as i32);
    let replaced = if flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) == MAP_FIXED { pages(address, length) } else { 0..0 };
    if own::overlaps(&replaced) {
        return Err(Errno::ENOMEM);
    }
    let backing = backing_of(protection, flags, descriptor);
    call.arguments[2] = thread.process.host_protection(protection) as u64;
    if !thread.process.abi.is_host() {
        call.arguments[3] &= !(libc::MAP_32BIT as u64);
    }
    let mut locked = thread.process.translator.lock();
    let locking = locked.memory().future_locking;
    let locked = lock_unless_plain(locked, &[replaced]);
    let start = map_locked(locking, length, |more_flags| {
        call.arguments[3] |= more_flags;
        call.pass(thread)
    })?;
    let mut locked = locked.unwrap_or_else(|| thread.process.translator.lock());
    replace(thread, &mut locked, pages(start, length), protection, backing);
    if matches!(backing, Some(Backing::Library(_))) {
        locked.memory().add_image(pages(start, length), false);
    }
    Ok(start)
}

pub(super) fn unmap(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [address, length, ..] = call.arguments;
    let range = pages(address, length);
    // Nothing may be unmapped if the whole is refused.
    if range.end >= ADDRESS_LIMIT && own::overlaps(&range) {
        return Err(Errno::EINVAL);
    }
    let locked = lock_unless_plain(thread.process.translator.lock(), std::slice::from_ref(&range));
    if address == range.start && own::overlaps(&range) {
        for part in own::outside(range.clone()) {
            thread.call(Sysno::munmap, [part.start, part.end - part.start])?;
        }
    } else {
        call.pass(thread)?;
    }
    if let Some(mut locked) = locked {
        replace(thread, &mut locked, range, PROT_NONE, None);
    }
    Ok(0)
}

/// The protection of a sealed page cannot change, so weft must not have write-protected it.
pub(super) fn seal(thread: &mut Thread, call: &mut Call) -> Outcome {
    let range = pages(call.arguments[0], call.arguments[1]);
    if own::overlaps(&range) {
        return Err(Errno::ENOMEM);
    }
    thread.process.prepare_write(range);
    call.pass(thread)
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
    let replaced = if flags as i32 & libc::MREMAP_FIXED != 0 { pages(wanted, new_length) } else { 0..0 };
    if own::overlaps(&old) || own::overlaps(&replaced) {
        return Err(Errno::EFAULT);
    }
    // With no length, the call makes a second mapping of shared pages.
    let source = pages(address, old_length.min(new_length).max(1));
    let Some(mut locked) =
        lock_unless_plain(thread.process.translator.lock(), &[old.clone(), source.clone(), replaced])
    else {
        return call.pass(thread);
    };
    // weft's protection splits a mapping, and the kernel resizes only a whole one.
    release(&mut locked, old.clone());
    let start = call.pass(thread)?;
    let pieces = locked.memory().pieces(source.clone());
    match flags as i32 & libc::MREMAP_DONTUNMAP {
        0 => replace(thread, &mut locked, old, PROT_NONE, None),
        _ => invalidate(&mut locked, old),
    }
    for (piece, protection, backing) in pieces {
        let length = if piece.end == source.end { new_length } else { piece.end - address };
        replace(thread, &mut locked, start + (piece.start - address)..pages(start, length).end, protection, backing);
    }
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
            let mut locked = lock_unless_plain(thread.process.translator.lock(), std::slice::from_ref(&range));
            locked.iter_mut().for_each(|locked| invalidate(locked, range.clone()));
            call.pass(thread)
        }
        libc::MADV_DONTFORK | libc::MADV_WIPEONFORK => {
            call.pass(thread)?;
            if !range.is_empty() {
                thread.process.translator.lock().memory().lost_at_fork.insert(range);
            }
            Ok(0)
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
    replace(thread, &mut locked, pages(start, status.shm_segsz as u64), protection, Some(Backing::Aliased));
    Ok(start)
}

pub(super) fn detach(thread: &mut Thread, call: &mut Call) -> Outcome {
    let start = call.arguments[0];
    let mut locked = thread.process.translator.lock();
    // The call names no length. Only a segment with code in it is worth looking up.
    let mappings = if locked.memory().code_protection(start) == 0 { Vec::new() } else { procfs::mappings() };
    call.pass(thread)?;
    for mapping in mappings.into_iter().filter(|it| it.range.start.wrapping_sub(it.offset) == start) {
        replace(thread, &mut locked, mapping.range, PROT_NONE, None);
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

/// Forgets, in the child of a fork, what the kernel has not handed on.
pub(super) fn after_fork(thread: &Thread, locked: &mut Locked<'_, Memory>) {
    locked.memory().future_locking = None;
    for range in locked.memory().lost_at_fork.clone() {
        for (piece, ..) in locked.memory().pieces(range).into_iter().filter(|(_, protection, _)| *protection != 0) {
            match is_mapped(piece.clone()) {
                true => invalidate(locked, piece),
                false => replace(thread, locked, piece, PROT_NONE, None),
            }
        }
    }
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
        let (length, flags) = (new_end - old_end, (MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE) as u64);
        map_locked(locked.memory().future_locking, length, |more_flags| {
            thread.call(Sysno::mmap, [old_end, length, (PROT_READ | PROT_WRITE) as u64, flags | more_flags, u64::MAX])
        })
    } else if new_end < old_end {
        thread.call(Sysno::munmap, [new_end, old_end - new_end])
    } else {
        Ok(0)
    };
    match changed {
        Err(Errno::ERESTARTSYS) => changed,
        Err(_) => Ok(heap.end),
        Ok(_) => {
            replace(thread, &mut locked, new_end..old_end, PROT_NONE, None);
            locked.memory().heap.end = wanted;
            Ok(wanted)
        }
    }
}
