//! What a record can say besides its row: which input it came from, and that it is a deletion.
//!
//! Both are part of the event's type. So they go wherever its bytes do, a stage that has no use for them pays nothing,
//! and one that can't take deletions can't be given them.

use serde::{Deserialize, Serialize};

/// An event of a stage with two inputs. For more, a side is itself a `Side`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side<L, R> {
    /// From the first input.
    Left(L),
    /// From the second.
    Right(R),
}

/// A record of a stream whose rows may be taken back. An update is a deletion and then an insertion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Change<T> {
    /// Adds the row.
    Insert(T),
    /// Takes back one row that is equal to this.
    Delete(T),
}

impl<T> Change<T> {
    /// The row.
    pub fn row(&self) -> &T {
        let (Self::Insert(row) | Self::Delete(row)) = self;
        row
    }

    /// Whether it takes its row back.
    pub fn is_deletion(&self) -> bool {
        matches!(self, Self::Delete(_))
    }

    /// 1 for an insertion, and -1 for a deletion.
    pub fn sign(&self) -> i64 {
        if self.is_deletion() { -1 } else { 1 }
    }

    /// Its row.
    pub fn into_row(self) -> T {
        let (Self::Insert(row) | Self::Delete(row)) = self;
        row
    }

    /// The same change, of `row`.
    pub fn with<U>(&self, row: U) -> Change<U> {
        if self.is_deletion() { Change::Delete(row) } else { Change::Insert(row) }
    }

    /// The same change, of another row.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Change<U> {
        match self {
            Self::Insert(row) => Change::Insert(change(row)),
            Self::Delete(row) => Change::Delete(change(row)),
        }
    }
}
