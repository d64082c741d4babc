//! The one consumer that all of a source's readers share, and the thread that watches over it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::KafkaResult;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use super::client::{self, ANSWER_TIME, Consumer};
use super::lock;
use super::monitor::Monitor;
use super::position::TopicIdentity;
use super::reports::Reports;
use super::settings::TopicSettings;
use super::topic::Topic;
use crate::{ConnectorError, blocking};

const DEFAULTS: &[(&str, &str)] = &[
    // These two bound what is fetched ahead for each partition.
    ("queued.max.messages.kbytes", "4096"),
    ("queued.min.messages", "20000"),
    // A partition whose queue was full waits for the first, and for the second while the others are quiet.
    ("fetch.queue.backoff.ms", "10"),
    ("fetch.wait.max.ms", "100"),
];

const TICK: Duration = Duration::from_millis(100);
/// A broker that has gone silent looks like a quiet topic, so each partition's leader is asked something this often.
const PULSE_INTERVAL: Duration = Duration::from_secs(1);
/// The answer may be queued behind a large fetch on a slow link.
const PULSE_PATIENCE: Duration = Duration::from_secs(20);
/// A session outlives its last user by this much, to serve the next step of the same job.
const LINGER: Duration = Duration::from_secs(1);
/// How often it is asked whether the topic is compacted, which can be changed at any time.
const POLICY_INTERVAL: Duration = Duration::from_secs(60);

/// The settings of a consumer that reads records.
pub(super) fn reading_config(topic: &Topic) -> Result<ClientConfig, ConnectorError> {
    let mut config = topic.config(DEFAULTS)?;
    config.set("auto.offset.reset", "error").set("enable.partition.eof", "true");
    config.set("isolation.level", "read_committed").set("check.crcs", "true");
    Ok(config)
}

/// The consumer group that shows a source's offsets.
pub(super) fn group(topic: &Topic) -> &str {
    topic.property("group.id").unwrap_or("keyweir")
}

/// The topic as it is now.
pub(super) struct Survey {
    pub identity: TopicIdentity,
    pub partitions: i32,
    /// The offsets of the partitions that were asked for.
    pub held: BTreeMap<i32, Range<i64>>,
}

/// Gives out a source's session, and makes a new one when that has failed or ended.
pub(super) struct Sessions {
    pub topic: Arc<Topic>,
    current: Mutex<Weak<KafkaSession>>,
}

impl Sessions {
    pub fn new(topic: Topic) -> Arc<Self> {
        Arc::new(Self { topic: Arc::new(topic), current: Mutex::default() })
    }

    /// Runs `work` where it may block. With `partition`, the session is one in which that has not been read before,
    /// so no record from an earlier reader's offset can be on its way.
    pub async fn with<T: Send + 'static>(
        self: &Arc<Self>,
        partition: Option<i32>,
        work: impl FnOnce(&Arc<KafkaSession>) -> Result<T, ConnectorError> + Send + 'static,
    ) -> Result<T, ConnectorError> {
        let sessions = self.clone();
        blocking::run_detached(move || {
            let session = sessions.get(partition)?;
            work(&session).inspect_err(|error| session.fail(error.clone()))
        })
        .await
    }

    fn get(&self, partition: Option<i32>) -> Result<Arc<KafkaSession>, ConnectorError> {
        let mut current = lock(&self.current);
        let claim = |session: &KafkaSession| {
            let mut partitions = lock(&session.partitions);
            partition.is_none_or(|it| !partitions.contains_key(&it) && partitions.insert(it, false).is_none())
        };
        if let Some(session) = current.upgrade().filter(|session| session.check().is_ok() && claim(session)) {
            return Ok(session);
        }
        let session = KafkaSession::start(&self.topic)?;
        claim(&session);
        *current = Arc::downgrade(&session);
        Ok(session)
    }
}

pub(super) struct KafkaSession {
    pub consumer: Arc<Consumer>,
    pub monitor: Monitor,
    /// Each partition that it has been asked for, and whether it is being read.
    partitions: Mutex<BTreeMap<i32, bool>>,
    fault: OnceLock<ConnectorError>,
    last_pulse: Mutex<Instant>,
    may_compact: AtomicBool,
    policy_asked_at: Mutex<Option<Instant>>,
}

impl KafkaSession {
    fn start(topic: &Arc<Topic>) -> Result<Arc<Self>, ConnectorError> {
        let (mut config, group) = (reading_config(topic)?, group(topic));
        // That is how the topic's id is known.
        let debug = topic.property("debug").filter(|debug| !debug.is_empty());
        config.set("debug", debug.map_or("metadata".to_owned(), |debug| format!("{debug},metadata")));
        let session = Arc::new(Self {
            consumer: Arc::new(client::consumer(topic, config, group)?),
            monitor: Monitor::start(topic.clone(), group.to_owned())?,
            partitions: Mutex::default(),
            fault: OnceLock::new(),
            last_pulse: Mutex::new(Instant::now()),
            may_compact: AtomicBool::new(true),
            policy_asked_at: Mutex::default(),
        });
        let watched = session.clone();
        blocking::spawn(move || watch(watched))?;
        Ok(session)
    }

    /// Fails once the session is of no more use.
    pub fn check(&self) -> Result<(), ConnectorError> {
        if self.consumer.context().is_topic_replaced() {
            return Err(ConnectorError::transient(format!("{} was made again", self.topic())));
        }
        self.fault.get().cloned().map_or(Ok(()), Err)
    }

    /// The same, and makes sure that all that has been fetched so far is of the topic that the session began with.
    pub fn confirm(&self) -> Result<(), ConnectorError> {
        client::listen(&self.consumer);
        self.check()
    }

    /// Looks at the topic, and at those of its partitions that are wanted.
    pub fn survey(&self, is_wanted: impl Fn(i32) -> bool) -> Result<Survey, ConnectorError> {
        let partitions = client::count_partitions(&self.consumer)?;
        let cluster = self.consumer.client().fetch_cluster_id(ANSWER_TIME);
        let identity = TopicIdentity { cluster, topic: self.consumer.context().topic_id() };
        let wanted: Vec<i32> = (0..partitions).filter(|partition| is_wanted(*partition)).collect();
        let held = wanted.iter().copied().zip(self.held(&wanted)?).collect();
        self.confirm().map(|()| Survey { identity, partitions, held })
    }

    /// Whether the topic may lose a record from its middle, as of [`KafkaSession::learn_policy`].
    pub fn may_compact(&self) -> bool {
        self.may_compact.load(Relaxed)
    }

    /// Asks the brokers, unless that was done lately.
    pub fn learn_policy(&self) {
        let mut asked_at = lock(&self.policy_asked_at);
        if asked_at.is_none_or(|at| at.elapsed() >= POLICY_INTERVAL) {
            self.may_compact.store(TopicSettings::of(&self.consumer.context().topic).may_compact(), Relaxed);
            *asked_at = Some(Instant::now());
        }
    }

    pub fn fail(&self, error: ConnectorError) {
        let _ = self.fault.set(error);
    }

    /// Whether the brokers have answered lately, so that silence means that there are no records.
    pub fn is_in_touch(&self) -> bool {
        lock(&self.last_pulse).elapsed() < 2 * PULSE_INTERVAL
    }

    /// The offsets that each of `partitions` holds. The end is where the oldest open transaction starts, if any does.
    pub fn held(&self, partitions: &[i32]) -> Result<Vec<Range<i64>>, ConnectorError> {
        let starts = client::offsets(&self.consumer, partitions, Offset::Beginning, ANSWER_TIME)?;
        let ends = client::offsets(&self.consumer, partitions, Offset::End, ANSWER_TIME)?;
        let held: Option<_> = starts.into_iter().zip(ends).map(|(start, end)| Some(start?..end?)).collect();
        held.ok_or_else(|| ConnectorError::transient(format!("{} gave no offsets", self.topic())))
    }

    pub fn topic(&self) -> &Topic {
        &self.consumer.context().topic
    }

    /// The queue of `partition`. It must be there before fetching starts, or records would go to the consumer's own.
    pub fn queue(&self, partition: i32) -> Result<PartitionQueue<Reports>, ConnectorError> {
        let topic = self.topic();
        lock(&self.partitions).insert(partition, true);
        let queue = self.consumer.split_partition_queue(&topic.name, partition);
        queue.ok_or_else(|| ConnectorError::transient(format!("{topic} has no partition {partition}")))
    }

    /// Starts fetching `partition` from `offset`.
    pub fn fetch(&self, partition: i32, offset: i64) -> KafkaResult<()> {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.topic().name, partition, Offset::Offset(offset))?;
        self.consumer.incremental_assign(&list)
    }

    /// Stops fetching `partition`, which frees what was fetched ahead.
    pub fn release(&self, partition: i32) {
        lock(&self.partitions).insert(partition, false);
        let mut list = TopicPartitionList::new();
        list.add_partition(&self.topic().name, partition);
        let _ = self.consumer.incremental_unassign(&list);
    }

    /// The offset after the last record or transaction marker that has left the queue of `partition`.
    pub fn passed(&self, partition: i32) -> Option<i64> {
        match self.consumer.position().ok()?.find_partition(&self.topic().name, partition)?.offset() {
            Offset::Offset(offset) => Some(offset),
            _ => None,
        }
    }

    fn take_pulse(&self) {
        let is_cut_off = self.consumer.context().take_cut_off();
        if self.check().is_err() || !is_cut_off && lock(&self.last_pulse).elapsed() < PULSE_INTERVAL {
            return;
        }
        let read: Vec<i32> =
            lock(&self.partitions).iter().filter(|(_, is_read)| **is_read).map(|(it, _)| *it).collect();
        match client::offsets(&self.consumer, &read, Offset::End, if is_cut_off { ANSWER_TIME } else { PULSE_PATIENCE })
        {
            Ok(_) => *lock(&self.last_pulse) = Instant::now(),
            Err(error) => self.fail(error),
        }
    }
}

/// It is the last to hold the session, so the consumer, which may be slow to close, is closed here.
fn watch(mut session: Arc<KafkaSession>) {
    let mut last_used = Instant::now();
    loop {
        thread::sleep(TICK);
        client::listen(&session.consumer);
        session.take_pulse();
        if session.check().is_ok() && lock(&session.partitions).values().any(|is_read| *is_read) {
            session.learn_policy();
        }
        if Arc::strong_count(&session) > 1 {
            last_used = Instant::now();
        } else if last_used.elapsed() > LINGER {
            match Arc::try_unwrap(session) {
                Ok(_) => return,
                Err(wanted) => session = wanted,
            }
        }
    }
}
