//! `weft run --sandbox`.

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

use libtest_mimic::Trial;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::counts::{counted, family};
use crate::pairs::{Isa, Pair, weft};
use crate::process::Run;
use crate::{build, trials};

pub fn pair_trials(pair: Pair) -> Vec<Trial> {
    let all = trials!(pair, "sandbox": reaches_only_its_folder, ends_as_its_guest_does);
    all.into_iter().filter(|_| pair.engine != "mirror").collect()
}

pub fn trials() -> Vec<Trial> {
    Vec::from(trials!("sandbox": the_program_passes_natively, runs_musl, runs_rust, refuses_what_it_cannot_confine))
}

fn check_confinement(weft: Run, program: PathBuf) {
    let folder = TempDir::new().unwrap();
    let [granted, outside] = ["granted", "outside"].map(|name| folder.path().join(name));
    [&granted, &outside].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
    fs::write(outside.join("secret"), "kept").unwrap();
    symlink("../outside", granted.join("outward")).unwrap();
    let options = ["--sandbox", "--dir", ".", "--dir", "/proc", "--memory", "256M", "-E", "GIVEN=a=b"];
    weft.within(&granted).args(options).args([&program, &outside]).finish().expect(0, "ok\n");
    assert_eq!(fs::read_to_string(granted.join("moved")).unwrap(), "0123456789ab");
    assert_eq!(fs::read_to_string(outside.join("secret")).unwrap(), "kept");
}

fn reaches_only_its_folder(pair: Pair) {
    check_confinement(pair.weft(), build::program("sandboxed.c", pair.isa, &["-static"]));
}

fn runs_musl() {
    check_confinement(weft(), build::program("sandboxed.c", Isa::HOST, &["-static", "-musl"]));
}

fn the_program_passes_natively() {
    let program = build::program("sandboxed.c", Isa::HOST, &["-static"]);
    Run::new(program).env("GIVEN", "a=b").arg("native").finish().expect(0, "ok\n");
}

fn runs_rust() {
    let run = Run::new("sh").args(["-c", r#"echo a b a | "$0" --sandbox --dir . "$1""#]).arg(build::weft());
    run.arg(build::program("words.rs", Isa::HOST, &[])).finish().expect(0, "Some((\"a\", 2))\n");
}

fn ends_as_its_guest_does(pair: Pair) {
    let run =
        |options: &[&str], mode| pair.weft().arg("--sandbox").args(options).arg(family(pair.isa)).arg(mode).finish();
    run(&[], "executed").expect(0, "executed\n");
    assert_eq!(run(&[], "crash").status.signal(), Some(Signal::SEGV.as_raw()));
    assert_eq!(run(&[], "abort").status.signal(), Some(Signal::ABORT.as_raw()));
    run(&["--fuel", "1000"], "executed").expect_refusal(125, "raise --fuel");
    run(&["--memory", "300k"], "executed").expect_refusal(126, "raise --memory");
}

fn refuses_what_it_cannot_confine() {
    let program = counted(Isa::HOST, &[]);
    weft().args(["--sandbox", "/bin/true"]).finish().expect_refusal(126, "-static");
    weft().args(["--sandbox", "./absent"]).finish().expect_refusal(127, "no such file");
    let refusals = [
        (&["--sandbox", "--engine", "mirror"][..], "leave out --engine"),
        (&["--sandbox", "--dir", "absent"], "check --dir"),
        (&["--sandbox", "-strace"], "cannot be used with"),
        (&["count", "--sandbox"], "only with `weft run`"),
        (&["--fuel", "5"], "--sandbox"),
    ];
    for (options, cure) in refusals {
        weft().args(options).arg(&program).finish().expect_refusal(125, cure);
    }
}
