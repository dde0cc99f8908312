//! Files that cannot be run get one line that says why, and never a panic.

use std::fs::{self, Permissions};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;

use libtest_mimic::Trial;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::pairs::{Isa, weft};
use crate::process::{Outcome, Run};
use crate::{build, trials};

const CANNOT_RUN: i32 = 126;
const MISSING: i32 = 127;
/// What `programs/exit.c` exits with.
const RAN: i32 = 42;

// Fields of ELF64's file header.
const CLASS: Range<usize> = 4..5;
const BYTE_ORDER: Range<usize> = 5..6;
const TYPE: Range<usize> = 16..18;
const MACHINE: Range<usize> = 18..20;
const TABLE_OFFSET: Range<usize> = 32..40;
const ENTRY_SIZE: Range<usize> = 54..56;
const ENTRY_COUNT: Range<usize> = 56..58;
const HEADER_SIZE: usize = 64;
const PROGRAM_HEADER_SIZE: usize = 56;

pub fn trials() -> impl IntoIterator<Item = Trial> {
    trials!("bad_file":
        missing,
        not_executable,
        not_a_regular_file,
        not_a_program,
        truncated,
        foreign,
        malformed,
        missing_interpreter,
        bad_interpreter,
        mutated_headers,
    )
}

fn run_with_mode(content: &[u8], mode: u32) -> Outcome {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("suspect");
    fs::write(&path, content).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
    weft().arg("./suspect").within(&folder).finish()
}

fn run(content: &[u8]) -> Outcome {
    run_with_mode(content, 0o755)
}

fn least_program(linkage: &str) -> Vec<u8> {
    fs::read(build::program("exit.c", Isa::HOST, &["-nostdlib", linkage])).unwrap()
}

fn with_interpreter(path: &str) -> Vec<u8> {
    least_program(&format!("-Wl,--dynamic-linker={path}"))
}

fn with_field(mut image: Vec<u8>, field: Range<usize>, value: u64) -> Vec<u8> {
    image[field.clone()].copy_from_slice(&value.to_le_bytes()[..field.len()]);
    image
}

/// The size of the file header and the program headers, which the linker puts straight after it.
fn headers_size(image: &[u8]) -> usize {
    match image[CLASS.start] {
        // ELF32's are smaller, and its count is earlier.
        1 => 52 + usize::from(image[44]) * 32,
        _ => HEADER_SIZE + usize::from(image[ENTRY_COUNT.start]) * PROGRAM_HEADER_SIZE,
    }
}

fn missing() {
    weft().arg("./absent").finish().expect_refusal(MISSING, "absent");
    weft().arg("absent-from-path").finish().expect_refusal(MISSING, "absent-from-path");
    weft().arg("./line\nbreak").finish().expect_refusal(MISSING, "break");
}

fn not_executable() {
    run_with_mode(&least_program("-static"), 0o644).expect_refusal(CANNOT_RUN, "suspect");
}

fn not_a_regular_file() {
    let folder = TempDir::new().unwrap();
    Run::new("mkfifo").args(["--mode=755", "fifo"]).within(&folder).finish().succeeded();
    for path in ["/usr", "/dev/null", "./fifo"] {
        weft().arg(path).within(&folder).finish().expect_refusal(CANNOT_RUN, path);
    }
}

fn not_a_program() {
    for content in [&b""[..], b"plain text\n", b"#!\n", b"MZ\x90\0", &least_program("-c")] {
        run(content).expect_refusal(CANNOT_RUN, "suspect");
    }
}

fn truncated() {
    let image = least_program("-static");
    for size in [4, 20, HEADER_SIZE - 1, HEADER_SIZE, headers_size(&image) - 1, headers_size(&image), 4096] {
        run(&image[..size]).expect_refusal(CANNOT_RUN, "suspect");
    }
}

fn foreign() {
    const RISC_V: u64 = 243;
    for (field, value) in [(MACHINE, RISC_V), (MACHINE, 0xbeef), (BYTE_ORDER, 2)] {
        run(&with_field(least_program("-static"), field, value)).expect_refusal(CANNOT_RUN, "suspect");
    }
}

fn malformed() {
    // Fields of the first program header, which is a loadable segment.
    let [offset, address, file_size, memory_size] = [8, 16, 32, 40].map(|at| HEADER_SIZE + at..HEADER_SIZE + at + 8);
    for (field, value) in [
        (CLASS, 9),
        (TYPE, 4),
        (TABLE_OFFSET, u64::MAX - 8),
        (ENTRY_SIZE, 3),
        (ENTRY_COUNT, 0),
        (ENTRY_COUNT, 0xffff),
        (offset, 1 << 40),
        (address.clone(), 0x40_0001),
        (address, u64::MAX << 12),
        (file_size, 1 << 20),
        (memory_size, u64::MAX),
    ] {
        let outcome = run(&with_field(least_program("-static"), field.clone(), value));
        assert!(outcome.is_refusal(CANNOT_RUN), "with {value:#x} in bytes {field:?}: {outcome}");
    }
}

fn missing_interpreter() {
    run(&with_interpreter("/missing/ld.so")).expect_refusal(CANNOT_RUN, "/missing/ld.so");
    run(b"#!/missing/sh\n").expect_refusal(CANNOT_RUN, "/missing/sh");
}

fn bad_interpreter() {
    let script = build::source("arguments.sh");
    let other_isa = build::program("exit.c", Isa::Aarch64, &["-nostdlib", "-static"]);
    for path in ["/usr", script.to_str().unwrap(), other_isa.to_str().unwrap()] {
        run(&with_interpreter(path)).expect_refusal(CANNOT_RUN, path);
    }
    run(b"#!./suspect\n").expect_refusal(CANNOT_RUN, "suspect");
}

/// A damaged program may be refused, run, or crash as a guest. Its interpreter is the same least program, so that
/// only weft can write to standard error.
fn mutated_headers() {
    let interpreter = build::program("exit.c", Isa::HOST, &["-nostdlib", "-static-pie"]);
    let images =
        [least_program("-static"), least_program("-static-pie"), with_interpreter(interpreter.to_str().unwrap())];
    let faults = [Signal::SEGV, Signal::BUS, Signal::ILL].map(|signal| Some(signal.as_raw()));
    let mut random = fastrand::Rng::with_seed(1);
    let narrow = ["-static", "-static-pie"]
        .map(|linkage| fs::read(build::program("exit.c", Isa::I386, &["-nostdlib", linkage])).unwrap());
    for original in images.into_iter().chain(narrow) {
        run(&original).expect(RAN, "");
        for _ in 0..200 {
            let mut image = original.clone();
            let mut changes = Vec::new();
            for _ in 0..random.usize(1..=3) {
                let width = 1 << random.usize(..4);
                let start = random.usize(..headers_size(&original)) / width * width;
                let power = 1u64 << random.u32(..64);
                let value = random.choice([0, u64::MAX, power, power - 1, power.wrapping_neg()]).unwrap();
                image = with_field(image, start..start + width, value);
                changes.push((start..start + width, value));
            }
            let outcome = run(&image);
            let ran = outcome.status.code() == Some(RAN) || faults.contains(&outcome.status.signal());
            let acceptable = ran && outcome.errors.is_empty() || outcome.is_refusal(CANNOT_RUN);
            assert!(acceptable, "after the changes {changes:x?}: {outcome}");
        }
    }
}
