//! Copies a store of format 1 into a new one. The old one is only read, so a crash on the way loses nothing.
//!
//! Format 1 has the same tables and frames, but no value says its version.

use std::sync::Arc;

use bytes::Bytes;
use redb::{ReadTransaction, ReadableDatabase, ReadableTable, TableError};

use super::held::HeldDisk;
use super::log::{self, GroupIndex, LogIndex};
use super::tables::{ByteTable, GROUPS, LOG, ROOT, Root, VALUES, checked, snapshot_table_name};
use super::{Disk, Store, StoreError, Write, diagnose, guarded, open_database};
use crate::codec::CodecError;
use crate::codec::decode_stored;
use crate::keyed::Changes;
use crate::version::Versions;
use crate::version::decode_format_1;
use crate::{GroupId, LogPoint};

/// How much is held in memory, and written in one commit.
const BATCH_BYTES: usize = 8 << 20;

/// Says what each value of format 1 becomes, since a store knows them only as bytes.
pub trait Migration {
    /// One of the node's own values. All of them come before any group.
    fn value(&mut self, name: &str, value: &[u8]) -> Result<Vec<u8>, CodecError>;
    /// Whether a group belongs to a job. One that doesn't was about to be removed.
    fn has_job(&self, group: GroupId) -> bool;
    /// A copy's promise.
    fn promise(&self, promise: &[u8]) -> Result<Vec<u8>, CodecError>;
    /// A row of a group's snapshot, which may become several. They come in the order of their keys.
    fn row(&self, group: GroupId, key: &[u8], value: &[u8], rows: &mut Changes) -> Result<(), CodecError>;
    /// An entry of a group's log.
    fn entry(&self, group: GroupId, entry: &[u8]) -> Result<Bytes, CodecError>;
}

fn unreadable(error: CodecError) -> StoreError {
    StoreError::Internal(format!("it can't be migrated: {error}"))
}

/// Fills the empty disk `new` with what `old` holds.
pub(super) fn migrate(old: Arc<dyn Disk>, new: Arc<dyn Disk>, migration: &mut dyn Migration) -> Result<(), StoreError> {
    let old = HeldDisk::new(old);
    let copied = guarded(|| {
        let database = open_database(&old, true)?;
        let reading = database.begin_read()?;
        let (mut root, mut values) = (None::<Root>, Vec::new());
        each_row(&reading, VALUES, |name, value| {
            match String::from_utf8_lossy(name) {
                _ if name == ROOT => root = Some(decode_stored(value)?),
                name => values.push(Write::Value(name.to_string(), migration.value(&name, value).map_err(unreadable)?)),
            }
            Ok(())
        })?;
        let root = root.ok_or_else(|| StoreError::Damaged("it has no id".into()))?;
        let mut index = LogIndex { start: root.log_start, ..LogIndex::default() };
        each_row(&reading, GROUPS, |group, record| {
            index
                .groups
                .insert(decode_stored(group)?, GroupIndex { record: decode_format_1(record)?, ..Default::default() });
            Ok(())
        })?;
        index.recover(&reading.open_table(LOG)?)?;

        Store::format(new.clone(), root.id, Versions::RELEASE)?;
        let mut target = Target { store: Store::open(new, Versions::RELEASE)?, writes: values, bytes: 0 };
        for (id, group) in index.groups.iter().filter(|(id, _)| migration.has_job(**id)) {
            copy_group(&reading, *id, group, migration, &mut target)?;
        }
        target.store.commit(&target.writes)
    });
    copied.map_err(|error| diagnose(error, &old))
}

fn copy_group(
    reading: &ReadTransaction,
    id: GroupId,
    GroupIndex { record, entries }: &GroupIndex,
    migration: &dyn Migration,
    target: &mut Target,
) -> Result<(), StoreError> {
    if !record.promise.is_empty() {
        target.push(Write::Promise(id, migration.promise(&record.promise).map_err(unreadable)?), 0)?;
    }
    let (mut rows, mut bytes) = (Changes::default(), 0);
    each_row(reading, ByteTable::new(&snapshot_table_name(id)), |key, value| {
        migration.row(id, key, value, &mut rows).map_err(unreadable)?;
        bytes += key.len() + value.len();
        if bytes >= BATCH_BYTES {
            target.push(Write::Rows(id, std::mem::take(&mut rows)), std::mem::take(&mut bytes))?;
        }
        Ok(())
    })?;
    target.push(Write::Rows(id, rows), bytes)?;
    target.push(Write::Trim(id, record.snapshot), 0)?;
    let log = reading.open_table(LOG)?;
    for (index, location) in (record.snapshot.index + 1..).zip(entries) {
        let entry = migration.entry(id, &log::read_entry(&log, *location)?).map_err(unreadable)?;
        let bytes = entry.len();
        target.push(Write::Append(id, LogPoint { epoch: location.epoch, index }, entry), bytes)?;
    }
    Ok(())
}

fn each_row(
    reading: &ReadTransaction,
    table: ByteTable<'_>,
    mut visit: impl FnMut(&[u8], &[u8]) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    let table = match reading.open_table(table) {
        Err(TableError::TableDoesNotExist(_)) => return Ok(()),
        table => table?,
    };
    for row in table.iter()? {
        let (key, sealed) = row?;
        visit(key.value(), checked(key.value(), sealed.value())?)?;
    }
    Ok(())
}

/// The new store, and what waits to be written to it.
struct Target {
    store: Store,
    writes: Vec<Write>,
    bytes: usize,
}

impl Target {
    fn push(&mut self, write: Write, bytes: usize) -> Result<(), StoreError> {
        self.writes.push(write);
        self.bytes += bytes;
        if self.bytes >= BATCH_BYTES {
            self.store.commit(&std::mem::take(&mut self.writes))?;
            self.bytes = 0;
        }
        Ok(())
    }
}
