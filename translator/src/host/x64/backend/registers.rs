//! The allocator: where each value of a block is, and the moves that bring it where an instruction needs it.
//!
//! A guest register is always in its home, so a `get` only notes that a value is there, and a `set` first rescues
//! whatever is still needed from there. Other values share a few temporaries, and spill to slots.

use super::Emitter;
use super::encode::{Reg, Rm, Source, UNUSED, vex};
use super::homes::temporaries;
use super::state::{SLOTS, slot_memory};
use crate::bytecode::{Class, Opcode, REGISTERS, Type, Value};

/// The index of an op, or of the value that it defines.
pub(super) type Index = u16;
pub(super) const NOTHING: Index = Index::MAX;
pub(super) const NO_SLOT: u8 = u8::MAX;

/// The value in each host register and slot.
#[derive(Clone, Copy)]
pub(super) struct Holdings {
    registers: [Index; 32],
    slots: [Index; SLOTS],
}

impl Holdings {
    pub const EMPTY: Self = Self { registers: [NOTHING; 32], slots: [NOTHING; SLOTS] };
}

fn registers_in(mut set: u32) -> impl Iterator<Item = Reg> {
    std::iter::from_fn(move || {
        let register = (set != 0).then(|| Reg(set.trailing_zeros() as u8));
        set &= set.wrapping_sub(1);
        register
    })
}

fn class_of(register: Reg) -> Class {
    if register.is_vector() { Class::Vector } else { Class::Int }
}

impl Emitter<'_> {
    fn holder(&self, register: Reg) -> Index {
        self.holdings.registers[usize::from(register.0)]
    }

    fn hold(&mut self, register: Reg, value: Index) {
        let old = std::mem::replace(&mut self.holdings.registers[usize::from(register.0)], value);
        if let Some(old) = self.plans.get_mut(usize::from(old)) {
            old.registers &= !register.bit();
        }
        if let Some(new) = self.plans.get_mut(usize::from(value)) {
            new.registers |= register.bit();
        }
    }

    fn hold_in_slot(&mut self, slot: u8, value: Index) {
        let old = std::mem::replace(&mut self.holdings.slots[usize::from(slot)], value);
        if let Some(old) = self.plans.get_mut(usize::from(old)).filter(|old| old.slot == slot) {
            old.slot = NO_SLOT;
        }
        if let Some(new) = self.plans.get_mut(usize::from(value)).filter(|new| new.slot == NO_SLOT) {
            new.slot = slot;
        }
    }

    /// Goes back to `holdings`, after code that only a branch reaches.
    pub fn restore(&mut self, holdings: &Holdings) {
        for register in registers_in(temporaries(Class::Int) | temporaries(Class::Vector)) {
            self.hold(register, holdings.registers[usize::from(register.0)]);
        }
        if self.holdings.slots != holdings.slots {
            (REGISTERS..SLOTS).for_each(|slot| self.hold_in_slot(slot as u8, NOTHING));
            (REGISTERS..SLOTS).for_each(|slot| self.hold_in_slot(slot as u8, holdings.slots[slot]));
        }
    }

    /// Whether the op at `from` or a later one reads `value`.
    fn is_needed(&self, value: Index, from: Index) -> bool {
        self.plans.get(usize::from(value)).is_some_and(|plan| plan.last_use >= from)
    }

    fn free_temporary(&self, class: Class) -> Option<Reg> {
        registers_in(temporaries(class) & !self.locked)
            .find(|&register| !self.is_needed(self.holder(register), self.now))
    }

    fn is_only_copy(&self, register: Reg) -> bool {
        let plan = self.plans.get(usize::from(self.holder(register)));
        plan.is_some_and(|plan| plan.registers == register.bit() && plan.slot == NO_SLOT)
    }

    /// Lets `register` be overwritten, keeping its value for the ops at `from` and later.
    fn vacate(&mut self, register: Reg, from: Index) {
        let value = self.holder(register);
        self.locked |= register.bit();
        if !self.is_needed(value, from) {
            return self.hold(register, NOTHING);
        }
        if self.is_only_copy(register) {
            if let Some(free) = self.free_temporary(class_of(register)) {
                self.code.copy(free, register);
                self.hold(free, value);
            } else {
                let free = (REGISTERS..SLOTS).find(|&slot| !self.is_needed(self.holdings.slots[slot], self.now));
                self.output.is_too_large |= free.is_none();
                let slot = free.unwrap_or(REGISTERS) as u8;
                self.code.save(slot_memory(slot), register);
                self.hold_in_slot(slot, value);
            }
        }
        self.hold(register, NOTHING);
        self.refresh_site();
    }

    /// Takes these temporaries for the current op. It comes before any operand is fetched.
    pub fn claim(&mut self, registers: &[Reg]) {
        self.locked |= registers.iter().fold(0, |set, register| set | register.bit());
        registers.iter().for_each(|&register| self.vacate(register, self.now));
    }

    /// The temporary among `choices` whose value is cheapest to give up.
    fn victim(&self, choices: u32) -> Option<Reg> {
        let last_use = |register| self.plans.get(usize::from(self.holder(register))).map_or(0, |plan| plan.last_use);
        registers_in(choices).max_by_key(|&register| (!self.is_only_copy(register), last_use(register)))
    }

    /// A temporary that nothing else in the current op uses.
    pub fn scratch(&mut self, class: Class) -> Reg {
        let register = self.free_temporary(class).or_else(|| self.victim(temporaries(class) & !self.locked));
        let register = register.expect("no op needs more temporaries than there are");
        self.vacate(register, self.now);
        register
    }

    fn hinted_home(&self) -> Option<Reg> {
        Some(self.plans[self.current].hint).filter(|&hint| hint != NO_SLOT).and_then(|hint| self.homes.of(hint.into()))
    }

    /// Picks the register for the current op's result: its home if it can go there already. It may be one that the
    /// op reads, so every operand is fetched first, and nothing that can fault may come after it is written.
    pub fn target(&mut self, class: Class) -> Reg {
        let is_spent = |register: &Reg| !self.is_needed(self.holder(*register), self.now + 1);
        let first = self.block.ops[self.current].operands[0].op_index().map_or(0, |first| self.plans[first].registers);
        let read = temporaries(class) & self.locked;
        let register = (self.hinted_home())
            .or_else(|| registers_in(read & first).chain(registers_in(read)).find(is_spent))
            .or_else(|| self.free_temporary(class))
            .or_else(|| self.victim(temporaries(class) & !self.locked))
            .or_else(|| self.victim(read))
            .expect("there are temporaries");
        self.vacate(register, self.now + 1);
        self.define(register)
    }

    /// As [`Self::target`], but never a register that the op reads.
    pub fn separate_target(&mut self, class: Class) -> Reg {
        match self.hinted_home() {
            Some(home) if self.locked & home.bit() == 0 => self.target(class),
            _ => {
                let register = self.scratch(class);
                self.define(register)
            }
        }
    }

    /// Takes the result's home if `value` is there now, for an instruction that works in place.
    pub fn target_in_place(&mut self, value: Value) -> Option<Reg> {
        let home = self.hinted_home().filter(|&home| value.op_index() == Some(self.holder(home).into()))?;
        Some(self.target(class_of(home)))
    }

    /// Whether `value` is in the register that [`Self::target`] would pick.
    pub fn is_at_target(&self, value: Value) -> bool {
        value.op_index().map(|index| self.plans[index]).is_some_and(|plan| match self.hinted_home() {
            Some(home) => plan.registers & home.bit() != 0,
            None => plan.last_use <= self.now && plan.registers != 0 && plan.registers & !temporaries(Class::Int) == 0,
        })
    }

    /// The slot that both `value` and the current op's result have as their home, if nothing else needs either.
    pub fn slot_in_place(&mut self, value: Value) -> Option<Rm> {
        let (result, old) = (self.plans[self.current], self.plans[value.op_index()?]);
        let fits = result.uses == 1 && old.slot == result.hint && old.registers == 0 && old.last_use <= self.now;
        (fits && result.hint != NO_SLOT).then(|| {
            self.hold_in_slot(result.hint, self.current as Index);
            slot_memory(result.hint)
        })
    }

    /// Says that the current op's result is in `register`, which was vacated.
    pub fn define(&mut self, register: Reg) -> Reg {
        self.hold(register, self.current as Index);
        register
    }

    /// The register that has `value` now, if any.
    pub fn register_of(&self, value: Value) -> Option<Reg> {
        // Homes are numbered above the temporaries, and using one leaves more of those.
        self.plans[value.op_index()?].registers.checked_ilog2().map(|number| Reg(number as u8))
    }

    /// The op behind `value`, if that was left for its user to emit.
    pub fn deferred(&self, value: Value) -> Option<usize> {
        value.op_index().filter(|&index| {
            let plan = &self.plans[index];
            plan.is_deferred && plan.registers == 0 && plan.slot == NO_SLOT
        })
    }

    /// Whether `value` is a load that becomes a memory operand.
    pub fn is_folded(&self, value: Value) -> bool {
        self.deferred(value)
            .is_some_and(|index| matches!(self.block.ops[index].opcode, Opcode::Load | Opcode::LoadVector))
    }

    /// Emits the op behind `value` if that was left until now, unless it is a load. It unlocks every register.
    pub fn realize(&mut self, value: Value) {
        if let Some(index) = self.deferred(value).filter(|_| !self.is_folded(value)) {
            let user = std::mem::replace(&mut self.current, index);
            self.locked = 0;
            self.compute();
            (self.current, self.locked) = (user, 0);
        }
    }

    /// `value` where it is, in a register or in memory.
    pub fn rm(&mut self, value: Value) -> Rm {
        let Some(index) = value.op_index() else {
            return match self.block.constant(value) {
                Some(bits) => self.code.literal(bits),
                None => self.code.address_literal(self.block.present_address(value).unwrap_or_default()),
            };
        };
        if let Some(register) = self.register_of(value) {
            self.locked |= register.bit();
            return register.into();
        }
        if self.is_folded(value) {
            return self.address(self.block.ops[index].address());
        }
        let slot = self.plans[index].slot;
        assert!(slot != NO_SLOT || self.output.is_too_large, "a value that is needed is somewhere");
        slot_memory(slot.min(SLOTS as u8 - 1))
    }

    /// `value` as an immediate for an instruction of type `ty`, if it can be one.
    pub fn immediate(&self, ty: Type, value: Value) -> Option<i32> {
        i32::try_from(ty.signed(self.block.int_constant(value)?)).ok()
    }

    /// `value` as an immediate, or else where it is.
    pub fn source(&mut self, ty: Type, value: Value) -> Source {
        self.immediate(ty, value).map_or_else(|| self.rm(value).into(), Source::Immediate)
    }

    /// `value` as an immediate, or else in a register.
    pub fn direct(&mut self, ty: Type, value: Value) -> Source {
        self.immediate(ty, value).map_or_else(|| self.register(value).into(), Source::Immediate)
    }

    /// `value` in a register, which must not be changed.
    pub fn register(&mut self, value: Value) -> Reg {
        if let Some(register) = self.register_of(value) {
            self.locked |= register.bit();
            return register;
        }
        let (class, locked) = (self.block.class(value).unwrap_or(Class::Int), self.locked);
        let register = match value.op_index() {
            Some(index) if self.is_folded(value) => {
                let memory = self.rm(value);
                self.locked = locked;
                let register = self.scratch(class);
                self.load(&self.block.ops[index], register, memory);
                register
            }
            _ => {
                let register = self.scratch(class);
                self.fetch(register, value);
                register
            }
        };
        self.hold(register, value.op_index().map_or(NOTHING, |index| index as Index));
        register
    }

    /// Copies `value` to a register that was vacated.
    pub fn fetch(&mut self, to: Reg, value: Value) {
        match self.block.constant(value) {
            Some(bits) if !to.is_vector() => self.code.constant(to, bits as u64),
            None if value.is_movable() => self.code.address(to, self.block.present_address(value).unwrap_or_default()),
            Some(0) => self.code.vex(vex(0x66, 0x0fef), to, UNUSED, Reg(16)),
            Some(u128::MAX) => self.code.vex(vex(0x66, 0x0f76), to, UNUSED, Reg(16)),
            _ => {
                let locked = self.locked;
                let from = self.rm(value);
                match self.deferred(value) {
                    Some(load) => self.load(&self.block.ops[load], to, from),
                    None => self.code.copy(to, from),
                }
                self.locked = locked;
            }
        }
    }

    /// A temporary with a copy of `value`, an operand of the current op, that may be changed.
    pub fn writable(&mut self, value: Value) -> Reg {
        let class = self.block.class(value).unwrap_or(Class::Int);
        if let Some(index) = value.op_index()
            && let Some(register) = registers_in(self.plans[index].registers & temporaries(class)).next()
        {
            let once = self.block.ops[self.current].operands.iter().filter(|&&operand| operand == value).count() == 1;
            let is_spent = once && self.plans[index].last_use <= self.now;
            if is_spent || temporaries(class) & !self.locked & !register.bit() == 0 {
                self.vacate(register, self.now + Index::from(is_spent));
                return register;
            }
            self.locked |= register.bit();
        }
        let register = self.scratch(class);
        self.fetch(register, value);
        register
    }

    pub fn get(&mut self, guest: usize) {
        let (value, home) = (self.current as Index, self.homes.of(guest));
        let holder = home.map_or(self.holdings.slots[guest], |home| self.holder(home));
        if self.is_needed(holder, self.now) {
            // Only code that was not optimized reads a register that it already knows.
            let copy = self.scratch(self.block.class(Value::of_op(self.current)).unwrap_or(Class::Int));
            self.code.copy(copy, home.map_or(slot_memory(guest as u8), Rm::Reg));
            return self.hold(copy, value);
        }
        match home {
            Some(home) => self.hold(home, value),
            None => self.hold_in_slot(guest as u8, value),
        }
    }

    pub fn set(&mut self, guest: usize, value: Value) {
        self.realize(value);
        let index = value.op_index().map_or(NOTHING, |index| index as Index);
        if let Some(home) = self.homes.of(guest) {
            if index == NOTHING || self.holder(home) != index {
                self.vacate(home, self.now + 1);
                self.fetch(home, value);
                self.hold(home, index);
            }
            return;
        }
        let (old, slot) = (self.holdings.slots[guest], guest as u8);
        if index != NOTHING && old == index {
            return;
        }
        if self.is_needed(old, self.now + 1) && self.plans[usize::from(old)].slot == slot {
            self.register(Value::of_op(old.into()));
            self.locked = 0;
        }
        self.hold_in_slot(slot, NOTHING);
        match self.immediate(Type::I64, value).filter(|_| self.block.class(value) == Some(Class::Int)) {
            Some(small) => self.code.store(Type::I64, slot_memory(slot), Source::Immediate(small)),
            None => {
                let register = self.register(value);
                self.code.save(slot_memory(slot), register);
            }
        }
        self.hold_in_slot(slot, index);
    }
}
