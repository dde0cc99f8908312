//! The embedder's hooks, by kind and address range.

use std::ops::{Bound, RangeBounds, RangeInclusive};

use rangemap::{RangeInclusiveSet, RangeSet};
use weft_translator::event::Event;
use weft_translator::instrument::{APPROACH, Approach, Probes};

use super::memory::{EVERYWHERE, PAGE};
use super::probes::Shape;
use super::{AccessKind, Error, Machine};

/// A hook on at least this much memory has every access ask, rather than only those that are found to need it.
const WIDE_WATCH: u64 = 1 << 30;
/// How many of the addresses that a machine has run to keep their probes.
const KEPT_GOALS: usize = 8;

/// Names a hook, for [`Machine::remove_hook`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HookId(u64);

/// A load or store that the instruction at the program counter is about to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Access {
    /// A read or a write. An atomic update is one and then the other.
    pub kind: AccessKind,
    /// Its first byte.
    pub address: u64,
    /// How many bytes it has, at most 16. A wider operand or a pair is several accesses.
    pub size: u64,
    /// What a write stores. Atomic, masked, x87 and `rep movs` writes do not say.
    pub value: Option<u128>,
}

/// A system call that the guest is about to make. The program counter is past its instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SystemCall {
    /// Its number in the guest's ABI.
    pub number: u64,
    /// Its arguments.
    pub arguments: [u64; 6],
    /// The address of its instruction.
    pub address: u64,
}

pub(super) type Plain<T> = dyn Fn(&mut Machine<T>) + Send;
pub(super) type OfAccess<T> = dyn Fn(&mut Machine<T>, Access) + Send;
type OfCall<T> = dyn Fn(&mut Machine<T>, SystemCall) -> Option<i64> + Send;

pub(super) struct Hook<F: ?Sized> {
    id: HookId,
    range: RangeInclusive<u64>,
    callback: Box<F>,
}

/// Each list is in the order of its ids.
pub(super) struct Hooks<T> {
    pub blocks: Vec<Hook<Plain<T>>>,
    pub instructions: Vec<Hook<Plain<T>>>,
    pub reads: Vec<Hook<OfAccess<T>>>,
    pub writes: Vec<Hook<OfAccess<T>>>,
    pub system_calls: Vec<Hook<OfCall<T>>>,
    /// The addresses that have probes for [`Machine::run_to`], the latest last.
    goals: Vec<u64>,
    next_id: u64,
    /// Callbacks that were removed during a run, and so may be running.
    pub removed: Removed<T>,
}

pub(super) struct Removed<T> {
    plain: Vec<Hook<Plain<T>>>,
    accesses: Vec<Hook<OfAccess<T>>>,
    system_calls: Vec<Hook<OfCall<T>>>,
    pub functions: Vec<super::host_function::HostFunction<T>>,
    pub is_used: bool,
}

impl<T> Default for Removed<T> {
    fn default() -> Self {
        Self {
            plain: Vec::new(),
            accesses: Vec::new(),
            system_calls: Vec::new(),
            functions: Vec::new(),
            is_used: false,
        }
    }
}

impl<T> Default for Hooks<T> {
    fn default() -> Self {
        let (blocks, instructions, reads, writes, system_calls, goals, removed) = Default::default();
        Self { blocks, instructions, reads, writes, system_calls, goals, next_id: 0, removed }
    }
}

fn inclusive(range: impl RangeBounds<u64>) -> Option<RangeInclusive<u64>> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(start) => start.checked_add(1)?,
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end,
        Bound::Excluded(end) => end.checked_sub(1)?,
        Bound::Unbounded => u64::MAX,
    };
    (start <= end).then_some(start..=end)
}

fn ranges<F: ?Sized>(hooks: &[Hook<F>]) -> impl Iterator<Item = RangeInclusive<u64>> {
    hooks.iter().map(|hook| hook.range.clone())
}

/// Moves the hook `id` to `removed`, and gives its range.
fn take<F: ?Sized>(hooks: &mut Vec<Hook<F>>, id: HookId, removed: &mut Vec<Hook<F>>) -> Option<RangeInclusive<u64>> {
    removed.push(hooks.remove(hooks.binary_search_by_key(&id, |hook| hook.id).ok()?));
    removed.last().map(|hook| hook.range.clone())
}

/// A hook gets the machine with exact registers, and may do with it all that its owner can, but for moving or dropping
/// it, which aborts the process. Its state goes in [`Machine::data_mut`]. Hooks of one kind run in the order in which
/// they were added. A panic in one unwinds to the caller of the run.
impl<T> Machine<T> {
    fn add<F: ?Sized>(
        &mut self,
        list: fn(&mut Hooks<T>) -> &mut Vec<Hook<F>>,
        range: Option<RangeInclusive<u64>>,
        callback: Box<F>,
    ) -> HookId {
        let id = HookId(self.hooks.next_id);
        self.hooks.next_id += 1;
        list(&mut self.hooks).extend(range.map(|range| Hook { id, range, callback }));
        id
    }

    /// Adds `range` to one of the shape's sets.
    fn probe(
        &mut self,
        range: impl RangeBounds<u64>,
        set: fn(&mut Shape) -> &mut RangeInclusiveSet<u64>,
    ) -> Option<RangeInclusive<u64>> {
        let (range, pc, state) = (inclusive(range)?, self.pc(), &mut self.state);
        if state.depth == 0 && !state.translations.shape.probes(pc).any(Probes::INSTRUCTION | Probes::BLOCK) {
            // No hook has seen the instruction that the guest stopped at.
            state.vcpu_mut().announced = None;
        }
        if Approach::of(state.cpu()) == Approach::Branch {
            // A mark for another instruction was never taken, as that had no probe.
            state.cpu_mut().ints[APPROACH] = 0;
        }
        state.reshape(range.clone(), |shape| set(shape).insert(range.clone()));
        Some(range)
    }

    /// Calls `call` with each hook of a list that has any of the bytes from `first` to `last`, while it gives `true`.
    #[inline]
    pub(super) fn each_hook<F: ?Sized>(
        &mut self,
        list: impl Fn(&Hooks<T>) -> &Vec<Hook<F>>,
        first: u64,
        last: u64,
        mut call: impl FnMut(&mut Self, &F) -> bool,
    ) {
        let (mut index, newest) = (0, HookId(self.hooks.next_id));
        while let Some(hook) = list(&self.hooks).get(index).filter(|hook| hook.id < newest) {
            index += 1;
            if *hook.range.start() <= last && first <= *hook.range.end() {
                let (id, callback) = (hook.id, &raw const *hook.callback);
                // SAFETY: a callback that is removed is kept until the run is over.
                if !self.lend(|this| call(this, unsafe { &*callback })) {
                    return;
                }
                if self.hooks.removed.is_used {
                    index = list(&self.hooks).partition_point(|hook| hook.id <= id);
                }
            }
        }
    }

    /// Calls `hook` before each instruction that starts in `range`. A repeated string instruction counts once.
    pub fn on_instruction(
        &mut self,
        range: impl RangeBounds<u64>,
        hook: impl Fn(&mut Self) + Send + 'static,
    ) -> HookId {
        let range = self.probe(range, |shape| &mut shape.instructions);
        self.add::<Plain<T>>(|hooks| &mut hooks.instructions, range, Box::new(hook))
    }

    /// Calls `hook` before each basic block that starts in `range`: wherever a branch leads, taken or not, and wherever
    /// the host sends the guest.
    pub fn on_block(&mut self, range: impl RangeBounds<u64>, hook: impl Fn(&mut Self) + Send + 'static) -> HookId {
        let range = self.probe(range, |shape| &mut shape.blocks);
        self.add::<Plain<T>>(|hooks| &mut hooks.blocks, range, Box::new(hook))
    }

    /// Calls `hook` before each load that has a byte in `range`. The load sees what the hook writes there.
    pub fn on_read(
        &mut self,
        range: impl RangeBounds<u64>,
        hook: impl Fn(&mut Self, Access) + Send + 'static,
    ) -> Result<HookId, Error> {
        let id = self.add::<OfAccess<T>>(|hooks| &mut hooks.reads, inclusive(range), Box::new(hook));
        self.watch().map(|()| id)
    }

    /// Calls `hook` before each store that has a byte in `range`.
    pub fn on_write(
        &mut self,
        range: impl RangeBounds<u64>,
        hook: impl Fn(&mut Self, Access) + Send + 'static,
    ) -> Result<HookId, Error> {
        let id = self.add::<OfAccess<T>>(|hooks| &mut hooks.writes, inclusive(range), Box::new(hook));
        self.watch().map(|()| id)
    }

    /// Calls `hook` before each system call whose instruction is in `range`. If it gives a result, the guest gets that
    /// and the call is not made.
    pub fn on_system_call(
        &mut self,
        range: impl RangeBounds<u64>,
        hook: impl Fn(&mut Self, SystemCall) -> Option<i64> + Send + 'static,
    ) -> HookId {
        self.add::<OfCall<T>>(|hooks| &mut hooks.system_calls, inclusive(range), Box::new(hook))
    }

    /// Gives `listener` the events that `weft trace` prints, in place of any earlier one. Code is translated afresh.
    pub fn on_translation(&mut self, listener: impl FnMut(Event<'_>) + Send + 'static) {
        self.state.translations.listener = Some(std::sync::Arc::new(std::sync::Mutex::new(listener)));
        self.state.retire_translator();
    }

    /// Removes a hook, and says whether it was there.
    pub fn remove_hook(&mut self, id: HookId) -> Result<bool, Error> {
        let Hooks { blocks, instructions, reads, writes, system_calls, removed, .. } = &mut self.hooks;
        removed.is_used = true;
        let is_found = if let Some(range) =
            take(blocks, id, &mut removed.plain).or_else(|| take(instructions, id, &mut removed.plain))
        {
            self.drop_probes(range);
            true
        } else if take(reads, id, &mut removed.accesses).or_else(|| take(writes, id, &mut removed.accesses)).is_some() {
            self.watch()?;
            true
        } else {
            take(system_calls, id, &mut removed.system_calls).is_some()
        };
        self.tidy();
        Ok(is_found)
    }

    /// Takes the probes in `range` that nothing wants any more out of the shape.
    fn drop_probes(&mut self, range: RangeInclusive<u64>) {
        let Hooks { blocks, instructions, goals, .. } = &self.hooks;
        let overlaps = |other: &RangeInclusive<u64>| other.start() <= range.end() && range.start() <= other.end();
        let blocks: Vec<_> = ranges(blocks).filter(overlaps).collect();
        let instructions: Vec<_> =
            ranges(instructions).chain(goals.iter().map(|&goal| goal..=goal)).filter(overlaps).collect();
        let keep = |set: &mut RangeInclusiveSet<u64>, wanted: &[RangeInclusive<u64>]| {
            set.remove(range.clone());
            set.extend(wanted.iter().cloned());
        };
        self.state.reshape(range.clone(), |shape| {
            keep(&mut shape.blocks, &blocks);
            keep(&mut shape.instructions, &instructions);
        });
    }

    /// Gives the instruction at `address` a probe, which stays for the next run to it.
    pub(super) fn probe_goal(&mut self, address: u64) {
        if self.hooks.goals.contains(&address) {
            return;
        }
        if self.hooks.goals.len() >= KEPT_GOALS && self.state.depth == 0 {
            let oldest = self.hooks.goals.remove(0);
            self.drop_probes(oldest..=oldest);
        }
        self.hooks.goals.push(address);
        self.state.reshape(address..=address, |shape| shape.instructions.insert(address..=address));
    }

    /// Makes the memory that hooks watch refuse the fast paths.
    fn watch(&mut self) -> Result<(), Error> {
        let page = |address: u64| (address - address % PAGE).min(EVERYWHERE.end - PAGE);
        let watched = ranges(&self.hooks.reads).chain(ranges(&self.hooks.writes));
        let pages: RangeSet<u64> = watched.map(|range| page(*range.start())..page(*range.end()) + PAGE).collect();
        let is_wide = pages.iter().any(|range| range.end - range.start >= WIDE_WATCH);
        self.state.probe_everywhere(Probes::ASK, is_wide);
        self.state.with_memory(|memory| {
            // What this machine learns about routes would slow the others.
            memory.stop_sharing()?;
            memory.watch(if is_wide { RangeSet::new() } else { pages })
        })?;
        self.state.forget_routes();
        Ok(())
    }
}
