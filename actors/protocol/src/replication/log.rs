use std::collections::VecDeque;

use bytes::Bytes;
use keyweir_state::keyed::{Row, StateError};
use keyweir_state::store::StoredGroup;
use keyweir_state::{LogPoint, StoreError};

/// Reads what one copy has made durable.
pub trait Reader {
    /// An entry, unless it has been trimmed.
    fn entry(&self, index: u64) -> Result<Option<Bytes>, StoreError>;
    /// See [`Rows::scan`](keyweir_state::keyed::Rows::scan).
    fn scan(&self, from: &[u8], limit: usize) -> Result<Vec<Row>, StateError>;
}

#[derive(Debug)]
struct Slot {
    epoch: u64,
    bytes: u32,
    /// Kept until it is durable, applied and mirrored.
    entry: Option<Bytes>,
}

/// One copy's log after its snapshot.
#[derive(Debug, Default)]
pub(super) struct Log {
    base: LogPoint,
    slots: VecDeque<Slot>,
    bytes: u64,
    /// No entry up to this index is in memory.
    released: u64,
}

impl Log {
    pub fn new(stored: &StoredGroup) -> Self {
        let slots: VecDeque<_> =
            stored.entries.iter().map(|&(epoch, bytes)| Slot { epoch, bytes, entry: None }).collect();
        Self { base: stored.snapshot, bytes: slots.iter().map(|slot| u64::from(slot.bytes)).sum(), slots, released: 0 }
    }

    pub fn starting_at(base: LogPoint) -> Self {
        Self { base, ..Self::default() }
    }

    /// The last entry in the snapshot.
    pub fn base(&self) -> LogPoint {
        self.base
    }

    pub fn last_index(&self) -> u64 {
        self.base.index + self.slots.len() as u64
    }

    /// How many entries it has, and how many bytes.
    pub fn size(&self) -> (usize, u64) {
        (self.slots.len(), self.bytes)
    }

    fn slot(&self, index: u64) -> Option<&Slot> {
        self.slots.get(index.checked_sub(self.base.index + 1)? as usize)
    }

    /// The point at `index`, from the base to the last entry.
    pub fn point(&self, index: u64) -> Option<LogPoint> {
        if index == self.base.index {
            Some(self.base)
        } else {
            self.slot(index).map(|slot| LogPoint { index, epoch: slot.epoch })
        }
    }

    /// The size of the entries after `after`, up to `last`.
    pub fn bytes_between(&self, after: u64, last: u64) -> usize {
        (after + 1..=last).filter_map(|index| self.slot(index)).map(|slot| slot.bytes as usize).sum()
    }

    pub fn entry(&self, index: u64, reader: &dyn Reader) -> Result<Bytes, StoreError> {
        if let Some(entry) = self.slot(index).and_then(|slot| slot.entry.clone()) {
            return Ok(entry);
        }
        reader.entry(index)?.ok_or_else(|| StoreError::Damaged(format!("the log misses entry {index}")))
    }

    /// Adds an entry in place of any at or after its index.
    pub fn put(&mut self, point: LogPoint, entry: Bytes) {
        let replaced = self.slots.drain((point.index - self.base.index - 1) as usize..);
        self.bytes = self.bytes + entry.len() as u64 - replaced.map(|slot| u64::from(slot.bytes)).sum::<u64>();
        self.released = self.released.min(point.index - 1);
        self.slots.push_back(Slot { epoch: point.epoch, bytes: entry.len() as u32, entry: Some(entry) });
    }

    /// Frees the memory of the entries up to `index`.
    pub fn release(&mut self, index: u64) {
        for index in self.released.max(self.base.index)..index {
            self.slots[(index - self.base.index) as usize].entry = None;
        }
        self.released = self.released.max(index);
    }

    /// Drops the entries up to `base`.
    pub fn trim(&mut self, base: LogPoint) {
        let trimmed = self.slots.drain(..(base.index - self.base.index) as usize);
        self.bytes -= trimmed.map(|slot| u64::from(slot.bytes)).sum::<u64>();
        self.base = base;
    }
}
