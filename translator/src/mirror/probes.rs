//! [`Probes`] in mirrored code: tallies and the log of blocks. An instruction whose probe calls the observer is in no
//! block, and the dispatcher runs it as a single step.
//!
//! A probed block is cut into runs, and other blocks enter it only where one starts. The guest owns every register and
//! the flags, so a tally goes where the next instruction is about to overwrite what the tally uses.

use std::ops::Range;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use smallvec::SmallVec;

use super::block::Emitter;
use super::marks::Shape;
use super::scan::{Class, Decoded};
use crate::cache::{Action, DraftExit};
use crate::engine::vcpu::offsets;
use crate::guest::x86::state::{R8, RCX};
use crate::host::x64::{Branch, emit};
use crate::instrument::tally::{self, Progress};
use crate::instrument::{APPROACH, Approach, Probes, log};
use crate::{GuestAddress, HostAddress};

/// The probes that cut a block into runs.
pub(super) const OF_RUNS: Probes = Probes::COUNT.and(Probes::MARK).and(Probes::LOG);

/// The host code of a run that has a tally.
pub(super) struct Placed {
    pub code: Range<HostAddress>,
    /// From here on the tally has gone up.
    counted_from: HostAddress,
    slot: u32,
}

/// The run that a thread which stopped at `address` is in. `runs` are in the order of their code.
pub(super) fn progress(runs: &[Placed], address: HostAddress) -> Option<Progress> {
    let run =
        runs.get(runs.partition_point(|run| run.code.end <= address)).filter(|run| run.code.contains(&address))?;
    Some(Progress { slot: run.slot, is_counted: address >= run.counted_from })
}

/// How a tally is made without the guest noticing.
#[derive(Clone, Copy)]
pub(super) enum Method {
    /// By an exit that is taken once, or in a single step by a store.
    Mark,
    /// `inc`, before an instruction that overwrites its flags.
    OverFlags,
    /// Through a register that the next instruction overwrites.
    OverRegister(usize),
    /// Through a register that is saved and reloaded.
    Borrowing,
}

/// The run that is being emitted.
#[derive(Clone, Copy, Default)]
pub(super) struct Run {
    pub end: GuestAddress,
    /// The tally's slot, the instruction that it goes before, and how it is made.
    pub tally: Option<(u32, GuestAddress, Method)>,
}

/// Whether `instruction` always overwrites the flags that `inc` does, and reads none of them.
fn overwrites_flags(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    match instruction.mnemonic() {
        Add | Sub | Cmp | Test | And | Or | Xor | Inc | Dec | Neg | Adc | Sbb | Andn | Popcnt | Ptest | Vptest => true,
        Ucomiss | Ucomisd | Comiss | Comisd | Vucomiss | Vucomisd | Vcomiss | Vcomisd | Xadd | Cmpxchg => true,
        // These leave some of the flags undefined, which no program can rely on.
        Imul | Mul => true,
        Shl | Shr | Sar => instruction.op1_kind() == OpKind::Immediate8 && instruction.immediate8() & 31 != 0,
        _ => false,
    }
}

/// The register that `decoded` overwrites whole without reading it, if that is all that it does to any but `rsp`.
fn overwritten_register(decoded: &Decoded<'_>) -> Option<usize> {
    use Mnemonic::*;
    let instruction = &decoded.instruction;
    let target = instruction.op0_register();
    let is_move = matches!(instruction.mnemonic(), Mov | Movzx | Movsx | Movsxd | Lea | Pop);
    let sources = [instruction.op1_register(), instruction.memory_base(), instruction.memory_index(), Register::RSP];
    let is_unread = sources.iter().all(|source| source.full_register() != target.full_register());
    let is_whole = target.is_gpr32() || target.is_gpr64();
    (decoded.is_verbatim() && is_move && is_whole && is_unread).then(|| target.number())
}

fn can_fault(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Pop
        || instruction.op1_kind() == OpKind::Memory && instruction.mnemonic() != Mnemonic::Lea
}

/// The cheapest place for a run's tally.
fn place_tally(run: &[Decoded<'_>], is_mark: bool) -> (GuestAddress, Method) {
    let last = &run[run.len() - 1];
    if is_mark {
        // Nothing may part a comparison from its branch.
        let before = if last.class == Class::Conditional { &run[run.len().saturating_sub(2)] } else { last };
        return (before.pc(), Method::Mark);
    }
    let over_flags =
        run.iter().rfind(|decoded| decoded.class == Class::Plain && overwrites_flags(&decoded.instruction));
    let over_register = || {
        let candidates = run.iter().filter_map(|decoded| Some((decoded, overwritten_register(decoded)?)));
        let (decoded, register) = candidates.min_by_key(|(decoded, _)| can_fault(&decoded.instruction))?;
        Some((decoded.pc(), Method::OverRegister(register)))
    };
    over_flags
        .map(|decoded| (decoded.pc(), Method::OverFlags))
        .or_else(over_register)
        .unwrap_or((run[0].pc(), Method::Borrowing))
}

impl Emitter<'_> {
    /// Starts a run with the first of `instructions`. It ends before the first later one that `is_entered`.
    pub fn begin_run(&mut self, instructions: &[Decoded<'_>], is_entered: impl Fn(GuestAddress) -> bool) {
        let goes_on = |before: &Decoded<'_>, next: &Decoded<'_>| before.class.is_straight() && !is_entered(next.pc());
        let run = instructions.chunk_by(goes_on).next().unwrap_or_default();
        let end = run[run.len() - 1].next_pc();
        self.mark_entry();
        if self.probes.any(Probes::LOG) {
            self.log_block();
        }
        let addresses: SmallVec<[_; 32]> = run.iter().map(Decoded::pc).chain([end]).collect();
        let slot = self.probes.any(Probes::TALLIES).then(|| self.source.memory.tally(&addresses)).flatten();
        let tally = slot.map(|slot| {
            let here = self.draft.code.here();
            self.runs.push(Placed { code: here..here, counted_from: HostAddress(u64::MAX), slot });
            let (before, method) = place_tally(run, !self.probes.any(Probes::COUNT));
            (slot, before, method)
        });
        self.run = Run { end, tally };
    }

    /// Emits an instruction of the current run, with the run's tally if that goes before it.
    pub fn probed_instruction(&mut self, decoded: &Decoded<'_>) {
        let Some((slot, before, method)) = self.run.tally else { return self.instruction(decoded) };
        if before == decoded.pc() {
            self.tally(slot, method, &decoded.instruction);
        }
        if self.saved == 0 {
            self.instruction(decoded);
        } else {
            // The last mark still lists the register, for the sake of a fault.
            self.draft.code.bytes(decoded.bytes);
            self.saved = 0;
        }
        let end = self.draft.code.here();
        self.runs.last_mut().into_iter().for_each(|run| run.code.end = end);
    }

    fn tally(&mut self, slot: u32, method: Method, next: &Instruction) {
        let counter = tally::offset(slot);
        self.mark(Shape::Inside);
        match method {
            Method::Mark if self.step => return emit!(self.draft.code; gs mov BYTE [counter], 1),
            Method::Mark => {
                let site = self.draft.code.erasable();
                return self.draft.exits.push(DraftExit {
                    site,
                    target: GuestAddress(next.ip()),
                    action: Action::Mark,
                });
            }
            Method::OverFlags => emit!(self.draft.code; gs inc QWORD [counter]),
            Method::OverRegister(register) => self.count_through(register, can_fault(next), counter),
            // Taking turns keeps one tally from waiting for the reload of the one before.
            Method::Borrowing => self.count_through(R8 + slot as usize % 4, true, counter),
        }
        let here = self.draft.code.here();
        self.runs.last_mut().into_iter().for_each(|run| run.counted_from = here);
        if let Method::Borrowing = method {
            self.restore();
        }
    }

    fn count_through(&mut self, register: usize, is_saved: bool, counter: i32) {
        if is_saved {
            self.save(register);
            self.mark(Shape::Inside);
        }
        let register = register as u8;
        emit!(self.draft.code
            ; gs mov Rq(register), [counter]
            ; lea Rq(register), [Rq(register) + 1]
            ; gs mov [counter], Rq(register)
        );
    }

    fn log_block(&mut self) {
        let pc = self.pc.0;
        self.save(RCX);
        self.mark(Shape::Inside);
        emit!(self.draft.code
            ; gs movzx ecx, WORD [offsets::LOG]
            ; jrcxz >full
            ; gs mov rcx, [offsets::LOG]
            ; mov DWORD [rcx], pc as i32
            ; mov WORD [rcx + 4], (pc >> 32) as i16
            ; lea rcx, [rcx + 8]
            ; gs mov [offsets::LOG], rcx
            ; jmp BYTE >logged
            ; full:
            ; gs mov rcx, [offsets::int(RCX)]
        );
        self.exit(Branch::Jump, self.pc, Action::LogFull);
        emit!(self.draft.code; logged:);
        self.restore();
    }

    /// Says, to the probes that care, that control goes on to `next` by no branch.
    pub fn note_sequence(&mut self, next: GuestAddress) {
        if self.probes.any(Probes::LOG) {
            self.mark(Shape::Inside);
            self.save(RCX);
            self.mark(Shape::Inside);
            emit!(self.draft.code; gs mov rcx, [offsets::LOG]; mov BYTE [rcx + log::SEQUENCE_SHIFT as i32 / 8], 1);
            self.restore();
        }
        if self.source.memory.probes(next).any(Probes::CALLS) {
            let (word, place) = (Approach::Sequence.mark(next), offsets::int(APPROACH));
            emit!(self.draft.code; gs mov DWORD [place], word as i32; gs mov DWORD [place + 4], (word >> 32) as i32);
        }
    }
}
