//! The candle job from a real broker to a table, against a consumer that only reads, and on three nodes against one.

use std::cell::RefCell;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use keyweir_tests::{Cluster, KafkaServer, NodeProcess, PATIENCE, free_port, wait_for};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::answers::Answers;
use crate::contest::{Cost, Run, Usage, hold, percentile};
use crate::jobs::{Job, TABLE};
use crate::nodes::run_job;
use crate::trades::{Market, USUAL_ORDER};
use crate::{Settings, Targets};

const TOPIC: &str = "trades";
const PARTITIONS: i32 = 4;
const SPREAD_PARTITIONS: i32 = 12;
/// A trade so long after the others that it closes all their windows.
const LAST_TRADE: &[u8] = br#"{"symbol":"last","price":1,"quantity":1,"timestamp":1720000000000}"#;

/// A broker, and its address, with a topic of the market's trades. With `last`, each partition ends in that record.
fn broker(
    settings: &Settings,
    market: Market,
    partitions: i32,
    last: Option<&[u8]>,
) -> anyhow::Result<(KafkaServer, String)> {
    let (address, folder) = (format!("127.0.0.1:{}", free_port()), tempfile::tempdir_in(&settings.folder)?);
    let listeners = [("DIRECT", "PLAINTEXT", address.clone(), address.clone())];
    let broker = KafkaServer::start(folder, &listeners, &format!("num.partitions={partitions}"), &[], &["-Xmx1g"]);
    fill(&address, market, partitions, last).map(|()| (broker, address))
}

pub fn measure(settings: &Settings, targets: &mut Targets) -> anyhow::Result<()> {
    let market = Market::even(settings.events / 3);
    let (_broker, address) = broker(settings, market, PARTITIONS, None)?;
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

pub fn spread(settings: &Settings, targets: &mut Targets) -> anyhow::Result<()> {
    let market = Market::even(settings.events / 3);
    let (_broker, address) = broker(settings, market, SPREAD_PARTITIONS, Some(LAST_TRADE))?;
    let (answers, shares) = (Answers::of(Job::Ohlc, market), RefCell::new(Vec::new()));
    let job = Job::Ohlc.file(&format!("type = 'kafka'\nbrokers = '{address}'\ntopic = '{TOPIC}'"), TABLE);
    let follow = |nodes: &[NodeProcess]| {
        let started = Instant::now();
        nodes[0].api.submit(&job).json().map_err(|error| anyhow!(error))?;
        let count = |name| nodes.iter().filter_map(|node| node.api.metric(name)).sum::<f64>();
        while count("keyweir_events_in_total") < market.events as f64 {
            ensure!(started.elapsed() < 10 * PATIENCE, "the topic isn't being read");
            std::thread::sleep(Duration::from_millis(200));
        }
        let mut cost = Cost { wall_s: started.elapsed().as_secs_f64(), ..Cost::default() };
        let usages = nodes.iter().map(|node| Usage::of(node.process.id())).collect::<Result<Vec<_>, _>>()?;
        usages
            .iter()
            .for_each(|it| (cost.cpu_s, cost.memory_mib) = (cost.cpu_s + it.cpu_s, cost.memory_mib + it.peak_mib));
        let most = usages.iter().map(|usage| usage.cpu_s).fold(0.0, f64::max);
        shares.borrow_mut().extend((nodes.len() > 1).then_some(most / cost.cpu_s * 100.0));
        wait_for("every candle", || {
            let rows = nodes[0].api.rows("results", 10_000).map_err(|error| anyhow!(error))?;
            answers.check(rows.into_iter().map(serde_json::from_value).collect::<Result<_, _>>()?)
        });
        Ok(cost)
    };
    let entrants: [(_, Run<'_>); 2] = [
        ("one node", Box::new(|_| follow(&[NodeProcess::start(&[], &[])]))),
        ("three nodes", Box::new(|_| follow(&Cluster::start(3).nodes))),
    ];
    let title = format!("spread: {} trades in {SPREAD_PARTITIONS} partitions, to a table", market.events);
    let [one, three] = hold(&title, settings, entrants)?;
    targets.at_most("the busiest node's per cent of their CPU time", percentile(&mut shares.borrow_mut(), 50.0), 45.0);
    targets.at_most("their CPU time, against one node's", three.cpu_s / one.cpu_s, 2.0);
    Ok(())
}

fn fill(address: &str, market: Market, partitions: i32, last: Option<&[u8]>) -> anyhow::Result<()> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", address).set("enable.idempotence", "true").set("linger.ms", "50");
    let (producer, mut line): (BaseProducer, _) = (config.create()?, Vec::new());
    let send = |partition: i32, payload: &[u8]| {
        let mut record = BaseRecord::<(), _>::to(TOPIC).payload(payload).partition(partition);
        while let Err((error, unsent)) = producer.send(record) {
            ensure!(error == KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), error);
            producer.poll(Duration::from_millis(10));
            record = unsent;
        }
        Ok(())
    };
    for trade in market.trades() {
        trade.spell(USUAL_ORDER, true, &mut line);
        send(trade.symbol as i32 % partitions, &line)?;
    }
    last.iter().try_for_each(|last| (0..partitions).try_for_each(|partition| send(partition, last)))?;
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
