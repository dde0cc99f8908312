//! Seeded random blocks, and the plainest possible way to run one, for tests of passes and engines to compare with.

use super::meaning::evaluate;
use super::{Address, Block, Builder, Class, Condition, Conversion, Effects, FloatRules, Int, Kind, Op, Opcode};
use super::{Rounding, Type, Value};
use crate::cpu::{FLAGS, flag};
use crate::interp::Outcome;
use crate::{Cpu, GuestAddress, Trap};

/// The size of the memory that random blocks access.
pub(crate) const MEMORY: usize = 512;
/// The register that points into the middle of that memory. No block writes it.
const POINTER: usize = 6;
/// Blocks use the registers below this, few enough that they often collide.
const REGISTERS: usize = 6;

/// SplitMix64.
pub(crate) struct Random(pub u64);

impl Random {
    pub fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.next() % limit as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A number that is often near a boundary.
    pub fn number(&mut self) -> u64 {
        match self.below(5) {
            0 => self.next(),
            1 => self.next() >> self.below(64),
            2 => self.below(4) as u64,
            _ => (1_u64 << self.pick(&[0, 0, 7, 8, 15, 16, 31, 32, 63]))
                .wrapping_add(self.below(4) as u64)
                .wrapping_sub(2),
        }
    }

    pub fn vector(&mut self) -> u128 {
        u128::from(self.number()) << 64 | u128::from(self.number())
    }

    /// Registers for a block that accesses `memory`, which is filled too.
    pub fn state(&mut self, memory: &mut [u8; MEMORY]) -> Cpu {
        let mut cpu = Cpu::default();
        for register in 0..REGISTERS {
            (cpu.ints[register], cpu.vectors[register]) = (self.number(), self.vector());
        }
        cpu.ints[FLAGS] = self.next() & flag::ALL;
        cpu.ints[POINTER] = (memory.as_mut_ptr().expose_provenance() + MEMORY / 2) as u64;
        cpu.float_environment |= self.pick(&[0, super::environment::INEXACT]);
        memory.fill_with(|| self.next() as u8);
        cpu
    }

    /// A block at `start` whose direct exits lead to `targets`.
    pub fn block(&mut self, start: GuestAddress, targets: &[GuestAddress]) -> Block {
        let mut block = Block::default();
        let b = Builder::new(&mut block, start, self.pick(&[FloatRules::Sse, FloatRules::Arm]));
        for offset in 0..1 + self.below(12) as u64 {
            b.instruction(start + offset, 1);
            Instruction { random: self, b: &b, made: Vec::new() }.build(targets);
        }
        b.jump(self.pick(targets));
        block
    }
}

/// Makes the ops of one instruction.
struct Instruction<'a, 'b> {
    random: &'a mut Random,
    b: &'a Builder<'b>,
    made: Vec<(Class, Value)>,
}

impl Instruction<'_, '_> {
    fn operand(&mut self, class: Class) -> Value {
        let (b, register) = (self.b, self.random.below(REGISTERS));
        let made: Vec<_> = self.made.iter().filter(|made| made.0 == class).map(|made| made.1).collect();
        match (self.random.below(4), class) {
            (0 | 1, _) if !made.is_empty() => self.random.pick(&made),
            (2, Class::Int) => b.int(self.random.number()).0,
            (2, Class::Vector) => b.vector(self.random.vector() * self.random.below(2) as u128).0,
            (_, Class::Int) => b.get(register).0,
            (_, Class::Vector) => b.get_vector(register).0,
        }
    }

    fn int(&mut self) -> Int {
        Int(self.operand(Class::Int))
    }

    fn ty(&mut self) -> Type {
        self.random.pick(&Type::ALL[..4])
    }

    fn address(&mut self) -> Address {
        let (b, small) = (self.b, self.random.below(3) as i64 * 4 - 4);
        let (pointer, index) = (b.get(POINTER), b.and(Type::I64, self.int(), 7));
        match self.random.below(8) {
            0 => Address::at(pointer).indexed(index, self.random.below(4) as u8),
            1 => Address::at(b.add(Type::I64, pointer, b.shift_left(Type::I64, b.sub(Type::I64, index, 1), 2))),
            2 => Address::at(b.address_of(Address::at(pointer).indexed(index, 1).plus(small))),
            3 => Address::at(b.sub(Type::I64, pointer, small)),
            _ => Address::at(pointer),
        }
        .plus(small)
    }

    /// Appends a random op with this opcode.
    fn op(&mut self, opcode: Opcode) -> Value {
        let (row, mut op) = (opcode.row(), Op::new(opcode));
        op.operands = row.operands.map(|class| class.map_or(Value::ZERO, |class| self.operand(class)));
        let types: Vec<_> = row.types.iter().collect();
        loop {
            op.ty = if types.is_empty() { Type::I64 } else { self.random.pick(&types) };
            for (_, kind) in row.parameters {
                match kind {
                    Kind::Choice(names) => op.modifier = self.random.below(names.len()) as u8,
                    Kind::Small => op.modifier = self.random.number() as u8,
                    Kind::Address if opcode == Opcode::AddressOf => {
                        (op.modifier, op.immediate) = (self.random.below(8) as u8, self.random.number());
                    }
                    Kind::Address => self.address().store_in(&mut op),
                    Kind::Conversion => {
                        op.immediate =
                            Conversion::new(self.random.pick(Type::ALL), self.random.pick(Rounding::ALL)).to_bits();
                    }
                    _ => {}
                }
            }
            if op.verify_parameters().is_ok() {
                return self.b.push(op);
            }
        }
    }

    fn flags(&mut self) -> Int {
        use Opcode::*;
        let (b, ty, [x, y]) = (self.b, self.ty(), [self.int(), self.int()]);
        let old = if self.random.below(2) == 0 { b.get(FLAGS) } else { b.flags_sub(ty, x, y) };
        match self.random.below(9) {
            0 => b.flags_with_carry(b.flags_with_overflow(old, y), x),
            1 => b.flags_with_zero(old, self.condition()),
            2 => b.flags_with_carry(b.flags_sub(ty, x, y), b.condition(super::Condition::Below, b.get(FLAGS))),
            3 => b.select(Type::I64, self.condition(), old, self.random.next() & flag::ALL),
            4 => {
                self.made.push((Class::Int, b.add(ty, x, y).0));
                b.flags_add(ty, x, y, self.random.pick(super::Carry::ALL))
            }
            5 => {
                self.made.push((Class::Int, b.sub(ty, x, y).0));
                b.flags_sub(ty, x, y)
            }
            _ => {
                let opcode = self.random.pick(&[FlagsSub, FlagsSub, FlagsAdd, FlagsLogic, FlagsLogic, FlagsAddCarry]);
                Int(self.op(opcode))
            }
        }
    }

    fn condition(&mut self) -> Int {
        self.b.condition(self.random.pick(Condition::ALL), self.b.get(FLAGS))
    }

    fn build(&mut self, targets: &[GuestAddress]) {
        use Opcode::*;
        const COMMON: &[Opcode] = &[
            Add,
            Sub,
            Mul,
            And,
            Or,
            Xor,
            ShiftLeft,
            ShiftRight,
            ShiftRightSigned,
            ZeroExtend,
            SignExtend,
            Deposit,
            Select,
            Compare,
            DivUnsigned,
            DivSigned,
            AddressOf,
            Load,
            Load,
            Store,
            Store,
            LoadVector,
            StoreVector,
            KeepLow,
            VectorXor,
            VectorFromInt,
            ExtractLane,
            FloatAdd,
        ];
        let b = self.b;
        for _ in 0..self.random.below(4) {
            let opcode = match self.random.pick(Opcode::ALL) {
                rare if rare.has_meaning() && !rare.row().name.starts_with("flags") && self.random.below(4) == 0 => {
                    rare
                }
                _ => self.random.pick(COMMON),
            };
            let value = self.op(opcode);
            self.made.extend(opcode.row().result.map(|class| (class, value)));
        }
        match self.random.below(12) {
            0..4 => b.set(FLAGS, self.flags()),
            4..6 => b.exit_if(self.condition(), self.random.pick(targets)),
            6..8 => {
                let condition = self.condition();
                self.made.push((Class::Int, condition.0));
            }
            8 => {
                let (ty, low, divisor) = (self.ty(), self.int(), self.int());
                let quotient = match self.random.below(2) {
                    0 => b.div_wide_unsigned(ty, 0, low, divisor),
                    _ => b.div_wide_signed(ty, b.shift_right_signed(ty, low, ty.bits() - 1), low, divisor),
                };
                self.made.push((Class::Int, quotient.0));
            }
            9 => b.trap_if(b.compare(Type::I8, super::Condition::Equal, self.int(), 3), crate::Trap::Misaligned),
            _ => {}
        }
        for (class, value) in self.made.clone().into_iter().rev().take(self.random.below(3)) {
            let register = self.random.below(REGISTERS);
            let value = if self.random.below(4) == 0 { self.operand(class) } else { value };
            if class == Class::Int { b.set(register, Int(value)) } else { b.set_vector(register, super::Vector(value)) }
        }
    }
}

/// Runs a random block one op at a time.
pub(crate) fn run(block: &Block, cpu: &mut Cpu, memory: &mut [u8; MEMORY]) -> Outcome {
    let mut values = Vec::new();
    for op in &block.ops {
        let operands @ [a, b, c] =
            op.operands.map(|value| block.constant(value).unwrap_or_else(|| values[value.op_index().unwrap()]));
        let mode = op.address();
        let address = (a as u64).wrapping_add((b as u64) << mode.shift).wrapping_add(op.immediate);
        let start = (address as usize).wrapping_sub(memory.as_ptr().addr());
        let (register, size, mut bits) = (op.immediate as usize, op.ty.bytes() as usize, [0; 16]);
        let mut compute = |op: &Op| evaluate(op, operands, block.float_rules, &mut cpu.float_environment);
        let mut result = Ok(0);
        match op.opcode {
            Opcode::Nop => {}
            Opcode::Instruction => cpu.pc = GuestAddress(op.immediate),
            Opcode::Get => result = Ok(cpu.ints[register].into()),
            Opcode::GetVector => result = Ok(cpu.vectors[register]),
            Opcode::Set => cpu.ints[register] = a as u64,
            Opcode::SetVector => cpu.vectors[register] = a,
            Opcode::AddressOf => result = Ok((address & if mode.wrap32 { Type::I32.mask() } else { u64::MAX }).into()),
            Opcode::Load | Opcode::LoadVector => {
                bits[..size].copy_from_slice(&memory[start..][..size]);
                result = Ok(u128::from_le_bytes(bits));
            }
            Opcode::Store | Opcode::StoreVector => memory[start..][..size].copy_from_slice(&c.to_le_bytes()[..size]),
            Opcode::TrapIf if a == 0 => {}
            Opcode::TrapIf => result = Err(Trap::from_number(op.modifier)),
            Opcode::ExitIfCompare if compute(&Op { opcode: Opcode::Compare, ..*op }) == Ok(0) => {}
            _ if op.effects().any(Effects::EXITS) => {
                cpu.pc = GuestAddress(op.immediate);
                break;
            }
            _ => result = compute(op),
        }
        match result {
            Ok(bits) => values.push(bits),
            Err(trap) => return Outcome::Trap(trap),
        }
    }
    Outcome::Exit
}

/// What a run leaves behind: its outcome, the registers and the memory.
pub(crate) type Observed = (Outcome, Cpu, [u8; MEMORY]);

/// Calls `run` on the state that `seed` gives. Every call for one `memory` and seed starts alike.
pub(crate) fn observe(
    seed: u64,
    memory: &mut [u8; MEMORY],
    run: impl FnOnce(&mut Cpu, &mut [u8; MEMORY]) -> Outcome,
) -> Observed {
    let mut cpu = Random(seed).state(memory);
    let outcome = run(&mut cpu, memory);
    cpu.ints[FLAGS] &= flag::ALL;
    (outcome, cpu, *memory)
}
