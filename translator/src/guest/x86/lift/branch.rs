//! Near jumps, calls and returns.

use iced_x86::Code;
use iced_x86::Mnemonic::*;

use super::{Lifted, Lifter};
use crate::GuestAddress;
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Condition, Int};
use crate::guest::x86::state::RCX;

impl Lifter<'_, '_> {
    pub(super) fn branch(&self) -> Lifted {
        let instruction = self.instruction;
        let target = GuestAddress(instruction.near_branch_target());
        match self.mnemonic {
            Jo | Jno | Jb | Jae | Je | Jne | Jbe | Ja | Js | Jns | Jp | Jnp | Jl | Jge | Jle | Jg => {
                self.exit_if(self.own_condition(), target);
            }
            Jmp if instruction.is_jmp_short_or_near() => self.jump(target),
            Jmp if instruction.is_jmp_near_indirect() => self.jump_indirect(self.indirect_target()),
            Call if instruction.is_call_near() => {
                self.push_return_address();
                // Position-independent code calls the next instruction to learn its address, and never returns.
                if target != self.next() {
                    self.call(target, self.next());
                }
            }
            Call if instruction.is_call_near_indirect() => {
                let target = self.indirect_target();
                self.push_return_address();
                self.call_indirect(target, self.next());
            }
            Ret => {
                let bytes = instruction.stack_pointer_increment();
                let target = self.load(Type::of_bytes(bytes as usize - self.released_bytes()), self.stack_slot(0));
                self.move_stack_pointer(bytes.into());
                self.ret(target);
            }
            Jcxz => self.exit_if_compare(I16, Condition::Equal, self.get(RCX), 0, target),
            Jecxz => self.exit_if_compare(I32, Condition::Equal, self.get(RCX), 0, target),
            Jrcxz => self.exit_if_compare(I64, Condition::Equal, self.get(RCX), 0, target),
            Loop => self.exit_if(self.count_down(self.loop_counter_type()), target),
            Loope | Loopne => {
                let more = self.is_not_zero(I64, self.count_down(self.loop_counter_type()));
                self.exit_if(self.and(I32, more, self.own_condition()), target);
            }
            _ => return None,
        }
        Some(())
    }

    fn indirect_target(&self) -> Int {
        self.read_extended(self.type_of(0), 0)
    }

    fn push_return_address(&self) {
        self.push_value(self.stack_type(), self.code_address(self.next()));
    }

    /// The bytes of arguments that a return takes off the stack.
    pub(super) fn released_bytes(&self) -> usize {
        if self.instruction.op_count() == 0 { 0 } else { self.instruction.immediate16().into() }
    }

    /// Subtracts one from the count register, and gives what is left.
    pub(super) fn count_down(&self, ty: Type) -> Int {
        let count = self.sub(ty, self.get(RCX), 1);
        self.write_register(ty, RCX, count);
        count
    }

    fn loop_counter_type(&self) -> Type {
        use Code::*;
        match self.instruction.code() {
            Loop_rel8_16_CX | Loop_rel8_32_CX | Loope_rel8_16_CX | Loope_rel8_32_CX | Loopne_rel8_16_CX
            | Loopne_rel8_32_CX => I16,
            Loop_rel8_64_RCX | Loope_rel8_64_RCX | Loopne_rel8_64_RCX => I64,
            _ => I32,
        }
    }
}
