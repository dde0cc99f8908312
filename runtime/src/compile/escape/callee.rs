//! Tells an argument from a value that is merely left in an argument's register, by looking into the callee.

use std::collections::BTreeSet;

use weft_translator::bytecode::{Block, Opcode};

use crate::compile::program::Program;

/// The most instructions to look at.
const PATIENCE: usize = 400;

/// Whether the function at `callee`, or one that it calls, may read `register` before it is written.
pub fn may_read(program: &Program<'_>, callee: u64, register: usize) -> bool {
    let (mut pending, mut seen, mut block) = (vec![callee], BTreeSet::new(), Block::default());
    while let Some(address) = pending.pop() {
        if !seen.insert(address) {
            continue;
        }
        if seen.len() > PATIENCE || !program.lift(address, &mut block) {
            return true;
        }
        for op in &block.ops {
            match op.opcode {
                Opcode::Get if op.register() == Some(register) => return true,
                Opcode::Set if op.register() == Some(register) => break,
                Opcode::JumpIndirect | Opcode::CallIndirect | Opcode::Trap | Opcode::Leave => return true,
                Opcode::Call => pending.extend([block.end.0, op.immediate]),
                _ => pending.extend(op.target().map(|target| target.0)),
            }
        }
    }
    false
}
