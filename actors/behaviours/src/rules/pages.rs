//! What a key's slots hold, and a queue that lies across them.

use keyweir_state::{Timestamp, Value};
use serde::{Deserialize, Serialize};

use super::history::HistoryPage;
use super::stage::Head;
use crate::Context;

/// A snapshot rewrites a queue's last page for each event, and a full one costs a row. Part of the stored format.
const PAGE_ENTRIES: u64 = 64;
const PAGE_BITS: u32 = 40;

/// One slot of a key's state in a `rules` stage.
#[derive(Default, Serialize, Deserialize)]
pub struct Cell(pub(super) Content);

/// The order of the variants is part of the stored format.
#[derive(Default, Serialize, Deserialize)]
pub(super) enum Content {
    #[default]
    Blank,
    Head(Head),
    Entries(Vec<Entry>),
    History(HistoryPage),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Entry {
    pub time: Timestamp,
    pub values: Box<[Value]>,
}

impl Entry {
    pub fn new(time: Timestamp, values: impl Into<Box<[Value]>>) -> Self {
        Self { time, values: values.into() }
    }

    /// An entry whose page could not be read is blank, and the runner then throws the step away.
    pub fn value(&self, index: usize) -> &Value {
        self.values.get(index).unwrap_or(&Value::Null)
    }
}

/// A key's slots.
pub(super) trait Slots {
    fn peek(&mut self, slot: i64) -> Option<&Content>;
    fn change(&mut self, slot: i64) -> &mut Content;
    fn remove(&mut self, slot: i64);

    fn peek_entries(&mut self, slot: i64) -> &[Entry] {
        match self.peek(slot) {
            Some(Content::Entries(entries)) => entries,
            _ => &[],
        }
    }

    fn entries(&mut self, slot: i64) -> &mut Vec<Entry> {
        let content = self.change(slot);
        if !matches!(content, Content::Entries(_)) {
            *content = Content::Entries(Vec::new());
        }
        let Content::Entries(entries) = content else { unreachable!("it was just made so") };
        entries
    }
}

impl<Output> Slots for Context<'_, Cell, Output> {
    fn peek(&mut self, slot: i64) -> Option<&Content> {
        self.peek_at(slot).map(|cell| &cell.0)
    }

    fn change(&mut self, slot: i64) -> &mut Content {
        &mut self.state_at(slot).0
    }

    fn remove(&mut self, slot: i64) {
        self.take_at(slot);
    }
}

/// A range of a key's slots that one structure has to itself.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Lane(u32);

impl Lane {
    pub const HISTORY: Self = Self(0);

    /// Moves on to a lane that nothing has used, and returns it.
    pub fn fresh(&mut self) -> Self {
        self.0 += 1;
        *self
    }

    pub fn slot(self, page: u64) -> i64 {
        i64::from(self.0) << PAGE_BITS | (page & ((1 << PAGE_BITS) - 1)) as i64
    }
}

/// Entries in the order of their times. Taking from the front rewrites no page.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Queue {
    lane: Lane,
    start: u64,
    end: u64,
    /// The first entry's time, so that the oldest page is read only when something in it is due.
    first_time: Timestamp,
    /// The page with the last entry. It lies here and not in a slot, so that most events change one row of their key.
    last_page: Vec<Entry>,
}

impl Queue {
    pub fn new(lane: Lane) -> Self {
        Self { lane, start: 0, end: 0, first_time: Timestamp::default(), last_page: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    pub fn len(&self) -> u64 {
        self.end - self.start
    }

    fn slot(&self, index: u64) -> i64 {
        self.lane.slot(index / PAGE_ENTRIES)
    }

    /// The index of the first entry of the last page.
    fn last_page_start(&self) -> u64 {
        self.end - self.last_page.len() as u64
    }

    fn get<'a>(&'a self, index: u64, slots: &'a mut dyn Slots) -> Option<&'a Entry> {
        if !(self.start..self.end).contains(&index) {
            return None;
        }
        let page = if index < self.last_page_start() { slots.peek_entries(self.slot(index)) } else { &self.last_page };
        page.get((index % PAGE_ENTRIES) as usize)
    }

    pub fn front<'a>(&'a self, slots: &'a mut dyn Slots) -> Option<&'a Entry> {
        self.get(self.start, slots)
    }

    /// The first value of every entry.
    pub fn values(&self, slots: &mut dyn Slots) -> Box<[Value]> {
        (self.start..self.end).filter_map(|index| Some(self.get(index, slots)?.value(0).clone())).collect()
    }

    /// The time of every entry.
    pub fn times(&self, slots: &mut dyn Slots) -> Vec<Timestamp> {
        (self.start..self.end).filter_map(|index| Some(self.get(index, slots)?.time)).collect()
    }

    pub fn push(&mut self, entry: Entry, slots: &mut dyn Slots) {
        if self.is_empty() {
            self.first_time = entry.time;
        } else if self.end.is_multiple_of(PAGE_ENTRIES) {
            let full = std::mem::replace(&mut self.last_page, Vec::with_capacity(PAGE_ENTRIES as usize));
            *slots.change(self.slot(self.end - 1)) = Content::Entries(full);
        }
        self.last_page.push(entry);
        self.end += 1;
    }

    /// Removes entries from the back for as long as `is_unwanted` says so.
    pub fn drop_back(&mut self, slots: &mut dyn Slots, is_unwanted: impl Fn(&Entry) -> bool) {
        while !self.is_empty() && self.last_page.pop_if(|last| is_unwanted(last)).is_some() {
            self.end -= 1;
            if self.last_page.is_empty() && !self.is_empty() {
                self.last_page = std::mem::take(slots.entries(self.slot(self.end - 1)));
                slots.remove(self.slot(self.end - 1));
            }
        }
        self.rewind_if_empty();
    }

    /// Takes the first entry if its time is at or before `time`.
    pub fn pop_through(&mut self, time: Timestamp, slots: &mut dyn Slots) -> Option<Entry> {
        if self.is_empty() || self.first_time > time {
            return None;
        }
        let entry = self.front(slots).cloned().unwrap_or_default();
        self.start += 1;
        if !self.is_empty() && self.start.is_multiple_of(PAGE_ENTRIES) {
            slots.remove(self.slot(self.start - 1));
        }
        self.first_time = self.front(slots).map(|next| next.time).unwrap_or_default();
        self.rewind_if_empty();
        Some(entry)
    }

    pub fn drop_through(&mut self, time: Timestamp, slots: &mut dyn Slots) {
        while self.pop_through(time, slots).is_some() {}
    }

    pub fn clear(&mut self, slots: &mut dyn Slots) {
        for page in self.start / PAGE_ENTRIES..self.last_page_start() / PAGE_ENTRIES {
            slots.remove(self.lane.slot(page));
        }
        *self = Self::new(self.lane);
    }

    /// An empty queue has no page, so its next entry must be the first of one.
    fn rewind_if_empty(&mut self) {
        if self.is_empty() {
            *self = Self::new(self.lane);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, VecDeque};

    use super::*;

    impl Slots for BTreeMap<i64, Content> {
        fn peek(&mut self, slot: i64) -> Option<&Content> {
            self.get(&slot)
        }

        fn change(&mut self, slot: i64) -> &mut Content {
            self.entry(slot).or_default()
        }

        fn remove(&mut self, slot: i64) {
            self.remove(&slot);
        }
    }

    #[test]
    fn a_queue_acts_as_a_deque_across_pages_and_leaves_none_behind() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut queue, mut slots, mut model) = (Queue::new(Lane(1)), BTreeMap::new(), VecDeque::new());
            let mut next = 0;
            for _ in 0..60 {
                let most = [3, PAGE_ENTRIES as i64, 200][random.usize(..3)];
                let count = random.i64(most - 2..=most);
                match random.u8(..9) {
                    0..=3 => {
                        for time in (next..next + count).map(Timestamp::from_nanos) {
                            queue.push(Entry::new(time, []), &mut slots);
                            model.push_back(time);
                        }
                        next += count;
                    }
                    4 | 5 => {
                        let from = Timestamp::from_nanos(next - count);
                        queue.drop_back(&mut slots, |entry| entry.time >= from);
                        model.retain(|time| *time < from);
                    }
                    6 | 7 => {
                        let last = model.front().map_or(Timestamp::MIN, |first| first.saturating_add_nanos(count));
                        queue.drop_through(last, &mut slots);
                        model.retain(|time| *time > last);
                    }
                    _ => {
                        queue.clear(&mut slots);
                        model.clear();
                    }
                }
                assert_eq!(model, queue.times(&mut slots), "seed {seed}");
                assert!(slots.len() <= model.len().saturating_sub(1).div_ceil(PAGE_ENTRIES as usize), "seed {seed}");
            }
        }
    }
}
