//! The list of handlers. Each is a shape of cell, specialised for one opcode, type and modifier where that pays.
//!
//! The jump to the next handler costs more than most cells' work, and half of all cells just add a constant, or load
//! or store a word. So the common kinds also have a handler for each short run of those three in front of them.

use self::Shape::{
    Based, Branch, BranchImmediate, CheckBytes, Checked, Compute, ComputeImmediate, CountCheck, General, GeneralInt,
    GetFlags, Indexed, MoveVector, NoteFlags, NoteFlagsImmediate, SetFlags, StoreImmediate, Unlinked,
};
use super::handlers::{self, Body};
use super::memory;
use crate::bytecode::Opcode::{self, *};
use crate::bytecode::Type::{self, *};
use crate::bytecode::meaning::{Meaning, Parameters};
use crate::bytecode::{Class, Op};

macro_rules! shapes {
    ($($(#[$doc:meta])* $name:ident = $body:path,)*) => {
        /// What a cell does with its fields. `a`, `b` and `c` are its operands.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum Shape {
            $($(#[$doc])* $name,)*
        }

        impl Shape {
            const fn body(self) -> Body {
                match self { $(Self::$name => $body,)* }
            }
        }
    };
}

shapes! {
    /// The meaning of one op, on slots. The immediate is the op's modifier.
    Compute = handlers::compute,
    /// As `Compute`, with the immediate as second operand.
    ComputeImmediate = handlers::compute_immediate,
    /// Any op that has no better shape. The immediate is all of it but the operands.
    General = handlers::general,
    /// As `General`, for an op on integers that cannot trap.
    GeneralInt = handlers::general_int,
    MoveVector = handlers::copy_vector,
    /// Clears the slots from the result up to `a`, as `vzeroupper` needs for sixteen registers.
    ClearVectors = handlers::clear_vectors,
    GetFlags = handlers::get_flags,
    SetFlags = handlers::set_flags,
    /// Notes that the flags are those of `a` and `b`, by the recipe `c`.
    NoteFlags = handlers::note_flags,
    /// As `NoteFlags`, with the immediate for `b`.
    NoteFlagsImmediate = handlers::note_flags_immediate,
    /// An access at `a` plus the immediate. A store's value is in the result's slot.
    Based = memory::based,
    /// As `Based`, plus `b` shifted by `c`.
    Indexed = memory::indexed,
    /// As `Based`, with the address's whole modifier in `c`.
    Checked = memory::checked,
    /// Stores the high half of the immediate at `a` plus the low half.
    StoreImmediate = memory::store_immediate,
    /// Notes the flags of `a - b` in the result's slot, and follows the link if a condition holds for them. Every
    /// exit has in `c` the number of cells that can have run since the last.
    Branch = handlers::branch,
    /// As `Branch`, with the low half of the immediate for `b`.
    BranchImmediate = handlers::branch_immediate,
    /// Halts if a condition holds for `a` and `b`, or `a` and the immediate.
    Guard = handlers::guard,
    GuardImmediate = handlers::guard_immediate,
    Jump = handlers::jump,
    /// Goes to the guest address in `a`.
    JumpIndirect = handlers::jump_indirect,
    /// Stops at the guest address in the immediate.
    Leave = handlers::leave,
    /// As `Leave`, with the trap numbered `a`.
    Trap = handlers::trap,
    /// What an exit is linked to until its target is known. The immediate is the exit's id.
    Unlinked = handlers::unlinked,
    /// The first cell of a volatile block. Follows the link if any of so many guest bytes has changed.
    CheckBytes = memory::check_bytes,
    /// The second. Follows the link when the budget for checks runs out.
    CountCheck = handlers::count_check,
}

/// One way to run a cell.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    pub body: Body,
    /// The most cells in front of its own that a handler of this kind runs.
    pub depth: u32,
    pub opcode: Opcode,
    pub ty: Type,
    /// The modifier, if the handler is specialised for one.
    pub modifier: Option<u8>,
    pub meaning: Option<Meaning>,
    pub operands: [Option<Class>; 3],
    pub result: Option<Class>,
}

impl Kind {
    #[inline(always)]
    pub fn parameters(self, modifier: u8) -> Parameters {
        Parameters { ty: self.ty, modifier: self.modifier.unwrap_or(modifier), immediate: 0 }
    }
}

/// Every combination of these is a kind, with the depth that comes first. No modifiers means one kind for all. A kind
/// that is listed twice has its first depth.
struct Group(u32, &'static [Shape], &'static [Opcode], &'static [Type], &'static [u8]);

const INTS: &[Type] = &[I8, I16, I32, I64];
const WORDS: &[Type] = &[I32, I64];
const BOTH: &[Shape] = &[Compute, ComputeImmediate];
const MODES: &[Shape] = &[Based, Indexed, Checked];
const BRANCHES: &[Shape] = &[Branch, BranchImmediate];
const EQUALITY: &[u8] = &[4, 5];
/// All conditions but those on overflow and parity.
const CONDITIONS: &[u8] = &[2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 14, 15];

/// The kind that adds a constant to 64 bits.
pub(super) const SUM: usize = 0;
/// How many of the first kinds can run in front of another. They never halt or branch.
pub(super) const LEADERS: usize = 3;

#[rustfmt::skip]
const GROUPS: &[Group] = &[
    Group(3, &[ComputeImmediate], &[Add], &[I64], &[0]),
    Group(3, &[Based], &[Load, Store], &[I64], &[]),
    Group(3, &[Shape::Jump, Shape::JumpIndirect], &[Nop], &[I64], &[]),
    Group(2, &[BranchImmediate], &[Compare], &[I8, I32, I64], EQUALITY),
    Group(2, &[Based], &[Load], &[I8, I32], &[]),
    Group(2, &[NoteFlagsImmediate], &[Nop], &[I64], &[]),
    Group(1, BRANCHES, &[Compare], WORDS, &[2, 3, 4, 5, 6, 7, 14, 15]),
    Group(1, &[Compute], &[SignExtend], &[I64], &[2]),
    Group(1, &[ComputeImmediate], &[And], &[I8], &[0]),
    Group(1, &[Based, Indexed], &[Load, Store], INTS, &[]),
    Group(1, &[Based, Indexed], &[AddressOf], &[I64], &[]),
    Group(1, &[StoreImmediate], &[Store], WORDS, &[]),
    Group(1, BOTH, &[Add, Sub, And], WORDS, &[0]),
    Group(1, &[ComputeImmediate], &[ShiftLeft, ShiftRight], WORDS, &[0]),
    Group(1, &[Compute], &[ZeroExtend], &[I32], &[0]),
    Group(1, &[NoteFlags], &[Nop], &[I64], &[]),
    Group(0, &[General, GeneralInt, MoveVector, Shape::ClearVectors, GetFlags, SetFlags], &[Nop], &[I64], &[]),
    Group(0, &[Shape::Leave, Shape::Trap, Unlinked, CheckBytes, CountCheck], &[Nop], &[I64], &[]),
    Group(0, BOTH, &[Add, Sub, And, Or, Xor], INTS, &[0]),
    Group(0, BOTH, &[Mul, ShiftLeft, ShiftRight, ShiftRightSigned, RotateLeft, RotateRight], WORDS, &[0]),
    Group(0, BOTH, &[Compare], WORDS, &[2, 3, 4, 5, 6, 7, 12, 13, 14, 15]),
    Group(0, BOTH, &[Compare], &[I8, I16], EQUALITY),
    Group(0, &[ComputeImmediate], &[ShiftLeft, ShiftRight, RotateLeft], &[I8, I16], &[0]),
    Group(0, &[Compute], &[FlagsLogic], WORDS, &[0]),
    Group(0, &[Compute], &[AndNot, Select, TrailingZeros, LeadingZeros, ReverseBytes, MulHighUnsigned], WORDS, &[0]),
    Group(0, &[Compute], &[ZeroExtend], &[I8, I16], &[0]),
    Group(0, &[Compute], &[SignExtend], &[I32], &[0, 1]),
    Group(0, &[Compute], &[SignExtend], &[I64], &[0, 1, 2]),
    Group(0, &[Compute], &[Deposit], &[I8, I16], &[0]),
    Group(0, &[Compute], &[Condition], &[I64], &[2, 3, 4, 5, 6, 7, 10, 11]),
    Group(0, &[Compute], &[FlagsWithCarry, FlagsWithOverflow], &[I64], &[]),
    Group(0, &[Compute], &[VectorAnd, VectorOr, VectorXor, VectorAndNot, ShuffleWords], &[I64], &[]),
    Group(0, &[Compute], &[VectorFromInt, KeepLow], WORDS, &[]),
    Group(0, &[Compute], &[VectorEqual, MinUnsigned, SignMask], &[I8x16], &[]),
    Group(0, &[Compute], &[VectorAdd, ExtractLane, InsertLane, ZipLow], &[I32x4, I64x2], &[]),
    Group(0, &[Compute], &[FloatAdd, FloatSub, FloatMul, FloatDiv, FlagsFloat], &[F32, F64], &[]),
    Group(0, MODES, &[Load, Store], INTS, &[]),
    Group(0, MODES, &[LoadVector, StoreVector], &[I8, I16, I32, I64, V128], &[]),
    Group(0, MODES, &[AddressOf], &[I64], &[]),
    Group(0, &[StoreImmediate], &[Store], INTS, &[]),
    Group(0, BRANCHES, &[Compare], INTS, CONDITIONS),
    Group(0, &[Shape::Guard], &[Compare], &[I64], &[5]),
    Group(0, &[Shape::GuardImmediate], &[Compare], &[I64], &[3, 8]),
];

const fn key(shape: Shape, opcode: Opcode, ty: Type, modifier: Option<u8>) -> u32 {
    let modifier = if let Some(modifier) = modifier { modifier as u32 } else { 256 };
    (shape as u32) << 24 | (opcode as u32) << 14 | (ty as u32) << 9 | modifier
}

const BUCKETS: usize = 1024;

/// The kinds in order, and an index of their keys with open addressing.
struct Catalog {
    kinds: [Option<Kind>; BUCKETS / 2],
    count: usize,
    index: [Option<(u32, u16)>; BUCKETS],
}

/// Where `key` is in an index, or belongs.
const fn place(index: &[Option<(u32, u16)>; BUCKETS], key: u32) -> usize {
    let mut place = (key.wrapping_mul(0x9e37_79b9) >> (32 - BUCKETS.ilog2())) as usize;
    while matches!(index[place], Some((other, _)) if other != key) {
        place = (place + 1) % BUCKETS;
    }
    place
}

const CATALOG: &Catalog = &{
    let (mut catalog, mut groups) = (Catalog { kinds: [None; _], count: 0, index: [None; _] }, GROUPS);
    while let [Group(depth, shapes, opcodes, types, modifiers), rest @ ..] = groups {
        let mut left =
            shapes.len() * opcodes.len() * types.len() * if modifiers.is_empty() { 1 } else { modifiers.len() };
        while left > 0 {
            left -= 1;
            let (shape, choice) = (shapes[left % shapes.len()], left / shapes.len());
            let (opcode, choice) = (opcodes[choice % opcodes.len()], choice / opcodes.len());
            let (ty, choice) = (types[choice % types.len()], choice / types.len());
            let modifier = if modifiers.is_empty() { None } else { Some(modifiers[choice]) };
            let key = key(shape, opcode, ty, modifier);
            let place = place(&catalog.index, key);
            if catalog.index[place].is_none() {
                let (body, depth, meaning) = (shape.body(), *depth, Meaning::of(opcode));
                let (operands, result) = (opcode.row().operands, opcode.row().result);
                catalog.kinds[catalog.count] =
                    Some(Kind { body, depth, opcode, ty, modifier, meaning, operands, result });
                catalog.index[place] = Some((key, catalog.count as u16));
                catalog.count += 1;
            }
        }
        groups = rest;
    }
    catalog
};

/// The kind numbered `number`.
pub(super) const fn kind(number: usize) -> Kind {
    CATALOG.kinds[number].expect("there is such a kind")
}

/// The number of the kind that runs `op` in `shape`, if there is one.
pub(super) fn find(shape: Shape, op: &Op) -> Option<usize> {
    static INDEX: [Option<(u32, u16)>; BUCKETS] = CATALOG.index;
    let search = |modifier| INDEX[place(&INDEX, key(shape, op.opcode, op.ty, modifier))];
    search(Some(op.modifier)).or_else(|| search(None)).map(|(_, number)| number.into())
}

/// By kind, the number of its first handler, and then the number of handlers. A kind's handlers count through its
/// runs of leaders in bijective numeration, so the first has none and longer runs come later.
pub(super) static FIRST_HANDLER: [u16; CATALOG.count + 1] = {
    let (mut first, mut number) = ([0; _], 0);
    while number < CATALOG.count {
        first[number + 1] = first[number] + ((LEADERS.pow(kind(number).depth + 1) - 1) / (LEADERS - 1)) as u16;
        number += 1;
    }
    first
};

/// How many handlers there are.
pub(super) const HANDLERS: usize = FIRST_HANDLER[CATALOG.count] as usize;

/// The kinds of the leaders that a handler runs, if any, and then of its last cell.
pub(super) const fn sequence(handler: usize) -> ([Option<usize>; 3], usize) {
    let mut last = 0;
    while FIRST_HANDLER[last + 1] as usize <= handler {
        last += 1;
    }
    let (mut leaders, mut run, mut position) = ([None; 3], handler - FIRST_HANDLER[last] as usize, 0);
    while run > 0 {
        (leaders[position], run, position) = (Some((run - 1) % LEADERS), (run - 1) / LEADERS, position + 1);
    }
    (leaders, last)
}

/// Picks the handler that runs the last of `kinds` and as many as it can of those before. Gives it and their number.
pub(super) fn longest_handler(mut kinds: impl DoubleEndedIterator<Item = usize>) -> Option<(usize, usize)> {
    let last = kinds.next_back()?;
    let (first, end) = (usize::from(FIRST_HANDLER[last]), usize::from(FIRST_HANDLER[last + 1]));
    let (mut run, mut cells) = (0, 1);
    while let Some(leader) = kinds.next_back().filter(|&kind| kind < LEADERS && first + run * LEADERS + kind + 1 < end)
    {
        (run, cells) = (run * LEADERS + leader + 1, cells + 1);
    }
    Some((first + run, cells))
}
