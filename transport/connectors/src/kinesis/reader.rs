//! Cuts one shard into chunks, within Kinesis's limits on reading.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use keyweir_state::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::aggregated;
use super::aggregated::UserRecord;
use super::client::{Client, IteratorStart, KinesisRecord};
use super::cursor::{self, Cursor, Detail};
use super::errors::{ServiceError, replaced};
use crate::message::{Message, MessageFormat, clock};
use crate::{ConnectorError, Read, SplitReader, stored};

/// A shard serves five calls a second, to all its readers together. One that is caught up leaves them more than half.
const BUSY_INTERVAL: Duration = Duration::from_millis(220);
const QUIET_INTERVAL: Duration = Duration::from_millis(500);
/// Kinesis goes on refusing calls for about this long after it has throttled one.
const THROTTLED_INTERVAL: Duration = Duration::from_secs(1);
/// After this many throttled calls in a row, the job's status should say so.
const MOST_THROTTLED_CALLS: u32 = 15;
/// What a shard serves in a second.
const SHARD_BYTES: usize = 2 << 20;
/// A call asks for about this much, going by the size of the last records. A reply could otherwise have 10 MiB.
const PAGE_BYTES: usize = 1 << 20;
/// Two seconds of a full shard, which gets a job that starts at the oldest record clear of what is expiring.
const FIRST_LIMIT: u16 = 2000;
const MOST_LIMIT: u16 = 10_000;
/// A quiet shard logs how far it has looked this often. Otherwise a restart couldn't tell a day with no records from a
/// day whose records have expired.
const CHECKPOINT_INTERVAL: Duration = Duration::from_mins(30);
/// No stream keeps its records for less. One that says more may have been raised after they had expired.
const LEAST_RETENTION: Duration = Duration::from_hours(24);

/// Where the last call left a reader.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// There may be more, even if the reply was empty.
    Behind,
    /// It has every record that arrived before this time.
    CaughtUp(Timestamp),
    Ended,
}

pub(super) struct ShardReader<T> {
    client: Arc<Client>,
    detail: Detail,
    format: MessageFormat<T>,
    skips_gaps: bool,
    /// How long records are sure to have been kept.
    retention: Duration,
    /// The end of the last chunk.
    cursor: Cursor,
    /// The records after that. A call is made only when there are none.
    fetched: VecDeque<KinesisRecord>,
    iterator: Option<String>,
    /// Whether the iterator starts at the cursor's own record, to see that retention has removed nothing after it.
    expects_last_record: bool,
    /// Whether the cursor has moved since the last call.
    has_moved: bool,
    standing: Standing,
    limit: u16,
    call_at: Instant,
    throttled_calls: u32,
}

impl<T: Send + 'static> ShardReader<T> {
    pub fn new(
        client: Arc<Client>,
        detail: Detail,
        cursor: Cursor,
        format: MessageFormat<T>,
        skips_gaps: bool,
    ) -> Self {
        Self {
            client,
            detail,
            format,
            skips_gaps,
            retention: LEAST_RETENTION,
            cursor,
            fetched: VecDeque::new(),
            iterator: None,
            expects_last_record: false,
            has_moved: false,
            standing: Standing::Behind,
            limit: FIRST_LIMIT,
            call_at: Instant::now(),
            throttled_calls: 0,
        }
    }

    /// Makes one call for records, when its turn has come. The reader has none in hand.
    async fn fetch(&mut self) -> Result<(), ConnectorError> {
        sleep_until(self.call_at).await;
        let (called_at, time) = (Instant::now(), clock());
        (self.standing, self.call_at) = (Standing::Behind, called_at + BUSY_INTERVAL);
        // A live iterator, too, passes over what has expired.
        let is_replaced = self.client.last_summary().is_some_and(|summary| summary.created != self.detail.created);
        if std::mem::take(&mut self.has_moved) && self.is_past_retention(time) || is_replaced {
            self.iterator = None;
        }
        if self.iterator.is_none() {
            self.seek(time).await?;
        }
        let Some(iterator) = &self.iterator else { return Ok(()) };
        let page = match self.client.page(iterator, self.limit).await {
            Ok(page) => page,
            Err(refusal) => return self.bear(refusal),
        };
        let bytes: usize = page.records.iter().map(|record| record.key.len() + record.data.len()).sum();
        if let Some(limit) = (PAGE_BYTES * page.records.len()).checked_div(bytes) {
            self.limit = limit.clamp(1, MOST_LIMIT.into()) as u16;
        }
        self.standing = match &page.next_iterator {
            None => Standing::Ended,
            Some(_) if page.records.is_empty() && page.behind.is_zero() => Standing::CaughtUp(time),
            Some(_) => Standing::Behind,
        };
        let interval = if self.standing == Standing::Behind { BUSY_INTERVAL } else { QUIET_INTERVAL };
        self.call_at = called_at + interval.max(Duration::from_secs_f64(bytes as f64 / SHARD_BYTES as f64));
        (self.iterator, self.fetched, self.throttled_calls) = (page.next_iterator, page.records.into(), 0);
        if self.expects_last_record && (self.standing != Standing::Behind || !self.fetched.is_empty()) {
            self.expects_last_record = false;
            if self.fetched.pop_front_if(|record| Some(&record.sequence) == self.cursor.sequence.as_ref()).is_none() {
                self.meet_gap()?;
            }
        }
        Ok(())
    }

    /// Tries to get an iterator that starts at the cursor.
    async fn seek(&mut self, now: Timestamp) -> Result<(), ConnectorError> {
        let summary = self.client.summary().await?;
        if summary.created != self.detail.created {
            return self.meet_replacement(summary.created);
        }
        // Given a record that has expired, Kinesis skips to the oldest one that it has, and says nothing.
        self.retention = summary.retention.min(LEAST_RETENTION);
        let is_past_retention = self.is_past_retention(now);
        self.expects_last_record = is_past_retention && self.cursor.sequence.is_some();
        if is_past_retention && !self.expects_last_record {
            self.meet_gap()?;
        }
        let position = match (&self.cursor.sequence, self.detail.since) {
            (Some(sequence), _) if self.expects_last_record => IteratorStart::At(sequence),
            (Some(sequence), _) => IteratorStart::After(sequence),
            (None, Some(since)) if since > now => {
                self.standing = Standing::CaughtUp(now);
                return Ok(());
            }
            (None, Some(since)) => IteratorStart::Time(since),
            (None, None) => IteratorStart::Oldest,
        };
        let is_by_time = matches!(position, IteratorStart::Time(_));
        match self.client.iterator(&self.detail.shard, position).await {
            Ok(Some(iterator)) => self.iterator = Some(iterator),
            Ok(None) => self.standing = Standing::Ended,
            // Kinesis refuses a time that is ahead of its own clock, which passes.
            Err(ServiceError { code, error }) if is_by_time && code == "InvalidArgumentException" => {
                return Err(ConnectorError::transient(error));
            }
            // A closed shard goes when its last record does.
            Err(refusal) if is_past_retention && refusal.code == "ResourceNotFoundException" => {
                self.meet_gap()?;
                self.standing = Standing::Ended;
            }
            Err(refusal) => self.bear(refusal)?,
        }
        Ok(())
    }

    /// Puts up with the refusals that are part of reading a shard.
    fn bear(&mut self, refusal: ServiceError) -> Result<(), ConnectorError> {
        if refusal.code == "ExpiredIteratorException" {
            self.iterator = None;
        } else if refusal.is_throttling() && self.throttled_calls < MOST_THROTTLED_CALLS {
            (self.throttled_calls, self.call_at) = (self.throttled_calls + 1, Instant::now() + THROTTLED_INTERVAL);
        } else {
            return Err(refusal.into());
        }
        Ok(())
    }

    /// When the next record may have arrived. A shard that was never read owes what it has had since it was found.
    fn owed_since(&self) -> Option<Timestamp> {
        self.cursor.reached.or(self.detail.found).map(|time| time.max(self.detail.since.unwrap_or(time)))
    }

    fn is_past_retention(&self, now: Timestamp) -> bool {
        let kept = if self.cursor.reached.is_some() { self.retention } else { LEAST_RETENTION };
        self.owed_since().is_some_and(|time| now.saturating_duration_since(time) > kept)
    }

    /// The shard went with its stream. The source lists the new stream's shards as other splits.
    fn meet_replacement(&mut self, created: Timestamp) -> Result<(), ConnectorError> {
        if !self.skips_gaps {
            return Err(replaced(&self.client.place, self.detail.created, created));
        }
        tracing::warn!("the Kinesis shard {} was deleted with its stream, and any unread records", self.detail.shard);
        self.standing = Standing::Ended;
        Ok(())
    }

    fn meet_gap(&self) -> Result<(), ConnectorError> {
        let (shard, reached) = (&self.detail.shard, self.owed_since().unwrap_or(Timestamp::MIN));
        let gap = format!("was read up to {reached}, and retention may have removed the records that came next");
        if self.skips_gaps {
            // The stream's name may be a secret, and only errors are cleared of those.
            tracing::warn!("the Kinesis shard {shard} {gap}");
            return Ok(());
        }
        let place = &self.client.place;
        Err(ConnectorError::failed(format_args!("{shard} of {place} {gap}; to go on without them, set `skip_gaps`")))
    }

    /// Moves the cursor past `record`, and adds what it holds to `messages`.
    fn take(&mut self, record: KinesisRecord, messages: &mut Vec<Message>) {
        let unpacked = aggregated::unpack(&record.data);
        let whole = || vec![UserRecord { key: record.key.into(), data: record.data }];
        for UserRecord { key, data } in unpacked.unwrap_or_else(whole) {
            self.cursor.count += 1;
            let mut message = Message::new(self.cursor.count, data).at(record.arrival);
            if self.format.reads_attributes() {
                message = message.with("_key", &*key).with("_shard", self.detail.shard.as_str());
                message = message.with("_sequence", record.sequence.as_str());
            }
            messages.push(message);
        }
        (self.cursor.sequence, self.cursor.reached) = (Some(record.sequence), self.cursor.reached.max(record.arrival));
        self.has_moved = true;
    }

    /// Its records are logged, since they may have expired by the time that a resumed job needs them again.
    fn chunk(&self, messages: Vec<Message>) -> Read<T> {
        Read::Chunk(self.format.logged_chunk(messages, stored::encode(&self.cursor)))
    }

    /// Reads up to `end` again, for a cut of format 1, which logged no records. Kinesis cuts its replies anew, so this
    /// may take several, and leave some of the last.
    async fn repeat(&mut self, end: Cursor) -> Result<Read<T>, ConnectorError> {
        let mut messages = Vec::new();
        // Sequence numbers are whole numbers of any length.
        let is_within = |record: &mut KinesisRecord| {
            end.sequence.as_ref().is_some_and(|last| (record.sequence.len(), &record.sequence) <= (last.len(), last))
        };
        while self.cursor.sequence != end.sequence {
            match self.fetched.pop_front_if(is_within) {
                Some(record) => self.take(record, &mut messages),
                None if self.fetched.is_empty() && self.standing == Standing::Behind => self.fetch().await?,
                None => break,
            }
        }
        if (&self.cursor.sequence, self.cursor.count) != (&end.sequence, end.count) {
            self.meet_gap()?;
        }
        self.cursor = end;
        Ok(self.chunk(messages))
    }
}

#[async_trait]
impl<T: Send + 'static> SplitReader<T> for ShardReader<T> {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Read<T>, ConnectorError> {
        if let Some(end) = repeat {
            return self.repeat(cursor::decode(end)?).await;
        }
        while self.fetched.is_empty() {
            if self.standing == Standing::Ended {
                return Ok(Read::End);
            }
            self.fetch().await?;
            let Standing::CaughtUp(time) = self.standing else { continue };
            if self.cursor.reached.is_some_and(|reached| time < reached.saturating_add(CHECKPOINT_INTERVAL)) {
                return Ok(Read::CaughtUp);
            }
            self.cursor.reached = Some(time);
            break;
        }
        let mut messages = Vec::new();
        while let Some(record) = self.fetched.pop_front() {
            self.take(record, &mut messages);
        }
        Ok(self.chunk(messages))
    }
}
