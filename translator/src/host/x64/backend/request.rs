//! Ops without inline code, which Rust runs through one routine that keeps every register, and the x87 unit.

use super::Emitter;
use super::encode::{Alu, Label, RAX, Reg, Rm, Source, extension};
use super::state::{Request, field};
use crate::Trap;
use crate::bytecode::{Address, Class, Condition, Int, Op, Opcode, Type};
use crate::host::x64::Branch;

const RESULT: Rm = field!(jit.operands);

/// Where the operands of an op are. An integer is in a register.
pub(super) type Operands = [Option<Rm>; 3];

impl Emitter<'_> {
    /// Emits a request for the current op.
    pub fn request(&mut self, op: &Op) {
        let classes = op.opcode.row().operands;
        let operands = std::array::from_fn(|index| classes[index].map(|_| self.register(op.operands[index]).into()));
        self.call_rust(op, operands, None);
        if self.block.can_fault(op) {
            self.raise_if(Condition::NotEqual, if op.opcode.has_meaning() { Trap::Float } else { Trap::X87 }.into());
        }
        if let Some(class) = op.opcode.row().result {
            let result = self.target(class);
            self.code.copy(result, RESULT);
        }
    }

    /// Has Rust run `op`, and leaves the host's zero flag clear if that trapped. Operands in memory pass through `via`.
    fn call_rust(&mut self, op: &Op, operands: Operands, via: Option<Reg>) {
        for (index, operand) in operands.into_iter().enumerate() {
            let register = match (operand, via) {
                (Some(Rm::Reg(register)), _) => register,
                (Some(memory), Some(via)) => {
                    self.code.copy(via, memory);
                    via
                }
                _ => continue,
            };
            self.code.save(field!(jit.operands, index * 16), register);
            if !register.is_vector() {
                self.code.store(Type::I64, field!(jit.operands, index * 16 + 8), Source::Immediate(0));
            }
        }
        let head = Request::head(op.opcode, op.ty, op.modifier);
        self.code.store(Type::I32, field!(jit.request), Source::Immediate(head));
        self.code.store(Type::I32, field!(jit.request.immediate), Source::Immediate(op.immediate as i32));
        let is_pure = op.effects() == crate::bytecode::Effects::PURE && op.opcode != Opcode::Nop;
        self.code.branch(Branch::Call, self.routines.requests[usize::from(!is_pure)]);
    }

    /// Emits the slow path at `slow`, which has Rust compute `result` from the untouched operands and comes back here.
    pub fn repair(&mut self, slow: Label, op: &Op, operands: Operands, result: Option<Reg>) {
        let resume = self.code.label();
        self.code.bind(resume);
        self.out_of_line(slow, |this| {
            this.call_rust(op, operands, result);
            result.into_iter().for_each(|result| this.code.copy(result, RESULT));
            this.code.jump(resume);
        });
    }

    /// Emits `op` if it uses the x87 unit.
    pub fn x87(&mut self, op: &Op) -> bool {
        use Opcode::*;
        if !matches!(
            op.opcode,
            X87 | X87Access
                | X87Status
                | X87Flags
                | X87Wait
                | X87Tags
                | X87Save
                | X87Restore
                | MmxGet
                | MmxSet
                | MmxEmpty
        ) {
            return false;
        }
        if !std::mem::replace(&mut self.has_x87, true) {
            let slow = self.code.label();
            self.code.alu_with(Alu::Cmp, Type::I32, field!(jit.x87_is_loaded), 0);
            self.code.jump_if(crate::bytecode::Condition::Equal, slow);
            self.repair(slow, &Op::NOP, [None; 3], None);
        }
        let ([opcode, modrm], operand) = ((op.immediate as u16).to_be_bytes(), op.operands[0]);
        let mmx = extension(op.modifier);
        match op.opcode {
            X87 => self.code.bytes(&[opcode, modrm]),
            X87Access => {
                let sum = self.deferred(operand).map(|index| self.block.ops[index].address());
                let memory = self.address(sum.unwrap_or(Address::at(Int(operand))));
                self.code.plain(Type::I32, opcode.into(), extension(modrm >> 3), memory);
            }
            X87Status => {
                self.claim(&[RAX]);
                self.code.bytes(&[0xdf, 0xe0]); // fnstsw ax
                self.code.zero_extend(Type::I16, RAX, RAX);
                self.define(RAX);
            }
            X87Flags => self.with_host_flags(operand, &[opcode, modrm]),
            X87Wait => self.code.byte(0x9b),
            MmxEmpty => self.code.bytes(&[0x0f, 0x77]),
            MmxGet => {
                let result = self.target(Class::Vector);
                self.code.byte(0xf3);
                self.code.plain(Type::I32, 0x0fd6, result, mmx); // movq2dq
            }
            MmxSet => {
                let operand = self.register(operand);
                self.code.byte(0xf2);
                self.code.plain(Type::I32, 0x0fd6, mmx, operand); // movdq2q
            }
            _ => self.request(op),
        }
        true
    }
}
