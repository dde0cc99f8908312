//! Each kind of stop, the state that it leaves, and fuel.

use std::time::Duration;

use weft::AccessKind::{Execute, Read, Write};
use weft::Isa::{Aarch64, I386, X86_64};
use weft::aarch64::x;
use weft::x86::{RAX, RBX, RCX, RDI, RFLAGS};
use weft::{Error, FaultKind, Machine, Protection, Stop};

use crate::support::{PAGE, libraries, machines, symbol};

#[track_caller]
pub fn fault<T>(machine: &mut Machine<T>) -> (FaultKind, u64) {
    let stop = machine.run().unwrap();
    let Stop::Fault(fault) = stop else { panic!("{stop:?} at {:#x}", machine.pc()) };
    assert_eq!(fault.pc, machine.pc());
    (fault.kind, fault.address)
}

#[test]
fn a_fault_in_a_hot_loop_has_exact_state_and_resumes() {
    let text = "mov edi, 0x10000000; xor eax, eax; again: inc rax; cmp rax, 5000; store: mov [rdi], rax
                lea rdi, [rdi + 8]; jne again; int3";
    for mut machine in machines::<()>(X86_64, text) {
        machine.set_fuel(Some(1 << 20));
        machine.map(0x1000_0000, 8 * PAGE, Protection::READ_WRITE).unwrap();
        assert_eq!(fault(&mut machine), (FaultKind::Unmapped(Write), 0x1000_8000));
        assert_eq!(
            (machine.pc(), machine.register(RAX), machine.register(RDI)),
            (symbol(&machine, "store"), 4097, 0x1000_8000)
        );
        // 4097 - 5000 borrows in both places and is negative, and its low byte, 0x79, has odd parity.
        assert_eq!(machine.register(RFLAGS) & 0x8d5, 0x91);
        assert_eq!(machine.fuel(), Some((1 << 20) - (2 + 4096 * 5 + 2)));
        machine.map(0x1000_8000, 8 * PAGE, Protection::READ).unwrap();
        assert_eq!(fault(&mut machine), (FaultKind::Protected(Write), 0x1000_8000));
        machine.protect(0x1000_8000, 8 * PAGE, Protection::READ_WRITE).unwrap();
        assert_eq!((machine.run().unwrap(), machine.register(RAX)), (Stop::Breakpoint, 5000));
    }
}

#[test]
fn each_kind_of_fault_is_named() {
    let cases = [
        (X86_64, "xor ecx, ecx; here: div ecx", FaultKind::Divide, None),
        (I386, "mov eax, 0x80000000; cdq; mov ecx, -1; here: idiv ecx", FaultKind::Divide, None),
        (X86_64, "nop; here: hlt", FaultKind::General, None),
        (X86_64, "nop; here: movaps xmm0, [rsp - 17]", FaultKind::General, None),
        (X86_64, "push 0x1d80; ldmxcsr [rsp]; cvtsi2sd xmm0, rsp; here: divsd xmm0, xmm1", FaultKind::Float, None),
        (X86_64, "movabs rax, 0x100400000; here: mov ebx, [rax]", FaultKind::Unmapped(Read), Some(0x1_0040_0000)),
        (X86_64, "movabs rax, 1 << 63; here: mov [rax], eax", FaultKind::Unmapped(Write), Some(1 << 63)),
        (X86_64, "nop; here: mov rax, [-4]", FaultKind::Unmapped(Read), Some(u64::MAX - 3)),
        (X86_64, "nop; here: mov rax, [rsp - 4]", FaultKind::Unmapped(Read), Some(0xffff_0000)),
        (X86_64, "lea rax, here; jmp rax; .data; here: nop", FaultKind::Protected(Execute), None),
        (Aarch64, "mov x0, 16; here: ldp x1, x2, [x0]", FaultKind::Unmapped(Read), Some(16)),
        (Aarch64, "sub x0, sp, 31; here: ldadd x1, x2, [x0]", FaultKind::Misaligned, None),
    ];
    for (isa, text, kind, address) in cases {
        for mut machine in machines::<()>(isa, text) {
            let here = symbol(&machine, "here");
            for _ in 0..2 {
                assert_eq!((fault(&mut machine), machine.pc()), ((kind, address.unwrap_or(here)), here), "{text}");
            }
        }
    }
}

#[test]
fn an_illegal_instruction_can_be_skipped_or_patched() {
    for mut machine in
        machines::<()>(X86_64, "mov eax, 1; first: ud2; second: int 0x80; mov edi, eax; mov eax, 60; last: syscall")
    {
        assert_eq!((machine.run().unwrap(), machine.pc()), (Stop::IllegalInstruction, symbol(&machine, "first")));
        // inc eax
        machine.write(machine.pc(), &[0xff, 0xc0]).unwrap();
        assert_eq!((machine.run().unwrap(), machine.pc()), (Stop::IllegalInstruction, symbol(&machine, "second")));
        machine.set_pc(machine.pc() + 2);
        for _ in 0..2 {
            assert_eq!((machine.run().unwrap(), machine.pc()), (Stop::Exit(2), symbol(&machine, "last")));
        }
    }
}

#[test]
fn fuel_stops_after_exactly_so_many_instructions() {
    // The first register counts the instructions that are not branches.
    let loops = [
        (X86_64, ".rept 99; inc rax; .endr; jmp start", RAX),
        (Aarch64, ".rept 99; add x0, x0, 1; .endr; b start", x(0)),
        (I386, ".rept 99; inc eax; .endr; jnz start", RAX),
    ];
    for (isa, text, counter) in loops {
        for mut machine in machines::<()>(isa, text) {
            let mut total = 0;
            for fuel in [0, 1, 2, 63, 64, 65, 100, 1, 250_000, 7, 99] {
                machine.set_fuel(Some(fuel));
                total += fuel;
                assert_eq!((machine.run().unwrap(), machine.fuel()), (Stop::OutOfFuel, Some(0)));
                assert_eq!(machine.register(counter), total - total / 100);
            }
        }
    }
}

#[test]
fn a_repeated_instruction_counts_once_and_a_loop_each_time() {
    let text = "lea rdi, buffer; mov ecx, 20000; mov al, 7; fill: rep stosb
                lea rdi, buffer; mov ecx, 30000; repe scasb; mov rbx, rcx; mov ecx, 10; self: loop self; ud2
                .bss; buffer: .skip 32768";
    for mut machine in machines::<()>(X86_64, text) {
        let start = machine.snapshot().unwrap();
        machine.set_fuel(Some(100));
        assert_eq!(
            (machine.run().unwrap(), machine.fuel(), machine.register(RBX)),
            (Stop::IllegalInstruction, Some(81), 9999)
        );
        machine.restore(&start).unwrap();
        assert_eq!(machine.run_to("fill").unwrap(), Stop::Reached);
        assert_eq!((machine.step().unwrap(), machine.register(RCX), machine.fuel()), (Stop::Stepped, 0, Some(77)));
    }
}

#[test]
fn run_to_stops_at_each_arrival_and_at_the_end_of_code() {
    for mut machine in machines::<()>(Aarch64, "add x0, x0, 1; middle: add x1, x1, 1; b start") {
        for round in 0..20 {
            assert_eq!(machine.run_to("middle").unwrap(), Stop::Reached);
            assert_eq!((machine.register(x(0)), machine.register(x(1))), (round + 1, round));
        }
        machine.map(0x1000, PAGE, Protection::READ_EXECUTE).unwrap();
        machine.write(0x1ffc, &0xd503_201f_u32.to_le_bytes()).unwrap();
        machine.set_pc(0x1ffc);
        assert_eq!(machine.run_to(0x2000).unwrap(), Stop::Reached);
    }
}

#[test]
fn another_thread_interrupts_a_spinning_guest() {
    for program in libraries() {
        let mut machine = Machine::new(&program).unwrap();
        let interrupter = machine.interrupter();
        let thread = std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(3));
            interrupter.interrupt();
            interrupter
        });
        let result = machine.call(program.function::<(), ()>("spin").unwrap(), ());
        assert!(matches!(result, Err(Error::Stopped(Stop::Interrupted))));
        assert_eq!(machine.call(program.function("add").unwrap(), (1, 2)).ok(), Some(3_i32));
        drop(machine);
        // The next machine has the same sandbox, and is not this handle's.
        let mut next = Machine::new(&program).unwrap();
        thread.join().unwrap().interrupt();
        assert_eq!(next.call(program.function("add").unwrap(), (1, 2)).ok(), Some(3_i32));
    }
}
