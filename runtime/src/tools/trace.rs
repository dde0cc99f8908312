//! `weft trace` for a process: it adds the program and its memory map to the translator's events, and writes them out.

use std::ops::Range;
use std::os::fd::RawFd;
use std::path::Path;

use libc::{PROT_EXEC, PROT_READ, PROT_WRITE};

use super::Escaped;
use super::locate::Locator;
use crate::linux::{self, Role, Thread};
use crate::trace::record::{Hex, Mapping, Record};
use crate::trace::{Event, Options, Printer};

/// What has become of a range of the guest's memory.
#[derive(Clone, Copy)]
pub enum MemoryChange {
    /// It was mapped with these `PROT_` bits, from a descriptor and an offset unless it is anonymous.
    Mapped(i32, Option<(RawFd, u64)>),
    /// It was moved here, or attached.
    Appeared,
    /// It is now the whole of the heap.
    Heap,
    Protected(i32),
    Unmapped,
}

pub struct Tracer {
    pub printer: Printer,
    /// Whether anything has got past the options' filters.
    pub has_matched: bool,
    heap_size: u64,
}

fn mapping(range: &Range<u64>, protection: Option<i32>, file: Option<(&Path, u64)>) -> Mapping {
    let letters = [(PROT_READ, 'r'), (PROT_WRITE, 'w'), (PROT_EXEC, 'x')];
    let file = file.filter(|(path, _)| !path.as_os_str().is_empty());
    Mapping {
        start: Hex(range.start),
        end: Hex(range.end),
        permissions: protection
            .map(|bits| letters.iter().map(|it| if bits & it.0 == 0 { '-' } else { it.1 }).collect()),
        file: file.map(|(path, _)| Escaped::path(path).to_string()),
        file_offset: file.map(|(_, offset)| offset),
    }
}

impl Tracer {
    pub fn new(options: Options) -> Self {
        Self { printer: Printer::new(options), has_matched: false, heap_size: 0 }
    }

    pub fn write(&self, thread: &Thread, records: impl IntoIterator<Item = Record>) {
        let mut text = String::new();
        records.into_iter().for_each(|record| self.printer.write(&record, Some(thread.identity.origin()), &mut text));
        thread.hidden.write(Role::Report, &text);
    }

    fn shows_memory(&self) -> bool {
        self.printer.options().show.any() && self.printer.options().only.is_empty()
    }

    /// Names a program that is about to start, and shows its memory.
    pub fn begin(&self, thread: &Thread, program: Record, mappings: &[linux::Mapping]) {
        let map = |it: &linux::Mapping| {
            let permissions = Some(it.permissions[..3].escape_ascii().to_string());
            Record::Map(Mapping { permissions, ..mapping(&it.range, None, Some((&it.name, it.offset))) })
        };
        self.write(thread, [program].into_iter().chain(mappings.iter().filter(|_| self.shows_memory()).map(map)));
    }

    pub fn memory_changed(&mut self, thread: &Thread, range: &Range<u64>, change: MemoryChange) {
        let (mut range, mut change) = (range.clone(), change);
        if let MemoryChange::Heap = change {
            range.start += std::mem::replace(&mut self.heap_size, range.end - range.start);
            if range.end < range.start {
                (range, change) = (range.end..range.start, MemoryChange::Unmapped);
            }
        }
        let range = &range;
        if !self.shows_memory() || range.is_empty() {
            return;
        }
        let record = match change {
            MemoryChange::Mapped(protection, file) => {
                let file = file.and_then(|(descriptor, offset)| Some((linux::path_of(&descriptor)?, offset)));
                Record::Map(mapping(range, Some(protection), file.as_ref().map(|(path, at)| (path.as_path(), *at))))
            }
            MemoryChange::Appeared => Record::Map(mapping(range, None, None)),
            MemoryChange::Heap => {
                Record::Map(mapping(range, Some(PROT_READ | PROT_WRITE), Some(("[heap]".as_ref(), 0))))
            }
            MemoryChange::Protected(protection) => Record::Protect(mapping(range, Some(protection), None)),
            MemoryChange::Unmapped => Record::Unmap(mapping(range, None, None)),
        };
        self.write(thread, [record]);
    }

    pub fn observe(&mut self, thread: &Thread, event: Event<'_>, locator: &mut Locator) {
        if let Some(record) = self.printer.describe(event, locator) {
            self.has_matched |= matches!(record, Record::Block(_));
            self.write(thread, [record]);
        }
    }

    pub fn finish(&mut self, thread: &Thread) {
        if !self.printer.options().only.is_empty() && !std::mem::replace(&mut self.has_matched, true) {
            let text = "--only matched no code that the first process ran; check the name, and that the function is not inlined or stripped";
            self.write(thread, [Record::Note { text }]);
        }
    }
}
