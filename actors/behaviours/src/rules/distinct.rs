//! The different values among a key's recent events. They lie across its slots, so there may be any number.

use compact_str::ToCompactString;
use keyweir_state::{Timestamp, Value};
use serde::{Deserialize, Serialize};

use super::pages::{PageEntry, SlotRange, Slots};
use super::queue::PagedQueue;
use crate::aggregate::accumulators::Count;
use crate::expression::convert::text;

#[derive(Serialize, Deserialize)]
pub(super) struct DistinctValues {
    count: Count,
    /// Each value with the time of its latest event, in the slot that its hash names.
    latest: SlotRange,
    /// The values in the order in which they may expire.
    seen: PagedQueue,
}

impl DistinctValues {
    pub fn new(lanes: &mut SlotRange) -> Self {
        Self { count: Count::default(), latest: lanes.fresh(), seen: PagedQueue::new(lanes.fresh()) }
    }

    pub fn count(&self) -> u64 {
        self.count.get()
    }

    fn slot(&self, value: &Value) -> i64 {
        self.latest.slot(xxhash_rust::xxh3::xxh3_64(text(value).as_bytes()))
    }

    /// Values are compared as text, like keys.
    pub fn add(&mut self, time: Timestamp, value: &Value, slides: bool, slots: &mut dyn Slots) {
        let value = Value::Text(value.to_compact_string());
        let slot = self.slot(&value);
        match slots.peek_entries(slot).iter().position(|known| *known.value(0) == value) {
            Some(_) if !slides => return,
            Some(index) => slots.entries(slot)[index].time = time,
            None => {
                self.count.add();
                slots.entries(slot).push(PageEntry::new(time, [value.clone()]));
            }
        }
        self.seen.push(time, &[value], slots);
    }

    pub fn expire(&mut self, time: Timestamp, slots: &mut dyn Slots) {
        while let Some(entry) = self.seen.pop_through(time, slots) {
            let slot = self.slot(entry.value(0));
            let bucket = slots.peek_entries(slot);
            let is_expired = |known: &PageEntry| known.values == entry.values && known.time <= time;
            let Some(index) = bucket.iter().position(is_expired) else { continue };
            self.count.retract();
            if bucket.len() == 1 {
                slots.remove(slot);
            } else {
                slots.entries(slot).remove(index);
            }
        }
    }
}
