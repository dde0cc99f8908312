//! The string comparisons of SSE 4.2.

use super::lanes::{lane, signed_lane};
use super::{Meaning, Parameters};
use crate::bytecode::{Opcode, Type};

pub(super) const fn meaning(opcode: Opcode) -> Option<Meaning> {
    if matches!(opcode, Opcode::StringCompare) { Some(Meaning::Vector(compare)) } else { None }
}

fn compare(Parameters { modifier: control, .. }: Parameters, a: u128, b: u128, lengths: u128) -> u128 {
    let ty = if control & 1 != 0 { Type::I16x8 } else { Type::I8x16 };
    let size = ty.lanes() as usize;
    let [pattern, text] = [a, b].map(|vector| {
        let read = |n| if control & 2 != 0 { signed_lane(ty, vector, n) } else { lane(ty, vector, n) as i64 };
        std::array::from_fn::<_, 16, _>(|n| if n < size { read(n as u32) } else { 0 })
    });
    let valid = |shift: u32| usize::from((lengths >> shift) as u8).min(size);
    let (pattern, text) = (&pattern[..valid(0)], &text[..valid(8)]);
    let matches = |n: usize| match control >> 2 & 3 {
        0 => text.get(n).is_some_and(|x| pattern.contains(x)),
        1 => text.get(n).is_some_and(|x| pattern.chunks_exact(2).any(|range| (range[0]..=range[1]).contains(x))),
        2 => pattern.get(n) == text.get(n),
        _ => pattern.iter().zip(n..size).all(|(x, place)| text.get(place) == Some(x)),
    };
    let inverted = match control >> 4 & 3 {
        1 => size,
        3 => text.len(),
        _ => 0,
    };
    (0..size).map(|n| u128::from(matches(n) != (n < inverted)) << n).sum()
}
