//! The ops of instrumentation, and the routines through which they call the observer.

use super::Emitter;
use super::encode::{Alu, Code, RAX, RBP, RBX, RCX, RDX, RSI, RSP, Reg, Rm, Source, XMM0, extension};
use super::faults::Raised;
use super::homes::Homes;
use super::routines::{HOST_STACK, RDI, load_guest_mxcsr, restore_default_mxcsr};
use super::state::{BIAS, FLAGS_MEMORY, field, slot_memory};
use crate::HostAddress;
use crate::bytecode::Type::{I8, I32, I64};
use crate::bytecode::{Address, Condition, Effects, Int, Op, Opcode};
use crate::host::x64::{Branch, emit};
use crate::instrument::call_out::Reason;
use crate::sandbox::WINDOW_SIZE;

/// Emits a routine that takes the guest's PC in `rax` and the reason in `ecx`, and calls `serve` with the guest's
/// registers in their slots. If that gives `false`, it goes to `abandon` on the host's stack.
///
/// With a `resolver` for the flags it is called, and returns the op's result in `rax`. With none it is jumped to, and
/// ends as the guest's return does.
pub(super) fn routine(
    code: &mut Code,
    pinned: &Homes,
    serve: u64,
    resolver: Option<HostAddress>,
    abandon: HostAddress,
    defers_mxcsr: bool,
) -> HostAddress {
    let start = code.out.here();
    code.save(field!(cpu.pc), RAX);
    pinned.pairs().for_each(|(host, guest)| code.save(slot_memory(guest), host));
    match resolver {
        Some(resolver) => {
            super::flags::load_word(code, resolver);
            // The observer may run the guest itself, on the same return stack.
            emit!(code.out; pop r12);
        }
        None => code.store(I64, FLAGS_MEMORY, Source::Immediate(0)),
    }
    code.save(field!(jit.return_pointer), RSP);
    code.copy(RBX, RSP);
    code.copy(RSP, HOST_STACK);
    restore_default_mxcsr(code);
    code.lea(I64, RDI, Rm::based(RBP, -BIAS));
    code.copy(RSI, RCX);
    emit!(code.out; mov rax, QWORD serve as i64; call rax);
    code.test(I8, RAX, RAX.into());
    code.jump_if(Condition::Equal, abandon);
    code.copy(RSP, RBX);
    if resolver.is_some() {
        emit!(code.out; push r12);
    }
    if !defers_mxcsr {
        load_guest_mxcsr(code);
    }
    pinned.pairs().for_each(|(host, guest)| code.copy(host, slot_memory(guest)));
    code.copy(RAX, if resolver.is_some() { field!(jit.operands) } else { field!(cpu.pc) });
    code.byte(0xc3);
    start
}

impl Emitter<'_> {
    /// Emits `op` if it is one of instrumentation's.
    pub fn instrumentation(&mut self, op: &Op) -> bool {
        match op.opcode {
            // AMD does not fuse a branch with a comparison whose operand is relative to `rip`, as a literal's is.
            Opcode::Guard if op.ty == I64 && self.block.int_constant(op.operands[1]) == Some(WINDOW_SIZE) => {
                let address = self.register(op.operands[0]);
                self.code.alu(Alu::Cmp, I64, address, field!(jit.window_size));
                self.raise_if(op.condition(), Raised::GUARD);
            }
            Opcode::Guard => {
                let condition = self.test(self.test_of_op(self.current));
                self.raise_if(condition, Raised::GUARD);
            }
            Opcode::CallOut => self.call_out(op),
            Opcode::HostFunction => {
                self.depart(super::FlagsNeed::Dead, None);
                self.state_reason(Reason::FUNCTION);
                self.code.jump(self.routines.function);
            }
            Opcode::Tally => {
                let counter = self.address(Address::local(Int::ZERO, op.immediate as i64));
                if self.block.int_constant(op.operands[0]) == Some(1) {
                    self.code.op(I64, 0xff, extension(0), counter); // inc
                } else {
                    let amount = self.register(op.operands[0]);
                    self.code.op(I64, 0x01, amount, counter); // add
                }
            }
            Opcode::CountEdge => {
                let counter = self.address(Address::local(Int(op.operands[0]), crate::sandbox::EDGES as i64));
                self.code.op(I8, 0xff, extension(0), counter); // inc
            }
            _ => return false,
        }
        true
    }

    /// Loads the guest's MXCSR, if this block needs it and a call to the host may have put it away.
    pub fn ensure_mxcsr(&mut self) {
        let needs_it = |op: &Op| op.effects().any(Effects::FLOAT) || op.opcode == Opcode::GetFloatEnvironment;
        if self.routines.defers_mxcsr && self.block.ops.iter().any(needs_it) {
            let (slow, resume) = (self.code.label(), self.code.label());
            self.code.alu_with(Alu::Cmp, I32, field!(jit.mxcsr_is_loaded), 0);
            self.code.jump_if(Condition::Equal, slow);
            self.code.bind(resume);
            self.out_of_line(slow, |this| {
                load_guest_mxcsr(this.code);
                this.code.jump(resume);
            });
        }
    }

    fn state_reason(&mut self, reason: Reason) {
        self.code.address(RAX, self.pc);
        self.code.constant(RCX, reason.0.into());
    }

    fn call_out(&mut self, op: &Op) {
        let reason = Reason(op.immediate as u32);
        if reason != Reason::BEFORE {
            for (index, &operand) in op.operands.iter().enumerate() {
                let register = self.register(operand);
                self.code.save(field!(jit.operands, index * 16), register);
                self.locked = 0;
            }
        }
        self.flush_flags(super::FlagsNeed::Possible);
        self.claim(&[RAX, RCX, RDX, XMM0, Reg(XMM0.0 + 1), Reg(XMM0.0 + 2), Reg(XMM0.0 + 3)]);
        self.change_homes(self.homes, &self.unit.homes[0]);
        self.state_reason(reason);
        self.code.branch(Branch::Call, self.routines.call_out);
        self.change_homes(&self.unit.homes[0], self.homes);
        self.code.flags = None;
        self.ensure_mxcsr();
        self.define(RAX);
    }
}
