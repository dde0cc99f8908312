//! The guest ISAs, and the engines that serve each.

use std::fmt;
use std::path::Path;

use crate::build;
use crate::process::Run;

/// Every test that is not about one ISA or engine runs on each of these.
#[rustfmt::skip]
pub const PAIRS: &[Pair] = &[
    Pair { isa: Isa::X86_64, engine: "mirror" },
    Pair { isa: Isa::X86_64, engine: "jit" },
    Pair { isa: Isa::X86_64, engine: "interp" },
    Pair { isa: Isa::Aarch64, engine: "jit" },
    Pair { isa: Isa::Aarch64, engine: "interp" },
    Pair { isa: Isa::I386, engine: "jit" },
    Pair { isa: Isa::I386, engine: "interp" },
];

/// A guest ISA.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    X86_64,
    Aarch64,
    I386,
}

impl Isa {
    /// The ISA that runs natively.
    pub const HOST: Self = Self::X86_64;

    /// Its name in tests, and in the names of cases that are for it alone.
    pub fn name(self) -> &'static str {
        match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
            Self::I386 => "i386",
        }
    }

    /// Its GNU target triple.
    pub fn triple(self) -> String {
        format!("{}-linux-gnu", if self == Self::I386 { "i686" } else { self.name() })
    }

    /// Its name in Debian. Go's is the same, but for the first letter of i386.
    pub fn debian_name(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
            Self::I386 => "i386",
        }
    }
}

/// An ISA and an engine that runs it.
#[derive(Clone, Copy)]
pub struct Pair {
    pub isa: Isa,
    pub engine: &'static str,
}

impl Pair {
    /// `weft` with this engine, waiting for more options and a program. All such runs share a disk cache.
    pub fn weft(self) -> Run {
        self.subcommand(&[]).arg("--disk-cache").arg(Path::new(env!("CARGO_TARGET_TMPDIR")).join("translations"))
    }

    /// The same, with some words before the options and no disk cache.
    pub fn subcommand(self, words: &[&str]) -> Run {
        weft().args(words).args(["--engine", self.engine])
    }

    /// `weft` with this engine and the ISA's Debian root.
    pub fn rooted(self) -> Run {
        if self.isa == Isa::HOST { self.weft() } else { self.weft().arg("-L").arg(build::root(self.isa)) }
    }

    /// The same with a program of that root, waiting for its arguments.
    pub fn installed(self, program: &str) -> Run {
        self.rooted().arg(build::root(self.isa).join(program.trim_start_matches('/')))
    }
}

impl fmt::Display for Pair {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.isa.name(), self.engine)
    }
}

/// `weft`, with no arguments yet.
pub fn weft() -> Run {
    Run::new(build::weft())
}
