//! Three ways to get from one cell's handler to the next, over the same handler bodies.

use std::sync::atomic::{AtomicU32, Ordering};

use seq_macro::seq;

use super::cell::{Cell, Cursor};
use super::directory::Header;
use super::frame::{Frame, Halt, Surroundings};
use super::handlers::{Flow, Step};
use super::kinds::{self, Shape};
use crate::Cpu;
use crate::bytecode::Op;
use crate::host::x64::escape;

/// How the interpreter finds the next handler.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dispatch {
    /// Each cell holds its handler's address, and each handler ends by jumping to the next.
    #[default]
    Direct,
    /// Each cell holds a number, and each handler ends by jumping through a table.
    Indirect,
    /// Each cell holds a number, on which one loop switches.
    Switch,
}

/// Roughly how many cells run between returns to the trampoline. Rust does not promise that a call in tail position
/// is a jump, so this is what bounds the stack in an unoptimized build.
const BUDGET: isize = 1024;

/// Runs cells until the guest halts or the budget is spent, and gives the next cell.
pub(super) type Handler = fn(Cursor, &mut Frame, isize) -> Cursor;

#[inline(always)]
fn step<const NUMBER: usize>(cell: Cursor, frame: &mut Frame) -> Flow {
    let kind = const { kinds::kind(NUMBER) };
    (const { kinds::kind(NUMBER).body })(kind, Step { cell, frame })
}

#[inline(always)]
fn handler_of<const DIRECT: bool>(cell: Cursor) -> Handler {
    // SAFETY: `Dispatch::word` made the word, for the same kind of dispatch.
    unsafe {
        if DIRECT {
            std::mem::transmute::<*const (), Handler>(std::ptr::with_exposed_provenance(cell.handler()))
        } else {
            *INDIRECT.get_unchecked(cell.handler())
        }
    }
}

fn threaded<const NUMBER: usize, const DIRECT: bool>(cell: Cursor, frame: &mut Frame, budget: isize) -> Cursor {
    match step::<NUMBER>(cell, frame) {
        Flow::Next(next) => handler_of::<DIRECT>(next)(next, frame, budget),
        Flow::Enter(next, spent) => match budget - spent as isize {
            ..0 => next,
            budget => handler_of::<DIRECT>(next)(next, frame, budget),
        },
        Flow::Halt => cell,
    }
}

// The macro needs a literal. The tables' types check it against the number of handlers.
seq!(N in 0..327 {
    pub(super) static DIRECT: [Handler; kinds::COUNT] = [#(threaded::<N, true>,)*];
    pub(super) static INDIRECT: [Handler; kinds::COUNT] = [#(threaded::<N, false>,)*];

    fn switch(mut cell: Cursor, frame: &mut Frame, mut budget: isize) -> Cursor {
        loop {
            let flow = match cell.handler() {
                #(N => step::<N>(cell, frame),)*
                // SAFETY: `Dispatch::word` made the word from a handler's number.
                _ => unsafe { std::hint::unreachable_unchecked() },
            };
            match flow {
                Flow::Next(next) => cell = next,
                Flow::Enter(next, spent) => {
                    (cell, budget) = (next, budget - spent as isize);
                    if budget < 0 {
                        return cell;
                    }
                }
                Flow::Halt => return cell,
            }
        }
    }
});

impl Dispatch {
    fn word(self, number: usize) -> usize {
        if self == Self::Direct { (DIRECT[number] as *const ()).expose_provenance() } else { number }
    }

    /// A blank cell that runs `op` in `shape`, if there is a handler for that.
    pub(super) fn specialised(self, shape: Shape, op: &Op) -> Option<Cell> {
        let handler = self.word(kinds::find(shape, op)?);
        Some(Cell { handler, result: Frame::ZERO, operands: [Frame::ZERO; 3], immediate: 0 })
    }

    /// A blank cell of a shape that has just one handler.
    pub(super) fn cell(self, shape: Shape) -> Cell {
        self.specialised(shape, &Op::NOP).expect("the shape is listed among the handlers")
    }
}

struct Run<'a> {
    cell: Cursor,
    frame: &'a mut Frame,
    interrupt: &'a AtomicU32,
}

unsafe extern "sysv64" fn trampoline(run: *mut Run<'_>) {
    // SAFETY: `run` passes its own variable.
    let Run { cell, frame, interrupt } = unsafe { &mut *run };
    let dispatch = frame.surroundings.dispatch;
    while frame.halt.is_none() {
        let handler = match dispatch {
            Dispatch::Direct => handler_of::<true>(*cell),
            Dispatch::Indirect => handler_of::<false>(*cell),
            Dispatch::Switch => switch,
        };
        *cell = handler(*cell, frame, BUDGET);
        if interrupt.load(Ordering::Relaxed) != 0
            && frame.halt.is_none()
            && cell.handler() != dispatch.cell(Shape::Unlinked).handler
        {
            // SAFETY: the budget runs out on the way to a block or a stub, and this is not a stub.
            (frame.cpu.pc, frame.halt) = (unsafe { Header::of(*cell) }.pc(), Some(Halt::Interrupted));
        }
    }
}

/// Runs the guest from the cell `first` until it halts, or soon after `interrupt` becomes nonzero.
///
/// # Safety
/// Every cell that can be reached must have been compiled for these surroundings, with its exits linked, and only
/// blocks in a cache may be interrupted. The guest may access only memory that the caller could, and the handler of a
/// fault must take the thread's `Escape`.
pub(super) unsafe fn run(
    first: *const Cell,
    cpu: &mut Cpu,
    surroundings: Surroundings,
    interrupt: &AtomicU32,
    check_budget: &mut u32,
) -> Halt {
    let mut frame = Frame::new(cpu, surroundings, *check_budget);
    // SAFETY: the caller vouches for the cells, and no handler owns anything.
    let finished =
        unsafe { escape::guarded(trampoline, &mut Run { cell: Cursor::new(first), frame: &mut frame, interrupt }) };
    frame.finish(cpu);
    *check_budget = frame.check_budget;
    frame.halt.filter(|_| finished).unwrap_or(Halt::Fault(frame.accessing))
}
