//! The folder in which translations are kept from one run to the next.
//!
//! It has eight parts, so that making room in one means looking at few files. A file is written under another name and
//! then renamed, and never changes afterwards. No descriptor stays open, and every failure only costs time.

use std::ffi::CString;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{BufWriter, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;

use weft_translator::store::{Store, Stored};

use super::process::{Process, soft_limit};
use super::procfs::open_at;
use super::{Thread, user};
use crate::host::{Sysno, files, own, system_call};

const PARTS: u128 = 8;
const MAX_PART_SIZE: u64 = 128 << 20;
const MAX_PART_FILES: usize = 128;
/// Large writes get large pages in the kernel's cache, which are quicker to map.
const WRITE_SIZE: u64 = 256 << 10;

#[derive(Clone, Debug)]
pub struct DiskCache(pub PathBuf);

fn user_id() -> u32 {
    // SAFETY: the call only asks.
    unsafe { libc::geteuid() }
}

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

    fn part(&self, name: u128) -> PathBuf {
        self.0.join((name % PARTS).to_string())
    }

    fn map(&self, name: u128) -> Option<Mapped> {
        let part = CString::new(self.part(name).as_os_str().as_bytes()).ok()?;
        let part = open_at(libc::AT_FDCWD as u64, &part, libc::O_PATH | libc::O_DIRECTORY | libc::O_NOFOLLOW).ok()?;
        let name = CString::new(format!("{name:032x}")).ok()?;
        let file =
            open_at(part.as_raw_fd() as u64, &name, libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY).ok()?;
        let metadata = file.metadata().ok().filter(|it| it.is_file() && is_private(it))?;
        let size = Some(metadata.len()).filter(|size| (1..=MAX_PART_SIZE).contains(size))?;
        part.metadata().ok().filter(is_private)?;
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
        let part = Self::existing(self.0.clone())?.part(name);
        let _ = DirBuilder::new().mode(0o700).create(&part);
        fs::symlink_metadata(&part).ok().filter(|it| it.is_dir() && is_private(it))?;
        let path = part.join(format!("{name:032x}"));
        let draft = path.with_extension(std::process::id().to_string());
        make_room(&part, &path, size);
        let file = File::options().write(true).create_new(true).mode(0o600).open(&draft).ok()?;
        let mut file = BufWriter::with_capacity(size.min(WRITE_SIZE) as usize, file);
        let written = pieces.iter().try_for_each(|piece| file.write_all(piece)).and_then(|()| {
            file.flush()?;
            // Renaming over a file makes ext4 write the new one out at once, which the checksums make needless.
            let _ = fs::remove_file(&path);
            fs::rename(&draft, &path)
        });
        written.or_else(|_| fs::remove_file(&draft)).ok()
    }
}

/// Removes the files of `part` that were used longest ago, until one of `size` fits in the place of `replaced`.
fn make_room(part: &Path, replaced: &Path, size: u64) {
    let entries = fs::read_dir(part).into_iter().flatten().flatten();
    let described = entries.filter_map(|entry| Some((entry.metadata().ok()?, entry.path())));
    let is_ours = |path: &Path| path.file_stem().is_some_and(|stem| stem.len() == 32) && path != replaced;
    let mut files: Vec<_> = described.filter(|(_, path)| is_ours(path)).collect();
    files.sort_by_key(|(it, _)| std::cmp::Reverse((it.atime(), it.atime_nsec()).max((it.mtime(), it.mtime_nsec()))));
    let mut total = size;
    for (index, (metadata, path)) in files.iter().enumerate() {
        total = total.saturating_add(metadata.len());
        if total > MAX_PART_SIZE || index + 1 >= MAX_PART_FILES {
            let _ = fs::remove_file(path);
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
