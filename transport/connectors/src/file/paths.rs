//! Turns the paths and globs that a user gave into a list of files.

use std::path::{Path, PathBuf};

use crate::ConnectorError;
use crate::input_errors::unreadable;
use crate::location::{Location, S3, bucket_and_key};

/// Globs match as they do in a shell.
const OPTIONS: glob::MatchOptions =
    glob::MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// One path, or an array, slice or vector of them.
pub trait IntoPaths {
    /// The paths, in order.
    fn into_paths(self) -> Vec<PathBuf>;
}

macro_rules! one_path {
    ($($kind:ty),*) => {
        $(impl IntoPaths for $kind {
            fn into_paths(self) -> Vec<PathBuf> {
                vec![self.into()]
            }
        })*
    };
}

one_path!(&str, String, &String, &Path, PathBuf, &PathBuf);

impl<P: AsRef<Path>> IntoPaths for &[P] {
    fn into_paths(self) -> Vec<PathBuf> {
        self.iter().map(|path| path.as_ref().to_owned()).collect()
    }
}

impl<P: AsRef<Path>, const N: usize> IntoPaths for [P; N] {
    fn into_paths(self) -> Vec<PathBuf> {
        self.as_slice().into_paths()
    }
}

impl<P: AsRef<Path>> IntoPaths for Vec<P> {
    fn into_paths(self) -> Vec<PathBuf> {
        self.as_slice().into_paths()
    }
}

/// The files that `patterns` name, as they would be written from the folder `base`. A glob's files are in order of name.
/// It may have none if more `may_come`, and folders are then left in for the caller, who looks at each file anyway.
pub(super) fn expand(
    base: &Path,
    s3: &S3,
    patterns: &[PathBuf],
    may_come: bool,
) -> Result<Vec<PathBuf>, ConnectorError> {
    let mut paths = Vec::new();
    for pattern in patterns {
        let is_remote = bucket_and_key(pattern).is_some();
        // An object that may come is listed too, to see whether it has.
        match as_glob(base, pattern).or(pattern.to_str().filter(|_| is_remote && may_come)) {
            Some(glob) => match if is_remote { objects(s3, glob) } else { matches(base, glob, may_come) }? {
                found if found.is_empty() && !may_come => {
                    return Err(ConnectorError::invalid(format!("no file matches {glob}; check the path")));
                }
                found => paths.extend(found),
            },
            None => paths.push(pattern.clone()),
        }
    }
    if patterns.is_empty() {
        return Err(ConnectorError::invalid("no input file is named; name one, or - for standard input"));
    }
    if paths.iter().filter(|path| is_stdin(path)).count() > 1 {
        return Err(ConnectorError::invalid("standard input can be read only once; name - once"));
    }
    Ok(paths)
}

pub(super) fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Whether `path` can be read only once.
pub(super) fn is_pipe(base: &Path, path: &Path) -> bool {
    is_stdin(path) || base.join(path).metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

/// What must exist for `pattern` to find anything: the file itself, or the folder above a glob's first wildcard.
pub(super) fn fixed_part<'a>(base: &Path, pattern: &'a Path) -> &'a Path {
    pattern.ancestors().find(|part| as_glob(base, part).is_none()).unwrap_or(pattern)
}

/// The objects in S3 that `glob` matches.
fn objects(s3: &S3, glob: &str) -> Result<Vec<PathBuf>, ConnectorError> {
    let fixed = &glob[..glob.find(['*', '?', '[']).unwrap_or(glob.len())];
    let (folder, rest) = glob.split_at(fixed.rfind('/').map_or(0, |slash| slash + 1));
    let pattern = glob::Pattern::new(rest)
        .map_err(|error| ConnectorError::invalid(format!("{glob} is not a valid pattern: {}", error.msg)))?;
    let listed = Location::new(folder).s3(s3.clone()).list().map_err(|error| unreadable(glob, &error))?;
    let is_match =
        |name: &String| pattern.matches_with(name, OPTIONS) && !name.split('/').any(|it| it.starts_with(".keyweir-"));
    let mut paths: Vec<_> = listed
        .into_iter()
        .map(|it| it.name)
        .filter(is_match)
        .map(|it| PathBuf::from(folder.to_owned() + &it))
        .collect();
    paths.sort();
    Ok(paths)
}

fn matches(base: &Path, glob: &str, keeps_folders: bool) -> Result<Vec<PathBuf>, ConnectorError> {
    let pattern = Path::new(&glob::Pattern::escape(&base.to_string_lossy())).join(glob);
    let found = glob::glob_with(&pattern.to_string_lossy(), OPTIONS)
        .map_err(|error| ConnectorError::invalid(format!("{glob} is not a valid pattern: {}", error.msg)))?;
    let mut paths = Vec::new();
    for path in found {
        let path = path.map_err(|error| {
            ConnectorError::invalid(format!("can't look for {glob} in {}: {}", error.path().display(), error.error()))
        })?;
        if keeps_folders || !path.is_dir() {
            // The glob crate drops a leading `./`.
            let base = base.strip_prefix(".").unwrap_or(base);
            paths.push(
                path.strip_prefix(base).ok().filter(|_| Path::new(glob).is_relative()).unwrap_or(&path).to_owned(),
            );
        }
    }
    Ok(paths)
}

/// Whether `output` is the same regular file as `input`, by whatever link or redirection.
pub(super) fn is_same(base: &Path, input: &Path, output: &Path) -> bool {
    let input = if is_stdin(input) { same_file::Handle::stdin() } else { regular_handle(&base.join(input)) };
    matches!((input, regular_handle(output)), (Ok(input), Ok(output)) if input == output)
}

/// Only a regular file is opened, since opening a pipe would wait for its other end.
fn regular_handle(path: &Path) -> std::io::Result<same_file::Handle> {
    if path.is_file() { same_file::Handle::from_path(path) } else { Err(std::io::ErrorKind::Unsupported.into()) }
}

/// Whether the glob `pattern` will find `output` once that exists.
pub(super) fn would_match(base: &Path, pattern: &Path, output: &Path) -> bool {
    let Some(glob) = as_glob(base, pattern) else { return false };
    if bucket_and_key(pattern).is_some() {
        return glob::Pattern::new(glob).is_ok_and(|pattern| pattern.matches_path_with(output, OPTIONS));
    }
    let absolute = |path: &Path| std::path::absolute(Path::new(".").join(path)).unwrap_or_default();
    let base = glob::Pattern::escape(&absolute(base).to_string_lossy());
    let pattern = absolute(&Path::new(&base).join(glob));
    glob::Pattern::new(&pattern.to_string_lossy())
        .is_ok_and(|pattern| pattern.matches_path_with(&absolute(output), OPTIONS))
}

/// `pattern` as a glob, unless it is a plain path. A file may well have a bracket in its name.
fn as_glob<'a>(base: &Path, pattern: &'a Path) -> Option<&'a str> {
    pattern.to_str().filter(|text| text.contains(['*', '?', '[']) && !base.join(text).exists())
}
