//! Thread-local segments, and the lists of robust futexes.

use bytemuck::{Pod, Zeroable};
use weft_translator::Cpu;
use weft_translator::address::PAGE_SIZE;
use weft_translator::guest::x86::state::{self, FIRST_THREAD_AREA, THREAD_AREA_BASES, THREAD_AREA_DETAILS};

use super::Call;
use crate::host::{Errno, Outcome, Sysno, address_of_mut, system_call};
use crate::linux::{Thread, user};

/// `struct user_desc`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadArea {
    number: i32,
    base: u32,
    limit: u32,
    flags: u32,
}

const AREAS: usize = 3;
const IS_32_BIT: u32 = 1;
const IS_CODE: u32 = 4;
const NOT_PRESENT: u32 = 0x20;
/// The flags of an area that is not in use: read-only, and not present.
const UNUSED: u32 = 0x28;

impl ThreadArea {
    /// Which of the thread's areas it is.
    fn position(&self) -> Outcome<usize> {
        Some((self.number as usize).wrapping_sub(FIRST_THREAD_AREA as usize))
            .filter(|&it| it < AREAS)
            .ok_or(Errno::EINVAL)
    }

    /// What [`THREAD_AREA_DETAILS`] holds for it, which is zero for an area that is not in use.
    fn details(&self) -> Outcome {
        match self.flags & 0x7f {
            0 | UNUSED if (self.base, self.limit) == (0, 0) => Ok(0),
            flags if flags & (IS_32_BIT | IS_CODE | NOT_PRESENT) != IS_32_BIT => Err(Errno::EINVAL),
            flags => Ok(u64::from(flags) << 32 | u64::from(self.limit & 0xf_ffff)),
        }
    }

    /// Defines the segment, also for a segment register that already selects it.
    pub fn install(&self, cpu: &mut Cpu) -> Outcome<()> {
        let (details, position) = (self.details()?, self.position()?);
        cpu.ints[THREAD_AREA_DETAILS + position] = details;
        cpu.ints[THREAD_AREA_BASES + position] = self.base.into();
        state::reload_thread_segments(cpu);
        Ok(())
    }
}

pub(super) fn set_area(thread: &mut Thread, call: &mut Call) -> Outcome {
    let mut area: ThreadArea = user::read(call.arguments[0])?;
    area.details()?;
    if area.number == -1 {
        let details = &thread.vcpu.cpu.ints[THREAD_AREA_DETAILS..][..AREAS];
        let free = details.iter().position(|&details| details == 0).ok_or(Errno::ESRCH)?;
        area.number = FIRST_THREAD_AREA as i32 + free as i32;
        thread.write(call.arguments[0], &area.number)?;
    }
    area.install(&mut thread.vcpu.cpu).map(|()| 0)
}

pub(super) fn get_area(thread: &mut Thread, call: &mut Call) -> Outcome {
    let mut area = ThreadArea { number: user::read(call.arguments[0])?, ..ThreadArea::zeroed() };
    let (ints, position) = (&thread.vcpu.cpu.ints, area.position()?);
    let details = ints[THREAD_AREA_DETAILS + position];
    (area.base, area.limit) = (ints[THREAD_AREA_BASES + position] as u32, details as u32);
    area.flags = if details == 0 { UNUSED } else { (details >> 32) as u32 };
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
