//! `weft trace`, and the output that docs/tracing.md shows.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use libtest_mimic::Trial;
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::counts::{counted, family, line_of, report};
use crate::pairs::{Isa, Pair, weft};
use crate::process::Run;
use crate::{build, trials};

pub fn pair_trials(pair: Pair) -> Vec<Trial> {
    Vec::from(trials!(pair, "trace":
        shows_what_each_instruction_became,
        lists_blocks_as_they_run,
        lists_registers,
        follows_threads_processes_and_programs,
        is_the_same_twice,
    ))
}

pub fn trials() -> Vec<Trial> {
    Vec::from(trials!("trace":
        shows_regions_and_invalidations,
        has_colour_only_on_a_terminal,
        ends_quietly_when_its_pipe_closes,
        says_when_nothing_matches,
        names_stay_text,
        documented_output_is_real,
    ))
}

fn parse(lines: &[u8]) -> Vec<Value> {
    str::from_utf8(lines).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn trace(pair: Pair, options: &[&str], program: &Path, arguments: &[&str]) -> Vec<Value> {
    parse(&report(pair.subcommand(&["trace", "--format", "json"]).args(options), program, arguments).1)
}

fn of_kind<'a>(events: &'a [Value], kind: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["event"] == kind).collect()
}

fn items(block: &Value) -> &[Value] {
    block["instructions"].as_array().unwrap()
}

fn shows_what_each_instruction_became(pair: Pair) {
    let program = family(pair.isa);
    let events = trace(pair, &["--show", "guest,bytecode,host,source,cost"], &program, &["once", "10"]);
    assert!(events[0]["event"] == "program" && events[0]["engine"] == pair.engine, "{}", events[0]);
    let maps = of_kind(&events, "map");
    assert!(maps.iter().any(|map| map["file"] == program.to_str().unwrap() && map["permissions"] == "r-x"), "{maps:?}");
    assert!(maps.iter().any(|map| map["file"] == "[heap]"), "{maps:?}");

    let blocks: Vec<_> = of_kind(&events, "block").into_iter().filter(|block| block["symbol"] == "mix").collect();
    let all: Vec<_> = blocks.iter().flat_map(|block| items(block)).collect();
    let has = |key: &str| all.iter().any(|item| item["address"].is_string() && item[key].is_array());
    assert_eq!((has("bytecode"), has("host")), (pair.engine != "mirror", pair.engine != "interp"));
    let source = &all.iter().find(|item| item["source"]["line"] == line_of("always")).unwrap()["source"];
    assert!(source["text"].as_str().unwrap().ends_with("/* always */"), "{source}");
    assert!(all.iter().any(|item| item["cost"]["class"] == "load" && item["cost"]["latency"] == 5));
    assert!(blocks.iter().any(|block| block["cost"]["chain_cycles"].as_u64() > Some(5)), "{blocks:?}");

    let exits: Vec<_> = all.iter().filter_map(|item| item["exits"].as_array()).flatten().collect();
    assert!(exits.iter().any(|exit| exit["chain"] == "return"), "{exits:?}");
    let link = of_kind(&events, "link").into_iter().find(|link| link["to"]["symbol"] == "mix").unwrap();
    assert!(link["from"]["symbol"] == "work" && link["to"]["address"] == blocks[0]["address"], "{link}");
}

fn lists_blocks_as_they_run(pair: Pair) {
    // A round starts a block at `step`, one after its branch, and one after the call. The last round starts another.
    for (flags, signal) in [(&[][..], None), (&["-DCRASH"], Some(Signal::SEGV.as_raw()))] {
        let tool = pair.subcommand(&["trace", "--exec", "--show", "none"]);
        let (outcome, text) = report(tool, &counted(pair.isa, flags), &[]);
        assert_eq!(outcome.status.signal(), signal, "{outcome}");
        let text = String::from_utf8(text).unwrap();
        let names: Vec<_> =
            text.lines().skip(1).map(|line| line.strip_prefix("exec ").unwrap().split_once(' ').unwrap().1).collect();
        assert_eq!(names.len(), 4001);
        assert_eq!(names[..2], ["_start", "step"]);
        assert!(
            names[1..3993].chunks(8).all(|rounds| rounds == &names[1..9]) && names[2] != names[6],
            "{:?}",
            &names[..20]
        );
    }
    let logged = pair.weft().args(["-d", "exec"]).arg(family(pair.isa)).args(["once", "5000"]).finish().succeeded();
    assert_eq!(logged.errors.lines().filter(|line| line.ends_with(" mix")).count(), 5000);
}

fn lists_registers(pair: Pair) {
    let events = trace(pair, &["--registers", "--show", "none", "--only", "step"], &counted(pair.isa, &[]), &[]);
    let counter = match pair.isa {
        Isa::X86_64 => "rbx",
        Isa::Aarch64 => "x19",
        Isa::I386 => "ebx",
    };
    let runs = of_kind(&events, "exec");
    let seen: Vec<_> =
        runs.iter().filter(|run| run["symbol_offset"] == 0).map(|run| run["registers"][counter].clone()).collect();
    assert_eq!(seen, (1..=1000).rev().map(|round| format!("{round:#x}")).collect::<Vec<_>>());
    assert_eq!(runs.len(), 2000);
}

fn follows_threads_processes_and_programs(pair: Pair) {
    let events = trace(pair, &["--exec", "--show", "guest", "--only", "work"], &family(pair.isa), &["all", "3"]);
    let starts = of_kind(&events, "exec").into_iter().filter(|run| run["symbol_offset"] == 0);
    let mut origins: Vec<_> =
        starts.map(|run| format!("{}:{}", run["process"].as_str().unwrap(), run["thread"])).collect();
    origins.sort();
    assert_eq!(origins, ["1.1:1", "1:1", "1:1", "1:2", "1:3", "1:4"]);
    assert_eq!(of_kind(&events, "program").len(), 2);
    assert!(of_kind(&events, "block").iter().all(|block| block["symbol"] == "work"));
}

fn is_the_same_twice(pair: Pair) {
    let run = || {
        let tool = Run::new("setarch").arg("-R").arg(build::weft()).args(["trace", "--exec", "--engine", pair.engine]);
        let outcome = tool.args(["--hot-after", "20"]).arg(family(pair.isa)).args(["exec", "100"]).finish().succeeded();
        assert!(outcome.output == "executed\n" && outcome.errors.len() > 100_000, "{outcome}");
        outcome.errors
    };
    let (first, second) = (run(), run());
    assert_eq!(first.lines().zip(second.lines()).find(|(one, other)| one != other), None);
    assert_eq!(first.len(), second.len());
}

fn shows_regions_and_invalidations() {
    let jit = Pair { isa: Isa::HOST, engine: "jit" };
    let events = trace(jit, &["--hot-after", "50", "--only", "work"], &family(Isa::HOST), &["once"]);
    let (region, dropped) = (of_kind(&events, "region")[0], of_kind(&events, "invalidate")[0]);
    assert!(dropped["cause"] == "replaced" && dropped["address"] == region["address"], "{dropped} after {region}");
    let small = trace(jit, &["--cache-size", "64K", "--show", "guest"], &family(Isa::HOST), &["once"]);
    assert!(!of_kind(&small, "flush").is_empty() && of_kind(&small, "invalidate")[0]["cause"] == "cache full");
}

fn has_colour_only_on_a_terminal() {
    let run = || weft().args(["trace", "--only", "step"]);
    let has_colour =
        |run: Run| run.arg(counted(Isa::HOST, &[])).finish_on_terminal().succeeded().errors.contains('\x1b');
    assert!(
        has_colour(run()) && !has_colour(run().env("NO_COLOR", "1")) && !has_colour(run().args(["--format", "json"]))
    );
    assert!(!run().arg(counted(Isa::HOST, &[])).finish().succeeded().errors.contains('\x1b'));
}

fn ends_quietly_when_its_pipe_closes() {
    let script = r#"set -o pipefail; { "$0" trace --exec "$1" exec 1000000 2>&1 >&3 | head -n 1 >/dev/null; } 3>&1"#;
    Run::new("bash").args(["-c", script]).arg(build::weft()).arg(family(Isa::HOST)).finish().expect(0, "executed\n");
}

fn says_when_nothing_matches() {
    let outcome = weft().args(["trace", "--only", "absent"]).arg(counted(Isa::HOST, &[])).finish().succeeded();
    assert!(outcome.errors.lines().last().unwrap().starts_with("note: --only matched no code"), "{outcome}");
    weft().args(["trace", "--only", "20..10", "/bin/true"]).finish().expect_refusal(125, "lower first");
}

fn names_stay_text() {
    const ODD: &str = "a\x1b[2J\r\n\"\\\u{9b}\u{202e}\x7f";
    let folder = TempDir::new().unwrap();
    let (source, program) = (folder.path().join(format!("{ODD}.c")), folder.path().join(ODD));
    fs::write(&source, "int main(void) { return 0; } /* \x1b]0;title\x07 \u{9b} */\r\n").unwrap();
    Run::new("gcc").args(["-g", "-o"]).args([&program, &source]).finish().succeeded();
    Run::new("objcopy").arg("--redefine-sym").arg(format!("main=main{ODD}")).arg(&program).finish().succeeded();
    let everything = ["trace", "--exec", "--show", "guest,source"];
    for tool in [&everything[..], &["count"]] {
        for format in ["text", "json"] {
            let (_, text) = report(weft().args(tool).args(["--format", format]), &program, &[]);
            let text = String::from_utf8(text).unwrap();
            assert!(text.contains("maina\\"), "{tool:?} {format}");
            assert_eq!(
                text.chars().find(|&it| it != '\n' && it.is_control() || it == '\u{202e}'),
                None,
                "{tool:?} {format}"
            );
            assert!(format == "text" || !parse(text.as_bytes()).is_empty());
        }
    }
    let (_, blocks) = report(weft().arg("cover"), &program, &[]);
    let table = &blocks[..blocks.windows(8).position(|window| window == b"BB Table").unwrap()];
    let is_line = |line: &str| !line.contains(char::is_control) && line.contains([':', ',']);
    assert!(str::from_utf8(table).unwrap().split_terminator('\n').all(is_line));
    let (_, lines) = report(weft().args(["cover", "--format", "lcov"]), &program, &[]);
    assert!(
        str::from_utf8(&lines).unwrap().split_terminator('\n').all(|line| is_line(line) || line == "end_of_record")
    );
}

/// A line without what differs between hosts and runs: host addresses, sizes that include padding, folders and spacing.
fn normalized(line: &str) -> String {
    let mut words = Vec::new();
    for word in line.split_whitespace() {
        let digits = word.split(|character: char| !character.is_ascii_hexdigit()).map(str::len).max();
        let varies = digits > Some(10) || words.last() == Some(&"became");
        words.push(if varies {
            "…"
        } else if word.starts_with('/') {
            word.rsplit('/').next().unwrap()
        } else {
            word
        });
    }
    words.join(" ")
}

/// Runs each `console` block of the page. The lines between two of `...` must come together, and all in order.
fn documented_output_is_real() {
    let (root, folder) = (Path::new(build::SOURCES).parent().unwrap(), TempDir::new().unwrap());
    fs::copy(root.join("scripts/workloads/blur.c"), folder.path().join("blur.c")).unwrap();
    std::os::unix::fs::symlink(build::weft(), folder.path().join("weft")).unwrap();
    let page = fs::read_to_string(root.join("docs/tracing.md")).unwrap();
    let examples: Vec<_> = page.split("```console\n$ ").skip(1).map(|rest| rest.split_once("```").unwrap().0).collect();
    assert!(examples.len() > 4);
    for (command, shown) in examples.into_iter().map(|example| example.split_once('\n').unwrap()) {
        let shell = Run::new("sh").within(&folder).env("PATH", format!("{}:/usr/bin:/bin", folder.path().display()));
        let output = shell.args(["-c", &format!("exec 2>&1; {command}")]).finish().succeeded().output;
        let real: Vec<_> = output.lines().map(normalized).collect();
        let (mut rest, shown) = (&real[..], shown.lines().map(normalized).collect::<Vec<_>>());
        for piece in shown.split(|line| line == "...").filter(|piece| !piece.is_empty()) {
            let at = rest.windows(piece.len()).position(|lines| lines == piece);
            rest = &rest[at
                .unwrap_or_else(|| panic!("`{command}` does not print\n{}\nbut\n{output:.20000}", piece.join("\n")))..];
        }
    }
}
