mod builder;
mod cluster;
mod import;
mod in_process;
mod submit;
#[cfg(test)]
mod tests;
mod update;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use keyweir_runtime::Core;
use keyweir_runtime::records::JobRecord;
use keyweir_runtime::release::{release, release_sinks, sources_left};

pub use builder::NodeBuilder;
pub use cluster::{ClusterStatus, NodeStatus};
pub use in_process::InProcessCluster;

use crate::handle::Handle;
use crate::tables::TableAddress;
use crate::{Connectors, Error, ErrorKind, Job, JobFileError, Pipeline, Table};

/// How long a stopping node waits for a write that its destination isn't taking.
const LAST_WRITE_PATIENCE: Duration = Duration::from_secs(2);

/// Runs jobs, alone or as a member of a cluster.
///
/// It is a cheap handle. The node runs until [`Node::stop`], or until it and its [`Job`]s are all dropped, which is as
/// safe as a crash.
#[derive(Clone)]
pub struct Node(pub(crate) Handle);

/// What [`Node::submit_file`] gives.
#[derive(Debug)]
#[non_exhaustive]
pub struct Submitted {
    /// The job.
    pub job: Job,
    /// Whether this call made it.
    pub is_new: bool,
}

impl Node {
    /// Starts to set up a node.
    pub fn builder() -> NodeBuilder {
        NodeBuilder::default()
    }

    /// A node that runs alone, and keeps its state in `folder`.
    pub async fn open(folder: impl Into<PathBuf>) -> Result<Self, Error> {
        Self::builder().state(folder).open().await
    }

    /// A node that runs alone, in a folder that is removed with it.
    pub async fn temporary() -> Result<Self, Error> {
        Self::builder().open().await
    }

    pub(crate) fn core(&self) -> &Arc<Core> {
        self.0.core()
    }

    /// Runs a job, or resumes it if there is one of its name, even one that failed.
    ///
    /// A job that has finished does nothing more. One that differs from the stored job of its name, or whose input has
    /// changed, is refused with what changed, and the state is left as it was. [`Node::update`] makes such a change.
    pub async fn submit(&self, pipeline: Pipeline) -> Result<Job, Error> {
        submit::until_jobs_are_known(self.core(), true).await?;
        let dataflow = pipeline.compile_on(self.core())?;
        let submitting = submit::submit(self.core().clone(), self.0.compiler().clone(), dataflow, None);
        let (record, _) = self.0.threads().run(submitting).await?;
        Ok(self.job_of(&record))
    }

    /// Runs the job file with this text, unless the same file has been submitted before.
    ///
    /// Its plan is stored, so every node of a cluster runs the job, and does so again after a restart. Its paths must
    /// lie inside [`NodeBuilder::files`], and it has only the secrets of [`NodeBuilder::permissions`].
    pub async fn submit_file(&self, text: &str) -> Result<Submitted, Error> {
        submit::until_jobs_are_known(self.core(), false).await?;
        let stored = self.core().view().live_jobs().find(|job| job.file.as_deref() == Some(text)).cloned();
        let dataflow = match stored {
            Some(job) => self.0.compiler().compile_stored(self.core(), &job)?,
            None => self.0.compiler().compile_new(self.core(), text)?,
        };
        let submitting =
            submit::submit(self.core().clone(), self.0.compiler().clone(), dataflow, Some(text.to_owned()));
        let (record, is_new) = self.0.threads().run(submitting).await?;
        Ok(Submitted { job: self.job_of(&record), is_new })
    }

    /// A job file as a pipeline to try out on another node, such as a [temporary](Node::temporary) one, with `connectors`
    /// in place of its own. It has this node's tables, and the files and secrets that [`Node::submit_file`] would give it.
    pub fn trial(&self, text: &str, connectors: Connectors) -> Result<Pipeline, JobFileError> {
        let pipeline = self.0.compiler().parse_with(text, connectors)?.into_pipeline();
        pipeline.read_tables_of(self.core());
        Ok(pipeline)
    }

    /// The table with this name, in whichever job has one. If several have, say which as `job.table`.
    pub fn table(&self, name: &str) -> Result<Table, Error> {
        Ok(Table::new(self.0.clone(), &TableAddress::find(self.core(), name)?))
    }

    fn job_of(&self, record: &Arc<JobRecord>) -> Job {
        Job::new(self.0.clone(), record.clone())
    }

    /// The cluster's jobs, by name. A cancelled one is there until its name is used again.
    pub fn jobs(&self) -> Vec<Job> {
        self.core().view().jobs.values().map(|record| self.job_of(&record.value)).collect()
    }

    /// The job with this id or name.
    pub fn job(&self, id_or_name: &str) -> Result<Job, Error> {
        let jobs = self.jobs();
        let found =
            jobs.iter().find(|job| job.id() == id_or_name).or_else(|| jobs.iter().find(|job| job.name() == id_or_name));
        found.cloned().ok_or_else(|| Error::new(ErrorKind::NotFound, format!("there is no job {id_or_name:?}")))
    }

    /// Waits until the node has stopped, by [`Node::stop`] or because its store failed or the registry is another cluster's, and says why.
    pub async fn stopped(&self) -> Error {
        let never = self.core().until(|_| None::<std::convert::Infallible>).await;
        never.map_or_else(|error| error, |never| match never {})
    }

    /// Stops the node, and frees its state folder. Its jobs' input has not ended: they go on when they are submitted
    /// again. In a cluster, [`Node::drain`] first spares the others a failover.
    pub async fn stop(&self) {
        let core = self.core();
        // Committing the writes in hand keeps a sink without transactions from getting them twice.
        core.is_stopping.store(true, SeqCst);
        let deadline = core.host.now() + LAST_WRITE_PATIENCE;
        while core.is_writing() && core.host.now() < deadline && core.view().halted.is_none() {
            core.sleep(Duration::from_millis(2)).await;
        }
        let jobs: Vec<_> = core.view().live_jobs().map(|job| job.id).collect();
        // Temporary state goes with the node, so nothing can go on from where its jobs are.
        let is_temporary = core.is_alone && core.settings.folder.is_none();
        let ended: Vec<_> = jobs.into_iter().filter(|_| is_temporary).filter_map(|job| core.job(job)).collect();
        core.halt(Error::stopped());
        let _ = core.committer.commit(Vec::new()).await;
        core.store.close();
        for job in ended {
            release_sinks(core.clone(), job.clone()).await;
            release(core.clone(), sources_left(&job.dataflow, None)).await;
        }
    }

    /// Ends the node as if its process were killed, for tests of failover. It tells no other node, and drops whatever
    /// its store has not begun to commit. Its state folder can then be opened again.
    pub fn crash(&self) {
        self.core().halt(Error::stopped());
        self.core().store.close();
    }
}

impl std::fmt::Debug for Node {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}
