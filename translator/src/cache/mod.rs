//! The code cache: where blocks live, how they are found, and how they are linked, invalidated and flushed.
//!
//! Every change is safe while other threads run cached code. Code is never moved, and is reused only by
//! [`Cache::reset`], which the dispatcher calls when no thread is inside.

mod bundle;
mod commit;
mod draft;
mod invalidate;
mod link;
pub(crate) mod lookup;
mod memory;
mod relocation;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicU16;

pub(crate) use bundle::Bundler;
pub(crate) use draft::{Action, Draft, DraftEntry, DraftExit, EntryKind, Patch};
pub(crate) use lookup::Entry;
use lookup::Lookup;
use memory::{CodeMemory, Offset};
use relocation::Relocation;
pub(crate) use relocation::{Anchor, DraftRelocation, Form};

use crate::address::PAGE_SIZE;
use crate::collections::{MultiMap, id};
use crate::event::Event;
use crate::host::x64::{self, Assembler, STUB_SIZE};
use crate::{GuestAddress, HostAddress, Stats};

id! {
    /// A translated block.
    BlockId
}

id! {
    /// A branch out of a block.
    ExitId
}

/// A probe table has one word for each value of the low sixteen bits of a guest address.
const PROBE_SLOTS: usize = 1 << 16;
const PROBE_BYTES: usize = PROBE_SLOTS * 8;
/// Exit stubs and literals are kept out of the way of hot code, in chunks of this size.
const CHUNK: usize = 4096;
/// The room for the routines that all blocks share.
const ROUTINE_BYTES: usize = 8192;

pub(crate) struct Block {
    pub pc: GuestAddress,
    pub guest_size: u32,
    code: Range<Offset>,
    /// Where its part of each table starts. That ends where the next block's starts.
    first_of_map: u32,
    first_exit: u32,
    first_relocation: u32,
    live: bool,
    /// Whether it can go in a bundle. Only then are its relocations kept.
    is_portable: bool,
}

impl Block {
    fn pages(&self) -> impl Iterator<Item = GuestAddress> + use<> {
        pages_of(self.pc..self.pc + self.guest_size.into())
    }
}

fn pages_of(bytes: Range<GuestAddress>) -> impl Iterator<Item = GuestAddress> {
    (bytes.start.page().0..bytes.end.0).step_by(PAGE_SIZE as usize).map(GuestAddress)
}

#[derive(Clone, Copy)]
pub(crate) struct Exit {
    pub target: GuestAddress,
    site: Offset,
    /// Zero until the exit first needs one.
    stub: Offset,
    pub owner: BlockId,
    pub action: Action,
}

/// What invalidation needs to close a way into a block.
#[derive(Clone, Copy)]
struct Door {
    /// The entry's guest address, from the start of its block.
    pc_offset: i32,
    /// `None` if it is only a pad.
    kind: Option<EntryKind>,
    /// Those of a [`Patch`], whose length is zero if there is nothing to disarm.
    patch_length: u8,
    patch_site: Offset,
    patch_bytes: u32,
}

const _: () = assert!(size_of::<Block>() == 40 && size_of::<Exit>() == 24 && size_of::<Door>() == 16);

/// The addresses that shared routines and blocks build into their code.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    /// The probe tables, each aligned to its size.
    pub probes: [HostAddress; EntryKind::PROBED.len()],
    /// The word that points at the look-up table.
    pub lookup_root: u64,
    /// What [`Entry`] offsets count from.
    pub base: HostAddress,
    /// Where the shared routines go.
    pub routines: HostAddress,
}

/// The shared routines that the cache itself sends threads to.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Gates {
    /// Leaves the cache, from an exit stub.
    pub leave: HostAddress,
    /// Searches the look-up table after a probe of each table went wrong. It is zero for a table that is not used.
    pub misses: [HostAddress; EntryKind::PROBED.len()],
}

/// What the cache's blocks are made of.
#[derive(Clone, Copy)]
pub(crate) struct Medium {
    pub executable: bool,
    pub stub_size: usize,
    /// Writes what an unlinked exit leads to, given the exit's id and [`Gates::leave`].
    pub write_stub: fn(&mut Assembler, u32, HostAddress),
}

impl Medium {
    pub const HOST_CODE: Self = Self { executable: true, stub_size: STUB_SIZE, write_stub: x64::exit_stub };
}

pub(crate) struct Cache {
    memory: CodeMemory,
    medium: Medium,
    gates: Gates,
    lookup: Lookup,
    /// In the order of their code.
    blocks: Vec<Block>,
    /// How many of those are not live.
    dead_blocks: usize,
    exits: Vec<Exit>,
    maps: Vec<u32>,
    relocations: Vec<Relocation>,
    /// By block, the exits that were patched to lead into it.
    incoming: MultiMap<ExitId>,
    /// By block.
    doors: MultiMap<Door>,
    /// The key in `page_blocks` of each guest page with code.
    pages: BTreeMap<GuestAddress, u32>,
    page_blocks: MultiMap<BlockId>,
    /// The entry of `pages` that was used last, as the next block is most often on the same one.
    recent_page: Option<(GuestAddress, u32)>,
    stubs: Range<Offset>,
    literals: Range<Offset>,
    /// Exits with no stub yet. Unlinking cannot fail, so their room is set aside.
    stubs_owed: usize,
    stub_code: Assembler,
    pub stats: Stats,
    /// What the owner has yet to be told, if it wants to know.
    pub journal: Option<Vec<Event<'static>>>,
}

impl Cache {
    const FIRST_BLOCK: usize = EntryKind::PROBED.len() * PROBE_BYTES + ROUTINE_BYTES;

    /// Makes a cache with room for `size` bytes of blocks. It is of no use until [`Self::install_routines`].
    pub fn new(size: u32, medium: Medium, is_confined: bool) -> io::Result<Self> {
        let mut memory = CodeMemory::new(size + Self::FIRST_BLOCK as u32)?;
        match (is_confined, medium.executable) {
            (true, true) => memory.split((Self::FIRST_BLOCK - ROUTINE_BYTES) as Offset)?,
            (true, false) => {}
            (false, executable) => memory.dedicate(executable)?,
        }
        memory.allocate(Self::FIRST_BLOCK);
        Ok(Self {
            memory,
            medium,
            gates: Gates::default(),
            lookup: Lookup::new(),
            blocks: Vec::new(),
            dead_blocks: 0,
            exits: Vec::new(),
            maps: Vec::new(),
            relocations: Vec::new(),
            incoming: MultiMap::default(),
            doors: MultiMap::default(),
            pages: BTreeMap::new(),
            page_blocks: MultiMap::default(),
            recent_page: None,
            stubs: 0..0,
            literals: 0..0,
            stubs_owed: 0,
            stub_code: Assembler::default(),
            stats: Stats::default(),
            journal: None,
        })
    }

    pub fn layout(&self) -> Layout {
        Layout {
            probes: std::array::from_fn(|table| self.address((table * PROBE_BYTES) as Offset)),
            lookup_root: self.lookup.root(),
            base: self.address(0),
            routines: self.address((Self::FIRST_BLOCK - ROUTINE_BYTES) as Offset),
        }
    }

    /// Stores the routines that were assembled for [`Layout::routines`].
    pub fn install_routines(&mut self, code: &[u8], gates: Gates) {
        self.memory.write(self.memory.offset(self.layout().routines), code);
        self.gates = gates;
        self.reset_probes();
    }

    fn reset_probes(&mut self) {
        for (table, miss) in self.gates.misses.into_iter().enumerate().filter(|(_, miss)| miss.0 != 0) {
            self.memory.fill((table * PROBE_BYTES) as Offset, PROBE_SLOTS, miss.0);
        }
    }

    pub fn is_executable(&self) -> bool {
        self.medium.executable
    }

    /// The addresses that the cache takes up.
    pub fn extent(&self) -> Range<u64> {
        self.memory.extent()
    }

    /// Gives up the room beyond what is in use and `spare` more bytes, and returns all the addresses given up so far.
    ///
    /// # Safety
    /// The cache must never be dropped.
    pub unsafe fn shrink(&mut self, spare: u32) -> Range<u64> {
        let owed = self.stubs_owed * self.medium.stub_size * 2 + CHUNK * 3;
        // SAFETY: the caller's promise is the same.
        unsafe { self.memory.shrink(self.memory.used() as usize + owed + spare as usize) }
    }

    /// The addresses where blocks can be, with their stubs.
    pub fn block_area(&self) -> Range<HostAddress> {
        self.address(Self::FIRST_BLOCK as Offset)..HostAddress(self.extent().end)
    }

    pub fn address(&self, offset: Offset) -> HostAddress {
        self.memory.address(offset)
    }

    /// Where the next block will go.
    pub fn origin(&self) -> HostAddress {
        self.address(self.memory.used())
    }

    /// The id that the next block will have.
    pub fn next_block(&self) -> BlockId {
        BlockId(self.blocks.len() as u32)
    }

    /// Two counters that a block's code can reach. They are far from any code, as a store near code is slow.
    pub fn counters(&self, id: BlockId) -> &[AtomicU16; 2] {
        &self.memory.counters()[id.index()]
    }

    pub fn lookup(&self, pc: GuestAddress, kind: EntryKind) -> Option<Entry> {
        self.lookup.get(pc, kind)
    }

    pub fn block(&self, id: BlockId) -> &Block {
        &self.blocks[id.index()]
    }

    pub fn exit(&self, id: ExitId) -> Exit {
        self.exits[id.index()]
    }

    /// The address of an exit's displacement.
    pub fn site(&self, id: ExitId) -> HostAddress {
        self.address(self.exit(id).site)
    }

    /// A block's part of a table of `length` elements.
    fn part(&self, id: BlockId, first: fn(&Block) -> u32, length: usize) -> Range<usize> {
        first(self.block(id)) as usize..self.blocks.get(id.index() + 1).map_or(length, |next| first(next) as usize)
    }

    fn exits_of(&self, id: BlockId) -> Range<usize> {
        self.part(id, |block| block.first_exit, self.exits.len())
    }

    fn relocations_of(&self, id: BlockId) -> &[Relocation] {
        &self.relocations[self.part(id, |block| block.first_relocation, self.relocations.len())]
    }

    /// A block's exits, each with the address of its displacement and the code that it is linked to.
    pub fn describe_exits(&self, id: BlockId) -> impl Iterator<Item = (Exit, HostAddress, Option<HostAddress>)> {
        self.exits[self.exits_of(id)].iter().map(|&exit| {
            let displacement = bytemuck::pod_read_unaligned(self.memory.bytes(exit.site..exit.site + 4));
            let aim = (exit.site + 4).wrapping_add(displacement);
            (exit, self.address(exit.site), (aim != exit.stub).then(|| self.address(aim)))
        })
    }

    /// A block's host code, and its address.
    pub fn code(&self, id: BlockId) -> (HostAddress, &[u8]) {
        let code = self.block(id).code.clone();
        (self.address(code.start), self.memory.bytes(code))
    }

    /// What the engine left in [`Draft::map`].
    pub fn map(&self, id: BlockId) -> &[u32] {
        &self.maps[self.part(id, |block| block.first_of_map, self.maps.len())]
    }

    /// The block whose code holds `address`, live or not, and how far into it that is.
    pub fn block_at(&self, address: HostAddress) -> Option<(BlockId, u32)> {
        let offset = self.memory.offset(address);
        let index = self.blocks.partition_point(|block| block.code.end <= offset);
        let into = offset.checked_sub(self.blocks.get(index)?.code.start)?;
        Some((BlockId(index as u32), into))
    }

    /// The exit whose stub has an instruction at `address`.
    pub fn exit_of_stub(&self, address: HostAddress) -> ExitId {
        let offset = self.memory.offset(address);
        let id = offset.wrapping_add_signed(x64::exit_id_distance(self.memory.bytes(offset..offset + 1)[0]));
        ExitId(u32::from_le_bytes(self.memory.bytes(id..id + 4).try_into().expect("four bytes")))
    }

    /// The blocks that depend on `page`, newest first. Some may be dead.
    fn blocks_on(&self, page: GuestAddress) -> impl Iterator<Item = BlockId> {
        self.pages.get(&page).into_iter().flat_map(|&key| self.page_blocks.get(key as usize))
    }

    /// The live blocks whose guest bytes include `pc`, newest first.
    pub fn blocks_over(&self, pc: GuestAddress) -> impl Iterator<Item = BlockId> {
        self.blocks_on(pc.page()).filter(move |&id| {
            let block = self.block(id);
            block.live && pc - block.pc < block.guest_size.into()
        })
    }

    pub fn is_live(&self, id: BlockId) -> bool {
        self.block(id).live
    }
}
