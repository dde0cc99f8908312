//! One backward walk over a block that decides, for each op, where it is emitted and where its result should go.

use super::condition::Test;
use super::flags::Recipe;
use super::homes::guest_register;
use super::registers::{Index, NO_SLOT, NOTHING};
use super::{Emitter, FlagsNeed, integer, vector};
use crate::GuestAddress;
use crate::bytecode::{Condition, Effects, FloatRules, Op, Opcode, REGISTERS, Type, Value};
use crate::cpu::FLAGS;

/// The ways in which a value is used, as bits.
pub(super) mod role {
    /// It must have been computed.
    pub const PLAIN: u8 = 1;
    /// It may be a memory operand of [`Plan::width`](super::Plan::width) bytes.
    pub const MEMORY: u8 = 2;
    /// It is compared with zero.
    pub const TESTED: u8 = 4;
    /// Only flags that a rare exit or a fault wants depend on it.
    pub const RARE: u8 = 8;
    /// It may be the scaled index of a sum.
    pub const INDEX: u8 = 16;
}

/// What is known about an op and the value that it defines.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    /// The host registers that hold the value.
    pub registers: u32,
    /// The last position at which code reads it.
    pub last_use: Index,
    pub uses: u16,
    /// The earliest op that uses it, and the earliest `set` of it.
    user: Index,
    set: Index,
    pub roles: u8,
    pub width: u8,
    pub slot: u8,
    /// The guest register in whose home the value may be computed.
    pub hint: u8,
    /// The op is emitted by its users.
    pub is_deferred: bool,
    /// An addition of a constant must be a subtraction, a float comparison must swap its operands, or a `set` of
    /// the flags must store a word and not a description.
    pub is_variant: bool,
}

const BLANK: Plan = Plan {
    registers: 0,
    last_use: 0,
    uses: 0,
    user: NOTHING,
    set: NOTHING,
    roles: 0,
    width: 0,
    slot: NO_SLOT,
    hint: NO_SLOT,
    is_deferred: false,
    is_variant: false,
};

/// Who will want the flags that the next `set` of them, going backward, writes.
#[derive(Default)]
struct Demand {
    /// Just past the last of them, so that no op takes the registers of the flags' operands for its own result.
    until: Index,
    is_hot: bool,
    is_read: bool,
}

impl Demand {
    fn add(&mut self, at: Index, need: FlagsNeed, is_hot: bool) {
        if need != FlagsNeed::Dead {
            self.until = self.until.max(at + 1);
            self.is_hot |= is_hot;
            self.is_read |= is_hot && need == FlagsNeed::Read;
        }
    }
}

impl Emitter<'_> {
    pub fn plan(&mut self) {
        let block = self.block;
        self.plans.clear();
        self.plans.resize(block.ops.len(), BLANK);
        self.instruction = block.instructions().count() as u32;
        // The nearest later op that emits code, that shows the guest's registers, and that names each of them.
        let (mut next_code, mut barrier, mut named) = (NOTHING, NOTHING, [NOTHING; REGISTERS]);
        let mut demand = Demand::default();
        for (index, op) in block.ops.iter().enumerate().rev() {
            let (plan, here, effects) = (self.plans[index], index as Index, op.effects());
            if op.opcode == Opcode::Instruction {
                self.instruction -= 1;
                continue;
            }
            if plan.uses == 0 && effects.is_removable() {
                continue;
            }
            self.current = index;
            if let Some(guest) = guest_register(op) {
                named[guest] = here;
                if effects.any(Effects::WRITES) {
                    next_code = here;
                    if let Some(value) = self.use_value(op.operands[0], here, role::PLAIN) {
                        value.set = here;
                    }
                }
                continue;
            }
            if op.opcode == Opcode::Set {
                self.plan_flags(op.operands[0], std::mem::take(&mut demand));
                next_code = if self.plans[index].is_deferred || self.plans[index].uses == 0 { next_code } else { here };
                continue;
            }
            let is_deferred = plan.is_deferred || plan.uses > 0 && self.can_defer(op, plan, next_code, barrier);
            let at = if is_deferred { plan.last_use } else { here };
            self.plans[index].is_deferred = is_deferred;
            if let Some(guest) = block.ops.get(usize::from(plan.set)).and_then(guest_register)
                && (is_deferred || plan.set < barrier && named[guest] == plan.set)
            {
                self.plans[index].hint = guest as u8;
            }
            self.use_operands(op, at, is_deferred && (plan.roles & role::RARE != 0 || plan.uses > 1));
            if !is_deferred || effects != Effects::PURE {
                next_code = here;
            }
            if block.can_fault(op) {
                barrier = here;
                if self.flags_matter() {
                    demand.add(if op.opcode == Opcode::FlagsFloat { here } else { at }, FlagsNeed::Possible, false);
                }
            } else if effects.any(Effects::EXITS) {
                barrier = here;
                let edge = self.edge(op.target().unwrap_or(GuestAddress(u64::MAX)));
                demand.add(at, edge.flags, edge.is_hot);
            } else if op.opcode == Opcode::Get {
                debug_assert_eq!(op.immediate, FLAGS as u64);
                demand.add(at, FlagsNeed::Read, true);
            }
        }
    }

    /// Decides whether a `set` of the flags stores them, or leaves that to the rare exits and faults that want them.
    fn plan_flags(&mut self, value: Value, demand: Demand) {
        if demand.until == 0 {
            return;
        }
        let recipe = self.recipe(value);
        let is_lazy = !demand.is_hot;
        let plan = &mut self.plans[self.current];
        (plan.uses, plan.is_deferred, plan.is_variant) = (1, is_lazy, demand.is_read);
        let at = if is_lazy { demand.until } else { self.current as Index };
        let role = if is_lazy { role::RARE } else { role::PLAIN };
        match recipe {
            Some(recipe) => self.use_recipe(recipe, at, role),
            None => _ = self.use_value(value, at, role),
        }
    }

    fn use_value(&mut self, value: Value, at: Index, role: u8) -> Option<&mut Plan> {
        let plan = &mut self.plans[value.op_index()?];
        (plan.last_use, plan.user) = (plan.last_use.max(at), self.current as Index);
        plan.uses += 1;
        plan.roles |= role;
        Some(plan)
    }

    fn use_as_memory(&mut self, value: Value, at: Index, role: u8, ty: Type) {
        if let Some(plan) = self.use_value(value, at, role | role::MEMORY) {
            plan.width = ty.bytes() as u8;
        }
    }

    fn use_recipe(&mut self, recipe: Recipe, at: Index, role: u8) {
        self.use_value(recipe.first(), at, role);
        self.use_value(recipe.b, at, role);
    }

    fn use_test(&mut self, test: Test, at: Index, role: u8) {
        match test {
            Test::Flags(recipe, _) if role == role::RARE => self.use_recipe(recipe, at, role),
            Test::Flags(recipe @ Recipe { result: Some(result), .. }, _) => {
                self.use_recipe(recipe, at, role::PLAIN | role::TESTED);
                if let Some(index) = result.op_index() {
                    self.plans[index].is_variant |= !recipe.adds && self.block.ops[index].opcode == Opcode::Add;
                }
            }
            Test::Flags(recipe @ Recipe { adds: true, .. }, _) => self.use_recipe(recipe, at, role),
            Test::Flags(Recipe { ty, a, b, .. }, _) => {
                self.use_as_memory(a, at, if b == Value::ZERO { role::TESTED } else { role::PLAIN }, ty);
                self.use_as_memory(b, at, role::PLAIN, ty);
            }
            Test::Float(index, condition) => {
                self.plans[index].is_variant = self.float_swaps(condition);
                self.use_all(&self.block.ops[index], at, role::PLAIN);
            }
            Test::Disjoint(index, _) => self.use_all(&self.block.ops[index], at, role::PLAIN),
            Test::Word(word, _) => _ = self.use_value(word, at, role),
        }
    }

    fn use_all(&mut self, op: &Op, at: Index, role: u8) {
        op.operands.iter().for_each(|&operand| _ = self.use_value(operand, at, role));
    }

    /// Records the uses that the current op makes at position `at`, where it may be emitted more than once.
    fn use_operands(&mut self, op: &Op, at: Index, repeats: bool) {
        use Opcode::*;
        let [a, b, c] = op.operands;
        let role = if self.plans[self.current].roles == role::RARE && repeats { role::RARE } else { role::PLAIN };
        match op.opcode {
            Compare | ExitIfCompare | Guard | Condition => self.use_test(self.test_of_op(self.current), at, role),
            Select | VectorSelect | TrapIf => {
                self.use_test(self.test_of_value(a), at, role);
                self.use_value(b, at, role);
                self.use_value(c, at, role);
            }
            FlagsAdd | FlagsSub | FlagsLogic => {
                if let Some(recipe) = self.recipe(Value::of_op(self.current)) {
                    self.use_recipe(recipe, at, role);
                }
            }
            FlagsFloat => self.use_all(op, at, role::PLAIN),
            _ if repeats => self.use_all(op, at, role),
            Add | Sub | And | Or | Xor | Mul if op.ty.bits() >= 32 || self.plans[self.current].is_deferred => {
                let is_sum = op.opcode == Add && op.ty.bits() >= 32 && !self.plans[self.current].is_deferred;
                let role = if is_sum { role::INDEX } else { role::PLAIN };
                self.use_as_memory(a, at, role, op.ty);
                self.use_as_memory(b, at, role, op.ty);
            }
            SignExtend => self.use_as_memory(a, at, role, Type::of_bytes(1 << op.modifier)),
            WidenSigned | WidenUnsigned => self.use_as_memory(a, at, role, Type::I64),
            _ if self.takes_memory(op) => {
                self.use_value(a, at, role);
                self.use_as_memory(b, at, role, op.ty);
                self.use_value(c, at, role);
            }
            _ => self.use_all(op, at, role),
        }
    }

    /// Whether the second operand of a vector op can be guest memory.
    fn takes_memory(&self, op: &Op) -> bool {
        use Opcode::*;
        let is_arithmetic = matches!(op.opcode, FloatAdd | FloatSub | FloatMul | FloatDiv | FloatMulAdd);
        let is_inline = matches!(op.ty, Type::F32 | Type::F64 | Type::F32x4 | Type::F64x2);
        is_arithmetic && is_inline && self.block.float_rules == FloatRules::Sse
            || op.ty.bits() == 128 && vector::binary(op).is_some()
    }

    /// Whether the current op is better emitted by its users.
    fn can_defer(&mut self, op: &Op, plan: Plan, next_code: Index, barrier: Index) -> bool {
        use Opcode::*;
        let (user, is_single) = (&self.block.ops[usize::from(plan.user)], plan.uses == 1);
        let is_adjacent = is_single && next_code == plan.last_use;
        match op.opcode {
            Load | LoadVector => {
                is_adjacent && u32::from(plan.width) == op.ty.bytes() && !op.address().aligned && !op.address().ordered
            }
            FlagsFloat => plan.roles == role::RARE && self.replays_floats,
            _ if plan.roles == role::RARE => integer::is_cheap(op.opcode),
            And if plan.roles & !(role::RARE | role::MEMORY) == role::TESTED => {
                u32::from(plan.width) <= op.ty.bytes() && (is_single || plan.roles & role::RARE != 0)
            }
            Add | Sub | And | Or | Xor if is_adjacent && user.opcode == Store => self.updates_memory(op, user),
            Compare | Condition if is_single && self.is_thorough => self.is_carried_into(user),
            AddressOf if is_adjacent && user.opcode == X87Access => true,
            Add | Sub | AddressOf => is_single && plan.set != NOTHING && barrier < plan.set,
            ShiftLeft if is_single && plan.roles & role::INDEX != 0 => {
                let other = user.operands[usize::from(user.operands[0] == Value::of_op(self.current))];
                let other_is_shift = self.block.definition(other).is_some_and(|other| other.opcode == ShiftLeft);
                let count = self.block.int_constant(op.operands[1]);
                // A sum that must be a subtraction, for the sake of its flags, cannot scale.
                let can_scale = !self.plans[usize::from(plan.user)].is_variant;
                user.ty == op.ty && can_scale && !other_is_shift && matches!(count, Some(1..=3))
            }
            _ => false,
        }
    }

    /// Whether the current op is a test of the host's carry, which `user` can add or subtract with one instruction.
    fn is_carried_into(&self, user: &Op) -> bool {
        let (carry, sum) = (Value::of_op(self.current), self.plans[usize::from(self.plans[self.current].user)]);
        let (Test::Flags(_, condition) | Test::Word(_, condition)) = self.test_of_op(self.current) else {
            return false;
        };
        matches!(user.opcode, Opcode::Add | Opcode::Sub)
            && user.ty.bits() >= 32
            && user.operands[1] == carry
            && condition.flags() == crate::cpu::flag::CARRY
            && !sum.is_deferred
            && !sum.is_variant
    }

    /// Whether `op` changes what was just loaded from the place that `store` puts it, so that one instruction will do.
    fn updates_memory(&mut self, op: &Op, store: &Op) -> bool {
        let Some(index) = op.operands[0].op_index() else { return false };
        let (load, between) = (&self.block.ops[index], &self.block.ops[index + 1..self.current]);
        let fits = load.opcode == Opcode::Load
            && (load.ty, store.ty, load.address()) == (op.ty, op.ty, store.address())
            && !load.address().ordered
            && self.plans[index].uses == 0
            && op.operands[1] != op.operands[0]
            && between
                .iter()
                .all(|op| op.opcode == Opcode::Nop || op.opcode == Opcode::Get && guest_register(op).is_some());
        self.plans[index].is_deferred = fits;
        fits
    }

    /// Whether a float comparison must swap its operands for the host's flags to give `condition`.
    pub fn float_swaps(&self, condition: Condition) -> bool {
        self.block.float_rules == FloatRules::Arm && matches!(condition as u8 / 2, 1 | 3 | 4)
    }
}
