//! Emits a mirrored block: copies each instruction, or hands it to the module that rewrites its kind.

use bumpalo::Bump;
use bumpalo::collections::Vec;
use iced_x86::Mnemonic;

use super::Assist;
use super::marks::{Mark, Saved, Shape};
use super::operand::Rewriter;
use super::probes::{OF_RUNS, Placed, Run};
use super::routines::Routines;
use super::scan::{Class, Decoded, Offsets, Scan};
use crate::cache::{Action, Anchor, Draft, DraftEntry, DraftExit, EntryKind, Form, Patch};
use crate::engine::Source;
use crate::engine::vcpu::offsets;
use crate::guest::x86::state::GS_BASE;
use crate::host::x64::{Branch, emit};
use crate::instrument::Probes;
use crate::{GuestAddress, Trap};

pub(super) struct Emitter<'a> {
    pub draft: &'a mut Draft,
    pub routines: &'a Routines,
    pub rewriter: &'a mut Rewriter,
    pub source: Source<'a>,
    /// Those of the first instruction. Any that cut the block into runs hold for the rest too.
    pub probes: Probes,
    pub run: Run,
    pub runs: &'a mut std::vec::Vec<Placed>,
    /// The block is one instruction that uses no short cut and always goes back to the dispatcher.
    pub step: bool,
    /// The guest instruction that new marks name.
    pub pc: GuestAddress,
    /// The registers that new marks list as saved.
    pub saved: Saved,
    last_mark: Mark,
    /// The guest and host offsets of the instructions that branches lead to, in order.
    labels: Vec<'a, (u32, u32)>,
    /// Branches that may lead to a later instruction of this block.
    forward: Vec<'a, DraftExit>,
}

impl<'a> Emitter<'a> {
    pub fn new(
        draft: &'a mut Draft,
        routines: &'a Routines,
        rewriter: &'a mut Rewriter,
        runs: &'a mut std::vec::Vec<Placed>,
        source: Source<'a>,
        kind: EntryKind,
        arena: &'a Bump,
    ) -> Self {
        let (labels, forward) = (Vec::new_in(arena), Vec::new_in(arena));
        let step = kind == EntryKind::Step;
        Self {
            draft,
            routines,
            rewriter,
            source,
            probes: source.memory.probes(source.pc),
            run: Run { end: source.pc, ..Run::default() },
            runs,
            step,
            pc: source.pc,
            saved: 0,
            last_mark: Mark::ORIGIN,
            labels,
            forward,
        }
    }

    pub fn block(mut self, kind: EntryKind, scan: &Scan<'_>) {
        self.prologue(kind);
        let is_ordinary = !self.source.volatile && !self.step;
        let mut checked_until = self.pc;
        let (has_runs, mut follows_on) = (self.probes.any(OF_RUNS), false);
        let mut rest = &scan.instructions[..];
        while let Some(decoded) = rest.first() {
            let offset = self.guest_offset() as usize;
            let starts_run = has_runs && self.pc == self.run.end;
            if starts_run && follows_on {
                self.note_sequence(self.pc);
            }
            if self.source.volatile && self.pc == checked_until {
                checked_until = self.check_bytes(rest);
            } else if is_ordinary && scan.targets.contains(offset) {
                self.label(scan.loop_heads.contains(offset));
            }
            if starts_run {
                let start = self.source.pc;
                self.begin_run(rest, |pc| {
                    pc == checked_until || is_ordinary && scan.targets.contains((pc - start) as usize)
                });
            }
            follows_on = decoded.class.is_straight();
            if is_ordinary && !has_runs && decoded.is_verbatim() {
                rest = self.copy_run(rest, &scan.targets);
                continue;
            }
            self.probed_instruction(decoded);
            (self.pc, rest) = (decoded.next_pc(), &rest[1..]);
        }
        if scan.instructions.last().is_none_or(|last| last.class.falls_through()) {
            self.mark(Shape::Inside);
            if follows_on {
                self.note_sequence(self.pc);
            }
            self.jump(Branch::Jump, self.pc);
        }
        for exit in std::mem::replace(&mut self.forward, Vec::new_in(self.labels.bump())) {
            match self.label_of(exit.target) {
                Some(host) => self.draft.code.resolve(exit.site, host),
                None => self.draft.exits.push(exit),
            }
        }
        // A block that only jumps to another's call still belongs to its page.
        self.draft.guest = self.source.pc..self.pc.max(self.source.pc + 1);
    }

    /// Copies the first instruction, and those after it up to one that is rewritten or branched to. Returns the rest.
    fn copy_run<'b, 'c>(&mut self, mut instructions: &'b [Decoded<'c>], targets: &Offsets) -> &'b [Decoded<'c>] {
        self.mark(Shape::Start);
        let start = self.guest_offset() as usize;
        let mut end = start;
        while let [decoded, rest @ ..] = instructions {
            let length = decoded.bytes.len() as u32;
            (end, instructions) = (end + length as usize, rest);
            if !rest.first().is_some_and(Decoded::is_verbatim) || targets.contains(end) {
                break;
            }
            let Mark { host, guest, .. } = self.last_mark;
            self.add_mark(Mark { host: host + length, guest: guest + length, shape: Shape::Start, saved: 0 });
        }
        self.draft.code.bytes(&self.source.bytes[start..end]);
        self.pc = self.source.pc + end as u64;
        instructions
    }

    pub fn guest_offset(&self) -> u32 {
        (self.pc - self.source.pc) as u32
    }

    /// Says how the code from here on relates to the guest's state.
    pub fn mark(&mut self, shape: Shape) {
        self.mark_with(shape, self.saved);
    }

    pub fn mark_with(&mut self, shape: Shape, saved: Saved) {
        // Entering such a block in the middle would skip its check or a probe, or stop after one instruction.
        let is_closed = self.source.volatile || self.probes.any(OF_RUNS);
        let shape = match shape {
            Shape::Start if is_closed || self.step => Shape::Inside,
            Shape::StartBelowStack if is_closed => Shape::InsideBelowStack,
            shape => shape,
        };
        self.add_mark(Mark { host: self.draft.code.offset(), guest: self.guest_offset(), shape, saved });
    }

    /// Lets other blocks jump here, though the block is cut into runs.
    pub fn mark_entry(&mut self) {
        let shape = if self.source.volatile || self.step { Shape::Inside } else { Shape::Start };
        self.add_mark(Mark { host: self.draft.code.offset(), guest: self.guest_offset(), shape, saved: 0 });
    }

    fn add_mark(&mut self, mark: Mark) {
        self.draft.map.push(mark.pack(self.last_mark));
        self.last_mark = mark;
    }

    /// Frees a register until [`Self::restore`]. The next mark must come before it changes.
    pub fn save(&mut self, register: usize) {
        emit!(self.draft.code; gs mov [offsets::int(register)], Rq(register as u8));
        self.saved |= 1 << register;
    }

    /// Reloads every saved register.
    pub fn restore(&mut self) {
        while self.saved != 0 {
            let register = self.saved.trailing_zeros() as usize;
            self.saved &= self.saved - 1;
            emit!(self.draft.code; gs mov Rq(register as u8), [offsets::int(register)]);
        }
    }

    /// Opens a way in whose prologue started at `prologue` and ends here.
    pub fn entry(&mut self, kind: EntryKind, prologue: u32, disarm: Option<Patch>) {
        self.draft.entries.push(DraftEntry { pc: self.pc, kind, prologue, body: self.draft.code.offset(), disarm });
    }

    fn label(&mut self, is_loop_head: bool) {
        if is_loop_head {
            self.mark(Shape::Inside);
            self.draft.code.align(16);
            // A back edge is an exit like any other, so that invalidation gets a spinning thread out.
            self.entry(EntryKind::Jump, self.draft.code.offset(), None);
        }
        self.labels.push((self.guest_offset(), self.draft.code.offset()));
    }

    fn label_of(&self, target: GuestAddress) -> Option<u32> {
        let offset = u32::try_from(target - self.source.pc).ok()?;
        self.labels.binary_search_by_key(&offset, |label| label.0).ok().map(|at| self.labels[at].1)
    }

    pub fn exit(&mut self, branch: Branch, target: GuestAddress, action: Action) {
        let site = self.draft.code.patchable(branch);
        self.draft.exits.push(DraftExit { site, target, action });
    }

    /// Emits a direct branch to a guest address.
    pub fn jump(&mut self, branch: Branch, target: GuestAddress) {
        if self.step {
            return self.exit(branch, target, Assist::Step.into());
        }
        let exit = DraftExit { site: self.draft.code.patchable(branch), target, action: Action::Link(EntryKind::Jump) };
        if target > self.pc { self.forward.push(exit) } else { self.draft.exits.push(exit) }
    }

    pub fn instruction(&mut self, decoded: &Decoded<'_>) {
        let instruction = &decoded.instruction;
        let is_quick_return = decoded.class == Class::Return && instruction.op_count() == 0 && !self.step;
        self.mark(if is_quick_return { Shape::StartBelowStack } else { Shape::Start });
        match decoded.class {
            Class::Nop => {}
            Class::Plain | Class::Edited => {
                self.copy(decoded);
                if self.step && matches!(instruction.mnemonic(), Mnemonic::Pushf | Mnemonic::Pushfq) {
                    self.finish_in_rust(decoded, Assist::PushedFlags);
                }
            }
            Class::PopFlags => {
                self.copy(decoded);
                self.pc = decoded.next_pc();
                self.mark(Shape::Inside);
                // If the trap flag is now set, the processor traps after this, with the guest no further on.
                emit!(self.draft.code; nop);
                if self.step {
                    self.finish_in_rust(decoded, Assist::PoppedFlags);
                }
            }
            Class::Signal => {
                self.copy(decoded);
                self.pc = decoded.next_pc();
                self.mark(Shape::Inside);
                self.jump(Branch::Jump, self.pc);
            }
            // iced numbers conditions from one, in the processor's order.
            Class::Conditional => self.jump(Branch::If(instruction.condition_code() as u8 - 1), decoded.target()),
            Class::ShortConditional => self.short_conditional(decoded),
            Class::Jump => self.jump(Branch::Jump, decoded.target()),
            Class::Call => self.call(decoded, decoded.target()),
            Class::IndirectJump | Class::IndirectCall => self.indirect(decoded),
            Class::Return if is_quick_return => self.quick_return(),
            Class::Return => self.careful_return(instruction.stack_pointer_increment()),
            Class::SystemCall if self.step => {
                self.exit(Branch::Jump, decoded.next_pc(), Action::Trap(Trap::SystemCall))
            }
            Class::SystemCall => {
                let next = decoded.next_pc().0;
                for (half, form) in [(0, Form::LowHalf), (1, Form::HighHalf)] {
                    emit!(self.draft.code; gs mov DWORD [offsets::PC + half * 4], (next >> (half * 32)) as i32);
                    self.draft.relocate(4, form, Anchor::Guest, next);
                }
                self.draft.code.branch(Branch::Jump, self.routines.system_call);
                self.draft.relocate(4, Form::Relative, Anchor::Cache, self.routines.system_call.0);
            }
            Class::Cpuid => {
                self.note_sequence(decoded.next_pc());
                self.exit(Branch::Jump, decoded.next_pc(), Assist::Cpuid.into());
            }
            Class::Components => {
                // A signal before the exit finds the instruction still to run, which does no harm.
                self.copy(decoded);
                self.note_sequence(decoded.next_pc());
                self.exit(Branch::Jump, decoded.next_pc(), Assist::Components.into());
            }
            Class::SaveState(components) => self.save_state(decoded, components),
            Class::GsBase => self.gs_base(decoded),
            Class::Trap(trap) => {
                let pc = if trap == Trap::LegacySystemCall { decoded.next_pc() } else { decoded.pc() };
                self.exit(Branch::Jump, pc, Action::Trap(trap));
            }
        }
    }

    fn finish_in_rust(&mut self, decoded: &Decoded<'_>, assist: Assist) {
        self.pc = decoded.next_pc();
        self.mark(Shape::Inside);
        self.exit(Branch::Jump, self.pc, assist.into());
    }

    fn gs_base(&mut self, decoded: &Decoded<'_>) {
        let register = decoded.instruction.op0_register();
        let (number, slot) = (register.number() as u8, offsets::int(GS_BASE));
        match (decoded.instruction.mnemonic(), register.is_gpr64()) {
            (Mnemonic::Rdgsbase, true) => emit!(self.draft.code; gs mov Rq(number), [slot]),
            (Mnemonic::Rdgsbase, false) => emit!(self.draft.code; gs mov Rd(number), [slot]),
            (_, true) => emit!(self.draft.code; gs mov [slot], Rq(number)),
            (_, false) => emit!(self.draft.code; gs mov [slot], Rd(number); gs mov DWORD [slot + 4], 0),
        }
    }
}
