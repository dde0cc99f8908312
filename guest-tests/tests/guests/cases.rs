//! The self-checking C programs in `cases/`. Adding a file there adds its tests; `NAME.ISA.c` is for one ISA alone.

use std::path::PathBuf;
use std::process::Command;

use libtest_mimic::Trial;

use crate::pairs::{Isa, Pair};
use crate::process::Run;
use crate::{build, trial};

/// The other ways to link a program, which change what the loader has to do.
const LINKAGES: &[(&str, &[&str])] = &[
    ("static", &["-static"]),
    ("static-pie", &["-static-pie"]),
    ("non-pie", &["-fno-pie", "-no-pie"]),
    ("musl", &["-musl"]),
    ("musl-static", &["-musl", "-static"]),
];

/// The cases that are also linked in those ways.
const RELINKED: &[&str] = &["exec_argv0", "fork_threads", "long_jumps", "proc_auxv", "signal_storm"];

/// One build of a case.
#[derive(Clone)]
struct Case {
    name: String,
    source: PathBuf,
    isa: Isa,
    flags: &'static [&'static str],
}

impl Case {
    fn program(&self) -> PathBuf {
        build::compile(&self.source, self.isa, self.flags)
    }
}

fn cases(isa: Isa) -> Vec<Case> {
    let mut cases = Vec::new();
    for source in build::files("cases", "c") {
        let stem = source.file_stem().unwrap().to_str().unwrap();
        let (name, wanted_isa) = stem.split_once('.').unwrap_or((stem, isa.name()));
        if wanted_isa != isa.name() {
            continue;
        }
        let case = |name, flags| Case { name, source: source.clone(), isa, flags };
        cases.push(case(name.to_owned(), &[]));
        for &(linkage, flags) in LINKAGES {
            if RELINKED.contains(&name) && (isa == Isa::HOST || !flags.contains(&"-musl")) {
                cases.push(case(format!("{name}::{linkage}"), flags));
            }
        }
    }
    cases
}

/// The cases on the real processor and kernel, which shows that they expect the right things.
pub fn native_trials() -> Vec<Trial> {
    let native = |case: Case| {
        trial(format!("native::case::{}", case.name), move || Run::new(case.program()).finish().expect(0, "ok\n"))
    };
    let mut trials: Vec<_> = cases(Isa::HOST).into_iter().map(native).collect();
    let is_about_abi = |case: &Case| case.name.starts_with("call_") || case.source.to_str().unwrap().contains(".i386.");
    // A kernel need not run i386 programs.
    let is_unable = Command::new("/usr/i686-linux-gnu/lib/ld-linux.so.2").arg("--version").output().is_err();
    for case in cases(Isa::I386).into_iter().filter(is_about_abi) {
        let case = Case { name: format!("{}::i386", case.name), flags: &["-static"], ..case };
        trials.push(native(case).with_ignored_flag(is_unable));
    }
    trials
}

/// The cases under weft, and again from what that run has left in the disk cache. The usual build of each also runs with a
/// code cache so small that it is flushed constantly.
pub fn trials(pair: Pair) -> Vec<Trial> {
    let mut trials = Vec::new();
    for case in cases(pair.isa) {
        let mut add = |suffix: &str, options: &'static [&str]| {
            let case = case.clone();
            trials.push(trial(format!("{pair}::case::{}{suffix}", case.name), move || {
                for _ in 0..if options.is_empty() && pair.engine != "interp" { 2 } else { 1 } {
                    pair.weft().args(options).arg(case.program()).finish().expect(0, "ok\n");
                }
            }));
        };
        add("", &[]);
        if case.flags.is_empty() {
            add("::small-cache", &["--cache-size", "64K"]);
        }
    }
    trials
}
