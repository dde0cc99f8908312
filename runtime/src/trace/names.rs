//! What a trace knows of an address besides its number.

use std::fmt;

use serde::Serialize;
use weft_translator::GuestAddress;

/// Says where addresses come from. The text that it gives is printed as it is, so it must hold no control characters.
pub trait Names {
    /// The file and function that `address` is in.
    fn place(&mut self, _address: GuestAddress) -> Place {
        Place::default()
    }

    /// The source line that the instruction at `address` was compiled from.
    fn source(&mut self, _address: GuestAddress) -> Option<SourceLine> {
        None
    }
}

/// Knows nothing about any address.
#[derive(Clone, Copy, Debug)]
pub struct Unnamed;

impl Names for Unnamed {}

/// Where an address is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// The mapped file, and the offset in it.
    pub file: Option<(String, u64)>,
    /// The function, and the offset in it.
    pub function: Option<(String, u64)>,
}

impl Place {
    /// The function alone if there is one, and otherwise the file without its folder.
    pub(crate) fn brief(&self) -> impl fmt::Display {
        fmt::from_fn(|out| match (&self.function, &self.file) {
            (Some((function, 0)), _) => out.write_str(function),
            (Some((function, offset)), _) => write!(out, "{function}+{offset:#x}"),
            (_, Some((file, offset))) => write!(out, "{}+{offset:#x}", file.rsplit('/').next().unwrap_or_default()),
            _ => out.write_str("anonymous memory"),
        })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.function, &self.file) {
            (Some(_), Some((file, _))) => write!(out, "{} in {file}", self.brief()),
            (None, Some((file, offset))) => write!(out, "{file}+{offset:#x}"),
            _ => self.brief().fmt(out),
        }
    }
}

/// A line of a source file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SourceLine {
    /// The file's path.
    pub file: String,
    /// The line's number, from one.
    pub line: u32,
    /// What it says, if the file is at hand.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
}
