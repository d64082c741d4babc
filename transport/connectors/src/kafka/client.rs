//! Makes librdkafka's clients, and asks them about a topic. Every call here blocks.

use std::ops::Deref;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::lock;
use super::reports::Reports;
use super::topic::{Topic, without_value};
use crate::{ConnectorError, blocking};

/// How long a broker has to answer a small request.
pub(super) const ANSWER_TIME: Duration = Duration::from_secs(4);
/// A refused password shows within this, and then there is no need to wait on.
const FIRST_ANSWER_TIME: Duration = Duration::from_secs(1);
/// A topic that was just made may take this long to be known to every broker.
const PROPAGATION_TIME: Duration = Duration::from_secs(2);

pub(super) type Consumer = BaseConsumer<Reports>;

pub(super) fn create<C>(topic: &Arc<Topic>, config: &mut ClientConfig) -> Result<C, ConnectorError>
where
    C: FromClientConfigAndContext<Reports>,
{
    // Otherwise OpenSSL frees its globals as the process exits, under the threads of clients that are still closing.
    openssl_sys::init();
    let level = if config.get("debug").is_some() { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Emerg };
    config.set_log_level(level).create_with_context(Reports::new(topic.clone())).map_err(|error| {
        ConnectorError::invalid(format!("the properties for {topic} are wrong: {}", without_value(&error)))
    })
}

/// A consumer that knows `group`, and never joins it.
pub(super) fn consumer(topic: &Arc<Topic>, mut config: ClientConfig, group: &str) -> Result<Consumer, ConnectorError> {
    create(topic, config.set("group.id", group).set("enable.auto.commit", "false")).inspect(listen)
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
    // Whoever returns from here knows all that was reported before, even if another thread took it off the queue.
    let (reports, mut silent_polls) = (consumer.context(), 0);
    let _turn = lock(&reports.listening);
    // A poll that meets a line of the log, or another event that is no error, also gives nothing.
    while silent_polls < 50 {
        silent_polls += usize::from(consumer.poll(Duration::ZERO).is_none() && !reports.take_has_logged());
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
