//! Kafka, against a real broker: librdkafka's mock shows aborted records, and lets a fenced producer commit.

mod broker;
mod candles;
mod client;
mod gaps;
mod ohlc;
mod schemas;
mod security;
mod sink;
mod source;

use broker::Broker;
use keyweir_tests::Proxy;

use super::suite::{Event, Server, SinkCase, SourceCase, sink_survives, source_survives};

impl Server for Broker {
    fn link(&self) -> &Proxy {
        &self.link
    }

    fn stop(&mut self) {
        self.kill();
    }

    fn start(&mut self) {
        self.restart();
    }
}

impl SourceCase for Broker {
    fn source(&self) -> String {
        self.keys("in")
    }

    fn put(&mut self, events: &[Event]) {
        self.client.put("in", &events.iter().map(|event| (event.key.clone(), event.json())).collect::<Vec<_>>());
    }
}

impl SinkCase for Broker {
    const GUARANTEE: &str = "exactly once";

    fn sink(&self) -> String {
        self.keys("out") + "key = 'key'"
    }

    fn results(&mut self) -> Vec<Event> {
        self.client.payloads("out").iter().map(Event::parse).collect()
    }

    fn is_in_transaction(&mut self) -> Option<bool> {
        Some(self.client.has_open_transaction("out"))
    }
}

#[test]
#[ignore = "needs Kafka: run tests/with-services"]
fn the_source_and_the_sink_survive_crashes() {
    let mut broker = Broker::start();
    broker.client.create_topic("in", 3);
    source_survives(&mut broker);
    broker.client.create_topic("out", 3);
    sink_survives(&mut broker);
}

/// A broker is slow to start, so the checks that do it no harm share one. Each has a thread that bears its name.
#[test]
#[ignore = "needs Kafka: run tests/with-services"]
fn on_one_broker() {
    macro_rules! checks {
        ($($check:path),* $(,)?) => { [$((stringify!($check), $check as fn(&Broker))),*] };
    }
    let checks = checks![
        source::only_committed_records_are_read_in_every_compression,
        source::the_key_the_time_and_headers_are_fields,
        source::a_job_starts_where_it_is_told_and_reads_new_partitions_whole,
        source::a_gap_stops_the_job_but_a_removed_marker_does_not,
        source::a_chunk_is_repeated_exactly_or_not_at_all,
        sink::keys_go_where_java_puts_them_and_a_large_record_is_rejected,
        sink::an_updating_answer_is_written_as_rows_and_tombstones,
        sink::a_new_writer_fences_the_old_one_and_finds_its_marks,
        sink::a_record_that_the_topic_refuses_fails_the_job_and_blocks_no_reader,
        security::tls_and_sasl_work_and_wrong_credentials_are_named,
        security::a_wrong_address_or_topic_is_named,
        ohlc::topics_and_streams_give_the_candles_that_a_file_does,
    ];
    let losses = checks![
        gaps::compaction_is_no_gap_and_takes_nothing_that_was_under_way,
        gaps::retention_takes_only_a_large_chunk_that_was_under_way,
        gaps::a_topic_that_was_made_again_stops_the_job_until_it_skips_gaps,
        gaps::a_damaged_batch_is_named_and_never_read,
        gaps::records_that_expire_before_their_partitions_turn_are_a_gap,
        sink::without_its_marks_it_goes_on_only_if_the_log_has_its_last_write,
        sink::a_job_whose_marks_are_gone_stops_until_it_allows_repeats,
        sink::batches_keep_within_the_topics_limit_even_if_it_is_lowered,
    ];
    let formats = checks![
        schemas::avro_evolves_and_survives_kills,
        schemas::protobuf_evolves_and_survives_kills,
        schemas::debeziums_rows_are_known_by_their_messages_keys,
        security::a_token_from_oauth_logs_in_and_a_wrong_secret_is_named,
    ];
    let broker = &Broker::start();
    // All at once would be too much for a broker that is still cold.
    for checks in [&checks[..], &losses[..], &formats[..]] {
        std::thread::scope(|scope| {
            for &(name, check) in checks {
                std::thread::Builder::new().name(name.to_owned()).spawn_scoped(scope, move || check(broker)).unwrap();
            }
        });
    }
}
