//! The x87 instructions. The coprocessor does the work, so lifting only passes on addresses and flags.

use iced_x86::Mnemonic::*;
use iced_x86::OpKind;

use super::{Lifted, Lifter};
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Address, Int, Vector};
use crate::guest::x86::state::RAX;

const FNINIT: u16 = 0xdbe3;
/// The exception masks in the control word.
const ALL_MASKED: u128 = 0x3f;
/// The size of a register in memory.
const EXTENDED_BYTES: usize = 10;
/// The part of the image that holds `st0`. The other registers follow.
pub(super) const FIRST_REGISTER_PART: usize = 2;

impl Lifter<'_, '_> {
    pub(super) fn floating_point_unit(&self) -> Lifted {
        if self.mnemonic == Wait {
            self.x87_wait();
            return Some(());
        }
        let encoding = self.x87_encoding()?;
        match self.mnemonic {
            Fcmovb | Fcmove | Fcmovbe | Fcmovu | Fcmovnb | Fcmovne | Fcmovnbe | Fcmovnu => {
                self.x87_flags(self.flags(), encoding);
            }
            Fcomi | Fcomip | Fucomi | Fucomip => self.set_flags(self.x87_flags(0, encoding)),
            Fnstsw if self.is_register(0) => self.write_register(I16, RAX, self.x87_status()),
            Fnstenv | Fnsave => self.store_environment(),
            Fldenv | Frstor => self.load_environment(),
            _ if self.instruction.op_kinds().any(|kind| kind == OpKind::Memory) => {
                self.x87_access(self.address_of(self.address()), self.memory_bytes(), encoding);
            }
            _ => self.x87(encoding),
        }
        Some(())
    }

    /// The opcode and ModRM bytes, if this is an x87 instruction.
    fn x87_encoding(&self) -> Option<u16> {
        let is_prefix = |byte: &u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf2 | 0xf3);
        match self.bytes[self.bytes.iter().position(|byte| !is_prefix(byte))?..] {
            [opcode @ 0xd8..=0xdf, modrm @ 0xc0..=0xff, ..] => Some(u16::from_be_bytes([opcode, modrm])),
            [opcode @ 0xd8..=0xdf, modrm, ..] => Some(u16::from_be_bytes([opcode, modrm & 0x38])),
            _ => None,
        }
    }

    fn load_extended(&self, address: Address) -> Vector {
        self.insert_lane(I16x8, self.load_vector(I64, address), self.load(I16, address.plus(8)), 4)
    }

    fn store_extended(&self, address: Address, value: Vector) {
        self.store_vector(I64, address, value);
        self.store(I16, address.plus(8), self.extract_lane(I16x8, value, 4));
    }

    /// The type of the seven fields of an environment, and whether the registers follow them.
    fn environment_layout(&self) -> (Type, bool) {
        let with_registers = matches!(self.mnemonic, Fnsave | Frstor);
        let bytes = self.memory_bytes() - if with_registers { 8 * EXTENDED_BYTES } else { 0 };
        (Type::of_bytes(bytes / 7), with_registers)
    }

    fn saved_register(address: Address, field: Type, register: usize) -> Address {
        address.plus(7 * i64::from(field.bytes()) + (register * EXTENDED_BYTES) as i64)
    }

    fn store_environment(&self) {
        let (address, (field, with_registers)) = (self.address(), self.environment_layout());
        self.probe_store(self.address_of(address), self.memory_bytes());
        self.x87_save();
        let head = self.x87_get_image(0);
        let word = |lane| self.extract_lane(I16x8, head, lane);
        // The unused half of a 32-bit field reads as ones. The last instruction and operand are not recorded.
        let padded = |value| self.or(I32, value, 0xffff_0000_u32);
        let zero = Int::ZERO;
        let fields = [padded(word(0)), padded(word(1)), padded(self.x87_tags()), zero, zero, zero, padded(zero)];
        for (index, value) in (0..).zip(fields) {
            self.store(field, address.plus(index * i64::from(field.bytes())), value);
        }
        if with_registers {
            for register in 0..8 {
                let value = self.x87_get_image(FIRST_REGISTER_PART + register);
                self.store_extended(Self::saved_register(address, field, register), value);
            }
            self.x87(FNINIT);
        } else {
            self.x87_set_image(self.vector_or(head, ALL_MASKED), 0);
            self.x87_restore();
        }
    }

    fn load_environment(&self) {
        let (address, (field, with_registers)) = (self.address(), self.environment_layout());
        self.x87_wait();
        let fields: [Int; 7] =
            std::array::from_fn(|index| self.load(field, address.plus(index as i64 * i64::from(field.bytes()))));
        let [control, status, tags, ..] = fields;
        let load_register = |register| self.load_extended(Self::saved_register(address, field, register));
        let registers: Option<[Vector; 8]> = with_registers.then(|| std::array::from_fn(load_register));
        // The image has one bit for each register, set unless both bits of its tag are.
        let in_use = self.gather_bits(I32, self.not(I32, self.and(I32, tags, self.shift_right(I32, tags, 1))), 0x5555);
        let head = self.deposit(I8, self.deposit(I16, self.zero_extend(I16, control), status, 16), in_use, 32);
        self.x87_save();
        let registers = registers.unwrap_or_else(|| self.registers_under_new_top(status));
        self.x87_set_image(self.vector_from_int(I64, head), 0);
        for (register, value) in registers.into_iter().enumerate() {
            self.x87_set_image(value, FIRST_REGISTER_PART + register);
        }
        self.x87_restore();
    }

    /// The saved registers in the order that they have once the status word is `status`. The image lists them from
    /// the top of the stack, and a new top must leave each where it is.
    fn registers_under_new_top(&self, status: Int) -> [Vector; 8] {
        const TOP: u32 = 11;
        let old_status = self.extract_lane(I16x8, self.x87_get_image(0), 1);
        let turn = self.sub(I32, self.shift_right(I32, status, TOP), self.shift_right(I32, old_status, TOP));
        let registers = std::array::from_fn(|register| self.x87_get_image(FIRST_REGISTER_PART + register));
        [1, 2, 4].into_iter().fold(registers, |registers: [Vector; 8], step| {
            let turns = self.and(I32, turn, step);
            std::array::from_fn(|index| self.vector_select(turns, registers[(index + step) % 8], registers[index]))
        })
    }
}
