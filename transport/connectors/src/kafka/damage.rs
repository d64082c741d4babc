//! Finds how far a damaged stretch of a partition reaches. Every call here blocks.

use std::ops::Range;
use std::sync::Arc;

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};

use super::client::{self, ANSWER_TIME, Detached};
use super::reports::code;
use super::session;
use super::topic::Topic;
use crate::ConnectorError;

pub(super) fn is_damage(error: &KafkaError) -> bool {
    matches!(code(error), Code::BadMessage | Code::InvalidMessage | Code::BadCompression | Code::NotImplemented)
}

/// The offsets at the start of `offsets` that can't be read. There are none if the damage was done on the way.
///
/// librdkafka doesn't say where a damaged batch ends, and loses its place after one. So this fetches from single offsets.
pub(super) fn extent(topic: &Arc<Topic>, partition: i32, offsets: Range<i64>) -> Result<Range<i64>, ConnectorError> {
    let is_damaged = |offset| Ok(offset < offsets.end && is_damaged_at(topic, partition, offset)?);
    Ok(offsets.start..first_sound(offsets.start, is_damaged)?)
}

/// Takes doubling steps from `start` until it is past the damage, and then halves the last one.
fn first_sound(start: i64, is_damaged: impl Fn(i64) -> Result<bool, ConnectorError>) -> Result<i64, ConnectorError> {
    let (mut damaged, mut sound) = (start - 1, start);
    while is_damaged(sound)? {
        (damaged, sound) = (sound, sound + (sound - start).max(1));
    }
    while sound - damaged > 1 {
        let middle = damaged.midpoint(sound);
        if is_damaged(middle)? { damaged = middle } else { sound = middle }
    }
    Ok(sound)
}

/// It has a consumer of its own, so that nothing from an earlier fetch can be on its way.
fn is_damaged_at(topic: &Arc<Topic>, partition: i32, offset: i64) -> Result<bool, ConnectorError> {
    let consumer = Detached::new(client::consumer(topic, session::reading_config(topic)?, session::group(topic))?);
    let mut list = TopicPartitionList::new();
    let assigned = list.add_partition_offset(&topic.name, partition, Offset::Offset(offset));
    client::answer(&consumer, assigned)?;
    consumer.assign(&list).map_err(|error| consumer.context().explain(&error))?;
    match consumer.poll(ANSWER_TIME).unwrap_or(Err(KafkaError::Global(Code::OperationTimedOut))) {
        Ok(_) | Err(KafkaError::PartitionEOF(_)) => Ok(false),
        Err(error) if is_damage(&error) => Ok(true),
        Err(error) => Err(consumer.context().explain(&error)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_the_damage_is_found_exactly() {
        for (start, length) in [0, 7].into_iter().flat_map(|start| (0..70).map(move |length| (start, length))) {
            assert_eq!(first_sound(start, |offset| Ok(offset < start + length)), Ok(start + length));
        }
    }
}
