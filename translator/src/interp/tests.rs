//! The interpreter against a plain evaluator, and the shape of its handlers.

use super::*;
use crate::GuestAddress;
use crate::bytecode::random::{self, MEMORY, Random};
use crate::opt::{Optimizer, Passes};

const DISPATCHES: [Dispatch; 3] = [Dispatch::Direct, Dispatch::Indirect, Dispatch::Switch];
const START: GuestAddress = GuestAddress(0x1000);

#[test]
fn random_blocks_run_as_their_ops_mean() {
    let (mut memory, mut interpreters) = ([0; MEMORY], DISPATCHES.map(Interpreter::new));
    for seed in 0..40_000 {
        let mut block = Random(seed).block(START, &[START, START + 0x100]);
        if seed % 4 != 0 {
            Optimizer::new(Passes::ALL, true).optimize(&mut block);
        }
        let expected = random::observe(seed, &mut memory, |cpu, memory| random::run(&block, cpu, memory));
        let actual = random::observe(seed, &mut memory, |cpu, memory| {
            memory.as_mut_ptr().expose_provenance();
            // SAFETY: random blocks access nothing but `memory`.
            unsafe { interpreters[seed as usize % 3].run_block(&block, cpu) }
        });
        assert!(expected == actual, "seed {seed}:\n{block}\n{expected:x?}\n{actual:x?}");
    }
}
