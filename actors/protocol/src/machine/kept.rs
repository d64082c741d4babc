//! The rejects that a job keeps, in the group of its rejects sink.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use keyweir_state::codec::decode_stored;
use keyweir_state::keyed::{Cells, Changes, Rows, StateError, StoredCells};
use keyweir_state::parcel::{Parcel, ParcelReader};
use keyweir_state::{Key, StageId, Timestamp};
use serde::{Deserialize, Serialize};

use super::misplaced;
use crate::edge::Peer;
use crate::tally::{KEPT_REJECT, WholeReject};

/// The oldest rejects go once they are this old, or once all together have this many bytes.
const LIMITS: Retention = Retention { age: Duration::from_hours(7 * 24), bytes: 1 << 30 };
/// An entry drops this many at most, beyond twice those that it adds, so that a week's don't all go in one.
const DROPPED_AT_ONCE: u64 = 4096;
/// A page ends once it has this much, so that it is a small message.
const PAGE_BYTES: u64 = 512 << 10;

#[derive(Clone, Copy)]
struct Retention {
    age: Duration,
    bytes: u64,
}

/// A reject as it is kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredReject {
    /// The source or stage whose group rejected it.
    pub producer: StageId,
    /// The clock when it was kept.
    pub kept_at: Timestamp,
    /// The reject.
    pub reject: WholeReject,
    bytes: u64,
}

/// Some of a job's kept rejects.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeptPage {
    /// The numbers of all that are kept. The job's first reject has 1, and those below the range have aged out.
    pub kept: Range<u64>,
    /// The number of the first of `rejects`.
    pub first: u64,
    /// They are in the order of their numbers.
    pub rejects: Vec<StoredReject>,
}

/// The part of [`KeptRejects`] that is saved whole.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Header {
    /// The last parcel from each producer that has sent one. It may be ahead of what the writer has written.
    marks: BTreeMap<Peer, u64>,
    aged_out: u64,
    last_number: u64,
    bytes: u64,
    stored: StoredCells,
}

/// Each reject lies in the slot of its number, under the empty key.
pub struct KeptRejects {
    header: Header,
    pub(super) rejects: Cells<StoredReject>,
    limits: Retention,
}

impl KeptRejects {
    pub(super) fn new(rows: Arc<dyn Rows>, header: Header) -> Self {
        Self { rejects: Cells::new(rows, header.stored), header, limits: LIMITS }
    }

    pub(super) fn forget_marks(&mut self) {
        self.header.marks.clear();
    }

    /// Keeps the rejects in a producer's parcel, unless it has had that before.
    pub(super) fn add(&mut self, from: Peer, number: u64, parcel: &Parcel, clock: Timestamp) -> Result<(), StateError> {
        let mark = self.header.marks.entry(from).or_default();
        if number <= *mark {
            return Ok(());
        }
        *mark = number;
        let (mut reader, before) = (ParcelReader::new(parcel), self.header.last_number);
        while reader.advance().map_err(|_| misplaced("a malformed batch"))? {
            if reader.key == KEPT_REJECT {
                let (reject, bytes) = (decode_stored(reader.payload())?, reader.payload().len() as u64);
                self.header.last_number += 1;
                self.header.bytes += bytes;
                let stored = || StoredReject { producer: from.stage, kept_at: clock, reject, bytes };
                self.rejects.get_or_insert(&Key::default(), self.header.last_number as i64, stored)?;
            }
        }
        self.age_out(clock, 2 * (self.header.last_number - before))
    }

    pub(super) fn age_out(&mut self, clock: Timestamp, extra: u64) -> Result<(), StateError> {
        for _ in 0..DROPPED_AT_ONCE + extra {
            if self.next_expiry()?.is_none_or(|expiry| expiry > clock) {
                break;
            }
            self.header.aged_out += 1;
            let dropped = self.rejects.take(&Key::default(), self.header.aged_out as i64)?;
            self.header.bytes -= dropped.map_or(0, |dropped| dropped.bytes);
        }
        Ok(())
    }

    /// When the oldest reject must go, which it does at the next entry from then on.
    pub fn next_expiry(&mut self) -> Result<Option<Timestamp>, StateError> {
        let (is_full, age) = (self.header.bytes > self.limits.bytes, self.limits.age);
        let oldest = self.get(self.header.aged_out + 1)?;
        Ok(oldest.map(|oldest| if is_full { Timestamp::MIN } else { oldest.kept_at.saturating_add(age) }))
    }

    fn get(&mut self, number: u64) -> Result<Option<&StoredReject>, StateError> {
        if number > self.header.last_number { Ok(None) } else { self.rejects.get(&Key::default(), number as i64) }
    }

    /// Up to `limit` of the rejects whose numbers are above `after`.
    pub fn page(&mut self, after: u64, limit: usize) -> Result<KeptPage, StateError> {
        let kept = self.header.aged_out + 1..self.header.last_number + 1;
        let (first, mut rejects, mut bytes) = (after.saturating_add(1).clamp(kept.start, kept.end), Vec::new(), 0);
        while rejects.len() < limit
            && bytes < PAGE_BYTES
            && let Some(next) = self.get(first + rejects.len() as u64)?
        {
            bytes += next.bytes;
            rejects.push(next.clone());
        }
        Ok(KeptPage { kept, first, rejects })
    }

    /// How many it has ever had.
    pub fn count(&self) -> u64 {
        self.header.last_number
    }

    /// How many of those are no longer kept.
    pub fn aged_out(&self) -> u64 {
        self.header.aged_out
    }

    pub(super) fn save(&mut self, changes: &mut Changes) -> Result<Header, StateError> {
        self.header.stored = self.rejects.save(changes)?;
        Ok(self.header.clone())
    }
}

#[cfg(test)]
mod tests {
    use keyweir_state::keyed::MemoryRows;
    use keyweir_state::parcel::ParcelWriter;
    use keyweir_state::{Place, codec};

    use super::*;
    use crate::tally::Rejected;

    const FROM: Peer = Peer { stage: StageId(0), group: 0 };

    fn parcel(records: &[&str]) -> Parcel {
        let mut writer = ParcelWriter::default();
        for record in records {
            let mut rejected = Rejected::default();
            rejected.record.push_str(record);
            let whole = WholeReject { rejected, key: None, time: None, watermark: None };
            writer.push(KEPT_REJECT, &Place::default(), |out| codec::append(&whole, out)).unwrap();
            writer.push("", &Place::default(), |out| codec::append("the writer's", out)).unwrap();
        }
        Parcel { records: writer.take(), ..Parcel::default() }
    }

    fn records(kept: &mut KeptRejects, after: u64) -> Vec<String> {
        kept.page(after, 10).unwrap().rejects.into_iter().map(|it| it.reject.rejected.record).collect()
    }

    #[test]
    fn each_reject_is_kept_once_until_it_is_a_week_old_or_there_are_too_many() {
        let (rows, day) = (Arc::new(MemoryRows::default()), |days: i64| Timestamp::from_seconds(days * 86_400));
        let mut kept = KeptRejects::new(rows.clone(), Header::default());
        kept.add(FROM, 3, &parcel(&["a", "b"]), day(0)).unwrap();
        kept.add(FROM, 3, &parcel(&["a", "b"]), day(1)).unwrap();
        kept.add(FROM, 9, &parcel(&["c"]), day(2)).unwrap();
        let mut changes = Changes::default();
        let header = kept.save(&mut changes).unwrap();
        rows.apply(&changes);

        let mut kept = KeptRejects::new(rows, header);
        assert_eq!(records(&mut kept, 0), ["a", "b", "c"]);
        assert_eq!(records(&mut kept, 2), ["c"]);
        assert!(records(&mut kept, u64::MAX).is_empty());
        assert_eq!(kept.next_expiry().unwrap(), Some(day(7)));
        kept.age_out(day(7), 0).unwrap();
        assert_eq!((records(&mut kept, 0), kept.aged_out()), (vec!["c".to_owned()], 2));

        kept.limits.bytes = 2 * kept.header.bytes;
        kept.add(FROM, 10, &parcel(&["d", "e", "f"]), day(8)).unwrap();
        assert_eq!((records(&mut kept, 0), kept.aged_out()), (vec!["e".to_owned(), "f".to_owned()], 4));
    }
}
