//! The state that a guest's threads share.

use std::ffi::CString;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use libc::{PROT_EXEC, PROT_WRITE};
use weft_translator::address::PAGE_SIZE;
use weft_translator::guest::Guest;
use weft_translator::guest::x86::model::Model;
use weft_translator::opt::Passes;
use weft_translator::{EngineKind, GuestAddress, Locked, Translator};

use super::abi::Abi;
use super::descriptors::Hidden;
use super::disk_cache::DiskCache;
use super::lodgers::Lodgers;
use super::memory::{Memory, host_protection};
use super::placement::Placed;
use super::root::Root;
use super::{procfs, syscall};
use crate::host::files::FileId;
use crate::host::{self, Sysno, heap, own, system_call};
use crate::kernel::stack::Layout;
use crate::tools;

/// How to run a guest, and every program that it goes on to execute.
#[derive(Clone, Debug)]
pub struct Settings {
    /// `None` picks the best engine for each program.
    pub engine: Option<EngineKind>,
    /// The processor of an x86 guest. `None` gives all that the engine offers.
    pub model: Option<Model>,
    pub passes: Passes,
    pub cache_size: Option<u32>,
    pub disk_cache: Option<DiskCache>,
    pub root: Option<Root>,
    pub reports: tools::Requests,
    /// weft's path, and the arguments that give another weft these settings. Empty if binfmt_misc started weft, as it will again.
    pub options: Vec<CString>,
}

pub struct Process {
    pub translator: Translator<Memory>,
    pub abi: &'static dyn Abi,
    /// The instruction set, as the chosen model has it.
    pub guest: &'static dyn Guest,
    pub settings: Settings,
    pub program_file: FileId,
    /// See [`procfs::bookmark`].
    pub bookmark: u64,
    pub layout: Layout,
    /// Whether /proc shows `layout` by itself.
    pub layout_is_published: bool,
    /// Whether any page off the main stack has been both writable and executable.
    pub(super) has_writable_code: AtomicBool,
    /// Whether system calls ignore the top byte of an address.
    pub(super) accepts_tags: AtomicBool,
    pub(super) may_execute: bool,
    pub(super) has_left_disk_cache: AtomicBool,
    /// Whether the guest runs the host's own instructions, some of which are not lifted.
    pub is_mirrored: bool,
    /// The personality of a program from before memory could be readable and not executable.
    pub(super) reads_imply_execution: AtomicBool,
    pub root: Option<Root>,
    pub running_threads: AtomicUsize,
    pub lodgers: Lodgers,
    /// Threads that have called `exit`, which are freed once they are gone.
    pub exited_threads: Mutex<Vec<Placed>>,
}

const DEFAULT_CACHE_SIZE: u64 = 256 << 20;

pub fn soft_limit(resource: libc::__rlimit_resource_t) -> u64 {
    let mut limits = [u64::MAX; 2];
    // SAFETY: the call fills in `limits`.
    let _ = unsafe { system_call(Sysno::getrlimit, [resource.into(), host::address_of_mut(&mut limits)]) };
    limits[0]
}

pub fn memory_limit() -> u64 {
    soft_limit(libc::RLIMIT_AS).min(soft_limit(libc::RLIMIT_DATA))
}

/// Under a limit on address space or data, the cache leaves most of it to the guest.
pub fn default_cache_size(limit: u64) -> u32 {
    (limit / 16).clamp(1 << 20, DEFAULT_CACHE_SIZE) as u32
}

pub fn keep_reserve_under(limit: u64) {
    if limit != libc::RLIM_INFINITY {
        own::expect_shortage(heap::size());
    }
}

pub fn is_writable_code(protection: i32) -> bool {
    protection & (PROT_WRITE | PROT_EXEC) == PROT_WRITE | PROT_EXEC
}

impl Process {
    /// The path of the program's file, for a report.
    pub fn program_path(&self) -> PathBuf {
        procfs::mappings().into_iter().find(|it| it.range.start == self.bookmark).map(|it| it.name).unwrap_or_default()
    }

    pub fn host_protection(&self, protection: i32) -> i32 {
        host_protection(protection, self.may_execute)
    }

    /// Gives the guest the address space that the cache would not have taken under the limits now in force.
    pub fn fit_cache_to_limits(&self) {
        let (limit, mut locked) = (memory_limit(), self.translator.lock());
        if self.settings.cache_size.is_none() {
            // SAFETY: the process is leaked.
            own::set_cache(locked.extent(), unsafe { locked.shrink_cache(default_cache_size(limit)) });
        }
        if limit != libc::RLIM_INFINITY {
            locked.close_store();
        }
        keep_reserve_under(limit);
    }

    pub fn accepts_tags(&self) -> bool {
        self.accepts_tags.load(Ordering::Relaxed)
    }

    pub fn set_accepts_tags(&self, accepts: bool) {
        self.accepts_tags.store(accepts, Ordering::Relaxed);
    }

    pub fn reads_imply_execution(&self) -> bool {
        self.reads_imply_execution.load(Ordering::Relaxed)
    }

    pub fn set_reads_imply_execution(&self, implies: bool) {
        self.reads_imply_execution.store(implies, Ordering::Relaxed);
    }

    pub fn has_writable_code(&self) -> bool {
        self.has_writable_code.load(Ordering::Relaxed)
    }

    /// From now on, weft must see each system call that writes to memory.
    pub fn expect_writable_code(&self, hidden: &Hidden) {
        if !self.has_writable_code.swap(true, Ordering::Relaxed) {
            self.review_direct_calls(hidden);
        }
    }

    /// Stops the direct calls that weft now needs to see.
    pub fn review_direct_calls(&self, hidden: &Hidden) {
        syscall::restrict_direct_calls(self.has_writable_code(), hidden.any());
    }

    /// Lets the kernel, or weft, write to `range` on the guest's behalf.
    pub fn prepare_write(&self, range: Range<u64>) {
        if self.has_writable_code() && !range.is_empty() {
            let mut locked = self.translator.lock();
            locked.memory().pin(&range);
            release(&mut locked, range);
        }
    }
}

/// Drops the translations of `range`.
pub fn invalidate(locked: &mut Locked<'_, Memory>, range: Range<u64>) {
    locked.invalidate(GuestAddress(range.start)..GuestAddress(range.end));
}

/// Undoes weft's write protection in `range`, and drops the translations that relied on it.
pub fn release(locked: &mut Locked<'_, Memory>, mut range: Range<u64>) {
    while let Some(page) = locked.memory().first_protected(range.clone()) {
        range.start = page;
        // Other threads can write as soon as the protection is gone, so the translations go first.
        invalidate(locked, page..page + PAGE_SIZE);
        locked.memory().unprotect(page);
    }
}
