//! Makes logged chunks of what a feed sends, and notes each time in which it wasn't heard.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use keyweir_state::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::connection::{Connection, Feed};
use crate::message::{MessageFormat, Messages, as_bytes, clock};
use crate::{Chunk, ConnectorError, Decode, Read, Records, SplitReader, stored};

/// How long a read waits for its first message, and then for more.
const WAIT: Duration = Duration::from_millis(500);
const LINGER: Duration = Duration::from_millis(2);
const CHUNK_BYTES: usize = 512 << 10;

#[derive(Serialize, Deserialize)]
struct Cursor {
    /// How many messages there have been.
    count: u64,
    heard_at: Timestamp,
}

#[derive(Clone, Serialize, Deserialize)]
struct Gap {
    from: Timestamp,
    to: Timestamp,
    cause: String,
}

/// What a chunk logs.
#[derive(Serialize, Deserialize)]
struct Logged {
    gap: Option<Gap>,
    #[serde(serialize_with = "as_bytes")]
    messages: Vec<u8>,
}

/// Why the last connection ended, if that was in this process.
pub(super) type LastCause = Arc<Mutex<Option<String>>>;

pub(super) struct FeedReader<T> {
    connection: Result<Connection, ConnectorError>,
    shown: String,
    format: MessageFormat<T>,
    last_cause: LastCause,
    cursor: Cursor,
    /// It is there until the first chunk, which logs that the feed is heard, and the gap before.
    start: Option<Option<Gap>>,
}

impl<T: Send + 'static> FeedReader<T> {
    pub async fn open(
        feed: &Feed,
        format: MessageFormat<T>,
        last_cause: LastCause,
        cursor: Option<&[u8]>,
    ) -> Result<Self, ConnectorError> {
        let before: Option<Cursor> = cursor.map(|it| stored::decode(it, "a place in a feed")).transpose()?;
        let (connection, now) = (Ok(feed.connect(before.is_none()).await?), clock());
        let cause = last_cause.lock().unwrap_or_else(PoisonError::into_inner).take();
        let cause = cause.unwrap_or_else(|| "the job was stopped, changed or moved".to_owned());
        let gap = before.as_ref().map(|before| Gap { from: before.heard_at.min(now), to: now, cause });
        let cursor = Cursor { count: before.map_or(0, |before| before.count), heard_at: now };
        Ok(Self { connection, shown: feed.shown.clone(), format, last_cause, cursor, start: Some(gap) })
    }

    /// What came before an error is given first.
    async fn gather(&mut self, messages: &mut Messages<T>) {
        let mut deadline = Instant::now() + WAIT;
        while messages.bytes() < CHUNK_BYTES
            && let Ok(connection) = &mut self.connection
        {
            match connection.receive(deadline).await {
                Ok(Some(payload)) => {
                    self.cursor = Cursor { count: self.cursor.count + 1, heard_at: clock() };
                    messages.push(self.cursor.count, Some(self.cursor.heard_at), &payload, |message| message);
                    deadline = deadline.min(Instant::now() + LINGER);
                }
                Ok(None) => return,
                Err(cause) => {
                    self.connection = Err(ConnectorError::transient(format!("{}: {cause}", self.shown)));
                    *self.last_cause.lock().unwrap_or_else(PoisonError::into_inner) = Some(cause);
                }
            }
        }
    }
}

#[async_trait]
impl<T: Send + 'static> SplitReader<T> for FeedReader<T> {
    async fn read(&mut self, _: Option<&[u8]>) -> Result<Read<T>, ConnectorError> {
        let (mut messages, start) = (Messages::new(&self.format), self.start.take());
        if start.is_none() {
            self.gather(&mut messages).await;
            if messages.bytes() == 0 {
                return self.connection.as_ref().map(|_| Read::CaughtUp).map_err(Clone::clone);
            }
        }
        let (chunk, gap) = (messages.into_logged_chunk(stored::encode(&self.cursor)), start.flatten());
        let logged = stored::encode(&Logged { gap: gap.clone(), messages: chunk.logged.unwrap_or_default() });
        Ok(Read::Chunk(Chunk::new(AfterGap(gap, chunk.records), chunk.cursor, chunk.bytes).logged(logged)))
    }
}

pub(super) fn restore<T: Send + 'static>(
    format: &MessageFormat<T>,
    records: &[u8],
) -> Result<Box<dyn Decode<T>>, ConnectorError> {
    let Logged { gap, messages } = stored::decode(records, "a feed's messages")?;
    Ok(Box::new(AfterGap(gap, format.restore(&messages)?)))
}

struct AfterGap<T>(Option<Gap>, Box<dyn Decode<T>>);

impl<T: 'static> Decode<T> for AfterGap<T> {
    fn decode(&self, out: &mut dyn Records<T>) {
        self.0.iter().for_each(|gap| out.gap(gap.from, gap.to, &gap.cause));
        self.1.decode(out);
    }
}
