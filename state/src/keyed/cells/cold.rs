//! Which cells are on disk alone, so that a new key costs no read.

use std::hash::BuildHasher;

use hashbrown::HashTable;

use crate::Key;
use crate::keyed::arena::spread;

pub(super) struct ColdCells {
    pub count: u64,
    /// A short hash of each. It is `None` if some were never in memory, or once they are too many.
    hashes: Option<HashTable<u32>>,
    hasher: foldhash::fast::RandomState,
}

impl ColdCells {
    /// So many cells, of which nothing more is known.
    pub fn new(count: u64) -> Self {
        Self { count, hashes: (count == 0).then(HashTable::new), hasher: Default::default() }
    }

    fn hash(&self, key: &Key, slot: i64) -> u32 {
        self.hasher.hash_one((key, slot)) as u32
    }

    #[inline]
    pub fn may_have(&self, key: &Key, slot: i64) -> bool {
        let has = |hashes: &HashTable<u32>, hash| hashes.find(spread(hash), |it| *it == hash).is_some();
        self.count > 0 && self.hashes.as_ref().is_none_or(|hashes| has(hashes, self.hash(key, slot)))
    }

    pub fn add(&mut self, key: &Key, slot: i64) {
        let hash = self.hash(key, slot);
        self.count += 1;
        self.hashes.iter_mut().for_each(|hashes| _ = hashes.insert_unique(spread(hash), hash, |it| spread(*it)));
    }

    pub fn remove(&mut self, key: &Key, slot: i64) {
        let hash = self.hash(key, slot);
        self.count -= 1;
        let found = self.hashes.as_mut().and_then(|hashes| hashes.find_entry(spread(hash), |it| *it == hash).ok());
        found.into_iter().for_each(|entry| _ = entry.remove());
    }

    /// Forgets the hashes if they take more than `budget` bytes.
    pub fn shrink(&mut self, budget: usize) {
        if self.memory_bytes() > budget {
            self.hashes = None;
        }
    }

    /// The table is about half full. Its real size depends on the hasher's seed, which must not decide when a snapshot is taken.
    pub fn memory_bytes(&self) -> usize {
        self.hashes.as_ref().map_or(0, |hashes| hashes.len() * 2 * (size_of::<u32>() + 1))
    }
}
