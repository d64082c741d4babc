//! What the job's log keeps of a stream.

use keyweir_state::codec;
use serde::{Deserialize, Serialize};

use super::stream::{Info, MessageStamp, NatsStream, StreamState};
use crate::{ConnectorError, Split};

/// Version 1 had no [`Baseline`].
const VERSION: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Cursor {
    /// The first sequence that hasn't been read or passed over.
    pub next: u64,
    /// The last sequence to read, if the source ends.
    pub end: Option<u64>,
    /// The last message that was read, or the one before the start.
    pub last: Option<MessageStamp>,
    /// How many messages the chunk that ends here has.
    pub count: usize,
    #[serde(skip)]
    pub baseline: Option<Baseline>,
}

/// The stream as it was when reading began. What it had lost by then, the job has not lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Baseline {
    pub first_seq: u64,
    pub last_seq: u64,
    /// How many sequences between those two had no message, less those that have been passed.
    pub holes: u64,
}

impl Baseline {
    pub fn of(state: &StreamState) -> Self {
        Self { first_seq: state.first_seq, last_seq: state.last_seq, holes: state.holes() }
    }
}

impl Cursor {
    /// Whichever message is the oldest when reading begins. A full stream removes that one with each that it takes.
    pub const OLDEST: u64 = 0;

    /// A split's detail is its first cursor.
    pub fn of(split: &Split, cursor: Option<&[u8]>) -> Result<Self, ConnectorError> {
        Self::decode(cursor.unwrap_or(&split.detail))
    }

    pub fn encode(&self) -> Vec<u8> {
        codec::encode(&(VERSION, self, self.baseline))
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, ConnectorError> {
        let cursor = match codec::take::<(u8, Self)>(bytes) {
            Ok(((1, cursor), _)) => Some(cursor),
            Ok(((VERSION, cursor), rest)) => codec::decode(rest).ok().map(|baseline| Self { baseline, ..cursor }),
            _ => None,
        };
        cursor.ok_or_else(|| {
            ConnectorError::failed("the state has a NATS cursor that this version can't read; use a newer one")
        })
    }

    /// A stream that was made again, or that lost its newest messages, gives the same sequences to others.
    pub async fn is_in(&self, stream: &NatsStream, info: &Info) -> Result<bool, ConnectorError> {
        let once_had = self.baseline.map(|baseline| baseline.last_seq).max(self.end).unwrap_or(0);
        if info.state.last_seq < once_had.max(self.next.saturating_sub(1)) {
            return Ok(false);
        }
        let Some(last) = self.last else { return Ok(true) };
        Ok(match stream.at(last.seq).await? {
            Some(stored) => stored == last,
            None if info.created <= last.time => true,
            // That alone proves nothing, since NATS 2.10 can give a stream a later time of creation when it restarts.
            None => {
                stream.first_from(1, None).await?.is_none_or(|first| first.seq > last.seq || first.time <= last.time)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use keyweir_state::Timestamp;

    use super::*;

    #[test]
    fn what_format_1_stored_is_read_and_can_be_given_a_baseline() {
        let last = MessageStamp { seq: 3, time: Timestamp::from_nanos(9) };
        let bytes = [1, 4, 1, 8, 1, 3, 18, 2];
        let cursor = Cursor { next: 4, end: Some(8), last: Some(last), count: 2, baseline: None };
        assert_eq!(Cursor::decode(&bytes), Ok(cursor));

        let cursor = Cursor { baseline: Some(Baseline { first_seq: 1, last_seq: 8, holes: 2 }), ..cursor };
        assert_eq!(Cursor::decode(&cursor.encode()), Ok(cursor));
    }
}
