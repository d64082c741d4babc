//! The candle job from a real broker to a table, against a consumer that only reads.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use keyweir_tests::{KafkaServer, NodeProcess, PATIENCE, free_port};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::answers::Answers;
use crate::contest::{Cost, Run, Usage, hold};
use crate::jobs::{Job, TABLE};
use crate::nodes::run_job;
use crate::trades::{Market, USUAL_ORDER};
use crate::{Settings, Targets};

const TOPIC: &str = "trades";
const PARTITIONS: i32 = 4;

pub fn measure(settings: &Settings, targets: &mut Targets) -> anyhow::Result<()> {
    let (market, address) = (Market::even(settings.events / 3), format!("127.0.0.1:{}", free_port()));
    let folder = tempfile::tempdir_in(&settings.folder)?;
    let listeners = [("DIRECT", "PLAINTEXT", address.clone(), address.clone())];
    let _broker = KafkaServer::start(folder, &listeners, &format!("num.partitions={PARTITIONS}"), &[], &["-Xmx1g"]);
    fill(&address, market)?;
    let answers = Answers::of(Job::Ohlc, market);
    let source = format!("type = 'kafka'\nbrokers = '{address}'\ntopic = '{TOPIC}'\nstop = 'end'");
    let job = |_: &Path| run_job(&[NodeProcess::start(&[], &[])], &Job::Ohlc.file(&source, TABLE), &answers);
    // The first reading warms up the broker.
    read(&address, market.events)?;
    let entrants: [(_, Run<'_>); 2] =
        [("only reading", Box::new(|_| read(&address, market.events))), ("Keyweir", Box::new(job))];
    let title = format!("kafka: {} trades in {PARTITIONS} partitions, to a table", market.events);
    let [reading, ours] = hold(&title, settings, entrants)?;
    targets.at_least("the rate, against only reading", reading.wall_s / ours.wall_s, 0.7);
    Ok(())
}

fn fill(address: &str, market: Market) -> anyhow::Result<()> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", address).set("enable.idempotence", "true").set("linger.ms", "50");
    let (producer, mut line): (BaseProducer, _) = (config.create()?, Vec::new());
    for trade in market.trades() {
        trade.spell(USUAL_ORDER, true, &mut line);
        let mut record = BaseRecord::<(), _>::to(TOPIC).payload(&line).partition(trade.symbol as i32 % PARTITIONS);
        while let Err((error, unsent)) = producer.send(record) {
            ensure!(error == KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), error);
            producer.poll(Duration::from_millis(10));
            record = unsent;
        }
    }
    Ok(producer.flush(PATIENCE)?)
}

/// One thread, which only counts the records. With librdkafka's own back-off it would rest a second at each full queue.
fn read(address: &str, events: u64) -> anyhow::Result<Cost> {
    let (before, started) = (Usage::of(std::process::id())?, Instant::now());
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", address).set("group.id", "reader").set("enable.auto.commit", "false");
    let consumer: BaseConsumer = config.set("fetch.queue.backoff.ms", "10").set("fetch.wait.max.ms", "100").create()?;
    let mut partitions = TopicPartitionList::new();
    (0..PARTITIONS).try_for_each(|partition| partitions.add_partition_offset(TOPIC, partition, Offset::Beginning))?;
    consumer.assign(&partitions)?;
    for _ in 0..events {
        ensure!(consumer.poll(PATIENCE).context("records are missing")??.payload().is_some(), "a record is empty");
    }
    let (wall_s, after) = (started.elapsed().as_secs_f64(), Usage::of(std::process::id())?);
    Ok(Cost { wall_s, cpu_s: after.cpu_s - before.cpu_s, memory_mib: after.resident_mib, disk_mib: 0.0 })
}
