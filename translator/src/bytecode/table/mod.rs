//! The op table. One row defines an op for the builder, the verifier, the printer and the reference page:
//!
//! ```text
//! /// What it does.
//! Opcode = name[ALLOWED_TYPES](parameter: Kind, ...) -> ResultClass, EFFECTS;
//! ```
//!
//! Each family's file holds a macro that appends its rows and calls the next family's. The last call, to `define`,
//! therefore sees every row.

#[macro_use]
mod control;
#[macro_use]
mod crypto;
#[macro_use]
mod float;
#[macro_use]
mod instrument;
#[macro_use]
mod integer;
#[macro_use]
mod memory;
#[macro_use]
mod vector;
#[macro_use]
mod x87;

use super::Type::*;
use super::parameter::*;
use super::{Builder, Class, Int, Op, Type, TypeSet, Vector};
use crate::{GuestAddress, Trap};

/// What an op does besides computing a result from its operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Effects(u8);

impl Effects {
    /// Nothing: the op can be folded, shared or removed.
    pub const PURE: Self = Self(0);
    /// Its result depends on state outside its operands. It can still be removed if nothing uses that.
    pub const READS: Self = Self(1);
    /// It changes state other than memory, or marks a position.
    pub const WRITES: Self = Self(2);
    /// It can fault or trap. The guest then stops at the current instruction, and the op has had no effect.
    pub const FAULTS: Self = Self(4);
    /// It writes guest memory, or orders accesses to it.
    pub const STORES: Self = Self(8);
    /// It reads the floating-point modes and sets sticky flags. Under SSE rules an unmasked exception traps.
    pub const FLOAT: Self = Self(16);
    /// It can leave the block.
    pub const EXITS: Self = Self(32);
    /// It always leaves the block, and is the last op.
    pub const ENDS: Self = Self(64);

    /// The effects of both.
    pub const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether any of `other` is among these.
    #[inline]
    pub const fn any(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Whether the op can go when nothing uses its result.
    #[inline]
    pub const fn is_removable(self) -> bool {
        self.0 & !Self::READS.0 == 0
    }
}

/// The definition of an op.
#[derive(Debug)]
pub struct Row {
    /// Its name in printed bytecode, and that of its builder method.
    pub name: &'static str,
    /// The types that it allows.
    pub types: TypeSet,
    /// The names and kinds of its parameters.
    pub parameters: &'static [(&'static str, Kind)],
    /// The class of each operand that it uses.
    pub operands: [Option<Class>; 3],
    /// The class of its result.
    pub result: Option<Class>,
    /// What else it does.
    pub effects: Effects,
    /// Its meaning, in prose.
    pub description: &'static str,
}

const fn operand_classes(mut parameters: &[(&str, Kind)]) -> [Option<Class>; 3] {
    let (mut classes, mut used) = ([None; 3], 0);
    while let [(_, kind), rest @ ..] = parameters {
        match kind {
            Kind::Operand(class) => (classes[used], used) = (Some(*class), used + 1),
            Kind::Address => (classes, used) = ([Some(Class::Int), Some(Class::Int), None], 2),
            _ => {}
        }
        parameters = rest;
    }
    classes
}

const INTS: TypeSet = TypeSet::of(&[I8, I16, I32, I64]);
const LONG: TypeSet = TypeSet::of(&[I64]);
const WORDS: TypeSet = TypeSet::of(&[I32, I64]);
const SIZES: TypeSet = TypeSet::of(&[I8, I16, I32, I64, V128]);
const LANES: TypeSet = TypeSet::of(&[I8x16, I16x8, I32x4, I64x2]);
const NARROW_LANES: TypeSet = TypeSet::of(&[I8x16, I16x8, I32x4]);
const WIDE_LANES: TypeSet = TypeSet::of(&[I16x8, I32x4, I64x2]);
const MIDDLE_LANES: TypeSet = TypeSet::of(&[I16x8, I32x4]);
const SCALAR_FLOATS: TypeSet = TypeSet::of(&[F16, F32, F64]);
const FLOATS: TypeSet = TypeSet::of(&[F16, F32, F64, F16x4, F32x2, F16x8, F32x4, F64x2]);
const PACKED_FLOATS: TypeSet = TypeSet::of(&[F32x4, F64x2]);

/// Expands to its first argument. The second only ties it to an optional part of a row.
macro_rules! first {
    ($first:tt $($rest:tt)*) => {
        $first
    };
}

macro_rules! define {
    ([] $(
        $(#[doc = $doc:literal])+
        $opcode:ident = $name:ident $([$types:ident])? ($($parameter:ident: $kind:ident),*) $(-> $result:ident)?,
        $($effect:ident)|+;
    )*) => {
        /// What an [`Op`] does.
        ///
        /// An integer op of a type narrower than `i64` reads only that many low bits of its operands, and
        /// zero-extends its result. A vector op works on each lane by itself unless its description says otherwise.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u16)]
        pub enum Opcode {
            $($(#[doc = $doc])+ $opcode,)*
        }

        impl Opcode {
            /// Every opcode, in the table's order.
            pub const ALL: &[Self] = &[$(Self::$opcode),*];
        }

        /// A column of the rows, apart because every pass reads it for every op.
        static EFFECTS: [Effects; Opcode::ALL.len()] = [$(Effects::PURE$(.and(Effects::$effect))+),*];

        static ROWS: [Row; Opcode::ALL.len()] = [$({
            const PARAMETERS: &[(&str, Kind)] = &[$((stringify!($parameter), <$kind as Parameter>::KIND)),*];
            Row {
                name: stringify!($name),
                types: first!($($types)? (TypeSet::of(&[]))),
                parameters: PARAMETERS,
                operands: operand_classes(PARAMETERS),
                result: first!($((Some(Class::$result)))? None),
                effects: Opcode::$opcode.effects(),
                description: concat!($($doc),+),
            }
        }),*];

        #[allow(unused_mut, unused_variables, reason = "some rows have no parameters or no result")]
        impl Builder<'_> {$(
            $(#[doc = $doc])+
            #[inline]
            pub fn $name(&self, $(ty: first!(Type $types),)? $($parameter: impl Argument<$kind>),*) $(-> $result)? {
                let (mut op, mut used) = (Op::new(Opcode::$opcode), 0);
                $(op.ty = first!(ty $types);)?
                $($parameter.encode(self, &mut op, &mut used);)*
                let value = self.push(op);
                $($result(value))?
            }
        )*}
    };
}

control_rows! { [integer_rows memory_rows vector_rows float_rows crypto_rows x87_rows instrument_rows define] }

impl Opcode {
    /// What the op does besides giving a result.
    #[inline]
    pub const fn effects(self) -> Effects {
        EFFECTS[self as usize]
    }

    /// The op's definition.
    #[inline]
    pub const fn row(self) -> &'static Row {
        &ROWS[self as usize]
    }
}
