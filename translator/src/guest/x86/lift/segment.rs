//! Segment registers and far transfers, against the descriptor table that Linux gives a process.
//!
//! Every segment is flat except for the bases of `fs` and `gs`. There is no local descriptor table, and a far
//! transfer cannot change the mode.

use iced_x86::Mnemonic::*;
use iced_x86::{OpKind, Register};

use super::operand::Place;
use super::{Lifted, Lifter};
use crate::Trap;
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Condition, Int};
use crate::guest::x86::X86;
use crate::guest::x86::state::*;

/// The selector of the read-only segment whose limit is the processor's number.
const PROCESSOR_SELECTOR: u64 = 0x7b;
/// The bits of a selector that hold its requested privilege level.
const PRIVILEGE: u64 = 3;

/// The fixed segments that a process can see, with their access rights as `lar` gives them.
const FIXED_SEGMENTS: [(u64, u32); 4] = [
    (CODE_SELECTOR_32, 0xcf_fb00),
    (DATA_SELECTOR, 0xcf_f300),
    (CODE_SELECTOR_64, 0xaf_fb00),
    (PROCESSOR_SELECTOR, 0x40_f500),
];
/// The access rights of a thread-local segment.
const THREAD_AREA_RIGHTS: u32 = 0xdf_f300;

impl Lifter<'_, '_> {
    pub(super) fn segment(&self) -> Lifted {
        let register = self.instruction.op0_register();
        match self.mnemonic {
            Mov if register.is_segment_register() => self.load_segment(register, self.read(1)),
            Mov => self.write(0, self.selector(self.instruction.op1_register())),
            Push => self.push_value(self.stack_type(), self.selector(register)),
            Pop => {
                self.load_segment(register, self.load(self.stack_type(), self.stack_slot(0)));
                self.move_stack_pointer(self.stack_type().bytes().into());
            }
            Lds => self.load_far_pointer(Register::DS),
            Les => self.load_far_pointer(Register::ES),
            Lfs => self.load_far_pointer(Register::FS),
            Lgs => self.load_far_pointer(Register::GS),
            Lss => self.load_far_pointer(Register::SS),
            Jmp | Call => self.far_transfer(),
            Retf => {
                let bytes = self.instruction.stack_pointer_increment();
                let target = self.far_return_address(Type::of_bytes((bytes as usize - self.released_bytes()) / 2));
                self.move_stack_pointer(bytes.into());
                self.jump_indirect(target);
            }
            Iret => self.interrupt_return(I16),
            Iretd => self.interrupt_return(I32),
            Iretq => self.interrupt_return(I64),
            Lar => self.inspect_descriptor(|_, rights| rights),
            Lsl => self.inspect_descriptor(|selector, _| {
                self.select(I32, self.selects(selector, PROCESSOR_SELECTOR), self.processor_number(), -1)
            }),
            Verr => self.set_zero(self.is_not_zero(I32, self.access_rights(self.read(0)))),
            Verw => {
                let kind = self.and(I32, self.access_rights(self.read(0)), 0xa00);
                self.set_zero(self.compare(I32, Condition::Equal, kind, 0x200));
            }
            Arpl => {
                let (old, level) = (self.read(0), self.and(I16, self.read(1), PRIVILEGE));
                let raise = self.compare(I16, Condition::Below, self.and(I16, old, PRIVILEGE), level);
                let new = self.select(I16, raise, self.or(I16, self.and(I16, old, !PRIVILEGE), level), old);
                match self.place(0) {
                    // Memory need not be writable unless it changes.
                    Place::Memory(address) => {
                        let mask = self.vector_from_int(I16, self.neg(I16, raise));
                        self.store_masked(I16x8, self.address_of(address), mask, self.vector_from_int(I16, new));
                    }
                    register => self.write_place(I16, register, new),
                }
                self.set_zero(raise);
            }
            _ => return None,
        }
        Some(())
    }

    /// Whether either of the first two operands is a segment register.
    pub(super) fn names_segment_register(&self) -> bool {
        self.instruction.op0_register().is_segment_register() || self.instruction.op1_register().is_segment_register()
    }

    fn set_zero(&self, bit: Int) {
        self.set_flags(self.flags_with_zero(self.flags(), bit));
    }

    fn code_selector(&self) -> u64 {
        if self.mode == X86::Long { CODE_SELECTOR_64 } else { CODE_SELECTOR_32 }
    }

    /// The register that holds the selector of `segment`, if that can change.
    fn selector_register(segment: Register) -> Option<usize> {
        let changeable = [Register::ES, Register::DS, Register::FS, Register::GS];
        changeable.iter().position(|&known| known == segment).map(|index| SELECTORS + index)
    }

    fn selector(&self, segment: Register) -> Int {
        match Self::selector_register(segment) {
            Some(register) => self.get(register),
            None => self.int(if segment == Register::CS { self.code_selector() } else { DATA_SELECTOR }),
        }
    }

    /// Whether `selector` names the same descriptor as `known`.
    fn selects(&self, selector: Int, known: u64) -> Int {
        self.compare(I16, Condition::Equal, self.or(I16, selector, PRIVILEGE), known | PRIVILEGE)
    }

    /// The base of the thread-local segment that `selector` names, or zero for any other segment.
    fn segment_base(&self, selector: Int) -> Int {
        (0..3).fold(Int::ZERO, |otherwise, area| {
            let chosen = self.selects(selector, (FIRST_THREAD_AREA + area) * 8);
            self.select(I64, chosen, self.get(THREAD_AREA_BASES + area as usize), otherwise)
        })
    }

    /// The access rights of the segment that `selector` names, or zero if there is none.
    fn access_rights(&self, selector: Int) -> Int {
        let thread_area = self.select(I32, self.segment_base(selector), THREAD_AREA_RIGHTS, 0);
        let fixed = |otherwise, &(known, rights)| self.select(I32, self.selects(selector, known), rights, otherwise);
        FIXED_SEGMENTS.iter().fold(thread_area, fixed)
    }

    fn inspect_descriptor(&self, field: impl FnOnce(Int, Int) -> Int) {
        let selector = self.read(1);
        let rights = self.access_rights(selector);
        self.write_register_if(rights, self.type_of(0), self.place(0), field(selector, rights));
        self.set_zero(self.is_not_zero(I32, rights));
    }

    fn load_segment(&self, segment: Register, selector: Int) {
        let Some(register) = Self::selector_register(segment) else {
            return self.trap_if(self.compare(I16, Condition::NotEqual, selector, DATA_SELECTOR), Trap::Protection);
        };
        let loadable = self.or(I32, self.selects(selector, 0), self.access_rights(selector));
        self.trap_if(self.is_zero(I32, loadable), Trap::Protection);
        self.set(register, self.zero_extend(I16, selector));
        match segment {
            Register::FS => self.set(FS_BASE, self.segment_base(selector)),
            Register::GS => self.set(GS_BASE, self.segment_base(selector)),
            _ => {}
        }
    }

    /// The type and value of the offset in a far pointer in memory, and its selector.
    fn far_pointer(&self) -> (Type, Int, Int) {
        let (ty, address) = (Type::of_bytes(self.memory_bytes() - 2), self.address());
        (ty, self.load(ty, address), self.load(I16, address.plus(ty.bytes().into())))
    }

    fn load_far_pointer(&self, segment: Register) {
        let (_, offset, selector) = self.far_pointer();
        self.load_segment(segment, selector);
        self.write(0, offset);
    }

    fn require_own_code_segment(&self, selector: Int) {
        let other_mode = self.code_selector() ^ CODE_SELECTOR_32 ^ CODE_SELECTOR_64;
        self.trap_if(self.selects(selector, other_mode), Trap::Unsupported);
        self.trap_if(self.is_zero(I32, self.selects(selector, self.code_selector())), Trap::Protection);
    }

    fn far_transfer(&self) {
        let immediate =
            |ty, offset: u32| (ty, self.int(offset.into()), self.int(self.instruction.far_branch_selector().into()));
        let (ty, target, selector) = match self.instruction.op0_kind() {
            OpKind::FarBranch16 => immediate(I16, self.instruction.far_branch16().into()),
            OpKind::FarBranch32 => immediate(I32, self.instruction.far_branch32()),
            _ => self.far_pointer(),
        };
        self.require_own_code_segment(selector);
        if self.mnemonic == Call {
            let bytes = i64::from(ty.bytes());
            self.store(ty, self.stack_slot(-bytes), self.code_selector());
            self.store(ty, self.stack_slot(-2 * bytes), self.next());
            self.move_stack_pointer(-2 * bytes);
        }
        self.jump_indirect(target);
    }

    fn far_return_address(&self, ty: Type) -> Int {
        let target = self.load(ty, self.stack_slot(0));
        self.require_own_code_segment(self.load(I16, self.stack_slot(ty.bytes().into())));
        target
    }

    fn interrupt_return(&self, ty: Type) {
        let slot = |index: i64| self.load(ty, self.stack_slot(index * i64::from(ty.bytes())));
        let (target, rflags) = (self.far_return_address(ty), slot(2));
        if self.mode == X86::Long {
            let stack = slot(3);
            self.load_segment(Register::SS, slot(4));
            self.set(RSP, stack);
        } else {
            self.move_stack_pointer(3 * i64::from(ty.bytes()));
        }
        self.set_rflags(ty, rflags);
        self.jump_indirect(target);
    }
}
