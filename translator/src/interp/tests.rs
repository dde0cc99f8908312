//! The interpreter against a plain evaluator.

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

#[test]
fn copy_and_fill_do_what_a_loop_over_elements_does() {
    #[derive(Clone)]
    #[repr(align(4096))]
    struct Pages([u8; 8192]);

    let (mut random, mut pages) = (Random(2), Box::new(Pages([0; _])));
    for _ in 0..20_000 {
        pages.0[3000..5200].fill_with(|| random.next() as u8);
        let (ty, value, is_copy) =
            (random.pick(&crate::bytecode::Type::ALL[..4]), random.number(), random.below(2) == 0);
        let (size, count) = (ty.bytes() as usize, random.below(81) as i64 - 40);
        let [to, from] = [(); 2].map(|()| 3600 + random.below(1000));
        let mut expected = pages.clone();
        let base = pages.0.as_mut_ptr().expose_provenance() as u64;
        // SAFETY: every element is within the pages.
        let done = unsafe {
            if is_copy {
                bulk::copy(ty, base + to as u64, base + from as u64, count)
            } else {
                bulk::fill(ty, base + to as u64, value, count)
            }
        };
        assert!(done.signum() == count.signum() && done.abs() <= count.abs());
        for element in 0..done.abs() {
            let [to, from] =
                [to, from].map(|first| first.wrapping_add_signed((element * done.signum()) as isize * size as isize));
            if is_copy {
                expected.0.copy_within(from..from + size, to);
            } else {
                expected.0[to..to + size].copy_from_slice(&value.to_le_bytes()[..size]);
            }
        }
        assert!(expected.0 == pages.0, "{count} of {ty:?} from {from} to {to}");
    }
}
