//! Aiming exits: at another block, or at a stub that leads to the dispatcher.

use std::ops::Range;

use super::memory::{CodeMemory, Offset};
use super::{Action, BlockId, CHUNK, Cache, Entry, Exit, ExitId};
use crate::event::{Event, Link};
use crate::host::x64::Assembler;
use crate::{GuestAddress, HostAddress};

impl Cache {
    /// Takes `bytes` from a chunk of cold memory, and starts a new chunk when that one is used up.
    pub(super) fn carve(memory: &mut CodeMemory, chunk: &mut Range<Offset>, bytes: usize) -> Offset {
        if chunk.len() < bytes {
            let start = memory.allocate(CHUNK);
            *chunk = start.next_multiple_of(64)..memory.used();
        }
        chunk.start += bytes as u32;
        chunk.start - bytes as u32
    }

    /// Points the 32-bit displacement at `site`, which ends its instruction, at `target`.
    pub(super) fn aim(&mut self, site: Offset, target: Offset) {
        self.memory.patch(site, target.wrapping_sub(site + 4));
    }

    /// Turns an exit that [`Assembler::erasable`] made into nothing, and gives the code after it.
    pub fn erase(&mut self, id: ExitId) -> HostAddress {
        let site = self.exit(id).site;
        self.memory.patch(site - 1, Assembler::ERASED);
        self.address(site + 4)
    }

    /// Makes an exit go straight to `entry`.
    pub fn link(&mut self, id: ExitId, entry: Entry) {
        self.connect(id, entry.block(), entry.prologue());
        self.record(|cache| {
            let (Exit { target, site, owner, .. }, destination) = (cache.exit(id), cache.address(entry.prologue()));
            Event::Linked(Link { from: cache.block(owner).pc, site: cache.address(site), target, destination })
        });
    }

    /// Aims the branch after an exit of [`Action::Bind`] at `target`, and gives the code that the exit stands before.
    pub fn bind(&mut self, id: ExitId, target: GuestAddress) -> HostAddress {
        let (exit, branch) = (self.exit(id), ExitId(id.0 + 1));
        self.depend(exit.owner, exit.target.page());
        self.exits[branch.index()].target = target;
        let entry = match self.exit(branch).action {
            Action::Link(kind) => self.lookup(target, kind),
            _ => None,
        };
        entry.into_iter().for_each(|entry| self.link(branch, entry));
        self.memory.patch(exit.site - 4, Assembler::BOUND);
        self.address(exit.site + 4)
    }

    pub(super) fn record(&mut self, event: impl FnOnce(&Self) -> Event<'static>) {
        if let Some(mut journal) = self.journal.take() {
            journal.push(event(self));
            self.journal = Some(journal);
        }
    }

    pub(super) fn connect(&mut self, id: ExitId, block: BlockId, prologue: Offset) {
        self.aim(self.exit(id).site, prologue);
        self.incoming.push(block.index(), id);
        self.stats.links += 1;
    }

    /// Makes an exit go to the dispatcher.
    pub(super) fn unlink(&mut self, id: ExitId) {
        if self.exit(id).stub == 0 {
            let stub = Self::carve(&mut self.memory, &mut self.stubs, self.medium.stub_size);
            self.stub_code.begin(self.memory.address(stub));
            (self.medium.write_stub)(&mut self.stub_code, id.0, self.gates.leave);
            self.memory.write(stub, self.stub_code.finish());
            self.exits[id.index()].stub = stub;
            self.stubs_owed -= 1;
        }
        let Exit { site, stub, .. } = self.exit(id);
        self.aim(site, stub);
    }
}
