//! The files under /proc/self that would show weft rather than the guest.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::memory::Memory;
use super::process::{self, Process};
use super::user;
use crate::host::{Outcome, Sysno, address_of, errno, own, system_call};

/// An entry of this process's folder in /proc that needs weft's attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Special {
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
    fs::read_link(format!("/proc/self/fd/{}", descriptor.as_raw_fd())).ok()
}

/// Opens a file for weft's own use.
pub fn open_at(directory: u64, path: &CStr, flags: i32) -> Outcome<File> {
    // SAFETY: the call makes a new descriptor, which the file then owns.
    unsafe {
        let descriptor = system_call(Sysno::openat, [directory, address_of(path), (flags | libc::O_CLOEXEC) as u64])?;
        Ok(File::from_raw_fd(descriptor as RawFd))
    }
}

/// Whether `path`, which has no links in it, is the folder in /proc of this process or one of its threads.
pub fn is_own_folder(path: &Path) -> bool {
    let is_thread = path.parent().is_some_and(|parent| parent.ends_with("task"));
    let process = if is_thread { path.ancestors().nth(2) } else { Some(path) };
    process.is_some_and(|process| {
        let own_name = fs::read_link(process.with_file_name("self"));
        own_name.is_ok_and(|name| Some(name.as_os_str()) == process.file_name())
    })
}

/// Says whether a path names a special entry, however it is spelled.
pub fn identify(directory: u64, path: &CStr) -> Option<Special> {
    let bytes = path.to_bytes();
    let name_start = bytes.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
    let special = match &bytes[name_start..] {
        b"exe" => Special::Exe,
        b"maps" | b"smaps" => Special::Maps,
        b"auxv" => Special::Auxv,
        b"cmdline" => Special::Cmdline,
        b"environ" => Special::Environ,
        b"mem" => Special::Mem,
        b"cpuinfo" => return (bytes == b"/proc/cpuinfo").then_some(Special::CpuInfo),
        _ => return None,
    };
    let folder = std::ffi::CString::new([&bytes[..name_start], b"."].concat()).ok()?;
    let folder = open_at(directory, &folder, libc::O_PATH).ok()?;
    is_own_folder(&path_of(&folder)?).then_some(special)
}

/// A line of /proc/self/maps.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub range: Range<u64>,
    pub offset: u64,
    /// A path, a name in brackets, or nothing.
    pub name: PathBuf,
}

/// Where the name starts in a line of /proc/self/maps, unless the fields before it are long.
const NAME_COLUMN: usize = 73;

impl Mapping {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.trim_ascii_end().splitn(6, |&byte| byte == b' ');
        let hexadecimal = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = str::from_utf8(fields.next()?).ok()?.split_once('-')?;
        let offset = hexadecimal(str::from_utf8(fields.nth(1)?).ok()?)?;
        let name = OsStr::from_bytes(fields.nth(2).unwrap_or_default().trim_ascii_start()).into();
        Some(Self { range: hexadecimal(start)?..hexadecimal(end)?, offset, name })
    }
}

/// This process's mappings, weft's included.
pub fn mappings() -> Vec<Mapping> {
    fs::read("/proc/self/maps").unwrap_or_default().split(|&byte| byte == b'\n').filter_map(Mapping::parse).collect()
}

/// Takes weft out of the text of `maps` or `smaps`.
fn guest_maps(text: &[u8], memory: &Memory) -> Vec<u8> {
    let mut shown = Vec::with_capacity(text.len());
    let mut is_hidden = false;
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        let Some(mapping) = Mapping::parse(line) else {
            shown.extend(if is_hidden { &[] } else { line });
            continue;
        };
        is_hidden = true;
        // The kernel may have merged a mapping of the guest's with one of weft's.
        for range in own::outside(mapping.range.clone()).filter(|_| mapping.name != Path::new("[heap]")) {
            is_hidden = false;
            let start = shown.len();
            shown.extend(format!("{:08x}-{:08x}", range.start, range.end).bytes());
            let permissions = shown.len() + 1;
            shown.extend(line.iter().skip_while(|&&byte| byte != b' '));
            if memory.is_protected(range.start) {
                shown[permissions + 1] = b'w';
            }
            if mapping.name.as_os_str().is_empty() && range.start < memory.heap.end && memory.heap.start < range.end {
                shown.pop();
                shown.resize(shown.len().max(start + NAME_COLUMN), b' ');
                shown.extend(b"[heap]\n");
            }
        }
    }
    shown
}

fn guest_bytes(range: &Range<u64>) -> Vec<u8> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    let length = user::read_some(range.start, &mut bytes);
    bytes.truncate(length);
    bytes
}

/// Corrects what the guest has just opened as `descriptor` with `flags`.
pub fn opened(process: &Process, special: Special, descriptor: u64, flags: i32) -> Outcome<()> {
    let real_text = || {
        // SAFETY: the descriptor stays open, as the file is not dropped.
        let mut file = std::mem::ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor as RawFd) });
        let mut text = Vec::new();
        file.read_to_end(&mut text).map(|_| text).map_err(errno)
    };
    let is_unpublished = !process.layout_is_published;
    let contents = match special {
        _ if flags & libc::O_PATH != 0 => return Ok(()),
        Special::Mem if flags & libc::O_ACCMODE != libc::O_RDONLY => {
            let mut locked = process.translator.lock();
            locked.memory().all_volatile = true;
            process::invalidate(&mut locked, 0..u64::MAX);
            return Ok(());
        }
        Special::Maps => {
            let mut locked = process.translator.lock();
            guest_maps(&real_text()?, locked.memory())
        }
        Special::Auxv if is_unpublished => bytemuck::cast_slice(&process.layout.auxiliary).to_vec(),
        Special::Cmdline if is_unpublished => guest_bytes(&process.layout.arguments),
        Special::Environ if is_unpublished => guest_bytes(&process.layout.environment),
        Special::CpuInfo if !process.abi.is_host() => {
            let processors =
                real_text()?.split(|&byte| byte == b'\n').filter(|it| it.starts_with(b"processor")).count();
            process.abi.cpu_information(processors).unwrap_or_default().into_bytes()
        }
        _ => return Ok(()),
    };
    replace_contents(descriptor, flags, &contents)
}

/// Puts a sealed file in memory in the place of `descriptor`.
fn replace_contents(descriptor: u64, flags: i32, contents: &[u8]) -> Outcome<()> {
    let memory_flags = u64::from(libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING);
    let seals = libc::F_SEAL_WRITE | libc::F_SEAL_GROW | libc::F_SEAL_SHRINK;
    // SAFETY: the new descriptor is owned by the file, and the one that it replaces was just opened for the guest.
    unsafe {
        let mut file =
            File::from_raw_fd(system_call(Sysno::memfd_create, [address_of(c"proc"), memory_flags])? as RawFd);
        file.write_all(contents).and_then(|()| std::io::Seek::rewind(&mut file)).map_err(errno)?;
        system_call(Sysno::fcntl, [file.as_raw_fd() as u64, libc::F_ADD_SEALS as u64, seals as u64])?;
        system_call(Sysno::dup3, [file.as_raw_fd() as u64, descriptor, (flags & libc::O_CLOEXEC) as u64])?;
    }
    Ok(())
}
