//! Compiles the job files that are sent to a node.

use std::path::PathBuf;
use std::sync::Arc;

use keyweir_runtime::records::JobRecord;
use keyweir_runtime::{Compiler, Core, Dataflow, Error};

use crate::job_file::{JobFile, JobFileError, Permissions, Trust};

/// What a node lets job files use.
#[derive(Clone, Debug, Default)]
pub(crate) struct FileCompiler {
    /// The folder that they may read and write in.
    pub files: Option<PathBuf>,
    pub permissions: Permissions,
}

impl FileCompiler {
    /// If `text` is the file of a `stored` job, it has the stages that the job began with.
    pub fn compile_sent(&self, core: &Arc<Core>, text: &str, stored: Option<&JobRecord>) -> Result<Dataflow, Error> {
        self.compile_with(core, text, stored.and_then(|job| job.file.as_deref()), stored)
    }

    pub fn compile_with(
        &self,
        core: &Arc<Core>,
        text: &str,
        first: Option<&str>,
        stored: Option<&JobRecord>,
    ) -> Result<Dataflow, Error> {
        // Whoever may update a job must not be able to send a trusted one's secrets elsewhere.
        let is_unmoved =
            |job: &&JobRecord| job.file.as_ref().is_some_and(|file| !JobFile::connections_differ(file, text));
        let id = stored.filter(is_unmoved).map(|job| job.id);
        let is_trusted = id.is_some_and(|id| self.permissions.trusts_job(&id.to_string()));
        let job = self.parse(text, first, if is_trusted { Trust::Owner } else { Trust::Submitted });
        let refusal = |error| match id.map(|id| (id, self.parse(text, first, Trust::Owner))) {
            None => Error::invalid(error),
            Some((_, Err(error))) => Error::invalid(error),
            Some((id, Ok(_))) => Error::invalid(format!(
                "{error}\nThe stored job keeps its state. If no other setting permits this, start each node with \
                 --trusted-jobs {id}, which gives this one job every secret that it names"
            )),
        };
        let pipeline = job.map_err(refusal)?.into_pipeline().running_on(core);
        Ok(Dataflow { file: Some(text.to_owned()), ..pipeline.into_plan()? })
    }

    pub fn parse(&self, text: &str, first: Option<&str>, trust: Trust) -> Result<JobFile, JobFileError> {
        JobFile::parse_sent(text, first, self.files.as_deref(), trust, &self.permissions)
    }
}

impl Compiler for FileCompiler {
    fn compile(&self, core: &Arc<Core>, job: &JobRecord, text: &str) -> Result<Dataflow, Error> {
        self.compile_sent(core, text, Some(job))
    }

    fn connectors_differ(&self, old: &str, new: &str) -> bool {
        JobFile::connectors_differ(old, new)
    }

    fn snapshots(&self, text: &str) -> keyweir_plan::Snapshots {
        JobFile::snapshot_policy(text).0
    }
}
