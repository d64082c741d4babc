//! Publishes results to a stream, each with an id by which the stream drops repeats.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::{HeaderMap, StatusCode, Subscriber};
use async_trait::async_trait;
use futures_util::StreamExt;
use keyweir_bus::nats::{NatsOptions, RequestError, read_reply};
use keyweir_state::AsKey;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::Mutex;

use super::server::{self, unanswered};
use super::stream::NatsStream;
use super::subject;
use crate::format::{Encoding, Syntax, quote};
use crate::message::{pack, unpack};
use crate::{ConnectorError, Guarantee, Opened, Output, ResultId, Sink, SinkWriter, Takeover};

/// A server's `max_payload`, unless it was changed.
const USUAL_MESSAGE_BYTES: usize = 1 << 20;
/// The header with the id counts against a message's size.
const HEADER_BYTES: usize = 128;
/// How many messages are published before their acknowledgements are awaited.
const WINDOW: usize = 256;
const SILENCE: Duration = Duration::from_secs(10);

/// Publishes each result as JSON to `subject`, which a JetStream stream must take.
///
/// A result that is sent again after a crash has the same `Nats-Msg-Id`, so the stream drops it if that happens within
/// its duplicate window, which is two minutes unless it was changed.
pub fn sink<T>(server: impl Into<NatsOptions>, subject: impl Into<String>) -> NatsSink<T> {
    let (server, subject, encoding) = (server.into(), subject.into(), Encoding::new(Syntax::JsonLines));
    NatsSink { server, subject, encoding, key: None, max_message_bytes: USUAL_MESSAGE_BYTES, stored: Arc::default() }
}

type KeyOf<T> = Box<dyn Fn(&T) -> Result<String, String> + Send + Sync>;

/// The results of a failed write that the stream did store. They are not sent again, since a stream may well stay full
/// for longer than it remembers their ids.
type StoredResults = Arc<Mutex<BTreeSet<ResultId>>>;

/// A sink of any serde type, made by [`sink()`].
#[must_use]
pub struct NatsSink<T> {
    server: NatsOptions,
    subject: String,
    encoding: Encoding,
    key: Option<KeyOf<T>>,
    max_message_bytes: usize,
    stored: StoredResults,
}

impl<T> NatsSink<T> {
    /// Adds each result's key to the subject as its last token, so that readers can pick keys: `candles.BTC`. What a
    /// token can't hold, such as a dot or a space, is percent-encoded.
    pub fn key<K: AsKey>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        self.try_key(move |result| Ok(key(result).as_key().to_string()))
    }

    /// As [`NatsSink::key`], but an error rejects the result, with that cause.
    pub fn try_key(self, key: impl Fn(&T) -> Result<String, String> + Send + Sync + 'static) -> Self {
        Self { key: Some(Box::new(key)), ..self }
    }

    /// How each result is written. The default is JSON.
    pub fn encoding(self, encoding: Encoding) -> Self {
        Self { encoding, ..self }
    }

    /// Rejects a result whose message would be larger. The default is 1 MiB, and the stream must allow as much.
    pub fn max_message_bytes(self, max_message_bytes: usize) -> Self {
        Self { max_message_bytes, ..self }
    }

    fn subjects(&self) -> String {
        format!("{}{}", self.subject, if self.key.is_some() { ".*" } else { "" })
    }

    /// The stream that takes its subjects, once it is known that it takes any result that `encode` lets through.
    async fn connect(&self) -> Result<NatsStream, ConnectorError> {
        #[derive(Deserialize)]
        struct Names {
            streams: Option<Vec<String>>,
        }
        let wrong = |cause| ConnectorError::invalid(format!("{} won't do: {cause}", quote(&self.subject)));
        subject::check_subject(&self.subject).map_err(wrong)?;
        let (connection, subjects) = (server::connect(&self.server, "keyweir sink").await?, self.subjects());
        let names = connection.call::<Names>("STREAM.NAMES", &json!({ "subject": subjects })).await;
        let names = names.map_err(|fault| server::explain(&connection, "list the streams", fault))?;
        let Some(name) = names.streams.into_iter().flatten().next() else {
            return Err(ConnectorError::invalid(format!(
                "no stream of NATS at {} takes the subject `{subjects}`; check it, or create a stream for it",
                connection.address()
            )));
        };
        let stream = NatsStream { connection, name };
        let (config, name) = (stream.info().await?.config, &stream.name);
        if config.no_ack {
            return Err(ConnectorError::invalid(format!(
                "the stream `{name}` acknowledges nothing; turn off `no_ack`"
            )));
        }
        let streams_limit = usize::try_from(config.max_msg_size).ok().filter(|limit| *limit > 0);
        let limit = stream.connection.client().max_payload().min(streams_limit.unwrap_or(usize::MAX));
        if limit < self.max_message_bytes {
            return Err(ConnectorError::invalid(format!(
                "the stream `{name}` takes messages of at most {limit} bytes; set the sink's `max_message_bytes` to that"
            )));
        }
        Ok(stream)
    }
}

#[async_trait]
impl<T: Serialize + 'static> Sink<T> for NatsSink<T> {
    fn describe(&self) -> String {
        format!(
            "NATS subject {} as {}, at most {} bytes",
            self.subjects(),
            self.encoding.describe(),
            self.max_message_bytes
        )
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce
    }

    fn caveat(&self) -> Option<&'static str> {
        Some("and the stream drops repeats within its duplicate window")
    }

    fn encode(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        let token = self.key.as_ref().map(|key| subject::token(&key(result)?)).transpose()?;
        let mut payload = Vec::new();
        self.encoding.encode_message(result, &mut payload)?;
        let (size, limit) = (payload.len() + HEADER_BYTES, self.max_message_bytes);
        if size > limit {
            return Err(format!("its message would be {size} bytes, and `max_message_bytes` is {limit}"));
        }
        pack(token.as_ref().map(String::as_bytes), out)?;
        out.append(&mut payload);
        Ok(())
    }

    async fn verify(&self, _: Option<&[u8]>) -> Result<(), ConnectorError> {
        self.connect().await.map(drop)
    }

    async fn open(&self, takeover: Takeover) -> Result<Opened, ConnectorError> {
        let stream = self.connect().await?;
        let inbox = stream.connection.client().new_inbox();
        let answers = stream.connection.client().subscribe(format!("{inbox}.*")).await;
        let answers = answers.map_err(|error| stream.explain(unanswered(error)))?;
        let (subject, stored) = (self.subject.clone(), self.stored.clone());
        Ok(Opened::new(Writer { stream, subject, share: takeover.id, inbox, answers, stored }))
    }
}

struct Writer {
    stream: NatsStream,
    subject: String,
    /// Starts each id. Two jobs, or two sinks of one, can give their results the same ids, and share a stream.
    share: String,
    inbox: String,
    answers: Subscriber,
    stored: StoredResults,
}

impl Writer {
    /// Its answer will name `index`.
    async fn publish(&self, index: usize, result: &Output<'_>) -> Result<(), ConnectorError> {
        let (token, payload) = unpack(result.bytes)?;
        let subject = match token {
            Some(token) => format!("{}.{}", self.subject, String::from_utf8_lossy(token)),
            None => self.subject.clone(),
        };
        let mut headers = HeaderMap::new();
        headers.insert(NATS_MESSAGE_ID, format!("{}-{}", self.share, result.id));
        let (connection, inbox) = (&self.stream.connection, format!("{}.{index}", self.inbox));
        let sending =
            connection.client().publish_with_reply_and_headers(subject, inbox, headers, payload.to_vec().into());
        let sent = connection.within(SILENCE, async { sending.await.map_err(unanswered) }).await;
        sent.map_err(|fault| self.stream.explain(fault))
    }

    /// The next answer, and the index that it names.
    async fn answer(&mut self) -> Result<(usize, Result<(), RequestError>), RequestError> {
        let next = async { self.answers.next().await.ok_or_else(|| unanswered("the connection was closed")) };
        let answer = self.stream.connection.within(SILENCE, next).await?;
        let index = answer.subject.rsplit('.').next().and_then(|index| index.parse().ok());
        Ok((index.ok_or_else(|| unanswered("an answer names no message"))?, acknowledgement(&answer)))
    }

    /// Publishes `results`, and adds those that the stream took to `stored`, even if it refused others.
    async fn write_window(
        &mut self,
        results: &[&Output<'_>],
        stored: &mut Vec<ResultId>,
    ) -> Result<(), ConnectorError> {
        for (index, result) in results.iter().enumerate() {
            self.publish(index, result).await?;
        }
        let mut outcome = Ok(());
        for _ in results {
            match self.answer().await.map_err(|fault| self.stream.explain(fault))? {
                (index, Ok(())) => stored.extend(results.get(index).map(|result| result.id)),
                (_, refusal) => outcome = outcome.and(refusal),
            }
        }
        outcome.map_err(|fault| self.stream.explain(fault))
    }
}

fn acknowledgement(answer: &async_nats::Message) -> Result<(), RequestError> {
    /// An answer without this came from some other subscriber.
    #[derive(Deserialize)]
    struct Acknowledgement {
        seq: u64,
    }
    if answer.status == Some(StatusCode::NO_RESPONDERS) {
        return Err(RequestError::NoResponders);
    }
    match read_reply::<Acknowledgement>(&answer.payload)?.seq {
        // NATS 2.10 notes a replicated message's id before it stores it, and keeps the note if it then refuses it.
        0 => Err(unanswered(
            "it takes a message that it hasn't stored for a repeat; if it was full, it will take the message once it \
             has room and its duplicate window has passed",
        )),
        _ => Ok(()),
    }
}

#[async_trait]
impl SinkWriter for Writer {
    async fn write(&mut self, results: &[Output<'_>], _marks: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        let (mut stored, mut taken) = (self.stored.clone().lock_owned().await, Vec::new());
        let unsent: Vec<_> = results.iter().filter(|result| !stored.contains(&result.id)).collect();
        for window in unsent.chunks(WINDOW) {
            if let Err(error) = self.write_window(window, &mut taken).await {
                stored.extend(taken);
                return Err(error);
            }
        }
        if unsent.len() < results.len() {
            results.iter().for_each(|result| _ = stored.remove(&result.id));
        }
        Ok(Vec::new())
    }
}
