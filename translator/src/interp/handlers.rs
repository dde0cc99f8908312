//! What each shape of cell does, other than to access memory.
//!
//! A body is inlined into one handler for each [`Kind`] that names it. There the kind is a constant, so the op's
//! meaning is inlined too and every test of the kind folds away.

use std::sync::atomic::{Ordering, fence};

use super::cell::{Cursor, Slot};
use super::frame::{Frame, Halt, PendingFlags, Recipe};
use super::kinds::Kind;
use super::memory;
use crate::bytecode::meaning::{Meaning, Parameters};
use crate::bytecode::{Class, Effects, Op, Opcode};
use crate::cpu::FLAGS;
use crate::host::x64::{primitives, x87};
use crate::instrument::call_out::{self, Reason};
use crate::{GuestAddress, Trap, Vcpu};

pub(super) type Body = fn(Kind, Step<'_>) -> Flow;

/// Where control goes after a cell.
pub(super) enum Flow {
    /// To the following cell.
    Next(Cursor),
    /// To the start of a block or to a stub, having run at most this many cells since the last.
    Enter(Cursor, u16),
    /// Nowhere. The frame says why.
    Halt,
}

/// A cell, and the frame that it was compiled for.
pub(super) struct Step<'a> {
    pub cell: Cursor,
    pub frame: &'a mut Frame,
}

impl Step<'_> {
    #[inline(always)]
    fn read<T: Copy>(&self, slot: Slot) -> T {
        // SAFETY: the compiler names only slots of the frame, writes each before it reads it, and keeps to its class.
        unsafe { (&raw const *self.frame).byte_add(slot.into()).cast::<T>().read() }
    }

    #[inline(always)]
    pub fn write<T: Copy>(&mut self, slot: Slot, value: T) {
        // SAFETY: as for `read`.
        unsafe { (&raw mut *self.frame).byte_add(slot.into()).cast::<T>().write(value) }
    }

    #[inline(always)]
    pub fn int(&self, slot: Slot) -> u64 {
        self.read(slot)
    }

    #[inline(always)]
    pub fn value(&self, class: Option<Class>, slot: Slot) -> u128 {
        match class {
            Some(Class::Int) => self.int(slot).into(),
            Some(Class::Vector) => self.read(slot),
            None => 0,
        }
    }

    #[inline(always)]
    fn operands(&self, [a, b, c]: [Option<Class>; 3]) -> [u128; 3] {
        [self.value(a, self.cell.a()), self.value(b, self.cell.b()), self.value(c, self.cell.c())]
    }

    #[inline(always)]
    pub fn next(self) -> Flow {
        Flow::Next(self.cell.next())
    }

    /// Ends a cell with its result.
    #[inline(always)]
    pub fn give<T: Copy>(mut self, result: T) -> Flow {
        self.write(self.cell.result(), result);
        self.next()
    }

    #[inline(always)]
    pub fn finish(self, class: Option<Class>, result: Result<u128, Trap>) -> Flow {
        match (result, class) {
            (Ok(bits), Some(Class::Int)) => self.give(bits as u64),
            (Ok(bits), Some(Class::Vector)) => self.give(bits),
            (Ok(_), None) => self.next(),
            (Err(trap), _) => self.raise(trap),
        }
    }

    #[inline(always)]
    pub fn raise(self, trap: Trap) -> Flow {
        self.frame.halt = Some(Halt::Raise(self.cell.pointer(), trap));
        Flow::Halt
    }

    #[inline(always)]
    fn halt_at(self, pc: u64, halt: Halt) -> Flow {
        (self.frame.cpu.pc, self.frame.halt) = (GuestAddress(pc), Some(halt));
        Flow::Halt
    }

    #[inline(always)]
    fn apply(&mut self, meaning: Option<Meaning>, parameters: Parameters, operands: [u128; 3]) -> Result<u128, Trap> {
        let Frame { cpu, float_unit, .. } = self.frame;
        meaning.ok_or(Trap::Unsupported)?.apply(parameters, operands, float_unit, &mut cpu.float_environment)
    }
}

#[inline(always)]
pub(super) fn compute(kind: Kind, mut step: Step<'_>) -> Flow {
    let result = step.apply(kind.meaning, kind.parameters(step.cell.low() as u8), step.operands(kind.operands));
    step.finish(kind.result, result)
}

#[inline(always)]
pub(super) fn compute_immediate(kind: Kind, mut step: Step<'_>) -> Flow {
    let operands = [step.int(step.cell.a()).into(), step.cell.immediate().into(), 0];
    let result = step.apply(kind.meaning, kind.parameters(0), operands);
    step.finish(kind.result, result)
}

/// An op without its operands, as the immediate of a general cell holds it.
#[derive(Clone, Copy)]
pub(super) struct Packed(pub u64);

impl Packed {
    pub fn new(op: &Op) -> Self {
        Self(op.opcode as u64 | (op.ty as u64) << 16 | u64::from(op.modifier) << 24 | op.immediate << 32)
    }

    #[inline(always)]
    fn unpack(self) -> (Opcode, Parameters) {
        let (ty, modifier) = (crate::bytecode::Type::ALL[usize::from((self.0 >> 16) as u8)], (self.0 >> 24) as u8);
        (Opcode::ALL[usize::from(self.0 as u16)], Parameters { ty, modifier, immediate: (self.0 >> 32) as u32 })
    }
}

#[inline(always)]
pub(super) fn general_int(_: Kind, step: Step<'_>) -> Flow {
    let (opcode, parameters) = Packed(step.cell.immediate()).unpack();
    let Some(Meaning::Int(function)) = Meaning::look_up(opcode) else { return step.raise(Trap::Unsupported) };
    let result = function(parameters, step.int(step.cell.a()), step.int(step.cell.b()), step.int(step.cell.c()));
    step.give(result)
}

#[inline(always)]
pub(super) fn general(_: Kind, step: Step<'_>) -> Flow {
    if run_general(step.cell, step.frame) { step.next() } else { Flow::Halt }
}

/// Says whether the guest goes on. It is out of line because a handler with variables on the stack cannot end in a
/// jump.
#[inline(never)]
fn run_general(cell: Cursor, frame: &mut Frame) -> bool {
    let mut step = Step { cell, frame };
    let (opcode, parameters) = Packed(cell.immediate()).unpack();
    let row = opcode.row();
    let operands @ [a, ..] = step.operands(row.operands);
    let result = match opcode {
        _ if opcode.has_meaning() => step.apply(Meaning::look_up(opcode), parameters, operands),
        Opcode::TrapIf if a != 0 => Err(Trap::from_number(parameters.modifier)),
        Opcode::TrapIf => Ok(0),
        Opcode::Timestamp => Ok(primitives::timestamp().into()),
        Opcode::ProcessorNumber => Ok(primitives::processor_number().into()),
        Opcode::Clock => Ok(clock().into()),
        Opcode::GetFloatEnvironment => Ok(step.frame.cpu.float_environment.into()),
        Opcode::SetFloatEnvironment => {
            step.frame.cpu.float_environment = a as u32;
            Ok(0)
        }
        Opcode::Prefetch => Ok(0),
        Opcode::Tally => {
            let counter = step.frame.surroundings.vcpu as usize + parameters.immediate as usize;
            let counter = std::ptr::with_exposed_provenance_mut::<u64>(counter);
            // SAFETY: an owner that asks for tallies has put them behind the processor.
            unsafe { *counter = (*counter).wrapping_add(a as u64) };
            Ok(0)
        }
        Opcode::CountEdge => {
            let counter = step.frame.surroundings.vcpu as usize + crate::sandbox::EDGES + usize::from(a as u16);
            let counter = std::ptr::with_exposed_provenance_mut::<u8>(counter);
            // SAFETY: only a sandbox's code has this op, and any 16 bits index its map.
            unsafe { *counter = (*counter).wrapping_add(1) };
            Ok(0)
        }
        Opcode::CallOut => match observe(step.frame, Reason(parameters.immediate), operands) {
            Some(result) => Ok(result.into()),
            None => return false,
        },
        Opcode::HostFunction => {
            if observe(step.frame, Reason::FUNCTION, operands).is_some() {
                step.frame.halt = Some(Halt::Miss);
            }
            return false;
        }
        Opcode::Fence | Opcode::LightFence => {
            fence(if opcode == Opcode::Fence { Ordering::SeqCst } else { Ordering::AcqRel });
            Ok(0)
        }
        _ if opcode == Opcode::LoadMasked || row.effects.any(Effects::STORES) => {
            memory::general(&mut step, opcode, parameters, operands)
        }
        _ => {
            step.frame.load_x87();
            x87::run(opcode, parameters, a, &mut step.frame.cpu.x87)
        }
    };
    matches!(step.finish(row.result, result), Flow::Next(_))
}

/// Calls the observer with the frame's registers, and halts if it ends the run.
fn observe(frame: &mut Frame, reason: Reason, operands: [u128; 3]) -> Option<u64> {
    // SAFETY: only a run has such cells, and it keeps no reference to its processor.
    let vcpu = unsafe { &mut *std::ptr::with_exposed_provenance_mut::<Vcpu>(frame.surroundings.vcpu as usize) };
    frame.finish(&mut vcpu.cpu);
    if reason == Reason::FUNCTION {
        vcpu.cpu.ints[FLAGS] = 0;
    }
    // SAFETY: as above.
    let result = unsafe { call_out::serve(vcpu, reason, |_| operands) };
    frame.cpu.clone_from(&vcpu.cpu);
    frame.halt = result.is_none().then_some(Halt::Observed);
    result
}

/// The meaning of [`Opcode::Clock`].
pub(crate) fn clock() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for the write.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[inline(always)]
pub(super) fn copy_vector(_: Kind, step: Step<'_>) -> Flow {
    let bits = step.value(Some(Class::Vector), step.cell.a());
    step.give(bits)
}

#[inline(always)]
pub(super) fn clear_vectors(_: Kind, mut step: Step<'_>) -> Flow {
    (step.cell.result()..step.cell.a()).step_by(16).for_each(|slot| step.write(slot, 0_u128));
    step.next()
}

#[inline(always)]
pub(super) fn get_flags(_: Kind, step: Step<'_>) -> Flow {
    let word = step.frame.settle_flags();
    step.give(word)
}

#[inline(always)]
pub(super) fn set_flags(_: Kind, step: Step<'_>) -> Flow {
    (step.frame.cpu.ints[FLAGS], step.frame.flags.recipe) = (step.int(step.cell.a()), Recipe::NONE);
    step.next()
}

#[inline(always)]
fn note(step: Step<'_>, b: u64) -> Flow {
    step.frame.flags = PendingFlags { a: step.int(step.cell.a()), b, recipe: Recipe(step.cell.c() as u8) };
    step.next()
}

#[inline(always)]
pub(super) fn note_flags(_: Kind, step: Step<'_>) -> Flow {
    let b = step.int(step.cell.b());
    note(step, b)
}

#[inline(always)]
pub(super) fn note_flags_immediate(_: Kind, step: Step<'_>) -> Flow {
    let b = step.cell.immediate();
    note(step, b)
}

#[inline(always)]
fn branch_on(kind: Kind, mut step: Step<'_>, b: u64) -> Flow {
    let a = step.int(step.cell.a());
    step.write(step.cell.result(), PendingFlags { a, b, recipe: Recipe::subtraction(kind.ty) });
    if step.apply(kind.meaning, kind.parameters(0), [a.into(), b.into(), 0]) == Ok(0) {
        return step.next();
    }
    jump(kind, step)
}

#[inline(always)]
pub(super) fn branch(kind: Kind, step: Step<'_>) -> Flow {
    let b = step.int(step.cell.b());
    branch_on(kind, step, b)
}

#[inline(always)]
pub(super) fn branch_immediate(kind: Kind, step: Step<'_>) -> Flow {
    let b = step.cell.low() as u64;
    branch_on(kind, step, b)
}

#[inline(always)]
fn guard_on(kind: Kind, mut step: Step<'_>, b: u64) -> Flow {
    if step.apply(kind.meaning, kind.parameters(0), [step.int(step.cell.a()).into(), b.into(), 0]) == Ok(0) {
        return step.next();
    }
    step.frame.halt = Some(Halt::Guard(step.cell.pointer()));
    Flow::Halt
}

#[inline(always)]
pub(super) fn guard(kind: Kind, step: Step<'_>) -> Flow {
    let b = step.int(step.cell.b());
    guard_on(kind, step, b)
}

#[inline(always)]
pub(super) fn guard_immediate(kind: Kind, step: Step<'_>) -> Flow {
    let b = step.cell.immediate();
    guard_on(kind, step, b)
}

#[inline(always)]
pub(super) fn jump(_: Kind, step: Step<'_>) -> Flow {
    Flow::Enter(step.cell.linked(), step.cell.c())
}

#[inline(always)]
pub(super) fn jump_indirect(_: Kind, step: Step<'_>) -> Flow {
    let target = step.int(step.cell.a());
    let directory = step.frame.surroundings.directory.as_ref();
    match directory.and_then(|directory| directory.probe(target)) {
        Some(block) => Flow::Enter(block, step.cell.c()),
        None => step.halt_at(target, Halt::Miss),
    }
}

#[inline(always)]
pub(super) fn leave(_: Kind, step: Step<'_>) -> Flow {
    let target = step.cell.immediate();
    step.halt_at(target, Halt::Leave)
}

#[inline(always)]
pub(super) fn trap(_: Kind, step: Step<'_>) -> Flow {
    let (pc, trap) = (step.cell.immediate(), Trap::from_number(step.cell.a() as u8));
    step.frame.cpu.pc = GuestAddress(pc);
    step.raise(trap)
}

#[inline(always)]
pub(super) fn unlinked(_: Kind, step: Step<'_>) -> Flow {
    step.frame.halt = Some(Halt::Unlinked(step.cell.low() as u32));
    Flow::Halt
}

#[inline(always)]
pub(super) fn count_check(_: Kind, step: Step<'_>) -> Flow {
    step.frame.check_budget -= 1;
    if step.frame.check_budget == 0 { Flow::Enter(step.cell.linked(), 0) } else { step.next() }
}
