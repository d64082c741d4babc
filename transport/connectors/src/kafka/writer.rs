//! Writes each batch of results, and its marks, in one transaction.

use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{Consumer as _, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, PurgeConfig};

use super::batch_size::BatchSize;
use super::client::{self, Detached};
use super::lock;
use super::marks::{Ends, Marks, MarksPart};
use super::reports::{Reports, code, is_too_large};
use super::topic::Topic;
use crate::message::unpack;
use crate::{ConnectorError, ConnectorErrorKind, Opened, Output, SinkWriter, Takeover, blocking, stored};

const DEFAULTS: &[(&str, &str)] = &[
    // The same hash as Java's producer has, so that a key has one partition whoever writes it.
    ("partitioner", "murmur2_random"),
    // A coordinator that is still finishing the last transaction asks the next to try again.
    ("retry.backoff.ms", "10"),
    // Otherwise a client that has lost its connections in mid-transaction may never make the one that it waits for.
    ("enable.sparse.connections", "false"),
];

/// Starts an encoded deletion, whose key follows. No keyed message starts with it.
pub(super) const TOMBSTONE: u8 = 0xff;

/// How long one step of a transaction may go without an answer.
const PATIENCE: Duration = Duration::from_secs(15);
/// Leaves a writer that has been replaced the time to learn it from its cluster.
const DEPOSED_WAIT: Duration = Duration::from_secs(5);

/// Fences whoever wrote this share before, and finds how far they came. It blocks.
pub(super) fn take_over(
    topic: &Arc<Topic>,
    takeover: &Takeover,
    batch_size: BatchSize,
    allows_repeats: bool,
) -> Result<Opened, ConnectorError> {
    let name = format!("{}-{}", topic.property("transactional.id").unwrap_or("keyweir"), takeover.id);
    let check_epoch = |found: &Option<MarksPart>| match found {
        Some(piece) if piece.epoch > takeover.epoch => {
            Err(ConnectorError::transient(format!("a newer writer has taken over {topic}")).retry_after(DEPOSED_WAIT))
        }
        _ => Ok(()),
    };
    let (mut config, batch_bytes) = (topic.config(DEFAULTS)?, batch_size.choose(topic));
    config.set("transactional.id", &name).set("batch.size", batch_bytes.to_string());
    let producer: BaseProducer<Reports> = client::create(topic, &mut config)?;
    let producer = Detached::new(Arc::new(producer));
    // That fetches its token, if it logs in with one.
    producer.poll(Duration::ZERO);
    let (mut settled, mut unsettled) = (Marks::settled(topic, &name), Marks::unsettled(topic, &name));

    // Whoever initialises last wins. So a stale writer looks first, to leave the rightful one in peace, and then looks
    // again, since the rightful one may have come in between.
    check_epoch(&unsettled.piece(0, PATIENCE)?)?;
    explained(&producer, producer.init_transactions(PATIENCE))?;
    let first = settled.piece(0, PATIENCE)?;
    check_epoch(&first)?;
    let marks = first.map(|first| settled.read_rest(first, PATIENCE)).transpose()?.flatten();
    let ends = unsettled.ends(PATIENCE)?;
    if marks.is_none() && takeover.committed.as_deref().is_some_and(|logged| logged != stored::encode(&ends)) {
        let doubt = "is gone, so the job can't tell whether its last results were written";
        if !allows_repeats {
            return Err(ConnectorError::failed(format!(
                "the consumer group `{name}-marks-0` of {topic} {doubt}; to go on and perhaps write them twice, set \
                 the sink's `allow_repeats`"
            )));
        }
        tracing::warn!("the consumer group with a Kafka sink's marks {doubt}; they may be written twice");
    }
    let marks = marks.unwrap_or_default();
    let mut transactions =
        Transactions { producer, marks: settled, epoch: takeover.epoch, ends, batch_size, batch_bytes };
    // This shows the new epoch to any stale writer, even if no result comes for a long time.
    transactions.write(&[], &marks)?;
    let start = if takeover.committed.is_none() { WriterPhase::Unlogged } else { WriterPhase::Committed };
    let writer = Writer { transactions: Some(transactions), start };
    let advice = format!("delete the consumer group `{name}-marks-0`, and resume the job");
    Ok(Opened::with_marks(writer, Some(marks).filter(|marks| !marks.is_empty())).advice_on_bad_marks(advice))
}

struct Transactions {
    producer: Detached<Arc<BaseProducer<Reports>>>,
    marks: Marks,
    epoch: u64,
    /// Where the partitions end if nothing has been written since its last transaction. The job's log keeps this, so
    /// that a writer that finds no marks can tell whether the log is behind the topic.
    ends: Ends,
    batch_size: BatchSize,
    batch_bytes: usize,
}

impl Transactions {
    fn write(&mut self, results: &[Vec<u8>], marks: &[u8]) -> Result<(), ConnectorError> {
        let Err(error) = self.transact(results, marks) else { return Ok(()) };
        // Whichever call met it, a refused batch is the cause.
        let reports = self.producer.context();
        let too_large = lock(&reports.undelivered).clone().filter(is_too_large);
        let error = too_large.as_ref().map_or(error, |refusal| reports.explain(refusal));
        // An open transaction holds up every committed reader. After a passing error, the next writer aborts it.
        if error.kind() != ConnectorErrorKind::Transient {
            self.producer.purge(PurgeConfig::default().queue());
            let _ = self.producer.flush(client::ANSWER_TIME);
            let _ = self.producer.abort_transaction(client::ANSWER_TIME);
        }
        let largest = results.iter().map(Vec::len).max().unwrap_or(1);
        if too_large.is_some() && self.batch_size.shrink(self.batch_bytes, largest) {
            let topic = &reports.topic;
            return Err(ConnectorError::transient(format!(
                "{topic} refused a batch as too large; trying smaller ones"
            )));
        }
        Err(error)
    }

    fn transact(&mut self, results: &[Vec<u8>], marks: &[u8]) -> Result<(), ConnectorError> {
        // What went wrong while there was nothing to write may well be over.
        self.wait_for_deliveries()?;
        self.producer.context().take_cut_off();
        self.producer.context().forget();

        self.done(self.producer.begin_transaction())?;
        results.iter().try_for_each(|result| self.send(result))?;
        self.wait_for_deliveries()?;
        let producer = &self.producer;
        // The transaction's marker follows the last record in each partition.
        let delivered = std::mem::take(&mut *lock(&producer.context().delivered));
        self.ends.extend(delivered.into_iter().map(|(partition, last)| (partition, last + 2)));
        // The offset means nothing to Keyweir. Keeping it near the end spares those who watch every group's lag.
        self.marks.store(self.epoch, marks, self.ends.get(&0).copied().unwrap_or(0), |list, group| {
            send_offsets(producer, list.clone(), group.group_metadata().expect("it was made with a group"))
        })?;
        self.done(self.producer.commit_transaction(PATIENCE))
    }

    fn send(&self, result: &[u8]) -> Result<(), ConnectorError> {
        let (key, payload) = match result {
            [TOMBSTONE, key @ ..] => (Some(key), None),
            _ => unpack(result).map(|(key, payload)| (key, Some(payload)))?,
        };
        let send = || {
            let record = BaseRecord::<[u8], [u8]>::to(&self.producer.context().topic.name);
            self.producer.send(BaseRecord { key, payload, ..record }).map_err(|(error, _)| error)
        };
        match send() {
            Err(error) if code(&error) == RDKafkaErrorCode::QueueFull => {
                self.wait_for_deliveries()?;
                self.done(send())
            }
            sent => self.done(sent),
        }
    }

    /// rdkafka's own `flush` takes 100 ms at least, and can't tell a slow broker from a dead one.
    fn wait_for_deliveries(&self) -> Result<(), ConnectorError> {
        let (producer, mut fewest, mut deadline) = (&self.producer, i32::MAX, Instant::now() + PATIENCE);
        loop {
            producer.poll(Duration::ZERO);
            let lost = lock(&producer.context().undelivered).clone();
            self.done(lost.map_or(Ok(()), Err))?;
            match producer.in_flight_count() {
                0 => return Ok(()),
                left if left < fewest => (fewest, deadline) = (left, Instant::now() + PATIENCE),
                _ if Instant::now() > deadline => {
                    return self.done(Err(KafkaError::Flush(RDKafkaErrorCode::OperationTimedOut)));
                }
                _ if producer.context().take_cut_off() => deadline = deadline.min(Instant::now() + client::ANSWER_TIME),
                _ => thread::sleep(Duration::from_millis(1)),
            }
        }
    }

    fn done(&self, result: KafkaResult<()>) -> Result<(), ConnectorError> {
        explained(&self.producer, result)
    }
}

/// librdkafka overlooks this call's time-out while it has no connection, so the call is left behind on its own thread.
fn send_offsets(
    producer: &Arc<BaseProducer<Reports>>,
    list: TopicPartitionList,
    group: ConsumerGroupMetadata,
) -> Result<(), ConnectorError> {
    let (caller, (answer, answered)) = (producer.clone(), mpsc::channel());
    blocking::spawn(move || drop(answer.send(caller.send_offsets_to_transaction(&list, &group, PATIENCE))))?;
    let timed_out = Err(KafkaError::Global(RDKafkaErrorCode::OperationTimedOut));
    explained(producer, answered.recv_timeout(PATIENCE).unwrap_or(timed_out))
}

fn explained(producer: &BaseProducer<Reports>, result: KafkaResult<()>) -> Result<(), ConnectorError> {
    result.map_err(|error| {
        producer.poll(Duration::from_millis(10));
        // After a fatal error every call fails, and only the first cause is worth telling.
        let fatal = producer.client().fatal_error().map(|(code, _)| KafkaError::Global(code));
        producer.context().explain(&fatal.unwrap_or(error))
    })
}

/// A job's first results wait until the log has the topic's ends. So a writer that is given no state knows that
/// nothing has been written, whatever has become of the marks.
#[derive(Clone, Copy, PartialEq, Eq)]
enum WriterPhase {
    Unlogged,
    Logged,
    Committed,
}

struct Writer {
    /// They go to a thread for each write, and are gone after an error.
    transactions: Option<Transactions>,
    start: WriterPhase,
}

fn broken() -> ConnectorError {
    ConnectorError::transient("a write to Kafka has failed")
}

#[async_trait]
impl SinkWriter for Writer {
    async fn write(&mut self, results: &[Output<'_>], marks: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        let mut transactions = self.transactions.take().ok_or_else(broken)?;
        let (results, marks): (Vec<_>, _) = (results.iter().map(|it| it.bytes.to_vec()).collect(), marks.to_vec());
        let written = blocking::run_detached(move || transactions.write(&results, &marks).map(|()| transactions));
        Ok(stored::encode(&self.transactions.insert(written.await?).ends))
    }

    fn is_holding(&self) -> bool {
        self.start != WriterPhase::Committed
    }

    async fn deliver(&mut self) -> Result<Vec<u8>, ConnectorError> {
        self.start = if self.start == WriterPhase::Unlogged { WriterPhase::Logged } else { WriterPhase::Committed };
        Ok(stored::encode(&self.transactions.as_ref().ok_or_else(broken)?.ends))
    }
}
