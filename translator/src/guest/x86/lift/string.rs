//! The string instructions.
//!
//! A repeated instruction does some of its work, updates its registers and branches to itself while any is left, so
//! a fault or a signal finds it where the processor would.

use iced_x86::Mnemonic::*;
use iced_x86::OpKind;

use super::{Lifted, Lifter};
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Address, Condition, Int};
use crate::guest::x86::state::{CONTROL_FLAGS, DIRECTION_FLAG, RAX, RCX, RDI, RSI};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Move,
    Store,
    Load,
    Compare,
    Scan,
}

/// A string instruction, taken apart.
#[derive(Clone, Copy)]
struct Shape {
    operation: Operation,
    element: Type,
    /// The type of the pointers and the count.
    pointer: Type,
    /// Not zero if the pointers go down.
    down: Int,
}

impl Lifter<'_, '_> {
    pub(super) fn string(&self) -> Lifted {
        let operation = match self.mnemonic {
            // SSE2 has a `movsd` and a `cmpsd` too.
            _ if !self.instruction.is_string_instruction() => return None,
            Movsb | Movsw | Movsd | Movsq => Operation::Move,
            Stosb | Stosw | Stosd | Stosq => Operation::Store,
            Lodsb | Lodsw | Lodsd | Lodsq => Operation::Load,
            Cmpsb | Cmpsw | Cmpsd | Cmpsq => Operation::Compare,
            Scasb | Scasw | Scasd | Scasq => Operation::Scan,
            _ => return None,
        };
        let element = Type::of_bytes(self.memory_bytes());
        let down = self.and(I32, self.get(CONTROL_FLAGS), DIRECTION_FLAG);
        let shape = Shape { operation, element, pointer: self.implicit_pointer_type(), down };
        if !self.instruction.has_rep_prefix() && !self.instruction.has_repne_prefix() {
            self.one_element(shape);
        } else if matches!(operation, Operation::Move | Operation::Store) && shape.pointer != I16 {
            self.in_bulk(shape);
        } else {
            self.element_by_element(shape);
        }
        Some(())
    }

    /// The type of the `rsi` or `rdi` that the instruction uses as an address.
    pub(super) fn implicit_pointer_type(&self) -> Type {
        match self.instruction.op_kind(self.is_register(0).into()) {
            OpKind::MemorySegSI | OpKind::MemorySegDI | OpKind::MemoryESDI => I16,
            OpKind::MemorySegESI | OpKind::MemorySegEDI | OpKind::MemoryESEDI => I32,
            _ => I64,
        }
    }

    /// The address in `register`, in the segment that a prefix names.
    pub(super) fn implicit_address(&self, register: usize) -> Address {
        self.in_segment(Address::at(self.extended(self.implicit_pointer_type(), self.get(register))))
    }

    fn string_destination(&self, shape: Shape) -> Int {
        self.extended(shape.pointer, self.get(RDI))
    }

    fn advance(&self, shape: Shape, bytes: Int) {
        let step =
            |register| self.write_register(shape.pointer, register, self.add(shape.pointer, self.get(register), bytes));
        if !matches!(shape.operation, Operation::Store | Operation::Scan) {
            step(RSI);
        }
        if shape.operation != Operation::Load {
            step(RDI);
        }
    }

    fn one_element(&self, shape: Shape) {
        let ty = shape.element;
        let value = match shape.operation {
            Operation::Store | Operation::Scan => self.get(RAX),
            _ => self.load(ty, self.implicit_address(RSI)),
        };
        match shape.operation {
            Operation::Load => self.write_register(ty, RAX, value),
            Operation::Move | Operation::Store => self.store(ty, self.string_destination(shape), value),
            _ => self.set_flags(self.flags_sub(ty, value, self.load(ty, self.string_destination(shape)))),
        }
        self.advance(shape, self.select(I64, shape.down, -i64::from(ty.bytes()), ty.bytes()));
    }

    fn element_by_element(&self, shape: Shape) {
        self.exit_if_compare(shape.pointer, Condition::Equal, self.get(RCX), 0, self.next());
        self.one_element(shape);
        let mut again = self.count_down(shape.pointer);
        if matches!(shape.operation, Operation::Compare | Operation::Scan) {
            let condition = if self.instruction.has_repne_prefix() { Condition::NotEqual } else { Condition::Equal };
            again = self.select(I64, self.holds(condition), again, 0);
        }
        self.exit_if(again, self.here());
    }

    fn in_bulk(&self, shape: Shape) {
        let Shape { element, pointer, down, .. } = shape;
        let count = self.extended(pointer, self.get(RCX));
        // With nothing to do, narrow registers keep their upper halves.
        if pointer != self.pointer_type() {
            self.exit_if_compare(pointer, Condition::Equal, count, 0, self.next());
        }
        // The ops take the sign as the direction. A count that large ends in a fault, however it is cut.
        let positive = match pointer {
            I64 => self.select(I64, self.compare(I64, Condition::Less, count, 0), i32::MAX >> 1, count),
            _ => count,
        };
        let directed = |count| self.select(I64, down, self.neg(I64, count), count);
        let to = self.string_destination(shape);
        let done = match shape.operation {
            Operation::Move => self.copy(element, to, self.address_of(self.implicit_address(RSI)), directed(positive)),
            _ => self.fill(element, to, self.get(RAX), directed(positive)),
        };
        self.advance(shape, self.shift_left(I64, done, element.bytes().ilog2()));
        let left = self.sub(pointer, count, directed(done));
        self.set(RCX, left);
        self.exit_if(left, self.here());
    }
}
