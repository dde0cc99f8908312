//! The guest's memory as the translator sees it, and the bytes that a block is made from.

use std::ops::Range;

use super::event::Event;
use super::store::Image;
#[cfg(doc)]
use super::{Config, Locked};
use crate::GuestAddress;
use crate::bytecode::Placement;
use crate::guest::Guest;
use crate::instrument::Probes;

/// The guest's memory, as far as translation needs it.
pub trait GuestCode {
    /// Copies executable bytes from `address` on into `buffer`: all that are executable up to the end of the
    /// page and one instruction beyond, or more.
    ///
    /// Unless the result says that they are volatile, the owner must call [`Locked::invalidate`] before they change.
    fn fetch(&mut self, address: GuestAddress, buffer: &mut [u8]) -> Fetched;

    /// The aligned pointer at `address`, if the owner will call [`Locked::invalidate`] on its page before it changes.
    fn constant_pointer(&self, _address: GuestAddress) -> Option<GuestAddress> {
        None
    }

    /// The image that `address` is in, if any. Only the translations of those are [stored](Locked::use_store).
    fn image_at(&self, _address: GuestAddress) -> Option<Image> {
        None
    }

    /// The variant of the instruction set that the code at `address` is for, if that is not [`Config::guest`].
    fn guest_at(&self, _address: GuestAddress) -> Option<&'static dyn Guest> {
        None
    }

    /// What to add to the instruction at `pc`. The owner must invalidate `pc` and the byte before it if this changes.
    fn probes(&self, _pc: GuestAddress) -> Probes {
        Probes::NONE
    }

    /// The slot that counts a run of instructions, under [`Probes::COUNT`] or [`Probes::MARK`], if it is to have one.
    /// `boundaries` are the address of each, and the end of the last. Every processor must have
    /// [room for the slots](crate::instrument::tally) behind it.
    fn tally(&self, _boundaries: &[GuestAddress]) -> Option<u32> {
        None
    }

    /// Is told that a thread has stopped at `pc` since it began the run of `slot`. If that is one of the run's
    /// instructions, only those before it have run, even if the run `is_counted` in its tally.
    fn cut_short(&mut self, _slot: u32, _pc: GuestAddress, _is_counted: bool) {}

    /// Is told which of the fetched bytes a bytecode engine has used.
    fn lifted(&self, _bytes: Range<GuestAddress>) {}

    /// Says that volatile code on `page` runs often. Returns whether it is no longer volatile.
    fn stabilize(&mut self, page: GuestAddress) -> bool;

    /// Whether there is memory for the cache's tables to grow. If not, the cache is flushed at the size that it has.
    fn has_room(&mut self) -> bool {
        true
    }

    /// Is told of each translation and of what becomes of it, if [`Config::report_blocks`] is set.
    fn observe(&mut self, _event: Event<'_>) {}
}

/// The result of [`GuestCode::fetch`].
#[derive(Clone, Copy, Debug)]
pub struct Fetched {
    /// How many bytes were copied.
    pub length: usize,
    /// Whether they can change unannounced, so that their translation must compare them before it runs.
    pub volatile: bool,
}

/// The bytes that a block is translated from.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub pc: GuestAddress,
    pub bytes: &'a [u8],
    pub volatile: bool,
    /// Whether the flags must be exact at a fault.
    pub precise: bool,
    /// Whether it is for a single step.
    pub is_step: bool,
    pub placement: Placement,
    pub guest: &'static dyn Guest,
    pub memory: &'a dyn GuestCode,
}

/// Gets the bytes at any address.
pub(crate) struct Fetcher<'a> {
    pub(super) memory: &'a mut dyn GuestCode,
    pub(super) buffer: &'a mut [u8],
    pub(super) precise: bool,
    /// Whether translations are being stored.
    pub(super) is_stored: bool,
    pub(super) guest: &'static dyn Guest,
}

impl Fetcher<'_> {
    pub fn memory(&self) -> &dyn GuestCode {
        self.memory
    }

    pub fn fetch(&mut self, pc: GuestAddress) -> Source<'_> {
        let Fetched { length, volatile } = self.memory.fetch(pc, self.buffer);
        let image = self.is_stored.then(|| self.memory.image_at(pc)).flatten();
        Source {
            placement: image.map_or(Placement::Fixed, |image| image.placement()),
            pc,
            bytes: &self.buffer[..length],
            volatile,
            precise: self.precise,
            is_step: false,
            guest: self.memory.guest_at(pc).unwrap_or(self.guest),
            memory: self.memory,
        }
    }
}
