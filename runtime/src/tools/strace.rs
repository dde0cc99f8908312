//! The lines of `-strace`.

use std::fmt::Write;

use super::Escaped;
use crate::host::Outcome;
use crate::linux::syscall::{Argument, Arguments, Row};
use crate::linux::{self};

/// A call and its arguments, before it is made.
pub fn describe_call(row: Option<&Row>, arguments: &Arguments) -> String {
    let mut text = format!("{} {}(", std::process::id(), row.map_or("unknown_call", |row| row.number.name()));
    for (index, argument) in row.into_iter().flat_map(Row::arguments) {
        let value = arguments[index];
        let string = matches!(argument, Argument::Path(_) | Argument::Text).then(|| linux::read_path(value).ok());
        text.push_str(if index == 0 { "" } else { ", " });
        let _ = match (argument, string.flatten()) {
            (_, Some(string)) => write!(text, "\"{}\"", Escaped(string.as_bytes())),
            (Argument::Directory, _) if value as i32 == libc::AT_FDCWD => write!(text, "AT_FDCWD"),
            (Argument::Descriptor | Argument::Directory | Argument::NewDescriptor, _) => {
                write!(text, "{}", value as i32)
            }
            (Argument::Number, _) if u32::try_from(value).is_ok() => write!(text, "{}", value as i32),
            (Argument::Number | Argument::Wide, _) => write!(text, "{}", value as i64),
            _ => write!(text, "{value:#x}"),
        };
    }
    text + ")"
}

/// The rest of the line.
pub fn describe_outcome(outcome: Option<Outcome>) -> String {
    match outcome {
        None => "\n".into(),
        Some(Ok(address @ 0x1_0000_0000..)) => format!(" = {address:#x}\n"),
        Some(Ok(number)) => format!(" = {number}\n"),
        Some(Err(errno)) => format!(" = -1 {}\n", errno.name().unwrap_or("an unknown error")),
    }
}
