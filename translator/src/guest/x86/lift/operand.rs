//! Reads and writes general registers, immediates and memory operands.
//!
//! Ops ignore the bits above their type, so a read leaves them as they are. A 32-bit write stores all 64 bits, so the
//! value must be zero-extended, as the result of any `i32` op is.

use iced_x86::{OpKind, Register};

use super::Lifter;
use crate::Trap;
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Address, AtomicOperation, Int};
use crate::guest::x86::X86;
use crate::guest::x86::state::{FS_BASE, GS_BASE};

/// Where an integer operand is.
#[derive(Clone, Copy)]
pub(super) enum Place {
    /// The low bits of a register.
    Low(usize),
    /// Bits 8 to 15 of a register.
    HighByte(usize),
    Memory(Address),
}

impl Place {
    pub(super) fn of_register(register: Register) -> Self {
        let number = register.full_register().number();
        match register {
            Register::AH | Register::CH | Register::DH | Register::BH => Self::HighByte(number),
            _ => Self::Low(number),
        }
    }
}

impl Lifter<'_, '_> {
    pub(super) fn is_register(&self, operand: u32) -> bool {
        self.instruction.op_kind(operand) == OpKind::Register
    }

    pub(super) fn is_memory(&self, operand: u32) -> bool {
        self.instruction.op_kind(operand) == OpKind::Memory
    }

    /// Whether two operands are one register.
    pub(super) fn same_register(&self, first: u32, second: u32) -> bool {
        self.is_register(first)
            && self.is_register(second)
            && self.instruction.op_register(first) == self.instruction.op_register(second)
    }

    /// The size of the memory operand.
    pub(super) fn memory_bytes(&self) -> usize {
        self.instruction.memory_size().size()
    }

    /// The size of a register or memory operand.
    pub(super) fn operand_bytes(&self, operand: u32) -> usize {
        if self.is_register(operand) { self.instruction.op_register(operand).size() } else { self.memory_bytes() }
    }

    /// The type of a register or memory operand.
    pub(super) fn type_of(&self, operand: u32) -> Type {
        Type::of_bytes(self.operand_bytes(operand))
    }

    pub(super) fn place(&self, operand: u32) -> Place {
        if self.is_register(operand) {
            Place::of_register(self.instruction.op_register(operand))
        } else {
            Place::Memory(self.address())
        }
    }

    pub(super) fn read_place(&self, ty: Type, place: Place) -> Int {
        match place {
            Place::Low(register) => self.get(register),
            Place::HighByte(register) => self.shift_right(I32, self.get(register), 8),
            Place::Memory(address) => self.load(ty, address),
        }
    }

    pub(super) fn write_place(&self, ty: Type, place: Place, value: Int) {
        match place {
            Place::Low(register) => self.write_register(ty, register, value),
            Place::HighByte(register) => self.set(register, self.deposit(I8, self.get(register), value, 8)),
            Place::Memory(address) => self.store(ty, address, value),
        }
    }

    /// Writes the low bits of a register. A write of 8 or 16 bits keeps the rest.
    pub(super) fn write_register(&self, ty: Type, register: usize, value: Int) {
        self.set(register, if ty.bits() < 32 { self.deposit(ty, self.get(register), value, 0) } else { value });
    }

    /// Writes the low bits of a register if `condition` is not zero, and otherwise keeps all 64.
    pub(super) fn write_register_if(&self, condition: Int, ty: Type, place: Place, value: Int) {
        let whole = if ty == I32 { I64 } else { ty };
        self.write_place(ty, place, self.select(whole, condition, value, self.read_place(ty, place)));
    }

    /// The value of any integer operand.
    pub(super) fn read(&self, operand: u32) -> Int {
        match self.instruction.op_kind(operand) {
            OpKind::Register | OpKind::Memory => self.read_place(self.type_of(operand), self.place(operand)),
            // A small negative number fits in a value, where its zero-extended form would not.
            OpKind::Immediate32 => self.int(self.instruction.immediate32() as i32 as u64),
            _ => self.int(self.instruction.immediate(operand)),
        }
    }

    /// The value of an operand of type `ty`, zero-extended.
    pub(super) fn read_extended(&self, ty: Type, operand: u32) -> Int {
        let value = self.read(operand);
        if self.is_memory(operand) { value } else { self.extended(ty, value) }
    }

    /// The low bits of a register's value or a constant, zero-extended.
    pub(super) fn extended(&self, ty: Type, value: Int) -> Int {
        match self.constant(value) {
            Some(constant) => self.int(constant & ty.mask()),
            None if ty == self.pointer_type() => value,
            None => self.zero_extend(ty, value),
        }
    }

    /// The low bits of `value`, sign-extended to `to`, which is at least as wide as `from`.
    pub(super) fn signed(&self, to: Type, from: Type, value: Int) -> Int {
        if to == from { self.extended(to, value) } else { self.sign_extend(to, from, value) }
    }

    pub(super) fn write(&self, operand: u32, value: Int) {
        self.write_place(self.type_of(operand), self.place(operand), value);
    }

    /// Replaces the contents of `place` with `compute` of them, and gives the old and new values. With a `lock`
    /// prefix, memory is changed by the update that `atomic` gives, which must come to the same.
    pub(super) fn modify(
        &self,
        ty: Type,
        place: Place,
        compute: impl FnOnce(Int) -> Int,
        atomic: impl FnOnce() -> (AtomicOperation, Int),
    ) -> (Int, Int) {
        if let Place::Memory(address) = place
            && self.instruction.has_lock_prefix()
        {
            let (operation, operand) = atomic();
            let old = self.atomic_update(ty, operation, self.address_of(address), operand);
            return (old, compute(old));
        }
        let old = self.read_place(ty, place);
        let new = compute(old);
        self.write_place(ty, place, new);
        (old, new)
    }

    /// The type in which the memory operand's offset is summed.
    pub(super) fn address_type(&self) -> Type {
        let (base, index) = (self.instruction.memory_base(), self.instruction.memory_index());
        if base != Register::None {
            Type::of_bytes(base.size())
        } else if index.is_gpr() {
            Type::of_bytes(index.size())
        } else {
            Type::of_bytes(self.instruction.memory_displ_size() as usize)
        }
    }

    /// The memory operand's offset in its segment, with `index` in place of its index register.
    pub(super) fn offset_with_index(&self, index: Int) -> Address {
        let (ty, base) = (self.address_type(), self.instruction.memory_base());
        // The decoder has already added the instruction pointer to the displacement.
        let displacement = self.instruction.memory_displacement64();
        let base = match base {
            Register::RIP => return self.beside_code(crate::GuestAddress(displacement)),
            Register::EIP => {
                let distance = displacement.wrapping_sub(self.next().0) as i32;
                return self.wrapped(I32, self.beside_code(self.next() + distance as u64));
            }
            Register::None => Int::ZERO,
            _ => self.get(base.number()),
        };
        if (base, index) == (Int::ZERO, Int::ZERO) {
            return Address::absolute(displacement & ty.mask());
        }
        let shift = self.instruction.memory_index_scale().ilog2() as u8;
        self.wrapped(ty, Address::at(base).indexed(index, shift).plus(ty.signed(displacement)))
    }

    /// `address`, summed in the type `ty`.
    pub(super) fn wrapped(&self, ty: Type, address: Address) -> Address {
        match ty {
            I16 => Address::at(self.zero_extend(I16, self.address_of(address))),
            _ => Address { wrap32: ty == I32, ..address },
        }
    }

    /// The memory operand's offset in its segment.
    pub(super) fn offset(&self) -> Address {
        self.offset_with_index(match self.instruction.memory_index() {
            Register::None => Int::ZERO,
            Register::AL => self.zero_extend(I8, self.get(0)),
            index => self.get(index.number()),
        })
    }

    /// The address of the memory operand.
    pub(super) fn address(&self) -> Address {
        self.in_segment(self.offset())
    }

    /// Adds the base of the segment that a prefix names, if it has one.
    pub(super) fn in_segment(&self, offset: Address) -> Address {
        let segment = match self.instruction.segment_prefix() {
            Register::FS => self.get(FS_BASE),
            Register::GS => self.get(GS_BASE),
            _ => return offset,
        };
        let wrap32 = self.mode == X86::Protected;
        if offset.wrap32 && !wrap32 || offset.index != Int::ZERO && offset.base != Int::ZERO {
            Address { wrap32, ..Address::at(segment).indexed(self.address_of(offset), 0) }
        } else if offset.base == Int::ZERO {
            Address { base: segment, wrap32, ..offset }
        } else {
            Address { wrap32, ..offset.indexed(segment, 0) }
        }
    }

    /// Raises the protection trap unless `address` is a multiple of `bytes`.
    pub(super) fn require_alignment(&self, address: Address, bytes: u64) {
        self.trap_if(self.and(I32, self.address_of(address), bytes - 1), Trap::Protection);
    }
}
