//! Commits a source's offsets to a consumer group, for tools that watch a group's lag. They are never read back.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset, TopicPartitionList};

use super::client::{self, Consumer};
use super::lock;
use super::topic::Topic;
use crate::{ConnectorError, blocking};

const INTERVAL: Duration = Duration::from_secs(1);
/// The end of a job waits no longer than this for its last offsets to be shown.
const SETTLE_TIME: Duration = Duration::from_secs(3);

/// How far a partition has come, at each step.
#[derive(Clone, Copy, Default)]
struct PartitionProgress {
    read: i64,
    logged: i64,
    shown: i64,
}

type Partitions = Mutex<BTreeMap<i32, PartitionProgress>>;

pub(super) struct Monitor {
    partitions: Arc<Partitions>,
    thread: Thread,
}

impl Monitor {
    pub fn start(topic: Arc<Topic>, group: String) -> Result<Self, ConnectorError> {
        let partitions = Arc::default();
        let watched = Arc::downgrade(&partitions);
        Ok(Self { partitions, thread: blocking::spawn(move || run(&topic, &group, &watched))? })
    }

    /// Notes that `partition` was read up to `next`. What this returns is to be called once that is in the job's log.
    pub fn read(&self, partition: i32, next: i64) -> impl FnOnce() + Send + Sync + use<> {
        lock(&self.partitions).entry(partition).or_default().read = next;
        let partitions = self.partitions.clone();
        move || lock(&partitions).entry(partition).or_default().logged = next
    }

    /// Waits a little for all that was read to be shown, since the process may be about to end.
    pub async fn settle(&self) {
        let is_settled = || lock(&self.partitions).values().all(|progress| progress.shown >= progress.read);
        let wait = async {
            while !is_settled() {
                self.thread.unpark();
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
        };
        let _ = tokio::time::timeout(SETTLE_TIME, wait).await;
    }
}

/// It has a consumer of its own, because one that waits for a commit starts no new partition.
fn run(topic: &Arc<Topic>, group: &str, partitions: &Weak<Partitions>) {
    let (mut consumer, mut has_warned) = (None, false);
    while let Some(partitions) = partitions.upgrade() {
        let due: Vec<_> =
            lock(&partitions).iter().filter(|(_, it)| it.logged > it.shown).map(|(at, it)| (*at, it.logged)).collect();
        if consumer.is_none() && !due.is_empty() {
            consumer = topic.config(&[]).and_then(|config| client::consumer(topic, config, group)).ok();
        }
        match consumer.as_ref().map_or(Ok(()), |consumer| commit(consumer, &due)) {
            Ok(()) => due.iter().for_each(|(at, next)| lock(&partitions).entry(*at).or_default().shown = *next),
            Err(code) if !std::mem::replace(&mut has_warned, true) => {
                tracing::warn!("a Kafka source's consumer group may show too much lag, as a commit failed: {code}");
            }
            Err(_) => {}
        }
        drop(partitions);
        thread::park_timeout(INTERVAL);
    }
}

fn commit(consumer: &Consumer, due: &[(i32, i64)]) -> KafkaResult<()> {
    client::listen(consumer);
    let mut list = TopicPartitionList::new();
    for (partition, next) in due {
        list.add_partition_offset(&consumer.context().topic.name, *partition, Offset::Offset(*next))?;
    }
    if due.is_empty() { Ok(()) } else { consumer.commit(&list, CommitMode::Sync) }
}
