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
use rdkafka::error::KafkaError;
use rdkafka::message::{BorrowedMessage, Headers};
use tokio::sync::Notify;

use super::damage;
use super::gap::Gap;
use super::position::Bookmark;
use super::reports::Reports;
use super::session::{KafkaSession, Sessions};
use crate::message::{Message, MessageFormat, Messages, text_of};
use crate::{Chunk, ConnectorError, Read, Split, SplitReader, blocking};

const CHUNK_BYTES: usize = 2 << 20;
/// Logging a chunk of this size adds little to the commit that its cut needs anyway. So a job that keeps up with its
/// topic needs nothing again, however long it is then stopped.
const SMALL_CHUNK_BYTES: usize = 64 << 10;
/// How long a reader waits for a record before it says that it has caught up.
const QUIET_TIME: Duration = Duration::from_millis(200);

/// What a reader is made from, besides its place.
pub(super) struct Task<T> {
    pub sessions: Arc<Sessions>,
    pub split: Split,
    pub format: MessageFormat<T>,
    pub skips_gaps: bool,
}

pub(super) struct PartitionReader<T> {
    /// Dropped before the session, whose thread must be the last to hold the consumer.
    queue: PartitionQueue<Reports>,
    session: Arc<KafkaSession>,
    arrived: Arc<Notify>,
    task: Arc<Task<T>>,
    /// Where it is, and where its last chunk ended.
    bookmark: Bookmark,
    cut: Bookmark,
    /// What the broker held when it was opened. It is `None` if the topic is another one.
    held: Option<Range<i64>>,
    /// What was gone by then. It counts once the chunks that are repeated have been.
    gaps: Vec<Gap>,
    fetching: Fetching,
    /// An error that waits for the records before it to leave.
    error: Option<KafkaError>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fetching {
    /// It starts when a record is first wanted.
    NotYet,
    /// The broker has more, for all that is known.
    Behind,
    /// The broker has nothing more for now. Transaction markers may lie after the last record.
    AtEnd,
    /// The same, and the position is past any markers.
    Quiet,
}

impl<T: Send + 'static> PartitionReader<T> {
    pub async fn open(task: Arc<Task<T>>, cut: Bookmark) -> Result<Self, ConnectorError> {
        let (sessions, partition) = (task.sessions.clone(), cut.detail.partition);
        let open = move |session: &Arc<KafkaSession>| {
            let (survey, mut bookmark) = (session.survey(|it| it == partition)?, cut.clone());
            let gaps = Gap::all(&bookmark, &survey);
            let held = survey.held.get(&partition).filter(|_| !matches!(gaps[..], [Gap::Replaced(_)])).cloned();
            if held.is_some() {
                bookmark.detail.identity.topic = bookmark.detail.identity.topic.or(survey.identity.topic);
            }
            session.learn_policy();
            let (mut queue, arrived) = (session.queue(partition)?, Arc::new(Notify::new()));
            let waker = arrived.clone();
            queue.set_nonempty_callback(move || waker.notify_one());
            let (session, fetching) = (session.clone(), Fetching::NotYet);
            Ok(Self { queue, session, arrived, task, bookmark, cut, held, gaps, fetching, error: None })
        };
        sessions.with(Some(partition), open).await
    }

    /// Shows its place to those who watch the group's lag, once that is known to be in the log.
    pub fn show(&self) {
        if self.held.is_some() {
            self.session.monitor.read(self.partition(), self.cut.position.next)();
        }
    }

    /// Goes on from the bookmark, with nothing that has been fetched so far.
    async fn reopen(&mut self) -> Result<(), ConnectorError> {
        let cut = self.cut.clone();
        *self = Self::open(self.task.clone(), self.bookmark.clone()).await?;
        self.cut = cut;
        Ok(())
    }

    fn partition(&self) -> i32 {
        self.bookmark.detail.partition
    }

    fn skip(&self, gap: &Gap) -> Result<(), ConnectorError> {
        if !self.task.skips_gaps {
            return Err(gap.stop(&self.task.split.name));
        }
        gap.warn(self.partition());
        Ok(())
    }

    /// Moves past what was gone when it was opened, and says whether anything is left. A partition that has given its
    /// offsets to other records goes on as a new split, so that a split's positions only rise.
    fn skip_what_is_gone(&mut self) -> Result<bool, ConnectorError> {
        for mut gap in std::mem::take(&mut self.gaps) {
            let Bookmark { detail, position } = &mut self.bookmark;
            match &mut gap {
                Gap::Expired(offsets) if offsets.end <= position.next => continue,
                Gap::Expired(offsets) => offsets.start = std::mem::replace(&mut position.next, offsets.end),
                Gap::Truncated(offsets) => detail.end = Some(offsets.start),
                _ => detail.end = Some(position.next),
            }
            self.skip(&gap)?;
        }
        Ok(self.bookmark.position.next < self.bookmark.end())
    }

    /// Adds the next record that has been fetched already to `batch`, if it is before `end`. It says whether it was,
    /// unless there is none.
    fn take_next(&mut self, end: i64, batch: &mut Messages<T>) -> Result<Option<bool>, KafkaError> {
        if self.fetching == Fetching::NotYet {
            let oldest = self.held.as_ref().map_or(0, |held| held.start);
            self.session.fetch(self.partition(), self.bookmark.position.next.max(oldest))?;
            self.fetching = Fetching::Behind;
        }
        loop {
            let record = match self.queue.poll(Duration::ZERO) {
                None => return Ok(None),
                Some(Err(KafkaError::PartitionEOF(_))) => {
                    self.fetching = Fetching::AtEnd;
                    continue;
                }
                Some(record) => record?,
            };
            let (offset, position) = (record.offset(), &mut self.bookmark.position);
            self.fetching = Fetching::Behind;
            if offset < end {
                let (time, payload) = (record.timestamp().to_millis(), record.payload().unwrap_or_default());
                batch.push(offset as u64, time.map(Timestamp::from_millis), payload, |it| with_attributes(it, &record));
                (position.next, position.records) = (offset + 1, position.records + 1);
            }
            return Ok(Some(offset < end));
        }
    }

    /// Says whether something came in time.
    async fn wait(&mut self) -> Result<bool, ConnectorError> {
        let has_come = tokio::time::timeout(QUIET_TIME, self.arrived.notified()).await.is_ok();
        self.session.check().map(|()| has_come)
    }

    /// Takes what has been fetched, up to a chunk or an error.
    fn take(&mut self) -> Messages<T> {
        let (mut batch, end) = (Messages::new(&self.task.format), self.bookmark.end());
        while batch.bytes() < CHUNK_BYTES && self.bookmark.position.next < end && self.error.is_none() {
            match self.take_next(end, &mut batch) {
                Ok(Some(true)) => {}
                Ok(Some(false)) => self.bookmark.position.next = end,
                Ok(None) => break,
                Err(error) => self.error = Some(error),
            }
        }
        batch
    }

    async fn read_on(&mut self) -> Result<Read<T>, ConnectorError> {
        loop {
            if let Some(error) = self.error.take() {
                self.recover(error).await?;
            }
            if !self.skip_what_is_gone()? {
                if self.task.split.size.is_some() && self.bookmark.detail.is_last {
                    self.session.monitor.settle().await;
                }
                return Ok(Read::End);
            }
            let batch = self.take();
            // An endless source looks for markers only in a lull, since a busy one reaches the end with every fetch.
            let is_ending = self.bookmark.detail.end.is_some() && self.fetching == Fetching::AtEnd;
            let is_stuck = self.bookmark == self.cut && self.error.is_none();
            if is_stuck && (is_ending || !self.wait().await?) && self.use_lull().await? {
                return Ok(Read::CaughtUp);
            }
            if self.bookmark != self.cut {
                let cursor = self.bookmark.to_cursor();
                let is_logged = self.session.may_compact() || batch.bytes() <= SMALL_CHUNK_BYTES;
                let chunk = if is_logged { batch.into_logged_chunk(cursor) } else { batch.into_chunk(cursor) };
                let chunk = self.cut(chunk)?;
                let show = self.session.monitor.read(self.partition(), self.bookmark.position.next);
                return Ok(Read::Chunk(chunk.on_commit(show)));
            }
        }
    }

    /// Moves the position over offsets that hold no record, and says whether it has caught up instead.
    async fn use_lull(&mut self) -> Result<bool, ConnectorError> {
        let (before, end) = (self.bookmark.position.next, self.bookmark.detail.end);
        match (self.fetching, end) {
            (Fetching::NotYet | Fetching::Behind, _) => {}
            // Left before a marker, the cursor would show lag, and then a gap once retention removes the marker.
            (Fetching::AtEnd, _) => {
                let passed = self.session.passed(self.partition()).unwrap_or(0).min(self.bookmark.end());
                (self.fetching, self.bookmark.position.next) = (Fetching::Quiet, before.max(passed));
            }
            // Compaction has removed the rest, unless a broker that is still catching up has said too soon that it ends.
            (Fetching::Quiet, Some(end)) => {
                let (session, partition) = (self.session.clone(), self.partition());
                let held = blocking::run_detached(move || session.held(&[partition])).await?;
                if held.iter().any(|held| held.end >= end) && !self.wait().await? {
                    self.bookmark.position.next = end;
                }
            }
            (Fetching::Quiet, None) => {}
        }
        let is_quiet = end.is_none() && self.fetching == Fetching::Quiet && self.bookmark.position.next == before;
        Ok(is_quiet && self.session.is_in_touch())
    }

    /// Reads a chunk whose records were not logged. Their number shows whether they are all there.
    async fn read_again(&mut self, cursor: &[u8]) -> Result<Read<T>, ConnectorError> {
        let (first, end) = (self.bookmark.position.next, Bookmark::of(&self.task.split, Some(cursor))?);
        let mut batch = Messages::new(&self.task.format);
        let is_held = |reader: &Self| reader.held.as_ref().is_some_and(|held| held.end >= end.position.next);
        while is_held(self) && self.bookmark.position.records < end.position.records {
            match self.take_next(end.position.next, &mut batch) {
                Ok(Some(true)) => {}
                Ok(None) if self.fetching == Fetching::Behind => drop(self.wait().await?),
                Ok(_) => break,
                Err(error) => self.recover(error).await?,
            }
        }
        let is_whole = self.bookmark.position.records == end.position.records;
        self.bookmark.position = end.position;
        let chunk = self.cut(batch.into_chunk(cursor.to_vec()))?;
        if !is_whole {
            self.skip(&Gap::UnderWay(first..end.position.next))?;
        }
        if !is_whole || !is_held(self) {
            self.reopen().await?;
        }
        self.cut = end;
        self.show();
        Ok(Read::Chunk(chunk))
    }

    /// Ends a chunk at the bookmark, unless its records may be those of a topic that was made again meanwhile.
    fn cut(&mut self, mut chunk: Chunk<T>) -> Result<Chunk<T>, ConnectorError> {
        self.session.confirm()?;
        self.cut.clone_from(&self.bookmark);
        let Bookmark { detail, position } = &self.bookmark;
        chunk.progress = self.task.split.size.map_or(0, |_| (position.next - detail.start) as u64);
        Ok(chunk)
    }

    /// Goes on past damaged records, if it may. After any other error the next reader finds out what is gone.
    async fn recover(&mut self, error: KafkaError) -> Result<(), ConnectorError> {
        let (session, partition, next) = (self.session.clone(), self.partition(), self.bookmark.position.next);
        if !damage::is_damage(&error) {
            let explained = session.consumer.context().explain(&error);
            session.fail(explained.clone());
            return Err(explained);
        }
        let find = move || {
            let held = session.held(&[partition])?.pop().unwrap_or_default();
            damage::extent(&session.consumer.context().topic, partition, next.max(held.start)..held.end)
        };
        let damaged = blocking::run_detached(find).await?;
        if damaged.is_empty() {
            let name = &self.task.split.name;
            return Err(ConnectorError::transient(format!("records of {name} were damaged on their way from Kafka")));
        }
        let end = damaged.end.min(self.bookmark.end());
        if next < end {
            self.skip(&Gap::Damaged(next..end))?;
        }
        self.bookmark.position.next = end;
        self.reopen().await
    }
}

#[async_trait]
impl<T: Send + 'static> SplitReader<T> for PartitionReader<T> {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Read<T>, ConnectorError> {
        match repeat {
            Some(cursor) => self.read_again(cursor).await,
            None => self.read_on().await,
        }
    }
}

impl<T> Drop for PartitionReader<T> {
    fn drop(&mut self) {
        self.session.release(self.bookmark.detail.partition);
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
