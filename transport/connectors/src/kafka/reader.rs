//! Cuts one partition into chunks.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use keyweir_state::Timestamp;
use rdkafka::Message as _;
use rdkafka::consumer::Consumer as _;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{BorrowedMessage, Headers};
use tokio::sync::Notify;

use super::position::{Detail, Position};
use super::reports::{Reports, code};
use super::session::Session;
use crate::message::{Batch, Message, MessageFormat, text_of};
use crate::{ConnectorError, Read, Split, SplitReader, blocking};

const CHUNK_BYTES: usize = 2 << 20;
/// How long a reader waits for a record before it says that it has caught up.
const QUIET_TIME: Duration = Duration::from_millis(200);

pub(super) struct PartitionReader<T> {
    /// Dropped before the session, whose thread must be the last to hold the consumer.
    queue: PartitionQueue<Reports>,
    session: Arc<Session>,
    arrived: Arc<Notify>,
    format: MessageFormat<T>,
    name: String,
    partition: i32,
    detail: Detail,
    skips_gaps: bool,
    position: Position,
    fetching: Fetching,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fetching {
    /// It starts when a record is first wanted, since a chunk that is repeated may hold only markers that are gone.
    NotYet {
        /// The oldest offset that the broker holds, if those before it are to be skipped.
        oldest: i64,
    },
    /// The broker has more, for all that is known.
    Behind,
    /// The broker has nothing more for now. Transaction markers may lie after the last record.
    AtEnd,
    /// The same, and the position is past any markers.
    Quiet,
}

impl<T: Send + 'static> PartitionReader<T> {
    /// It blocks.
    pub fn open(
        session: &Arc<Session>,
        split: &Split,
        cursor: Option<&[u8]>,
        format: MessageFormat<T>,
        skips_gaps: bool,
    ) -> Result<Self, ConnectorError> {
        let (partition, detail) = (split.rank as i32, Detail::of(split)?);
        let position = detail.position(cursor)?;
        let may_skip = skips_gaps || detail.has_not_begun(position);
        let oldest = if may_skip { session.held(&[partition])?.pop().map_or(0, |held| held.start) } else { 0 };
        let (mut queue, arrived) = (session.queue(partition)?, Arc::new(Notify::new()));
        let waker = arrived.clone();
        queue.set_nonempty_callback(move || waker.notify_one());
        let (session, name, fetching) = (session.clone(), split.name.clone(), Fetching::NotYet { oldest });
        Ok(Self { queue, session, arrived, format, name, partition, detail, skips_gaps, position, fetching })
    }

    fn start_fetching(&mut self) -> Result<(), KafkaError> {
        let Fetching::NotYet { oldest } = self.fetching else { return Ok(()) };
        let (first, kept) = (self.position.next, oldest.min(self.detail.end.unwrap_or(i64::MAX)));
        if first < kept && !self.detail.has_not_begun(self.position) {
            let (last, partition) = (kept - 1, self.partition);
            tracing::warn!("skipping offsets {first} to {last} of partition {partition}, which Kafka has removed");
        }
        (self.position.next, self.fetching) = (first.max(kept), Fetching::Behind);
        self.session.fetch(self.partition, first.max(oldest))
    }

    /// Adds the next record that has been fetched already to `batch`, if it is before `end`. It says whether it was,
    /// unless there is none.
    fn take_next(&mut self, end: i64, batch: &mut Batch<T>) -> Result<Option<bool>, KafkaError> {
        self.start_fetching()?;
        loop {
            let record = match self.queue.poll(Duration::ZERO) {
                None => return Ok(None),
                Some(Err(KafkaError::PartitionEOF(_))) => {
                    self.fetching = Fetching::AtEnd;
                    continue;
                }
                Some(record) => record?,
            };
            let offset = record.offset();
            self.fetching = Fetching::Behind;
            if offset < end {
                let (time, payload) = (record.timestamp().to_millis(), record.payload().unwrap_or_default());
                batch.push(offset as u64, time.map(Timestamp::from_millis), payload, |it| with_attributes(it, &record));
                self.position = Position { next: offset + 1, records: self.position.records + 1 };
            }
            return Ok(Some(offset < end));
        }
    }

    /// Says whether something came in time.
    async fn wait(&mut self) -> Result<bool, ConnectorError> {
        let has_come = tokio::time::timeout(QUIET_TIME, self.arrived.notified()).await.is_ok();
        self.session.check().map(|()| has_come)
    }

    /// Takes what has been fetched, up to a chunk.
    fn take(&mut self) -> Result<Batch<T>, KafkaError> {
        let (mut batch, end) = (Batch::new(&self.format), self.detail.end.unwrap_or(i64::MAX));
        while batch.bytes() < CHUNK_BYTES && self.position.next < end {
            match self.take_next(end, &mut batch)? {
                Some(true) => {}
                Some(false) => self.position.next = end,
                None => break,
            }
        }
        Ok(batch)
    }

    async fn read_on(&mut self) -> Result<Read<T>, ConnectorError> {
        if let Err(error) = self.start_fetching() {
            return Err(self.explain(error).await);
        }
        let before = self.position;
        if self.detail.end.is_some_and(|end| before.next >= end) {
            if self.detail.is_last {
                self.session.monitor.settle().await;
            }
            return Ok(Read::End);
        }
        loop {
            let batch = match self.take() {
                Ok(batch) => batch,
                Err(error) => return Err(self.explain(error).await),
            };
            // An endless source looks for markers only in a lull, since a busy one reaches the end with every fetch.
            let is_ending = self.detail.end.is_some() && self.fetching == Fetching::AtEnd;
            if self.position == before && (is_ending || !self.wait().await?) && self.use_lull().await? {
                return Ok(Read::CaughtUp);
            }
            if self.position != before {
                let logged = self.session.monitor.read(self.partition, self.position.next);
                return Ok(self.chunk(batch, logged));
            }
        }
    }

    /// Moves the position over offsets that hold no record, and says whether it has caught up instead.
    async fn use_lull(&mut self) -> Result<bool, ConnectorError> {
        let (before, end) = (self.position.next, self.detail.end);
        match (self.fetching, end) {
            (Fetching::NotYet { .. } | Fetching::Behind, _) => {}
            // Left before a marker, the cursor would show lag, and then a gap once retention removes the marker.
            (Fetching::AtEnd, _) => {
                let passed = self.session.passed(self.partition).unwrap_or(0).min(end.unwrap_or(i64::MAX));
                (self.fetching, self.position.next) = (Fetching::Quiet, before.max(passed));
            }
            // Compaction has removed the rest, unless a broker that is still catching up has said too soon that it ends.
            (Fetching::Quiet, Some(end)) => {
                if self.held().await?.iter().any(|held| held.end >= end) && !self.wait().await? {
                    self.position.next = end;
                }
            }
            (Fetching::Quiet, None) => {}
        }
        let is_quiet = end.is_none() && self.fetching == Fetching::Quiet && self.position.next == before;
        Ok(is_quiet && self.session.is_in_touch())
    }

    async fn held(&mut self) -> Result<Vec<Range<i64>>, ConnectorError> {
        let (session, partition) = (self.session.clone(), self.partition);
        blocking::run_detached(move || session.held(&[partition])).await
    }

    async fn read_again(&mut self, end: Position) -> Result<Read<T>, ConnectorError> {
        let (first, mut batch) = (self.position.next, Batch::new(&self.format));
        while self.position.records < end.records {
            match self.take_next(end.next, &mut batch) {
                Ok(Some(true)) => {}
                Ok(None) if self.fetching == Fetching::Behind => drop(self.wait().await?),
                Ok(_) => {
                    return Err(ConnectorError::failed(format!(
                        "Kafka has removed records between offsets {first} and {} of {}, which the job must read \
                         again after a crash; start the job with new state",
                        end.next, self.name
                    )));
                }
                Err(error) => return Err(self.explain(error).await),
            }
        }
        self.position = end;
        // Its cursor is in the log already.
        self.session.monitor.read(self.partition, end.next)();
        Ok(self.chunk(batch, || {}))
    }

    fn chunk(&self, batch: Batch<T>, logged: impl FnOnce() + Send + Sync + 'static) -> Read<T> {
        let mut chunk = batch.into_chunk(self.position.to_cursor()).on_commit(logged);
        chunk.progress = self.detail.end.map_or(0, |_| (self.position.next - self.detail.start) as u64);
        Read::Chunk(chunk)
    }

    async fn explain(&mut self, error: KafkaError) -> ConnectorError {
        let mut explained = self.session.consumer.context().explain(&error);
        if matches!(code(&error), RDKafkaErrorCode::AutoOffsetReset | RDKafkaErrorCode::OffsetOutOfRange) {
            let held = self.held().await.unwrap_or_default();
            let may_skip = self.skips_gaps || self.detail.has_not_begun(self.position);
            let gap = held.iter().find_map(|held| self.position.check(&self.name, held, may_skip).err());
            explained = gap.unwrap_or(explained);
        }
        self.session.fail(explained.clone());
        explained
    }
}

#[async_trait]
impl<T: Send + 'static> SplitReader<T> for PartitionReader<T> {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Read<T>, ConnectorError> {
        match repeat {
            Some(cursor) => self.read_again(Position::from_cursor(cursor)?).await,
            None => self.read_on().await,
        }
    }
}

impl<T> Drop for PartitionReader<T> {
    fn drop(&mut self) {
        self.session.release(self.partition);
    }
}

fn with_attributes(mut message: Message, record: &BorrowedMessage<'_>) -> Message {
    message = message.with("_key", record.key().map(text_of));
    message = message.with("_partition", i64::from(record.partition())).with("_offset", record.offset());
    let Some(headers) = record.headers() else { return message };
    // rdkafka panics at a header whose name isn't UTF-8. No job can name such a one.
    let header = |index| catch_unwind(AssertUnwindSafe(|| headers.try_get(index))).ok().flatten();
    (0..headers.count())
        .filter_map(header)
        .fold(message, |message, it| message.with_header(it.key, it.value.map(text_of)))
}
