//! The shape of a row in the system call table, and the shorthand in which rows are written.

use super::names::Names;
use super::structures::Structure;
use crate::kernel::Sysno;

/// What memory a pointer argument names. A `u8` is the position of the argument that gives a length or a count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    /// This many bytes, or at most this many, which every ABI lays out alike.
    Bytes(u16),
    /// As many elements as another argument says, which every ABI lays out alike.
    Counted {
        argument: u8,
        each: u8,
    },
    One(Structure),
    Many(Structure, u8),
    /// An array, of which the call fills as many as its result says.
    Results(Structure, u8),
    /// A set of descriptors or memory nodes: as many words as hold that number of bits.
    Bits(u8),
    /// An array of `iovec`, and the buffers that it names.
    Vectors(u8),
    /// A `msghdr`, and all that it names.
    Message,
    /// An array of `mmsghdr`, and all that they name.
    Messages(u8),
    /// A socket's address. Where it is output, the next argument points to its length, and otherwise is the length.
    SocketAddress,
}

impl Size {
    /// No `ioctl` can name a larger structure.
    pub const ANY: Self = Self::Bytes(1 << 14);
}

/// Whether a call follows a symbolic link at the end of its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Follow {
    Always,
    Never,
    /// Unless this argument has `AT_SYMLINK_NOFOLLOW`.
    UnlessFlag(u8),
    /// If this argument has `AT_SYMLINK_FOLLOW`.
    IfFlag(u8),
    /// Unless this argument has `O_NOFOLLOW`.
    UnlessOpenFlag(u8),
}

/// What an argument is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Argument {
    /// The call has no more arguments.
    Unused,
    /// C's `int`.
    Number,
    /// C's `size_t` or `unsigned long`.
    Length,
    /// C's `long`.
    Long,
    /// A number of 64 bits, for which a 32-bit ABI needs two registers.
    Wide,
    /// A place that 64-bit ABIs keep for the upper half of the argument before, and ignore.
    UpperHalf,
    /// Flags, or one of several constants.
    Named(Names),
    /// A user or group id.
    Id,
    /// The same in 16 bits.
    ShortId,
    /// An address that the kernel does not read through.
    Address,
    Descriptor,
    /// The descriptor that the next argument's path is relative to.
    Directory,
    /// A descriptor number that the call is to use or close.
    NewDescriptor,
    Path(Follow),
    /// Any other string.
    Text,
    /// A list of strings that ends with a null pointer.
    Texts,
    /// Memory that the kernel reads.
    Input(Size),
    /// Memory that the kernel writes.
    Output(Size),
    /// Memory that the kernel reads and then writes.
    Update(Size),
    /// Whatever the command in this argument takes. [`Request::decide`](super::Request::decide) finds out.
    DecidedBy(u8),
}

impl Argument {
    /// The memory that it names, if it is a pointer to more than a string.
    pub const fn size(self) -> Option<Size> {
        match self {
            Self::Input(size) | Self::Output(size) | Self::Update(size) => Some(size),
            _ => None,
        }
    }

    /// The memory that the kernel may write.
    pub const fn written(self) -> Option<Size> {
        match self {
            Self::Output(size) | Self::Update(size) => Some(size),
            Self::DecidedBy(_) => Some(Size::ANY),
            _ => None,
        }
    }

    /// The same, with [`Structure::other_form`] of what it names.
    pub(super) const fn other_form(self) -> Self {
        const fn other(size: Size) -> Size {
            match size {
                Size::One(structure) => Size::One(structure.other_form()),
                Size::Many(structure, count) => Size::Many(structure.other_form(), count),
                Size::Results(structure, count) => Size::Results(structure.other_form(), count),
                _ => size,
            }
        }
        match self {
            Self::Id => Self::ShortId,
            Self::Input(size) => Self::Input(other(size)),
            Self::Output(size) => Self::Output(other(size)),
            Self::Update(size) => Self::Update(other(size)),
            _ => self,
        }
    }
}

/// One system call. It holds no pointer, so that the table costs nothing when weft starts.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// The host's call that does the work.
    pub number: Sysno,
    pub arguments: [Argument; 6],
    /// What it gives if it succeeds.
    pub result: Argument,
}

impl Row {
    pub(super) const fn new(number: Sysno, listed: &[Argument], result: Argument) -> Self {
        let mut arguments = [Argument::Unused; 6];
        arguments.split_at_mut(listed.len()).0.copy_from_slice(listed);
        Self { number, arguments, result }
    }

    /// Each argument, with its position.
    pub fn arguments(&self) -> impl Iterator<Item = (usize, Argument)> + use<> {
        self.arguments.into_iter().take_while(|&argument| !matches!(argument, Argument::Unused)).enumerate()
    }

    /// The same, with [`Argument::other_form`] of everything.
    pub(super) fn other_form(self) -> Self {
        Self { arguments: self.arguments.map(Argument::other_form), result: self.result.other_form(), ..self }
    }
}

/// A row: the host's name for the call, its arguments, and its result if that is more than a number.
macro_rules! row {
    ($name:ident($($argument:expr),*)) => { row!($name($($argument),*) -> Long) };
    ($name:ident($($argument:expr),*) -> $result:expr) => {
        $crate::kernel::table::Row::new($crate::kernel::Sysno::$name, &[$($argument),*], $result)
    };
}
pub(super) use row;

pub(super) mod shorthand {
    pub use super::Argument::{
        self, Address, DecidedBy, Descriptor as Fd, Directory as Dir, Input, Length as L, Long, Named, NewDescriptor,
        Number as N, Output, Text, Texts, Update, UpperHalf, Wide,
    };
    use super::Follow;
    pub use super::Size::{self, Bits, Many, Results};
    pub use crate::kernel::table::names::Names as Of;
    pub use crate::kernel::table::structures::Structure::{self, *};

    pub const PATH: Argument = Argument::Path(Follow::Always);
    /// A path whose last part is not followed if it is a link.
    pub const LINK: Argument = Argument::Path(Follow::Never);
    pub const ID: Argument = Argument::Id;
    pub const MODE: Argument = Named(Of::FileMode);
    pub const OPEN: Argument = Named(Of::Open);
    pub const AT: Argument = Named(Of::At);
    pub const SIGNAL: Argument = Named(Of::Signal);
    pub const CLOCK: Argument = Named(Of::Clock);
    /// The flags of a call that makes a descriptor.
    pub const CREATION: Argument = Named(Of::Creation);
    /// A pointer to whatever the call's other arguments decide, which every ABI lays out alike.
    pub const ANY: Argument = Output(Size::ANY);

    pub const fn path_unless(flags: u8) -> Argument {
        Argument::Path(Follow::UnlessFlag(flags))
    }

    pub const fn path_if(flags: u8) -> Argument {
        Argument::Path(Follow::IfFlag(flags))
    }

    pub const fn path_to_open(flags: u8) -> Argument {
        Argument::Path(Follow::UnlessOpenFlag(flags))
    }

    pub const fn takes(structure: Structure) -> Argument {
        Input(Size::One(structure))
    }

    pub const fn fills(structure: Structure) -> Argument {
        Output(Size::One(structure))
    }

    pub const fn updates(structure: Structure) -> Argument {
        Update(Size::One(structure))
    }

    pub const fn reads(bytes: u16) -> Argument {
        Input(Size::Bytes(bytes))
    }

    pub const fn writes(bytes: u16) -> Argument {
        Output(Size::Bytes(bytes))
    }

    pub const fn reads_array(argument: u8, each: u8) -> Argument {
        Input(Size::Counted { argument, each })
    }

    pub const fn writes_array(argument: u8, each: u8) -> Argument {
        Output(Size::Counted { argument, each })
    }

    pub const fn reads_buffer(length: u8) -> Argument {
        reads_array(length, 1)
    }

    pub const fn writes_buffer(length: u8) -> Argument {
        writes_array(length, 1)
    }

    pub const fn gathers(count: u8) -> Argument {
        Input(Size::Vectors(count))
    }

    pub const fn scatters(count: u8) -> Argument {
        Output(Size::Vectors(count))
    }
}
