//! What may be asked of a group, and its answers.

use keyweir_behaviours::runner::{Finding, Query};
use keyweir_protocol::activity::Activity;
use keyweir_protocol::edge::Switch;
use keyweir_protocol::entry::Receipt;
use keyweir_protocol::machine::{Changed, KeptPage};
use keyweir_protocol::tally::Tally;
use keyweir_state::{Key, Timestamp};
use serde::{Deserialize, Serialize};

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
}
