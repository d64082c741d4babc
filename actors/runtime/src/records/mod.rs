//! What the registry holds, and one node's view of it.

mod first_job;
mod roster;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use keyweir_plan::{Plan, Stage};
use keyweir_protocol::assignment::Assignment;
use keyweir_protocol::assignment::Revisioned;
use keyweir_protocol::detector::Members;
use keyweir_protocol::edge::SinkMarks;
use keyweir_protocol::format_1;
use keyweir_protocol::placement::Placement;
use keyweir_state::codec::{self, CodecError};
use keyweir_state::version::{self, Version, Versions};
use keyweir_state::{GroupId, JobId, StageId, StoreError, StoreId, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use roster::{Attendance, Roster, RosterNode};

use crate::{Error, ErrorKind};

/// What an operator, or a failure, has made of a job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobState {
    Running,
    Suspended,
    Failed(Error),
    Cancelled,
}

/// A job, under the key of its name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobRecord {
    pub id: JobId,
    pub name: String,
    /// Rises with each change, across the lives of the name too.
    pub version: u64,
    pub submitted_at: Timestamp,
    pub state: JobState,
    /// What it does. A cancelled job's is empty.
    pub plan: Arc<Plan>,
    /// The name of the node that has its files.
    pub home: String,
    /// The job file that it was last sent as. Every node then runs it from its plan; otherwise each must be given the
    /// pipeline by its own program. The text serves only to know the same file again.
    pub file: Option<String>,
    /// Whether a connector's address or login has changed since it was submitted.
    pub has_moved: bool,
    /// Whether a result could not be given.
    pub has_lost_results: bool,
}

impl JobRecord {
    pub fn copies(&self) -> u32 {
        self.plan.options.copies.wanted
    }

    pub fn min_copies(&self) -> u32 {
        self.plan.options.copies.least()
    }

    pub fn stage(&self, id: StageId) -> Option<&Stage> {
        self.plan.stages.get(usize::from(id.0))
    }

    pub fn group_ids(&self) -> impl Iterator<Item = GroupId> {
        let stages = (0..).map(StageId).zip(self.plan.stages.iter().map(|stage| stage.groups));
        stages.flat_map(move |(stage, groups)| (0..groups).map(move |index| GroupId { job: self.id, stage, index }))
    }
}

/// What a key of the registry names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RegistryKey {
    /// A job, by its name.
    Job(String),
    /// Where a job's groups should be.
    Placement(JobId),
    /// Who holds a group.
    Group(GroupId),
    /// The cluster's nodes, and when its registry may be trusted.
    Roster,
}

impl RegistryKey {
    /// Its key.
    pub fn key(&self) -> String {
        match self {
            Self::Job(name) => name.bytes().fold("job.".to_owned(), |key, byte| format!("{key}{byte:02x}")),
            Self::Placement(job) => format!("placement.{job}"),
            Self::Group(group) => format!("group.{group}"),
            Self::Roster => "roster".to_owned(),
        }
    }

    /// What `key` names. A later version's keys name nothing.
    pub fn of(key: &str) -> Option<Self> {
        let mut parts = key.split('.');
        let (kind, first) = (parts.next()?, parts.next().unwrap_or_default());
        let job = || u64::from_str_radix(first, 16).ok().map(JobId);
        match kind {
            "roster" => Some(Self::Roster),
            "job" => {
                let byte = |at| u8::from_str_radix(first.get(at..at + 2)?, 16).ok();
                String::from_utf8((0..first.len()).step_by(2).map(byte).collect::<Option<_>>()?).ok().map(Self::Job)
            }
            "placement" => job().map(Self::Placement),
            "group" => {
                let (stage, index) = (StageId(parts.next()?.parse().ok()?), parts.next()?.parse().ok()?);
                Some(Self::Group(GroupId { job: job()?, stage, index }))
            }
            _ => None,
        }
    }
}

/// What is kept outside a state folder: in the registry, or by a sink's destination. Those may come back from a backup at
/// any time, so their values are migrated as they are read.
pub trait RegistryValue: Serialize + DeserializeOwned {
    /// Decodes what format 1 stored.
    fn from_format_1(bytes: &[u8]) -> Result<Self, CodecError> {
        codec::decode(bytes)
    }
}

impl RegistryValue for JobRecord {
    fn from_format_1(bytes: &[u8]) -> Result<Self, CodecError> {
        codec::decode::<first_job::JobRecord>(bytes).map(Self::from)
    }
}

impl RegistryValue for Placement {}
impl RegistryValue for Roster {}
impl RegistryValue for SinkMarks {}

impl RegistryValue for Assignment {
    fn from_format_1(bytes: &[u8]) -> Result<Self, CodecError> {
        codec::decode::<format_1::Assignment>(bytes).map(Self::from)
    }
}

/// A value for the registry, after its version.
pub fn encode_record<T: RegistryValue>(record: &T, version: Version) -> Bytes {
    version.encode(record).into()
}

/// Reads what [`encode_record`] made, in this release or an earlier one.
pub fn decode_record<T: RegistryValue>(bytes: &[u8]) -> Result<T, Error> {
    let record = match version::format_1(bytes) {
        Some(old) => T::from_format_1(old).map_err(|error| StoreError::Damaged(error.to_string())),
        None => version::decode(bytes),
    };
    record.map_err(registry_error)
}

/// Says why a value of the registry can't be used.
pub fn registry_error(error: StoreError) -> Error {
    match error {
        StoreError::Damaged(_) => Error::new(ErrorKind::State, "the registry has a damaged value"),
        unspoken => Error::new(ErrorKind::State, format!("the cluster {unspoken}")),
    }
}

/// A node, as it was last heard of.
pub struct KnownNode {
    pub name: String,
    pub speaks: Versions,
    pub is_draining: bool,
}

/// What one node knows.
#[derive(Default)]
pub struct View {
    pub jobs: BTreeMap<String, Revisioned<Arc<JobRecord>>>,
    pub placements: BTreeMap<JobId, Revisioned<Arc<Placement>>>,
    pub assignments: BTreeMap<GroupId, Revisioned<Arc<Assignment>>>,
    pub roster: Option<Revisioned<Arc<Roster>>>,
    /// While the registry is not trusted, the names of the nodes that are overdue in its roll call.
    pub awaited: Option<Vec<String>>,
    pub members: Arc<Members>,
    /// Each node that it knows of, dead or alive.
    pub nodes: BTreeMap<StoreId, KnownNode>,
    /// Why this node can't run a job whose file it has.
    pub refusals: BTreeMap<JobId, String>,
    /// Why the node has stopped.
    pub halted: Option<Error>,
}

impl View {
    pub fn job(&self, id: JobId) -> Option<&Arc<JobRecord>> {
        self.jobs.values().map(|it| &it.value).find(|job| job.id == id)
    }

    /// A node's name, or its store's id if that is all that is known.
    pub fn name(&self, store: StoreId) -> String {
        self.nodes.get(&store).map_or_else(|| store.to_string(), |node| node.name.clone())
    }

    /// The jobs that are not cancelled.
    pub fn live_jobs(&self) -> impl Iterator<Item = &Arc<JobRecord>> {
        self.jobs.values().map(|it| &it.value).filter(|job| job.state != JobState::Cancelled)
    }

    pub fn assignment(&self, group: GroupId) -> Option<&Assignment> {
        self.assignments.get(&group).map(|it| &*it.value)
    }

    pub fn is_complete(&self, job: &JobRecord) -> bool {
        // Sinks finish last, and come last, so an unfinished job is seen at once.
        let groups: Vec<_> = job.group_ids().collect();
        groups.iter().rev().all(|group| self.assignment(*group).is_some_and(|it| it.outcome.is_some()))
    }

    pub fn targets(&self, group: GroupId) -> Vec<StoreId> {
        let placement = self.placements.get(&group.job);
        placement.map_or_else(Vec::new, |it| it.value.targets(usize::from(group.stage.0), group.index).collect())
    }
}

#[cfg(test)]
impl JobRecord {
    /// A running job with nothing in it.
    pub fn sample(id: JobId) -> Self {
        Self {
            id,
            name: "job".to_owned(),
            version: 1,
            submitted_at: Timestamp::MIN,
            state: JobState::Running,
            plan: Arc::default(),
            home: "n1".to_owned(),
            file: None,
            has_moved: false,
            has_lost_results: false,
        }
    }
}
