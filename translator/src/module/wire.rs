//! The numbers and byte strings that a file is made of.

use super::error::{ModuleError, Result, require};

/// What went wrong in reading. It is small, because nearly every step of loading can give it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Flaw {
    CutShort,
    LongNumber,
}

impl From<Flaw> for ModuleError {
    fn from(flaw: Flaw) -> Self {
        Self::Malformed(match flaw {
            Flaw::CutShort => "a part runs past its end",
            Flaw::LongNumber => "a number has more than 64 bits",
        })
    }
}

type Read<T> = std::result::Result<T, Flaw>;

#[derive(Clone)]
pub(super) struct Reader<'a> {
    rest: &'a [u8],
    end: usize,
}

impl<'a> Reader<'a> {
    pub fn at(file: &'a [u8], position: usize) -> Self {
        Self { rest: file.get(position..).unwrap_or_default(), end: file.len() }
    }

    pub fn position(&self) -> usize {
        self.end - self.rest.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    #[inline]
    pub fn byte(&mut self) -> Read<u8> {
        self.rest.split_off_first().copied().ok_or(Flaw::CutShort)
    }

    #[inline]
    pub fn take(&mut self, size: u64) -> Read<&'a [u8]> {
        self.rest.split_off(..usize::try_from(size).unwrap_or(usize::MAX)).ok_or(Flaw::CutShort)
    }

    pub fn array<const SIZE: usize>(&mut self) -> Read<[u8; SIZE]> {
        self.take(SIZE as u64)?.try_into().map_err(|_| Flaw::CutShort)
    }

    #[inline]
    pub fn number(&mut self) -> Read<u64> {
        match self.rest {
            [small @ ..0x80, rest @ ..] => {
                self.rest = rest;
                Ok((*small).into())
            }
            _ => self.long_number(),
        }
    }

    fn long_number(&mut self) -> Read<u64> {
        leb128::read::unsigned(&mut self.rest).map_err(|error| match error {
            leb128::read::Error::Overflow => Flaw::LongNumber,
            leb128::read::Error::IoError(_) => Flaw::CutShort,
        })
    }

    /// The length of a list. Every item takes a byte or more, so it is safe to allocate for.
    pub fn count(&mut self) -> Read<usize> {
        usize::try_from(self.number()?).ok().filter(|&count| count <= self.rest.len()).ok_or(Flaw::CutShort)
    }

    pub fn bytes(&mut self) -> Read<&'a [u8]> {
        let size = self.number()?;
        self.take(size)
    }

    /// The name of an ABI or a property, which is fit to print.
    pub fn word(&mut self) -> Result<String> {
        let bytes = self.bytes()?;
        let is_plain = |byte: &u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-');
        require(
            (1..=64).contains(&bytes.len()) && bytes.iter().all(is_plain),
            "the name of its ABI or of a property is not 1 to 64 small letters, digits, `_` and `-`",
        )?;
        Ok(bytes.iter().copied().map(char::from).collect())
    }
}

pub(super) trait Writer {
    fn number(&mut self, number: u64);
    fn counted(&mut self, bytes: &[u8]);
}

impl Writer for Vec<u8> {
    fn number(&mut self, number: u64) {
        leb128::write::unsigned(self, number).expect("a vector takes any bytes");
    }

    fn counted(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.extend(bytes);
    }
}
