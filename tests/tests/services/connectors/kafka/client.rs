//! The tests' own way to a broker, which shares no code with the connector.

use keyweir_tests::{PATIENCE, wait_for};
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

pub type Record<'a> = BaseRecord<'a, str, str>;

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// Returns once the broker has answered for all of `records`.
pub fn send<'a>(producer: &BaseProducer, records: impl IntoIterator<Item = Record<'a>>) {
    records.into_iter().for_each(|record| producer.send(record).map_err(|(error, _)| error).unwrap());
    producer.flush(PATIENCE).unwrap();
}

pub struct Client {
    address: String,
}

impl Client {
    pub fn new(address: String) -> Self {
        Self { address }
    }

    fn config(&self, properties: &[(&str, &str)]) -> ClientConfig {
        let common = [("bootstrap.servers", self.address.as_str()), ("allow.auto.create.topics", "false")];
        common.iter().chain(properties).map(|(name, value)| (name.to_string(), value.to_string())).collect()
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config(&[]).create().unwrap()
    }

    fn consumer(&self, group: &str, isolation: &str) -> BaseConsumer {
        let fetching = [("enable.partition.eof", "true"), ("fetch.wait.max.ms", "10"), ("enable.auto.commit", "false")];
        self.config(&fetching).set("group.id", group).set("isolation.level", isolation).create().unwrap()
    }

    pub fn producer(&self, properties: &[(&str, &str)]) -> BaseProducer {
        self.config(properties).set("enable.idempotence", "true").create().unwrap()
    }

    pub fn create_topic(&self, topic: &str, partitions: i32) {
        self.create_topic_with(topic, partitions, &[]);
    }

    pub fn create_topic_with(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let new =
            NewTopic { config: settings.to_vec(), ..NewTopic::new(topic, partitions, TopicReplication::Fixed(1)) };
        block_on(self.admin().create_topics([&new], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.wait_for_partitions(topic, partitions);
    }

    pub fn delete_topic(&self, topic: &str) {
        block_on(self.admin().delete_topics(&[topic], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.wait_for_partitions(topic, 0);
    }

    /// Makes this the topic's only setting, and waits until the broker has it.
    pub fn alter_topic(&self, topic: &str, name: &str, value: &str) {
        let (admin, options, resource) = (self.admin(), AdminOptions::new(), ResourceSpecifier::Topic(topic));
        block_on(admin.alter_configs([&AlterConfig::new(resource).set(name, value)], &options))
            .unwrap()
            .remove(0)
            .unwrap();
        wait_for("the setting", || {
            let settings = block_on(admin.describe_configs([&resource], &options)).unwrap().remove(0).unwrap();
            (settings.get(name).unwrap().value.as_deref() == Some(value)).then_some(()).ok_or("it is the old one")
        });
    }

    pub fn groups(&self) -> Vec<String> {
        let list = self.consumer("tests", "read_committed").fetch_group_list(None, PATIENCE).unwrap();
        list.groups().iter().map(|group| group.name().to_owned()).collect()
    }

    /// Does to a group what a week without commits does.
    pub fn delete_group(&self, group: &str, topic: &str) {
        // This waits for the outcome of any transaction that commits to the group.
        self.group_offset(group, topic, 0);
        block_on(self.admin().delete_groups(&[group], &AdminOptions::new())).unwrap().remove(0).unwrap();
    }

    pub fn grow_topic(&self, topic: &str, partitions: i32) {
        let more = NewPartitions::new(topic, partitions as usize);
        block_on(self.admin().create_partitions([&more], &AdminOptions::new())).unwrap().remove(0).unwrap();
        self.wait_for_partitions(topic, partitions);
    }

    fn wait_for_partitions(&self, topic: &str, partitions: i32) {
        let consumer = self.consumer("tests", "read_committed");
        wait_for("the partitions", || (partitions_of(&consumer, topic) == partitions).then_some(()).ok_or("too few"));
        for partition in 0..partitions {
            wait_for("a leader", || consumer.fetch_watermarks(topic, partition, PATIENCE));
        }
    }

    /// Does to partition 0 what retention does.
    pub fn remove_before(&self, topic: &str, offset: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, 0, Offset::Offset(offset)).unwrap();
        let done = block_on(self.admin().delete_records(&list, &AdminOptions::new())).unwrap();
        done.elements()[0].error().unwrap();
    }

    /// Writes each pair of a key and a payload.
    pub fn put(&self, topic: &str, pairs: &[(String, String)]) {
        let records = pairs.iter().map(|(key, payload)| Record::to(topic).key(key.as_str()).payload(payload.as_str()));
        send(&self.producer(&[]), records);
    }

    /// The committed records, each partition's in order.
    pub fn records(&self, topic: &str) -> Vec<OwnedMessage> {
        let consumer = self.consumer("tests", "read_committed");
        let (mut list, mut records) = (TopicPartitionList::new(), Vec::new());
        let mut unfinished: Vec<i32> = (0..partitions_of(&consumer, topic)).collect();
        unfinished.iter().for_each(|it| list.add_partition_offset(topic, *it, Offset::Offset(0)).unwrap());
        consumer.assign(&list).unwrap();
        while !unfinished.is_empty() {
            match consumer.poll(PATIENCE).expect("a record or a partition's end") {
                Ok(record) => records.push(record.detach()),
                Err(KafkaError::PartitionEOF(partition)) => unfinished.retain(|it| *it != partition),
                Err(error) => eprintln!("reading {topic}: {error}"),
            }
        }
        records
    }

    /// The payloads of the committed records.
    pub fn payloads(&self, topic: &str) -> Vec<String> {
        self.records(topic).iter().map(|record| record.payload_view::<str>().unwrap().unwrap().to_owned()).collect()
    }

    /// Whether records lie beyond what a committed reader may see.
    pub fn has_open_transaction(&self, topic: &str) -> bool {
        let ends = |isolation| {
            let consumer = self.consumer("tests", isolation);
            let end = |partition| wait_for("offsets", || consumer.fetch_watermarks(topic, partition, PATIENCE)).1;
            (0..partitions_of(&consumer, topic)).map(end).sum::<i64>()
        };
        ends("read_uncommitted") > ends("read_committed")
    }

    /// What a tool that watches `group` sees for a partition.
    pub fn group_offset(&self, group: &str, topic: &str, partition: i32) -> Offset {
        let mut list = TopicPartitionList::new();
        list.add_partition(topic, partition);
        let consumer = self.consumer(group, "read_committed");
        wait_for("a group's offsets", || consumer.committed_offsets(list.clone(), PATIENCE)).elements()[0].offset()
    }
}

fn partitions_of(consumer: &BaseConsumer, topic: &str) -> i32 {
    wait_for("metadata", || consumer.fetch_metadata(Some(topic), PATIENCE)).topics()[0].partitions().len() as i32
}
