//! A group's state as rows that can be put into any other store, or dealt out to other groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::bulk::Bulk;
use super::rows::{Changes, RowPrefix, Rows, StateError, StoredRow, sortable, take_key};
use super::{Direction, Due, OWN_SLOT};
use crate::{Key, StoreError};

const ROWS_PER_PAGE: usize = 4096;
/// A page ends once it has this much, so that it is a small message.
const PAGE_BYTES: usize = 256 << 10;
const CELL_SECTIONS: [RowPrefix; 4] = [RowPrefix::Cells, RowPrefix::Journal, RowPrefix::Bases, RowPrefix::Ahead];

fn cell_section(row: &[u8]) -> Option<RowPrefix> {
    CELL_SECTIONS.into_iter().find(|section| row.first() == Some(&(*section as u8)))
}

/// Whose a row of an [`Image`] is.
pub enum RowOwner {
    /// The whole group's.
    Group,
    /// It is one of a key's cells, in this section.
    Cell(RowPrefix, Key),
    /// It is one of a key's timers or waiting events.
    Due(Key),
}

impl RowOwner {
    /// That of the row with this `key` and `value`.
    pub fn of(key: &[u8], value: &[u8]) -> Result<Self, StateError> {
        if key.first() == Some(&(RowPrefix::Header as u8)) {
            return Ok(Self::Group);
        }
        let Some(section) = cell_section(key) else { return Ok(Self::Due(Due::<()>::decode(value)?.key)) };
        let (owner, _) = take_key(&key[1..]).ok_or_else(|| StoreError::Damaged("a row has no key".into()))?;
        Ok(Self::Cell(section, owner))
    }
}

/// The rows of a snapshot, with later changes laid over them.
pub struct Image {
    rows: Arc<dyn Rows>,
    changes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
}

impl Image {
    /// What `rows` would be after `changes`.
    pub fn new(rows: Arc<dyn Rows>, changes: &Changes) -> Self {
        Self { rows, changes: changes.iter().map(|(key, value)| (key.to_vec(), value.map(<[u8]>::to_vec))).collect() }
    }

    /// Some of the rows whose keys are `from` or above, and none only at the end. Each holds its own value: which values
    /// lie apart, and under what numbers, differs from copy to copy.
    pub fn page(&self, from: &[u8]) -> Result<Vec<StoredRow>, StateError> {
        let (mut page, mut bytes, mut from) = (Vec::new(), 0, from.to_vec());
        while page.is_empty() {
            let rows = self.scan(&from, ROWS_PER_PAGE)?;
            let Some(section) = rows.first().map(|(key, _)| key[0]) else { break };
            from = vec![section + 1];
            let is_local = [RowPrefix::Bulk as u8, RowPrefix::Footing as u8].contains(&section);
            for (key, value) in rows.into_iter().take_while(|(key, _)| key[0] == section && !is_local) {
                let value = match cell_section(&key).filter(|_| !key.ends_with(&sortable(OWN_SLOT))) {
                    Some(section) => Bulk::new(section, 0).brought_in(&value, self)?,
                    None => value,
                };
                bytes += key.len() + value.len();
                page.push((key, value));
                if bytes >= PAGE_BYTES {
                    break;
                }
            }
        }
        Ok(page)
    }

    fn walk(&self, from: &[u8], limit: usize, direction: Direction) -> Result<Vec<StoredRow>, StateError> {
        let (mut from, is_back) = (from.to_vec(), direction == Direction::Backwards);
        let order = |left: &Vec<u8>, right: &Vec<u8>| if is_back { right.cmp(left) } else { left.cmp(right) };
        loop {
            let (stored, changed): (_, Vec<_>) = match is_back {
                false => (self.rows.scan(&from, limit)?, self.changes.range(from..).take(limit).collect()),
                true => (self.rows.scan_back(&from, limit)?, self.changes.range(..=from).rev().take(limit).collect()),
            };
            // Beyond the end of either list, the other may lack rows or have removed ones.
            let ends = [stored.last().map(|(key, _)| key), changed.get(limit - 1).map(|(key, _)| *key)];
            let end = ends.into_iter().flatten().min_by(|left, right| order(left, right)).cloned();
            let mut rows: Vec<_> = stored.into_iter().filter(|(key, _)| !self.changes.contains_key(key)).collect();
            rows.extend(changed.into_iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))));
            rows.retain(|(key, _)| end.as_ref().is_none_or(|end| order(key, end).is_le()));
            rows.sort_by(|(left, _), (right, _)| order(left, right));
            rows.truncate(limit);
            match end.filter(|_| rows.is_empty()).and_then(|end| beyond(end, direction)) {
                Some(next) => from = next,
                None => return Ok(rows),
            }
        }
    }
}

/// Where a scan goes on after the row with this `key`.
fn beyond(mut key: Vec<u8>, direction: Direction) -> Option<Vec<u8>> {
    if direction == Direction::Forwards {
        key.push(0);
    } else if let Some(lower) = key.pop()?.checked_sub(1) {
        // No key has so many of the highest byte in a row.
        key.extend([lower].into_iter().chain([u8::MAX; 64]));
    }
    Some(key)
}

impl Rows for Image {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StateError> {
        self.changes.get(key).map_or_else(|| self.rows.get(key), |value| Ok(value.clone()))
    }

    fn scan(&self, from: &[u8], limit: usize) -> Result<Vec<StoredRow>, StateError> {
        self.walk(from, limit, Direction::Forwards)
    }

    fn scan_back(&self, from: &[u8], limit: usize) -> Result<Vec<StoredRow>, StateError> {
        self.walk(from, limit, Direction::Backwards)
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Cells, MemoryRows, StoredCells};
    use super::*;

    #[test]
    fn an_image_has_each_live_row_once_with_its_value_in_it() {
        let (rows, mut changes) = (Arc::new(MemoryRows::default()), Changes::default());
        let mut cells = Cells::<String>::new(rows.clone(), StoredCells::default());
        let key = |number: usize| Key::new(&format!("{number:05}"));
        let text = |number: usize| "x".repeat(if number.is_multiple_of(500) { 1000 } else { 3 });
        (0..12_000).for_each(|number| _ = cells.get_or_insert(&key(number), 7, || text(number)).unwrap());
        cells.save(&mut changes).unwrap();
        rows.apply(&std::mem::take(&mut changes));
        (0..9_000).for_each(|number| _ = cells.take(&key(number), 7).unwrap());
        (12_000..20_000).for_each(|number| _ = cells.get_or_insert(&key(number), 7, || text(number)).unwrap());
        let stored = cells.save(&mut changes).unwrap();

        let (image, copy) = (Image::new(rows, &changes), Arc::new(MemoryRows::default()));
        let (mut from, mut count, mut changes) = (Vec::new(), 0, Changes::default());
        while let page = image.page(&from).unwrap()
            && let Some((last, _)) = page.last()
        {
            (from, count) = ([&last[..], &[0]].concat(), count + page.len());
            page.iter().for_each(|(key, value)| changes.set(key, value));
        }
        copy.apply(&changes);
        assert_eq!(count, 11_000);
        let mut cells = Cells::<String>::new(copy, stored);
        (9_000..20_000).for_each(|number| assert_eq!(cells.get(&key(number), 7).unwrap(), Some(&text(number))));
    }
}
