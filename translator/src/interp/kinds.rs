//! The list of handlers. Each is a shape of cell, specialised for one opcode, type and modifier where that pays.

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
    Constant = handlers::constant,
    Move = handlers::copy_int,
    MoveVector = handlers::copy_vector,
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

/// One handler.
#[derive(Clone, Copy)]
pub(super) struct Kind {
    pub body: Body,
    pub opcode: Opcode,
    pub ty: Type,
    /// The modifier, if the handler is specialised for one.
    pub modifier: Option<u8>,
    pub meaning: Option<Meaning>,
    pub operands: [Option<Class>; 3],
    pub result: Option<Class>,
    key: u32,
}

impl Kind {
    #[inline(always)]
    pub fn parameters(self, modifier: u8) -> Parameters {
        Parameters { ty: self.ty, modifier: self.modifier.unwrap_or(modifier), immediate: 0 }
    }
}

/// Every combination of these gets a handler. No modifiers means one handler for all.
struct Group(&'static [Shape], &'static [Opcode], &'static [Type], &'static [u8]);

const INTS: &[Type] = &[I8, I16, I32, I64];
const WORDS: &[Type] = &[I32, I64];
const BOTH: &[Shape] = &[Shape::Compute, Shape::ComputeImmediate];
const SLOTS: &[Shape] = &[Shape::Compute];
const MODES: &[Shape] = &[Shape::Based, Shape::Indexed, Shape::Checked];
/// All conditions but those on overflow and parity.
const CONDITIONS: &[u8] = &[2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 14, 15];

#[rustfmt::skip]
const GROUPS: &[Group] = &[
    Group(
        &[
            Shape::General, Shape::GeneralInt, Shape::Constant, Shape::Move, Shape::MoveVector, Shape::GetFlags,
            Shape::SetFlags, Shape::NoteFlags, Shape::NoteFlagsImmediate, Shape::Jump, Shape::JumpIndirect,
            Shape::Leave, Shape::Trap, Shape::Unlinked, Shape::CheckBytes, Shape::CountCheck,
        ],
        &[Nop], &[I64], &[],
    ),
    Group(BOTH, &[Add, Sub, And, Or, Xor], &[I8, I32, I64], &[0]),
    Group(BOTH, &[Mul, ShiftLeft, ShiftRight, ShiftRightSigned, RotateLeft, RotateRight], WORDS, &[0]),
    Group(BOTH, &[Compare], WORDS, &[2, 3, 4, 5, 6, 7, 12, 13, 14, 15]),
    Group(SLOTS, &[AndNot, Select, TrailingZeros, LeadingZeros, ReverseBytes, MulHighUnsigned], WORDS, &[0]),
    Group(SLOTS, &[ZeroExtend], &[I8, I16, I32], &[0]),
    Group(SLOTS, &[SignExtend], &[I32], &[0, 1]),
    Group(SLOTS, &[SignExtend], &[I64], &[0, 1, 2]),
    Group(SLOTS, &[Deposit], &[I8, I16], &[0]),
    Group(SLOTS, &[Condition], &[I64], &[2, 3, 4, 5, 6, 7, 10, 11]),
    Group(SLOTS, &[VectorAnd, VectorOr, VectorXor, VectorAndNot, ShuffleWords], &[I64], &[]),
    Group(SLOTS, &[VectorFromInt, KeepLow], WORDS, &[]),
    Group(SLOTS, &[VectorEqual, MinUnsigned, SignMask], &[I8x16], &[]),
    Group(SLOTS, &[VectorAdd, ExtractLane, InsertLane, ZipLow], &[I32x4, I64x2], &[]),
    Group(SLOTS, &[FloatAdd, FloatSub, FloatMul, FloatDiv, FlagsFloat], &[F32, F64], &[]),
    Group(MODES, &[Load, Store], INTS, &[]),
    Group(MODES, &[LoadVector, StoreVector], &[I8, I16, I32, I64, V128], &[]),
    Group(MODES, &[AddressOf], &[I64], &[]),
    Group(&[Shape::StoreImmediate], &[Store], INTS, &[]),
    Group(&[Shape::Branch, Shape::BranchImmediate], &[Compare], INTS, CONDITIONS),
];

const fn key(shape: Shape, opcode: Opcode, ty: Type, modifier: Option<u8>) -> u32 {
    let modifier = if let Some(modifier) = modifier { modifier as u32 } else { 256 };
    (shape as u32) << 24 | (opcode as u32) << 14 | (ty as u32) << 9 | modifier
}

/// The handler numbered `number`, or if there are not that many, how far beyond the last it is.
const fn nth(mut number: usize) -> Result<Kind, usize> {
    let mut groups = GROUPS;
    while let [Group(shapes, opcodes, types, modifiers), rest @ ..] = groups {
        let size = shapes.len() * opcodes.len() * types.len() * if modifiers.is_empty() { 1 } else { modifiers.len() };
        if number < size {
            let (shape, number) = (shapes[number % shapes.len()], number / shapes.len());
            let (opcode, number) = (opcodes[number % opcodes.len()], number / opcodes.len());
            let (ty, number) = (types[number % types.len()], number / types.len());
            let modifier = if modifiers.is_empty() { None } else { Some(modifiers[number]) };
            let (row, meaning, key) = (opcode.row(), Meaning::of(opcode), key(shape, opcode, ty, modifier));
            let (operands, result) = (row.operands, row.result);
            return Ok(Kind { body: shape.body(), opcode, ty, modifier, meaning, operands, result, key });
        }
        (number, groups) = (number - size, rest);
    }
    Err(number)
}

/// How many handlers there are.
pub(super) const COUNT: usize = match nth(usize::MAX) {
    Ok(_) => unreachable!(),
    Err(beyond) => usize::MAX - beyond,
};

/// The handler numbered `number`.
pub(super) const fn kind(number: usize) -> Kind {
    match nth(number) {
        Ok(kind) => kind,
        Err(_) => panic!("there are fewer handlers"),
    }
}

const BUCKETS: usize = 1024;

const fn bucket(key: u32) -> usize {
    (key.wrapping_mul(0x9e37_79b9) >> (32 - BUCKETS.ilog2())) as usize
}

/// Keys and their handlers' numbers, by open addressing.
static INDEX: [Option<(u32, u16)>; BUCKETS] = {
    let (mut index, mut number) = ([None; BUCKETS], 0);
    while number < COUNT {
        let key = kind(number).key;
        let mut place = bucket(key);
        while index[place].is_some() {
            place = (place + 1) % BUCKETS;
        }
        index[place] = Some((key, number as u16));
        number += 1;
    }
    index
};

fn search(key: u32) -> Option<usize> {
    let candidates = (bucket(key)..).map_while(|place| INDEX[place % BUCKETS]);
    candidates.filter(|&(known, _)| known == key).map(|(_, number)| number.into()).next()
}

/// The number of the handler that runs `op` in `shape`, if there is one.
pub(super) fn find(shape: Shape, op: &Op) -> Option<usize> {
    search(key(shape, op.opcode, op.ty, Some(op.modifier))).or_else(|| search(key(shape, op.opcode, op.ty, None)))
}
