//! What a group's log holds: everything that can change its state.

mod decision;
mod written;

use bytes::Bytes;
use keyweir_state::keyed::StoredRow;
use keyweir_state::version::{self, Version};
use keyweir_state::{StoreError, Timestamp};
use serde::{Deserialize, Serialize};

pub use decision::{AddedSplit, Cut, Decision, ReadPoint, Receipt, SentWatermarks};
pub use written::{WriterRejects, Written};

use crate::edge::Batch;

/// How far one consumer has acknowledged a group's parcels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConsumerMark {
    /// Its index among the group's consumers.
    pub consumer: u32,
    /// The last parcel that it has.
    pub parcel: u64,
}

/// A log entry. Variants are stored by their order, so new ones go last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EntryBody {
    /// Rejects a step of an earlier entry that panics every time. It is read before that entry is applied.
    Skip(Skip),
    /// Only moves the clock, and lets timers fire. A new primary starts with one.
    Tick,
    /// Records, or a watermark, from a producer.
    Batch(Batch),
    /// Consumers, by their index, have these parcels and all before them.
    Acknowledged(Vec<ConsumerMark>),
    /// Something that a source decided.
    Decision(Box<Decision>),
    /// How far a sink's writer has come.
    Written(Written),
    /// An operator has accepted a loss. Consumers may have seen numbers that this copy never reached, and would drop
    /// new parcels as repeats, so numbers go on from this one.
    Renumber(u64),
    /// A new version of the job's plan.
    PlanVersion {
        /// Its number.
        version: u32,
        /// The stage's new rules, if it has any.
        revision: Option<Vec<u8>>,
    },
    /// As `Written`, where the writer refused some of the results.
    Refused(Written, Box<WriterRejects>),
    /// The group goes on under the plan of this cut. The state before it is in a snapshot by the time that it is applied.
    Begin(u32),
    /// Rows for the snapshot of a group that has yet to begin.
    Load(Vec<StoredRow>),
}

impl EntryBody {
    /// The entry that starts an epoch, given [`Assignment::loss_epoch`](crate::assignment::Assignment::loss_epoch).
    pub fn first(loss_epoch: u64) -> Self {
        if loss_epoch == 0 { Self::Tick } else { Self::Renumber(loss_epoch << 40) }
    }

    fn record_bytes(&self) -> usize {
        if let Self::Batch(batch) = self { batch.bytes() } else { 0 }
    }
}

/// A step that every copy must reject.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skip {
    /// The entry.
    pub index: u64,
    /// Which call of the behaviour, from 1, while that entry is applied.
    pub step: u32,
    /// The reject's cause.
    pub cause: String,
}

/// A [`EntryBody`], and the primary's clock when it was logged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// What happened. It comes first, so that [`Entry::skip`] need look at only one byte of it.
    pub body: EntryBody,
    /// How many bytes of records it has.
    #[cfg(feature = "next-version")]
    pub record_bytes: version::SinceNext<usize>,
    /// When.
    pub clock: Timestamp,
    /// Whether it was migrated from format 1, and is [redone](keyweir_state::redo) by the rules of that.
    pub is_format_1: bool,
}

impl Entry {
    /// An entry for the log.
    pub fn new(body: EntryBody, clock: Timestamp) -> Self {
        Self {
            #[cfg(feature = "next-version")]
            record_bytes: version::Since(body.record_bytes()),
            body,
            clock,
            is_format_1: false,
        }
    }

    /// The entry as it is stored and mirrored.
    pub fn encode(&self, version: Version) -> Bytes {
        let mut bytes = Vec::with_capacity(self.body.record_bytes() + 128);
        version.append(self, &mut bytes);
        bytes.into()
    }

    /// Reads what [`Entry::encode`] made.
    pub fn decode(bytes: &[u8]) -> Result<Self, StoreError> {
        version::decode(bytes)
    }

    /// The skip that an encoded entry is, if it is one.
    pub fn skip(bytes: &[u8]) -> Result<Option<Skip>, StoreError> {
        if version::payload(bytes)?.first() != Some(&0) {
            return Ok(None);
        }
        Ok(if let EntryBody::Skip(skip) = Self::decode(bytes)?.body { Some(skip) } else { None })
    }
}
