//! The front end that the bytecode engines share: from fetched bytes to a lifted block.

use super::{Config, Source, Truncated};
use crate::bytecode::Block;
use crate::guest::{Guest, Limits, lift_block};
use crate::opt::Optimizer;

pub(crate) struct FrontEnd {
    pub guest: &'static dyn Guest,
    /// Set up for the source that was lifted last.
    pub optimizer: Optimizer,
}

impl FrontEnd {
    pub fn new(config: &Config) -> Self {
        Self { guest: config.guest, optimizer: Optimizer::new(config.passes, true) }
    }

    /// Lifts one block and leaves it to the caller to optimize. Volatile code is checked only on entry, so its blocks
    /// end at the first instruction that could change it.
    pub fn lift(&mut self, source: Source<'_>, limits: Limits, block: &mut Block) -> Result<(), Truncated> {
        (self.guest, self.optimizer.precise) = (source.guest, source.precise);
        let limits = Limits { end_at_store: source.volatile, ..limits };
        lift_block(self.guest, source.bytes, source.pc, limits, block).map_err(|_| Truncated)
    }
}
