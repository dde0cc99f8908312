//! Conditions. A branch, select or set looks through its operand to the comparison behind it, and tests the host's
//! flags directly.

use super::Emitter;
use super::encode::{Alu, Shift, Source, UNUSED, vex};
use super::flags::{Made, Recipe};
use crate::bytecode::{Class, Condition, Opcode, Type, Value};
use crate::cpu::flag;

/// How many instructions back a test for zero looks for the subtraction whose result would tell.
const RESULT_DISTANCE: usize = 6;

/// Something that makes the host's flags, and the guest's condition on it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Test {
    Flags(Recipe, Condition),
    /// The `flags_float` op at this index.
    Float(usize, Condition),
    /// The `vector_test` op at this index.
    Disjoint(usize, Condition),
    Word(Value, Condition),
}

/// Whether `condition` reads only flags that follow from a sum's result.
pub(super) fn depends_on_result(condition: Condition) -> bool {
    condition.flags() & (flag::CARRY | flag::OVERFLOW) == 0
}

impl Test {
    fn inverse(mut self) -> Self {
        let (Self::Flags(_, condition)
        | Self::Float(_, condition)
        | Self::Disjoint(_, condition)
        | Self::Word(_, condition)) = &mut self;
        *condition = condition.inverse();
        self
    }

    fn of_recipe(recipe: Recipe, condition: Condition) -> Self {
        match recipe.result {
            Some(result) if depends_on_result(condition) => {
                Self::Flags(Recipe::comparison(recipe.ty, result, Value::ZERO), condition)
            }
            _ => Self::Flags(recipe, condition),
        }
    }
}

impl Emitter<'_> {
    fn is_boolean(&self, value: Value) -> bool {
        let opcode = self.block.definition(value).map(|op| op.opcode);
        matches!(opcode, Some(Opcode::Compare | Opcode::Condition | Opcode::VectorTest))
    }

    /// The test of whether `value` is not zero.
    pub fn test_of_value(&self, value: Value) -> Test {
        match value.op_index().filter(|_| self.is_boolean(value)) {
            Some(index) => self.test_of_op(index),
            None => Test::Flags(Recipe::comparison(Type::I64, value, Value::ZERO), Condition::NotEqual),
        }
    }

    /// The test that a `compare`, `exit_if_compare`, `condition` or `vector_test` makes.
    pub fn test_of_op(&self, index: usize) -> Test {
        let op = &self.block.ops[index];
        let (condition, [a, b, _]) = (op.condition(), op.operands);
        match op.opcode {
            Opcode::VectorTest => Test::Disjoint(index, Condition::NotEqual),
            Opcode::Condition => match (self.recipe(a), a.op_index()) {
                (Some(recipe), _) => Test::of_recipe(recipe, condition),
                (_, Some(word)) if self.replays_floats && self.is_inline_comparison(&self.block.ops[word]) => {
                    Test::Float(word, condition)
                }
                _ => Test::Word(a, condition),
            },
            _ if b == Value::ZERO && condition == Condition::NotEqual && self.is_boolean(a) => self.test_of_value(a),
            _ if b == Value::ZERO && condition == Condition::Equal && self.is_boolean(a) => {
                self.test_of_value(a).inverse()
            }
            _ => {
                let recipe = Recipe::comparison(op.ty, a, b);
                let distance = if depends_on_result(condition) { RESULT_DISTANCE } else { 1 };
                Test::of_recipe(Recipe { result: self.find_result(&recipe, index, distance), ..recipe }, condition)
            }
        }
    }

    /// Makes the host's flags for `test`, and returns the host's condition. It unlocks every register.
    pub fn test(&mut self, test: Test) -> Condition {
        let condition = match test {
            Test::Flags(recipe, condition) => {
                if recipe.adds || recipe.b != Value::ZERO {
                    self.realize(recipe.first());
                    self.realize(recipe.b);
                }
                self.make_flags(recipe, Some(condition));
                if recipe.inverts_carry && condition.flags() & flag::CARRY != 0 {
                    self.code.bytes(&[0xf5]); // cmc
                }
                condition
            }
            Test::Float(index, condition) => self.test_floats(index, condition),
            Test::Disjoint(index, condition) => {
                let [a, b, _] = self.block.ops[index].operands;
                let (a, b) = (self.register(a), self.rm(b));
                self.code.vex_flags(vex(0x66, 0x0f3817), a, UNUSED, b); // vptest
                condition
            }
            Test::Word(word, condition) => self.test_word(word, condition),
        };
        self.code.flags.get_or_insert(Made::Other);
        self.locked = 0;
        condition
    }

    /// As [`Self::test`] for a condition on the carry alone, and leaves that in the host's carry.
    pub fn test_carry(&mut self, test: Test) -> Condition {
        let Test::Word(word, condition) = test else { return self.test(test) };
        self.realize(word);
        let word = self.rm(word);
        self.code.test_bit(word, flag::CARRY.ilog2());
        (self.code.flags, self.locked) = (Some(Made::Other), 0);
        condition
    }

    fn test_word(&mut self, word: Value, condition: Condition) -> Condition {
        self.realize(word);
        let (mut word, mut mask) = (self.rm(word), condition.flags());
        if mask & flag::NEGATIVE != 0 && mask & flag::OVERFLOW != 0 {
            // Shifting OVERFLOW up to NEGATIVE clears every bit in between.
            let differs = self.scratch(Class::Int);
            self.code.copy(differs, word);
            self.code.shift(Shift::Shl, Type::I32, differs, flag::NEGATIVE.ilog2());
            self.code.alu(Alu::Xor, Type::I32, differs, word);
            (word, mask) = (differs.into(), mask & !flag::OVERFLOW);
        }
        self.code.test(Type::I32, word, Source::Immediate(mask as i32));
        if condition as u8 & 1 == 0 { Condition::NotEqual } else { Condition::Equal }
    }

    /// Gives the current op the result 1 if the host's `condition` holds, and else 0.
    pub fn set_if(&mut self, condition: Condition) {
        let result = self.target(Class::Int);
        self.code.set(condition, result);
        self.code.zero_extend(Type::I8, result, result);
    }

    pub fn select(&mut self, ty: Type, [condition, a, b]: [Value; 3]) {
        self.realize(a);
        self.realize(b);
        let mut condition = self.test(self.test_of_value(condition));
        let (mut a, mut b) = (a, b);
        if a.is_constant() {
            (a, b, condition) = (b, a, condition.inverse());
        }
        let (mut chosen, other) = (self.rm(a), (!b.is_constant()).then(|| self.rm(b)));
        let result = if other.is_some() { self.target(Class::Int) } else { self.separate_target(Class::Int) };
        match other {
            Some(other) if chosen == result.into() => (chosen, condition) = (other, condition.inverse()),
            Some(other) => self.code.copy(result, other),
            None => self.fetch(result, b),
        }
        self.code.cmov(condition, super::integer::word_type(ty), result, chosen);
        self.narrow(ty, result);
    }

    pub fn vector_select(&mut self, [condition, a, b]: [Value; 3]) {
        let condition = self.test(self.test_of_value(condition));
        let (bits, mask) = (self.scratch(Class::Int), self.scratch(Class::Vector));
        let ones = self.code.literal(u128::MAX);
        self.code.constant(bits, 0);
        self.code.cmov(condition, Type::I32, bits, ones);
        self.code.vex(super::encode::VMOVD_IN, mask, UNUSED, bits);
        self.code.vex(vex(0x66, 0x0f3858), mask, UNUSED, mask); // vpbroadcastd
        let (b, a) = (self.register(b), self.rm(a));
        let result = self.target(Class::Vector);
        self.code.vex_with(vex(0x66, 0x0f3a4a), result, b, a, mask.number() << 4); // vblendvps
    }
}
