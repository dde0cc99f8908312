//! Instrumentation: what an owner can have added to translated code, and how that code calls back.
//!
//! The owner names [`Probes`] for each guest address as it is translated, so code with none pays nothing. To change
//! them it invalidates the address.

pub(crate) mod call_out;
pub(crate) mod insert;
pub mod log;
pub mod tally;

use std::ops::{BitOr, BitOrAssign};

use crate::cpu::FLAGS;
use crate::{GuestAddress, Vcpu};

/// The integer register that holds how many more instructions may run, under [`Probes::FUEL`]. It is below 2^63.
pub const FUEL: usize = FLAGS - 1;
/// The integer register that says how the next probed instruction is reached. See [`Approach`].
pub const APPROACH: usize = FLAGS - 2;
/// The size of the map that [`Probes::EDGES`] counts in.
pub const EDGE_MAP_SIZE: usize = 1 << 16;

/// What to add to one guest instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Probes(u16);

impl Probes {
    /// Nothing.
    pub const NONE: Self = Self(0);
    /// Calls [`Observer::before`] each time.
    pub const INSTRUCTION: Self = Self(1);
    /// Calls [`Observer::before`] at least whenever a branch leads here, taken or not.
    pub const BLOCK: Self = Self(2);
    /// Calls [`Observer::function`] instead of running anything.
    pub const FUNCTION: Self = Self(4);
    /// Takes one from [`FUEL`] if the instruction completes; a repeated one counts once. With too little left for a
    /// basic block, the guest stops with [`Stop::Guard`](crate::Stop::Guard). It is for every address or none.
    pub const FUEL: Self = Self(8);
    /// In a sandbox, counts each branch in its edge map.
    pub const EDGES: Self = Self(16);
    /// In a sandbox, finds memory through its table of pages rather than its window.
    pub const TABLE: Self = Self(32);
    /// In a sandbox, finds memory by calling [`Observer::access`].
    pub const ASK: Self = Self(64);
    /// Takes the window to be at address zero. It is for every address, and only in a sandbox that is low.
    pub const LOW: Self = Self(128);

    /// Counts each run of instructions in the thread's own [`tally`]. Like the next two, it is for every address or none,
    /// and not for a sandbox.
    pub const COUNT: Self = Self(1 << 13);
    /// As [`Self::COUNT`], but a tally need only become other than zero.
    pub const MARK: Self = Self(1 << 14);
    /// Under `mirror`, adds each basic block to [`Vcpu::log`] as it starts. When that is full the guest stops with
    /// [`Stop::Observed`](crate::Stop::Observed).
    pub const LOG: Self = Self(1 << 15);

    /// Those that need tallies.
    pub(crate) const TALLIES: Self = Self::COUNT.and(Self::MARK);
    /// Those that call [`Observer::before`].
    pub(crate) const CALLS: Self = Self(Self::INSTRUCTION.0 | Self::BLOCK.0);

    /// The probes of both.
    pub const fn and(self, others: Self) -> Self {
        Self(self.0 | others.0)
    }

    /// Whether any of `others` is among these.
    pub const fn any(self, others: Self) -> bool {
        self.0 & others.0 != 0
    }

    /// These but for `others`.
    pub const fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    /// These if `condition` holds, and else none.
    pub const fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }

    /// Whether the instruction must be the first of a translated block, where every register is in its place.
    pub(crate) const fn needs_own_block(self, follows_branch: bool) -> bool {
        self.any(Self(Self::INSTRUCTION.0 | Self::FUNCTION.0)) || follows_branch && self.any(Self::BLOCK)
    }
}

impl BitOr for Probes {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.and(other)
    }
}

impl BitOrAssign for Probes {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

/// How control comes to an instruction. Translated blocks also end where there is no branch, and then say so in
/// [`APPROACH`], so that what an observer sees does not depend on how the code was cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Approach {
    /// By a branch, taken or not, or because the owner set the program counter.
    Branch,
    /// From the instruction before it.
    Sequence,
    /// From itself: it is a string instruction with more to do.
    Repeat,
}

impl Approach {
    /// The value of [`APPROACH`] that says this of the instruction at `pc`.
    pub const fn mark(self, pc: GuestAddress) -> u64 {
        match self {
            Self::Branch => 0,
            Self::Sequence => pc.0 << 2 | 1,
            Self::Repeat => pc.0 << 2 | 2,
        }
    }

    /// What the registers say of the next instruction.
    pub fn of(cpu: &crate::Cpu) -> Self {
        [Self::Sequence, Self::Repeat]
            .into_iter()
            .find(|way| way.mark(cpu.pc) == cpu.ints[APPROACH])
            .unwrap_or(Self::Branch)
    }
}

/// What an access does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It loads.
    Read,
    /// It stores [`Access::value`].
    Write,
    /// It stores something that is not known yet.
    Overwrite,
    /// It loads and stores, as one atomic op.
    Update,
    /// It only needs to know that a store would succeed.
    Check,
}

/// An access to memory that an instruction is about to make.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// The first byte.
    pub address: GuestAddress,
    /// How many bytes, from none to a page.
    pub size: u64,
    /// What it does.
    pub purpose: Purpose,
    /// Its low bytes are what a [`Purpose::Write`] stores.
    pub value: u128,
    /// Its place among the accesses of its instruction.
    pub ordinal: u16,
}

/// What translated code calls. The registers are exact, and the instruction at [`Cpu::pc`](crate::Cpu::pc) has set none.
///
/// An answer of `false` or `None` ends the run with [`Stop::Observed`](crate::Stop::Observed). An observer must give it
/// if it has invalidated code or run the processor itself. It must not unwind.
pub trait Observer {
    /// An instruction with [`Probes::INSTRUCTION`] or [`Probes::BLOCK`] is next. This may change registers; a new
    /// program counter ends the run. A run that goes on at the same instruction does not call this for it again.
    fn before(&mut self, _vcpu: &mut Vcpu, _starts_block: bool) -> bool {
        true
    }

    /// The guest has come to an address with [`Probes::FUNCTION`]. It goes on from the registers that this leaves,
    /// which should be those after a return. The flags are lost.
    fn function(&mut self, _vcpu: &mut Vcpu) -> bool {
        false
    }

    /// Gives the host address of the bytes of `access`, at the same offset in its page. It must also end the run if it
    /// has changed a register.
    fn access(&mut self, _vcpu: &mut Vcpu, _access: Access) -> Option<*mut u8> {
        None
    }
}

/// The observer of a guest with no probes that call.
impl Observer for () {}
