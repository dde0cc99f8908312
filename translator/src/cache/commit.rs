//! Adding a block to the cache, with its exits and the ways into it.

use std::ops::Range;
use std::sync::atomic::Ordering;

use super::memory::Offset;
use super::relocation::{Anchors, Relocation};
use super::{
    Action, Block, BlockId, CHUNK, Cache, Door, Draft, DraftEntry, DraftExit, DraftRelocation, Entry, EntryKind, Exit,
    ExitId, Form, PROBE_BYTES, PROBE_SLOTS, Patch, pages_of,
};
use crate::GuestAddress;

impl Cache {
    /// Whether more blocks fit, with at most this much in all.
    pub(super) fn has_room(&self, blocks: usize, code: usize, exits: usize, literals: usize) -> bool {
        // Doubling covers the ends of chunks that go unused.
        let cold = (self.stubs_owed + exits) * self.medium.stub_size + literals * 8;
        code + cold * 2 + CHUNK * 3 <= self.memory.available()
            && self.blocks.len() + blocks < self.memory.counters().len()
    }

    pub(super) fn anchors(&self, id: BlockId, pc: GuestAddress, code: Offset) -> Anchors {
        let addresses = [pc.0, self.address(0).0, self.counters(id).as_ptr() as u64];
        Anchors { addresses, code: self.address(code).0 }
    }

    /// Copies in a block that was drafted for [`Self::origin`], or returns `None` if the cache is full. `is_portable`
    /// says that it is wanted in a bundle.
    pub fn commit(&mut self, draft: &mut Draft, is_portable: bool) -> Option<BlockId> {
        let code = draft.code.finish();
        let literals = draft.relocations.iter().filter(|relocation| relocation.form == Form::Literal).count();
        if !self.has_room(1, code.len(), draft.exits.len(), literals) {
            return None;
        }
        let (id, start) = (self.next_block(), self.memory.allocate(code.len()));
        self.memory.write(start, code);
        self.add_block(draft.guest.clone(), start..self.memory.used(), &draft.map, is_portable);
        if is_portable {
            self.keep_relocations(id, &draft.relocations);
        }
        for relocation in &draft.relocations {
            self.provide(id, relocation.form, start + relocation.site, relocation.address);
        }
        draft.pads.iter().for_each(|&pad| self.add_door(id, 0, None, Some(pad)));
        for &DraftExit { site, target, action } in &draft.exits {
            let exit = self.add_exit(id, start + site, target, action);
            let known = match action {
                Action::Link(kind) => match draft.entries.iter().rfind(|own| own.pc == target && own.kind == kind) {
                    Some(own) => Some((id, start + own.prologue)),
                    None => self.lookup(target, kind).map(|entry| (entry.block(), entry.prologue())),
                },
                Action::Bind(_) => {
                    self.depend(id, target.page());
                    None
                }
                _ => None,
            };
            match known {
                Some((block, prologue)) => self.connect(exit, block, prologue),
                None => self.unlink(exit),
            }
        }
        // Only now can another thread find the block.
        for entry in &draft.entries {
            self.add_entry(id, entry);
        }
        Some(id)
    }

    /// Starts the next block, whose code is in place.
    pub(super) fn add_block(
        &mut self,
        guest: Range<GuestAddress>,
        code: Range<Offset>,
        map: &[u32],
        is_portable: bool,
    ) {
        let (id, pc, guest_size) = (self.next_block(), guest.start, (guest.end - guest.start) as u32);
        self.stats.blocks += 1;
        self.stats.guest_bytes += u64::from(guest_size);
        self.stats.host_bytes += code.len() as u64;
        let [first_of_map, first_exit, first_relocation] =
            [self.maps.len(), self.exits.len(), self.relocations.len()].map(|length| length as u32);
        self.blocks.push(Block {
            pc,
            guest_size,
            code,
            first_of_map,
            first_exit,
            first_relocation,
            live: true,
            is_portable,
        });
        self.maps.extend_from_slice(map);
        pages_of(guest).for_each(|page| self.depend(id, page));
    }

    /// Has a block invalidated with `page`.
    pub(super) fn depend(&mut self, id: BlockId, page: GuestAddress) {
        let next_key = self.pages.len() as u32;
        let recent = self.recent_page.filter(|recent| recent.0 == page);
        let (_, key) =
            *self.recent_page.insert(recent.unwrap_or_else(|| (page, *self.pages.entry(page).or_insert(next_key))));
        self.page_blocks.push(key as usize, id);
    }

    /// Keeps the relocations of the newest block, which is not portable after all if one cannot be kept.
    fn keep_relocations(&mut self, id: BlockId, relocations: &[DraftRelocation]) {
        let (anchors, first) = (self.anchors(id, self.block(id).pc, self.block(id).code.start), self.relocations.len());
        self.relocations.extend(relocations.iter().map_while(|relocation| Relocation::new(relocation, &anchors)));
        self.blocks[id.index()].is_portable = self.relocations.len() - first == relocations.len();
        debug_assert!({
            let mut code = self.code(id).1.to_vec();
            self.relocations_of(id).iter().all(|it| it.apply(&anchors, &mut code).is_some()) && code == self.code(id).1
        });
    }

    /// Does what a relocation asks of the cache itself, if anything.
    pub(super) fn provide(&mut self, id: BlockId, form: Form, site: Offset, address: u64) {
        match form {
            Form::Page => self.depend(id, GuestAddress(address)),
            Form::Literal => {
                let literal = Self::carve(&mut self.memory, &mut self.literals, 8);
                self.memory.write(literal, &address.to_le_bytes());
                self.aim(site, literal);
            }
            _ => {}
        }
    }

    /// Adds an exit, which is then still to be connected or unlinked.
    pub(super) fn add_exit(&mut self, owner: BlockId, site: Offset, target: GuestAddress, action: Action) -> ExitId {
        self.exits.push(Exit { target, site, stub: 0, owner, action });
        self.stubs_owed += 1;
        ExitId(self.exits.len() as u32 - 1)
    }

    pub(super) fn add_door(&mut self, block: BlockId, pc_offset: i32, kind: Option<EntryKind>, disarm: Option<Patch>) {
        let Patch { site, bytes: patch_bytes, length: patch_length } = disarm.unwrap_or(Patch::new(0, &[]));
        let patch_site = self.block(block).code.start + site;
        self.doors.push(block.index(), Door { pc_offset, kind, patch_length, patch_site, patch_bytes });
    }

    /// Opens a way into `block`, in place of any other for the same address and kind.
    pub fn add_entry(&mut self, block: BlockId, new: &DraftEntry) -> Entry {
        let Block { pc, code: Range { start, .. }, .. } = *self.block(block);
        self.add_door(block, (new.pc - pc) as i32, Some(new.kind), new.disarm);
        let entry = Entry::new(block, new.kind, start + new.prologue, start + new.body);
        self.lookup.insert(new.pc, entry);
        if let Some(table) = new.kind.table() {
            let slots = self.memory.words((table * PROBE_BYTES) as Offset, PROBE_SLOTS);
            slots[new.pc.0 as usize % PROBE_SLOTS].store(self.address(entry.prologue()).0, Ordering::Release);
        }
        entry
    }
}
