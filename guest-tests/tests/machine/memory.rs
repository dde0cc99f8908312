//! Mappings, far addresses, limits, and code that changes.

use weft::AccessKind::Write;
use weft::Isa::{Aarch64, X86_64};
use weft::aarch64::x;
use weft::x86::{RAX, RBX, RDI, RSI};
use weft::{Config, Error, FaultKind, Machine, Program, Protection, Stop};

use crate::stops::fault;
use crate::support::{FAR, PAGE, configs, machines, symbol, word};

#[test]
fn mappings_are_checked_and_listed() {
    let mut machine = Machine::new(&Program::empty(Config::new().memory_limit(16 << 20), X86_64).unwrap()).unwrap();
    for (address, size) in [(1, PAGE), (PAGE, 1), (PAGE, 0), (PAGE.wrapping_neg(), PAGE), (u64::MAX << 13, 4 * PAGE)] {
        assert!(matches!(machine.map(address, size, Protection::ALL), Err(Error::BadRange { .. })));
    }
    machine.map(0, 4 * PAGE, Protection::READ).unwrap();
    assert!(matches!(machine.map(3 * PAGE, 2 * PAGE, Protection::READ), Err(Error::Overlap(0x3000))));
    assert!(matches!(machine.protect(0, 5 * PAGE, Protection::ALL), Err(Error::Inaccessible(0x4000))));
    assert!(matches!(machine.write(0x3ffe, b"none"), Err(Error::Inaccessible(0x4000))));
    machine.write(0xffe, b"text").unwrap();
    machine.protect(PAGE, PAGE, Protection::NONE).unwrap();
    machine.unmap(2 * PAGE, PAGE).unwrap();
    assert_eq!((machine.read_string(0xffe, 100).unwrap(), word(&machine, 0x3ff8)), (b"text".to_vec(), 0));
    let expected =
        [(0..PAGE, Protection::READ), (PAGE..2 * PAGE, Protection::NONE), (3 * PAGE..4 * PAGE, Protection::READ)];
    assert_eq!(machine.mappings(), expected);
    machine.unmap(0, 4 * PAGE).unwrap();
    machine.map(0, 4 * PAGE, Protection::READ).unwrap();
    assert_eq!(word(&machine, 0xffc), 0);

    // A quarter of the limit is for translations. Reserving is free, and hiding what was written is not.
    machine.map(FAR & !(u64::MAX << 44), 1 << 40, Protection::NONE).unwrap();
    let big = machine.allocate(11 << 20, Protection::READ_WRITE).unwrap();
    machine.protect(big, 11 << 20, Protection::NONE).unwrap();
    assert!(matches!(machine.allocate(1 << 20, Protection::READ), Err(Error::MemoryLimit)));
    machine.unmap(big, 1 << 20).unwrap();
    machine.allocate(1 << 20, Protection::READ).unwrap();
}

#[test]
fn accesses_cross_pages_anywhere() {
    // Adds one to words three bytes apart, copies all that upward, and sums the copy.
    let text = "mov rbx, rdi; mov ecx, 5000; 1: add qword ptr [rbx], 1; add rbx, 3; loop 1b
                mov rsi, rdi; lea rdi, [rdi + 16387]; mov rbx, rdi; mov ecx, 1875; rep movsq
                xor eax, eax; mov ecx, 1875; 2: movdqu xmm0, [rbx]; movq rdx, xmm0; add rax, rdx; add rbx, 8; loop 2b; ud2";
    let bytes: Vec<u8> = (0..15_000).map(|index| u8::from(index % 3 == 0)).collect();
    let sum = bytes.as_chunks().0.iter().fold(0_u64, |sum, &word| sum.wrapping_add(u64::from_le_bytes(word)));
    for base in [0x1000_0000, (1 << 32) - 2 * PAGE, FAR, 0xffff_8000_0000_0000, u64::MAX << 16] {
        for mut machine in machines::<()>(X86_64, text) {
            machine.map(base, 8 * PAGE, Protection::READ_WRITE).unwrap();
            machine.set_register(RDI, base);
            assert_eq!(
                (machine.run().unwrap(), machine.register(RAX)),
                (Stop::IllegalInstruction, sum),
                "at {base:#x}"
            );
            let mut copy = vec![0; bytes.len()];
            machine.read(base + 16387, &mut copy).unwrap();
            assert!(copy == bytes);
        }
    }
}

#[test]
fn a_store_that_faults_on_its_second_page_writes_nothing() {
    for base in [0x1000_0000, FAR] {
        for mut machine in machines::<()>(X86_64, "mov qword ptr [rdi], -1") {
            machine.map(base, PAGE, Protection::READ_WRITE).unwrap();
            machine.set_register(RDI, base + PAGE - 4);
            assert_eq!(fault(&mut machine), (FaultKind::Unmapped(Write), base + PAGE));
            assert_eq!(word(&machine, base + PAGE - 8), 0);
        }
    }
}

#[test]
fn aarch64_ignores_the_tag_of_an_address() {
    let text = "mov x1, 3000; 1: ldr x2, [x0]; add x2, x2, 2; str x2, [x0]; subs x1, x1, 1; b.ne 1b; brk 0";
    for mut machine in machines::<()>(Aarch64, text) {
        let address = machine.allocate(8, Protection::READ_WRITE).unwrap();
        machine.set_register(x(0), address | 0x5a << 56);
        assert_eq!((machine.run().unwrap(), word(&machine, address)), (Stop::Breakpoint, 6000));
    }
}

#[test]
fn code_that_rewrites_itself_never_runs_stale() {
    #[rustfmt::skip]
    let code = [
        0xb9, 0xb8, 0x0b, 0, 0,          // mov ecx, 3000
        0x89, 0x0d, 1, 0, 0, 0,          // again: mov [the next immediate], ecx
        0x05, 0, 0, 0, 0,                // add eax, 0
        0xff, 0x05, 0x80, 0, 0, 0,       // inc dword ptr [data on this page]
        0xe2, 0xed,                      // loop again
        0xcc,
    ];
    for (config, base) in configs().into_iter().flat_map(|config| [(config, 0x1000), (config, FAR)]) {
        let mut machine = Machine::new(&Program::empty(config, X86_64).unwrap()).unwrap();
        machine.map(base, PAGE, Protection::ALL).unwrap();
        machine.write(base, &code).unwrap();
        machine.set_pc(base);
        assert_eq!((machine.run().unwrap(), machine.register(RAX)), (Stop::Breakpoint, 3000 * 3001 / 2));
        assert_eq!(word(&machine, base + 22 + 0x80), 3000);
    }
}

#[test]
fn a_patch_changes_only_its_own_machine() {
    let text = "mov esi, 3000; xor ebx, ebx; again: add ebx, 1; dec esi; jnz again; mov eax, ebx; ret";
    for mut machine in machines::<()>(X86_64, text) {
        let (start, mut other) =
            (machine.program().function::<(), i32>("start").unwrap(), Machine::new(machine.program()).unwrap());
        assert_eq!(machine.call(start, ()).unwrap(), 3000);
        for step in [2, 5] {
            machine.write(symbol(&machine, "again") + 2, &[step]).unwrap();
            assert_eq!(machine.call(start, ()).unwrap(), 3000 * i32::from(step));
            assert_eq!(other.call(start, ()).unwrap(), 3000);
        }
        assert_eq!((other.register(RBX), other.register(RSI)), (3000, 0));
        machine.protect(symbol(&machine, "start") & !(PAGE - 1), PAGE, Protection::READ).unwrap();
        assert!(matches!(machine.call(start, ()), Err(Error::Stopped(Stop::Fault(_)))));
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        assert!(!maps.contains(" rwx"), "a mapping is writable and executable:\n{maps}");
    }
}
