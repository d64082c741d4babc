//! Job files: TOML that becomes a [`Pipeline`], through the same builder that programs call.
//!
//! Each table is first read by itself. Then the tables are joined into a graph, the fields that each one needs are
//! traced back to the sources, and the stages are compiled in order against the slots that those fields were given.

mod change;
mod concealed;
mod connectors;
mod copies;
#[cfg(feature = "postgres")]
mod database;
mod error;
mod flow;
mod graph;
mod job;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kinesis")]
mod kinesis;
#[cfg(any(feature = "amqp", feature = "http", feature = "kafka", feature = "nats", feature = "postgres"))]
#[cfg_attr(not(all(feature = "kafka", feature = "nats")), allow(dead_code, reason = "each connector uses a part"))]
mod login;
#[cfg(feature = "nats")]
mod nats;
mod parts;
mod paths;
#[cfg_attr(not(all(feature = "kinesis", feature = "nats")), allow(dead_code, reason = "connectors consult it"))]
mod permissions;
mod promise;
mod retention;
mod secrets;
mod section;
mod sinks;
mod sources;
mod stages;
#[cfg(test)]
mod tests;

use std::fmt;
use std::path::Path;

pub use connectors::Connectors;
pub use error::{JobFileError, Mistake};
use keyweir_connectors::file::FileLayout;
use keyweir_connectors::tidy_lines;
use keyweir_runtime::dataflow::Recipe;
use paths::Paths;
use permissions::Access;
pub use permissions::Permissions;
pub(crate) use permissions::Trust;

use crate::Pipeline;

/// The text is stored as a part of one value of the registry, which must fit in a NATS message.
const MAX_RECIPE_BYTES: usize = 128 << 10;

/// A job file that has been checked. It displays as a list of its sources, stages and sinks, with each sink's guarantee.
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
    name: String,
    pipeline: Pipeline,
    outline: Vec<String>,
    writes_standard_output: bool,
    takes_requests: bool,
    paths: Paths,
    inputs: Vec<sources::InputFiles>,
}

impl JobFile {
    /// Reads the file at `path`. Its relative paths start from its own folder.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, JobFileError> {
        let path = path.as_ref();
        let text = paths::read_job_file(path).map_err(|cause| JobFileError::Unreadable { path: path.into(), cause })?;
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
        Self::parse_sent(text, None, folder, Trust::Submitted, permissions)
    }

    /// A job that has been updated has the stages of its `first` file, since those fix what its sources send.
    pub(crate) fn parse_sent(
        text: &str,
        first: Option<&str>,
        folder: Option<&Path>,
        trust: Trust,
        permissions: &Permissions,
    ) -> Result<Self, JobFileError> {
        let access = Access::new(trust, permissions);
        Self::read_with(text, first, "the job file", Paths::inside(folder), access, Connectors::default())
    }

    /// As [`JobFile::parse`], but with `connectors` in place of the file's own.
    #[doc(hidden)]
    pub fn parse_with(text: &str, folder: impl AsRef<Path>, connectors: Connectors) -> Result<Self, JobFileError> {
        Self::read_with(text, None, "the job file", Paths::from(folder.as_ref()), Access::owner(), connectors)
    }

    /// Reads a stored job file for the sake of its stages, where its files and secrets may be absent.
    pub(crate) fn parse_detached(text: &str, was_confined: bool) -> Result<Self, JobFileError> {
        Self::read(
            text,
            "the stored job file",
            Paths::detached(was_confined),
            Access::new(Trust::Detached, &Permissions::default()),
        )
    }

    /// Whether it writes a file that `other` reads or writes.
    pub(crate) fn overwrites(&self, other: &Self) -> bool {
        self.paths.overwrite(&other.paths)
    }

    fn read(text: &str, file: &str, paths: Paths, access: Access) -> Result<Self, JobFileError> {
        Self::read_with(text, None, file, paths, access, Connectors::default())
    }

    fn read_with(
        text: &str,
        first: Option<&str>,
        file: &str,
        paths: Paths,
        access: Access,
        connectors: Connectors,
    ) -> Result<Self, JobFileError> {
        let text = &*tidy_lines(text);
        let keep_text = |job: Self| match text.len() <= MAX_RECIPE_BYTES {
            true => Self { pipeline: job.pipeline.made_from(Recipe::JobFile(text.to_owned())), ..job },
            false => job,
        };
        job::read(text, first.map(tidy_lines).as_deref(), paths, access, connectors).map(keep_text).map_err(|faults| {
            let mut mistakes: Vec<_> = faults.0.into_iter().map(|fault| fault.locate(text)).collect();
            mistakes.sort_by_key(Mistake::line);
            JobFileError::Wrong { file: file.to_owned(), mistakes }
        })
    }

    /// The job's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether a sink writes standard output, which a progress bar must then keep out of.
    #[doc(hidden)]
    pub fn writes_standard_output(&self) -> bool {
        self.writes_standard_output
    }

    /// Whether it has an `http` source, which stays empty unless something calls [`Job::send`](crate::Job::send).
    #[doc(hidden)]
    pub fn takes_requests(&self) -> bool {
        self.takes_requests
    }

    /// Reads the head of each input file that exists, and says how a new job would read the file.
    pub fn layouts(&self) -> Vec<FileLayout> {
        self.inputs.iter().flat_map(sources::InputFiles::layouts).collect()
    }

    /// The plan, to submit to a node.
    pub fn into_pipeline(self) -> Pipeline {
        self.pipeline
    }
}

impl fmt::Display for JobFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "job `{}`", self.name)?;
        self.outline.iter().try_for_each(|line| write!(formatter, "\n  {line}"))
    }
}

impl fmt::Debug for JobFile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("JobFile").field("name", &self.name).finish_non_exhaustive()
    }
}
