//! Tells whether a file is new, or has text that was read before under another name or inode.

use std::fs::{File, Metadata};
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::News;
use crate::file::cutter::Place;
use crate::file::input::Start;
use crate::file::text::{Reader, Text};
use crate::format::{MAX_RECORD_BYTES, TextEncoding};
use crate::{ConnectorError, Split, SplitStatus, stored};

/// A packed file can't be read as it grows, so it is left until nothing has written to it for this long.
const SETTLING_TIME: Duration = Duration::from_secs(if cfg!(test) { 0 } else { 2 });

/// A file, whatever its name. Once it is removed, another may get the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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
}

/// What a split remembers of its file.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Detail {
    file: FileId,
    /// The end of the lines that decide how all are read.
    head: Place,
    /// Where the split begins.
    start: Place,
}

/// One split, and how far it has come.
#[derive(Clone)]
pub(super) struct Life {
    pub name: String,
    detail: Detail,
    pub reached: Place,
    pub is_over: bool,
}

impl Life {
    pub fn of(status: &SplitStatus) -> Result<Self, ConnectorError> {
        let detail: Detail = stored::decode(&status.split.detail, "a followed file")?;
        let reached = status.cursor.as_deref().map_or(Ok(detail.start), Place::from_cursor)?;
        Ok(Self { name: status.split.name.clone(), detail, reached, is_over: status.finished })
    }

    pub fn to_split(&self, rank: u32) -> Split {
        Split { detail: stored::encode(&self.detail), ..Split::new(rank, &self.name) }
    }

    pub fn file(&self) -> FileId {
        self.detail.file
    }
}

/// Whether two paths differ only by what rotation adds, as `app.log`, `app.log.1` and `app.log-20250303.gz` do.
pub(super) fn is_rotation_of(one: &Path, other: &Path) -> bool {
    fn stem(path: &Path) -> Option<&str> {
        let name = path.file_name()?.to_str()?;
        let name = [".gz", ".zst", ".zip"].iter().find_map(|packed| name.strip_suffix(packed)).unwrap_or(name);
        let stem = name.trim_end_matches(|last: char| last.is_ascii_digit() || matches!(last, '.' | '-' | '_'));
        Some(if stem.is_empty() { name } else { stem })
    }
    one.parent() == other.parent() && stem(one).is_some_and(|one| Some(one) == stem(other))
}

/// A file that has been opened, and the lines that it starts with.
pub(super) struct Sighting {
    pub file: File,
    pub id: FileId,
    /// Whether its text is its own bytes. Only then can it be read as it grows.
    pub is_plain: bool,
    /// Whether no more lines can join the head.
    pub is_complete: bool,
    head: Vec<u8>,
    /// The encoding that the user stated, and the one that its text is in.
    stated: TextEncoding,
    encoding: TextEncoding,
}

impl Sighting {
    /// It is `None` for a packed file that may be half written.
    pub fn new(path: &Path, stated: TextEncoding) -> io::Result<Option<Self>> {
        let file = File::open(path)?;
        let text = Text::of_file(file.try_clone()?, stated);
        let (metadata, is_plain) = (file.metadata()?, text.as_ref().is_ok_and(|text| text.is_plain));
        if !is_plain && metadata.modified()?.elapsed().is_ok_and(|age| age < SETTLING_TIME) {
            return Ok(None);
        }
        let (Text { reader, encoding, .. }, mut head) = (text?, Vec::new());
        Start::read(&mut BufReader::new(reader), encoding, &mut head, 0, None)?;
        let is_complete = !is_plain || head.len() > MAX_RECORD_BYTES;
        if is_plain {
            head.truncate(memchr::memrchr(b'\n', &head).map_or(0, |at| at + 1));
        }
        Ok(Some(Self { id: FileId::of(&metadata), file, is_plain, is_complete, head, stated, encoding }))
    }

    pub fn start(&self) -> Start {
        Start::of_lines(&self.head, self.encoding, false)
    }

    /// The head that `life` was found with, if this file starts with it.
    pub fn start_of(&self, life: &Life) -> Option<Start> {
        let head = self.head.get(..life.detail.head.offset as usize)?;
        (end_of(head) == life.detail.head).then(|| Start::of_lines(head, self.encoding, false))
    }

    /// Reads its text up to `place`. It gives the place that it came to, which is the same if the text is, and the rest.
    pub fn pass(&self, place: Place) -> io::Result<(Place, Reader)> {
        let (mut file, mut passed) = (self.file.try_clone()?, Place::default());
        file.rewind()?;
        let mut rest: Reader = if self.is_plain { Box::new(file) } else { Text::of_file(file, self.stated)?.reader };
        passed.pass(&mut rest, place.offset, &mut io::sink())?;
        Ok((passed, rest))
    }

    /// What the file holds that none of `lives` has read. Files with unrelated names are never taken for each other,
    /// however alike they are.
    pub fn news(&self, name: &str, lives: &[Life]) -> io::Result<News> {
        let is_related = |life: &&Life| life.file() == self.id || is_rotation_of(life.name.as_ref(), name.as_ref());
        let earlier: Vec<_> = lives.iter().filter(is_related).filter(|life| self.start_of(life).is_some()).collect();
        if earlier.iter().any(|life| !life.is_over) {
            return Ok(News::NotYet);
        }
        let mut start = Place::default();
        if let Some(last) = earlier.last() {
            let (passed, mut rest) = self.pass(last.reached)?;
            if passed == last.reached {
                if rest.read(&mut [0])? == 0 {
                    return Ok(News::None);
                }
                start = passed;
            } else if passed.offset < last.reached.offset && self.id != last.file() && name != last.name {
                // A copy, made a moment before the last lines were read from the file itself.
                return Ok(News::None);
            }
        }
        let detail = Detail { file: self.id, head: end_of(&self.head), start };
        Ok(News::Life(Life { name: name.to_owned(), detail, reached: start, is_over: false }))
    }
}

fn end_of(text: &[u8]) -> Place {
    let mut end = Place::default();
    end.advance(text);
    end
}
