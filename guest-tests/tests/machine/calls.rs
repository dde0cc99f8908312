//! Calls into the guest and out of it.

use weft::{Error, Fault, Isa, Machine, Stop};

use crate::support::{libraries, symbol};

type Many = (i32, f64, i64, f32, i32, i32, i32, i32, i32, i32, i32, i64);
const MANY: Many = (1, 2.5, -3, 4.5, 5, 6, 7, 8, 9, 10, 11, 1 << 40);

#[test]
fn arguments_and_results_follow_the_c_convention() {
    for program in libraries() {
        let mut machine = Machine::new(&program).unwrap();
        let before = (machine.pc(), machine.sp());
        assert_eq!(machine.call(program.function("add").unwrap(), (40, -2)).ok(), Some(38_i32));
        assert_eq!(machine.call(program.function("widen").unwrap(), (1_u32, u32::MAX)).ok(), Some(0x1_ffff_ffff_u64));
        assert_eq!(
            machine.call(program.function("narrow").unwrap(), (-1_i8, 255_u8, -300_i16, true)).ok(),
            Some(-45_i32)
        );
        // More than the x87 stack holds.
        for _ in 0..10 {
            assert_eq!(machine.call(program.function("halve").unwrap(), 5_f32).ok(), Some(2.5_f32));
        }
        let expected = (1 + 5 - 9 + 18 + 25 + 36 + 49 + 64 + 81 + 100 + 121 + (12_i64 << 40)) as f64;
        assert_eq!(machine.call(program.function("mix").unwrap(), MANY).ok(), Some(expected));
        assert_eq!(machine.call(program.function("fibonacci").unwrap(), 20).ok(), Some(6765_i32));
        assert_eq!((machine.pc(), machine.sp()), before);
        assert!(matches!(program.function::<(), ()>("absent"), Err(Error::UnknownSymbol(_))));
    }
}

#[test]
fn host_functions_replace_the_guests() {
    for program in libraries() {
        let (mut machine, sum) =
            (Machine::with_data(&program, 0).unwrap(), program.function::<i32, i32>("sum_imports").unwrap());
        assert_eq!(machine.call(sum, 3000).unwrap(), -3000);
        let double = |machine: &mut Machine<i32>, x: i32| {
            *machine.data_mut() += 1;
            2 * x
        };
        machine.define("import", double).unwrap();
        assert_eq!((machine.call(sum, 3000).unwrap(), *machine.data()), (2999 * 3000, 3000));
        let check = |_: &mut _, arguments: Many| {
            assert_eq!(arguments, MANY);
            0.5
        };
        machine.define("mix", check).unwrap();
        assert_eq!(machine.call(program.function("call_mix").unwrap(), ()).ok(), Some(1.5));

        let pointer = machine.function_pointer(|_, x: i32| x * x).unwrap();
        let result = match program.isa() {
            Isa::I386 => machine.call(program.function("apply").unwrap(), (pointer as u32, 9)),
            _ => machine.call(program.function("apply").unwrap(), (pointer, 9)),
        };
        assert_eq!(result.ok(), Some(82_i32));
        // Another machine of the program has none of this.
        assert_eq!(Machine::new(&program).unwrap().call(sum, 5).unwrap(), -5);
    }
}

#[test]
fn host_and_guest_call_each_other_recursively() {
    for program in libraries() {
        let (mut machine, sum) =
            (Machine::new(&program).unwrap(), program.function::<i32, i32>("sum_imports").unwrap());
        // One more than the sum of those before it is a power of two.
        machine.define("import", move |machine, x: i32| machine.call(sum, x).unwrap() + 1).unwrap();
        assert_eq!(machine.call(sum, 10).unwrap(), 1023);
    }
}

#[test]
fn a_stopped_call_is_finished_or_abandoned() {
    for program in libraries() {
        let (mut machine, fibonacci) =
            (Machine::new(&program).unwrap(), program.function::<i32, i32>("fibonacci").unwrap());
        let stack = machine.sp();
        machine.set_fuel(Some(1000));
        let (mut result, mut slices) = (machine.call(fibonacci, 18), 0);
        while let Err(Error::Stopped(Stop::OutOfFuel)) = result {
            machine.set_fuel(Some(1000));
            (result, slices) = (machine.finish(), slices + 1);
        }
        assert!(result.unwrap() == 2584 && slices > 10);
        assert!(matches!(machine.finish::<()>(), Err(Error::NoCall)));

        let Err(Error::Stopped(Stop::Fault(Fault { address: 8, pc, .. }))) =
            machine.call(program.function::<u32, u8>("peek").unwrap(), 8)
        else {
            panic!()
        };
        assert!(pc - symbol(&machine, "peek") < 8);
        machine.set_fuel(None);
        assert_eq!((machine.call(fibonacci, 10).unwrap(), machine.sp()), (55, stack));
    }
}

#[test]
fn machines_of_one_program_run_apart_on_threads() {
    let function = |program: &weft::Program| program.function::<(u32, i32), u32>("scramble").unwrap();
    let scramble = |mut seed: u32| {
        let mut table = vec![0_u8; 1 << 16];
        for _ in 0..3000 {
            seed = seed.wrapping_mul(1664525).wrapping_add(1013904223);
            table[seed as usize >> 16] = table[seed as usize >> 16].wrapping_add((seed >> 8) as u8);
            seed ^= u32::from(table[seed as usize & 0xffff]);
        }
        seed
    };
    for program in libraries() {
        std::thread::scope(|scope| {
            for thread in 0..3 {
                let (mut machine, program) = (Machine::new(&program).unwrap(), &program);
                scope.spawn(move || {
                    for seed in thread * 10..thread * 10 + 10 {
                        assert_eq!(machine.call(function(program), (seed, 3000)).unwrap(), scramble(seed));
                        machine = Machine::new(program).unwrap();
                    }
                });
            }
        });
    }
}

#[test]
fn a_host_function_survives_a_flush_of_the_cache_that_called_it() {
    // Each of the jumps is a block, so the smallest cache fills many times.
    let text = "push rbx; mov ebx, 3; again: call import; dec ebx; jnz again; pop rbx; ret; import: ret
                long: xor eax, eax; .rept 4000; inc eax; jmp 1f; 1:; .endr; ret";
    for config in crate::support::configs() {
        let program = crate::support::assembled_for(config.memory_limit(1 << 20), Isa::X86_64, text);
        let (mut machine, long) =
            (Machine::with_data(&program, 0).unwrap(), program.function::<(), i32>("long").unwrap());
        let other = program.clone();
        let import = move |machine: &mut Machine<i32>, ()| {
            let mut twin = Machine::new(&other).unwrap();
            twin.define("import", |_, ()| ()).unwrap();
            *machine.data_mut() += twin.call(long, ()).unwrap();
        };
        machine.define("import", import).unwrap();
        machine.call(program.function::<(), ()>("start").unwrap(), ()).unwrap();
        assert_eq!(*machine.data(), 12_000);
    }
}
