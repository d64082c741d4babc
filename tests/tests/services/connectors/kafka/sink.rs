use std::io::Write;
use std::ops::Range;

use keyweir::kafka::KafkaSink;
use keyweir::{ConnectorError, ConnectorErrorKind, Node, Opened, Output, Pipeline, Sink, Takeover, kafka, memory};
use keyweir_tests::wait_for;
use rdkafka::Message;

use super::broker::Broker;
use super::client::block_on;
use crate::connectors::program::Program;
use crate::connectors::suite::run_updating_query;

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

/// Opens a writer of `sink` as the engine would, with what the log has.
fn take_over(sink: &KafkaSink<u32>, id: &str, committed: Option<&[u8]>) -> Result<Opened, ConnectorError> {
    let mut takeover = Takeover::default();
    (takeover.id, takeover.committed) = (id.to_owned(), committed.map(<[u8]>::to_vec));
    block_on(sink.open(takeover))
}

fn write_all(sink: &KafkaSink<u32>, opened: &mut Opened, results: Range<u32>) -> Result<Vec<u8>, ConnectorError> {
    let encode = |result| {
        let mut bytes = Vec::new();
        sink.encode(&result, &mut bytes).map(|()| bytes).unwrap()
    };
    let encoded: Vec<_> = results.map(encode).collect();
    block_on(opened.writer.write(&encoded.iter().map(|bytes| Output::new(bytes, 0)).collect::<Vec<_>>(), b"marks"))
}

pub fn without_its_marks_it_goes_on_only_if_the_log_has_its_last_write(broker: &Broker) {
    broker.client.create_topic("forgotten", 3);
    let sink = kafka::sink::<u32>(broker.address(), "forgotten");
    let forget = || broker.client.delete_group("keyweir-forgotten-marks-0", "forgotten");
    let doubts = |committed: &[u8]| {
        let error = take_over(&sink, "forgotten", Some(committed)).err().unwrap();
        assert!(error.kind() == ConnectorErrorKind::Failed && error.to_string().contains("`allow_repeats`"), "{error}");
    };
    let mut opened = wait_for("a writer", || take_over(&sink, "forgotten", None));
    // The engine has committed what the first of these gave before it asks for the last.
    let mut before_any = Vec::new();
    while opened.writer.is_holding() {
        before_any.push(block_on(opened.writer.deliver()).unwrap());
    }
    assert_eq!(before_any.len(), 2);
    let first = write_all(&sink, &mut opened, 0..50).unwrap();
    let second = write_all(&sink, &mut opened, 50..100).unwrap();

    forget();
    // Format 1 logged nothing but its marks.
    [&before_any[0][..], &first, &[]].into_iter().for_each(doubts);
    assert_eq!(take_over(&sink, "forgotten", Some(&second)).unwrap().marks, None);
    forget();
    assert_eq!(take_over(&sink.allow_repeats(), "forgotten", Some(&first)).unwrap().marks, None);
}

pub fn a_job_whose_marks_are_gone_stops_until_it_allows_repeats(broker: &Broker) {
    broker.client.create_topic("doubtful", 1);
    let program = Program::new();
    let keys = broker.keys("doubtful") + "properties = { transactional.id = 'doubtful' }\n";
    let job = format!("[[source]]\ntype = 'file'\npath = 'in.jsonl'\nfollow = true\n[[sink]]\n{keys}");
    let run_until = |job: &str, lines: usize, records: usize| {
        let text: String = (0..lines).map(|n| format!("{{\"n\":{n}}}\n")).collect();
        let file = std::fs::File::options().create(true).truncate(false).write(true).open(program.path("in.jsonl"));
        file.unwrap().write_all(text.as_bytes()).unwrap();
        let mut process = program.start(job);
        wait_for("the records", || (broker.client.records("doubtful").len() == records).then_some(()).ok_or("too few"));
        process.signal("INT");
        process.wait();
        process.output()
    };
    run_until(&job, 2, 2);
    let group = broker.client.groups().into_iter().find(|it| it.starts_with("doubtful-")).unwrap();
    broker.client.delete_group(&group, "doubtful");
    // For all that the job can tell, this is its own.
    broker.client.put("doubtful", &[("k".to_owned(), "{}".to_owned())]);
    let said = program.run(&job, 1);
    assert!(said.contains("can't tell whether its last results were written"), "{said}");
    let said = run_until(&(job + "allow_repeats = true"), 3, 4);
    assert!(said.contains("may be written twice"), "{said}");
}

pub fn batches_keep_within_the_topics_limit_even_if_it_is_lowered(broker: &Broker) {
    broker.client.create_topic_with("narrow", 1, &[("max.message.bytes", "262144")]);
    let sink =
        kafka::sink::<u32>(broker.address(), "narrow").value(|n| format!("{n:01000}")).property("linger.ms", "200");
    let mut opened = wait_for("a writer", || take_over(&sink, "narrow", None));
    write_all(&sink, &mut opened, 0..1000).unwrap();

    broker.client.alter_topic("narrow", "max.message.bytes", "50000");
    assert_eq!(write_all(&sink, &mut opened, 1000..2000).unwrap_err().kind(), ConnectorErrorKind::Transient);
    write_all(&sink, &mut take_over(&sink, "narrow", None).unwrap(), 1000..2000).unwrap();
    wait_for("each result once", || {
        let found = broker.client.payloads("narrow");
        found.iter().map(|payload| payload.parse::<u32>().unwrap()).eq(0..2000).then_some(()).ok_or(found.len())
    });
}

pub fn an_updating_answer_is_written_as_rows_and_tombstones(broker: &Broker) {
    broker.client.create_topic("odd", 1);
    run_updating_query(&format!("type = 'kafka'\nbrokers = '{}'\ntopic = 'odd'", broker.address()));
    let row = |key: &str, n: u8| format!(r#"{key}={{"k":"{key}","n":{n}}}"#);
    let wanted = [row("a", 1), row("b", 1), "a=none".to_owned(), row("b", 2), row("b", 3)];
    wait_for("the records", || {
        let text = |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or(b"none")).into_owned();
        let records = broker.client.records("odd");
        let found: Vec<_> = records.iter().map(|it| format!("{}={}", text(it.key()), text(it.payload()))).collect();
        (found == wanted).then_some(()).ok_or(format!("{found:?}"))
    });
}
