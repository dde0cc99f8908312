//! Pushes, pops and stack frames.

use iced_x86::Mnemonic::*;
use iced_x86::{Code, Register};

use super::{Lifted, Lifter};
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Address, Int};
use crate::guest::x86::state::{RBP, RSP};

impl Lifter<'_, '_> {
    pub(super) fn stack(&self) -> Lifted {
        match self.mnemonic {
            Push | Pop if self.names_segment_register() => return None,
            Push => self.push_value(self.stack_type(), self.read(0)),
            Pop if self.is_register(0) => self.write(0, self.pop_value(self.stack_type())),
            Pop => self.pop_to_memory(),
            Pusha => self.push_all(I16),
            Pushad => self.push_all(I32),
            Popa => self.pop_all(I16),
            Popad => self.pop_all(I32),
            Enter => self.enter_frame(),
            Leave => {
                let (ty, frame) = (self.frame_type(), self.get(RBP));
                let outer = self.load(ty, self.on_stack(frame, 0));
                self.set(RSP, self.add(self.pointer_type(), frame, ty.bytes()));
                self.write_register(ty, RBP, outer);
            }
            _ => return None,
        }
        Some(())
    }

    /// The type of the one value that the instruction pushes or pops.
    pub(super) fn stack_type(&self) -> Type {
        Type::of_bytes(self.instruction.stack_pointer_increment().unsigned_abs() as usize)
    }

    fn on_stack(&self, pointer: Int, offset: i64) -> Address {
        Address { wrap32: self.pointer_type() == I32, ..Address::at(pointer).plus(offset) }
    }

    /// The address `offset` bytes above the stack pointer.
    pub(super) fn stack_slot(&self, offset: i64) -> Address {
        self.on_stack(self.get(RSP), offset)
    }

    pub(super) fn move_stack_pointer(&self, bytes: i64) {
        self.set(RSP, self.add(self.pointer_type(), self.get(RSP), bytes));
    }

    pub(super) fn push_value(&self, ty: Type, value: Int) {
        let (top, down) = (self.get(RSP), -i64::from(ty.bytes()));
        self.store(ty, self.on_stack(top, down), value);
        self.set(RSP, self.add(self.pointer_type(), top, down));
    }

    pub(super) fn pop_value(&self, ty: Type) -> Int {
        let top = self.get(RSP);
        let value = self.load(ty, self.on_stack(top, 0));
        self.set(RSP, self.add(self.pointer_type(), top, ty.bytes()));
        value
    }

    fn pop_to_memory(&self) {
        let ty = self.stack_type();
        let (value, bytes) = (self.load(ty, self.stack_slot(0)), ty.bytes().into());
        // The address is worked out with the stack pointer as it is after the pop.
        let from_stack = self.instruction.memory_base().full_register() == Register::RSP;
        self.store(ty, self.in_segment(self.offset().plus(if from_stack { bytes } else { 0 })), value);
        self.move_stack_pointer(bytes);
    }

    fn push_all(&self, ty: Type) {
        let bytes = i64::from(ty.bytes());
        for register in 0..8 {
            self.store(ty, self.stack_slot(-bytes * (register as i64 + 1)), self.get(register));
        }
        self.move_stack_pointer(-8 * bytes);
    }

    fn pop_all(&self, ty: Type) {
        let bytes = i64::from(ty.bytes());
        let values: [Int; 8] = std::array::from_fn(|slot| self.load(ty, self.stack_slot(bytes * slot as i64)));
        for register in (0..8).filter(|&register| register != RSP) {
            self.write_register(ty, register, values[7 - register]);
        }
        self.move_stack_pointer(8 * bytes);
    }

    fn frame_type(&self) -> Type {
        match self.instruction.code() {
            Code::Enterw_imm16_imm8 | Code::Leavew => I16,
            _ => self.pointer_type(),
        }
    }

    fn enter_frame(&self) {
        let (ty, outer) = (self.frame_type(), self.get(RBP));
        let (bytes, level) = (i64::from(ty.bytes()), i64::from(self.instruction.immediate8_2nd() % 32));
        let frame = self.address_of(self.stack_slot(-bytes));
        let top = self.address_of(self.on_stack(frame, -bytes * level - i64::from(self.instruction.immediate16())));
        if level > 1 {
            // The new links may overwrite the old, so this could not run again after a fault between them.
            [1, level - 1].into_iter().for_each(|depth| _ = self.load(ty, self.on_stack(outer, -bytes * depth)));
            for place in [frame, self.address_of(self.on_stack(frame, -bytes * level)), top] {
                self.probe_store(place, ty.bytes());
            }
        }
        self.store(ty, frame, outer);
        for depth in 1..=level {
            let link = if depth < level { self.load(ty, self.on_stack(outer, -bytes * depth)) } else { frame };
            self.store(ty, self.on_stack(frame, -bytes * depth), link);
        }
        self.probe_store(top, ty.bytes());
        self.write_register(ty, RBP, frame);
        self.set(RSP, top);
    }
}
