//! Hands a queue's messages over to the log, and acknowledges them once they are committed.

use std::time::Duration;

use async_trait::async_trait;
use fe2o3_amqp::link::RecvError;
use fe2o3_amqp::link::delivery::DeliveryInfo;
use fe2o3_amqp::types::messaging::Body;
use fe2o3_amqp::types::primitives::Value;
use keyweir_state::codec;
use tokio::time::{Instant, timeout_at};

use super::broker::{Broker, Link};
use super::letter::Letter;
use crate::message::{Message, MessageFormat};
use crate::{Chunk, ConnectorError, Decode, Handover, Origin, Read, Records, SplitReader};

const VERSION: u8 = 1;
/// How long a read waits for its first message, and then for more.
const WAIT: Duration = Duration::from_millis(500);
const LINGER: Duration = Duration::from_millis(5);
const CHUNK_BYTES: usize = 512 << 10;
const NO_ID_NOTE: &str = "some messages have no message id, so a crash may repeat them";

/// A cursor is a chunk itself: the position of its first message, whether any lacks an id, and the messages.
fn parse(cursor: &[u8]) -> Result<(u64, bool, Vec<Letter>), ConnectorError> {
    match codec::decode(cursor) {
        Ok((VERSION, first, lacks_ids, letters)) => Ok((first, lacks_ids, letters)),
        _ => Err(ConnectorError::failed("the state has AMQP messages that this version can't read; use a newer one")),
    }
}

pub(super) struct Reader<T> {
    broker: Broker,
    format: MessageFormat<T>,
    link: Option<Link>,
    next_position: u64,
    handed_over: Vec<DeliveryInfo>,
}

impl<T: Send + 'static> Reader<T> {
    pub fn new(broker: Broker, format: MessageFormat<T>, cursor: Option<&[u8]>) -> Result<Self, ConnectorError> {
        let next_position =
            cursor.map(parse).transpose()?.map_or(1, |(first, _, letters)| first + letters.len() as u64);
        Ok(Self { broker, format, link: None, next_position, handed_over: Vec::new() })
    }

    async fn receive(&mut self) -> Result<Read<T>, ConnectorError> {
        let link = match &mut self.link {
            Some(link) => link,
            none => none.insert(self.broker.consume().await?),
        };
        if !self.handed_over.is_empty() {
            let accepted = link.receiver.accept_all(std::mem::take(&mut self.handed_over)).await;
            accepted.map_err(|_| link.place.passing("the connection was lost"))?;
        }
        let (mut letters, mut ids, mut bytes) = (Vec::new(), Vec::new(), 0);
        let mut deadline = Instant::now() + WAIT;
        while bytes < CHUNK_BYTES
            && let Ok(received) = timeout_at(deadline, link.receiver.recv::<Body<Value>>()).await
        {
            let (delivery, (letter, id)) = match received.map(|delivery| delivery.into_parts()) {
                Ok((delivery, message)) => (delivery, Letter::new(message, &self.format)),
                Err(RecvError::MessageDecode(error)) => (error.info, (Letter::unreadable(error.source), None)),
                Err(error) => return Err(link.place.of_receiving(error)),
            };
            bytes += letter.size();
            deadline = deadline.min(Instant::now() + LINGER);
            self.handed_over.push(delivery);
            letters.push(letter);
            ids.push(id);
        }
        if letters.is_empty() {
            return Ok(Read::CaughtUp);
        }
        let (first, lacks_ids) = (self.next_position, ids.contains(&None));
        let cursor = Box::new(move |are_new: &[bool]| {
            let new: Vec<_> =
                letters.iter().zip(are_new).filter_map(|(letter, is_new)| is_new.then_some(letter)).collect();
            codec::encode(&(VERSION, first, lacks_ids, new))
        });
        Ok(Read::Handover(Handover { ids, cursor }))
    }

    fn chunk(&mut self, cursor: &[u8]) -> Result<Chunk<T>, ConnectorError> {
        let (first, lacks_ids, letters) = parse(cursor)?;
        self.next_position = first + letters.len() as u64;
        let (mut parts, mut run) = (Vec::new(), Vec::new());
        let readable = |run: Vec<Message>| Part::Readable(self.format.chunk(run, Vec::new()).records);
        for (position, mut letter) in (first..).zip(letters) {
            match letter.fault.take() {
                None => run.push(letter.into_message(position)),
                Some(cause) => parts.extend([
                    readable(std::mem::take(&mut run)),
                    Part::Faulty { position, text: letter.payload, cause },
                ]),
            }
        }
        parts.push(readable(run));
        // It is held as the cursor, in the log's entry, and as messages.
        Ok(Chunk::new(Parts { parts, lacks_ids }, cursor.to_vec(), 3 * cursor.len()))
    }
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

struct Parts<T> {
    parts: Vec<Part<T>>,
    lacks_ids: bool,
}

enum Part<T> {
    Readable(Box<dyn Decode<T>>),
    Faulty { position: u64, text: Vec<u8>, cause: String },
}

impl<T: 'static> Decode<T> for Parts<T> {
    fn decode(&self, out: &mut dyn Records<T>) {
        if self.lacks_ids {
            out.note(NO_ID_NOTE);
        }
        for part in &self.parts {
            match part {
                Part::Readable(records) => records.decode(out),
                Part::Faulty { position, text, cause } => out.reject(&Origin::new(*position, text), cause),
            }
        }
    }
}
