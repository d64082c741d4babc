//! A snapshot's rows in redb, many to a value.
//!
//! A *block* holds consecutive rows, and lies under a *bound*: no row of it is above that, and every row of the next
//! block is. So a snapshot costs redb one write for each block that it changes, however many rows those are.

use redb::ReadableTable;

use super::tables::{WrittenTable, check_before, check_order, put_bytes, unsealed};
use crate::StoreError;
use crate::keyed::{Changes, StoredRow};
use crate::varint::{Malformed, push_number, take_bytes, take_number};
use crate::version::Version;

/// With its bound and redb's own bytes, a block of this size fills two pages. Only a block of one row is larger.
pub(super) const BLOCK_BYTES: usize = if cfg!(test) { 200 } else { 8000 };
/// A scan stops once it has this much.
const SCAN_BYTES: usize = 256 << 10;

type Table = redb::ReadOnlyTable<&'static [u8], &'static [u8]>;
type Row<'a> = (&'a [u8], &'a [u8]);
/// A row's key, and its value unless it is removed.
type Change<'a> = (&'a [u8], Option<&'a [u8]>);

/// The rows of a block. Each is its key and its value, after their lengths.
fn rows_of(mut block: &[u8]) -> impl Iterator<Item = Result<Row<'_>, StoreError>> {
    std::iter::from_fn(move || {
        (!block.is_empty()).then(|| {
            let mut part = || take_number(&mut block).and_then(|length| take_bytes(&mut block, length));
            let row = part().and_then(|key| Ok((key, part()?)));
            row.map_err(|Malformed| StoreError::Damaged("a block of rows is malformed".into()))
        })
    })
}

/// The value of one row. A block whose bound is damaged would seem not to be there, but lies just where the search for it
/// ends. So where a row would lie between two blocks, both are checked.
pub(super) fn get(table: &Table, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
    if let Some((bound, sealed)) = table.range(key..)?.next().transpose()? {
        check_order(bound.value() >= key)?;
        let mut is_inside = false;
        for row in rows_of(unsealed(bound.value(), sealed.value())?) {
            match row? {
                (found, _) if found < key => is_inside = true,
                (found, value) if found == key => return Ok(Some(value.to_vec())),
                _ => break,
            }
        }
        if is_inside {
            return Ok(None);
        }
    }
    check_before(table, key).map(|()| None)
}

/// The rows that a scan has found.
struct Found {
    rows: Vec<StoredRow>,
    limit: usize,
    bytes: usize,
}

impl Found {
    fn is_full(&self) -> bool {
        self.rows.len() >= self.limit || self.bytes >= SCAN_BYTES
    }

    fn push(&mut self, (key, value): Row<'_>) {
        if !self.is_full() {
            self.bytes += key.len() + value.len();
            self.rows.push((key.to_vec(), value.to_vec()));
        }
    }
}

/// See [`Rows::scan`](crate::keyed::Rows::scan).
pub(super) fn scan(table: &Table, from: &[u8], limit: usize) -> Result<Vec<StoredRow>, StoreError> {
    check_before(table, from)?;
    let (mut found, mut blocks) = (Found { rows: Vec::new(), limit, bytes: 0 }, table.range(from..)?);
    while !found.is_full()
        && let Some((bound, sealed)) = blocks.next().transpose()?
    {
        check_order(bound.value() >= from)?;
        for row in rows_of(unsealed(bound.value(), sealed.value())?) {
            Some(row?).filter(|(key, _)| *key >= from).into_iter().for_each(|row| found.push(row));
        }
    }
    Ok(found.rows)
}

/// See [`Rows::scan_back`](crate::keyed::Rows::scan_back).
pub(super) fn scan_back(table: &Table, from: &[u8], limit: usize) -> Result<Vec<StoredRow>, StoreError> {
    let mut found = Found { rows: Vec::new(), limit, bytes: 0 };
    let mut blocks =
        table.range(from..)?.take(1).map(|it| (it, true)).chain(table.range(..from)?.rev().map(|it| (it, false)));
    while !found.is_full()
        && let Some((block, is_above)) = blocks.next()
    {
        let (bound, sealed) = block?;
        check_order((bound.value() >= from) == is_above)?;
        let rows = rows_of(unsealed(bound.value(), sealed.value())?).collect::<Result<Vec<_>, _>>()?;
        rows.into_iter().rev().filter(|(key, _)| *key <= from).for_each(|row| found.push(row));
    }
    Ok(found.rows)
}

/// Makes `changes`, and gives the bytes by which the table has grown.
pub(super) fn change(table: &mut WrittenTable<'_>, version: Version, changes: &Changes) -> Result<i64, StoreError> {
    let (changes, mut growth) = (changes.net(), 0);
    let mut rest = &changes[..];
    while let [(first, _), ..] = rest {
        // The last block takes whatever is above every bound.
        let above = table.range(*first..)?.next().transpose()?;
        let (bound, sealed) = match above.map_or_else(|| table.last(), |block| Ok(Some(block)))? {
            Some((bound, sealed)) => (Some(bound.value().to_vec()), sealed.value().to_vec()),
            None => (None, Vec::new()),
        };
        let kept_bound = bound.as_deref().filter(|bound| bound >= first);
        let own;
        (own, rest) = rest.split_at(rest.partition_point(|(key, _)| kept_bound.is_none_or(|bound| *key <= bound)));
        let rows = merged(bound.as_ref().map_or(Ok(&[][..]), |bound| unsealed(bound, &sealed))?, own)?;
        if let Some(bound) = bound.as_deref().filter(|_| rows.is_empty() || kept_bound.is_none()) {
            table.remove(bound)?;
            growth -= (bound.len() + sealed.len()) as i64;
        }
        growth += write_blocks(table, version, &rows, kept_bound)?;
    }
    Ok(growth)
}

fn merged<'a>(block: &'a [u8], mut changes: &[Change<'a>]) -> Result<Vec<Row<'a>>, StoreError> {
    let (mut rows, set) = (Vec::with_capacity(block.len() / 16), |(key, value): &Change<'a>| Some((*key, (*value)?)));
    for row in rows_of(block) {
        let (row, mut is_changed) = (row?, false);
        while let [change, rest @ ..] = changes
            && let order @ (std::cmp::Ordering::Less | std::cmp::Ordering::Equal) = change.0.cmp(row.0)
        {
            rows.extend(set(change));
            (changes, is_changed) = (rest, order.is_eq());
        }
        rows.extend(Some(row).filter(|_| !is_changed));
    }
    rows.extend(changes.iter().filter_map(set));
    Ok(rows)
}

/// Cuts `rows` into blocks of about one size. The last gets `last_bound`, if there is one.
fn write_blocks(
    table: &mut WrittenTable<'_>,
    version: Version,
    rows: &[Row<'_>],
    last_bound: Option<&[u8]>,
) -> Result<i64, StoreError> {
    let size = |(key, value): &Row<'_>| key.len() + value.len() + 3;
    let all_bytes: usize = rows.iter().map(size).sum();
    let even_bytes = all_bytes.div_ceil(all_bytes.div_ceil(BLOCK_BYTES).max(1));
    let (mut block, mut bytes, mut growth) = (Vec::with_capacity(BLOCK_BYTES), 0, 0);
    for (index, row @ (key, value)) in rows.iter().enumerate() {
        for part in [key, value] {
            push_number(&mut block, part.len() as u64);
            block.extend_from_slice(part);
        }
        bytes += size(row);
        let bound = match rows.get(index + 1) {
            Some(next) if bytes < even_bytes && bytes + size(next) <= BLOCK_BYTES => continue,
            Some(_) => key,
            None => last_bound.unwrap_or(key),
        };
        growth += put_bytes(table, bound, version, &block)?;
        block.clear();
        bytes = 0;
    }
    Ok(growth)
}
