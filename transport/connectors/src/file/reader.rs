//! Gives the engine a file's chunks, and reads the next one while it is busy.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use tokio::task::JoinHandle;

use super::cutter::{CutOutcome, Cutter, Piece, TextPosition};
use super::decoding::FileDecoder;
use crate::format::{MAX_RECORD_BYTES, TextEncoding};
use crate::input_errors::{changed, describe_error};
use crate::location::judge;
use crate::{Chunk, ConnectorError, Decode, Origin, Read, Records, SplitReader, blocking};

type Cutting = JoinHandle<(Box<Cutter>, io::Result<CutOutcome>)>;

enum ReaderState {
    Idle(Box<Cutter>),
    Ahead(Cutting),
    Failed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ReadMode {
    /// A quiet pipe is waited for, and is never idle.
    Finite,
    /// It says so when it has to wait.
    FollowedPipe,
    /// So does this. It may be one of thousands, so it reads nothing ahead, and holds no buffer between reads.
    FollowedFile,
}

pub(super) struct FileReader<T> {
    name: String,
    decoder: Arc<FileDecoder<T>>,
    consumed: Option<Arc<AtomicU64>>,
    state: ReaderState,
    manner: ReadMode,
}

impl<T> FileReader<T> {
    pub fn new(
        name: &str,
        decoder: FileDecoder<T>,
        cutter: Cutter,
        consumed: Option<Arc<AtomicU64>>,
        manner: ReadMode,
    ) -> Self {
        Self {
            name: name.into(),
            decoder: decoder.into(),
            consumed,
            state: ReaderState::Idle(Box::new(cutter)),
            manner,
        }
    }

    async fn next_cut(&mut self, repeat: Option<TextPosition>) -> Result<CutOutcome, ConnectorError> {
        loop {
            let cutting = match std::mem::replace(&mut self.state, ReaderState::Failed) {
                ReaderState::Idle(cutter) => start_cutting(cutter, repeat),
                ReaderState::Ahead(cutting) => cutting,
                ReaderState::Failed => return Err(ConnectorError::failed(format!("reading {} has failed", self.name))),
            };
            let (mut cutter, cut) = blocking::join(cutting).await?;
            let cut = cut.map_err(|error| judge(&error, ConnectorError::failed(describe_error(&self.name, &error))))?;
            if self.manner == ReadMode::FollowedFile {
                cutter.shrink();
                self.state = ReaderState::Idle(cutter);
                return Ok(cut);
            }
            // After a repeated cut, the next may have to be repeated too, and only the engine knows where.
            self.state = match (&cut, repeat) {
                (CutOutcome::Piece(_), None) => ReaderState::Ahead(start_cutting(cutter, None)),
                _ => ReaderState::Idle(cutter),
            };
            if !matches!(cut, CutOutcome::Pending) || self.manner == ReadMode::FollowedPipe && repeat.is_none() {
                return Ok(cut);
            }
        }
    }
}

fn start_cutting(mut cutter: Box<Cutter>, repeat: Option<TextPosition>) -> Cutting {
    tokio::task::spawn_blocking(move || {
        let cut = match repeat {
            Some(end) => cutter.cut_again(end),
            None => cutter.cut(),
        };
        (cutter, cut)
    })
}

#[async_trait]
impl<T: 'static> SplitReader<T> for FileReader<T> {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Read<T>, ConnectorError> {
        let (cursor, repeat) = (repeat, repeat.map(TextPosition::from_cursor).transpose()?);
        let cut = self.next_cut(repeat).await?;
        if let Some(end) = repeat.filter(|&end| !matches!(&cut, CutOutcome::Piece(piece) if piece.end == end)) {
            return Err(changed(&self.name, &format!("its first {} lines differ", end.lines.max(1))));
        }
        let piece = match cut {
            CutOutcome::Piece(piece) => piece,
            CutOutcome::Pending => return Ok(Read::CaughtUp),
            CutOutcome::End => return Ok(Read::End),
        };
        let (end, bytes) = (piece.end, piece.buffer.size());
        // A job may be given another encoding, and a cut that is repeated must still give the same records. So its
        // cursor names the encoding after the position.
        let (position, stated) = (end.to_cursor(), self.decoder.encoding);
        let encoding = cursor.and_then(|it| it.get(position.len()..)).map_or(stated, |stored| stated.restored(stored));
        let records = Undecoded { piece, encoding, decoder: Arc::clone(&self.decoder) };
        let mut chunk = Chunk::new(records, [&position, encoding.stored()].concat(), bytes);
        chunk.progress = self.consumed.as_ref().map_or(end.offset, |consumed| consumed.load(Ordering::Relaxed));
        Ok(Read::Chunk(chunk))
    }
}

struct Undecoded<T> {
    piece: Piece,
    encoding: TextEncoding,
    decoder: Arc<FileDecoder<T>>,
}

impl<T: 'static> Decode<T> for Undecoded<T> {
    fn decode(&self, out: &mut dyn Records<T>) {
        let (bytes, first_line) = (self.piece.buffer.text(), self.piece.start.lines + 1);
        if self.piece.is_oversized {
            let cause = format!("the line is longer than {} MiB", MAX_RECORD_BYTES >> 20);
            return out.reject(&Origin::new(first_line, bytes), &cause);
        }
        self.decoder.decode(bytes, self.encoding, first_line, out);
    }
}
