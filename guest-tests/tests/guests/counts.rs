//! `weft count` and `weft cover`.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use libtest_mimic::Trial;
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::pairs::{Isa, PAIRS, Pair, weft};
use crate::process::{Outcome, Run};
use crate::{build, trials};

pub fn pair_trials(pair: Pair) -> Vec<Trial> {
    let counts = trials!(pair, "count":
        equals_the_sum_by_hand,
        stops_at_the_faulting_instruction,
        adds_up_threads_processes_and_programs,
        is_exact_under_signals,
    );
    let coverage = trials!(pair, "cover": drcov_names_the_blocks_that_ran, lcov_names_the_lines_that_ran);
    counts.into_iter().chain(coverage).collect()
}

pub fn trials() -> Vec<Trial> {
    let counts = trials!("count": agrees_between_runs_and_engines, includes_a_process_that_outlives_the_first);
    counts.into_iter().chain(trials!("cover": genhtml_reads_the_lcov_file, needs_a_file)).collect()
}

pub fn counted(isa: Isa, flags: &[&str]) -> PathBuf {
    build::program("counted.c", isa, &[&["-nostdlib", "-static"], flags].concat())
}

pub fn family(isa: Isa) -> PathBuf {
    build::program("family.c", isa, &["-O0", "-g", "-static"])
}

/// Runs a tool that writes a file, and gives what is in it.
pub fn report(tool: Run, program: &Path, arguments: &[&str]) -> (Outcome, Vec<u8>) {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("report");
    let outcome = tool.arg("-o").arg(&file).arg(program).args(arguments).finish();
    assert!(outcome.errors.is_empty(), "{outcome}");
    (outcome, fs::read(file).unwrap())
}

fn count(pair: Pair, program: &Path, arguments: &[&str]) -> (Outcome, Value) {
    let (outcome, text) = report(pair.subcommand(&["count", "--format", "json"]), program, arguments);
    (outcome, serde_json::from_slice(&text).unwrap())
}

fn in_function(counts: &Value, name: &str) -> u64 {
    let function = counts["functions"].as_array().unwrap().iter().find(|function| function["name"] == name);
    function.unwrap_or_else(|| panic!("no {name} in {counts}"))["instructions"].as_u64().unwrap()
}

fn equals_the_sum_by_hand(pair: Pair) {
    let (outcome, counts) = count(pair, &counted(pair.isa, &[]), &[]);
    outcome.expect(0, "");
    assert_eq!((in_function(&counts, "_start"), in_function(&counts, "step")), (3008, 4000));
    assert_eq!(counts["instructions"], 7008);
    let text = pair.subcommand(&["count", "--hot-after", "0"]).arg(counted(pair.isa, &[])).finish().succeeded();
    assert!(text.errors.starts_with("7008 instructions\n  4000  57.08%  step in /"), "{text}");
}

fn stops_at_the_faulting_instruction(pair: Pair) {
    let (outcome, counts) = count(pair, &counted(pair.isa, &["-DCRASH"]), &[]);
    assert_eq!(outcome.status.signal(), Some(Signal::SEGV.as_raw()), "{outcome}");
    assert_eq!(counts["instructions"], 7007);
}

fn adds_up_threads_processes_and_programs(pair: Pair) {
    let [once, all, aborted] = ["once", "all", "abort"].map(|mode| count(pair, &family(pair.isa), &[mode]));
    assert_eq!(aborted.0.status.signal(), Some(Signal::ABORT.as_raw()), "{}", aborted.0);
    for name in ["work", "mix"] {
        let each = in_function(&once.1, name);
        assert_eq!((in_function(&all.1, name), in_function(&aborted.1, name)), (6 * each, each), "{name}");
    }
}

fn is_exact_under_signals(pair: Pair) {
    let rounds = if pair.engine == "interp" { "100000" } else { "5000000" };
    let [quiet, stormy] = ["once", "signals"].map(|mode| count(pair, &family(pair.isa), &[mode, rounds]).1);
    assert!(in_function(&stormy, "ignore") > 0);
    for name in ["work", "mix"] {
        assert_eq!(in_function(&stormy, name), in_function(&quiet, name), "{name}");
    }
}

fn agrees_between_runs_and_engines() {
    for isa in [Isa::X86_64, Isa::Aarch64, Isa::I386] {
        let (root, pairs) = (build::root(isa), PAIRS.iter().filter(|pair| pair.isa == isa));
        let run = |pair: &Pair| {
            let tool = pair.subcommand(&["count"]).arg("-L").arg(&root);
            report(tool, &root.join("bin/dash"), &["-c", "printf '%s %5.2f' $((6 * 7)) 1.5 >/dev/null"]).1
        };
        let reports: Vec<_> =
            pairs.clone().chain(pairs.take(1)).map(run).map(|it| String::from_utf8(it).unwrap()).collect();
        assert!(reports[0].lines().count() > 20, "{}", reports[0]);
        reports.iter().for_each(|other| assert_eq!(*other, reports[0], "{isa:?}"));
    }
}

fn includes_a_process_that_outlives_the_first() {
    let (folder, program) = (TempDir::new().unwrap(), family(Isa::HOST));
    // `cat` ends when the orphan has closed its standard output.
    let script = r#""$0" count --format json -o count.json "$1" orphan | cat"#;
    Run::new("sh").within(&folder).args(["-c", script]).arg(build::weft()).arg(&program).finish().expect(0, "");
    let counts = serde_json::from_slice(&fs::read(folder.path().join("count.json")).unwrap()).unwrap();
    assert_eq!(in_function(&counts, "work"), 2 * in_function(&count(PAIRS[0], &program, &["once"]).1, "work"));
}

/// The address and size of a function, as binutils reads them.
fn symbol(program: &Path, name: &str) -> (u64, u64) {
    let table = Run::new("nm").arg("-S").arg(program).finish().succeeded().output;
    let line = table.lines().find(|line| line.ends_with(&format!(" {name}"))).unwrap();
    let mut numbers = line.split(' ').map(|field| u64::from_str_radix(field, 16).unwrap());
    (numbers.next().unwrap(), numbers.next().unwrap())
}

fn drcov_names_the_blocks_that_ran(pair: Pair) {
    let program = build::program("family.c", pair.isa, &["-O0", "-g", "-pie", "-fPIE"]);
    let tool = pair.subcommand(&["cover"]).arg("-L").arg(build::root(pair.isa));
    let (outcome, file) = report(tool, &program, &["abort"]);
    assert_eq!(outcome.status.signal(), Some(Signal::ABORT.as_raw()), "{outcome}");
    let end = file.windows(5).position(|window| window == b" bbs\n").unwrap() + 5;
    let (lines, (blocks, rest)) =
        (str::from_utf8(&file[..end]).unwrap().lines().collect::<Vec<_>>(), file[end..].as_chunks::<8>());
    let modules: Vec<Vec<_>> =
        lines[4..lines.len() - 1].iter().map(|line| line.trim().splitn(7, ", ").collect()).collect();
    assert_eq!(
        lines[..3],
        ["DRCOV VERSION: 2", "DRCOV FLAVOR: drcov", &format!("Module Table: version 2, count {}", modules.len())]
    );
    assert_eq!((lines[lines.len() - 1], rest), (&*format!("BB Table: {} bbs", blocks.len()), &[][..]));
    assert!(modules.iter().any(|module| module[6].ends_with("/libc.so.6")), "{modules:?}");

    let number = |text: &str| u64::from_str_radix(&text[2..], 16).unwrap();
    let own = modules.iter().position(|module| Path::new(module[6]) == program).unwrap();
    assert_eq!(number(modules[own][3]) - number(modules[own][1]), symbol(&program, "_start").0);
    let mut covered = std::collections::BTreeSet::new();
    for block in blocks.iter().map(|&bytes| u64::from_le_bytes(bytes)) {
        let (start, size, module) = (block & 0xffff_ffff, block >> 32 & 0xffff, &modules[(block >> 48) as usize]);
        assert!(size > 0 && start + size <= number(module[2]) - number(module[1]), "{block:x} in {module:?}");
        covered.extend((start..start + size).filter(|_| *module == modules[own]));
    }
    for (name, has_run) in [("mix", true), ("work", true), ("after_exec", false)] {
        let (start, size) = symbol(&program, name);
        assert_eq!(covered.range(start..start + size).count() as u64, if has_run { size } else { 0 }, "{name}");
    }
}

/// The number of the line of family.c that ends in this comment.
pub fn line_of(comment: &str) -> usize {
    let source = fs::read_to_string(build::source("family.c")).unwrap();
    source.lines().position(|line| line.ends_with(&format!("/* {comment} */"))).unwrap() + 1
}

fn lcov_names_the_lines_that_ran(pair: Pair) {
    let lines = ["always", "in the child", "after exec", "on abort", "at the crash", "after the crash"];
    for (mode, expected) in [("all", [1, 1, 1, 0, 0, 0]), ("crash", [1, 0, 0, 0, 1, 0])] {
        let (_, file) = report(pair.subcommand(&["cover", "--format", "lcov"]), &family(pair.isa), &[mode]);
        let text = String::from_utf8(file).unwrap();
        let record = text.split("end_of_record").find(|record| record.contains("/family.c\n")).unwrap();
        for (comment, hits) in lines.into_iter().zip(expected) {
            assert!(record.contains(&format!("\nDA:{},{hits}\n", line_of(comment))), "{mode}, {comment}:\n{record}");
        }
        assert!(record.contains(&format!("\nFNDA:{},after_exec\n", expected[2])), "{record}");
    }
}

fn genhtml_reads_the_lcov_file() {
    for isa in [Isa::X86_64, Isa::Aarch64] {
        let folder = TempDir::new().unwrap();
        weft()
            .within(&folder)
            .args(["cover", "--format", "lcov", "-o", "run.info"])
            .arg(family(isa))
            .arg("once")
            .finish()
            .expect(0, "");
        let outcome =
            Run::new("genhtml").within(&folder).args(["--no-prefix", "-o", "pages", "run.info"]).finish().succeeded();
        // `main`, `work` and `mix` have run, and two functions have not.
        assert!(outcome.output.contains("(3 of 5 functions)") && outcome.errors.is_empty(), "{outcome}");
    }
}

fn needs_a_file() {
    weft().args(["cover", "/bin/true"]).finish().expect_refusal(125, "--output");
    weft().args(["cover", "-o", "/missing/file", "/bin/true"]).finish().expect_refusal(125, "cannot write");
}
