//! Job files: TOML that is lowered to a plan, which is compiled to a [`Pipeline`].

mod compile;
mod operators;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::Path;

use compile::compile;
pub(crate) use compile::compile_plan;
use keyweir_connectors::file::FileLayout;
use keyweir_connectors::tidy_lines;
use keyweir_plan::operators::{OperatorKind, Role};
use keyweir_plan::{JobFileError, Plan, SpannedErrors};

use crate::access::{Access, Paths, Permissions, Trust, read_job_file};
use crate::connectors::{Connectors, InputFiles, JobConnectors};
use crate::{Error, Pipeline};

/// A job file that has been checked. It displays as a list of its sources, stages and sinks: what each gives and
/// keeps, and each sink's guarantee.
///
/// ```
/// use keyweir::JobFile;
///
/// let text = r#"
///     name = "large-trades"
///     source = [{ type = "file", path = "trades.jsonl" }]
///     stage = [{ type = "filter", where = "price * quantity > 10000" }]
///     sink = [{ type = "file", path = "large.csv" }]
/// "#;
/// let job = JobFile::parse(text, "data")?;
/// assert_eq!(job.name(), "large-trades");
/// assert!(job.to_string().contains("exactly once"));
/// let pipeline = job.into_pipeline();
/// # Ok::<(), keyweir::JobFileError>(())
/// ```
pub struct JobFile {
    plan: Plan,
    pipeline: Pipeline,
    outline: Vec<String>,
    inputs: Vec<InputFiles>,
}

impl JobFile {
    /// Reads the file at `path`. Its relative paths start from its own folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, JobFileError> {
        let path = path.as_ref();
        let text = read_job_file(path).map_err(|cause| JobFileError::unreadable(path, cause))?;
        Self::read(&text, &path.display().to_string(), Paths::beside(path), Access::owner())
    }

    /// Reads a job file's `text`. Its relative paths start from `folder`.
    pub fn parse(text: &str, folder: impl AsRef<Path>) -> Result<Self, JobFileError> {
        Self::read(text, "the job file", Paths::from(folder.as_ref()), Access::owner())
    }

    /// Reads a job file that somebody else sent. Its paths must lie inside `folder`, wherever symbolic links and globs
    /// lead. With no folder it may name no files. It gets no secrets.
    pub fn parse_confined(text: &str, folder: Option<&Path>) -> Result<Self, JobFileError> {
        Self::parse_permitted(text, folder, &Permissions::default())
    }

    /// As [`JobFile::parse_confined`], with the secrets that `permissions` give.
    pub fn parse_permitted(text: &str, folder: Option<&Path>, permissions: &Permissions) -> Result<Self, JobFileError> {
        Self::read(text, "the job file", Paths::inside(folder), Access::new(Trust::Submitted, permissions))
    }

    /// As [`JobFile::parse`], but with `connectors` in place of the file's own.
    pub fn parse_with(text: &str, folder: impl AsRef<Path>, connectors: Connectors) -> Result<Self, JobFileError> {
        let connectors = JobConnectors::new(Paths::from(folder.as_ref()), Access::owner(), connectors);
        Self::read_with(text, "the job file", connectors)
    }

    /// The plan of a file that was sent to a node. It looks at no file and no secret.
    pub(crate) fn plan_of(text: &str) -> Result<Plan, JobFileError> {
        let access = Access::new(Trust::Detached, &Permissions::default());
        Self::read(text, "the job file", Paths::detached(true), access).map(|job| job.plan)
    }

    fn read(text: &str, file: &str, paths: Paths, access: Access) -> Result<Self, JobFileError> {
        let job = Self::read_with(text, file, JobConnectors::new(paths.clone(), access, Connectors::default()))?;
        if paths.is_confined() {
            return Ok(job);
        }
        let recompile = move |plan: &Plan| {
            compile_plan(plan, paths.clone(), Access::owner(), Connectors::default()).map_err(Error::invalid)
        };
        Ok(Self { pipeline: job.pipeline.recompiled_by(recompile), ..job })
    }

    pub(crate) fn read_with(text: &str, file: &str, mut connectors: JobConnectors) -> Result<Self, JobFileError> {
        let (text, is_changeable) = (&*tidy_lines(text), connectors.context.paths.is_confined());
        let wrong = |flaws: SpannedErrors| flaws.locate(file, text);
        let plan = keyweir_plan::lower(text, &mut connectors, is_changeable).map_err(wrong)?;
        let plan = Plan { text: (!is_changeable).then(|| text.to_owned()), ..plan };
        let (pipeline, outline) = compile(&plan, &mut connectors).map_err(wrong)?;
        let (sources, secrets) = (connectors.sources, connectors.context.secrets);
        let files = sources.iter().zip(&plan.operators).filter_map(|(source, operator)| match &*operator.kind {
            OperatorKind::Source(planned) => source.input_files(&planned.fields, &secrets),
            _ => None,
        });
        Ok(Self { inputs: files.collect(), plan, pipeline, outline })
    }

    /// The job's name.
    pub fn name(&self) -> &str {
        &self.plan.name
    }

    fn has(&self, role: Role, type_name: &str) -> bool {
        self.plan.operators.iter().any(|operator| operator.role == role && operator.kind.type_name() == type_name)
    }

    /// Whether a sink writes standard output, which the program must then keep out of.
    pub fn writes_standard_output(&self) -> bool {
        self.has(Role::Sink, "stdout")
    }

    /// Whether it has an `http` source, which stays empty unless something calls [`Job::send`](crate::Job::send).
    pub fn takes_requests(&self) -> bool {
        self.has(Role::Source, "http")
    }

    /// Reads the head of each input file that exists, and says how a new job would read the file.
    pub fn layouts(&self) -> Vec<FileLayout> {
        self.inputs.iter().flat_map(InputFiles::layouts).collect()
    }

    /// The pipeline, to submit to a node.
    pub fn into_pipeline(self) -> Pipeline {
        self.pipeline
    }
}

impl fmt::Display for JobFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "job `{}`", self.name())?;
        self.outline.iter().try_for_each(|line| write!(formatter, "\n  {line}"))
    }
}

impl fmt::Debug for JobFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("JobFile").field("name", &self.name()).finish_non_exhaustive()
    }
}
