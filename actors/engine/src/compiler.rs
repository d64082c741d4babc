//! Compiles the plans of the job files that are sent to a node.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use keyweir_plan::{JobFileError, Plan, SpannedErrors};
use keyweir_runtime::records::JobRecord;
use keyweir_runtime::{Compiler, Core, Dataflow, Error, ErrorKind};

use crate::access::{Access, Paths, Permissions, Trust};
use crate::connectors::{Connectors, JobConnectors};
use crate::job_file::compile_plan;
use crate::{JobFile, Pipeline};

/// What stands in for the connectors of a plan.
#[derive(Clone)]
pub(crate) struct Replacements(pub Arc<dyn Fn(&Plan) -> Connectors + Send + Sync>);

impl std::fmt::Debug for Replacements {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Replacements")
    }
}

/// What a node lets job files use.
#[derive(Clone, Debug, Default)]
pub(crate) struct FileCompiler {
    /// The folder that they may read and write in.
    pub files: Option<PathBuf>,
    pub permissions: Permissions,
    /// Whether the node opens no connector, and so needs no secret.
    pub is_offline: bool,
    /// The simulator's.
    pub replacements: Option<Replacements>,
}

impl FileCompiler {
    /// Compiles a file that is no stored job's.
    pub fn compile_new(&self, core: &Arc<Core>, text: &str) -> Result<Dataflow, Error> {
        let pipeline = match self.replacements {
            Some(_) => self
                .pipeline(&JobFile::plan_of(text).map_err(Error::invalid)?, Trust::Detached)
                .map_err(Error::invalid)?,
            None => JobFile::parse_permitted(text, self.files.as_deref(), &self.permissions)
                .map_err(Error::invalid)?
                .into_pipeline(),
        };
        pipeline.compile_on(core)
    }

    /// The same file with `connectors` in place of its own.
    pub fn parse_with(&self, text: &str, connectors: Connectors) -> Result<JobFile, JobFileError> {
        let (paths, access) = (Paths::inside(self.files.as_deref()), Access::new(Trust::Submitted, &self.permissions));
        JobFile::read_with(text, "the job file", JobConnectors::new(paths, access, connectors))
    }

    /// Compiles a stored job's plan, whether or not its connectors still fit its state.
    pub fn compile_stored(&self, core: &Arc<Core>, job: &JobRecord) -> Result<Dataflow, Error> {
        // Whoever may update a job must not be able to send a trusted one's secrets elsewhere.
        let is_trusted = !job.has_moved && self.permissions.trusts_job(&job.id.to_string());
        let refusal = |flaws: SpannedErrors| match self.pipeline(&job.plan, Trust::Owner) {
            Ok(_) if !job.has_moved => Error::invalid(format!(
                "{flaws}\nThe stored job keeps its state. If no other setting permits this, start each node with \
                 --trusted-jobs {}, which gives this one job every secret that it names",
                job.id
            )),
            _ => Error::invalid(flaws),
        };
        self.pipeline(&job.plan, if is_trusted { Trust::Owner } else { Trust::Submitted })
            .map_err(refusal)?
            .compile_on(core)
    }

    /// Refuses a plan that would write a file which another unfinished job of this node reads or writes.
    pub fn check_files_are_free(&self, core: &Core, new: &Plan) -> Result<(), Error> {
        let is_here = |job: &&Arc<JobRecord>| job.file.is_some() && (core.is_alone || job.home == core.settings.name);
        let jobs: Vec<_> =
            core.view().live_jobs().filter(is_here).filter(|job| job.name != new.name).cloned().collect();
        match jobs.iter().filter(|job| !core.view().is_complete(job)).find(|job| self.overwrites(new, &job.plan)) {
            Some(job) => Err(Error::new(
                ErrorKind::Conflict,
                format!("job `{}` uses a file that this one writes; name another, or cancel it", job.name),
            )),
            None => Ok(()),
        }
    }

    /// Whether the job with the plan `new` would write a file that the one with `other` reads or writes.
    fn overwrites(&self, new: &Plan, other: &Plan) -> bool {
        // A job that waits for a permission still has its files.
        let paths = |plan| {
            let (paths, access) = (Paths::inside(self.files.as_deref()), Access::new(Trust::Owner, &self.permissions));
            Some(JobConnectors::of(plan, paths, access, Connectors::default()).ok()?.context.paths)
        };
        self.files.is_some() && paths(new).zip(paths(other)).is_some_and(|(new, other)| new.overwrite(&other))
    }

    fn pipeline(&self, plan: &Plan, trust: Trust) -> Result<Pipeline, SpannedErrors> {
        let (paths, trust) = match self.files.as_deref() {
            _ if trust == Trust::Detached || self.replacements.is_some() => (Paths::detached(true), Trust::Detached),
            files if self.is_offline => (Paths::from(files.unwrap_or(Path::new(""))), Trust::Detached),
            files => (Paths::inside(files), trust),
        };
        let own = self.replacements.as_ref().map(|replacements| replacements.0(plan)).unwrap_or_default();
        compile_plan(plan, paths, Access::new(trust, &self.permissions), own)
    }
}

impl Compiler for FileCompiler {
    fn compile(&self, core: &Arc<Core>, job: &JobRecord) -> Result<Dataflow, Error> {
        let dataflow = self.compile_stored(core, job)?;
        match dataflow.plan.change_from(&job.plan) {
            Some(change) => Err(Error::invalid(format!("on this node, {change}"))),
            None => Ok(dataflow),
        }
    }

    fn compile_detached(&self, plan: &Plan) -> Result<Dataflow, Error> {
        self.pipeline(plan, Trust::Detached).map_err(Error::invalid)?.into_dataflow()
    }
}
