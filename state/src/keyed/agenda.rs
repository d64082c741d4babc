use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::BytesMut;

use super::due::{Due, DueEvent, MaybeEvent};
use super::due_queue::DueQueue;
use super::rows::{Changes, RowPrefix, Rows, StateError};
use crate::{Key, Place, Timestamp};

/// How many items are read from disk at once: enough to make the read's own cost small.
const ITEMS_PER_READ: usize = 512;
/// Events that come together share an allocation of this size, until a snapshot shows that one is to stay for long.
const SHARED_BYTES: usize = 16 << 10;

/// A queue in the order of [`Due`], whose far end may be on disk alone.
pub struct Agenda<E = ()> {
    section: RowPrefix,
    rows: Arc<dyn Rows>,
    items: DueQueue<E>,
    /// Every item below this is in memory. `None` means that all are.
    horizon: Option<Due<E>>,
    /// Rows for the next snapshot to remove, and those that the one under way removes. Reads pass over both.
    removed: BTreeSet<Due<E>>,
    being_removed: BTreeSet<Due<E>>,
    /// Room for the next events' payloads.
    room: BytesMut,
}

impl Agenda<DueEvent> {
    /// Adds an event, unless one with its place is there already.
    #[inline]
    pub fn insert_event(&mut self, time: Timestamp, key: Key, place: Place, payload: &[u8]) {
        if self.room.capacity() < payload.len() {
            self.room = BytesMut::with_capacity(payload.len().max(self.memory_bytes().min(SHARED_BYTES)));
        }
        self.room.extend_from_slice(payload);
        let payload = self.room.split().freeze();
        self.insert(Due { time, key, event: DueEvent { place, payload } });
    }
}

impl<E: MaybeEvent> Agenda<E> {
    /// The queue in one section of a snapshot.
    pub fn new(section: RowPrefix, rows: Arc<dyn Rows>) -> Self {
        Self {
            section,
            rows,
            items: DueQueue::new(),
            horizon: Some(Due { time: Timestamp::MIN, key: Key::default(), event: E::of(None) }),
            removed: BTreeSet::new(),
            being_removed: BTreeSet::new(),
            room: BytesMut::new(),
        }
    }

    /// Adds an item, unless it is there already.
    #[inline]
    pub fn insert(&mut self, due: Due<E>) {
        self.items.insert(due, false);
    }

    /// Removes an item, if it is there.
    pub fn remove(&mut self, due: Due<E>) {
        if self.items.remove(&due) == Some(true) || self.horizon.as_ref().is_some_and(|horizon| due >= *horizon) {
            self.removed.insert(due);
        }
    }

    /// The item that is due first.
    #[inline]
    pub fn first(&mut self) -> Result<Option<&Due<E>>, StateError> {
        while let Some(horizon) = &self.horizon
            && self.items.first().is_none_or(|first| first >= horizon)
        {
            self.read_past(horizon.row_key(self.section))?;
        }
        Ok(self.items.first())
    }

    /// The items that are in memory. The first few are likely to be among the next that are due.
    pub fn warm(&self) -> impl Iterator<Item = &Due<E>> {
        self.items.iter()
    }

    /// Removes the item that is due first, if `is_due` holds for it, and returns it.
    #[inline]
    pub fn pop_if(&mut self, is_due: impl FnOnce(&Due<E>) -> bool) -> Result<Option<Due<E>>, StateError> {
        if !self.first()?.is_some_and(is_due) {
            return Ok(None);
        }
        Ok(self.items.pop_first().map(|(due, has_row)| {
            if has_row {
                self.removed.insert(due.detached(|_| &[]));
            }
            due
        }))
    }

    /// A key's items, in order. It reads the whole queue, so it is for a person's question.
    pub fn of_key(&self, key: &Key) -> Result<BTreeSet<Due<E>>, StateError> {
        let mut items: BTreeSet<_> = self.warm().filter(|due| due.key == *key).cloned().collect();
        self.visit_cold(|due| items.extend(Some(due).filter(|due| due.key == *key)))?;
        Ok(items)
    }

    /// When the last item is due. It reads the whole queue.
    pub fn last_time(&self) -> Result<Option<Timestamp>, StateError> {
        let mut last = self.warm().map(|due| due.time).max();
        self.visit_cold(|due| last = last.max(Some(due.time)))?;
        Ok(last)
    }

    fn is_removed(&self, due: &Due<E>) -> bool {
        self.removed.contains(due) || self.being_removed.contains(due)
    }

    /// Shows `visit` each item that may be on disk alone.
    fn visit_cold(&self, mut visit: impl FnMut(Due<E>)) -> Result<(), StateError> {
        let mut next = self.horizon.as_ref().map(|horizon| horizon.row_key(self.section));
        while let Some(from) = next {
            let mut rows = self.rows.scan(&from, ITEMS_PER_READ)?;
            rows.retain(|(row, _)| row[0] == self.section as u8);
            next = rows.last().map(|(last, _)| [last.as_slice(), &[0]].concat());
            for (_, value) in rows {
                Some(Due::decode(&value)?).filter(|due| !self.is_removed(due)).into_iter().for_each(&mut visit);
            }
        }
        Ok(())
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
                let due = Due::decode(&value)?;
                if has_read {
                    self.horizon = Some(due);
                    return Ok(());
                }
                if !self.is_removed(&due) {
                    self.items.insert(due, true);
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
        self.items.save(|due| {
            value.clear();
            due.encode(&mut value);
            changes.set(&due.row_key(self.section), &value);
            *due = due.detached(|payload| payload);
        });
    }

    /// Drops saved items, the latest first, until about `budget` bytes are held.
    pub fn shrink(&mut self, budget: usize) {
        self.being_removed.clear();
        if let Some(cut) = self.items.shrink(budget) {
            self.horizon = self.horizon.take().into_iter().chain([cut]).min();
        }
    }

    /// How many rows the next snapshot would write.
    pub fn dirty(&self) -> usize {
        self.items.totals.unsaved + self.removed.len()
    }

    /// An estimate of the memory held.
    pub fn memory_bytes(&self) -> usize {
        self.items.totals.memory_bytes + self.removed.len() * 2 * size_of::<Due<E>>()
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
                let time = Timestamp::from_nanos(random.i64(-4..4 + seed as i64 % 4 * 10));
                let place = Place { time, position: random.u64(..2), ..Place::default() };
                let event = random.bool().then(|| DueEvent { place, payload: "payload".into() });
                let due = Due { time, key: (random.u8(..3) * 5).as_key(), event };
                let found = agenda.of_key(&due.key).unwrap();
                let of_key = model.iter().filter(|other: &&Due<_>| other.key == due.key);
                assert!(found.iter().eq(of_key), "seed {seed}");
                assert_eq!(agenda.last_time().unwrap(), model.last().map(|due| due.time), "seed {seed}");
                match random.u8(..10) {
                    0..=3 => {
                        agenda.insert(due.clone());
                        model.insert(due);
                    }
                    4 if seed % 3 == 0 => {
                        model.remove(&due);
                        agenda.remove(due);
                    }
                    4..=6 => {
                        let popped = agenda.pop_if(|_| true).unwrap();
                        assert_eq!(popped, model.pop_first(), "seed {seed}");
                        assert!(popped.and_then(|due| due.event).is_none_or(|event| event.payload == "payload"));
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
