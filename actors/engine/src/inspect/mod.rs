//! Reads one key of a stage: its state now or at an earlier time, and its events.

mod folder;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use keyweir_behaviours::runner::{Finding, ListedEvent, Query};
use keyweir_runtime::Dataflow;
use keyweir_runtime::dataflow::StageCode;
use keyweir_runtime::messages::{Reply, Request};
use keyweir_state::{AsKey, GroupId, JobId, Key, StageId, Timestamp};

pub use folder::StateFolder;

use self::folder::StoredJob;
use crate::handle::Handle;
use crate::{Error, ErrorKind};

/// The most events in a page.
const MAX_PAGE_EVENTS: usize = 10_000;
/// How long each try of a read may take. They grow, since rebuilding a busy key's state can take seconds.
const TRIES: [Duration; 3] = [Duration::from_secs(2), Duration::from_secs(8), Duration::from_secs(30)];
const RETRY_AFTER: Duration = Duration::from_millis(20);

/// A key's state in one stage.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyState {
    /// The state as JSON, or `None` if the key has none. A window stage gives its open windows, a rules stage each rule's
    /// progress, and your own behaviour the serde form of its state.
    pub json: Option<String>,
    /// The watermark of the key's group. Events of this time or later may still come.
    pub watermark: Option<Timestamp>,
    /// How many of the key's events wait for the watermark, and are not in the state yet.
    pub waiting_events: u64,
}

/// An event of a key, as its stage was given it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyEvent {
    /// Its turn among the key's events, from 1. The count starts again after all of a key's history has expired.
    pub number: u64,
    /// Its event time.
    pub time: Timestamp,
    /// Where it came from, as a reject would say.
    pub position: String,
    /// Whether it waits for the watermark. An earlier event may then still take its number.
    pub is_waiting: bool,
    /// The event as JSON.
    pub json: String,
}

/// Some of a key's events, in the order in which its stage took them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyHistory {
    /// The events.
    pub events: Vec<KeyEvent>,
    /// What to pass as `after` for the next page, if there is one.
    pub next: Option<u64>,
    /// The event time at which the kept history starts, once time has begun to pass.
    pub kept_from: Option<Timestamp>,
}

#[derive(Clone)]
enum Inspected {
    Cluster(Handle),
    Folder(Arc<StoredJob>),
}

/// Reads the keys of one stage, from [`Job::inspect`](crate::Job::inspect) or [`StateFolder::inspect`].
///
/// ```
/// use std::time::Duration;
/// use keyweir::{Node, Pipeline, Timestamp, aggregate::sum, memory};
///
/// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
/// let pipeline = Pipeline::new("points").history(Duration::from_secs(3600));
/// let wins = pipeline.read(memory::source([(10, 5u32), (20, 7), (30, 1)]));
/// let wins = wins.event_time(|(second, _)| Timestamp::from_seconds(*second), None).key_with(|_| "ada");
/// wins.map(|(_, points)| points).running("total", sum(|points: &u32| *points)).write(memory::sink());
/// let job = Node::temporary().await?.submit(pipeline).await?;
/// job.finished().await?;
///
/// let total = job.inspect("total")?;
/// assert_eq!(total.state("ada").await?.json.unwrap(), r#"{"value":13}"#);
/// assert_eq!(total.state_at("ada", Timestamp::from_seconds(25)).await?.json.unwrap(), r#"{"value":12}"#);
/// assert_eq!(total.history("ada", None, 100).await?.events[1].json, "7");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Inspector {
    origin: Inspected,
    job: (JobId, String),
    stage: (StageId, String),
    groups: u32,
}

/// The stage with this name or, with none, the job's only one. A table counts only if there is nothing else.
fn find_stage(dataflow: &Dataflow, name: Option<&str>) -> Result<StageId, Error> {
    let stages = || dataflow.stages().filter(|(_, stage)| matches!(stage.kind, StageCode::Stage { .. }));
    let names: Vec<_> = stages().map(|(_, stage)| format!("`{}`", stage.name)).collect();
    let (job, names) = (&dataflow.plan.name, names.join(", "));
    if names.is_empty() {
        return Err(Error::new(ErrorKind::NotFound, format!("job `{job}` has no stage with state")));
    }
    if let Some(name) = name {
        // A job file's stage gives way to a table of its name, and is then stored under this one.
        let named = |name: &str| stages().find(|(_, stage)| stage.name == name).map(|(id, _)| id);
        let missing = || format!("job `{job}` has no stage `{name}` with state; it has {names}");
        let found = named(&format!("stage/{name}")).or_else(|| named(name));
        return found.ok_or_else(|| Error::new(ErrorKind::NotFound, missing()));
    }
    let proper: Vec<_> =
        stages().filter(|(_, stage)| matches!(stage.kind, StageCode::Stage { table: None, .. })).collect();
    match if proper.is_empty() { stages().collect() } else { proper }[..] {
        [(id, _)] => Ok(id),
        _ => Err(Error::invalid(format!("job `{job}` has several stages with state; name one of {names}"))),
    }
}

impl Inspector {
    fn new(origin: Inspected, job: JobId, dataflow: &Dataflow, stage: Option<&str>) -> Result<Self, Error> {
        let id = find_stage(dataflow, stage)?;
        let stage = dataflow.stage(id);
        Ok(Self {
            origin,
            job: (job, dataflow.plan.name.clone()),
            stage: (id, stage.name.clone()),
            groups: stage.groups,
        })
    }

    pub(crate) fn live(node: Handle, job: JobId, dataflow: &Dataflow, stage: Option<&str>) -> Result<Self, Error> {
        Self::new(Inspected::Cluster(node), job, dataflow, stage)
    }

    /// The job's name.
    pub fn job_name(&self) -> &str {
        &self.job.1
    }

    /// The stage's name.
    pub fn stage_name(&self) -> &str {
        &self.stage.1
    }

    /// The key's state now. It needs no history.
    pub async fn state(&self, key: impl AsKey) -> Result<KeyState, Error> {
        self.read_state(key.as_key(), Query::State).await
    }

    /// The key's state after all its events and timers up to and including `time`, rebuilt from its
    /// [history](crate::Pipeline::history). A time before the kept history is `Invalid`.
    ///
    /// From the watermark on, it is the state that the key will have if no more events come.
    pub async fn state_at(&self, key: impl AsKey, time: Timestamp) -> Result<KeyState, Error> {
        self.read_state(key.as_key(), Query::StateAt(time)).await
    }

    /// Up to `limit` of the key's kept events, at most 10,000, whose numbers come after `after`. A page of large events
    /// may end early.
    pub async fn history(&self, key: impl AsKey, after: Option<u64>, limit: usize) -> Result<KeyHistory, Error> {
        if !(1..=MAX_PAGE_EVENTS).contains(&limit) {
            return Err(Error::invalid(format!("a page's limit is {limit}, and must be from 1 to {MAX_PAGE_EVENTS}")));
        }
        let query = Query::Events { after: after.unwrap_or(0), limit: limit as u32 };
        match self.ask(key.as_key(), &query).await? {
            Finding::Events { events, has_more, start } => {
                let next = events.last().filter(|_| has_more).map(|event| event.number);
                let event = |ListedEvent { number, time, position, is_waiting, json }| KeyEvent {
                    number,
                    time,
                    position,
                    is_waiting,
                    json,
                };
                Ok(KeyHistory { events: events.into_iter().map(event).collect(), next, kept_from: start })
            }
            other => Err(self.refusal(other, &query)),
        }
    }

    async fn read_state(&self, key: Key, query: Query) -> Result<KeyState, Error> {
        match self.ask(key, &query).await? {
            Finding::State { json, watermark, waiting } => {
                Ok(KeyState { json: Some(json).filter(|json| json != "null"), watermark, waiting_events: waiting })
            }
            other => Err(self.refusal(other, &query)),
        }
    }

    fn refusal(&self, finding: Finding, query: &Query) -> Error {
        let (job, stage) = (self.job_name(), self.stage_name());
        match (finding, query) {
            (Finding::NoHistory, _) => Error::invalid(format!(
                "job `{job}` keeps no history, so only its present state can be read; run it afresh with `history` set"
            )),
            (Finding::Forgotten(start), Query::StateAt(time)) => Error::invalid(format!(
                "{time} is before the kept history of stage `{stage}`, which starts at {start}; ask for a later time"
            )),
            (Finding::TooFarAhead, Query::StateAt(time)) => {
                Error::invalid(format!("{time} is too far ahead of stage `{stage}`; ask for an earlier time"))
            }
            (Finding::Panicked(message), _) => {
                Error::new(ErrorKind::Failed, format!("stage `{stage}` panicked while its state was read: {message}"))
            }
            _ => Error::unavailable("a read got another request's answer; try again"),
        }
    }

    async fn ask(&self, key: Key, query: &Query) -> Result<Finding, Error> {
        let group = GroupId { job: self.job.0, stage: self.stage.0, index: key.group(self.groups) };
        let core = match &self.origin {
            Inspected::Cluster(node) => node.core(),
            Inspected::Folder(job) => return job.inspect(group, &key, query),
        };
        let started = core.host.now();
        loop {
            let waited = core.host.now() - started;
            let limit = TRIES.into_iter().find(|limit| *limit > waited).unwrap_or(TRIES[2]);
            match core.ask_once(group, Request::Inspect(key.clone(), query.clone()), limit).await {
                Ok(Reply::Finding(finding)) => return Ok(finding),
                Ok(_) => return Err(Error::unavailable("a read got another request's answer; try again")),
                // A try that began before this time may have timed out on a slow read, so there is one more.
                Err(error) if error.kind() == ErrorKind::Unavailable && waited < TRIES[1] => {
                    core.sleep(RETRY_AFTER).await;
                }
                Err(error) => return Err(error),
            }
        }
    }
}

impl std::fmt::Debug for Inspector {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Inspector({}, {})", self.job_name(), self.stage_name())
    }
}
