//! Reads the state folder of a node that is stopped, by restoring a group in memory as a restart would.

use std::path::Path;
use std::sync::{Arc, Mutex};

use keyweir_behaviours::runner::{Finding, Query};
use keyweir_protocol::Tuning;
use keyweir_protocol::entry::Entry;
use keyweir_protocol::machine::{Fault, Machine, SinkMachine};
use keyweir_protocol::replication::Promise;
use keyweir_runtime::dataflow::{Kind, Recipe};
use keyweir_runtime::records::{JobRecord, JobState};
use keyweir_runtime::{Dataflow, lock, open_folder, stored_jobs};
use keyweir_state::keyed::{Rows, StateError};
use keyweir_state::store::{Store, StoredGroup, is_state_folder};
use keyweir_state::version::Versions;
use keyweir_state::{GroupId, Key, StageId, StoreError, StoreId};

use super::{Inspector, Origin};
use crate::{Error, ErrorKind, JobFile, Pipeline, RejectPage};

/// The state folder of a node that is stopped or has crashed. Reading it changes nothing in it.
///
/// No node can open the folder until this and its [`Inspector`]s are dropped. Reads block the calling thread while the
/// tail of a group's log is replayed.
#[derive(Clone)]
pub struct StateFolder(Arc<Parts>);

struct Parts {
    store: Arc<Store>,
    /// What messages call it.
    place: String,
    jobs: Vec<JobRecord>,
    is_clustered: bool,
}

impl Drop for Parts {
    fn drop(&mut self) {
        self.store.close();
    }
}

fn store_error(place: &str, error: &StoreError) -> Error {
    let message = match error {
        StoreError::InUse => format!("{place} is in use by another process; stop that, or ask it if it is a node"),
        error => format!("{place} {error}"),
    };
    Error::new(ErrorKind::State, message)
}

impl StateFolder {
    /// Opens `folder`, which no running node may have.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let folder = folder.as_ref();
        if !is_state_folder(folder) {
            return Err(Error::invalid(format!("`{}` is not a state folder; check its path", folder.display())));
        }
        let place = format!("the state folder `{}`", folder.display());
        let store = open_folder(folder, StoreId::default(), true, Versions::RELEASE)
            .and_then(|disk| Store::open(disk, Versions::RELEASE));
        let store = Arc::new(store.map_err(|error| store_error(&place, &error))?);
        let (mut jobs, is_clustered) = stored_jobs(&store, |error| store_error(&place, &error))?;
        jobs.retain(|job| job.state != JobState::Cancelled);
        Ok(Self(Arc::new(Parts { store, place, jobs, is_clustered })))
    }

    /// The names of its jobs.
    pub fn jobs(&self) -> Vec<&str> {
        self.0.jobs.iter().map(|job| job.name.as_str()).collect()
    }

    fn record(&self, name: &str) -> Result<&JobRecord, Error> {
        self.0.jobs.iter().find(|job| job.name == name).ok_or_else(|| {
            let known =
                if self.0.jobs.is_empty() { "none".to_owned() } else { format!("`{}`", self.jobs().join("`, `")) };
            Error::new(ErrorKind::NotFound, format!("{} has no job `{name}`; it has {known}", self.0.place))
        })
    }

    /// What the job's program gave to [`Pipeline::recipe`].
    #[doc(hidden)]
    pub fn recipe(&self, job: &str) -> Option<&str> {
        if let Some(Recipe::Program(text)) = &self.record(job).ok()?.recipe { Some(text) } else { None }
    }

    /// Reads a stage of a job that came from a job file, whose text the folder has. Neither its files nor its secrets are
    /// needed. With no name, it is the job's only stage with state.
    pub fn inspect<'a>(&self, job: &str, stage: impl Into<Option<&'a str>>) -> Result<Inspector, Error> {
        let record = self.record(job)?;
        let ((Some(text), _) | (None, Some(Recipe::JobFile(text)))) = (&record.file, &record.recipe) else {
            return Err(Error::invalid(format!(
                "job `{job}` was built by a program, and only that program can read its state, by `inspect_pipeline`"
            )));
        };
        let file = JobFile::parse_detached(text, record.file.is_some())
            .map_err(|error| Error::new(ErrorKind::State, error))?;
        self.inspect_pipeline(file.into_pipeline(), stage)
    }

    /// Reads a stage of the job that `pipeline` describes, which must have the stages that stored the state. Its sources
    /// and sinks are not opened.
    pub fn inspect_pipeline<'a>(
        &self,
        pipeline: Pipeline,
        stage: impl Into<Option<&'a str>>,
    ) -> Result<Inspector, Error> {
        let mut plan = pipeline.into_plan()?;
        let record = self.record(&plan.name)?;
        let has_line = |label: &str, text: &str| record.identity.iter().any(|line| line.0 == label && line.1 == text);
        let mut stages = plan.stages.iter().filter(|stage| matches!(stage.kind, Kind::Stage { .. }));
        let fits = stages.all(|stage| has_line(&stage.label(), &stage.description))
            && plan.stages.iter().map(|stage| stage.groups).eq(record.groups.iter().copied())
            && plan.options.history.is_some() == record.identity.iter().any(|line| line.0 == "history");
        if !fits {
            let (place, change) = (&self.0.place, plan.change_from(&record.identity).unwrap_or_default());
            let message = format!("{place} is from another version of job `{}`: {change}", plan.name);
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        // A command may make a job file strict.
        plan.options.is_strict = has_line("strict", "true");
        let job = Arc::new(StoredJob { folder: self.clone(), plan, restored: Mutex::new(None) });
        Inspector::new(Origin::Folder(job.clone()), record.id, &job.plan, stage.into())
    }
}

impl StateFolder {
    /// As [`Job::rejects`](crate::Job::rejects), for one of its jobs.
    pub fn rejects(&self, job: &str, after: Option<u64>, limit: usize) -> Result<RejectPage, Error> {
        let (record, limit) = (self.record(job)?, RejectPage::check_limit(limit)?);
        let group = GroupId { job: record.id, stage: StageId(record.groups.len() as u16 - 1), index: 0 };
        let restore = |rows| Ok(Machine::Sink(Box::new(SinkMachine::restore(rows)?)));
        let Machine::Sink(mut sink) = self.restore(group, "the job's rejects", &restore)? else {
            unreachable!("it was restored as a sink")
        };
        let page = sink.kept.page(after.unwrap_or(0), limit as usize).map_err(|error| self.failed(error))?;
        Ok(RejectPage::of(record, page))
    }

    fn failed(&self, error: StateError) -> Error {
        match error {
            StateError::Store(error) => store_error(&self.0.place, &error),
            error => Error::new(ErrorKind::State, error),
        }
    }

    /// A group after its whole log. Messages say that it holds `what`.
    fn restore(&self, group: GroupId, what: &str, from_rows: &FromRows<'_>) -> Result<Machine, Error> {
        let stored = self.0.store.group(group);
        let is_partial = Promise::of(&stored).map_err(|error| self.failed(error.into()))?.is_partial;
        if is_partial || self.0.is_clustered && stored == StoredGroup::default() {
            let message = format!("{} has no copy of {what}; try the folder of another node", self.0.place);
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        let last = stored.snapshot.index + stored.entries.len() as u64;
        replay(&self.0.store, group, last, from_rows).map_err(|error| self.failed(error))
    }
}

impl std::fmt::Debug for StateFolder {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0.place)
    }
}

pub(super) struct StoredJob {
    folder: StateFolder,
    plan: Dataflow,
    /// The group that was last read, since one key's pages are read in turn.
    restored: Mutex<Option<(GroupId, Machine)>>,
}

impl StoredJob {
    pub fn inspect(&self, group: GroupId, key: &Key, query: &Query) -> Result<Finding, Error> {
        let mut restored = lock(&self.restored);
        let from_rows = |rows| self.plan.restore(group.stage, &Tuning::default(), rows);
        let machine = match restored.take().filter(|(known, _)| *known == group) {
            Some((_, machine)) => machine,
            None => self.folder.restore(group, "this key's group", &from_rows)?,
        };
        let (_, Machine::Stage(stage)) = restored.insert((group, machine)) else {
            unreachable!("only stages with state are inspected")
        };
        stage.inspect(key, query).map_err(|error| self.folder.failed(error))
    }
}

/// Restores a group from its snapshot.
type FromRows<'a> = dyn Fn(Arc<dyn Rows>) -> Result<Machine, StateError> + 'a;

/// The group after the entry at `last`, or just before an earlier one that makes the job fail.
fn replay(store: &Arc<Store>, group: GroupId, last: u64, from_rows: &FromRows<'_>) -> Result<Machine, StateError> {
    let StoredGroup { snapshot, entries, .. } = store.group(group);
    let first = snapshot.index + 1;
    let entry = |index| store.entry(group, index)?.ok_or_else(|| StoreError::Damaged("the log has a gap".into()));
    let mut skips = Vec::new();
    for index in first..first + entries.len() as u64 {
        skips.extend(Entry::skip(&entry(index)?)?);
    }
    let mut machine = from_rows(store.rows(group))?;
    for index in first..=last {
        let skips: Vec<_> = skips.iter().filter(|skip| skip.index == index).cloned().collect();
        match machine.apply(index, Entry::decode(&entry(index)?)?, &skips) {
            Ok(()) => {}
            Err(Fault::State(error)) => return Err(error),
            Err(Fault::Panic { .. }) => return replay(store, group, index - 1, from_rows),
        }
    }
    Ok(machine)
}
