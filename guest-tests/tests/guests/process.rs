//! Runs a process in an empty folder and a small fixed environment, with a time limit.

use std::ffi::OsStr;
use std::fmt;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use tempfile::{NamedTempFile, TempDir};

/// Far more than any test needs, since it is only there to end hangs.
const TIME_LIMIT: Timespec = Timespec { tv_sec: 120, tv_nsec: 0 };

/// A command line that is being put together.
pub struct Run {
    command: Command,
    folder: TempDir,
}

impl Run {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let folder = TempDir::new().unwrap();
        let mut command = Command::new(program);
        command.current_dir(&folder).process_group(0).stdin(Stdio::null());
        command.env_clear().env("PATH", "/usr/bin:/bin").env("LC_ALL", "C").env("WEFT_DISK_CACHE", "off");
        Self { command, folder }
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Runs it in this folder instead of an empty one.
    pub fn within(mut self, folder: impl AsRef<Path>) -> Self {
        self.command.current_dir(folder);
        self
    }

    /// Runs it to its end.
    pub fn finish(self) -> Outcome {
        let errors = NamedTempFile::new().unwrap();
        let outcome = self.finish_with_errors_to(errors.reopen().unwrap());
        Outcome { errors: text(errors.path()), ..outcome }
    }

    /// Runs it to its end, with a terminal as standard error. It must write no more there than a terminal buffers.
    pub fn finish_on_terminal(self) -> Outcome {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let controller = openpt(flags).unwrap();
        unlockpt(&controller).unwrap();
        let outcome = self.finish_with_errors_to(ioctl_tiocgptpeer(&controller, flags).unwrap().into());
        let mut shown = Vec::new();
        File::from(controller).read_to_end(&mut shown).expect_err("a closed terminal ends with EIO");
        Outcome { errors: String::from_utf8_lossy(&shown).into(), ..outcome }
    }

    /// Runs it to its end, with this as standard error.
    pub fn finish_with_errors_to(mut self, errors: File) -> Outcome {
        let output = NamedTempFile::new().unwrap();
        let words = [self.command.get_program()].into_iter().chain(self.command.get_args());
        let command = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
        let child = self.command.stdout(output.reopen().unwrap()).stderr(errors).spawn();
        let child = child.unwrap_or_else(|error| panic!("{command}: {error}; scripts/test installs what tests need"));
        let id = child.id();
        let (status, in_time) = wait(child);
        drop(self.folder);
        let outcome = Outcome { command, id, status, output: text(output.path()), errors: String::new() };
        assert!(in_time, "out of time: {outcome}");
        outcome
    }
}

/// Waits until the child ends or its time is up, and leaves nothing of its process group.
fn wait(mut child: Child) -> (ExitStatus, bool) {
    let id = Pid::from_child(&child);
    let handle = pidfd_open(id, PidfdFlags::empty()).unwrap();
    let ended = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&handle, PollFlags::IN)], Some(&TIME_LIMIT)));
    // The child is not reaped yet, so the group's id is still its own.
    kill_process_group(id, Signal::KILL).unwrap();
    (child.wait().unwrap(), ended.unwrap() > 0)
}

fn text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into()
}

/// How a run ended, and what it wrote.
pub struct Outcome {
    command: String,
    /// The id that its process had.
    pub id: u32,
    pub status: ExitStatus,
    pub output: String,
    pub errors: String,
}

impl Outcome {
    /// Asserts that the exit status is zero.
    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert!(self.status.success(), "{self}");
        self
    }

    /// Asserts that it exited with `code`, wrote exactly `output`, and wrote no errors.
    #[track_caller]
    pub fn expect(&self, code: i32, output: &str) {
        let as_expected = self.status.code() == Some(code) && self.output == output && self.errors.is_empty();
        assert!(as_expected, "expected status {code} and output {output:?} from {self}");
    }

    /// Asserts that it ended as the native run did, and wrote the same.
    #[track_caller]
    pub fn expect_same_as(&self, native: &Self) {
        let same = self.status == native.status && self.output == native.output && self.errors == native.errors;
        assert!(same, "{self}\ndiffers from {native}");
    }

    /// Whether weft gave up with `code` and one line of its own.
    pub fn is_refusal(&self, code: i32) -> bool {
        let one_line = self.errors.starts_with("weft: ") && self.errors.find('\n') == Some(self.errors.len() - 1);
        self.status.code() == Some(code) && self.output.is_empty() && one_line
    }

    /// Asserts that weft gave up with `code` and one line, which mentions `subject`.
    #[track_caller]
    pub fn expect_refusal(&self, code: i32, subject: &str) {
        let as_expected = self.is_refusal(code) && self.errors.contains(subject);
        assert!(as_expected, "expected status {code} and one line about {subject:?} from {self}");
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "`{}`\n{}", self.command, self.status)?;
        write!(formatter, "--- output\n{:.3000}--- errors\n{:.3000}", self.output, self.errors)
    }
}
