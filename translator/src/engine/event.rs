//! What a translator tells its owner as it works: each translation, and what becomes of it in the cache.

use std::ops::Range;

use crate::bytecode::Block;
use crate::guest::Guest;
use crate::{GuestAddress, HostAddress, Trap};

/// Something that a translator has done. [`GuestCode::observe`](crate::GuestCode::observe) gets each, in order.
///
/// A translation is known by the address of its host code, until the next [`Event::Flushed`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// Guest code was translated, for the first time or again as a region.
    Translated(&'a Translation<'a>),
    /// An exit that led to the dispatcher, or to a translation that is being replaced, now jumps straight to its target.
    Linked(Link),
    /// A translation was dropped. The exits that were linked to it lead to the dispatcher again.
    Invalidated {
        /// The guest address that it starts at.
        pc: GuestAddress,
        /// Where its host code is.
        address: HostAddress,
        /// Why it was dropped.
        cause: Cause,
    },
    /// The cache was full and is now empty, so host addresses will be used again.
    Flushed,
}

/// An exit that was patched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// The guest address of the translation that has the exit.
    pub from: GuestAddress,
    /// The exit's [`Exit::site`].
    pub site: HostAddress,
    /// The guest address that it leads to.
    pub target: GuestAddress,
    /// The host code that it now jumps to.
    pub destination: HostAddress,
}

/// Why a translation was dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// Code on its page was written, remapped or protected afresh.
    CodeChanged,
    /// It compared its bytes before each run, and the owner now watches them instead.
    Stabilized,
    /// Another translation of its code has taken its place.
    Replaced,
    /// The cache is full.
    CacheFull,
    /// The owner wants code translated in another way.
    Reconfigured,
}

/// A block or region that has just been put in the cache.
#[derive(Debug)]
#[non_exhaustive]
pub struct Translation<'a> {
    /// The address of its first instruction.
    pub pc: GuestAddress,
    /// How it was first reached, which decides the code in front of that instruction.
    pub entrance: Entrance,
    /// Whether it is hot code, compiled again together with the blocks that it leads to.
    pub is_region: bool,
    /// The instruction set.
    pub guest: &'a dyn Guest,
    /// Its optimized bytecode, if the engine lifts: one block, or those of a region.
    pub bytecode: &'a [Block],
    /// Where its host code is.
    pub address: HostAddress,
    /// The host code. The interpreter has none.
    pub host: &'a [u8],
    /// Its guest instructions in the order of their host code, and the host code between them.
    pub parts: &'a [Part],
}

/// The way that control came to a translation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Entrance {
    /// By a direct jump, or from the dispatcher.
    Jump,
    /// By a direct call.
    Call,
    /// By a return.
    Return,
    /// By an indirect jump or call.
    Indirect,
    /// From the dispatcher, to run one instruction.
    Step,
}

/// One guest instruction and what it became, or host code that only enters or leaves a translation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Part {
    /// The instruction's address.
    pub address: GuestAddress,
    /// Its encoding. Empty if the part is no instruction.
    pub bytes: Vec<u8>,
    /// An index in [`Translation::bytecode`], and the instruction's ops in that block.
    pub ops: (usize, Range<usize>),
    /// Offsets in [`Translation::host`].
    pub host: Range<usize>,
    /// The ways out of the translation from here.
    pub exits: Vec<Exit>,
}

/// A way out of a translation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exit {
    /// Where it goes.
    pub route: Route,
    /// The address of the displacement that linking patches, if it has one.
    pub site: Option<HostAddress>,
}

/// Where an exit goes, and how it gets there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    /// To a known guest address.
    Direct {
        /// That address.
        target: GuestAddress,
        /// The host code that it jumps to. With none, it goes to the dispatcher, which then links it.
        destination: Option<HostAddress>,
    },
    /// To a computed address, by way of a table.
    Indirect,
    /// To a return address.
    Return,
    /// To the host, which must deal with a trap.
    Trap(Trap),
    /// To the dispatcher, if what the translation was made from has changed or is compared often.
    Recheck,
    /// To the dispatcher, always.
    Dispatcher,
}
