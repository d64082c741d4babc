//! Compiles the plans of the job files that are sent to a node.

use std::path::PathBuf;
use std::sync::Arc;

use keyweir_plan::{Plan, SpannedErrors};
use keyweir_runtime::records::JobRecord;
use keyweir_runtime::{Compiler, Core, Dataflow, Error};

use crate::JobFile;
use crate::access::{Access, Paths, Permissions, Trust};
use crate::connectors::JobConnectors;
use crate::job_file::compile;

/// What a node lets job files use.
#[derive(Clone, Debug, Default)]
pub(crate) struct FileCompiler {
    /// The folder that they may read and write in.
    pub files: Option<PathBuf>,
    pub permissions: Permissions,
}

impl FileCompiler {
    /// Compiles a file that is no stored job's.
    pub fn compile_new(&self, core: &Arc<Core>, text: &str) -> Result<Dataflow, Error> {
        let job = JobFile::parse_permitted(text, self.files.as_deref(), &self.permissions).map_err(Error::invalid)?;
        job.into_pipeline().running_on(core).into_dataflow()
    }

    /// Compiles a stored job's plan, whether or not its connectors still fit its state.
    pub fn compile_stored(&self, core: &Arc<Core>, job: &JobRecord) -> Result<Dataflow, Error> {
        // Whoever may update a job must not be able to send a trusted one's secrets elsewhere.
        let is_trusted = !job.has_moved && self.permissions.trusts_job(&job.id.to_string());
        let connectors = self.connectors(&job.plan, if is_trusted { Trust::Owner } else { Trust::Submitted });
        let refusal = |flaws: SpannedErrors| match self.connectors(&job.plan, Trust::Owner) {
            Ok(_) if !job.has_moved => Error::invalid(format!(
                "{flaws}\nThe stored job keeps its state. If no other setting permits this, start each node with \
                 --trusted-jobs {}, which gives this one job every secret that it names",
                job.id
            )),
            _ => Error::invalid(flaws),
        };
        let (pipeline, _) = compile(&job.plan, &mut connectors.map_err(refusal)?).map_err(Error::invalid)?;
        pipeline.running_on(core).into_dataflow()
    }

    /// Whether the job with the plan `new` would write a file that the one with `other` reads or writes.
    pub fn overwrites(&self, new: &Plan, other: &Plan) -> bool {
        // A job that waits for a permission still has its files.
        let paths = |plan| Some(self.connectors(plan, Trust::Owner).ok()?.context.paths);
        self.files.is_some() && paths(new).zip(paths(other)).is_some_and(|(new, other)| new.overwrite(&other))
    }

    fn connectors(&self, plan: &Plan, trust: Trust) -> Result<JobConnectors, SpannedErrors> {
        JobConnectors::of(plan, Paths::inside(self.files.as_deref()), Access::new(trust, &self.permissions))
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
}
