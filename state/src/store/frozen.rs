//! A group's log and snapshot as they were at one moment, however they change afterwards.

use std::collections::BTreeMap;
use std::sync::{Arc, MutexGuard, PoisonError};

use bytes::Bytes;
use redb::{ReadTransaction, ReadableDatabase};

use super::log::{Location, read_entry};
use super::tables::{LOG, snapshot_table_name};
use super::{Store, StoredRows, staging};
use crate::keyed::{Image, Rows};
use crate::{GroupId, StoreError};

/// The store holds them, so that closing it frees its file whoever still has a [`FrozenGroup`].
#[derive(Default)]
pub(super) struct Transactions {
    pub open: BTreeMap<u64, Arc<ReadTransaction>>,
    last_number: u64,
}

/// Keeps one of them open.
pub(super) struct Hold {
    store: Arc<Store>,
    number: u64,
}

/// While it or its rows live, the store's file doesn't use again the space that commits free.
pub struct FrozenGroup {
    hold: Arc<Hold>,
    rows: Arc<dyn Rows>,
    first_index: u64,
    entries: Vec<Location>,
}

impl Store {
    /// Freezes `group` up to its durable entry at `last`. Its last snapshot must be stored, if only staged.
    pub fn freeze(self: &Arc<Self>, group: GroupId, last: u64) -> Result<FrozenGroup, StoreError> {
        self.using(|database, _| {
            let transaction = Arc::new(database.begin_read()?);
            let staged = staging::staged(&transaction, group)?;
            let (base, entries) = self.index().groups.get(&group).map_or_else(Default::default, |it| {
                let base = it.record.snapshot.index;
                (base, it.entries.iter().take(last.saturating_sub(base) as usize).copied().collect())
            });
            let mut frozen = self.frozen();
            let number = frozen.last_number + 1;
            frozen.last_number = number;
            frozen.open.insert(number, transaction);
            let hold = Arc::new(Hold { store: self.clone(), number });
            let rows: Arc<dyn Rows> = Arc::new(StoredRows {
                store: self.clone(),
                table: snapshot_table_name(group),
                frozen: Some(hold.clone()),
            });
            let rows = staged.iter().fold(rows, |rows, changes| Arc::new(Image::new(rows, changes)));
            Ok(FrozenGroup { hold, rows, first_index: base + 1, entries })
        })
    }

    pub(super) fn frozen(&self) -> MutexGuard<'_, Transactions> {
        self.frozen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Hold {
    pub fn transaction(&self) -> Result<Arc<ReadTransaction>, StoreError> {
        self.store.frozen().open.get(&self.number).cloned().ok_or(StoreError::Closed)
    }
}

impl FrozenGroup {
    /// The rows of its snapshot.
    pub fn rows(&self) -> Arc<dyn Rows> {
        self.rows.clone()
    }

    /// Each entry after the snapshot, with its index.
    pub fn entries(&self) -> impl Iterator<Item = Result<(u64, Bytes), StoreError>> {
        (self.first_index..).zip(&self.entries).map(|(index, location)| {
            self.hold
                .store
                .using(|_, _| Ok((index, read_entry(&self.hold.transaction()?.open_table(LOG)?, *location)?)))
        })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.store.frozen().open.remove(&self.number);
    }
}
