//! What the job's log keeps of a partition.

use keyweir_state::codec;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{ConnectorError, Split};

/// Tells a topic from another of its name, in which the same offsets are other records. Old brokers give no ids.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TopicIdentity {
    pub cluster: Option<String>,
    pub topic: Option<String>,
}

impl TopicIdentity {
    /// What shows that `now` is another topic, if anything does.
    pub fn change(&self, now: &Self) -> Option<String> {
        let change = |whose: &str, before: &Option<String>, now: &Option<String>| {
            let (before, now) = before.as_ref().zip(now.as_ref()).filter(|(before, now)| before != now)?;
            Some(format!("{whose} id is {now}, and was {before}"))
        };
        change("its cluster's", &self.cluster, &now.cluster).or_else(|| change("its", &self.topic, &now.topic))
    }
}

/// What was decided when a partition was found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Detail {
    pub identity: TopicIdentity,
    pub partition: i32,
    pub start: i64,
    /// Where a source that ends stops reading it.
    pub end: Option<i64>,
    /// Whether the source ends with it.
    pub is_last: bool,
}

#[derive(Serialize, Deserialize)]
enum StoredDetail {
    /// The partition is the split's rank.
    V1 {
        cluster: Option<String>,
        start: i64,
        is_from_oldest: bool,
        end: Option<i64>,
        is_last: bool,
    },
    V2(Detail),
}

impl Detail {
    pub fn to_bytes(&self) -> Vec<u8> {
        codec::encode(&StoredDetail::V2(self.clone()))
    }
}

/// A point between two records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Position {
    /// The next offset to read.
    pub next: i64,
    /// How many records were read before it. Offsets have gaps, so only this shows that one has been removed since.
    pub records: u64,
}

#[derive(Serialize, Deserialize)]
enum StoredCursor {
    V1(Position),
    /// With the topic's id, since a split that was found without one learns it later.
    V2(Position, Option<String>),
}

/// A partition, and how far it has been read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Bookmark {
    pub detail: Detail,
    pub position: Position,
}

impl Bookmark {
    /// Where reading `split` goes on after `cursor`.
    pub fn of(split: &Split, cursor: Option<&[u8]>) -> Result<Self, ConnectorError> {
        let mut detail = match decode(&split.detail)? {
            StoredDetail::V1 { cluster, start, end, is_last, .. } => {
                let identity = TopicIdentity { cluster, topic: None };
                Detail { identity, partition: split.rank as i32, start, end, is_last }
            }
            StoredDetail::V2(detail) => detail,
        };
        let position = match cursor.map(decode).transpose()? {
            None => Position { next: detail.start, records: 0 },
            Some(StoredCursor::V1(position)) => position,
            Some(StoredCursor::V2(position, topic)) => {
                detail.identity.topic = topic;
                position
            }
        };
        Ok(Self { detail, position })
    }

    pub fn to_cursor(&self) -> Vec<u8> {
        codec::encode(&StoredCursor::V2(self.position, self.detail.identity.topic.clone()))
    }

    /// The first offset that is not to be read.
    pub fn end(&self) -> i64 {
        self.detail.end.unwrap_or(i64::MAX)
    }
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ConnectorError> {
    codec::decode(bytes).map_err(|_| {
        ConnectorError::invalid("the state holds a Kafka offset that this version can't read; use a newer one")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_format_1_stored_is_read_and_learns_the_topics_id() {
        // In the cluster `c`, from the oldest offset, 5, to 9, and not the last partition. Then offset 7 after 2 records.
        let split = Split { detail: vec![0, 1, 1, b'c', 10, 1, 1, 18, 0], ..Split::new(3, "trades-3") };
        let mut bookmark = Bookmark::of(&split, Some(&[0, 14, 2])).unwrap();
        let identity = TopicIdentity { cluster: Some("c".to_owned()), topic: None };
        assert_eq!(bookmark.detail, Detail { identity, partition: 3, start: 5, end: Some(9), is_last: false });
        assert_eq!(bookmark.position, Position { next: 7, records: 2 });

        bookmark.detail.identity.topic = Some("t".to_owned());
        assert_eq!(Bookmark::of(&split, Some(&bookmark.to_cursor())), Ok(bookmark));
    }
}
