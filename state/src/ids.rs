use std::fmt;

use serde::{Deserialize, Serialize};

/// One life of a job. A job that is submitted again under an old name gets a new id, and so inherits nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId(pub u64);

/// One life of a node's store. A wiped disk gets a new id, and so is a new, empty copy of everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StoreId(pub u64);

/// A source, stage or sink, by its place in its job's plan. Producers come before their consumers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StageId(pub u16);

impl StageId {
    /// The [`Place::stream`](crate::Place::stream) of what it produces from the split of this rank.
    pub fn stream(self, rank: u32) -> u64 {
        u64::from(self.0) << 32 | u64::from(rank)
    }

    /// The one that has this stream.
    pub fn of_stream(stream: u64) -> Self {
        Self((stream >> 32) as u16)
    }
}

/// A replicated log and its state: a key group of a stage, a source, or one writer of a sink.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupId {
    /// The job.
    pub job: JobId,
    /// The source, stage or sink.
    pub stage: StageId,
    /// Which of its groups.
    pub index: u32,
}

/// An entry of a group's log, by its index from 1 and the epoch that made it. The default is the point before any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPoint {
    /// The index.
    pub index: u64,
    /// The epoch.
    pub epoch: u64,
}

impl fmt::Display for JobId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

impl fmt::Display for StoreId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:016x}", self.0)
    }
}

impl fmt::Display for GroupId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}.{}", self.job, self.stage.0, self.index)
    }
}
