//! The AES, SHA-1 and SHA-256 instructions.
//!
//! The ops are those of x86, which lays out the state differently and splits the rounds elsewhere. In a run of
//! rounds the optimizer cancels the difference.

use super::{Lifted, Lifter};
use crate::bytecode::Type::*;
use crate::bytecode::{SHA1_CONSTANTS, Vector};

fn reversed(b: &Lifter, words: Vector) -> Vector {
    b.shuffle_words(words, words, 0b00_01_10_11)
}

/// Four rounds of SHA-1. Arm's program adds the stage's constant to the words, and the op would add it again.
fn sha1_rounds(b: &Lifter, stage: u32, abcd: Vector, e: Vector, words: Vector) -> Vector {
    let plain = b.vector_sub(I32x4, words, b.repeated(I32, SHA1_CONSTANTS[stage as usize].into()));
    let input = reversed(b, b.vector_add(I32x4, plain, b.keep_low(I32, e)));
    reversed(b, b.sha1_rounds(reversed(b, abcd), input, stage))
}

/// Orders that take the lower or the upper two words of each operand, and swap them.
const LOWER_PAIRS: u8 = 0b00_01_00_01;
const UPPER_PAIRS: u8 = 0b10_11_10_11;

/// Four rounds of SHA-256. `UPPER_PAIRS` gives the new `abcd`, and `LOWER_PAIRS` the new `efgh`.
fn sha256_rounds(b: &Lifter, abcd: Vector, efgh: Vector, words: Vector, half: u8) -> Vector {
    let (abef, cdgh) = (b.shuffle_words(efgh, abcd, LOWER_PAIRS), b.shuffle_words(efgh, abcd, UPPER_PAIRS));
    let new_cdgh = b.sha256_rounds(cdgh, abef, words);
    let new_abef = b.sha256_rounds(abef, new_cdgh, b.upper_half(words));
    b.shuffle_words(new_abef, new_cdgh, half)
}

/// `aese`, `aesd`, `aesmc` and `aesimc`.
pub(crate) fn aes(b: &Lifter) -> Lifted {
    let x = b.v(b.rn());
    let keyed = || b.vector_xor(b.v(b.rd()), x);
    let result = match b.field(13, 12) {
        0b00 => b.aes_encrypt_last(keyed(), 0),
        0b01 => b.aes_decrypt_last(keyed(), 0),
        0b10 => b.aes_mix(x),
        _ => b.aes_unmix(x),
    };
    b.set_vd(V128, result)
}

/// `sha1c`, `sha1p`, `sha1m`, `sha1su0`, `sha256h`, `sha256h2` and `sha256su1`.
pub(crate) fn sha_three(b: &Lifter) -> Lifted {
    let (d, n, m) = (b.v(b.rd()), b.v(b.rn()), b.v(b.rm()));
    let result = match b.field(14, 12) {
        stage @ 0b000..=0b010 => sha1_rounds(b, stage, d, n, m),
        0b011 => b.vector_xor(b.vector_xor(b.extract_bytes(d, n, 8), d), m),
        0b100 => sha256_rounds(b, d, n, m, UPPER_PAIRS),
        0b101 => sha256_rounds(b, n, d, m, LOWER_PAIRS),
        0b110 => b.sha256_message2(b.vector_add(I32x4, d, b.extract_bytes(n, m, 4)), m),
        _ => return None,
    };
    b.set_vd(V128, result)
}

/// `sha1h`, `sha1su1` and `sha256su0`.
pub(crate) fn sha_two(b: &Lifter) -> Lifted {
    let n = b.v(b.rn());
    match b.field(13, 12) {
        0b00 => b.set_vd(I32, b.vector_or(b.vector_shift_left(I32x4, n, 30), b.vector_shift_right(I32x4, n, 2))),
        0b01 => b.set_vd(V128, reversed(b, b.sha1_message2(reversed(b, b.v(b.rd())), reversed(b, n)))),
        0b10 => b.set_vd(V128, b.sha256_message1(b.v(b.rd()), n)),
        _ => None,
    }
}
