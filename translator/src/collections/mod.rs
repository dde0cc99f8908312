//! Containers for the translator's own tables. None allocates in the usual case, and none iterates in hash order.

mod multimap;
mod small_map;

pub(crate) use multimap::MultiMap;
pub(crate) use small_map::SmallMap;

/// Declares a 32-bit index into one of the translator's tables.
macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) struct $name(pub u32);

        impl $name {
            /// The position in the table.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    };
}
pub(crate) use id;

/// The odd constant of Fibonacci hashing.
pub(crate) const HASH_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// Spreads a key's bits. Keys here are addresses and ids, so this needs no defence against chosen input.
pub(crate) fn hash(key: u64) -> u64 {
    key.wrapping_mul(HASH_MULTIPLIER).rotate_left(32)
}
