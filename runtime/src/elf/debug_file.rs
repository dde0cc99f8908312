//! Finds the file that holds a stripped ELF file's symbols and debugging information, where GDB would.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use goblin::elf::Elf;
use goblin::elf::note::NT_GNU_BUILD_ID;
use memmap2::Mmap;

use super::dwarf::section;

/// Where to look.
#[derive(Clone, Copy, PartialEq)]
pub enum Search {
    /// Beside the file, as for a program that the user has built.
    Nearby,
    /// Among the system's debugging packages too.
    Everywhere,
}

/// The contents of a plain file.
pub fn map(path: &Path) -> Option<Mmap> {
    let file = path.is_file().then(|| std::fs::File::open(path).ok())??;
    // SAFETY: the mapping is read once and dropped. A file that shrinks meanwhile would end a guest that maps it too.
    unsafe { Mmap::map(&file) }.ok()
}

fn build_id<'a>(elf: &Elf<'a>, file: &'a [u8]) -> Option<&'a [u8]> {
    let mut notes = elf.iter_note_sections(file, Some(".note.gnu.build-id"))?.map_while(Result::ok);
    notes.find(|note| note.n_type == NT_GNU_BUILD_ID).map(|note| note.desc)
}

fn find(path: &Path, file: &[u8], search: Search) -> Option<Mmap> {
    let elf = Elf::parse(file).ok()?;
    let (id, mut candidates) = (build_id(&elf, file), Vec::<PathBuf>::new());
    if let Some(link) = section(&elf, file, ".gnu_debuglink") {
        let name = OsStr::from_bytes(CStr::from_bytes_until_nul(&link).ok()?.to_bytes());
        candidates.extend([path.with_file_name(name), path.with_file_name(".debug").join(name)]);
    }
    if let (Some([first, rest @ ..]), Search::Everywhere) = (id, search) {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        candidates.push(format!("/usr/lib/debug/.build-id/{first:02x}/{rest}.debug").into());
    }
    let matches = |other: &Mmap| Elf::parse(other).is_ok_and(|elf| build_id(&elf, other) == id);
    candidates.iter().filter(|&candidate| candidate != path).filter_map(|path| map(path)).find(matches)
}

/// Gives `read` the file at `path`, and the file with its debugging information, which may be the same.
pub fn read<T>(path: &Path, search: Search, read: impl FnOnce(&[u8], &[u8]) -> T) -> Option<T> {
    let file = map(path)?;
    Some(read(&file, find(path, &file, search).as_ref().unwrap_or(&file)))
}
