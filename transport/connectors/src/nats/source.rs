//! A stream as a source of one split.

use async_trait::async_trait;
use keyweir_bus::nats::NatsOptions;
use serde::de::DeserializeOwned;

use super::consumer::Consumer;
use super::cursor::{Baseline, Cursor};
use super::gap::Gap;
use super::reader::Reader;
use super::stream::NatsStream;
use super::{server, subject};
use crate::format::{self, quote};
use crate::message::{MessageFormat, Start};
use crate::{ConnectorError, Decode, Source, Split, SplitReader, SplitStatus};

/// Reads the JetStream stream with this name, in the order of its sequence. The job keeps its own place, and nothing is
/// acknowledged, so other consumers are not affected.
///
/// A message has the attributes `_subject`, `_sequence`, `_time` and `_headers.NAME`.
pub fn source(server: impl Into<NatsOptions>, stream: impl Into<String>) -> SourceBuilder {
    let (server, name) = (server.into(), stream.into());
    SourceBuilder { server, name, filter: None, start: Start::Earliest, stops_at_end: false, skips_gaps: false }
}

/// A stream that has no format yet, made by [`source()`].
#[derive(Clone, Debug)]
#[must_use = "choose a format with `json` or `format`"]
pub struct SourceBuilder {
    server: NatsOptions,
    name: String,
    pub(super) filter: Option<String>,
    start: Start,
    stops_at_end: bool,
    pub(super) skips_gaps: bool,
}

impl SourceBuilder {
    /// Reads only the messages whose subject matches, as in `trades.*.usd` or `trades.>`.
    pub fn subject(self, filter: impl Into<String>) -> Self {
        Self { filter: Some(filter.into()), ..self }
    }

    /// Where a new job starts. The default is [`Start::Earliest`].
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Ends at the message that was the newest when the job first started.
    pub fn stop_at_end(self) -> Self {
        Self { stops_at_end: true, ..self }
    }

    /// Goes on, with a warning, when the stream has removed messages that weren't read yet, or was made again. By
    /// default the job stops.
    pub fn skip_gaps(self) -> Self {
        Self { skips_gaps: true, ..self }
    }

    /// Reads each message as one JSON value.
    pub fn json<T: DeserializeOwned + Send + 'static>(self) -> NatsSource<T> {
        self.format(MessageFormat::json(format::json()))
    }

    /// Reads each message with `format`.
    pub fn format<T>(self, format: MessageFormat<T>) -> NatsSource<T> {
        NatsSource { stream: self, format }
    }

    pub(super) async fn connect(&self) -> Result<NatsStream, ConnectorError> {
        let wrong = |text: &str, cause| ConnectorError::invalid(format!("{} won't do: {cause}", quote(text)));
        subject::check_stream_name(&self.name).map_err(|cause| wrong(&self.name, cause))?;
        self.filter
            .iter()
            .try_for_each(|filter| subject::check_filter(filter).map_err(|cause| wrong(filter, cause)))?;
        Ok(NatsStream { connection: server::connect(&self.server, "keyweir source").await?, name: self.name.clone() })
    }

    /// Settles what `start` and `stop_at_end` mean now.
    async fn first_cursor(&self, start: Start) -> Result<Cursor, ConnectorError> {
        let stream = self.connect().await?;
        let info = stream.info().await?;
        let next = match start {
            Start::Earliest => Cursor::OLDEST,
            Start::Latest => info.state.last_seq + 1,
            Start::At(time) => {
                let consumer = Consumer::from_time(&stream, &info.config, time).await;
                let starts_after = consumer.map_err(|fault| stream.explain(fault))?.starts_after;
                if starts_after < info.state.first_seq { Cursor::OLDEST } else { starts_after + 1 }
            }
        };
        let last = if next > 1 { stream.at(next - 1).await? } else { None };
        let end = self.stops_at_end.then_some(info.state.last_seq);
        Ok(Cursor { next, end, last, count: 0, baseline: Some(Baseline::of(&info.state)) })
    }
}

/// A source of a stream's messages, made by [`SourceBuilder::json`] or [`SourceBuilder::format`].
pub struct NatsSource<T> {
    stream: SourceBuilder,
    format: MessageFormat<T>,
}

#[async_trait]
impl<T: Send + 'static> Source for NatsSource<T> {
    type Event = T;

    fn describe(&self) -> String {
        let SourceBuilder { name, filter, start, stops_at_end, .. } = &self.stream;
        let filter = filter.as_ref().map(|filter| format!(", subject {filter}")).unwrap_or_default();
        let start = match start {
            Start::Earliest => "the earliest".to_owned(),
            Start::Latest => "the latest".to_owned(),
            Start::At(time) => time.to_string(),
        };
        let stop = if *stops_at_end { " to the end" } else { "" };
        format!("NATS stream {name}{filter}, from {start}{stop}, as {}", self.format.describe())
    }

    fn is_finite(&self) -> bool {
        self.stream.stops_at_end
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        let start = match known.last() {
            None => self.stream.start,
            // A split of an endless source ends where its stream was replaced.
            Some(status) if status.finished && !self.is_finite() => {
                let last = Cursor::of(&status.split, status.cursor.as_deref())?.last;
                last.map_or(Start::Earliest, |last| Start::At(last.time.saturating_add_nanos(1)))
            }
            Some(_) => return Ok(Vec::new()),
        };
        let (cursor, split) =
            (self.stream.first_cursor(start).await?, Split::new(known.len() as u32, &self.stream.name));
        Ok(vec![Split { detail: cursor.encode(), size: cursor.end, ..split }])
    }

    async fn verify(&self, known: &[SplitStatus]) -> Result<(), ConnectorError> {
        self.format.check()?;
        let stream = self.stream.connect().await?;
        let info = stream.info().await?;
        if info.config.retention != "limits" {
            return Err(ConnectorError::invalid(format!(
                "the stream `{}` has `{}` retention, so a message is gone once it is read, and a crash would lose it; \
                 read a stream with `limits` retention, which can have this one as its source",
                stream.name, info.config.retention
            )));
        }
        // The server takes any filter, and would give nothing. A stream may also hold what other streams give it.
        if let Some(filter) = self.stream.filter.as_ref().filter(|_| known.is_empty())
            && !info.config.subjects.is_empty()
            && !info.config.subjects.iter().any(|taken| subject::overlap(taken, filter))
            && stream.first_from(1, Some(filter)).await?.is_none()
        {
            let (name, taken) = (&stream.name, info.config.subjects.join("`, `"));
            return Err(ConnectorError::invalid(format!("the stream `{name}` takes `{taken}`, and so no `{filter}`")));
        }
        let Some(status) = known.last().filter(|it| !it.finished && !self.stream.skips_gaps) else { return Ok(()) };
        let cursor = Cursor::of(&status.split, status.cursor.as_deref())?;
        match cursor.is_in(&stream, &info).await? {
            true => Ok(()),
            false => Gap::Replaced(cursor.next.saturating_sub(1)).meet(&stream.name, false),
        }
    }

    async fn open(&self, split: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn SplitReader<T>>, ConnectorError> {
        let (cursor, stream) = (Cursor::of(split, cursor)?, self.stream.connect().await?);
        Ok(Box::new(Reader::new(stream, self.stream.clone(), self.format.clone(), cursor)))
    }

    fn restore(&self, _: &Split, records: &[u8]) -> Result<Box<dyn Decode<T>>, ConnectorError> {
        self.format.restore(records)
    }
}
