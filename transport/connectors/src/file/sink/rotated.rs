//! Compares the copy that rotation made of a sink's file with what was written, which it may lack or go beyond.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use super::state::SinkState;
use crate::file::cutter::TextPosition;
use crate::file::rotation::{FileStamp, Listing};
use crate::file::text::{TextForm, TextStream};
use crate::format::Syntax;
use crate::location::folder_of;

/// How much of what was last written is kept, for a copy that was made a moment before the file was truncated.
const RECENT_BYTES: usize = 4 << 20;
/// A copy that is older than the last write by more than this is not that of the rotation at hand.
const LONGEST_COPY_TO_TRUNCATE: Duration = Duration::from_secs(10);
/// More than a sink's producers let it write ahead of its commits.
const MOST_SURPLUS_BYTES: u64 = 256 << 20;
/// A copy may be renamed or packed while it is looked for.
const ATTEMPTS: usize = 3;

/// Each whole row of `text`, with its line end.
pub(super) fn rows(text: &[u8], syntax: Syntax) -> impl Iterator<Item = &[u8]> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let mut is_quoted = false;
        let end = rest.iter().position(|byte| {
            is_quoted ^= syntax == Syntax::Csv && *byte == b'"';
            *byte == b'\n' && !is_quoted
        })?;
        rest.split_off(..=end)
    })
}

/// The rows after the committed ones, in the copy of the file that was at `path`.
pub(super) fn surplus(path: &Path, state: &SinkState, syntax: Syntax) -> Option<Vec<Vec<u8>>> {
    // Any file starts with nothing.
    let version = state.version.filter(|_| state.written.length > 0)?;
    let rest = longest_rest(path, version, state.end(), MOST_SURPLUS_BYTES, |_| true)?;
    Some(rows(&rest, syntax).map(Vec::from).collect())
}

/// The rows in the copy of a new file, if those that `state` holds for it were written, and then rotated away.
pub(super) fn first_rows(path: &Path, state: &SinkState, header: &[u8], syntax: Syntax) -> Vec<Vec<u8>> {
    let Some(version) = state.version.filter(|_| state.written.length == 0 && !state.held.is_empty()) else {
        return Vec::new();
    };
    if FileStamp::at(path).is_some_and(|now| now == version || now.length > header.len() as u64) {
        return Vec::new();
    }
    let mut start = TextPosition::default();
    start.advance(header);
    let has_held = |rest: &[u8]| rest.starts_with(&state.held) || state.held.starts_with(rest);
    let rest = longest_rest(path, version, start, MOST_SURPLUS_BYTES, has_held).unwrap_or_default();
    rows(&rest, syntax).map(Vec::from).collect()
}

/// The last writes to a file.
#[derive(Default)]
pub(super) struct RecentWrites {
    writes: VecDeque<WrittenRows>,
    bytes: usize,
}

struct WrittenRows {
    start: TextPosition,
    rows: Vec<u8>,
}

impl RecentWrites {
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    pub fn push(&mut self, start: TextPosition, rows: Vec<u8>) {
        while self.bytes > RECENT_BYTES
            && let Some(oldest) = self.writes.pop_front()
        {
            self.bytes -= oldest.rows.len();
        }
        self.bytes += rows.len();
        self.writes.push_back(WrittenRows { start, rows });
    }

    /// The rows that the copy of the file lacks, which was at `path` as `version`. It is `None` if no copy is found.
    pub fn missing_from_copy(self, path: &Path, version: FileStamp, syntax: Syntax) -> Option<Vec<u8>> {
        let start = self.writes.front()?.start;
        let mut text = self.writes.into_iter().map(|write| write.rows).collect::<Vec<_>>().concat();
        let version = FileStamp { modified: version.modified.saturating_sub(LONGEST_COPY_TO_TRUNCATE), ..version };
        let copied = longest_rest(path, version, start, text.len() as u64, |rest| text.starts_with(rest))?;
        let whole_rows = rows(&copied, syntax).map(<[u8]>::len).sum();
        Some(text.split_off(whole_rows))
    }
}

/// What follows `position`, up to `limit` bytes, in the longest copy that has the text before it, is no older than
/// `version`, and `fits`.
fn longest_rest(
    path: &Path,
    version: FileStamp,
    place: TextPosition,
    limit: u64,
    fits: impl Fn(&[u8]) -> bool,
) -> Option<Vec<u8>> {
    let read_rest = |copy: &Path| -> io::Result<Option<Vec<u8>>> {
        let metadata = copy.metadata()?;
        if !metadata.is_file() || FileStamp::of(&metadata).modified < version.modified {
            return Ok(None);
        }
        let (mut text, mut passed) =
            (TextStream::of_file(File::open(copy)?, TextForm::default())?.reader, TextPosition::default());
        passed.pass(&mut text, place.offset, &mut io::sink())?;
        if !passed.has_same_text(place) {
            return Ok(None);
        }
        let mut rest = Vec::new();
        text.take(limit).read_to_end(&mut rest)?;
        Ok(fits(&rest).then_some(rest))
    };
    let mut longest: Option<Vec<u8>> = None;
    for _ in 0..ATTEMPTS {
        let listing = Listing::of(folder_of(path)).ok()?;
        let mut names = listing.rotations_of(path);
        names.extend(listing.name_of(version.id).filter(|name| !path.ends_with(name) && !names.contains(name)));
        let mut has_read_all = true;
        for name in names {
            match read_rest(&listing.folder.join(name)) {
                Ok(rest) => longest = longest.into_iter().chain(rest).max_by_key(Vec::len),
                Err(_) => has_read_all = false,
            }
        }
        if has_read_all {
            break;
        }
    }
    longest
}
