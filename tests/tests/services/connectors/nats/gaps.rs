//! Streams that lose messages, or are made again, while a job reads them or is stopped.

use std::ops::RangeInclusive;

use keyweir::nats::{self, NatsSource, SourceBuilder};
use serde_json::{Value, json};

use super::JetStream;
use crate::connectors::suite::{Lives, Numbered};

fn publish(server: &JetStream, subject: &str, numbers: RangeInclusive<u64>) {
    numbers.for_each(|n| drop(server.ask(subject, &[], json!({ "n": n }).to_string())));
}

/// Makes the stream `name`, which takes the subjects under its name, and gives a source of it.
fn create(server: &JetStream, name: &str, mut config: Value) -> SourceBuilder {
    (config["name"], config["subjects"]) = (name.into(), json!([format!("{name}.>")]));
    server.create(config);
    nats::source(server.url(), name)
}

fn strict(stream: &SourceBuilder) -> NatsSource<Numbered> {
    stream.clone().json()
}

fn skipping(stream: &SourceBuilder) -> NatsSource<Numbered> {
    stream.clone().skip_gaps().json()
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn what_a_limit_removes_from_the_middle_is_a_gap() {
    for server in [JetStream::new(), JetStream::oldest()] {
        for (name, filter) in [("all", None), ("picked", Some("picked.wanted.*"))] {
            let (stream, lives) = (create(&server, name, json!({ "max_msgs_per_subject": 10 })), Lives::new());
            let stream = filter.into_iter().fold(stream, SourceBuilder::subject);
            // This one stays, so the stream's first sequence never moves.
            publish(&server, &format!("{name}.wanted.quiet"), 1..=1);
            lives.reaches(strict(&stream), [1]);
            publish(&server, &format!("{name}.wanted.busy"), 2..=101);
            lives.stops(strict(&stream), "removed the messages 2 to 91 before they were read");
            lives.reaches(skipping(&stream), [1].into_iter().chain(92..=101));
            publish(&server, &format!("{name}.wanted.busy"), 102..=103);
            lives.reaches(strict(&stream), [1].into_iter().chain(92..=103));
            Lives::new().stops(strict(&stream), "removed the messages 2 to 93 before they were read");
        }
    }
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn other_subjects_that_were_passed_may_be_removed() {
    let (server, lives) = (JetStream::new(), Lives::new());
    let stream = create(&server, "latest", json!({ "max_msgs_per_subject": 1 })).subject("latest.wanted.>");
    for n in 1..=3 {
        publish(&server, "latest.other", 100..=100);
        publish(&server, &format!("latest.wanted.{n}"), n..=n);
        lives.reaches(strict(&stream), 1..=n);
    }
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn a_message_that_is_deleted_after_the_job_began_is_a_gap() {
    let server = JetStream::new();
    for (name, filter) in [("all", None), ("picked", Some("picked.wanted"))] {
        let (stream, lives) = (create(&server, name, json!({})), Lives::new());
        let (stream, subject) = (filter.into_iter().fold(stream, SourceBuilder::subject), format!("{name}.wanted"));
        let delete = |seq: u64| server.call(&format!("STREAM.MSG.DELETE.{name}"), json!({ "seq": seq }));
        publish(&server, &subject, 1..=2);
        lives.reaches(strict(&stream), 1..=2);
        publish(&server, &subject, 3..=5);
        delete(4);
        lives.stops(strict(&stream), "removed the messages 4 before");
        lives.reaches(skipping(&stream), [1, 2, 3, 5]);
        publish(&server, &subject, 6..=6);
        delete(6);
        lives.stops(strict(&stream), "removed the messages 6 before");
        Lives::new().reaches(strict(&stream), [1, 2, 3, 5]);
    }
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn messages_that_were_under_way_are_not_needed_again() {
    let (server, lives) = (JetStream::new(), Lives::new());
    let stream = create(&server, "brief", json!({}));
    publish(&server, "brief.a", 1..=20);
    lives.leaves_a_chunk_under_way(strict(&stream));
    server.call("STREAM.PURGE.brief", json!({}));
    publish(&server, "brief.a", 21..=22);
    lives.reaches(strict(&stream), 1..=22);
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn a_stream_that_was_made_again_stops_the_job_until_it_skips_gaps() {
    let (server, lives) = (JetStream::new(), Lives::new());
    let make_again = || {
        server.call("STREAM.DELETE.again", json!({}));
        drop(create(&server, "again", json!({})));
    };
    let stream = create(&server, "again", json!({}));
    publish(&server, "again.a", 1..=3);
    lives.reaches(strict(&stream), 1..=3);
    make_again();
    publish(&server, "again.a", 4..=8);
    lives.stops(strict(&stream), "it was made again");
    // Nothing is then left to compare with the last message that was read.
    server.call("STREAM.MSG.DELETE.again", json!({ "seq": 3 }));
    lives.stops(strict(&stream), "it was made again");
    lives.reaches(skipping(&stream), [1, 2, 3, 4, 5, 7, 8]);
    make_again();
    publish(&server, "again.a", 9..=9);
    lives.reaches(skipping(&stream), [1, 2, 3, 4, 5, 7, 8, 9]);
    publish(&server, "again.a", 10..=10);
    lives.reaches(strict(&stream), [1, 2, 3, 4, 5, 7, 8, 9, 10]);
}
