//! Every path of a job file goes through here, so that a node can confine them, and no output destroys an input.

use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use keyweir_connectors::ConnectorError;
use keyweir_connectors::file::{self, FileSink, SourceBuilder};
use keyweir_connectors::format::TextEncoding;
use keyweir_connectors::location::{Location, bucket_and_key};
use keyweir_plan::settings::Located;
use keyweir_plan::{SpannedError, SpannedErrors};

use super::secrets::Secrets;

/// Anything longer is surely a data file that was named by mistake.
const MAX_JOB_FILE_BYTES: u64 = 4 << 20;

pub(crate) fn read_job_file(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_JOB_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_JOB_FILE_BYTES {
        return Err(io::Error::other(format!("it is over {} MiB; name the TOML file", MAX_JOB_FILE_BYTES >> 20)));
    }
    let text = TextEncoding::UTF_8.decode(&bytes);
    text.map(String::from).map_err(|misfit| io::Error::other(format!("{misfit}; save it as UTF-8")))
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PathScope {
    Anywhere,
    Inside,
    Nowhere,
    /// It was confined when it ran, and now opens no file.
    Detached,
}

/// Where a job's paths may lead, and those that it has named so far.
#[derive(Clone)]
pub(crate) struct Paths {
    folder: PathBuf,
    reach: PathScope,
    job_file: Option<PathBuf>,
    inputs: Vec<SourceBuilder>,
    reads_standard_input: bool,
    outputs: Vec<Located<PathBuf>>,
}

impl Paths {
    pub fn from(folder: &Path) -> Self {
        let (inputs, outputs) = (Vec::new(), Vec::new());
        Self {
            folder: folder.into(),
            reach: PathScope::Anywhere,
            job_file: None,
            inputs,
            reads_standard_input: false,
            outputs,
        }
    }

    pub fn beside(job_file: &Path) -> Self {
        Self { job_file: Some(job_file.into()), ..Self::from(job_file.parent().unwrap_or(Path::new(""))) }
    }

    /// Whether the file was sent to a node, where it may be updated.
    pub fn is_confined(&self) -> bool {
        self.reach != PathScope::Anywhere
    }

    pub fn detached(was_confined: bool) -> Self {
        Self {
            reach: if was_confined { PathScope::Detached } else { PathScope::Anywhere },
            ..Self::from(Path::new(""))
        }
    }

    pub fn inside(folder: Option<&Path>) -> Self {
        let reach = if folder.is_some() { PathScope::Inside } else { PathScope::Nowhere };
        Self { reach, ..Self::from(folder.unwrap_or(Path::new(""))) }
    }

    /// The files that a source reads. Each path may be a glob.
    pub fn input(&mut self, paths: &[Located<String>], follows: bool) -> Result<SourceBuilder, SpannedError> {
        for path in paths {
            self.admit(path, Path::new(path.as_str()))?;
            if path.value == "-" && std::mem::replace(&mut self.reads_standard_input, true) {
                return Err(path
                    .flaw("standard input can be read only once")
                    .hint("several stages can read one source"));
            }
            if self.reach == PathScope::Inside && bucket_and_key(path.value.as_ref()).is_none() {
                let matches = file::source(&path.value).relative_to(&self.folder).paths().unwrap_or_default();
                matches.iter().try_for_each(|found| self.admit(path, found))?;
            }
        }
        let files = file::source(paths.iter().map(|path| &path.value).collect::<Vec<_>>()).relative_to(&self.folder);
        let files = if follows { files.follow() } else { files };
        let files = if self.reach == PathScope::Inside { files.confined() } else { files };
        self.inputs.push(files.clone());
        Ok(files)
    }

    /// A file or a folder that is neither an input nor an output, such as a certificate.
    pub fn locate(&self, path: &Located<String>) -> Result<PathBuf, SpannedError> {
        self.admit(path, Path::new(path.as_str()))?;
        Ok(Location::new(path.as_str()).relative_to(&self.folder).path().to_owned())
    }

    /// The file that a sink writes.
    pub fn output(&mut self, path: &Located<String>) -> Result<FileSink, SpannedError> {
        if path.value == "-" {
            return Err(path.flaw("`-` is not a file").hint("a sink with type = \"stdout\" writes standard output"));
        }
        self.admit(path, Path::new(path.as_str()))?;
        let sink = file::sink(path.as_str()).relative_to(&self.folder);
        self.outputs.push(path.with(sink.example_path()));
        Ok(if self.reach == PathScope::Inside { sink.confined() } else { sink })
    }

    /// Checks that the job may use `path`, which `setting` names or matches. The messages leave the path to the quoted
    /// line, since it may hold a secret, or tell what lies outside the folder.
    fn admit(&self, setting: &Located<String>, path: &Path) -> Result<(), SpannedError> {
        if path.as_os_str().is_empty() {
            return Err(setting.flaw("the path is empty").hint("name a file"));
        }
        let is_inside = || {
            let goes_up = path.components().any(|part| part == Component::ParentDir);
            let ends = real(&self.folder.join(path)).zip(real(&self.folder));
            !goes_up && path != Path::new("-") && ends.is_some_and(|(path, folder)| path.starts_with(folder))
        };
        match self.reach {
            // Buckets have a permission of their own.
            _ if bucket_and_key(path).is_some() => Ok(()),
            PathScope::Nowhere => {
                Err(setting.flaw("this node gives jobs no files").hint("start it with --files and a folder for them"))
            }
            PathScope::Inside if !is_inside() => Err(setting
                .flaw("the path leads outside the node's --files folder")
                .hint("name a file inside it, without `..` or a symbolic link that leaves it")),
            _ => Ok(()),
        }
    }

    fn input_overwritten_by(&self, output: &Path) -> Option<ConnectorError> {
        let mut found_inputs = self.inputs.iter().filter(|files| !files.is_local() || files.paths().is_ok());
        found_inputs.find_map(|files| files.check_not_overwritten_by(output).err())
    }

    /// Whether one of these outputs is an input or an output of `other`.
    pub fn overwrite(&self, other: &Self) -> bool {
        self.outputs.iter().any(|output| {
            other.input_overwritten_by(output).is_some() || other.outputs.iter().any(|it| is_same_file(output, it))
        })
    }

    /// Refuses an output that is also an input, another output or the job file.
    pub fn check_clashes(&self, secrets: &Secrets) -> Result<(), SpannedErrors> {
        let mut flaws = SpannedErrors::default();
        for (index, output) in self.outputs.iter().enumerate() {
            let is_same = |other: &Path| is_same_file(output, other);
            if let Some(error) = self.input_overwritten_by(output) {
                flaws.add(output.flaw(secrets.conceal_error(error)));
            } else if self.job_file.as_deref().is_some_and(is_same) {
                flaws.add(output.flaw("writing this would overwrite the job file").hint("name another file"));
            } else if self.outputs[..index].iter().any(|earlier| is_same(earlier)) {
                flaws.add(output.flaw("the job writes this file twice").hint("one sink can read a list, with `from`"));
            }
        }
        flaws.check()
    }
}

/// Devices and pipes, such as /dev/null, can be shared.
fn is_same_file(output: &Path, other: &Path) -> bool {
    real(other) == real(output) && (output.is_file() || !output.exists())
}

/// Where `path` leads through symbolic links, though its last parts may not exist yet. It is `None` for a link to
/// nowhere, since writing to one would make a file wherever it points.
fn real(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(Path::new(".").join(path)).ok()?;
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    Some(existing.canonicalize().ok()?.join(path.strip_prefix(existing).ok()?))
}
