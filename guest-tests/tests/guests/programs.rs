//! Real programs, which must write what their native runs write and end as they do.

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;

use libtest_mimic::Trial;
use rustix::process::Signal;

use crate::build::{self, source};
use crate::pairs::{Isa, Pair};
use crate::process::Run;
use crate::trials;

pub fn trials(pair: Pair) -> Vec<Trial> {
    let mut all = Vec::from(trials!(pair, "program": bash, python, luajit, go, cpp_exceptions, interpreter_lines));
    // These are not in another ISA's root.
    if pair.isa == Isa::HOST {
        all.extend(trials!(pair, "program": gcc, git, node, java, weft_under_weft));
    }
    all
}

/// Compares the runs of an installed program. `code` shows that the native one got to its end.
fn compare_installed(pair: Pair, program: &str, arguments: &[impl AsRef<OsStr>], code: i32) {
    let native = Run::new(program).args(arguments).finish();
    assert_eq!(native.status.code(), Some(code), "{native}");
    pair.installed(program).args(arguments).finish().expect_same_as(&native);
}

fn bash(pair: Pair) {
    compare_installed(pair, "/bin/bash", &[source("pipelines.sh")], 5);
}

fn python(pair: Pair) {
    compare_installed(pair, "/usr/bin/python3", &[source("tour.py")], 3);
}

fn luajit(pair: Pair) {
    compare_installed(pair, "/usr/bin/luajit", &[source("traces.lua")], 0);
}

fn gcc(pair: Pair) {
    compare_installed(pair, "/bin/bash", &[source("compile.sh")], 0);
}

fn git(pair: Pair) {
    compare_installed(pair, "/bin/bash", &[source("history.sh")], 0);
}

fn node(pair: Pair) {
    compare_installed(pair, "/usr/bin/node", &[source("tiers.js")], 4);
}

fn java(pair: Pair) {
    let classes = build::program("Tiers.java", pair.isa, &[]);
    compare_installed(pair, "/usr/bin/java", &["-cp", classes.to_str().unwrap(), "Tiers"], 6);
}

fn go(pair: Pair) {
    let native = Run::new(build::program("preempt.go", Isa::HOST, &[])).finish();
    assert_eq!(native.status.code(), Some(7), "{native}");
    pair.weft().arg(build::program("preempt.go", pair.isa, &[])).finish().expect_same_as(&native);
}

fn cpp_exceptions(pair: Pair) {
    let program = |isa| build::program("exceptions.cpp", isa, &["-fnon-call-exceptions"]);
    let native = Run::new(program(Isa::HOST)).finish();
    assert_eq!(native.status.signal(), Some(Signal::ABORT.as_raw()), "{native}");
    pair.weft().arg(program(pair.isa)).finish().expect_same_as(&native);
}

/// `#!` scripts, as weft's own program and as what a guest executes.
fn interpreter_lines(pair: Pair) {
    let finish = |run: Run| run.args(["two words", "", "--help"]).within(source("")).finish();
    for script in ["./arguments.sh", "./spaced-interpreter", "./nested-interpreter"] {
        let native = finish(Run::new(script)).succeeded();
        finish(pair.rooted().arg(script)).expect_same_as(&native);
        finish(pair.installed("/usr/bin/env").arg(script)).expect_same_as(&native);
    }
}

fn weft_under_weft(pair: Pair) {
    let shell = ["-c", "echo $((6 * 7)) | cat; trap 'exit 9' USR1; kill -USR1 $$"];
    let native = Run::new("/bin/sh").args(shell).finish();
    native.expect(9, "42\n");
    pair.weft().arg(build::weft()).arg("/bin/sh").args(shell).finish().expect_same_as(&native);
}
