//! Which files a source reads.

use std::path::{Path, PathBuf};

use super::paths::{self, IntoPaths};
use crate::ConnectorError;
use crate::location::{Location, S3, bucket_and_key};

/// Names the files to read, in order. A path may be a glob, or start with `s3://`, and `-` is standard input.
/// Each file may be plain, gzip, zstd, a zip of one file, or Parquet.
/// Its encoding is that of its byte order mark, or else [the format's](crate::format::Typed::encoding).
///
/// ```
/// # use keyweir_connectors::file;
/// #[derive(serde::Deserialize)]
/// struct Visit {
///     user: String,
/// }
///
/// let visits = file::source("visits/*.csv.gz").csv::<Visit>();
/// ```
pub fn source(paths: impl IntoPaths) -> SourceBuilder {
    SourceBuilder {
        base: PathBuf::new(),
        patterns: paths.into_paths(),
        s3: S3::new(),
        follows: false,
        is_confined: false,
    }
}

/// Files that need a format to become a source.
#[derive(Clone, Debug)]
#[must_use]
pub struct SourceBuilder {
    pub(super) base: PathBuf,
    pub(super) patterns: Vec<PathBuf>,
    pub(super) s3: S3,
    pub(super) follows: bool,
    pub(super) is_confined: bool,
}

impl SourceBuilder {
    /// Finds relative paths from `folder`, not from the working folder. Messages still call them as they were written.
    pub fn relative_to(self, folder: impl Into<PathBuf>) -> Self {
        Self { base: folder.into(), ..self }
    }

    /// Waits for more at the end of each file, as `tail -F` does, and for new files under a glob. A file may be rotated or
    /// truncated. The source is then endless, unless it reads a pipe, which ends when it is closed.
    pub fn follow(self) -> Self {
        Self { follows: true, ..self }
    }

    /// Refuses to follow a file that appears later, if a symbolic link leads from it out of [`Self::relative_to`].
    pub fn confined(self) -> Self {
        Self { is_confined: true, ..self }
    }

    /// Fails if `output` is one of these files, under any name, or would be one of them on the next run.
    pub fn check_not_overwritten_by(&self, output: &Path) -> Result<(), ConnectorError> {
        let overwritten = |input: &Path| {
            let (output, input) = (output.display(), input.display());
            Err(ConnectorError::invalid(format!(
                "writing {output} would overwrite the input {input}; name another file"
            )))
        };
        for pattern in &self.patterns {
            if paths::would_match(&self.base, pattern, output) || bucket_and_key(output).is_some() && pattern == output
            {
                return overwritten(pattern);
            }
        }
        let inputs = if self.is_local() { self.paths()? } else { Vec::new() };
        match inputs.iter().find(|input| paths::is_same(&self.base, input, output)) {
            Some(input) => overwritten(input),
            None => Ok(()),
        }
    }

    /// The paths, with globs expanded.
    pub fn paths(&self) -> Result<Vec<PathBuf>, ConnectorError> {
        paths::expand(&self.base, &self.s3, &self.patterns, self.follows)
    }

    /// How its `s3://` paths are reached.
    pub fn s3(self, s3: S3) -> Self {
        Self { s3, ..self }
    }

    pub(super) fn locate(&self, path: &Path) -> Location {
        Location::new(path).s3(self.s3.clone()).relative_to(&self.base)
    }

    /// Whether any of them is on this machine.
    pub fn is_local(&self) -> bool {
        self.patterns.iter().any(|path| bucket_and_key(path).is_none())
    }
}
