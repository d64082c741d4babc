//! Turns many groups' writes into one transaction.

use std::collections::BTreeSet;

use bytes::Bytes;
use redb::{ReadableTable, TableDefinition, WriteTransaction};

use super::log::{GroupIndex, Location, LogIndex, ROW_BYTES, push_frame};
use super::tables::{ByteTable, GROUPS, LOG, ROOT, Root, VALUES, get, put, put_bytes, snapshot_table_name};
use super::{StoreError, blocks, staging};
use crate::keyed::Changes;
use crate::version::Version;
use crate::{GroupId, LogPoint, StoreId, codec};

/// A commit removes this many of the log's dead rows, and twice as many as it adds. All at once could stall the log for
/// a tenth of a second.
const ROWS_TRIMMED_AT_ONCE: usize = 8;

/// One change to a store.
#[derive(Debug)]
pub enum Write {
    /// Adds an entry to a group's log, in place of any at or after its index.
    Append(GroupId, LogPoint, Bytes),
    /// Sets what a copy must remember of the protocol.
    Promise(GroupId, Vec<u8>),
    /// Changes rows of a group's snapshot.
    Rows(GroupId, Changes),
    /// Stores changes of those rows, which the caller then makes in parts. After a crash it asks what is [left](super::Store::unmerged).
    Stage(GroupId, Changes),
    /// Says that all the staged changes have been made.
    Unstage(GroupId),
    /// Says that a group's snapshot holds its log up to this point, which trims that part.
    Trim(GroupId, LogPoint),
    /// Removes a group's log and snapshot, but not its promise.
    Clear(GroupId),
    /// Removes every trace of a group.
    Forget(GroupId),
    /// Sets one of the node's own values. The name must not be empty.
    Value(String, Vec<u8>),
    /// Removes one of them.
    RemoveValue(String),
}

/// What a batch of writes does to the log and to the groups' records.
pub(super) struct LogChanges {
    frames_offset: u64,
    records: Vec<(GroupId, Option<Vec<u8>>)>,
    start: u64,
    version: Version,
    has_root_changed: bool,
}

/// Brings `index` up to date with `writes`, and puts their entries in `frames`. It does no I/O, so it can hold a lock.
pub(super) fn plan(
    index: &mut LogIndex,
    version: Version,
    writes: &[Write],
    frames: &mut Vec<u8>,
) -> Result<LogChanges, StoreError> {
    let frames_offset = index.end;
    let mut changed = BTreeSet::new();
    for write in writes {
        let (Write::Append(id, ..) | Write::Promise(id, _) | Write::Trim(id, _) | Write::Clear(id) | Write::Forget(id)) =
            write
        else {
            continue;
        };
        // An entry that replaces others may move the start of its group's log, which the group's record holds.
        let is_next = |group: &GroupIndex, point: &LogPoint| {
            point.index > group.record.snapshot.index + group.entries.len() as u64
        };
        if !matches!((write, index.groups.get(id)), (Write::Append(_, point, _), Some(group)) if is_next(group, point))
        {
            changed.insert(*id);
        }
        let group = index.groups.entry(*id).or_default();
        match write {
            Write::Append(_, point, entry) => {
                let length = push_frame(*id, *point, entry, frames);
                group.push(point.index, Location { offset: index.end, length, epoch: point.epoch })?;
                index.end += u64::from(length);
            }
            Write::Promise(_, promise) => group.record.promise.clone_from(promise),
            Write::Trim(_, point) => {
                let trimmed = (point.index - group.record.snapshot.index).min(group.entries.len() as u64);
                group.entries.drain(..trimmed as usize);
                group.record.snapshot = *point;
            }
            Write::Clear(_) => {
                group.entries.clear();
                group.record.snapshot = LogPoint::default();
            }
            _ => drop(index.groups.remove(id)),
        }
    }
    let new_start = (!changed.is_empty()).then(|| index.oldest_needed()).filter(|start| *start > index.start);
    index.start = new_start.unwrap_or(index.start);
    let end = index.end;
    let record = |id| {
        let record = index.groups.get_mut(&id).map(|group| {
            group.record.log_start = group.entries.front().map_or(end, |first| first.offset);
            #[cfg(feature = "next-version")]
            {
                group.record.entries.0 = group.entries.len() as u64;
            }
            version.encode(&group.record)
        });
        (id, record)
    };
    let records = changed.into_iter().map(record).collect();
    let has_root_changed = std::mem::replace(&mut index.version, version) != version || new_start.is_some();
    Ok(LogChanges { frames_offset, records, start: index.start, version, has_root_changed })
}

/// The name of the value that says how many bytes a group's snapshot has.
pub(super) fn size_name(group: GroupId) -> Vec<u8> {
    format!("size/{group}").into_bytes()
}

fn write_rows(
    transaction: &WriteTransaction,
    group: GroupId,
    version: Version,
    changes: &Changes,
) -> Result<(), StoreError> {
    let mut rows = transaction.open_table(TableDefinition::new(&snapshot_table_name(group)))?;
    let (mut values, name) = (transaction.open_table(VALUES)?, size_name(group));
    let size: u64 = get(&values, &name)?.map_or(Ok(0), |size| codec::decode_stored(&size))?;
    let size = size.saturating_add_signed(blocks::change(&mut rows, version, changes)?);
    put_bytes(&mut values, &name, version, &codec::encode(&size)).map(drop)
}

/// Puts everything into `transaction`.
pub(super) fn write(
    transaction: &WriteTransaction,
    id: StoreId,
    writes: &[Write],
    frames: &[u8],
    changes: LogChanges,
) -> Result<(), StoreError> {
    let mut log = transaction.open_table(LOG)?;
    let (log_start, version) = (changes.start, changes.version);
    // Removing before inserting lets the transaction reuse the tree's pages, which halves its writes.
    for _ in 0..ROWS_TRIMMED_AT_ONCE + 2 * frames.len() / ROW_BYTES {
        if log.first()?.is_none_or(|(offset, row)| offset.value() + row.value().len() as u64 > log_start) {
            break;
        }
        log.pop_first()?;
    }
    if changes.has_root_changed {
        put(&mut transaction.open_table(VALUES)?, ROOT, version.encode(&Root { id, log_start }))?;
    }
    for (offset, row) in (changes.frames_offset..).step_by(ROW_BYTES).zip(frames.chunks(ROW_BYTES)) {
        if offset + row.len() as u64 > log_start {
            log.insert(offset, row)?;
        }
    }
    if !changes.records.is_empty() {
        let mut groups = transaction.open_table(GROUPS)?;
        for (group, record) in changes.records {
            match record {
                Some(record) => _ = put(&mut groups, &codec::encode(&group), record)?,
                None => drop(groups.remove(codec::encode(&group).as_slice())?),
            }
        }
    }
    for write in writes {
        match write {
            Write::Rows(group, changes) => write_rows(transaction, *group, version, changes)?,
            Write::Stage(group, changes) => staging::stage(transaction, *group, version, changes)?,
            Write::Unstage(group) => staging::unstage(transaction, *group)?,
            Write::Clear(group) | Write::Forget(group) => {
                staging::unstage(transaction, *group)?;
                transaction.delete_table(ByteTable::new(&snapshot_table_name(*group)))?;
                transaction.open_table(VALUES)?.remove(size_name(*group).as_slice())?;
            }
            Write::Value(name, value) => {
                put_bytes(&mut transaction.open_table(VALUES)?, name.as_bytes(), version, value)?;
            }
            Write::RemoveValue(name) => drop(transaction.open_table(VALUES)?.remove(name.as_bytes())?),
            Write::Append(..) | Write::Promise(..) | Write::Trim(..) => {}
        }
    }
    Ok(())
}
