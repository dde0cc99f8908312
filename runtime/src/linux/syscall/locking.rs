//! `mlockall`. The kernel's own would lock the code cache too, which is far more than a user may lock, so weft locks
//! the guest's mappings one by one.

use libc::{MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT, MLOCK_ONFAULT};

use super::Call;
use crate::host::{Errno, Outcome, Sysno, address_of_mut, system_call};
use crate::linux::process::soft_limit;
use crate::linux::{Thread, procfs};

fn lock(start: u64, length: u64, flags: u64) -> Outcome {
    // SAFETY: locking changes no contents.
    unsafe { system_call(Sysno::mlock2, [start, length, flags]) }
}

/// Whether the process may lock `size` bytes in all.
fn is_within_limit(size: u64) -> bool {
    const VERSION_3: u32 = 0x2008_0522;
    const CAP_IPC_LOCK: u32 = 1 << 14;
    let (mut header, mut sets) = ([VERSION_3, 0], [0_u32; 6]);
    // SAFETY: the call fills in `sets`.
    let _ = unsafe { system_call(Sysno::capget, [address_of_mut(&mut header), address_of_mut(&mut sets)]) };
    sets[0] & CAP_IPC_LOCK != 0 || size <= soft_limit(libc::RLIMIT_MEMLOCK)
}

/// Makes a mapping with `map`, which takes more flags for `mmap`, and locks it if `mlockall` has asked for that.
pub(super) fn map_locked(how: Option<u64>, length: u64, map: impl FnOnce(u64) -> Outcome) -> Outcome {
    match how {
        None => map(0),
        Some(0) => map(libc::MAP_LOCKED as u64),
        Some(how) => map(0).inspect(|&start| _ = lock(start, length, how)),
    }
}

pub(super) fn lock_all(thread: &mut Thread, call: &mut Call) -> Outcome {
    let flags = call.arguments[0] as i32;
    if flags & (MCL_CURRENT | MCL_FUTURE) == 0 || flags & !(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) != 0 {
        return Err(Errno::EINVAL);
    }
    let how = if flags & MCL_ONFAULT == 0 { 0 } else { MLOCK_ONFAULT.into() };
    // This finds out whether the process may lock anything.
    lock(0, 0, how)?;
    let mut locked = thread.process.translator.lock();
    if flags & MCL_CURRENT != 0 {
        let mut mappings = procfs::guest_mappings(locked.memory());
        mappings.retain(|mapping| mapping.range.start as i64 >= 0);
        if mappings.is_empty() {
            // There is no /proc to list them.
            return thread.call(Sysno::mlockall, [(flags | MCL_ONFAULT) as u64]);
        }
        // Locking also fails for pages that cannot be read in, which is no error here, so the limit is tried apart.
        if !is_within_limit(mappings.iter().map(|mapping| mapping.range.end - mapping.range.start).sum()) {
            return Err(Errno::ENOMEM);
        }
        for mapping in mappings {
            let _ = lock(mapping.range.start, mapping.range.end - mapping.range.start, how);
        }
    }
    locked.memory().future_locking = (flags & MCL_FUTURE != 0).then_some(how);
    Ok(0)
}

pub(super) fn unlock_all(thread: &mut Thread, call: &mut Call) -> Outcome {
    call.pass(thread)?;
    thread.process.translator.lock().memory().future_locking = None;
    Ok(0)
}
