//! The Linux of a machine, as only the library shows it. `guests/sandbox.rs` has the calls themselves.

use std::fs;
use std::time::Duration;

use weft::{Capture, Config, Error, Isa, Linux, Machine, Program, Protection, Stop, x86};

use crate::support::assembled_for;

/// Its function makes the system call whose number is its last argument.
fn caller() -> Program {
    assembled_for(Config::new(), Isa::X86_64, "mov rax, rcx; syscall; ret")
}

fn call(machine: &mut Machine, number: i64, [first, second, third]: [u64; 3]) -> Result<i64, Error> {
    machine.call(machine.program().function("start")?, (first, second, third, number))
}

fn started(linux: Linux, text: &[u8]) -> (Machine, u64) {
    let mut machine = Machine::new(&caller()).unwrap();
    machine.start(linux).unwrap();
    let buffer = machine.allocate(1, Protection::READ_WRITE).unwrap();
    machine.write(buffer, text).unwrap();
    (machine, buffer)
}

#[test]
fn streams_are_the_embedders() {
    let output = Capture::new(5);
    let (mut machine, buffer) = started(Linux::new().stdin(&b"abc"[..]).stderr(output.clone()), b"");
    assert_eq!(call(&mut machine, libc::SYS_read, [0, buffer, 9]).unwrap(), 3);
    let written = [(); 3].map(|()| call(&mut machine, libc::SYS_write, [2, buffer, 3]).unwrap());
    assert_eq!((written, output.take()), ([3, 2, -i64::from(libc::ENOSPC)], b"abcab".to_vec()));
    let host = written.as_ptr() as u64;
    assert_eq!(call(&mut machine, libc::SYS_write, [2, host, 3]).unwrap(), -i64::from(libc::EFAULT));
}

#[test]
fn a_read_only_folder_cannot_be_changed() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("file"), "text").unwrap();
    let (mut machine, path) = started(Linux::new().read_only_dir(folder.path(), "/data").unwrap(), b"/data/file");
    assert_eq!(call(&mut machine, libc::SYS_open, [path, 0, 0]).unwrap(), 3);
    let changes = [
        (libc::SYS_open, [path, libc::O_RDWR as u64, 0]),
        (libc::SYS_open, [path, libc::O_TRUNC as u64, 0]),
        (libc::SYS_unlink, [path, 0, 0]),
        (libc::SYS_rename, [path, path, 0]),
        (libc::SYS_fchmod, [3, 0, 0]),
        (libc::SYS_chmod, [path, 0, 0]),
        (libc::SYS_truncate, [path, 0, 0]),
    ];
    for (number, arguments) in changes {
        assert_eq!(call(&mut machine, number, arguments).unwrap(), -i64::from(libc::EROFS), "call {number}");
    }
    assert!(call(&mut machine, libc::SYS_ftruncate, [3, 0, 0]).unwrap() < 0);
    assert_eq!(fs::read(folder.path().join("file")).unwrap(), b"text");
}

#[test]
fn a_snapshot_has_the_open_files_and_the_heap() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("file"), "xyz").unwrap();
    let (mut machine, buffer) = started(Linux::new().dir(folder.path(), "/").unwrap(), b"file");
    let file = call(&mut machine, libc::SYS_open, [buffer, 0, 0]).unwrap() as u64;
    call(&mut machine, libc::SYS_read, [file, buffer, 1]).unwrap();
    let (end, snapshot) = (call(&mut machine, libc::SYS_brk, [0; 3]).unwrap(), machine.snapshot().unwrap());
    for _ in 0..2 {
        assert_eq!(call(&mut machine, libc::SYS_brk, [0; 3]).unwrap(), end);
        assert_eq!(call(&mut machine, libc::SYS_brk, [end as u64 + 9000, 0, 0]).unwrap(), end + 9000);
        assert_eq!(call(&mut machine, libc::SYS_read, [file, buffer, 9]).unwrap(), 2);
        assert_eq!(call(&mut machine, libc::SYS_close, [file, 0, 0]).unwrap(), 0);
        assert_eq!(&machine.read_array(buffer).unwrap(), b"yz");
        machine.restore(&snapshot).unwrap();
    }
}

#[test]
fn a_long_sleep_yields_to_an_interrupt_and_to_fuel() {
    let (mut machine, time) = started(Linux::new(), &1_000_000_u64.to_le_bytes());
    let interrupter = machine.interrupter();
    machine.on_system_call(.., move |_, _| {
        let interrupter = interrupter.clone();
        std::thread::spawn(move || (std::thread::sleep(Duration::from_millis(10)), interrupter.interrupt()));
        None
    });
    assert!(matches!(call(&mut machine, libc::SYS_nanosleep, [time, 0, 0]), Err(Error::Stopped(Stop::Interrupted))));
    assert_eq!(machine.register(x86::RAX), libc::SYS_nanosleep as u64);
    machine.set_fuel(Some(10));
    assert_eq!(machine.finish::<i64>().unwrap(), 0);
}

#[test]
fn random_calls_harm_only_the_guest() {
    let (outer, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let folder = tempfile::tempdir_in(&outer).unwrap();
    for isa in crate::support::ISAS {
        let (text, registers) = match isa {
            Isa::X86_64 => ("syscall; ud2", [x86::RAX, x86::RDI, x86::RSI, x86::RDX, x86::R10, x86::R8, x86::R9]),
            Isa::I386 => ("int 0x80; ud2", [x86::RAX, x86::RBX, x86::RCX, x86::RDX, x86::RSI, x86::RDI, x86::RBP]),
            _ => ("svc 0; udf 0", [8, 0, 1, 2, 3, 4, 5].map(weft::aarch64::x)),
        };
        let program = assembled_for(Config::new().memory_limit(16 << 20), isa, text);
        let mut machine = Machine::new(&program).unwrap();
        machine.start(Linux::new().dir(folder.path(), "/").unwrap()).unwrap();
        let buffer = machine.allocate(8192, Protection::READ_WRITE).unwrap();
        machine.write(buffer, b"a\0../b\0").unwrap();
        let clean = machine.snapshot().unwrap();
        let values = [0, 1, 2, 3, 0x42, 4096, buffer, buffer + 2, buffer + 8188, 1 << 63, u64::MAX, -100_i64 as u64];
        for round in 0..60_000 {
            registers.iter().for_each(|&register| machine.set_register(register, *random.choice(&values).unwrap()));
            machine.set_register(registers[0], random.u64(..450));
            machine.set_pc(program.entry());
            machine.set_fuel(Some(5));
            machine.run().unwrap();
            if round % 500 == 0 {
                machine.restore(&clean).unwrap();
            }
        }
        assert_eq!(fs::read_dir(outer.path()).unwrap().count(), 1);
    }
}
