//! Turns bytecode into x86-64 code. `docs/jit.md` gives the conventions that the code follows, and the reasons.

mod bulk;
mod call_out;
mod condition;
mod encode;
mod exits;
mod expand;
mod faults;
mod flags;
mod float;
mod homes;
mod integer;
mod memory;
mod neon;
mod operand;
mod plan;
mod registers;
mod request;
mod routines;
mod state;
mod vector;

use std::ops::Range;

use encode::{Code, Label};
pub(crate) use expand::{expand, may_expand};
pub(crate) use homes::{Homes, guest_register};
use plan::Plan;
use registers::{Holdings, Index};
pub(crate) use routines::MEDIUM;
use routines::Routines;
pub(crate) use state::JitState;

use crate::bytecode::{Block, FloatRules, Opcode, Value};
use crate::cache::{Cache, Draft, DraftExit, Patch};
use crate::engine::{Landmarks, Span, Stop};
use crate::guest::Guest;
use crate::instrument::insert::Unspent;
use crate::{GuestAddress, HostAddress, Vcpu};

/// The numbers of [`Action::Assist`](crate::cache::Action::Assist): a single step is over, and one that has stored the
/// guest's PC itself is.
pub(crate) const STEPPED: u8 = 0;
pub(crate) const STEPPED_INDIRECTLY: u8 = 1;

/// What a translation is for.
#[derive(Clone, Copy)]
pub(crate) enum Tier<'a> {
    /// One block that counts down the first of two 16-bit counters on entry, and counts up the second if it gets past
    /// its side exits.
    Counted(HostAddress),
    /// One block that first checks that its guest code still has these bytes.
    Checked(&'a [u8]),
    /// One instruction that goes back to the dispatcher.
    Step,
    /// Only a way for indirect jumps to reach a block that has none.
    Forward,
    /// A region.
    Hot,
}

/// Whether the code at the end of an edge wants the flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FlagsNeed {
    Dead,
    /// It cannot be shown not to, but most likely does not.
    Possible,
    Read,
}

/// What is known about a direct exit, or about the return from a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Edge {
    pub target: GuestAddress,
    /// The block of the same translation that it leads to.
    pub node: Option<usize>,
    pub flags: FlagsNeed,
    /// Whether a good share of the runs of its block take it.
    pub is_hot: bool,
}

/// The place of a block in its translation.
#[derive(Clone, Debug, Default)]
pub(crate) struct Node {
    /// Its part of [`Unit::edges`]. An exit that is missing there is hot, leaves, and may need the flags.
    pub edges: Range<usize>,
    /// Its index in [`Unit::homes`].
    pub homes: usize,
    /// Whether it heads a loop, and so must poll. The first block always does.
    pub is_loop_head: bool,
}

/// Blocks to translate together, in the order of their code. The first is the entry.
pub(crate) struct Unit<'a> {
    pub tier: Tier<'a>,
    pub blocks: &'a [Block],
    pub nodes: &'a [Node],
    pub edges: &'a [Edge],
    /// The pinned assignment, then any others.
    pub homes: &'a [Homes],
    /// The guest registers that are neither pinned nor set anywhere in the blocks.
    pub unchanged: u128,
    /// Whether an indirect jump must be able to enter.
    pub is_indirect: bool,
}

/// A block has more values live at once, or more ops, than the allocator has room for.
pub(crate) struct TooLarge;

/// What emission produces besides code, with positions that are not offsets yet.
#[derive(Default)]
struct Output {
    exits: Vec<DraftExit>,
    /// The conditional branches that invalidation turns into jumps.
    pads: Vec<Patch>,
    /// Where the code of each guest instruction starts, and where code that stands for none does.
    marks: Vec<(u32, Range<GuestAddress>)>,
    is_too_large: bool,
}

pub(crate) struct Backend {
    pub pinned: Homes,
    float_rules: FloatRules,
    routines: Routines,
    code: Code,
    plans: Vec<Plan>,
    output: Output,
}

impl Backend {
    /// Puts the shared routines in `cache`. `defers_mxcsr` suits a guest that often calls its host or is called.
    pub fn install(cache: &mut Cache, guest: &dyn Guest, defers_mxcsr: bool) -> (Self, Landmarks) {
        let (pinned, mut code) = (Homes::pinned(guest), Code::default());
        let (routines, landmarks) = Routines::install(cache, guest, &pinned, defers_mxcsr, &mut code);
        (
            Self {
                pinned,
                float_rules: guest.float_rules(),
                routines,
                code,
                plans: Vec::new(),
                output: Output::default(),
            },
            landmarks,
        )
    }

    /// Fills in the code, exits, entries and map of `draft`, or leaves it as it was.
    pub fn translate(&mut self, unit: &Unit<'_>, draft: &mut Draft) -> Result<(), TooLarge> {
        if unit.blocks.iter().any(|block| block.ops.len() >= usize::from(Index::MAX / 2)) {
            return Err(TooLarge);
        }
        let (Self { routines, code, plans, output, .. }, map_start) = (self, draft.map.len());
        code.begin(draft.code.here(), unit.blocks.len());
        output.marks.clear();
        faults::describe_homes(unit.homes, &mut draft.map);
        for (number, (block, node)) in unit.blocks.iter().zip(unit.nodes).enumerate() {
            let is_thorough = matches!(unit.tier, Tier::Hot);
            let mut emitter = Emitter {
                unit,
                block,
                node,
                number,
                homes: &unit.homes[node.homes],
                routines,
                code,
                plans,
                output,
                map: &mut draft.map,
                is_thorough,
                replays_floats: is_thorough && block.ops.iter().all(|op| op.opcode != Opcode::SetFloatEnvironment),
                holdings: Holdings::EMPTY,
                locked: 0,
                now: 0,
                current: 0,
                pc: block.start,
                instruction: 0,
                unspent: Unspent::default(),
                lazy_flags: None,
                site: None,
                has_x87: false,
                has_side_exit: false,
            };
            emitter.mark(0);
            if number == 0 {
                emitter.enter(&mut draft.entries);
            }
            emitter.block();
        }
        output.marks.push((code.position(), Range::default()));
        let end = code.finish();
        output.marks.push((end, Range::default()));
        draft.exits.extend(output.exits.drain(..).map(|exit| DraftExit { site: code.offset(exit.site), ..exit }));
        draft.pads.append(&mut output.pads);
        if std::mem::take(&mut output.is_too_large) {
            code.out.finish();
            draft.exits.clear();
            draft.entries.clear();
            draft.pads.clear();
            draft.map.truncate(map_start);
            return Err(TooLarge);
        }
        std::mem::swap(&mut code.out, &mut draft.code);
        std::mem::swap(&mut code.relocations, &mut draft.relocations);
        draft.is_tied_down = code.is_tied_down;
        Ok(())
    }

    /// Makes the registers of `vcpu` exact after a fault `offset` bytes into the code for `pc`. Gives the stop
    /// that the code raised, if no signal came.
    pub fn recover(&self, pc: GuestAddress, map: &[u32], offset: u32, vcpu: &mut Vcpu) -> Option<Stop> {
        faults::recover(&self.pinned, self.float_rules, pc, map, offset, vcpu);
        faults::Raised::take(vcpu)
    }

    /// The parts of the last translation.
    pub fn spans(&self) -> Vec<Span> {
        let spans =
            self.output.marks.windows(2).map(|pair| Span { guest: pair[0].1.clone(), host: pair[0].0..pair[1].0 });
        spans.filter(|span| !span.guest.is_empty() || !span.host.is_empty()).collect()
    }
}

/// The state of emitting one block.
struct Emitter<'a> {
    unit: &'a Unit<'a>,
    block: &'a Block,
    node: &'a Node,
    number: usize,
    homes: &'a Homes,
    routines: &'a Routines,
    code: &'a mut Code,
    plans: &'a mut Vec<Plan>,
    output: &'a mut Output,
    map: &'a mut Vec<u32>,
    /// Whether better code is worth a search.
    is_thorough: bool,
    /// Whether a float comparison may run a second time, as its exceptions cannot have been cleared in between.
    replays_floats: bool,
    holdings: Holdings,
    /// The host registers that the current op is using.
    locked: u32,
    /// The op whose turn it is, and the op that is being emitted, which may be an earlier one that was deferred.
    now: Index,
    current: usize,
    pc: GuestAddress,
    /// How many guest instructions have started.
    instruction: u32,
    unspent: Unspent,
    /// The flags word that was set last, if it has not been stored.
    lazy_flags: Option<Value>,
    site: Option<faults::Site>,
    has_x87: bool,
    has_side_exit: bool,
}

impl Emitter<'_> {
    fn mark(&mut self, length: u8) {
        self.output.marks.push((self.code.position(), self.pc..self.pc + length.into()));
    }

    fn block(&mut self) {
        if self.node.is_loop_head && self.code.out.here().0.wrapping_neg() % 32 <= 16 {
            self.code.out.align(32);
        }
        self.code.bind(Label(self.number as u32));
        if (self.number == 0 || self.node.is_loop_head) && !matches!(self.unit.tier, Tier::Step | Tier::Forward) {
            self.poll();
        }
        self.ensure_mxcsr();
        self.plan();
        for (index, op) in self.block.ops.iter().enumerate() {
            self.unspent.step(op);
            if op.opcode == Opcode::Instruction {
                (self.pc, self.instruction) = (GuestAddress(op.immediate), self.instruction + 1);
                self.mark(op.modifier);
                continue;
            }
            let plan = self.plans[index];
            if plan.uses == 0 && op.effects().is_removable() {
                continue;
            }
            (self.now, self.current, self.locked) = (index as Index, index, 0);
            match (op.opcode, guest_register(op)) {
                (Opcode::Get | Opcode::GetVector, Some(guest)) => self.get(guest),
                (_, Some(guest)) => self.set(guest, op.operands[0]),
                (Opcode::Get, _) => self.get_flags(),
                (Opcode::Set, _) => {
                    self.lazy_flags = plan.is_deferred.then_some(op.operands[0]);
                    if plan.uses > 0 && !plan.is_deferred {
                        self.store_flags(op.operands[0], plan.is_variant);
                    }
                }
                _ => {
                    if self.block.can_fault(op) {
                        self.open_site();
                    }
                    if !plan.is_deferred || op.opcode == Opcode::FlagsFloat {
                        self.compute();
                        self.site = None;
                    }
                }
            }
        }
    }

    /// Emits the current op.
    fn compute(&mut self) {
        let op = &self.block.ops[self.current];
        if self.current != usize::from(self.now)
            && !matches!(op.opcode, Opcode::Compare | Opcode::Condition | Opcode::Select)
        {
            self.realize_operands(op);
        }
        let is_inline = self.memory(op)
            || self.integer(op)
            || self.control(op)
            || self.vector(op)
            || self.float(op)
            || self.x87(op)
            || self.instrumentation(op);
        if !is_inline {
            self.request(op);
        }
    }

    /// Emits the deferred ops that a deferred op uses.
    fn realize_operands(&mut self, op: &crate::bytecode::Op) {
        if self.recipe(Value::of_op(self.current)).is_none() {
            op.operands.iter().for_each(|&operand| self.realize(operand));
        }
    }
}
