//! What the job's log keeps of a partition.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{ConnectorError, Split, stored};

/// What was decided when a partition was found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Detail {
    /// Offsets mean nothing in another cluster.
    pub cluster: Option<String>,
    pub start: i64,
    /// Whether it starts at whatever is oldest when its turn comes, which for a source that ends may be much later.
    pub is_from_oldest: bool,
    /// Where a source that ends stops reading it.
    pub end: Option<i64>,
    /// Whether the source ends with it.
    pub is_last: bool,
}

impl Detail {
    pub fn of(split: &Split) -> Result<Self, ConnectorError> {
        stored::decode(&split.detail, "a Kafka partition")
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        stored::encode(self)
    }

    /// Whether it is no loss if the records at `position` have been removed.
    pub fn has_not_begun(&self, position: Position) -> bool {
        self.is_from_oldest && position.records == 0
    }

    /// Where reading goes on after `cursor`.
    pub fn position(&self, cursor: Option<&[u8]>) -> Result<Position, ConnectorError> {
        cursor.map_or(Ok(Position { next: self.start, records: 0 }), Position::from_cursor)
    }
}

/// A point between two records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Position {
    /// The next offset to read.
    pub next: i64,
    /// How many records were read before it. Offsets have gaps, so only this shows that compaction has removed one.
    pub records: u64,
}

impl Position {
    pub fn from_cursor(cursor: &[u8]) -> Result<Self, ConnectorError> {
        stored::decode(cursor, "a Kafka offset")
    }

    pub fn to_cursor(self) -> Vec<u8> {
        stored::encode(&self)
    }

    /// Checks that reading can go on in the partition `name`, which now holds the offsets `held`.
    pub fn check(self, name: &str, held: &Range<i64>, skips_gaps: bool) -> Result<(), ConnectorError> {
        let Self { next, .. } = self;
        if next < held.start && !skips_gaps {
            return Err(ConnectorError::failed(format!(
                "Kafka has removed offsets {next} to {} of {name}, which the job still needs; \
                 to go on without them, set `skip_gaps`",
                held.start - 1
            )));
        }
        if next > held.end {
            return Err(ConnectorError::failed(format!(
                "{name} now ends at offset {}, but the job has read it up to {next}: Kafka has lost records, \
                 or the topic was made anew; start the job with new state",
                held.end
            )));
        }
        Ok(())
    }
}
