//! Follows files as they grow, are rotated or truncated, and appear under a glob.
//!
//! A split is one *generation* of a file: it ends when the file is truncated, or has lost its name and gone quiet. Names and
//! inodes are both used again, so a generation is known by its text too.

mod discovery;
mod generation;
mod growing;
mod limits;
mod pruning;
mod reader;
mod search;
#[cfg(test)]
mod tests;
mod watcher;

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use self::generation::Generation;
use self::limits::FileLimits;
use self::reader::Followed;
use self::watcher::Watcher;
use super::cutter::TextPosition;
use super::input::is_a_folder;
use super::rotation::{FileId, FileStamp, Listing};
use super::text::TextForm;
use super::{SourceBuilder, paths};
use crate::format::Format;
use crate::input_errors::describe_error;
use crate::location::folder_of;
use crate::{ConnectorError, Split, SplitReader, SplitStatus};

/// How long a rotated file must be quiet before it is let go. Its writer may not have opened the new one yet. If it grows
/// after that, a new split goes on from there.
const ROTATION_GRACE: Duration = Duration::from_secs(if cfg!(test) { 0 } else { 5 });

/// A packed file can't be read as it grows, so it is left until nothing has written to it for this long.
const SETTLING_TIME: Duration = Duration::from_secs(if cfg!(test) { 300 } else { 2 });

pub(super) struct FileFollower<F> {
    files: SourceBuilder,
    format: Arc<F>,
    stated: TextForm,
    limits: FileLimits,
    watcher: Watcher,
    /// The files that hold nothing new, which spares reading them at each listing.
    exhausted: Mutex<HashSet<FileStamp>>,
    /// The files whose readers wait for the watcher. Their splits may be idle, with lines that they haven't seen.
    asleep: Mutex<HashSet<FileId>>,
    /// The headers of the generations that format 1 found, by name. It didn't store them.
    format_1_headers: Mutex<HashMap<String, Vec<u8>>>,
    /// The finished splits whose text is in no file, by rank, each with when that was first seen.
    gone_since: Mutex<HashMap<u32, Instant>>,
    last_listing: Mutex<Option<KeptListing>>,
}

/// When thousands of files are rotated at once, each is looked for in the same listing.
struct KeptListing {
    listing: Listing,
    /// The folder before it was listed, and since when it has been seen so.
    version: Option<FileStamp>,
    since: Instant,
    /// Whether the folder's time was past by then, so that any later change gives it another.
    is_reliable: bool,
}

impl<F: Format> FileFollower<F> {
    pub fn new(files: SourceBuilder, format: Arc<F>) -> Self {
        Self {
            files,
            stated: TextForm::stated(&*format),
            format,
            limits: FileLimits::default(),
            watcher: Watcher::default(),
            exhausted: Mutex::default(),
            asleep: Mutex::default(),
            format_1_headers: Mutex::default(),
            gone_since: Mutex::default(),
            last_listing: Mutex::default(),
        }
    }

    pub fn describe(&self) -> String {
        let patterns: Vec<_> = self.files.patterns.iter().map(|pattern| pattern.display().to_string()).collect();
        format!("{}, followed, as {}", patterns.join(", "), self.format.describe())
    }

    /// Refuses a path that is most likely mistyped. Later on a file may be missing for a while, as it is rotated.
    pub fn check_paths(&self) -> Result<(), ConnectorError> {
        for pattern in &self.files.patterns {
            if paths::is_pipe(&self.files.base, pattern) {
                let message =
                    format!("{} is a pipe, which can't be followed with files; name it alone", pattern.display());
                return Err(ConnectorError::invalid(message));
            }
            let fixed = paths::fixed_part(&self.files.base, pattern);
            let metadata = Path::new(".").join(&self.files.base).join(fixed).metadata();
            if metadata.map_err(|error| unreadable(fixed, &error))?.is_dir() && fixed == pattern {
                return Err(is_a_folder(pattern));
            }
        }
        Ok(())
    }

    fn is_allowed(&self, path: &Path) -> io::Result<bool> {
        let folder = || Path::new(".").join(&self.files.base).canonicalize();
        Ok(!self.files.is_confined || path.canonicalize()?.starts_with(folder()?))
    }

    fn path_of(&self, name: impl AsRef<Path>) -> PathBuf {
        self.files.base.join(name)
    }

    /// Has `look` at the names in the folder of `path`.
    fn beside<T>(&self, path: &Path, look: impl FnOnce(&Listing) -> T) -> io::Result<T> {
        let (folder, mut last) = (folder_of(path), lock(&self.last_listing));
        let version = folder.metadata().ok().map(|metadata| FileStamp::of(&metadata));
        let kept = match last.take().filter(|kept| kept.listing.folder == folder && kept.version == version) {
            Some(kept) if kept.is_reliable => kept,
            unreliable => {
                let since = unreliable.map_or_else(Instant::now, |kept| kept.since);
                // Some file systems keep times to two seconds, and others to the kernel's tick.
                let is_coarse = version.is_none_or(|version| version.modified.subsec_nanos() == 0);
                let is_reliable = since.elapsed() > Duration::from_millis(if is_coarse { 2000 } else { 20 });
                KeptListing { listing: Listing::of(folder)?, version, since, is_reliable }
            }
        };
        Ok(look(&last.insert(kept).listing))
    }

    /// Reads a split on from `position`, or from its start.
    pub fn open(
        self: Arc<Self>,
        split: &Split,
        position: Option<TextPosition>,
        chunk_bytes: usize,
    ) -> Result<Box<dyn SplitReader<F::Event>>, ConnectorError> {
        let mut generation = Generation::of(&SplitStatus::new(split.clone(), None, false))?;
        generation.reached = position.unwrap_or(generation.reached);
        Ok(Box::new(Followed::new(self, generation, chunk_bytes)))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unreadable(path: &Path, error: &io::Error) -> ConnectorError {
    ConnectorError::invalid(describe_error(&path.display().to_string(), error))
}

/// A job that is under way waits for a file, which may lack its owner for a moment as it is rotated.
fn unreadable_for_now(path: &Path, error: &io::Error) -> ConnectorError {
    ConnectorError::transient(unreadable(path, error))
}
