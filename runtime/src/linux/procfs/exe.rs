//! The link `exe` of a process under weft, this one or another, which the kernel has lead to weft.
//!
//! Each such process maps one page of its program in weft's own memory, as a bookmark. The kernel's link for that
//! mapping, in `map_files`, follows the file as `exe` would, and takes up no descriptor.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::Read;
use std::os::fd::AsRawFd;

use libc::{AT_FDCWD, MAP_FIXED, MAP_PRIVATE};
use weft_translator::address::PAGE_SIZE;

use super::{Folder, Mapping, open_at};
use crate::host::files::{read_link_at, regular_file_at};
use crate::host::stacks::Stacks;
use crate::host::{Sysno, system_call};
use crate::linux::{Role, Thread};

/// The offset by which a bookmark is known: "weft" in pages.
const BOOKMARK_OFFSET: u64 = 0x7765_6674 * PAGE_SIZE;

/// Maps the bookmark in place of a guard page, which it serves as, and returns its address.
pub fn bookmark(program: &File, stacks: &Stacks) -> u64 {
    let (page, flags) = (stacks.guard(), (MAP_PRIVATE | MAP_FIXED) as u64);
    // SAFETY: the page stays inaccessible. If the call fails, only /proc shows a difference.
    let _ =
        unsafe { system_call(Sysno::mmap, [page, PAGE_SIZE, 0, flags, program.as_raw_fd() as u64, BOOKMARK_OFFSET]) };
    page
}

/// The link that stands for an `exe`.
pub struct ProgramLink {
    directory: u64,
    path: CString,
    is_own: bool,
}

impl ProgramLink {
    /// The link for the `exe` at `path`, if that is of a process under this weft.
    pub fn find(thread: &Thread, directory: u64, path: &CStr) -> Option<Self> {
        let folder = Folder::holding(directory, path)?;
        let (process, page) = if folder.is_own {
            // The first thread's folder is empty once that has exited. Any other's id names one too.
            let own = read_link_at(directory, &folder.entry("../thread-self"))?;
            (format!("../{}/", own.to_str().ok()?.rsplit('/').next()?), thread.process.bookmark)
        } else {
            let weft = regular_file_at(directory, &folder.entry("../thread-self/exe"), 0)?;
            regular_file_at(directory, path, 0).filter(|&file| file == weft)?;
            let mut maps = Vec::new();
            open_at(directory, &folder.entry("maps"), 0).ok()?.read_to_end(&mut maps).ok()?;
            let mut mappings = maps.split(|&byte| byte == b'\n').filter_map(Mapping::parse);
            (String::new(), mappings.find(|mapping| mapping.offset == BOOKMARK_OFFSET)?.range.start)
        };
        let path = folder.entry(&format!("{process}map_files/{page:x}-{:x}", page + PAGE_SIZE));
        Some(Self { directory, path, is_own: folder.is_own })
    }

    /// What `readlink` gives.
    pub fn text(&self) -> Option<CString> {
        read_link_at(self.directory, &self.path)
    }

    /// A path that leads to the program. Following the link itself takes a privilege. Without that, a program that has
    /// been replaced is found as its successor.
    pub fn into_path(self, thread: &Thread) -> Option<CString> {
        if let Some(kept) = thread.hidden.get(Role::Program).filter(|_| self.is_own) {
            return CString::new(format!("/proc/thread-self/fd/{kept}")).ok();
        }
        if regular_file_at(self.directory, &self.path, 0).is_some() {
            return Some(self.path);
        }
        let text = self.text()?;
        match text.to_bytes().strip_suffix(b" (deleted)") {
            Some(name) if regular_file_at(AT_FDCWD as u64, &text, 0).is_none() => CString::new(name).ok(),
            _ => Some(text),
        }
    }
}
