//! Where the values of a key's further slots lie.
//!
//! A large value lies apart from its key's row, under a number that rises. So new pages of long histories are written
//! side by side, and the rows in the order of keys, which a snapshot changes all over, stay few enough to be cached.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Image;
use super::cells::cell_row_key;
use super::rows::{Changes, RowPrefix, Rows, StateError};
use crate::{Key, StoreError, codec};

/// A smaller value costs its key's rows less than a second read would cost it.
const BULKY_BYTES: usize = 512;

/// The value of such a slot's row. The order of the variants is part of the stored format.
#[derive(Serialize, Deserialize)]
enum BulkValue<'a> {
    Here(&'a [u8]),
    Apart(u64),
}

/// The values of one section that lie apart.
pub(super) struct Bulk {
    pub section: RowPrefix,
    /// The last number that was given to one. None has 0.
    pub last: u64,
    /// The numbers of those that are in memory, by the keys of their cells' rows.
    numbers: BTreeMap<Vec<u8>, u64>,
}

impl Bulk {
    pub fn new(section: RowPrefix, last: u64) -> Self {
        Self { section, last, numbers: BTreeMap::new() }
    }

    fn row_key(&self, number: u64) -> Vec<u8> {
        [&[RowPrefix::Bulk as u8, self.section as u8][..], &number.to_be_bytes()].concat()
    }

    /// The value that `row` stands for.
    pub fn read(&self, row: &[u8], rows: &dyn Rows) -> Result<Vec<u8>, StateError> {
        Ok(self.read_with(row, |key| rows.get(key))?.0)
    }

    /// As [`Bulk::read`], for a cell that comes into memory.
    pub fn load(&mut self, (key, slot): (&Key, i64), row: &[u8], rows: &dyn Rows) -> Result<Vec<u8>, StateError> {
        let (value, number) = self.read_with(row, |key| rows.get(key))?;
        if number > 0 {
            self.numbers.insert(cell_row_key(self.section, key, slot), number);
        }
        Ok(value)
    }

    /// A cell whose value had so many `bytes` leaves memory.
    pub fn forget(&mut self, (key, slot): (&Key, i64), bytes: usize) {
        if bytes >= BULKY_BYTES {
            self.numbers.remove(&cell_row_key(self.section, key, slot));
        }
    }

    /// The value, and its number if it lies apart, or else 0.
    fn read_with(
        &self,
        row: &[u8],
        get: impl FnOnce(&[u8]) -> Result<Option<Vec<u8>>, StateError>,
    ) -> Result<(Vec<u8>, u64), StateError> {
        match codec::decode_stored(row)? {
            BulkValue::Here(value) => Ok((value.to_vec(), 0)),
            BulkValue::Apart(number) => match get(&self.row_key(number))? {
                Some(value) => Ok((value, number)),
                None => Err(StoreError::Damaged("a part of a key's state is missing".into()).into()),
            },
        }
    }

    /// The same row, with its value in it however large that is.
    pub fn brought_in(&self, row: &[u8], image: &Image) -> Result<Vec<u8>, StateError> {
        Ok(codec::encode(&BulkValue::Here(&self.read_with(row, |key| image.get(key))?.0)))
    }

    /// Sets or removes the row `key`, whose cell is in memory.
    pub fn write(&mut self, key: &[u8], value: Option<&[u8]>, changes: &mut Changes) {
        if let Some(value) = value.filter(|value| value.len() >= BULKY_BYTES) {
            let number = *self.numbers.entry(key.to_vec()).or_insert_with(|| {
                self.last += 1;
                changes.set(key, &codec::encode(&BulkValue::Apart(self.last)));
                self.last
            });
            return changes.set(&self.row_key(number), value);
        }
        if let Some(number) = self.numbers.remove(key) {
            changes.remove(&self.row_key(number));
        }
        match value {
            Some(value) => changes.set(key, &codec::encode(&BulkValue::Here(value))),
            None => changes.remove(key),
        }
    }
}
