//! The file of a backup.
//!
//! It is a line that names it, and then frames: the job's record, its groups' rows, and an end. A frame is its length in
//! four bytes, its version and its value, and eight bytes of a hash that is seeded with the one before. So a frame that
//! is damaged, missing or out of turn is known, and so is a file that is cut short.

use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::Arc;

use keyweir_connectors::location::{Location, NewFile};
use keyweir_state::keyed::StoredRow;
use keyweir_state::version::{self, Version};
use keyweir_state::{GroupId, StoreError};
use serde::{Deserialize, Serialize};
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
        version::decode(&value).map_err(|_: StoreError| damaged("a frame in it can't be read"))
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

/// A backup that appears only once it is whole and durable. Its methods block.
pub struct BackupFile {
    location: Location,
    file: NewFile,
    length: u64,
}

fn unwritable(location: &Location, error: &io::Error) -> Error {
    // That of a temporary file would name it.
    let cause = if location.is_local() { io::Error::from(error.kind()).to_string() } else { error.to_string() };
    Error::new(ErrorKind::Invalid, format!("can't write {}: {cause}", location.path().display()))
}

impl BackupFile {
    /// It replaces whatever is at `path`, which may be in S3, unless that is something other than a backup.
    pub fn create(path: &Path) -> Result<Self, Error> {
        Self::at(Location::new(path))
    }

    pub(super) fn at(location: Location) -> Result<Self, Error> {
        let (mut start, path) = (Vec::new(), location.path());
        let is_special = path.exists() && !path.is_file();
        let read = || location.open()?.take(FIRST_LINE.len() as u64).read_to_end(&mut start);
        if let Some(Err(error)) = (!is_special).then(read)
            && error.kind() != io::ErrorKind::NotFound
        {
            return Err(unwritable(&location, &error));
        }
        if is_special || !FIRST_LINE.starts_with(&start) {
            return Err(Error::invalid(format!("{} exists, and is no backup; name another file", path.display())));
        }
        Ok(Self { file: location.create().map_err(|error| unwritable(&location, &error))?, location, length: 0 })
    }

    /// Adds the next piece.
    pub fn append(&mut self, piece: &[u8]) -> Result<(), Error> {
        self.length += piece.len() as u64;
        self.file.write_all(piece).map_err(|error| unwritable(&self.location, &error))
    }

    /// Gives its length.
    pub fn finish(self) -> Result<u64, Error> {
        self.file.finish().map(|()| self.length).map_err(|error| unwritable(&self.location, &error))
    }
}
