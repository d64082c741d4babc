//! The records of one write that Kinesis doesn't have yet.

use std::collections::{BTreeSet, HashMap};

struct QueuedRecord {
    bytes: usize,
    /// The record that must wait until this one is stored.
    successor: Option<usize>,
}

/// Kinesis may store the records of a request in any order, and may refuse any of them. So a key keeps its order only
/// if no more than one of its records is ever under way.
#[derive(Default)]
pub(super) struct Backlog {
    records: Vec<QueuedRecord>,
    /// Those that may be sent. The oldest go first, so a busy key, which falls behind, is in every request.
    ready: BTreeSet<usize>,
}

impl Backlog {
    pub fn new<'a>(records: impl IntoIterator<Item = (&'a str, usize)>, keeps_order: bool) -> Self {
        let (mut backlog, mut last_of_key) = (Self::default(), HashMap::new());
        for (index, (key, bytes)) in records.into_iter().enumerate() {
            backlog.records.push(QueuedRecord { bytes, successor: None });
            match keeps_order.then(|| last_of_key.insert(key, index)).flatten() {
                Some(last) => backlog.records[last].successor = Some(index),
                None => _ = backlog.ready.insert(index),
            }
        }
        backlog
    }

    /// Whether all is stored, provided that whatever was taken is settled.
    pub fn is_empty(&self) -> bool {
        self.ready.is_empty()
    }

    /// How many records it started with.
    pub fn total(&self) -> usize {
        self.records.len()
    }

    /// The next request and its bytes. A record that is larger than `most_bytes` goes alone.
    pub fn take(&mut self, most_records: usize, most_bytes: usize) -> (Vec<usize>, usize) {
        let (mut taken, mut bytes) = (Vec::new(), 0);
        while let Some(&next) = self.ready.first()
            && (taken.is_empty() || taken.len() < most_records && bytes + self.records[next].bytes <= most_bytes)
        {
            self.ready.remove(&next);
            taken.push(next);
            bytes += self.records[next].bytes;
        }
        (taken, bytes)
    }

    /// Says what became of a record that was taken.
    pub fn settle(&mut self, record: usize, is_stored: bool) {
        self.ready.extend(if is_stored { self.records[record].successor } else { Some(record) });
    }
}
