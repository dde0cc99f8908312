//! The guest's flags. They are rarely read once the branch that wanted them has been taken, so code that must keep
//! them stores a description of the sum that made them, which is cheaper than `lahf` and leaves the host's alone.

use super::Emitter;
use super::encode::{Alu, Code, RAX, RCX, RDX, Reg, Rm, Shift, Source, extension};
use super::state::{FLAGS_MEMORY, field};
use crate::HostAddress;
use crate::bytecode::{Carry, Class, Condition, Op, Opcode, Type, Value};
use crate::cpu::flag;

/// What the host's flags hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Made {
    /// The flags of `a - b`, except perhaps the half carry.
    Comparison(Type, Value, Value),
    /// The flags of the addition or subtraction that made this value.
    Result { value: Value, ty: Type, adds: bool },
    /// Those of this float comparison, with its operands swapped or not.
    Float(usize, bool),
    /// Something that the current op is about to test.
    Other,
}

/// The flags of `a + b` or `a - b`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Recipe {
    pub ty: Type,
    pub adds: bool,
    pub inverts_carry: bool,
    pub a: Value,
    pub b: Value,
    /// The sum itself, if the block has it. It then stands in for `a`, whose register it has usually taken.
    pub result: Option<Value>,
}

/// The layout of a description, which takes the place of a word in the low half of the flags register.
mod description {
    /// The low sixteen bits are the second operand, if that is a small constant. The five above say which sum it is.
    pub const FORM_SHIFT: u32 = 16;
    pub const ADDS: u32 = 4;
    pub const FROM_RESULT: u32 = 8;
    pub const INVERTS_CARRY: u32 = 16;
    pub const FORMS: u32 = 32;
    /// The second operand is in memory, as the first always is.
    pub const TWO_OPERANDS: u32 = 1 << 24;
    /// No word has this bit.
    pub const TAG: u32 = 1 << 31;
}

const CMC: u8 = 0xf5;

impl Recipe {
    pub fn comparison(ty: Type, a: Value, b: Value) -> Self {
        Self { ty, adds: false, inverts_carry: false, a, b, result: None }
    }

    pub fn first(&self) -> Value {
        self.result.unwrap_or(self.a)
    }

    /// The description, with `small` as its second operand if there is one.
    pub fn describe(&self, small: Option<i16>) -> u32 {
        use description::*;
        let bit = |holds: bool, bit: u32| u32::from(holds) * bit;
        let form =
            bit(self.adds, ADDS) | bit(self.result.is_some(), FROM_RESULT) | bit(self.inverts_carry, INVERTS_CARRY);
        TAG | (form | self.ty as u32) << FORM_SHIFT | small.map_or(TWO_OPERANDS, |small| u32::from(small as u16))
    }
}

/// Turns the host's flags into a word in `ax`.
pub(super) fn capture(code: &mut Code) {
    code.byte(0x9f); // lahf
    code.set(Condition::Overflow, RAX);
}

/// Makes the host's flags those of a sum, given its first operand or its result in `register`.
fn replay(code: &mut Code, ty: Type, adds: bool, from_result: bool, register: Reg, b: Source) {
    if from_result {
        code.alu(if adds { Alu::Sub } else { Alu::Add }, ty, register, b);
    }
    code.alu(if adds { Alu::Add } else { Alu::Cmp }, ty, register, b);
}

/// Emits the routine that replaces a description with its word, and leaves that in `eax` too.
pub(super) fn resolver(code: &mut Code) -> HostAddress {
    use description::*;
    const ENTRY_BYTES: u32 = 16;
    let (start, done, table) = (code.out.here(), code.label(), code.label());
    code.bytes(&[0x51, 0x52]); // push rcx; push rdx
    code.zero_extend(Type::I32, RDX, FLAGS_MEMORY);
    code.sign_extend(Type::I16, Type::I64, RCX, RDX);
    code.test(Type::I32, RDX, Source::Immediate(TWO_OPERANDS as i32));
    code.cmov(Condition::NotEqual, Type::I64, RCX, field!(jit.flag_operands, 8));
    code.shift(Shift::Shr, Type::I32, RDX, FORM_SHIFT - ENTRY_BYTES.ilog2());
    code.alu_with(Alu::And, Type::I32, RDX, ((FORMS - 1) * ENTRY_BYTES) as i32);
    code.lea(Type::I64, RAX, Rm::At(table.into()));
    code.alu(Alu::Add, Type::I64, RDX, RAX);
    code.copy(RAX, field!(jit.flag_operands));
    code.plain(Type::I32, 0xff, extension(4), RDX);
    code.bind(done);
    capture(code);
    code.zero_extend(Type::I16, RAX, RAX);
    code.store(Type::I32, FLAGS_MEMORY, RAX.into());
    code.bytes(&[0x5a, 0x59, 0xc3]); // pop rdx; pop rcx; ret
    code.out.align(ENTRY_BYTES.into());
    code.bind(table);
    for form in 0..FORMS {
        replay(code, Type::ALL[form as usize & 3], form & ADDS != 0, form & FROM_RESULT != 0, RAX, RCX.into());
        if form & INVERTS_CARRY != 0 {
            code.byte(CMC);
        }
        code.jump(done);
        code.out.align(ENTRY_BYTES.into());
    }
    start
}

/// Loads the flags word into `eax`.
pub(super) fn load_word(code: &mut Code, resolver: HostAddress) {
    code.zero_extend(Type::I32, RAX, FLAGS_MEMORY);
    code.bytes(&[0x85, 0xc0, 0x79, 5]); // test eax, eax; jns over the call
    code.branch(crate::host::x64::Branch::Call, resolver);
}

impl Emitter<'_> {
    /// How to make `word`, if it is the flags of a plain sum.
    pub fn recipe(&self, word: Value) -> Option<Recipe> {
        let (index, op) = word.op_index().zip(self.block.definition(word))?;
        let inverts_carry = op.modifier == Carry::Inverted as u8;
        let recipe = Recipe { inverts_carry, ..Recipe::comparison(op.ty, op.operands[0], op.operands[1]) };
        match op.opcode {
            Opcode::FlagsLogic => Some(recipe),
            Opcode::FlagsSub | Opcode::FlagsAdd => {
                let recipe = Recipe { adds: op.opcode == Opcode::FlagsAdd, ..recipe };
                Some(Recipe { result: self.find_result(&recipe, index, 0), ..recipe })
            }
            _ => None,
        }
    }

    /// Finds the op that computes the sum of `recipe`, within `instructions` before the one of the op at `index`.
    pub fn find_result(&self, recipe: &Recipe, index: usize, instructions: usize) -> Option<Value> {
        let Recipe { ty, adds, a, b, .. } = *recipe;
        if !self.is_thorough || a.is_constant() || b == Value::ZERO {
            return None;
        }
        let (ops, constant) = (&self.block.ops, |value| self.block.int_constant(value));
        let cancels = |other| constant(b).zip(constant(other)).is_some_and(|(b, c)| b.wrapping_add(c) & ty.mask() == 0);
        let is_sum = |op: &Op| match op.opcode {
            _ if op.ty != ty || op.operands[0] != a => false,
            Opcode::Add if !adds => cancels(op.operands[1]),
            Opcode::Add => op.operands[1] == b,
            Opcode::Sub => !adds && op.operands[1] == b,
            _ => false,
        };
        let mut markers = 0;
        let mut earlier = (0..index).rev().take_while(|&at| {
            markers += usize::from(ops[at].opcode == Opcode::Instruction);
            markers <= instructions
        });
        earlier.find(|&at| is_sum(&ops[at])).map(Value::of_op)
    }

    /// Makes the host's flags those of `recipe`, or with `condition`, at least the ones which that reads.
    pub fn make_flags(&mut self, recipe: Recipe, condition: Option<Condition>) {
        let Recipe { ty, adds, a, b, result, .. } = recipe;
        let tests_zero = !adds && b == Value::ZERO && condition.is_some();
        let reads_only_result = condition.is_some_and(super::condition::depends_on_result);
        let made = match result {
            Some(value) => Made::Result { value, ty, adds },
            None if adds || b == Value::ZERO && !tests_zero => Made::Other,
            None => Made::Comparison(ty, a, b),
        };
        let is_made = match self.code.flags {
            Some(Made::Result { value, ty: sum, .. }) if tests_zero => value == a && sum == ty && reads_only_result,
            known => known == Some(made) && made != Made::Other,
        };
        if is_made {
            return;
        }
        let masked = self.deferred(a).map(|index| &self.block.ops[index]).filter(|op| op.opcode == Opcode::And);
        if let Some(and) = masked.filter(|and| tests_zero && and.ty == ty) {
            let [x, y, _] = and.operands;
            self.realize(x);
            self.realize(y);
            let (x, y) = self.pair(ty, x, y);
            self.code.test(ty, x, y);
        } else if adds || result.is_some() {
            let b = self.source(ty, b);
            // A word is made in `rax`, which is claimed already.
            let copy = if condition.is_none() { RAX } else { self.scratch(Class::Int) };
            self.fetch(copy, recipe.first());
            replay(self.code, ty, adds, result.is_some(), copy, b);
        } else {
            if condition.is_some() {
                self.realize(a);
            }
            match self.pair(ty, a, b) {
                (Rm::Reg(a), _) if tests_zero => self.code.test(ty, a, a.into()),
                (a, b) => self.code.alu(Alu::Cmp, ty, a, b),
            }
        }
        self.code.flags = Some(made);
    }

    /// Two values as the operands of an instruction that changes neither.
    fn pair(&mut self, ty: Type, a: Value, b: Value) -> (Rm, Source) {
        if a.is_constant() || self.is_folded(b) {
            let a = self.register(a);
            (a.into(), self.source(ty, b))
        } else if self.register_of(a).is_some() {
            (self.rm(a), self.source(ty, b))
        } else {
            let b = self.direct(ty, b);
            (self.rm(a), b)
        }
    }

    fn word_of(&mut self, recipe: Recipe) {
        self.realize(recipe.first());
        self.realize(recipe.b);
        self.claim(&[RAX]);
        self.make_flags(recipe, None);
        self.capture_word(recipe.inverts_carry);
    }

    fn capture_word(&mut self, inverts_carry: bool) {
        if inverts_carry {
            self.code.bytes(&[CMC]);
        }
        capture(self.code);
    }

    /// The second operand of `recipe`, if a description can hold it.
    pub fn small_operand(&self, recipe: &Recipe) -> Option<i16> {
        self.immediate(recipe.ty, recipe.b).and_then(|b| i16::try_from(b).ok())
    }

    /// Writes `word` to the flags register, as a description if it has one, unless it is known to be read soon.
    pub fn store_flags(&mut self, word: Value, is_read: bool) {
        let stored = match (self.recipe(word), self.block.int_constant(word)) {
            (_, Some(bits)) => Source::Immediate((bits & flag::ALL) as i32),
            (Some(recipe), _) if !is_read => {
                let small = self.small_operand(&recipe);
                let operands = [(recipe.first(), field!(jit.flag_operands)), (recipe.b, field!(jit.flag_operands, 8))];
                for (value, place) in operands.into_iter().take(if small.is_some() { 1 } else { 2 }) {
                    self.realize(value);
                    let value = self.direct(Type::I64, value);
                    self.code.store(Type::I64, place, value);
                    self.locked = 0;
                }
                Source::Immediate(recipe.describe(small) as i32)
            }
            (Some(recipe), _) => {
                self.word_of(recipe);
                self.code.zero_extend(Type::I16, RAX, RAX);
                RAX.into()
            }
            (None, _) => {
                self.realize(word);
                let (word, clean) = (self.rm(word), self.scratch(Class::Int));
                self.code.zero_extend(Type::I16, clean, word);
                clean.into()
            }
        };
        self.code.store(Type::I32, FLAGS_MEMORY, stored);
        self.locked = 0;
    }

    pub fn get_flags(&mut self) {
        self.claim(&[RAX]);
        load_word(self.code, self.routines.resolver);
        self.define(RAX);
    }

    /// Emits an op that makes a flags word from integers.
    pub fn flags_word(&mut self, op: &Op) {
        let [a, b, _] = op.operands;
        if let Some(recipe) = self.recipe(Value::of_op(self.current)) {
            self.word_of(recipe);
            self.define(RAX);
            return;
        }
        let replaced = match op.opcode {
            Opcode::FlagsWithCarry => flag::CARRY,
            Opcode::FlagsWithOverflow => flag::OVERFLOW,
            Opcode::FlagsWithZero => flag::ZERO,
            _ => {
                self.claim(&[RAX]);
                self.fetch(RAX, a);
                self.with_carry(op, RAX, op.opcode == Opcode::FlagsSubBorrow);
                self.capture_word(op.modifier == Carry::Inverted as u8);
                self.define(RAX);
                return;
            }
        };
        if a == Value::ZERO {
            let word = self.writable(b);
            self.code.alu_with(Alu::And, Type::I32, word, 1);
            if replaced > 1 {
                self.code.shift(Shift::Shl, Type::I32, word, replaced.ilog2());
            }
            self.define(word);
            return;
        }
        let word = self.writable(a);
        match self.block.int_constant(b) {
            Some(bit) if bit & 1 == 0 => self.code.alu_with(Alu::And, Type::I32, word, !replaced as i32),
            Some(_) => self.code.alu_with(Alu::Or, Type::I32, word, replaced as i32),
            None => {
                let bit = self.writable(b);
                if replaced > 1 {
                    self.code.shift(Shift::Shl, Type::I32, bit, replaced.ilog2());
                }
                self.code.alu(Alu::Xor, Type::I32, bit, word);
                self.code.alu_with(Alu::And, Type::I32, bit, replaced as i32);
                self.code.alu(Alu::Xor, Type::I32, word, bit);
            }
        }
        self.define(word);
    }

    /// Emits an x87 instruction that reads and writes the flags.
    pub fn with_host_flags(&mut self, word: Value, instruction: &[u8]) {
        self.claim(&[RAX]);
        self.fetch(RAX, word);
        self.code.bytes(&[0x24, 1, 0x04, 0x7f, 0x9e]); // and al, 1; add al, 127; sahf
        self.code.bytes(instruction);
        capture(self.code);
        self.define(RAX);
    }
}
