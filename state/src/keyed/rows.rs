use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use crate::Key;
use crate::codec::CodecError;

/// A row of a snapshot: its key and its value.
pub type StoredRow = (Vec<u8>, Vec<u8>);

/// The rows of one group's last durable snapshot, in the order of their keys.
pub trait Rows: Send + Sync {
    /// The value of one row.
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StateError>;

    /// Up to `limit` rows whose keys are `from` or above. Fewer come back if they are large, but none only at the end.
    fn scan(&self, from: &[u8], limit: usize) -> Result<Vec<StoredRow>, StateError>;

    /// As [`Rows::scan`], for rows whose keys are `from` or below, the highest first.
    fn scan_back(&self, from: &[u8], limit: usize) -> Result<Vec<StoredRow>, StateError>;
}

/// State could not be read or written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StateError {
    /// The store failed.
    #[error(transparent)]
    Store(#[from] crate::StoreError),
    /// The job's own type is at fault.
    #[error(transparent)]
    Codec(#[from] CodecError),
    /// The log has rules that this node can't compile.
    #[error("this node can't compile the rules that the job was changed to: {0}")]
    Uncompiled(String),
}

/// The first byte of a row's key. The numbers are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum RowPrefix {
    /// One row with the group's marks, outbox, counts and whatever else is bounded, then one for each change of rules.
    Header = 0,
    /// Keyed state.
    Cells = 1,
    /// Event-time timers.
    Agenda = 2,
    /// Processing-time timers.
    ClockTimers = 3,
    /// The keys to call at the end of the input.
    Endings = 4,
    /// The calls of a behaviour for each key, while history is kept.
    Journal = 5,
    /// Each key's state from before the calls in the journal.
    Bases = 6,
    /// When each key's oldest page of the journal expires.
    Expiries = 7,
    /// Large values of the other sections' further slots.
    Bulk = 8,
    /// Events that wait for the watermark.
    Waiting = 9,
    /// The time of each key that has gone ahead of the watermark.
    Ahead = 10,
    /// The same keys by that time.
    AheadByTime = 11,
    /// A suspended call of the behaviour, and the calls that wait behind it.
    Backlog = 12,
    /// One row that says which of its job's plans the snapshot was made under.
    Footing = 13,
}

/// Writes a key so that rows sort as keys do, whatever follows it.
pub(super) fn push_key(key: &Key, out: &mut Vec<u8>) {
    // UTF-8 never holds 0xFF, so adding one can't overflow, and leaves 0 free to end the key.
    out.extend(key.as_str().bytes().map(|byte| byte + 1));
    out.push(0);
}

/// Reads what [`push_key`] wrote, and returns what follows it too.
pub(super) fn take_key(bytes: &[u8]) -> Option<(Key, &[u8])> {
    let end = bytes.iter().position(|&byte| byte == 0)?;
    let text = String::from_utf8(bytes[..end].iter().map(|byte| byte - 1).collect()).ok()?;
    Some((Key::new(&text), &bytes[end + 1..]))
}

/// A signed number as bytes that sort as it does.
pub(super) fn sortable(number: i64) -> [u8; 8] {
    (number ^ i64::MIN).to_be_bytes()
}

/// The rows that a snapshot sets and removes, packed so that a million of them cost two allocations.
#[derive(Debug, Default)]
pub struct Changes {
    bytes: Vec<u8>,
    /// The length of each key, and of its value unless the row is removed.
    lengths: Vec<(u32, Option<u32>)>,
}

impl Changes {
    /// Sets a row.
    pub fn set(&mut self, key: &[u8], value: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value);
        self.lengths.push((key.len() as u32, Some(value.len() as u32)));
    }

    /// Removes a row.
    pub fn remove(&mut self, key: &[u8]) {
        self.bytes.extend_from_slice(key);
        self.lengths.push((key.len() as u32, None));
    }

    /// How many rows it sets or removes, and the bytes that it holds.
    pub fn size(&self) -> (usize, usize) {
        (self.lengths.len(), self.bytes.len())
    }

    /// Each row's key, with its new value if it has one.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut rest = self.bytes.as_slice();
        let mut take = move |length: u32| {
            let (taken, after) = rest.split_at(length as usize);
            rest = after;
            taken
        };
        self.lengths.iter().map(move |&(key, value)| (take(key), value.map(&mut take)))
    }
}

/// A snapshot in memory, for running a behaviour without a store.
#[derive(Debug, Default)]
pub struct MemoryRows(Mutex<BTreeMap<Vec<u8>, Vec<u8>>>);

impl MemoryRows {
    /// Makes the changes.
    pub fn apply(&self, changes: &Changes) {
        let mut rows = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        for (key, value) in changes.iter() {
            match value {
                Some(value) => rows.insert(key.to_vec(), value.to_vec()),
                None => rows.remove(key),
            };
        }
    }
}

impl Rows for MemoryRows {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StateError> {
        Ok(self.0.lock().unwrap_or_else(PoisonError::into_inner).get(key).cloned())
    }

    fn scan(&self, from: &[u8], limit: usize) -> Result<Vec<StoredRow>, StateError> {
        let rows = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(rows.range(from.to_vec()..).take(limit).map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    fn scan_back(&self, from: &[u8], limit: usize) -> Result<Vec<StoredRow>, StateError> {
        let rows = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(rows.range(..=from.to_vec()).rev().take(limit).map(|(key, value)| (key.clone(), value.clone())).collect())
    }
}
