//! Cuts text into chunks of whole records, and keeps count of the bytes, lines and checksum behind it.

use std::io::{self, Read};
use std::sync::{Arc, Mutex};

use memchr::{memchr, memchr_iter};
use serde::{Deserialize, Serialize};

use super::text::ByteReader;
use crate::format::{Framing, MAX_RECORD_BYTES};
use crate::{ConnectorError, stored};

/// Small enough to share a modest file among the cores.
pub(super) const CHUNK_BYTES: usize = 1 << 20;
/// A chunk costs a log entry for each key group, and a part for each key, so a long file is cut into larger ones.
const LONG_FILE_CHUNK_BYTES: usize = 6 << 20;
const LONG_FILE_BYTES: u64 = 64 << 20;

/// The size of chunks for an input of this size, where `usual` is that for a modest one.
pub(super) fn chunk_bytes_for(size: Option<u64>, usual: usize) -> usize {
    if size >= Some(LONG_FILE_BYTES) { LONG_FILE_CHUNK_BYTES } else { usual }
}

/// A buffer starts at this size, and grows as text comes, so that a short file takes little memory.
const FIRST_BUFFER_BYTES: usize = 4 << 10;

/// Bounds what a chunk of tiny lines becomes: rejects, or events that wait for the watermark.
const MOST_LINES: usize = 100_000;

/// How much of an oversized line its reject shows.
const SHOWN_BYTES: usize = 1024;

/// A position in a file's text, between two records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct TextPosition {
    pub offset: u64,
    /// How many line ends come before it.
    pub lines: u64,
    /// The CRC-32 of all the text before it, which doesn't depend on where chunks were cut.
    pub checksum: u32,
}

impl TextPosition {
    pub fn to_cursor(self) -> Vec<u8> {
        stored::encode(&self)
    }

    pub fn from_cursor(cursor: &[u8]) -> Result<Self, ConnectorError> {
        stored::decode(cursor, "a position in a file")
    }

    /// Whether the same text comes before both, whether or not its lines were counted.
    pub fn has_same_text(self, other: Self) -> bool {
        (self.offset, self.checksum) == (other.offset, other.checksum)
    }

    pub fn advance(&mut self, text: &[u8]) {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.checksum);
        hasher.update(text);
        self.checksum = hasher.finalize();
        self.offset += text.len() as u64;
        self.lines += memchr_iter(b'\n', text).count() as u64;
    }

    /// Reads on to `offset` or the end of the text, and copies what it passes to `copy`.
    pub fn pass(&mut self, reader: &mut dyn Read, offset: u64, copy: &mut dyn io::Write) -> io::Result<()> {
        let mut buffer = vec![0; offset.saturating_sub(self.offset).min(256 << 10) as usize];
        while self.offset < offset {
            let wanted = (offset - self.offset).min(buffer.len() as u64) as usize;
            match reader.read(&mut buffer[..wanted]) {
                Ok(0) => break,
                Ok(length) => {
                    self.advance(&buffer[..length]);
                    copy.write_all(&buffer[..length])?;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// Spare buffers. Using one again saves zeroing it, and the page faults of fresh memory.
type Pool = Arc<Mutex<Vec<Vec<u8>>>>;

/// Memory whose first `filled` bytes hold text. It goes back to its pool when it is dropped.
pub(super) struct Buffer {
    memory: Vec<u8>,
    filled: usize,
    pool: Option<Pool>,
}

impl Buffer {
    pub fn text(&self) -> &[u8] {
        &self.memory[..self.filled]
    }

    pub fn size(&self) -> usize {
        self.memory.len()
    }

    fn holding(text: &[u8], size: usize, pool: Option<&Pool>) -> Self {
        let spare = pool.and_then(|pool| pool.lock().ok()?.pop_if(|spare| spare.len() == size));
        let mut memory =
            spare.filter(|spare| spare.len() >= text.len()).unwrap_or_else(|| vec![0; size.max(text.len())]);
        memory[..text.len()].copy_from_slice(text);
        Self { memory, filled: text.len(), pool: pool.cloned() }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        const MAX_SPARES: usize = 8;

        if matches!(self.memory.len(), CHUNK_BYTES | LONG_FILE_CHUNK_BYTES)
            && let Some(pool) = &self.pool
            && let Ok(mut spares) = pool.lock()
            && spares.len() < MAX_SPARES
        {
            spares.push(std::mem::take(&mut self.memory));
        }
    }
}

/// Whole records, or the start of one line that is too long.
pub(super) struct Piece {
    pub buffer: Buffer,
    pub is_oversized: bool,
    pub start: TextPosition,
    pub end: TextPosition,
}

pub(super) enum CutOutcome {
    Piece(Piece),
    /// A pipe, or a file that is followed, has no whole record yet.
    Pending,
    End,
}

pub(super) struct Cutter {
    reader: ByteReader,
    framing: Framing,
    chunk_bytes: usize,
    /// Where `unread` starts.
    position: TextPosition,
    unread: Buffer,
    /// Whether the last piece was large, so that the next will likely fill a whole buffer.
    is_flowing: bool,
    ended: bool,
    /// The oversized line that is being passed over.
    skipping: Option<Piece>,
}

impl Cutter {
    /// Cuts the text of `reader`, which stands at `position`.
    pub fn new(reader: ByteReader, position: TextPosition, framing: Framing, chunk_bytes: usize) -> Self {
        let unread = Buffer::holding(&[], 0, Some(&Pool::default()));
        Self { reader, framing, chunk_bytes, position, unread, is_flowing: false, ended: false, skipping: None }
    }

    /// Frees all memory but that of the text which is yet to be cut, and keeps no spare buffers from now on.
    pub fn shrink(&mut self) {
        self.unread.pool = None;
        self.unread.memory.truncate(self.unread.filled);
        self.unread.memory.shrink_to_fit();
    }

    pub fn cut(&mut self) -> io::Result<CutOutcome> {
        let mut wanted = self.chunk_bytes.max(self.unread.filled);
        while self.skipping.is_none() {
            let is_waiting = !self.fill(wanted)?;
            let text = self.unread.text();
            let length = self.framing.whole_records(text, self.ended);
            if starts_oversized(text) {
                let buffer = Buffer::holding(&text[..SHOWN_BYTES], SHOWN_BYTES, None);
                self.skipping = Some(Piece { buffer, is_oversized: true, start: self.position, end: self.position });
            } else if length > 0 {
                let end = self.within_most_lines(length);
                return Ok(CutOutcome::Piece(self.take_to(end)));
            } else if self.ended {
                return Ok(CutOutcome::End);
            } else if is_waiting {
                return Ok(CutOutcome::Pending);
            }
            wanted = (wanted * 2).min(MAX_RECORD_BYTES + 1);
        }
        self.skip_line()
    }

    /// Cuts at `end`, where a cut was made before. If the text has changed, the piece ends at another position.
    pub fn cut_again(&mut self, end: TextPosition) -> io::Result<CutOutcome> {
        let length = usize::try_from(end.offset.saturating_sub(self.position.offset)).unwrap_or(usize::MAX);
        if self.skipping.is_some() {
            return self.skip_line();
        }
        if !self.fill(length.min(MAX_RECORD_BYTES + 1))? {
            return Ok(CutOutcome::Pending);
        }
        if starts_oversized(self.unread.text()) {
            return self.cut();
        }
        Ok(CutOutcome::Piece(self.take(length.min(self.unread.filled))))
    }

    /// Reads until there are `wanted` bytes or the text ends. It returns false if a pipe keeps it waiting.
    fn fill(&mut self, wanted: usize) -> io::Result<bool> {
        let unread = &mut self.unread;
        while unread.filled < wanted && !self.ended {
            if unread.filled == unread.memory.len() {
                let size = if self.is_flowing { wanted } else { (unread.filled * 4).max(FIRST_BUFFER_BYTES) };
                unread.memory.resize(size.min(wanted), 0);
            }
            let end = wanted.min(unread.memory.len());
            match self.reader.read(&mut unread.memory[unread.filled..end]) {
                Ok(0) => self.ended = true,
                Ok(length) => unread.filled += length,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }

    fn position_after(&self, length: usize) -> TextPosition {
        let mut end = self.position;
        end.advance(&self.unread.text()[..length]);
        end
    }

    /// The position after `length` bytes of whole records, or an earlier one if those have too many lines.
    fn within_most_lines(&self, length: usize) -> TextPosition {
        let (text, end) = (&self.unread.text()[..length], self.position_after(length));
        if end.lines - self.position.lines <= MOST_LINES as u64 {
            return end;
        }
        let last = memchr_iter(b'\n', text).nth(MOST_LINES - 1).expect("the lines were counted");
        self.position_after(self.framing.whole_records(&text[..=last], false))
    }

    fn take(&mut self, length: usize) -> Piece {
        self.take_to(self.position_after(length))
    }

    /// Hands over the buffer with its text up to `end`. Only what follows that is copied.
    fn take_to(&mut self, end: TextPosition) -> Piece {
        let length = (end.offset - self.position.offset) as usize;
        self.is_flowing = length >= self.chunk_bytes / 2;
        let pool = self.unread.pool.as_ref();
        let size = if self.is_flowing && pool.is_some() { self.chunk_bytes } else { 0 };
        let rest = Buffer::holding(&self.unread.text()[length..], size, pool);
        let mut buffer = std::mem::replace(&mut self.unread, rest);
        buffer.filled = length;
        Piece { buffer, is_oversized: false, start: std::mem::replace(&mut self.position, end), end }
    }

    fn skip_line(&mut self) -> io::Result<CutOutcome> {
        loop {
            let line_end = memchr(b'\n', self.unread.text());
            self.take(line_end.map_or(self.unread.filled, |at| at + 1));
            if line_end.is_some() || self.ended {
                let piece = self.skipping.take().map(|piece| Piece { end: self.position, ..piece });
                return Ok(piece.map_or(CutOutcome::End, CutOutcome::Piece));
            }
            if !self.fill(self.chunk_bytes)? {
                return Ok(CutOutcome::Pending);
            }
        }
    }
}

fn starts_oversized(text: &[u8]) -> bool {
    text.len() > MAX_RECORD_BYTES && memchr(b'\n', &text[..MAX_RECORD_BYTES]).is_none()
}
