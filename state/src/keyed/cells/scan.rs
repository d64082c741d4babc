//! Range scans over a key's slots.
//!
//! A scan brings the rows that it passes into memory, and notes that range as loaded. It then reads only an ordered
//! index of what is in memory. So a row is read once, and a removed one is stepped over once, however often it is scanned.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use rangemap::RangeInclusiveSet;

use super::{Cells, OWN_SLOT, cell_row_key, slot_beside};
use crate::Key;
use crate::codec::Data;
use crate::keyed::StateError;

/// A scan leaves out the key's own slot.
const FIRST_SLOT: i64 = OWN_SLOT + 1;
/// How many rows a scan reads at once: enough to make the read's own cost small, and few if it wants only one.
const ROWS_PER_READ: RangeInclusive<usize> = 8..=512;
/// A slot's share of the tree that holds it, which is two thirds full on average.
const BYTES_PER_SLOT: usize = size_of::<(Key, i64)>() * 3 / 2;
/// A key's loaded ranges take at least one node of a tree.
const BYTES_PER_KEY: usize = 384;

/// The order of a scan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The lowest slot first.
    Forwards,
    /// The highest slot first.
    Backwards,
}

/// The slots that are in memory, in order.
pub(super) struct SlotIndex {
    /// Those that have a value.
    filled: BTreeSet<(Key, i64)>,
    /// The ranges in which none of a key's slots is on disk alone.
    loaded: BTreeMap<Key, RangeInclusiveSet<i64>>,
}

impl SlotIndex {
    #[inline(never)]
    pub fn insert(&mut self, key: &Key, slot: i64) {
        self.filled.insert((key.clone(), slot));
    }

    #[inline(never)]
    pub fn remove(&mut self, key: &Key, slot: i64) {
        self.filled.remove(&(key.clone(), slot));
    }

    /// Call it before any value leaves memory.
    pub fn forget_ranges(&mut self) {
        self.loaded.clear();
    }

    pub fn memory_bytes(&self) -> usize {
        self.filled.len() * BYTES_PER_SLOT + self.loaded.len() * BYTES_PER_KEY
    }
}

impl<S: Data> Cells<S> {
    /// The first `limit` slots of `key` in `range` that have a value, apart from [`OWN_SLOT`].
    pub fn scan(
        &mut self,
        key: &Key,
        range: RangeInclusive<i64>,
        direction: Direction,
        limit: usize,
    ) -> Result<Vec<i64>, StateError> {
        let (mut low, mut high) = (FIRST_SLOT.max(*range.start()), *range.end());
        let mut found = Vec::new();
        while low <= high && found.len() < limit {
            let wanted = limit - found.len();
            let next = if direction == Direction::Forwards { low } else { high };
            let (start, end) = self.load_around(key, next, direction, wanted)?.into_inner();
            let filled = self.index().filled.range((key.clone(), start.max(low))..=(key.clone(), end.min(high)));
            let slots = filled.map(|(_, slot)| *slot);
            match direction {
                Direction::Forwards => found.extend(slots.take(wanted)),
                Direction::Backwards => found.extend(slots.rev().take(wanted)),
            }
            match direction {
                Direction::Forwards if end < high => low = end + 1,
                Direction::Backwards if start > low => high = start - 1,
                _ => break,
            }
        }
        Ok(found)
    }

    fn index(&mut self) -> &mut SlotIndex {
        self.index.get_or_insert_with(|| {
            let filled = self.table.iter().filter(|cell| cell.value.value.is_some());
            SlotIndex { filled: filled.map(|cell| (cell.key.clone(), cell.slot)).collect(), loaded: BTreeMap::new() }
        })
    }

    /// A range that holds `slot` and is wholly in memory. If it must be read, it has about `wanted` rows in `direction`.
    fn load_around(
        &mut self,
        key: &Key,
        slot: i64,
        direction: Direction,
        wanted: usize,
    ) -> Result<RangeInclusive<i64>, StateError> {
        if self.cold.count == 0 {
            return Ok(FIRST_SLOT..=i64::MAX);
        }
        if let Some(loaded) = self.index().loaded.get(key).and_then(|loaded| loaded.get(&slot)) {
            return Ok(loaded.clone());
        }
        // One row the other way shows how far the gap behind it goes, where the next scan is likely to start.
        let ahead = wanted.clamp(*ROWS_PER_READ.start(), *ROWS_PER_READ.end());
        let mut load = |way| self.load_from(key, slot, way, if way == direction { ahead } else { 1 });
        let loaded = load(Direction::Backwards)?..=load(Direction::Forwards)?;
        self.index().loaded.entry(key.clone()).or_default().insert(loaded.clone());
        Ok(loaded)
    }

    /// Loads up to `limit` rows from `slot` on, and returns the slot up to which none is left on disk alone.
    fn load_from(&mut self, key: &Key, slot: i64, direction: Direction, limit: usize) -> Result<i64, StateError> {
        let from = cell_row_key(self.section, key, slot);
        let (rows, last_slot) = match direction {
            Direction::Forwards => (self.rows.scan(&from, limit)?, i64::MAX),
            Direction::Backwards => (self.rows.scan_back(&from, limit)?, FIRST_SLOT),
        };
        let mut reached = last_slot;
        for (row, value) in rows {
            let Some(slot) = slot_beside(&from, &row).filter(|slot| *slot != OWN_SLOT) else { return Ok(last_slot) };
            // What is in memory is newer than its row, even if it was removed.
            if self.table.find(key, slot).is_none() {
                let number = self.take_in(key, slot, value)?;
                self.table.at(number).last_use = self.uses.era;
            }
            reached = slot;
        }
        Ok(reached)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::*;
    use crate::keyed::{Changes, MemoryRows, Rows, StoredCells, StoredRow};
    use crate::store::{MemoryDisk, Store, Write};
    use crate::version::Versions;
    use crate::{AsKey, GroupId, StoreId};

    #[test]
    fn scans_agree_with_a_sorted_map_through_snapshots_shrinking_and_restores() {
        let disk = Arc::new(MemoryDisk::default());
        Store::format(disk.clone(), StoreId(1), Versions::RELEASE).unwrap();
        let store = Arc::new(Store::open(disk, Versions::RELEASE).unwrap());
        for seed in 0..20 {
            let (mut random, group) =
                (fastrand::Rng::with_seed(seed), GroupId { index: seed as u32, ..GroupId::default() });
            let mut cells = Cells::<Vec<u8>>::new(store.rows(group), StoredCells::default());
            let (mut model, mut under_way) = (BTreeMap::new(), None);
            for _ in 0..1000 {
                let key = ["", "a", "ab"][random.usize(..3)].as_key();
                let [slot, other] = [(); 2].map(|()| match random.usize(..20) {
                    edge @ ..3 => [OWN_SLOT, FIRST_SLOT, i64::MAX][edge],
                    _ => random.i64(-20..20),
                });
                match random.u8(..40) {
                    ..16 => {
                        let value = vec![random.u8(..); [1, 600][random.usize(..2)]];
                        cells.get_or_insert(&key, slot, Vec::new).unwrap().clone_from(&value);
                        model.insert((key, slot), value);
                    }
                    16..24 => assert_eq!(cells.take(&key, slot).unwrap(), model.remove(&(key, slot))),
                    24..38 => {
                        let direction = [Direction::Forwards, Direction::Backwards][random.usize(..2)];
                        let limit = [0, 1, 3, usize::MAX][random.usize(..4)];
                        let of_key = model.keys().filter(|(own, _)| *own == key).map(|(_, slot)| *slot);
                        let mut expected: Vec<_> =
                            of_key.filter(|it| (slot.max(FIRST_SLOT)..=other).contains(it)).collect();
                        if direction == Direction::Backwards {
                            expected.reverse();
                        }
                        expected.truncate(limit);
                        assert_eq!(cells.scan(&key, slot..=other, direction, limit).unwrap(), expected, "seed {seed}");
                        for slot in expected {
                            assert_eq!(cells.get(&key, slot).unwrap(), model.get(&(key.clone(), slot)));
                        }
                    }
                    _ => match under_way.take() {
                        None => {
                            let mut changes = Changes::default();
                            let stored = cells.save(&mut changes).unwrap();
                            under_way = Some((changes, stored, model.clone()));
                        }
                        Some((changes, stored, then)) => {
                            store.commit(&[Write::Rows(group, changes)]).unwrap();
                            cells.shrink(random.usize(..60_000));
                            if random.u8(..4) == 0 {
                                (cells, model) = (Cells::new(store.rows(group), stored), then);
                            }
                        }
                    },
                }
            }
        }
    }

    /// Counts the rows that scans read.
    #[derive(Default)]
    struct Counted {
        rows: MemoryRows,
        read: AtomicUsize,
    }

    impl Rows for Counted {
        fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StateError> {
            self.rows.get(key)
        }

        fn scan(&self, from: &[u8], limit: usize) -> Result<Vec<StoredRow>, StateError> {
            self.rows.scan(from, limit).inspect(|rows| _ = self.read.fetch_add(rows.len(), Relaxed))
        }

        fn scan_back(&self, from: &[u8], limit: usize) -> Result<Vec<StoredRow>, StateError> {
            self.rows.scan_back(from, limit).inspect(|rows| _ = self.read.fetch_add(rows.len(), Relaxed))
        }
    }

    #[test]
    fn emptying_a_long_history_from_its_start_reads_each_row_about_once() {
        const SLOTS: i64 = 2000;
        let (rows, key, mut changes) = (Arc::new(Counted::default()), Key::default(), Changes::default());
        let mut cells = Cells::new(rows.clone(), StoredCells::default());
        (0..SLOTS).for_each(|slot| _ = cells.get_or_insert(&key, slot, || slot).unwrap());
        let mut cells = Cells::<i64>::new(rows.clone(), cells.save(&mut changes).unwrap());
        rows.rows.apply(&changes);
        for slot in 0..SLOTS {
            assert_eq!(cells.scan(&key, i64::MIN..=i64::MAX, Direction::Forwards, 1).unwrap(), [slot]);
            cells.take(&key, slot).unwrap();
        }
        assert!(rows.read.load(Relaxed) < 2 * SLOTS as usize);
    }
}
