//! Avro and Protobuf, to and from Confluent's client, and Debezium's events.

use keyweir::{MessageFormat, Origin, Read, Records, Source, Value, kafka, schemas};
use keyweir_tests::{Process, free_port, python, run_python, wait_for};

use super::broker::Broker;
use super::client::block_on;
use crate::connectors::program::{FILE_SINK, Program};

const AVRO: &str = r#"{"type": "record", "name": "Visit", "fields": [
    {"name": "n", "type": "long"},
    {"name": "amount", "type": {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "page", "type": "string", "default": ""}]}"#;
const PROTOBUF: &str = r#"syntax = "proto3";
    import "google/protobuf/timestamp.proto";
    message Visit { int64 n = 1; double amount = 2; google.protobuf.Timestamp at = 3; string page = 4; }"#;

/// A schema registry that gives OAuth's tokens too, and its port.
pub fn start_registry(program: &Program) -> (Process, u16) {
    let port = free_port();
    let mut registry = Process::start(&mut python("registry.py", &[&port.to_string()]), &program.path("registry.log"));
    registry.wait_for_output("listening");
    (registry, port)
}

pub fn avro_evolves_and_survives_kills(broker: &Broker) {
    copies_visits(broker, "avro", AVRO);
}

pub fn protobuf_evolves_and_survives_kills(broker: &Broker) {
    copies_visits(broker, "protobuf", PROTOBUF);
}

fn copies_visits(broker: &Broker, format: &str, schema: &str) {
    let (program, input, output) = (Program::new(), format!("{format}-in"), format!("{format}-out"));
    let (registry, port) = start_registry(&program);
    let confluent = |topic: &str, action: &[&str]| {
        let (address, url) = (broker.address(), format!("http://127.0.0.1:{port}"));
        run_python(&program.path(""), "confluent.py", &[&[&address, &url, format, topic], action].concat())
    };
    std::fs::write(program.path("schema"), schema).unwrap();
    broker.client.create_topic(&input, 1);
    broker.client.create_topic(&output, 1);
    confluent(&input, &["write", "0", "3000"]);
    broker.client.put(&input, &[(String::new(), "\0\0\0\0\u{1}\u{7f}".to_owned()), (String::new(), "{}".to_owned())]);

    let keys = |topic| {
        format!("{}format = '{format}'\nschema = 'schema'\nregistry = 'http://127.0.0.1:{port}'\n", broker.keys(topic))
    };
    let job = format!("rejects = 'rejects.jsonl'\n[[source]]\n{}[[sink]]\n{}{FILE_SINK}", keys(&input), keys(&output));
    let mut random = fastrand::Rng::with_seed(19);
    for round in 1..=3 {
        let (_killed, goal) = (program.start(&job), round * 3000 - random.usize(..3000));
        wait_for("results", || (program.results().len() >= goal).then_some(()).ok_or("too few"));
        confluent(&input, &["write", &(round * 3000).to_string(), &(round * 3000 + 3000).to_string()]);
    }
    let _process = program.start(&job);
    program.wait_for_numbers(&Vec::from_iter(0..12_000));
    let visit =
        |n| format!("{n}|{}.{:02}|{n}|{}", n / 100, n % 100, if n % 2 == 1 { format!("/é{n}") } else { String::new() });
    let expected = (0..12_000).map(visit).collect::<Vec<_>>().join("\n");
    wait_for("the copies", || {
        let found = confluent(&output, &["read"]);
        (found == expected).then_some(()).ok_or(format!(
            "{} lines, from {:?}",
            found.lines().count(),
            found.lines().next()
        ))
    });
    let rejects = std::fs::read_to_string(program.path("rejects.jsonl")).unwrap();
    assert!(rejects.lines().count() == 2 && rejects.contains("doesn't fit") && rejects.contains("a zero"), "{rejects}");

    let source = || {
        let schemas = if format == "avro" { schemas::avro() } else { schemas::protobuf() };
        let topic = kafka::source(broker.address(), &input).format(MessageFormat::whole());
        schemas
            .registry(schemas::Registry::new(format!("http://127.0.0.1:{port}")))
            .source(topic, MessageFormat::values())
    };
    block_on(async {
        let (first, (mut before, mut after)) = (source(), <(Visits, Visits)>::default());
        let split = first.splits(&[]).await.unwrap().remove(0);
        let mut reader = first.open(&split, None).await.unwrap();
        let chunk = loop {
            if let Read::Chunk(chunk) = reader.read(None).await.unwrap() {
                break chunk;
            }
        };
        chunk.records.decode(&mut before);
        drop(registry);
        source().restore(&split, &chunk.logged.unwrap()).unwrap().decode(&mut after);
        assert!(before.0[0].as_ref().is_some_and(|it| it.field("amount").is_some()) && before.0 == after.0);
    });
}

/// A reject is `None`.
#[derive(Default)]
struct Visits(Vec<Option<Value>>);

impl Records<Value> for Visits {
    fn event(&mut self, _: &Origin<'_>, visit: Value) {
        self.0.push(Some(visit));
    }

    fn reject(&mut self, _: &Origin<'_>, _: &str) {
        self.0.push(None);
    }

    fn note(&mut self, _: &str) {}
}

pub fn debeziums_rows_are_known_by_their_messages_keys(broker: &Broker) {
    broker.client.create_topic("debezium", 1);
    let event = |id: u8, op: &str, side: &str, n: u8| {
        (
            format!(r#"{{"schema":{{}},"payload":{{"id":{id}}}}}"#),
            format!(r#"{{"op":"{op}","{side}":{{"id":{id},"n":{n}}}}}"#),
        )
    };
    let events =
        [event(1, "r", "after", 5), event(2, "c", "after", 6), event(1, "u", "after", 7), event(2, "d", "before", 0)];
    broker.client.put("debezium", &events);
    let (program, keys) = (Program::new(), broker.keys("debezium"));
    let stage = "[[stage]]\ntype = 'sql'\nname = 'total'\nquery = 'SELECT sum(n) AS n FROM orders'";
    program
        .run(&format!("[[source]]\nname = 'orders'\n{keys}format = 'debezium'\nstop = 'end'\n{stage}\n{FILE_SINK}"), 0);
    assert_eq!(program.numbers(), [7]);
}
