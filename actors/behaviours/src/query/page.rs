//! One page of a [tree](super::tree): packed rows side by side, in their order.

use std::cmp::Ordering;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// A page is split once it has more rows, or more bytes in several rows.
const MOST_ROWS: usize = if cfg!(test) { 3 } else { 128 };
const MOST_BYTES: usize = 3600;

/// Compares two rows. Their first eight bytes most often decide, and need no call.
#[inline(always)]
pub(super) fn compare(left: &[u8], right: &[u8]) -> Ordering {
    match left.first_chunk().zip(right.first_chunk()).map(|(a, b)| (u64::from_be_bytes(*a), u64::from_be_bytes(*b))) {
        Some((left, right)) if left != right => left.cmp(&right),
        _ => left.cmp(right),
    }
}

/// A leaf has rows. A branch has the start of a row for each child: no row of that child is below it, unless the child is
/// the first, and none of those before reaches it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Page {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    pub(super) entries: Vec<PageEntry>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct PageEntry {
    /// Where its bytes end.
    end: usize,
    /// That of the row, or of all the child's rows.
    pub weight: i64,
    /// The child's, which is above 0, or 0 in a leaf.
    pub slot: i64,
}

impl Page {
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn is_branch(&self) -> bool {
        self.entries.first().is_some_and(|first| first.slot > 0)
    }

    pub(super) fn is_too_large(&self) -> bool {
        self.len() > MOST_ROWS || self.bytes.len() > MOST_BYTES && self.len() > 3
    }

    #[inline]
    fn start(&self, index: usize) -> usize {
        index.checked_sub(1).map_or(0, |before| self.entries[before].end)
    }

    #[inline]
    pub(super) fn row(&self, index: usize) -> &[u8] {
        &self.bytes[self.start(index)..self.entries[index].end]
    }

    /// Each row, with its weight.
    pub(super) fn rows(&self) -> impl DoubleEndedIterator<Item = (&[u8], i64)> {
        (0..self.len()).map(|index| (self.row(index), self.entries[index].weight))
    }

    /// The weight of its first `count` rows.
    pub(super) fn weight_before(&self, count: usize) -> i64 {
        self.entries[..count].iter().map(|entry| entry.weight).sum()
    }

    pub(super) fn weight(&self) -> i64 {
        self.weight_before(self.len())
    }

    /// In a leaf, the index of the first row that `is_past` holds of. In a branch, that of the child where those begin.
    #[inline]
    pub(super) fn find(&self, is_past: impl Fn(&[u8]) -> bool) -> usize {
        let first = usize::from(self.is_branch());
        let (mut low, mut high) = (first, self.len());
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if is_past(self.row(middle)) { (low, middle) } else { (middle + 1, high) };
        }
        low - first
    }

    pub(super) fn insert(&mut self, index: usize, row: &[u8], weight: i64, slot: i64) {
        let (start, length) = (self.start(index), self.bytes.len());
        // Most keys have one row, and would otherwise get room for four.
        self.entries.reserve_exact(usize::from(self.is_empty()));
        self.bytes.extend_from_slice(row);
        if start < length {
            self.bytes.copy_within(start..length, start + row.len());
            self.bytes[start..][..row.len()].copy_from_slice(row);
        }
        self.entries.insert(index, PageEntry { end: start, weight, slot });
        self.entries[index..].iter_mut().for_each(|entry| entry.end += row.len());
    }

    pub(super) fn remove(&mut self, indexes: Range<usize>) {
        if indexes.len() == self.len() {
            return *self = Self::default();
        }
        let (first, bytes) = (indexes.start, self.start(indexes.start)..self.start(indexes.end));
        self.entries.drain(indexes);
        self.entries[first..].iter_mut().for_each(|entry| entry.end -= bytes.len());
        self.bytes.drain(bytes);
    }

    pub(super) fn copy(&self, indexes: Range<usize>) -> Self {
        let (start, end) = (self.start(indexes.start), self.start(indexes.end));
        let entries = self.entries[indexes].iter().map(|entry| PageEntry { end: entry.end - start, ..*entry });
        Self { bytes: self.bytes[start..end].to_vec(), entries: entries.collect() }
    }

    /// Takes out the rows from `index` on. It gives them with the start of a row that lies between the two pages.
    pub(super) fn split_off(&mut self, index: usize) -> (Vec<u8>, Self) {
        let (last, next) = (self.row(index - 1), self.row(index));
        let shared =
            if self.is_branch() { next.len() } else { last.iter().zip(next).take_while(|(a, b)| a == b).count() };
        let parts = (next[..next.len().min(shared + 1)].to_vec(), self.copy(index..self.len()));
        *self = self.copy(0..index);
        parts
    }
}
