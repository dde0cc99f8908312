//! `-g PORT`, driven by the real GDB.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use libtest_mimic::Trial;
use rustix::process::Signal;

use crate::counts::{family, line_of};
use crate::pairs::{Isa, Pair, weft};
use crate::process::{Outcome, Run};
use crate::{build, trials};

pub fn pair_trials(pair: Pair) -> Vec<Trial> {
    let mut all = Vec::from(trials!(pair, "gdb": breaks_unwinds_and_steps));
    // The rest does not depend on how bytecode runs.
    if pair.engine != "interp" {
        all.extend(trials!(pair, "gdb": stops_every_thread_and_follows_exec, shows_a_crash));
    }
    all
}

pub fn trials() -> Vec<Trial> {
    Vec::from(trials!("gdb": interrupts_a_running_guest, refuses_a_port_that_is_taken))
}

/// Runs GDB's commands on a guest. Gives what GDB said, and how the guest ended.
fn debug(weft: Run, program: &Path, arguments: &[&str], commands: &[&str]) -> (Outcome, Outcome) {
    let (reader, writer) = std::io::pipe().unwrap();
    let guest = weft.args(["-g", "0"]).arg(program).args(arguments);
    std::thread::scope(|scope| {
        let guest = scope.spawn(|| guest.finish_with_errors_to(File::from(OwnedFd::from(writer))));
        let invitation = BufReader::new(&reader).lines().next().unwrap().unwrap();
        let connect = invitation.strip_prefix("weft: waiting for GDB: ").unwrap();
        assert!(connect.starts_with("target remote 127.0.0.1:"), "{invitation}");
        let script = ["set debuginfod enabled off", connect].into_iter().chain(commands.iter().copied());
        let gdb = Run::new("gdb-multiarch").args(["-nx", "-batch"]).args(script.flat_map(|command| ["-ex", command]));
        (gdb.arg(program).finish(), guest.join().unwrap())
    })
}

#[track_caller]
fn expect_in_order(gdb: &Outcome, pieces: &[&str]) {
    pieces.iter().fold(&*gdb.output, |rest, piece| {
        rest.split_once(piece).unwrap_or_else(|| panic!("expected {piece:?} in its place from {gdb}")).1
    });
}

fn breaks_unwinds_and_steps(pair: Pair) {
    // A relocatable program with libraries, which GDB must find for itself.
    let (program, root) =
        (build::program("family.c", pair.isa, &["-O0", "-g", "-pie", "-fPIE"]), build::root(pair.isa));
    let commands = [
        &format!("set sysroot {}", root.display()),
        "break mix",
        "continue",
        "backtrace",
        "continue",
        "set variable value = 5",
        "delete",
        "finish",
        "set $before = $pc",
        "stepi",
        "print $pc > $before",
        "set variable rounds = 3",
        "step",
        "step",
        "step",
        "print mix(7)",
        "break puts",
        "continue",
        "continue",
    ];
    let (gdb, guest) = debug(pair.rooted(), &program, &["executed"], &commands);
    let first = format!("mix (value=27) at {}:{}", build::source("family.c").display(), line_of("always"));
    let frames = [&*first, "#0  mix (value=27)", "in work (", "in main (count=2,"];
    let steps = ["mix (value=82)", "Value returned is $1 = 16", "$2 = 1", "mix (value=16)", "$3 = 22"];
    expect_in_order(&gdb, &[&frames[..], &steps, &["Breakpoint 2,", "puts", "exited normally"]].concat());
    guest.expect(0, "executed\n");
}

fn stops_every_thread_and_follows_exec(pair: Pair) {
    let commands = [
        "break work",
        "ignore 1 1",
        "continue",
        "info threads",
        "continue",
        "continue",
        "break after_exec",
        "continue",
        "info breakpoints",
        "continue",
        "detach",
    ];
    let (gdb, guest) = debug(pair.weft(), &family(pair.isa), &["all"], &commands);
    // The child of the fork calls `work` too, and is left alone.
    let threads = ["hit Breakpoint 1, work", "  1    Thread ", "hit Breakpoint 1, work", "hit Breakpoint 1, work"];
    let rest = ["is executing new program", "already hit 5 times", "Breakpoint 2, after_exec", "detached"];
    expect_in_order(&gdb, &[threads, rest].concat());
    guest.expect(0, "executed\n");
}

fn shows_a_crash(pair: Pair) {
    let vector = match pair.isa {
        Isa::Aarch64 => "$v3.v2_double[1]",
        _ => "$xmm3.v2_double[1]",
    };
    let (set, print) = (format!("set {vector} = 2.5"), format!("print {vector}"));
    let commands = ["continue", &set, "maintenance flush register-cache", &print, "continue"];
    let (gdb, guest) = debug(pair.weft(), &family(pair.isa), &["crash"], &commands);
    expect_in_order(
        &gdb,
        &["received signal SIGSEGV", "/* at the crash */", "$1 = 2.5", "terminated with signal SIGSEGV"],
    );
    assert_eq!(guest.status.signal(), Some(Signal::SEGV.as_raw()), "{guest}");
}

fn interrupts_a_running_guest() {
    // GDB passes on the interrupt that its own shell sends it, once the guest has said that it is running.
    let folder = tempfile::TempDir::new().unwrap();
    let mark = folder.path().join("running");
    let interrupt = format!("shell (until [ -e {} ]; do sleep 0.02; done; kill -INT $PPID) &", mark.display());
    let script = format!(": >{}; while :; do :; done", mark.display());
    let shell = fs::canonicalize("/bin/sh").unwrap();
    let (gdb, guest) = debug(weft(), &shell, &["-c", &script], &[&interrupt, "continue", "kill"]);
    expect_in_order(&gdb, &["received signal SIGINT", "killed"]);
    assert_eq!(guest.status.signal(), Some(Signal::KILL.as_raw()), "{guest}");
}

fn refuses_a_port_that_is_taken() {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    weft().args(["-g", &port, "/bin/true"]).finish().expect_refusal(125, "choose another port");
}
