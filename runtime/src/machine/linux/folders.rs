//! The folders that a guest has been granted. The host's kernel follows each path, and lets none leave its folder.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, Mode, OFlags, ResolveFlags};

use crate::kernel::{Errno, Outcome, errno};
use crate::machine::Error;

struct Grant {
    /// Its path for the guest.
    path: PathBuf,
    folder: OwnedFd,
    is_writable: bool,
}

#[derive(Default)]
pub(super) struct Folders(Vec<Grant>);

pub(super) fn from_host(error: rustix::io::Errno) -> Errno {
    Errno::new(error.raw_os_error())
}

/// `path` from the root, with no `.` or `..`.
pub(super) fn plain(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::from("/"), |mut plain, part| {
        match part {
            Component::Normal(name) => plain.push(name),
            Component::ParentDir => _ = plain.pop(),
            _ => {}
        }
        plain
    })
}

fn file_or_folder(file: File) -> Outcome<File> {
    let kind = file.metadata().map_err(errno)?.file_type();
    if kind.is_file() || kind.is_dir() { Ok(file) } else { Err(Errno::EACCES) }
}

impl Folders {
    pub fn grant(&mut self, host: &Path, guest: &Path, is_writable: bool) -> Result<(), Error> {
        let folder = fs::open(host, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        let folder = folder.map_err(|error| Error::Unreadable { path: host.into(), source: error.into() })?;
        self.0.push(Grant { path: plain(guest), folder, is_writable });
        Ok(())
    }

    fn holder(&self, plain: &Path) -> Option<&Grant> {
        self.0.iter().filter(|grant| plain.starts_with(&grant.path)).max_by_key(|grant| grant.path.as_os_str().len())
    }

    /// Whether `path` is outside every folder, and on the way to one. The guest can tell only that it is a folder.
    pub fn leads_to_one(&self, path: &Path) -> bool {
        let path = plain(path);
        self.holder(&path).is_none() && self.0.iter().any(|grant| grant.path.starts_with(&path))
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        self.holder(&plain(path)).is_some_and(|grant| grant.is_writable)
    }

    /// Opens the guest's absolute `path`.
    fn open(&self, path: &Path, flags: OFlags, mode: Mode) -> Outcome<File> {
        let plain = plain(path);
        let grant = self.holder(&plain).ok_or(Errno::EACCES)?;
        if !grant.is_writable && flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::CREATE | OFlags::TRUNC) {
            return Err(Errno::EROFS);
        }
        let bytes = path.as_os_str().as_bytes();
        let ending = if bytes.ends_with(b"/") || bytes.ends_with(b"/.") { "/" } else { "" };
        let open = |path: &Path| {
            let inner = path.strip_prefix(&grant.path).map_err(|_| Errno::EXDEV)?;
            let inner = OsString::from_iter(["./".as_ref(), inner.as_os_str(), ending.as_ref()]);
            let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS;
            // The kernel gives up on a `..` if anything is renamed meanwhile.
            let mut tries = (0..16).map(|_| fs::openat2(&grant.folder, &inner, flags | OFlags::CLOEXEC, mode, resolve));
            tries.find(|it| !matches!(it, Err(rustix::io::Errno::AGAIN))).ok_or(Errno::EAGAIN)?.map_err(from_host)
        };
        // A `..` after a link is the kernel's to follow, unless it leaves the folder to come back.
        let file = open(path).or_else(|error| if error == Errno::EXDEV { open(&plain) } else { Err(error) });
        let file = file.map_err(|error| if error == Errno::EXDEV { Errno::EACCES } else { error })?;
        // /proc/self/mem is the host's memory.
        let is_of_processes = fs::fstatfs(&file).map_err(from_host)?.f_type == fs::PROC_SUPER_MAGIC;
        if is_of_processes { Err(Errno::EACCES) } else { Ok(file.into()) }
    }

    /// Opens a regular file or a folder.
    pub fn open_plain(&self, path: &Path, flags: OFlags, mode: Mode) -> Outcome<File> {
        // Opening a pipe would wait.
        self.open(path, flags | OFlags::NONBLOCK | OFlags::NOCTTY, mode).and_then(file_or_folder)
    }

    /// As [`Self::open_plain`], for a change. An owner may change the mode and times of a file that it cannot read, so
    /// unless `flags` ask to write, such a file is only found.
    pub fn open_to_change(&self, path: &Path, flags: OFlags) -> Outcome<File> {
        let file = match self.open_plain(path, flags, Mode::empty()) {
            Err(Errno::EACCES) if !flags.contains(OFlags::WRONLY) => {
                self.find(path, !flags.contains(OFlags::NOFOLLOW)).and_then(file_or_folder)
            }
            opened => opened,
        }?;
        if self.is_writable(path) { Ok(file) } else { Err(Errno::EROFS) }
    }

    /// Finds a file without opening it.
    pub fn find(&self, path: &Path, follows: bool) -> Outcome<File> {
        self.open(path, if follows { OFlags::PATH } else { OFlags::PATH | OFlags::NOFOLLOW }, Mode::empty())
    }

    /// The folder that holds `path`, and the name there, for a call that adds or removes that name.
    pub fn entry(&self, path: &Path) -> Outcome<(File, OsString)> {
        let bytes = path.as_os_str().as_bytes();
        let end = bytes.iter().rposition(|&byte| byte != b'/').ok_or(Errno::EEXIST)?;
        let (parent, name) = bytes.split_at(bytes[..end].iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1));
        let parent = PathBuf::from(OsString::from_vec(parent.into()));
        if matches!(&bytes[parent.as_os_str().len()..=end], b"." | b"..") {
            return Err(Errno::EINVAL);
        }
        let folder = self.find(&parent, true)?;
        if self.is_writable(&parent) { Ok((folder, OsString::from_vec(name.into()))) } else { Err(Errno::EROFS) }
    }
}
