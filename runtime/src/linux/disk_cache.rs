//! The folder in which translations are kept from one run to the next.
//!
//! It has eight parts, so that making room in one means looking at few files. A file is written under another name and
//! then renamed, and never changes afterwards. No descriptor stays open, and every failure only costs time.

use std::cmp::Reverse;
use std::ffi::{CStr, CString};
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{BufWriter, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::atomic::Ordering;

use rustix::fs::{AtFlags, Dir, Mode, OFlags, openat, renameat, statat, unlinkat};
use weft_translator::store::{Store, Stored};

use super::process::{Process, soft_limit};
use super::{Thread, user};
use crate::host::{Sysno, files, own, system_call, user_id};

const NAME_LENGTH: usize = 32;
const PARTS: u128 = 8;
const MAX_PART_SIZE: u64 = 128 << 20;
const MAX_PART_FILES: usize = 128;
/// Large writes get large pages in the kernel's cache, which are quicker to map.
const WRITE_SIZE: u64 = 256 << 10;

#[derive(Clone, Debug)]
pub struct DiskCache(pub PathBuf);

/// Whether nobody but this user can have put anything there.
fn is_private(metadata: &Metadata) -> bool {
    metadata.uid() == user_id() && metadata.mode() & 0o022 == 0
}

/// Runs `action` where no thread of the guest's can see or replace the descriptors that it opens.
fn unseen<T>(is_alone: bool, action: impl FnOnce() -> Option<T>) -> Option<T> {
    if is_alone {
        return action();
    }
    // SAFETY: signals are blocked, and the actions here read no guest memory and close what they open.
    Thread::with_every_signal_blocked(|| unsafe { files::with_own_descriptors(u64::MAX, action) }).ok()?
}

impl DiskCache {
    /// The folder at `path`, if it is this user's alone.
    pub fn existing(path: PathBuf) -> Option<Self> {
        fs::metadata(&path).is_ok_and(|it| it.is_dir() && is_private(&it)).then_some(Self(path))
    }

    /// As [`Self::existing`], and makes the folder if there is none.
    pub fn made(path: PathBuf) -> Option<Self> {
        Self::existing(path.clone()).or_else(|| {
            DirBuilder::new().recursive(true).mode(0o700).create(&path).ok()?;
            Self::existing(path)
        })
    }

    /// As [`Self::made`], for a path three levels below a home folder. It makes no home, and nothing in another user's, as it
    /// would under `sudo`.
    pub fn made_at_home(path: PathBuf) -> Option<Self> {
        Self::existing(path.clone()).or_else(|| {
            let nearest = path.ancestors().take(4).find_map(|folder| fs::metadata(folder).ok());
            nearest.is_some_and(|it| it.uid() == user_id()).then(|| Self::made(path))?
        })
    }

    /// Opens the part that a file belongs in, if that is this user's alone, and gives the file's name there.
    fn place_of(&self, name: u128, makes_part: bool) -> Option<(File, CString)> {
        let path = self.0.join((name % PARTS).to_string());
        if makes_part {
            let _ = DirBuilder::new().mode(0o700).create(&path);
        }
        let part = File::options().read(true).custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW).open(path).ok()?;
        part.metadata().ok().filter(is_private)?;
        Some((part, CString::new(format!("{name:0NAME_LENGTH$x}")).ok()?))
    }

    fn map(&self, name: u128) -> Option<Mapped> {
        let (part, name) = self.place_of(name, false)?;
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        let file = File::from(openat(part, name, flags, Mode::empty()).ok()?);
        let metadata = file.metadata().ok().filter(|it| it.is_file() && is_private(it))?;
        let size = Some(metadata.len()).filter(|size| (1..=MAX_PART_SIZE).contains(size))?;
        let start = own::map(size.next_multiple_of(own::HUGE_PAGE), false).ok()?;
        let (protection, flags) = (libc::PROT_READ as u64, (libc::MAP_PRIVATE | libc::MAP_FIXED) as u64);
        // SAFETY: the range was just set aside.
        unsafe { system_call(Sysno::mmap, [start, size, protection, flags, file.as_raw_fd() as u64, 0]) }.ok()?;
        Some(Mapped { start, size })
    }

    fn write(&self, name: u128, pieces: &[Vec<u8>]) -> Option<()> {
        let size = pieces.iter().map(|piece| piece.len() as u64).sum();
        // A write past the limit would send the guest a signal.
        if size > soft_limit(libc::RLIMIT_FSIZE) {
            return None;
        }
        // The guest may have changed its user or its root since the start.
        let (part, name) = Self::existing(self.0.clone())?.place_of(name, true)?;
        let draft = format!("{}.{}", name.to_str().ok()?, std::process::id());
        make_room(&part, &name, size);
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(openat(&part, &draft, flags, Mode::RUSR | Mode::WUSR).ok()?);
        let mut file = BufWriter::with_capacity(size.min(WRITE_SIZE) as usize, file);
        let written = pieces.iter().try_for_each(|piece| file.write_all(piece)).and_then(|()| {
            file.flush()?;
            // Renaming over a file makes ext4 write the new one out at once, which the checksums make needless.
            let _ = unlinkat(&part, &name, AtFlags::empty());
            Ok(renameat(&part, &draft, &part, &name)?)
        });
        written.or_else(|_| unlinkat(&part, &draft, AtFlags::empty())).ok()
    }
}

/// Removes the files of `part` that were used longest ago, until one of `size` fits in the place of `replaced`.
fn make_room(part: &File, replaced: &CStr, size: u64) {
    // The C library's way to list a folder would use its allocator.
    let names = Dir::read_from(part).into_iter().flatten().map_while(|entry| Some(entry.ok()?.file_name().to_owned()));
    let is_ours =
        |name: &CString| name.as_bytes().get(..NAME_LENGTH).is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit));
    let ours = names.filter(|name| is_ours(name) && **name != *replaced);
    let mut files: Vec<_> =
        ours.filter_map(|name| Some((statat(part, &name, AtFlags::SYMLINK_NOFOLLOW).ok()?, name))).collect();
    files.sort_by_key(|(it, _)| Reverse((it.st_atime, it.st_atime_nsec).max((it.st_mtime, it.st_mtime_nsec))));
    let mut total = size;
    for (index, (status, name)) in files.iter().enumerate() {
        total = total.saturating_add(status.st_size as u64);
        if total > MAX_PART_SIZE || index + 1 >= MAX_PART_FILES {
            let _ = unlinkat(part, name, AtFlags::empty());
        }
    }
}

impl Store for DiskCache {
    fn open(&mut self, name: u128, is_alone: bool) -> Option<Box<dyn Stored>> {
        Some(Box::new(unseen(is_alone, || self.map(name))?))
    }

    fn replace(&mut self, name: u128, pieces: &[Vec<u8>], is_alone: bool) {
        unseen(is_alone, || self.write(name, pieces));
    }
}

/// A file, mapped among weft's own memory.
struct Mapped {
    start: u64,
    size: u64,
}

impl Stored for Mapped {
    fn size(&self) -> u64 {
        self.size
    }

    /// The copy is guarded, as a file that is cut short meanwhile raises a signal.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> bool {
        offset + buffer.len() as u64 <= self.size && user::read_bytes(self.start + offset, buffer).is_ok()
    }
}

impl Process {
    /// The folder, unless this process has stopped using it.
    pub(super) fn disk_cache(&self) -> Option<&DiskCache> {
        self.settings.disk_cache.as_ref().filter(|_| !self.has_left_disk_cache.load(Ordering::Relaxed))
    }

    /// Stops using the folder, here and in every program that this one goes on to execute.
    pub(super) fn leave_disk_cache(&self) {
        self.has_left_disk_cache.store(true, Ordering::Relaxed);
        self.translator.lock().close_store();
    }
}

impl Thread {
    /// Saves translations before the program ends. A `vfork` child leaves that to its parent.
    pub(super) fn save_translations(&self) {
        if self.is_counted && self.process.disk_cache().is_some() {
            self.process.translator.lock().save();
        }
    }
}
