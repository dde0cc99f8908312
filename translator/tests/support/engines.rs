//! Runs a case on each of weft's bytecode engines.

use std::cell::Cell;

use libc::{c_int, siginfo_t, ucontext_t};
use weft_translator::address::PAGE_SIZE;
use weft_translator::bytecode::Block;
use weft_translator::guest::{Guest, Limits, lift_block};
use weft_translator::interp::{Escape, Interpreter, Outcome};
use weft_translator::opt::{Optimizer, Passes};

use super::memory::code_from;
use super::{End, Memory, State, signals};

thread_local!(static FAULT: Cell<End> = const { Cell::new(End::NotStarted) });

/// One way of running guest code.
pub struct Engine {
    pub name: &'static str,
    guest: &'static dyn Guest,
    interpreter: Interpreter,
    optimizer: Optimizer,
    block: Block,
}

unsafe extern "sysv64" fn escape(_: c_int, info: &siginfo_t, context: &mut ucontext_t) {
    let Some(escape) = Escape::current() else { std::process::abort() };
    FAULT.set(signals::fault(info));
    context.uc_mcontext.gregs[libc::REG_RIP as usize] = escape.pc as i64;
    context.uc_mcontext.gregs[libc::REG_RSP as usize] = escape.stack as i64;
}

impl Engine {
    /// Every engine, set up for `guest`.
    pub fn all(guest: &'static dyn Guest) -> Vec<Self> {
        let engine = |(name, passes)| Self {
            name,
            guest,
            interpreter: Interpreter::default(),
            optimizer: Optimizer::new(passes, true),
            block: Block::default(),
        };
        [("interp without passes", Passes::NONE), ("interp", Passes::ALL)].map(engine).into()
    }

    /// Runs the code in `memory` from `before` until it traps or faults.
    pub fn run(&mut self, memory: &mut Memory, before: &State) -> State {
        memory.data().copy_from_slice(&before.data);
        let mut cpu = before.cpu.clone();
        let end = loop {
            let code = code_from(cpu.pc.0);
            if lift_block(self.guest, code, cpu.pc, Limits::EXTENDED, &mut self.block).is_err() {
                break End::Fault((cpu.pc.0 + code.len() as u64) & !(PAGE_SIZE - 1));
            }
            self.optimizer.optimize(&mut self.block);
            // SAFETY: a case holds no pointer to anything but its own memory, and the handler takes the escape.
            match signals::with_handler(escape, || unsafe { self.interpreter.run_block(&self.block, &mut cpu) }) {
                Outcome::Exit => {}
                Outcome::Trap(trap) => break End::Trap(trap),
                Outcome::Fault => break FAULT.get(),
            }
        };
        State { cpu, data: memory.data().to_vec(), end }
    }
}
