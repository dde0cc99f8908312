//! What weft says about a guest: statistics, traces, the map for `perf` and the crash report.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use libtest_mimic::Trial;
use rustix::process::Signal;
use tempfile::NamedTempFile;

use crate::pairs::{Isa, Pair};
use crate::process::{Outcome, Run};
use crate::{build, trials};

pub fn trials(pair: Pair) -> Vec<Trial> {
    let mut all = Vec::from(trials!(pair, "report":
        stats_count_the_work,
        warm_loop_never_returns_to_the_dispatcher,
        small_cache_is_flushed,
        exec_stays_under_weft,
        trace_shows_blocks,
        trace_file_is_hidden_from_the_guest,
        crash_is_explained_on_a_terminal,
        crash_is_silent_elsewhere,
    ));
    // The interpreter makes no host code to name.
    if pair.engine != "interp" {
        all.extend(trials!(pair, "report": perf_map_names_guest_functions));
    }
    all
}

fn warm_loop(isa: Isa) -> PathBuf {
    build::program("warm_loop.c", isa, &[])
}

/// Runs `programs/warm_loop.c` under `weft`, and checks its result.
fn run_warm_loop(weft: Run, isa: Isa, rounds: &str) -> Outcome {
    let native = Run::new(warm_loop(Isa::HOST)).arg(rounds).finish().succeeded();
    let outcome = weft.arg(warm_loop(isa)).arg(rounds).finish().succeeded();
    assert_eq!(outcome.output, native.output, "{outcome}");
    outcome
}

/// The numbers on the lines of `--stats` that have this name.
pub fn statistics(outcome: &Outcome, name: &str) -> Vec<u64> {
    outcome.errors.lines().filter_map(|line| line.trim().strip_prefix(name)?.trim().parse().ok()).collect()
}

pub fn statistic(outcome: &Outcome, name: &str) -> u64 {
    let [value] = statistics(outcome, name)[..] else { panic!("expected one line for {name:?} from {outcome}") };
    value
}

fn stats_count_the_work(pair: Pair) {
    let least = build::program("exit.c", pair.isa, &["-nostdlib", "-static"]);
    let small = pair.weft().arg("--stats").arg(least).finish();
    let large = run_warm_loop(pair.subcommand(&[]).arg("--stats"), pair.isa, "100");
    assert!((1..=2).contains(&statistic(&small, "blocks translated")), "{small}");
    for name in ["blocks translated", "guest bytes", "host bytes", "links", "exits to the dispatcher"] {
        assert!(statistic(&large, name) > statistic(&small, name), "{name}: {large}\nand {small}");
    }
}

fn warm_loop_never_returns_to_the_dispatcher(pair: Pair) {
    // Numbers of one length, so that the guest does the same work outside its loop.
    let [short, long] = ["0300000", "1500000"].map(|rounds| {
        statistic(&run_warm_loop(pair.subcommand(&[]).arg("--stats"), pair.isa, rounds), "exits to the dispatcher")
    });
    // Random addresses change the paths through the C library's string functions a little.
    assert!(long <= short + 50, "{short} exits grew to {long} with 1,200,000 more rounds");
}

fn small_cache_is_flushed(pair: Pair) {
    let shell = ["-c", "for i in {1..20}; do printf '%x ' $((i ** 3)); done"];
    let run = |options: &[&str]| {
        let bash = build::root(pair.isa).join("bin/bash");
        pair.rooted().arg("--stats").args(options).arg(bash).args(shell).finish().succeeded()
    };
    let (roomy, cramped) = (run(&[]), run(&["--cache-size", "64K"]));
    assert_eq!(cramped.output, Run::new("/bin/bash").args(shell).finish().output);
    assert!(
        statistic(&roomy, "cache flushes") == 0 && statistic(&cramped, "cache flushes") > 1,
        "{roomy}\nand {cramped}"
    );
}

/// Only a program that still runs under weft, with its options, can report at its end.
fn exec_stays_under_weft(pair: Pair) {
    let env = build::root(pair.isa).join("usr/bin/env");
    let outcome = run_warm_loop(pair.rooted().arg("--stats").arg(env).arg("-i"), pair.isa, "100");
    assert!(statistics(&outcome, "blocks translated").last() > Some(&0), "{outcome}");
}

fn trace_shows_blocks(pair: Pair) {
    let least = build::program("exit.c", pair.isa, &["-nostdlib", "-static"]);
    let outcome = pair.subcommand(&["trace"]).arg(least).finish();
    let system_call = match pair.isa {
        Isa::X86_64 => "syscall",
        Isa::Aarch64 => "svc",
        Isa::I386 => "int 0x80",
    };
    assert!(outcome.status.code() == Some(42) && outcome.output.is_empty(), "{outcome}");
    assert!(["_start", "mov", system_call].iter().all(|word| outcome.errors.contains(word)), "{outcome}");
}

fn trace_file_is_hidden_from_the_guest(pair: Pair) {
    let file = NamedTempFile::new().unwrap();
    let finish = |run: Run| run.arg("descriptors").finish();
    let native = finish(Run::new(build::program("surroundings.c", Isa::HOST, &[])));
    let weft = pair.subcommand(&["trace"]).arg("-o").arg(file.path());
    finish(weft.arg(build::program("surroundings.c", pair.isa, &[]))).expect_same_as(&native);
    assert!(fs::read_to_string(&file).unwrap().contains("count_entries"), "the trace names the guest's functions");
}

fn perf_map_names_guest_functions(pair: Pair) {
    let outcome = run_warm_loop(pair.weft().arg("--perf-map"), pair.isa, "100000");
    let path = format!("/tmp/perf-{}.map", outcome.id);
    let map = fs::read_to_string(&path).unwrap();
    fs::remove_file(path).unwrap();
    for line in map.lines() {
        let [start, size, name] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("bad line {line:?}") };
        let is_number = |field| u64::from_str_radix(field, 16).is_ok_and(|value| value > 0);
        assert!(is_number(start) && is_number(size) && !name.is_empty(), "bad line {line:?}");
    }
    for function in ["recurse", "measure", "printf"] {
        assert!(map.contains(function), "{function} is not in the map:\n{map:.3000}");
    }
}

fn crash(pair: Pair) -> Run {
    pair.weft().arg(build::program("crash.c", pair.isa, &[]))
}

fn crash_is_explained_on_a_terminal(pair: Pair) {
    let outcome = crash(pair).finish_on_terminal();
    let [instruction, register] = match pair.isa {
        Isa::X86_64 => ["mov", "r15"],
        Isa::Aarch64 => ["str", "x28"],
        Isa::I386 => ["mov", "edi"],
    };
    assert_eq!(outcome.status.signal(), Some(Signal::SEGV.as_raw()), "{outcome}");
    for word in ["SIGSEGV", "store_through", "0x1234", instruction, register] {
        assert!(outcome.errors.contains(word), "expected {word:?} from {outcome}");
    }
}

fn crash_is_silent_elsewhere(pair: Pair) {
    crash(pair).finish().expect_same_as(&Run::new(build::program("crash.c", Isa::HOST, &[])).finish());
}
