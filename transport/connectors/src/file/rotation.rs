//! What log rotation does to names and inodes, for the files that are followed and those that are written.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

const SEPARATORS: [char; 3] = ['.', '-', '_'];
/// As in `250303`. A shorter number before an extension more likely counts shards than rotations.
const DATE_DIGITS: usize = 6;

/// A file, whatever its name. Once it is removed, another may get the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FileId(u64, u64);

impl FileId {
    #[cfg(unix)]
    pub fn of(metadata: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self(metadata.dev(), metadata.ino())
    }

    #[cfg(not(unix))]
    pub fn of(metadata: &Metadata) -> Self {
        let made = metadata.created().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        made.map_or(Self(0, 0), |made| Self(made.as_secs(), made.subsec_nanos().into()))
    }

    /// Whether the disk that this file was on is at `path`, or at the nearest folder above it that exists.
    pub fn is_disk_at(self, path: &Path) -> bool {
        let nearest = path.ancestors().find_map(|path| if path == "" { Path::new(".") } else { path }.metadata().ok());
        cfg!(not(unix)) || nearest.is_some_and(|metadata| Self::of(&metadata).0 == self.0)
    }
}

/// A file as it was when it was looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FileStamp {
    pub id: FileId,
    pub length: u64,
    /// When it was last written, since 1970.
    pub modified: Duration,
}

impl FileStamp {
    pub fn of(metadata: &Metadata) -> Self {
        let modified = metadata.modified().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        Self { id: FileId::of(metadata), length: metadata.len(), modified: modified.unwrap_or_default() }
    }

    /// That of the regular file at `path`, if there is one.
    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().filter(Metadata::is_file).map(|metadata| Self::of(&metadata))
    }

    /// How long ago it was written. A time that is ahead of the clock is as far off as one that is behind.
    pub fn age(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().abs_diff(self.modified)
    }
}

/// `name` without the extension that compression added.
pub(super) fn unpacked(name: &str) -> &str {
    [".gz", ".zst", ".zip"].iter().find_map(|packed| name.strip_suffix(packed)).unwrap_or(name)
}

pub(super) fn is_packed(name: &str) -> bool {
    unpacked(name).len() < name.len()
}

/// The names that rotation may have made `name` from. That is `app.log` for `app.log.1`, `app.log-20250303.gz`,
/// `app.1.log` and `app-2025-03-03.log`.
pub(super) fn originals(name: &str) -> Vec<String> {
    /// Each way to split a stamp off the end of `text`.
    fn stamps(text: &str) -> impl Iterator<Item = (&str, &str)> {
        let is_in_stamp =
            |character: char| character.is_ascii_digit() || character == 'T' || SEPARATORS.contains(&character);
        let earliest = text.trim_end_matches(is_in_stamp).len();
        let starts = text[earliest..].match_indices(SEPARATORS).map(move |(at, _)| earliest + at);
        starts.map(|at| text.split_at(at)).filter(|(_, stamp)| stamp.ends_with(|last: char| last.is_ascii_digit()))
    }
    let name = unpacked(name);
    let mut originals: Vec<_> = stamps(name).map(|(original, _)| original.to_owned()).collect();
    if let Some((stem, extension)) = name.rsplit_once('.') {
        let is_rotation = |(_, stamp): &(&str, &str)| {
            stamp.starts_with('.') || stamp.bytes().filter(u8::is_ascii_digit).count() >= DATE_DIGITS
        };
        originals.extend(stamps(stem).filter(is_rotation).map(|(stem, _)| format!("{stem}.{extension}")));
    }
    originals
}

/// Whether a file that was called `original` may be called `name` after rotations.
pub(super) fn is_rotation_of(name: &str, original: &str) -> bool {
    fn numbered(name: &str) -> Option<&str> {
        let (stem, number) = name.rsplit_once('.')?;
        number.parse::<u16>().is_ok().then_some(stem)
    }
    let (name, original) = (unpacked(name), unpacked(original));
    name == original
        || numbered(name).is_some_and(|stem| Some(stem) == numbered(original))
        || name.len() > original.len()
            && name.starts_with(stem(original))
            && originals(name).iter().any(|it| it == original)
}

/// Whether `rotation`, which is named as one of the file at `original`, can hardly be another writer's live file, as
/// `app.1.log` may be beside `app.log`.
pub(super) fn is_surely_rotated(rotation: &str, original: &Path) -> bool {
    let original = original.file_name().unwrap_or_default().to_string_lossy();
    rotation.starts_with(&*original) || unpacked(rotation).len() >= original.len() + "-20250303".len()
}

/// What every rotation of `name` starts with.
fn stem(name: &str) -> &str {
    let name = unpacked(name);
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

/// The names in a folder.
pub(super) struct Listing {
    pub folder: PathBuf,
    /// In order.
    names: Vec<String>,
    names_by_id: OnceCell<HashMap<FileId, usize>>,
}

impl Listing {
    /// A folder that doesn't exist has none.
    pub fn of(folder: &Path) -> io::Result<Self> {
        let mut names: Vec<_> = match folder.read_dir() {
            Ok(entries) => entries.flatten().filter_map(|entry| entry.file_name().into_string().ok()).collect(),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            Err(error) => return Err(error),
        };
        names.sort_unstable();
        Ok(Self { folder: folder.to_owned(), names, names_by_id: OnceCell::new() })
    }

    /// The other names that are rotations of `path`'s, with the packed ones last.
    pub fn rotations_of(&self, path: &Path) -> Vec<String> {
        let Some(original) = path.file_name().and_then(|name| name.to_str()) else { return Vec::new() };
        let stem = stem(original);
        let from_stem = &self.names[self.names.partition_point(|name| name.as_str() < stem)..];
        let alike = from_stem.iter().take_while(|name| name.starts_with(stem));
        let mut names: Vec<_> =
            alike.filter(|name| *name != original && is_rotation_of(name, original)).cloned().collect();
        names.sort_by_key(|name| is_packed(name));
        names
    }

    /// What the file `id` is called now.
    pub fn name_of(&self, id: FileId) -> Option<String> {
        let identify = |(index, name): (usize, &String)| Some((FileStamp::at(&self.folder.join(name))?.id, index));
        let names_by_id = self.names_by_id.get_or_init(|| self.names.iter().enumerate().filter_map(identify).collect());
        names_by_id.get(&id).map(|index| self.names[*index].clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotations_are_told_from_neighbours() {
        let rotations =
            "app.log.1 app.log.gz app.log-20250303.gz app.1.log app-2025-03-03.log.zst app_2025-03-03T10.log";
        for name in rotations.split(' ') {
            assert!(is_rotation_of(name, "app.log"), "{name}");
        }
        assert!(is_rotation_of("app.log.2.gz", "app.log.1") && is_rotation_of("node1.1", "node1"));
        for (name, other) in [
            ("app-2.log", "app.log"),
            ("app.log", "app.log.1"),
            ("app.log.old", "app.log"),
            ("part-00002", "part-00001"),
            ("t10", "t1"),
            ("app-2025-03-04.log", "app-2025-03-03.log"),
        ] {
            assert!(!is_rotation_of(name, other), "{name}");
        }
    }
}
