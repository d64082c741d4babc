//! The ways in which records that a job needs can be gone. Each stops the job, unless its source skips gaps.

use std::ops::Range;

use super::position::Bookmark;
use super::session::Survey;
use crate::ConnectorError;

/// Offsets that compaction has emptied before they were read are none of these: it leaves the partition's start alone.
pub(super) enum Gap {
    /// Retention has removed these offsets.
    Expired(Range<i64>),
    /// These offsets can't be read, however often they are fetched.
    Damaged(Range<i64>),
    /// Some of the records at these offsets were under way, and were not logged.
    UnderWay(Range<i64>),
    /// The partition once had these offsets at its end, and will give them to other records.
    Truncated(Range<i64>),
    /// The topic is another one, as this shows.
    Replaced(String),
}

impl Gap {
    /// What a partition no longer has of all that comes after `bookmark`. One that ends may have lost both its ends.
    pub fn all(bookmark: &Bookmark, survey: &Survey) -> Vec<Self> {
        let (Bookmark { detail, position }, next) = (bookmark, bookmark.position.next);
        if let Some(change) = detail.identity.change(&survey.identity) {
            return vec![Self::Replaced(change)];
        }
        let Some(held) = survey.held.get(&detail.partition) else {
            return vec![Self::Replaced(format!("it has only {} partitions", survey.partitions))];
        };
        let (expired, lost) = (next..held.start.min(bookmark.end()), held.end..detail.end.unwrap_or(position.next));
        let expired = (!expired.is_empty()).then_some(Self::Expired(expired));
        expired.into_iter().chain((!lost.is_empty()).then_some(Self::Truncated(lost))).collect()
    }

    /// The error that stops the job. `name` is the split's.
    pub fn stop(&self, name: &str) -> ConnectorError {
        let (cause, span) = (self.cause(), self.span(name));
        match self {
            Self::Replaced(_) => ConnectorError::invalid(format!(
                "the job can't read {span}: {cause}; to go on with this topic from its start, set `skip_gaps`"
            )),
            _ => ConnectorError::failed(format!(
                "the job needs {span}, but {cause}; to go on without them, set `skip_gaps`"
            )),
        }
    }

    /// Says that the job goes on. The topic's name may be a secret, and only errors are cleared of those.
    pub fn warn(&self, partition: i32) {
        tracing::warn!("skipping {}, since {}", self.span(&format!("partition {partition}")), self.cause());
    }

    fn span(&self, name: &str) -> String {
        let spell = |offsets: &Range<i64>| format!("offsets {} to {} of {name}", offsets.start, offsets.end - 1);
        match self {
            Self::Expired(offsets) | Self::Damaged(offsets) | Self::Truncated(offsets) => spell(offsets),
            Self::UnderWay(offsets) => format!("some records at {}", spell(offsets)),
            Self::Replaced(_) => format!("the rest of {name}"),
        }
    }

    fn cause(&self) -> String {
        match self {
            Self::Expired(_) => "Kafka has removed them".to_owned(),
            Self::Damaged(_) => "they fail their checksum or can't be unpacked, each time they are fetched".to_owned(),
            Self::UnderWay(_) => "they were under way when the job stopped, and Kafka no longer has them".to_owned(),
            Self::Truncated(_) => "Kafka has lost them, and the partition now ends before them".to_owned(),
            Self::Replaced(change) => {
                format!("the topic was made again, or is not the one that the job has read ({change})")
            }
        }
    }
}
