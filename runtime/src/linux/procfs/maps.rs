//! Reading /proc/self/maps, and taking weft out of it.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libc::{PROT_EXEC, PROT_WRITE};

use crate::host::own;
use crate::linux::memory::Memory;

/// A line of /proc/self/maps.
#[derive(Clone, Debug)]
pub struct Mapping {
    pub range: Range<u64>,
    pub permissions: [u8; 4],
    pub offset: u64,
    /// The device and the inode.
    file: String,
    /// A path, a name in brackets, or nothing.
    pub name: PathBuf,
}

/// Where the name starts in a line of /proc/self/maps, unless the fields before it are long.
const NAME_COLUMN: usize = 73;

impl Mapping {
    pub(super) fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.strip_suffix(b"\n").unwrap_or(line).splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let hexadecimal = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = text()?.split_once('-')?;
        Some(Self {
            range: hexadecimal(start)?..hexadecimal(end)?,
            permissions: text()?.as_bytes().try_into().ok()?,
            offset: hexadecimal(text()?)?,
            file: [text()?, text()?].join(" "),
            name: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
        })
    }

    /// The kernel writes a newline in a path as `\012`, and those four characters as they are.
    fn with_true_name(self) -> Self {
        if !self.name.as_os_str().as_bytes().windows(4).any(|part| part == br"\012") {
            return self;
        }
        let link = format!("/proc/self/map_files/{:x}-{:x}", self.range.start, self.range.end);
        Self { name: fs::read_link(link).unwrap_or(self.name), ..self }
    }

    /// The offset that a mapping would show if it were this one from `address` on.
    fn offset_at(&self, address: u64) -> u64 {
        if self.file == "00:00 0" { self.offset } else { self.offset + (address - self.range.start) }
    }

    /// Whether only weft's write protection can have parted the two.
    fn goes_on_in(&self, next: &Self) -> bool {
        self.permissions == *b"rwxp"
            && (self.range.end, self.offset_at(self.range.end)) == (next.range.start, next.offset)
            && (self.permissions, &self.file, &self.name) == (next.permissions, &next.file, &next.name)
    }

    fn print(&self, text: &mut Vec<u8>) {
        let (start, Self { range, permissions, offset, file, name }) = (text.len(), self);
        let _ =
            write!(text, "{:08x}-{:08x} {} {offset:08x} {file} ", range.start, range.end, permissions.escape_ascii());
        if !name.as_os_str().is_empty() {
            text.resize((text.len() + 1).max(start + NAME_COLUMN), b' ');
            text.extend(name.as_os_str().as_bytes());
        }
        text.push(b'\n');
    }

    /// The parts that are the guest's, as it asked for them. The kernel may have merged them with each other, or with
    /// a mapping of weft's.
    fn guest_parts(&self, memory: &Memory) -> impl Iterator<Item = Self> {
        // These are `[vdso]`, its variables and `[vsyscall]`.
        let is_host_code = memory.vdso.is_some() && self.name.as_os_str().as_bytes().starts_with(b"[v");
        let is_guests = !is_host_code && self.name != Path::new("[heap]");
        let ranges = own::outside(self.range.clone()).filter(move |_| is_guests);
        ranges.flat_map(|range| memory.pieces(range)).map(|(range, protection, _)| {
            let mut part = Self { offset: self.offset_at(range.start), range, ..self.clone() };
            for (bit, index) in [(PROT_WRITE, 1), (PROT_EXEC, 2)] {
                if protection & bit != 0 {
                    part.permissions[index] = b"rwx"[index];
                }
            }
            let is_heap = part.range.start < memory.heap.end && memory.heap.start < part.range.end;
            if is_heap && part.name.as_os_str().is_empty() {
                part.name = "[heap]".into();
            } else if memory.vdso == Some(part.range.start) {
                part.name = "[vdso]".into();
            }
            part
        })
    }
}

/// This process's mappings, weft's included.
pub fn mappings() -> Vec<Mapping> {
    let text = fs::read("/proc/thread-self/maps").unwrap_or_default();
    text.split(|&byte| byte == b'\n').filter_map(Mapping::parse).map(Mapping::with_true_name).collect()
}

/// The guest's mappings.
pub fn guest_mappings(memory: &Memory) -> Vec<Mapping> {
    mappings().iter().flat_map(|mapping| mapping.guest_parts(memory)).collect()
}

/// Takes weft out of the text of `maps` or `smaps`.
pub(super) fn guest_text(text: &[u8], memory: &Memory) -> Vec<u8> {
    let mut shown = Vec::with_capacity(text.len());
    let mut unprinted: Option<Mapping> = None;
    let mut is_hidden = false;
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        let Some(mapping) = Mapping::parse(line) else {
            unprinted.take().inspect(|mapping| mapping.print(&mut shown));
            shown.extend(if is_hidden { &[] } else { line });
            continue;
        };
        is_hidden = true;
        for part in mapping.guest_parts(memory) {
            is_hidden = false;
            match &mut unprinted {
                Some(last) if last.goes_on_in(&part) => last.range.end = part.range.end,
                _ => _ = unprinted.replace(part).inspect(|mapping| mapping.print(&mut shown)),
            }
        }
    }
    unprinted.inspect(|mapping| mapping.print(&mut shown));
    shown
}
