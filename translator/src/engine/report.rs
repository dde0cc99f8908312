//! What the translator tells its owner about its work.

use std::ops::Range;
use std::time::Duration;

use crate::bytecode::Block;
use crate::{GuestAddress, HostAddress};

/// Counts of the translator's work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Blocks translated.
    pub blocks: u64,
    /// Guest bytes that they were made from.
    pub guest_bytes: u64,
    /// Host bytes that they became, without exit stubs.
    pub host_bytes: u64,
    /// Exits patched to lead straight to a block.
    pub links: u64,
    /// Returns to the dispatcher, other than for system calls.
    pub exits: u64,
    /// Blocks dropped, because their code changed or the cache was full.
    pub invalidated: u64,
    /// Times that the cache was full.
    pub flushes: u64,
    /// Time spent translating.
    pub translating: Duration,
}

/// A block that was just translated.
#[derive(Debug)]
pub struct BlockReport<'a> {
    /// The address of its first instruction.
    pub pc: GuestAddress,
    /// The guest's bytes from there.
    pub guest: &'a [u8],
    /// Its optimized bytecode, if the engine lifts: one block, or those of a region.
    pub bytecode: &'a [Block],
    /// Where its host code is.
    pub address: HostAddress,
    /// The host code. The interpreter has none.
    pub host: &'a [u8],
    /// The host code's parts, in order.
    pub spans: &'a [Span],
}

/// A stretch of host code, and the guest instruction that it stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// The instruction's bytes. Empty for code that only enters or leaves the block.
    pub guest: Range<GuestAddress>,
    /// Offsets in [`BlockReport::host`].
    pub host: Range<u32>,
}
