//! One input, a file or a pipe: its head, whether it is still the same, and its text from a given position.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, PoisonError};

use super::cutter::TextPosition;
use super::paths::is_stdin;
use super::stream::Impatient;
use super::text::{ByteReader, TextForm, TextStream};
use crate::format::{LineEnds, MAX_RECORD_BYTES};
use crate::input_errors::{changed, unreadable};
use crate::location::{Contents, Location};
#[cfg(feature = "parquet")]
use crate::parquet::ParquetFile;
use crate::{ConnectorError, tidy_lines};

/// A head is this many bytes or this many lines, whichever comes first. Formats decide by it, so a change here can
/// change how a stored job reads its input.
const HEAD_BYTES: usize = 256 << 10;
const HEAD_LINES: usize = 2000;

/// How much of a pipe is kept on disk, once it has been checked, for the chunks that the engine must read again. That
/// is far more than the engine reads ahead. As much is kept of oversized lines in its head.
const REPLAY_BYTES: u64 = 512 << 20;

/// Says whether the lines that have come so far show a format how to read the rest.
pub(super) type IsEnough<'a> = &'a dyn Fn(&RawHead) -> bool;

/// The first lines of an input.
#[derive(Clone)]
pub(super) struct RawHead {
    pub bytes: Vec<u8>,
    pub form: TextForm,
    pub is_whole: bool,
}

impl RawHead {
    pub fn of_lines(lines: &[u8], form: TextForm, is_whole: bool) -> Self {
        Self { bytes: lines.to_vec(), form: TextForm { encoding: form.encoding.or_marked(lines), ..form }, is_whole }
    }

    /// The same with `header` above it.
    pub fn below(&self, header: &[u8]) -> Self {
        Self { bytes: [header, &self.bytes[..]].concat(), ..*self }
    }

    /// What a format sees of it. A line that doesn't fit the encoding keeps its place and its cells.
    pub fn text(&self) -> Cow<'_, str> {
        let encoding = self.form.encoding;
        tidy_lines(encoding.decode_part(&self.bytes).unwrap_or_else(|| encoding.escape(&self.bytes).into()))
    }

    /// The number of the first line that doesn't fit the encoding.
    pub fn first_misfit(&self) -> Option<u64> {
        self.form.encoding.decode(&self.bytes).err().map(|misfit| misfit.line() as u64)
    }

    /// Reads the head, or as much of it as `is_enough`, and copies every byte that it reads to `kept`. An oversized line
    /// is left blank in the head, which ends there once such lines have taken `spare` bytes more.
    pub fn read(
        reader: &mut dyn BufRead,
        form: TextForm,
        kept: &mut dyn io::Write,
        mut spare: u64,
        is_enough: Option<IsEnough<'_>>,
    ) -> io::Result<Self> {
        let (mut bytes, mut lines, mut is_whole) = (Vec::new(), 0, false);
        // Even with very long lines, it takes in a header and a row or two.
        while !is_whole && lines < HEAD_LINES && (bytes.len() < HEAD_BYTES || lines < 3) {
            let start = bytes.len();
            let length = reader.take(MAX_RECORD_BYTES as u64 + 1).read_until(b'\n', &mut bytes)?;
            let has_end = length > 0 && bytes.ends_with(b"\n");
            kept.write_all(&bytes[start..])?;
            is_whole = !has_end && length <= MAX_RECORD_BYTES;
            if length > MAX_RECORD_BYTES {
                bytes.truncate(start);
                spare = spare.saturating_sub(length as u64);
                if !has_end {
                    spare -= copy_line(&mut reader.take(spare), kept)?;
                }
                if spare == 0 {
                    break;
                }
                bytes.push(b'\n');
            }
            lines += 1;
            if is_enough.is_some_and(|is_enough| is_enough(&Self::of_lines(&bytes, form, is_whole))) {
                break;
            }
        }
        Ok(Self::of_lines(&bytes, form, is_whole))
    }
}

/// Copies the rest of a line, with its end, and returns how long that was.
fn copy_line(reader: &mut dyn BufRead, copy: &mut dyn io::Write) -> io::Result<u64> {
    let (mut piece, mut length) = (Vec::new(), 0);
    while !piece.ends_with(b"\n") {
        piece.clear();
        if reader.take(HEAD_BYTES as u64).read_until(b'\n', &mut piece)? == 0 {
            break;
        }
        copy.write_all(&piece)?;
        length += piece.len() as u64;
    }
    Ok(length)
}

/// What can be read only once.
struct Pipe {
    start: RawHead,
    /// The text from `position` on. A reader takes it away.
    rest: Option<ByteReader>,
    position: TextPosition,
}

pub(super) struct FileInput {
    /// What messages and rejects call it.
    pub name: String,
    /// `None` for a pipe.
    pub size: Option<u64>,
    location: Location,
    pub is_parquet: bool,
    pipe: Option<Mutex<Pipe>>,
}

/// An input's text from some position on.
pub(super) struct Remainder {
    pub reader: ByteReader,
    /// How many of the file's own bytes have been read, if that isn't the position in the text.
    pub consumed: Option<Arc<AtomicU64>>,
}

impl FileInput {
    /// Finds the input at `location`, which the user wrote as `path`. A pipe's head is read at once: if it is followed, only until
    /// that `is_enough`.
    pub fn find(
        location: Location,
        path: &Path,
        stated: TextForm,
        is_enough: Option<IsEnough<'_>>,
    ) -> Result<Self, ConnectorError> {
        let name = if is_stdin(path) { "stdin".to_owned() } else { path.display().to_string() };
        let mut input = Self { name, size: None, location, is_parquet: false, pipe: None };
        if is_stdin(path) {
            return input.with_pipe(Box::new(io::stdin()), stated, is_enough);
        }
        let metadata = input.location.path().metadata().ok().filter(|_| input.location.is_local());
        if metadata.as_ref().is_some_and(|it| it.is_dir()) {
            return Err(is_a_folder(path));
        }
        let (mut file, mut magic) = (input.open_file()?, Vec::new());
        if metadata.is_some_and(|it| !it.is_file()) {
            return input.with_pipe(Box::new(file), stated, is_enough);
        }
        let size = file.by_ref().take(5).read_to_end(&mut magic).and_then(|_| file.seek(SeekFrom::End(0)));
        input.size = Some(size.map_err(|error| input.unreadable(&error))?);
        // Its first page or its footer follows, and starts with a byte that no text has.
        input.is_parquet = cfg!(feature = "parquet") && matches!(magic[..], [b'P', b'A', b'R', b'1', 0x10..0x20 | 0]);
        Ok(input)
    }

    fn with_pipe(
        self,
        pipe: ByteReader,
        mut form: TextForm,
        is_enough: Option<IsEnough<'_>>,
    ) -> Result<Self, ConnectorError> {
        let read_start = move || {
            let mut reader = BufReader::new(pipe);
            // Telling the line ends takes more text than a slow pipe may give for hours. Gzip and zip have zeros in
            // their first bytes, and zstd has its mark.
            let is_plain = |start: &[u8]| {
                form.encoding.or_marked(start).can_be_cut()
                    && form.line_ends != Some(LineEnds::Cr)
                    && form.json_array != Some(true)
                    && !start.contains(&0)
                    && !start.starts_with(b"\x28\xb5")
            };
            if is_enough.is_none() || !is_plain(reader.fill_buf()?) {
                let text = TextStream::of_stream(Box::new(reader), form)?;
                (reader, form) = (BufReader::new(text.reader), text.form);
            }
            let mut kept = tempfile::spooled_tempfile(MAX_RECORD_BYTES);
            let start = RawHead::read(&mut reader, form, &mut kept, REPLAY_BYTES, is_enough)?;
            kept.rewind()?;
            let rest: ByteReader = if start.is_whole { Box::new(io::empty()) } else { Box::new(reader) };
            Ok(Pipe { start, rest: Some(Box::new(kept.chain(rest))), position: TextPosition::default() })
        };
        let pipe = read_start().map_err(|error| self.unreadable(&error))?;
        Ok(Self { pipe: Some(Mutex::new(pipe)), ..self })
    }

    fn pipe(&self) -> Option<std::sync::MutexGuard<'_, Pipe>> {
        self.pipe.as_ref().map(|pipe| pipe.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn open_file(&self) -> Result<Box<dyn Contents>, ConnectorError> {
        self.location.open().map_err(|error| self.unreadable(&error))
    }

    #[cfg(feature = "parquet")]
    pub fn open_parquet(&self) -> Result<ParquetFile, ConnectorError> {
        ParquetFile::open(self.open_file()?, &self.name).map_err(|error| self.unreadable(&error))
    }

    fn open_text(&self, form: TextForm) -> Result<TextStream, ConnectorError> {
        TextStream::of_file(self.open_file()?, form).map_err(|error| self.unreadable(&error))
    }

    fn unreadable(&self, error: &io::Error) -> ConnectorError {
        unreadable(&self.name, error)
    }

    pub fn start(&self, form: TextForm) -> Result<RawHead, ConnectorError> {
        if let Some(pipe) = self.pipe() {
            return Ok(pipe.start.clone());
        }
        #[cfg(feature = "parquet")]
        if self.is_parquet {
            let (bytes, is_whole) = self.open_parquet()?.head().map_err(|error| self.unreadable(&error))?;
            return Ok(RawHead { bytes, form: TextForm { is_parquet: true, ..TextForm::default() }, is_whole });
        }
        let TextStream { reader, form, .. } = self.open_text(form)?;
        RawHead::read(&mut BufReader::new(reader), form, &mut io::sink(), u64::MAX, None)
            .map_err(|error| self.unreadable(&error))
    }

    /// Checks that the text before `end` is what it was, and that it ends there if it is `finished`.
    pub fn verify(&self, form: TextForm, end: TextPosition, finished: bool) -> Result<(), ConnectorError> {
        let mut position = TextPosition::default();
        let mut has_more = false;
        let mut check = |reader: &mut dyn Read, position: &mut TextPosition, copy: &mut dyn io::Write| {
            position.pass(reader, end.offset, copy)?;
            has_more = finished && reader.take(1).read_to_end(&mut Vec::new())? > 0;
            Ok(())
        };
        let checked = match self.pipe() {
            None => check(&mut self.open_text(form)?.reader, &mut position, &mut io::sink()),
            Some(mut pipe) => {
                let mut reader = self.take_rest(&mut pipe)?;
                (|| {
                    pipe.position.pass(&mut reader, end.offset.saturating_sub(REPLAY_BYTES), &mut io::sink())?;
                    position = pipe.position;
                    let mut replay = tempfile::tempfile()?;
                    check(&mut reader, &mut position, &mut replay)?;
                    replay.rewind()?;
                    pipe.rest = Some(if finished { Box::new(replay) } else { Box::new(replay.chain(reader)) });
                    Ok(())
                })()
            }
        };
        checked.map_err(|error| self.unreadable(&error))?;
        if position != end {
            return Err(changed(
                &self.name,
                &format!("its first {} lines are not those that were read", end.lines.max(1)),
            ));
        }
        if has_more {
            return Err(changed(&self.name, &format!("it goes on after line {}, where it ended", end.lines)));
        }
        Ok(())
    }

    fn take_rest(&self, pipe: &mut Pipe) -> Result<ByteReader, ConnectorError> {
        pipe.rest.take().ok_or_else(|| {
            ConnectorError::failed(format!("{} can't be read a second time; run the command again", self.name))
        })
    }

    pub fn open_at(&self, form: TextForm, target: TextPosition) -> Result<Remainder, ConnectorError> {
        let pass = |mut reader: ByteReader, mut position: TextPosition| {
            position.pass(&mut reader, target.offset, &mut io::sink()).map_err(|error| self.unreadable(&error))?;
            let difference = || changed(&self.name, &format!("its first {} lines differ", target.lines));
            if position == target { Ok(reader) } else { Err(difference()) }
        };
        if let Some(mut pipe) = self.pipe() {
            let reader = pass(self.take_rest(&mut pipe)?, pipe.position)?;
            let reader = Box::new(Impatient::new(reader).map_err(|error| self.unreadable(&error))?);
            return Ok(Remainder { reader, consumed: None });
        }
        let text = self.open_text(form)?;
        if !text.is_plain {
            return Ok(Remainder {
                reader: pass(text.reader, TextPosition::default())?,
                consumed: Some(text.consumed),
            });
        }
        let mut file = self.open_file()?;
        file.seek(SeekFrom::Start(target.offset)).map_err(|error| self.unreadable(&error))?;
        Ok(Remainder { reader: Box::new(file), consumed: None })
    }
}

pub(super) fn is_a_folder(path: &Path) -> ConnectorError {
    let example = path.join("*.csv");
    ConnectorError::invalid(format!("{} is a folder; name its files, as in {}", path.display(), example.display()))
}
