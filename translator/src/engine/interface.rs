//! What the dispatch loop needs of an engine.

use std::ops::Range;

use bumpalo::Bump;
use smallvec::SmallVec;

use super::event::Route;
use super::{Fetcher, Source, Span, Stop, Vcpu};
use crate::bytecode::Block;
use crate::cache::{BlockId, Cache, Draft, EntryKind};
use crate::instrument::tally::Progress;
use crate::{GuestAddress, HostAddress};

/// The first instruction does not fit in [`Source::bytes`].
pub(crate) struct Truncated;

/// A way of turning guest code into something that the host runs.
pub(crate) trait Engine: Send {
    /// Drafts a block for the cache's origin, with an entry of `kind` at its first instruction.
    fn translate(
        &mut self,
        source: Source<'_>,
        kind: EntryKind,
        cache: &Cache,
        arena: &Bump,
        draft: &mut Draft,
    ) -> Result<(), Truncated>;

    /// Drafts a better translation to take the place of `block`, if that has become hot.
    fn promote(&mut self, _block: BlockId, _fetcher: &mut Fetcher<'_>, _cache: &Cache, _draft: &mut Draft) -> bool {
        false
    }

    /// Is told of a block that an earlier run translated, before that can run.
    fn adopt_block(&self, _block: BlockId, _cache: &Cache) {}

    /// The code offset at which a jump can enter a block to run the instruction `guest_offset` bytes into it.
    fn entry_within(&self, _map: &[u32], _guest_offset: u32) -> Option<u32> {
        None
    }

    /// Works out the guest's registers after a signal stopped a thread `offset` bytes into the block at `pc`.
    fn recover(&self, pc: GuestAddress, map: &[u32], offset: u32, vcpu: &mut Vcpu) -> Recovered;

    /// The run that a thread is in at `address`, for an engine whose code does not note that as it goes.
    fn progress_at(&self, _address: HostAddress) -> Option<Progress> {
        None
    }

    /// Sets the guest's registers after a signal stopped a thread in an exit stub.
    fn adopt_registers(&self, vcpu: &mut Vcpu);

    /// Undoes what a thread did in order to arrive by `kind`, as it has arrived in the dispatcher instead.
    fn cancel_transfer(&self, kind: EntryKind, vcpu: &mut Vcpu);

    /// Finishes an instruction whose exit has [`Action::Assist`](crate::cache::Action::Assist).
    fn assist(&self, what: u8, next: GuestAddress, vcpu: &mut Vcpu);

    /// Says which host code of the last translation stands for which guest bytes.
    fn spans(&self, map: &[u32], code_size: u32) -> Vec<Span>;

    /// For an engine with no bytecode: where an instruction goes, if it leaves by a way that the cache does not link.
    fn unlinked_route(&self, _instruction: &[u8]) -> Option<Route> {
        None
    }

    /// The optimized bytecode of the last translation, if the engine has any.
    fn bytecode(&self) -> &[Block] {
        &[]
    }
}

/// What [`Engine::recover`] learnt about a fault at the place where a thread stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Recovered {
    /// It would be the guest instruction's own.
    Exact,
    /// As `Exact`, and at least one instruction of the block has run.
    Finished,
    /// It is the host's own trap after the guest set its trap flag, which the guest is not to see.
    TrapFlag,
    /// It might come from a short cut in the translation, so the instruction must run again as a single step.
    Step,
    /// There was no signal: the instruction stopped the guest itself.
    Raised(Stop),
}

/// A stretch of a shared routine that has checked for an interrupt and not yet acted on the answer.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub code: Range<HostAddress>,
    /// Where the check would have gone.
    pub escape: HostAddress,
}

/// What a thread, and its signal handler, know of their engine without taking the lock.
#[derive(Clone, Debug)]
pub(crate) struct Landmarks {
    /// Runs the code at an address until the thread leaves the cache, and sets [`Vcpu::exit`].
    pub enter: unsafe fn(&mut Vcpu, HostAddress),
    /// The routine behind `enter`.
    pub enter_routine: HostAddress,
    /// Whether the guest has asked for a trap after each instruction.
    pub is_stepping: fn(&crate::Cpu) -> bool,
    pub blocks: Range<HostAddress>,
    /// Shared routines whose faults belong to the block that called them.
    pub subroutines: Range<HostAddress>,
    pub windows: SmallVec<[Window; 3]>,
    /// Leaves the cache for a thread whose general registers a signal handler has saved.
    pub leave_after_signal: HostAddress,
    /// Whether blocks check for an interrupt themselves.
    pub polls: bool,
    /// Whether [`Vcpu::extended`] holds the floating-point and vector registers, rather than [`Vcpu::cpu`].
    pub owns_extended_state: bool,
}

impl Landmarks {
    /// Those of a processor that belongs to no translator yet.
    pub const NONE: Self = Self {
        enter: |_, _| {},
        enter_routine: HostAddress(0),
        is_stepping: |_| false,
        blocks: HostAddress(0)..HostAddress(0),
        subroutines: HostAddress(0)..HostAddress(0),
        windows: SmallVec::new_const(),
        leave_after_signal: HostAddress(0),
        polls: true,
        owns_extended_state: false,
    };
}
