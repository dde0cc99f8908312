//! Thread-local segments, and the lists of robust futexes.

use weft_translator::address::PAGE_SIZE;

use super::Call;
use crate::host::{Errno, Outcome, Sysno, address_of_mut, system_call};
use crate::kernel::thread_area::ThreadArea;
use crate::linux::{Thread, user};

pub(super) fn set_area(thread: &mut Thread, call: &mut Call) -> Outcome {
    let mut area: ThreadArea = user::read(call.arguments[0])?;
    let is_picked = area.number == -1;
    area.set(&mut thread.vcpu.cpu)?;
    if is_picked { thread.write(call.arguments[0], &area.number).map(|()| 0) } else { Ok(0) }
}

pub(super) fn get_area(thread: &mut Thread, call: &mut Call) -> Outcome {
    let area = ThreadArea::get(&thread.vcpu.cpu, user::read(call.arguments[0])?)?;
    thread.write(call.arguments[0], &area).map(|()| 0)
}

/// A child's thread pointer is a segment, which must be sound before there is a child.
pub(super) fn clone(thread: &mut Thread, call: &mut Call) -> Outcome {
    let (flags, address) = match call.row.number {
        Sysno::clone => (call.arguments[0], call.arguments[4]),
        _ => user::read::<[u64; 8]>(call.arguments[0]).map_or((0, 0), |words| (words[0], words[7])),
    };
    if flags & libc::CLONE_SETTLS as u64 != 0 {
        user::read::<ThreadArea>(address)?.install(&mut thread.vcpu.cpu.clone())?;
    }
    Call::handle(thread, call)
}

/// The kernel walks a list with 64-bit links when a thread ends, however it ends. So it is given a copy, which has
/// each entry this far above the guest's: every futex is then the same distance from its entry, as it must be.
const MIRROR: u64 = 1 << 32;
const HEAD_SIZE: u64 = 12;

fn write_mirror(address: u32, words: &[u64]) {
    let (address, bytes) = (MIRROR + u64::from(address & !1), bytemuck::cast_slice(words));
    if user::write_unguarded(address, bytes).is_err() {
        map_mirror(address);
        map_mirror(address + bytes.len() as u64 - 1);
        let _ = user::write_unguarded(address, bytes);
    }
}

fn map_mirror(address: u64) {
    let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE) as u64;
    // SAFETY: the call replaces nothing.
    let _ = unsafe { system_call(Sysno::mmap, [address & !(PAGE_SIZE - 1), PAGE_SIZE, protection, flags, u64::MAX]) };
}

/// Brings the kernel's copy of an i386 thread's robust list up to date.
pub fn mirror_robust_list(thread: &Thread) {
    const MAX_ENTRIES: usize = 2048;
    let head = thread.i386.robust_list;
    let Ok(Some([first, offset, pending])) = user::read_optional::<[u32; 3]>(head.into()) else { return };
    let holds_locks = first != head || pending != 0;
    if !(thread.i386.holds_locks.replace(holds_locks) || holds_locks) {
        return;
    }
    let mirrored = |entry: u32| MIRROR + u64::from(entry);
    let (offset, pending) =
        ((offset as i32 as u64).wrapping_sub(MIRROR), if pending == 0 { 0 } else { mirrored(pending) });
    write_mirror(head, &[mirrored(first), offset, pending]);
    let mut entry = first;
    for _ in 0..MAX_ENTRIES {
        let Some(next) = user::read(u64::from(entry & !1)).ok().filter(|_| entry & !1 != head) else { break };
        write_mirror(entry, &[mirrored(next)]);
        entry = next;
    }
}

pub(super) fn set_robust_list(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [head, size, ..] = call.arguments;
    if size != HEAD_SIZE {
        return Err(Errno::EINVAL);
    }
    // Few threads ever hold such a lock. Until one does, the kernel finds no list there, or an empty one.
    thread.call(Sysno::set_robust_list, [if head == 0 { 0 } else { MIRROR + head }, 2 * HEAD_SIZE])?;
    thread.i386.robust_list = head as u32;
    Ok(0)
}

pub(super) fn get_robust_list(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [process, head_output, size_output, ..] = call.arguments;
    let (mut head, mut size) = (0_u64, 0_u64);
    thread.call(Sysno::get_robust_list, [process, address_of_mut(&mut head), address_of_mut(&mut size)])?;
    thread.write(size_output, &HEAD_SIZE)?;
    thread.write(head_output, &if head / MIRROR == 1 { head - MIRROR } else { 0 }).map(|()| 0)
}
