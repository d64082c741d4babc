//! Topics that lose records, are damaged, or are made again, while a job reads them or is stopped.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use keyweir::Source;
use keyweir::kafka::{self, KafkaSource};
use keyweir_tests::wait_for;
use rdkafka::Message;
use serde_json::json;

use super::broker::Broker;
use super::client::{Record, block_on, send};
use crate::connectors::suite::{Lives, Numbered};

/// With this much in each, a hundred records are too many to be logged for being few.
const PADDING: usize = 1000;

/// Writes one batch to partition 0. A record's key is its number's last two digits.
fn put(broker: &Broker, topic: &str, numbers: Range<u64>, padding: usize) {
    let pair = |n: u64| ((n % 100).to_string(), json!({ "n": n, "pad": "x".repeat(padding) }).to_string());
    let (pairs, producer): (Vec<_>, _) = (numbers.map(pair).collect(), broker.client.producer(&[("linger.ms", "200")]));
    send(
        &producer,
        pairs.iter().map(|(key, it)| Record::to(topic).partition(0).key(key.as_str()).payload(it.as_str())),
    );
}

fn strict(broker: &Broker, topic: &str) -> KafkaSource<Numbered> {
    kafka::source(broker.address(), topic).json()
}

fn skipping(broker: &Broker, topic: &str) -> KafkaSource<Numbered> {
    kafka::source(broker.address(), topic).skip_gaps().json()
}

pub fn compaction_is_no_gap_and_takes_nothing_that_was_under_way(broker: &Broker) {
    let settings = [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    broker.client.create_topic_with("compacted", 1, &settings);
    let lives = Lives::new();
    put(broker, "compacted", 0..100, PADDING);
    lives.leaves_a_chunk_under_way(strict(broker, "compacted"));
    put(broker, "compacted", 100..200, 0);
    put(broker, "compacted", 200..299, 0);
    // The newest segment is never compacted.
    put(broker, "compacted", 399..400, 0);
    wait_for("compaction", || {
        let first = broker.client.records("compacted")[0].offset();
        (first == 199).then_some(()).ok_or(first)
    });
    lives.reaches(strict(broker, "compacted"), (0..100).chain(199..299).chain([399]));
}

pub fn retention_takes_only_a_large_chunk_that_was_under_way(broker: &Broker) {
    broker.client.create_topic("aging", 1);
    let lives = Lives::new();
    put(broker, "aging", 0..100, 0);
    lives.leaves_a_chunk_under_way(strict(broker, "aging"));
    broker.client.remove_before("aging", 100);
    lives.reaches(strict(broker, "aging"), 0..100);

    put(broker, "aging", 100..200, PADDING);
    lives.leaves_a_chunk_under_way(strict(broker, "aging"));
    broker.client.remove_before("aging", 150);
    put(broker, "aging", 200..202, 0);
    lives.stops(strict(broker, "aging"), "some records at offsets 100 to 199 of aging-0");
    lives.reaches(skipping(broker, "aging"), (0..100).chain(150..202));
}

pub fn a_topic_that_was_made_again_stops_the_job_until_it_skips_gaps(broker: &Broker) {
    let (topic, lives) = ("remade", Lives::new());
    let make_again = |partitions, numbers| {
        broker.client.delete_topic(topic);
        broker.client.create_topic(topic, partitions);
        put(broker, topic, numbers, 0);
    };
    broker.client.create_topic(topic, 2);
    put(broker, topic, 0..3, 0);
    lives.reaches(strict(broker, topic), 0..3);
    make_again(2, 3..10);
    lives.stops(strict(broker, topic), "the topic was made again");
    // The old partitions may be given up only after the new ones have been read, so each life has a record to wait for.
    let mut end = 10;
    wait_for("the gaps to be behind it", || {
        put(broker, topic, end..end + 1, 0);
        end += 1;
        lives.reaches(skipping(broker, topic), 0..end);
        lives.live(strict(broker, topic), |job| job.map(drop))
    });

    // While it runs, it finds the topic either missing or changed.
    lives.live(strict(broker, topic), |job| {
        let job = job.unwrap();
        put(broker, topic, end..end + 1, 0);
        lives.wait_for(&job, 0..end + 1);
        make_again(1, end + 1..end + 20);
        Lives::wait_for_error(&job, "topic");
    });
    lives.reaches(skipping(broker, topic), 0..end + 20);
}

pub fn a_damaged_batch_is_named_and_never_read(broker: &Broker) {
    broker.client.create_topic("damaged", 1);
    [0..95, 95..108, 108..110].into_iter().for_each(|numbers| put(broker, "damaged", numbers, 0));
    let path = broker.file("data/damaged-0/00000000000000000000.log");
    let at = memchr::memmem::find(&std::fs::read(&path).unwrap(), b":100,").unwrap();
    std::fs::File::options().write(true).open(path).unwrap().write_all_at(b":900,", at as u64).unwrap();

    let lives = Lives::new();
    lives.stops(strict(broker, "damaged"), "offsets 95 to 107 of damaged-0, but they fail their checksum");
    lives.reaches(skipping(broker, "damaged"), (0..95).chain(108..110));
}

pub fn records_that_expire_before_their_partitions_turn_are_a_gap(broker: &Broker) {
    broker.client.create_topic("waiting", 1);
    put(broker, "waiting", 0..5, 0);
    let topic = kafka::source(broker.address(), "waiting").stop_at_end();
    let (source, skipping) = (topic.clone().json::<Numbered>(), topic.skip_gaps().json::<Numbered>());
    let split = block_on(source.splits(&[])).unwrap().remove(0);
    broker.client.remove_before("waiting", 3);

    let error = block_on(block_on(source.open(&split, None)).unwrap().read(None)).err().unwrap().to_string();
    assert!(error.contains("offsets 0 to 2 of waiting-0"), "{error}");
    assert!(block_on(block_on(skipping.open(&split, None)).unwrap().read(None)).is_ok());
}
