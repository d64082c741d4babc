//! What may be asked of a group, and its answers.

use std::time::Duration;

use keyweir_behaviours::runner::{Finding, Query};
use keyweir_protocol::activity::Activity;
use keyweir_protocol::edge::Switch;
use keyweir_protocol::entry::Receipt;
use keyweir_protocol::machine::{Changed, KeptPage};
use keyweir_protocol::tally::Tally;
use keyweir_state::keyed::StoredRow;
use keyweir_state::{Key, StoreId, Timestamp};
use serde::{Deserialize, Serialize};

use super::{DecodedChunk, ReadOrder};
use crate::Error;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Status,
    /// A key's own state.
    State(Key),
    /// The own states of this many keys, from this one on.
    Page(Key, u32),
    Send(String, Receipt),
    /// The last index of this copy's log. Any copy answers.
    LogLength,
    /// A person's question about a key.
    Inspect(Key, Query),
    /// Answered once a snapshot is durable. Any copy answers.
    Snapshot,
    /// What has changed in a table after the change with this number.
    Changes(u64),
    /// The latest time that a key group's timed sources have had.
    Latest,
    /// The job's kept rejects, from the one after this number.
    Rejects {
        after: u64,
        limit: u32,
    },
    /// Asks a stage's group for its watermark, which comes as [`Reply::Latest`].
    Watermark,
    /// Counts some of a key group's keys, from this one on.
    CountKeys(Key),
    /// Whether all that it has taken under the plan of this cut has gone through it, and it takes no more.
    IsDrained(u32),
    /// Whether its snapshot is of the plan of this cut. Any copy answers.
    HasBegun(u32),
    /// Rows for a group that has yet to begin the plan of this cut. It is answered once they are committed.
    Load(u32, Vec<StoredRow>),
    /// Has it log no acknowledgement until the reader with this number has pinned it.
    HoldAcks(u64),
    /// Keeps its state as it is now for the reader with this number. That fails if it was `held_at` a plan's cut, and
    /// is no longer held, or runs another plan: its node may not have heard of the last change.
    Pin {
        reader: u64,
        held_at: Option<u32>,
    },
    /// Asks the node that has pinned it for the rows from this key on.
    Rows(u64, Vec<u8>),
    /// Has a node let go of all that this reader has pinned.
    Unpin(u64),
    /// Asks any node that runs a source for a chunk of one of its splits.
    Read(Box<ReadOrder>),
    /// Has a node close the reader with this number.
    StopReading(u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    Status(Box<GroupStatus>),
    States(Vec<(Key, Vec<u8>)>),
    Done,
    LogLength(u64),
    Finding(Finding),
    Changed(Changed),
    Latest(Timestamp),
    Rejects(KeptPage),
    Keys(u64, Option<Key>),
    Is(bool),
    Pinned(StoreId),
    Rows(Vec<StoredRow>),
    /// A chunk, or `None` if the split is caught up.
    Read(Option<Box<DecodedChunk>>),
}

pub type Answer = Result<Reply, Error>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GroupStatus {
    pub tally: Tally,
    pub watermark: Option<Timestamp>,
    pub memory_bytes: u64,
    pub snapshots: u64,
    pub is_blocked: bool,
    pub problem: Option<String>,
    /// The last change of rules that a key group has taken, and whether it will take no more.
    pub switch: Option<Switch>,
    pub has_all_input: bool,
    pub activity: Activity,
    pub disk_bytes: u64,
    pub cpu_time: Duration,
    pub waiting_events: u64,
    /// Of a source: the split that holds its watermark back, and whether it has ended.
    pub slowest_split: Option<String>,
    pub has_ended: bool,
}
