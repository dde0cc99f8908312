//! `weft compile`: its modules must do what the native build does, and it must say what it decides and refuses.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use libtest_mimic::Trial;
use tempfile::TempDir;

use crate::build;
use crate::pairs::{Isa, weft};
use crate::process::{Outcome, Run};
use crate::{trial, trials};

const LINKING: [&str; 2] = ["-static", "-Wl,--emit-relocs"];
const FAILED: i32 = 125;

/// Each program, with the flags for one build of it.
const BUILDS: [(&str, &[&str]); 6] = [
    ("features.c", &["-O0"]),
    ("features.c", &["-O0", "-g0"]),
    ("features.c", &["-O2"]),
    ("escapes.c", &["-O0"]),
    ("escapes.c", &["-O1", "-fno-inline", "-fno-builtin"]),
    ("exceptions.cpp", &["-O0", "-fnon-call-exceptions"]),
];

pub fn trials() -> Vec<Trial> {
    let mut all = Vec::from(trials!("compile":
        hello, other_kinds_of_program, without_bounds, no_machine_code_is_kept, refusals, damaged_programs,
    ));
    for isa in [Isa::X86_64, Isa::Aarch64] {
        all.extend(BUILDS.map(|(name, flags)| {
            trial(format!("compile::{}::{name}{}", isa.name(), flags.concat()), move || from_source(isa, name, flags))
        }));
    }
    all
}

fn source(name: &str) -> PathBuf {
    build::source("compile").join(name)
}

/// A module in a folder of its own.
struct Output(TempDir);

impl Output {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("module.wbc")
    }

    /// `weft compile` of `input` to this module, in the folder of the sources.
    fn compile(&self, input: impl AsRef<OsStr>) -> Run {
        weft().within(source("")).arg("compile").arg(input).arg("-o").arg(self.path())
    }

    /// Checks that the module does on every engine what `native` does.
    fn expect_same_as(&self, native: &Path) {
        let native = Run::new(native).arg("four").finish();
        assert!(native.status.code().is_some() && !native.output.is_empty(), "{native}");
        for options in [["--engine", "jit"], ["--hot-after", "0"], ["--engine", "interp"]] {
            weft().args(options).arg(self.path()).arg("four").finish().expect_same_as(&native);
        }
    }
}

fn from_source(isa: Isa, name: &str, flags: &[&str]) {
    let (module, tool) = (Output::new(), |name| format!("{}-linux-gnu-{name}", isa.name()));
    let command = module.compile(name).env("CC", tool("gcc")).env("CXX", tool("g++"));
    let compiled = command.args(["-m", "--"]).args(flags).finish().succeeded();
    module.expect_same_as(&build::compile(&source(name), Isa::HOST, flags));
    if flags.contains(&"-O0") && !flags.contains(&"-g0") {
        expect_remarks(name, &compiled);
    }
}

/// Checks that `-m` has said what the comments after a source's code ask for.
fn expect_remarks(name: &str, compiled: &Outcome) {
    for (line, number) in fs::read_to_string(source(name)).unwrap().lines().zip(1..) {
        for remark in line.split_once(" // ").into_iter().flat_map(|(_, comment)| comment.split(" | ")) {
            let (place, said) = (format!("{name}:{number}: "), compiled.errors.lines());
            let said: Vec<_> = said.filter_map(|line| line.strip_prefix(&place)).collect();
            assert!(said.contains(&remark), "{place}expected {remark:?} among {said:?}");
        }
    }
}

fn hello() {
    let folder = TempDir::new().unwrap();
    fs::copy(source("hello.c"), folder.path().join("hello.c")).unwrap();
    weft().within(&folder).args(["compile", "hello.c", "-o", "hello.wbc"]).finish().expect(0, "");
    weft().within(&folder).arg("hello.wbc").finish().expect(0, "Hello\n");
}

fn other_kinds_of_program() {
    for (name, flags) in [
        ("features.c", &["-O0", "-g", "-static-pie", LINKING[1]][..]),
        ("escapes.c", &["-musl", "-O0", "-g", LINKING[0], LINKING[1]]),
        ("data_in_code.s", &["-Wl,-z,execstack", LINKING[0], LINKING[1]]),
    ] {
        let (module, program) = (Output::new(), build::compile(&source(name), Isa::HOST, flags));
        module.compile(&program).finish().expect(0, "");
        module.expect_same_as(&program);
    }
}

fn without_bounds() {
    let remarks = Output::new().compile("escapes.c").args(["-m", "--", "-O0", "-g0"]).finish().succeeded().errors;
    for expected in [
        "neighbours: the frame escapes: an address in it is passed to sscanf",
        "cases: 1 stack slot does not escape: kept in a register",
        "moved: malloc(24) escapes: stored in memory",
    ] {
        assert!(remarks.lines().any(|line| line == expected), "{expected:?} is not in\n{remarks}");
    }
}

fn no_machine_code_is_kept() {
    for isa in [Isa::X86_64, Isa::Aarch64] {
        let (module, program) = (Output::new(), build::compile(&source("hello.c"), isa, &LINKING));
        module.compile(&program).finish().expect(0, "");
        let (text, objcopy) = (module.0.path().join("text"), format!("{}-linux-gnu-objcopy", isa.name()));
        Run::new(objcopy).args(["-O", "binary", "-j", ".text"]).args([&program, &text]).finish().succeeded();
        let (text, module) = (fs::read(text).unwrap(), fs::read(module.path()).unwrap());
        let samples: Vec<_> = text.chunks_exact(32).step_by(200).collect();
        let kept = samples.iter().filter(|sample| module.windows(32).any(|bytes| bytes == **sample)).count();
        assert!(samples.len() > 40 && kept <= samples.len() / 20, "{kept} of {} samples are kept", samples.len());
    }
}

fn refusals() {
    let module = Output::new();
    fs::write(module.path(), "precious").unwrap();
    let built = |flags| build::compile(&source("hello.c"), Isa::HOST, flags);
    let program = built(&LINKING);
    for (command, subject) in [
        (module.compile(built(&[])), "-static"),
        (module.compile(built(&["-static"])), "--emit-relocs"),
        (module.compile(built(&["-static", "-s"])), "do not strip"),
        (module.compile(&program).args(["--", "-O0"]), "goes alone"),
        (module.compile(&program).arg("hello.c"), "goes alone"),
        (module.compile("missing.c"), "No such file"),
        (module.compile("../tour.py"), "neither"),
        (module.compile("."), "neither"),
        (module.compile(module.path()), "also the output"),
        (module.compile("hello.c").env("CC", "no-such-compiler"), "$CC"),
        (module.compile("hello.c").env("CC", "false"), "false failed"),
        (module.compile("trampoline.c").args(["--", "-Wl,--no-warn-execstack"]), "nested function inner"),
        (weft().arg("compile").arg(&program).args(["-o", "no/such/folder.wbc"]), "cannot write"),
    ] {
        command.finish().expect_refusal(FAILED, subject);
    }
    assert_eq!(fs::read(module.path()).unwrap(), b"precious");
}

/// Whatever is changed in a small program, the result is a module or a refusal.
fn damaged_programs() {
    let flags = ["-O0", "-g", "-nostdlib", "-Wl,-e,main,--unresolved-symbols=ignore-all", LINKING[0], LINKING[1]];
    let sound = fs::read(build::compile(&source("escapes.c"), Isa::HOST, &flags)).unwrap();
    let (module, mut random) = (Output::new(), fastrand::Rng::with_seed(1));
    let (path, used) = (module.0.path().join("damaged"), Vec::from_iter((0..sound.len()).filter(|&at| sound[at] != 0)));
    let rounds = std::env::var("WEFT_DAMAGED_PROGRAMS").map_or(60, |count| count.parse().unwrap());
    for _ in 0..rounds {
        let mut bytes = sound.clone();
        for _ in 0..random.usize(1..30) {
            let at = (used[random.usize(..used.len())] + random.usize(..8)).min(bytes.len() - 1);
            bytes[at] = [0, 0x7f, 0x80, 0xff, random.u8(..)][random.usize(..5)];
        }
        fs::write(&path, bytes).unwrap();
        let outcome = module.compile(&path).arg("-m").finish();
        let is_refused = outcome.is_refusal(FAILED) && !outcome.errors.contains("internal error");
        assert!(outcome.status.success() || is_refused, "{outcome}");
    }
}
