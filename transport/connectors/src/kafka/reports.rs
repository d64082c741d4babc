//! What librdkafka's clients report, and what their errors mean.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientContext, Message as _};

use super::lock;
use super::topic::Topic;
use crate::ConnectorError;

/// What a client has said while it was polled. A call that fails says only that it timed out; the cause is here.
pub(super) struct Reports {
    pub topic: Arc<Topic>,
    trouble: Mutex<Option<(Code, String)>>,
    is_cut_off: AtomicBool,
    /// Why a producer's first lost record was lost.
    pub undelivered: Mutex<Option<KafkaError>>,
    /// The offset of a producer's last record in each partition.
    pub delivered: Mutex<BTreeMap<i32, i64>>,
    /// Held while a consumer's reports are taken in.
    pub listening: Mutex<()>,
    has_logged: AtomicBool,
    /// The first id that the topic had, and whether it has had another since.
    topic_id: OnceLock<String>,
    is_topic_replaced: AtomicBool,
}

impl ClientContext for Reports {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        super::oauth::fetch(|name| self.topic.property(name))
    }

    /// Its lines name brokers and users, which may be secrets, so they are shown only to those who ask.
    fn log(&self, _: RDKafkaLogLevel, facility: &str, line: &str) {
        self.has_logged.store(true, Relaxed);
        if let Some(id) = topic_id(line, &self.topic.name) {
            self.is_topic_replaced.fetch_or(*self.topic_id.get_or_init(|| id.clone()) != id, Relaxed);
        }
        if self.topic.property("debug").is_some() {
            tracing::warn!("librdkafka: {facility} {line}");
        }
    }

    fn stats_raw(&self, _: &[u8]) {}

    fn error(&self, error: KafkaError, reason: &str) {
        match code(&error) {
            Code::PartitionEOF => {}
            Code::AllBrokersDown => self.is_cut_off.store(true, Relaxed),
            code => {
                let mut trouble = lock(&self.trouble);
                if !trouble.as_ref().is_some_and(is_refusal) {
                    *trouble = Some((code, reason.to_owned()));
                }
            }
        }
    }
}

impl ConsumerContext for Reports {}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        match result {
            Ok(record) => drop(lock(&self.delivered).insert(record.partition(), record.offset())),
            Err((error, _)) => {
                lock(&self.undelivered).get_or_insert_with(|| error.clone());
            }
        }
    }
}

pub(super) fn code(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

pub(super) fn is_too_large(error: &KafkaError) -> bool {
    matches!(code(error), Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)
}

/// The id that a line of the log gives the topic `name`, spelt as Kafka's own tools do.
///
/// rdkafka has no safe call for it. With `debug=metadata`, librdkafka logs each id before it fetches anything by it.
fn topic_id(line: &str, name: &str) -> Option<String> {
    let (topic, ids) = line.split_once(" changed id from ")?;
    let (_, id) = ids.split_once(" to ").filter(|_| topic.rsplit(' ').next() == Some(name))?;
    id.contains(|digit| digit != 'A').then(|| id.replace('+', "-").replace('/', "_"))
}

/// Whether a handshake failed for good. One that a lost connection cut short has the same codes.
fn is_refusal((code, reason): &(Code, String)) -> bool {
    let reason = reason.to_ascii_lowercase();
    match code {
        Code::Authentication => !["transport", "disconnect", "timed out"].iter().any(|word| reason.contains(word)),
        Code::SSL => reason.contains("certificate"),
        _ => false,
    }
}

impl Reports {
    pub fn new(topic: Arc<Topic>) -> Self {
        Self {
            topic,
            trouble: Mutex::default(),
            is_cut_off: AtomicBool::default(),
            undelivered: Mutex::default(),
            delivered: Mutex::default(),
            listening: Mutex::default(),
            has_logged: AtomicBool::default(),
            topic_id: OnceLock::new(),
            is_topic_replaced: AtomicBool::default(),
        }
    }

    /// Whether a line was logged since this was last asked.
    pub fn take_has_logged(&self) -> bool {
        self.has_logged.swap(false, Relaxed)
    }

    /// The topic's id, unless the brokers are too old to give one.
    pub fn topic_id(&self) -> Option<String> {
        self.topic_id.get().cloned()
    }

    /// Whether the topic was made again while this client was using it.
    pub fn is_topic_replaced(&self) -> bool {
        self.is_topic_replaced.load(Relaxed)
    }

    /// Whether every connection was lost since this was last asked.
    pub fn take_cut_off(&self) -> bool {
        self.is_cut_off.swap(false, Relaxed)
    }

    /// Forgets what went wrong before something that went right.
    pub fn forget(&self) {
        *lock(&self.trouble) = None;
    }

    pub fn refusal(&self) -> Option<ConnectorError> {
        let (_, reason) = lock(&self.trouble).clone().filter(is_refusal)?;
        Some(ConnectorError::invalid(format!("can't connect to {}: {reason}; check the properties", self.topic)))
    }

    pub fn explain(&self, error: &KafkaError) -> ConnectorError {
        let (topic, code) = (&self.topic, code(error));
        let cause = if let KafkaError::Transaction(error) = error { error.string() } else { code.to_string() };
        match code {
            Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed
            | Code::ClusterAuthorizationFailed => {
                ConnectorError::invalid(format!("this user may not use {topic}: {cause}; check the broker's ACLs"))
            }
            Code::InvalidTopic | Code::InvalidTransactionTimeout | Code::OffsetMetadataTooLarge => {
                ConnectorError::invalid(format!("can't use {topic}: {cause}"))
            }
            _ if is_too_large(error) => ConnectorError::failed(format!(
                "a record is too large for {topic}; raise the topic's max.message.bytes, and resume the job"
            )),
            Code::InvalidRecord | Code::PolicyViolation => ConnectorError::failed(format!(
                "{topic} refused a record: {cause}; a compacted topic takes only records that have a key"
            )),
            Code::AutoOffsetReset | Code::OffsetOutOfRange => {
                ConnectorError::transient(format!("{topic} no longer has the offset that was being read"))
            }
            Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch => ConnectorError::transient(format!(
                "another writer took over {topic}, or a transaction ran out of time: {cause}"
            )),
            _ => self.refusal().unwrap_or_else(|| {
                let cause = lock(&self.trouble).clone().map_or(cause, |(_, reason)| reason);
                ConnectorError::transient(format!("can't reach {topic}: {cause}"))
            }),
        }
    }
}
