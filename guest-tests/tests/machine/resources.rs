//! What machines take from their process, and what they leave alone. Each test runs in a process of its own.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};

use weft::{Config, Isa, Machine, Program, Protection};

use crate::support::{PAGE, assembled_for};

/// Runs `body` in a new process that runs only the calling test. It gives `None` in that process.
fn alone(body: impl FnOnce()) -> Option<Output> {
    const MARK: &str = "WEFT_TEST_ALONE";
    if std::env::var_os(MARK).is_some() {
        body();
        return None;
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    Some(
        child.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]).env(MARK, "1").output().unwrap(),
    )
}

fn passes_alone(body: impl FnOnce()) {
    if let Some(output) = alone(body) {
        assert!(
            String::from_utf8_lossy(&output.stdout).contains("1 passed"),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
}

fn counter() -> Program {
    assembled_for(Config::new(), Isa::X86_64, "add [count], edi; mov eax, [count]; ret; .data; count: .long 1")
}

fn count(machine: &mut Machine, step: i32) -> i32 {
    machine.call(machine.program().function("start").unwrap(), step).unwrap()
}

/// Resident pages, mappings and descriptors.
fn usage() -> [usize; 3] {
    let read = |name| std::fs::read_to_string(format!("/proc/self/{name}")).unwrap();
    [
        read("statm").split(' ').nth(1).unwrap().parse().unwrap(),
        read("maps").lines().count(),
        std::fs::read_dir("/proc/self/fd").unwrap().count(),
    ]
}

#[test]
fn a_thousand_machines_live_at_once() {
    passes_alone(|| {
        let program = counter();
        let mut machines: Vec<_> = (0..1000).map(|_| Machine::new(&program).unwrap()).collect();
        for round in 1..3 {
            (0..).zip(&mut machines).for_each(|(step, machine)| assert_eq!(count(machine, step), 1 + round * step));
        }
    });
}

#[test]
fn a_hundred_thousand_machines_leak_nothing() {
    passes_alone(|| {
        let program = counter();
        let churn = |machines| {
            for number in 0..machines {
                let mut machine = Machine::new(&program).unwrap();
                // Now and then, one that cannot be used again.
                if number % 100 == 0 {
                    machine.allocate(PAGE, Protection::ALL).unwrap();
                    machine.on_block(.., |_| {});
                    machine.snapshot().unwrap();
                }
                assert_eq!(count(&mut machine, 5), 6);
            }
            usage()
        };
        let (before, after) = (churn(1000), churn(100_000));
        assert!(after[0] < before[0] + 64 && after[1..] == before[1..], "{before:?} became {after:?}");
    });
}

#[test]
fn rust_still_reports_a_stack_overflow() {
    fn descend(depth: u64) -> u64 {
        if std::hint::black_box([depth; 32])[0] == u64::MAX { 0 } else { std::hint::black_box(descend(depth + 1)) + 1 }
    }
    let body = || {
        let mut machine = Machine::new(&counter()).unwrap();
        machine.on_block(.., |_| _ = descend(0));
        count(&mut machine, 1);
    };
    if let Some(output) = alone(body) {
        assert!(
            output.status.signal() == Some(6)
                && String::from_utf8_lossy(&output.stderr).contains("has overflowed its stack")
        );
    }
}

#[test]
fn replacing_a_running_machine_aborts() {
    let body = || {
        let mut machine = Machine::new(&counter()).unwrap();
        machine.on_block(.., |machine| std::mem::forget(std::mem::replace(machine, Machine::new(&counter()).unwrap())));
        count(&mut machine, 1);
    };
    if let Some(output) = alone(body) {
        assert!(
            output.status.signal() == Some(6) && String::from_utf8_lossy(&output.stderr).contains("moved or dropped")
        );
    }
}

#[test]
fn the_child_of_a_fork_leaves_its_parents_code_alone() {
    passes_alone(|| {
        let program = assembled_for(Config::new(), Isa::X86_64, "mov eax, 1; ret; other: mov eax, 2; ret");
        let mut machine = Machine::new(&program).unwrap();
        assert_eq!(count(&mut machine, 0), 1);
        machine.write(program.entry() + 1, &[3]).unwrap();
        assert_eq!(count(&mut machine, 0), 3);
        // SAFETY: the only other thread is waiting for this one, and the child ends with `_exit`.
        unsafe {
            let (child, mut status) = (libc::fork(), 0);
            if child == 0 {
                machine.write(program.entry() + 1, &[4]).unwrap();
                libc::_exit(count(&mut machine, 0));
            }
            libc::waitpid(child, &mut status, 0);
            assert_eq!(libc::WEXITSTATUS(status), 4);
        }
        assert_eq!(machine.call(program.function("other").unwrap(), ()).ok(), Some(2_i32));
        assert_eq!(count(&mut machine, 0), 3);
    });
}
