//! A map from a key and a slot to a value, for maps far larger than the processor's cache.
//!
//! Values lie side by side, and the hash table holds only their numbers. So it is small, it grows without moving a
//! value, and values that were added together, as those of timers that fire together are, lie together.

use std::hash::{BuildHasher, Hasher};

use hashbrown::HashTable;
use slab::Slab;

use crate::Key;

/// About as many reads of memory as a processor can have under way.
pub const FETCHED_AT_ONCE: usize = 16;

/// A value with what it is found by.
pub(super) struct ArenaEntry<V> {
    pub key: Key,
    pub slot: i64,
    pub value: V,
}

#[derive(Clone, Copy)]
struct Indexed {
    hash: u32,
    number: u32,
}

pub(super) struct Arena<V> {
    values: Slab<ArenaEntry<V>>,
    index: HashTable<Indexed>,
    /// Seeded at random, so that no input can be made to collide. The order of the values doesn't depend on it.
    hasher: foldhash::fast::RandomState,
}

/// The table takes its buckets from a hash's low bits, and its tags from the high ones.
#[inline]
pub(super) fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl<V> Arena<V> {
    /// The memory of each value. The table is about half full.
    pub const BYTES_PER_VALUE: usize = size_of::<ArenaEntry<V>>() + 2 * (size_of::<Indexed>() + 1);

    pub fn new() -> Self {
        Self { values: Slab::new(), index: HashTable::new(), hasher: foldhash::fast::RandomState::default() }
    }

    #[inline]
    fn hash(&self, key: &Key, slot: i64) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key.as_str().as_bytes());
        hasher.write_i64(slot);
        hasher.finish() as u32
    }

    /// The number of a value, which holds until that is removed or [`Arena::retain`] is called.
    #[inline]
    pub fn find(&self, key: &Key, slot: i64) -> Option<usize> {
        let hash = self.hash(key, slot);
        let is_it = |located: &ArenaEntry<V>| located.slot == slot && located.key == *key;
        let found = self.index.find(spread(hash), |it| it.hash == hash && is_it(&self.values[it.number as usize]));
        found.map(|found| found.number as usize)
    }

    /// Brings some values into the processor's cache. Asked for together, they take little longer than one does.
    pub fn fetch<'a>(&self, wanted: impl Iterator<Item = (&'a Key, i64)>, touch: impl Fn(&V) -> u64) {
        let (mut hashes, mut numbers) = ([0; FETCHED_AT_ONCE], [0; FETCHED_AT_ONCE]);
        hashes.iter_mut().zip(wanted).for_each(|(hash, (key, slot))| *hash = self.hash(key, slot));
        for (number, hash) in numbers.iter_mut().zip(hashes) {
            *number = self.index.find(spread(hash), |it| it.hash == hash).map_or(0, |it| it.number as usize);
        }
        let values = numbers.into_iter().filter_map(|number| self.values.get(number));
        std::hint::black_box(
            values.fold(0, |all, it| all ^ it.slot as u64 ^ it.key.as_str().len() as u64 ^ touch(&it.value)),
        );
    }

    /// Adds a value that isn't there, and returns its number.
    pub fn insert(&mut self, key: Key, slot: i64, value: V) -> usize {
        let (hash, number) = (self.hash(&key, slot), self.values.insert(ArenaEntry { key, slot, value }));
        let indexed = Indexed { hash, number: number.try_into().expect("far fewer values fit in memory") };
        self.index.insert_unique(spread(hash), indexed, |it| spread(it.hash));
        number
    }

    #[inline]
    pub fn at(&mut self, number: usize) -> &mut V {
        &mut self.values[number].value
    }

    /// The value that `choice` happens to fall on, if any.
    pub fn any(&self, choice: usize) -> Option<&V> {
        self.values.get(choice.checked_rem(self.values.capacity())?).map(|located| &located.value)
    }

    pub fn remove(&mut self, number: usize) {
        let ArenaEntry { key, slot, .. } = self.values.remove(number);
        let found = self.index.find_entry(spread(self.hash(&key, slot)), |it| it.number as usize == number);
        found.into_iter().for_each(|entry| _ = entry.remove());
    }

    /// Removes the values that `keep` refuses. New values take their room, unless so few are left that it is given back.
    pub fn retain(&mut self, mut keep: impl FnMut(&ArenaEntry<V>) -> bool) {
        let before = self.values.len();
        self.values.retain(|_, located| keep(located));
        let kept = self.values.len();
        if self.values.capacity() > 4 * kept {
            let (values, index) = (Slab::with_capacity(2 * kept), HashTable::with_capacity(kept));
            let sparse = std::mem::replace(self, Self { values, index, ..Self::new() });
            sparse.values.into_iter().for_each(|(_, it)| _ = self.insert(it.key, it.slot, it.value));
        } else if kept < before / 8 * 7 {
            // Reading the values in their order is quicker than looking for each one of the table's.
            self.index.clear();
            for (number, ArenaEntry { key, slot, .. }) in &self.values {
                let indexed = Indexed { hash: self.hash(key, *slot), number: number as u32 };
                self.index.insert_unique(spread(indexed.hash), indexed, |it| spread(it.hash));
            }
        } else if kept < before {
            self.index.retain(|it| self.values.contains(it.number as usize));
        }
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &ArenaEntry<V>> {
        self.values.iter().map(|(_, located)| located)
    }

    /// Only the values may be changed.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&Key, i64, &mut V)> {
        self.values.iter_mut().map(|(_, ArenaEntry { key, slot, value })| (&*key, *slot, value))
    }
}
