//! A guest's file descriptors. Each open file's offset is kept here rather than by the host, so a snapshot has it.

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rustix::fs::OFlags;

use crate::kernel::{Errno, Outcome};

/// Each open file is a descriptor of the host's, so a guest gets few.
pub(super) const MAX_DESCRIPTORS: usize = 256;

pub(super) struct HostFile {
    pub file: File,
    /// The guest's path to it.
    pub path: PathBuf,
    /// Whether its folder was granted for writing.
    pub is_changeable: bool,
    /// Listing a folder moves the host's offset, which machines with one snapshot share.
    pub listing: Mutex<()>,
}

#[derive(Clone)]
pub(super) enum Target {
    /// Standard input, output or error, by its usual number.
    Stream(usize),
    File(Arc<HostFile>),
}

/// What duplicates of a descriptor share.
#[derive(Clone)]
pub(super) struct Open {
    pub target: Target,
    pub flags: OFlags,
    pub offset: u64,
    /// How many of a folder's entries have been listed, and the host's offset after those.
    pub listed: (u64, u64),
}

impl Open {
    pub fn new(target: Target, flags: OFlags) -> Self {
        Self { target, flags, offset: 0, listed: (0, 0) }
    }
}

#[derive(Clone, Copy)]
struct Descriptor {
    /// Its place among the open files.
    open: usize,
    closes_on_exec: bool,
}

#[derive(Clone)]
pub(super) struct Descriptors {
    numbers: Vec<Option<Descriptor>>,
    opens: Vec<Option<Open>>,
}

impl Default for Descriptors {
    fn default() -> Self {
        let flags = |stream| if stream == 0 { OFlags::RDONLY } else { OFlags::WRONLY };
        Self {
            numbers: (0..3).map(|open| Some(Descriptor { open, closes_on_exec: false })).collect(),
            opens: (0..3).map(|it| Some(Open::new(Target::Stream(it), flags(it)))).collect(),
        }
    }
}

/// The first empty place from `least` on, which is made if it is past the end.
fn vacancy<T>(list: &mut Vec<Option<T>>, least: usize) -> Outcome<usize> {
    let place = (least..MAX_DESCRIPTORS).find(|&at| list.get(at).is_none_or(Option::is_none)).ok_or(Errno::EMFILE)?;
    list.resize_with(list.len().max(place + 1), || None);
    Ok(place)
}

impl Descriptors {
    fn descriptor(&mut self, number: u64) -> Outcome<&mut Descriptor> {
        self.numbers.get_mut(number as u32 as usize).and_then(Option::as_mut).ok_or(Errno::EBADF)
    }

    pub fn get(&mut self, number: u64) -> Outcome<&mut Open> {
        let open = self.descriptor(number)?.open;
        self.opens[open].as_mut().ok_or(Errno::EBADF)
    }

    /// The file behind a descriptor, or `for_stream` if it is a stream's.
    pub fn file(&mut self, number: u64, for_stream: Errno) -> Outcome<Arc<HostFile>> {
        match &self.get(number)?.target {
            Target::File(file) => Ok(file.clone()),
            Target::Stream(_) => Err(for_stream),
        }
    }

    pub fn closes_on_exec(&mut self, number: u64) -> Outcome<&mut bool> {
        Ok(&mut self.descriptor(number)?.closes_on_exec)
    }

    /// Gives the lowest free number to what `open` makes, which is not called if there is none.
    pub fn add(&mut self, closes_on_exec: bool, open: impl FnOnce() -> Outcome<Open>) -> Outcome {
        let (number, place) = (vacancy(&mut self.numbers, 0)?, vacancy(&mut self.opens, 0)?);
        self.opens[place] = Some(open()?);
        self.numbers[number] = Some(Descriptor { open: place, closes_on_exec });
        Ok(number as u64)
    }

    /// Gives the lowest free number from `least` on to the same open file.
    pub fn duplicate(&mut self, number: u64, least: u64, closes_on_exec: bool) -> Outcome {
        let (open, new) = (self.descriptor(number)?.open, vacancy(&mut self.numbers, least as u32 as usize)?);
        self.numbers[new] = Some(Descriptor { open, closes_on_exec });
        Ok(new as u64)
    }

    pub fn duplicate_to(&mut self, number: u64, new: u64, closes_on_exec: bool) -> Outcome {
        self.descriptor(number)?;
        match new as u32 {
            new if new == number as u32 => Ok(new.into()),
            new if new as usize >= MAX_DESCRIPTORS => Err(Errno::EBADF),
            _ => {
                let _ = self.close(new);
                self.duplicate(number, new, closes_on_exec)
            }
        }
    }

    pub fn close(&mut self, number: u64) -> Outcome {
        let open = self.descriptor(number)?.open;
        self.numbers[number as u32 as usize] = None;
        if self.numbers.iter().flatten().all(|other| other.open != open) {
            self.opens[open] = None;
        }
        Ok(0)
    }
}
