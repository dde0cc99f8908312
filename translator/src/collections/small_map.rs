//! A map that stays inline and searches linearly while it is small, then spills to open addressing.

use hashbrown::HashTable;
use smallvec::SmallVec;

use super::hash;

/// A map from integer-like keys that holds `INLINE` entries without allocating.
#[derive(Clone, Debug)]
pub(crate) struct SmallMap<K, V, const INLINE: usize> {
    entries: SmallVec<[(K, V); INLINE]>,
    /// Positions in `entries`. Empty until they outnumber `INLINE`.
    positions: HashTable<u32>,
}

impl<K, V, const INLINE: usize> Default for SmallMap<K, V, INLINE> {
    fn default() -> Self {
        Self { entries: SmallVec::new(), positions: HashTable::new() }
    }
}

impl<K: Copy + Eq + Into<u64>, V, const INLINE: usize> SmallMap<K, V, INLINE> {
    fn position(&self, key: K) -> Option<usize> {
        if self.positions.is_empty() {
            return self.entries.iter().position(|entry| entry.0 == key);
        }
        self.positions.find(hash(key.into()), |&at| self.entries[at as usize].0 == key).map(|&at| at as usize)
    }

    /// The value of `key`.
    pub fn get(&self, key: K) -> Option<&V> {
        self.position(key).map(|at| &self.entries[at].1)
    }

    /// The value of `key`, which `make` supplies if there is none.
    pub fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V {
        let at = self.position(key).unwrap_or_else(|| {
            self.entries.push((key, make()));
            if self.entries.len() > INLINE {
                let hash_of = |&at: &u32| hash(self.entries[at as usize].0.into());
                for at in self.positions.len() as u32..self.entries.len() as u32 {
                    self.positions.insert_unique(hash_of(&at), at, hash_of);
                }
            }
            self.entries.len() - 1
        });
        &mut self.entries[at].1
    }

    /// Empties the map and keeps its memory.
    pub fn clear(&mut self) {
        self.entries.clear();
        self.positions.clear();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::SmallMap;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn matches_a_list_of_first_insertions(keys in prop::collection::vec(0..40_u32, 0..60)) {
            let mut map = SmallMap::<u32, usize, 4>::default();
            let mut model: Vec<(u32, usize)> = Vec::new();
            for (turn, &key) in keys.iter().enumerate() {
                map.get_or_insert_with(key, || turn);
                if model.iter().all(|entry| entry.0 != key) {
                    model.push((key, turn));
                }
            }
            prop_assert_eq!(&map.entries[..], &model[..]);
            for key in 0..40 {
                prop_assert_eq!(map.get(key), model.iter().find(|entry| entry.0 == key).map(|entry| &entry.1));
            }
        }
    }
}
