use keyweir::{Message, MessageFormat, Origin, Read, Records, Source, SplitReader, Timestamp, kafka};
use keyweir_tests::{PATIENCE, wait_for};
use rdkafka::Offset;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, Producer};
use serde_json::json;

use super::broker::Broker;
use super::client::{Record, block_on, send};
use crate::connectors::program::{FILE_SINK, Program};

const MARCH_2024_MS: i64 = 1_709_251_200_000;

/// Writes `{"n": N}` for each number, at N seconds into March 2024. The padding makes it worth compressing.
fn put(producer: &BaseProducer, topic: &str, partition: i32, numbers: &[u64]) {
    let payloads: Vec<_> = numbers.iter().map(|n| (*n, json!({"n": n, "pad": "x".repeat(500)}).to_string())).collect();
    let record = |n: u64| Record::to(topic).partition(partition).timestamp(MARCH_2024_MS + 1000 * n as i64);
    send(producer, payloads.iter().map(|(n, payload)| record(*n).payload(payload.as_str())));
}

fn transactional(broker: &Broker, id: &str) -> BaseProducer {
    let producer = broker.client.producer(&[("transactional.id", id)]);
    producer.init_transactions(PATIENCE).unwrap();
    producer
}

fn in_transaction(producer: &BaseProducer, topic: &str, numbers: &[u64], commits: bool) {
    producer.begin_transaction().unwrap();
    put(producer, topic, 0, numbers);
    if commits { producer.commit_transaction(PATIENCE) } else { producer.abort_transaction(PATIENCE) }.unwrap();
}

fn copying(broker: &Broker, topic: &str, keys: &str) -> String {
    format!("[[source]]\n{}{keys}\n{FILE_SINK}", broker.keys(topic))
}

pub fn only_committed_records_are_read_in_every_compression(broker: &Broker) {
    // Partition 2 stays empty.
    broker.client.create_topic("mixed", 3);
    for (n, codec) in (1..).zip(["none", "gzip", "snappy", "lz4", "zstd"]) {
        put(&broker.client.producer(&[("compression.type", codec)]), "mixed", 1, &[n]);
    }
    let odd = || Record::to("mixed").partition(1).key("k");
    send(&broker.client.producer(&[]), [odd(), odd().payload("not JSON")]);
    let producer = transactional(broker, "mixed");
    in_transaction(&producer, "mixed", &[6, 7], true);
    in_transaction(&producer, "mixed", &[100], false);
    in_transaction(&producer, "mixed", &[8], true);
    in_transaction(&producer, "mixed", &[101], false);
    producer.begin_transaction().unwrap();
    put(&producer, "mixed", 0, &[102]);

    let program = Program::new();
    let said = program.run(&copying(broker, "mixed", "stop = 'end'"), 0);
    assert_eq!(program.numbers(), [1, 2, 3, 4, 5, 6, 7, 8]);
    assert!(said.contains("tombstones") && said.contains("mixed-1:6"), "{said}");
    // Five records and four markers lie before the open transaction.
    let shown = [0, 1].map(|partition| broker.client.group_offset("keyweir-trial", "mixed", partition));
    assert_eq!(shown, [Offset::Offset(9), Offset::Offset(7)]);
}

pub fn the_key_the_time_and_headers_are_fields(broker: &Broker) {
    broker.client.create_topic("fields", 1);
    let record = |(second, key, group, row): (i64, &'static str, &str, &'static str)| {
        let headers = OwnedHeaders::new().insert(Header { key: "JMSXGroupID", value: Some(group) });
        Record::to("fields").timestamp(MARCH_2024_MS + 1000 * second).key(key).headers(headers).payload(row)
    };
    let rows = [(1, "a", "007", "1.5,x"), (2, "b", "g", "2,y"), (3, "c", "007", "3,z"), (61, "d", "g", "4,w")];
    send(&broker.client.producer(&[]), rows.map(record));

    let program = Program::new();
    let stage = "[[stage]]\ntype = 'tumbling'\nname = 'minute'\nsize = '1m'\nkey = '_headers.JMSXGroupID'\n\
        select = 'sum(amount) AS total, last(_key) AS last_key, max(_offset) AS last_offset'";
    let keys = format!("stop = 'end'\nformat = 'csv'\ncolumns = ['amount', 'note']\ntime = '_time'\n{stage}");
    program.run(&copying(broker, "fields", &keys), 0);
    let fields = ["_headers.JMSXGroupID", "window_start", "total", "last_key", "last_offset"];
    let results: Vec<_> = program.results().iter().map(|result| fields.map(|name| result[name].clone())).collect();
    let wanted = json!([
        ["007", "2024-03-01T00:00:00Z", 4.5, "c", 2],
        ["g", "2024-03-01T00:00:00Z", 2, "b", 1],
        ["g", "2024-03-01T00:01:00Z", 4, "d", 3],
    ]);
    assert_eq!(json!(results), wanted);
}

pub fn a_job_starts_where_it_is_told_and_reads_new_partitions_whole(broker: &Broker) {
    broker.client.create_topic("growing", 2);
    let producer = broker.client.producer(&[]);
    put(&producer, "growing", 0, &[1, 3, 4]);
    put(&producer, "growing", 1, &[2]);
    let program = Program::new();
    program.run(&copying(broker, "growing", "start = '2024-03-01T00:00:03Z'\nstop = 'end'"), 0);
    assert_eq!(program.numbers(), [3, 4]);

    let source = kafka::source(broker.address(), "growing").start(kafka::Start::Latest).format(offsets());
    let pipeline = keyweir::Pipeline::new("latest");
    let results = keyweir::memory::sink::<u64>();
    let numbered = |(_, time): (u64, Timestamp)| (time.as_millis() - MARCH_2024_MS) as u64 / 1000;
    pipeline.read(source).arrival_time().map(numbered).write(results.clone());
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let node = runtime.block_on(keyweir::Node::temporary()).unwrap();
    runtime.block_on(node.submit(pipeline)).unwrap();
    put(&producer, "growing", 1, &[5]);
    broker.client.grow_topic("growing", 3);
    put(&broker.client.producer(&[]), "growing", 2, &[6, 7]);
    wait_for("the new records", || {
        let mut found = results.results();
        found.sort_unstable();
        (found == [5, 6, 7]).then_some(()).ok_or(format!("{found:?}"))
    });
    runtime.block_on(node.stop());
}

pub fn a_gap_stops_the_job_but_a_removed_marker_does_not(broker: &Broker) {
    broker.client.create_topic("expiring", 1);
    let (program, producer) = (Program::new(), transactional(broker, "expiring"));
    let job = copying(broker, "expiring", "properties.group.id = 'watched'");
    let run_until = |job: &str, numbers: &[u64], offset| {
        let mut process = program.start(job);
        program.wait_for_numbers(numbers);
        wait_for("the group to show no lag", || {
            let shown = broker.client.group_offset("watched", "expiring", 0);
            (shown == Offset::Offset(offset)).then_some(()).ok_or(format!("{shown:?}"))
        });
        process.signal("INT");
        process.wait();
        process.output()
    };
    in_transaction(&producer, "expiring", &[1, 2], true);
    run_until(&job, &[1, 2], 3);
    broker.client.remove_before("expiring", 3);
    in_transaction(&producer, "expiring", &[3], true);
    run_until(&job, &[1, 2, 3], 5);

    in_transaction(&producer, "expiring", &[4, 5, 6], true);
    broker.client.remove_before("expiring", 7);
    let said = program.run(&job, 1);
    assert!(said.contains("offsets 5 to 6 of expiring-0"), "{said}");
    let said = run_until(&job.replace("properties", "skip_gaps = true\nproperties"), &[1, 2, 3, 6], 9);
    assert!(said.contains("skipping offsets 5 to 6"), "{said}");
}

fn offsets() -> MessageFormat<(u64, Timestamp)> {
    MessageFormat::custom(|message: &Message| Ok((message.position(), message.time().ok_or("no time")?)))
}

struct Positions(Vec<u64>);

impl<T> Records<T> for Positions {
    fn event(&mut self, origin: &Origin<'_>, _: T) {
        self.0.push(origin.position);
    }

    fn reject(&mut self, _: &Origin<'_>, cause: &str) {
        panic!("{cause}");
    }

    fn note(&mut self, _: &str) {}
}

async fn next_chunk<T: 'static>(reader: &mut dyn SplitReader<T>, repeat: Option<&[u8]>) -> (Vec<u64>, Vec<u8>) {
    let Read::Chunk(chunk) = reader.read(repeat).await.unwrap() else { panic!("there is no chunk") };
    let mut positions = Positions(Vec::new());
    chunk.records.decode(&mut positions);
    (positions.0, chunk.cursor)
}

pub fn a_chunk_is_repeated_exactly_or_not_at_all(broker: &Broker) {
    broker.client.create_topic("again", 1);
    let producer = broker.client.producer(&[]);
    put(&producer, "again", 0, &[1, 2, 3]);
    let source = kafka::source(broker.address(), "again").format(offsets());
    let split = block_on(source.splits(&[])).unwrap().remove(0);
    let open = || block_on(source.open(&split, None)).unwrap();
    let first = block_on(next_chunk(&mut *open(), None));

    put(&producer, "again", 0, &[4, 5]);
    let mut reader = open();
    assert_eq!(block_on(next_chunk(&mut *reader, Some(&first.1))), first);
    assert_eq!(block_on(next_chunk(&mut *reader, None)).0[0], first.0.len() as u64);

    broker.client.remove_before("again", 2);
    let error = block_on(open().read(Some(&first.1))).err().unwrap().to_string();
    assert!(error.contains("some records at offsets 0 to 2 of again-0"), "{error}");
}
