//! Follows files as they grow, are rotated or truncated, and appear under a glob.
//!
//! A split is one *life* of a file: it ends when the file is truncated, or has lost its name and gone quiet. Names and
//! inodes are both used again, so a life is known by its text too.

mod growing;
mod life;
mod reader;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use self::life::{FileId, Life, Sighting};
use self::reader::Followed;
use super::cutter::Place;
use super::decoding::{FileDecoder, Trial};
use super::input::{Start, describe_error, is_a_folder};
use super::{SourceBuilder, paths};
use crate::format::{Block, Format, Head};
use crate::{ConnectorError, Split, SplitReader, SplitStatus};

/// How long a rotated file must be quiet before it is let go. Its writer may not have opened the new one yet.
const ROTATION_GRACE: Duration = Duration::from_secs(if cfg!(test) { 0 } else { 5 });

/// Whether the lines that have come so far show `format` how to read the rest. A lone CSV header doesn't.
pub(super) fn is_enough<F: Format>(format: &F, start: &Start) -> bool {
    let text = start.text();
    let mut lines = Block::new(&text, 1).lines();
    let Some((_, first)) = lines.next() else { return false };
    lines.next().is_some()
        || first.trim_start().starts_with('{')
        || format.decoder(&Head::new("", &text, start.is_whole)).is_ok_and(|it| Trial::of(&*it, &text).has_event)
}

/// A file as it was when it was last looked at: its length, and when it was written.
type Version = (FileId, u64, Option<SystemTime>);

pub(super) struct Follower<F> {
    files: SourceBuilder,
    format: Arc<F>,
    /// The files that hold nothing new, which spares reading them through at each listing.
    exhausted: Mutex<BTreeSet<Version>>,
}

impl<F: Format> Follower<F> {
    pub fn new(files: SourceBuilder, format: Arc<F>) -> Self {
        Self { files, format, exhausted: Mutex::default() }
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

    /// A split for each file that has text which no split in `known` has read, or will.
    pub fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        let mut lives = known.iter().map(Life::of).collect::<Result<Vec<_>, _>>()?;
        let mut followed: BTreeSet<_> = lives.iter().filter(|life| !life.is_over).map(Life::file).collect();
        let mut exhausted = self.exhausted.lock().unwrap_or_else(PoisonError::into_inner);
        let (were_exhausted, mut splits) = (std::mem::take(&mut *exhausted), Vec::new());
        for name in self.files.paths()? {
            let Ok(metadata) = self.files.base.join(&name).metadata() else { continue };
            let version = (FileId::of(&metadata), metadata.len(), metadata.modified().ok());
            if !metadata.is_file() || followed.contains(&version.0) {
                continue;
            }
            let news = if were_exhausted.contains(&version) { News::None } else { self.look_at(&name, &lives)? };
            match news {
                News::Life(life) => {
                    splits.push(life.to_split(lives.len() as u32));
                    followed.insert(life.file());
                    lives.push(life);
                }
                News::None => _ = exhausted.insert(version),
                News::NotYet => {}
            }
        }
        Ok(splits)
    }

    fn look_at(&self, name: &Path, lives: &[Life]) -> Result<News, ConnectorError> {
        let path = self.files.base.join(name);
        let look = || {
            if !self.is_allowed(&path)? {
                return Err(io::Error::other("it leads outside the node's --files folder"));
            }
            let name = name.to_str().ok_or_else(|| io::Error::other("its name is not UTF-8"))?;
            let Some(sighting) = Sighting::new(&path, self.format.text_encoding())? else {
                return Ok((News::NotYet, None));
            };
            let start = sighting.start();
            if !sighting.is_complete && !is_enough(&*self.format, &start) {
                return Ok((News::NotYet, None));
            }
            Ok((sighting.news(name, lives)?, Some(start)))
        };
        match look() {
            Ok((News::Life(life), Some(start))) => {
                FileDecoder::new(&*self.format, &life.name, &start)?;
                Ok(News::Life(life))
            }
            Ok((news, _)) => Ok(news),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(News::NotYet),
            Err(error) if lives.is_empty() => Err(unreadable(name, &error)),
            Err(error) => Err(unreadable_for_now(name, &error)),
        }
    }

    /// Reads a split on from `place`, or from its start.
    pub fn open(
        self: Arc<Self>,
        split: &Split,
        place: Option<Place>,
        chunk_bytes: usize,
    ) -> Result<Box<dyn SplitReader<F::Event>>, ConnectorError> {
        let mut life = Life::of(&SplitStatus::new(split.clone(), None, false))?;
        life.reached = place.unwrap_or(life.reached);
        Ok(Box::new(Followed::open(self, life, chunk_bytes)?))
    }

    /// The files that may have the text of `life`, the likeliest first: its own, under any name in its folder; then
    /// whichever has its name; then rotated copies.
    fn suspects(&self, life: &Life) -> Result<Vec<PathBuf>, ConnectorError> {
        let path = Path::new(".").join(&self.files.base).join(&life.name);
        let folder = path.parent().unwrap_or(&path);
        let is_own = |path: &Path| path.metadata().is_ok_and(|metadata| FileId::of(&metadata) == life.file());
        let mut suspects = match folder.read_dir() {
            Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(error) => return Err(unreadable_for_now(folder, &error)),
        };
        suspects.retain(|other: &PathBuf| is_own(other) || life::is_rotation_of(other, &path));
        suspects.retain(|other| other.is_file() && self.is_allowed(other).unwrap_or(false));
        suspects.sort_by_cached_key(|other| (!is_own(other), *other != path, other.clone()));
        Ok(suspects)
    }
}

/// What a file holds that no split has read.
enum News {
    Life(Life),
    /// Nothing, until it changes.
    None,
    /// It is too soon to say.
    NotYet,
}

fn unreadable(path: &Path, error: &io::Error) -> ConnectorError {
    ConnectorError::invalid(describe_error(&path.display().to_string(), error))
}

/// A job that is under way waits for a file, which may lack its owner for a moment as it is rotated.
fn unreadable_for_now(path: &Path, error: &io::Error) -> ConnectorError {
    ConnectorError::transient(unreadable(path, error))
}
