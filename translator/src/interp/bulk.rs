//! The `copy` and `fill` ops. Short runs jump into the middle of one unrolled loop, as Duff's device does.
//!
//! One call stays within a page on each side. It moves the first element by itself, so either that faults and nothing
//! has changed, or nothing after it can.

use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

use crate::address::PAGE_SIZE;
use crate::bytecode::Type::{self, V128};
use crate::host::x64::primitives::{load, store};

/// The longest run that [`copy_unrolled`] takes, in bytes.
pub const UNROLLED_BYTES: u64 = 143;

/// Runs `$step` with `$left` counting down from `$count`, which is at most 8, to 1, with one computed jump.
macro_rules! duff {
    ($count:expr, |$left:ident| $step:expr) => {
        duff!(@nest $count, $left, $step, []; 1 'a 2 'b 3 'c 4 'd 5 'e 6 'f 7 'g 8 'h)
    };
    // Leaving the block labelled for `n - 1` skips the steps from `n` up.
    (@nest $count:expr, $left:ident, $step:expr, [$($arms:tt)*]; $n:literal $label:lifetime $($rest:tt)*) => {
        $label: {
            duff!(@nest $count, $left, $step, [$($arms)* $n => break $label,]; $($rest)*);
            let $left: u64 = $n;
            $step;
        }
    };
    (@nest $count:expr, $left:ident, $step:expr, [$($arms:tt)*];) => {
        match $count + 1 {
            $($arms)*
            _ => {}
        }
    };
}

/// Copies from 16 to [`UNROLLED_BYTES`] bytes between ranges that do not overlap.
///
/// # Safety
/// The ranges must be valid for the accesses.
#[inline]
pub unsafe fn copy_unrolled(to: u64, from: u64, bytes: u64) {
    // SAFETY: every step is within the ranges. The first covers the bytes that whole steps from the end leave over.
    unsafe {
        store(V128, to, load(V128, from));
        duff!(bytes / 16, |left| store(V128, to + bytes - 16 * left, load(V128, from + bytes - 16 * left)));
    }
}

/// How many elements from `address` on lie within its page. A first one that straddles two counts too.
fn room(address: u64, size: u64, down: bool) -> u64 {
    let offset = address % PAGE_SIZE;
    match down {
        _ if offset + size > PAGE_SIZE => 1,
        true => offset / size + 1,
        false => (PAGE_SIZE - offset) / size,
    }
}

/// The elements that one call handles.
struct Run {
    elements: u64,
    size: u64,
    down: bool,
}

impl Run {
    fn new(ty: Type, addresses: [u64; 2], count: i64) -> Option<Self> {
        let (size, down) = (u64::from(ty.bytes()), count < 0);
        let elements =
            addresses.into_iter().map(|address| room(address, size, down)).fold(count.unsigned_abs(), u64::min);
        (elements != 0).then_some(Self { elements, size, down })
    }

    fn bytes(&self) -> u64 {
        self.elements * self.size
    }

    fn nth(&self, first: u64, element: u64) -> u64 {
        if self.down { first - element * self.size } else { first + element * self.size }
    }

    fn lowest(&self, first: u64) -> u64 {
        first.min(self.nth(first, self.elements - 1))
    }

    fn count(&self) -> i64 {
        if self.down { -(self.elements as i64) } else { self.elements as i64 }
    }
}

/// The meaning of [`Opcode::Copy`](crate::bytecode::Opcode::Copy).
///
/// # Safety
/// The bytes must be the guest's, and a fault must be handled.
pub unsafe fn copy(ty: Type, to: u64, from: u64, count: i64) -> i64 {
    let Some(run) = Run::new(ty, [to, from], count) else { return 0 };
    // SAFETY: the caller vouches for the first element, and the others are on the same pages.
    unsafe {
        let copy_element = |element| store(ty, run.nth(to, element), load(ty, run.nth(from, element)));
        copy_element(0);
        let (to, from, bytes) = (run.lowest(to), run.lowest(from), run.bytes());
        if bytes < 16 || to.abs_diff(from) < bytes {
            (1..run.elements).for_each(copy_element);
        } else if bytes <= UNROLLED_BYTES {
            copy_unrolled(to, from, bytes);
        } else {
            let from = with_exposed_provenance::<u8>(from as usize);
            from.copy_to_nonoverlapping(with_exposed_provenance_mut(to as usize), bytes as usize);
        }
    }
    run.count()
}

/// The meaning of [`Opcode::Fill`](crate::bytecode::Opcode::Fill).
///
/// # Safety
/// As for [`copy`].
pub unsafe fn fill(ty: Type, to: u64, value: u64, count: i64) -> i64 {
    let Some(run) = Run::new(ty, [to; 2], count) else { return 0 };
    let word = u128::from(u64::MAX / ty.mask() * (value & ty.mask())) * (1 << 64 | 1);
    // SAFETY: the caller vouches for the first element, and the others are on the same page.
    unsafe {
        store(ty, to, value.into());
        let (start, bytes) = (run.lowest(to), run.bytes());
        if (16..=UNROLLED_BYTES).contains(&bytes) {
            store(V128, start, word);
            duff!(bytes / 16, |left| store(V128, start + bytes - 16 * left, word));
        } else if bytes >= 16 && word == word.rotate_left(8) {
            with_exposed_provenance_mut::<u8>(start as usize).write_bytes(word as u8, bytes as usize);
        } else {
            (1..run.elements).for_each(|element| store(ty, run.nth(to, element), value.into()));
        }
    }
    run.count()
}
