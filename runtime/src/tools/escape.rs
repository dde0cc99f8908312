//! Text from a guest, made safe for a terminal or a line of a report.

use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Shows bytes as text, with control characters and anything that is not UTF-8 as escapes.
pub struct Escaped<'a>(pub &'a [u8]);

impl<'a> Escaped<'a> {
    pub fn path(path: &'a Path) -> Self {
        Self(path.as_os_str().as_bytes())
    }

    /// Part of a line of source. A backslash or a tab there is harmless, and should look as it was typed.
    pub fn source(text: &[u8]) -> String {
        let pieces = text.split(|&byte| byte == b'\\').map(|piece| Escaped(piece).to_string().replace("\\t", "    "));
        pieces.collect::<Vec<_>>().join("\\")
    }
}

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                match character {
                    '\'' | '"' => out.write_char(character)?,
                    _ => write!(out, "{}", character.escape_debug())?,
                }
            }
            write!(out, "{}", chunk.invalid().escape_ascii())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::Escaped;

    #[test]
    fn only_what_could_disturb_a_terminal_is_escaped() {
        let text = Escaped(b"caf\xc3\xa9 'x'\x1b[2J\r\n\xff\xe2\x80\xae").to_string();
        assert_eq!(text, r"café 'x'\u{1b}[2J\r\n\xff\u{202e}");
    }
}
