//! Where the fields of a C structure lie under each word size, and the conversion of one layout to another.

use super::names::{Name, Names};
use crate::kernel::{Errno, Outcome};

/// The type of a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    I16,
    U16,
    I32,
    U32,
    /// i386 aligns the 64-bit types to four bytes.
    I64,
    U64,
    /// C's `long`.
    Long,
    /// C's `unsigned long`.
    Word,
    Pointer,
    /// A 64-bit value that every ABI aligns to four bytes.
    Packed64,
    /// As `U16`, `Long` and `Word`, but a value that does not fit is `EOVERFLOW`.
    Exact16,
    ExactLong,
    ExactWord,
    /// A user or group id in 16 bits.
    ShortId,
    /// A resource limit, whose largest value means that there is none.
    Limit,
    /// The same, from when limits were signed.
    SignedLimit,
    Bytes(u8),
    /// A string in an array of this length.
    Text(u8),
    /// An array of this many words, which is padding.
    Words(u8),
    /// Padding of this many bytes, which only 64-bit ABIs have.
    Only64(u8),
    /// The same, for 32-bit ABIs.
    Only32(u8),
    /// Padding up to this offset.
    Until(u8),
}

/// The id that stands for any that does not fit 16 bits.
const OVERFLOW_ID: u64 = 65534;

/// A user or group id as the 16-bit calls give it.
pub fn shorten_id(id: u64) -> u64 {
    if id > u16::MAX.into() { OVERFLOW_ID } else { id }
}

impl Kind {
    /// The size and alignment of a field that would start at `offset`.
    const fn measure(self, word: usize, offset: usize) -> (usize, usize) {
        match self {
            Self::I16 | Self::U16 | Self::Exact16 | Self::ShortId => (2, 2),
            Self::I32 | Self::U32 => (4, 4),
            Self::I64 | Self::U64 => (8, word),
            Self::Packed64 => (8, 4),
            Self::Bytes(length) | Self::Text(length) => (length as usize, 1),
            Self::Words(count) => (count as usize * word, word),
            Self::Only64(length) => (if word == 8 { length as usize } else { 0 }, 1),
            Self::Only32(length) => (if word == 4 { length as usize } else { 0 }, 1),
            Self::Until(end) => (end as usize - offset, 1),
            _ => (word, word),
        }
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::I16 | Self::I32 | Self::I64 | Self::Long | Self::ExactLong)
    }

    /// The number that a field of this kind holds in `bytes`.
    pub fn read(self, bytes: &[u8]) -> u64 {
        let value = match *bytes {
            [low, high] => u16::from_le_bytes([low, high]).into(),
            [first, second, third, fourth] => u32::from_le_bytes([first, second, third, fourth]).into(),
            _ => return bytes.try_into().map_or(0, u64::from_le_bytes),
        };
        let spare = 64 - 8 * bytes.len();
        match self {
            Self::Limit if value == u64::MAX >> spare => u64::MAX,
            _ if self.is_signed() => ((value << spare) as i64 >> spare) as u64,
            _ => value,
        }
    }

    fn write(self, value: u64, bytes: &mut [u8]) -> Outcome<()> {
        let largest = u64::MAX >> (64 - 8 * bytes.len());
        let value = match self {
            Self::ShortId => shorten_id(value),
            Self::Limit => value.min(largest),
            Self::SignedLimit => value.min(largest >> 1),
            _ => value,
        };
        bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]);
        // All ones means that a count is unknown.
        let is_exact = matches!(self, Self::Exact16 | Self::ExactLong | Self::ExactWord) && value != u64::MAX;
        if is_exact && self.read(bytes) != value { Err(Errno::EOVERFLOW) } else { Ok(()) }
    }
}

/// A field that is not padding.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: Name<16>,
    pub kind: Kind,
    /// What its values are called.
    pub names: Option<Names>,
    /// The start and the end, with words of four bytes and of eight.
    places: [[u16; 2]; 2],
}

const MAX_FIELDS: usize = 21;

/// A structure's fields. It holds no pointer, so that a table of these costs nothing when weft starts.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    fields: [Field; MAX_FIELDS],
    count: usize,
    /// The end of the last field, and the alignment, under each word size.
    extents: [(usize, usize); 2],
}

impl Layout {
    pub(super) const EMPTY: Self = Self {
        fields: [Field { name: Name::new(""), kind: Kind::Bytes(0), names: None, places: [[0; 2]; 2] }; _],
        count: 0,
        extents: [(0, 1); 2],
    };

    /// Appends a field, as a C compiler would. One called `_` is padding.
    pub(super) const fn with(mut self, name: &str, kind: Kind, names: Option<Names>) -> Self {
        let mut places = [[0; 2]; 2];
        let mut model = 0;
        while model < 2 {
            let (end, widest) = self.extents[model];
            let (size, alignment) = kind.measure(4 << model, end);
            let start = end.next_multiple_of(alignment);
            places[model] = [start as u16, (start + size) as u16];
            self.extents[model] = (start + size, if alignment > widest { alignment } else { widest });
            model += 1;
        }
        if !matches!(name.as_bytes(), b"_") {
            self.fields[self.count] = Field { name: Name::new(name), kind, names, places };
            self.count += 1;
        }
        self
    }
}

/// A layout under one word size.
#[derive(Clone, Copy, Debug)]
pub struct View {
    layout: &'static Layout,
    model: usize,
}

impl View {
    pub(super) fn new(layout: &'static Layout, word_size: usize) -> Self {
        Self { layout, model: word_size / 8 }
    }

    pub fn size(self) -> usize {
        let (end, alignment) = self.layout.extents[self.model];
        end.next_multiple_of(alignment)
    }

    pub fn fields(self) -> &'static [Field] {
        &self.layout.fields[..self.layout.count]
    }

    /// Where one of the fields lies.
    pub fn place(self, field: &Field) -> std::ops::Range<usize> {
        let [start, end] = field.places[self.model];
        start.into()..end.into()
    }

    /// Fills `output` from the fields of the same names in `bytes`, which has this layout. The rest of it is zero.
    pub fn convert(self, bytes: &[u8], to: Self, output: &mut [u8]) -> Outcome<()> {
        output.fill(0);
        let (sources, mut next, mut outcome) = (self.fields(), 0, Ok(()));
        for field in to.fields() {
            // The two layouts nearly always have their fields in the same order.
            let mut positions = (next..sources.len()).chain(0..next);
            let Some(position) = positions.find(|&position| sources[position].name == field.name) else { continue };
            next = position + 1;
            let (from, into) = (&bytes[self.place(&sources[position])], &mut output[to.place(field)]);
            if matches!(field.kind, Kind::Bytes(_) | Kind::Text(_)) {
                let length = from.len().min(into.len() - usize::from(matches!(field.kind, Kind::Text(_))));
                into[..length].copy_from_slice(&from[..length]);
            } else {
                outcome = outcome.and(field.kind.write(sources[position].kind.read(from), into));
            }
        }
        outcome
    }
}
