//! Calls, returns and indirect jumps in mirrored code.
//!
//! The guest's stack holds only the guest's own return addresses. A call pushes one and then makes a host call, whose
//! address the callee drops at once: it is there to train the processor's return predictor. A return, or any indirect
//! transfer, goes wherever a table indexed by the low sixteen bits of its target says, and the code that it lands on
//! checks that it is the right place. Nothing here changes the flags.

use iced_x86::{OpKind, Register};

use super::Assist;
use super::block::Emitter;
use super::marks::{Saved, Shape};
use super::scan::{Class, Decoded};
use crate::GuestAddress;
use crate::cache::{Action, Anchor, DraftExit, EntryKind, Form, Patch};
use crate::engine::vcpu::offsets;
use crate::guest::x86::state::{RAX, RCX};
use crate::host::x64::{Assembler, Branch, emit};

const RAX_AND_RCX: Saved = 1 << RAX | 1 << RCX;

impl Emitter<'_> {
    /// Emits the way into the block's first instruction.
    pub fn prologue(&mut self, kind: EntryKind) {
        if !matches!(kind, EntryKind::Jump | EntryKind::Step) {
            self.draft.code.align(16);
        }
        let start = self.draft.code.offset();
        match kind {
            EntryKind::Jump | EntryKind::Step => self.entry(kind, start, None),
            EntryKind::Return => self.return_landing(),
            EntryKind::Call => {
                self.drop_host_address();
                self.entry(kind, start, None);
            }
            EntryKind::Indirect | EntryKind::Switch => {
                let is_switch = kind == EntryKind::Switch;
                self.saved = if is_switch { 1 << RCX } else { RAX_AND_RCX };
                self.mark(if is_switch { Shape::Aimed } else { Shape::AimedPushed });
                let biased = self.pc.0.wrapping_sub(self.routines.guard_bias());
                if let Ok(negated) = i32::try_from(biased.wrapping_neg() as i64) {
                    emit!(self.draft.code; lea rcx, [DWORD rax + negated]);
                    self.draft.relocate(4, Form::SignedNegated, Anchor::Guest, biased);
                } else {
                    emit!(self.draft.code; mov rcx, QWORD biased.wrapping_neg() as i64);
                    self.draft.relocate(8, Form::Negated, Anchor::Guest, biased);
                    emit!(self.draft.code; lea rcx, [rcx + rax]);
                }
                let disarm = self.guard_landing(kind);
                // Once `rax` is back, only this mark knows the target.
                self.mark(if is_switch { Shape::Inside } else { Shape::Pushed });
                self.restore();
                if !is_switch {
                    self.drop_host_address();
                }
                self.entry(kind, start, Some(disarm));
            }
        }
    }

    fn drop_host_address(&mut self) {
        self.mark(Shape::Pushed);
        emit!(self.draft.code; lea rsp, [rsp + 8]);
    }

    /// Emits a branch that is taken unless `rcx` equals the guard bias. Returns its displacement's offset.
    pub fn guard(&mut self) -> u32 {
        self.draft.code.bytes(self.routines.guard_code());
        self.draft.code.bytes(&[0; 4]);
        self.draft.code.offset() - 4
    }

    /// Sends a wrong arrival to the look-up routine, and returns the patch that sends every arrival there.
    fn guard_landing(&mut self, kind: EntryKind) -> Patch {
        let code = &mut self.draft.code;
        let start = code.offset();
        code.bytes(self.routines.guard_code());
        let miss = self.routines.gates.misses[kind.table().expect("landings are of probed kinds")];
        let displacement = code.displacement(4, miss.0).expect("the cache is smaller than 2 GiB").to_le_bytes();
        code.bytes(&displacement);
        self.draft.relocate(4, Form::Relative, Anchor::Cache, miss.0);
        Patch::new(start, self.routines.disarmed_guard())
    }

    /// Leaves in `rcx` an index that, times eight, addresses the slot of `kind`'s table. `cx` is still to be set.
    fn probe_table(&mut self, kind: EntryKind) {
        let table = self.routines.layout.probes[kind.table().expect("only probed kinds have a table")];
        emit!(self.draft.code; mov rcx, QWORD (table.0 / 8) as i64);
        self.draft.relocate(8, Form::Eighth, Anchor::Cache, table.0);
    }

    fn push_return_address(&mut self, call: &Decoded<'_>) {
        let form = match i32::try_from(call.next_pc().0) {
            Ok(address) => {
                emit!(self.draft.code; push DWORD address);
                Form::Signed
            }
            Err(_) => {
                self.draft.code.bytes(&[0xff, 0x35, 0, 0, 0, 0]); // push [rip + literal]
                Form::Literal
            }
        };
        self.draft.relocate(4, form, Anchor::Guest, call.next_pc().0);
    }

    pub fn call(&mut self, call: &Decoded<'_>, target: GuestAddress) {
        self.push_return_address(call);
        // A call to the next instruction only reads the instruction pointer, and has no return to predict.
        if target == call.next_pc() {
            return;
        }
        self.mark(Shape::Pushed);
        if self.step {
            return self.jump(Branch::Jump, target);
        }
        self.exit(Branch::Call, target, Action::Link(EntryKind::Call));
        self.pc = call.next_pc();
        self.return_landing();
    }

    pub fn quick_return(&mut self) {
        emit!(self.draft.code; push rcx);
        self.mark(Shape::Returning);
        self.probe_table(EntryKind::Return);
        emit!(self.draft.code; mov cx, [rsp + 8]; push QWORD [rcx * 8]);
        self.mark(Shape::ReturningPushed);
        // The table has settled the low sixteen bits. The rest of a user address fits the landing's displacement.
        emit!(self.draft.code; mov ecx, 16; shrx rcx, [rsp + 16], rcx; ret);
    }

    fn return_landing(&mut self) {
        let start = self.draft.code.offset();
        self.mark(Shape::Returned);
        let minus_high = self.routines.guard_bias().wrapping_sub(self.pc.0 >> 16) as i64;
        if let Ok(minus_high) = i32::try_from(minus_high) {
            emit!(self.draft.code; lea rcx, [DWORD rcx + minus_high]);
            let biased = self.pc.0.wrapping_sub(self.routines.guard_bias() << 16);
            self.draft.relocate(4, Form::UpperNegated, Anchor::Guest, biased);
        } else {
            // Only five-level paging has such addresses. A return to one always takes the look-up routine.
            emit!(self.draft.code; mov ecx, 2);
        }
        let disarm = self.guard_landing(EntryKind::Return);
        emit!(self.draft.code; pop rcx);
        self.drop_host_address();
        self.entry(EntryKind::Return, start, Some(disarm));
    }

    /// A return that writes nothing to the stack, and takes `popped` bytes off it.
    pub fn careful_return(&mut self, popped: i32) {
        self.save(RAX);
        self.save(RCX);
        self.mark(Shape::Inside);
        emit!(self.draft.code; mov rax, [rsp]; lea rsp, [rsp + popped]);
        self.aimed_jump();
    }

    /// Emits a direct branch in place of one through a pointer that cannot change unannounced, which is how a program
    /// that is bound at start-up reaches its libraries. Says whether it did.
    fn through_constant_pointer(&mut self, decoded: &Decoded<'_>) -> bool {
        let slot = GuestAddress(decoded.instruction.ip_rel_memory_address());
        let has_base = matches!(decoded.instruction.segment_prefix(), Register::FS | Register::GS);
        let is_fixed = decoded.relative_at != 0 && !has_base && slot.0.is_multiple_of(8) && !self.step;
        let target = is_fixed.then(|| self.source.memory.constant_pointer(slot)).flatten();
        let Some(target) = target.filter(|&target| target != decoded.next_pc()) else { return false };
        // A thread may be in this block when another changes the pointer. Invalidation turns this `nop` into an exit.
        let (action, code) = (Action::Bind(self.guest_offset() as u16), &mut self.draft.code);
        code.nops(code.patch_padding(0));
        self.draft.pads.push(Patch::new(code.offset(), &Assembler::UNBOUND.to_le_bytes()));
        code.bytes(&u64::from(Assembler::BOUND).to_le_bytes());
        self.draft.exits.push(DraftExit { site: code.offset() - 4, target: slot, action });
        match decoded.class {
            Class::IndirectJump => self.exit(Branch::Jump, target, Action::Link(EntryKind::Jump)),
            _ => self.call(decoded, target),
        }
        true
    }

    pub fn indirect(&mut self, decoded: &Decoded<'_>) {
        if self.through_constant_pointer(decoded) {
            return;
        }
        let instruction = &decoded.instruction;
        let in_rax = instruction.op0_kind() == OpKind::Register && instruction.op0_register() == Register::RAX;
        self.save(RCX);
        if in_rax && decoded.class == Class::IndirectJump && !self.step {
            self.mark(Shape::Inside);
            self.probe_table(EntryKind::Switch);
            emit!(self.draft.code; mov cx, ax; jmp QWORD [rcx * 8]);
            self.saved = 0;
            return;
        }
        self.save(RAX);
        self.mark(Shape::Inside);
        if !in_rax {
            self.load_target(decoded);
        }
        if decoded.class == Class::IndirectJump {
            return self.aimed_jump();
        }
        self.push_return_address(decoded);
        if self.step {
            return self.aimed_jump();
        }
        // If the host call finds no room on the stack, the guest's call is complete all the same.
        self.mark(Shape::Aimed);
        self.probe_table(EntryKind::Indirect);
        emit!(self.draft.code; mov cx, ax; call QWORD [rcx * 8]);
        self.saved = 0;
        self.pc = decoded.next_pc();
        self.return_landing();
    }

    /// Jumps to the guest address in `rax`, with `rax` and `rcx` saved.
    fn aimed_jump(&mut self) {
        self.mark(Shape::Aimed);
        if self.step {
            emit!(self.draft.code; gs mov [offsets::PC], rax);
            self.mark(Shape::Stored);
            self.restore();
            return self.exit(Branch::Jump, self.pc, Assist::IndirectStep.into());
        }
        // Calls and jumps share their landings, so a jump makes room for the host address that it does not push.
        emit!(self.draft.code; lea rsp, [rsp - 8]);
        self.mark(Shape::AimedPushed);
        self.probe_table(EntryKind::Indirect);
        emit!(self.draft.code; mov cx, ax; jmp QWORD [rcx * 8]);
        self.saved = 0;
    }

    pub fn short_conditional(&mut self, decoded: &Decoded<'_>) {
        let (displacement, opcode) = decoded.bytes.split_last().expect("an instruction has bytes");
        self.draft.code.bytes(opcode);
        self.draft.code.bytes(&[2]);
        self.pc = decoded.next_pc();
        self.mark(Shape::Inside);
        emit!(self.draft.code; jmp BYTE >not_taken);
        self.mark_with(Shape::Taken, *displacement as i8 as Saved);
        let action = if self.step { Assist::Step.into() } else { Action::Link(EntryKind::Jump) };
        self.exit(Branch::Jump, decoded.target(), action);
        emit!(self.draft.code; not_taken:);
    }
}
