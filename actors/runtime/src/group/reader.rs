//! The task that cuts one split into chunks, and has each decoded on whichever thread is free.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use keyweir_connectors::{Split, SplitStatus};
use keyweir_protocol::entry::{ReadPoint, Receipt};
use keyweir_state::sync::{CreditGate, Permit};
use keyweir_state::{GroupId, Key, Timestamp};
use tokio::sync::{mpsc, oneshot};

use super::calls::Calls;
use super::gathering::{Gathering, LONGEST_GATHERING, Pause};
use super::queue::DuplicateQuery;
use super::spreading::{SpreadReader, SpreadState};
use crate::dataflow::{
    AnyChunk, AnyReader, AnySource, ChunkContext, ChunkRecords, Closing, Decoded, OnCommit, ReadOutcome,
};
use crate::messages::Opening;
use crate::node::Core;
use crate::node::decoding::{DecodingTask, SMALL_CHUNK_BYTES};
use crate::sync::lock;
use crate::{Error, inbox};

/// How long a split that is caught up is left alone.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
/// A chunk counts for at least this share of the read-ahead, which bounds how many tiny ones are under way.
const MOST_CHUNKS: usize = 1024;

/// A request for an inbox.
pub(super) struct Submission {
    pub text: String,
    pub receipt: Receipt,
}

/// What all of a source's readers share.
pub(super) struct Reading {
    pub core: Arc<Core>,
    pub source: Arc<dyn AnySource>,
    pub group: GroupId,
    /// The cut of the plan that it runs.
    pub cut: u32,
    /// For no split in particular.
    pub context: ChunkContext,
    /// Those of its consumers, if they are all windows.
    pub closings: Vec<Closing>,
    pub gate: CreditGate,
    pub calls: Arc<Calls>,
    /// How many chunks each split has read that the sequencer has yet to take.
    pub untaken: Mutex<BTreeMap<u32, usize>>,
    /// The rank and the name of the split that holds the watermark back.
    pub slowest: Mutex<Option<(u32, String)>>,
    pub cpu_nanos: Arc<AtomicU64>,
}

/// A chunk that is being decoded.
pub(super) struct PendingChunk {
    pub chunk: Arc<AnyChunk>,
    pub context: ChunkContext,
    pub decoded: DecodingTask,
    pub permit: Permit,
    pub on_commit: Option<OnCommit>,
    pub receipts: Vec<Receipt>,
    /// Who waits for the split's latest time after it.
    pub on_cut: Option<oneshot::Sender<Timestamp>>,
}

pub(super) enum ReaderEvent {
    Chunk(Box<PendingChunk>),
    /// A queue has messages, which may have come before.
    Screen(DuplicateQuery),
    CaughtUp,
    /// It was caught up, and now waits for its turn to read more.
    Behind,
    End,
    /// An inbox's request could not be read at all.
    Refused(Key, Error),
    Failed(Error),
}

impl Reading {
    pub fn context(&self, split: &Split, latest: Timestamp, clock: Timestamp) -> ChunkContext {
        self.context.of_split(self.group.stage, split, latest, clock)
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
    pub async fn decode(&self, split: &Split, mut chunk: AnyChunk, receipts: Vec<Receipt>) -> ReaderEvent {
        *lock(&self.untaken).entry(split.rank).or_default() += 1;
        let (permit, on_commit) = (self.permit(&chunk).await, chunk.on_commit.take());
        let clock = if let ChunkRecords::Remote(it) = &chunk.records { it.clock() } else { self.core.host.clock() };
        let (chunk, context) = (Arc::new(chunk), self.context(split, Timestamp::MIN, clock));
        let decoded = self.start_decoding(chunk.clone(), context.clone(), false);
        ReaderEvent::Chunk(Box::new(PendingChunk {
            chunk,
            context,
            decoded,
            permit,
            on_commit,
            receipts,
            on_cut: None,
        }))
    }

    /// Decodes a chunk whose place in its split is known, by the rules of format 1 if that cut it.
    pub async fn decode_in_place(
        &self,
        chunk: &Arc<AnyChunk>,
        context: &ChunkContext,
        is_format_1: bool,
    ) -> Result<Decoded, Error> {
        self.start_decoding(chunk.clone(), context.clone(), is_format_1).await.map_err(|_| Error::stopped())?
    }

    pub fn start_decoding(&self, chunk: Arc<AnyChunk>, context: ChunkContext, is_format_1: bool) -> DecodingTask {
        self.core.start_decoding(chunk, context, is_format_1, self.cpu_nanos.clone())
    }

    /// A finite source reads one split at a time, and arrival stamps must all come from one clock.
    fn is_spread(&self) -> bool {
        !self.core.is_alone
            && self.source.is_partitioned()
            && !self.source.is_finite()
            && !self.context.timing.is_arrival
    }

    /// Opens the split unless a reader of it is `open`, and reads it until it ends. An inbox reads its `submissions`.
    pub async fn follow(
        &self,
        status: SplitStatus,
        open: Option<Box<dyn AnyReader>>,
        submissions: Option<mpsc::Receiver<Submission>>,
        news: &mpsc::Sender<(u32, ReaderEvent)>,
    ) -> Result<(), Error> {
        let SplitStatus { split, cursor, .. } = status;
        let mut reader = match open {
            open if self.is_spread() => {
                let (core, source, judging) = (self.core.clone(), self.source.clone(), (&self.context).into());
                let opening = Opening { cut: self.cut, plan_version: 0, split: split.clone(), cursor: cursor.clone() };
                Box::new(SpreadReader {
                    core,
                    source,
                    group: self.group,
                    opening,
                    judging,
                    state: SpreadState::new(open),
                })
            }
            Some(reader) => reader,
            None => self.calls.make(Some(split.rank), self.source.open(&split, cursor.as_deref())).await?,
        };
        match submissions {
            Some(submissions) => Box::pin(self.serve(&split, cursor, &mut *reader, submissions, news)).await,
            None => self.read(&split, &mut *reader, news).await,
        }
    }

    /// Reads `split` until it ends. `send` waits while the sequencer is behind.
    ///
    /// Ten thousand quiet files each wait in here, so the larger steps are boxed, and take memory only while they last.
    async fn read(
        &self,
        split: &Split,
        reader: &mut dyn AnyReader,
        news: &mpsc::Sender<(u32, ReaderEvent)>,
    ) -> Result<(), Error> {
        let (mut is_caught_up, mut has_queued, mut gathering) = (false, false, Gathering::default());
        loop {
            let found = self.calls.make(Some(split.rank), reader.read(None)).await?;
            let read_at = self.core.host.now();
            let was_caught_up = std::mem::replace(&mut is_caught_up, matches!(found, ReadOutcome::CaughtUp));
            // A split that had to wait for its turn has gathered its records already.
            let is_small = !std::mem::take(&mut has_queued)
                && matches!(&found, ReadOutcome::Chunk(chunk) if chunk.bytes < SMALL_CHUNK_BYTES);
            let mut item = match found {
                ReadOutcome::Chunk(chunk) => Box::pin(self.decode(split, chunk, Vec::new())).await,
                ReadOutcome::Handover(handover) => {
                    Box::pin(self.take_over(split, handover, reader, news)).await?;
                    continue;
                }
                ReadOutcome::Wait(wait) => {
                    (is_caught_up, has_queued) = (wait.is_caught_up, !wait.is_caught_up);
                    let change = if is_caught_up { ReaderEvent::CaughtUp } else { ReaderEvent::Behind };
                    if is_caught_up != was_caught_up && news.send((split.rank, change)).await.is_err() {
                        return Ok(());
                    }
                    wait.until.await;
                    continue;
                }
                ReadOutcome::CaughtUp if was_caught_up => {
                    self.core.sleep(POLL_INTERVAL).await;
                    continue;
                }
                ReadOutcome::CaughtUp => ReaderEvent::CaughtUp,
                ReadOutcome::End => ReaderEvent::End,
            };
            let (is_end, (on_cut, latest)) = (matches!(item, ReaderEvent::End), oneshot::channel());
            if let ReaderEvent::Chunk(chunk) = &mut item {
                chunk.on_cut = Some(on_cut);
            }
            if news.send((split.rank, item)).await.is_err() || is_end {
                return Ok(());
            }
            if is_small && !self.source.is_finite() {
                Box::pin(self.core.within(LONGEST_GATHERING, self.gather(&mut gathering, read_at, latest))).await;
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
            ReadOutcome::Chunk(chunk) if end.cursor.as_ref() == Some(&chunk.cursor) => Ok((chunk, reader)),
            _ => Err(Error::invalid(format!("{} no longer has the records that were read from it", split.name))),
        }
    }

    /// Pauses after a small chunk that was read `at`. A second one under way would only slow the first.
    async fn gather(&self, gathering: &mut Gathering, at: Duration, latest: oneshot::Receiver<Timestamp>) {
        let watermark = self.context.timing.watermark(latest.await.unwrap_or(Timestamp::MIN));
        let closings = self.closings.iter().filter(|_| watermark > Timestamp::MIN).map(|closing| closing(watermark));
        let Pause { until, awaits_acknowledgement } =
            gathering.after(at, watermark, closings.min().unwrap_or(watermark));
        if awaits_acknowledgement {
            self.gate.acquire(self.core.settings.tuning.read_ahead_bytes).await;
        }
        if until > self.core.host.now() {
            let (wake, woken) = oneshot::channel();
            self.core.host.punctually_at(until, Box::new(move || _ = wake.send(())));
            let _ = woken.await;
        }
    }

    /// Makes a chunk of each request for an inbox, whose last one had `cursor`.
    async fn serve(
        &self,
        split: &Split,
        mut cursor: Option<Vec<u8>>,
        reader: &mut dyn AnyReader,
        mut submissions: mpsc::Receiver<Submission>,
        news: &mpsc::Sender<(u32, ReaderEvent)>,
    ) -> Result<(), Error> {
        loop {
            if submissions.is_empty() && news.send((split.rank, ReaderEvent::CaughtUp)).await.is_err() {
                return Ok(());
            }
            let Some(Submission { text, receipt }) = submissions.recv().await else { return Ok(()) };
            let next = inbox::next_cursor(cursor.as_deref(), &text)?;
            let item = match reader.read(Some(&next)).await {
                Ok(ReadOutcome::Chunk(chunk)) => {
                    cursor = Some(next);
                    self.decode(split, chunk, vec![receipt]).await
                }
                Ok(_) => unreachable!("an inbox makes a chunk of each request"),
                Err(error) => ReaderEvent::Refused(receipt.key, Error::invalid(error)),
            };
            let _ = news.send((split.rank, item)).await;
        }
    }
}
