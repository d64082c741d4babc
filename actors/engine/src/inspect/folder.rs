//! Reads the state folder of a node that is stopped, by restoring a group in memory as a restart would.

use std::path::Path;
use std::sync::{Arc, Mutex};

use keyweir_behaviours::runner::{Finding, Query};
use keyweir_plan::Stage;
use keyweir_plan::operators::Role;
use keyweir_protocol::machine::{Machine, SinkMachine};
use keyweir_protocol::replication::HardState;
use keyweir_runtime::backup::{BackupFile, Encoder, Frame};
use keyweir_runtime::footing::{Footing, FromRows, replay};
use keyweir_runtime::records::{JobRecord, JobState};
use keyweir_runtime::{Compiler, Dataflow, image_of, lock, open_folder, stored_jobs};
use keyweir_state::keyed::StateError;
use keyweir_state::store::{FrozenGroup, Store, StoredGroup, is_state_folder};
use keyweir_state::version::Versions;
use keyweir_state::{GroupId, Key, StoreError, StoreId};

use super::{Inspected, Inspector};
use crate::compiler::FileCompiler;
use crate::{Error, ErrorKind, Pipeline, RejectPage};

/// The state folder of a node that is stopped or has crashed. Reading it changes nothing in it.
///
/// No node can open the folder until this and its [`Inspector`]s are dropped. Reads block the calling thread while the
/// tail of a group's log is replayed.
#[derive(Clone)]
pub struct StateFolder(Arc<FolderParts>);

struct FolderParts {
    store: Arc<Store>,
    /// What messages call it.
    place: String,
    jobs: Vec<JobRecord>,
    is_clustered: bool,
}

impl Drop for FolderParts {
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
        Ok(Self(Arc::new(FolderParts { store, place, jobs, is_clustered })))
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

    /// What the job's program stored with it, by [`Pipeline::recipe`].
    pub fn recipe(&self, job: &str) -> Option<&str> {
        self.record(job).ok()?.plan.recipe.as_deref()
    }

    /// Reads a stage of a job that came from a job file, whose text the folder has. Neither its files nor its secrets are
    /// needed. With no name, it is the job's only stage with state.
    pub fn inspect<'a>(&self, job: &str, stage: impl Into<Option<&'a str>>) -> Result<Inspector, Error> {
        let record = self.record(job)?;
        if !record.plan.is_of_job_file() {
            return Err(Error::invalid(format!(
                "job `{job}` was built by a program, and only that program can read its state, by `inspect_pipeline`"
            )));
        }
        self.inspect_dataflow(FileCompiler::default().compile_detached(&record.plan)?, record, stage.into())
    }

    fn inspect_dataflow(
        &self,
        dataflow: Dataflow,
        record: &JobRecord,
        stage: Option<&str>,
    ) -> Result<Inspector, Error> {
        let job = Arc::new(StoredJob { folder: self.clone(), dataflow, restored: Mutex::new(None) });
        Inspector::new(Inspected::Folder(job.clone()), record.id, &job.dataflow, stage)
    }

    /// As [`Job::export`](crate::Job::export), for a job file's job of a node that ran alone. It gives the file's length.
    pub fn export(&self, job: &str, path: impl AsRef<Path>) -> Result<u64, Error> {
        let (record, place) = (self.record(job)?, &self.0.place);
        if self.0.is_clustered {
            return Err(Error::invalid(format!(
                "{place} has only one node's part of a cluster; export the job while that runs"
            )));
        }
        if !record.plan.is_of_job_file() {
            return Err(Error::invalid(format!("job `{job}` was built by a program, and only that can export it")));
        }
        record.transition.iter().try_for_each(|_| Err(self.is_being_changed(job)))?;
        let (dataflow, mut file) =
            (FileCompiler::default().compile_detached(&record.plan)?, BackupFile::create(path.as_ref())?);
        let mut encoder = Encoder::new(self.0.store.codec().writes());
        file.append(&encoder.encode(&Frame::job(record)))?;
        for group in record.group_ids() {
            let frozen = self.freeze(record, group, "one of the job's groups")?;
            let (image, mut from) =
                (image_of(&dataflow, group.stage, &frozen).map_err(|it| self.failed(it))?, Vec::new());
            while let rows = image.page(&from).map_err(|error| self.failed(error))?
                && let Some((last, _)) = rows.last()
            {
                from = [&last[..], &[0]].concat();
                file.append(&encoder.encode(&Frame::Rows(group, rows)))?;
            }
        }
        file.append(&encoder.encode(&Frame::End))?;
        file.finish()
    }

    fn is_being_changed(&self, job: &str) -> Error {
        Error::new(
            ErrorKind::Conflict,
            format!("job `{job}` was stopped in the middle of a change; run it first, to finish that"),
        )
    }

    /// Reads a stage of the job that `pipeline` describes, which must have the stages that stored the state. Its sources
    /// and sinks are not opened.
    pub fn inspect_pipeline<'a>(
        &self,
        pipeline: Pipeline,
        stage: impl Into<Option<&'a str>>,
    ) -> Result<Inspector, Error> {
        let mut dataflow = pipeline.after_stored(|name| Some(self.record(name).ok()?.plan.clone())).into_dataflow()?;
        let (plan, record) = (&dataflow.plan, self.record(&dataflow.plan.name)?);
        // No source or sink is opened, so any may stand in for the job's own.
        let is_alike = |(ours, stored): (&Stage, &Stage)| {
            ours.groups == stored.groups
                && (ours.role != Role::Stage || (&ours.name, &ours.description) == (&stored.name, &stored.description))
        };
        let fits = plan.stages.len() == record.plan.stages.len()
            && plan.stages.iter().zip(&record.plan.stages).all(is_alike)
            && plan.options.history.is_some() == record.plan.options.history.is_some();
        if !fits {
            let (place, change) = (&self.0.place, plan.change_from(&record.plan).unwrap_or_default());
            let message = format!("{place} is from another version of job `{}`: {change}", plan.name);
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        // A command may make a job file strict.
        dataflow.plan.options.is_strict = record.plan.options.is_strict;
        dataflow.plan.continue_from(&record.plan);
        self.inspect_dataflow(dataflow, record, stage.into())
    }
}

impl StateFolder {
    /// As [`Job::rejects`](crate::Job::rejects), for one of its jobs.
    pub fn rejects(&self, job: &str, after: Option<u64>, limit: usize) -> Result<RejectPage, Error> {
        let (record, limit) = (self.record(job)?, RejectPage::check_limit(limit)?);
        let group = GroupId { job: record.id, stage: record.plan.rejects(), index: 0 };
        let restore = |rows| Ok(Machine::Sink(Box::new(SinkMachine::restore(rows)?)));
        let Machine::Sink(mut sink) = self.restore(record, group, "the job's rejects", &restore)? else {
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
    fn restore(&self, job: &JobRecord, group: GroupId, what: &str, from_rows: &FromRows<'_>) -> Result<Machine, Error> {
        replay(&self.freeze(job, group, what)?, from_rows).map_err(|error| self.failed(error))
    }

    fn freeze(&self, job: &JobRecord, group: GroupId, what: &str) -> Result<FrozenGroup, Error> {
        let stored = self.0.store.group(group);
        let is_partial = HardState::of(&stored).map_err(|error| self.failed(error.into()))?.is_partial;
        if is_partial || self.0.is_clustered && stored == StoredGroup::default() {
            let message = format!("{} has no copy of {what}; try the folder of another node", self.0.place);
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        let frozen = self.0.store.freeze(group, u64::MAX).map_err(|error| self.failed(error.into()))?;
        let footing = Footing::of(&*frozen.rows(), &job.plan, group.stage).map_err(|error| self.failed(error))?;
        if footing == Footing::on(&job.plan) { Ok(frozen) } else { Err(self.is_being_changed(&job.name)) }
    }
}

impl std::fmt::Debug for StateFolder {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0.place)
    }
}

pub(super) struct StoredJob {
    folder: StateFolder,
    dataflow: Dataflow,
    /// The group that was last read, since one key's pages are read in turn.
    restored: Mutex<Option<(GroupId, Machine)>>,
}

impl StoredJob {
    pub fn inspect(&self, group: GroupId, key: &Key, query: &Query) -> Result<Finding, Error> {
        let mut restored = lock(&self.restored);
        let from_rows = |rows| self.dataflow.restore(group.stage, rows);
        let machine = match restored.take().filter(|(known, _)| *known == group) {
            Some((_, machine)) => machine,
            None => self.folder.restore(
                self.folder.record(&self.dataflow.plan.name)?,
                group,
                "this key's group",
                &from_rows,
            )?,
        };
        let (_, Machine::Stage(stage)) = restored.insert((group, machine)) else {
            unreachable!("only stages with state are inspected")
        };
        stage.inspect(key, query).map_err(|error| self.folder.failed(error))
    }
}
