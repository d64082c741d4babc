//! Cuts a stream into chunks, and notices when messages were removed before they were read.

use std::time::Duration;

use async_trait::async_trait;
use keyweir_state::codec;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::SourceBuilder;
use super::consumer::Consumer;
use super::stream::{State, Stored, Stream};
use crate::message::{Message, MessageFormat};
use crate::{Chunk, ConnectorError, Read, Split, SplitReader};

const VERSION: u8 = 1;
const MOST_MESSAGES: usize = 8192;
/// While only other subjects have messages, the cursor is logged this often, so that their removal is not taken for a
/// gap after a restart.
const QUIET_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// The first sequence that hasn't been read or passed over.
    next: u64,
    /// The last sequence to read, if the source ends.
    pub end: Option<u64>,
    /// The last message that was read.
    last: Option<Stored>,
    /// How many messages the chunk that ends here has.
    count: usize,
}

impl Cursor {
    /// Whichever message is the oldest when reading begins. A full stream removes that one with each that it takes.
    pub const OLDEST: u64 = 0;

    pub fn first(next: u64, end: Option<u64>) -> Self {
        Self { next, end, last: None, count: 0 }
    }

    /// A split's detail is its first cursor.
    pub fn of(split: &Split, cursor: Option<&[u8]>) -> Result<Self, ConnectorError> {
        Self::decode(cursor.unwrap_or(&split.detail))
    }

    pub fn encode(&self) -> Vec<u8> {
        codec::encode(&(VERSION, self))
    }

    fn decode(bytes: &[u8]) -> Result<Self, ConnectorError> {
        match codec::decode(bytes) {
            Ok((VERSION, cursor)) => Ok(cursor),
            _ => {
                Err(ConnectorError::failed("the state has a NATS cursor that this version can't read; use a newer one"))
            }
        }
    }

    /// A stream that was made again, or that lost its newest messages, gives the same sequences to others.
    pub async fn check_is_in(&self, stream: &Stream) -> Result<(), ConnectorError> {
        let is_replaced = match self.last {
            Some(last) => stream.at(last.seq).await?.is_some_and(|stored| stored != last),
            None => false,
        };
        if is_replaced || stream.info().await?.state.last_seq + 1 < self.next {
            return Err(ConnectorError::failed(format!(
                "the stream `{}` is not the one that was read up to sequence {}: it was made again, or its server lost \
                 messages; start the job afresh",
                stream.name,
                self.next.saturating_sub(1)
            )));
        }
        Ok(())
    }
}

pub(super) struct Reader<T> {
    stream: Stream,
    settings: SourceBuilder,
    format: MessageFormat<T>,
    consumer: Option<Consumer>,
    cursor: Cursor,
    /// The `next` of the last chunk, and when that was cut.
    cut: (u64, Instant),
    is_caught_up: bool,
}

impl<T: Send + 'static> Reader<T> {
    pub fn new(stream: Stream, settings: SourceBuilder, format: MessageFormat<T>, cursor: Cursor) -> Self {
        let cut = (cursor.next, Instant::now());
        Self { stream, settings, format, consumer: None, cursor, cut, is_caught_up: false }
    }

    async fn pull(&mut self, most: usize, waits: bool) -> Result<Vec<(Stored, async_nats::Message)>, ConnectorError> {
        let (stream, filter) = (&self.stream, self.settings.filter.as_deref());
        let consumer = match self.consumer.take().filter(|consumer| !consumer.is_stale()) {
            Some(consumer) => consumer,
            None => {
                self.cursor.check_is_in(stream).await?;
                Consumer::from_sequence(stream, filter, self.cursor.next)
                    .await
                    .map_err(|fault| stream.explain(fault))?
            }
        };
        self.consumer.insert(consumer).pull(stream, most, waits).await.map_err(|fault| stream.explain(fault))
    }

    async fn read_on(&mut self) -> Result<Read<T>, ConnectorError> {
        let end = self.cursor.end.unwrap_or(u64::MAX);
        while self.cursor.next <= end {
            // A pull that waits is answered only when it is full, so it asks for one message.
            let waits = self.is_caught_up;
            let mut pulled = self.pull(if waits { 1 } else { MOST_MESSAGES }, waits).await?;
            self.is_caught_up = pulled.is_empty();
            if let Some((last, _)) = pulled.last() {
                let next = last.seq + 1;
                let mut expected = (self.cursor.next..).zip(&pulled);
                if let Some((missing, _)) = expected.find(|(sequence, (stored, _))| stored.seq != *sequence) {
                    self.check_kept(missing, &self.stream.info().await?.state)?;
                }
                pulled.retain(|(stored, _)| stored.seq <= end);
                return Ok(Read::Chunk(self.chunk(pulled, next)));
            }
            if !waits || !self.pass_over_the_rest().await? || self.cursor.next > end {
                continue;
            }
            let (logged, cut_at) = self.cut;
            let is_due = logged == Cursor::OLDEST || cut_at.elapsed() >= QUIET_INTERVAL;
            return Ok(match is_due && self.cursor.next > logged {
                true => Read::Chunk(self.chunk(Vec::new(), self.cursor.next)),
                false => Read::CaughtUp,
            });
        }
        Ok(Read::End)
    }

    /// Moves to the stream's end if nothing before that is to be read, and says whether it did. The leader is asked,
    /// since the consumer may be on a replica that is behind.
    async fn pass_over_the_rest(&mut self) -> Result<bool, ConnectorError> {
        let (state, next) = (self.stream.info().await?.state, self.cursor.next);
        self.check_kept(next, &state)?;
        if state.last_seq >= next.max(1)
            && self.stream.first_from(next.max(1), self.settings.filter.as_deref()).await?.is_some()
        {
            return Ok(false);
        }
        self.cursor.next = next.max(state.last_seq + 1);
        Ok(true)
    }

    /// Sequences that are missing inside the stream belong to other subjects, or were deleted one by one. Those before
    /// its first were lost to its limits or to a purge.
    fn check_kept(&self, missing: u64, state: &State) -> Result<(), ConnectorError> {
        let last_lost = state.first_seq.saturating_sub(1).min(self.cursor.end.unwrap_or(u64::MAX));
        if self.cursor.next == Cursor::OLDEST || missing > last_lost {
            return Ok(());
        }
        let gap = format!("removed the messages {missing} to {last_lost} before they were read");
        if !self.settings.skips_gaps {
            let advice = "start the job afresh, or have the source skip gaps";
            return Err(ConnectorError::failed(format!("the stream `{}` {gap}; {advice}", self.stream.name)));
        }
        // The stream's name may be a secret, and only errors are cleared of those.
        tracing::warn!("a NATS stream {gap}; going on without them");
        Ok(())
    }

    async fn repeat(&mut self, wanted: Cursor) -> Result<Chunk<T>, ConnectorError> {
        let (first, mut messages) = (self.cursor.next.max(1), Vec::new());
        while messages.len() < wanted.count {
            let pulled = self.pull(wanted.count - messages.len(), false).await?;
            if let Some((last, _)) = pulled.last() {
                self.cursor.next = last.seq + 1;
                messages.extend(pulled);
                continue;
            }
            match self.stream.first_from(self.cursor.next.max(1), self.settings.filter.as_deref()).await? {
                Some(stored) if stored.seq < wanted.next => {
                    return Err(ConnectorError::transient(format!("a replica of `{}` is behind", self.stream.name)));
                }
                _ => break,
            }
        }
        let chunk = self.chunk(messages, wanted.next);
        if (self.cursor.count, self.cursor.last) != (wanted.count, wanted.last) {
            return Err(ConnectorError::failed(format!(
                "the stream `{}` removed some of the messages {first} to {}, which were under way when the job \
                 stopped; start the job afresh",
                self.stream.name,
                wanted.next - 1
            )));
        }
        Ok(chunk)
    }

    fn chunk(&mut self, pulled: Vec<(Stored, async_nats::Message)>, next: u64) -> Chunk<T> {
        let last = pulled.last().map(|(stored, _)| *stored).or(self.cursor.last);
        (self.cursor, self.cut) = (Cursor { next, last, count: pulled.len(), ..self.cursor }, (next, Instant::now()));
        let has_attributes = self.format.reads_attributes();
        let messages = pulled.into_iter().map(|(stored, pulled)| message(stored, pulled, has_attributes)).collect();
        let progress = self.cursor.end.map_or(0, |end| end.min(next - 1));
        Chunk { progress, ..self.format.chunk(messages, self.cursor.encode()) }
    }
}

fn message(stored: Stored, pulled: async_nats::Message, has_attributes: bool) -> Message {
    let message = Message::new(stored.seq, pulled.payload).at(stored.time);
    if !has_attributes {
        return message;
    }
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
            Some(cursor) => self.repeat(Cursor::decode(cursor)?).await.map(Read::Chunk),
            None => self.read_on().await,
        }
    }
}
