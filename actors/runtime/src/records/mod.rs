//! What the registry holds, and one node's view of it.

mod first_job;
mod job;
mod roster;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use keyweir_protocol::assignment::Assignment;
use keyweir_protocol::assignment::Revisioned;
use keyweir_protocol::detector::Members;
use keyweir_protocol::edge::SinkMarks;
use keyweir_protocol::format_1;
use keyweir_protocol::placement::Placement;
use keyweir_state::codec::{self, CodecError};
use keyweir_state::version::{self, Version, Versions};
use keyweir_state::{GroupId, JobId, StageId, StoreError, StoreId};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use job::{JobRecord, JobState, JobVersion, NextPlan, Transition};
pub use roster::{Attendance, Roster, RosterNode};

use crate::{Error, ErrorKind};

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

    /// Whether a group's job is cancelled or replaced, or has removed the group.
    pub fn is_gone(&self, group: GroupId) -> bool {
        self.job(group.job).is_none_or(|job| job.state == JobState::Cancelled || job.has_retired(group))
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
        job.transition.is_none()
            && groups.iter().rev().all(|group| self.assignment(*group).is_some_and(|it| it.outcome.is_some()))
    }

    /// Whether any group of `job` that has finished met a record that it couldn't use.
    pub fn has_rejects(&self, job: &JobRecord) -> bool {
        job.group_ids().any(|group| self.assignment(group).and_then(|it| Some(it.outcome.as_ref()?.unused)) > Some(0))
    }

    pub fn targets(&self, group: GroupId) -> Vec<StoreId> {
        let placement = self.placements.get(&group.job);
        placement.map_or_else(Vec::new, |it| it.value.targets(usize::from(group.stage.0), group.index).collect())
    }
}
