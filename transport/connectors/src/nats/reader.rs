//! Cuts a stream into chunks, and notices when messages were removed before they were read.

use std::ops::Range;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;

use super::consumer::{Consumer, Pulled};
use super::cursor::{Baseline, Cursor};
use super::gap::Gap;
use super::stream::{Info, NatsStream};
use super::{SourceBuilder, subject};
use crate::message::{Message, MessageFormat, Messages};
use crate::{Chunk, ConnectorError, Read, SplitReader};

const MOST_MESSAGES: usize = 8192;
/// While only other subjects have messages, the cursor is logged this often, so that their removal is not taken for a
/// gap after a restart.
const QUIET_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Reader<T> {
    stream: NatsStream,
    settings: SourceBuilder,
    format: MessageFormat<T>,
    consumer: Option<Consumer>,
    cursor: Cursor,
    last_cut: LastCut,
    is_caught_up: bool,
    /// Whether the last chunk reached the stream's end with only other subjects' messages. Its own are then silent.
    has_found_nothing: bool,
}

#[derive(Clone, Copy)]
struct LastCut {
    /// That of its cursor.
    next: u64,
    at: Instant,
}

impl LastCut {
    fn now(next: u64) -> Self {
        Self { next, at: Instant::now() }
    }
}

/// Whether the server may pick the subjects. It doesn't say what it passes over, so where that may be a message that
/// was removed, the reader takes every subject and picks for itself.
fn may_filter(info: &Info) -> bool {
    !info.config.removes_from_the_middle() && (info.state.holes() == 0 || info.config.skips_sequences())
}

impl<T: Send + 'static> Reader<T> {
    pub fn new(stream: NatsStream, settings: SourceBuilder, format: MessageFormat<T>, cursor: Cursor) -> Self {
        let last_cut = LastCut::now(cursor.next);
        Self {
            stream,
            settings,
            format,
            consumer: None,
            cursor,
            last_cut,
            is_caught_up: false,
            has_found_nothing: false,
        }
    }

    /// Makes sure that there is a consumer at the cursor, and says whether the stream is still the one that was read.
    async fn attach(&mut self) -> Result<bool, ConnectorError> {
        if self.consumer.as_ref().is_some_and(|consumer| !consumer.is_stale()) {
            return Ok(true);
        }
        let (stream, info) = (&self.stream, self.stream.info().await?);
        if !self.cursor.is_in(stream, &info).await? {
            return Ok(false);
        }
        self.cursor.baseline.get_or_insert(Baseline::of(&info.state));
        let filter = self.settings.filter.as_deref().filter(|_| may_filter(&info));
        let consumer = Consumer::from_sequence(stream, &info.config, filter, self.cursor.next).await;
        self.consumer = Some(consumer.map_err(|fault| stream.explain(fault))?);
        // It may have been made again between the two calls.
        match stream.info().await?.created == info.created {
            true => Ok(true),
            false => Err(ConnectorError::transient(format!("the stream `{}` was made again", stream.name))),
        }
    }

    async fn pull(&mut self, most: usize, waits: bool) -> Result<Vec<Pulled>, ConnectorError> {
        let consumer = self.consumer.as_mut().expect("it has been attached");
        consumer.pull(&self.stream, most, waits).await.map_err(|fault| self.stream.explain(fault))
    }

    fn is_filtered(&self) -> bool {
        self.consumer.as_ref().is_some_and(|consumer| consumer.is_filtered)
    }

    fn meet(&self, gap: &Gap) -> Result<(), ConnectorError> {
        gap.meet(&self.stream.name, self.settings.skips_gaps)
    }

    async fn read_on(&mut self) -> Result<Read<T>, ConnectorError> {
        if std::mem::take(&mut self.has_found_nothing) {
            return Ok(Read::CaughtUp);
        }
        let end = self.cursor.end.unwrap_or(u64::MAX);
        while self.cursor.next <= end {
            if !self.attach().await? {
                // It goes on as a new split, so that a split's positions only rise.
                return self.meet(&Gap::Replaced(self.cursor.next.saturating_sub(1))).map(|()| Read::End);
            }
            // A pull that waits is answered only when it is full, so it asks for one message.
            let waits = self.is_caught_up;
            let mut pulled = self.pull(if waits { 1 } else { MOST_MESSAGES }, waits).await?;
            self.is_caught_up = pulled.is_empty();
            if let Some(last) = pulled.last() {
                let (next, is_at_end) = (last.stored.seq + 1, last.is_newest);
                if !self.pass(pulled.iter().map(|it| it.stored.seq).collect(), next).await? {
                    continue;
                }
                pulled.retain(|it| it.stored.seq <= end);
                self.cursor.last = pulled.last().map(|it| it.stored).or(self.cursor.last);
                pulled.retain(|it| self.is_wanted(it));
                self.has_found_nothing = is_at_end && pulled.is_empty() && self.cursor.end.is_none();
                return Ok(Read::Chunk(self.cut(pulled)));
            }
            if !waits || !self.pass_over_the_rest().await? || self.cursor.next > end {
                continue;
            }
            let LastCut { next: logged, at: cut_at } = self.last_cut;
            let is_due = logged == Cursor::OLDEST || !self.is_filtered() || cut_at.elapsed() >= QUIET_INTERVAL;
            return Ok(match is_due && self.cursor.next > logged {
                true => Read::Chunk(self.cut(Vec::new())),
                false => Read::CaughtUp,
            });
        }
        Ok(Read::End)
    }

    fn is_wanted(&self, pulled: &Pulled) -> bool {
        self.settings.filter.as_ref().is_none_or(|filter| subject::matches(filter, &pulled.message.subject))
    }

    /// Moves to the stream's end if nothing before that is to be read, and says whether it did. The leader is asked,
    /// since the consumer may be on a replica that is behind.
    async fn pass_over_the_rest(&mut self) -> Result<bool, ConnectorError> {
        let (last_seq, next) = (self.stream.info().await?.state.last_seq, self.cursor.next);
        let filter = self.settings.filter.as_deref().filter(|_| self.is_filtered());
        if last_seq >= next.max(1) && self.stream.first_from(next.max(1), filter).await?.is_some() {
            return Ok(false);
        }
        self.pass(Vec::new(), next.max(last_seq + 1)).await
    }

    /// Moves the cursor to `next`, given that the consumer has `found` only these sequences on the way. It says whether
    /// it did. If not, they are to be read again with every subject.
    async fn pass(&mut self, found: Vec<u64>, next: u64) -> Result<bool, ConnectorError> {
        let mut baseline = self.cursor.baseline.expect("it has been attached");
        let (is_first, beyond) = (self.cursor.next == Cursor::OLDEST, self.beyond_the_end());
        let first = if is_first { baseline.first_seq.max(1) } else { self.cursor.next };
        let starts = std::iter::once(first).chain(found.iter().map(|sequence| sequence + 1));
        let stretches = starts.zip(found.iter().copied().chain([next])).map(|(start, end)| start..end.min(beyond));
        let mut missing: Vec<Range<u64>> = stretches.filter(|missing| !missing.is_empty()).collect();
        if !missing.is_empty() {
            let info = self.stream.info().await?;
            if self.is_filtered() && !may_filter(&info) {
                self.consumer = None;
                return Ok(false);
            }
            if self.is_filtered() {
                // What is missing further on belongs to other subjects.
                missing.iter_mut().for_each(|missing| missing.end = missing.end.min(info.state.first_seq));
            }
            // A full stream loses its oldest messages in the moment between a job's start and its first pull.
            let aged = first..info.state.first_seq.min(missing[0].end).min(baseline.last_seq + 1);
            if is_first && missing[0].start == first && !aged.is_empty() {
                missing[0].start = aged.end;
                Gap::Removed(vec![aged]).meet(&self.stream.name, true)?;
            }
            Gap::among(missing, &info, &mut baseline).iter().try_for_each(|gap| self.meet(gap))?;
        }
        (self.cursor.next, self.cursor.baseline) = (next, Some(baseline));
        Ok(true)
    }

    fn beyond_the_end(&self) -> u64 {
        self.cursor.end.map_or(u64::MAX, |end| end + 1)
    }

    /// Reads a chunk of format 1, whose messages were not logged.
    async fn read_again(&mut self, cursor: &[u8]) -> Result<Chunk<T>, ConnectorError> {
        let (wanted, first, mut messages) = (Cursor::decode(cursor)?, self.cursor.next.max(1), Vec::new());
        let beyond = wanted.next.min(self.beyond_the_end());
        while messages.len() < wanted.count && self.cursor.next < beyond && self.attach().await? {
            let pulled = self.pull(MOST_MESSAGES, false).await?;
            if let Some(last) = pulled.last() {
                self.cursor.next = last.stored.seq + 1;
                messages.extend(pulled.into_iter().filter(|it| it.stored.seq < beyond && self.is_wanted(it)));
                continue;
            }
            match self.stream.first_from(self.cursor.next.max(1), self.settings.filter.as_deref()).await? {
                Some(stored) if stored.seq < beyond => {
                    return Err(ConnectorError::transient(format!("a replica of `{}` is behind", self.stream.name)));
                }
                _ => break,
            }
        }
        // A stream that was made again has later messages at the same sequences.
        messages.retain(|it| wanted.last.is_some_and(|last| it.stored.seq != last.seq || it.stored == last));
        if messages.len() != wanted.count {
            messages.retain(|it| wanted.last.is_some_and(|last| it.stored.time <= last.time));
            self.meet(&Gap::UnderWay(first..beyond))?;
        }
        (self.cursor, self.last_cut, self.consumer) = (wanted, LastCut::now(wanted.next), None);
        Ok(Chunk { progress: self.progress(), ..self.batch(messages).into_chunk(cursor.to_vec()) })
    }

    /// Any message of a stream can be deleted, so each chunk's are logged.
    fn cut(&mut self, pulled: Vec<Pulled>) -> Chunk<T> {
        (self.cursor.count, self.last_cut) = (pulled.len(), LastCut::now(self.cursor.next));
        Chunk { progress: self.progress(), ..self.batch(pulled).into_logged_chunk(self.cursor.encode()) }
    }

    fn progress(&self) -> u64 {
        self.cursor.end.map_or(0, |end| end.min(self.cursor.next - 1))
    }

    fn batch(&self, pulled: Vec<Pulled>) -> Messages<T> {
        let mut batch = Messages::new(&self.format);
        for pulled in &pulled {
            let (stored, payload) = (pulled.stored, &pulled.message.payload);
            batch.push(stored.seq, Some(stored.time), payload, |message| with_attributes(message, pulled));
        }
        batch
    }
}

fn with_attributes(message: Message, Pulled { stored, message: pulled, .. }: &Pulled) -> Message {
    let message = message.with("_subject", pulled.subject.as_str()).with("_sequence", stored.seq as i64);
    let headers = pulled.headers.iter().flat_map(|headers| headers.iter());
    let mut headers: Vec<(&str, &str)> =
        headers.filter_map(|(name, values)| Some((name.as_ref(), values.last()?.as_str()))).collect();
    // They come in a hash map's order, and a chunk must be the same each time.
    headers.sort_unstable();
    headers.into_iter().fold(message, |message, (name, value)| message.with_header(name, value))
}

#[async_trait]
impl<T: Send + 'static> SplitReader<T> for Reader<T> {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Read<T>, ConnectorError> {
        match repeat {
            Some(cursor) => self.read_again(cursor).await.map(Read::Chunk),
            None => self.read_on().await,
        }
    }
}
