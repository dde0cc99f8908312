//! Converts the flags and structures that the kernel's generic 64-bit ABI, which AArch64 uses, lays out differently
//! from the host's. The table says which arguments those are.

use bytemuck::{Pod, Zeroable};
use weft_translator::guest::aarch64::state::ADDRESS_MASK;

use super::Call;
use super::row::{Argument, Size};
use crate::host::{Errno, Outcome, Sysno, address_of, address_of_mut};
use crate::linux::{Thread, user};

/// `struct stat` in the generic ABI.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Status {
    device: u64,
    inode: u64,
    mode: u32,
    links: u32,
    user: u32,
    group: u32,
    special_device: u64,
    padding: u64,
    size: i64,
    block_size: [u32; 2],
    blocks: i64,
    times: [i64; 6],
    unused: u64,
}

impl From<&libc::stat> for Status {
    fn from(host: &libc::stat) -> Self {
        Self {
            device: host.st_dev,
            inode: host.st_ino,
            mode: host.st_mode,
            links: host.st_nlink as u32,
            user: host.st_uid,
            group: host.st_gid,
            special_device: host.st_rdev,
            size: host.st_size,
            block_size: [host.st_blksize as u32, 0],
            blocks: host.st_blocks,
            times: [
                host.st_atime,
                host.st_atime_nsec,
                host.st_mtime,
                host.st_mtime_nsec,
                host.st_ctime,
                host.st_ctime_nsec,
            ],
            ..Self::zeroed()
        }
    }
}

/// The host packs an `epoll_event` into three words, and the generic ABI pads it to four.
type HostEvent = [u32; 3];
type GuestEvent = [u32; 4];
/// The most events that one wait returns. The rest stay ready for the next.
const MAX_EVENTS: usize = 1024;

/// Converts open flags in either direction: `O_DIRECTORY` trades places with `O_DIRECT`, and `O_NOFOLLOW` with
/// `O_LARGEFILE`.
fn swap_open_flags(flags: u64) -> u64 {
    const LOW_PAIR: u64 = 0o140_000;
    flags & !(LOW_PAIR | LOW_PAIR << 2) | (flags & LOW_PAIR) << 2 | flags >> 2 & LOW_PAIR
}

/// Converts the arguments that need no memory of their own.
pub(super) fn convert_values(thread: &Thread, call: &mut Call) {
    for (index, argument) in call.row.arguments() {
        let value = &mut call.arguments[index];
        match argument {
            Argument::OpenFlags => *value = swap_open_flags(*value),
            // The kernel ignores a tag where it only names a range of memory, and elsewhere if the program asks it to.
            Argument::Address if matches!(call.row.number, Sysno::brk | Sysno::mmap) => {}
            Argument::Address => *value &= ADDRESS_MASK,
            Argument::Path(_) | Argument::Text | Argument::Input(_) | Argument::Output(_)
                if thread.process.accepts_tags() && argument != super::table::ANY && *value >> 55 & 1 == 0 =>
            {
                *value &= ADDRESS_MASK;
            }
            _ => {}
        }
    }
}

/// Has `make` make the call with the host's structures in place of the guest's.
pub(super) fn with_host_structures(
    thread: &mut Thread,
    call: &mut Call,
    make: fn(&mut Thread, &mut Call) -> Outcome,
) -> Outcome {
    let structure = call.row.arguments().find_map(|(index, argument)| match argument {
        Argument::Input(size) | Argument::Output(size)
            if matches!(size, Size::Status | Size::Event | Size::Events(_)) =>
        {
            Some((index, size))
        }
        _ => None,
    });
    let Some((index, size)) = structure else { return make(thread, call) };
    let address = call.arguments[index];
    match size {
        Size::Status => {
            // SAFETY: all zeros is a valid `stat`.
            let mut status: libc::stat = unsafe { std::mem::zeroed() };
            call.arguments[index] = address_of_mut(&mut status);
            make(thread, call)?;
            thread.write(address, &Status::from(&status)).map(|()| 0)
        }
        Size::Events(count) => {
            let mut events = [HostEvent::zeroed(); MAX_EVENTS];
            let count = &mut call.arguments[usize::from(count)];
            *count = (*count as i32).min(MAX_EVENTS as i32) as u64;
            call.arguments[index] = address_of_mut(&mut events);
            let ready = make(thread, call)?;
            let events: Vec<GuestEvent> =
                events[..ready as usize].iter().map(|&[flags, low, high]| [flags, 0, low, high]).collect();
            thread.write_bytes(address, bytemuck::cast_slice(&events)).map(|()| ready)
        }
        _ => {
            // An event that cannot be read is an error only if the kernel needs it.
            let event = user::read(address).ok().map(|[flags, _, low, high]: GuestEvent| [flags, low, high]);
            call.arguments[index] = event.as_ref().map_or(0, address_of);
            make(thread, call)
        }
    }
}

pub(super) fn control_file(thread: &mut Thread, call: &mut Call) -> Outcome {
    match call.arguments[1] as i32 {
        libc::F_GETFL => return call.pass(thread).map(swap_open_flags),
        libc::F_SETFL => call.arguments[2] = swap_open_flags(call.arguments[2]),
        _ => {}
    }
    call.pass(thread)
}

/// The flags of `openat2` as the host has them, and the rest of its structure.
pub(super) fn open_how(thread: &Thread, address: u64, size: u64) -> Outcome<Vec<u64>> {
    let mut how = vec![0_u64; 512];
    let bytes = bytemuck::cast_slice_mut(&mut how).get_mut(..size as usize).ok_or(Errno::E2BIG)?;
    user::read_bytes(address, bytes)?;
    if !thread.process.abi.is_host() {
        how[0] = swap_open_flags(how[0]);
    }
    Ok(how)
}

/// The host's `semid_ds` has a spare word after each of its two times.
pub(super) fn control_semaphores(thread: &mut Thread, call: &mut Call) -> Outcome {
    const IPC_64: i32 = 0x100;
    if !matches!(call.arguments[2] as i32 & !IPC_64, libc::IPC_STAT | libc::SEM_STAT | libc::SEM_STAT_ANY) {
        return call.pass(thread);
    }
    let mut host = [0_u64; 13];
    let address = std::mem::replace(&mut call.arguments[3], address_of_mut(&mut host));
    let result = call.pass(thread)?;
    thread.write(address, &[0, 1, 2, 3, 4, 5, 6, 8, 10, 11, 12].map(|word| host[word])).map(|()| result)
}

pub(super) fn system_name(thread: &mut Thread, call: &mut Call) -> Outcome {
    const MACHINE: usize = 4;
    let mut fields = [[0_u8; 65]; 6];
    thread.call(Sysno::uname, [address_of_mut(&mut fields)])?;
    let machine = thread.process.abi.platform().to_bytes();
    fields[MACHINE].fill(0);
    fields[MACHINE][..machine.len()].copy_from_slice(machine);
    thread.write(call.arguments[0], &fields).map(|()| 0)
}

/// The guest cannot run the host's vDSO, so weft calls it, and still saves entering the kernel.
pub(super) fn read_clock(thread: &mut Thread, call: &mut Call) -> Outcome {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call fills in `time`.
    if unsafe { libc::clock_gettime(call.arguments[0] as i32, &mut time) } != 0 {
        return call.pass(thread);
    }
    thread.write(call.arguments[1], &[time.tv_sec, time.tv_nsec]).map(|()| 0)
}
