//! The small Linux that a machine's guest sees. The host's kernel never gets a guest's pointer, descriptor or flags as
//! they are: each call is answered here, on copies.

mod calls;
mod capture;
mod descriptors;
mod folders;
mod memory;
mod paths;
mod settings;
mod start;
mod task;
mod time;
mod transfer;

use std::path::PathBuf;
use std::sync::Arc;

pub use capture::Capture;
pub use settings::Linux;

use super::{AccessKind, Error, State, Stop, SystemCall};
use crate::kernel::table::{Request, Size, Structure};
use crate::kernel::{Errno, Outcome};

/// The guest's process and thread id, and its user and group id.
const PROCESS: u64 = 2;
const USER: u64 = 1000;

/// The state of a guest's Linux. A snapshot shares it until it changes.
#[derive(Clone)]
pub(super) struct Kernel {
    heap_end: u64,
    descriptors: descriptors::Descriptors,
    current_folder: PathBuf,
    creation_mask: u64,
    clocks: time::Clocks,
    signals: task::Signals,
}

impl Kernel {
    fn new(heap_end: u64) -> Self {
        let (descriptors, clocks, signals) = Default::default();
        Self { heap_end, descriptors, current_folder: "/".into(), creation_mask: 0o022, clocks, signals }
    }
}

/// What a system call comes to.
pub(super) enum Reply {
    /// Its result, or a negated error number.
    Value(i64),
    /// The guest stops at the call.
    Stop(Stop),
}

enum Failure {
    /// The guest gets this error.
    Number(Errno),
    Stop(Stop),
    /// The embedder gets this one.
    Host(Error),
}

type Answer<T = u64> = Result<T, Failure>;

impl From<Errno> for Failure {
    fn from(number: Errno) -> Self {
        Self::Number(number)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Number(match error {
            Error::Inaccessible(_) => Errno::EFAULT,
            Error::BadRange { .. } => Errno::EINVAL,
            Error::MemoryLimit | Error::TooManyMappings(_) => Errno::ENOMEM,
            _ => return Self::Host(error),
        })
    }
}

fn require(holds: bool, otherwise: Errno) -> Outcome<()> {
    if holds { Ok(()) } else { Err(otherwise) }
}

/// Gives `None` in place of an error that would be the guest's.
fn unless_refused<T>(answer: Answer<T>) -> Answer<Option<T>> {
    if let Err(Failure::Number(_)) = answer { Ok(None) } else { answer.map(Some) }
}

/// A system call in progress.
struct Call<'a> {
    state: &'a mut State,
    request: Request,
}

impl State {
    fn kernel_and_grants(&mut self) -> (&mut Kernel, Option<&Linux>) {
        let kernel = self.kernel.get_or_insert_with(|| Arc::new(Kernel::new(self.program.loaded.layout.end)));
        (Arc::make_mut(kernel), self.linux.as_deref())
    }

    /// Makes a system call that no hook has answered.
    pub(super) fn linux_call(&mut self, call: SystemCall) -> Result<Reply, Error> {
        let request = Request::decode(self.isa, call.number as u32 as usize, call.arguments, |address, words| {
            self.read(address, bytemuck::cast_slice_mut(words), Some(AccessKind::Read)).or(Err(Errno::EFAULT))
        });
        match (Call { state: self, request }).make() {
            Ok(value) => Ok(Reply::Value(value as i64)),
            Err(Failure::Number(number)) => Ok(Reply::Value((-number.into_raw()).into())),
            Err(Failure::Stop(stop)) => Ok(Reply::Stop(stop)),
            Err(Failure::Host(error)) => Err(error),
        }
    }
}

impl Call<'_> {
    fn kernel(&mut self) -> &mut Kernel {
        self.state.kernel_and_grants().0
    }

    fn get<T: bytemuck::Pod>(&self, address: u64) -> Answer<T> {
        let mut value = T::zeroed();
        self.state.read(address, bytemuck::bytes_of_mut(&mut value), Some(AccessKind::Read))?;
        Ok(value)
    }

    /// Writes to the guest's memory, and gives the result of a call that has succeeded.
    fn put(&mut self, address: u64, bytes: &[u8]) -> Answer {
        Ok(self.state.write(address, bytes, Some(AccessKind::Write)).map(|()| 0)?)
    }

    /// The structure that the table says argument `index` points to.
    fn kind(&self, index: usize) -> Outcome<Structure> {
        match self.request.row?.arguments[index].size() {
            Some(Size::One(structure)) => Ok(structure),
            _ => Err(Errno::ENOSYS),
        }
    }

    /// The words of the host's form of the guest's `structure` at `address`.
    fn structure_at<const N: usize>(&self, structure: Structure, address: u64) -> Answer<[u64; N]> {
        let (mut guest, mut host) = (vec![0; structure.view(self.request.isa).size()], [0; N]);
        self.state.read(address, &mut guest, Some(AccessKind::Read))?;
        structure.to_host(self.request.isa, &guest, bytemuck::cast_slice_mut(&mut host));
        Ok(host)
    }

    /// As [`Self::structure_at`], for argument `index`.
    fn structure<const N: usize>(&self, index: usize) -> Answer<[u64; N]> {
        self.structure_at(self.kind(index)?, self.request.arguments[index])
    }

    /// Fills the structure of argument `index` from the words of the host's form.
    fn fill(&mut self, index: usize, host: &[u64]) -> Answer {
        let (structure, isa) = (self.kind(index)?, self.request.isa);
        let mut guest = vec![0; structure.view(isa).size()];
        structure.to_guest(isa, bytemuck::cast_slice(host), &mut guest)?;
        self.put(self.request.arguments[index], &guest)
    }

    fn fill_optional(&mut self, index: usize, host: &[u64]) -> Answer {
        if self.request.arguments[index] == 0 { Ok(0) } else { self.fill(index, host) }
    }
}
