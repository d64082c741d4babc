//! The file of a backup.
//!
//! It is a line that names it, and then frames: the job's record, its groups' rows, and an end. A frame is its length in
//! four bytes, its version and its value, and eight bytes of a hash that is seeded with the one before. So a frame that
//! is damaged, missing or out of turn is known, and so is a file that is cut short.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use keyweir_state::keyed::StoredRow;
use keyweir_state::version::{self, Version};
use keyweir_state::{GroupId, StoreError};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::records::JobRecord;
use crate::{Error, ErrorKind};

const FIRST_LINE: &[u8] = b"Keyweir backup\n";

/// The order of the variants is part of the format.
#[derive(Debug, Serialize, Deserialize)]
pub enum Frame {
    Job(Arc<JobRecord>),
    Rows(GroupId, Vec<StoredRow>),
    End,
}

impl Frame {
    /// The plan before the last change is left out, since it may have a login that the job no longer has.
    pub fn job(record: &JobRecord) -> Self {
        Self::Job(Arc::new(JobRecord { earlier_plan: None, ..record.clone() }))
    }
}

pub struct Encoder {
    version: Version,
    hash: Option<u64>,
}

impl Encoder {
    pub fn new(version: Version) -> Self {
        Self { version, hash: None }
    }

    pub fn encode(&mut self, frame: &Frame) -> Vec<u8> {
        let (start, value) = (if self.hash.is_none() { FIRST_LINE } else { &[] }, self.version.encode(frame));
        let hash = self.hash.insert(xxh3_64_with_seed(&value, self.hash.unwrap_or(0)));
        [start, &(value.len() as u32).to_le_bytes(), &value, &hash.to_le_bytes()].concat()
    }
}

fn damaged(how: &str) -> Error {
    Error::invalid(format!("the backup is damaged: {how}; use another"))
}

/// Gives a file's frames, each once it is checked.
pub struct Reader<R> {
    input: R,
    hash: u64,
    /// The latest version that may be read.
    newest: Version,
}

impl<R: Read> Reader<R> {
    /// Reads the start of `input`, which has the job's record.
    pub fn open(input: R, newest: Version) -> Result<(Self, Arc<JobRecord>), Error> {
        let mut reader = Self { input, hash: 0, newest };
        if reader.bytes(FIRST_LINE.len() as u64)? != FIRST_LINE {
            return Err(Error::invalid("this is no backup of a job; `keyweir job export` makes one"));
        }
        let Frame::Job(record) = reader.frame()? else { return Err(damaged("it has no job")) };
        Ok((reader, record))
    }

    /// Up to `count` bytes. Memory is taken only for those that are there.
    fn bytes(&mut self, count: u64) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        let read = self.input.by_ref().take(count).read_to_end(&mut bytes);
        read.map(|_| bytes).map_err(|error| Error::invalid(format!("the backup can't be read: {error}")))
    }

    fn frame(&mut self) -> Result<Frame, Error> {
        let cut_short = || damaged("it is cut short");
        let length = u32::from_le_bytes(self.bytes(4)?.try_into().map_err(|_| cut_short())?);
        if length > MOST_FRAME_BYTES {
            return Err(damaged("a length in it is wrong"));
        }
        let (value, hash) = (self.bytes(length.into())?, self.bytes(8)?);
        self.hash = xxh3_64_with_seed(&value, self.hash);
        if <[u8; 8]>::try_from(hash).map_err(|_| cut_short())? != self.hash.to_le_bytes() {
            return Err(damaged("a checksum is wrong"));
        }
        if Version::of(&value) > Some(self.newest) {
            return Err(Error::invalid(
                "the backup is from a newer version of Keyweir; upgrade this node or cluster first",
            ));
        }
        version::decode(&value).map_err(|error: StoreError| damaged(&error.to_string()))
    }

    /// The next rows, or `None` after the last.
    pub fn rows(&mut self) -> Result<Option<(GroupId, Vec<StoredRow>)>, Error> {
        match self.frame()? {
            Frame::Rows(group, rows) => Ok(Some((group, rows))),
            Frame::End if self.bytes(1)?.is_empty() => Ok(None),
            Frame::End | Frame::Job(_) => Err(damaged("something else follows it")),
        }
    }
}

/// A page of rows has a quarter of a MiB, and one more row. This is far above any key's state.
const MOST_FRAME_BYTES: u32 = 1 << 30;

/// A file that gets its name only once it is whole and durable.
pub struct BackupFile {
    path: PathBuf,
    file: NamedTempFile,
    length: u64,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    Error::new(ErrorKind::Invalid, format!("can't write {}: {error}", path.display()))
}

impl BackupFile {
    /// The start of the name of one that isn't whole yet.
    pub(super) const PARTIAL: &str = ".keyweir-backup-";

    /// It replaces whatever is at `path`, unless that is something other than a backup.
    pub fn create(path: &Path) -> Result<Self, Error> {
        let mut start = Vec::new();
        let _ = std::fs::File::open(path).and_then(|file| file.take(FIRST_LINE.len() as u64).read_to_end(&mut start));
        if path.exists() && (!path.is_file() || !FIRST_LINE.starts_with(&start)) {
            return Err(Error::invalid(format!("{} exists, and is no backup; name another file", path.display())));
        }
        let file = NamedTempFile::with_prefix_in(Self::PARTIAL, folder_of(path));
        Ok(Self { path: path.into(), file: file.map_err(|error| unwritable(path, &error.kind().into()))?, length: 0 })
    }

    /// Adds the next piece.
    pub fn append(&mut self, piece: &[u8]) -> Result<(), Error> {
        self.length += piece.len() as u64;
        self.file.write_all(piece).map_err(|error| unwritable(&self.path, &error))
    }

    /// Gives its length.
    pub fn finish(self) -> Result<u64, Error> {
        let Self { path, file, length } = self;
        let finish = || {
            file.as_file().sync_all()?;
            file.persist(&path)?;
            std::fs::File::open(folder_of(&path))?.sync_all()
        };
        finish().map(|()| length).map_err(|error| unwritable(&path, &error))
    }
}
