//! Follows files that appear whole and never grow: objects in S3, and Parquet. Each is read once, and one at a time.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use super::input::FileInput;
use super::selection::SourceBuilder;
use super::text::TextForm;
use crate::{ConnectorError, SplitStatus};

#[derive(Default)]
pub(super) struct Arrivals {
    /// The rest of the last listing.
    waiting: Mutex<VecDeque<PathBuf>>,
}

impl Arrivals {
    /// The next file to read, unless one is being read. It blocks.
    pub fn next(&self, files: &SourceBuilder, known: &[SplitStatus]) -> Result<Option<FileInput>, ConnectorError> {
        if known.iter().any(|status| !status.finished) {
            return Ok(None);
        }
        let known: HashSet<_> = known.iter().map(|status| Path::new(&status.split.name)).collect();
        let mut waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        waiting.retain(|path| !known.contains(path.as_path()));
        if waiting.is_empty() {
            waiting.extend(files.paths()?.into_iter().filter(|path| !known.contains(path.as_path())));
        }
        while let Some(path) = waiting.pop_front() {
            if has_arrived(files, &path) {
                return FileInput::find(files.locate(&path), &path, TextForm::default(), None).map(Some);
            }
        }
        Ok(None)
    }
}

/// An object in S3 is whole once it is listed, but a file here may still be written.
fn has_arrived(files: &SourceBuilder, path: &Path) -> bool {
    use std::io::{Read, Seek, SeekFrom};
    let (location, mut end) = (files.locate(path), [0; 4]);
    let is_inside =
        || Some(location.path().canonicalize().ok()?.starts_with(files.base.join(".").canonicalize().ok()?));
    let mut read_end =
        || location.open().and_then(|mut it| it.seek(SeekFrom::End(-4)).and_then(|_| it.read_exact(&mut end)));
    !location.is_local()
        || location.path().is_file()
            && (!files.is_confined || is_inside() == Some(true))
            && read_end().is_ok()
            && end == *b"PAR1"
}

/// The finished splits whose files are gone. It blocks.
pub(super) fn gone(files: &SourceBuilder, known: &[SplitStatus]) -> Result<Vec<u32>, ConnectorError> {
    let listed: HashSet<_> = files.paths()?.into_iter().collect();
    let is_gone = |it: &&SplitStatus| it.finished && !listed.is_empty() && !listed.contains(Path::new(&it.split.name));
    Ok(known.iter().filter(is_gone).map(|status| status.split.rank).collect())
}
