//! Accesses to guest memory.

use super::Emitter;
use super::encode::{
    Alu, Memory, RAX, RBP, RBX, RCX, RDX, RSI, Reg, Rm, Target, UNUSED, VMOVD_IN, VMOVD_OUT, VMOVDQU_STORE, extension,
    vex,
};
use super::integer::{alu_of, word_type};
use super::state::{BIAS, field};
use crate::GuestAddress;
use crate::address::PAGE_SIZE;
use crate::bytecode::Type::{I8, I16, I32, I64};
use crate::bytecode::{Address, AtomicOperation, Class, Condition, Int, Op, Opcode, Type, Value};
use crate::cache::Anchor;
use crate::host::x64::Branch;

const LOCK: u8 = 0xf0;

impl Emitter<'_> {
    /// Emits `op` if it works on guest memory.
    pub fn memory(&mut self, op: &Op) -> bool {
        use Opcode::*;
        let (ty, [a, b, c]) = (op.ty, op.operands);
        match op.opcode {
            AddressOf => {
                let mut sum = self.address(op.address());
                let wraps = if let Rm::Memory(memory) = &mut sum { std::mem::take(&mut memory.wrap32) } else { false };
                let result = self.target(Class::Int);
                self.code.lea(if wraps { I32 } else { I64 }, result, sum);
            }
            Load | LoadVector => {
                let memory = self.address(op.address());
                let result = self.target(if op.opcode == Load { Class::Int } else { Class::Vector });
                self.load(op, result, memory);
            }
            Store => self.store(op),
            StoreVector => {
                let (memory, value) = (self.address(op.address()), self.register(c));
                match ty {
                    I8 => self.code.vex_with(vex(0x66, 0x0f3a14), value, UNUSED, memory, 0),
                    I16 => self.code.vex_with(vex(0x66, 0x0f3a15), value, UNUSED, memory, 0),
                    I32 => self.code.vex(VMOVD_OUT, value, UNUSED, memory),
                    I64 => self.code.vex(vex(0x66, 0x0fd6), value, UNUSED, memory),
                    _ if op.address().aligned => self.code.vex(vex(0x66, 0x0f7f), value, UNUSED, memory),
                    _ => self.code.vex(VMOVDQU_STORE, value, UNUSED, memory),
                }
            }
            LoadMasked => {
                let (memory, mask, result) = (self.at(a), self.register(b), self.target(Class::Vector));
                self.code.vex(vex(0x66, 0x0f388c).wide(ty == Type::I64x2), result, mask, memory);
            }
            StoreMasked => {
                let (memory, mask, value) = (self.at(a), self.register(b), self.register(c));
                self.code.vex(vex(0x66, 0x0f388e).wide(ty == Type::I64x2), value, mask, memory);
            }
            ProbeStore => self.probe_store(a, op.immediate as i32),
            Copy | Fill => {
                self.claim(&[RAX, RCX, RDX]);
                [(RAX, a), (RDX, b), (RCX, c)].into_iter().for_each(|(register, value)| self.fetch(register, value));
                let routines = if op.opcode == Copy { &self.routines.bulk.copy } else { &self.routines.bulk.fill };
                self.claim(&[super::encode::XMM0]);
                self.code.branch(Branch::Call, routines[ty as usize]);
                self.define(RAX);
            }
            AtomicUpdate => self.atomic_update(ty, AtomicOperation::from_number(op.modifier), a, b),
            CompareSwap => {
                self.claim(&[RAX]);
                let (memory, new) = (self.at(a), self.register(c));
                self.fetch(RAX, b);
                self.compare_swap(ty, memory, new);
            }
            CompareSwapVector => self.compare_swap_vector(op.operands),
            Fence => {
                // This is quicker than `mfence`, and the word below the return stack is free.
                self.code.byte(LOCK);
                self.code.alu_with(Alu::Or, I32, Rm::based(super::encode::RSP, -64), 0);
            }
            LightFence => {}
            Prefetch => {
                let memory = self.address(op.address());
                self.code.plain(I32, 0x0f18, extension(1), memory);
            }
            _ => return false,
        }
        true
    }

    fn at(&mut self, address: Value) -> Rm {
        self.address(Address::at(Int(address)))
    }

    /// An operand whose effective address is the sum of the parts of `address`. It takes at most two temporaries.
    pub fn address(&mut self, address: Address) -> Rm {
        let Address { shift, wrap32, local, .. } = address;
        let (mut offset, before) =
            (address.offset.wrapping_sub(if local { BIAS.into() } else { 0 }) as u64, self.locked);
        let mut is_movable = false;
        let [base, index] = [(address.base.0, 0), (address.index.0, shift)].map(|(part, shift)| {
            // One relocation can stand for one address. A sum of 32 bits that is not low has lost what that needs.
            let moves = !is_movable && shift == 0 && if wrap32 { part.is_movable_and_low() } else { part.is_movable() };
            let constant = self.block.present_address(part).filter(|_| moves || !part.is_movable());
            (offset, is_movable) = (offset.wrapping_add(constant.unwrap_or_default().0 << shift), is_movable || moves);
            constant.is_none().then_some(part)
        });
        let shift = if index.is_some() { shift } else { 0 };
        let index = index.map(|index| self.register(index));
        let displacement = i32::try_from(offset as i64).ok().filter(|_| !is_movable);
        if let Some(displacement) = if wrap32 { Some(offset as i32) } else { displacement } {
            let base = if local { Some(RBP) } else { base.map(|base| self.register(base)) };
            let (base, index) = if base.is_none() && shift == 0 { (index, None) } else { (base, index) };
            return Rm::Memory(Memory { base, index, shift, wrap32, displacement, is_movable });
        }
        if !local && base.is_none() && index.is_none() && self.code.reaches(offset) {
            return Rm::At(Target::Outside(is_movable.then_some(Anchor::Guest), offset));
        }
        let far = self.scratch(Class::Int);
        if is_movable {
            self.code.address(far, GuestAddress(offset))
        } else {
            self.code.constant(far, offset)
        }
        if local {
            self.code.alu(Alu::Add, I64, far, RBP);
        }
        match (base, index) {
            (Some(base), None) => return Rm::indexed(Some(far), self.register(base), 0),
            (Some(base), Some(index)) => {
                let base = self.rm(base);
                self.code.alu(Alu::Add, I64, far, base);
                self.locked = before | far.bit() | index.bit();
            }
            _ => {}
        }
        Rm::Memory(Memory { base: Some(far), index, shift, ..Memory::ZERO })
    }

    /// Emits the access of a `load` or `load_vector`.
    pub fn load(&mut self, op: &Op, to: Reg, memory: Rm) {
        match op.ty {
            _ if !to.is_vector() => self.code.zero_extend(op.ty, to, memory),
            I8 | I16 => {
                let bits = self.scratch(Class::Int);
                self.code.zero_extend(op.ty, bits, memory);
                self.code.vex(VMOVD_IN, to, UNUSED, bits);
            }
            I32 => self.code.vex(VMOVD_IN, to, UNUSED, memory),
            I64 => self.code.vex(vex(0xf3, 0x0f7e), to, UNUSED, memory),
            _ if op.address().aligned => self.code.vex(vex(0x66, 0x0f6f), to, UNUSED, memory),
            _ => self.code.copy(to, memory),
        }
    }

    fn store(&mut self, op: &Op) {
        let value = op.operands[2];
        let update = self.deferred(value).map(|index| &self.block.ops[index]);
        let memory = self.address(op.address());
        let value = self.direct(op.ty, update.map_or(value, |update| update.operands[1]));
        match update {
            Some(update) => self.code.alu(alu_of(update.opcode), op.ty, memory, value),
            None => self.code.store(op.ty, memory, value),
        }
    }

    /// Touches the first byte, and the start of the next page if the bytes reach that.
    fn probe_store(&mut self, address: Value, bytes: i32) {
        let (first, page) = (self.register(address), self.scratch(Class::Int));
        self.code.lea(I64, page, Rm::based(first, bytes - 1));
        self.code.alu_with(Alu::And, I64, page, -(PAGE_SIZE as i32));
        self.code.alu(Alu::Cmp, I64, page, first);
        self.code.cmov(Condition::Below, I64, page, first);
        for place in [first, page] {
            self.code.alu_with(Alu::Or, I8, Rm::based(place, 0), 0);
        }
    }

    /// Ends an op with `lock cmpxchg`, with the expected contents in `rax`.
    fn compare_swap(&mut self, ty: Type, memory: Rm, new: Reg) {
        self.code.byte(LOCK);
        self.code.op(ty, 0x0fb1, new, memory);
        self.code.zero_extend(ty, RAX, RAX);
        self.define(RAX);
    }

    fn atomic_update(&mut self, ty: Type, operation: AtomicOperation, address: Value, value: Value) {
        use AtomicOperation::*;
        let alu = match operation {
            Add => Some(Alu::Add),
            And => Some(Alu::And),
            Or => Some(Alu::Or),
            Xor => Some(Alu::Xor),
            _ => None,
        };
        if let Some(alu) = alu.filter(|_| self.plans[self.current].uses == 0) {
            let (memory, value) = (self.at(address), self.direct(ty, value));
            self.code.byte(LOCK);
            return self.code.alu(alu, ty, memory, value);
        }
        if matches!(operation, Swap | Add) {
            let (memory, old) = (self.at(address), self.writable(value));
            self.code.byte(LOCK);
            self.code.op(ty, if operation == Swap { 0x87 } else { 0x0fc1 }, old, memory);
            self.narrow(ty, old);
            self.define(old);
            return;
        }
        self.claim(&[RAX, RCX, RDX]);
        let (value, memory, again) = (self.rm(value), self.at_in(RDX, address), self.code.label());
        self.code.zero_extend(ty, RAX, memory);
        self.code.bind(again);
        self.code.copy(RCX, value);
        self.code.alu(alu.unwrap_or(if operation == SubtractFrom { Alu::Sub } else { Alu::Cmp }), ty, RCX, RAX);
        let keeps_old = match operation {
            MinSigned => Some(Condition::Greater),
            MaxSigned => Some(Condition::Less),
            MinUnsigned => Some(Condition::Above),
            MaxUnsigned => Some(Condition::Below),
            _ => None,
        };
        if let Some(condition) = keeps_old {
            self.code.cmov(condition, word_type(ty), RCX, RAX);
        }
        self.compare_swap(ty, memory, RCX);
        self.code.jump_if(Condition::NotEqual, again);
    }

    /// The operand for an access to `address`, by way of a register that is free already.
    fn at_in(&mut self, register: Reg, address: Value) -> Rm {
        self.fetch(register, address);
        Rm::based(register, 0)
    }

    /// `cmpxchg16b` needs five registers, so two homes are borrowed.
    fn compare_swap_vector(&mut self, [address, expected, new]: [Value; 3]) {
        const EXTRACT: super::encode::Vex = vex(0x66, 0x0f3a16).wide(true);
        self.claim(&[RAX, RCX, RDX]);
        let (expected, new, result) = (self.register(expected), self.register(new), self.target(Class::Vector));
        let borrowed = [(RBX, field!(jit.operands)), (RSI, field!(jit.operands, 16))];
        borrowed.iter().for_each(|&(register, place)| self.code.save(place, register));
        let memory = self.at_in(RSI, address);
        for (vector, low, high) in [(expected, RAX, RDX), (new, RBX, RCX)] {
            self.code.vex(VMOVD_OUT.wide(true), vector, UNUSED, low);
            self.code.vex_with(EXTRACT, vector, UNUSED, high, 1);
        }
        self.record_site(true);
        self.code.byte(LOCK);
        self.code.op(I64, 0x0fc7, extension(1), memory);
        self.code.vex(VMOVD_IN.wide(true), result, UNUSED, RAX);
        self.code.vex_with(vex(0x66, 0x0f3a22).wide(true), result, result, RDX, 1);
        borrowed.iter().for_each(|&(register, place)| self.code.copy(register, place));
    }
}
