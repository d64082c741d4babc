use serde::{Deserialize, Serialize};

use crate::{Key, Timestamp};

/// Where an event stands in the order of all events: by time, then by split, then by position in the split.
///
/// Results of an earlier stage go by time, then key. A place never depends on threads, key groups or crashes, so an
/// aggregate that breaks ties by it gives the same result every time.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Place {
    /// The event's time.
    #[doc(hidden)]
    pub time: Timestamp,
    /// The source or stage in the upper half, and the split's rank in the lower.
    #[doc(hidden)]
    pub stream: u64,
    /// The key that an earlier stage made this result for. Empty for a source's record.
    #[doc(hidden)]
    pub key: Key,
    /// The record's position in its split, or the result's among those of the same time and key.
    #[doc(hidden)]
    pub position: u64,
    /// Tells apart the events that `flat_map` made from one record.
    #[doc(hidden)]
    pub ordinal: u32,
}

impl Place {
    /// The event's time.
    #[inline]
    pub fn time(&self) -> Timestamp {
        self.time
    }
}
