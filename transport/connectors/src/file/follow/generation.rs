//! One generation of a file, and how a file is known to have its text.

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::path::Path;
use std::time::SystemTime;

use keyweir_state::codec;
use serde::{Deserialize, Serialize};

use super::SETTLING_TIME;
use crate::file::cutter::TextPosition;
use crate::file::input::RawHead;
use crate::file::rotation::{FileId, FileStamp};
use crate::file::text::{ByteReader, TextForm, TextStream};
use crate::format::MAX_RECORD_BYTES;
use crate::{ConnectorError, Split, SplitStatus};

/// What a split remembers of its file.
#[derive(Serialize, Deserialize)]
enum Detail {
    V1 { file: FileId, head: TextPosition, start: TextPosition },
    V2(Discovery),
}

/// A [`Generation`] as it was found.
#[derive(Serialize, Deserialize)]
struct Discovery {
    file: FileId,
    head: TextPosition,
    start: TextPosition,
    header: HeaderLines,
    detected: Option<Vec<u8>>,
    found: Option<SystemTime>,
}

/// The lines above the first record. They are kept since a truncation takes them, and the writer goes on with rows.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum HeaderLines {
    /// Format 1 didn't keep them.
    Unknown,
    Own(Vec<u8>),
    /// Those of an earlier generation.
    Borrowed(Vec<u8>),
}

impl HeaderLines {
    /// The lines that are read as if they stood above the file.
    pub fn borrowed(&self) -> &[u8] {
        if let Self::Borrowed(lines) = self { lines } else { &[] }
    }
}

/// One split, and how far it has come.
#[derive(Clone)]
pub(super) struct Generation {
    pub name: String,
    pub file: FileId,
    /// The end of the lines that decide how all are read.
    pub head: TextPosition,
    pub header: HeaderLines,
    /// Its layout, which format 1 didn't keep. It stays encoded until it is needed, since every listing reads every split.
    pub detected: Option<Vec<u8>>,
    /// When it was found, which format 1 didn't keep.
    pub found: Option<SystemTime>,
    pub reached: TextPosition,
    pub is_over: bool,
}

impl Generation {
    pub fn of(status: &SplitStatus) -> Result<Self, ConnectorError> {
        let Discovery { file, head, start, header, detected, found } = match codec::decode(&status.split.detail) {
            Ok(Detail::V1 { file, head, start }) => {
                Discovery { file, head, start, header: HeaderLines::Unknown, detected: None, found: None }
            }
            Ok(Detail::V2(discovery)) => discovery,
            Err(_) => {
                let message = "the state holds a followed file that this version can't read; use a newer one";
                return Err(ConnectorError::invalid(message));
            }
        };
        let reached = status.cursor.as_deref().map_or(Ok(start), TextPosition::from_cursor)?;
        let (name, is_over) = (status.split.name.clone(), status.finished);
        Ok(Self { name, file, head, header, detected, found, reached, is_over })
    }

    /// Whether it has no text, and only records since when its file has been followed.
    pub fn is_empty(&self) -> bool {
        self.head.offset == 0
    }

    /// A split that begins where this has reached.
    pub fn to_split(&self, rank: u32) -> Split {
        let detail = Detail::V2(Discovery {
            file: self.file,
            head: self.head,
            start: self.reached,
            header: self.header.clone(),
            detected: self.detected.clone(),
            found: self.found,
        });
        Split { detail: codec::encode(&detail), ..Split::new(rank, &self.name) }
    }
}

/// A file that has been opened, and the lines that it starts with.
pub(super) struct OpenedFile {
    pub file: File,
    pub version: FileStamp,
    /// Whether its text is its own bytes. Only then can it be read as it grows.
    pub is_plain: bool,
    /// Whether no more lines can join the head.
    pub is_complete: bool,
    pub head: Vec<u8>,
    /// What the user stated, and how its text is read.
    stated: TextForm,
    form: TextForm,
}

impl OpenedFile {
    /// It is `None` for a packed file that may be half written.
    pub fn new(path: &Path, stated: TextForm) -> io::Result<Option<Self>> {
        Self::open(path, stated, false)
    }

    /// A copy that rotation made is written in one go, so a packed one needn't settle if it reads to its end.
    pub fn of_copy(path: &Path, stated: TextForm) -> io::Result<Option<Self>> {
        Self::open(path, stated, true)
    }

    fn open(path: &Path, stated: TextForm, is_copy: bool) -> io::Result<Option<Self>> {
        let mut file = File::open(path)?;
        let mut text = TextStream::of_file(file.try_clone()?, stated);
        let (version, is_plain) = (FileStamp::of(&file.metadata()?), text.as_ref().is_ok_and(|text| text.is_plain));
        if !is_plain && version.age() < SETTLING_TIME {
            if !is_copy || text.and_then(|mut text| io::copy(&mut text.reader, &mut io::sink())).is_err() {
                return Ok(None);
            }
            file.rewind()?;
            text = TextStream::of_file(file.try_clone()?, stated);
        }
        let (TextStream { reader, form, .. }, mut head) = (text?, Vec::new());
        RawHead::read(&mut BufReader::new(reader), form, &mut head, 0, None)?;
        let is_complete = !is_plain || head.len() > MAX_RECORD_BYTES;
        if is_plain {
            head.truncate(memchr::memrchr(b'\n', &head).map_or(0, |at| at + 1));
        }
        Ok(Some(Self { file, version, is_plain, is_complete, head, stated, form }))
    }

    pub fn start(&self) -> RawHead {
        RawHead::of_lines(&self.head, self.form, false)
    }

    /// The position after each line of the head.
    pub fn line_ends(&self) -> impl Iterator<Item = TextPosition> {
        self.head.split_inclusive(|byte| *byte == b'\n').scan(TextPosition::default(), |end, line| {
            end.advance(line);
            Some(*end)
        })
    }

    pub fn head_end(&self) -> TextPosition {
        end_of(&self.head)
    }

    /// The head that `generation` was found with, if this file starts with it.
    pub fn start_of(&self, generation: &Generation) -> Option<RawHead> {
        let head = self.head.get(..generation.head.offset as usize)?;
        (end_of(head) == generation.head).then(|| RawHead::of_lines(head, self.form, false))
    }

    /// Reads its text up to `position`. It gives the position that it came to, which is the same if the text is, and the rest.
    pub fn pass(&self, position: TextPosition) -> io::Result<(TextPosition, ByteReader)> {
        let (mut file, mut passed) = (self.file.try_clone()?, TextPosition::default());
        file.rewind()?;
        let mut rest: ByteReader =
            if self.is_plain { Box::new(file) } else { TextStream::of_file(file, self.stated)?.reader };
        passed.pass(&mut rest, position.offset, &mut io::sink())?;
        Ok((passed, rest))
    }
}

fn end_of(text: &[u8]) -> TextPosition {
    let mut end = TextPosition::default();
    end.advance(text);
    end
}
