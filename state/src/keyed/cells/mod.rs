mod cold;
mod growth;
mod scan;
mod uses;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use scan::Direction;

use self::cold::ColdCells;
use self::growth::Growth;
use self::scan::SlotIndex;
use self::uses::Uses;
use super::arena::{Arena, ArenaEntry};
use super::bulk::Bulk;
use super::rows::{Changes, RowPrefix, Rows, StateError, push_key, sortable, take_key};
use crate::Key;
use crate::codec::{self, Data};

/// The slot of a key's own state, as against that of one of its windows or pages.
pub const OWN_SLOT: i64 = i64::MIN;

/// A value's memory is taken to be this many times its encoding, which has no padding and no spare capacity.
const MEMORY_PER_ENCODED_BYTE: usize = 3;
/// A stage has many groups, which share the cache.
const CELLS_IN_CACHE: usize = 4096;
/// Most keys have fewer slots than this.
const ROWS_PER_READ: usize = 16;
const ROWS_PER_LISTING: usize = 8192;

struct Cell<S> {
    /// `None` stands for a row that is removed, until a snapshot has removed it on disk too.
    value: Option<S>,
    /// See [`Uses::era`].
    last_use: u16,
    encoded_bytes: u32,
    is_dirty: bool,
    has_row: bool,
}

impl<S> Cell<S> {
    /// A cell as it is on disk.
    #[inline]
    fn holding(value: Option<S>, encoded_bytes: usize) -> Self {
        let (has_row, encoded_bytes) = (value.is_some(), encoded_bytes as u32);
        Self { value, last_use: 0, encoded_bytes, is_dirty: false, has_row }
    }
}

/// What a snapshot's header must keep of [`Cells`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct StoredCells {
    rows: u64,
    last_bulk_number: u64,
}

impl StoredCells {
    /// That of so many rows of an [`Image`](super::Image).
    pub fn of_rows(rows: u64) -> Self {
        Self { rows, last_bulk_number: 0 }
    }
}

/// Keyed state: a value for each key and slot, loaded on demand.
pub struct Cells<S> {
    section: RowPrefix,
    bulk: Bulk,
    table: Arena<Cell<S>>,
    /// The first scan makes it, so state that is never scanned pays nothing for it.
    index: Option<SlotIndex>,
    rows: Arc<dyn Rows>,
    cold: ColdCells,
    growth: Growth,
    dirty: usize,
    /// Whether a snapshot has removed rows since it last shrank, whose cells are still in memory.
    has_removed: bool,
    encoded_bytes: usize,
    uses: Uses,
}

impl<S: Data> Cells<S> {
    /// The state in a snapshot, for which [`Cells::save`] gave `stored`.
    pub fn new(rows: Arc<dyn Rows>, stored: StoredCells) -> Self {
        Self::in_section(RowPrefix::Cells, rows, stored)
    }

    /// As [`Cells::new`], for rows of another section.
    pub fn in_section(section: RowPrefix, rows: Arc<dyn Rows>, stored: StoredCells) -> Self {
        let bulk = Bulk::new(section, stored.last_bulk_number);
        Self {
            section,
            bulk,
            table: Arena::new(),
            index: None,
            rows,
            cold: ColdCells::new(stored.rows),
            growth: Growth::default(),
            dirty: 0,
            has_removed: false,
            encoded_bytes: 0,
            uses: Uses::default(),
        }
    }

    /// The value, to be changed. If there is none, it is first made by `create`.
    #[inline]
    pub fn get_or_insert(&mut self, key: &Key, slot: i64, create: impl FnOnce() -> S) -> Result<&mut S, StateError> {
        let number = match self.find(key, slot)? {
            Some(number) => number,
            None => self.table.insert(key.clone(), slot, Cell::holding(None, 0)),
        };
        let cell = self.table.at(number);
        cell.last_use = self.uses.era;
        self.dirty += usize::from(!std::mem::replace(&mut cell.is_dirty, true));
        Ok(cell.value.get_or_insert_with(|| {
            self.index.iter_mut().for_each(|index| index.insert(key, slot));
            create()
        }))
    }

    /// The value, if there is one.
    #[inline]
    pub fn get(&mut self, key: &Key, slot: i64) -> Result<Option<&S>, StateError> {
        let Some(number) = self.find(key, slot)? else { return Ok(None) };
        let cell = self.table.at(number);
        cell.last_use = self.uses.era;
        Ok(cell.value.as_ref())
    }

    /// Removes the value, and returns it.
    pub fn take(&mut self, key: &Key, slot: i64) -> Result<Option<S>, StateError> {
        let Some(number) = self.find(key, slot)? else { return Ok(None) };
        let cell = self.table.at(number);
        let value = cell.value.take();
        self.index.iter_mut().for_each(|index| index.remove(key, slot));
        if cell.has_row || cell.encoded_bytes > 0 {
            self.dirty += usize::from(!std::mem::replace(&mut cell.is_dirty, true));
        } else {
            self.dirty -= usize::from(cell.is_dirty);
            self.table.remove(number);
        }
        Ok(value)
    }

    /// Whether it is too large for the processor's cache, so that [`Cells::fetch`] is worth its cost.
    pub fn is_large(&self) -> bool {
        self.table.len() > CELLS_IN_CACHE
    }

    /// Says which [few](super::FETCHED_AT_ONCE) cells are wanted next. It changes only how long finding them takes.
    pub fn fetch<'a>(&self, wanted: impl Iterator<Item = (&'a Key, i64)>) {
        self.table.fetch(wanted, |cell| u64::from(cell.last_use) ^ u64::from(cell.value.is_some()));
    }

    /// The number of a cell that is in memory, or that has just been brought from disk.
    #[inline]
    fn find(&mut self, key: &Key, slot: i64) -> Result<Option<usize>, StateError> {
        self.uses.count(self.table.len());
        match self.table.find(key, slot) {
            None if self.cold.may_have(key, slot) => self.load(key, slot),
            found => Ok(found),
        }
    }

    #[inline(never)]
    fn load(&mut self, key: &Key, slot: i64) -> Result<Option<usize>, StateError> {
        let Some(row) = self.rows.get(&cell_row_key(self.section, key, slot))? else { return Ok(None) };
        self.take_in(key, slot, row).map(Some)
    }

    /// Brings the row of a cell that is on disk alone into memory, and returns the cell's number.
    fn take_in(&mut self, key: &Key, slot: i64, row: Vec<u8>) -> Result<usize, StateError> {
        let row = if slot == OWN_SLOT { row } else { self.bulk.load((key, slot), &row, &*self.rows)? };
        let cell = Cell::holding(Some(codec::decode(&row)?), row.len() + 1);
        self.cold.remove(key, slot);
        self.encoded_bytes += row.len() + 1;
        self.index.iter_mut().for_each(|index| index.insert(key, slot));
        Ok(self.table.insert(key.clone(), slot, cell))
    }

    /// The encoded values in [`OWN_SLOT`] of the first `limit` keys that are `from` or above.
    pub fn page(&self, from: &Key, limit: usize) -> Result<Vec<(Key, Vec<u8>)>, StateError> {
        let mut page = BTreeMap::new();
        let (mut next, mut at_once) = (cell_row_key(self.section, from, OWN_SLOT), limit);
        while self.cold.count > 0 && page.len() < limit {
            let rows = self.rows.scan(&next, at_once)?;
            let Some((last, _)) = rows.last().filter(|_| rows[0].0[0] == self.section as u8) else { break };
            // A key's own slot sorts first, and it may have thousands of others, which are stepped over.
            let (last_key, last_slot) = last.split_at(last.len().saturating_sub(size_of::<i64>()));
            at_once = if last_slot == sortable(OWN_SLOT) { at_once } else { 1 };
            next = [last_key, &sortable(i64::MAX), &[0]].concat();
            for (row, value) in rows.into_iter().filter(|(row, _)| row[0] == self.section as u8) {
                let Some((key, _)) = take_key(&row[1..]).filter(|(_, slot)| *slot == sortable(OWN_SLOT)) else {
                    continue;
                };
                if self.table.find(&key, OWN_SLOT).is_none() {
                    page.insert(key, value);
                }
            }
        }
        let is_wanted = |it: &&ArenaEntry<Cell<S>>| it.slot == OWN_SLOT && it.key >= *from && it.value.value.is_some();
        let mut warm: Vec<_> = self.table.iter().filter(is_wanted).collect();
        if warm.len() > limit {
            warm.select_nth_unstable_by_key(limit, |cell| &cell.key);
            warm.truncate(limit);
        }
        for (key, value) in warm.iter().filter_map(|cell| Some((&cell.key, cell.value.value.as_ref()?))) {
            let mut bytes = Vec::new();
            codec::append(value, &mut bytes)?;
            page.insert(key.clone(), bytes);
        }
        Ok(page.into_iter().take(limit).collect())
    }

    /// Some of the keys that have a value in any slot, from `from` on, and none only at the end.
    pub fn keys(&self, from: &Key) -> Result<BTreeSet<Key>, StateError> {
        let mut next = cell_row_key(self.section, from, OWN_SLOT);
        loop {
            let rows = if self.cold.count == 0 { Vec::new() } else { self.rows.scan(&next, ROWS_PER_LISTING)? };
            let cells = rows.iter().filter(|(row, _)| row[0] == self.section as u8);
            let cells: Vec<_> =
                cells.filter_map(|(row, _)| Some((take_key(&row[1..])?.0, slot_beside(row, row)?))).collect();
            let last = cells.last().map(|(key, _)| key.clone());
            let cold = cells.into_iter().filter(|(key, slot)| self.table.find(key, *slot).is_none());
            let mut keys: BTreeSet<_> = cold.map(|(key, _)| key).collect();
            let is_wanted = |key: &Key| key >= from && last.as_ref().is_none_or(|last| key <= last);
            let warm = self.table.iter().filter(|it| it.value.value.is_some() && is_wanted(&it.key));
            keys.extend(warm.map(|it| it.key.clone()));
            match rows.last().filter(|_| keys.is_empty() && last.is_some()) {
                Some((row, _)) => next = [&row[..], &[0]].concat(),
                None => return Ok(keys),
            }
        }
    }

    /// The encoded value in each of a key's slots. It looks at every cell in memory, so it is for a person's question.
    pub fn of_key(&self, key: &Key) -> Result<BTreeMap<i64, Vec<u8>>, StateError> {
        let mut slots = BTreeMap::<_, Vec<u8>>::new();
        let mut next = cell_row_key(self.section, key, OWN_SLOT);
        let first = next.clone();
        let slot_of = |row: &[u8]| slot_beside(&first, row);
        loop {
            let rows = if self.cold.count == 0 { Vec::new() } else { self.rows.scan(&next, ROWS_PER_READ)? };
            let Some((last, _)) = rows.last().filter(|_| slot_of(&rows[0].0).is_some()) else { break };
            next = [last.as_slice(), &[0]].concat();
            slots.extend(rows.into_iter().filter_map(|(row, value)| Some((slot_of(&row)?, value))));
        }
        let warm: Vec<_> = self.table.iter().filter(|cell| cell.key == *key).collect();
        // A snapshot under way may be changing their rows.
        warm.iter().for_each(|cell| _ = slots.remove(&cell.slot));
        for (_, row) in slots.range_mut(OWN_SLOT + 1..) {
            *row = self.bulk.read(row, &*self.rows)?;
        }
        for cell in warm {
            if let Some(value) = &cell.value.value {
                codec::append(value, slots.entry(cell.slot).or_default())?;
            }
        }
        Ok(slots)
    }

    /// Adds what changed since the last call to `changes`.
    pub fn save(&mut self, changes: &mut Changes) -> Result<StoredCells, StateError> {
        let (mut bytes, mut row, mut rows) = (Vec::new(), Vec::new(), self.cold.count);
        for (key, slot, cell) in self.table.iter_mut() {
            rows += u64::from(cell.value.is_some());
            if !cell.is_dirty {
                continue;
            }
            bytes.clear();
            let value = cell.value.as_ref().map(|value| codec::append(value, &mut bytes)).transpose()?;
            row.clear();
            push_row_key(self.section, key, slot, &mut row);
            self.has_removed |= value.is_none();
            match value.map(|()| bytes.as_slice()) {
                value if slot != OWN_SLOT => self.bulk.write(&row, value, changes),
                Some(value) => changes.set(&row, value),
                None => changes.remove(&row),
            }
            // Never 0 from here on. That keeps a removed cell in memory until `shrink`, when its row has really gone.
            let encoded_bytes = bytes.len() + 1;
            self.encoded_bytes = self.encoded_bytes + encoded_bytes - cell.encoded_bytes as usize;
            (cell.encoded_bytes, cell.is_dirty, cell.has_row) = (encoded_bytes as u32, false, cell.value.is_some());
        }
        self.dirty = 0;
        Ok(StoredCells { rows, last_bulk_number: self.bulk.last })
    }

    /// Drops saved cells, the least lately used first, until about `budget` bytes are held.
    pub fn shrink(&mut self, budget: usize) {
        let mut too_old = u32::MAX;
        self.cold.shrink(budget / 2);
        if let Some(mut excess) = self.memory_bytes().checked_sub(budget) {
            self.index.iter_mut().for_each(SlotIndex::forget_ranges);
            let mut bytes_by_age = Vec::new();
            for cell in self.table.iter().map(|it| &it.value).filter(|cell| !cell.is_dirty) {
                let age = usize::from(self.uses.age(cell.last_use));
                bytes_by_age.resize(bytes_by_age.len().max(age + 1), 0);
                bytes_by_age[age] += Self::memory_of(1, cell.encoded_bytes as usize);
            }
            while excess > 0
                && let Some(bytes) = bytes_by_age.pop()
            {
                (too_old, excess) = (bytes_by_age.len() as u32, excess.saturating_sub(bytes));
            }
        }
        if !std::mem::take(&mut self.has_removed) && too_old == u32::MAX {
            return;
        }
        self.table.retain(|ArenaEntry { key, slot, value: cell }| {
            let stays = cell.is_dirty || cell.value.is_some() && u32::from(self.uses.age(cell.last_use)) < too_old;
            if !stays {
                self.index.iter_mut().for_each(|index| index.remove(key, *slot));
                if cell.has_row {
                    self.cold.add(key, *slot);
                }
                self.bulk.forget((key, *slot), cell.encoded_bytes as usize);
                self.encoded_bytes -= cell.encoded_bytes as usize;
            }
            stays
        });
    }

    /// How many rows the next snapshot would write.
    pub fn dirty(&self) -> usize {
        self.dirty
    }

    /// An estimate of the memory held.
    pub fn memory_bytes(&self) -> usize {
        Self::memory_of(self.table.len(), self.encoded_bytes + self.growth.of(self.dirty))
            + self.cold.memory_bytes()
            + self.index.as_ref().map_or(0, SlotIndex::memory_bytes)
    }

    fn memory_of(cells: usize, encoded_bytes: usize) -> usize {
        cells * Arena::<Cell<S>>::BYTES_PER_VALUE + encoded_bytes * MEMORY_PER_ENCODED_BYTE
    }
}

/// The key of the row that holds a cell.
pub fn cell_row_key(section: RowPrefix, key: &Key, slot: i64) -> Vec<u8> {
    let mut row = Vec::with_capacity(key.as_str().len() + 10);
    push_row_key(section, key, slot, &mut row);
    row
}

fn push_row_key(section: RowPrefix, key: &Key, slot: i64, row: &mut Vec<u8>) {
    row.push(section as u8);
    push_key(key, row);
    row.extend(sortable(slot));
}

/// The slot that `row` holds, if it is of the same section and key as the cell's row `other`.
fn slot_beside(other: &[u8], row: &[u8]) -> Option<i64> {
    let slot = row.strip_prefix(&other[..other.len() - size_of::<i64>()])?;
    Some(i64::from_be_bytes(slot.try_into().ok()?) ^ i64::MIN)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::AsKey;
    use crate::keyed::MemoryRows;

    #[test]
    fn cells_act_as_a_map_through_snapshots_shrinking_and_restores() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let rows = Arc::new(MemoryRows::default());
            let mut cells = Cells::<Vec<u8>>::new(rows.clone(), StoredCells::default());
            let mut model = BTreeMap::new();
            let mut under_way = None;
            for _ in 0..400 {
                let (key, slot) = (random.u8(..12).as_key(), [OWN_SLOT, 5][random.usize(..2)]);
                match random.u8(..10) {
                    0..=2 => {
                        let (length, byte) = ([1, 600, 700][random.usize(..3)], random.u8(..));
                        cells.get_or_insert(&key, slot, Vec::new).unwrap().resize(length, byte);
                        model.entry((key, slot)).or_insert_with(Vec::new).resize(length, byte);
                    }
                    3 | 4 => assert_eq!(cells.take(&key, slot).unwrap(), model.remove(&(key, slot))),
                    5 | 6 => assert_eq!(cells.get(&key, slot).unwrap(), model.get(&(key, slot))),
                    7 => {
                        let own = model.iter().filter(|((other, slot), _)| *slot == OWN_SLOT && *other >= key);
                        let page: Vec<_> = own.take(3).map(|((key, _), n)| (key.clone(), codec::encode(n))).collect();
                        assert_eq!(cells.page(&key, 3).unwrap(), page, "seed {seed}");
                        let slots = model.iter().filter(|((other, _), _)| *other == key);
                        let slots = slots.map(|((_, slot), n)| (*slot, codec::encode(n))).collect();
                        assert_eq!(cells.of_key(&key).unwrap(), slots, "seed {seed}");
                    }
                    _ => match under_way.take() {
                        None => {
                            let mut changes = Changes::default();
                            let stored = cells.save(&mut changes).unwrap();
                            assert_eq!(stored.rows, model.len() as u64);
                            under_way = Some((changes, stored, model.clone()));
                        }
                        Some((changes, stored, then)) => {
                            rows.apply(&changes);
                            let apart = then.iter().filter(|((_, slot), value)| *slot != OWN_SLOT && value.len() > 1);
                            assert_eq!(rows.scan(&[], usize::MAX).unwrap().len(), then.len() + apart.count());
                            cells.shrink(random.usize(..20_000));
                            if random.u8(..4) == 0 {
                                (cells, model) = (Cells::new(rows.clone(), stored), then);
                            }
                        }
                    },
                }
            }
        }
    }
}
