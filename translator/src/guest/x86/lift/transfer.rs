//! Moves, extensions and exchanges of general registers.

use iced_x86::Mnemonic::*;

use super::operand::Place;
use super::{Lifted, Lifter};
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Address, AtomicOperation, Carry, Condition, Int};
use crate::guest::x86::state::{RAX, RBX, RCX, RDX};

impl Lifter<'_, '_> {
    pub(super) fn transfer(&self) -> Lifted {
        match self.mnemonic {
            Mov if self.names_segment_register() => return None,
            Mov | Movnti => self.move_operand(),
            Movzx => self.write(0, self.read_extended(self.type_of(1), 1)),
            Movsx | Movsxd => self.write(0, self.signed(self.type_of(0), self.type_of(1), self.read(1))),
            Lea => self.load_effective_address(),
            Cmovo | Cmovno | Cmovb | Cmovae | Cmove | Cmovne | Cmovbe | Cmova | Cmovs | Cmovns | Cmovp | Cmovnp
            | Cmovl | Cmovge | Cmovle | Cmovg => {
                let (source, old) = (self.read(1), self.read(0));
                self.write(0, self.select(self.type_of(0), self.own_condition(), source, old));
            }
            Seto | Setno | Setb | Setae | Sete | Setne | Setbe | Seta | Sets | Setns | Setp | Setnp | Setl | Setge
            | Setle | Setg => self.write(0, self.own_condition()),
            Cbw => self.widen_accumulator(I16, I8),
            Cwde => self.widen_accumulator(I32, I16),
            Cdqe => self.widen_accumulator(I64, I32),
            Cwd => self.spread_sign(I16),
            Cdq => self.spread_sign(I32),
            Cqo => self.spread_sign(I64),
            // The manual leaves the 16-bit form undefined, and processors clear the register.
            Bswap if self.type_of(0) == I16 => self.write(0, Int::ZERO),
            Bswap => self.write(0, self.reverse_bytes(self.type_of(0), self.read(0))),
            Movbe => self.write(0, self.reverse_bytes(self.type_of(0), self.read(1))),
            Xlatb => self.write_register(I8, RAX, self.load(I8, self.address())),
            Xchg => self.exchange(),
            Xadd => self.exchange_and_add(),
            Cmpxchg => self.compare_and_exchange(),
            Cmpxchg8b => self.compare_and_exchange_8(),
            Cmpxchg16b => self.compare_and_exchange_16(),
            Prefetch | Prefetchw | Prefetchnta | Prefetcht0 | Prefetcht1 | Prefetcht2 => self.prefetch(self.address()),
            // All but the first few are hints of later extensions, in encodings that were reserved as no-ops.
            Nop | Reservednop | Pause | Prefetchwt1 | Prefetchit0 | Prefetchit1 | Endbr32 | Endbr64 | Rdsspd
            | Rdsspq | Cldemote => {}
            _ => return None,
        }
        Some(())
    }

    fn move_operand(&self) {
        let (ty, place) = (self.type_of(0), self.place(0));
        let clears_top = ty == I32 && matches!(place, Place::Low(_));
        self.write_place(ty, place, if clears_top { self.read_extended(ty, 1) } else { self.read(1) });
    }

    fn load_effective_address(&self) {
        let offset = self.offset();
        let narrow = self.type_of(0) == I32;
        if (offset.base, offset.index) == (Int::ZERO, Int::ZERO) {
            return self.write(0, self.int(offset.offset as u64 & self.type_of(0).mask()));
        }
        self.write(0, self.address_of(Address { wrap32: offset.wrap32 || narrow, ..offset }));
    }

    fn widen_accumulator(&self, to: Type, from: Type) {
        self.write_register(to, RAX, self.sign_extend(to, from, self.get(RAX)));
    }

    fn spread_sign(&self, ty: Type) {
        self.write_register(ty, RDX, self.shift_right_signed(ty, self.get(RAX), ty.bits() - 1));
    }

    fn exchange(&self) {
        let (ty, new) = (self.type_of(0), self.read_extended(self.type_of(0), 1));
        if self.is_memory(0) {
            let address = self.address_of(self.address());
            return self.write(1, self.atomic_update(ty, AtomicOperation::Swap, address, new));
        }
        self.write(1, self.read_extended(ty, 0));
        self.write(0, new);
    }

    fn exchange_and_add(&self) {
        let (ty, addend) = (self.type_of(0), self.read(1));
        let add = |old| self.add(ty, old, addend);
        let (old, _) = self.modify(ty, self.place(0), add, || (AtomicOperation::Add, addend));
        if !self.same_register(0, 1) {
            self.write(1, self.extended(ty, old));
        }
        self.set_flags(self.flags_add(ty, old, addend, Carry::Plain));
    }

    /// Stores `new` if memory holds `expected`, and gives what it held. Memory must be writable either way.
    fn swap_if_equal(&self, ty: Type, expected: Int, new: Int) -> Int {
        let address = self.address();
        if self.instruction.has_lock_prefix() {
            return self.compare_swap(ty, self.address_of(address), expected, new);
        }
        let old = self.load(ty, address);
        self.store(ty, address, self.select(ty, self.compare(ty, Condition::Equal, old, expected), new, old));
        old
    }

    fn compare_and_exchange(&self) {
        let (ty, expected, new) = (self.type_of(0), self.get(RAX), self.read_extended(self.type_of(0), 1));
        let old = if self.is_memory(0) { self.swap_if_equal(ty, expected, new) } else { self.read_extended(ty, 0) };
        let differs = self.compare(ty, Condition::NotEqual, expected, old);
        match ty {
            I32 => self.write_register_if(differs, ty, Place::Low(RAX), old),
            _ => self.write_register(ty, RAX, old),
        }
        if self.is_register(0) {
            self.write_register_if(self.compare(ty, Condition::Equal, expected, old), ty, self.place(0), new);
        }
        self.set_flags(self.flags_sub(ty, expected, old));
    }

    fn compare_and_exchange_8(&self) {
        let expected = self.register_pair(RDX, RAX);
        let old = self.swap_if_equal(I64, expected, self.register_pair(RCX, RBX));
        let differs = self.compare(I64, Condition::NotEqual, old, expected);
        self.write_register_if(differs, I32, Place::Low(RAX), self.zero_extend(I32, old));
        self.write_register_if(differs, I32, Place::Low(RDX), self.shift_right(I64, old, 32));
        self.set_flags(self.flags_with_zero(self.flags(), self.xor(I32, differs, 1)));
    }

    fn compare_and_exchange_16(&self) {
        let pair = |high, low| self.insert_lane(I64x2, self.vector_from_int(I64, self.get(low)), self.get(high), 1);
        let old = self.compare_swap_vector(self.address_of(self.address()), pair(RDX, RAX), pair(RCX, RBX));
        let (low, high) = (self.extract_lane(I64x2, old, 0), self.extract_lane(I64x2, old, 1));
        let difference = self.or(I64, self.xor(I64, low, self.get(RAX)), self.xor(I64, high, self.get(RDX)));
        self.set(RAX, low);
        self.set(RDX, high);
        self.set_flags(self.flags_with_zero(self.flags(), self.is_zero(I64, difference)));
    }

    /// The low halves of two registers as one number, such as `edx:eax`.
    fn register_pair(&self, high: usize, low: usize) -> Int {
        self.deposit(I32, self.get(low), self.get(high), 32)
    }
}
