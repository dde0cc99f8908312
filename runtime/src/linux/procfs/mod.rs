//! The files under /proc/self that would show weft rather than the guest.

mod exe;
mod maps;

use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub use exe::{ProgramLink, bookmark};
pub use maps::{Mapping, guest_mappings, mappings};

use super::process::{self, Process};
use super::user;
use crate::host::files::{read_link_at, regular_file_at};
use crate::host::{Outcome, Sysno, address_of, errno, system_call};

/// An entry of this process's folder in /proc that needs weft's attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Special {
    /// It may be any process's, or an ordinary file of that name.
    Exe,
    Maps,
    Auxv,
    Cmdline,
    Environ,
    Mem,
    CpuInfo,
}

/// The path that a descriptor of this process leads to.
pub fn path_of(descriptor: &impl AsRawFd) -> Option<PathBuf> {
    fs::read_link(format!("/proc/thread-self/fd/{}", descriptor.as_raw_fd())).ok()
}

/// Opens a file for weft's own use.
pub fn open_at(directory: u64, path: &CStr, flags: i32) -> Outcome<File> {
    // SAFETY: the call makes a new descriptor, which the file then owns.
    unsafe {
        let descriptor = system_call(Sysno::openat, [directory, address_of(path), (flags | libc::O_CLOEXEC) as u64])?;
        Ok(File::from_raw_fd(descriptor as RawFd))
    }
}

/// A process's folder in /proc.
struct Folder {
    /// It is empty or ends in a slash.
    path: Vec<u8>,
    is_own: bool,
}

impl Folder {
    /// The folder of the process that has an entry at `path`, itself or in one of its threads.
    fn holding(directory: u64, path: &CStr) -> Option<Self> {
        ["", "../../"].into_iter().find_map(|up| {
            let mut folder = Self { path: [split(path).0, up.as_bytes()].concat(), is_own: false };
            let own_id = read_link_at(directory, &folder.entry("../self"))?;
            let own_entry = folder.entry(&format!("task/{}/stat", own_id.to_str().ok()?));
            folder.is_own = regular_file_at(directory, &own_entry, 0).is_some();
            Some(folder)
        })
    }

    fn entry(&self, name: &str) -> CString {
        CString::new([&self.path, name.as_bytes()].concat()).unwrap_or_default()
    }
}

/// A path up to its last name, and that name.
fn split(path: &CStr) -> (&[u8], &[u8]) {
    let bytes = path.to_bytes();
    bytes.split_at(bytes.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1))
}

/// Whether `path` is the folder in /proc of this process or one of its threads.
pub fn is_own_folder(path: &Path) -> bool {
    let inside = CString::new(path.join("").as_os_str().as_bytes()).unwrap_or_default();
    Folder::holding(libc::AT_FDCWD as u64, &inside).is_some_and(|folder| folder.is_own)
}

/// Says whether a path names a special entry, however it is spelled.
pub fn identify(directory: u64, path: &CStr) -> Option<Special> {
    let special = match split(path).1 {
        b"exe" => return Some(Special::Exe),
        b"maps" | b"smaps" => Special::Maps,
        b"auxv" => Special::Auxv,
        b"cmdline" => Special::Cmdline,
        b"environ" => Special::Environ,
        b"mem" => Special::Mem,
        b"cpuinfo" => return (path == c"/proc/cpuinfo").then_some(Special::CpuInfo),
        _ => return None,
    };
    Folder::holding(directory, path)?.is_own.then_some(special)
}

fn guest_bytes(range: &Range<u64>) -> Vec<u8> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    let length = user::read_some(range.start, &mut bytes);
    bytes.truncate(length);
    bytes
}

/// Corrects what the guest has just opened as `descriptor` with `flags`, and returns the descriptor that it gets.
pub fn opened(process: &Process, special: Special, descriptor: u64, flags: i32) -> Outcome {
    // SAFETY: the guest does not know of the descriptor yet.
    let mut file = unsafe { File::from_raw_fd(descriptor as RawFd) };
    let mut real_text = || {
        let mut text = Vec::new();
        file.read_to_end(&mut text).map(|_| text).map_err(errno)
    };
    let is_unpublished = !process.layout_is_published;
    let contents = match special {
        _ if flags & libc::O_PATH != 0 => return Ok(file.into_raw_fd() as u64),
        Special::Mem if flags & libc::O_ACCMODE != libc::O_RDONLY => {
            let mut locked = process.translator.lock();
            locked.memory().all_volatile = true;
            process::invalidate(&mut locked, 0..u64::MAX);
            return Ok(file.into_raw_fd() as u64);
        }
        Special::Maps => {
            let mut locked = process.translator.lock();
            maps::guest_text(&real_text()?, locked.memory())
        }
        Special::Auxv if is_unpublished => bytemuck::cast_slice(&process.layout.auxiliary).to_vec(),
        Special::Cmdline if is_unpublished => guest_bytes(&process.layout.arguments),
        Special::Environ if is_unpublished => guest_bytes(&process.layout.environment),
        Special::CpuInfo if process.abi.cpu_information(0).is_some() => {
            let processors =
                real_text()?.split(|&byte| byte == b'\n').filter(|it| it.starts_with(b"processor")).count();
            process.abi.cpu_information(processors).unwrap_or_default().into_bytes()
        }
        _ => return Ok(file.into_raw_fd() as u64),
    };
    // To write more would raise SIGXFSZ, which is worse than showing weft.
    if contents.len() as u64 > process::soft_limit(libc::RLIMIT_FSIZE) {
        file.rewind().map_err(errno)?;
        return Ok(file.into_raw_fd() as u64);
    }
    // The number may be the last that is free.
    drop(file);
    sealed_file(flags, &contents).map(|file| file.into_raw_fd() as u64)
}

/// A file in memory that cannot change.
fn sealed_file(open_flags: i32, contents: &[u8]) -> Outcome<File> {
    let flags = libc::MFD_ALLOW_SEALING | if open_flags & libc::O_CLOEXEC == 0 { 0 } else { libc::MFD_CLOEXEC };
    let seals = libc::F_SEAL_WRITE | libc::F_SEAL_GROW | libc::F_SEAL_SHRINK;
    // SAFETY: the new descriptor is owned by the file.
    unsafe {
        let mut file =
            File::from_raw_fd(system_call(Sysno::memfd_create, [address_of(c"proc"), flags.into()])? as RawFd);
        file.write_all(contents).and_then(|()| file.rewind()).map_err(errno)?;
        system_call(Sysno::fcntl, [file.as_raw_fd() as u64, libc::F_ADD_SEALS as u64, seals as u64])?;
        Ok(file)
    }
}
