//! Integer arithmetic. Types narrower than 32 bits are computed in 32 and then zero-extended.

use super::Emitter;
use super::encode::{Alu, Memory, RAX, RCX, RDX, Reg, Rm, Shift, Source, UNUSED, extension, vex};
use super::flags::Made;
use super::plan::role;
use crate::bytecode::Type::{I8, I32, I64};
use crate::bytecode::{Class, Condition, Op, Opcode, Type, Value};

/// The type of the instructions that compute `ty`.
pub(super) fn word_type(ty: Type) -> Type {
    if ty == I64 { I64 } else { I32 }
}

/// Whether an op can be left for a rare exit to emit: it is pure, has only integer operands and has no slow path.
pub(super) fn is_cheap(opcode: Opcode) -> bool {
    use Opcode::*;
    matches!(opcode, Add | Sub | Mul | And | Or | Xor | ShiftLeft | ShiftRight | ShiftRightSigned | ZeroExtend)
        || matches!(opcode, Select | Compare | Condition | FlagsAdd | FlagsSub | FlagsLogic | MulOverflows)
        || matches!(opcode, FlagsAddCarry | FlagsSubBorrow | FlagsWithCarry | FlagsWithOverflow | FlagsWithZero)
}

pub(super) fn alu_of(opcode: Opcode) -> Alu {
    match opcode {
        Opcode::Add => Alu::Add,
        Opcode::Sub => Alu::Sub,
        Opcode::And => Alu::And,
        Opcode::Or => Alu::Or,
        _ => Alu::Xor,
    }
}

fn byte_swap(code: &mut super::encode::Code, ty: Type, register: Reg) {
    code.bytes(&[0x40 | u8::from(ty == I64) << 3 | register.0 >> 3, 0x0f, 0xc8 | register.0 & 7]);
}

impl Emitter<'_> {
    /// Emits `op` if it is an integer op with inline code.
    pub fn integer(&mut self, op: &Op) -> bool {
        use Opcode::*;
        let (ty, [a, b, _], is_word) = (op.ty, op.operands, op.ty.bits() >= 32);
        match op.opcode {
            Add | Sub if let Some(carry) = self.deferred_carry(b) => self.add_carry(ty, a, carry, op.opcode == Sub),
            Add => self.add(ty, a, b),
            Sub if a == Value::ZERO => {
                self.in_place(ty, b, |code, result| code.op(word_type(ty), 0xf7, extension(3), result))
            }
            Sub => self.arithmetic(Alu::Sub, ty, a, b),
            And | Or | Xor => self.logic(alu_of(op.opcode), ty, a, b),
            AndNot => self.three_operands(vex(0, 0x0f38f2), ty, b, a),
            GatherBits => self.three_operands(vex(0xf3, 0x0f38f5), ty, a, b),
            ScatterBits => self.three_operands(vex(0xf2, 0x0f38f5), ty, a, b),
            Mul => self.multiply(ty, a, b),
            MulHighUnsigned | MulHighSigned => self.multiply_high(ty, op.opcode == MulHighSigned, a, b),
            MulOverflows if ty != I8 => {
                let (b, product) = (self.rm(b), self.scratch(Class::Int));
                self.fetch(product, a);
                self.code.op(ty, 0x0faf, product, b);
                self.set_if(crate::bytecode::Condition::Overflow);
            }
            DivUnsigned | DivSigned => self.divide(ty, op.opcode == DivSigned, a, b),
            DivWideUnsigned | DivWideSigned => self.divide_wide(ty, op.opcode == DivWideSigned, op.operands),
            ShiftLeft => self.shift(Shift::Shl, ty, a, b),
            ShiftRight => self.shift(Shift::Shr, ty, a, b),
            ShiftRightSigned => self.shift(Shift::Sar, ty, a, b),
            RotateLeft => self.rotate(Shift::Rol, ty, a, b),
            RotateRight => self.rotate(Shift::Ror, ty, a, b),
            ZeroExtend => self.zero_extend(ty, a),
            SignExtend => {
                let (a, result) = (self.rm(a), self.target(Class::Int));
                self.code.sign_extend(Type::of_bytes(1 << op.modifier), word_type(ty), result, a);
                self.narrow(ty, result);
            }
            Deposit => self.deposit(ty, a, b, op.modifier.into()),
            LeadingZeros if is_word => self.count(0x0fbd, ty, a),
            TrailingZeros if is_word => self.count(0x0fbc, ty, a),
            CountOnes if is_word => self.count(0x0fb8, ty, a),
            ReverseBits => self.reverse_bits(ty, a),
            CarryOut => {
                let sum = self.writable(a);
                self.with_carry(op, sum, op.modifier != 0);
                self.set_if(crate::bytecode::Condition::Below);
            }
            ReverseBytes => self.in_place(ty, a, |code, result| {
                byte_swap(code, ty, result);
                if !is_word {
                    code.shift(Shift::Shr, I32, result, 32 - ty.bits());
                }
            }),
            Select => self.select(ty, op.operands),
            Compare | Condition | VectorTest => {
                let condition = self.test(self.test_of_op(self.current));
                self.set_if(condition);
            }
            FlagsAdd | FlagsSub | FlagsLogic | FlagsAddCarry | FlagsSubBorrow | FlagsWithCarry | FlagsWithOverflow
            | FlagsWithZero => self.flags_word(op),
            Crc32 if op.modifier == crate::bytecode::Polynomial::Castagnoli as u8 => {
                let (data, sum) = (self.rm(b), self.scratch(Class::Int));
                self.fetch(sum, a);
                self.code.byte(0xf2);
                self.code.op(ty, 0x0f38f1, sum, data);
                self.define(sum);
            }
            Timestamp => {
                self.claim(&[RAX, RDX]);
                self.code.bytes(&[0x0f, 0x31]); // rdtsc
                self.code.shift(Shift::Shl, I64, RDX, 32);
                self.code.alu(Alu::Or, I64, RAX, RDX);
                self.define(RAX);
            }
            _ => return false,
        }
        true
    }

    /// Adds the second operand of `op` and bit 0 of its third to `sum`, or subtracts them, for the host's flags.
    pub fn with_carry(&mut self, op: &Op, sum: Reg, subtract: bool) {
        let (b, carry) = (self.source(op.ty, op.operands[1]), self.rm(op.operands[2]));
        self.code.test_bit(carry, 0);
        self.code.alu(if subtract { Alu::Sbb } else { Alu::Adc }, op.ty, sum, b);
    }

    /// The test behind `value`, if that was left for the current op to take from the host's carry.
    fn deferred_carry(&self, value: Value) -> Option<usize> {
        let is_test = |&index: &usize| matches!(self.block.ops[index].opcode, Opcode::Compare | Opcode::Condition);
        self.deferred(value).filter(is_test).filter(|&index| self.plans[index].roles != role::RARE)
    }

    /// Adds the result of the test at `carry` to `a`, or subtracts it.
    fn add_carry(&mut self, ty: Type, a: Value, carry: usize, subtracts: bool) {
        self.realize(a);
        if self.is_folded(a) {
            self.register(a);
            self.locked = 0;
        }
        let is_inverted = self.test_carry(self.test_of_op(carry)) == Condition::AboveOrEqual;
        let (a, result) = (self.source(ty, a), self.target(Class::Int));
        if a != result.into() {
            self.code.store(ty, result.into(), a);
        }
        // Adding the inverse of the carry is subtracting the carry from one more.
        let alu = if subtracts == is_inverted { Alu::Adc } else { Alu::Sbb };
        self.code.alu_with(alu, ty, result, -i32::from(is_inverted));
    }

    /// This is not an expansion, so that the optimizer can see when only the zeros of the result are counted.
    fn reverse_bits(&mut self, ty: Type, a: Value) {
        let (bits, low) = (self.writable(a), self.scratch(Class::Int));
        byte_swap(self.code, ty, bits);
        for (width, mask) in [(4, u64::MAX / 17), (2, u64::MAX / 5), (1, u64::MAX / 3)] {
            let mask = self.code.literal(mask.into());
            self.code.copy(low, bits);
            self.code.alu(Alu::And, ty, low, mask);
            self.code.alu(Alu::Xor, ty, bits, low);
            self.code.shift(Shift::Shr, ty, bits, width);
            self.code.shift(Shift::Shl, ty, low, width);
            self.code.alu(Alu::Or, ty, bits, low);
        }
        self.define(bits);
    }

    /// Clears the bits of a 32-bit result that a narrower `ty` lacks.
    pub fn narrow(&mut self, ty: Type, result: Reg) {
        if ty.bits() < 32 {
            self.code.zero_extend(ty, result, result);
        }
    }

    fn zero_extend(&mut self, ty: Type, a: Value) {
        let (a, result) = (self.rm(a), self.target(Class::Int));
        self.code.zero_extend(ty, result, a);
    }

    /// Copies `a` to the result's register, for `change` to work on.
    fn in_place(&mut self, ty: Type, a: Value, change: impl FnOnce(&mut super::encode::Code, Reg)) {
        let (a, result) = (self.rm(a), self.target(Class::Int));
        if a != result.into() {
            self.code.zero_extend(word_type(ty), result, a);
        }
        change(self.code, result);
        self.narrow(ty, result);
    }

    fn three_operands(&mut self, instruction: super::encode::Vex, ty: Type, second: Value, third: Value) {
        let (second, third, result) = (self.register(second), self.rm(third), self.target(Class::Int));
        self.code.vex_flags(instruction.wide(ty == I64), result, second, third);
        self.narrow(ty, result);
    }

    fn count(&mut self, opcode: u32, ty: Type, a: Value) {
        let (a, result) = (self.rm(a), self.target(Class::Int));
        self.code.byte(0xf3);
        self.code.op(ty, opcode, result, a);
    }

    /// Puts one operand in the result's register, and returns that and the other operand.
    fn two_operands(&mut self, ty: Type, mut a: Value, mut b: Value, commutes: bool) -> (Reg, Source) {
        if commutes && (a.is_constant() || self.is_folded(a)) {
            (a, b) = (b, a);
        } else if self.is_folded(a) {
            self.register(a);
        }
        let (is_load, second) = (self.is_folded(b), self.source(ty, b));
        if let Some(result) = self.target_in_place(a) {
            return (result, second);
        }
        // A home must not change before a load that may fault, nor any register before it is read.
        if !commutes && (is_load || self.is_at_target(b)) {
            let result = self.writable(a);
            return (self.define(result), second);
        }
        let first = self.source(ty, a);
        let result = match second {
            Source::Rm(Rm::Reg(_)) if !commutes && !self.is_at_target(a) => self.separate_target(Class::Int),
            _ => self.target(Class::Int),
        };
        let (first, second) = match first {
            _ if first == result.into() => return (result, second),
            _ if is_load || second == result.into() => (second, first),
            _ => (first, second),
        };
        if first != result.into() {
            self.code.store(word_type(ty), result.into(), first);
        }
        (result, second)
    }

    fn arithmetic(&mut self, alu: Alu, ty: Type, a: Value, b: Value) {
        if ty == I64
            && !self.is_folded(b)
            && a != b
            && let Some(slot) = self.slot_in_place(a)
        {
            let b = self.direct(ty, b);
            return self.code.alu(alu, ty, slot, b);
        }
        let (result, b) = self.two_operands(ty, a, b, alu != Alu::Sub);
        self.code.alu(alu, word_type(ty), result, b);
        self.finish_arithmetic(alu, ty, result);
    }

    fn finish_arithmetic(&mut self, alu: Alu, ty: Type, result: Reg) {
        let value = Value::of_op(self.current);
        self.narrow(ty, result);
        self.code.flags = (ty.bits() >= 32).then_some(match alu {
            Alu::Add | Alu::Sub => Made::Result { value, ty, adds: alu == Alu::Add },
            _ => Made::Comparison(ty, value, Value::ZERO),
        });
    }

    fn add(&mut self, ty: Type, a: Value, b: Value) {
        let plan = self.plans[self.current];
        let scaled = |value| {
            self.deferred(value).map(|index| &self.block.ops[index]).filter(|op| op.opcode == Opcode::ShiftLeft)
        };
        let scaled = scaled(b).map(|op| (a, op)).or(scaled(a).map(|op| (b, op)));
        let constant = self.immediate(ty, b);
        if let Some(negated) = constant.and_then(i32::checked_neg).filter(|_| plan.is_variant) {
            let (a, result) = (self.rm(a), self.target(Class::Int));
            self.code.copy(result, a);
            self.code.alu_with(Alu::Sub, word_type(ty), result, negated);
            return self.finish_arithmetic(Alu::Sub, ty, result);
        }
        let has_registers = self.register_of(a).is_some() && (constant.is_some() || self.register_of(b).is_some());
        let is_in_place = [a, b].into_iter().any(|value| self.is_at_target(value));
        let (base, index, shift) = match scaled {
            Some((base, op)) => {
                (base, Some(op.operands[0]), self.block.int_constant(op.operands[1]).unwrap_or(0) as u8)
            }
            None if has_registers && !is_in_place && plan.roles & role::TESTED == 0 => {
                (a, constant.is_none().then_some(b), 0)
            }
            None => return self.arithmetic(Alu::Add, ty, a, b),
        };
        let displacement = self.immediate(ty, base).or(constant.filter(|_| index.is_none()));
        let base = self.immediate(ty, base).is_none().then(|| self.register(base));
        let index = index.map(|index| self.register(index));
        let sum = Memory { base, index, shift, displacement: displacement.unwrap_or(0), ..Memory::ZERO };
        let result = self.target(Class::Int);
        self.code.lea(word_type(ty), result, Rm::Memory(sum));
        self.narrow(ty, result);
    }

    fn logic(&mut self, alu: Alu, ty: Type, a: Value, b: Value) {
        let is_tested = self.plans[self.current].roles & role::TESTED != 0;
        let constant = self.block.int_constant(b).map(|bits| bits & ty.mask());
        match (alu, constant) {
            (Alu::And, Some(mask @ (0xff | 0xffff | 0xffff_ffff))) if !self.is_folded(a) => {
                self.zero_extend(Type::of_bytes(mask.count_ones() as usize / 8), a);
            }
            (Alu::And, Some(0..0x1_0000_0000)) if ty == I64 && !is_tested && !self.is_folded(a) => {
                self.arithmetic(alu, I32, a, b);
            }
            (Alu::Xor, Some(mask)) if mask == ty.mask() && !is_tested => {
                let wide = word_type(ty);
                self.in_place(ty, a, |code, result| code.plain(wide, 0xf7, extension(2), result)); // not
            }
            _ => self.arithmetic(alu, ty, a, b),
        }
    }

    fn multiply(&mut self, ty: Type, a: Value, b: Value) {
        let wide = word_type(ty);
        let result = match self.immediate(ty, b) {
            Some(factor @ (3 | 5 | 9)) => {
                let (a, result) = (self.register(a), self.target(Class::Int));
                self.code.lea(wide, result, Rm::indexed(Some(a), a, (factor - 1).ilog2() as u8));
                result
            }
            Some(factor) => {
                let (a, result) = (self.rm(a), self.target(Class::Int));
                self.code.op(wide, 0x69, result, a);
                self.code.immediate(I32, factor);
                result
            }
            None => match self.two_operands(ty, a, b, true) {
                (result, Source::Rm(b)) => {
                    self.code.op(wide, 0x0faf, result, b);
                    result
                }
                (result, Source::Immediate(factor)) => {
                    self.code.op(wide, 0x69, result, result);
                    self.code.immediate(I32, factor);
                    result
                }
            },
        };
        self.narrow(ty, result);
    }

    /// A temporary with `value` extended from `ty` to 64 bits.
    fn extended(&mut self, ty: Type, is_signed: bool, value: Value) -> Reg {
        let locked = self.locked;
        let (value, wide) = (self.rm(value), self.scratch(Class::Int));
        if is_signed {
            self.code.sign_extend(ty, I64, wide, value)
        } else {
            self.code.zero_extend(ty, wide, value)
        }
        self.locked = locked | wide.bit();
        wide
    }

    fn multiply_high(&mut self, ty: Type, is_signed: bool, a: Value, b: Value) {
        if ty != I64 {
            let (a, b) = (self.extended(ty, is_signed, a), self.extended(ty, is_signed, b));
            self.code.op(I64, 0x0faf, a, b);
            self.code.shift(Shift::Shr, I64, a, ty.bits());
            self.narrow(ty, a);
            self.define(a);
        } else if is_signed {
            self.claim(&[RAX, RDX]);
            self.fetch(RAX, b);
            let a = self.rm(a);
            self.code.op(I64, 0xf7, extension(5), a);
            self.define(RDX);
        } else {
            self.claim(&[RDX]);
            self.fetch(RDX, b);
            let (a, result) = (self.rm(a), self.target(Class::Int));
            self.code.vex(vex(0xf2, 0x0f38f6).wide(true), result, result, a); // mulx
        }
    }

    fn divide(&mut self, ty: Type, is_signed: bool, a: Value, b: Value) {
        self.claim(&[RAX, RDX]);
        self.fetch(RAX, a);
        let (divisor, special, done) = (self.register(b), self.code.label(), self.code.label());
        // The host would trap on zero, and on the one quotient that overflows. Multiplying gives both results.
        if is_signed {
            self.code.lea(ty, RDX, Rm::based(divisor, 1));
            self.code.alu_with(Alu::Cmp, ty, RDX, 1);
            self.code.jump_if(Condition::BelowOrEqual, special);
            self.code.bytes(if ty == I64 { &[0x48, 0x99] } else { &[0x99] }); // cqo or cdq
        } else {
            self.code.test(ty, divisor, divisor.into());
            self.code.jump_if(Condition::Equal, special);
            self.code.constant(RDX, 0);
        }
        self.code.op(ty, 0xf7, extension(6 + u8::from(is_signed)), divisor);
        self.code.bind(done);
        self.out_of_line(special, |this| {
            this.code.op(ty, 0x0faf, RAX, divisor);
            this.code.jump(done);
        });
        self.define(RAX);
    }

    fn divide_wide(&mut self, ty: Type, is_signed: bool, [high, low, divisor]: [Value; 3]) {
        self.claim(&[RAX, RDX]);
        self.fetch(RAX, low);
        self.fetch(RDX, high);
        if ty == I8 {
            self.code.bytes(&[0x88, 0xd4]); // mov ah, dl
        }
        let divisor = self.rm(divisor);
        self.code.op(ty, 0xf7, extension(6 + u8::from(is_signed)), divisor);
        self.narrow(ty, RAX);
        self.define(RAX);
    }

    fn shift(&mut self, shift: Shift, ty: Type, a: Value, count: Value) {
        let wide = word_type(ty);
        let extends = ty.bits() < 32 && shift != Shift::Shl;
        if let Some(count) = self.block.int_constant(count).map(|count| count as u32 % wide.bits()) {
            let (a, result) = (self.rm(a), self.target(Class::Int));
            match a {
                Rm::Reg(a) if shift == Shift::Shl && count == 1 && a != result => {
                    self.code.lea(wide, result, Rm::indexed(Some(a), a, 0));
                    return self.narrow(ty, result);
                }
                _ if extends && shift == Shift::Sar => self.code.sign_extend(ty, I32, result, a),
                _ if extends => self.code.zero_extend(ty, result, a),
                _ if a != result.into() || count == 0 => self.code.zero_extend(wide, result, a),
                _ => {}
            }
            if count != 0 {
                self.code.shift(shift, wide, result, count);
            }
            if shift != Shift::Shr {
                self.narrow(ty, result);
            }
            return;
        }
        let a = if extends { self.extended(ty, shift == Shift::Sar, a).into() } else { self.rm(a) };
        let (count, result) = (self.register(count), self.target(Class::Int));
        let prefix = match shift {
            Shift::Shl => 0x66,
            Shift::Shr => 0xf2,
            _ => 0xf3,
        };
        self.code.vex(vex(prefix, 0x0f38f7).wide(ty == I64), result, count, a);
        self.narrow(ty, result);
    }

    fn rotate(&mut self, direction: Shift, ty: Type, a: Value, count: Value) {
        match self.block.int_constant(count).map(|count| count as u32 % ty.bits()) {
            Some(count) if ty.bits() >= 32 => {
                let right = if direction == Shift::Ror { count } else { (ty.bits() - count) % ty.bits() };
                let (a, result) = (self.rm(a), self.target(Class::Int));
                self.code.vex_with(vex(0xf2, 0x0f3af0).wide(ty == I64), result, UNUSED, a, right as u8); // rorx
            }
            Some(count) => self.in_place(ty, a, |code, result| code.shift(direction, ty, result, count)),
            None => {
                self.claim(&[RCX]);
                self.fetch(RCX, count);
                let result = self.extended(ty, false, a);
                self.code.op(ty, 0xd3, extension(direction as u8), result);
                self.define(result);
            }
        }
    }

    fn deposit(&mut self, ty: Type, into: Value, field: Value, position: u32) {
        if ty == I64 {
            return self.zero_extend(ty, field);
        }
        let field =
            if ty == I32 || into == field { self.extended(ty, false, field).into() } else { self.source(ty, field) };
        let result = self.target_in_place(into).unwrap_or_else(|| {
            let copy = self.writable(into);
            self.define(copy)
        });
        let rotate = |this: &mut Self, direction| {
            if position != 0 {
                this.code.shift(direction, I64, result, position);
            }
        };
        rotate(self, Shift::Ror);
        if ty == I32 {
            self.code.shift(Shift::Shr, I64, result, 32);
            self.code.shift(Shift::Shl, I64, result, 32);
            self.code.alu(Alu::Or, I64, result, field);
        } else {
            self.code.store(ty, result.into(), field);
        }
        rotate(self, Shift::Rol);
    }
}
