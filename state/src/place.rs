use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::{Key, Timestamp};

/// Where an event stands in the order of all events: by time, then by split, then by position in the split.
///
/// Results of an earlier stage go by time, then key. A place never depends on threads, key groups or crashes, so an
/// aggregate that breaks ties by it gives the same result every time.
#[derive(Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    /// The event's time.
    pub time: Timestamp,
    /// The source or stage in the upper half, and the split's rank in the lower.
    pub stream: u64,
    /// The key that an earlier stage made this result for. Empty for a source's record.
    pub key: Key,
    /// The record's position in its split, or the result's among those of the same time and key.
    pub position: u64,
    /// Tells apart the events that `flat_map` made from one record.
    pub ordinal: u32,
}

impl Place {
    /// The event's time.
    #[inline]
    pub fn time(&self) -> Timestamp {
        self.time
    }
}

impl Clone for Place {
    #[inline]
    fn clone(&self) -> Self {
        Self { key: self.key.clone(), ..*self }
    }

    #[inline(always)]
    fn clone_from(&mut self, other: &Self) {
        (self.time, self.stream, self.position, self.ordinal) =
            (other.time, other.stream, other.position, other.ordinal);
        if !(self.key.is_empty() && other.key.is_empty()) {
            self.key.clone_from(&other.key);
        }
    }
}

impl Ord for Place {
    /// The time nearly always decides, so only that is inlined.
    #[inline(always)]
    fn cmp(&self, other: &Self) -> Ordering {
        #[inline(never)]
        fn at_one_time(left: &Place, right: &Place) -> Ordering {
            (left.stream, &left.key, left.position, left.ordinal).cmp(&(
                right.stream,
                &right.key,
                right.position,
                right.ordinal,
            ))
        }

        if self.time == other.time { at_one_time(self, other) } else { self.time.cmp(&other.time) }
    }
}

impl PartialOrd for Place {
    #[inline(always)]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }

    #[inline(always)]
    fn lt(&self, other: &Self) -> bool {
        self.time <= other.time && (self.time != other.time || self.cmp(other).is_lt())
    }

    #[inline(always)]
    fn gt(&self, other: &Self) -> bool {
        other.lt(self)
    }
}
