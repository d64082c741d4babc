//! The JetStream source and sink.

mod gaps;
mod jetstream;
mod limits;
mod reading;

use jetstream::JetStream;
use keyweir::{Node, Pipeline, memory, nats};
use keyweir_tests::free_port;
use serde_json::json;

use super::suite::{Event, SinkCase, SourceCase, refuses_sink, refuses_source, sink_survives, source_survives};

fn source(url: &str, stream: &str) -> String {
    format!("type = 'nats'\nurl = '{url}'\nstream = '{stream}'\n")
}

fn sink(url: &str, subject: &str) -> String {
    format!("type = 'nats'\nurl = '{url}'\nsubject = '{subject}'\n")
}

impl SourceCase for JetStream {
    fn source(&self) -> String {
        source(&self.url(), "EVENTS") + "subject = 'events.wanted.*'"
    }

    fn put(&mut self, events: &[Event]) {
        for event in events {
            if event.seq % 10 == 0 {
                self.ask("events.other", &[], event.json());
            }
            self.ask(&format!("events.wanted.{}", event.key), &[], event.json());
        }
    }
}

impl SinkCase for JetStream {
    const GUARANTEE: &str = "at least once";

    fn sink(&self) -> String {
        sink(&self.url(), "events") + "key = 'key'"
    }

    fn results(&mut self) -> Vec<Event> {
        self.messages().iter().map(|(_, payload)| Event::parse(payload)).collect()
    }
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn the_source_survives() {
    source_survives(&mut JetStream::new());
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn the_sink_survives_and_its_ids_leave_no_repeats() {
    let mut server = JetStream::new();
    server.call(
        "STREAM.UPDATE.EVENTS",
        json!({ "name": "EVENTS", "subjects": ["events.>"], "duplicate_window": 3_600_000_000_000_u64 }),
    );
    sink_survives(&mut server);
    let results = server.results();
    assert!(results.iter().map(|event| event.seq).eq(1..=results.len() as u64));
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn two_sinks_share_a_stream_and_a_result_that_is_too_large_is_rejected() {
    let mut server = JetStream::new();
    let (pipeline, large) = (Pipeline::new("words"), "x".repeat(900));
    let words = pipeline.read(memory::source(["BRK.B".to_owned(), large.clone()]));
    let mut words = words.event_time(|_| keyweir::Timestamp::from_seconds(0), None);
    words.branch().write(nats::sink(server.url(), "events.keyed").key(String::clone).max_message_bytes(1000));
    words.write(nats::sink(server.url(), "events.plain"));
    let summary = server.runtime.block_on(async { Node::temporary().await?.submit(pipeline).await?.finished().await });
    let rejects = summary.unwrap().first_rejects;
    assert!(matches!(&rejects[..], [only] if only.cause.contains("`max_message_bytes` is 1000")), "{rejects:?}");

    let mut messages = server.messages().to_vec();
    messages.sort();
    let expected = [("events.keyed.BRK%2EB", "BRK.B"), ("events.plain", "BRK.B"), ("events.plain", &large)];
    assert_eq!(messages, expected.map(|(subject, word)| (subject.to_owned(), format!("\"{word}\""))));
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn wrong_settings_are_refused() {
    let server = JetStream::new();
    server.create(json!({ "name": "WORK", "subjects": ["work"], "retention": "workqueue", "max_msg_size": 4096 }));
    let (url, nobody) = (server.url(), format!("nats://127.0.0.1:{}", free_port()));
    for (url, words) in [
        (nobody.clone(), nobody.as_str()),
        (url.replace("hunter2", "wrong"), "refused the login"),
        (url.replace("ann:hunter2", "bob:hunter3"), "Permissions Violation"),
    ] {
        refuses_source(&source(&url, "EVENTS"), words);
        refuses_sink(&sink(&url, "events.out"), words);
    }
    refuses_source(&source(&url, "EVNTS"), "`EVNTS`");
    refuses_source(&source(&url, "events.in"), "it is not a subject");
    refuses_source(&(source(&url, "EVENTS") + "subject = 'evnts.*'"), "`evnts.*`");
    refuses_source(&source(&url, "WORK"), "`workqueue` retention");
    refuses_sink(&sink(&url, "evnts.out"), "takes the subject `evnts.out`");
    refuses_sink(&sink(&url, "events.*"), "no wildcard");
    refuses_sink(&sink(&url, "work"), "at most 4096 bytes");
}
