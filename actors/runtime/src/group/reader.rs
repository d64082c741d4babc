//! The task that cuts one split into chunks, and has each decoded on whichever thread is free.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use keyweir_connectors::Split;
use keyweir_protocol::entry::{ReadPoint, Receipt};
use keyweir_state::sync::{CreditGate, Permit};
use keyweir_state::{Key, StageId, Timestamp};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use super::calls::Calls;
use super::queue::Screening;
use crate::dataflow::{AnyChunk, AnyReader, AnySource, Decoded, Found, Judging, OnCommit};
use crate::node::Core;
use crate::sync::lock;
use crate::{Error, inbox};

/// How long a split that is caught up is left alone.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// A chunk counts for at least this share of the read-ahead, which bounds how many tiny ones are under way.
const MOST_CHUNKS: usize = 1024;

/// A chunk costs every key group a log entry, however small it is. So after one below this size, an endless split isn't
/// read again until those before it have been acknowledged, or for this long. Its chunks then grow with the load.
const SMALL_CHUNK_BYTES: usize = 256 << 10;
const LONGEST_GATHERING: Duration = Duration::from_millis(25);

/// A request for an inbox.
pub(super) struct Submission {
    pub text: String,
    pub receipt: Receipt,
}

/// What all of a source's readers share.
pub(super) struct Reading {
    pub core: Arc<Core>,
    pub source: Arc<dyn AnySource>,
    pub stage: StageId,
    /// For no split in particular.
    pub judging: Judging,
    pub gate: CreditGate,
    pub calls: Arc<Calls>,
    /// How many chunks each split has read that the sequencer has yet to take.
    pub untaken: Mutex<BTreeMap<u32, usize>>,
}

/// A chunk that is being decoded.
pub(super) struct Decoding {
    pub chunk: Arc<AnyChunk>,
    pub judging: Judging,
    pub decoded: JoinHandle<Result<Decoded, Error>>,
    pub permit: Permit,
    pub on_commit: Option<OnCommit>,
    pub receipts: Vec<Receipt>,
}

pub(super) enum News {
    Chunk(Box<Decoding>),
    /// A queue has messages, which may have come before.
    Screen(Screening),
    CaughtUp,
    /// It was caught up, and now waits for its turn to read more.
    Behind,
    End,
    /// An inbox's request could not be read at all.
    Refused(Key, Error),
    Failed(Error),
}

impl Reading {
    pub fn judging(&self, split: &Split, latest: Timestamp, clock: Timestamp) -> Judging {
        Judging {
            stream: self.stage.stream(split.rank),
            split: Key::new(&split.name),
            latest,
            clock,
            ..self.judging.clone()
        }
    }

    /// The splits that aren't silent, whatever they last said: they have records that wait for room, or no answer.
    pub fn held_up(&self) -> Vec<u32> {
        let slow = self.calls.slow().into_iter().filter_map(|(rank, _)| rank);
        slow.chain(lock(&self.untaken).keys().copied()).collect()
    }

    /// The sequencer has taken a chunk of the split.
    pub fn taken(&self, rank: u32) {
        let mut untaken = lock(&self.untaken);
        if let Some(count @ 2..) = untaken.remove(&rank) {
            untaken.insert(rank, count - 1);
        }
    }

    pub async fn permit(&self, chunk: &AnyChunk) -> Permit {
        self.gate.acquire(chunk.bytes.max(self.core.settings.tuning.read_ahead_bytes / MOST_CHUNKS)).await
    }

    /// The chunks before this one may not be decoded yet, so it is judged as if it were the split's first. The sequencer
    /// checks that this made no difference, and decodes it again if it did.
    pub async fn decode(&self, split: &Split, mut chunk: AnyChunk, receipts: Vec<Receipt>) -> News {
        *lock(&self.untaken).entry(split.rank).or_default() += 1;
        let (permit, on_commit) = (self.permit(&chunk).await, chunk.on_commit.take());
        let (chunk, judging) = (Arc::new(chunk), self.judging(split, Timestamp::MIN, self.core.host.clock()));
        let task = (chunk.clone(), judging.clone());
        let decoded = tokio::spawn(async move { task.0.decode(&task.1) });
        News::Chunk(Box::new(Decoding { chunk, judging, decoded, permit, on_commit, receipts }))
    }

    /// Reads `split` until it ends. `send` waits while the sequencer is behind.
    pub async fn read(
        &self,
        split: &Split,
        reader: &mut dyn AnyReader,
        news: &mpsc::Sender<(u32, News)>,
    ) -> Result<(), Error> {
        let (mut is_caught_up, mut has_queued) = (false, false);
        loop {
            let found = self.calls.make(Some(split.rank), reader.read(None)).await?;
            let was_caught_up = std::mem::replace(&mut is_caught_up, matches!(found, Found::CaughtUp));
            // A split that had to wait for its turn has gathered its records already.
            let is_small = !std::mem::take(&mut has_queued)
                && matches!(&found, Found::Chunk(chunk) if chunk.bytes < SMALL_CHUNK_BYTES);
            let item = match found {
                Found::Chunk(chunk) => self.decode(split, chunk, Vec::new()).await,
                Found::Handover(handover) => {
                    self.take_over(split, handover, reader, news).await?;
                    continue;
                }
                Found::Wait(wait) => {
                    (is_caught_up, has_queued) = (wait.is_caught_up, !wait.is_caught_up);
                    let change = if is_caught_up { News::CaughtUp } else { News::Behind };
                    if is_caught_up != was_caught_up && news.send((split.rank, change)).await.is_err() {
                        return Ok(());
                    }
                    wait.until.await;
                    continue;
                }
                Found::CaughtUp if was_caught_up => {
                    self.core.sleep(POLL_INTERVAL).await;
                    continue;
                }
                Found::CaughtUp => News::CaughtUp,
                Found::End => News::End,
            };
            let is_end = matches!(item, News::End);
            if news.send((split.rank, item)).await.is_err() || is_end {
                return Ok(());
            }
            if is_small && !self.source.is_finite() {
                self.core.within(LONGEST_GATHERING, self.all_acknowledged()).await;
            }
        }
    }

    /// Reads the chunk from `start` to `end` again, with the reader that is `open` there or with a new one.
    pub async fn read_again(
        &self,
        split: &Split,
        open: Option<Box<dyn AnyReader>>,
        start: &ReadPoint,
        end: &ReadPoint,
    ) -> Result<(AnyChunk, Box<dyn AnyReader>), Error> {
        let mut reader = match open {
            Some(reader) => reader,
            None => self.calls.make(None, self.source.open(split, start.cursor.as_deref())).await?,
        };
        match self.calls.make(None, reader.read(end.cursor.as_deref())).await? {
            Found::Chunk(chunk) if end.cursor.as_ref() == Some(&chunk.cursor) => Ok((chunk, reader)),
            _ => Err(Error::invalid(format!("{} no longer has the records that were read from it", split.name))),
        }
    }

    /// Returns once no chunk is under way. A second small one would only slow the first.
    async fn all_acknowledged(&self) {
        self.gate.acquire(self.core.settings.tuning.read_ahead_bytes).await;
    }

    /// Makes a chunk of each request for an inbox, whose last one had `cursor`.
    pub async fn serve(
        &self,
        split: &Split,
        mut cursor: Option<Vec<u8>>,
        reader: &mut dyn AnyReader,
        mut submissions: mpsc::Receiver<Submission>,
        news: &mpsc::Sender<(u32, News)>,
    ) -> Result<(), Error> {
        loop {
            if submissions.is_empty() && news.send((split.rank, News::CaughtUp)).await.is_err() {
                return Ok(());
            }
            let Some(Submission { text, receipt }) = submissions.recv().await else { return Ok(()) };
            let next = inbox::next_cursor(cursor.as_deref(), &text)?;
            let item = match reader.read(Some(&next)).await {
                Ok(Found::Chunk(chunk)) => {
                    cursor = Some(next);
                    self.decode(split, chunk, vec![receipt]).await
                }
                Ok(_) => unreachable!("an inbox makes a chunk of each request"),
                Err(error) => News::Refused(receipt.0, Error::invalid(error)),
            };
            let _ = news.send((split.rank, item)).await;
        }
    }
}
