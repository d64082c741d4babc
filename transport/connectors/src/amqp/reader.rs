//! Hands a queue's messages over to the log, and settles them once they are committed.

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use fe2o3_amqp::link::RecvError;
use fe2o3_amqp::link::delivery::DeliveryInfo;
use fe2o3_amqp::types::definitions::{self, AmqpError};
use fe2o3_amqp::types::messaging::Body;
use fe2o3_amqp::types::primitives::Value;
use keyweir_state::{Timestamp, codec};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use super::broker::{Broker, ConsumerLink};
use super::logged::LoggedMessage;
use crate::format::excerpt;
use crate::message::{Message, MessageFormat, clock};
use crate::{Chunk, ConnectorError, Decode, Handover, Origin, Read, Records, SplitReader};

const VERSION: u8 = 2;
/// How long the engine remembers an id, and a little more.
const MEMORY: Duration = Duration::from_hours(25);
/// How long a read waits for its first message, and then for more.
const WAIT: Duration = Duration::from_millis(500);
const LINGER: Duration = Duration::from_millis(5);
const CHUNK_BYTES: usize = 512 << 10;
const NO_ID_NOTE: &str = "some messages have no message id, so a crash may repeat them";

/// A cursor is a chunk itself.
#[derive(Serialize, Deserialize)]
struct Cursor {
    /// The position of its first message.
    first: u64,
    lacks_ids: bool,
    messages: Vec<LoggedMessage>,
    /// When the job came from format 1, if it did.
    upgraded_at: Option<Timestamp>,
}

impl Cursor {
    fn decode(bytes: &[u8]) -> Result<Self, ConnectorError> {
        let of_format_1 =
            |(first, lacks_ids, messages)| Self { first, lacks_ids, messages, upgraded_at: Some(clock()) };
        let cursor = match bytes.split_first() {
            Some((1, rest)) => codec::decode(rest).ok().map(of_format_1),
            Some((&VERSION, rest)) => codec::decode(rest).ok(),
            _ => None,
        };
        cursor.ok_or_else(|| {
            ConnectorError::failed("the state has AMQP messages that this version can't read; use a newer one")
        })
    }
}

/// A message that is on its way into the log.
struct Unsettled {
    delivery: DeliveryInfo,
    /// Why it can't be read, if it can't.
    fault: Option<String>,
}

pub(super) struct Reader<T> {
    broker: Broker,
    format: MessageFormat<T>,
    link: Option<ConsumerLink>,
    next_position: u64,
    upgraded_at: Option<Timestamp>,
    handed_over: Vec<Unsettled>,
}

impl<T: Send + 'static> Reader<T> {
    pub fn new(broker: Broker, format: MessageFormat<T>, cursor: Option<&[u8]>) -> Result<Self, ConnectorError> {
        let mut reader =
            Self { broker, format, link: None, next_position: 1, upgraded_at: None, handed_over: Vec::new() };
        if let Some(cursor) = cursor {
            reader.pass(&Cursor::decode(cursor)?);
        }
        Ok(reader)
    }

    fn pass(&mut self, cursor: &Cursor) {
        (self.next_position, self.upgraded_at) = (cursor.first + cursor.messages.len() as u64, cursor.upgraded_at);
    }

    async fn receive(&mut self) -> Result<Read<T>, ConnectorError> {
        let link = match &mut self.link {
            Some(link) => link,
            none => none.insert(self.broker.consume().await?),
        };
        settle(link, std::mem::take(&mut self.handed_over)).await?;
        let (mut deliveries, mut messages, mut identities, mut bytes) = (Vec::new(), Vec::new(), Vec::new(), 0);
        let mut deadline = Instant::now() + WAIT;
        while bytes < CHUNK_BYTES
            && let Ok(received) = timeout_at(deadline, link.receiver.recv::<Body<Value>>()).await
        {
            let (delivery, (logged, identity)) = match received.map(|delivery| delivery.into_parts()) {
                Ok((delivery, message)) => (delivery, LoggedMessage::new(message, &self.format)),
                Err(RecvError::MessageDecode(error)) => (error.info, (LoggedMessage::unreadable(error.source), None)),
                Err(error) => return Err(link.location.of_receiving(error)),
            };
            bytes += logged.size();
            deadline = deadline.min(Instant::now() + LINGER);
            deliveries.push(delivery);
            messages.push(logged);
            identities.push(identity);
        }
        if messages.is_empty() {
            return Ok(Read::CaughtUp);
        }
        // The engine decodes only the new ones, but a redelivery of a reject must still reach the dead letters.
        let mut causes = RejectCauses::default();
        self.records(0, messages.clone(), false).decode(&mut causes);
        let unsettled = |(index, delivery)| Unsettled { delivery, fault: causes.0.remove(&index) };
        self.handed_over = (0..).zip(deliveries).map(unsettled).collect();

        let ids: Vec<_> = identities.iter().map(|identity| identity.map(|it| it.whole)).collect();
        let upgraded_at = self.upgraded_at.filter(|time| clock() < time.saturating_add(MEMORY));
        let former_ids = identities.iter().map(|identity| identity.map(|it| it.of_id_and_body));
        let former_ids = if upgraded_at.is_some() { former_ids.collect() } else { Vec::new() };
        let (first, lacks_ids) = (self.next_position, ids.contains(&None));
        let cursor = Box::new(move |are_new: &[bool]| {
            let messages = messages.into_iter().zip(are_new).filter_map(|(logged, is_new)| is_new.then_some(logged));
            codec::encode(&(VERSION, Cursor { first, lacks_ids, messages: messages.collect(), upgraded_at }))
        });
        Ok(Read::Handover(Handover { ids, former_ids, cursor }))
    }

    fn records(&self, first: u64, messages: Vec<LoggedMessage>, lacks_ids: bool) -> ChunkParts<T> {
        let (mut parts, mut run) = (Vec::new(), Vec::new());
        let readable = |run: Vec<Message>| ChunkPart::Readable(self.format.chunk(run, Vec::new()).records);
        for (position, mut logged) in (first..).zip(messages) {
            match logged.fault.take() {
                None => run.push(logged.into_message(position)),
                Some(cause) => parts.extend([
                    readable(std::mem::take(&mut run)),
                    ChunkPart::Faulty { position, text: logged.payload, cause },
                ]),
            }
        }
        parts.push(readable(run));
        ChunkParts { parts, lacks_ids }
    }

    fn chunk(&mut self, bytes: &[u8]) -> Result<Chunk<T>, ConnectorError> {
        let cursor = Cursor::decode(bytes)?;
        self.pass(&cursor);
        // It is held as the cursor, in the log's entry, and as messages.
        Ok(Chunk::new(self.records(cursor.first, cursor.messages, cursor.lacks_ids), bytes.to_vec(), 3 * bytes.len()))
    }
}

/// Accepts the messages that could be read. The broker moves one that is rejected to its dead-letter queue.
async fn settle(link: &ConsumerLink, messages: Vec<Unsettled>) -> Result<(), ConnectorError> {
    let (lost, mut accepted) = (|_| link.location.passing("the connection was lost"), Vec::new());
    for Unsettled { delivery, fault } in messages {
        match fault {
            None => accepted.push(delivery),
            Some(cause) => {
                let error = definitions::Error::new(AmqpError::DecodeError, cause, None);
                link.receiver.reject(delivery, error).await.map_err(lost)?;
            }
        }
    }
    if accepted.is_empty() { Ok(()) } else { link.receiver.accept_all(accepted).await.map_err(lost) }
}

/// The cause of each reject, by its position.
#[derive(Default)]
struct RejectCauses(BTreeMap<u64, String>);

impl<T> Records<T> for RejectCauses {
    fn event(&mut self, _: &Origin<'_>, _: T) {}

    fn reject(&mut self, origin: &Origin<'_>, cause: &str) {
        self.0.insert(origin.position, excerpt(cause, 200).to_string());
    }

    /// The job's filters may leave it out.
    fn untimed(&mut self, _: &Origin<'_>, _: T, _: &str) {}

    fn note(&mut self, _: &str) {}
}

#[async_trait]
impl<T: Send + 'static> SplitReader<T> for Reader<T> {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Read<T>, ConnectorError> {
        match repeat {
            Some(cursor) => self.chunk(cursor).map(Read::Chunk),
            None => self.receive().await,
        }
    }
}

struct ChunkParts<T> {
    parts: Vec<ChunkPart<T>>,
    lacks_ids: bool,
}

enum ChunkPart<T> {
    Readable(Box<dyn Decode<T>>),
    Faulty { position: u64, text: Vec<u8>, cause: String },
}

impl<T: 'static> Decode<T> for ChunkParts<T> {
    fn decode(&self, out: &mut dyn Records<T>) {
        if self.lacks_ids {
            out.note(NO_ID_NOTE);
        }
        for part in &self.parts {
            match part {
                ChunkPart::Readable(records) => records.decode(out),
                ChunkPart::Faulty { position, text, cause } => out.reject(&Origin::new(*position, text), cause),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_of_format_1_is_read_and_starts_the_day_in_which_its_ids_are_checked() {
        let Cursor { first, messages, upgraded_at, .. } = Cursor::decode(b"\x01\x07\0\x01\x02{}\0\0\0\0").unwrap();
        assert_eq!((first, &messages[0].payload[..], upgraded_at.is_some()), (7, &b"{}"[..], true));
    }
}
