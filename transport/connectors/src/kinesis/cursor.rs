//! What the source keeps in the job's log.

use keyweir_state::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{ConnectorError, stored};

/// A split's detail.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Detail {
    pub shard: String,
    /// When the stream was created.
    pub created: Timestamp,
    /// Where the job starts, unless that is at the oldest record. It is the same for all its shards.
    pub since: Option<Timestamp>,
    /// When the job found the shard.
    pub found: Option<Timestamp>,
}

impl Detail {
    /// Format 1 stored all but the last field.
    pub fn decode(bytes: &[u8]) -> Result<Self, ConnectorError> {
        decode(bytes)
            .or_else(|_| decode(bytes).map(|(shard, created, since)| Self { shard, created, since, found: None }))
    }
}

/// A point between two of a shard's records. An aggregated record is never cut.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// The sequence number of the last record before it, which may have over a hundred digits.
    pub sequence: Option<String>,
    /// How many users' records were read before it.
    pub count: u64,
    /// No record after it arrived before this time.
    pub reached: Option<Timestamp>,
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ConnectorError> {
    stored::decode(bytes, "a place in a Kinesis stream")
}
