//! What the analysis knows of a value: whether it may point into the frame or at an allocation.

/// The offsets in a frame from `low` to `high`, with both.
#[derive(Clone, Copy, PartialEq)]
pub struct Span {
    pub low: i64,
    pub high: i64,
}

impl Span {
    pub const EMPTY: Self = Self { low: i64::MAX, high: i64::MIN };

    fn union(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    fn with(self, offset: i64) -> Self {
        self.union(Self { low: offset, high: offset })
    }
}

/// All that a value may point to.
#[derive(Clone, Copy, PartialEq)]
pub struct Targets {
    pub frame: Span,
    /// Whether an unknown number has been added to an address in the frame.
    pub is_indexed: bool,
    /// A bit for each allocation.
    pub allocations: u64,
}

impl Targets {
    pub const NONE: Self = Self { frame: Span::EMPTY, is_indexed: false, allocations: 0 };
}

#[derive(Clone, Copy, PartialEq)]
pub enum Known {
    /// It points only to what has escaped, if to anything.
    Nothing,
    Number(u64),
    /// An address in the frame, perhaps plus an index. It belongs to a variable that it has `passed` through on its way
    /// from the stack pointer, even if it now lies just past that variable's end.
    Frame {
        offset: i64,
        passed: Span,
        is_indexed: bool,
    },
    /// An address in what one call of `malloc` gave when it last ran.
    Allocation(usize),
    /// It differs by the path that was taken.
    Mixed(Targets),
}

impl Known {
    /// The stack pointer or the frame pointer, at `offset`.
    pub fn base(offset: i64) -> Self {
        Self::Frame { offset, passed: Span::EMPTY, is_indexed: false }
    }

    /// The offset in the frame that it is known to have.
    pub fn exact_offset(self) -> Option<i64> {
        match self {
            Self::Frame { offset, is_indexed: false, .. } => Some(offset),
            _ => None,
        }
    }

    pub fn targets(self) -> Targets {
        match self {
            Self::Nothing | Self::Number(_) => Targets::NONE,
            Self::Frame { offset, passed, is_indexed } => {
                Targets { frame: passed.with(offset), is_indexed, allocations: 0 }
            }
            Self::Allocation(number) => Targets { allocations: 1 << number, ..Targets::NONE },
            Self::Mixed(targets) => targets,
        }
    }

    pub fn is_pointer(self) -> bool {
        self.targets() != Targets::NONE
    }

    /// What is known of a value that is either this or `other`.
    pub fn or(self, other: Self) -> Self {
        let (a, b) = (self.targets(), other.targets());
        match () {
            () if self == other => self,
            () if a == Targets::NONE && b == Targets::NONE => Self::Nothing,
            () => Self::Mixed(Targets {
                frame: a.frame.union(b.frame),
                is_indexed: a.is_indexed || b.is_indexed,
                allocations: a.allocations | b.allocations,
            }),
        }
    }

    /// This plus a number, which may be unknown.
    pub fn plus(self, number: Option<u64>) -> Self {
        match (self, number.and_then(|number| i32::try_from(number as i64).ok())) {
            (_, Some(0)) | (Self::Nothing | Self::Allocation(_), _) => self,
            (Self::Number(own), _) => number.map_or(Self::Nothing, |number| Self::Number(own.wrapping_add(number))),
            (Self::Frame { offset, passed, is_indexed }, bytes) => {
                let offset = offset.saturating_add(bytes.unwrap_or(0).into());
                Self::Frame { offset, passed, is_indexed: is_indexed || bytes.is_none() }
            }
            (Self::Mixed(targets), _) => Self::Mixed(Targets { is_indexed: targets.frame != Span::EMPTY, ..targets }),
        }
    }

    /// This value once the program holds it as a pointer of its own.
    pub fn held(self) -> Self {
        match self {
            Self::Frame { offset, passed, is_indexed: false } => {
                Self::Frame { offset, passed: passed.with(offset), is_indexed: false }
            }
            _ => self,
        }
    }

    /// This value, but for any address in the frame that it may be.
    pub fn outside_frame(self) -> Self {
        Self::Mixed(Targets { allocations: self.targets().allocations, ..Targets::NONE })
    }

    pub fn number(self) -> Option<u64> {
        match self {
            Self::Number(number) => Some(number),
            _ => None,
        }
    }
}
