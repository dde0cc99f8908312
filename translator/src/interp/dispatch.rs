//! Three ways to get from one cell's handler to the next, over the same handler bodies.

use std::sync::atomic::{AtomicU32, Ordering};

use seq_macro::seq;

use super::cell::{Cell, Cursor};
use super::directory::Header;
use super::frame::{Frame, Halt, Surroundings};
use super::handlers::{Flow, Step};
use super::kinds::{self, Shape};
use crate::Cpu;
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
fn run_kind<const KIND: usize>(cell: Cursor, frame: &mut Frame) -> Flow {
    (const { kinds::kind(KIND).body })(const { kinds::kind(KIND) }, Step { cell, frame })
}

#[inline(always)]
fn lead(leader: Option<usize>, cell: Cursor, frame: &mut Frame) -> Cursor {
    const _: () = assert!(kinds::LEADERS == 3);
    match leader {
        None => return cell,
        Some(0) => run_kind::<0>(cell, frame),
        Some(1) => run_kind::<1>(cell, frame),
        Some(_) => run_kind::<2>(cell, frame),
    };
    cell.next()
}

/// Runs the cells of the handler numbered `NUMBER`.
#[inline(always)]
fn step<const NUMBER: usize>(mut cell: Cursor, frame: &mut Frame) -> Flow {
    if const { kinds::sequence(NUMBER).0[0].is_some() } {
        let [first, second, third] = const { kinds::sequence(NUMBER).0 };
        cell = lead(first, cell, frame);
        cell = lead(second, cell, frame);
        cell = lead(third, cell, frame);
    }
    let kind = const { kinds::kind(kinds::sequence(NUMBER).1) };
    (const { kinds::kind(kinds::sequence(NUMBER).1).body })(kind, Step { cell, frame })
}

/// Goes to the handler of `cell`.
#[inline(always)]
fn enter<const DIRECT: bool>(cell: Cursor, frame: &mut Frame, budget: isize) -> Cursor {
    // SAFETY: `Dispatch::thread` made the word, for the same kind of dispatch.
    let handler = unsafe {
        if DIRECT {
            std::mem::transmute::<*const (), Handler>(std::ptr::with_exposed_provenance(cell.handler()))
        } else {
            *INDIRECT.get_unchecked(cell.handler())
        }
    };
    handler(cell, frame, budget)
}

fn threaded<const NUMBER: usize, const DIRECT: bool>(cell: Cursor, frame: &mut Frame, budget: isize) -> Cursor {
    match step::<NUMBER>(cell, frame) {
        Flow::Next(next) => enter::<DIRECT>(next, frame, budget),
        Flow::Enter(next, spent) => match budget - spent as isize {
            ..0 => next,
            budget => enter::<DIRECT>(next, frame, budget),
        },
        Flow::Halt => cell,
    }
}

// The macro needs a literal. The tables' types check it against the number of handlers.
seq!(N in 0..849 {
    pub(super) static DIRECT: [Handler; kinds::HANDLERS] = [#(threaded::<N, true>,)*];
    pub(super) static INDIRECT: [Handler; kinds::HANDLERS] = [#(threaded::<N, false>,)*];

    fn switch(mut cell: Cursor, frame: &mut Frame, mut budget: isize) -> Cursor {
        loop {
            let flow = match cell.handler() {
                #(N => step::<N>(cell, frame),)*
                // SAFETY: `Dispatch::thread` made the word from a handler's number.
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
    /// Replaces the kind of each cell that control can reach with its handler.
    pub(super) fn thread(self, mut cells: &mut [Cell]) {
        while let Some((number, count)) = kinds::longest_handler(cells.iter().map(|cell| cell.handler)) {
            let (earlier, run) = cells.split_at_mut(cells.len() - count);
            run[0].handler =
                if self == Self::Direct { (DIRECT[number] as *const ()).expose_provenance() } else { number };
            cells = earlier;
        }
    }

    /// A blank cell of a shape that has just one kind, ready to run.
    pub(super) fn cell(self, shape: Shape) -> Cell {
        let mut cells = [Cell::of(shape)];
        self.thread(&mut cells);
        cells[0]
    }
}

struct Run<'a> {
    cell: Cursor,
    frame: &'a mut Frame,
    interrupt: *const AtomicU32,
}

unsafe extern "sysv64" fn trampoline(run: *mut Run<'_>) {
    // SAFETY: `run` passes its own variable.
    let Run { cell, frame, interrupt } = unsafe { &mut *run };
    let dispatch = frame.surroundings.dispatch;
    while frame.halt.is_none() {
        let handler = match dispatch {
            Dispatch::Direct => enter::<true>,
            Dispatch::Indirect => enter::<false>,
            Dispatch::Switch => switch,
        };
        *cell = handler(*cell, frame, BUDGET);
        // The search is made here because a handler with a call in it saves registers even when it does not call.
        if frame.halt == Some(Halt::Miss)
            && let Some(block) = frame.surroundings.directory.and_then(|directory| directory.search(frame.cpu.pc.0))
        {
            (*cell, frame.halt) = (block, None);
        }
        // SAFETY: `run`'s caller vouches for the pointer.
        if unsafe { &**interrupt }.load(Ordering::Relaxed) != 0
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
/// fault must take the thread's `Escape`. The pointers must be valid; they are not references because an observer
/// borrows the whole processor.
pub(super) unsafe fn run(
    first: *const Cell,
    cpu: *mut Cpu,
    surroundings: Surroundings,
    interrupt: *const AtomicU32,
    check_budget: *mut u32,
) -> Halt {
    // SAFETY: the caller vouches for the pointers.
    let mut frame = unsafe { Frame::new(&*cpu, surroundings, *check_budget) };
    // SAFETY: the caller vouches for the cells, and no handler owns anything.
    let finished =
        unsafe { escape::guarded(trampoline, &mut Run { cell: Cursor::new(first), frame: &mut frame, interrupt }) };
    // SAFETY: as above. No observer is using the processor now.
    unsafe {
        frame.finish(&mut *cpu);
        *check_budget = frame.check_budget;
    }
    frame.halt.filter(|_| finished).unwrap_or(Halt::Fault(frame.accessing))
}
