//! What a source logs.

use bytes::Bytes;
use keyweir_state::{Key, Timestamp};
use serde::{Deserialize, Serialize};

use crate::edge::{Frontier, Raised};
use crate::tally::Tally;

/// A point in a split.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReadPoint {
    /// The connector's cursor, or `None` at the start.
    pub cursor: Option<Vec<u8>>,
    /// The latest time of a record before it.
    pub latest: Timestamp,
}

impl Default for ReadPoint {
    fn default() -> Self {
        Self { cursor: None, latest: Timestamp::MIN }
    }
}

/// An idempotency key, and the hash of the request that came with it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    /// The key that its sender gave it.
    pub key: Key,
    /// The hash of its text.
    pub hash: u128,
}

/// A split that a source has found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddedSplit {
    /// Its rank.
    pub rank: u32,
    /// The connector's account of it, encoded.
    pub description: Vec<u8>,
}

/// One chunk of a split.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cut {
    /// The split.
    pub rank: u32,
    /// Where the chunk ends.
    pub end: ReadPoint,
    /// The clock that stamped its records, or judged how far ahead they are.
    pub clock: Timestamp,
    /// How much of the split has been read with it, in the connector's own unit.
    pub progress: u64,
    /// The request that an inbox's chunk came from, or the ids of a queue's messages.
    pub receipts: Vec<Receipt>,
    /// Its records, as the connector wrote them down, if they may not be there to read again.
    pub records: Option<Bytes>,
    /// What its consumers had been told before it.
    pub told: SentWatermarks,
    /// The position of the reject at which a strict job stopped, if it did.
    pub halted_at: Option<u64>,
    /// That of the cut which this one finishes. The two are of one chunk.
    pub resumes_after: Option<u64>,
    /// Whether it was migrated from format 1, and is [redone](keyweir_state::redo) by the rules of that.
    pub is_format_1: bool,
}

/// The watermarks that a source has given its consumers. They are above a split's own if that was idle or is new, and a
/// record behind them is late. The source says so itself, since only it has the record's text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SentWatermarks {
    /// For every stage.
    pub watermark: Timestamp,
    /// Higher ones for some.
    pub raised: Vec<Raised>,
}

impl Default for SentWatermarks {
    fn default() -> Self {
        Self { watermark: Timestamp::MIN, raised: Vec::new() }
    }
}

impl SentWatermarks {
    /// What consumers know from `frontier`.
    pub fn by(frontier: &Frontier) -> Self {
        Self { watermark: frontier.watermark, raised: frontier.raised.clone() }
    }

    /// The highest of them.
    pub fn highest(&self) -> Timestamp {
        self.raised.iter().fold(self.watermark, |highest, raised| highest.max(raised.watermark))
    }
}

/// One step of a source. Its frontier's stamp numbers it, and its parcels too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decision {
    /// New splits by rank, as their connector described them.
    pub added: Vec<AddedSplit>,
    /// A chunk that was read.
    pub cut: Option<Cut>,
    /// A split that ended.
    pub finished: Option<u32>,
    /// Finished splits that their connector has no more need of.
    pub obsolete: Vec<u32>,
    /// What to add to the counts.
    pub tally: Tally,
    /// How far the source has come with this.
    pub frontier: Frontier,
    /// Every consumer has the parcels up to this number.
    pub acknowledged: u64,
}
