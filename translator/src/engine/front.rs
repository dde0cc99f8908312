//! The front end that the bytecode engines share: from fetched bytes to a lifted block with its probes, and from an
//! optimized block to one that stays in its sandbox.

use super::{Config, GuestCode, Source, Truncated, masked};
use crate::bytecode::{Block, Builder, Op, Value};
use crate::guest::{Guest, Limits, lift_probed};
use crate::instrument::Probes;
use crate::instrument::insert::{Insertion, host_function};
use crate::opt::Optimizer;
use crate::sandbox::confine::Confiner;

pub(crate) struct FrontEnd {
    pub guest: &'static dyn Guest,
    /// Set up for the source that was lifted last.
    pub optimizer: Optimizer,
    /// There is one if the guest runs in a sandbox.
    confiner: Option<Confiner>,
    spare: Block,
    renamed: Vec<Value>,
}

impl FrontEnd {
    pub fn new(config: &Config, is_confined: bool) -> Self {
        let (optimizer, confiner) = (Optimizer::new(config.passes, true), is_confined.then(Confiner::default));
        Self { guest: config.guest, optimizer, confiner, spare: Block::default(), renamed: Vec::new() }
    }

    /// Lifts one block and leaves it to the caller to optimize. Volatile code is checked only on entry, so its blocks
    /// end at the first instruction that could change it.
    pub fn lift(&mut self, source: Source<'_>, limits: Limits, block: &mut Block) -> Result<(), Truncated> {
        let Source { pc, bytes, guest, memory, is_step, .. } = source;
        (self.guest, self.optimizer.precise) = (guest, source.precise);
        let (first, limits) = (memory.probes(pc), Limits { end_at_store: source.volatile, ..limits });
        if first.any(Probes::FUNCTION) {
            host_function(block, pc, guest.float_rules());
            return Ok(());
        }
        let mut seen = Probes::NONE;
        let probes = &mut |pc| {
            let probes = memory.probes(pc);
            seen |= probes;
            probes
        };
        lift_probed(guest, bytes, (pc, source.placement), limits, probes, block).map_err(|_| Truncated)?;
        memory.lifted(pc..block.end);
        if seen != Probes::NONE || is_step {
            std::mem::swap(block, &mut self.spare);
            let (has_repeats, is_cut) = (guest.repeats_instructions(), self.spare.is_cut);
            let insertion = Insertion {
                probes: &|pc| memory.probes(pc),
                tally: &|run| memory.tally(run),
                is_step,
                has_repeats,
                is_cut,
            };
            insertion.apply(&self.spare, block, &mut self.renamed);
            block.calls_out = first.any(Probes::CALLS | Probes::ASK);
        }
        Ok(())
    }

    /// The last change to a block before an engine compiles it.
    pub fn finish(&mut self, block: &mut Block, memory: &dyn GuestCode, is_step: bool) {
        if let Some(confiner) = &mut self.confiner {
            confiner.apply(block, &|pc| memory.probes(pc) | Probes::ASK.when(is_step));
        }
        if block.ops.iter().any(masked::is_narrow) {
            std::mem::swap(block, &mut self.spare);
            let split = |b: &Builder<'_>, op: &Op| masked::is_narrow(op).then(|| masked::split(b, op));
            Builder::new(block, self.spare.start, self.spare.float_rules).append(&self.spare, &mut self.renamed, split);
            block.unread_flags = self.spare.unread_flags;
        }
    }
}
