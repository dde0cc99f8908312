//! Counts the translator's work, and turns it into events for the owner.

use std::ops::Range;
use std::time::Duration;

use super::event::{Entrance, Event, Exit, Part, Route, Translation};
use super::{GuestCode, Shared};
use crate::GuestAddress;
use crate::bytecode::{Block, Op, Opcode};
use crate::cache::{Action, BlockId, EntryKind};

/// Counts of the translator's work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Blocks translated.
    pub blocks: u64,
    /// How many of those an earlier run translated.
    pub restored: u64,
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

/// A stretch of host code, and the guest instruction that it stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    /// The instruction's bytes. Empty for code that only enters or leaves the block.
    pub guest: Range<GuestAddress>,
    /// Offsets in the block's code.
    pub host: Range<u32>,
}

/// The block and the ops of each guest instruction, in order.
fn instruction_ops(blocks: &[Block]) -> impl Iterator<Item = (usize, Range<usize>)> {
    blocks.iter().enumerate().flat_map(|(number, block)| {
        let runs = block.ops.chunk_by(|_, next| next.opcode != Opcode::Instruction);
        let placed = runs.scan(0, |start, run| Some((run, std::mem::replace(start, *start + run.len()))));
        let marked = placed.filter(|(run, _)| run[0].opcode == Opcode::Instruction);
        marked.map(move |(run, start)| (number, start + 1..start + run.len()))
    })
}

/// Where an op goes, if it leaves by a way that the cache does not link.
fn unlinked_route(op: &Op) -> Option<Route> {
    match op.opcode {
        Opcode::JumpIndirect | Opcode::CallIndirect => Some(Route::Indirect),
        Opcode::Return => Some(Route::Return),
        Opcode::Leave => Some(Route::Dispatcher),
        Opcode::Trap | Opcode::TrapIf => Some(Route::Trap(crate::Trap::from_number(op.modifier))),
        _ => None,
    }
}

impl<M: GuestCode> Shared<M> {
    /// Tells the owner what has changed in the cache.
    pub(super) fn report_changes(&mut self) {
        self.cache
            .journal
            .iter_mut()
            .flat_map(|journal| journal.drain(..))
            .for_each(|event| self.memory.observe(event));
    }

    /// Tells the owner of the block that the engine made last.
    pub(super) fn report_translation(&mut self, id: BlockId, kind: EntryKind, is_region: bool) {
        self.report_changes();
        let (pc, (address, code), bytecode) = (self.cache.block(id).pc, self.cache.code(id), self.engine.bytecode());
        let mut ops = instruction_ops(bytecode);
        let mut parts = Vec::new();
        for Span { guest, host } in self.engine.spans(self.cache.map(id), code.len() as u32) {
            let mut bytes = vec![0; (guest.end - guest.start) as usize];
            if !bytes.is_empty() {
                let length = self.memory.fetch(guest.start, &mut self.fetched).length.min(bytes.len());
                bytes[..length].copy_from_slice(&self.fetched[..length]);
            }
            let ops = if bytes.is_empty() { None } else { ops.next() }.unwrap_or_default();
            let lifted = bytecode.get(ops.0).map_or(&[][..], |block| &block.ops[ops.1.clone()]);
            let routes = lifted.iter().filter_map(unlinked_route).chain(self.engine.unlinked_route(&bytes));
            let exits = routes.map(|route| Exit { route, site: None }).collect();
            parts.push(Part { address: guest.start, bytes, ops, host: host.start as usize..host.end as usize, exits });
        }
        for (exit, site, destination) in self.cache.describe_exits(id) {
            let route = match exit.action {
                Action::Link(_) => Route::Direct { target: exit.target, destination },
                Action::Trap(_) if !bytecode.is_empty() => continue,
                Action::Trap(trap) => Route::Trap(trap),
                Action::Stale | Action::Hot | Action::Bind(_) => Route::Recheck,
                Action::Assist(_) => Route::Dispatcher,
                Action::LogFull | Action::Mark => continue,
            };
            // Code that is out of line, and the interpreter's, belongs to the instruction whose ops name the target.
            let names_target = |part: &Part| {
                let lifted = bytecode.get(part.ops.0).map_or(&[][..], |block| &block.ops[part.ops.1.clone()]);
                let is_listed = part.exits.iter().any(|known| known.route == route);
                !is_listed && lifted.iter().any(|op| op.target() == Some(exit.target))
            };
            let holder = parts.iter().position(|part| part.host.contains(&((site - address) as usize)));
            let instruction = holder.filter(|&index| !parts[index].bytes.is_empty());
            let index = instruction.or_else(|| parts.iter().position(names_target)).or(holder);
            let index = index.unwrap_or(parts.len().wrapping_sub(1));
            if let Some(part) = parts.get_mut(index) {
                // A branch through a pointer that is constant has become a direct one.
                if bytecode.is_empty() && matches!(route, Route::Direct { .. }) {
                    part.exits.retain(|known| known.route != Route::Indirect);
                }
                if route != Route::Recheck || part.exits.iter().all(|known| known.route != route) {
                    part.exits.push(Exit { route, site: Some(site) });
                }
            }
        }
        let entrance = match kind {
            EntryKind::Jump => Entrance::Jump,
            EntryKind::Call => Entrance::Call,
            EntryKind::Return => Entrance::Return,
            EntryKind::Indirect | EntryKind::Switch => Entrance::Indirect,
            EntryKind::Step => Entrance::Step,
        };
        let (guest, host) = (self.config.guest, if self.cache.is_executable() { code } else { &[] });
        let translation = Translation { pc, entrance, is_region, guest, bytecode, address, host, parts: &parts };
        self.memory.observe(Event::Translated(&translation));
    }
}
