//! Reads a file that is still being written.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::limits::KeptFile;
use super::{ROTATION_GRACE, lock};
use crate::file::rotation::FileStamp;

/// A file may be truncated and grow past its old length between two reads. These last bytes show that.
const TAIL_BYTES: usize = 1024;

/// What the last read found.
#[derive(Clone, Copy, Default)]
pub(super) enum FileCondition {
    /// The file had its name, and was like this before the read.
    Named(FileStamp),
    #[default]
    Nameless,
    /// It no longer has the text that was read, or it was closed and has been moved since. The read failed.
    Lost,
}

/// Gives `WouldBlock` at the file's end, and ends only once the file has lost its name and gone quiet.
pub(super) struct Growing {
    file: KeptFile,
    /// `None` for a rotated copy, which nothing writes to.
    name: Option<PathBuf>,
    offset: u64,
    /// The bytes before `offset`.
    tail: Vec<u8>,
    nameless_since: Option<Instant>,
    condition: Arc<Mutex<FileCondition>>,
}

impl Growing {
    pub fn new(
        mut file: KeptFile,
        name: Option<PathBuf>,
        offset: u64,
        condition: Arc<Mutex<FileCondition>>,
    ) -> io::Result<Self> {
        let mut tail = vec![0; offset.min(TAIL_BYTES as u64) as usize];
        // If it has just been truncated or lost, the first read finds that too.
        if let Some(file) = file.open() {
            read_before(&file, offset, &mut tail)?;
        }
        Ok(Self { file, name, offset, tail, nameless_since: None, condition })
    }

    fn lost(&self) -> io::Result<usize> {
        *lock(&self.condition) = FileCondition::Lost;
        Err(io::Error::other("it was truncated or moved"))
    }
}

/// Fills `buffer` with the bytes that end at `offset`, and says whether the file has them.
fn read_before(mut file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<bool> {
    file.seek(SeekFrom::Start(offset - buffer.len() as u64))?;
    match file.read_exact(buffer) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

impl Read for Growing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // The name is looked at first, so that nothing written before it was lost is missed.
        let named = self.name.as_deref().and_then(FileStamp::at).filter(|version| version.id == self.file.id);
        *lock(&self.condition) = named.map_or(FileCondition::Nameless, FileCondition::Named);
        let Some(file) = self.file.open() else { return self.lost() };
        let mut file = &*file;
        file.seek(SeekFrom::Start(self.offset))?;
        let length = file.read(buffer)?;
        // The tail is looked at last, so that what was just read is known to follow it.
        let tail = &mut [0; TAIL_BYTES][..self.tail.len()];
        if !read_before(file, self.offset, tail)? || *tail != self.tail {
            return self.lost();
        }
        if named.is_some() || length > 0 {
            self.nameless_since = None;
        } else if self.name.is_none()
            || self.nameless_since.get_or_insert_with(Instant::now).elapsed() >= ROTATION_GRACE
        {
            return Ok(0);
        }
        if length == 0 {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        self.offset += length as u64;
        let new = &buffer[length.saturating_sub(TAIL_BYTES)..length];
        self.tail.drain(..(self.tail.len() + new.len()).saturating_sub(TAIL_BYTES));
        self.tail.extend_from_slice(new);
        Ok(length)
    }
}
