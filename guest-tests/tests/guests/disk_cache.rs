//! Translations that are kept between runs.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use libtest_mimic::Trial;
use tempfile::TempDir;

use crate::pairs::{Isa, Pair, weft};
use crate::process::{Outcome, Run};
use crate::reports::statistic;
use crate::{build, trials};

pub fn trials() -> impl IntoIterator<Item = Trial> {
    trials!("disk_cache":
        folder_is_found_and_can_be_switched_off,
        home_is_looked_up_if_it_is_not_given,
        folder_that_others_can_write_is_not_used,
        size_is_bounded,
        limit_on_file_size_raises_no_signal,
        filter_on_system_calls_is_not_tripped,
    )
}

pub fn pair_trials(pair: Pair) -> impl IntoIterator<Item = Trial> {
    let all = trials!(pair, "disk_cache":
        second_run_translates_little,
        regions_move_with_their_code,
        changed_program_runs_as_changed,
        damage_changes_nothing,
        writers_can_race,
    );
    all.into_iter().filter(move |_| pair.engine != "interp")
}

const ROUNDS: &str = "20000";

fn warm_loop(isa: Isa) -> PathBuf {
    build::program("warm_loop.c", isa, &[])
}

fn with_folder(pair: Pair, folder: &Path) -> Run {
    let run = pair.subcommand(&[]).arg("--disk-cache").arg(folder);
    if pair.isa == Isa::HOST { run } else { run.arg("-L").arg(build::root(pair.isa)) }
}

/// Runs the loop with `--stats`, and checks its output.
fn run_loop(weft: Run, isa: Isa) -> Outcome {
    let outcome = weft.arg("--stats").arg(warm_loop(isa)).arg(ROUNDS).finish().succeeded();
    assert_eq!(outcome.output, Run::new(warm_loop(Isa::HOST)).arg(ROUNDS).finish().output, "{outcome}");
    outcome
}

fn restored(outcome: &Outcome) -> u64 {
    statistic(outcome, "of them in earlier runs")
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries(folder).flat_map(|part| entries(&part)).collect();
    files.sort();
    files
}

fn folder_is_found_and_can_be_switched_off() {
    let home = TempDir::new().unwrap();
    let at_home = || weft().env("WEFT_DISK_CACHE", "").env("HOME", home.path());
    run_loop(at_home().args(["--disk-cache", "off"]), Isa::HOST);
    run_loop(at_home().env("WEFT_DISK_CACHE", "OFF"), Isa::HOST);
    run_loop(at_home().env("HOME", home.path().join("missing")), Isa::HOST);
    assert_eq!(fs::read_dir(&home).unwrap().count(), 0);
    for (variable, place) in
        [("UNUSED", ".cache/weft/translations"), ("XDG_CACHE_HOME", "x/weft/translations"), ("WEFT_DISK_CACHE", "y")]
    {
        let value = home.path().join(&place[..1]);
        let [first, second] = [(); 2].map(|()| restored(&run_loop(at_home().env(variable, &value), Isa::HOST)));
        assert!(first == 0 && second > 0, "{variable}: {first} and then {second}");
        let folder = home.path().join(place);
        for path in files(&folder).iter().chain([&folder]) {
            assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
        }
    }
    // A program that the guest executes uses the same folder, whatever its own environment is.
    let child = at_home().args(["--stats", "/usr/bin/env", "-i"]).arg(warm_loop(Isa::HOST)).arg(ROUNDS).finish();
    assert!(crate::reports::statistics(&child, "of them in earlier runs").last() > Some(&0), "{child}");
}

fn home_is_looked_up_if_it_is_not_given() {
    let home = TempDir::new().unwrap();
    let users = home.path().join("passwd");
    fs::write(&users, format!("other:x:10:0::/:/bin/sh\nroot:x:0:0::{}:/bin/sh\n", home.path().display())).unwrap();
    let script = r#"mount --bind "$0" /etc/passwd && exec env -i "$1" /bin/true"#;
    let run = Run::new("unshare").args(["--map-root-user", "--mount", "sh", "-c", script]);
    run.arg(users).arg(build::weft()).finish().expect(0, "");
    assert!(!files(&home.path().join(".cache/weft/translations")).is_empty());
}

fn folder_that_others_can_write_is_not_used() {
    let folder = TempDir::new().unwrap();
    let run = || run_loop(weft().env("WEFT_DISK_CACHE", folder.path()), Isa::HOST);
    let set_mode = |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    set_mode(folder.path(), 0o700);
    run();
    files(folder.path()).iter().for_each(|file| set_mode(file, 0o666));
    assert_eq!(restored(&run()), 0);
    files(folder.path()).iter().for_each(|file| set_mode(file.parent().unwrap(), 0o777));
    assert_eq!(restored(&run()), 0);
    files(folder.path()).iter().for_each(|file| set_mode(file.parent().unwrap(), 0o700));
    assert!(restored(&run()) > 0);
    set_mode(folder.path(), 0o777);
    assert_eq!(restored(&run()), 0);
    weft().arg("--disk-cache").arg(folder.path()).arg("/bin/true").finish().expect_refusal(125, "only you can write");
}

fn private_folder() -> TempDir {
    tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir().unwrap()
}

fn size_is_bounded() {
    for (count, size) in [(200, 1), (5, 60 << 20)] {
        let folder = private_folder();
        let run = || run_loop(weft().arg("--disk-cache").arg(folder.path()), Isa::HOST);
        run();
        let written = files(folder.path());
        let part = written[0].parent().unwrap();
        written.iter().for_each(|file| fs::remove_file(file).unwrap());
        (0..count).for_each(|name| File::create(part.join(format!("{name:032x}"))).unwrap().set_len(size).unwrap());
        fs::write(part.join("notes"), "").unwrap();
        run();
        let left: Vec<_> = fs::read_dir(part).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).collect();
        assert!(left.len() <= 128 + 1 && left.iter().sum::<u64>() <= 128 << 20, "{left:?}");
        assert!(written.iter().all(|file| file.exists()) && part.join("notes").exists());
    }
}

fn limit_on_file_size_raises_no_signal() {
    let folder = private_folder();
    weft()
        .arg("--disk-cache")
        .arg(folder.path())
        .args(["/bin/sh", "-c", "ulimit -f 1; exec true"])
        .finish()
        .expect(0, "");
}

fn filter_on_system_calls_is_not_tripped() {
    let (folder, filter) = (private_folder(), build::program("forbid_code.c", Isa::HOST, &[]));
    let run = weft().arg("--disk-cache").arg(folder.path()).arg(filter);
    run.args(["renaming", "/bin/echo", "alive"]).finish().expect(0, "alive\n");
}

fn second_run_translates_little(pair: Pair) {
    let folder = private_folder();
    let [first, second] = [(); 2].map(|()| run_loop(with_folder(pair, folder.path()), pair.isa));
    assert!(restored(&first) == 0 && restored(&second) * 10 > statistic(&second, "blocks translated") * 9, "{second}");
}

/// Nearly all code is in regions here, where the optimizer has had its way with every address.
fn regions_move_with_their_code(pair: Pair) {
    let (folder, script) = (private_folder(), build::source("pipelines.sh"));
    let native = Run::new("/bin/bash").arg(&script).finish();
    for _ in 0..2 {
        let run = with_folder(pair, folder.path()).args(["--hot-after", "1"]);
        run.arg(build::root(pair.isa).join("bin/bash")).arg(&script).finish().expect_same_as(&native);
    }
}

/// The two builds differ only in one instruction, far from their first page, so they share a file.
fn changed_program_runs_as_changed(pair: Pair) {
    let folder = private_folder();
    for answer in [41, 42, 41, 42] {
        let program = build::program("answer.c", pair.isa, &[&format!("-DANSWER={answer}"), "-Wl,--build-id=none"]);
        with_folder(pair, folder.path()).arg(program).finish().expect(0, &format!("{}\n", answer * 5000));
    }
}

fn damage_changes_nothing(pair: Pair) {
    let (folder, mut random) = (private_folder(), fastrand::Rng::with_seed(9));
    for round in 0..12 {
        run_loop(with_folder(pair, folder.path()), pair.isa);
        let files = files(folder.path());
        for path in &files {
            let (file, size) = (File::options().write(true).open(path).unwrap(), fs::metadata(path).unwrap().len());
            let mut scribble = |count, end: u64| {
                (0..count).for_each(|_| file.write_all_at(&[random.u8(..)], random.u64(..end.max(1))).unwrap());
            };
            match round % 4 {
                0 => scribble(20, size),
                1 => scribble(200, size.min(8192)),
                2 => file.set_len(random.u64(..=size)).unwrap(),
                _ => file.write_all_at(&fs::read(random.choice(&files).unwrap()).unwrap(), 0).unwrap(),
            }
        }
    }
    run_loop(with_folder(pair, folder.path()), pair.isa);
}

fn writers_can_race(pair: Pair) {
    let folder = private_folder();
    let writer = || (0..3).for_each(|_| drop(run_loop(with_folder(pair, folder.path()), pair.isa)));
    std::thread::scope(|scope| (0..6).for_each(|_| drop(scope.spawn(writer))));
    assert!(restored(&run_loop(with_folder(pair, folder.path()), pair.isa)) > 0);
    assert!(files(folder.path()).iter().all(|file| file.extension().is_none()), "a draft is left");
}
