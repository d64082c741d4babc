//! Pulls a stream's messages in order, through a consumer that nothing depends on: it is never acknowledged, and the
//! server removes it when it is left alone.

use std::time::Duration;

use async_nats::{StatusCode, Subscriber};
use futures_util::StreamExt;
use keyweir_bus::nats::RequestError;
use keyweir_state::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::server::unanswered;
use super::stream::{MessageStamp, NatsStream, StreamConfig};

const REMOVED_AFTER: Duration = Duration::from_secs(30);
/// How long the server holds a pull for which it has nothing.
const LONG_POLL: Duration = Duration::from_millis(500);
/// A pull that has had no message and no end for this long was lost, as when the server that had it died.
const SILENCE: Duration = Duration::from_secs(5);
/// The server counts a message's subjects against a pull's bytes too.
const SUBJECT_BYTES: usize = 16 << 10;

/// A message, and its place in the stream.
pub(super) struct Pulled {
    pub stored: MessageStamp,
    pub message: async_nats::Message,
    /// Whether the consumer had no more when it sent this one.
    pub is_newest: bool,
}

pub(super) struct Consumer {
    pull_subject: String,
    inbox: String,
    replies: Subscriber,
    /// The consumer numbers what it sends, which shows a loss on the way.
    received: u64,
    pulls: u64,
    used_at: Instant,
    removed_after: Duration,
    /// The most messages that the server lets one request ask for.
    max_batch: usize,
    pub is_filtered: bool,
    /// The last sequence that it passed over when it was made.
    pub starts_after: u64,
}

#[derive(Deserialize)]
struct Created {
    name: String,
    config: Granted,
    delivered: Delivered,
}

#[derive(Deserialize)]
struct Granted {
    max_batch: Option<usize>,
}

#[derive(Deserialize)]
struct Delivered {
    stream_seq: u64,
}

impl Consumer {
    /// Starts at `sequence`, or at the oldest message if that is later.
    pub async fn from_sequence(
        stream: &NatsStream,
        limits: &StreamConfig,
        filter: Option<&str>,
        sequence: u64,
    ) -> Result<Self, RequestError> {
        let start = json!({ "deliver_policy": "by_start_sequence", "opt_start_seq": sequence.max(1) });
        Self::create(stream, limits, filter, start).await
    }

    pub async fn from_time(stream: &NatsStream, limits: &StreamConfig, time: Timestamp) -> Result<Self, RequestError> {
        Self::create(stream, limits, None, json!({ "deliver_policy": "by_start_time", "opt_start_time": time })).await
    }

    async fn create(
        stream: &NatsStream,
        limits: &StreamConfig,
        filter: Option<&str>,
        mut config: Value,
    ) -> Result<Self, RequestError> {
        let longest = limits.consumer_limits.inactive_threshold.filter(|nanos| *nanos > 0).map(Duration::from_nanos);
        let removed_after = REMOVED_AFTER.min(longest.unwrap_or(Duration::MAX));
        config["ack_policy"] = "none".into();
        config["mem_storage"] = true.into();
        config["num_replicas"] = 1.into();
        config["inactive_threshold"] = (removed_after.as_nanos() as u64).into();
        config["filter_subject"] = filter.unwrap_or_default().into();
        let (NatsStream { connection, name }, inbox) = (stream, stream.connection.client().new_inbox());
        let replies = connection.client().subscribe(format!("{inbox}.*")).await.map_err(unanswered)?;
        let request = json!({ "stream_name": name, "config": config });
        let created: Created = connection.call(&format!("CONSUMER.CREATE.{name}"), &request).await?;
        Ok(Self {
            pull_subject: format!("$JS.API.CONSUMER.MSG.NEXT.{name}.{}", created.name),
            inbox,
            replies,
            received: 0,
            pulls: 0,
            used_at: Instant::now(),
            removed_after,
            max_batch: created.config.max_batch.filter(|most| *most > 0).unwrap_or(usize::MAX),
            is_filtered: filter.is_some(),
            starts_after: created.delivered.stream_seq,
        })
    }

    /// Whether the server may have removed it, while backpressure kept its reader waiting.
    pub fn is_stale(&self) -> bool {
        self.used_at.elapsed() > self.removed_after / 2
    }

    /// Up to `most` of the messages that are there now. If `waits`, it waits a little for all of them.
    pub async fn pull(&mut self, stream: &NatsStream, most: usize, waits: bool) -> Result<Vec<Pulled>, RequestError> {
        let whole_room = stream.connection.client().max_payload().max(1 << 20) + SUBJECT_BYTES;
        let (mut messages, mut bytes) = (Vec::<Pulled>::new(), 0);
        // The server may allow only small requests, and a chunk of each would be slow.
        loop {
            let asked = self.max_batch.min(most - messages.len());
            let answer = self.request(stream, asked, whole_room, waits).await?;
            let has_more = answer.len() == asked && answer.last().is_some_and(|last| !last.is_newest);
            bytes += answer.iter().map(|pulled| pulled.message.length).sum::<usize>();
            messages.extend(answer);
            if !has_more || messages.len() == most || bytes >= whole_room / 2 {
                return Ok(messages);
            }
        }
    }

    async fn request(
        &mut self,
        stream: &NatsStream,
        most: usize,
        mut room: usize,
        waits: bool,
    ) -> Result<Vec<Pulled>, RequestError> {
        let (connection, client) = (&stream.connection, stream.connection.client());
        let expires = if waits { LONG_POLL.as_nanos() as u64 } else { 0 };
        let request = json!({ "batch": most, "max_bytes": room, "no_wait": !waits, "expires": expires });
        (self.pulls, self.used_at) = (self.pulls + 1, Instant::now());
        let reply = format!("{}.{}", self.inbox, self.pulls);
        let sending = client.publish_with_reply(self.pull_subject.clone(), reply.clone(), request.to_string().into());
        connection.within(SILENCE, async { sending.await.map_err(unanswered) }).await?;

        let mut messages = Vec::new();
        while messages.len() < most && room > 0 {
            let next = async { self.replies.next().await.ok_or_else(|| unanswered("the connection was closed")) };
            let message = connection.within(SILENCE, next).await?;
            let is_too_large = message.description.as_ref().is_some_and(|text| text.contains("MaxBytes"));
            match message.status {
                None => {}
                // The end of an earlier pull, which had all its messages already.
                Some(_) if message.subject.as_str() != reply => continue,
                Some(StatusCode::NOT_FOUND | StatusCode::TIMEOUT) => break,
                Some(_) if is_too_large && !messages.is_empty() => break,
                Some(StatusCode::NO_RESPONDERS) => return Err(RequestError::NoResponders),
                Some(status) => {
                    return Err(unanswered(format!("{} (status {status})", message.description.unwrap_or_default())));
                }
            }
            self.received += 1;
            let numbers = message.reply.as_ref().and_then(|subject| numbers(subject));
            let Some(Numbers { stored, pending, .. }) = numbers.filter(|it| it.delivery == self.received) else {
                return Err(unanswered("a message was lost on its way from the server"));
            };
            room = room.saturating_sub(message.length);
            messages.push(Pulled { stored, message, is_newest: pending == 0 });
        }
        Ok(messages)
    }
}

#[derive(Debug, PartialEq, Eq)]
struct Numbers {
    stored: MessageStamp,
    /// The consumer's number for the message, and how many more it has.
    delivery: u64,
    pending: u64,
}

/// What a message's reply subject holds. Newer servers put a domain and an account before the stream's name.
fn numbers(reply: &str) -> Option<Numbers> {
    let tokens: Vec<_> = reply.strip_prefix("$JS.ACK.")?.split('.').collect();
    let [seq, delivery, time, pending, ..] = tokens.get(if tokens.len() == 7 { 3 } else { 5 }..)? else { return None };
    let stored = MessageStamp { seq: seq.parse().ok()?, time: Timestamp::from_nanos(time.parse().ok()?) };
    Some(Numbers { stored, delivery: delivery.parse().ok()?, pending: pending.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_reply_subject_are_read() {
        let expected = Some(Numbers {
            stored: MessageStamp { seq: 42, time: Timestamp::from_nanos(1700) },
            delivery: 7,
            pending: 9,
        });
        assert_eq!(numbers("$JS.ACK.trades.c1.1.42.7.1700.9"), expected);
        assert_eq!(numbers("$JS.ACK._.HASH.trades.c1.1.42.7.1700.9"), expected);
        assert_eq!(numbers("$JS.ACK.hub.HASH.trades.c1.1.42.7.1700.9.extra"), expected);
        assert_eq!([numbers("$JS.ACK.trades"), numbers("_INBOX.a")], [None, None]);
    }
}
