//! A job's record in the registry.

use std::collections::BTreeSet;
use std::sync::Arc;

use keyweir_plan::{Plan, Stage};
use keyweir_state::{GroupId, JobId, StageId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::Error;

/// A job lists this many of its changes.
const MOST_VERSIONS: usize = 100;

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
    /// What is under way, if its plan is being replaced at a cut.
    pub transition: Option<Transition>,
    /// The plan before the last cut. A copy replays its log under that, up to the entry with which it begins the new one.
    pub earlier_plan: Option<Arc<Plan>>,
    /// Its latest changes, the oldest first.
    pub changes: Vec<JobVersion>,
}

/// How far a change has come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Transition {
    /// The sources stop, and all that they have read passes through the old plan.
    Sealing(Arc<NextPlan>),
    /// The plan is the new one. The keys of some stages are being dealt out to their new groups.
    Regrouping,
    /// Its groups are being given the rows of a backup.
    Importing,
}

/// What a job has from the cut on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NextPlan {
    pub plan: Arc<Plan>,
    pub file: Option<String>,
    pub has_moved: bool,
    /// The operators that the cut doesn't wait for, since they have failed and their state is dropped.
    pub abandoned: BTreeSet<String>,
    /// Those whose state the operator has allowed to be dropped, if it must be.
    pub permitted: BTreeSet<String>,
}

/// One version of a job's plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobVersion {
    /// Its number. The job was submitted as version 0.
    pub version: u32,
    /// The time of day at which it took effect.
    pub since: Timestamp,
    /// How it differs from the one before.
    pub summary: String,
}

impl JobRecord {
    /// A job that has just been submitted.
    pub fn new(id: JobId, plan: Plan, file: Option<String>, home: String, submitted_at: Timestamp) -> Self {
        Self {
            id,
            name: plan.name.clone(),
            version: 0,
            submitted_at,
            state: JobState::Running,
            plan: Arc::new(plan),
            home,
            file,
            has_moved: false,
            has_lost_results: false,
            transition: None,
            earlier_plan: None,
            changes: Vec::new(),
        }
    }

    /// The same job with a later version of its plan, from `clock` on.
    pub fn with_plan(&self, plan: Arc<Plan>, clock: Timestamp) -> Self {
        let version = JobVersion { version: plan.version, since: clock, summary: plan.differences_from(&self.plan) };
        let kept = &self.changes[self.changes.len().saturating_sub(MOST_VERSIONS - 1)..];
        Self { plan, changes: [kept, &[version]].concat(), ..self.clone() }
    }

    /// Its latest versions, the oldest first.
    pub fn versions(&self) -> Vec<JobVersion> {
        let first = JobVersion { version: 0, since: self.submitted_at, summary: "submitted".to_owned() };
        [&[first], &self.changes[..]].concat()
    }

    pub fn next_plan(&self) -> Option<&Arc<NextPlan>> {
        if let Some(Transition::Sealing(next)) = &self.transition { Some(next) } else { None }
    }

    /// Its plan once that change is made, or else the one that it has.
    pub fn latest_plan(&self) -> &Arc<Plan> {
        self.next_plan().map_or(&self.plan, |next| &next.plan)
    }

    /// How many groups a stage has. One that is retired keeps them until its heir has their keys.
    pub fn groups_of(&self, id: StageId) -> u32 {
        let is_read = self.transition == Some(Transition::Regrouping)
            && self.plan.live_stages().any(|(_, stage)| stage.origin.heir_of == Some(id));
        let plan = self.earlier_plan.as_ref().filter(|_| is_read).unwrap_or(&self.plan);
        plan.stages.get(usize::from(id.0)).map_or(0, |stage| stage.groups)
    }

    /// Whether a change has removed the group. One that a later plan than this has added is not removed.
    pub fn has_retired(&self, group: GroupId) -> bool {
        self.stage(group.stage).is_some_and(Stage::is_retired) && self.groups_of(group.stage) == 0
    }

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
        let stages = (0..self.plan.stages.len() as u16).map(StageId).map(|id| (id, self.groups_of(id)));
        stages.flat_map(move |(stage, groups)| (0..groups).map(move |index| GroupId { job: self.id, stage, index }))
    }
}

#[cfg(test)]
impl JobRecord {
    /// A running job with nothing in it.
    pub fn sample(id: JobId) -> Self {
        let plan = Plan { name: "job".to_owned(), ..Plan::default() };
        Self { version: 1, plan: Arc::default(), ..Self::new(id, plan, None, "n1".to_owned(), Timestamp::MIN) }
    }
}
