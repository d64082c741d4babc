//! Gathers a chunk's messages. Where only their JSON is read, it goes straight into the lines that a format takes, so a
//! message costs no allocation.

use keyweir_state::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Message, MessageFormat, as_bytes};
use crate::format::TextEncoding;
use crate::{Chunk, ConnectorError, Decode, Origin, Records, stored};

/// Messages in the order of their positions.
pub struct Messages<T> {
    format: MessageFormat<T>,
    held: BufferedMessage,
    takes_lines: bool,
    bytes: usize,
}

#[derive(Default, Serialize, Deserialize)]
struct BufferedMessage {
    /// The first messages' payloads, each with a line end, and for each its position, its time and where it ends.
    #[serde(serialize_with = "as_bytes")]
    lines: Vec<u8>,
    origins: Vec<LineOrigin>,
    /// All from the first that couldn't be a line.
    rest: Vec<Message>,
}

/// The message that a line was.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct LineOrigin {
    position: u64,
    time: Option<Timestamp>,
    /// Where the line ends.
    end: usize,
}

impl<T: Send + 'static> Messages<T> {
    /// An empty one.
    pub fn new(format: &MessageFormat<T>) -> Self {
        Self {
            takes_lines: format.reads_only_json(),
            format: format.clone(),
            held: BufferedMessage::default(),
            bytes: 0,
        }
    }

    /// Adds a message. `complete` gives it its attributes, if they may be read.
    #[inline]
    pub fn push(
        &mut self,
        position: u64,
        time: Option<Timestamp>,
        payload: &[u8],
        complete: impl FnOnce(Message) -> Message,
    ) {
        self.takes_lines &= matches!(payload, [b'{', .., b'}']);
        if self.takes_lines {
            self.held.lines.extend_from_slice(payload);
            self.held.origins.push(LineOrigin { position, time, end: self.held.lines.len() });
            self.held.lines.push(b'\n');
            self.bytes += payload.len() + size_of::<(u64, Option<Timestamp>, usize)>();
            return;
        }
        let message = Message::new(position, payload).at(time);
        let message = if self.format.reads_attributes() { complete(message) } else { message };
        self.bytes += message.size();
        self.held.rest.push(message);
    }

    /// About how much memory it holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// A chunk that is read again if it is needed again.
    pub fn into_chunk(self, cursor: Vec<u8>) -> Chunk<T> {
        let bytes = self.bytes;
        Chunk::new(self, cursor, bytes)
    }

    /// A chunk whose messages go into the job's log, from which [`MessageFormat::restore`] reads them.
    pub fn into_logged_chunk(self, cursor: Vec<u8>) -> Chunk<T> {
        let records = stored::encode(&self.held);
        self.into_chunk(cursor).logged(records)
    }

    fn origin(&self, index: usize) -> Origin<'_> {
        let start = index.checked_sub(1).map_or(0, |before| self.held.origins[before].end + 1);
        let LineOrigin { position, time, end } = self.held.origins[index];
        Origin { time, ..Origin::new(position, &self.held.lines[start..end]) }
    }
}

impl<T: Send + 'static> MessageFormat<T> {
    /// As [`MessageFormat::chunk`], with the messages [logged](Chunk::logged).
    pub fn logged_chunk(&self, messages: Vec<Message>, cursor: Vec<u8>) -> Chunk<T> {
        let (bytes, held) = (
            messages.iter().map(Message::size).sum(),
            BufferedMessage { rest: messages, ..BufferedMessage::default() },
        );
        Messages { held, bytes, ..Messages::new(self) }.into_logged_chunk(cursor)
    }

    /// The messages that such a chunk logged, for [`Source::restore`](crate::Source::restore).
    pub fn restore(&self, records: &[u8]) -> Result<Box<dyn Decode<T>>, ConnectorError> {
        Ok(Box::new(Messages { held: stored::decode(records, "messages")?, ..Messages::new(self) }))
    }
}

impl<T: Send + 'static> Decode<T> for Messages<T> {
    fn decode(&self, out: &mut dyn Records<T>) {
        let count = self.held.origins.len();
        let text = TextEncoding::UTF_8
            .decode_part(&self.held.lines)
            .filter(|_| memchr::memchr_iter(b'\n', &self.held.lines).count() == count);
        if !text.is_some_and(|text| self.format.decode_lines(&text, count, |index| self.origin(index), out)) {
            let origins = (0..count).map(|index| self.origin(index));
            let messages: Vec<_> = origins.map(|it| Message::new(it.position, it.text).at(it.time)).collect();
            self.format.decode(&messages, out);
        }
        self.format.decode(&self.held.rest, out);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rows;
    use crate::testing::Taken;

    #[test]
    fn a_batch_gives_just_what_its_messages_give_one_by_one_and_again_from_the_log() {
        let odd: [&[u8]; 7] =
            [b"{\"a\":\n2}", b"{\"a\":\"\xff\"}", b"{x}", b"", b" {\"a\":3}", b"[]", b"{\"a\":4}\n{\"a\":5}"];
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..200 {
            let format = MessageFormat::json(rows().field("a").field(["b", "_key"][round % 2]));
            let (mut batch, mut messages) = (Messages::new(&format), Vec::new());
            for position in 0..random.u64(..8) {
                let payload = odd.get(random.usize(..40)).copied().unwrap_or(b"{\"a\":1}");
                let time = Some(Timestamp::from_millis(position as i64));
                batch.push(position * 2, time, payload, |message| message.with("_key", "k"));
                messages.push(Message::new(position * 2, payload).at(time).with("_key", "k"));
            }
            let chunks = [batch.into_logged_chunk(Vec::new()), format.logged_chunk(messages.clone(), Vec::new())];
            let take = |records: &dyn Decode<_>| {
                let mut taken = Taken::default();
                records.decode(&mut taken);
                (taken.events, taken.positions, taken.times, taken.rejects)
            };
            let expected = take(&*format.chunk(messages, Vec::new()).records);
            for chunk in chunks {
                assert_eq!(take(&*chunk.records), expected);
                assert_eq!(take(&*format.restore(&chunk.logged.unwrap()).unwrap()), expected);
            }
        }
    }
}
