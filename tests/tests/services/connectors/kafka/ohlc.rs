//! `keyweir ohlc` with Kafka and Kinesis in place of files.

use keyweir_tests::{KinesisServer, Process, keyweir};
use serde_json::Value;

use super::broker::Broker;
use super::candles::{sorted, trades, wait_until_equal};
use crate::connectors::program::Program;

pub fn topics_and_streams_give_the_candles_that_a_file_does(broker: &Broker) {
    let (program, kinesis, mut trades) = (Program::new(), KinesisServer::start(), trades());
    trades.drain(600..trades.len() - 1);
    let ohlc = |arguments: &str| {
        let mut command = keyweir();
        command.arg("ohlc").args(arguments.split(' ')).envs(KinesisServer::ENVIRONMENT).current_dir(program.path(""));
        Process::start(&mut command, &program.path("log"))
    };
    let finish = |mut process: Process| assert!(process.wait().success(), "{}", process.output());
    let parse = |bytes: &[u8]| serde_json::from_slice::<Value>(bytes).unwrap();
    std::fs::write(program.path("trades.jsonl"), trades.join("\n")).unwrap();
    finish(ohlc("trades.jsonl --out out.jsonl"));
    let wanted = sorted(program.results());
    assert!(wanted.len() >= 8 * 4, "four minutes of eight symbols gave {} candles", wanted.len());

    let topic = |name| format!("kafka://{}/{name}", broker.address());
    let stream = |name| format!("kinesis://{name}?region={}&endpoint={}", KinesisServer::REGION, kinesis.endpoint());
    let keyed: Vec<_> =
        trades.iter().map(|trade| (parse(trade.as_bytes())["symbol"].to_string(), trade.clone())).collect();
    broker.client.create_topic("ohlc-trades", 2);
    broker.client.create_topic("ohlc-candles", 2);
    broker.client.put("ohlc-trades", &keyed);
    kinesis.create_stream("trades", 1);
    kinesis.create_stream("candles", 2);
    kinesis.put("trades", &keyed);

    finish(ohlc(&format!("{} --out {}", topic("ohlc-trades"), stream("candles"))));
    let records = kinesis.records("candles");
    assert!(records.iter().all(|(key, bytes)| parse(bytes)["symbol"] == **key));
    let mut found = sorted(records.iter().map(|(_, bytes)| parse(bytes)));
    found.dedup();
    assert_eq!(found, wanted);

    let _following = ohlc(&format!("{} --follow --out {}", stream("trades"), topic("ohlc-candles")));
    wait_until_equal("Kafka", &wanted, || {
        sorted(broker.client.payloads("ohlc-candles").iter().map(|payload| parse(payload.as_bytes())))
    });
}
