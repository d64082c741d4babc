//! A feed as a source of one split.

use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use serde::de::DeserializeOwned;

use super::connection::Feed;
use super::reader::{self, FeedReader, LastCause};
use crate::message::MessageFormat;
use crate::remote::without_credentials;
use crate::route::{Route, Routed};
use crate::{ConnectorError, Decode, Source, Split, SplitReader, SplitStatus, format};

/// Reads the messages of the feed at a `ws://` or `wss://` URL, and connects again whenever the connection ends.
///
/// A feed can't be read again. So its messages are logged before they are used, and each time in which it wasn't heard is
/// a gap in the job's summary. A message's `_time` is when it came.
pub fn source(url: impl Into<String>) -> SourceBuilder {
    let (url, (headers, greetings, keep_alive, ca_file)) = (url.into(), Default::default());
    let shown = without_credentials(&url);
    SourceBuilder(Feed { url, shown, headers, greetings, keep_alive, ca_file, allows_cleartext: false })
}

/// A feed that has no format yet, made by [`source()`].
#[derive(Clone)]
#[must_use = "choose a format with `json` or `format`"]
pub struct SourceBuilder(Feed);

impl SourceBuilder {
    /// Adds a header to the request that opens each connection.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.0.headers.push((name.into(), value.into()));
        self
    }

    /// Adds a message to those that are sent on each new connection, such as a subscription.
    pub fn send(mut self, message: impl Into<String>) -> Self {
        self.0.greetings.push(message.into());
        self
    }

    /// Sends `message` this often, for a server that wants more than WebSocket's own pings.
    pub fn keep_alive(self, message: impl Into<String>, every: Duration) -> Self {
        let every = every.clamp(Duration::from_millis(10), Duration::from_hours(24));
        Self(Feed { keep_alive: Some((message.into(), every)), ..self.0 })
    }

    /// Trusts the authorities in this PEM file in place of the system's.
    pub fn tls_ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self(Feed { ca_file: Some(path.into()), ..self.0 })
    }

    /// Lets a login go over `ws://` to a server off loopback, where anyone on the way can read it.
    pub fn allow_cleartext(self) -> Self {
        Self(Feed { allows_cleartext: true, ..self.0 })
    }

    /// What messages call it, where its URL is made of secrets.
    pub fn shown_as(self, url: &str) -> Self {
        Self(Feed { shown: without_credentials(url), ..self.0 })
    }

    /// Reads each message as one JSON value.
    pub fn json<T: DeserializeOwned + Send + 'static>(self) -> WebSocketSource<T> {
        self.format(MessageFormat::json(format::json()))
    }

    /// Reads each message with `format`.
    pub fn format<T>(self, format: MessageFormat<T>) -> WebSocketSource<T> {
        WebSocketSource { feed: self.0, format, last_cause: LastCause::default() }
    }
}

impl Routed for SourceBuilder {
    fn route(&self) -> Result<Route, ConnectorError> {
        self.0.request().map(|(_, route)| route)
    }
}

/// Its URL, without credentials.
impl std::fmt::Display for SourceBuilder {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0.shown)
    }
}

/// A source of a feed's messages. A record's position is its message's number, from 1.
pub struct WebSocketSource<T> {
    feed: Feed,
    format: MessageFormat<T>,
    last_cause: LastCause,
}

#[async_trait]
impl<T: Send + 'static> Source for WebSocketSource<T> {
    type Event = T;

    /// The address is left out, so that a feed can move.
    fn describe(&self) -> String {
        format!("a WebSocket feed as {}", self.format.describe())
    }

    fn is_finite(&self) -> bool {
        false
    }

    fn caveat(&self) -> Option<&'static str> {
        Some("once it is logged; what a feed sends in a gap is lost, and each gap is recorded")
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        Ok(Vec::from_iter(known.is_empty().then(|| Split::new(0, "feed"))))
    }

    async fn verify(&self, known: &[SplitStatus]) -> Result<(), ConnectorError> {
        self.format.check()?;
        if known.is_empty() { self.feed.reach().await } else { Ok(()) }
    }

    async fn open(&self, _: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn SplitReader<T>>, ConnectorError> {
        Ok(Box::new(FeedReader::open(&self.feed, self.format.clone(), self.last_cause.clone(), cursor).await?))
    }

    fn restore(&self, _: &Split, records: &[u8]) -> Result<Box<dyn Decode<T>>, ConnectorError> {
        reader::restore(&self.format, records)
    }
}
