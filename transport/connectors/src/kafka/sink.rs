//! The sink: one record for each result.

use std::sync::Arc;

use async_trait::async_trait;
use serde::Serialize;

use super::batch_size::BatchSize;
use super::client::{self, Consumer, Detached};
use super::topic::Topic;
use super::writer;
use crate::format::{Encoding, Syntax};
use crate::message::pack_checked;
use crate::{ConnectorError, Guarantee, Opened, Sink, Takeover, blocking};

/// librdkafka's default for `message.max.bytes`, a little under that of a topic.
const MAX_RECORD_BYTES: usize = 1_000_000;
/// More than the framing of one record and its batch.
const FRAMING_BYTES: usize = 100;

/// Writes each result to `topic` as JSON, exactly once for readers of committed records. `brokers` is `host:port`, or
/// several with commas between.
pub fn sink<T: Serialize + 'static>(brokers: impl Into<String>, topic: impl Into<String>) -> KafkaSink<T> {
    let topic = Arc::new(Topic::new(brokers.into(), topic.into()));
    let value = Payload::Encoded(Encoding::new(Syntax::JsonLines));
    KafkaSink { topic, key: None, value, allows_repeats: false, batch_size: BatchSize::default() }
}

type BytesOf<T> = Box<dyn Fn(&T) -> Result<Vec<u8>, String> + Send + Sync>;

enum Payload<T> {
    Encoded(Encoding),
    Custom(BytesOf<T>),
}

/// See [`sink`].
#[must_use]
pub struct KafkaSink<T> {
    topic: Arc<Topic>,
    key: Option<BytesOf<T>>,
    value: Payload<T>,
    allows_repeats: bool,
    batch_size: BatchSize,
}

impl<T> KafkaSink<T> {
    /// Gives each record a key, which picks the same partition as it does with Java's producer. Without one, records
    /// are spread over the partitions, and so have no order.
    pub fn key<K: Into<Vec<u8>>>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        self.try_key(move |result| Ok(key(result)))
    }

    /// The same, where an error rejects the result, with that cause.
    pub fn try_key<K: Into<Vec<u8>>>(self, key: impl Fn(&T) -> Result<K, String> + Send + Sync + 'static) -> Self {
        Self { key: Some(Box::new(move |result| key(result).map(Into::into))), ..self }
    }

    /// Writes payloads this way. A CSV payload is one row, with no header.
    pub fn encoding(self, encoding: Encoding) -> Self {
        Self { value: Payload::Encoded(encoding), ..self }
    }

    /// Writes what `value` makes as the payload, as for a binary format.
    pub fn value<V: Into<Vec<u8>>>(self, value: impl Fn(&T) -> V + Send + Sync + 'static) -> Self {
        Self { value: Payload::Custom(Box::new(move |result| Ok(value(result).into()))), ..self }
    }

    /// Sets one of librdkafka's properties, such as `compression.type`. `transactional.id` is taken as the start of the
    /// names of the sink's transactional id and consumer groups, which is otherwise `keyweir`.
    pub fn property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        Arc::make_mut(&mut self.topic).properties.insert(name.into(), value.into());
        self
    }

    /// Goes on with a warning if Kafka has lost the sink's marks, and so its last results may be written twice. By
    /// default the job then stops.
    pub fn allow_repeats(self) -> Self {
        Self { allows_repeats: true, ..self }
    }

    fn max_record_bytes(&self) -> usize {
        self.topic.property("message.max.bytes").and_then(|limit| limit.parse().ok()).unwrap_or(MAX_RECORD_BYTES)
    }
}

#[async_trait]
impl<T: Serialize + 'static> Sink<T> for KafkaSink<T> {
    /// A writer that has another transactional id would find no marks, and another limit would reject other results than
    /// the marks have counted. The brokers may move.
    fn describe(&self) -> String {
        let value = match &self.value {
            Payload::Encoded(encoding) => encoding.describe(),
            Payload::Custom(_) => "a format of the program's own".to_owned(),
        };
        // Any property may be a secret.
        let id = self.topic.property("transactional.id").map(|id| crc32fast::hash(id.as_bytes()));
        let owner = id.map(|id| format!(", with a transactional.id whose checksum is {id:08x}")).unwrap_or_default();
        format!("the Kafka topic {} as {value}, up to {} bytes{owner}", self.topic.name, self.max_record_bytes())
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn caveat(&self) -> Option<&'static str> {
        Some("for readers of committed records")
    }

    fn encode(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        let (key, limit) = (self.key.as_ref().map(|key| key(result)).transpose()?, self.max_record_bytes());
        let write = |out: &mut Vec<u8>| match &self.value {
            Payload::Encoded(encoding) => encoding.encode_message(result, out),
            Payload::Custom(value) => value(result).map(|bytes| out.extend(bytes)),
        };
        pack_checked(key.as_deref(), out, write, |size| match size + FRAMING_BYTES <= limit {
            true => Ok(()),
            false => Err(format!("it has {size} bytes, too many for the Kafka property message.max.bytes of {limit}")),
        })
    }

    /// A tombstone: the key with no value.
    fn encode_deletion(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        let key = self.key.as_ref().ok_or("a record with no key can't be deleted")?(result)?;
        if key.len() + FRAMING_BYTES > self.max_record_bytes() {
            return Err(format!("its key has {} bytes, too many for the Kafka property message.max.bytes", key.len()));
        }
        out.push(writer::TOMBSTONE);
        out.extend(key);
        Ok(())
    }

    async fn verify(&self, _: Option<&[u8]>) -> Result<(), ConnectorError> {
        let topic = self.topic.clone();
        blocking::run_detached(move || {
            let consumer: Consumer = client::create(&topic, &mut topic.config(&[])?)?;
            client::listen(&consumer);
            client::count_partitions(&Detached::new(consumer)).map(drop)
        })
        .await
    }

    async fn open(&self, takeover: Takeover) -> Result<Opened, ConnectorError> {
        self.verify(None).await?;
        let (topic, batch_size, allows_repeats) = (self.topic.clone(), self.batch_size.clone(), self.allows_repeats);
        blocking::run_detached(move || writer::take_over(&topic, &takeover, batch_size, allows_repeats)).await
    }
}
