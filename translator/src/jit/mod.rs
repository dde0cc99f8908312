//! The engine that compiles bytecode to host code, in two tiers. Code starts as cheap blocks that count how often they
//! run. When one becomes hot, it and the blocks that it usually leads to are compiled again as a region.

mod graph;
mod homes;
mod inline;
mod lookahead;
mod profile;
mod region;

use bumpalo::Bump;

use self::profile::Profile;
use self::region::Region;
use crate::GuestAddress;
use crate::bytecode::{Block, Builder, Value};
use crate::cache::{BlockId, Cache, Draft, EntryKind};
use crate::cpu::flag;
use crate::engine::{Config, Engine, Fetcher, FrontEnd, Landmarks, Recovered, Source, Span, Truncated, Vcpu};
use crate::guest::Limits;
use crate::host::x64::backend::{self, Backend, Node, Tier, Unit};
use crate::opt::Passes;

/// When the JIT compiles code as a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiering {
    /// How often a block runs first, at most 32,767. With zero, a region takes in every block that it can reach.
    pub threshold: u16,
}

impl Default for Tiering {
    fn default() -> Self {
        Self { threshold: 1000 }
    }
}

/// The first word of a block's map, which the fault map follows.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Counted,
    Other,
}

pub(crate) struct Jit {
    front: FrontEnd,
    passes: Passes,
    backend: Backend,
    profile: Profile,
    region: Region,
    /// The block of a cold translation, and room to rewrite it.
    block: Block,
    spare: Block,
    renamed: Vec<Value>,
    /// Whether the last translation was a region.
    was_hot: bool,
}

impl Jit {
    pub fn install(
        cache: &mut Cache,
        config: &Config,
        tiering: Tiering,
        is_confined: bool,
    ) -> (Box<dyn Engine>, Landmarks) {
        let (backend, landmarks) = Backend::install(cache, config.guest, is_confined);
        let jit = Self {
            front: FrontEnd::new(config, is_confined),
            passes: config.passes,
            backend,
            profile: Profile::new(tiering.threshold),
            region: Region::default(),
            block: Block::default(),
            spare: Block::default(),
            renamed: Vec::new(),
            was_hot: false,
        };
        (Box::new(jit), landmarks)
    }

    /// Lifts a block and optimizes it as far as pays for code that may run only once.
    fn lift(&mut self, source: Source<'_>, limits: Limits) -> Result<(), Truncated> {
        self.front.lift(source, limits, &mut self.block)?;
        if self.block.ops.iter().any(backend::may_expand) {
            std::mem::swap(&mut self.block, &mut self.spare);
            let builder = Builder::new(&mut self.block, source.pc, self.spare.float_rules);
            builder.append(&self.spare, &mut self.renamed, backend::expand);
        }
        let (optimizer, all) = (&mut self.front.optimizer, self.passes);
        optimizer.passes =
            all.without(Passes::ADDRESS).without(Passes::LOADS).without(Passes::DIVIDE).without(Passes::VECTORS);
        optimizer.prune_lifted(&mut self.block, &|_| flag::ALL);
        optimizer.simplify(&mut self.block);
        optimizer.passes = all;
        self.front.finish(&mut self.block, source.memory, source.is_step);
        Ok(())
    }

    fn emit(&mut self, tier: Tier<'_>, kind: EntryKind, draft: &mut Draft) -> Result<(), backend::TooLarge> {
        let unit = Unit {
            tier,
            blocks: std::slice::from_ref(&self.block),
            nodes: &[Node::default()],
            edges: &[],
            homes: &[self.backend.pinned],
            unchanged: 0,
            is_indirect: kind == EntryKind::Indirect,
        };
        self.backend.translate(&unit, draft)
    }
}

impl Engine for Jit {
    fn translate(
        &mut self,
        source: Source<'_>,
        kind: EntryKind,
        cache: &Cache,
        _: &Bump,
        draft: &mut Draft,
    ) -> Result<(), Truncated> {
        let (pc, is_step) = (source.pc, kind == EntryKind::Step);
        let forwards = kind == EntryKind::Indirect && cache.lookup(pc, EntryKind::Jump).is_some();
        let counts = !is_step && !forwards && !source.volatile;
        draft.map.push(if counts { Kind::Counted } else { Kind::Other } as u32);
        self.was_hot = false;
        for limits in [Limits::BASIC, Limits::ONE_INSTRUCTION].into_iter().skip(is_step.into()) {
            if forwards {
                Builder::new(&mut self.block, pc, self.front.guest.float_rules()).jump(pc);
            } else {
                self.lift(source, limits)?;
            }
            draft.guest = pc..pc + (self.block.end - pc).max(1);
            let tier = match () {
                () if counts => Tier::Counted(self.profile.start(cache)),
                () if forwards => Tier::Forward,
                () if is_step => Tier::Step,
                () => Tier::Checked(&source.bytes[..(self.block.end - pc) as usize]),
            };
            if self.emit(tier, kind, draft).is_ok() {
                return Ok(());
            }
        }
        unreachable!("the allocator has room for any one instruction")
    }

    fn promote(&mut self, block: BlockId, fetcher: &mut Fetcher<'_>, cache: &Cache, draft: &mut Draft) -> bool {
        if !self.profile.is_hot(cache, block) {
            return false;
        }
        draft.map.push(Kind::Other as u32);
        self.was_hot = true;
        let is_built = self.region.build(
            cache.block(block).pc,
            &mut self.front,
            fetcher,
            &mut self.profile,
            cache,
            &self.backend.pinned,
        );
        self.profile.restart(cache, block);
        is_built && self.region.emit(&mut self.backend, draft).is_ok()
    }

    fn adopt_block(&self, block: BlockId, cache: &Cache) {
        self.profile.restart(cache, block);
    }

    fn recover(&self, pc: GuestAddress, map: &[u32], offset: u32, vcpu: &mut Vcpu) -> Recovered {
        self.backend.recover(pc, &map[1..], offset, vcpu).map_or(Recovered::Exact, Recovered::Raised)
    }

    fn adopt_registers(&self, _: &mut Vcpu) {}

    fn cancel_transfer(&self, _: EntryKind, _: &mut Vcpu) {}

    fn assist(&self, what: u8, next: GuestAddress, vcpu: &mut Vcpu) {
        if what == backend::STEPPED {
            vcpu.cpu.pc = next;
        }
    }

    fn spans(&self, _: &[u32], _: u32) -> Vec<Span> {
        self.backend.spans()
    }

    fn bytecode(&self) -> &[Block] {
        if self.was_hot { self.region.blocks() } else { std::slice::from_ref(&self.block) }
    }
}
