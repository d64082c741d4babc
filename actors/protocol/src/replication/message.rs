use bytes::Bytes;
use keyweir_state::{LogPoint, StoreId};
use serde::{Deserialize, Serialize};

/// What the copies of a group say to each other.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReplicationMessage {
    /// The sender.
    pub from: StoreId,
    /// The sender's epoch.
    pub epoch: u64,
    /// The replica's ticket, whichever way the message goes.
    pub ticket: u64,
    /// What it says.
    pub content: MessageBody,
}

/// An entry on its way to a replica.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MirroredEntry {
    /// The epoch in which it was logged.
    pub epoch: u64,
    /// The entry, encoded.
    pub entry: Bytes,
}

/// An entry that a copy has applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Applied {
    /// Its index.
    pub index: u64,
    /// The running hash of the copy's results after it.
    pub digest: u64,
}

/// See [`ReplicationMessage`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MessageBody {
    /// Entries for a replica whose log reaches `after`. With none, it is a probe.
    Append {
        /// The entry before them.
        after: LogPoint,
        /// The entries.
        entries: Vec<MirroredEntry>,
        /// How far the log is committed.
        commit: u64,
        /// Echoed, to show that the primary was still primary after a read began.
        round: u64,
    },
    /// The replica's log is durable, and the same as the primary's, up to `matched`.
    Appended {
        /// See above.
        matched: u64,
        /// How far the replica knows the log to be committed.
        commit: u64,
        /// The append's round.
        round: u64,
        /// The last entry that the replica has applied.
        applied: Option<Applied>,
        /// The version of the assignment that the replica has stored.
        version: u64,
    },
    /// The replica's log doesn't have the entry at `after`.
    Mismatch {
        /// The index that the append followed.
        after: u64,
        /// Where the logs may agree.
        hint: u64,
    },
    /// A part of the primary's snapshot.
    Seed {
        /// Which part, from 0.
        chunk: u64,
        /// Its rows.
        rows: Vec<(Bytes, Bytes)>,
        /// The snapshot's point, once no rows are left.
        end: Option<LogPoint>,
    },
    /// The replica has this chunk.
    Seeded(u64),
    /// The replica lacks the chunks before this one, as it does after a restart.
    SeedLost(u64),
    /// The replica's state can't be trusted, and it asks for a seed.
    Diverged,
    /// The replica has just stored the assignment with this version.
    Stored(u64),
}
