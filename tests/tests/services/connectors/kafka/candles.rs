//! Trades from a topic become candles in a table, in Kafka and in Kinesis, on a cluster that loses a node.

use keyweir_tests::{Cluster, KinesisServer, wait_for};
use serde_json::{Value, json};

use super::broker::Broker;
use super::client::{Record, send};
use crate::connectors::program::{FILE_SINK, Program};
use crate::faults::take_turn;

const PARTITIONS: usize = 3;
const TRADES: usize = 9000;
const STAGES: &str = "time = 'time'\nlag = '5s'
    [[stage]]\ntype = 'filter'\nwhere = 'quantity > 0'
    [[stage]]\ntype = 'tumbling'\nname = 'minute'\nkey = 'symbol'\nsize = '1m'
    select = '''first(price) AS open, max(price) AS high, min(price) AS low, last(price) AS close,
        sum(quantity) AS volume, count(*) AS count'''\n";

/// Each symbol's trades are spread over the partitions, and are out of order by less than the lag. No two have the
/// same time, so their order doesn't depend on how they are split.
pub fn trades() -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(7);
    let mut trade = |index: usize, quantity: u32| {
        let time = 1_709_251_200_000_000 + (index as u64 * 400 + random.u64(..4000)) * 1_000 + index as u64 % 1000;
        let (symbol, price) = (format!("S{}", random.u8(..8)), f64::from(random.u32(9000..11000)) / 100.0);
        json!({"time": time, "symbol": symbol, "price": price, "quantity": quantity}).to_string()
    };
    let mut trades: Vec<_> = (0..TRADES).map(|index| trade(index, 1 + index as u32 % 9)).collect();
    // A topic has no end, so an empty trade in each partition closes the last candles.
    trades.extend((0..PARTITIONS).map(|_| trade(2 * TRADES, 0)));
    trades
}

pub fn sorted(candles: impl IntoIterator<Item = Value>) -> Vec<String> {
    let mut candles: Vec<_> = candles.into_iter().map(|candle| candle.to_string()).collect();
    candles.sort();
    candles
}

#[track_caller]
pub fn wait_until_equal(place: &str, wanted: &[String], mut found: impl FnMut() -> Vec<String>) {
    wait_for(&format!("the candles in {place}"), || {
        let found = found();
        let strange = found.iter().find(|candle| !wanted.contains(candle));
        (found == wanted).then_some(()).ok_or(format!("{} of {}; unwanted: {strange:?}", found.len(), wanted.len()))
    });
}

#[test]
#[ignore = "needs Kafka, kinesalite and NATS: run tests/with-services"]
fn equal_those_from_a_file_when_a_node_is_lost() {
    let (trades, program) = (trades(), Program::new());
    std::fs::write(program.path("trades.jsonl"), trades.join("\n")).unwrap();
    program.run(&format!("[[source]]\ntype = 'file'\npath = 'trades.jsonl'\n{STAGES}{FILE_SINK}"), 0);
    let wanted = sorted(program.results());
    assert!(wanted.len() >= 8 * 60, "an hour of eight symbols gave {} candles", wanted.len());

    let _turn = take_turn();
    let (broker, kinesis) = (Broker::start(), KinesisServer::start());
    broker.client.create_topic("trades", PARTITIONS as i32);
    broker.client.create_topic("candles", 2);
    kinesis.create_stream("candles", 2);
    let mut cluster = Cluster::start_with(3, &["--aws-endpoints", "127.0.0.1"]);
    let job = format!(
        "name = 'candles'\nkey_groups = 6\n[[source]]\n{}idle = '1h'\n{STAGES}
        [[sink]]\ntype = 'table'\nname = 'candles'\nkey = ['symbol', 'window_start']
        [[sink]]\n{}key = 'symbol'
        [[sink]]\ntype = 'kinesis'\nstream = 'candles'\nkey = 'symbol'\nregion = '{}'\nendpoint = '{}'",
        broker.keys("trades"),
        broker.keys("candles"),
        KinesisServer::REGION,
        kinesis.endpoint(),
    );
    cluster.nodes[0].api.submit(&job).json().unwrap();
    cluster.wait_until_whole();

    let producer = broker.client.producer(&[]);
    let mut numbered = trades.iter().enumerate();
    let mut feed = |count: usize| {
        let record = |index: usize| Record::to("trades").partition((index % PARTITIONS) as i32);
        send(&producer, numbered.by_ref().take(count).map(|(index, trade)| record(index).payload(trade.as_str())));
    };
    let parse = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap();
    let in_kafka = || sorted(broker.client.payloads("candles").iter().map(|payload| parse(payload.as_bytes())));
    feed(TRADES / 3);
    wait_for("the first candles", || (!in_kafka().is_empty()).then_some(()).ok_or("there are none"));

    wait_for("each node to read a partition", || {
        feed(PARTITIONS);
        let chunks = cluster.nodes.iter().filter_map(|node| node.api.metric("keyweir_chunks_read_for_primary_total"));
        (chunks.filter(|chunks| *chunks > 0.0).count() >= 2).then_some(()).ok_or("too few have")
    });

    // The node that writes to Kafka is lost for good, while trades are on their way.
    let groups = cluster.nodes[0].api.get("/api/pipelines/candles/groups").json().unwrap();
    let writer = groups.as_array().unwrap().iter().find(|group| group["stage"] == "sink 1").expect("the sink's group");
    let victim = (0..3).find(|index| writer["primary"] == format!("n{index}")).expect("a primary");
    let (witness, other) = ((victim + 1) % 3, (victim + 2) % 3);
    feed(TRADES / 3);
    cluster.nodes[victim].process.kill();
    feed(usize::MAX);
    cluster.wait_for_failover(witness, victim);

    wait_until_equal("the table", &wanted, || {
        sorted(cluster.nodes[other].api.rows("candles", 200).unwrap_or_default())
    });
    wait_until_equal("Kafka", &wanted, in_kafka);
    wait_until_equal("Kinesis, where they may be repeated", &wanted, || {
        let mut candles = sorted(kinesis.records("candles").iter().map(|(_, bytes)| parse(bytes)));
        candles.dedup();
        candles
    });
    assert!(cluster.failovers([witness, other]) > 0);
}
