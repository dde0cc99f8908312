//! The unit of threaded code.

use std::mem::offset_of;
use std::sync::atomic::{AtomicI32, Ordering};

use super::frame::Frame;
use super::kinds::{self, Shape};
use crate::bytecode::Op;

/// The place of a value, as a byte offset into the [`Frame`](super::frame::Frame).
pub(super) type Slot = u16;

/// One step of a compiled block. Each [`Shape`](super::kinds::Shape) says what it keeps in the fields.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(super) struct Cell {
    /// The handler's address under direct dispatch, and otherwise its number. Until a block is threaded, it is the
    /// number of the cell's kind.
    pub handler: usize,
    pub result: Slot,
    pub operands: [Slot; 3],
    /// An exit keeps its link in the high half, as a distance from the end of the cell.
    pub immediate: u64,
}

const _: () = assert!(size_of::<Cell>() == 24);

impl Cell {
    /// Where in a cell its link is.
    pub const LINK: usize = offset_of!(Self, immediate) + 4;

    /// A blank cell that runs `op` in `shape`, if there is a kind for that.
    pub fn specialised(shape: Shape, op: &Op) -> Option<Self> {
        Some(Self { handler: kinds::find(shape, op)?, ..Self::sum(Frame::ZERO, Frame::ZERO, 0) })
    }

    /// A blank cell of a shape that has just one kind.
    pub fn of(shape: Shape) -> Self {
        Self::specialised(shape, &Op::NOP).expect("the shape is listed among the kinds")
    }

    /// A cell that adds a constant, which also serves for moves and for constants.
    pub fn sum(result: Slot, from: Slot, immediate: u64) -> Self {
        Self { handler: kinds::SUM, result, operands: [from; 3], immediate }
    }

    pub fn to_bytes(self) -> [u8; size_of::<Self>()] {
        // SAFETY: a cell is integers with no padding between them.
        unsafe { std::mem::transmute(self) }
    }

    /// Links an exit to the cell that is `cells` further on.
    pub fn link_ahead(&mut self, cells: usize) {
        self.immediate |= (((cells - 1) * size_of::<Self>()) as u64) << 32;
    }
}

/// A cell that is being run. Another thread may change its link meanwhile, so no reference to it is ever made.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Cursor(*const Cell);

macro_rules! fields {
    ($($name:ident: $type:ty = $offset:expr;)*) => {$(
        #[inline(always)]
        pub fn $name(self) -> $type {
            // SAFETY: a cursor points at a cell.
            unsafe { self.0.byte_add($offset).cast::<$type>().read() }
        }
    )*};
}

impl Cursor {
    /// # Safety
    /// `cell` must be part of compiled code whose exits are all linked, and which outlives the cursor.
    #[inline(always)]
    pub unsafe fn new(cell: *const Cell) -> Self {
        Self(cell)
    }

    #[inline(always)]
    pub fn pointer(self) -> *const Cell {
        self.0
    }

    fields! {
        handler: usize = offset_of!(Cell, handler);
        result: Slot = offset_of!(Cell, result);
        a: Slot = offset_of!(Cell, operands);
        b: Slot = offset_of!(Cell, operands) + 2;
        c: Slot = offset_of!(Cell, operands) + 4;
        immediate: u64 = offset_of!(Cell, immediate);
        low: i32 = offset_of!(Cell, immediate);
        high: i32 = Cell::LINK;
    }

    /// The following cell. Every block ends in one that does not ask for it.
    #[inline(always)]
    pub fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }

    /// The cell that an exit leads to.
    #[inline(always)]
    pub fn linked(self) -> Self {
        // SAFETY: the link is an aligned word of the cell, and is only ever changed by one store.
        let link = unsafe { AtomicI32::from_ptr(self.0.byte_add(Cell::LINK).cast_mut().cast()) };
        Self(self.next().0.wrapping_byte_offset(link.load(Ordering::Acquire) as isize))
    }
}
