//! Random register and memory contents, drawn mostly from the values at which instructions change behaviour.

use fastrand::Rng;

/// What the lanes of a vector, or the bytes of memory, look like.
#[derive(Clone, Copy, Debug)]
pub enum Flavor {
    /// Integers of this many bits.
    Integer(u32),
    /// IEEE numbers with this many bits of exponent and fraction.
    Float(u32, u32),
    /// x87 registers.
    Extended,
    /// A few letters, and sometimes a terminator, of this many bits each.
    Text(u32),
}

pub const HALF: Flavor = Flavor::Float(5, 10);
pub const SINGLE: Flavor = Flavor::Float(8, 23);
pub const DOUBLE: Flavor = Flavor::Float(11, 52);

/// True one time in `times`.
pub fn one_in(rng: &mut Rng, times: u32) -> bool {
    rng.u32(..times) == 0
}

/// One of `choices`.
pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// An integer of up to 64 bits.
pub fn integer(rng: &mut Rng, bits: u32) -> u64 {
    let near = rng.i64(-2..=2) as u64;
    let value = match rng.u8(..8) {
        0 => near,
        1 => rng.u64(..70),
        2 => (1_u64 << rng.u32(..bits)).wrapping_add(near),
        3 => (1_u64 << (pick(rng, &[7, 8, 15, 16, 31, 32, 63]) % bits)).wrapping_add(near),
        4 => rng.u64(..) >> (64 - rng.u32(1..=bits)),
        _ => rng.u64(..),
    };
    (if one_in(rng, 4) { value.wrapping_neg() } else { value }) & u64::MAX >> (64 - bits)
}

/// A general register, whose low bits are often a boundary of a narrower type.
pub fn general(rng: &mut Rng, bits: u32) -> u64 {
    let low_bits = pick(rng, &[8, 16, 32, bits, bits]);
    let above = if one_in(rng, 2) { rng.u64(..).unbounded_shl(low_bits) } else { 0 };
    (above | integer(rng, low_bits)) & u64::MAX >> (64 - bits)
}

/// The sign and exponent of a float.
fn sign_and_exponent(rng: &mut Rng, bits: u32) -> u64 {
    let (all, bias) = ((1_i64 << bits) - 1, (1_i64 << (bits - 1)) - 1);
    let exponent = match rng.u8(..12) {
        0 | 1 => 0,
        2 => all,
        3 => pick(rng, &[1, 2, all - 1, bias / 2, bias + bias / 2]),
        // The limits of integers and of narrower floats.
        4 | 5 => {
            bias + pick(rng, &[-1074, -1022, -149, -126, -24, -14, 15, 23, 31, 52, 63, 127, 1023]) + rng.i64(-1..=1)
        }
        6 => rng.i64(0..=all),
        _ => bias + rng.i64(-3..6),
    };
    u64::from(rng.bool()) << bits | exponent.clamp(0, all) as u64
}

fn fraction(rng: &mut Rng, bits: u32) -> u64 {
    match rng.u8(..6) {
        0 | 1 => 0,
        2 => rng.u64(..16) << (bits - 4),
        _ => integer(rng, bits),
    }
}

impl Flavor {
    /// Any flavor.
    pub fn any(rng: &mut Rng) -> Self {
        let bits = pick(rng, &[8, 16, 32, 64]);
        pick(rng, &[Self::Integer(bits), Self::Integer(bits), HALF, SINGLE, SINGLE, DOUBLE, DOUBLE, Self::Extended])
    }

    /// One lane, and its width.
    fn lane(self, rng: &mut Rng) -> (u128, u32) {
        match self {
            Self::Integer(bits) => (integer(rng, bits).into(), bits),
            Self::Float(exponent, bits) => {
                ((sign_and_exponent(rng, exponent) << bits | fraction(rng, bits)).into(), 1 + exponent + bits)
            }
            Self::Extended => {
                let top = sign_and_exponent(rng, 15);
                let integer_bit = (top & 0x7fff != 0) != one_in(rng, 30);
                (u128::from(top) << 64 | u128::from(integer_bit) << 63 | u128::from(fraction(rng, 63)), 128)
            }
            Self::Text(bits) if one_in(rng, 20) => (0, bits),
            Self::Text(bits) => (pick(rng, &[0x61, 0x61, 0x62, 0x7a, 0xfff0]) & ((1 << bits) - 1), bits),
        }
    }

    /// 128 bits of lanes.
    pub fn vector(self, rng: &mut Rng) -> u128 {
        let (mut vector, mut filled) = (0, 0);
        while filled < 128 {
            let (lane, bits) = self.lane(rng);
            (vector, filled) = (vector | lane << filled, filled + bits);
        }
        vector
    }
}
