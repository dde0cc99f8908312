//! `-cpu MODEL`.

use std::os::unix::process::ExitStatusExt;

use libtest_mimic::Trial;
use rustix::process::Signal;

use crate::pairs::{Isa, Pair, weft};
use crate::process::{Outcome, Run};
use crate::{build, trials};

pub fn pair_trials(pair: Pair) -> Vec<Trial> {
    match pair.isa {
        Isa::Aarch64 => Vec::from(trials!(pair, "cpu": an_x86_model_is_refused)),
        Isa::I386 => Vec::from(trials!(pair, "cpu": instruction_beyond_the_model_is_named)),
        Isa::X86_64 => Vec::from(trials!(pair, "cpu":
            instruction_beyond_the_model_is_named,
            features_are_those_that_qemu_shows,
            levels_are_those_that_glibc_finds,
            state_and_old_encodings_follow_the_model,
        )),
    }
}

fn features(pair: Pair, model: &str, arguments: &[&str]) -> Outcome {
    pair.weft().args(["-cpu", model]).arg(build::program("features.c", pair.isa, &["-static"])).args(arguments).finish()
}

fn instruction_beyond_the_model_is_named(pair: Pair) {
    for (feature, without, with, named) in [
        ("popcnt", "x86-64", "x86-64-v2", "popcnt eax, ecx (f3 0f b8 c1) needs POPCNT"),
        ("avx2", "sandybridge", "Haswell-noTSX", "vpaddd ymm0, ymm0, ymm0 (c5 fd fe c0) needs AVX2"),
    ] {
        features(pair, with, &[feature]).expect(0, "");
        let outcome = features(pair, without, &[feature]);
        assert!(outcome.status.signal() == Some(Signal::ILL.as_raw()) && outcome.errors.contains(named), "{outcome}");
    }
    assert_eq!(features(pair, "x86-64-v3", &["avx512"]).status.signal(), Some(Signal::ILL.as_raw()));
    features(pair, "pentium9", &[]).expect_refusal(125, "Nehalem");
}

fn features_are_those_that_qemu_shows(pair: Pair) {
    let program = build::program("features.c", pair.isa, &["-static"]);
    for model in [
        "qemu64",
        "kvm64",
        "core2duo",
        "Conroe",
        "Penryn",
        "Nehalem",
        "Westmere",
        "SandyBridge",
        "IvyBridge",
        "Haswell",
        "EPYC",
    ] {
        let oracle = Run::new("qemu-x86_64").args(["-cpu", model]).arg(&program).finish().succeeded();
        features(pair, model, &[]).expect(0, &oracle.output);
    }
}

fn levels_are_those_that_glibc_finds(pair: Pair) {
    // The option lasts across `execve`, and the vDSO runs whatever it was built for.
    let script = "date >/dev/null && /lib64/ld-linux-x86-64.so.2 --help";
    let run = |model| pair.weft().args(["-cpu", model, "/bin/sh", "-c", script]).finish();
    let levels =
        |outcome: Outcome| (2..=4).filter(|level| outcome.output.contains(&format!("-v{level} (supported"))).count();
    assert_eq!(["x86-64", "x86-64-v2", "x86-64-v3"].map(|model| levels(run(model).succeeded())), [0, 1, 2]);
    if pair.engine == "mirror" && levels(Run::new("/bin/sh").args(["-c", script]).finish()) == 3 {
        assert_eq!(levels(run("x86-64-v4").succeeded()), 3);
        features(pair, "x86-64-v4", &["avx512"]).expect(0, "");
    } else {
        run("x86-64-v4").expect_refusal(125, "AVX512");
    }
}

fn state_and_old_encodings_follow_the_model(pair: Pair) {
    features(pair, "x86-64-v3", &["xsave"]).expect(0, "7 832");
    // Without BMI1 it is `bsf`, which leaves its destination alone for zero.
    features(pair, "x86-64-v3", &["tzcnt"]).expect(0, "32");
    features(pair, "x86-64-v2", &["tzcnt"]).expect(0, "99");
}

fn an_x86_model_is_refused(pair: Pair) {
    let program = build::program("exit.c", pair.isa, &["-nostdlib", "-static"]);
    weft().args(["-cpu", "Nehalem"]).arg(&program).finish().expect_refusal(126, "no x86 program");
    pair.weft().args(["-cpu", "neoverse-n1"]).arg(program).finish().expect(42, "");
}
