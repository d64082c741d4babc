//! A source for events that can't be read again, such as those of an HTTP request.
//!
//! Each request goes whole into the source's log, with its idempotency key, before it is acknowledged.

use std::sync::Arc;

use async_trait::async_trait;
use keyweir_connectors::format::{Block, Decoder, Format, Head};
use keyweir_connectors::{
    Chunk, ConnectorError, Decode, Origin, Read, Records, Source, Split, SplitReader, SplitStatus, tidy_lines,
};
use keyweir_state::{PlainField, Timestamp, codec};

/// The most that one request takes.
pub const MAX_REQUEST_BYTES: usize = 4 << 20;

/// Reads each request with its format.
pub struct Inbox<F>(pub Arc<F>);

/// An inbox's cursor is its last request itself, after the number of that request's first line.
fn parse(cursor: &[u8]) -> Result<(u64, &str), ConnectorError> {
    codec::decode(cursor).map_err(|_| ConnectorError::failed("the inbox's log has an unreadable request"))
}

/// The cursor of a request that follows `cursor`.
pub fn next_cursor(cursor: Option<&[u8]>, text: &str) -> Result<Vec<u8>, ConnectorError> {
    let (first_line, last) = cursor.map_or(Ok((1, "")), parse)?;
    Ok(codec::encode(&(first_line + last.lines().count() as u64, text)))
}

#[async_trait]
impl<F: Format> Source for Inbox<F> {
    type Event = F::Event;

    fn describe(&self) -> String {
        format!("an inbox of {}", self.0.describe())
    }

    fn is_finite(&self) -> bool {
        false
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        Ok(known.is_empty().then(|| Split::new(0, "inbox")).into_iter().collect())
    }

    async fn open(&self, _: &Split, _: Option<&[u8]>) -> Result<Box<dyn SplitReader<F::Event>>, ConnectorError> {
        Ok(Box::new(Self(self.0.clone())))
    }
}

#[async_trait]
impl<F: Format> SplitReader<F::Event> for Inbox<F> {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Read<F::Event>, ConnectorError> {
        let Some(cursor) = repeat else { return Ok(Read::CaughtUp) };
        let (first_line, text) = parse(cursor)?;
        let text = tidy_lines(text).into_owned();
        let decoder = self.0.decoder(&Head::new("the request", &text, true))?;
        let request = InboxRequest { decoder, text, first_line };
        Ok(Read::Chunk(Chunk::new(request, cursor.to_vec(), 2 * cursor.len())))
    }
}

struct InboxRequest<T> {
    decoder: Box<dyn Decoder<T>>,
    text: String,
    first_line: u64,
}

impl<T: 'static> Decode<T> for InboxRequest<T> {
    fn decode(&self, out: &mut dyn Records<T>) {
        self.decoder.missing_fields().into_iter().for_each(|missing| out.missing_fields(missing));
        self.decoder.decode(&Block::new(&self.text, 1), &mut Renumbered { out, lines_before: self.first_line - 1 });
    }
}

/// A format reads each request as a file of its own, but positions must rise across requests.
struct Renumbered<'a, T> {
    out: &'a mut dyn Records<T>,
    lines_before: u64,
}

impl<T> Renumbered<'_, T> {
    fn moved<'a>(&self, origin: &Origin<'a>) -> Origin<'a> {
        let mut origin = *origin;
        origin.position += self.lines_before;
        origin
    }
}

impl<T> Records<T> for Renumbered<'_, T> {
    fn event(&mut self, origin: &Origin<'_>, event: T) {
        self.out.event(&self.moved(origin), event);
    }

    fn takes_plain(&self) -> bool {
        self.out.takes_plain()
    }

    fn plain(&mut self, position: u64, time: Timestamp, fields: &[PlainField<'_>]) -> bool {
        self.out.plain(position + self.lines_before, time, fields)
    }

    fn untimed(&mut self, origin: &Origin<'_>, event: T, cause: &str) {
        self.out.untimed(&self.moved(origin), event, cause);
    }

    fn reject(&mut self, origin: &Origin<'_>, cause: &str) {
        self.out.reject(&self.moved(origin), cause);
    }

    fn leave_out(&mut self, origin: &Origin<'_>) {
        self.out.leave_out(&self.moved(origin));
    }

    /// A note is about a file as a whole, such as its decimal mark. One request is too small to say.
    fn note(&mut self, _: &str) {}
}
