//! Where a node's tables are, and the source that reads one.

pub(crate) mod fetching;
mod reader;
mod source;

use keyweir_runtime::dataflow::{Render, StageCode};
use keyweir_runtime::records::JobRecord;
use keyweir_runtime::{Core, Error, ErrorKind, RunningJob};
use keyweir_state::{GroupId, Place, StageId};

pub(crate) use source::{NodeLink, TableSource};

/// A key's latest event, after its place and the number of the change that it made in its group.
pub(crate) type TableState<T> = Option<(Place, u64, T)>;

/// Where a table's rows are, and how they are written.
#[derive(Clone, Debug)]
pub(crate) struct TableAddress {
    pub first: GroupId,
    pub groups: u32,
    pub name: String,
    render: Render,
}

impl TableAddress {
    pub fn of(job: &RunningJob, stage: StageId) -> Option<Self> {
        let planned = job.dataflow.find_stage(stage)?;
        let StageCode::Stage { table: Some(render), .. } = planned.kind else { return None };
        Some(Self {
            first: GroupId { job: job.id, stage, index: 0 },
            groups: planned.groups,
            name: planned.name.clone(),
            render,
        })
    }

    pub fn in_job(job: &RunningJob, name: &str) -> Option<Self> {
        job.dataflow.stages().filter(|(_, planned)| planned.name == name).find_map(|(stage, _)| Self::of(job, stage))
    }

    /// Where it is now, since a change of its job may have moved it.
    pub fn now(&self, core: &Core) -> Result<Self, Error> {
        let Some(job) = core.job(self.first.job) else { return Ok(self.clone()) };
        Self::in_job(&job, &self.name)
            .ok_or_else(|| Error::new(ErrorKind::NotFound, format!("there is no table {:?}", self.name)))
    }

    /// See [`Node::table`].
    pub fn find(core: &Core, name: &str) -> Result<Self, Error> {
        let jobs: Vec<_> = core.view().live_jobs().cloned().collect();
        let in_job = |record: &JobRecord| {
            let (job, unqualified) = (core.job(record.id)?, name.strip_prefix(&format!("{}.", record.name)));
            Self::in_job(&job, name).or_else(|| Self::in_job(&job, unqualified?))
        };
        let mut tables: Vec<_> = jobs.iter().filter_map(|job| Some((&job.name, in_job(job)?))).collect();
        if let [(first, _), (second, _), ..] = tables[..] {
            let message =
                format!("jobs `{first}` and `{second}` both have a table {name:?}; say which, as `{first}.{name}`");
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        tables
            .pop()
            .map(|(_, table)| table)
            .ok_or_else(|| Error::new(ErrorKind::NotFound, format!("there is no table {name:?}")))
    }

    /// The row in a key's stored state.
    pub fn json(&self, state: &[u8]) -> Result<String, Error> {
        (self.render)(state)
            .map_err(|cause| Error::new(ErrorKind::Failed, format!("a row can't be written as JSON: {cause}")))
    }
}
