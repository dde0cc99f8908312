//! The command line, and what a guest sees of the translator.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use libtest_mimic::Trial;
use rustix::process::Signal;

use crate::pairs::{Isa, Pair, weft};
use crate::process::{Outcome, Run};
use crate::{build, trials};

pub fn trials() -> impl IntoIterator<Item = Trial> {
    trials!("command":
        help_and_version,
        bad_options_are_refused,
        run_is_the_default_subcommand,
        bare_name_is_looked_up_in_path,
        options_after_the_program_are_its_own,
        first_argument_can_be_set,
        environment_can_be_edited,
        closed_descriptors_stay_closed,
        inherited_signal_state_is_kept,
        rust_log_is_the_guests,
    )
}

pub fn pair_trials(pair: Pair) -> impl IntoIterator<Item = Trial> {
    trials!(pair, "command":
        exit_status_passes_through,
        fatal_signal_passes_through,
        no_extra_descriptor,
        no_extra_variable,
        no_extra_signal_state,
        no_extra_mapping,
        host_that_forbids_code_needs_the_interpreter,
    )
}

fn surroundings(isa: Isa) -> PathBuf {
    build::program("surroundings.c", isa, &[])
}

fn help_and_version() {
    let help = weft().arg("--help").finish().succeeded();
    assert!(["PROGRAM", "--engine", "--stats", "trace"].iter().all(|word| help.output.contains(word)), "{help}");
    weft().arg("--version").finish().expect(0, concat!("weft ", env!("CARGO_PKG_VERSION"), "\n"));
}

fn bad_options_are_refused() {
    weft().args(["--no-such-option", "true"]).finish().expect_refusal(125, "--no-such-option");
    weft().args(["--engine", "steam", "true"]).finish().expect_refusal(125, "steam");
    weft().args(["--cache-size", "much", "true"]).finish().expect_refusal(125, "much");
    weft().args(["--cache-size", "1K", "true"]).finish().expect_refusal(125, "64K");
    weft().arg("--stats").finish().expect_refusal(125, "PROGRAM");
}

fn run_is_the_default_subcommand() {
    weft().args(["run", "/bin/echo", "run"]).finish().expect(0, "run\n");
    weft().args(["/bin/echo", "trace"]).finish().expect(0, "trace\n");
}

fn bare_name_is_looked_up_in_path() {
    let program = surroundings(Isa::HOST);
    let path = format!("/missing:/etc:{}", program.parent().unwrap().display());
    weft().env("PATH", path).args(["surroundings", "arguments"]).finish().expect(0, "[surroundings]\n[arguments]\n");
}

fn options_after_the_program_are_its_own() {
    let arguments = ["arguments", "--help", "--engine", "steam", "", "--", "-L", "-strace", "--stats"];
    let native = Run::new(surroundings(Isa::HOST)).args(arguments).finish().succeeded();
    weft().arg(surroundings(Isa::HOST)).args(arguments).finish().expect_same_as(&native);
    weft().args(["/bin/echo", "--", "-x"]).finish().expect(0, "-- -x\n");
    weft().args(["/bin/true", "--version"]).finish().expect_same_as(&Run::new("/bin/true").arg("--version").finish());
}

fn first_argument_can_be_set() {
    let run = weft().args(["-0", "-login"]).arg(surroundings(Isa::HOST)).arg("arguments");
    run.finish().expect(0, "[-login]\n[arguments]\n");
}

fn environment_can_be_edited() {
    let run = weft()
        .args(["-U", "PATH", "-U", "WEFT_DISK_CACHE", "-E", "LC_ALL=POSIX", "-E", "NEW=a=b"])
        .arg(surroundings(Isa::HOST));
    run.arg("environment").finish().expect(0, "[LC_ALL=POSIX]\n[NEW=a=b]\n");
    let lists = weft()
        .args(["-U", "PATH,LC_ALL,WEFT_DISK_CACHE", "-E", "A=1,B=2", "-E", "C=3,4", "-cpu", "max"])
        .arg(surroundings(Isa::HOST));
    lists.arg("environment").finish().expect(0, "[A=1]\n[B=2]\n[C=3,4]\n");
}

/// Compares what a guest sees with what the native run sees, when a shell `script` starts both as `"$@"`.
fn compare_started_by(script: &str, side: &str) {
    let shell = || Run::new("/bin/sh").args(["-c", script, "sh"]);
    let finish = |run: Run| run.arg(surroundings(Isa::HOST)).arg(side).finish();
    finish(shell().arg(build::weft())).expect_same_as(&finish(shell()).succeeded());
}

fn closed_descriptors_stay_closed() {
    compare_started_by(r#"exec "$@" <&- 2>&- 7</dev/null"#, "descriptors");
}

fn inherited_signal_state_is_kept() {
    compare_started_by(r#"exec env --ignore-signal=PIPE,SEGV,HUP --block-signal=BUS,USR1 "$@""#, "signals");
}

fn rust_log_is_the_guests() {
    weft().env("RUST_LOG", "trace").args(["/usr/bin/printenv", "RUST_LOG"]).finish().expect(0, "trace\n");
}

fn exit_status_passes_through(pair: Pair) {
    for code in [0, 1, 125, 127, 255] {
        pair.installed("/bin/sh").arg("-c").arg(format!("exit {code}")).finish().expect(code, "");
    }
}

fn fatal_signal_passes_through(pair: Pair) {
    for signal in [Signal::TERM, Signal::KILL, Signal::SEGV, Signal::ABORT, Signal::PIPE, Signal::TRAP] {
        let outcome = pair.installed("/bin/sh").arg("-c").arg(format!("kill -{} $$", signal.as_raw())).finish();
        assert!(outcome.status.signal() == Some(signal.as_raw()) && outcome.errors.is_empty(), "{outcome}");
    }
}

/// Has `compare` judge one side of a guest's surroundings by the native run's, at the start and after an exec.
fn compare_surroundings(pair: Pair, side: &str, compare: fn(&Outcome, &Outcome)) {
    let native = Run::new(surroundings(Isa::HOST)).arg(side).finish().succeeded();
    for weft in [pair.weft(), pair.installed("/usr/bin/env")] {
        compare(&weft.arg(surroundings(pair.isa)).arg(side).finish(), &native);
    }
}

fn no_extra_descriptor(pair: Pair) {
    compare_surroundings(pair, "descriptors", Outcome::expect_same_as);
}

fn no_extra_variable(pair: Pair) {
    compare_surroundings(pair, "environment", Outcome::expect_same_as);
}

fn no_extra_signal_state(pair: Pair) {
    compare_surroundings(pair, "signals", Outcome::expect_same_as);
}

fn no_extra_mapping(pair: Pair) {
    compare_surroundings(pair, "mappings", |translated, native| {
        // The dynamic loader's name depends on the ISA, and so do the kernel's pages beside the vDSO.
        let names = |outcome: &Outcome| -> BTreeSet<String> {
            let lines = outcome
                .output
                .lines()
                .filter(|name| !name.starts_with("ld-linux") && (!name.starts_with("[v") || *name == "[vdso]"));
            lines.map(str::to_owned).collect()
        };
        assert_eq!(names(translated), names(native), "{translated}");
    });
}

fn host_that_forbids_code_needs_the_interpreter(pair: Pair) {
    for method in ["mdwe", "seccomp"] {
        let run = Run::new(build::program("forbid_code.c", Isa::HOST, &[])).arg(method).arg(build::weft());
        let outcome = run.args(["--engine", pair.engine, "-0", "name"]).arg(surroundings(pair.isa)).arg("arguments");
        match pair.engine {
            "interp" => outcome.finish().expect(0, "[name]\n[arguments]\n"),
            _ => outcome.finish().expect_refusal(125, "--engine interp"),
        }
    }
}
