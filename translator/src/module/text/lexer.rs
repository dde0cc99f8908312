//! Cuts text into lines and tokens, and reads numbers and strings. Only strings and comments go beyond ASCII, and
//! their bytes are taken as they are.

use std::fmt::Display;
use std::ops::Range;

use super::{Result, TextError};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Where each line is, without its end. A line ends in LF, CRLF or CR.
pub(super) fn lines(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut next = Some(if text.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 });
    std::iter::from_fn(move || {
        let start = next?;
        let end = text[start..].iter().position(|byte| matches!(byte, b'\n' | b'\r')).map(|length| start + length);
        next = end.map(|end| end + 1 + usize::from(text[end..].starts_with(b"\r\n")));
        Some(start..end.unwrap_or(text.len()))
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TokenKind {
    Word,
    /// `%` and a name.
    Value,
    Number,
    /// In double quotes.
    String,
    /// In single quotes.
    Character,
    Mark,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub kind: TokenKind,
    pub bytes: &'a [u8],
    pub start: usize,
}

impl<'a> Token<'a> {
    /// Its text, unless it has quotes.
    pub fn text(&self) -> &'a str {
        let is_quoted = matches!(self.kind, TokenKind::String | TokenKind::Character);
        if is_quoted { "" } else { str::from_utf8(self.bytes).unwrap_or_default() }
    }

    /// Whether it is this keyword or mark, in either case.
    pub fn is(&self, text: &str) -> bool {
        self.bytes.eq_ignore_ascii_case(text.as_bytes())
    }

    pub fn end(&self) -> usize {
        self.start + self.bytes.len()
    }

    pub fn error(&self, message: impl Display) -> TextError {
        TextError { span: self.start..self.end(), message: message.to_string() }
    }

    /// Fails with this token as the culprit unless `holds`.
    pub fn require(&self, holds: bool, message: impl Display) -> Result<()> {
        if holds { Ok(()) } else { Err(self.error(message)) }
    }

    pub fn number(&self) -> Result<u128> {
        let digits = self.text().replace('_', "").to_ascii_lowercase();
        let prefixed = [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().find(|(prefix, _)| digits.starts_with(prefix));
        let number = prefixed.map_or_else(|| digits.parse(), |(_, radix)| u128::from_str_radix(&digits[2..], radix));
        number.map_err(|_| self.error("this is not a whole number that fits; write one as 42, 0x2a, 0o52 or 0b101010"))
    }

    /// The bytes that it stands for, if it has quotes.
    pub fn unquoted(&self) -> Result<Vec<u8>> {
        let (mut rest, mut bytes) = (&self.bytes[1..self.bytes.len() - 1], Vec::new());
        let digit = |byte: &u8| char::from(*byte).to_digit(16).map(|digit| digit as u8);
        while !rest.is_empty() {
            let escape = match rest {
                [b'\\', b'x' | b'X', high, low, ..] => {
                    digit(high).zip(digit(low)).map(|(high, low)| (high << 4 | low, 4))
                }
                [b'\\', b'n', ..] => Some((b'\n', 2)),
                [b'\\', b'r', ..] => Some((b'\r', 2)),
                [b'\\', b't', ..] => Some((b'\t', 2)),
                [b'\\', b'0', ..] => Some((0, 2)),
                [b'\\', same @ (b'\\' | b'"' | b'\''), ..] => Some((*same, 2)),
                [b'\\', ..] | [] => None,
                [plain, ..] => Some((*plain, 1)),
            };
            let start = self.end() - 1 - rest.len();
            let message = r#"there is no such escape; use \n, \r, \t, \0, \\, \", \' or \x and two hexadecimal digits"#;
            let (byte, size) = escape.ok_or_else(|| TextError { span: start..start + 2, message: message.into() })?;
            bytes.push(byte);
            rest = &rest[size..];
        }
        Ok(bytes)
    }
}

/// The tokens of a line, and then [`TokenKind::End`].
pub(super) fn tokens(text: &[u8], line: Range<usize>) -> Result<Vec<Token<'_>>> {
    let (mut tokens, mut start) = (Vec::with_capacity(16), line.start);
    loop {
        let rest = &text[start..line.end];
        let name_from = |first: usize| {
            first + rest[first..].iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"_.".contains(byte)).count()
        };
        let fail = |size, message: &str| Err(TextError { span: start..start + size, message: message.into() });
        let (kind, size) = match rest {
            [] | [b';' | b'#', ..] | [b'/', b'/', ..] => {
                tokens.push(Token { kind: TokenKind::End, bytes: &[], start: tokens.last().map_or(start, Token::end) });
                return Ok(tokens);
            }
            [b' ' | b'\t' | b'\x0c', ..] => {
                start += 1;
                continue;
            }
            [b'a'..=b'z' | b'A'..=b'Z' | b'_', ..] => (TokenKind::Word, name_from(1)),
            [b'0'..=b'9', ..] => (TokenKind::Number, name_from(1)),
            [b'%', ..] if name_from(1) > 1 => (TokenKind::Value, name_from(1)),
            [quote @ (b'"' | b'\''), ..] => {
                let mut is_escaped = true;
                let closes = |byte: &u8| {
                    let counts = !is_escaped;
                    is_escaped = counts && *byte == b'\\';
                    counts && byte == quote
                };
                let Some(last) = rest.iter().position(closes) else {
                    return fail(rest.len(), "the quotes are not closed; close them on the same line");
                };
                (if *quote == b'"' { TokenKind::String } else { TokenKind::Character }, last + 1)
            }
            [b'<', b'<', ..] | [b'>', b'>', ..] | [b'<' | b'>' | b'=' | b'!', b'=', ..] => (TokenKind::Mark, 2),
            [mark, ..] if b"()[]{},:=<>+-*/&|^~".contains(mark) => (TokenKind::Mark, 1),
            [0 | 0xfe | 0xff, ..] => return fail(1, "this is not UTF-8 text; if it is UTF-16, save it as UTF-8"),
            [0x80..=0xfd, ..] => {
                let size = 1 + rest[1..].iter().take_while(|byte| matches!(byte, 0x80..0xc0)).count();
                return fail(
                    size,
                    "only strings and comments may go beyond ASCII; type a plain space, quote or letter",
                );
            }
            _ => return fail(1, "this character means nothing here; remove it"),
        };
        tokens.push(Token { kind, bytes: &rest[..size], start });
        start += size;
    }
}

/// What is left of a line's tokens. The end is never passed.
#[derive(Clone, Copy)]
pub(super) struct Cursor<'a, 'b>(pub &'b [Token<'a>]);

impl<'a> Cursor<'a, '_> {
    /// The token that many after the next.
    pub fn peek(&self, ahead: usize) -> Token<'a> {
        self.0[ahead.min(self.0.len() - 1)]
    }

    pub fn next(&mut self) -> Token<'a> {
        let token = self.peek(0);
        self.0 = &self.0[usize::from(self.0.len() > 1)..];
        token
    }

    pub fn skip_rest(&mut self) {
        self.0 = &self.0[self.0.len() - 1..];
    }

    pub fn is_at_end(&self) -> bool {
        self.0.len() == 1
    }

    /// Takes the next token if it is `text`.
    pub fn accept(&mut self, text: &str) -> bool {
        self.peek(0).is(text) && self.next().is(text)
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        self.peek(0).require(self.accept(text), format_args!("expected `{text}`"))
    }

    /// Takes a token of this kind, which is called `what`.
    pub fn take(&mut self, kind: TokenKind, what: &str) -> Result<Token<'a>> {
        let token = self.next();
        token.require(token.kind == kind, format_args!("expected {what}")).map(|()| token)
    }

    /// Takes one of `words`, and gives its position.
    pub fn choose(&mut self, words: &[&str]) -> Result<usize> {
        let token = self.next();
        let position = words.iter().position(|word| token.is(word));
        position.ok_or_else(|| token.error(format_args!("expected one of {}", words.join(", "))))
    }

    /// Takes tokens for as long as no space or comma comes between them, and joins their text.
    pub fn joined(&mut self) -> String {
        let (mut text, mut end) = (String::new(), self.peek(0).start);
        while self.peek(0).start == end && !self.is_at_end() && !self.peek(0).is(",") && !self.peek(0).is("}") {
            end = self.peek(0).end();
            text += self.next().text();
        }
        text
    }

    pub fn finish(&self) -> Result<()> {
        self.peek(0).require(self.is_at_end(), "expected the end of the line; a comment starts with `;`")
    }
}
