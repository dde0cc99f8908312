//! The classes of encodings, as the manual's index draws them, and the search for a word's class.

use super::lifter::{Lifted, Lifter};
use super::simd::{across, copy, crypto, different, element, miscellaneous, permute, same, shift};
use super::{atomic, branch, data_immediate, data_register, float, load_store, structures, system};

/// One class of encodings. No word is in two classes, and a word in none is undefined.
pub struct Encoding {
    /// The path of its lifter.
    pub name: &'static str,
    /// Its 32 bits, the highest first. `0` and `1` are fixed; `o` selects an operation or a size; `d`, `n`, `m` and
    /// `a` number registers; `i` is any other operand. Spaces mean nothing.
    pub pattern: &'static str,
    mask: u32,
    bits: u32,
    lift: fn(&Lifter) -> Lifted,
}

impl Encoding {
    const fn new(name: &'static str, pattern: &'static str, lift: fn(&Lifter) -> Lifted) -> Self {
        let bits = Self::find(pattern, b'1');
        Self { name, pattern, mask: Self::find(pattern, b'0') | bits, bits, lift }
    }

    /// The bits where the pattern has `letter`.
    pub const fn bits_of(&self, letter: u8) -> u32 {
        Self::find(self.pattern, letter)
    }

    /// Whether `word` is in this class.
    pub const fn contains(&self, word: u32) -> bool {
        word & self.mask == self.bits
    }

    const fn find(pattern: &str, letter: u8) -> u32 {
        let (mut letters, mut found, mut count) = (pattern.as_bytes(), 0, 0);
        while let [first, rest @ ..] = letters {
            if *first != b' ' {
                (found, count) = (found << 1 | (*first == letter) as u32, count + 1);
            }
            letters = rest;
        }
        assert!(count == 32);
        found
    }
}

macro_rules! encodings {
    ($($pattern:literal $family:ident::$class:ident,)*) => {
        &[$(Encoding::new(concat!(stringify!($family), "::", stringify!($class)), $pattern, $family::$class)),*]
    };
}

/// Every class of encodings that has an instruction in user mode.
pub static ENCODINGS: &[Encoding] = encodings! {
    "o ii 10000 iiiiiiiiiiiiiiiiiii ddddd"              data_immediate::pc_relative,
    "o o o 100010 o iiiiiiiiiiii nnnnn ddddd"           data_immediate::add_subtract,
    "o oo 100100 o iiiiii iiiiii nnnnn ddddd"           data_immediate::logical,
    "o oo 100101 oo iiiiiiiiiiiiiiii ddddd"             data_immediate::move_wide,
    "o oo 100110 o iiiiii iiiiii nnnnn ddddd"           data_immediate::bitfield,
    "o 00 100111 o 0 mmmmm iiiiii nnnnn ddddd"          data_immediate::extract,

    "o 00101 iiiiiiiiiiiiiiiiiiiiiiiiii"                branch::immediate,
    "0101010 0 iiiiiiiiiiiiiiiiiii 0 oooo"              branch::conditional,
    "o 011010 o iiiiiiiiiiiiiiiiiii ddddd"              branch::compare,
    "o 011011 o iiiii iiiiiiiiiiiiii ddddd"             branch::test,
    "1101011 00oo 11111 000000 nnnnn 00000"             branch::register,
    "11010100 000 iiiiiiiiiiiiiiii 000 01"              system::supervisor_call,
    "11010100 001 iiiiiiiiiiiiiiii 000 00"              system::breakpoint,
    "1101010100 0 00 011 0010 iiii iii 11111"           system::hint,
    "1101010100 0 00 011 0011 iiii ooo 11111"           system::barrier,
    "1101010100 0 01 011 0111 oooo 001 ddddd"           system::cache,
    "1101010100 1 11 000 0000 0ooo ooo ddddd"           system::read_id_register,
    "1101010100 o 11 011 oooo 0ooo ooo ddddd"           system::move_register,

    "oo 111 o 01 oo iiiiiiiiiiii nnnnn ddddd"           load_store::unsigned_offset,
    "oo 111 o 00 oo 0 iiiiiiiii oo nnnnn ddddd"         load_store::signed_offset,
    "oo 111 o 00 oo 1 mmmmm o1o o 10 nnnnn ddddd"       load_store::register_offset,
    "oo 101 o 0 oo o iiiiiii aaaaa nnnnn ddddd"         load_store::pair,
    "oo 011 o 00 iiiiiiiiiiiiiiiiiii ddddd"             load_store::literal,
    "oo 001000 0 o 0 mmmmm o aaaaa nnnnn ddddd"         atomic::exclusive,
    "1o 001000 0 o 1 mmmmm o aaaaa nnnnn ddddd"         atomic::exclusive,
    "oo 001000 1 o 0 mmmmm o aaaaa nnnnn ddddd"         atomic::ordered,
    "oo 111 0 00 1 0 1 11111 1 100 00 nnnnn ddddd"      atomic::load_acquire,
    "oo 001000 1 o 1 mmmmm o 11111 nnnnn ddddd"         atomic::compare_swap,
    "0o 001000 0 o 1 mmmm0 o 11111 nnnnn dddd0"         atomic::compare_swap_pair,
    "oo 111 0 00 o o 1 mmmmm 0 ooo 00 nnnnn ddddd"      atomic::update,
    "oo 111 0 00 o o 1 mmmmm 1 000 00 nnnnn ddddd"      atomic::update,
    "0 o 001100 0 o 0 00000 oooo oo nnnnn ddddd"        structures::multiple,
    "0 o 001100 1 o 0 mmmmm oooo oo nnnnn ddddd"        structures::multiple,
    "0 o 001101 0 o o 00000 ooo o oo nnnnn ddddd"       structures::single,
    "0 o 001101 1 o o mmmmm ooo o oo nnnnn ddddd"       structures::single,

    "o oo 01010 oo o mmmmm iiiiii nnnnn ddddd"          data_register::logical,
    "o o o 01011 oo 0 mmmmm iiiiii nnnnn ddddd"         data_register::add_subtract_shifted,
    "o o o 01011 00 1 mmmmm ooo iii nnnnn ddddd"        data_register::add_subtract_extended,
    "o o o 11010000 mmmmm 000000 nnnnn ddddd"           data_register::add_subtract_carry,
    "o o 1 11010010 mmmmm oooo o 0 nnnnn 0 iiii"        data_register::conditional_compare,
    "o o 0 11010100 mmmmm oooo 0o nnnnn ddddd"          data_register::conditional_select,
    "o 1 0 11010110 00000 000ooo nnnnn ddddd"           data_register::one_source,
    "o 0 0 11010110 mmmmm 0ooooo nnnnn ddddd"           data_register::two_sources,
    "o 00 11011 ooo mmmmm o aaaaa nnnnn ddddd"          data_register::three_sources,

    "o 0 0 11110 oo 0 oo 0oo iiiiii nnnnn ddddd"        float::convert_fixed,
    "o 0 0 11110 oo 1 oo ooo 000000 nnnnn ddddd"        float::convert_integer,
    "0 0 0 11110 oo 1 00oooo 10000 nnnnn ddddd"         float::one_source,
    "0 0 0 11110 oo 1 mmmmm 00 1000 nnnnn oo000"        float::compare,
    "0 0 0 11110 oo 1 iiiiiiii 100 00000 ddddd"         float::immediate,
    "0 0 0 11110 oo 1 mmmmm iiii 01 nnnnn o iiii"       float::conditional_compare,
    "0 0 0 11110 oo 1 mmmmm oooo 10 nnnnn ddddd"        float::two_sources,
    "0 0 0 11110 oo 1 mmmmm iiii 11 nnnnn ddddd"        float::conditional_select,
    "0 0 0 11111 oo o mmmmm o aaaaa nnnnn ddddd"        float::three_sources,

    "0 o o 01110 oo 1 mmmmm ooooo 1 nnnnn ddddd"        same::three,
    "0 1 o 11110 oo 1 mmmmm ooooo 1 nnnnn ddddd"        same::three,
    "0 o o 01110 o1 0 mmmmm 00ooo 1 nnnnn ddddd"        same::three_half,
    "0 1 o 11110 o1 0 mmmmm 00ooo 1 nnnnn ddddd"        same::three_half,
    "0 o o 01110 oo 0 mmmmm 100oo 1 nnnnn ddddd"        same::three_extra,
    "0 1 o 11110 oo 0 mmmmm 100oo 1 nnnnn ddddd"        same::three_extra,
    "0 o o 01110 oo 1 mmmmm oooo 00 nnnnn ddddd"        different::three,
    "0 1 o 11110 oo 1 mmmmm oooo 00 nnnnn ddddd"        different::three,
    "0 o o 01110 oo 10000 ooooo 10 nnnnn ddddd"         miscellaneous::two,
    "0 1 o 11110 oo 10000 ooooo 10 nnnnn ddddd"         miscellaneous::two,
    "0 o o 01110 o1 11100 ooooo 10 nnnnn ddddd"         miscellaneous::two_half,
    "0 1 o 11110 o1 11100 ooooo 10 nnnnn ddddd"         miscellaneous::two_half,
    "0 o o 01110 oo 11000 ooooo 10 nnnnn ddddd"         across::lanes,
    "0 1 o 11110 oo 11000 ooooo 10 nnnnn ddddd"         across::pair,
    "0 o o 01111 oo i i mmmm oooo i 0 nnnnn ddddd"      element::indexed,
    "0 1 o 11111 oo i i mmmm oooo i 0 nnnnn ddddd"      element::indexed,
    "0 o o 011110 1iii iii ooooo 1 nnnnn ddddd"         shift::immediate,
    "0 o o 011110 01ii iii ooooo 1 nnnnn ddddd"         shift::immediate,
    "0 o o 011110 001i iii ooooo 1 nnnnn ddddd"         shift::immediate,
    "0 o o 011110 0001 iii ooooo 1 nnnnn ddddd"         shift::immediate,
    "0 1 o 111110 oooo iii ooooo 1 nnnnn ddddd"         shift::immediate,
    "0 o o 011110 0000 iii oooo o 1 iiiii ddddd"        copy::immediate,
    "0 o o 01110000 ooooo 0 oooo 1 nnnnn ddddd"         copy::vector,
    "0 1 0 11110000 ooooo 0 0000 1 nnnnn ddddd"         copy::scalar,
    "0 o 0 01110 00 0 mmmmm 0 oo o 00 nnnnn ddddd"      permute::table,
    "0 o 0 01110 oo 0 mmmmm 0 ooo 10 nnnnn ddddd"       permute::interleave,
    "0 o 1 01110 00 0 mmmmm 0 iiii 0 nnnnn ddddd"       permute::extract,
    "0 1 0 01110 00 10100 001oo 10 nnnnn ddddd"         crypto::aes,
    "0 1 0 11110 00 0 mmmmm 0 ooo 00 nnnnn ddddd"       crypto::sha_three,
    "0 1 0 11110 00 10100 000oo 10 nnnnn ddddd"         crypto::sha_two,
};

/// Bits 29 to 21 tell most classes apart.
const KEY_SHIFT: u32 = 21;
const KEYS: usize = 1 << 9;

/// For each key, the set of classes that allow it.
static CANDIDATES: [u128; KEYS] = {
    let (mut candidates, mut index) = ([0; KEYS], 0);
    while index < KEYS * ENCODINGS.len() {
        let (key, class) = (index % KEYS, index / KEYS);
        let differing = (ENCODINGS[class].bits ^ (key as u32) << KEY_SHIFT) & ENCODINGS[class].mask;
        if ((differing >> KEY_SHIFT) as usize).is_multiple_of(KEYS) {
            candidates[key] |= 1 << class;
        }
        index += 1;
    }
    candidates
};

/// Lifts the lifter's word.
pub(super) fn lift(b: &Lifter) -> Lifted {
    let mut candidates = CANDIDATES[(b.word >> KEY_SHIFT) as usize % KEYS];
    loop {
        let encoding = ENCODINGS.get(candidates.trailing_zeros() as usize)?;
        if encoding.contains(b.word) {
            return (encoding.lift)(b);
        }
        candidates &= candidates - 1;
    }
}

#[cfg(test)]
mod tests {
    use super::ENCODINGS;

    #[test]
    fn no_word_is_in_two_classes() {
        for (index, a) in ENCODINGS.iter().enumerate() {
            for b in &ENCODINGS[..index] {
                assert_ne!((a.bits ^ b.bits) & a.mask & b.mask, 0, "{} overlaps {}", a.pattern, b.pattern);
            }
        }
    }
}
