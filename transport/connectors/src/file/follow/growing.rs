//! Reads a file that is still being written.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use super::ROTATION_GRACE;
use super::life::FileId;

/// A file may be truncated and grow past its old length between two reads. These last bytes show that.
const TAIL_BYTES: usize = 1024;

/// Gives `WouldBlock` at the file's end, and ends only once the file has lost its name and gone quiet.
pub(super) struct Growing {
    file: File,
    id: FileId,
    path: PathBuf,
    offset: u64,
    /// The bytes before `offset`.
    tail: Vec<u8>,
    nameless_since: Option<Instant>,
    /// Set, with an error, when the file no longer has the text that was read.
    is_truncated: Arc<AtomicBool>,
}

impl Growing {
    pub fn new(mut file: File, path: PathBuf, offset: u64, is_truncated: Arc<AtomicBool>) -> io::Result<Self> {
        let mut tail = vec![0; offset.min(TAIL_BYTES as u64) as usize];
        // If it has just been truncated, the first read finds that too.
        read_before(&mut file, offset, &mut tail)?;
        Ok(Self { id: FileId::of(&file.metadata()?), file, path, offset, tail, nameless_since: None, is_truncated })
    }
}

/// Fills `buffer` with the bytes that end at `offset`, and says whether the file has them.
fn read_before(file: &mut File, offset: u64, buffer: &mut [u8]) -> io::Result<bool> {
    file.seek(SeekFrom::Start(offset - buffer.len() as u64))?;
    match file.read_exact(buffer) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

impl Read for Growing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // The name is looked at first, so that nothing written before it was lost is missed.
        let has_name = self.path.metadata().is_ok_and(|metadata| FileId::of(&metadata) == self.id);
        self.file.seek(SeekFrom::Start(self.offset))?;
        let length = self.file.read(buffer)?;
        // The tail is looked at last, so that what was just read is known to follow it.
        let tail = &mut [0; TAIL_BYTES][..self.tail.len()];
        if !read_before(&mut self.file, self.offset, tail)? || *tail != self.tail {
            self.is_truncated.store(true, Ordering::SeqCst);
            return Err(io::Error::other("it was truncated"));
        }
        if has_name || length > 0 {
            self.nameless_since = None;
        } else if self.nameless_since.get_or_insert_with(Instant::now).elapsed() >= ROTATION_GRACE {
            return Ok(0);
        }
        if length == 0 {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        self.offset += length as u64;
        self.tail.extend_from_slice(&buffer[length.saturating_sub(TAIL_BYTES)..length]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        Ok(length)
    }
}
