use std::collections::VecDeque;

use bytes::Bytes;
use keyweir_state::keyed::{StateError, StoredRow};
use keyweir_state::store::StoredGroup;
use keyweir_state::{LogPoint, StoreError};

/// What a log holds after its last snapshot.
#[derive(Clone, Copy, Debug)]
pub struct LogSize {
    /// How many entries.
    pub entries: usize,
    /// Their length.
    pub bytes: u64,
}

/// Reads what one copy has made durable.
pub trait LogReader {
    /// An entry, unless it has been trimmed.
    fn entry(&self, index: u64) -> Result<Option<Bytes>, StoreError>;
    /// See [`Rows::scan`](keyweir_state::keyed::Rows::scan).
    fn scan(&self, from: &[u8], limit: usize) -> Result<Vec<StoredRow>, StateError>;
}

#[derive(Debug)]
struct Logged {
    epoch: u64,
    bytes: u32,
    /// Kept until it is durable, applied and mirrored.
    entry: Option<Bytes>,
}

/// One copy's log after its snapshot.
#[derive(Debug, Default)]
pub(super) struct Log {
    base: LogPoint,
    entries: VecDeque<Logged>,
    bytes: u64,
    /// No entry up to this index is in memory.
    released: u64,
}

impl Log {
    pub fn new(stored: &StoredGroup) -> Self {
        let entries: VecDeque<_> =
            stored.entries.iter().map(|&(epoch, bytes)| Logged { epoch, bytes, entry: None }).collect();
        Self {
            base: stored.snapshot,
            bytes: entries.iter().map(|logged| u64::from(logged.bytes)).sum(),
            entries,
            released: 0,
        }
    }

    pub fn starting_at(base: LogPoint) -> Self {
        Self { base, ..Self::default() }
    }

    /// The last entry in the snapshot.
    pub fn base(&self) -> LogPoint {
        self.base
    }

    pub fn last_index(&self) -> u64 {
        self.base.index + self.entries.len() as u64
    }

    pub fn size(&self) -> LogSize {
        LogSize { entries: self.entries.len(), bytes: self.bytes }
    }

    fn logged(&self, index: u64) -> Option<&Logged> {
        self.entries.get(index.checked_sub(self.base.index + 1)? as usize)
    }

    /// The point at `index`, from the base to the last entry.
    pub fn point(&self, index: u64) -> Option<LogPoint> {
        if index == self.base.index {
            Some(self.base)
        } else {
            self.logged(index).map(|logged| LogPoint { index, epoch: logged.epoch })
        }
    }

    /// The size of the entries after `after`, up to `last`.
    pub fn bytes_between(&self, after: u64, last: u64) -> usize {
        (after + 1..=last).filter_map(|index| self.logged(index)).map(|logged| logged.bytes as usize).sum()
    }

    pub fn entry(&self, index: u64, reader: &dyn LogReader) -> Result<Bytes, StoreError> {
        if let Some(entry) = self.logged(index).and_then(|logged| logged.entry.clone()) {
            return Ok(entry);
        }
        reader.entry(index)?.ok_or_else(|| StoreError::Damaged(format!("the log misses entry {index}")))
    }

    /// Adds an entry in place of any at or after its index.
    pub fn put(&mut self, point: LogPoint, entry: Bytes) {
        let follows = self.base.index + 1..=self.last_index() + 1;
        assert!(follows.contains(&point.index), "entry {} is not in {follows:?}", point.index);
        let replaced = self.entries.drain((point.index - self.base.index - 1) as usize..);
        self.bytes = self.bytes + entry.len() as u64 - replaced.map(|logged| u64::from(logged.bytes)).sum::<u64>();
        self.released = self.released.min(point.index - 1);
        self.entries.push_back(Logged { epoch: point.epoch, bytes: entry.len() as u32, entry: Some(entry) });
    }

    /// Frees the memory of the entries up to `index`.
    pub fn release(&mut self, index: u64) {
        for index in self.released.max(self.base.index)..index {
            self.entries[(index - self.base.index) as usize].entry = None;
        }
        self.released = self.released.max(index);
    }

    /// Drops the entries up to `base`.
    pub fn trim(&mut self, base: LogPoint) {
        let trimmed = self.entries.drain(..(base.index - self.base.index) as usize);
        self.bytes -= trimmed.map(|logged| u64::from(logged.bytes)).sum::<u64>();
        self.base = base;
    }
}
