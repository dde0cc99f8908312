//! The Advanced SIMD loads and stores of structures: `ld1` to `ld4`, `st1` to `st4`, and `ld1r` to `ld4r`.

use std::array::from_fn;

use super::lifter::{Lifted, Lifter, R31, require, sized};
use crate::bytecode::Type::{self, *};
use crate::bytecode::{Address, Vector};

/// The register at `index` in the instruction's list.
fn listed(b: &Lifter, index: usize) -> usize {
    (b.rd() + index) % 32
}

/// Calls `transfer` with the address in Rn, then moves Rn on if the instruction is post-indexed.
fn with_address(b: &Lifter, bytes: usize, transfer: impl FnOnce(Address)) -> Lifted {
    let base = b.get(b.rn());
    transfer(b.data(Address::at(base)));
    if b.bit(23) {
        let step = if b.rm() == R31 { b.int(bytes as u64) } else { b.get(b.rm()) };
        b.set(b.rn(), b.add(I64, base, step));
    }
    Some(())
}

/// The forms that fill whole registers.
pub(super) fn multiple(b: &Lifter) -> Lifted {
    let (count, interleaved) = match b.field(15, 12) {
        0b0000 => (4, true),
        0b0010 => (4, false),
        0b0100 => (3, true),
        0b0110 => (3, false),
        0b0111 => (1, false),
        0b1000 => (2, true),
        0b1010 => (2, false),
        _ => return None,
    };
    let (lanes, register_bytes) = (sized(b.field(11, 10)).int_lanes(), if b.bit(30) { 16 } else { 8 });
    require(!interleaved || lanes != I64x2 || b.bit(30))?;
    let bytes = count * register_bytes;
    // Interleaved data moves in pieces of 16 bytes, and what is left.
    let step = if interleaved { 16 } else { register_bytes };
    let pieces = (0..bytes).step_by(step).map(|offset| (offset as i64, Type::of_bytes(step.min(bytes - offset))));
    with_address(b, bytes, |address| {
        let mut values = [b.vector(0); 4];
        if b.bit(22) {
            for (value, (offset, ty)) in values.iter_mut().zip(pieces) {
                *value = b.load_vector(ty, address.plus(offset));
            }
            let values = if interleaved { deinterleave(b, lanes, count, values) } else { values };
            (0..count).for_each(|index| b.set_vector(listed(b, index), values[index]));
        } else {
            (0..count).for_each(|index| values[index] = b.v(listed(b, index)));
            let values = if interleaved { interleave(b, lanes, count, values) } else { values };
            values
                .into_iter()
                .zip(pieces)
                .for_each(|(value, (offset, ty))| b.store_vector(ty, address.plus(offset), value));
        }
    })
}

/// Deals the lanes of the first `count` pieces out to as many registers.
fn deinterleave(b: &Lifter, lanes: Type, count: usize, pieces: [Vector; 4]) -> [Vector; 4] {
    let unzip = |x, y| [b.unzip_even(lanes, x, y), b.unzip_odd(lanes, x, y)];
    let size = lanes.lane().bytes() as usize;
    if count == 3 {
        return rearrange(b, pieces, |to| (to % 16 / size * 3 + to / 16) * size + to % size);
    }
    let [even, odd] = unzip(pieces[0], pieces[1]);
    if count == 2 {
        return [even, odd, even, odd];
    }
    let [later_even, later_odd] = unzip(pieces[2], pieces[3]);
    let ([first, third], [second, fourth]) = (unzip(even, later_even), unzip(odd, later_odd));
    [first, second, third, fourth]
}

/// The inverse of [`deinterleave`].
fn interleave(b: &Lifter, lanes: Type, count: usize, registers: [Vector; 4]) -> [Vector; 4] {
    let zip = |x, y| [b.zip_low(lanes, x, y), b.zip_high(lanes, x, y)];
    let size = lanes.lane().bytes() as usize;
    match count {
        2 => {
            let [low, high] = zip(registers[0], registers[1]);
            [low, high, low, high]
        }
        3 => rearrange(b, registers, |to| to / size % 3 * 16 + to / size / 3 * size + to % size),
        _ => {
            let (even, odd) = (zip(registers[0], registers[2]), zip(registers[1], registers[3]));
            let ([first, second], [third, fourth]) = (zip(even[0], odd[0]), zip(even[1], odd[1]));
            [first, second, third, fourth]
        }
    }
}

/// Moves the 48 bytes of the first three vectors about. `source` says where each byte of the result comes from.
fn rearrange(b: &Lifter, vectors: [Vector; 4], source: impl Fn(usize) -> usize) -> [Vector; 4] {
    let [first, second, third] = from_fn(|result| {
        let [x, y, z] = from_fn(|vector| {
            let from = from_fn(|byte| source(result * 16 + byte));
            let indices = from.map(|from| if from / 16 == vector { from as u8 % 16 } else { 0x80 });
            b.shuffle_bytes(vectors[vector], u128::from_le_bytes(indices))
        });
        b.vector_or(b.vector_or(x, y), z)
    });
    [first, second, third, vectors[3]]
}

/// The forms that move one lane of each register, or fill every lane with one value.
pub(super) fn single(b: &Lifter) -> Lifted {
    let (load, count) = (b.bit(22), (b.field(13, 13) << 1 | b.field(21, 21)) as usize + 1);
    // Q:S:size is the offset of the lane in bytes, with the bits below it finishing the opcode.
    let position = b.field(30, 30) << 3 | b.field(12, 10);
    let (size, replicate) = match b.field(15, 14) {
        0 => (0, false),
        1 if position & 1 == 0 => (1, false),
        2 if position & 3 == 0 => (2, false),
        2 if position & 7 == 1 => (3, false),
        3 if load && !b.bit(12) => (b.field(11, 10), true),
        _ => return None,
    };
    let (ty, lanes, lane) = (sized(size), sized(size).int_lanes(), position >> size);
    with_address(b, count << size, |address| {
        let place = |index: usize| address.plus((index as i64) << size);
        if !load {
            return (0..count).for_each(|index| match (b.v(listed(b, index)), lane) {
                (vector, 0) => b.store_vector(ty, place(index), vector),
                (vector, _) => b.store(ty, place(index), b.extract_lane(lanes, vector, lane)),
            });
        }
        let mut values = [b.vector(0); 4];
        for (index, value) in values[..count].iter_mut().enumerate() {
            *value = if replicate {
                let all = b.splat_lane(lanes, b.load_vector(ty, place(index)), 0);
                if b.bit(30) { all } else { b.keep_low(I64, all) }
            } else {
                b.insert_lane(lanes, b.v(listed(b, index)), b.load(ty, place(index)), lane)
            };
        }
        (0..count).for_each(|index| b.set_vector(listed(b, index), values[index]));
    })
}
