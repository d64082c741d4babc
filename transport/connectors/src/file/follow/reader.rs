//! Reads one life of a followed file, from whichever file has its text.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use async_trait::async_trait;

use super::growing::Growing;
use super::life::{Life, Sighting};
use super::{Follower, unreadable_for_now};
use crate::file::cutter::{Cutter, Place};
use crate::file::decoding::FileDecoder;
use crate::file::reader::FileReader;
use crate::file::text::Reader;
use crate::format::Format;
use crate::{Chunk, ConnectorError, Decode, Read, Records, SplitReader, blocking};

/// A file that has been quiet for long is looked at less often, since a glob may have hundreds of such.
const LONG_QUIET: Duration = Duration::from_secs(5);
const QUIET_PAUSE: Duration = Duration::from_millis(250);

/// A glob's file that nothing has written for this long is closed, or dated files would use up the descriptors. If it
/// grows after all, a new split goes on from there.
const STALE_AGE: Duration = Duration::from_hours(24);

/// A file that has a life's text.
struct Holder<T> {
    reader: FileReader<T>,
    /// The file, if its length is that of its text.
    plain: Option<File>,
    /// A copy gets no more lines, so the life ends where it does.
    is_copy: bool,
    is_truncated: Arc<AtomicBool>,
}

impl<T> Holder<T> {
    /// Whether it is old, and has nothing after `offset`.
    fn is_stale(&self, offset: u64) -> bool {
        let metadata = self.plain.as_ref().and_then(|file| file.metadata().ok()).filter(|it| it.len() == offset);
        metadata.and_then(|it| it.modified().ok()?.elapsed().ok()).is_some_and(|age| age > STALE_AGE)
    }
}

pub(super) struct Followed<F: Format> {
    follower: Arc<Follower<F>>,
    life: Life,
    chunk_bytes: usize,
    /// `None` once no file has the text.
    holder: Option<Holder<F::Event>>,
    has_warned: bool,
    last_read: Instant,
}

impl<F: Format> Followed<F> {
    pub fn open(follower: Arc<Follower<F>>, life: Life, chunk_bytes: usize) -> Result<Self, ConnectorError> {
        let holder = find(&follower, &life, life.reached, chunk_bytes)?;
        Ok(Self { follower, life, chunk_bytes, holder, has_warned: false, last_read: Instant::now() })
    }

    /// Looks for a file that has the text up to `needed`, such as the copy that was made before a truncation.
    async fn find_again(&mut self, needed: Place) -> Result<(), ConnectorError> {
        let (follower, life, chunk_bytes) = (self.follower.clone(), self.life.clone(), self.chunk_bytes);
        self.holder = blocking::run(move || find(&follower, &life, needed, chunk_bytes)).await?;
        Ok(())
    }

    /// A chunk with no records. What a truncation takes can't be had again, and stopping for good would lose the rest too.
    fn loss(&self, cursor: Vec<u8>) -> Read<F::Event> {
        Read::Chunk(Chunk::new(Loss(self.life.name.clone()), cursor, 0))
    }

    async fn repeat(&mut self, cursor: &[u8]) -> Result<Read<F::Event>, ConnectorError> {
        let end = Place::from_cursor(cursor)?;
        // It is the cut of a warning.
        if end == self.life.reached {
            return Ok(self.loss(cursor.to_vec()));
        }
        let is_long_enough = |file: &File| file.metadata().is_ok_and(|metadata| metadata.len() >= end.offset);
        if let Some(holder) = self.holder.as_mut().filter(|holder| holder.plain.as_ref().is_none_or(is_long_enough))
            && let Ok(read) = holder.reader.read(Some(cursor)).await
        {
            return Ok(read);
        }
        self.find_again(end).await?;
        match &mut self.holder {
            Some(holder) => holder.reader.read(Some(cursor)).await,
            None => Ok(self.loss(cursor.to_vec())),
        }
    }

    async fn read_on(&mut self) -> Result<Read<F::Event>, ConnectorError> {
        let is_named = self.follower.files.patterns.iter().any(|pattern| pattern.as_os_str() == &*self.life.name);
        while let Some(holder) = &mut self.holder {
            match holder.reader.read(None).await {
                Err(_) if holder.is_truncated.load(Ordering::SeqCst) => self.find_again(self.life.reached).await?,
                Ok(Read::CaughtUp) if holder.is_copy || !is_named && holder.is_stale(self.life.reached.offset) => {
                    return Ok(Read::End);
                }
                read => return read,
            }
        }
        if std::mem::replace(&mut self.has_warned, true) {
            return Ok(Read::End);
        }
        tracing::warn!("{}", Loss(self.life.name.clone()));
        Ok(self.loss(self.life.reached.to_cursor()))
    }
}

#[async_trait]
impl<F: Format> SplitReader<F::Event> for Followed<F> {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Read<F::Event>, ConnectorError> {
        let read = match repeat {
            Some(cursor) => self.repeat(cursor).await?,
            None => self.read_on().await?,
        };
        match &read {
            Read::Chunk(chunk) => {
                (self.life.reached, self.last_read) = (Place::from_cursor(&chunk.cursor)?, Instant::now());
            }
            Read::CaughtUp if self.last_read.elapsed() > LONG_QUIET => tokio::time::sleep(QUIET_PAUSE).await,
            _ => {}
        }
        Ok(read)
    }
}

/// Opens, where `life` has reached, the first file that has its text up to `needed`.
fn find<F: Format>(
    follower: &Follower<F>,
    life: &Life,
    needed: Place,
    chunk_bytes: usize,
) -> Result<Option<Holder<F::Event>>, ConnectorError> {
    for path in follower.suspects(life)? {
        let is_truncated = Arc::default();
        let open = || {
            let Some(sighting) = Sighting::new(&path, follower.format.text_encoding())? else { return Ok(None) };
            let Some(start) = sighting.start_of(life) else { return Ok(None) };
            if needed != life.reached && sighting.pass(needed)?.0 != needed {
                return Ok(None);
            }
            let (passed, mut rest) = sighting.pass(life.reached)?;
            if sighting.is_plain {
                // A file that has been renamed is watched under its old name, so that it is let go.
                let name = follower.files.base.join(&life.name);
                let name = if sighting.id == life.file() { name } else { path.clone() };
                let file = sighting.file.try_clone()?;
                rest = Box::new(Growing::new(file, name, life.reached.offset, Arc::clone(&is_truncated))?) as Reader;
            }
            io::Result::Ok((passed == life.reached).then_some((sighting, start, rest)))
        };
        match open() {
            Ok(Some((sighting, start, rest))) => {
                let decoder = FileDecoder::new(&*follower.format, &life.name, &start)?;
                let cutter = Cutter::new(rest, life.reached, decoder.framing(), chunk_bytes);
                let mut reader = FileReader::new(&life.name, decoder, cutter, None);
                reader.follows = true;
                let (is_copy, plain) = (sighting.id != life.file(), sighting.is_plain.then_some(sighting.file));
                return Ok(Some(Holder { reader, plain, is_copy, is_truncated }));
            }
            // A neighbour that can't be read is just not the copy that was hoped for.
            Err(error) if error.kind() != io::ErrorKind::NotFound && path.ends_with(&life.name) => {
                return Err(unreadable_for_now(Path::new(&life.name), &error));
            }
            _ => {}
        }
    }
    Ok(None)
}

/// Says that the file of this name no longer has what was being read.
struct Loss(String);

impl std::fmt::Display for Loss {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} was truncated, replaced or removed; any lines not yet taken from it are lost", self.0)
    }
}

impl<T> Decode<T> for Loss {
    fn decode(&self, out: &mut dyn Records<T>) {
        out.note(&format!("warning: {self}"));
    }
}
