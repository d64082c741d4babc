//! A queue as a source of one split.

use std::path::PathBuf;

use async_trait::async_trait;
use serde::de::DeserializeOwned;

use super::broker::Broker;
use super::reader::Reader;
use crate::format;
use crate::message::MessageFormat;
use crate::route::{Route, Routed};
use crate::{ConnectorError, Source, Split, SplitReader, SplitStatus};

/// Consumes `queue` from the broker at a URL such as `amqp://host:5672` or `amqps://user:password@host`.
///
/// A message is acknowledged once the job has committed it, so the node needs a state folder. One that can't be read is
/// rejected, for the broker's dead-letter queue. A redelivery within 24 hours is dropped, if it has a message id.
///
/// A message has the attributes `_key`, which is its `JMSXGroupID`, `_time`, and `_headers.NAME` for each of its
/// properties and JMS headers.
pub fn source(url: impl Into<String>, queue: impl Into<String>) -> SourceBuilder {
    SourceBuilder(Broker {
        urls: vec![url.into()],
        queue: queue.into(),
        login: None,
        ca_file: None,
        allows_cleartext: false,
        prefetch: 1000,
    })
}

/// A queue that has no format yet, made by [`source()`].
#[derive(Clone)]
#[must_use = "choose a format with `json` or `format`"]
pub struct SourceBuilder(Broker);

impl SourceBuilder {
    /// Adds a broker that is tried when those before it can't be reached, such as the standby of a pair.
    pub fn standby(mut self, url: impl Into<String>) -> Self {
        self.0.urls.push(url.into());
        self
    }

    /// Logs in with these, whatever the URL has.
    pub fn user_and_password(mut self, user: impl Into<String>, password: impl Into<String>) -> Self {
        self.0.login = Some((user.into(), password.into()));
        self
    }

    /// Trusts the authorities in this PEM file in place of the system's. The URL must start with `amqps`.
    pub fn tls_ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.0.ca_file = Some(path.into());
        self
    }

    /// Lets the login go over `amqp://` to a broker off loopback, where anyone on the way can read it.
    pub fn allow_cleartext(mut self) -> Self {
        self.0.allows_cleartext = true;
        self
    }

    /// How many messages the broker may send ahead, all of which are in memory. The default is 1,000.
    pub fn prefetch(mut self, messages: u32) -> Self {
        self.0.prefetch = messages.max(1);
        self
    }

    /// Reads each message as one JSON value. A map message is an object.
    pub fn json<T: DeserializeOwned + Send + 'static>(self) -> AmqpSource<T> {
        self.format(MessageFormat::json(format::json()))
    }

    /// Reads each message with `format`.
    pub fn format<T>(self, format: MessageFormat<T>) -> AmqpSource<T> {
        AmqpSource { broker: self.0, format }
    }
}

impl Routed for SourceBuilder {
    fn route(&self) -> Result<Route, ConnectorError> {
        self.0.route()
    }
}

/// A source of a queue's messages, made by [`SourceBuilder::json`] or [`SourceBuilder::format`].
pub struct AmqpSource<T> {
    broker: Broker,
    format: MessageFormat<T>,
}

#[async_trait]
impl<T: Send + 'static> Source for AmqpSource<T> {
    type Event = T;

    fn describe(&self) -> String {
        format!("AMQP queue {} as {}", self.broker.queue, self.format.describe())
    }

    fn is_finite(&self) -> bool {
        false
    }

    fn consumes(&self) -> bool {
        true
    }

    fn caveat(&self) -> Option<&'static str> {
        Some("for messages that have a message id")
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        Ok(known.is_empty().then(|| Split::new(0, &self.broker.queue)).into_iter().collect())
    }

    /// A job that resumes doesn't need its broker for what is in its log already.
    async fn verify(&self, known: &[SplitStatus]) -> Result<(), ConnectorError> {
        self.format.check()?;
        if known.is_empty() { self.broker.check().await } else { Ok(()) }
    }

    async fn open(&self, _: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn SplitReader<T>>, ConnectorError> {
        Ok(Box::new(Reader::new(self.broker.clone(), self.format.clone(), cursor)?))
    }
}
