//! What an embedder grants to a guest's Linux.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use super::folders::Folders;
use crate::machine::Error;

/// The arguments, environment, standard streams and folders of a guest. It gets nothing that is not named here.
///
/// ```
/// let output = weft::Capture::new(1 << 20);
/// let linux = weft::Linux::new().args(["sort", "-r"]).env("LC_ALL", "C").stdin(&b"a\nb\n"[..]).stdout(output.clone());
/// ```
pub struct Linux {
    pub(super) arguments: Vec<OsString>,
    pub(super) environment: Vec<OsString>,
    pub(super) input: Box<dyn Read + Send>,
    pub(super) outputs: [Box<dyn Write + Send>; 2],
    pub(super) terminals: [bool; 3],
    pub(super) folders: Folders,
    pub(super) current_folder: PathBuf,
}

impl Default for Linux {
    fn default() -> Self {
        Self {
            arguments: Vec::new(),
            environment: Vec::new(),
            input: Box::new(io::empty()),
            outputs: [Box::new(io::sink()), Box::new(io::sink())],
            terminals: [false; 3],
            folders: Folders::default(),
            current_folder: "/".into(),
        }
    }
}

impl Linux {
    /// No arguments, variables or files, an empty standard input, and output that goes nowhere.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds arguments. The first is the program's name.
    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.arguments.extend(arguments.into_iter().map(|argument| argument.as_ref().into()));
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        let mut entry = OsString::from_iter([name.as_ref(), "=".as_ref()]);
        self.environment.retain(|other| !other.as_encoded_bytes().starts_with(entry.as_encoded_bytes()));
        entry.push(value);
        self.environment.push(entry);
        self
    }

    /// Supplies standard input.
    pub fn stdin(mut self, input: impl Read + Send + 'static) -> Self {
        (self.input, self.terminals[0]) = (Box::new(input), false);
        self
    }

    /// Takes standard output. It is flushed after each of the guest's writes.
    pub fn stdout(mut self, output: impl Write + Send + 'static) -> Self {
        (self.outputs[0], self.terminals[1]) = (Box::new(output), false);
        self
    }

    /// Takes standard error. It is flushed after each of the guest's writes.
    pub fn stderr(mut self, output: impl Write + Send + 'static) -> Self {
        (self.outputs[1], self.terminals[2]) = (Box::new(output), false);
        self
    }

    /// Connects all three streams to this process's own.
    pub fn inherit_streams(mut self) -> Self {
        // Rust's buffer would take more input than the guest asks for.
        if let Ok(input) = io::stdin().as_fd().try_clone_to_owned() {
            self = self.stdin(File::from(input));
        }
        let terminals = [io::stdin().is_terminal(), io::stdout().is_terminal(), io::stderr().is_terminal()];
        Self { terminals, ..self.stdout(io::stdout()).stderr(io::stderr()) }
    }

    /// Lets the guest read and change all that is under the folder `host`, by the path `guest`.
    pub fn dir(mut self, host: impl AsRef<Path>, guest: impl AsRef<Path>) -> Result<Self, Error> {
        self.folders.grant(host.as_ref(), guest.as_ref(), true).map(|()| self)
    }

    /// As [`Self::dir`], for reading only.
    pub fn read_only_dir(mut self, host: impl AsRef<Path>, guest: impl AsRef<Path>) -> Result<Self, Error> {
        self.folders.grant(host.as_ref(), guest.as_ref(), false).map(|()| self)
    }

    /// Sets the guest's current folder, which is otherwise `/`. This grants nothing.
    pub fn current_dir(self, guest: impl AsRef<Path>) -> Self {
        Self { current_folder: super::folders::plain(guest.as_ref()), ..self }
    }
}

impl std::fmt::Debug for Linux {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Linux").field("arguments", &self.arguments).finish_non_exhaustive()
    }
}
