//! Finds the registers that are overwritten before a `get`, a fault or an exit can see them.

use crate::bytecode::{Block, Op, REGISTERS};

/// One bit for each register.
#[derive(Default)]
pub(super) struct Overwritten(u128);

const _: () = assert!(REGISTERS <= 128);

impl Overwritten {
    pub fn contains(&self, register: usize) -> bool {
        self.0 >> register & 1 != 0
    }

    /// Goes back from after `op` to before it.
    #[inline]
    pub fn step_over(&mut self, block: &Block, op: &Op) {
        match op.register() {
            Some(register) if op.is_set() => self.0 |= 1 << register,
            Some(register) => self.0 &= !(1 << register),
            None if block.is_barrier(op) => self.0 = 0,
            None => {}
        }
    }
}
