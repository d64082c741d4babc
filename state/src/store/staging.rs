//! Snapshots that are made durable at once, and merged into their blocks a part at a time.
//!
//! A few changes all over a large snapshot rewrite most of its blocks, and the log would wait for that. So they are first *staged*:
//! stored as they are, in one value. Merging a change twice does no harm, so after a crash they are all merged again. Whoever reads
//! a [frozen](super::FrozenGroup) group meanwhile sees them laid over its rows.

use redb::{ReadTransaction, ReadableTable, TableError, WriteTransaction};

use super::blocks::BLOCK_BYTES;
use super::tables::{ByteTable, put_bytes, unsealed};
use crate::keyed::Changes;
use crate::version::Version;
use crate::{GroupId, StoreError, codec};

/// By the groups' encoded ids.
const STAGED: ByteTable = ByteTable::new("staged");

/// In how many parts of about `part_bytes` to merge `changes` into a snapshot that has `stored_bytes`. With 1, staging isn't worth it.
pub fn parts_to_merge(changes: &Changes, stored_bytes: u64, part_bytes: usize) -> usize {
    let (rows, bytes) = changes.size();
    let rewritten = rows.saturating_mul(BLOCK_BYTES).min(stored_bytes.try_into().unwrap_or(usize::MAX));
    if rewritten > bytes { (rewritten / part_bytes).max(1) } else { 1 }
}

pub(super) fn stage(
    transaction: &WriteTransaction,
    group: GroupId,
    version: Version,
    changes: &Changes,
) -> Result<(), StoreError> {
    put_bytes(&mut transaction.open_table(STAGED)?, &codec::encode(&group), version, &changes.encode()).map(drop)
}

pub(super) fn unstage(transaction: &WriteTransaction, group: GroupId) -> Result<(), StoreError> {
    transaction.open_table(STAGED)?.remove(codec::encode(&group).as_slice())?;
    Ok(())
}

/// The staged changes of `group`, if it has any.
pub(super) fn staged(transaction: &ReadTransaction, group: GroupId) -> Result<Option<Changes>, StoreError> {
    let table = match transaction.open_table(STAGED) {
        Err(TableError::TableDoesNotExist(_)) => return Ok(None),
        table => table?,
    };
    // Every row is checked, since one whose key is damaged would seem not to be there.
    let (wanted, mut found) = (codec::encode(&group), None);
    for row in table.iter()? {
        let (key, sealed) = row?;
        let changes = unsealed(key.value(), sealed.value())?;
        if key.value() == wanted {
            found = Some(Changes::decode(changes)?);
        }
    }
    Ok(found)
}
