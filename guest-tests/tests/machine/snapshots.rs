//! Snapshots, against a plain model of memory.

use std::collections::BTreeMap;

use weft::Isa::X86_64;
use weft::x86::{MXCSR, RAX, RDI, RSI, xmm};
use weft::{Error, Machine, Protection, Stop};

use crate::support::{FAR, PAGE, libraries, machines, symbol, word};

#[test]
fn a_snapshot_serves_any_machine_of_its_program() {
    let programs: Vec<_> = libraries().collect();
    for program in &programs {
        let (mut machine, bump) = (Machine::new(program).unwrap(), program.function::<(), i32>("bump").unwrap());
        machine.call(bump, ()).unwrap();
        let snapshot = machine.snapshot().unwrap();
        for _ in 0..700 {
            assert_eq!([(); 2].map(|()| machine.call(bump, ()).unwrap()), [2, 3]);
            machine.restore(&snapshot).unwrap();
        }
        drop(machine);
        let mut other = Machine::new(program).unwrap();
        assert_eq!(other.call(bump, ()).unwrap(), 1);
        other.restore(&snapshot).unwrap();
        assert_eq!(other.call(bump, ()).unwrap(), 2);
    }
    let foreign = Machine::new(&programs[0]).unwrap().snapshot().unwrap();
    assert!(matches!(Machine::new(&programs[1]).unwrap().restore(&foreign), Err(Error::ForeignSnapshot)));
}

#[test]
fn registers_and_code_are_restored() {
    for mut machine in
        machines::<()>(X86_64, "fld1; here: mov eax, 1; fistp qword ptr [rsp - 8]; pcmpeqd xmm9, xmm9; ud2")
    {
        machine.run_to("here").unwrap();
        machine.set_register(MXCSR, 0x7f80);
        let before = machine.snapshot().unwrap();
        machine.write(symbol(&machine, "here") + 1, &[2]).unwrap();
        let patched = machine.snapshot().unwrap();
        for (snapshot, value) in [(&before, 1), (&patched, 2), (&before, 1)] {
            machine.set_register(MXCSR, 0x1f80);
            machine.restore(snapshot).unwrap();
            assert_eq!((machine.vector(xmm(9)), machine.register(MXCSR)), (0, 0x7f80));
            machine.run().unwrap();
            assert_eq!(
                (machine.register(RAX), word(&machine, machine.sp() - 8), machine.vector(xmm(9))),
                (value, 1, u128::MAX)
            );
        }
    }
}

#[test]
fn a_large_change_is_undone() {
    const SIZE: u64 = 40 << 20;
    let mut machine =
        machines::<()>(X86_64, "1: mov [rdi], rdi; add rdi, 4096; cmp rdi, rsi; jb 1b; ud2").next().unwrap();
    let base = machine.allocate(SIZE, Protection::READ_WRITE).unwrap();
    machine.write(base + 9 * PAGE, &[7]).unwrap();
    machine.set_register(RDI, base);
    machine.set_register(RSI, base + SIZE);
    let before = machine.snapshot().unwrap();
    for _ in 0..2 {
        machine.run().unwrap();
        assert!((base..base + SIZE).step_by(PAGE as usize).all(|page| word(&machine, page) == page));
        machine.restore(&before).unwrap();
        assert!((0..SIZE / PAGE).all(|page| word(&machine, base + page * PAGE) == if page == 9 { 7 } else { 0 }));
    }
}

/// By page, its protection and its last word.
type Model = BTreeMap<u64, (Protection, u64)>;

#[test]
fn random_histories_match_a_model() {
    const PAGES: u64 = 12;
    let protections =
        [Protection::NONE, Protection::READ, Protection::READ_WRITE, Protection::READ_WRITE, Protection::ALL];
    for (seed, mut machine) in (0..).zip(machines::<()>(X86_64, "mov [rdi], rsi; int3; load: mov rax, [rdi]; int3")) {
        let (mut random, mut model) = (fastrand::Rng::with_seed(seed), Model::new());
        let (mut saved, mut hook) = (vec![(machine.snapshot().unwrap(), model.clone())], None);
        for _ in 0..20_000 {
            let page = random.choice([0x1000_0000, FAR, (1 << 32) - 6 * PAGE]).unwrap() + random.u64(..PAGES) * PAGE;
            let (size, protection, value) =
                (random.u64(1..4) * PAGE, random.choice(protections).unwrap(), random.u64(..3));
            let (pages, last, known) =
                ((page..page + size).step_by(PAGE as usize), page + PAGE - 8, model.get(&page).copied());
            let mapped = pages.clone().filter(|page| model.contains_key(page)).count() as u64 * PAGE;
            match random.u8(..20) {
                0..=2 => {
                    assert_eq!(machine.map(page, size, protection).is_ok(), mapped == 0);
                    model.extend(pages.filter(|_| mapped == 0).map(|page| (page, (protection, 0))));
                }
                3 => {
                    machine.unmap(page, size).unwrap();
                    pages.for_each(|page| _ = model.remove(&page));
                }
                4 | 5 => {
                    assert_eq!(machine.protect(page, size, protection).is_ok(), mapped == size);
                    pages.filter(|_| mapped == size).for_each(|page| model.get_mut(&page).unwrap().0 = protection);
                }
                6 => {
                    assert_eq!(machine.write(last, &value.to_le_bytes()).is_ok(), known.is_some());
                    model.entry(page).and_modify(|entry| entry.1 = value);
                }
                7 | 8 => assert_eq!(machine.read_array(last).ok().map(u64::from_le_bytes), known.map(|known| known.1)),
                9 => saved.push((machine.snapshot().unwrap(), model.clone())),
                10 => {
                    let (snapshot, then) = &saved[saved.len() - 1 - random.usize(..saved.len().min(3))];
                    machine.restore(snapshot).unwrap();
                    model.clone_from(then);
                }
                11 if random.u8(..8) == 0 => match hook.take() {
                    Some(hook) => assert!(machine.remove_hook(hook).unwrap()),
                    None => hook = Some(machine.on_write(page..page + size, |_, _| {}).unwrap()),
                },
                choice => {
                    let kind = if choice % 2 == 0 { weft::AccessKind::Write } else { weft::AccessKind::Read };
                    machine.set_pc(symbol(&machine, if choice % 2 == 0 { "start" } else { "load" }));
                    machine.set_register(RDI, last);
                    machine.set_register(RSI, value);
                    let is_allowed = known.is_some_and(|known| known.0.allows(kind));
                    assert_eq!(machine.run().unwrap() == Stop::Breakpoint, is_allowed);
                    match model.get_mut(&page).filter(|_| is_allowed) {
                        Some(entry) if choice % 2 == 0 => entry.1 = value,
                        Some(entry) => assert_eq!(machine.register(RAX), entry.1),
                        None => {}
                    }
                }
            }
        }
    }
}
