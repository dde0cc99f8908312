//! Each thread's own counters, one for each run of instructions that is entered only at its start.
//!
//! They lie at a fixed distance behind the thread's [`Vcpu`](crate::Vcpu), so one instruction reaches any of them and no
//! two threads share a cache line. The owner numbers the runs in [`GuestCode::tally`](crate::GuestCode::tally).

use crate::cpu::FLAGS;

/// How many bytes after the start of its processor a thread's tallies are. Each is a `u64`.
pub const TALLY_OFFSET: usize = 64 << 10;
/// How many there can be.
pub const TALLY_SLOTS: usize = ((32 << 20) - TALLY_OFFSET) / 8;
/// The integer register that holds the [`Progress`] of the run that the thread is in.
pub(crate) const RUN: usize = FLAGS - 3;

/// Where a tally is, from the start of the processor.
pub(crate) const fn offset(slot: u32) -> i32 {
    assert!((slot as usize) < TALLY_SLOTS);
    (TALLY_OFFSET + slot as usize * 8) as i32
}

/// A run that has begun.
#[derive(Clone, Copy)]
pub(crate) struct Progress {
    pub slot: u32,
    /// Whether its tally has gone up already.
    pub is_counted: bool,
}

impl Progress {
    pub fn pack(self) -> u64 {
        (u64::from(self.slot) + 1) << 1 | u64::from(self.is_counted)
    }

    pub fn unpack(word: u64) -> Option<Self> {
        Some(Self { slot: (word >> 1).checked_sub(1)? as u32, is_counted: word & 1 != 0 })
    }
}
