//! Checksums, carry-less products, and the rounds of AES, SHA-1 and SHA-256.

use aes::hazmat;

use super::Meaning;
use super::integer::set_bits;
use super::lanes::{build, lane, map};
use crate::bytecode::SHA1_CONSTANTS;
use crate::bytecode::Type::{I8x16, I32x4, I64x2};
use crate::bytecode::{Opcode, Polynomial};

pub(super) const fn meaning(opcode: Opcode) -> Option<Meaning> {
    use Opcode::*;
    Some(Meaning::Vector(match opcode {
        Crc32 => {
            return Some(Meaning::Int(|p, sum, data, _| {
                let reflected = match Polynomial::from_number(p.modifier) {
                    Polynomial::Ieee => 0xedb8_8320,
                    Polynomial::Castagnoli => 0x82f6_3b78,
                };
                let start = u64::from(sum as u32) ^ data & p.ty.mask();
                (0..p.ty.bits()).fold(start, |sum, _| sum >> 1 ^ ((sum & 1) * reflected))
            }));
        }
        CarrylessMul => |p, a, b, _| {
            let pick = u32::from(p.modifier);
            carryless(lane(I64x2, a, pick & 1), lane(I64x2, b, pick >> 4 & 1))
        },
        CarrylessMulLanes => |p, a, b, _| map(p.ty, a, b, |x, y| carryless(x, y) as u64),

        AesEncrypt => |_, state, key, _| encrypt(state) ^ key,
        AesEncryptLast => |_, state, key, _| encrypt_last(state) ^ key,
        AesDecrypt => |_, state, key, _| decrypt(state) ^ key,
        AesDecryptLast => |_, state, key, _| on_block(decrypt(state), hazmat::mix_columns) ^ key,
        AesMix => |_, state, _, _| on_block(state, hazmat::mix_columns),
        AesUnmix => |_, state, _, _| on_block(state, hazmat::inv_mix_columns),
        AesKeyAssist => |p, a, _, _| {
            let [low, high] = [1, 3].map(|n| substitute(lane(I32x4, a, n)));
            let turned = |word: u32| word.rotate_right(8) ^ u32::from(p.modifier);
            vector([low, turned(low), high, turned(high)])
        },

        Sha1Rounds => |p, state, input, _| {
            let constant = SHA1_CONSTANTS[usize::from(p.modifier & 3)];
            let input = reversed(words(input)).map(|word| word.wrapping_add(constant));
            vector(reversed(sha1_rounds(p.modifier, reversed(words(state)), input)))
        },
        Sha1Message2 => |_, a, b, _| {
            let [a, b] = [a, b].map(|x| vector(reversed(words(x))));
            vector(reversed(sha1_schedule(a, b)))
        },
        Sha256Rounds => |_, cdgh, abef, input| {
            let ([h, g, d, c], [f, e, b, a]) = (words(cdgh), words(abef));
            let [a, b, _, _, e, f, ..] = sha256_rounds([a, b, c, d, e, f, g, h], &words(input)[..2]);
            vector([f, e, b, a])
        },
        Sha256Message1 => |_, a, b, _| {
            let sigma = |x: u32| x.rotate_right(7) ^ x.rotate_right(18) ^ x >> 3;
            map(I32x4, a, a >> 32 | b << 96, |x, next| x + u64::from(sigma(next as u32)))
        },
        Sha256Message2 => |_, a, b, _| sha256_schedule(a, b),
        _ => return None,
    }))
}

fn carryless(a: u64, b: u64) -> u128 {
    set_bits(b).fold(0, |product, (_, place)| product ^ u128::from(a) << place)
}

fn on_block(state: u128, step: impl FnOnce(&mut aes::Block)) -> u128 {
    let mut block = aes::Block::from(state.to_le_bytes());
    step(&mut block);
    u128::from_le_bytes(block.into())
}

fn encrypt(state: u128) -> u128 {
    on_block(state, |block| hazmat::cipher_round(block, &aes::Block::default()))
}

fn decrypt(state: u128) -> u128 {
    on_block(state, |block| hazmat::equiv_inv_cipher_round(block, &aes::Block::default()))
}

fn encrypt_last(state: u128) -> u128 {
    on_block(encrypt(state), hazmat::inv_mix_columns)
}

/// SubWord. ShiftRows does nothing to a state whose columns are all the same.
fn substitute(word: u64) -> u32 {
    encrypt_last(build(I8x16, |n| word >> (n % 4 * 8))) as u32
}

fn words(vector: u128) -> [u32; 4] {
    std::array::from_fn(|n| lane(I32x4, vector, n as u32) as u32)
}

fn vector(words: [u32; 4]) -> u128 {
    build(I32x4, |n| words[n as usize].into())
}

/// The SHA-1 ops keep their first word in the highest lane.
fn reversed([a, b, c, d]: [u32; 4]) -> [u32; 4] {
    [d, c, b, a]
}

fn choose(x: u32, y: u32, z: u32) -> u32 {
    x & y | !x & z
}

fn majority(x: u32, y: u32, z: u32) -> u32 {
    x & y | (x | y) & z
}

fn sum<const N: usize>(terms: [u32; N]) -> u32 {
    terms.into_iter().fold(0, u32::wrapping_add)
}

fn sha1_rounds(stage: u8, [mut a, mut b, mut c, mut d]: [u32; 4], input: [u32; 4]) -> [u32; 4] {
    let mut e = 0;
    for word in input {
        let mixed = match stage {
            0 => choose(b, c, d),
            2 => majority(b, c, d),
            _ => b ^ c ^ d,
        };
        (a, b, c, d, e) = (sum([a.rotate_left(5), mixed, e, word]), a, b.rotate_left(30), c, d);
    }
    [a, b, c, d]
}

fn sha1_schedule(partial: u128, previous: u128) -> [u32; 4] {
    let mut next = words(partial ^ previous >> 32).map(|word| word.rotate_left(1));
    next[3] ^= next[0].rotate_left(1);
    next
}

fn sha256_rounds(state: [u32; 8], input: &[u32]) -> [u32; 8] {
    input.iter().fold(state, |[a, b, c, d, e, f, g, h], &word| {
        let shared = sum([h, e.rotate_right(6) ^ e.rotate_right(11) ^ e.rotate_right(25), choose(e, f, g), word]);
        let first = sum([shared, a.rotate_right(2) ^ a.rotate_right(13) ^ a.rotate_right(22), majority(a, b, c)]);
        [first, a, b, c, d.wrapping_add(shared), e, f, g]
    })
}

fn sha256_schedule(partial: u128, previous: u128) -> u128 {
    let next =
        |x: u32, earlier: u32| x.wrapping_add(earlier.rotate_right(17) ^ earlier.rotate_right(19) ^ earlier >> 10);
    let ([w, x, y, z], [_, _, second_last, last]) = (words(partial), words(previous));
    let (first, second) = (next(w, second_last), next(x, last));
    vector([first, second, next(y, first), next(z, second)])
}
