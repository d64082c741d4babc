//! What lies in redb. It returns a flipped bit without a word, so every value carries a checksum of our own.

use redb::{ReadableTable, TableDefinition};
use serde::{Deserialize, Serialize};

use super::StoreError;
use crate::version::{self, Version};
use crate::{GroupId, LogPoint, StoreId};

pub(super) type ByteTable<'a> = TableDefinition<'a, &'static [u8], &'static [u8]>;

/// The node's one log, as rows keyed by the offset of their first byte. See [`super::log`].
pub(super) const LOG: TableDefinition<u64, &[u8]> = TableDefinition::new("log");
/// A [`GroupRecord`] for each group, keyed by its encoded id.
pub(super) const GROUPS: ByteTable = TableDefinition::new("groups");
/// Values by name: the [`Root`], and whatever the node keeps for itself.
pub(super) const VALUES: ByteTable = TableDefinition::new("values");
/// The name of the [`Root`]. Its version is the store's: no row or entry has a later one.
pub(super) const ROOT: &[u8] = b"";

/// Each group's snapshot is a table of its own, so that dropping a copy is one step.
pub(super) fn snapshot_table_name(group: GroupId) -> String {
    format!("snapshot.{group}")
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Root {
    pub id: StoreId,
    /// No entry before this offset of the log is needed.
    pub log_start: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct GroupRecord {
    /// The last entry that the snapshot holds.
    pub snapshot: LogPoint,
    /// The group's entries before this offset of the log are not needed.
    pub log_start: u64,
    /// How many entries followed the snapshot when this was written.
    #[cfg(feature = "next-version")]
    pub entries: version::SinceNext<u64>,
    /// What the copy must remember of the protocol.
    pub promise: Vec<u8>,
}

const CHECKSUM_BYTES: usize = 4;

fn checksum(key: &[u8], value: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize().to_le_bytes()
}

pub(super) type WrittenTable<'a> = redb::Table<'a, &'static [u8], &'static [u8]>;

/// Sets a row to a value that starts with its version, and adds the checksum.
/// It gives the bytes by which the table has grown.
pub(super) fn put(table: &mut WrittenTable<'_>, key: &[u8], mut value: Vec<u8>) -> Result<i64, StoreError> {
    value.extend(checksum(key, &value));
    let earlier = table.insert(key, value.as_slice())?.map_or(0, |old| key.len() + old.value().len());
    Ok((key.len() + value.len()) as i64 - earlier as i64)
}

/// As [`put`], for bytes that mean the same in every version.
pub(super) fn put_bytes(
    table: &mut WrittenTable<'_>,
    key: &[u8],
    version: Version,
    bytes: &[u8],
) -> Result<i64, StoreError> {
    let mut value = Vec::with_capacity(1 + bytes.len() + CHECKSUM_BYTES);
    value.push(version.0);
    value.extend_from_slice(bytes);
    put(table, key, value)
}

/// The value that [`put_bytes`] was given.
pub(super) fn unsealed<'a>(key: &[u8], sealed: &'a [u8]) -> Result<&'a [u8], StoreError> {
    version::payload(checked(key, sealed)?)
}

/// A row without its checksum.
pub(super) fn checked<'a>(key: &[u8], sealed: &'a [u8]) -> Result<&'a [u8], StoreError> {
    match sealed.split_last_chunk() {
        Some((value, found)) if *found == checksum(key, value) => Ok(value),
        _ => Err(StoreError::Damaged("a row fails its checksum".into())),
    }
}

/// Reads a row. One whose key is damaged would seem not to be there, but lies just where the search for it ends. So
/// the rows on both sides of a missing one are checked.
pub(super) fn get(
    table: &impl ReadableTable<&'static [u8], &'static [u8]>,
    key: &[u8],
) -> Result<Option<Vec<u8>>, StoreError> {
    if let Some((next, sealed)) = table.range(key..)?.next().transpose()? {
        let value = unsealed(next.value(), sealed.value())?;
        if next.value() == key {
            return Ok(Some(value.to_vec()));
        }
        check_order(next.value() > key)?;
    }
    check_before(table, key).map(|()| None)
}

/// Checks the last row below `key`.
pub(super) fn check_before(
    table: &impl ReadableTable<&'static [u8], &'static [u8]>,
    key: &[u8],
) -> Result<(), StoreError> {
    let Some((last, sealed)) = table.range(..key)?.next_back().transpose()? else { return Ok(()) };
    unsealed(last.value(), sealed.value())?;
    check_order(last.value() < key)
}

/// A damaged key in one of the tree's inner pages sends a search to the wrong rows.
pub(super) fn check_order(is_in_order: bool) -> Result<(), StoreError> {
    if is_in_order { Ok(()) } else { Err(StoreError::Damaged("its rows are out of order".into())) }
}
