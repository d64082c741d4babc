//! Reads one generation of a followed file, from whichever file has its text.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;

use super::generation::Generation;
use super::growing::FileCondition;
use super::limits::ReadPermit;
use super::search::{Holder, Search};
use super::{FileFollower, lock};
use crate::file::cutter::TextPosition;
use crate::format::Format;
use crate::{Chunk, ConnectorError, Decode, Read, Records, SplitReader, Wait, blocking};

/// How often a file that has lost its name is read, and one that is missing is looked for.
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// A listing can miss a file that is being renamed, so one search is not enough to give a generation up.
const MISSING_PATIENCE: Duration = if cfg!(test) { Duration::ZERO } else { RETRY_INTERVAL };
/// How long a rotation that is under way is waited for.
const UNSURE_PATIENCE: Duration = Duration::from_secs(60);

/// The generation of a glob's file ends once nothing has written it for this long, or dated files would pile up. If it grows
/// after all, a new split goes on from there.
const STALE_AGE: Duration = Duration::from_hours(24);

pub(super) struct Followed<F: Format> {
    follower: Arc<FileFollower<F>>,
    generation: Generation,
    chunk_bytes: usize,
    /// `None` until a file that has the text is found.
    holder: Option<Holder<F::Event>>,
    searching_since: Option<Instant>,
    is_given_up: bool,
    /// It lasts from a read until the engine comes back for more, and so has found room for the chunk.
    turn: ReadPermit,
    has_used_turn: bool,
    unpacking: ReadPermit,
}

impl<F: Format> Followed<F> {
    pub fn new(follower: Arc<FileFollower<F>>, generation: Generation, chunk_bytes: usize) -> Self {
        Self {
            turn: follower.limits.turn_to_read(),
            has_used_turn: false,
            unpacking: follower.limits.turn_to_unpack(),
            follower,
            generation,
            chunk_bytes,
            holder: None,
            searching_since: None,
            is_given_up: false,
        }
    }

    /// Looks for a file that has the text up to `needed`, such as the copy that was made before a truncation. Says
    /// whether to look again after a while.
    async fn search(&mut self, needed: TextPosition) -> Result<bool, ConnectorError> {
        self.holder = None;
        let (follower, generation, chunk_bytes) = (self.follower.clone(), self.generation.clone(), self.chunk_bytes);
        let patience = match blocking::run(move || follower.search(&generation, needed, chunk_bytes)).await? {
            Search::Found(holder) => {
                (self.holder, self.searching_since) = (Some(holder), None);
                return Ok(false);
            }
            Search::Unsure => UNSURE_PATIENCE,
            Search::Missing => MISSING_PATIENCE,
        };
        Ok(self.searching_since.get_or_insert_with(Instant::now).elapsed() < patience)
    }

    /// Closes a packed file, and says how to wait, if too many others are open.
    fn limit_unpacking(&mut self) -> Result<(), Wait> {
        if self.holder.as_ref().is_none_or(|holder| holder.is_plain) {
            self.unpacking.end();
            return Ok(());
        }
        self.unpacking.take().inspect_err(|_| self.holder = None)
    }

    /// A chunk with no records. What a truncation takes can't be had again, and stopping for good would lose the rest too.
    fn loss(&self, cursor: Vec<u8>) -> Read<F::Event> {
        Read::Chunk(Chunk::new(Loss(self.generation.name.clone()), cursor, 0))
    }

    /// The engine repeats one cut at a time, so this takes no turn.
    async fn repeat(&mut self, cursor: &[u8]) -> Result<Read<F::Event>, ConnectorError> {
        let end = TextPosition::from_cursor(cursor)?;
        // It is the cut of a warning.
        if end == self.generation.reached {
            return Ok(self.loss(cursor.to_vec()));
        }
        if let Some(holder) = &mut self.holder
            && let Ok(read) = holder.reader.read(Some(cursor)).await
        {
            return Ok(read);
        }
        while self.search(end).await? {
            tokio::time::sleep(RETRY_INTERVAL).await;
        }
        let Some(holder) = &mut self.holder else { return Ok(self.loss(cursor.to_vec())) };
        let read = holder.reader.read(Some(cursor)).await;
        let _ = self.limit_unpacking();
        read
    }

    async fn read_in_turn(&mut self) -> Result<Read<F::Event>, ConnectorError> {
        if std::mem::take(&mut self.has_used_turn) {
            self.turn.end();
        }
        if let Err(wait) = self.turn.take() {
            return Ok(Read::Wait(wait));
        }
        let read = self.read_on().await;
        self.has_used_turn = matches!(read, Ok(Read::Chunk(_)));
        if !self.has_used_turn {
            self.turn.end();
        }
        read
    }

    async fn read_on(&mut self) -> Result<Read<F::Event>, ConnectorError> {
        while !self.is_given_up && !self.generation.is_empty() {
            if self.holder.is_none() && self.search(self.generation.reached).await? {
                return Ok(pause());
            }
            if let Err(wait) = self.limit_unpacking() {
                return Ok(Read::Wait(wait));
            }
            let Some(holder) = &mut self.holder else {
                self.is_given_up = true;
                tracing::warn!("{}", Loss(self.generation.name.clone()));
                return Ok(self.loss(self.generation.reached.to_cursor()));
            };
            let read = holder.reader.read(None).await;
            let condition = *lock(&holder.condition);
            match (read, condition) {
                (Err(_), FileCondition::Lost) => self.holder = None,
                (Ok(Read::CaughtUp), _) if holder.is_copy => break,
                (Ok(Read::CaughtUp), FileCondition::Named(version)) => {
                    let is_named =
                        self.follower.files.patterns.iter().any(|it| it.as_os_str() == &*self.generation.name);
                    if !is_named && version.length == self.generation.reached.offset && version.age() > STALE_AGE {
                        break;
                    }
                    let changed = self.follower.watcher.watch(self.follower.path_of(&self.generation.name), version)?;
                    let until = Box::pin(async { _ = tokio::time::timeout(STALE_AGE, changed).await });
                    return Ok(Read::Wait(Wait { is_caught_up: true, until }));
                }
                // A renamed file's last lines may still come, and are older than the new file's.
                (Ok(Read::CaughtUp), _) => return Ok(pause()),
                (Ok(Read::End), _) => break,
                (read, _) => return read,
            }
        }
        self.holder = None;
        self.unpacking.end();
        Ok(Read::End)
    }
}

/// A wait during which the split isn't idle, and so holds the watermark back.
fn pause<T>() -> Read<T> {
    Read::Wait(Wait { is_caught_up: false, until: Box::pin(tokio::time::sleep(RETRY_INTERVAL)) })
}

#[async_trait]
impl<F: Format> SplitReader<F::Event> for Followed<F> {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Read<F::Event>, ConnectorError> {
        let read = match repeat {
            Some(cursor) => self.repeat(cursor).await?,
            None => self.read_in_turn().await?,
        };
        if let Read::Chunk(chunk) = &read {
            self.generation.reached = TextPosition::from_cursor(&chunk.cursor)?;
        }
        let mut asleep = lock(&self.follower.asleep);
        match read {
            Read::Wait(Wait { is_caught_up: true, .. }) => asleep.insert(self.generation.file),
            _ => asleep.remove(&self.generation.file),
        };
        Ok(read)
    }
}

impl<F: Format> Drop for Followed<F> {
    fn drop(&mut self) {
        lock(&self.follower.asleep).remove(&self.generation.file);
    }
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
