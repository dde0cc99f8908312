//! Optimized blocks must mean what the originals do, and the idioms that passes exist for must come out small.

use super::*;
use crate::bytecode::Type::{I8, I32, I64};
use crate::bytecode::random::{self, MEMORY, Random};
use crate::bytecode::{Address, Builder, Carry, Condition, FloatRules, Opcode};
use crate::cpu::FLAGS;
use crate::interp::Outcome;

const START: GuestAddress = GuestAddress(0x1000);
const ELSEWHERE: GuestAddress = GuestAddress(0x9000);

#[test]
fn every_choice_of_passes_keeps_the_meaning() {
    let mut memory = [0; MEMORY];
    for seed in 0..30_000 {
        let mut random = Random(seed);
        let original = random.block(START, &[START, ELSEWHERE]);
        let passes = if seed % 2 == 0 { Passes::ALL } else { Passes(random.next() as u16) };
        let mut optimized = original.clone();
        Optimizer::new(passes, true).optimize(&mut optimized);
        for state in [random.next(), random.next()] {
            let [expected, actual] = [&original, &optimized]
                .map(|block| random::observe(state, &mut memory, |cpu, memory| random::run(block, cpu, memory)));
            assert!(expected == actual, "seed {seed}, {passes:?}:\n{original}\nbecame\n{optimized}");
        }
    }
}

#[test]
fn a_region_keeps_the_flags_that_it_reads_or_leaves_with() {
    let starts = [START, START + 0x100, START + 0x200, ELSEWHERE];
    let (mut memory, mut compared) = ([0; MEMORY], 0);
    for seed in 0..10_000 {
        let mut random = Random(seed);
        let original: Vec<_> = starts[..3].iter().map(|&start| random.block(start, &starts)).collect();
        let (mut optimized, precise) = (original.clone(), seed % 2 == 0);
        Optimizer::new(Passes::ALL, precise).optimize_region(&mut optimized, &|_| flag::ALL);
        let [expected, actual] = [&original, &optimized].map(|blocks| {
            random::observe(seed, &mut memory, |cpu, memory| {
                cpu.pc = START;
                let mut outcome = Outcome::Exit;
                for _ in 0..20 {
                    match blocks.iter().find(|block| block.start == cpu.pc) {
                        Some(block) if outcome == Outcome::Exit => outcome = random::run(block, cpu, memory),
                        _ => break,
                    }
                }
                let flags_are_exact = if outcome == Outcome::Exit { cpu.pc == ELSEWHERE } else { precise };
                compared += u32::from(flags_are_exact);
                cpu.ints[FLAGS] *= u64::from(flags_are_exact);
                outcome
            })
        });
        assert!(expected == actual, "seed {seed}");
    }
    assert!(compared > 5000);
}

/// The names of the ops that are left of one instruction.
fn optimized(exit_flags: u64, build: impl FnOnce(&Builder<'_>)) -> String {
    let mut block = Block::default();
    let b = Builder::new(&mut block, START, FloatRules::Sse);
    b.instruction(START, 1);
    build(&b);
    b.jump(ELSEWHERE);
    Optimizer::new(Passes::ALL, false).optimize_region(std::slice::from_mut(&mut block), &|_| exit_flags);
    let kept = block.ops.iter().filter(|op| !matches!(op.opcode, Opcode::Nop | Opcode::Instruction | Opcode::Jump));
    kept.map(|op| op.opcode.row().name).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_comparison_and_its_branch_become_one_op() {
    let names = optimized(0, |b| {
        b.set(FLAGS, b.flags_sub(I32, b.get(0), b.get(1)));
        b.exit_if(b.condition(Condition::Less, b.get(FLAGS)), ELSEWHERE);
    });
    assert_eq!(names, "get get exit_if_compare");
}

#[test]
fn a_fault_keeps_only_the_flags_that_a_restart_would_read() {
    let around_a_store = |reads_afterwards: bool| {
        optimized(0, |b| {
            b.set(FLAGS, b.flags_sub(I32, b.get(0), 1));
            let branch = || b.exit_if(b.condition(Condition::Less, b.get(FLAGS)), ELSEWHERE);
            (!reads_afterwards).then(branch);
            b.instruction(START + 1, 1);
            b.store(I64, b.get(2), 0);
            reads_afterwards.then(branch);
        })
    };
    assert_eq!(around_a_store(true), "get flags_sub set get store exit_if_compare");
    assert_eq!(around_a_store(false), "get exit_if_compare get store");
}

#[test]
fn an_increment_keeps_the_old_carry_only_for_a_reader() {
    let increment = |b: &Builder<'_>| {
        let carry = b.condition(Condition::Below, b.get(FLAGS));
        b.set(FLAGS, b.flags_with_carry(b.flags_add(I64, b.get(0), 1, Carry::Plain), carry));
    };
    assert_eq!(optimized(flag::ZERO, increment), "get flags_add set");
    assert_eq!(optimized(flag::CARRY, increment), "get condition flags_with_carry set");
}

#[test]
fn address_arithmetic_joins_its_load() {
    let names = optimized(0, |b| {
        let element = b.add(I64, b.get(0), b.shift_left(I64, b.get(1), 2));
        b.set(2, b.zero_extend(I32, b.load(I8, b.add(I64, element, 16))));
    });
    assert_eq!(names, "get get load set");
}

#[test]
fn a_load_passes_stores_but_never_another_load() {
    let reload_after = |between: fn(&Builder<'_>, Address)| {
        optimized(0, |b| {
            let place = Address::at(b.get(0));
            b.load(I64, place);
            between(b, place.plus(8));
            b.set(1, b.load(I64, place));
        })
    };
    assert_eq!(reload_after(|b, next| b.store(I64, next, 0)), "get load store set");
    assert_eq!(reload_after(|b, next| _ = b.load(I64, next)), "get load load load set");
    assert_eq!(reload_after(|b, _| b.light_fence()), "get load light_fence load set");
    assert_eq!(reload_after(|b, next| b.store(I64, next.plus(4096), 0)), "get load store load set");
}

#[test]
fn division_by_a_constant_is_a_multiplication() {
    let names = optimized(0, |b| b.set(0, b.div_wide_unsigned(I64, 0, b.get(0), 10)));
    assert_eq!(names, "get mul_high_unsigned shift_right set");
}

#[test]
fn passes_parse_by_name() {
    assert_eq!("fold,fuse".parse(), Ok(Passes(Passes::FOLD.0 | Passes::FUSE.0)));
    assert!("fold,unroll".parse::<Passes>().unwrap_err().to_string().contains("`unroll`; choose from all, forward"));
}
