//! The regular file at a sink's path, and the next one there when that is moved, truncated or removed.
//!
//! After a crash, whatever follows the committed length is cut off. That is safe only in a file that the committed state
//! describes, so the first rows for a new file are held in the state, and are written once that is committed.

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};

use super::FileSink;
use super::rotated::{self, RecentWrites};
use super::state::SinkState;
use crate::ConnectorError;
use crate::file::cutter::TextPosition;
use crate::file::rotation::FileStamp;
use crate::format::LineWriter;
use crate::location::folder_of;

/// What is at a sink's path.
pub(super) enum Contents {
    /// What was written, and perhaps more.
    Written,
    /// Less than that, or nothing: text that ends here.
    Shorter(TextPosition),
}

pub(super) struct OutputFile {
    sink: FileSink,
    file: File,
    /// The file as it was left.
    version: FileStamp,
    pub state: SinkState,
    /// Whether the state must be committed before anything is written.
    is_new: bool,
    recent: RecentWrites,
}

impl OutputFile {
    /// Goes on from the committed `state`.
    pub fn take_over(sink: FileSink, mut state: SinkState) -> Result<Self, ConnectorError> {
        let is_new = match sink.inspect(&state)? {
            Contents::Written => {
                sink.check_replaceable(&state)?;
                let surplus = rotated::first_rows(&sink.path, &state, &sink.header(&state), sink.encoding.syntax());
                let is_new = state.written.length == 0 && (state.held.is_empty() || !surplus.is_empty());
                state.surplus.extend(surplus);
                is_new
            }
            Contents::Shorter(end) => {
                let surplus = rotated::surplus(&sink.path, &state, sink.encoding.syntax());
                sink.report_rotation(surplus.is_some());
                state.surplus.extend(surplus.unwrap_or_default());
                state.set_end(end);
                true
            }
        };
        let open = || {
            let file = open_to_append(&sink)?;
            if file.metadata()?.len() > state.written.length {
                cut(&file, &sink, state.written.length)?;
            }
            file.sync_all()?;
            io::Result::Ok((FileStamp::of(&file.metadata()?), file))
        };
        let (version, file) = open().map_err(|error| sink.fault(&error))?;
        Ok(Self { sink, file, version, state, is_new, recent: RecentWrites::default() })
    }

    pub fn line_writer(&self) -> LineWriter {
        self.sink.line_writer(&self.state)
    }

    /// Writes `rows` durably, or holds them in the state.
    pub fn write(&mut self, rows: Vec<u8>) -> Result<(), ConnectorError> {
        let mut rows = self.without_surplus(rows);
        loop {
            self.follow_rotation(&mut rows)?;
            if rows.is_empty() {
                return Ok(());
            }
            if std::mem::take(&mut self.is_new) {
                (self.state.held, self.state.version) = (rows, Some(self.version));
                return Ok(());
            }
            if self.append(&mut rows).map_err(|error| self.sink.fault(&error))? {
                return Ok(());
            }
        }
    }

    pub fn write_held(&mut self) -> Result<(), ConnectorError> {
        let held = std::mem::take(&mut self.state.held);
        self.write(held)
    }

    /// Leaves a file at the path, with a header if it has nothing else.
    pub fn finish(&mut self) -> Result<(), ConnectorError> {
        let mut rows = Vec::new();
        loop {
            self.follow_rotation(&mut rows)?;
            if self.append(&mut rows).map_err(|error| self.sink.fault(&error))? {
                return Ok(());
            }
        }
    }

    /// Results may come in another order after a crash, so each row is looked for among all the surplus.
    fn without_surplus(&mut self, rows: Vec<u8>) -> Vec<u8> {
        if self.state.surplus.is_empty() {
            return rows;
        }
        let mut counts: HashMap<Vec<u8>, usize> = HashMap::new();
        self.state.surplus.drain(..).for_each(|row| *counts.entry(row).or_default() += 1);
        let mut new_rows = Vec::new();
        for row in rotated::rows(&rows, self.sink.encoding.syntax()) {
            match counts.get_mut(row) {
                Some(count) if *count > 0 => *count -= 1,
                _ => new_rows.extend_from_slice(row),
            }
        }
        self.state.surplus = counts.into_iter().flat_map(|(row, count)| vec![row; count]).collect();
        new_rows
    }

    /// Goes on at the end of what the path has, if that isn't the file as it was left. Rows that a rotation has lost are
    /// put before `rows`.
    fn follow_rotation(&mut self, rows: &mut Vec<u8>) -> Result<(), ConnectorError> {
        let (sink, left) = (&self.sink, self.version);
        if FileStamp::at(&sink.path).is_some_and(|now| (now.id, now.length) == (left.id, left.length)) {
            return Ok(());
        }
        let recent = std::mem::take(&mut self.recent);
        if let Contents::Shorter(_) = sink.inspect(&self.state)? {
            // A file that was moved took its rows along, whatever an earlier copy of it lacks.
            let is_truncated = FileStamp::at(&sink.path).is_some_and(|now| now.id == left.id);
            let missing = recent.missing_from_copy(&sink.path, left, sink.encoding.syntax());
            let missing = missing.filter(|rows| is_truncated || rows.is_empty());
            sink.report_rotation(missing.is_some());
            rows.splice(..0, missing.unwrap_or_default());
        }
        let open = || {
            let (mut file, mut end) = (open_to_append(sink)?, TextPosition::default());
            end.pass(&mut file, u64::MAX, &mut io::sink())?;
            let version = FileStamp { length: end.offset, ..FileStamp::of(&file.metadata()?) };
            io::Result::Ok((file, end, version))
        };
        let (file, end, version) = open().map_err(|error| match error.kind() {
            // A file that rotation has just made may lack its owner for a moment.
            io::ErrorKind::PermissionDenied => ConnectorError::transient(sink.fault(&error)),
            _ => sink.fault(&error),
        })?;
        (self.file, self.version, self.state.version, self.is_new) = (file, version, Some(version), true);
        self.state.set_end(end);
        Ok(())
    }

    /// Takes `rows` and says true, unless the file has changed since it was last looked at.
    fn append(&mut self, rows: &mut Vec<u8>) -> io::Result<bool> {
        let (mut end, lead) = (self.state.end(), self.lead()?);
        let joined = (!lead.is_empty()).then(|| [&lead[..], &rows[..]].concat());
        let text = joined.as_deref().unwrap_or(rows);
        if text.is_empty() {
            return Ok(true);
        }
        self.file.write_all(text)?;
        let start = self.file.stream_position()?.saturating_sub(text.len() as u64);
        if start != end.offset {
            cut(&self.file, &self.sink, start)?;
            return Ok(false);
        }
        self.file.sync_data()?;
        #[cfg(target_os = "linux")]
        leave_cache(&self.file, start, text.len() as u64);
        end.advance(&lead);
        let rows_start = end;
        end.advance(rows);
        self.recent.push(rows_start, std::mem::take(rows));
        self.version = FileStamp { length: end.offset, ..FileStamp::of(&self.file.metadata()?) };
        self.state.version = Some(self.version);
        self.state.set_end(end);
        Ok(true)
    }

    /// What must come before a row: the header in a blank file, and a line end after half a line.
    fn lead(&mut self) -> io::Result<Vec<u8>> {
        /// One more than `echo >` leaves.
        const LAST_BYTES: u64 = 3;

        let (length, mut lead) = (self.state.written.length, Vec::new());
        if !self.recent.is_empty() {
            return Ok(lead);
        }
        let mut last = Vec::new();
        self.file.seek(SeekFrom::Start(length.saturating_sub(LAST_BYTES)))?;
        (&self.file).take(LAST_BYTES).read_to_end(&mut last)?;
        if last.last().is_some_and(|byte| *byte != b'\n') {
            lead.push(b'\n');
        }
        if length < LAST_BYTES && last.trim_ascii().is_empty() {
            self.line_writer().write_header(&mut lead);
        }
        Ok(lead)
    }
}

fn open_to_append(sink: &FileSink) -> io::Result<File> {
    let file = OpenOptions::new().read(true).append(true).create(true).open(&sink.path)?;
    // A new file's name must be durable before its length is committed. Not every system can sync a folder.
    let _ = File::open(folder_of(&sink.path)).and_then(|folder| folder.sync_all());
    Ok(file)
}

/// Lets the system reuse the cache that a long file's earlier rows take, after so many `bytes` were written at `start`.
/// Results would otherwise push out the state's own pages. The end stays, for whoever follows the file.
#[cfg(target_os = "linux")]
fn leave_cache(file: &File, start: u64, bytes: u64) {
    const STEP_BYTES: u64 = 16 << 20;
    let [from, to] = [start, start + bytes].map(|end| (end / STEP_BYTES).saturating_sub(2) * STEP_BYTES);
    if let Some(length) = std::num::NonZero::new(to - from) {
        let _ = rustix::fs::fadvise(file, from, Some(length), rustix::fs::Advice::DontNeed);
    }
}

/// Not every system can cut a file that is open to append.
fn cut(file: &File, sink: &FileSink, length: u64) -> io::Result<()> {
    file.set_len(length).or_else(|_| OpenOptions::new().write(true).open(&sink.path)?.set_len(length))
}
