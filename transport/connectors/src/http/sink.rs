//! The sink and its settings.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;

use super::client::{Client, Endpoint};
use super::writer::Writer;
use crate::format::{Encoding, Syntax};
use crate::remote::without_credentials;
use crate::route::{Route, Routed};
use crate::{ConnectorError, Guarantee, Opened, Sink, Takeover};

/// Posts results to `url`, in order, one request at a time. Each request has an `Idempotency-Key` header. After a
/// failure or a crash it is sent again with the same key and body. A body is cut before 4 MiB, and one that the
/// receiver finds too large is sent in parts. Apart from that, no result is ever in two different requests.
pub fn sink(url: impl Into<String>) -> HttpSink {
    let url = url.into();
    let (shown, timeout) = (without_credentials(&url), Duration::from_secs(30));
    HttpSink {
        endpoint: Endpoint { url, shown, headers: Vec::new(), ca_file: None, allows_cleartext: false, timeout },
        encoding: Encoding::new(Syntax::JsonLines),
        body: Body::Lines,
        batch: 500,
        skips_refused: false,
    }
}

/// How a request holds its results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Body {
    /// One on each line: JSON Lines, or CSV under a header.
    Lines,
    /// As a JSON array.
    Array,
    /// Each result is a request of its own, as one JSON value.
    Single,
}

/// A sink of any serde type, made by [`sink()`].
#[derive(Clone)]
#[must_use]
pub struct HttpSink {
    endpoint: Endpoint,
    pub(super) encoding: Encoding,
    pub(super) body: Body,
    pub(super) batch: usize,
    pub(super) skips_refused: bool,
}

impl HttpSink {
    /// Adds a header to every request. Its value is never shown or stored.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.endpoint.headers.push((name.into(), value.into()));
        self
    }

    /// The most results in a request; 500 by default. No result waits for a batch to fill.
    pub fn batch(self, results: usize) -> Self {
        Self { batch: results.max(1), ..self }
    }

    /// How a request holds its results; [`Body::Lines`] by default.
    pub fn body(self, body: Body) -> Self {
        Self { body, ..self }
    }

    /// How results are written.
    pub fn encoding(self, encoding: Encoding) -> Self {
        Self { encoding, ..self }
    }

    /// How long a request may take before it is sent again; 30 seconds by default.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.endpoint.timeout = timeout;
        self
    }

    /// Goes on, with a warning, past a request whose content the receiver refuses, as with status 400. Its results are
    /// lost. Otherwise the job stops there.
    pub fn skip_refused(self) -> Self {
        Self { skips_refused: true, ..self }
    }

    /// Trusts the authorities in this PEM file, in place of the system's.
    pub fn tls_ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.endpoint.ca_file = Some(path.into());
        self
    }

    /// Lets a login, such as an `Authorization` header, go over `http://` to a host off loopback, where anyone on the
    /// way can read it.
    pub fn allow_cleartext(mut self) -> Self {
        self.endpoint.allows_cleartext = true;
        self
    }

    /// What messages call it, where its URL is made of secrets.
    pub fn shown_as(mut self, url: &str) -> Self {
        self.endpoint.shown = without_credentials(url);
        self
    }

    /// Fails if its settings are wrong. It doesn't connect.
    pub fn check(&self) -> Result<(), ConnectorError> {
        self.endpoint.parse(self.content_type()?).map(drop)
    }

    fn content_type(&self) -> Result<&'static str, ConnectorError> {
        match (self.encoding.syntax(), self.body) {
            (Syntax::Csv, Body::Lines) => Ok("text/csv; charset=utf-8"),
            (Syntax::Csv, _) => Err(ConnectorError::invalid("CSV can only be posted as lines; use JSON for this body")),
            (_, Body::Lines) => Ok("application/x-ndjson"),
            _ => Ok("application/json"),
        }
    }

    pub(super) fn client(&self) -> Result<Client, ConnectorError> {
        Client::new(&self.endpoint, self.content_type()?)
    }
}

impl Routed for HttpSink {
    fn route(&self) -> Result<Route, ConnectorError> {
        self.endpoint.parse(self.content_type()?).map(|(uri, _)| self.endpoint.route(&uri))
    }
}

/// Its URL, without credentials.
impl fmt::Display for HttpSink {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.endpoint.shown)
    }
}

impl fmt::Debug for HttpSink {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("HttpSink").field(&self.endpoint.shown).finish()
    }
}

#[async_trait]
impl<T: Serialize> Sink<T> for HttpSink {
    /// The URL is left out, so that a job can go on once a wrong one is mended.
    fn describe(&self) -> String {
        let body = match self.body {
            Body::Lines => "",
            Body::Array => ", in arrays",
            Body::Single => ", one by one",
        };
        format!("HTTP requests of {}{body}", self.encoding.describe())
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce
    }

    fn caveat(&self) -> Option<&'static str> {
        Some(match self.skips_refused {
            true => "except for requests that the receiver refuses",
            false => "and only once if the receiver drops a repeated Idempotency-Key",
        })
    }

    fn encode(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        self.encoding.encode(result, out)
    }

    async fn verify(&self, _: Option<&[u8]>) -> Result<(), ConnectorError> {
        self.client()?.reach().await
    }

    async fn open(&self, takeover: Takeover) -> Result<Opened, ConnectorError> {
        Ok(Opened::new(Writer::open(self, takeover)?))
    }
}
