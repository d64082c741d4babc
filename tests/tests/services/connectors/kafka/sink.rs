use keyweir::{ConnectorErrorKind, Node, Opened, Output, Pipeline, Sink, Takeover, kafka, memory};
use keyweir_tests::wait_for;
use rdkafka::Message;

use super::broker::Broker;
use super::client::block_on;
use super::program::Program;

pub fn keys_go_where_java_puts_them_and_a_large_record_is_rejected(broker: &Broker) {
    // What `Utils.murmur2` of Java's client gives.
    let hashes = [("21", -973_932_308), ("foobar", -790_332_482), ("abc", 479_470_107), ("", 275_646_681)];
    broker.client.create_topic("keyed", 13);
    let pairs = hashes.iter().map(|(key, _)| (key.to_string(), "v".to_owned()));
    let sink = kafka::sink(broker.address(), "keyed").property("compression.type", "zstd");
    let pipeline = Pipeline::new("keyed");
    pipeline
        .read(memory::source(pairs.chain([("large".to_owned(), "v".repeat(1_000_000))])))
        .arrival_time()
        .write(sink.key(|pair: &(String, String)| pair.0.clone()).value(|pair| pair.1.clone()));
    let run = async { Node::temporary().await?.submit(pipeline).await?.finished().await };
    assert_eq!(tokio::runtime::Runtime::new().unwrap().block_on(run).unwrap().rejected, 1);

    let mut wanted = hashes.map(|(key, hash): (&str, i32)| ((hash & i32::MAX) % 13, key.as_bytes().to_vec()));
    wanted.sort();
    wait_for("the records", || {
        let records = broker.client.records("keyed");
        let mut found: Vec<_> = records.iter().map(|it| (it.partition(), it.key().unwrap().to_vec())).collect();
        found.sort();
        (found == wanted).then_some(()).ok_or(format!("{found:?}"))
    });
}

pub fn a_new_writer_fences_the_old_one_and_finds_its_marks(broker: &Broker) {
    broker.client.create_topic("fenced", 1);
    let sink = kafka::sink::<u32>(broker.address(), "fenced");
    let open = |epoch| {
        let mut takeover = Takeover::default();
        (takeover.id, takeover.epoch) = ("share".to_owned(), epoch);
        block_on(sink.open(takeover))
    };
    let write = |opened: &mut Opened, result: u32, marks: &[u8]| {
        let mut bytes = Vec::new();
        sink.encode(&result, &mut bytes).unwrap();
        block_on(opened.writer.write(&[Output::new(&bytes, 0)], marks)).map_err(|error| error.kind())
    };
    // More than one group holds, as with a job that has very many key groups.
    let long_marks: Vec<u8> = (0..7000).map(|at| (at % 251) as u8).collect();

    let mut old = wait_for("a writer", || open(1));
    assert_eq!(old.marks, None);
    write(&mut old, 1, &long_marks).unwrap();
    let mut new = open(2).unwrap();
    assert_eq!(new.marks, Some(long_marks));
    assert_eq!(write(&mut old, 100, b"stale"), Err(ConnectorErrorKind::Transient));
    let refusal = open(1).err().unwrap().to_string();
    assert!(refusal.contains("a newer writer"), "{refusal}");
    write(&mut new, 2, b"second").expect("the stale writer has fenced nobody");
    assert_eq!(open(2).unwrap().marks.unwrap(), b"second");
    assert_eq!(broker.client.payloads("fenced"), ["1", "2"]);
}

pub fn a_record_that_the_topic_refuses_fails_the_job_and_blocks_no_reader(broker: &Broker) {
    broker.client.create_topic("strict", 1);
    let program = Program::new();
    std::fs::write(program.path("in.jsonl"), format!("{{\"n\":1}}\n{{\"n\":\"{}\"}}", "x".repeat(1_500_000))).unwrap();
    let keys = broker.keys("strict") + "properties = { message.max.bytes = 2_000_000, batch.num.messages = 1 }";
    let said = program.run(&format!("[[source]]\ntype = 'file'\npath = 'in.jsonl'\n[[sink]]\n{keys}"), 1);
    assert!(said.contains("max.message.bytes"), "{said}");
    assert!(!broker.client.has_open_transaction("strict"));
}
