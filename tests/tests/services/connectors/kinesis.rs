//! The Kinesis source and sink, against kinesalite behind a proxy that throttles.

use std::time::{Duration, Instant};

use keyweir::kinesis::{self, KinesisSink, SourceBuilder, Start};
use keyweir::{ConnectorErrorKind, Message, MessageFormat, Node, Pipeline, Read, Source, SplitReader, Summary, memory};
use keyweir_tests::{KinesisServer, NodeProcess, Proxy, free_port, wait_for};
use md5::{Digest, Md5};
use tokio::runtime::Runtime;

use super::suite::*;

const STREAM: &str = "events";

fn server(shards: u32) -> KinesisServer {
    let server = KinesisServer::start();
    server.create_stream(STREAM, shards);
    server
}

/// What a job file's source and sink have in common.
fn keys(port: u16, stream: &str) -> String {
    let region = KinesisServer::REGION;
    format!("type = 'kinesis'\nstream = '{stream}'\nregion = '{region}'\nendpoint = 'http://127.0.0.1:{port}'\n")
}

/// After how many events, and what.
type Change = (usize, fn(&KinesisServer));

/// A stream that is split and then merged while the suite runs.
struct Case {
    server: KinesisServer,
    link: Proxy,
    changes: Vec<Change>,
}

impl Case {
    fn new() -> Self {
        let server = server(2);
        let changes: [Change; 2] =
            [(1200, |server| server.merge(STREAM, [3, 1])), (600, |server| server.split(STREAM, 0))];
        Self { link: Proxy::start(server.port()), server, changes: changes.into() }
    }

    fn reshard(&mut self, events: usize) {
        if let Some((_, change)) = self.changes.pop_if(|(after, _)| events >= *after) {
            change(&self.server);
        }
    }
}

impl Server for Case {
    fn link(&self) -> &Proxy {
        &self.link
    }

    fn stop(&mut self) {
        self.server.kill();
    }

    fn start(&mut self) {
        self.server.restart();
    }
}

impl SourceCase for Case {
    fn source(&self) -> String {
        keys(self.link.port(), STREAM)
    }

    fn put(&mut self, events: &[Event]) {
        let records: Vec<_> = events.iter().map(|event| (&event.key, event.json())).collect();
        let (before, after) = records.split_at(records.len() / 2);
        self.server.put(STREAM, before);
        self.reshard(events[0].seq as usize);
        self.server.put(STREAM, after);
    }
}

impl SinkCase for Case {
    const GUARANTEE: &str = "at least once";

    fn sink(&self) -> String {
        keys(self.link.port(), STREAM) + "key = 'key'"
    }

    fn results(&mut self) -> Vec<Event> {
        let records = self.server.records(STREAM);
        self.reshard(records.len());
        let events: Vec<_> = records.iter().map(|(_, data)| Event::parse(data)).collect();
        assert!(records.iter().zip(&events).all(|((key, _), event)| *key == event.key));
        events
    }
}

#[test]
#[ignore = "needs kinesalite: run tests/with-services"]
fn the_source_survives() {
    let mut case = Case::new();
    source_survives(&mut case);
    assert!(case.changes.is_empty());
}

#[test]
#[ignore = "needs kinesalite: run tests/with-services"]
fn the_sink_survives() {
    let mut case = Case::new();
    sink_survives(&mut case);
    assert!(case.changes.is_empty() && case.server.proxy().count("throttled record") > 0);
}

#[test]
#[ignore = "needs kinesalite: run tests/with-services"]
fn a_wrong_address_stream_or_credential_is_refused() {
    let refuses = |keys: String, words: &str| {
        refuses_source(&keys, words);
        refuses_sink(&(keys + "key = 'key'"), words);
    };
    let server = server(1);
    refuses(keys(free_port(), STREAM), "can't be reached");
    refuses(keys(server.port(), "other"), "was not found");
    refuses(keys(server.port(), "no such"), "can't be a Kinesis stream");
    refuses_sink(&keys(server.port(), STREAM), "needs `key`");
    server.proxy().access_key = "another";
    refuses(keys(server.port(), STREAM), "refused the credentials");
}

#[test]
#[ignore = "needs kinesalite: run tests/with-services"]
fn the_metrics_follow_throttling_and_resharding() {
    let server = server(1);
    let node = NodeProcess::start(&["--threads", "1", "--aws-endpoints", "127.0.0.1"], &KinesisServer::ENVIRONMENT);
    node.wait_until_ready();
    let sink = keys(server.port(), STREAM) + "key = 'n'\nwriters = 1";
    let job = format!("name = 'paced'\nkey_groups = 1\n[[source]]\ntype = 'http'\n[[sink]]\n{sink}");
    node.api.submit(&job).json().unwrap();
    let wait_until = |what: &str, holds: fn(f64, f64) -> bool| {
        wait_for(what, || {
            let metric = |name| node.api.metric(&format!("keyweir_kinesis_{name}")).ok_or("there is no metric");
            let (batch, sleep) = (metric("batch_size")?, metric("sleep_seconds")?);
            holds(batch, sleep).then_some(()).ok_or(format!("the batch is {batch}, and the sleep {sleep}"))
        });
    };
    wait_until("one shard's batch", |batch, sleep| batch == 250.0 && sleep == 0.0);

    server.proxy().throttled_percent = 100;
    let lines: String = (0..300).map(|n| format!("{{\"n\": {n}}}\n")).collect();
    wait_for("events to be taken", || node.api.send("paced", "1", &lines).json());
    wait_until("a smaller batch and a sleep", |batch, sleep| batch < 250.0 && sleep > 0.0);
    server.proxy().throttled_percent = 0;
    wait_until("the sleep to end", |batch, sleep| batch == 250.0 && sleep == 0.0);
    assert_eq!(server.records(STREAM).len(), 300);
    assert!(node.api.metric("keyweir_kinesis_throttled_records_total") > Some(0.0));

    server.split(STREAM, 0);
    wait_until("two shards' batch", |batch, _| batch == 500.0);
    server.merge(STREAM, [1, 2]);
    wait_until("one shard's batch again", |batch, _| batch == 250.0);
}

fn write<T: Clone + Send + Sync + 'static>(server: &KinesisServer, results: Vec<T>, sink: KinesisSink<T>) -> Summary {
    let pipeline = Pipeline::new("writing");
    let sink = sink.region(KinesisServer::REGION).endpoint(server.endpoint()).credentials("test", "test");
    pipeline.read(memory::source(results)).arrival_time().write(sink);
    let run = async { Node::temporary().await?.submit(pipeline).await?.finished().await };
    Runtime::new().unwrap().block_on(run).unwrap()
}

/// Pairs of a key and a number that counts them from `from`.
fn numbered(from: u32, count: u32, keys: u32) -> Vec<(String, String)> {
    (from..from + count).map(|number| (format!("k{}", number % keys), number.to_string())).collect()
}

fn as_text(records: Vec<(String, Vec<u8>)>) -> Vec<(String, String)> {
    records.into_iter().map(|(key, data)| (key, String::from_utf8(data).unwrap())).collect()
}

/// Keeps the order within each key.
fn by_key(mut records: Vec<(String, String)>) -> Vec<(String, String)> {
    records.sort_by(|left, right| left.0.cmp(&right.0));
    records
}

#[test]
#[ignore = "needs kinesalite: run tests/with-services"]
fn under_throttling_each_key_keeps_its_order_and_nothing_is_stored_twice() {
    let (server, sent) = (server(3), numbered(0, 1000, 40));
    server.proxy().throttled_percent = 30;
    write(&server, sent.clone(), kinesis::pairs(STREAM));
    assert_eq!(by_key(as_text(server.records(STREAM))), by_key(sent));
    assert!(server.proxy().count("throttled record") > 100 && server.proxy().count("throttled write") > 0);
}

#[test]
#[ignore = "needs kinesalite: run tests/with-services"]
fn an_unordered_sink_sends_one_key_in_few_requests() {
    let server = server(2);
    write(&server, (0..1000).collect(), kinesis::sink(STREAM, |_: &u32| "one", u32::to_string).unordered());
    let mut stored: Vec<u32> = as_text(server.records(STREAM)).iter().map(|(_, data)| data.parse().unwrap()).collect();
    stored.sort_unstable();
    assert_eq!(stored, Vec::from_iter(0..1000));
    assert!(server.proxy().count("write") < 50);
}

#[test]
#[ignore = "needs kinesalite: run tests/with-services"]
fn a_record_past_a_limit_is_rejected_and_the_job_goes_on() {
    let server = server(1);
    let record = |key: &str, bytes| (key.to_owned(), "x".repeat(bytes));
    let good = vec![record("a", (1 << 20) - 1), record("b", 0), record("c", 1), record(&"é".repeat(256), 1)];
    let bad = vec![record("a", 1 << 20), record("", 1), record(&"a".repeat(257), 1)];
    let summary = write(&server, [bad, good.clone()].concat(), kinesis::pairs(STREAM));
    assert_eq!((summary.written, summary.rejected), (4, 3));
    assert!(by_key(as_text(server.records(STREAM))) == good);
}

/// Gives each record's key and data.
fn source(server: &KinesisServer, source: SourceBuilder) -> impl Source<Event = (String, String)> + use<> {
    let source = source.region(KinesisServer::REGION).endpoint(server.endpoint());
    let pair = |message: &Message| {
        Ok((message.attribute("_key").ok_or("no key")?, String::from_utf8_lossy(message.payload()).into_owned()))
    };
    source.credentials("test", "test").format(MessageFormat::custom(pair))
}

/// A job that reads the stream in this process.
struct Reading {
    results: memory::MemorySink<(String, String)>,
    job: keyweir::Job,
    _node: Node,
    _runtime: Runtime,
}

impl Reading {
    fn start(server: &KinesisServer, start: Start) -> Self {
        let (runtime, pipeline, results) = (Runtime::new().unwrap(), Pipeline::new("reading"), memory::sink());
        pipeline.read(source(server, kinesis::source(STREAM).start(start))).arrival_time().write(results.clone());
        let node = runtime.block_on(Node::temporary()).unwrap();
        Self { results, job: runtime.block_on(node.submit(pipeline)).unwrap(), _node: node, _runtime: runtime }
    }

    fn wait_for(&self, count: usize) -> Vec<(String, String)> {
        wait_for("the records", || {
            assert!(self.job.error().is_none(), "{:?}", self.job.error());
            let results = self.results.results();
            if results.len() >= count { Ok(results) } else { Err(format!("there are {}", results.len())) }
        })
    }
}

#[test]
#[ignore = "needs kinesalite: run tests/with-services"]
fn parents_are_read_before_their_children_whatever_the_replies() {
    let (server, sent) = (server(2), numbered(0, 1200, 30));
    server.proxy().read_trouble_percent = 12;
    server.put(STREAM, &sent[..600]);
    server.split(STREAM, 0);
    server.put(STREAM, &sent[600..900]);
    server.merge(STREAM, [3, 1]);
    server.put(STREAM, &sent[900..]);
    let reading = Reading::start(&server, Start::Earliest);
    assert_eq!(by_key(reading.wait_for(sent.len())), by_key(sent));
    for trouble in ["empty read", "expired read", "throttled read", "further page"] {
        assert!(server.proxy().count(trouble) > 0, "there was no {trouble}");
    }
}

#[test]
#[ignore = "needs kinesalite: run tests/with-services"]
fn a_shard_is_read_no_more_than_five_times_a_second() {
    let server = server(1);
    server.put(STREAM, &numbered(0, 2000, 1));
    let started = Instant::now();
    Reading::start(&server, Start::Earliest).wait_for(2000);
    // A busy machine only makes the calls rarer.
    let reads = server.proxy().count("read");
    assert!(reads > 6 && Duration::from_millis(200 * (reads - 1)) <= started.elapsed(), "{reads} reads");
}

#[test]
#[ignore = "needs kinesalite: run tests/with-services"]
fn a_job_that_starts_at_the_latest_record_unpacks_what_comes_aggregated() {
    let server = server(2);
    server.put(STREAM, &numbered(0, 10, 10));
    let reading = Reading::start(&server, Start::Latest);
    wait_for("the job to read", || (server.proxy().count("read") > 0).then_some(()).ok_or("it hasn't"));
    let message = b"\x0a\x01a\x0a\x01b\x1a\x05\x08\x01\x1a\x01x\x1a\x05\x08\x00\x1a\x01y";
    let aggregate = [&b"\xF3\x89\x9A\xC2"[..], message, &Md5::digest(message)[..]].concat();
    server.put(STREAM, &[("a", aggregate), ("a", b"z".to_vec())]);
    assert_eq!(reading.wait_for(3), [("b", "x"), ("a", "y"), ("a", "z")].map(|(key, data)| (key.into(), data.into())));
}

/// The cursor of the next chunk.
async fn read_on<T>(reader: &mut dyn SplitReader<T>) -> Result<Vec<u8>, keyweir::ConnectorError> {
    loop {
        if let Read::Chunk(chunk) = reader.read(None).await? {
            return Ok(chunk.cursor);
        }
    }
}

#[tokio::test]
#[ignore = "needs kinesalite: run tests/with-services"]
async fn records_that_retention_may_have_removed_stop_the_job() {
    let server = server(1);
    server.proxy().has_no_retention = true;
    server.proxy().read_trouble_percent = 0;
    server.put(STREAM, &numbered(0, 5, 1));
    let skipping = source(&server, kinesis::source(STREAM).skip_gaps());
    let source = source(&server, kinesis::source(STREAM));
    let split = source.splits(&[]).await.unwrap().remove(0);
    let mut first = source.open(&split, None).await.unwrap();
    let cursor = read_on(&mut *first).await.unwrap();
    server.put(STREAM, &numbered(5, 5, 1));
    let end = read_on(&mut *first).await.unwrap();

    let mut resumed = source.open(&split, Some(&cursor)).await.unwrap();
    assert_eq!(read_on(&mut *resumed).await.unwrap(), end, "its last record is still there, so nothing is missing");
    server.proxy().has_trimmed = true;
    let resumed = source.open(&split, Some(&cursor)).await.unwrap();
    for mut reader in [first, resumed] {
        let error = read_on(&mut *reader).await.unwrap_err();
        assert!(error.kind() == ConnectorErrorKind::Failed && error.to_string().contains("retention"), "{error}");
    }
    assert_eq!(read_on(&mut *skipping.open(&split, Some(&cursor)).await.unwrap()).await.unwrap(), end);
}

#[tokio::test]
#[ignore = "needs kinesalite: run tests/with-services"]
async fn raising_the_retention_does_not_hide_what_had_expired() {
    let server = server(1);
    server.proxy().age_hours = 48;
    server.raise_retention(STREAM, 168);
    server.put(STREAM, &numbered(0, 5, 1));
    let skipping = source(&server, kinesis::source(STREAM).skip_gaps());
    let source = source(&server, kinesis::source(STREAM));
    let mut split = source.splits(&[]).await.unwrap().remove(0);
    let cursor = read_on(&mut *source.open(&split, None).await.unwrap()).await.unwrap();
    server.put(STREAM, &numbered(5, 5, 1));
    let end = read_on(&mut *source.open(&split, Some(&cursor)).await.unwrap()).await.unwrap();
    server.proxy().has_trimmed = true;
    let error = read_on(&mut *source.open(&split, Some(&cursor)).await.unwrap()).await.unwrap_err();
    assert!(error.to_string().contains("retention"), "{error}");

    // As format 1 stored it, a split doesn't say when it was found, which is its last field.
    let found = keyweir_state::codec::encode(&Some(keyweir::Timestamp::from_millis(1_800_000_000_000)));
    split.detail.truncate(split.detail.len() - found.len());
    assert_eq!(read_on(&mut *skipping.open(&split, Some(&cursor)).await.unwrap()).await.unwrap(), end);

    // A shard that was found long ago, and never read, may have lost records too.
    split.detail.extend(keyweir_state::codec::encode(&Some(keyweir::Timestamp::from_millis(1_000_000_000_000))));
    let error = read_on(&mut *source.open(&split, None).await.unwrap()).await.unwrap_err();
    assert!(error.to_string().contains("retention"), "{error}");
}

#[test]
#[ignore = "needs kinesalite: run tests/with-services"]
fn a_stream_that_was_made_again_stops_the_job_until_it_may_skip_gaps() {
    let server = server(2);
    let events: Vec<_> = (1..=40).map(|seq| Event::random(seq, &mut fastrand::Rng::with_seed(seq))).collect();
    let put = |events: &[Event]| server.put(STREAM, &Vec::from_iter(events.iter().map(|it| (&it.key, it.json()))));
    let mut job = Job::reading(&keys(server.port(), STREAM));
    put(&events[..20]);
    job.wait_for_written(&events[..20]);
    job.node.process.kill();
    server.delete_stream(STREAM);
    server.create_stream(STREAM, 1);
    put(&events[20..]);
    job.node.restart();
    assert!(job.wait_for_failure().contains("set `skip_gaps`"));
    job.resume_with("stream = ", "skip_gaps = true");
    job.wait_for_written(&events);
}
