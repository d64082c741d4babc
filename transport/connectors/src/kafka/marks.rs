//! Keeps a writer's marks in Kafka, as the metadata of a consumer group's offset.
//!
//! An offset can be committed in the same transaction as records, and needs no topic of its own. Kafka holds back the
//! answer about a group while a transaction that touches it is undecided, and no other writer's can get in the way.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use rdkafka::consumer::Consumer as _;
use rdkafka::{Offset, TopicPartitionList};

use super::client::{self, Consumer, Detached};
use super::topic::Topic;
use crate::ConnectorError;

/// Brokers take 4,096 characters of metadata by default. Longer marks, which only a job with some hundreds of key
/// groups has, go on in further groups.
const PIECE_BYTES: usize = 3000;
const VERSION: &str = "keyweir-1";

/// The offset after the last in each partition that has had any.
pub(super) type Ends = BTreeMap<i32, i64>;

/// What one group holds.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct MarksPart {
    /// That of the writer who stored it.
    pub epoch: u64,
    /// How many pieces the marks have.
    pub count: usize,
    pub bytes: Vec<u8>,
}

impl MarksPart {
    fn all(epoch: u64, marks: &[u8]) -> impl Iterator<Item = Self> {
        let count = marks.len().div_ceil(PIECE_BYTES);
        let pieces = marks.chunks(PIECE_BYTES).chain(marks.is_empty().then_some(marks));
        pieces.map(move |bytes| Self { epoch, count, bytes: bytes.to_vec() })
    }

    fn to_text(&self) -> String {
        format!("{VERSION} {} {} {}", self.epoch, self.count, BASE64.encode(&self.bytes))
    }

    fn parse(text: &str) -> Option<Self> {
        let [VERSION, epoch, count, bytes] = text.split(' ').collect::<Vec<_>>()[..] else { return None };
        Some(Self { epoch: epoch.parse().ok()?, count: count.parse().ok()?, bytes: BASE64.decode(bytes).ok()? })
    }
}

/// The groups that hold one writer's marks.
pub(super) struct Marks {
    topic: Arc<Topic>,
    name: String,
    isolation: &'static str,
    groups: Vec<Detached<Consumer>>,
}

impl Marks {
    /// Its reads wait for the outcome of any transaction that stores marks.
    pub fn settled(topic: &Arc<Topic>, name: &str) -> Self {
        Self { topic: topic.clone(), name: name.to_owned(), isolation: "read_committed", groups: Vec::new() }
    }

    /// Its reads don't wait, and may be behind by one transaction.
    pub fn unsettled(topic: &Arc<Topic>, name: &str) -> Self {
        Self { isolation: "read_uncommitted", ..Self::settled(topic, name) }
    }

    fn group(&mut self, index: usize) -> Result<&Consumer, ConnectorError> {
        while self.groups.len() <= index {
            let mut config = self.topic.config(&[])?;
            config.set("isolation.level", self.isolation);
            let group = format!("{}-marks-{}", self.name, self.groups.len());
            self.groups.push(Detached::new(client::consumer(&self.topic, config, &group)?));
        }
        Ok(&self.groups[index])
    }

    /// One piece, unless its group is gone, or something else has been committed to it.
    pub fn piece(&mut self, index: usize, patience: Duration) -> Result<Option<MarksPart>, ConnectorError> {
        let mut list = TopicPartitionList::new();
        list.add_partition(&self.topic.name, 0);
        let consumer = self.group(index)?;
        let found = consumer.committed_offsets(list, patience).and_then(|list| {
            let found = &list.elements()[0];
            found.error().map(|()| MarksPart::parse(found.metadata()))
        });
        client::answer(consumer, found)
    }

    /// The marks that start with `first`, unless a piece is gone. They are empty if nothing has been written.
    pub fn read_rest(&mut self, first: MarksPart, patience: Duration) -> Result<Option<Vec<u8>>, ConnectorError> {
        let mut marks = first.bytes;
        for index in 1..first.count {
            let Some(piece) = self.piece(index, patience)? else { return Ok(None) };
            marks.extend(piece.bytes);
        }
        Ok(Some(marks))
    }

    /// Where each of the topic's partitions ends, as its reads see them.
    pub fn ends(&mut self, patience: Duration) -> Result<Ends, ConnectorError> {
        let consumer = self.group(0)?;
        let partitions: Vec<i32> = (0..client::count_partitions(consumer)?).collect();
        let ends = client::offsets(consumer, &partitions, Offset::End, patience)?;
        Ok(partitions.into_iter().zip(ends).filter_map(|(at, end)| Some((at, end.filter(|end| *end > 0)?))).collect())
    }

    /// Hands `send` each group's part of `marks`, to add to a transaction.
    pub fn store(
        &mut self,
        epoch: u64,
        marks: &[u8],
        offset: i64,
        mut send: impl FnMut(&TopicPartitionList, &Consumer) -> Result<(), ConnectorError>,
    ) -> Result<(), ConnectorError> {
        for (index, piece) in MarksPart::all(epoch, marks).enumerate() {
            let mut list = TopicPartitionList::new();
            let mut entry = list.add_partition(&self.topic.name, 0);
            entry.set_metadata(piece.to_text());
            let set = entry.set_offset(Offset::Offset(offset));
            let consumer = self.group(index)?;
            client::answer(consumer, set)?;
            send(&list, consumer)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_of_any_length_fit_in_pieces_that_a_broker_takes() {
        for length in [0, 1, PIECE_BYTES, PIECE_BYTES + 1, 40_000] {
            let marks: Vec<u8> = (0..length).map(|at| at as u8).collect();
            let texts: Vec<_> = MarksPart::all(u64::MAX, &marks).map(|piece| piece.to_text()).collect();
            assert!(texts.iter().all(|text| text.len() <= 4096));
            let pieces: Vec<_> = texts.iter().map(|text| MarksPart::parse(text).unwrap()).collect();
            assert_eq!((pieces[0].epoch, pieces[0].count.max(1)), (u64::MAX, pieces.len()));
            assert_eq!(pieces.into_iter().flat_map(|piece| piece.bytes).collect::<Vec<_>>(), marks);
        }
        assert_eq!(MarksPart::parse("keyweir-2 1 1 AA"), None);
    }
}
