//! Appends ops to a block. Most of the builder's methods come from the op table; the shorthands are here.

use std::cell::RefCell;

use super::{Address, Argument, Block, Class, Condition, Effects, FloatRules, Int, Op, Placement, Type, Value, Vector};
use crate::GuestAddress;

/// Builds one [`Block`]. Methods take `&self`, so that calls nest as expressions do.
///
/// Lifters need not be frugal: the optimizer forwards registers, folds constants and removes what nothing uses.
pub struct Builder<'a> {
    block: RefCell<&'a mut Block>,
}

impl<'a> Builder<'a> {
    /// Empties `block` and starts it at `start`.
    pub fn new(block: &'a mut Block, start: GuestAddress, float_rules: FloatRules) -> Self {
        block.reset(start, float_rules);
        Self { block: RefCell::new(block) }
    }

    /// Appends an op, and names its result.
    pub fn push(&self, op: Op) -> Value {
        let ops = &mut self.block.borrow_mut().ops;
        ops.push(op);
        Value::of_op(ops.len() - 1)
    }

    /// Appends the ops of another block. `replace` sees each first, and may append others and give the result instead.
    /// `renamed` is a buffer.
    pub fn append(
        &self,
        other: &Block,
        renamed: &mut Vec<Value>,
        mut replace: impl FnMut(&Self, &Op) -> Option<Value>,
    ) {
        renamed.clear();
        self.place(other.placement);
        for op in &other.ops {
            let operands = op.operands.map(|value| match (value.op_index(), other.class(value)) {
                (Some(index), _) => renamed[index],
                (None, Some(Class::Vector)) => self.vector(other.constant(value).unwrap_or(0)).0,
                _ if value.is_movable() => self.code_address(other.present_address(value).unwrap_or_default()).0,
                _ => self.int(other.int_constant(value).unwrap_or(0)).0,
            });
            let op = Op { operands, ..*op };
            renamed.push(replace(self, &op).unwrap_or_else(|| self.push(op)));
        }
        self.block.borrow_mut().end = other.end;
    }

    /// An integer constant.
    #[inline]
    pub fn int(&self, bits: u64) -> Int {
        Int(Value::inline(bits).unwrap_or_else(|| self.block.borrow_mut().intern(Class::Int, bits.into())))
    }

    /// An address that is at a constant distance from the code. Unlike an [`int`](Self::int), it stays right if the
    /// translation is used for the same code elsewhere.
    #[inline]
    pub fn code_address(&self, address: GuestAddress) -> Int {
        Int(self.block.borrow_mut().intern_address(address))
    }

    /// The memory at such an address.
    pub fn beside_code(&self, address: GuestAddress) -> Address {
        let value = self.code_address(address);
        if value.0.is_movable() { Address::at(value) } else { Address::absolute(address.0) }
    }

    pub(crate) fn place(&self, placement: Placement) {
        self.block.borrow_mut().placement = placement;
    }

    /// A vector constant.
    pub fn vector(&self, bits: u128) -> Vector {
        Vector(self.block.borrow_mut().intern(Class::Vector, bits))
    }

    /// A vector constant with the low bits of `lane` in every lane of the width that `ty` has.
    pub fn repeated(&self, ty: Type, lane: u64) -> Vector {
        self.vector(u128::MAX / u128::from(ty.mask()) * u128::from(lane & ty.mask()))
    }

    /// The bits of `value`, if it was given as a constant.
    pub fn constant(&self, value: Int) -> Option<u64> {
        self.block.borrow().int_constant(value.0)
    }

    /// The bitwise complement of `a`.
    pub fn not(&self, ty: Type, a: Int) -> Int {
        self.xor(ty, a, -1)
    }

    /// Zero minus `a`.
    pub fn neg(&self, ty: Type, a: Int) -> Int {
        self.sub(ty, 0, a)
    }

    /// The `width` bits of `a` from bit `position` up, zero-extended. `width` is from 1 to 64.
    pub fn bits(&self, a: Int, position: u32, width: u32) -> Int {
        self.and(Type::I64, self.shift_right(Type::I64, a, position), u64::MAX >> (64 - width))
    }

    /// The bitwise complement of `a`.
    pub fn vector_not(&self, a: Vector) -> Vector {
        self.vector_xor(a, u128::MAX)
    }

    /// Leaves for `target` if `condition` is not zero.
    pub fn exit_if(&self, condition: impl Argument<Int>, target: GuestAddress) {
        self.exit_if_compare(Type::I64, Condition::NotEqual, condition, 0, target);
    }

    /// How many ops the block has so far.
    pub fn op_count(&self) -> usize {
        self.block.borrow().ops.len()
    }

    /// Whether the block has its final exit.
    pub fn is_finished(&self) -> bool {
        self.block.borrow().ops.last().is_some_and(|op| op.effects().any(Effects::ENDS))
    }

    /// Starts a guest instruction whose length is not known yet, and gives the index of its marker.
    pub(crate) fn open_instruction(&self, address: GuestAddress) -> usize {
        self.instruction(address, 0);
        self.block.borrow().ops.len() - 1
    }

    /// Gives an open instruction its length, and sums up its effects.
    pub(crate) fn close_instruction(&self, marker: usize, length: usize) -> Effects {
        let mut block = self.block.borrow_mut();
        block.ops[marker].modifier = length as u8;
        block.end = GuestAddress(block.ops[marker].immediate) + length as u64;
        block.ops[marker..].iter().map(Op::effects).fold(Effects::PURE, Effects::and)
    }

    /// Ends the block before the instruction at `next`.
    pub(crate) fn cut(&self, next: GuestAddress) {
        self.jump(next);
        let mut block = self.block.borrow_mut();
        (block.end, block.is_cut) = (next, true);
    }

    /// Forgets all but the first `length` ops.
    pub(crate) fn truncate(&self, length: usize) {
        self.block.borrow_mut().ops.truncate(length);
    }
}
