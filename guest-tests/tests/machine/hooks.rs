//! What hooks see, and what they can do.

use std::panic::{AssertUnwindSafe, catch_unwind};

use weft::AccessKind::{self, Read, Write};
use weft::Isa::{Aarch64, X86_64};
use weft::aarch64::x;
use weft::x86::{RAX, RCX, RDI, RFLAGS};
use weft::{Access, Machine, Protection, Stop};

use crate::support::{FAR, PAGE, libraries, machines, symbol, word};

const LOOP: &str = "mov ecx, 2000; again: add eax, 1; middle: add eax, 2; cmp ecx, 1000; last: loop again; end: ud2";

#[test]
fn instruction_hooks_see_exact_state_in_their_range() {
    for mut machine in machines::<Vec<(u64, u64, u64)>>(X86_64, LOOP) {
        let (middle, last) = (symbol(&machine, "middle"), symbol(&machine, "last"));
        machine.set_fuel(Some(10_000));
        for address in [middle, last] {
            machine.on_instruction(address..=address, move |machine| {
                let state = if address == last { machine.register(RFLAGS) & 0x41 } else { machine.register(RAX) };
                let seen = (machine.pc(), state, machine.fuel().unwrap());
                machine.data_mut().push(seen);
            });
        }
        assert_eq!(machine.run().unwrap(), Stop::IllegalInstruction);
        let flags = |count: u64| u64::from(count < 1000) | u64::from(count == 1000) << 6;
        let expected = (0..2000)
            .flat_map(|turn| [(middle, 3 * turn + 1, 9998 - 4 * turn), (last, flags(2000 - turn), 9996 - 4 * turn)]);
        assert!(machine.data().iter().copied().eq(expected));
    }
}

#[test]
fn blocks_start_at_branches_however_the_code_is_cut() {
    let text =
        "mov ecx, 50; again: .rept 100; inc eax; .endr; mov edx, ecx; lea rdi, [rsp - 9000]; mov ecx, 9000; rep stosb
                mov ecx, edx; dec ecx; jnz again; after: nop; ud2";
    for fuel in [7, 1 << 20] {
        for mut machine in machines::<(Vec<u64>, u64)>(X86_64, text) {
            machine.on_block(.., |machine| {
                let pc = machine.pc();
                machine.data_mut().0.push(pc);
            });
            if fuel == 7 {
                machine.on_instruction(.., |machine| machine.data_mut().1 += 1);
            }
            machine.set_fuel(Some(fuel));
            while machine.run().unwrap() == Stop::OutOfFuel {
                machine.set_fuel(Some(fuel));
            }
            let expected =
                [vec![symbol(&machine, "start")], vec![symbol(&machine, "again"); 49], vec![symbol(&machine, "after")]];
            assert_eq!(*machine.data(), (expected.concat(), if fuel == 7 { 3 + 50 * 107 } else { 0 }));
        }
    }
}

#[test]
fn a_hook_stops_moves_and_changes_the_guest() {
    for mut machine in machines::<u64>(X86_64, LOOP) {
        let (middle, end) = (symbol(&machine, "middle"), symbol(&machine, "end"));
        machine.on_instruction(middle..=middle, move |machine| {
            *machine.data_mut() += 1;
            match machine.data() {
                1200 => machine.stop(),
                1300 => machine.set_register(RAX, 0),
                1400 => machine.set_pc(end),
                _ => {}
            }
        });
        assert_eq!((machine.run().unwrap(), machine.pc(), machine.register(RAX)), (Stop::Requested, middle, 3598));
        assert_eq!(
            (machine.run().unwrap(), machine.register(RAX), machine.register(RCX)),
            (Stop::IllegalInstruction, 300, 601)
        );
        assert_eq!(*machine.data(), 1400);
    }
}

#[test]
fn new_hooks_and_patches_take_effect_at_once() {
    for mut machine in machines::<u64>(X86_64, LOOP) {
        let (again, middle) = (symbol(&machine, "again"), symbol(&machine, "middle"));
        let hook = machine.on_instruction(again..=again, move |machine| match machine.register(RCX) {
            500 => _ = machine.on_instruction(middle..=middle, |machine| *machine.data_mut() += 1),
            300 => machine.write(middle + 2, &[12]).unwrap(),
            100 => machine.write(again + 2, &[101]).unwrap(),
            _ => {}
        });
        machine.on_block(again..=again, move |machine| {
            if machine.register(RCX) == 200 {
                // Its removal, by a hook that runs before it.
                assert!(machine.remove_hook(hook).unwrap());
            }
        });
        machine.run().unwrap();
        assert_eq!((*machine.data(), machine.register(RAX)), (500, 3 * 2000 + 10 * 300));
        assert!(!machine.remove_hook(hook).unwrap());
    }
}

type Accesses = Vec<(AccessKind, u64, u64, Option<u128>, u64)>;

fn note(machine: &mut Machine<Accesses>, access: Access) {
    let seen = (access.kind, access.address, access.size, access.value, machine.register(x(1)));
    machine.data_mut().push(seen);
}

#[test]
fn memory_hooks_see_each_access_in_their_range_once() {
    let text = "mov x1, 1500; 1: ldr x2, [x0, 8]; ldr x3, [x0, 64]; add x2, x2, 1; strh w1, [x0, 18]; str x2, [x0, 8]
                subs x1, x1, 1; b.ne 1b; brk 0";
    for (base, is_wide) in [(0x1000_0000, false), (FAR, false), (0x1000_0000, true)] {
        for mut machine in machines::<Accesses>(Aarch64, text) {
            machine.map(base, PAGE, Protection::READ_WRITE).unwrap();
            machine.set_register(x(0), base);
            let start = if is_wide { 0 } else { base + 15 };
            let hooks = [
                machine.on_read(start..base + 64, note),
                machine.on_write(start..if is_wide { u64::MAX } else { base + 19 }, note),
            ];
            assert_eq!(machine.run().unwrap(), Stop::Breakpoint);
            let turn = |left: u64| {
                let count = Some((1501 - left).into());
                [
                    (Read, base + 8, 8, None, left),
                    (Write, base + 18, 2, Some(left.into()), left),
                    (Write, base + 8, 8, count, left),
                ]
            };
            assert!(machine.data().iter().copied().eq((1..=1500).rev().flat_map(turn)));
            hooks.into_iter().for_each(|hook| assert!(machine.remove_hook(hook.unwrap()).unwrap()));
            machine.set_pc(symbol(&machine, "start"));
            assert_eq!(
                (machine.run().unwrap(), machine.data().len(), word(&machine, base + 8)),
                (Stop::Breakpoint, 4500, 3000)
            );
        }
    }
}

#[test]
fn a_read_hook_supplies_values_and_a_write_hook_stops_before_the_store() {
    let text = "mov ecx, 100; 1: add eax, [rdi]; loop 1b; store: add [rdi + 4], eax; ud2";
    for mut machine in machines::<u32>(X86_64, text) {
        let device = machine.allocate(PAGE, Protection::READ_WRITE).unwrap();
        machine.set_register(RDI, device);
        let count = move |machine: &mut Machine<u32>, _| {
            *machine.data_mut() += 1;
            machine.write(device, &machine.data().to_le_bytes()).unwrap();
        };
        machine.on_read(device..device + 8, count).unwrap();
        machine.on_write(device..device + 8, |machine, _| machine.stop()).unwrap();
        assert_eq!(
            (machine.run().unwrap(), machine.pc(), word(&machine, device)),
            (Stop::Requested, symbol(&machine, "store"), 101)
        );
        assert_eq!((machine.run().unwrap(), word(&machine, device)), (Stop::IllegalInstruction, 5050 << 32 | 101));
    }
}

#[test]
fn system_call_hooks_answer_or_stop_first() {
    let text = "mov x8, 1000; mov x5, 6; svc 0; mov x9, x0; mov x8, 1001; second: svc 0; mov x8, 93; svc 0";
    for mut machine in machines::<Vec<u64>>(Aarch64, text) {
        machine.on_system_call(.., |machine, call| {
            machine.data_mut().push(call.number);
            if call.number == 1001 {
                machine.stop();
            }
            (call.number == 1000).then_some(call.arguments[5] as i64 * 7)
        });
        assert_eq!(
            (machine.run().unwrap(), machine.pc(), machine.register(x(9))),
            (Stop::Requested, symbol(&machine, "second"), 42)
        );
        let Stop::Exit(status) = machine.run().unwrap() else { panic!() };
        assert_eq!((status as i8, &machine.data()[..]), (-38, &[1000, 1001, 93][..]));
    }
}

#[test]
fn a_panic_in_a_hook_unwinds_and_the_guest_can_go_on() {
    for mut machine in machines::<()>(X86_64, LOOP) {
        let middle = symbol(&machine, "middle");
        machine.on_instruction(middle..=middle, |machine| {
            if machine.register(RCX) == 10 {
                std::panic::resume_unwind(Box::new(7));
            }
        });
        let panic = catch_unwind(AssertUnwindSafe(|| machine.run())).unwrap_err();
        assert_eq!((panic.downcast_ref(), machine.pc()), (Some(&7), middle));
        assert_eq!((machine.run().unwrap(), machine.register(RAX)), (Stop::IllegalInstruction, 6000));
    }
}

#[test]
fn coverage_tells_paths_apart_and_is_the_same_on_each_engine() {
    let maps = libraries().map(|program| {
        let (mut machine, classify) =
            (Machine::new(&program).unwrap(), program.function::<i32, i32>("classify").unwrap());
        machine.set_coverage(true);
        let maps = [1, 2, 7, 1].map(|input| {
            machine.clear_coverage();
            (0..3).for_each(|_| _ = machine.call(classify, input).unwrap());
            machine.coverage().to_vec()
        });
        assert!(maps[0] == maps[1] && maps[0] != maps[2] && maps[0] == maps[3]);
        assert!(maps[0].iter().all(|count| count % 3 == 0));
        maps
    });
    maps.collect::<Vec<_>>()
        .chunks(3)
        .for_each(|engines| assert!(engines[0] == engines[1] && engines[0] == engines[2]));
}

#[test]
fn a_listener_is_told_of_translations() {
    for mut machine in machines::<()>(X86_64, LOOP) {
        let (sender, receiver) = std::sync::mpsc::channel();
        machine.on_translation(move |event| {
            if let weft::trace::Event::Translated(translation) = event {
                sender.send(translation.pc).unwrap();
            }
        });
        machine.run().unwrap();
        let starts: Vec<_> = receiver.try_iter().map(|pc| pc.0).collect();
        assert_eq!(starts[..2], [symbol(&machine, "start"), symbol(&machine, "again")]);
    }
}
