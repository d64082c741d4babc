//! A queue that lies across a key's slots.
//!
//! Its pages stay encoded, so that adding an entry allocates nothing, and a snapshot only copies bytes. An entry is its
//! gap after the one before, its values, and then the length of those two, by which the queue is read backwards.

use keyweir_state::{Timestamp, Value, codec};
use serde::{Deserialize, Serialize};

use super::pages::{PAGE_BYTES, PageContent, PageEntry, SlotRange, Slots, TimeDelta};

/// A length of this or more is written as eight bytes, and then this.
const LONG: u8 = u8::MAX;

/// Entries in the order of their times. Taking from the front rewrites no page.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct PagedQueue {
    lane: SlotRange,
    len: u64,
    /// The page of the first entry, and where in it that starts.
    front: (u64, usize),
    /// The first entry's time, so that the oldest page is read only when something in it is due.
    first_time: Timestamp,
    last_time: Timestamp,
    last_number: u64,
    /// The page with the last entry. It lies here and not in a slot, so that most events change one row of their key.
    #[serde(with = "serde_bytes")]
    last_page: Vec<u8>,
}

/// The entry at the start of `bytes`, and what follows it. It is blank if its page could not be read, and the runner then
/// throws the step away.
fn read(bytes: &[u8]) -> (TimeDelta, Box<[Value]>, &[u8]) {
    let ((gap, values), rest) = codec::take(bytes).unwrap_or(((TimeDelta::Nanos(0), Box::default()), &[]));
    let length_bytes = if bytes.len() - rest.len() < LONG.into() { 1 } else { 1 + size_of::<u64>() };
    (gap, values, rest.get(length_bytes..).unwrap_or_default())
}

/// Where the last entry of `page` starts.
fn last_start(page: &[u8]) -> Option<usize> {
    match page.split_last()? {
        (&LONG, rest) => {
            let (rest, length) = rest.split_last_chunk()?;
            rest.len().checked_sub(u64::from_le_bytes(*length) as usize)
        }
        (&length, rest) => rest.len().checked_sub(length.into()),
    }
}

impl PagedQueue {
    pub fn new(lane: SlotRange) -> Self {
        Self { lane, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// A page, from an offset on.
    fn bytes<'a>(&'a self, (number, offset): (u64, usize), slots: &'a mut dyn Slots) -> &'a [u8] {
        let page = match (number < self.last_number).then(|| slots.peek(self.lane.slot(number))) {
            None => self.last_page.as_slice(),
            Some(Some(PageContent::Queued(page))) => page,
            Some(_) => &[],
        };
        page.get(offset..).unwrap_or_default()
    }

    pub fn front(&self, slots: &mut dyn Slots) -> Option<PageEntry> {
        (!self.is_empty()).then(|| PageEntry::new(self.first_time, read(self.bytes(self.front, slots)).1))
    }

    pub fn entries(&self, slots: &mut dyn Slots) -> Vec<PageEntry> {
        let mut entries = Vec::<PageEntry>::new();
        for number in self.front.0..=self.last_number {
            let mut rest = self.bytes(self.front.max((number, 0)), slots);
            while !rest.is_empty() {
                let (gap, values);
                (gap, values, rest) = read(rest);
                entries
                    .push(PageEntry::new(entries.last().map_or(self.first_time, |last| gap.after(last.time)), values));
            }
        }
        entries
    }

    pub fn push(&mut self, time: Timestamp, values: &[Value], slots: &mut dyn Slots) {
        if self.is_empty() {
            (self.first_time, self.last_time) = (time, time);
        } else if self.last_page.len() >= PAGE_BYTES {
            let full = std::mem::replace(&mut self.last_page, Vec::with_capacity(PAGE_BYTES.next_power_of_two()));
            *slots.change(self.lane.slot(self.last_number)) = PageContent::Queued(full);
            self.last_number += 1;
        }
        let (page, gap) = (&mut self.last_page, TimeDelta::between(self.last_time, time));
        let start = page.len();
        codec::append(&(gap, values), page).expect("values always encode");
        let length = page.len() - start;
        if length >= LONG.into() {
            page.extend((length as u64).to_le_bytes());
        }
        page.push(length.try_into().unwrap_or(LONG));
        (self.len, self.last_time) = (self.len + 1, time);
    }

    /// Removes entries from the back for as long as `is_unwanted` says so.
    pub fn drop_back(&mut self, slots: &mut dyn Slots, is_unwanted: impl Fn(&PageEntry) -> bool) {
        while let Some(start) = last_start(&self.last_page) {
            let (gap, values, _) = read(&self.last_page[start..]);
            if !is_unwanted(&PageEntry::new(self.last_time, values)) {
                return;
            }
            if self.len == 1 {
                return self.clear(slots);
            }
            self.last_page.truncate(start);
            (self.len, self.last_time) = (self.len - 1, gap.before(self.last_time));
            if self.last_page.is_empty() {
                self.last_page = self.bytes((self.last_number - 1, 0), slots).to_vec();
                self.last_number -= 1;
                slots.remove(self.lane.slot(self.last_number));
            }
        }
    }

    /// Takes the first entry if its time is at or before `time`.
    #[inline]
    pub fn pop_through(&mut self, time: Timestamp, slots: &mut dyn Slots) -> Option<PageEntry> {
        (!self.is_empty() && self.first_time <= time).then(|| self.pop(slots))
    }

    fn pop(&mut self, slots: &mut dyn Slots) -> PageEntry {
        let ((number, offset), bytes) = (self.front, self.bytes(self.front, slots));
        let (_, values, rest) = read(bytes);
        let (entry, size) = (PageEntry::new(self.first_time, values), bytes.len() - rest.len());
        if self.len == 1 {
            self.clear(slots);
            return entry;
        }
        if rest.is_empty() {
            slots.remove(self.lane.slot(number));
            self.front = (number + 1, 0);
        } else {
            self.front = (number, offset + size);
        }
        let gap = codec::decode(self.bytes(self.front, slots)).unwrap_or(TimeDelta::Nanos(0));
        (self.len, self.first_time) = (self.len - 1, gap.after(self.first_time));
        entry
    }

    pub fn drop_through(&mut self, time: Timestamp, slots: &mut dyn Slots) {
        while self.pop_through(time, slots).is_some() {}
    }

    pub fn clear(&mut self, slots: &mut dyn Slots) {
        (self.front.0..self.last_number).for_each(|number| slots.remove(self.lane.slot(number)));
        *self = Self::new(self.lane);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, VecDeque};

    use super::*;

    impl Slots for BTreeMap<i64, PageContent> {
        fn peek(&mut self, slot: i64) -> Option<&PageContent> {
            self.get(&slot)
        }

        fn change(&mut self, slot: i64) -> &mut PageContent {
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
            let (mut queue, mut slots, mut model) =
                (PagedQueue::new(SlotRange::HISTORY), BTreeMap::new(), VecDeque::new());
            let mut next = Timestamp::from_seconds(-100);
            for _ in 0..60 {
                let most = [3, 100][random.usize(..2)];
                let count = random.usize(1..=most);
                match random.u8(..9) {
                    0..=3 => {
                        for _ in 0..count {
                            next = next.saturating_add_nanos([0, 1, 1_000_000, 999_999_999][random.usize(..4)]);
                            let length = [0, 1, random.usize(240..260), 2 * PAGE_BYTES][random.usize(..4)];
                            let values = vec![Value::from("x".repeat(length)); random.usize(..2)];
                            queue.push(next, &values, &mut slots);
                            model.push_back(PageEntry::new(next, values));
                        }
                    }
                    4 | 5 => {
                        let from = model.iter().rev().take(count).next_back().map_or(next, |entry| entry.time);
                        queue.drop_back(&mut slots, |entry| entry.time >= from);
                        model.retain(|entry| entry.time < from);
                    }
                    6 | 7 => {
                        let last = model.iter().take(count).next_back().map_or(next, |entry| entry.time);
                        while let Some(entry) = model.pop_front_if(|entry| entry.time <= last) {
                            assert_eq!(queue.pop_through(last, &mut slots), Some(entry), "seed {seed}");
                        }
                        assert_eq!(queue.pop_through(last, &mut slots), None, "seed {seed}");
                    }
                    _ => {
                        queue.clear(&mut slots);
                        model.clear();
                    }
                }
                assert_eq!(model, queue.entries(&mut slots), "seed {seed}");
                assert_eq!((queue.len(), queue.front(&mut slots).as_ref()), (model.len() as u64, model.front()));
                assert_eq!(slots.len() as u64, queue.last_number - queue.front.0, "seed {seed}");
            }
        }
    }
}
