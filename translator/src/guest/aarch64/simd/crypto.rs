//! The AES, SHA-1 and SHA-256 instructions.

use super::{Lifted, Lifter};
use crate::bytecode::Type::*;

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
        function @ 0b000..=0b010 => b.sha1_hash(d, n, m, function),
        0b011 => b.vector_xor(b.vector_xor(b.extract_bytes(d, n, 8), d), m),
        0b100 => b.sha256_hash(d, n, m, 0),
        0b101 => b.sha256_hash(n, d, m, 1),
        0b110 => b.sha256_schedule1(d, n, m),
        _ => return None,
    };
    b.set_vd(V128, result)
}

/// `sha1h`, `sha1su1` and `sha256su0`.
pub(crate) fn sha_two(b: &Lifter) -> Lifted {
    let n = b.v(b.rn());
    match b.field(13, 12) {
        0b00 => b.set_vd(I32, b.vector_or(b.vector_shift_left(I32x4, n, 30), b.vector_shift_right(I32x4, n, 2))),
        0b01 => b.set_vd(V128, b.sha1_schedule1(b.v(b.rd()), n)),
        0b10 => b.set_vd(V128, b.sha256_message1(b.v(b.rd()), n)),
        _ => None,
    }
}
