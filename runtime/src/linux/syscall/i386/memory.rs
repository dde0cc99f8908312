//! Calls that place a mapping, which must then be where 32 bits reach.

use std::ops::Range;

use libc::{MAP_FIXED, MAP_FIXED_NOREPLACE, MREMAP_DONTUNMAP, MREMAP_FIXED, MREMAP_MAYMOVE};
use weft_translator::address::PAGE_SIZE;
use weft_translator::guest::x86::state::RSI;

use super::{Call, Number};
use crate::host::{Errno, Outcome, Sysno, address_of_mut, system_call};
use crate::linux::low::{LIMIT, LowSpace};
use crate::linux::memory::pages;
use crate::linux::{Thread, user};

fn with_space<T>(thread: &Thread, action: impl FnOnce(&mut LowSpace) -> T) -> T {
    action(&mut thread.process.translator.lock().memory().low)
}

/// Has `map` try free places until it does not answer `EEXIST`.
fn place(
    thread: &mut Thread,
    hint: u64,
    length: u64,
    alignment: u64,
    mut map: impl FnMut(&mut Thread, u64) -> Outcome,
) -> Outcome {
    // Each failure corrects what weft knows, so this many mean that a device gives that answer of its own accord.
    const ATTEMPTS: usize = 1024;
    for _ in 0..ATTEMPTS {
        let range = with_space(thread, |space| space.claim(hint, length, alignment))?;
        match map(thread, range.start) {
            Ok(start) => return Ok(start),
            Err(Errno::EEXIST) => with_space(thread, |space| space.survey(range)),
            Err(errno) => {
                with_space(thread, |space| space.release(range));
                return Err(errno);
            }
        }
    }
    Err(Errno::EEXIST)
}

/// Holds a free place for `map`, which replaces whatever is there.
fn place_over(thread: &mut Thread, length: u64, map: impl FnOnce(&mut Thread, u64) -> Outcome) -> Outcome {
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | MAP_FIXED_NOREPLACE) as u64;
    let hold = |thread: &mut Thread, start| thread.call(Sysno::mmap, [start, length, 0, flags, u64::MAX]);
    let start = place(thread, 0, length, PAGE_SIZE, hold)?;
    map(thread, start).inspect_err(|_| {
        // SAFETY: the guest has not learnt of this mapping.
        let _ = unsafe { system_call(Sysno::munmap, [start, length]) };
        with_space(thread, |space| space.release(pages(start, length)));
    })
}

pub(super) fn map(thread: &mut Thread, call: &mut Call) -> Outcome {
    if call.is(Number::mmap2) {
        call.arguments[5] *= PAGE_SIZE;
    }
    let [hint, length, protection, flags, descriptor, offset] = call.arguments;
    if flags as i32 & (MAP_FIXED | MAP_FIXED_NOREPLACE) != 0 || length == 0 {
        if hint + length > LIMIT {
            return Err(Errno::ENOMEM);
        }
        let start = Call::handle(thread, call)?;
        with_space(thread, |space| space.occupy(pages(start, length)));
        return Ok(start);
    }
    let alignment = match flags >> libc::MAP_HUGE_SHIFT {
        _ if flags as i32 & libc::MAP_HUGETLB == 0 => PAGE_SIZE,
        0 => 2 << 20,
        shift => 1 << shift.min(32),
    };
    let flags = flags | MAP_FIXED_NOREPLACE as u64;
    place(thread, hint, length, alignment, |thread, start| {
        call.forward(thread, Sysno::mmap, [start, length, protection, flags, descriptor, offset])
    })
}

pub(super) fn unmap(thread: &mut Thread, call: &mut Call) -> Outcome {
    let range = pages(call.arguments[0], call.arguments[1]);
    if range.end > LIMIT {
        return Err(Errno::EINVAL);
    }
    Call::handle(thread, call).inspect(|_| with_space(thread, |space| space.release(range)))
}

pub(super) fn remap(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [address, old_length, length, flags, wanted, _] = call.arguments;
    let has = |flag| flags as i32 & flag != 0;
    let mut remap = |thread: &mut Thread, flags: u64, wanted| {
        call.forward(thread, Sysno::mremap, [address, old_length, length, flags, wanted])
    };
    let start = if has(MREMAP_FIXED) {
        if wanted + length > LIMIT { Err(Errno::EINVAL) } else { remap(thread, flags, wanted) }
    } else {
        let in_place = match has(MREMAP_DONTUNMAP) && has(MREMAP_MAYMOVE) || address + length > LIMIT {
            true => Err(Errno::ENOMEM),
            false => remap(thread, flags & !(MREMAP_MAYMOVE as u64), 0),
        };
        match in_place {
            Err(Errno::ENOMEM) if has(MREMAP_MAYMOVE) => {
                place_over(thread, length, |thread, start| remap(thread, flags | MREMAP_FIXED as u64, start))
            }
            other => other,
        }
    }?;
    with_space(thread, |space| {
        if !has(MREMAP_DONTUNMAP) {
            space.release(pages(address, old_length));
        }
        space.occupy(pages(start, length));
    });
    Ok(start)
}

pub(super) fn set_break(thread: &mut Thread, call: &mut Call) -> Outcome {
    let heap = |thread: &Thread| -> Range<u64> {
        let heap = thread.process.translator.lock().memory().heap.clone();
        pages(heap.start, heap.end - heap.start)
    };
    if call.arguments[0] > LIMIT {
        call.arguments[0] = 0;
    }
    let old = heap(thread);
    let result = Call::handle(thread, call)?;
    let new = heap(thread);
    with_space(thread, |space| {
        space.release(new.end..old.end);
        space.occupy(old.end..new.end);
    });
    Ok(result)
}

pub(super) fn attach(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [id, address, flags, ..] = call.arguments;
    // SAFETY: all zeros is a valid `shmid_ds`.
    let mut status: libc::shmid_ds = unsafe { std::mem::zeroed() };
    thread.call(Sysno::shmctl, [id, libc::IPC_STAT as u64, address_of_mut(&mut status)])?;
    let length = status.shm_segsz as u64;
    let start = match address {
        0 if flags as i32 & libc::SHM_REMAP == 0 => place_over(thread, length, |thread, start| {
            call.forward(thread, Sysno::shmat, [id, start, flags | libc::SHM_REMAP as u64])
        }),
        _ if address.saturating_add(length) > LIMIT => Err(Errno::ENOMEM),
        _ => Call::handle(thread, call),
    }?;
    with_space(thread, |space| space.attach(pages(start, length)));
    if call.is(Number::ipc) {
        return thread.write(thread.vcpu.cpu.ints[RSI] & u64::from(u32::MAX), &(start as u32)).map(|()| 0);
    }
    Ok(start)
}

pub(super) fn detach(thread: &mut Thread, call: &mut Call) -> Outcome {
    Call::handle(thread, call).inspect(|_| with_space(thread, |space| space.detach(call.arguments[0])))
}

/// A context for asynchronous input and output is the address of its ring, which the kernel lets a process move.
pub(super) fn create_ring(thread: &mut Thread, call: &mut Call) -> Outcome {
    const ENTRY_SIZE: u64 = 32;
    call.pass(thread)?;
    let ring: u64 = user::read(call.arguments[1])?;
    let [_, entries] = user::read::<[u32; 2]>(ring)?;
    let length = (u64::from(entries) + 1) * ENTRY_SIZE;
    let flags = (MREMAP_MAYMOVE | MREMAP_FIXED) as u64;
    // SAFETY: the guest has not learnt of the ring, and the place is held for it.
    let move_ring = |_: &mut Thread, start| unsafe { system_call(Sysno::mremap, [ring, length, length, flags, start]) };
    let moved = place_over(thread, length, move_ring);
    match moved {
        Ok(start) => with_space(thread, |space| space.attach(pages(start, length))),
        // SAFETY: as above.
        Err(_) => _ = unsafe { system_call(Sysno::io_destroy, [ring]) },
    }
    thread.write(call.arguments[1], &moved.unwrap_or(0))?;
    moved.map(|_| 0)
}
