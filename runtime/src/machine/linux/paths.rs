//! The calls that name a file by its path.

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self, AtFlags, Mode, OFlags, RenameFlags};

use super::descriptors::{HostFile, Open, Target};
use super::folders::{Folders, from_host, plain};
use super::{Answer, Call, USER, require};
use crate::kernel::table::swap_open_flags;
use crate::kernel::{Errno, errno};
use crate::machine::AccessKind;

/// A folder's descriptor, and the address of a path from there.
pub(super) type Name = (u64, u64);
pub(super) const HERE: u64 = libc::AT_FDCWD as u64;

/// A guest's files never get the bits that would make them run as their owner.
fn permissions(mode: u64) -> Mode {
    Mode::from_bits_truncate(mode as u32 & 0o777)
}

/// The host's `struct stat`.
fn status_of(it: &Metadata) -> [u64; 18] {
    let times = [it.atime(), it.atime_nsec(), it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()];
    let mut status = bare_status(it.mode());
    status[..3].copy_from_slice(&[it.dev(), it.ino(), it.nlink()]);
    status[6..9].copy_from_slice(&[it.size(), it.blksize(), it.blocks()]);
    status[9..15].copy_from_slice(&times.map(|time| time as u64));
    status
}

fn bare_status(mode: u32) -> [u64; 18] {
    let mut status = [0; _];
    (status[2], status[3], status[4], status[7]) = (1, u64::from(mode) | USER << 32, USER, 4096);
    status
}

impl Call<'_> {
    fn folders(&self) -> Answer<&Folders> {
        Ok(&self.state.linux.as_ref().ok_or(Errno::EACCES)?.folders)
    }

    fn text(&self, address: u64) -> Answer<PathBuf> {
        let bytes = self.state.read_string(address, libc::PATH_MAX as usize, Some(AccessKind::Read))?;
        require(bytes.len() < libc::PATH_MAX as usize, Errno::ENAMETOOLONG)?;
        Ok(OsString::from_vec(bytes).into())
    }

    /// The guest's absolute path for a name.
    fn path(&mut self, (folder, address): Name) -> Answer<PathBuf> {
        match self.text(address)? {
            path if path.as_os_str().is_empty() => Err(Errno::ENOENT.into()),
            path if path.is_absolute() => Ok(path),
            path if folder as u32 == HERE as u32 => Ok(self.kernel().current_folder.join(path)),
            path => Ok(self.kernel().descriptors.file(folder, Errno::ENOTDIR)?.path.join(path)),
        }
    }

    fn entry(&mut self, name: Name) -> Answer<(File, OsString)> {
        let path = self.path(name)?;
        Ok(self.folders()?.entry(&path)?)
    }

    pub(super) fn open(&mut self, name: Name, flags: u64, mode: u64) -> Answer {
        let (path, flags) =
            (self.path(name)?, OFlags::from_bits_retain(swap_open_flags(self.request.isa, flags) as u32));
        if flags.contains(OFlags::TMPFILE) || flags.contains(OFlags::PATH) {
            return Err(Errno::EOPNOTSUPP.into());
        }
        let passed = OFlags::RWMODE | OFlags::CREATE | OFlags::EXCL | OFlags::TRUNC | OFlags::APPEND;
        let host_flags = flags & (passed | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::SYNC);
        let mode = permissions(if flags.contains(OFlags::CREATE) { mode & !self.kernel().creation_mask } else { 0 });
        let (kernel, linux) = self.state.kernel_and_grants();
        Ok(kernel.descriptors.add(flags.contains(OFlags::CLOEXEC), || {
            let folders = &linux.ok_or(Errno::EACCES)?.folders;
            let file = folders.open_plain(&path, host_flags, mode)?;
            let host = HostFile {
                file,
                path: plain(&path),
                is_changeable: folders.is_writable(&path),
                listing: Default::default(),
            };
            let kept = OFlags::RWMODE | OFlags::APPEND | OFlags::NONBLOCK | OFlags::SYNC;
            Ok(Open::new(Target::File(Arc::new(host)), flags & kept))
        })?)
    }

    fn look_up(&self, path: &Path, follows: bool) -> Answer<[u64; 18]> {
        Ok(match self.folders()? {
            folders if folders.leads_to_one(path) => bare_status(libc::S_IFDIR | 0o111),
            folders => status_of(&folders.find(path, follows)?.metadata().map_err(errno)?),
        })
    }

    /// Fills the `struct stat` of argument `index`.
    pub(super) fn status(&mut self, name: Name, flags: u64, index: usize) -> Answer {
        if flags as i32 & libc::AT_EMPTY_PATH != 0 && self.text(name.1)?.as_os_str().is_empty() {
            return self.descriptor_status(name.0, index);
        }
        let path = self.path(name)?;
        self.fill(index, &self.look_up(&path, flags as i32 & libc::AT_SYMLINK_NOFOLLOW == 0)?)
    }

    pub(super) fn descriptor_status(&mut self, number: u64, index: usize) -> Answer {
        let status = match self.kernel().descriptors.get(number)?.target.clone() {
            Target::File(host) => status_of(&host.file.metadata().map_err(errno)?),
            stream => bare_status(0o600 | if self.is_terminal(&stream) { libc::S_IFCHR } else { libc::S_IFIFO }),
        };
        self.fill(index, &status)
    }

    /// `access`, by the owner's permissions, as the guest sees every file as its own.
    pub(super) fn check_access(&mut self, name: Name, wanted: u64) -> Answer {
        let path = self.path(name)?;
        match self.look_up(&path, true)?[3] >> 6 {
            _ if wanted as i32 & libc::W_OK != 0 && !self.folders()?.is_writable(&path) => Err(Errno::EROFS.into()),
            allowed if wanted & 7 & !allowed != 0 => Err(Errno::EACCES.into()),
            _ => Ok(0),
        }
    }

    pub(super) fn read_link(&mut self, name: Name, address: u64, size: u64) -> Answer {
        let path = self.path(name)?;
        if self.look_up(&path, false)?[3] as u32 & libc::S_IFMT != libc::S_IFLNK {
            return Err(Errno::EINVAL.into());
        }
        let target = fs::readlinkat(self.folders()?.find(&path, false)?, "", []).map_err(from_host)?;
        let length = target.count_bytes().min(size as usize);
        self.put(address, &target.as_bytes()[..length]).map(|_| length as u64)
    }

    pub(super) fn make_folder(&mut self, name: Name, mode: u64) -> Answer {
        let path = self.path(name)?;
        if self.look_up(&path, false).is_ok() {
            return Err(Errno::EEXIST.into());
        }
        let ((folder, name), mode) = (self.folders()?.entry(&path)?, mode & !self.kernel().creation_mask);
        Ok(fs::mkdirat(folder, name, permissions(mode)).map(|()| 0).map_err(from_host)?)
    }

    pub(super) fn remove(&mut self, name: Name, flags: u64) -> Answer {
        let (folder, name) = self.entry(name)?;
        Ok(fs::unlinkat(folder, name, AtFlags::from_bits_retain(flags as u32)).map(|()| 0).map_err(from_host)?)
    }

    pub(super) fn rename(&mut self, old: Name, new: Name, flags: u64) -> Answer {
        let ((from, old), (to, new)) = (self.entry(old)?, self.entry(new)?);
        let flags = RenameFlags::from_bits(flags as u32).filter(|flags| !flags.contains(RenameFlags::WHITEOUT));
        Ok(fs::renameat_with(from, old, to, new, flags.ok_or(Errno::EINVAL)?).map(|()| 0).map_err(from_host)?)
    }

    /// A link may only lead down, so that wherever it is moved it cannot lure a program of the host's outside.
    pub(super) fn make_link(&mut self, target: u64, name: Name) -> Answer {
        let (target, (folder, name)) = (self.text(target)?, self.entry(name)?);
        if target.components().any(|part| matches!(part, Component::RootDir | Component::ParentDir)) {
            return Err(Errno::EPERM.into());
        }
        Ok(fs::symlinkat(target, folder, name).map(|()| 0).map_err(from_host)?)
    }

    pub(super) fn change_folder(&mut self, path: PathBuf) -> Answer {
        self.look_up(&path.join(""), true)?;
        self.kernel().current_folder = plain(&path);
        Ok(0)
    }

    pub(super) fn change_folder_by_name(&mut self, address: u64) -> Answer {
        self.path((HERE, address)).and_then(|path| self.change_folder(path))
    }

    pub(super) fn current_folder(&mut self, address: u64, size: u64) -> Answer {
        let path = [self.kernel().current_folder.as_os_str().as_bytes(), b"\0"].concat();
        require(path.len() as u64 <= size, Errno::ERANGE)?;
        self.put(address, &path).map(|_| path.len() as u64)
    }

    /// `ftruncate`, `fsync` and their like.
    pub(super) fn with_file(&mut self, number: u64, action: impl FnOnce(&File) -> std::io::Result<()>) -> Answer {
        Ok(action(&self.kernel().descriptors.file(number, Errno::EINVAL)?.file).map(|()| 0).map_err(errno)?)
    }

    /// Runs `change` on a file in a writable folder. A name with no path means its descriptor's file.
    pub(super) fn change(
        &mut self,
        name: Name,
        flags: OFlags,
        change: impl FnOnce(&File) -> rustix::io::Result<()>,
    ) -> Answer {
        let changed = if name.1 == 0 {
            let host = self.kernel().descriptors.file(name.0, Errno::EPERM)?;
            require(host.is_changeable, Errno::EROFS)?;
            change(&host.file)
        } else {
            let path = self.path(name)?;
            change(&self.folders()?.open_to_change(&path, flags)?)
        };
        Ok(changed.map(|()| 0).map_err(from_host)?)
    }

    pub(super) fn change_mode(&mut self, name: Name, mode: u64) -> Answer {
        self.change(name, OFlags::RDONLY, |file| match fs::fchmod(file, permissions(mode)) {
            // Before Linux 6.6, this is the only way to a file that is found and not open.
            Err(rustix::io::Errno::BADF) => {
                fs::chmod(format!("/proc/thread-self/fd/{}", file.as_raw_fd()), permissions(mode))
            }
            changed => changed,
        })
    }

    /// `utimensat`.
    pub(super) fn change_times(&mut self, name: Name, flags: u64) -> Answer {
        let now = fs::UTIME_NOW as u64;
        let times = if self.request.arguments[2] == 0 { [0, now, 0, now] } else { self.structure(2)? };
        let [last_access, last_modification] =
            [0, 2].map(|at| fs::Timespec { tv_sec: times[at] as i64, tv_nsec: times[at + 1] as i64 });
        let flags = if flags as i32 & libc::AT_SYMLINK_NOFOLLOW == 0 { OFlags::RDONLY } else { OFlags::NOFOLLOW };
        let times = fs::Timestamps { last_access, last_modification };
        self.change(name, flags, |file| fs::utimensat(file, "", &times, AtFlags::EMPTY_PATH))
    }
}
