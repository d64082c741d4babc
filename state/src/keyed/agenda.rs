use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::rows::{Changes, RowPrefix, Rows, StateError, push_key, sortable};
use crate::{Key, Place, Timestamp, codec};

/// How many items are read from disk at once: enough to make the read's own cost small.
const ITEMS_PER_READ: usize = 512;
/// An item's share of the tree that holds it, which is two thirds full on average.
const BYTES_PER_ITEM: usize = size_of::<(Due, AgendaItem)>() * 3 / 2;

/// A timer or a waiting event. They come due by time, then key, with a timer before events.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Due {
    /// When.
    pub time: Timestamp,
    /// For which key.
    pub key: Key,
    /// The event's place, or `None` for a timer.
    pub event: Option<Box<Place>>,
}

impl Due {
    /// A timer.
    pub fn timer(time: Timestamp, key: Key) -> Self {
        Self { time, key, event: None }
    }

    /// The key of its row in `section`.
    pub fn row_key(&self, section: RowPrefix) -> Vec<u8> {
        let mut row = Vec::with_capacity(48);
        row.push(section as u8);
        row.extend(sortable(self.time.as_nanos()));
        push_key(&self.key, &mut row);
        if let Some(place) = &self.event {
            row.extend(sortable(place.time.as_nanos()));
            row.extend(place.stream.to_be_bytes());
            push_key(&place.key, &mut row);
            row.extend(place.position.to_be_bytes());
            row.extend(place.ordinal.to_be_bytes());
        }
        row
    }

    fn memory_bytes(&self, payload: &[u8]) -> usize {
        BYTES_PER_ITEM + self.event.as_ref().map_or(0, |_| size_of::<Place>() + payload.len() + 32)
    }
}

/// An event, encoded. A timer's is empty.
type EncodedEvent = Box<[u8]>;

struct AgendaItem {
    payload: EncodedEvent,
    has_row: bool,
}

/// A queue in the order of [`Due`], whose far end may be on disk alone.
pub struct Agenda {
    section: RowPrefix,
    rows: Arc<dyn Rows>,
    items: BTreeMap<Due, AgendaItem>,
    /// Every item below this is in memory. `None` means that all are.
    horizon: Option<Due>,
    /// Rows for the next snapshot to remove, and those that the one under way removes. Reads pass over both.
    removed: BTreeSet<Due>,
    being_removed: BTreeSet<Due>,
    unsaved: usize,
    memory_bytes: usize,
}

impl Agenda {
    /// The queue in one section of a snapshot.
    pub fn new(section: RowPrefix, rows: Arc<dyn Rows>) -> Self {
        Self {
            section,
            rows,
            items: BTreeMap::new(),
            horizon: Some(Due::timer(Timestamp::MIN, Key::default())),
            removed: BTreeSet::new(),
            being_removed: BTreeSet::new(),
            unsaved: 0,
            memory_bytes: 0,
        }
    }

    /// Adds an item, unless it is there already.
    pub fn insert(&mut self, due: Due, payload: &[u8]) {
        if let std::collections::btree_map::Entry::Vacant(vacant) = self.items.entry(due) {
            self.memory_bytes += vacant.key().memory_bytes(payload);
            self.unsaved += 1;
            vacant.insert(AgendaItem { payload: payload.into(), has_row: false });
        }
    }

    /// Removes an item, if it is there.
    pub fn remove(&mut self, due: Due) {
        let item = self.items.remove(&due);
        if let Some(item) = &item {
            self.forget(&due, item);
        }
        if item.is_some_and(|item| item.has_row) || self.horizon.as_ref().is_some_and(|horizon| due >= *horizon) {
            self.removed.insert(due);
        }
    }

    /// The item that is due first.
    #[inline]
    pub fn first(&mut self) -> Result<Option<&Due>, StateError> {
        while let Some(horizon) = &self.horizon
            && self.items.first_key_value().is_none_or(|(first, _)| first >= horizon)
        {
            self.read_past(horizon.row_key(self.section))?;
        }
        Ok(self.items.first_key_value().map(|(due, _)| due))
    }

    /// The items that are in memory, in order.
    pub fn warm(&self) -> impl Iterator<Item = &Due> {
        self.items.keys()
    }

    /// Removes the item that is due first, if `is_due` holds for it, and returns it with its payload.
    pub fn pop_if(&mut self, is_due: impl FnOnce(&Due) -> bool) -> Result<Option<(Due, EncodedEvent)>, StateError> {
        if !self.first()?.is_some_and(is_due) {
            return Ok(None);
        }
        Ok(self.items.pop_first().map(|(due, item)| {
            self.forget(&due, &item);
            if item.has_row {
                self.removed.insert(due.clone());
            }
            (due, item.payload)
        }))
    }

    /// A key's items, in order. It reads the whole queue, so it is for a person's question.
    pub fn of_key(&self, key: &Key) -> Result<Vec<(Due, EncodedEvent)>, StateError> {
        let warm = self.items.iter().filter(|(due, _)| due.key == *key);
        let mut items: BTreeMap<_, _> = warm.map(|(due, item)| (due.clone(), item.payload.clone())).collect();
        self.visit_cold(|due, payload| {
            if due.key == *key {
                items.entry(due).or_insert_with(|| payload.into());
            }
        })?;
        Ok(items.into_iter().collect())
    }

    /// When the last item is due. It reads the whole queue.
    pub fn last_time(&self) -> Result<Option<Timestamp>, StateError> {
        let mut last = self.items.last_key_value().map(|(due, _)| due.time);
        self.visit_cold(|due, _| last = last.max(Some(due.time)))?;
        Ok(last)
    }

    /// Shows `visit` each item that may be on disk alone.
    fn visit_cold(&self, mut visit: impl FnMut(Due, &[u8])) -> Result<(), StateError> {
        let mut next = self.horizon.as_ref().map(|horizon| horizon.row_key(self.section));
        while let Some(from) = next {
            let mut rows = self.rows.scan(&from, ITEMS_PER_READ)?;
            rows.retain(|(row, _)| row[0] == self.section as u8);
            next = rows.last().map(|(last, _)| [last.as_slice(), &[0]].concat());
            for (_, value) in rows {
                let (due, payload): (Due, _) = codec::take(&value)?;
                if !self.removed.contains(&due) && !self.being_removed.contains(&due) {
                    visit(due, payload);
                }
            }
        }
        Ok(())
    }

    fn forget(&mut self, due: &Due, item: &AgendaItem) {
        self.memory_bytes -= due.memory_bytes(&item.payload);
        self.unsaved -= usize::from(!item.has_row);
    }

    #[cold]
    fn read_past(&mut self, horizon: Vec<u8>) -> Result<(), StateError> {
        let mut from = horizon;
        let mut has_read = false;
        self.horizon = None;
        loop {
            let rows = self.rows.scan(&from, if has_read { 1 } else { ITEMS_PER_READ })?;
            if rows.is_empty() {
                return Ok(());
            }
            for (row, value) in rows {
                if row[0] != self.section as u8 {
                    return Ok(());
                }
                let (due, payload): (Due, _) = codec::take(&value)?;
                if has_read {
                    self.horizon = Some(due);
                    return Ok(());
                }
                if !self.removed.contains(&due) && !self.being_removed.contains(&due) {
                    self.insert(due.clone(), payload);
                    let item = self.items.get_mut(&due).expect("it was just inserted");
                    self.unsaved -= usize::from(!std::mem::replace(&mut item.has_row, true));
                }
                from = row;
            }
            from.push(0);
            has_read = true;
        }
    }

    /// Adds what changed since the last call to `changes`.
    pub fn save(&mut self, changes: &mut Changes) {
        self.being_removed = std::mem::take(&mut self.removed);
        for due in &self.being_removed {
            changes.remove(&due.row_key(self.section));
        }
        let mut value = Vec::new();
        for (due, item) in self.items.iter_mut().filter(|(_, item)| !item.has_row).take(self.unsaved) {
            value.clear();
            codec::append(due, &mut value).expect("a due item always encodes");
            value.extend_from_slice(&item.payload);
            changes.set(&due.row_key(self.section), &value);
            item.has_row = true;
        }
        self.unsaved = 0;
    }

    /// Drops saved items, the latest first, until about `budget` bytes are held.
    pub fn shrink(&mut self, budget: usize) {
        self.being_removed.clear();
        let mut cut = None;
        let mut left = self.memory_bytes;
        for (due, item) in self.items.iter().rev().filter(|(_, item)| item.has_row) {
            if left <= budget {
                break;
            }
            left -= due.memory_bytes(&item.payload);
            cut = Some(due);
        }
        let Some(cut) = cut.cloned() else { return };
        self.items.retain(|due, item| *due < cut || !item.has_row);
        self.memory_bytes = left;
        self.horizon = Some(self.horizon.take().map_or(cut.clone(), |horizon| horizon.min(cut)));
    }

    /// How many rows the next snapshot would write.
    pub fn dirty(&self) -> usize {
        self.unsaved + self.removed.len()
    }

    /// An estimate of the memory held.
    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes + self.removed.len() * BYTES_PER_ITEM
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::AsKey;
    use crate::keyed::MemoryRows;

    #[test]
    fn an_agenda_acts_as_a_sorted_set_through_snapshots_shrinking_and_restores() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let rows = Arc::new(MemoryRows::default());
            let mut agenda = Agenda::new(RowPrefix::Agenda, rows.clone());
            let mut model = BTreeSet::new();
            let mut under_way = None;
            for _ in 0..300 {
                let time = Timestamp::from_nanos(random.i64(-4..4));
                let event =
                    random.bool().then(|| Box::new(Place { time, position: random.u64(..2), ..Place::default() }));
                let due = Due { time, key: (random.u8(..3) * 5).as_key(), event };
                let found = agenda.of_key(&due.key).unwrap();
                let of_key = model.iter().filter(|other: &&Due| other.key == due.key);
                assert!(found.iter().map(|(due, _)| due).eq(of_key), "seed {seed}");
                assert_eq!(agenda.last_time().unwrap(), model.last().map(|due| due.time), "seed {seed}");
                match random.u8(..10) {
                    0..=3 => {
                        agenda.insert(due.clone(), b"payload");
                        model.insert(due);
                    }
                    4 => {
                        model.remove(&due);
                        agenda.remove(due);
                    }
                    5 | 6 => {
                        let expected = model.pop_first().map(|due| (due, b"payload".as_slice().into()));
                        assert_eq!(agenda.pop_if(|_| true).unwrap(), expected, "seed {seed}");
                    }
                    _ => match under_way.take() {
                        None => {
                            let mut changes = Changes::default();
                            agenda.save(&mut changes);
                            under_way = Some((changes, model.clone()));
                        }
                        Some((changes, then)) => {
                            rows.apply(&changes);
                            agenda.shrink(random.usize(..1000));
                            if random.u8(..4) == 0 {
                                (agenda, model) = (Agenda::new(RowPrefix::Agenda, rows.clone()), then);
                            }
                        }
                    },
                }
            }
        }
    }
}
