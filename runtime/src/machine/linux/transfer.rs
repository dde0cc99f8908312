//! The calls on open descriptors: reading, writing, seeking, listing and control.

use std::io::{self, Seek, SeekFrom};
use std::mem::MaybeUninit;
use std::os::unix::fs::FileExt;

use rustix::fs::{OFlags, RawDir};

use super::descriptors::{MAX_DESCRIPTORS, Target};
use super::folders::from_host;
use super::{Answer, Call, Failure, require};
use crate::kernel::table::{Structure, swap_open_flags};
use crate::kernel::{Errno, errno};
use crate::machine::{AccessKind, lock};

/// The most bytes that are copied at a time, and that one call moves.
const CHUNK: u64 = 1 << 16;
const MAX_TRANSFER: u64 = 0x7fff_f000;
const MAX_VECTORS: u64 = 1024;

/// An address and a length.
pub(super) type Buffer = [u64; 2];

fn patiently<T>(mut action: impl FnMut() -> io::Result<T>) -> Result<T, Errno> {
    loop {
        match action() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Err(Errno::EPIPE),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(Errno::EAGAIN),
            result => return result.map_err(errno),
        }
    }
}

impl Call<'_> {
    /// The buffers that an array of `iovec` names.
    pub(super) fn vectors(&self, address: u64, count: u64) -> Answer<Vec<Buffer>> {
        let size = Structure::Vector.view(self.request.isa).size() as u64;
        if count > MAX_VECTORS {
            return Err(Errno::EINVAL.into());
        }
        (0..count).map(|index| self.structure_at(Structure::Vector, address.wrapping_add(index * size))).collect()
    }

    /// Moves `buffers` by pieces. `piece` gets each one's address, room for it and its offset in the file, and says how
    /// much it moved.
    fn transfer(
        &mut self,
        number: u64,
        buffers: &[Buffer],
        position: Option<u64>,
        kind: AccessKind,
        mut piece: impl FnMut(&mut Self, &Target, u64, &mut [u8], u64) -> Answer<usize>,
    ) -> Answer {
        let open = self.kernel().descriptors.get(number)?.clone();
        let (is_stream, reads) = (matches!(open.target, Target::Stream(_)), kind == AccessKind::Write);
        if open.flags & OFlags::RWMODE == if reads { OFlags::WRONLY } else { OFlags::RDONLY } {
            return Err(Errno::EBADF.into());
        }
        let start = match (&open.target, position) {
            (Target::Stream(_), Some(_)) => return Err(Errno::ESPIPE.into()),
            (Target::File(host), _) if !reads && open.flags.contains(OFlags::APPEND) => {
                host.file.metadata().map_err(errno)?.len()
            }
            _ => Some(position.unwrap_or(open.offset)).filter(|&start| start as i64 >= 0).ok_or(Errno::EINVAL)?,
        };
        let pieces = buffers.iter().flat_map(|&[address, length]| {
            let offsets = (0..length.min(MAX_TRANSFER)).step_by(CHUNK as usize);
            offsets.map(move |offset| (address.wrapping_add(offset), CHUNK.min(length - offset)))
        });
        let (mut done, mut room) = (0, Vec::new());
        for (address, length) in pieces {
            // Input must not be taken if it has nowhere to go.
            let refused = lock(&self.state.memory).refusal(address, length, kind);
            room.resize(refused.map_or(length, |end| end - address).min(MAX_TRANSFER - done) as usize, 0);
            let moved = match room.len() {
                0 => Err(Errno::EFAULT.into()),
                _ => piece(self, &open.target, address, &mut room, start + done),
            };
            let moved = match moved {
                Err(Failure::Number(_)) if done > 0 => break,
                moved => moved? as u64,
            };
            done += moved;
            // A second read of a stream could wait.
            if moved < length || reads && is_stream {
                break;
            }
        }
        if position.is_none() && !is_stream {
            self.kernel().descriptors.get(number)?.offset = start + done;
        }
        Ok(done)
    }

    pub(super) fn read(&mut self, number: u64, buffers: &[Buffer], position: Option<u64>) -> Answer {
        self.transfer(number, buffers, position, AccessKind::Write, |this, target, address, room, offset| {
            let length = patiently(|| match target {
                Target::Stream(_) => this.state.linux.as_mut().map_or(Ok(0), |linux| linux.input.read(room)),
                Target::File(host) => host.file.read_at(room, offset),
            })?;
            this.put(address, &room[..length]).map(|_| length)
        })
    }

    pub(super) fn write(&mut self, number: u64, buffers: &[Buffer], position: Option<u64>) -> Answer {
        let written = self.transfer(number, buffers, position, AccessKind::Read, |this, target, address, room, at| {
            this.state.read(address, room, Some(AccessKind::Read))?;
            Ok(match (target, &mut this.state.linux) {
                (Target::File(host), _) => patiently(|| host.file.write_at(room, at))?,
                (Target::Stream(_), None) => room.len(),
                (Target::Stream(stream), Some(linux)) => {
                    let (output, mut done) = (&mut linux.outputs[stream - 1], 0);
                    // Programs count on a write to a blocking stream to be whole.
                    while done < room.len() {
                        match patiently(|| output.write(&room[done..])) {
                            Ok(0) | Err(_) if done > 0 => break,
                            Ok(0) => return Err(Errno::ENOSPC.into()),
                            written => done += written?,
                        }
                    }
                    patiently(|| output.flush()).map(|()| done)?
                }
            })
        });
        if matches!(written, Err(Failure::Number(Errno::EPIPE))) {
            self.raise(libc::SIGPIPE as u64)?;
        }
        written
    }

    pub(super) fn seek(&mut self, number: u64, distance: u64, whence: u64) -> Answer {
        let descriptors = &mut self.kernel().descriptors;
        let (host, open) = (descriptors.file(number, Errno::ESPIPE)?, descriptors.get(number)?);
        let base = match whence as i32 {
            libc::SEEK_SET => 0,
            libc::SEEK_CUR => open.offset,
            libc::SEEK_END => host.file.metadata().map_err(errno)?.len(),
            _ => return Err(Errno::EINVAL.into()),
        };
        open.offset = (base as i64).checked_add(distance as i64).filter(|&it| it >= 0).ok_or(Errno::EINVAL)? as u64;
        Ok(open.offset)
    }

    /// `getdents64`. The guest's offset in a folder counts entries, as the host's may not fit a 32-bit program.
    pub(super) fn list(&mut self, number: u64, address: u64, size: u64) -> Answer {
        const HEADER: usize = 19;
        let descriptors = &mut self.kernel().descriptors;
        let (host, open) = (descriptors.file(number, Errno::ENOTDIR)?, descriptors.get(number)?);
        let (_alone, wanted) = (lock(&host.listing), open.offset);
        let (mut index, mut place) = Some(open.listed).filter(|&(index, _)| index <= wanted).unwrap_or_default();
        (&host.file).seek(SeekFrom::Start(place)).map_err(errno)?;
        let (mut space, mut records) = (vec![MaybeUninit::uninit(); 1 << 15], Vec::new());
        let mut entries = RawDir::new(&host.file, &mut space);
        while let Some(entry) = entries.next().transpose().map_err(from_host)? {
            let name = entry.file_name().to_bytes();
            let (start, length) = (records.len(), (HEADER + name.len() + 1).next_multiple_of(8));
            if index >= wanted {
                if (start + length) as u64 > u64::from(size as u32).min(CHUNK) {
                    require(start > 0, Errno::EINVAL)?;
                    break;
                }
                records.extend([entry.ino(), index + 1].map(u64::to_le_bytes).as_flattened());
                records.extend((length as u16).to_le_bytes());
                // The type is the top of the mode, and zero if it is unknown.
                records.push((entry.file_type().as_raw_mode() >> 12) as u8 % 15);
                records.extend(name);
                records.resize(start + length, 0);
            }
            (index, place) = (index + 1, entry.next_entry_cookie());
        }
        self.put(address, &records)?;
        let open = self.kernel().descriptors.get(number)?;
        (open.offset, open.listed) = (index.max(wanted), (index, place));
        Ok(records.len() as u64)
    }

    /// `fcntl`.
    pub(super) fn control_file(&mut self, number: u64, command: u64, value: u64) -> Answer {
        /// With `F_SETLKW64`, which only i386 has.
        const LOCKS: [i32; 4] = [libc::F_SETLK, libc::F_SETLKW, 13, 14];
        let (isa, descriptors) = (self.request.isa, &mut self.kernel().descriptors);
        let flags = &mut descriptors.get(number)?.flags;
        match command as i32 {
            libc::F_GETFL => return Ok(swap_open_flags(isa, flags.bits().into())),
            libc::F_SETFL => {
                let changeable = OFlags::APPEND | OFlags::NONBLOCK;
                *flags = *flags & !changeable | OFlags::from_bits_retain(value as u32) & changeable;
            }
            libc::F_DUPFD => return Ok(descriptors.duplicate(number, value, false)?),
            libc::F_DUPFD_CLOEXEC => return Ok(descriptors.duplicate(number, value, true)?),
            libc::F_GETFD => return Ok((*descriptors.closes_on_exec(number)?).into()),
            libc::F_SETFD => *descriptors.closes_on_exec(number)? = value & 1 != 0,
            command if LOCKS.contains(&command) => return Err(Errno::ENOLCK.into()),
            _ => return Err(Errno::EINVAL.into()),
        }
        Ok(0)
    }

    /// `ioctl`, for the two requests by which C libraries find a terminal. Neither says anything of it.
    pub(super) fn control_device(&mut self, number: u64, command: u64, address: u64) -> Answer {
        let target = self.kernel().descriptors.get(number)?.target.clone();
        match u64::from(command as u32) {
            libc::TCGETS if self.is_terminal(&target) => self.put(address, &[0; 36]),
            libc::TIOCGWINSZ if self.is_terminal(&target) => self.put(address, &[0; 8]),
            _ => Err(Errno::ENOTTY.into()),
        }
    }

    pub(super) fn is_terminal(&self, target: &Target) -> bool {
        matches!((target, &self.state.linux), (&Target::Stream(stream), Some(linux)) if linux.terminals[stream])
    }

    /// `poll`, to which all that is open is ready. If nothing is, the guest sleeps for `timeout`.
    pub(super) fn poll(&mut self, address: u64, count: u64, timeout: Option<std::time::Duration>) -> Answer {
        let (count, mut ready) =
            (Some(count as u32).filter(|&it| it <= MAX_DESCRIPTORS as u32).ok_or(Errno::EINVAL)?, 0);
        for place in (0..count).map(|index| address.wrapping_add(u64::from(index) * 8)) {
            let [number, wanted] = self.get::<[i32; 2]>(place)?;
            let events = match self.kernel().descriptors.get(number as u64) {
                _ if number < 0 => 0,
                Ok(_) => wanted as i16 & (libc::POLLIN | libc::POLLOUT),
                Err(_) => libc::POLLNVAL,
            };
            ready += u64::from(events != 0);
            self.put(place + 6, &events.to_le_bytes())?;
        }
        if ready == 0 { self.wait(timeout) } else { Ok(ready) }
    }
}
