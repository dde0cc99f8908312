//! Bytecode modules through the command: `weft asm`, `weft disasm`, and running what they make.

use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use libtest_mimic::Trial;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::pairs::{Isa, Pair, weft};
use crate::process::Outcome;
use crate::{build, trials};

#[path = "../../examples/countdown.rs"]
#[allow(dead_code, reason = "its `main` is the example's")]
mod countdown;

const FAILED: i32 = 125;
const CANNOT_RUN: i32 = 126;
const HELLO: &str = "Hello, world!\n";

pub fn trials() -> impl IntoIterator<Item = Trial> {
    trials!("module":
        examples,
        built_from_rust,
        text_assembles_to_the_same_bytes,
        mistake_has_a_line_a_column_and_a_caret,
        output_is_replaced_whole_or_not_at_all,
        damaged_files_are_refused,
        needs_no_mode_but_for_exec,
        text_and_mirror_are_refused,
    )
}

pub fn pair_trials(pair: Pair) -> impl IntoIterator<Item = Trial> {
    let has_modules = pair.engine != "mirror" && matches!(pair.isa, Isa::X86_64 | Isa::Aarch64);
    trials!(pair, "module": signals, threads, generated_code, protections).into_iter().filter(move |_| has_modules)
}

/// A folder with `a.wbt` and the `a.wbc` that it assembles to.
fn assembled(text: impl AsRef<[u8]>) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("a.wbt"), text).unwrap();
    within(&folder, "asm a.wbt -o a.wbc").expect(0, "");
    folder
}

fn within(folder: &TempDir, arguments: &str) -> Outcome {
    weft().args(arguments.split(' ')).within(folder).finish()
}

fn example(name: &str) -> TempDir {
    assembled(fs::read(Path::new(build::SOURCES).join(format!("modules/{name}.wbt"))).unwrap())
}

fn run_text(pair: Pair, text: &str) -> Outcome {
    let folder = assembled(format!("abi linux-{}\n{text}", pair.isa.name()));
    pair.weft().arg("a.wbc").within(&folder).finish()
}

fn expect_on_each_engine(folder: &TempDir, output: &str) {
    for options in ["--engine=auto", "--hot-after=0", "--engine=interp"] {
        within(folder, &format!("{options} a.wbc")).expect(0, output);
    }
}

fn examples() {
    let numbers = std::iter::successors(Some((0, 1)), |&(a, b)| Some((b, a + b))).take(25);
    let alphabet: String = ('a'..='z').collect();
    expect_on_each_engine(&example("hello"), HELLO);
    expect_on_each_engine(&example("fibonacci"), &numbers.map(|(a, _)| format!("{a}\n")).collect::<String>());
    expect_on_each_engine(&example("duff"), &(1..=26).map(|end| format!("{}\n", &alphabet[..end])).collect::<String>());
}

fn built_from_rust() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("a.wbc"), countdown::countdown().unwrap().bytes()).unwrap();
    expect_on_each_engine(&folder, "987654321\n");
}

fn text_assembles_to_the_same_bytes() {
    let folder = example("duff");
    let again = assembled(within(&folder, "disasm a.wbc").succeeded().output);
    assert_eq!(fs::read(again.path().join("a.wbc")).unwrap(), fs::read(folder.path().join("a.wbc")).unwrap());
    within(&folder, "disasm a.wbc -o b.wbt").expect(0, "");
    assert_eq!(fs::read(again.path().join("a.wbt")).unwrap(), fs::read(folder.path().join("b.wbt")).unwrap());
}

fn mistake_has_a_line_a_column_and_a_caret() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("a.wbt"), "; \x1b\r\ndata text\r\n\t\"é\\n\", lenght ; \x1b[2J\r\n").unwrap();
    let outcome = within(&folder, "asm a.wbt -o a.wbc");
    let expected = r#"weft: a.wbt:3:9: there is no label, constant or register `lenght`; define it, or correct the spelling
      "é\n", lenght ; \u{1b}[2J
             ^^^^^^
"#;
    assert_eq!((outcome.status.code(), outcome.errors.as_str()), (Some(FAILED), expected));
}

fn output_is_replaced_whole_or_not_at_all() {
    let folder = example("hello");
    let path = |name| folder.path().join(name);
    let (before, mut reader) = (fs::read(path("a.wbc")).unwrap(), fs::File::open(path("a.wbc")).unwrap());
    fs::write(path("bad.wbt"), "function start").unwrap();
    assert_eq!(within(&folder, "asm bad.wbt -o a.wbc").status.code(), Some(FAILED));
    within(&folder, "asm a.wbt -o ./a.wbt").expect_refusal(FAILED, "replace the input");
    within(&folder, "asm a.wbt -o missing/a.wbc").expect_refusal(FAILED, "cannot write");
    within(&folder, "a.wbc").expect(0, HELLO);

    fs::write(path("a.wbt"), "function start\nsyscall exit_group(3)").unwrap();
    symlink("a.wbc", path("link")).unwrap();
    within(&folder, "asm a.wbt -o link").expect(0, "");
    within(&folder, "a.wbc").expect(3, "");
    let mut seen = Vec::new();
    reader.read_to_end(&mut seen).unwrap();
    assert_eq!(seen, before, "a reader keeps the old file");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 4, "no temporary file is left");
}

fn damaged_files_are_refused() {
    let folder = example("hello");
    let sound = fs::read(folder.path().join("a.wbc")).unwrap();
    let changed = |at: usize| [&sound[..at], &[sound[at] + 1], &sound[at + 1..]].concat();
    let cases = [
        (sound[..6].to_vec(), "truncated"),
        (sound[..sound.len() - 1].to_vec(), "truncated"),
        ([&sound[..], b"\n"].concat(), "longer than its header says"),
        ([&sound[..4], &sound[5..]].concat(), "text mode"),
        (changed(8), "version 2"),
        (changed(60), "checksum"),
    ];
    for (bytes, cause) in cases {
        fs::write(folder.path().join("a.wbc"), bytes).unwrap();
        within(&folder, "a.wbc").expect_refusal(CANNOT_RUN, cause);
        within(&folder, "disasm a.wbc").expect_refusal(FAILED, cause);
    }
}

fn needs_no_mode_but_for_exec() {
    let folder = example("hello");
    let by_shell = || weft().args(["sh", "-c", "./a.wbc 2>/dev/null"]).within(&folder).finish();
    by_shell().expect(0, HELLO);
    fs::set_permissions(folder.path().join("a.wbc"), Permissions::from_mode(0o644)).unwrap();
    by_shell().expect(CANNOT_RUN, "");
    within(&folder, "run a.wbc").expect(0, HELLO);
}

fn text_and_mirror_are_refused() {
    let folder = example("hello");
    within(&folder, "a.wbt").expect_refusal(CANNOT_RUN, "weft asm");
    within(&folder, "disasm a.wbt").expect_refusal(FAILED, "not a weft module");
    within(&folder, "asm a.wbc -o b.wbc").expect_refusal(FAILED, "weft disasm");
    within(&folder, "--engine mirror a.wbc").expect_refusal(CANNOT_RUN, "leave out --engine");
}

fn signals(pair: Pair) {
    run_text(pair, &fs::read_to_string(build::source("interrupted.wbt")).unwrap()).expect(42, "");
}

fn threads(pair: Pair) {
    run_text(pair, &fs::read_to_string(build::source("threads.wbt")).unwrap()).expect(42, "");
}

fn generated_code(pair: Pair) {
    let elsewhere = "function start\n%page = syscall mmap(0, 4096, 7, 0x22, -1, 0)\nstore [%page], 0xc3\ngoto %page";
    let in_place = "function start\nsyscall mprotect(start, 1, 7)\nstore.i8 [end], 0xc3\nend: syscall exit_group(0)";
    for text in [elsewhere, in_place] {
        run_text(pair, text).expect_refusal(FAILED, "the module has no code at");
    }
}

fn protections(pair: Pair) {
    for misdeed in ["store [fixed], 1\nsyscall exit_group(0)", "goto variable"] {
        let outcome =
            run_text(pair, &format!("constant fixed = i64 0\ndata variable = i64 0\nfunction start\n{misdeed}"));
        assert_eq!(outcome.status.signal(), Some(Signal::SEGV.as_raw()), "{outcome}");
    }
}
