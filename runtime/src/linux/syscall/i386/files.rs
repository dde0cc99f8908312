//! File offsets, folder entries and asynchronous requests with 32-bit words.

use std::sync::atomic::{AtomicBool, Ordering};

use libc::{SEEK_CUR, SEEK_END, SEEK_SET};

use super::{Call, Number};
use crate::elf::Isa;
use crate::host::{Errno, Outcome, Sysno, address_of_mut, system_call};
use crate::kernel::table::Structure;
use crate::linux::syscall::convert::Staged;
use crate::linux::{Thread, user};

/// ext4 gives a 64-bit process positions in a folder that are hashes of 63 bits, and a 32-bit one their upper halves.
/// This is whether the guest has been given any.
static HAS_SEEN_HASHES: AtomicBool = AtomicBool::new(false);

fn narrow_position(position: u64) -> u64 {
    if position <= i32::MAX as u64 {
        return position;
    }
    HAS_SEEN_HASHES.store(true, Ordering::Relaxed);
    position >> 32
}

fn seek_on_host(descriptor: u64, offset: u64, whence: i32) -> Outcome {
    // SAFETY: the descriptor is the guest's.
    unsafe { system_call(Sysno::lseek, [descriptor, offset, whence as u64]) }
}

fn is_hashed_folder(descriptor: u64) -> bool {
    // SAFETY: all zeros is a valid `stat`, and the call fills it in.
    let is_folder = unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        system_call(Sysno::fstat, [descriptor, address_of_mut(&mut status)]).is_ok()
            && status.st_mode & libc::S_IFMT == libc::S_IFDIR
    };
    is_folder
        && seek_on_host(descriptor, 0, SEEK_CUR).is_ok_and(|position| {
            let end = seek_on_host(descriptor, 0, SEEK_END);
            seek_on_host(descriptor, position, SEEK_SET).is_ok() && end == Ok(i64::MAX as u64)
        })
}

pub(super) fn seek(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [descriptor, offset, whence, ..] = call.arguments;
    let may_be_hash = whence == SEEK_SET as u64 && (1..=i32::MAX as u64).contains(&offset);
    if may_be_hash && HAS_SEEN_HASHES.load(Ordering::Relaxed) && is_hashed_folder(descriptor) {
        call.arguments[1] = if offset == i32::MAX as u64 { i64::MAX as u64 } else { offset << 32 };
        return call.pass(thread).map(|_| offset);
    }
    let position = call.pass(thread)?;
    Ok(if position > i32::MAX as u64 && is_hashed_folder(descriptor) { narrow_position(position) } else { position })
}

pub(super) fn seek_wide(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [descriptor, high, low, result, whence, _] = call.arguments;
    call.arguments = [descriptor, high << 32 | low, whence, 0, 0, 0];
    let position = seek(thread, call)?;
    thread.write(result, &position).map(|()| 0)
}

/// Lists a folder in any of the three formats, from the host's `getdents64`.
pub(super) fn list(thread: &mut Thread, call: &mut Call) -> Outcome {
    const NAME: usize = 19;
    /// An entry of the host's is at most this much longer than the guest's, and at most this long.
    const GROWTH: usize = 12;
    const LONGEST: usize = 280;
    let [descriptor, address, size, ..] = call.arguments;
    let (is_wide, is_single) = (call.is(Number::getdents64), call.is(Number::readdir));
    let room = if is_single { LONGEST } else { (size as usize).min(1 << 20) };
    let mut entries = vec![0_u8; if is_wide { room } else { room + GROWTH }];
    // An entry that the guest does not get must be there for its next call.
    let mut resume = if is_wide { None } else { seek_on_host(descriptor, 0, SEEK_CUR).ok() };
    let buffer = [descriptor, entries.as_mut_ptr() as u64, entries.len() as u64];
    let length = call.forward(thread, Sysno::getdents64, buffer)? as usize;

    let (mut rest, mut listed, mut failure) = (&entries[..length], Vec::with_capacity(length), Errno::EINVAL);
    while let Some(&[low, high]) = rest.get(16..18) {
        let (entry, after) = rest.split_at(u16::from_le_bytes([low, high]).into());
        let [inode, next] = bytemuck::pod_read_unaligned::<[u64; 2]>(&entry[..16]);
        let name = entry[NAME..].split(|&byte| byte == 0).next().unwrap_or_default();
        let start = listed.len();
        if is_wide {
            listed.extend(entry);
            listed[start + 8..][..8].copy_from_slice(&narrow_position(next).to_le_bytes());
        } else {
            // The oldest format has the entry's own position and its name's length, and no type.
            let size = (10 + name.len() + 2).next_multiple_of(4);
            let (position, length) = if is_single { (resume.unwrap_or(0), name.len()) } else { (next, size) };
            if inode > u32::MAX.into() {
                failure = Errno::EOVERFLOW;
                break;
            } else if start + size > room || is_single && start != 0 {
                break;
            }
            listed.extend([inode as u32, narrow_position(position) as u32].map(u32::to_le_bytes).as_flattened());
            listed.extend((length as u16).to_le_bytes().iter().chain(name).chain(&[0]));
            if !is_single {
                listed.resize(start + size - 1, 0);
                listed.push(entry[NAME - 1]);
            }
        }
        (rest, resume) = (after, Some(next));
    }
    if let Some(position) = resume.filter(|_| !rest.is_empty()) {
        seek_on_host(descriptor, position, SEEK_SET)?;
    }
    if listed.is_empty() {
        return if length == 0 { Ok(0) } else { Err(failure) };
    }
    thread.write_bytes(address, &listed).map(|()| if is_single { 1 } else { listed.len() as u64 })
}

pub(super) fn describe_file_system(thread: &mut Thread, call: &mut Call) -> Outcome {
    let [file, size, output, ..] = call.arguments;
    if size != Structure::Statfs64.view(Isa::I386).size() as u64 {
        return Err(Errno::EINVAL);
    }
    call.forward(thread, call.row.number, [file, output])
}

/// A request has one layout, but for the vectors that it may point to. The kernel names a request by its address, so
/// the guest's own is changed for as long as the call takes.
pub(super) fn submit(thread: &mut Thread, call: &mut Call) -> Outcome {
    const VECTORED: [u16; 2] = [7, 8];
    const OPERATION: u64 = 16;
    const BUFFER: u64 = 24;
    let [_, count, list, ..] = call.arguments;
    let mut changed = Vec::new();
    for request in (0..(count as i64).max(0) as u64).map_while(|index| user::read::<u64>(list + index * 8).ok()) {
        if user::read(request + OPERATION).is_ok_and(|operation| VECTORED.contains(&operation))
            && let Ok([address, count]) = user::read::<[u64; 2]>(request + BUFFER)
            && address <= u32::MAX.into()
        {
            let mut vectors = Staged::read(Isa::I386, Structure::Vector, address, count as usize).ok();
            let host = vectors.as_mut().map_or(super::super::convert::UNREADABLE, Staged::host_address);
            if thread.write(request + BUFFER, &host).is_ok() {
                changed.push((request, address, vectors));
            }
        }
    }
    let outcome = Call::handle(thread, call);
    for (request, address, _) in changed {
        thread.write(request + BUFFER, &address)?;
    }
    outcome
}
