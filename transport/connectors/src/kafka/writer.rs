//! Writes each batch of results, and its marks, in one transaction.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{Consumer as _, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, PurgeConfig};

use super::client::{self, Detached};
use super::lock;
use super::marks::{Marks, Piece};
use super::reports::{Reports, code};
use super::topic::Topic;
use crate::message::unpack;
use crate::{ConnectorError, ConnectorErrorKind, Opened, Output, SinkWriter, Takeover, blocking};

const DEFAULTS: &[(&str, &str)] = &[
    // The same hash as Java's producer has, so that a key has one partition whoever writes it.
    ("partitioner", "murmur2_random"),
    // A coordinator that is still finishing the last transaction asks the next to try again.
    ("retry.backoff.ms", "10"),
    // Otherwise a client that has lost its connections in mid-transaction may never make the one that it waits for.
    ("enable.sparse.connections", "false"),
];

/// How long one step of a transaction may go without an answer.
const PATIENCE: Duration = Duration::from_secs(15);
/// Leaves a writer that has been replaced the time to learn it from its cluster.
const DEPOSED_WAIT: Duration = Duration::from_secs(5);

/// Fences whoever wrote this share before, and finds how far they came. It blocks.
pub(super) fn take_over(topic: &Arc<Topic>, takeover: &Takeover) -> Result<Opened, ConnectorError> {
    let name = format!("{}-{}", topic.property("transactional.id").unwrap_or("keyweir"), takeover.id);
    let check_epoch = |found: &Option<(Piece, i64)>| match found {
        Some((piece, _)) if piece.epoch > takeover.epoch => {
            Err(ConnectorError::transient(format!("a newer writer has taken over {topic}")).retry_after(DEPOSED_WAIT))
        }
        _ => Ok(()),
    };
    let mut config = topic.config(DEFAULTS)?;
    let producer: BaseProducer<Reports> = client::create(topic, config.set("transactional.id", &name))?;
    let (producer, marks) = (Detached::new(Arc::new(producer)), Marks::settled(topic, &name));
    let mut transactions = Transactions { producer, marks, epoch: takeover.epoch };

    // Whoever initialises last wins. So a stale writer looks first, to leave the rightful one in peace, and then looks
    // again, since the rightful one may have come in between.
    check_epoch(&Marks::unsettled(topic, &name).piece(0, PATIENCE)?)?;
    transactions.done(transactions.producer.init_transactions(PATIENCE))?;
    let found = transactions.marks.piece(0, PATIENCE)?;
    check_epoch(&found)?;
    let (first, offset) = found.unwrap_or_default();
    let marks = transactions.marks.read_rest(first, PATIENCE)?;
    transactions.producer.context().first_partition_end.store(offset, Relaxed);
    // This shows the new epoch to any stale writer, even if no result comes for a long time.
    transactions.write(&[], &marks)?;
    Ok(Opened::with_marks(Writer(Some(transactions)), Some(marks).filter(|marks| !marks.is_empty())))
}

struct Transactions {
    producer: Detached<Arc<BaseProducer<Reports>>>,
    marks: Marks,
    epoch: u64,
}

impl Transactions {
    fn write(&mut self, results: &[Vec<u8>], marks: &[u8]) -> Result<(), ConnectorError> {
        let written = self.transact(results, marks);
        // An open transaction holds up every committed reader. After a passing error, the next writer aborts it.
        if written.as_ref().is_err_and(|error| error.kind() != ConnectorErrorKind::Transient) {
            self.producer.purge(PurgeConfig::default().queue());
            let _ = self.producer.flush(client::ANSWER_TIME);
            let _ = self.producer.abort_transaction(client::ANSWER_TIME);
        }
        written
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
        // The offset means nothing to Keyweir. Keeping it near the end spares those who watch every group's lag.
        self.marks.store(self.epoch, marks, producer.context().first_partition_end.load(Relaxed), |list, group| {
            send_offsets(producer, list.clone(), group.group_metadata().expect("it was made with a group"))
        })?;
        self.done(self.producer.commit_transaction(PATIENCE))
    }

    fn send(&self, result: &[u8]) -> Result<(), ConnectorError> {
        let (key, payload) = unpack(result)?;
        let send = || {
            let record = BaseRecord::<[u8], [u8]>::to(&self.producer.context().topic.name).payload(payload);
            self.producer.send(BaseRecord { key, ..record }).map_err(|(error, _)| error)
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
            let lost = lock(&producer.context().undelivered).take();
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

/// Its transactions go to a thread for each write, and are gone after an error.
struct Writer(Option<Transactions>);

#[async_trait]
impl SinkWriter for Writer {
    async fn write(&mut self, results: &[Output<'_>], marks: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        let mut transactions = self.0.take().ok_or_else(|| ConnectorError::transient("a write to Kafka has failed"))?;
        let (results, marks): (Vec<_>, _) = (results.iter().map(|it| it.bytes.to_vec()).collect(), marks.to_vec());
        self.0 =
            Some(blocking::run_detached(move || transactions.write(&results, &marks).map(|()| transactions)).await?);
        Ok(Vec::new())
    }
}
