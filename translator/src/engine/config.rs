//! How a translator is set up.

use std::sync::atomic::AtomicU8;

#[cfg(doc)]
use super::{GuestCode, Stats, Translator};
use crate::guest::Guest;
use crate::guest::x86::model::{Missing, Model};
use crate::interp::Dispatch;
use crate::jit::Tiering;
use crate::opt::Passes;

/// Which engine runs the guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EngineKind {
    /// Copies x86-64 instructions to an x86-64 host.
    Mirror,
    /// Lifts to bytecode and interprets that, with no executable memory.
    Interp(Dispatch),
    /// Lifts to bytecode and compiles that.
    Jit(Tiering),
}

impl EngineKind {
    /// As much of an x86 model as this engine offers on this host, unless that leaves out something essential.
    pub fn offer(self, model: Model) -> Result<Model, Missing> {
        match self {
            Self::Mirror => model.within(crate::host::x64::cpuid::usable),
            _ => model.within(|leaf, subleaf| Model::LIFTED.cpuid(leaf, subleaf)),
        }
    }
}

/// One byte for each value of the low sixteen bits of a system call's number. While it is nonzero, an engine may make
/// that call itself, with the guest's registers as they are.
pub type DirectCalls = [AtomicU8; 1 << 16];

/// How to set up a [`Translator`].
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The engine.
    pub engine: EngineKind,
    /// The instruction set, for an engine that lifts it.
    pub guest: &'static dyn Guest,
    /// The passes that such an engine may run.
    pub passes: Passes,
    /// The room for translated code, in bytes, within [`Config::CACHE_SIZES`].
    pub cache_size: u32,
    /// Whether to call [`GuestCode::observe`].
    pub report_blocks: bool,
    /// Whether to measure [`Stats::translating`].
    pub time_translation: bool,
    /// The system calls that need not stop the guest.
    pub direct_calls: &'static DirectCalls,
}

impl Config {
    /// The least holds the largest block, and the most keeps every branch within 32 bits.
    pub const CACHE_SIZES: std::ops::RangeInclusive<u32> = 64 << 10..=1 << 30;
}
