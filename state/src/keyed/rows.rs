use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use crate::codec::{self, CodecError};
use crate::{Key, StoreError};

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
    Store(#[from] StoreError),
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
    /// Its [parts](Changes::split) share them.
    bytes: Arc<Vec<u8>>,
    changes: Vec<Change>,
}

#[derive(Clone, Copy, Debug)]
struct Change {
    /// The first bytes of its key, which decide most comparisons.
    head: u64,
    start: usize,
    key_length: u32,
    /// `None` if the row is removed.
    value_length: Option<u32>,
}

impl Change {
    fn key<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.start..][..self.key_length as usize]
    }
}

impl Changes {
    /// None yet, but with room for so many `rows` and `bytes`.
    pub fn with_capacity(rows: usize, bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes).into(), changes: Vec::with_capacity(rows) }
    }

    /// Sets a row.
    pub fn set(&mut self, key: &[u8], value: &[u8]) {
        self.push(key, Some(value));
    }

    /// Removes a row.
    pub fn remove(&mut self, key: &[u8]) {
        self.push(key, None);
    }

    fn push(&mut self, key: &[u8], value: Option<&[u8]>) {
        let (bytes, value_length) = (Arc::make_mut(&mut self.bytes), value.map(|value| value.len() as u32));
        let padded = || std::array::from_fn(|at| key.get(at).copied().unwrap_or(0));
        let head = u64::from_be_bytes(key.first_chunk().copied().unwrap_or_else(padded));
        self.changes.push(Change { head, start: bytes.len(), key_length: key.len() as u32, value_length });
        bytes.extend_from_slice(key);
        bytes.extend_from_slice(value.unwrap_or_default());
    }

    /// How many rows it sets or removes, and the bytes that it holds.
    pub fn size(&self) -> (usize, usize) {
        (self.changes.len(), self.bytes.len())
    }

    /// Puts them in the order of their keys, which the store would otherwise do while the log waits.
    pub fn sort(&mut self) {
        let bytes = &self.bytes[..];
        self.changes.sort_by_key(|change| change.head);
        for alike in self.changes.chunk_by_mut(|a, b| a.head == b.head) {
            alike.sort_by(|a, b| a.key(bytes).cmp(b.key(bytes)));
        }
    }

    /// Each row's key, with its new value if it has one. Of two with one key, the later counts.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.changes.iter().map(|change| {
            let value = |length: u32| &self.bytes[change.start + change.key_length as usize..][..length as usize];
            (change.key(&self.bytes), change.value_length.map(value))
        })
    }

    /// The same changes in their order, in about so many `parts`.
    pub fn split(&self, parts: usize) -> Vec<Self> {
        let part = |changes: &[Change]| Self { bytes: self.bytes.clone(), changes: changes.to_vec() };
        self.changes.chunks(self.changes.len().div_ceil(parts).max(1)).map(part).collect()
    }

    /// Its bytes as they lie, and where each change is among them.
    pub(crate) fn encode(&self) -> Vec<u8> {
        let places: Vec<_> = self.changes.iter().map(|it| (it.start, it.key_length, it.value_length)).collect();
        codec::encode(&(serde_bytes::Bytes::new(&self.bytes), places))
    }

    /// Reads what [`Changes::encode`] gave.
    pub(crate) fn decode(encoded: &[u8]) -> Result<Self, StoreError> {
        let (bytes, places): (&[u8], Vec<(usize, usize, _)>) = codec::decode_stored(encoded)?;
        let mut changes = Self::default();
        for (start, key_length, value_length) in places {
            let found = bytes.get(start..).and_then(|rest| rest.split_at_checked(key_length));
            let found = found.filter(|(_, rest)| Some(rest.len()) >= value_length);
            let (key, rest) = found.ok_or_else(|| StoreError::Damaged("a staged snapshot is malformed".into()))?;
            changes.push(key, value_length.map(|length| &rest[..length]));
        }
        Ok(changes)
    }

    /// The last change of each row, in the order of their keys.
    pub(crate) fn net(&self) -> Vec<(&[u8], Option<&[u8]>)> {
        let mut changes: Vec<_> = self.iter().collect();
        changes.sort_by_key(|(key, _)| *key);
        changes.dedup_by(|later, earlier| {
            let is_same = later.0 == earlier.0;
            *earlier = if is_same { *later } else { *earlier };
            is_same
        });
        changes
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
