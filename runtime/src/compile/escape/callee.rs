//! Tells an argument from a value that is merely left in an argument's register, by looking into the callee.

use std::collections::BTreeSet;

use weft_translator::bytecode::{Block, Opcode};

use crate::compile::program::Program;

/// The most instructions to look at.
const PATIENCE: usize = 400;

/// Whether a call of `callee` may read what is in `register`, or leave it there. It may then be the result, or be
/// used later by a caller that knows the callee.
pub fn may_use(program: &Program<'_>, callee: Option<u64>, register: usize) -> bool {
    let is_argument = program.convention.arguments.contains(&register);
    let Some(callee) = callee else { return is_argument };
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
                Opcode::JumpIndirect | Opcode::CallIndirect if !is_argument => {}
                Opcode::JumpIndirect | Opcode::CallIndirect | Opcode::Return | Opcode::Trap | Opcode::Leave => {
                    return true;
                }
                Opcode::Call => pending.extend([block.end.0, op.immediate]),
                _ => pending.extend(op.target().map(|target| target.0)),
            }
        }
    }
    false
}
