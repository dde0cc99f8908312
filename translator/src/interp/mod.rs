//! The interpreter: threaded code in stable Rust, with no executable memory.
//!
//! A block is compiled to a row of cells. Each names a handler and the slots of the frame that it works on. Guest
//! registers are slots too, so most `get` and `set` ops need no cell.
//!
//! ```
//! use weft_translator::bytecode::{Block, Builder, FloatRules, Type::I64};
//! use weft_translator::interp::{Interpreter, Outcome};
//! use weft_translator::{Cpu, GuestAddress};
//!
//! let mut block = Block::default();
//! let b = Builder::new(&mut block, GuestAddress(0x1000), FloatRules::Sse);
//! b.set(0, b.mul(I64, b.get(0), 7));
//! b.jump(GuestAddress(0x1004));
//!
//! let mut cpu = Cpu::default();
//! cpu.ints[0] = 6;
//! // SAFETY: the block touches no memory.
//! let outcome = unsafe { Interpreter::default().run_block(&block, &mut cpu) };
//! assert_eq!((outcome, cpu.ints[0], cpu.pc), (Outcome::Exit, 42, GuestAddress(0x1004)));
//! ```

pub mod bulk;
mod cell;
mod compile;
mod directory;
mod dispatch;
mod engine;
mod frame;
mod handlers;
mod kinds;
mod memory;
mod schedule;
mod slots;
#[cfg(test)]
mod tests;

use std::sync::atomic::AtomicU32;

use cell::Cell;
use compile::Compiler;
pub use dispatch::Dispatch;
pub(crate) use engine::{Interp, MEDIUM};
use frame::{Halt, Surroundings};
pub(crate) use handlers::clock;
use kinds::Shape;

use crate::bytecode::Block;
pub use crate::host::x64::escape::Escape;
use crate::{Cpu, Trap};

/// How [`Interpreter::run_block`] ended. The registers and [`Cpu::pc`] are exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The block took one of its exits.
    Exit,
    /// An instruction raised a trap.
    Trap(Trap),
    /// An access faulted, and the signal's handler took the [`Escape`].
    Fault,
}

/// Runs single blocks outside any code cache, as tests of lifters and passes need to.
#[derive(Default)]
pub struct Interpreter {
    compiler: Compiler,
}

impl Interpreter {
    /// An interpreter that goes from cell to cell by `dispatch`.
    pub fn new(dispatch: Dispatch) -> Self {
        Self { compiler: Compiler::new(dispatch) }
    }

    /// Runs `block` once, against the host's memory. A block with hundreds of values alive at once is unsupported.
    ///
    /// # Safety
    /// The block must pass [`Block::verify`], have no op of instrumentation, and access only memory that the caller could. If an access can
    /// fault, the handler of that signal must send the thread to [`Escape::current`].
    pub unsafe fn run_block(&mut self, block: &Block, cpu: &mut Cpu) -> Outcome {
        let compiler = &mut self.compiler;
        if compiler.compile(block).is_err() {
            cpu.pc = block.start;
            return Outcome::Trap(Trap::Unsupported);
        }
        for index in 0..compiler.exits.len() {
            let (site, target) = compiler.exits[index];
            let stub = compiler.cells.len();
            compiler.cells[site].link_ahead(stub - site);
            compiler.cells.push(Cell { immediate: target.0, ..compiler.dispatch.cell(Shape::Leave) });
        }
        let first = compiler.cells.as_ptr();
        let surroundings =
            Surroundings { dispatch: compiler.dispatch, float_rules: block.float_rules, directory: None, vcpu: 0 };
        // SAFETY: the cells are complete and every exit is linked. The caller vouches for their accesses.
        let (cell, outcome) = match unsafe { dispatch::run(first, cpu, surroundings, &AtomicU32::new(0), &mut 0) } {
            Halt::Raise(cell, trap) => (cell, Outcome::Trap(trap)),
            Halt::Fault(cell) => (cell, Outcome::Fault),
            _ => return Outcome::Exit,
        };
        cpu.pc =
            compile::instruction_at(block.start, &compiler.map, (cell.addr() - first.addr()) / size_of::<Cell>()).0;
        outcome
    }
}
