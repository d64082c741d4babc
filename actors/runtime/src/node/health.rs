//! What keeps a job from working, and what has made its results inexact, as one node sees it.

use std::collections::BTreeSet;
use std::fmt::{self, Display};
use std::sync::Arc;

use keyweir_protocol::assignment::Assignment;
use keyweir_state::{GroupId, JobId, StoreId};

use crate::node::Core;
use crate::node::running_job::RunningJob;
use crate::records::{JobRecord, JobState, View};

/// Why a job is waiting. Its text says what to do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Obstacle {
    /// Some groups have too few living copies to commit.
    #[non_exhaustive]
    TooFewCopies {
        /// How many groups.
        groups: usize,
        /// The copies that each needs.
        min_copies: u32,
        /// The nodes that have their other copies, and are down or don't run the job.
        missing: Vec<String>,
    },
    /// Some groups have no living in-sync copy. They wait for one, or for `Node::accept_loss`.
    #[non_exhaustive]
    LostGroups {
        /// How many groups.
        groups: usize,
        /// The nodes that have their copies.
        missing: Vec<String>,
    },
    /// This node can't run the job, for this reason. Others may.
    CannotRunHere(String),
    /// NATS has started again, so the registry must be checked, or restored. That waits for these nodes.
    UncheckedRegistry(Vec<String>),
}

impl Obstacle {
    pub const CODES: [&str; 4] = ["too_few_copies", "lost_groups", "cannot_run_here", "unchecked_registry"];

    /// Its name in the HTTP API and in metrics.
    pub fn code(&self) -> &'static str {
        Self::CODES[match self {
            Self::TooFewCopies { .. } => 0,
            Self::LostGroups { .. } => 1,
            Self::CannotRunHere(_) => 2,
            Self::UncheckedRegistry(_) => 3,
        }]
    }
}

impl Display for Obstacle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooFewCopies { groups, min_copies, missing } => {
                let start =
                    if missing.is_empty() { String::new() } else { format!("start {}, or ", missing.join(", ")) };
                write!(
                    formatter,
                    "{groups} groups wait for copies, since `min_copies` is {min_copies}; {start}add a node that can run it"
                )
            }
            Self::LostGroups { groups, missing } => write!(
                formatter,
                "{groups} groups have no living in-sync copy; start {} with its disk, or see `keyweir cluster accept-loss`",
                missing.join(" or ")
            ),
            Self::CannotRunHere(reason) => formatter.write_str(reason),
            Self::UncheckedRegistry(awaited) if awaited.is_empty() => {
                formatter.write_str("the registry is being checked")
            }
            Self::UncheckedRegistry(awaited) => write!(
                formatter,
                "the registry may have lost writes, and waits for {} to check it; start each, or see \
                 `keyweir cluster restore-registry`",
                awaited.join(", ")
            ),
        }
    }
}

/// Why a job's results may not be those that its input should give. The mark stays for the job's life.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Inexact {
    /// An operator let this many groups go on without their in-sync copies.
    LossAccepted(usize),
    /// A result could not be given, as on overflow. The job's rejects say which.
    ResultsLost,
}

impl Display for Inexact {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::LossAccepted(groups) => {
                write!(formatter, "a loss was accepted in {groups} groups, so results may be missing or repeated")
            }
            Self::ResultsLost => formatter.write_str("a result could not be given; see `keyweir job rejects`"),
        }
    }
}

impl View {
    /// Why a job is inexact, if it is.
    pub fn inexact(&self, job: &JobRecord) -> Vec<Inexact> {
        let has_loss = |group: &GroupId| self.assignment(*group).is_some_and(|it| it.loss_epoch > 0);
        let groups = job.group_ids().filter(has_loss).count();
        let results_lost = job.has_lost_results.then_some(Inexact::ResultsLost);
        (groups > 0).then_some(Inexact::LossAccepted(groups)).into_iter().chain(results_lost).collect()
    }
}

impl Core {
    /// Says whether a job is marked as having lost a result. If not, it has that done, and must be asked again later.
    pub fn mark_lost_results(self: &Arc<Self>, job: &RunningJob) -> bool {
        if self.view().job(job.id).is_none_or(|record| record.has_lost_results) {
            return true;
        }
        let (core, id, name) = (self.clone(), job.id, job.dataflow.plan.name.clone());
        let mark = move |record: Option<&JobRecord>| {
            let unmarked = record.filter(|record| record.id == id && !record.has_lost_results);
            Ok(unmarked.map(|record| JobRecord { has_lost_results: true, ..record.clone() }))
        };
        tokio::spawn(async move { core.change_job(&name, mark).await });
        false
    }

    /// Refuses a plan that states more `min_copies` than a node that runs alone can keep.
    pub fn check_copies(&self, plan: &keyweir_plan::Plan) -> Result<(), crate::Error> {
        let Some(least) = plan.options.copies.stated_least.filter(|least| self.is_alone && *least > 1) else {
            return Ok(());
        };
        Err(crate::Error::invalid(format!("job `{}` has min_copies = {least}, but this node runs alone", plan.name)))
    }

    /// How few copies a job's groups may commit on.
    pub fn min_copies(&self, job: &JobRecord) -> u32 {
        if self.is_alone { 1 } else { job.min_copies() }
    }

    /// Whether the node that has `store` is alive, and runs `job`.
    pub fn is_running(&self, view: &View, store: StoreId, job: JobId) -> bool {
        match store == self.me() {
            true => self.job(job).is_some(),
            false => view.members.alive.get(&store).is_some_and(|info| info.jobs.contains(&job)),
        }
    }

    pub fn living_copies(&self, view: &View, job: JobId, assignment: Option<&Assignment>) -> usize {
        assignment.map_or(0, |it| it.in_sync.iter().filter(|copy| self.is_running(view, copy.store, job)).count())
    }

    /// Whether each of a job's groups has started, and has enough living copies to commit.
    pub fn has_copies(&self, view: &View, job: JobId) -> bool {
        view.job(job).is_some_and(|job| {
            let least = self.min_copies(job) as usize;
            job.group_ids().all(|group| self.living_copies(view, job.id, view.assignment(group)) >= least)
        })
    }

    /// How many groups have fewer living in-sync copies than their job asks for, as far as there are nodes. A node that
    /// has died still counts as one, and a node that was drained doesn't.
    pub fn under_replicated(&self, view: &View) -> usize {
        let staying = view.nodes.values().filter(|node| !node.is_draining);
        let nodes = staying.map(|node| &node.name).collect::<BTreeSet<_>>().len();
        let short_groups = |job: &JobRecord| {
            let wanted = nodes.clamp(job.min_copies() as usize, job.copies() as usize);
            job.group_ids().filter(|group| self.living_copies(view, job.id, view.assignment(*group)) < wanted).count()
        };
        if self.is_alone { 0 } else { view.live_jobs().map(|job| short_groups(job)).sum() }
    }

    /// What keeps a job that has not ended from working.
    pub fn obstacle(&self, view: &View, job: &JobRecord) -> Option<Obstacle> {
        if job.state == JobState::Cancelled || view.is_complete(job) {
            return None;
        }
        let is_known = || job.group_ids().all(|group| view.assignment(group).is_some());
        if let Some(awaited) = view.awaited.as_ref().filter(|awaited| !awaited.is_empty() || !is_known()) {
            return Some(Obstacle::UncheckedRegistry(awaited.clone()));
        }
        if let Some(refusal) = view.refusals.get(&job.id) {
            return Some(Obstacle::CannotRunHere(refusal.clone()));
        }
        if self.job(job.id).is_none() {
            // A job file is compiled a moment after it is seen.
            let program = if job.plan.text.is_some() { ", such as `keyweir run`," } else { "" };
            let reason =
                || format!("node {} can't run it until its own program{program} submits it", self.settings.name);
            return job.file.is_none().then(reason).map(Obstacle::CannotRunHere);
        }
        let with_fewer_than = |least: u32| {
            let assignments = job.group_ids().filter_map(|group| view.assignment(group));
            let short: Vec<_> =
                assignments.filter(|it| self.living_copies(view, job.id, Some(it)) < least as usize).collect();
            let stores = short.iter().flat_map(|it| &it.in_sync).map(|copy| copy.store);
            let missing = stores.filter(|store| !self.is_running(view, *store, job.id)).map(|store| view.name(store));
            (!short.is_empty()).then(|| (short.len(), Vec::from_iter(missing.collect::<BTreeSet<_>>())))
        };
        let min_copies = self.min_copies(job);
        let (groups, missing) = with_fewer_than(min_copies)?;
        // A node that has only just started has yet to hear the others, and one that is cut off can't call a group lost.
        if self.host.now() < self.settings.tuning.failure_timeout {
            return None;
        }
        Some(match with_fewer_than(1).filter(|_| view.members.is_settled) {
            Some((groups, missing)) => Obstacle::LostGroups { groups, missing },
            None => Obstacle::TooFewCopies { groups, min_copies, missing },
        })
    }
}
