//! The part of an agenda that is in memory.
//!
//! Most timers and events come nearly in the order in which they are due. So they are gathered, sorted many at a time, and
//! added to the end of a list. Only those that belong far from its end go into a tree.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use super::due::{Due, MaybeEvent};

/// How many items are sorted at once, at the least and at the most, unless one of them is wanted first.
const LEAST_BATCH: usize = if cfg!(test) { 2 } else { 64 };
const LARGEST_BATCH: usize = if cfg!(test) { 8 } else { 32_768 };
/// A batch is merged with at most this many times as many items from the list's end.
const MERGED_PER_ITEM: usize = if cfg!(test) { 1 } else { 8 };

/// Whether an item has a row in the snapshot.
type HasRow = bool;

/// What the items add up to. One that was added twice counts twice until the two meet.
#[derive(Default)]
pub(super) struct Totals {
    pub unsaved: usize,
    pub memory_bytes: usize,
}

impl Totals {
    /// The list or the tree that holds an item is two thirds full on average.
    fn bytes<E: MaybeEvent>(due: &Due<E>) -> usize {
        size_of::<(Due<E>, HasRow)>() * 3 / 2 + due.event.get().map_or(0, |event| event.payload.len())
    }

    fn add<E: MaybeEvent>(&mut self, due: &Due<E>, has_row: HasRow) {
        self.memory_bytes += Self::bytes(due);
        self.unsaved += usize::from(!has_row);
    }

    fn subtract<E: MaybeEvent>(&mut self, due: &Due<E>, has_row: HasRow) {
        self.memory_bytes -= Self::bytes(due);
        self.unsaved -= usize::from(!has_row);
    }

    /// Has an item that is `kept` stand for its twin too, which has so many `bytes`.
    fn unite(&mut self, kept: &mut HasRow, bytes: usize, has_row: HasRow) {
        self.memory_bytes -= bytes;
        self.unsaved -= usize::from(!(*kept && has_row));
        *kept |= has_row;
    }
}

/// A set in the order of [`Due`].
pub(super) struct DueQueue<E> {
    sorted: VecDeque<(Due<E>, HasRow)>,
    stragglers: BTreeMap<Due<E>, HasRow>,
    /// Those that are yet to be sorted, and the index of the least.
    batch: Vec<(Due<E>, HasRow)>,
    least: usize,
    pub totals: Totals,
}

impl<E: MaybeEvent> DueQueue<E> {
    pub fn new() -> Self {
        Self {
            sorted: VecDeque::new(),
            stragglers: BTreeMap::new(),
            batch: Vec::new(),
            least: 0,
            totals: Totals::default(),
        }
    }

    #[inline]
    pub fn insert(&mut self, due: Due<E>, has_row: HasRow) {
        self.totals.add(&due, has_row);
        if self.batch.is_empty() && self.sorted.back().is_none_or(|(last, _)| *last < due) {
            return self.sorted.push_back((due, has_row));
        }
        if self.batch.get(self.least).is_some_and(|(least, _)| due < *least) {
            self.least = self.batch.len();
        }
        self.batch.push((due, has_row));
        let length = self.batch.len();
        if length >= LEAST_BATCH && length.is_power_of_two() {
            // It waits until the merge would move few items for each that it adds.
            let is_below = |at: usize| self.sorted[at].0 < self.batch[self.least].0;
            if self.sorted.len().checked_sub(length).is_none_or(is_below) || length == LARGEST_BATCH {
                self.sort_batch();
            }
        }
    }

    fn sort_batch(&mut self) {
        let (mut batch, window) = (std::mem::take(&mut self.batch), self.sorted.len());
        let window = window.saturating_sub(LEAST_BATCH + MERGED_PER_ITEM * batch.len());
        self.least = 0;
        // Times are sorted apart from their items, which are large to move.
        batch.sort_by_cached_key(|(due, _)| due.time);
        batch.chunk_by_mut(|a, b| a.0.time == b.0.time).for_each(|same| same.sort_by(|a, b| a.0.cmp(&b.0)));
        let early = window.checked_sub(1).map_or(0, |at| batch.partition_point(|(due, _)| *due <= self.sorted[at].0));
        batch.drain(..early).for_each(|(due, has_row)| self.add_straggler(due, has_row));
        self.merge(&mut batch);
        batch.shrink_to(LEAST_BATCH);
        self.batch = batch;
    }

    /// Moves `items`, which are in order, to the list.
    fn merge(&mut self, items: &mut Vec<(Due<E>, HasRow)>) {
        let Some((first, _)) = items.first() else { return };
        let mut later = self.sorted.split_off(self.sorted.partition_point(|(due, _)| due < first));
        for (due, has_row) in items.drain(..) {
            while let Some(earlier) = later.pop_front_if(|(other, _)| *other <= due) {
                self.sorted.push_back(earlier);
            }
            match self.sorted.back_mut().filter(|(last, _)| *last == due) {
                Some((_, kept)) => self.totals.unite(kept, Totals::bytes(&due), has_row),
                None => self.sorted.push_back((due, has_row)),
            }
        }
        self.sorted.append(&mut later);
    }

    fn add_straggler(&mut self, due: Due<E>, has_row: HasRow) {
        let twin_bytes = Totals::bytes(&due);
        match self.stragglers.entry(due) {
            Entry::Vacant(vacant) => _ = vacant.insert(has_row),
            Entry::Occupied(mut kept) => self.totals.unite(kept.get_mut(), twin_bytes, has_row),
        }
    }

    /// Removing from the middle of the list would be slow, so all go to the tree first.
    pub fn remove(&mut self, due: &Due<E>) -> Option<HasRow> {
        while let Some((due, has_row)) = self.batch.pop().or_else(|| self.sorted.pop_front()) {
            self.add_straggler(due, has_row);
        }
        self.least = 0;
        self.give_back_room();
        let (due, has_row) = self.stragglers.remove_entry(due)?;
        self.totals.subtract(&due, has_row);
        Some(has_row)
    }

    #[inline]
    pub fn first(&self) -> Option<&Due<E>> {
        let sorted = self.sorted.front().map(|(due, _)| due);
        if self.batch.is_empty() && self.stragglers.is_empty() {
            return sorted;
        }
        let unsorted = self.batch.get(self.least).map(|(due, _)| due);
        [sorted, unsorted, self.stragglers.first_key_value().map(|(due, _)| due)].into_iter().flatten().min()
    }

    #[inline]
    pub fn pop_first(&mut self) -> Option<(Due<E>, HasRow)> {
        if self.batch.get(self.least).is_some_and(|(least, _)| self.first() == Some(least)) {
            self.sort_batch();
        }
        let is_first = |due: &Due<E>| self.sorted.front().is_none_or(|(first, _)| due <= first);
        let (due, has_row) = match self.stragglers.first_entry().filter(|first| is_first(first.key())) {
            Some(first) => {
                let (due, mut has_row) = first.remove_entry();
                if let Some((twin, twin_has_row)) = self.sorted.pop_front_if(|(first, _)| *first == due) {
                    self.totals.unite(&mut has_row, Totals::bytes(&twin), twin_has_row);
                }
                (due, has_row)
            }
            None => self.sorted.pop_front()?,
        };
        self.give_back_room();
        self.totals.subtract(&due, has_row);
        Some((due, has_row))
    }

    #[inline]
    fn give_back_room(&mut self) {
        if self.sorted.capacity() > LEAST_BATCH + 8 * self.sorted.len() {
            self.sorted.shrink_to(2 * self.sorted.len());
        }
    }

    /// Every item, perhaps twice. The first few are likely to be among the next that are due.
    pub fn iter(&self) -> impl Iterator<Item = &Due<E>> {
        let in_order = itertools::merge(self.sorted.iter().map(|(due, _)| due), self.stragglers.keys());
        in_order.chain(self.batch.iter().map(|(due, _)| due))
    }

    fn sort_all(&mut self) {
        self.sort_batch();
        let mut stragglers = std::mem::take(&mut self.stragglers).into_iter().collect();
        self.merge(&mut stragglers);
    }

    /// Shows `save` each item that has no row, and notes that it has one now.
    pub fn save(&mut self, mut save: impl FnMut(&mut Due<E>)) {
        if self.totals.unsaved > 0 {
            self.sort_all();
        }
        let unsaved = self.sorted.iter_mut().filter(|(_, has_row)| !has_row);
        for (due, has_row) in unsaved.take(std::mem::take(&mut self.totals.unsaved)) {
            save(due);
            *has_row = true;
        }
    }

    /// Drops items that have rows, the latest first, until about `budget` bytes are held. Gives the earliest of those.
    pub fn shrink(&mut self, budget: usize) -> Option<Due<E>> {
        if self.totals.memory_bytes <= budget {
            return None;
        }
        self.sort_all();
        let (mut unsaved, mut cut) = (Vec::new(), None);
        while self.totals.memory_bytes > budget
            && let Some((due, has_row)) = self.sorted.pop_back()
        {
            if has_row {
                self.totals.subtract(&due, has_row);
                cut = Some(due);
            } else {
                unsaved.push((due, has_row));
            }
        }
        self.sorted.extend(unsaved.into_iter().rev());
        self.sorted.shrink_to_fit();
        cut
    }
}
