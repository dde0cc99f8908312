//! The forward sweep: copies a block op by op, and lets each pass change an op or answer for it.

use super::{Passes, address, divide, fold, forward, fuse, loads, vectors};
use crate::bytecode::{Block, Class, Condition, Effects, Op, Opcode, Type, Value};

/// Looks at an op that is about to be appended, and may change it. It gives the op's result if the op is not needed,
/// which is any value for an op that has none.
type Rule = fn(&mut Rewriter<'_>, &mut Op) -> Option<Value>;

/// The sweep's buffers.
#[derive(Default)]
pub(super) struct Tables {
    input: Vec<Op>,
    /// By op of the input, its value in the output.
    renamed: Vec<Value>,
    pub registers: forward::Registers,
    pub memory: loads::Memory,
}

pub(super) struct Rewriter<'a> {
    /// The ops so far.
    pub block: &'a mut Block,
    pub tables: &'a mut Tables,
    passes: Passes,
}

pub(super) fn sweep(block: &mut Block, passes: Passes, tables: &mut Tables) {
    std::mem::swap(&mut block.ops, &mut tables.input);
    block.ops.clear();
    tables.renamed.clear();
    tables.registers.clear();
    tables.memory.clear();
    let mut rewriter = Rewriter { block, tables, passes };
    for index in 0..rewriter.tables.input.len() {
        let Tables { input, renamed, .. } = &*rewriter.tables;
        let mut op = input[index];
        op.operands = op.operands.map(|value| value.op_index().map_or(value, |index| renamed[index]));
        let value = if op.opcode == Opcode::Nop { Value::ZERO } else { rewriter.emit(op) };
        rewriter.tables.renamed.push(value);
        // An exit that is always taken has become the last.
        if op.opcode == Opcode::ExitIfCompare
            && rewriter.block.ops.last().is_some_and(|op| op.effects().any(Effects::ENDS))
        {
            break;
        }
    }
}

impl Rewriter<'_> {
    /// Appends `op`, or whatever the passes make of it.
    pub fn emit(&mut self, mut op: Op) -> Value {
        self.rewrite(&mut op).unwrap_or_else(|| {
            self.block.ops.push(op);
            Value::of_op(self.block.ops.len() - 1)
        })
    }

    #[inline]
    fn rewrite(&mut self, op: &mut Op) -> Option<Value> {
        // Most ops are markers and accesses to registers, which only forwarding can change.
        if op.opcode == Opcode::Instruction || op.register().is_some() {
            return if self.passes.contains(Passes::FORWARD) { forward::rewrite(self, op) } else { None };
        }
        let mut offer = |pass, rule: Rule| if self.passes.contains(pass) { rule(self, op) } else { None };
        offer(Passes::FOLD, fold::rewrite)
            .or_else(|| offer(Passes::FUSE, fuse::rewrite))
            .or_else(|| offer(Passes::DIVIDE, divide::rewrite))
            .or_else(|| offer(Passes::ADDRESS, address::rewrite))
            .or_else(|| offer(Passes::VECTORS, vectors::rewrite))
            // This remembers the op as the next one, so no pass may come after it.
            .or_else(|| offer(Passes::LOADS, loads::rewrite))
    }

    /// The value that the op under consideration will have if it is appended.
    pub fn next_value(&self) -> Value {
        Value::of_op(self.block.ops.len())
    }

    pub fn int(&mut self, bits: u64) -> Value {
        self.block.intern(Class::Int, bits.into())
    }

    pub fn constant(&self, value: Value) -> Option<u64> {
        self.block.int_constant(value)
    }

    pub fn definition(&self, value: Value) -> Option<Op> {
        self.block.definition(value).copied()
    }

    /// The op that defines `value`, if its operands are still at hand. One that a guest register held until it was
    /// overwritten is not: to use it again would cost a copy and a host register.
    pub fn open(&self, value: Value) -> Option<Op> {
        self.definition(value).filter(|op| !op.operands.iter().any(|&operand| self.is_displaced(operand)))
    }

    pub fn is_displaced(&self, value: Value) -> bool {
        self.tables.registers.is_displaced(value)
    }

    pub fn binary(&mut self, opcode: Opcode, ty: Type, a: Value, b: Value) -> Value {
        self.emit(Op { ty, operands: [a, b, Value::ZERO], ..Op::new(opcode) })
    }

    pub fn with_constant(&mut self, opcode: Opcode, ty: Type, a: Value, b: u64) -> Value {
        let b = self.int(b);
        self.binary(opcode, ty, a, b)
    }

    pub fn zero_extend(&mut self, ty: Type, a: Value) -> Value {
        self.binary(Opcode::ZeroExtend, ty, a, Value::ZERO)
    }

    pub fn compare(&mut self, ty: Type, condition: Condition, a: Value, b: Value) -> Value {
        self.emit(Op { ty, modifier: condition as u8, operands: [a, b, Value::ZERO], ..Op::new(Opcode::Compare) })
    }

    /// How many low bits of a value of either class can be set.
    pub fn width(&self, value: Value) -> u32 {
        self.width_within(value, 4)
    }

    fn width_within(&self, value: Value, depth: u32) -> u32 {
        use Opcode::*;
        let Some(op) = self.block.definition(value) else {
            let of_address = if value.is_movable_and_low() { 32 } else { 64 };
            return self.block.constant(value).map_or(of_address, |bits| 128 - bits.leading_zeros());
        };
        let of = |operand: usize| if depth == 0 { 128 } else { self.width_within(op.operands[operand], depth - 1) };
        let bits = op.ty.bits();
        match op.opcode {
            Compare | Condition | MulOverflows | VectorTest | CarryOut => 1,
            And => bits.min(of(0)).min(of(1)),
            Or | Xor => bits.min(of(0).max(of(1))),
            Select => bits.min(of(1).max(of(2))),
            ShiftRight => bits.saturating_sub(self.constant(op.operands[1]).map_or(0, |n| op.ty.shift_count(n))),
            Add | Sub | Mul | AndNot | ShiftLeft | ShiftRightSigned | RotateLeft | RotateRight | ZeroExtend
            | SignExtend | ReverseBytes | DivUnsigned | DivSigned | Load | LoadVector | VectorFromInt | KeepLow => bits,
            LeadingZeros | TrailingZeros | CountOnes => 7,
            AddressOf if op.address().wrap32 => 32,
            SignMask => op.ty.lanes(),
            ExtractLane => op.ty.lane_bits(),
            VectorAnd => of(0).min(of(1)),
            VectorOr | VectorXor => of(0).max(of(1)),
            UnzipEven | UnzipOdd | NarrowSigned | NarrowSignedToUnsigned | NarrowUnsigned if of(1) == 0 => 64,
            ShuffleBytes => self.block.constant(op.operands[1]).map_or(128, |indices| {
                128 - 8 * indices.to_be_bytes().iter().take_while(|&&index| index >= 0x80).count() as u32
            }),
            VectorSelect => of(1).max(of(2)),
            FloatAdd | FloatSub | FloatMul | FloatDiv | FloatMin | FloatMax => bits.max(of(0)),
            FloatSqrt | FloatRound | FloatConvert | IntToFloat => bits.max(of(1)),
            FloatMulAdd => bits.max(of(2)),
            _ if op.opcode.row().result == Some(Class::Int) => 64,
            _ => 128,
        }
    }
}
