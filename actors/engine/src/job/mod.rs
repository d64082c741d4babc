mod export;
mod groups;
mod info;
mod rejects;
mod snapshot;
mod table;
mod update;
mod waiting;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use keyweir_protocol::activity::Activity;
use keyweir_protocol::entry::Receipt;
use keyweir_runtime::inbox::MAX_REQUEST_BYTES;
use keyweir_runtime::messages::{GroupStatus, Reply, Request};
use keyweir_runtime::records::{JobRecord, JobState, JobVersion, Transition, View};
use keyweir_runtime::{GroupHandle, RunningJob};
use keyweir_state::{GroupId, Key, Timestamp};

pub use groups::GroupCopies;
pub use info::{JobStatus, RecentReject, StageMetrics, Summary, WaitingFor};
pub use table::{Page, Table};
pub use update::RulesChange;

use crate::handle::Handle;
use crate::{Error, ErrorKind, Inexact, Inspector, Obstacle, PlanInfo, StageInfo};

/// How long a group has to say how it is doing.
const STATUS_PATIENCE: Duration = Duration::from_secs(1);
const MAX_IDEMPOTENCY_KEY_BYTES: usize = 255;

/// A job that was submitted. It is a cheap handle, which keeps its node running.
#[derive(Clone)]
pub struct Job {
    node: Handle,
    /// As it was when the handle was made. Only what never changes is taken from here.
    record: Arc<JobRecord>,
}

impl Job {
    pub(crate) fn new(node: Handle, record: Arc<JobRecord>) -> Self {
        Self { node, record }
    }

    /// Its record as this node knows it now.
    pub(crate) fn current(&self) -> Arc<JobRecord> {
        self.record_in(&self.node.core().view()).clone()
    }

    fn record_in<'a>(&'a self, view: &'a View) -> &'a Arc<JobRecord> {
        view.job(self.record.id).filter(|record| record.state != JobState::Cancelled).unwrap_or(&self.record)
    }

    /// Names this life of the job. One that is cancelled and submitted again has another id.
    pub fn id(&self) -> String {
        self.record.id.to_string()
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.record.name
    }

    /// When it was first submitted.
    pub fn submitted_at(&self) -> Timestamp {
        self.record.submitted_at
    }

    /// What it does: each operator, with its columns and its state, and the rules that are in force.
    pub fn plan(&self) -> PlanInfo {
        self.current().plan.explain()
    }

    /// The text of the job file that it was last given, if it has one.
    pub fn file(&self) -> Option<String> {
        let record = self.current();
        record.file.clone().or_else(|| record.plan.text.clone()).filter(|text| !text.is_empty())
    }

    /// Whether its file has the address of a server, and so could hold a login.
    pub fn names_a_server(&self) -> bool {
        self.current().plan.names_a_server()
    }

    /// The versions that it has had, the oldest first: the first, and the last hundred.
    pub fn versions(&self) -> Vec<JobVersion> {
        self.current().versions()
    }

    /// What it is doing to get to its next version, if a change or an import is under way.
    pub fn changing(&self) -> Option<&'static str> {
        self.current().transition.as_ref().map(|transition| match transition {
            Transition::Sealing(_) => "it has stopped reading, and writes what it had read before it takes its change",
            Transition::Regrouping => "its keys are being dealt out to their new groups",
            Transition::Importing => "it is being imported; if that was broken off, import it again",
        })
    }

    fn state(&self, view: &View) -> JobState {
        let current = view.jobs.get(self.name()).filter(|record| record.value.id == self.record.id);
        current.map_or(JobState::Cancelled, |record| record.value.state.clone())
    }

    fn status_in(&self, view: &View) -> JobStatus {
        match self.state(view) {
            JobState::Cancelled => JobStatus::Cancelled,
            JobState::Failed(_) => JobStatus::Failed,
            _ if view.is_complete(self.record_in(view)) => JobStatus::Completed,
            JobState::Suspended => JobStatus::Suspended,
            JobState::Running if self.obstacle_in(view).is_some() => JobStatus::Waiting,
            JobState::Running if self.record_in(view).transition == Some(Transition::Importing) => JobStatus::Starting,
            JobState::Running if !self.node.core().has_copies(view, self.record.id) => JobStatus::Starting,
            JobState::Running => JobStatus::Running,
        }
    }

    /// Where it stands.
    pub fn status(&self) -> JobStatus {
        self.status_in(&self.node.core().view())
    }

    fn obstacle_in(&self, view: &View) -> Option<Obstacle> {
        self.node.core().obstacle(view, view.job(self.record.id)?)
    }

    /// What keeps it from working, or would if it were resumed.
    pub fn obstacle(&self) -> Option<Obstacle> {
        self.obstacle_in(&self.node.core().view())
    }

    /// Why its results are not exact. It is empty if they are.
    pub fn inexact(&self) -> Vec<Inexact> {
        let view = self.node.core().view();
        view.inexact(view.job(self.record.id).unwrap_or(&self.record))
    }

    /// Why it failed, if it has.
    pub fn error(&self) -> Option<Error> {
        if let JobState::Failed(error) = self.state(&self.node.core().view()) { Some(error) } else { None }
    }

    fn cancelled(&self) -> Error {
        Error::new(ErrorKind::Stopped, format!("job `{}` was cancelled", self.name()))
    }

    /// Waits until the input has ended and every result is written, or the job fails.
    pub async fn finished(&self) -> Result<Summary, Error> {
        let outcome = |view: &View| match self.state(view) {
            JobState::Failed(error) => Some(Err(error)),
            JobState::Cancelled => Some(Err(self.cancelled())),
            _ => view.is_complete(self.record_in(view)).then(|| {
                Ok(Summary::of(
                    self.record_in(view).group_ids().filter_map(|group| view.assignment(group)?.outcome.as_ref()),
                ))
            }),
        };
        self.node.core().until(outcome).await?
    }

    /// What each group says of itself, or `None` for one that doesn't answer.
    async fn statuses(&self) -> Vec<(GroupId, Option<GroupStatus>)> {
        let core = self.node.core();
        let status = async |group| {
            let outcome = core.view().assignment(group).and_then(|assignment| assignment.outcome.clone());
            if let Some(tally) = outcome {
                let counts = |slot: &GroupHandle| {
                    (slot.snapshots.load(Relaxed), Duration::from_nanos(slot.cpu_nanos.load(Relaxed)))
                };
                let (snapshots, cpu_time) =
                    core.job(group.job).and_then(|job| job.slot(group).map(counts)).unwrap_or_default();
                let disk_bytes = core.store.group_bytes(group).unwrap_or(0);
                return (
                    group,
                    Some(GroupStatus {
                        tally,
                        snapshots,
                        cpu_time,
                        disk_bytes,
                        has_ended: true,
                        ..GroupStatus::default()
                    }),
                );
            }
            match core.ask_once(group, Request::Status, STATUS_PATIENCE).await {
                Ok(Reply::Status(status)) => (group, Some(*status)),
                _ => (group, None),
            }
        };
        let groups: Vec<_> = self.current().group_ids().collect();
        join_all(groups.into_iter().map(status)).await
    }

    /// What it has done so far. Groups that are starting or failing over are left out.
    pub async fn progress(&self) -> Summary {
        Summary::of(self.statuses().await.iter().filter_map(|(_, status)| Some(&status.as_ref()?.tally)))
    }

    /// The job as this node runs it.
    fn running(&self) -> Result<Arc<RunningJob>, Error> {
        let core = self.node.core();
        core.job(self.record.id).ok_or_else(|| {
            let view = core.view();
            match (self.state(&view), view.refusals.get(&self.record.id)) {
                (JobState::Cancelled, _) => self.cancelled(),
                (_, Some(refusal)) => Error::unavailable(refusal),
                (_, None) => {
                    Error::unavailable(format!("this node isn't running job `{}`; ask one that is", self.name()))
                }
            }
        })
    }

    /// How each source, stage and sink is doing.
    pub async fn metrics(&self) -> Result<Vec<StageMetrics>, Error> {
        let (job, statuses) = (self.running()?, self.statuses().await);
        let metrics = |((id, _), stage): ((_, _), StageInfo)| {
            let heard = || {
                statuses.iter().filter(move |(group, _)| group.stage == id).filter_map(|(_, status)| status.as_ref())
            };
            StageMetrics {
                summary: Summary::of(heard().map(|status| &status.tally)),
                taken: heard().map(|status| status.activity.taken).sum(),
                recent_rejects: Activity::recent_rejects(heard().map(|status| &status.activity))
                    .into_iter()
                    .map(|(time, rejected)| RecentReject { time, rejected })
                    .collect(),
                watermark: heard().map(|status| status.watermark).min().flatten(),
                memory_bytes: heard().map(|status| status.memory_bytes).sum(),
                disk_bytes: heard().map(|status| status.disk_bytes).sum(),
                cpu_time: heard().map(|status| status.cpu_time).sum(),
                waiting_for: waiting::waiting_for(&job.dataflow, id, &statuses),
                snapshots: heard().map(|status| status.snapshots).sum(),
                blocked_groups: heard().filter(|status| status.is_blocked).count() as u32,
                silent_groups: stage.groups - heard().count() as u32,
                problem: heard().find_map(|status| status.problem.clone()),
                stage,
            }
        };
        Ok(job.dataflow.stages().zip(StageInfo::of(&job.dataflow)).map(metrics).collect())
    }

    /// Reads the keys of the stage or table with this name: their state, and their history. With `None`, it is the job's
    /// only stage with state. Reads go to each key's primary, and see all that it committed before they began.
    pub fn inspect<'a>(&self, stage: impl Into<Option<&'a str>>) -> Result<Inspector, Error> {
        Inspector::live(self.node.clone(), self.record.id, &self.running()?.dataflow, stage.into())
    }

    async fn set_state(&self, state: JobState) -> Result<(), Error> {
        let change = |record: Option<&JobRecord>| {
            let record = record.filter(|record| record.id == self.record.id && record.state != JobState::Cancelled);
            match record {
                // Only its name is still of use.
                Some(record) if state == JobState::Cancelled => Ok(Some(JobRecord {
                    state: state.clone(),
                    plan: Arc::default(),
                    file: None,
                    transition: None,
                    earlier_plan: None,
                    changes: Vec::new(),
                    ..record.clone()
                })),
                Some(record) => {
                    Ok((record.state != state).then(|| JobRecord { state: state.clone(), ..record.clone() }))
                }
                None if state == JobState::Cancelled => Ok(None),
                None => Err(self.cancelled()),
            }
        };
        self.node.core().change_job(self.name(), change).await.map(drop)
    }

    /// Stops reading its sources, across restarts too. What has been read is still processed, and tables still answer.
    pub async fn suspend(&self) -> Result<(), Error> {
        self.set_state(JobState::Suspended).await
    }

    /// Goes on after [`Job::suspend`], or after a failure.
    pub async fn resume(&self) -> Result<(), Error> {
        self.set_state(JobState::Running).await
    }

    /// Stops it for good, and removes its state. What it wrote to its sinks stays.
    pub async fn cancel(&self) -> Result<(), Error> {
        self.set_state(JobState::Cancelled).await
    }

    /// The encoding that the format of its [inbox](crate::Pipeline::inbox) states, to decode bytes with before they are
    /// [sent](Job::send).
    pub fn inbox_encoding(&self) -> Result<crate::format::TextEncoding, Error> {
        Ok(self.running()?.dataflow.inbox_encoding)
    }

    /// Adds the records in `text`, at most 4 MiB, to the job's [inbox](crate::Pipeline::inbox), and returns once they
    /// are committed.
    ///
    /// After an error of kind `Unavailable` they may or may not be. Sending them again with the same `idempotency_key`,
    /// to any node within 24 hours, adds them only if they weren't. That key with other text is a `Conflict`.
    pub async fn send(&self, text: &str, idempotency_key: Option<&str>) -> Result<(), Error> {
        let (core, job, name) = (self.node.core(), self.running()?, self.name());
        let inbox = job.dataflow.stages().find(|(_, stage)| stage.is_inbox());
        let (stage, _) = inbox
            .ok_or_else(|| Error::new(ErrorKind::NotFound, format!("job `{name}` has no source that takes events")))?;
        if text.len() > MAX_REQUEST_BYTES {
            return Err(Error::invalid(format!(
                "the events are {} bytes, and the limit is {MAX_REQUEST_BYTES}",
                text.len()
            )));
        }
        if idempotency_key.is_some_and(|key| key.is_empty() || key.len() > MAX_IDEMPOTENCY_KEY_BYTES) {
            return Err(Error::invalid(format!("an idempotency key must have 1 to {MAX_IDEMPOTENCY_KEY_BYTES} bytes")));
        }
        if let status @ (JobStatus::Suspended | JobStatus::Failed) = self.status() {
            return Err(Error::unavailable(format!("job `{name}` is {status}; resume it, and try again")));
        }
        // A request with no key gets one of its own, since it may have to be sent to a new primary.
        let key = idempotency_key
            .map_or_else(|| format!("own {:x}{:x}", core.random(), core.random()), |key| format!("key {key}"));
        let receipt = Receipt { key: Key::new(&key), hash: xxhash_rust::xxh3::xxh3_128(text.as_bytes()) };
        core.ask(GroupId { job: job.id, stage, index: 0 }, Request::Send(text.to_owned(), receipt)).await.map(drop)
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Job({})", self.name())
    }
}
