//! Values, ops and the blocks that hold them.

use super::{Address, Class, Condition, Conversion, Effects, Kind, Opcode, Type};
use crate::GuestAddress;
use crate::cpu::{INT_REGISTERS, VECTOR_REGISTERS};

/// The number of guest registers of both classes.
pub const REGISTERS: usize = INT_REGISTERS + VECTOR_REGISTERS;

/// An operand: the result of an earlier op in the same block, or a constant. Equal constants are equal values.
///
/// Constants are never ops. A small one is held inline, behind a set low bit; the rest index the block's pool. A
/// *movable* constant is an address that moves with the block's code, so [`Block::constant`] does not tell its bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Value(u32);

impl Value {
    /// The integer zero, which also fills the operands that an op does not use.
    pub const ZERO: Self = Self(Self::INLINE);

    const INLINE: u32 = 1;
    const POOLED: u32 = 2;
    /// A pooled constant has one of these tags, or none if it is a plain integer.
    const TAG: u32 = 12;
    const VECTOR: u32 = 4;
    const MOVABLE: u32 = 8;
    const MOVABLE_LOW: u32 = 12;
    const POOL_SHIFT: u32 = 4;

    /// The result of the op at `index`.
    #[inline]
    pub const fn of_op(index: usize) -> Self {
        Self((index as u32) << 2)
    }

    /// The index of the op that defines this value, unless it is a constant.
    #[inline]
    pub const fn op_index(self) -> Option<usize> {
        if self.is_constant() { None } else { Some(self.0 as usize >> 2) }
    }

    /// Whether no op defines this value.
    #[inline]
    pub const fn is_constant(self) -> bool {
        self.0 & (Self::INLINE | Self::POOLED) != 0
    }

    /// Whether this is an address that moves with its block's code.
    #[inline]
    pub(crate) const fn is_movable(self) -> bool {
        self.0 & (Self::INLINE | Self::POOLED | Self::MOVABLE) == Self::POOLED | Self::MOVABLE
    }

    /// Whether it is movable, and has 32 bits wherever the code is.
    #[inline]
    pub(crate) const fn is_movable_and_low(self) -> bool {
        self.is_movable() && self.0 & Self::TAG == Self::MOVABLE_LOW
    }

    #[inline]
    pub(super) const fn inline(constant: u64) -> Option<Self> {
        let packed = (constant as u32) << 1 | Self::INLINE;
        if (packed as i32 >> 1) as u64 == constant { Some(Self(packed)) } else { None }
    }
}

/// A value of class [`Class::Int`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Int(pub Value);

impl Int {
    /// The constant zero.
    pub const ZERO: Self = Self(Value::ZERO);
}

/// A value of class [`Class::Vector`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vector(pub Value);

/// One operation. Its [`Row`](super::Row) lists its parameters, and each one's [`Kind`](super::Kind) says which
/// field holds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Op {
    /// What the op does.
    pub opcode: Opcode,
    /// How it reads its operands.
    pub ty: Type,
    /// A small parameter, such as a condition.
    pub modifier: u8,
    /// The values that it reads, in the row's order, then [`Value::ZERO`].
    pub operands: [Value; 3],
    /// A large parameter, such as a register number or a target.
    pub immediate: u64,
}

const _: () = assert!(size_of::<Op>() == 24);

impl Op {
    /// What a pass leaves in place of an op that it removes.
    pub const NOP: Self = Self::new(Opcode::Nop);

    /// An op whose parameters are all zero.
    #[inline]
    pub const fn new(opcode: Opcode) -> Self {
        Self { opcode, ty: Type::I64, modifier: 0, operands: [Value::ZERO; 3], immediate: 0 }
    }

    /// What the op does besides giving a result.
    #[inline]
    pub fn effects(&self) -> Effects {
        self.opcode.effects()
    }

    /// The register that the op gets or sets, with the vector registers numbered after the integer ones.
    #[inline]
    pub fn register(&self) -> Option<usize> {
        match self.opcode {
            Opcode::Get | Opcode::Set => Some(self.immediate as usize),
            Opcode::GetVector | Opcode::SetVector => Some(INT_REGISTERS + self.immediate as usize),
            _ => None,
        }
    }

    /// Whether the op writes a register of either class.
    #[inline]
    pub fn is_set(&self) -> bool {
        matches!(self.opcode, Opcode::Set | Opcode::SetVector)
    }

    /// Whether the op has an `Address` parameter.
    #[inline]
    pub fn has_address(&self) -> bool {
        matches!(self.opcode.row().parameters, [(_, Kind::Address), ..])
    }

    /// The op's `Condition` parameter.
    #[inline]
    pub fn condition(&self) -> Condition {
        Condition::from_number(self.modifier)
    }

    /// The op's `Address` parameter.
    #[inline]
    pub fn address(&self) -> Address {
        Address::decode(self)
    }

    /// The op's `Conversion` parameter.
    #[inline]
    pub fn conversion(&self) -> Conversion {
        Conversion::decode(self.immediate)
    }

    /// The guest address that the op leaves for, if it is a direct exit.
    #[inline]
    pub fn target(&self) -> Option<GuestAddress> {
        matches!(self.opcode, Opcode::ExitIfCompare | Opcode::Jump | Opcode::Call)
            .then_some(GuestAddress(self.immediate))
    }
}

/// The two ways that floating-point ops treat NaNs, tiny numbers and results out of range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FloatRules {
    /// As SSE and AVX.
    #[default]
    Sse,
    /// As AArch64.
    Arm,
}

/// Where a block's guest code may be when its translation runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Placement {
    /// Where it is now.
    #[default]
    Fixed,
    /// At any page, but at least [`Self::MARGIN`] from either end of the lowest 4 GiB.
    Low,
    /// At any page above those.
    High,
}

impl Placement {
    const MARGIN: u64 = 64 << 20;
    const LOW_END: u64 = 1 << 32;

    /// That of code which can move, and is now in `range`.
    pub fn of(range: &std::ops::Range<GuestAddress>) -> Self {
        match (range.start.0, range.end.0) {
            (Self::LOW_END.., _) => Self::High,
            (Self::MARGIN.., end) if end <= Self::LOW_END - Self::MARGIN => Self::Low,
            _ => Self::Fixed,
        }
    }
}

/// An extended basic block: one entry, a straight line of ops with side exits, and one final exit.
///
/// Building into a block that was used before reuses its buffers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Block {
    /// The address of the first guest instruction.
    pub start: GuestAddress,
    /// The address just past the guest bytes that the block was lifted from.
    pub end: GuestAddress,
    /// The rules of its floating-point ops.
    pub float_rules: FloatRules,
    /// The ops in order. The one at index `n` defines `Value::of_op(n)`.
    pub ops: Vec<Op>,
    /// Bit `n` is set if a guest that goes on from the block's `n`th instruction overwrites the flags unread. A fault
    /// there need not leave them exact. Only the optimizer can tell, and only before it forwards their reads.
    pub unread_flags: u128,
    /// Whether its last op is the lifting loop's own jump to the next instruction.
    pub(crate) is_cut: bool,
    /// Whether it calls an observer, and so must not be joined to the end of another block.
    pub(crate) calls_out: bool,
    pub(crate) placement: Placement,
    pool: Vec<u128>,
}

impl Block {
    pub(super) fn reset(&mut self, start: GuestAddress, float_rules: FloatRules) {
        (self.start, self.end, self.float_rules, self.unread_flags) = (start, start, float_rules, 0);
        (self.is_cut, self.calls_out, self.placement) = (false, false, Placement::Fixed);
        self.ops.clear();
        self.pool.clear();
    }

    /// The bits of a constant of either class. An integer is zero-extended from 64 bits.
    #[inline]
    pub fn constant(&self, value: Value) -> Option<u128> {
        if value.0 & Value::INLINE != 0 {
            Some(u128::from((value.0 as i32 >> 1) as u64))
        } else if value.0 & (Value::POOLED | Value::MOVABLE) == Value::POOLED {
            self.pool.get(value.0 as usize >> Value::POOL_SHIFT).copied()
        } else {
            None
        }
    }

    /// The bits of an integer constant.
    #[inline]
    pub fn int_constant(&self, value: Value) -> Option<u64> {
        self.constant(value).map(|bits| bits as u64)
    }

    /// The address that an integer constant is for now, whether it is movable or not.
    #[inline]
    pub(crate) fn present_address(&self, value: Value) -> Option<GuestAddress> {
        let bits =
            if value.is_movable() { self.pool.get(value.0 as usize >> Value::POOL_SHIFT).copied() } else { None };
        bits.or_else(|| self.constant(value)).map(|bits| GuestAddress(bits as u64))
    }

    /// The value for an address that is at a constant distance from the block's code.
    #[inline]
    pub(crate) fn intern_address(&mut self, address: GuestAddress) -> Value {
        let is_near = address.0.abs_diff(self.start.0) < Placement::MARGIN && address.0 < Placement::LOW_END;
        match self.placement {
            Placement::Fixed => self.intern(Class::Int, address.0.into()),
            Placement::Low if is_near => self.pooled(address.0.into(), Value::MOVABLE_LOW),
            _ => self.pooled(address.0.into(), Value::MOVABLE),
        }
    }

    /// The value for a constant.
    #[inline]
    pub fn intern(&mut self, class: Class, bits: u128) -> Value {
        match class {
            Class::Int => Value::inline(bits as u64).unwrap_or_else(|| self.pooled(u128::from(bits as u64), 0)),
            Class::Vector => self.pooled(bits, Value::VECTOR),
        }
    }

    fn pooled(&mut self, bits: u128, tag: u32) -> Value {
        let index = self.pool.iter().position(|&known| known == bits).unwrap_or_else(|| {
            self.pool.push(bits);
            self.pool.len() - 1
        });
        Value((index as u32) << Value::POOL_SHIFT | tag | Value::POOLED)
    }

    /// The op that defines `value`, unless it is a constant.
    #[inline]
    pub fn definition(&self, value: Value) -> Option<&Op> {
        self.ops.get(value.op_index()?)
    }

    /// The class of `value`, or `None` if it names an op without a result.
    #[inline]
    pub fn class(&self, value: Value) -> Option<Class> {
        if !value.is_constant() {
            return self.definition(value)?.opcode.row().result;
        }
        let vector = value.0 & (Value::INLINE | Value::TAG) == Value::VECTOR;
        Some(if vector { Class::Vector } else { Class::Int })
    }

    /// The address and length of each guest instruction.
    pub fn instructions(&self) -> impl Iterator<Item = (GuestAddress, usize)> {
        let markers = self.ops.iter().filter(|op| op.opcode == Opcode::Instruction);
        markers.map(|op| (GuestAddress(op.immediate), usize::from(op.modifier)))
    }

    /// Whether every guest register must be up to date before `op`.
    #[inline]
    pub fn is_barrier(&self, op: &Op) -> bool {
        self.can_fault(op) || op.effects().any(Effects::EXITS)
    }

    /// Whether `op` can stop the guest at the current instruction.
    #[inline]
    pub fn can_fault(&self, op: &Op) -> bool {
        let effects = op.effects();
        effects.any(Effects::FAULTS) || effects.any(Effects::FLOAT) && self.float_rules == FloatRules::Sse
    }
}
