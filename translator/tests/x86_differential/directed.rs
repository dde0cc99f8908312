//! Fixed cases: system calls, instructions that weft refuses, bytes that are no code, and what only long runs meet.

use weft_translator::bytecode::Block;
use weft_translator::cpu::{FLAGS, flag};
use weft_translator::guest::x86::state::*;
use weft_translator::guest::x86::{X86, model};
use weft_translator::guest::{Limits, lift_block};
use weft_translator::{Cpu, GuestAddress, Trap};

use crate::support::{CODE, CODE_SIZE, DATA, DATA_SIZE, End, Engine, Memory, State, setting};
use crate::{guest, stream};

/// Runs `code`, followed by a breakpoint, on every engine, and passes each result to `check`.
fn run(mode: X86, code: &[u8], set_up: impl FnOnce(&mut Cpu), check: impl Fn(&State)) {
    let mut memory = Memory::take();
    memory.code().fill(0xcc);
    memory.code()[..code.len()].copy_from_slice(code);
    let cpu = Cpu { pc: GuestAddress(CODE), ..Cpu::default() };
    let mut before = State { cpu, data: (0..=255).cycle().take(DATA_SIZE).collect(), end: End::NotStarted };
    set_up(&mut before.cpu);
    Engine::all(guest(mode)).iter_mut().for_each(|engine| check(&engine.run(&mut memory, &before)));
}

#[test]
fn syscall_saves_the_return_address_and_the_flags() {
    let set_up = |cpu: &mut Cpu| cpu.ints[FLAGS] = flag::CARRY | flag::OVERFLOW;
    run(X86::Long, &[0x0f, 0x05], set_up, |after| {
        assert_eq!((after.end, after.cpu.pc.0), (End::Trap(Trap::SystemCall), CODE + 2));
        assert_eq!((after.cpu.ints[RCX], after.cpu.ints[R11]), (CODE + 2, 0xa03));
    });
}

#[test]
fn instructions_that_only_trap_give_the_right_trap() {
    let too_long = [[0x66; 15].as_slice(), &[0x90]].concat();
    let cases: &[(&str, X86, &[u8], Trap, u64)] = &[
        ("int 0x80", X86::Protected, &[0xcd, 0x80], Trap::LegacySystemCall, 2),
        ("syscall", X86::Protected, &[0x0f, 0x05], Trap::Undefined, 0),
        ("adcx", X86::Long, &[0x66, 0x0f, 0x38, 0xf6, 0xc0], Trap::Unsupported, 0),
        ("vaddps zmm", X86::Long, &[0x62, 0xf1, 0x7c, 0x48, 0x58, 0xc0], Trap::Unsupported, 0),
        ("vaesenc ymm", X86::Long, &[0xc4, 0xe2, 0x7d, 0xdc, 0xc0], Trap::Unsupported, 0),
        ("jmp 0x33:0", X86::Protected, &[0xea, 0, 0, 0, 0, 0x33, 0], Trap::Unsupported, 0),
        ("sgdt", X86::Long, &[0x0f, 0x01, 0x00], Trap::Protection, 0),
        ("daa", X86::Long, &[0x27], Trap::Undefined, 0),
        ("lock nop", X86::Long, &[0xf0, 0x90], Trap::Undefined, 0),
        ("sixteen bytes", X86::Long, &too_long, Trap::Protection, 0),
    ];
    for &(name, mode, code, trap, length) in cases {
        run(
            mode,
            code,
            |_| {},
            |after| assert_eq!((after.end, after.cpu.pc.0), (End::Trap(trap), CODE + length), "{name}"),
        );
    }
}

#[test]
fn cpuid_gives_the_model() {
    let known = model::Model::LIFTED.leaves().map(|known| (known.leaf, known.subleaf));
    for (leaf, subleaf) in known.chain([(1, 9), (4, 4), (7, 1), (0x4000_0000, 0)]) {
        let set_up =
            |cpu: &mut Cpu| [cpu.ints[RAX], cpu.ints[RCX]] = [leaf, subleaf].map(|low| 1 << 32 | u64::from(low));
        run(X86::Long, &[0x0f, 0xa2], set_up, |after| {
            assert_eq!(
                [RAX, RBX, RCX, RDX].map(|register| after.cpu.ints[register]),
                model::Model::LIFTED.cpuid(leaf, subleaf).map(u64::from)
            );
        });
    }
}

#[test]
fn loading_gs_selects_a_thread_area() {
    let set_up = |cpu: &mut Cpu| (cpu.ints[RAX], cpu.ints[THREAD_AREA_BASES + 1]) = (0x6b, DATA + 8);
    // mov gs, eax; mov eax, gs:[-4]
    run(X86::Protected, &[0x8e, 0xe8, 0x65, 0xa1, 0xfc, 0xff, 0xff, 0xff], set_up, |after| {
        assert_eq!((after.end, after.cpu.ints[RAX]), (End::Trap(Trap::Breakpoint), 0x0706_0504));
    });
}

#[test]
fn an_instruction_that_runs_off_the_code_faults_on_the_next_page() {
    let mut code = vec![0x90; CODE_SIZE];
    code[CODE_SIZE - 1] = 0xb8;
    let last = CODE + CODE_SIZE as u64 - 1;
    run(
        X86::Long,
        &code,
        |cpu| cpu.pc.0 = last - 2,
        |after| assert_eq!((after.end, after.cpu.pc.0), (End::Fault(last + 1), last)),
    );
}

#[test]
fn a_shift_can_feed_a_sum_whose_flags_are_read() {
    // shl ebp, 2; add ebp, -0x62; setl cl; xor eax, eax
    let code = [0xc1, 0xe5, 0x02, 0x83, 0xc5, 0x9e, 0x0f, 0x9c, 0xc1, 0x31, 0xc0];
    run(
        X86::Long,
        &code,
        |cpu| cpu.ints[RBP] = 1,
        |after| assert_eq!([after.cpu.ints[RBP], after.cpu.ints[RCX]], [0xffff_ffa2, 1]),
    );
}

#[test]
fn any_bytes_lift_to_a_valid_block() {
    const STARTS: &[&[u8]] =
        &[&[], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a], &[0x0f, 0x01], &[0xc4, 0xe2], &[0xc4, 0xe3], &[0xc5]];
    let (mut rng, mut block) = (stream(0), Block::default());
    for _ in 0..setting("BLOCKS", 1500) * 30 {
        let mut bytes: Vec<u8> =
            (0..rng.u8(..3)).filter_map(|_| rng.choice([0x66, 0x67, 0xf2, 0xf3, 0x64, 0x48, 0xf0])).collect();
        bytes.extend(STARTS[rng.usize(..STARTS.len())]);
        bytes.extend(rng.u128(..).to_le_bytes());
        let mode = if rng.bool() { X86::Long } else { X86::Protected };
        lift_block(&mode, &bytes, GuestAddress(CODE), Limits::ONE_INSTRUCTION, &mut block).unwrap();
        assert_eq!(block.verify(), Ok(()), "{bytes:02x?} in {mode:?} mode");
    }
}
