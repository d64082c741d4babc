//! Where the source starts and stops, its fields, and streams that lose messages.

use std::ops::RangeInclusive;

use keyweir::nats::{self, SourceBuilder, Start};
use keyweir::{ConnectorError, MessageFormat, Node, Origin, Pipeline, Read, Records, Source, SplitStatus, memory};
use keyweir_tests::keyweir;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{JetStream, source};

fn publish(server: &JetStream, numbers: RangeInclusive<u64>) {
    for number in numbers {
        let subject = if number % 2 == 0 { "events.even" } else { "events.odd" };
        server.ask(subject, &[("Group", &format!("g{number}"))], json!({ "n": number }).to_string());
    }
}

fn sequences(stream: SourceBuilder) -> nats::NatsSource<u64> {
    stream.format(MessageFormat::custom(|message| Ok(message.position())))
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn the_subject_and_headers_are_fields() {
    let (server, folder) = (JetStream::new(), TempDir::new().unwrap());
    publish(&server, 1..=2);
    server.ask("events.odd", &[], "{broken".to_owned());
    let job = format!(
        "name = 'fields'\n[[source]]\n{}user = 'ann'\npassword = '${{KEYWEIR_SECRET_PASSWORD}}'\nstop = 'end'\n\
         time = '_time'\n[[stage]]\ntype = 'map'\nselect = 'n, _subject, _sequence, _headers.\"Group\" AS g'\n\
         [[sink]]\ntype = 'stdout'",
        source(&server.url().replace("ann:hunter2@", ""), "EVENTS")
    );
    std::fs::write(folder.path().join("job.toml"), job).unwrap();
    let mut command = keyweir();
    command.args(["run", "job.toml"]).env("KEYWEIR_SECRET_PASSWORD", "hunter2").current_dir(folder.path());
    let output = command.output().unwrap();
    let summary = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && summary.contains("EVENTS:3"), "{summary}");
    let results = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let row = |n, subject| json!({ "n": n, "_subject": subject, "_sequence": n, "g": format!("g{n}") });
    assert_eq!(results.map(Result::unwrap).collect::<Vec<_>>(), [row(1, "events.odd"), row(2, "events.even")]);
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn it_starts_and_stops_where_it_is_told() {
    let server = JetStream::new();
    let read = |stream: SourceBuilder| {
        let (pipeline, sink) = (Pipeline::new("sequences"), memory::sink());
        pipeline.read(sequences(stream.stop_at_end())).source_time(None).write(sink.clone());
        server.runtime.block_on(async { Node::temporary().await?.submit(pipeline).await?.finished().await }).unwrap();
        sink.results()
    };
    let stream = nats::source(server.url(), "EVENTS");
    assert_eq!(read(stream.clone()), [0; 0]);
    publish(&server, 1..=7);
    // More than one pull holds.
    (8..=10).for_each(|_| drop(server.ask("events.large", &[], "x".repeat(700_000))));
    server.call("STREAM.PURGE.EVENTS", json!({ "seq": 2 }));
    server.call("STREAM.MSG.DELETE.EVENTS", json!({ "seq": 5 }));
    let fourth = server.call("STREAM.MSG.GET.EVENTS", json!({ "seq": 4 }))["message"]["time"].clone();

    assert_eq!(read(stream.clone()), [2, 3, 4, 6, 7, 8, 9, 10]);
    assert_eq!(read(stream.clone().subject("*.odd")), [3, 7]);
    assert_eq!(read(stream.clone().start(Start::At(fourth.as_str().unwrap().parse().unwrap()))), [4, 6, 7, 8, 9, 10]);
    assert_eq!(read(stream.start(Start::Latest)), [0; 0]);
}

struct Collected(Vec<u64>);

impl Records<u64> for Collected {
    fn event(&mut self, _: &Origin<'_>, sequence: u64) {
        self.0.push(sequence);
    }

    fn reject(&mut self, _: &Origin<'_>, cause: &str) {
        panic!("{cause}");
    }

    fn note(&mut self, _: &str) {}
}

/// What the engine does on resuming: it checks the source, opens it at `cursor`, and reads a chunk.
async fn chunk_after(
    stream: SourceBuilder,
    cursor: Option<&[u8]>,
    repeat: Option<&[u8]>,
) -> Result<(Vec<u64>, Vec<u8>), ConnectorError> {
    let source = sequences(stream);
    let split = source.splits(&[]).await?.remove(0);
    source.verify(&[SplitStatus::new(split.clone(), cursor.map(<[u8]>::to_vec), false)]).await?;
    let Read::Chunk(chunk) = source.open(&split, cursor).await?.read(repeat).await? else { panic!("no chunk came") };
    let mut collected = Collected(Vec::new());
    chunk.records.decode(&mut collected);
    Ok((collected.0, chunk.cursor))
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn messages_that_are_gone_are_named_and_never_passed_in_silence() {
    let server = JetStream::new();
    let stream = nats::source(server.url(), "EVENTS");
    let read = |stream: &SourceBuilder, cursor: Option<&[u8]>, repeat: Option<&[u8]>| {
        server.runtime.block_on(chunk_after(stream.clone(), cursor, repeat)).map_err(|error| error.to_string())
    };
    let fails = |outcome: Result<_, String>, words| {
        assert!(outcome.as_ref().is_err_and(|it| it.contains(words)), "{outcome:?}")
    };
    publish(&server, 1..=3);
    let (first, cursor) = read(&stream, None, None).unwrap();
    publish(&server, 4..=8);
    assert_eq!(first, [1, 2, 3]);
    assert_eq!(read(&stream, None, Some(&cursor)), Ok((first, cursor.clone())));

    server.call("STREAM.MSG.DELETE.EVENTS", json!({ "seq": 2 }));
    fails(read(&stream, None, Some(&cursor)), "removed some of the messages 1 to 3");
    assert_eq!(read(&stream.clone().skip_gaps(), None, Some(&cursor)), Ok((vec![1, 3], cursor.clone())));
    server.call("STREAM.PURGE.EVENTS", json!({ "seq": 7 }));
    fails(read(&stream, Some(&cursor), None), "removed the messages 4 to 6");
    assert_eq!(read(&stream.clone().skip_gaps(), Some(&cursor), None).unwrap().0, [7, 8]);
    server.call("STREAM.PURGE.EVENTS", json!({}));
    fails(read(&stream, Some(&cursor), None), "removed the messages 4 to 8");

    server.call("STREAM.DELETE.EVENTS", json!({}));
    server.create(json!({ "name": "EVENTS", "subjects": ["events.>"] }));
    fails(read(&stream, Some(&cursor), None), "it was made again");
    publish(&server, 1..=5);
    fails(read(&stream, Some(&cursor), None), "it was made again");
}
