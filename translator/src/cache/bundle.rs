//! Bundles: the blocks that start on one guest page, as bytes that the cache of another process can take in.

use std::ops::Range;

use bytemuck::{Contiguous, Pod, Zeroable};

use super::relocation::{Form, Relocation};
use super::{Action, Block, BlockId, Cache, Door, DraftEntry, EntryKind, Patch};
use crate::host::x64::{Assembler, FETCH_BYTES};
use crate::{GuestAddress, Trap};

/// Each count is of the block's part of an array that follows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct BundledBlock {
    page_offset: u16,
    guest_size: u16,
    exits: u16,
    doors: u16,
    relocations: u32,
    map: u32,
    /// Its start and end in the bundle's code, which keeps the alignment that it had.
    code: [u32; 2],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct BundledExit {
    /// From the block's guest address.
    target: i32,
    site: u32,
    action: [u16; 2],
    /// The block of this bundle that it leads to, or [`ELSEWHERE`], and the offset in that of the prologue.
    link: [u16; 2],
}

const ELSEWHERE: u16 = u16::MAX;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct BundledDoor {
    pc_offset: i32,
    /// [`CLOSED`] if the look-up table has no entry here.
    kind: u8,
    prologue_length: u8,
    patch_length: u16,
    body: u32,
    patch_site: u32,
    patch_bytes: u32,
}

const CLOSED: u8 = u8::MAX;

impl Action {
    fn pack(self) -> [u16; 2] {
        match self {
            Self::Link(kind) => [0, kind as u16],
            Self::Trap(trap) => [1, trap as u16],
            Self::Assist(what) => [2, what.into()],
            Self::Bind(offset) => [3, offset],
            Self::Stale | Self::Hot | Self::LogFull | Self::Mark => unreachable!("no such block is portable"),
        }
    }

    fn unpack([tag, detail]: [u16; 2]) -> Self {
        match tag {
            0 => Self::Link(EntryKind::from_integer(detail as u8).expect("`pack` wrote the kind")),
            1 => Self::Trap(Trap::from_number(detail as u8)),
            2 => Self::Assist(detail as u8),
            _ => Self::Bind(detail),
        }
    }
}

/// The arrays of a bundle that is being made. They are reused.
#[derive(Default)]
pub(crate) struct Bundler {
    ids: Vec<BlockId>,
    blocks: Vec<BundledBlock>,
    exits: Vec<BundledExit>,
    doors: Vec<BundledDoor>,
    relocations: Vec<Relocation>,
    maps: Vec<u32>,
    code: Vec<u8>,
    /// The guest pages that its blocks were made from, in order.
    pub pages: Vec<GuestAddress>,
}

impl Bundler {
    /// Gathers the portable blocks that start on `page`.
    pub fn gather(&mut self, cache: &Cache, page: GuestAddress) {
        let starts_here = |block: &Block| block.live && block.is_portable && block.pc.page() == page;
        self.ids.clear();
        self.ids.extend(cache.blocks_on(page).filter(|&id| starts_here(cache.block(id))));
        self.ids.sort_unstable_by_key(|id| id.0);
        self.ids.dedup();
        self.ids.truncate(ELSEWHERE.into());
        self.blocks.clear();
        self.exits.clear();
        self.doors.clear();
        self.relocations.clear();
        self.maps.clear();
        self.code.clear();
        self.pages.clear();
        (0..self.ids.len()).for_each(|index| self.add_block(cache, self.ids[index]));
        self.pages.sort_unstable();
        self.pages.dedup();
    }

    fn add_block(&mut self, cache: &Cache, id: BlockId) {
        let (block, relocations, (address, code)) = (cache.block(id), cache.relocations_of(id), cache.code(id));
        let padding = address.0.wrapping_sub(self.code.len() as u64) % FETCH_BYTES;
        self.code.resize(self.code.len() + padding as usize, 0xcc);
        let (start, first_door) = (self.code.len() as u32, self.doors.len());
        self.code.extend_from_slice(code);
        self.relocations.extend_from_slice(relocations);
        self.maps.extend_from_slice(cache.map(id));
        let (anchors, own) = (cache.anchors(id, block.pc, block.code.start), block.pages());
        let others = relocations.iter().filter(|relocation| relocation.form() == Form::Page);
        self.pages.extend(own.chain(others.map(|page| GuestAddress(page.address(&anchors)))));
        self.doors.extend(cache.doors.get(id.index()).map(|door| Self::door(cache, id, door)));
        self.doors[first_door..].reverse();
        let (exits, mut is_bound) = (&cache.exits[cache.exits_of(id)], false);
        for exit in exits {
            let entry = if let Action::Link(kind) = exit.action { cache.lookup(exit.target, kind) } else { None };
            let link = entry.filter(|_| !is_bound).and_then(|entry| {
                let index = self.ids.binary_search_by_key(&entry.block().0, |id| id.0).ok()?;
                Some([index as u16, (entry.prologue() - cache.block(entry.block()).code.start).try_into().ok()?])
            });
            self.exits.push(BundledExit {
                target: if is_bound { 0 } else { (exit.target - block.pc) as i32 },
                site: exit.site - block.code.start,
                action: exit.action.pack(),
                link: link.unwrap_or([ELSEWHERE, 0]),
            });
            is_bound = matches!(exit.action, Action::Bind(_));
        }
        self.blocks.push(BundledBlock {
            page_offset: (block.pc - block.pc.page()) as u16,
            guest_size: block.guest_size as u16,
            exits: exits.len() as u16,
            doors: (self.doors.len() - first_door) as u16,
            relocations: relocations.len() as u32,
            map: cache.map(id).len() as u32,
            code: [start, self.code.len() as u32],
        });
    }

    fn door(cache: &Cache, id: BlockId, door: Door) -> BundledDoor {
        let Block { pc, code: Range { start, .. }, .. } = *cache.block(id);
        let entry = door.kind.and_then(|kind| Some((kind, cache.lookup(pc + door.pc_offset as u64, kind)?)));
        let entry = entry.filter(|(_, entry)| entry.block() == id);
        BundledDoor {
            pc_offset: door.pc_offset,
            kind: entry.map_or(CLOSED, |(kind, _)| kind as u8),
            prologue_length: entry.map_or(0, |(_, entry)| (entry.body() - entry.prologue()) as u8),
            body: entry.map_or(0, |(_, entry)| entry.body() - start),
            patch_length: door.patch_length.into(),
            patch_site: door.patch_site.wrapping_sub(start),
            patch_bytes: door.patch_bytes,
        }
    }

    /// Appends what was gathered to `out`: the size in bytes of each array, and then the arrays.
    pub fn write(&self, out: &mut Vec<u8>) {
        use bytemuck::cast_slice;
        let arrays: [&[u8]; ARRAYS] = [
            cast_slice(&self.blocks),
            cast_slice(&self.exits),
            cast_slice(&self.doors),
            cast_slice(&self.relocations),
            cast_slice(&self.maps),
            &self.code,
        ];
        out.reserve_exact(ARRAYS * 4 + arrays.iter().map(|array| array.len()).sum::<usize>());
        out.extend_from_slice(cast_slice(&arrays.map(|array| array.len() as u32)));
        arrays.iter().for_each(|array| out.extend_from_slice(array));
    }
}

const ARRAYS: usize = 6;

/// The first `count` elements of `array`, which moves on.
fn take<'a, T>(array: &mut &'a [T], count: impl Into<u64>) -> &'a [T] {
    array.split_off(..count.into() as usize).expect("a bundle's counts are those of its arrays")
}

impl Cache {
    /// Takes in a bundle for `page`, unless there is no room or its code cannot reach from here what it needs to. `bytes`
    /// must be aligned to four, and start with what a [`Bundler`] of the same engine wrote for the same guest bytes.
    /// `adopt` is told of each block before it can run.
    pub fn take_in(&mut self, page: GuestAddress, bytes: &mut [u8], adopt: impl Fn(BlockId, &Self)) -> Option<()> {
        use bytemuck::cast_slice;
        let (sizes, mut rest) = bytes.split_at_mut(ARRAYS * 4);
        let [blocks, exits, doors, relocations, maps, code] = bytemuck::pod_read_unaligned::<[u32; ARRAYS]>(sizes)
            .map(|size| rest.split_off_mut(..size as usize).expect("a bundle's sizes are those of its arrays"));
        let blocks: &[BundledBlock] = cast_slice(blocks);
        let (mut exits, mut doors): (&[BundledExit], &[BundledDoor]) = (cast_slice(exits), cast_slice(doors));
        let (mut relocations, mut maps): (&[Relocation], &[u32]) = (cast_slice(relocations), cast_slice(maps));
        let padding = self.memory.used().wrapping_neg() % FETCH_BYTES as u32;
        if !self.has_room(blocks.len(), padding as usize + code.len(), exits.len(), relocations.len()) {
            return None;
        }
        let (first, start) = (self.next_block().0, self.memory.used() + padding);
        let ids = first..first + blocks.len() as u32;
        let placed = || {
            let pcs = blocks.iter().map(|block| page + block.page_offset.into());
            ids.clone()
                .map(BlockId)
                .zip(pcs)
                .zip(blocks)
                .map(|((id, pc), block)| (id, pc, start + block.code[0], block))
        };

        let (mut unapplied, mut unopened) = (relocations, doors);
        for (id, pc, own_start, block) in placed() {
            take(&mut unopened, block.doors).iter().for_each(|door| self.lookup.prefetch(pc + door.pc_offset as u64));
            let (anchors, code) = (self.anchors(id, pc, own_start), &mut code[block.code[0] as usize..]);
            take(&mut unapplied, block.relocations).iter().try_for_each(|it| it.apply(&anchors, code))?;
        }
        self.memory.allocate(padding as usize + code.len());
        self.memory.write(start, code);

        for (id, pc, own_start, block) in placed() {
            let guest = pc..pc + block.guest_size.into();
            self.add_block(guest, own_start..start + block.code[1], take(&mut maps, block.map), true);
            let (anchors, relocations) = (self.anchors(id, pc, own_start), take(&mut relocations, block.relocations));
            self.relocations.extend_from_slice(relocations);
            for relocation in relocations.iter().filter(|it| matches!(it.form(), Form::Literal | Form::Page)) {
                self.provide(id, relocation.form(), own_start + relocation.site(), relocation.address(&anchors));
            }
            adopt(id, self);
            let mut is_unbound = false;
            for exit in take(&mut exits, block.exits) {
                let (site, target, action) =
                    (own_start + exit.site, pc + exit.target as u64, Action::unpack(exit.action));
                let exit_id = self.add_exit(id, site, target, action);
                let destination = match (exit.link, action) {
                    ([ELSEWHERE, _], Action::Link(kind)) if !is_unbound && target.page() != page => {
                        self.lookup(target, kind).map(|entry| (entry.block(), entry.prologue()))
                    }
                    ([ELSEWHERE, _], _) => None,
                    ([index, prologue], _) => {
                        let prologue = start + blocks[usize::from(index)].code[0] + u32::from(prologue);
                        Some((BlockId(first + u32::from(index)), prologue))
                    }
                };
                match destination {
                    Some((block, prologue)) => self.connect(exit_id, block, prologue),
                    None => self.unlink(exit_id),
                }
                is_unbound = matches!(action, Action::Bind(_));
                if is_unbound {
                    self.memory.patch(site - 4, Assembler::UNBOUND);
                }
            }
        }
        // Only now can another thread find the blocks.
        for (id, pc, _, block) in placed() {
            for door in take(&mut doors, block.doors) {
                let patch = Patch { site: door.patch_site, bytes: door.patch_bytes, length: door.patch_length as u8 };
                let (pc, body, disarm) = (pc + door.pc_offset as u64, door.body, (patch.length != 0).then_some(patch));
                match EntryKind::from_integer(door.kind) {
                    Some(kind) => {
                        let prologue = body - u32::from(door.prologue_length);
                        self.add_entry(id, &DraftEntry { pc, kind, prologue, body, disarm });
                    }
                    None => self.add_door(id, 0, None, disarm),
                }
            }
        }
        self.stats.restored += blocks.len() as u64;
        Some(())
    }
}
