//! The kinds of parameter that a row of the op table can name, and how each is stored in an [`Op`].

use super::{Builder, Class, Int, Op, Type, Vector};
use crate::cpu::flag;
use crate::{GuestAddress, Trap};

/// Where an [`Op`] keeps a parameter, and what the parameter may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The next of the operands.
    Operand(Class),
    /// An [`Address`]: the first two operands, the modifier and the immediate.
    Address,
    /// The modifier, which indexes these names.
    Choice(&'static [&'static str]),
    /// The modifier, as a plain number.
    Small,
    /// The immediate, as a plain number.
    Immediate,
    /// The immediate, as a guest address.
    Target,
    /// The immediate, as the number of a guest register of this class.
    Register(Class),
    /// The immediate, as a [`Conversion`].
    Conversion,
}

/// A type that a row can name as a parameter.
pub(super) trait Parameter {
    const KIND: Kind;
}

/// Something that a [`Builder`] method accepts for a parameter of kind `P`. Any Rust integer will do for an `Int`
/// or a number, a `u128` for a `Vector`, and an `Int` for an `Address`.
pub trait Argument<P> {
    /// Stores the argument in `op`, of whose operands `used` are taken.
    fn encode(self, builder: &Builder<'_>, op: &mut Op, used: &mut usize);
}

macro_rules! argument {
    ($parameter:ty: $($from:ty),+ => |$this:ident, $builder:pat_param, $op:ident, $used:pat_param| $body:expr) => {$(
        impl Argument<$parameter> for $from {
            #[inline]
            fn encode(self, $builder: &Builder<'_>, $op: &mut Op, $used: &mut usize) {
                let $this = self;
                $body;
            }
        }
    )+};
}

macro_rules! parameter {
    ($($name:ty = $kind:expr),* $(,)?) => {$(
        impl Parameter for $name {
            const KIND: Kind = $kind;
        }
    )*};
}

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident = $kind:expr, $field:ident;)*) => {$(
        $(#[$doc])*
        pub enum $name {}
        parameter!($name = $kind);
        argument!($name: u8, u16, u32, u64, usize, i32 => |number, _, op, _| op.$field = number as _);
    )*};
}

numbers! {
    /// A number below 256.
    Small = Kind::Small, modifier;
    /// A number.
    Immediate = Kind::Immediate, immediate;
    /// An index into `Cpu::ints`.
    IntRegister = Kind::Register(Class::Int), immediate;
    /// An index into `Cpu::vectors`.
    VectorRegister = Kind::Register(Class::Vector), immediate;
}

parameter! {
    Int = Kind::Operand(Class::Int),
    Vector = Kind::Operand(Class::Vector),
    Address = Kind::Address,
    GuestAddress = Kind::Target,
    Conversion = Kind::Conversion,
    Type = Kind::Choice(&["i8", "i16", "i32"]),
}

argument!(Int: Int => |value, _, op, used| (op.operands[*used], *used) = (value.0, *used + 1));
argument!(Int: bool, u8, u16, u32, u64, usize, i32, i64 => |number, b, op, used| {
    Argument::<Int>::encode(b.int(number as u64), b, op, used)
});
argument!(Int: GuestAddress => |address, b, op, used| Argument::<Int>::encode(b.code_address(address), b, op, used));
argument!(Vector: Vector => |value, _, op, used| (op.operands[*used], *used) = (value.0, *used + 1));
argument!(Vector: u128 => |bits, b, op, used| b.vector(bits).encode(b, op, used));
argument!(Address: Address => |address, _, op, used| { address.store_in(op); *used = 2 });
argument!(Address: Int => |base, b, op, used| Address::at(base).encode(b, op, used));
argument!(GuestAddress: GuestAddress => |address, _, op, _| op.immediate = address.0);
argument!(Conversion: Conversion => |conversion, _, op, _| op.immediate = conversion.to_bits());
argument!(Type: Type => |ty, _, op, _| op.modifier = ty as u8);

/// Makes an enum usable as the modifier. The variants must be listed in the order of their numbers.
macro_rules! choice {
    ($name:ident { $($variant:ident $text:literal,)* }) => {
        impl $name {
            /// Every choice, in the order of their numbers.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
            /// Their names in printed bytecode.
            pub const NAMES: &[&str] = &[$($text),*];

            /// The choice with this number, as an op's modifier holds it. Numbers wrap around.
            #[inline]
            pub const fn from_number(number: u8) -> Self {
                Self::ALL[number as usize % Self::ALL.len()]
            }
        }
        const _: () = { $(assert!(matches!($name::from_number($name::$variant as u8), $name::$variant));)* };
        parameter!($name = Kind::Choice($name::NAMES));
        argument!($name: $name => |choice, _, op, _| op.modifier = choice as u8);
    };
    ($(#[$doc:meta])+ enum $name:ident { $($(#[$variant_doc:meta])* $variant:ident $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum $name { $($(#[$variant_doc])* $variant,)* }
        choice!($name { $($variant $text,)* });
    };
}

choice! {
    Trap {
        SystemCall "system_call",
        LegacySystemCall "legacy_system_call",
        Breakpoint "breakpoint",
        Undefined "undefined",
        Unsupported "unsupported",
        Protection "protection",
        Misaligned "misaligned",
        Divide "divide",
        Float "float",
        CodeChanged "code_changed",
        X87 "x87",
        NoCode "no_code",
    }
}

choice! {
    /// A test of a flags word, numbered as x86 encodes them. Each is named for what it means after a subtraction.
    enum Condition {
        /// OVERFLOW.
        Overflow "overflow",
        /// Not OVERFLOW.
        NoOverflow "no_overflow",
        /// CARRY: unsigned less than.
        Below "below",
        /// Not CARRY.
        AboveOrEqual "above_or_equal",
        /// ZERO.
        Equal "equal",
        /// Not ZERO.
        NotEqual "not_equal",
        /// CARRY or ZERO.
        BelowOrEqual "below_or_equal",
        /// Neither CARRY nor ZERO.
        Above "above",
        /// NEGATIVE.
        Negative "negative",
        /// Not NEGATIVE.
        NotNegative "not_negative",
        /// PARITY.
        Parity "parity",
        /// Not PARITY.
        NoParity "no_parity",
        /// NEGATIVE differs from OVERFLOW: signed less than.
        Less "less",
        /// NEGATIVE equals OVERFLOW.
        GreaterOrEqual "greater_or_equal",
        /// ZERO, or NEGATIVE differs from OVERFLOW.
        LessOrEqual "less_or_equal",
        /// Not ZERO, and NEGATIVE equals OVERFLOW.
        Greater "greater",
    }
}

impl Condition {
    /// The condition that holds exactly when this one does not.
    #[inline]
    pub const fn inverse(self) -> Self {
        Self::from_number(self as u8 ^ 1)
    }

    /// The flags that the condition reads.
    #[inline]
    pub const fn flags(self) -> u64 {
        use flag::*;
        const SIGNED: u64 = NEGATIVE | OVERFLOW;
        [OVERFLOW, CARRY, ZERO, CARRY | ZERO, NEGATIVE, PARITY, SIGNED, SIGNED | ZERO][self as usize / 2]
    }
}

choice! {
    /// How a flags op stores its carry out.
    enum Carry {
        /// As x86 does.
        Plain "plain",
        /// Complemented. AArch64 keeps C this way, so that its comparisons are x86's.
        Inverted "inverted",
    }
}

choice! {
    /// A rounding mode. The first four are numbered as in MXCSR.
    enum Rounding {
        /// To nearest, ties to even.
        Nearest "nearest",
        /// Toward negative infinity.
        Down "down",
        /// Toward positive infinity.
        Up "up",
        /// Toward zero.
        Zero "zero",
        /// The environment's mode.
        Current "current",
        /// To nearest, ties away from zero.
        Away "away",
        /// Toward zero, then set the low bit if that was inexact.
        Odd "odd",
    }
}

choice! {
    /// Which terms of a fused multiply-add change sign.
    enum Negate {
        /// `a * b + addend`.
        Neither "neither",
        /// `-a * b + addend`.
        Product "product",
        /// `a * b - addend`.
        Addend "addend",
        /// `-a * b - addend`.
        Both "both",
    }
}

choice! {
    /// What an atomic update stores, given the old contents and its operand.
    enum AtomicOperation {
        /// The operand.
        Swap "swap",
        /// Their sum.
        Add "add",
        /// Their bitwise and.
        And "and",
        /// Their bitwise or.
        Or "or",
        /// Their exclusive or.
        Xor "xor",
        /// The operand minus the old contents.
        SubtractFrom "subtract_from",
        /// The smaller, as signed numbers.
        MinSigned "min_signed",
        /// The larger, as signed numbers.
        MaxSigned "max_signed",
        /// The smaller, as unsigned numbers.
        MinUnsigned "min_unsigned",
        /// The larger, as unsigned numbers.
        MaxUnsigned "max_unsigned",
    }
}

choice! {
    /// The generator of a 32-bit cyclic redundancy check.
    enum Polynomial {
        /// 0x04c11db7, as in zlib.
        Ieee "ieee",
        /// 0x1edc6f41, as in SSE 4.2.
        Castagnoli "castagnoli",
    }
}

/// What each stage of `sha1_rounds` adds to every word.
pub const SHA1_CONSTANTS: [u32; 4] = [0x5a82_7999, 0x6ed9_eba1, 0x8f1b_bcdc, 0xca62_c1d6];

/// The size of the memory operand of the x87 instruction that an `x87_access` op names, and whether it is stored.
pub fn x87_operand(encoding: u16) -> Option<(u8, bool)> {
    Some(match (encoding >> 8, encoding >> 3 & 7) {
        (0xde, _) | (0xd9, 5) | (0xdf, 0) => (2, false),
        (0xd8 | 0xda, _) | (0xd9 | 0xdb, 0) => (4, false),
        (0xdc, _) | (0xdd, 0) | (0xdf, 5) => (8, false),
        (0xdb, 5) | (0xdf, 4) => (10, false),
        (0xd9 | 0xdd, 7) | (0xdf, 1..=3) => (2, true),
        (0xd9, 2 | 3) | (0xdb, 1..=3) => (4, true),
        (0xdd, 1..=3) | (0xdf, 7) => (8, true),
        (0xdb, 7) | (0xdf, 6) => (10, true),
        _ => return None,
    })
}

/// Bits for the parameters named `options` and `relations`.
pub mod option {
    /// Lanes are signed.
    pub const SIGNED: u8 = 1;
    /// Add half of the last place before dropping low bits.
    pub const ROUND: u8 = 2;
    /// Clamp the result to the lane's range.
    pub const SATURATE: u8 = 4;
    /// Instead of the result, give all ones in each lane that clamping changes, and zero in the rest.
    pub const REPORT: u8 = 8;
    /// Subtract the product instead of adding it.
    pub const SUBTRACT: u8 = 16;

    /// A float comparison holds if `a < b`.
    pub const LESS: u8 = 1;
    /// A float comparison holds if `a == b`.
    pub const EQUAL: u8 = 2;
    /// A float comparison holds if `a > b`.
    pub const GREATER: u8 = 4;
    /// A float comparison holds if either operand is a NaN.
    pub const UNORDERED: u8 = 8;
    /// A float comparison raises the invalid exception for quiet NaNs too.
    pub const SIGNALING: u8 = 16;
}

/// Where a load or store goes: `base + (index << shift) + offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    /// Any integer, zero if there is none.
    pub base: Int,
    /// Any integer, zero if there is none.
    pub index: Int,
    /// From 0 to 3.
    pub shift: u8,
    /// A displacement, or a whole address.
    pub offset: i64,
    /// Only the low 32 bits of the sum count.
    pub wrap32: bool,
    /// The op raises [`Trap::Protection`] unless the sum is a multiple of 16. Only for `v128` accesses.
    pub aligned: bool,
    /// A load acquires and a store releases, and neither is ever removed. A store followed by a load still needs a
    /// `fence` to stay in order.
    pub ordered: bool,
    /// The sum counts from the host's address of the running processor, and has no base. Only a sandbox makes these.
    pub local: bool,
}

impl Address {
    /// The address `base`.
    #[inline]
    pub const fn at(base: Int) -> Self {
        Self {
            base,
            index: Int::ZERO,
            shift: 0,
            offset: 0,
            wrap32: false,
            aligned: false,
            ordered: false,
            local: false,
        }
    }

    /// The place `index + offset` bytes after the running processor.
    #[inline]
    pub(crate) const fn local(index: Int, offset: i64) -> Self {
        Self { index, offset, local: true, ..Self::at(Int::ZERO) }
    }

    /// A fixed address.
    #[inline]
    pub const fn absolute(address: u64) -> Self {
        Self::at(Int::ZERO).plus(address as i64)
    }

    /// This address, `bytes` further on.
    #[inline]
    pub const fn plus(self, bytes: i64) -> Self {
        Self { offset: self.offset.wrapping_add(bytes), ..self }
    }

    /// This address with `index << shift` as its index.
    #[inline]
    pub const fn indexed(self, index: Int, shift: u8) -> Self {
        Self { index, shift, ..self }
    }

    /// Makes this the `Address` parameter of `op`.
    #[inline]
    pub fn store_in(self, op: &mut Op) {
        debug_assert!(self.shift < 4);
        (op.operands[0], op.operands[1], op.immediate) = (self.base.0, self.index.0, self.offset as u64);
        op.modifier = self.shift
            | u8::from(self.wrap32) << 2
            | u8::from(self.aligned) << 3
            | u8::from(self.ordered) << 4
            | u8::from(self.local) << 5;
    }

    #[inline]
    pub(super) fn decode(op: &Op) -> Self {
        let bit = |number: u8| op.modifier >> number & 1 != 0;
        let (base, index, offset) = (Int(op.operands[0]), Int(op.operands[1]), op.immediate as i64);
        Self {
            base,
            index,
            shift: op.modifier & 3,
            offset,
            wrap32: bit(2),
            aligned: bit(3),
            ordered: bit(4),
            local: bit(5),
        }
    }
}

/// The other side of a conversion to or from an op's floating-point type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Conversion {
    /// The scalar type of each lane on the other side.
    pub other: Type,
    /// Whether the integers are signed.
    pub signed: bool,
    /// How an inexact result is rounded.
    pub rounding: Rounding,
    /// How many of an integer's bits lie below the binary point, from 0 to 64.
    pub fraction_bits: u8,
}

impl Conversion {
    /// To or from signed integers, or from floats, of type `other`.
    pub const fn new(other: Type, rounding: Rounding) -> Self {
        Self { other, signed: true, rounding, fraction_bits: 0 }
    }

    /// The conversion as an op's immediate holds it.
    #[inline]
    pub const fn to_bits(self) -> u64 {
        u32::from_le_bytes([self.other as u8, self.signed as u8, self.rounding as u8, self.fraction_bits]) as u64
    }

    #[inline]
    pub(super) const fn decode(bits: u64) -> Self {
        let [other, signed, rounding, fraction_bits] = (bits as u32).to_le_bytes();
        let other = Type::ALL[other as usize % Type::ALL.len()];
        Self { other, signed: signed != 0, rounding: Rounding::from_number(rounding), fraction_bits }
    }
}

impl Trap {
    /// Whether it asks something of the host, after which the guest goes on.
    pub(crate) fn is_request(self) -> bool {
        matches!(self, Self::SystemCall | Self::LegacySystemCall | Self::CodeChanged)
    }
}
