//! Makes librdkafka's clients, asks them about a topic, and says what their errors mean. Every call here blocks.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message as _, Offset, TopicPartitionList};

use super::lock;
use super::topic::{Topic, without_value};
use crate::{ConnectorError, blocking};

/// How long a broker has to answer a small request.
pub(super) const ANSWER_TIME: Duration = Duration::from_secs(4);
/// A refused password shows within this, and then there is no need to wait on.
const FIRST_ANSWER_TIME: Duration = Duration::from_secs(1);
/// A topic that was just made may take this long to be known to every broker.
const PROPAGATION_TIME: Duration = Duration::from_secs(2);

pub(super) type Consumer = BaseConsumer<Reports>;

/// What a client has said while it was polled. A call that fails says only that it timed out; the cause is here.
pub(super) struct Reports {
    pub topic: Arc<Topic>,
    trouble: Mutex<Option<(Code, String)>>,
    is_cut_off: AtomicBool,
    /// Why a producer's first lost record was lost.
    pub undelivered: Mutex<Option<KafkaError>>,
    /// The offset after a producer's last record in partition 0.
    pub first_partition_end: AtomicI64,
}

impl ClientContext for Reports {
    /// Its lines name brokers and users, which may be secrets, so they are shown only to those who ask.
    fn log(&self, _: RDKafkaLogLevel, facility: &str, line: &str) {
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
            Ok(record) if record.partition() == 0 => self.first_partition_end.store(record.offset() + 1, Relaxed),
            Ok(_) => {}
            Err((error, _)) => {
                lock(&self.undelivered).get_or_insert_with(|| error.clone());
            }
        }
    }
}

pub(super) fn code(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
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
    /// Whether every connection was lost since this was last asked.
    pub fn take_cut_off(&self) -> bool {
        self.is_cut_off.swap(false, Relaxed)
    }

    /// Forgets what went wrong before something that went right.
    pub fn forget(&self) {
        *lock(&self.trouble) = None;
    }

    fn refusal(&self) -> Option<ConnectorError> {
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
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => ConnectorError::failed(format!(
                "a record is too large for {topic}; raise the topic's max.message.bytes, and resume the job"
            )),
            Code::InvalidRecord | Code::PolicyViolation => ConnectorError::failed(format!(
                "{topic} refused a record: {cause}; a compacted topic takes only records that have a key"
            )),
            Code::BadCompression | Code::NotImplemented => {
                ConnectorError::failed(format!("{topic} has records that can't be read: {cause}"))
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

pub(super) fn create<C>(topic: &Arc<Topic>, config: &mut ClientConfig) -> Result<C, ConnectorError>
where
    C: FromClientConfigAndContext<Reports>,
{
    // Otherwise OpenSSL frees its globals as the process exits, under the threads of clients that are still closing.
    openssl_sys::init();
    let reports = Reports {
        topic: topic.clone(),
        trouble: Mutex::default(),
        is_cut_off: AtomicBool::default(),
        undelivered: Mutex::default(),
        first_partition_end: AtomicI64::default(),
    };
    let level = if topic.property("debug").is_some() { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Emerg };
    config.set_log_level(level).create_with_context(reports).map_err(|error| {
        ConnectorError::invalid(format!("the properties for {topic} are wrong: {}", without_value(&error)))
    })
}

/// A consumer that knows `group`, and never joins it.
pub(super) fn consumer(topic: &Arc<Topic>, mut config: ClientConfig, group: &str) -> Result<Consumer, ConnectorError> {
    create(topic, config.set("group.id", group).set("enable.auto.commit", "false"))
}

/// Closing a client can wait for a broker that is down, so this does it on a thread of its own.
pub(super) struct Detached<C: Send + 'static>(Option<C>);

impl<C: Send + 'static> Detached<C> {
    pub fn new(client: C) -> Self {
        Self(Some(client))
    }
}

impl<C: Send + 'static> Deref for Detached<C> {
    type Target = C;

    fn deref(&self) -> &C {
        self.0.as_ref().expect("it is there until it is dropped")
    }
}

impl<C: Send + 'static> Drop for Detached<C> {
    fn drop(&mut self) {
        let client = self.0.take();
        let _ = blocking::spawn(move || drop(client));
    }
}

/// Takes in what `consumer` has to report. Records come by their partitions' own queues, so none is lost here.
pub(super) fn listen(consumer: &Consumer) {
    let mut silent_polls = 0;
    // A poll that meets a line of the log also gives nothing.
    while silent_polls < 50 {
        silent_polls += usize::from(consumer.poll(Duration::ZERO).is_none());
    }
}

/// The answer to a request, or the real reason why there was none.
pub(super) fn answer<T>(consumer: &Consumer, result: KafkaResult<T>) -> Result<T, ConnectorError> {
    listen(consumer);
    let reports = consumer.context();
    result.inspect(|_| reports.forget()).map_err(|error| reports.explain(&error))
}

/// How many partitions the topic has.
pub(super) fn count_partitions(consumer: &Consumer) -> Result<i32, ConnectorError> {
    let (reports, started) = (consumer.context(), Instant::now());
    let topic = &reports.topic;
    loop {
        let ask = |time| answer(consumer, consumer.fetch_metadata(Some(&topic.name), time));
        let metadata = ask(FIRST_ANSWER_TIME).or_else(|_| reports.refusal().map_or_else(|| ask(ANSWER_TIME), Err))?;
        let found = metadata.topics().first();
        let count = found.map_or(0, |found| found.partitions().len());
        match found.and_then(|found| found.error()).map(Code::from) {
            None if count > 0 => return Ok(count as i32),
            None | Some(Code::UnknownTopicOrPartition | Code::LeaderNotAvailable)
                if started.elapsed() < PROPAGATION_TIME =>
            {
                thread::sleep(Duration::from_millis(100));
            }
            Some(Code::UnknownTopicOrPartition) => {
                let Topic { name, brokers, .. } = &**topic;
                return Err(ConnectorError::invalid(format!(
                    "Kafka at {brokers} has no topic `{name}`; check the name, or create it"
                )));
            }
            other => return Err(reports.explain(&KafkaError::MetadataFetch(other.unwrap_or(Code::LeaderNotAvailable)))),
        }
    }
}

/// For each of `partitions`, the offset at `point`: the beginning, the end of what is committed, or a time in
/// milliseconds. It is `None` where no record is as late as that time.
pub(super) fn offsets(
    consumer: &Consumer,
    partitions: &[i32],
    point: Offset,
    patience: Duration,
) -> Result<Vec<Option<i64>>, ConnectorError> {
    let name = &consumer.context().topic.name;
    let ask = || {
        let mut list = TopicPartitionList::new();
        partitions.iter().try_for_each(|partition| list.add_partition_offset(name, *partition, point))?;
        let list = consumer.offsets_for_times(list, patience)?;
        let offset = |partition: &i32| {
            let found = list.find_partition(name, *partition).ok_or(KafkaError::OffsetFetch(Code::UnknownPartition))?;
            found.error().map(|()| if let Offset::Offset(offset) = found.offset() { Some(offset) } else { None })
        };
        partitions.iter().map(offset).collect()
    };
    if partitions.is_empty() { Ok(Vec::new()) } else { answer(consumer, ask()) }
}
