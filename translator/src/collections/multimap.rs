//! A multimap over dense keys whose usual value, a single element, is stored inline.

const END: u32 = u32::MAX;

#[derive(Clone, Copy, Debug)]
struct Node<V> {
    value: V,
    older: u32,
}

/// Maps small indexes to lists. The newest element of each list is inline, and older ones share one pool.
#[derive(Debug)]
pub(crate) struct MultiMap<V> {
    newest: Vec<Option<Node<V>>>,
    pool: Vec<Node<V>>,
}

impl<V> Default for MultiMap<V> {
    fn default() -> Self {
        Self { newest: Vec::new(), pool: Vec::new() }
    }
}

impl<V: Copy> MultiMap<V> {
    /// Adds `value` to the list of `key`.
    pub fn push(&mut self, key: usize, value: V) {
        if key >= self.newest.len() {
            self.newest.resize(key + 1, None);
        }
        let older = self.newest[key].map_or(END, |node| {
            self.pool.push(node);
            self.pool.len() as u32 - 1
        });
        self.newest[key] = Some(Node { value, older });
    }

    /// Removes and returns the newest element of `key`. Its place in the pool is reclaimed by [`Self::clear`].
    pub fn pop(&mut self, key: usize) -> Option<V> {
        let slot = self.newest.get_mut(key)?;
        let node = slot.take()?;
        *slot = self.pool.get(node.older as usize).copied();
        Some(node.value)
    }

    /// The elements of `key`, newest first.
    pub fn get(&self, key: usize) -> impl Iterator<Item = V> {
        let newest = self.newest.get(key).and_then(Option::as_ref);
        std::iter::successors(newest, |node| self.pool.get(node.older as usize)).map(|node| node.value)
    }

    /// Empties every list and keeps the memory.
    pub fn clear(&mut self) {
        self.newest.clear();
        self.pool.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::MultiMap;

    #[test]
    fn lists_are_separate_and_newest_first() {
        let mut map = MultiMap::default();
        for value in 0..6 {
            map.push(value % 2 * 7, value);
        }
        assert_eq!(map.pop(7), Some(5));
        assert_eq!(map.get(0).collect::<Vec<_>>(), [4, 2, 0]);
        assert_eq!(map.get(7).collect::<Vec<_>>(), [3, 1]);
        assert_eq!((map.pop(3), map.pop(99)), (None, None));
    }

    #[test]
    fn a_single_element_stays_out_of_the_pool() {
        let mut map = MultiMap::default();
        (0..100).for_each(|key| map.push(key, key));
        assert_eq!(map.pool.capacity(), 0);
    }
}
