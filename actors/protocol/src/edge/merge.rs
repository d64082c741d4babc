use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, VecDeque};

use bytes::Bytes;
use keyweir_state::parcel::{Bound, Malformed, ParcelReader, Phase};
use keyweir_state::{Key, Place, Timestamp};
use serde::{Deserialize, Serialize};

use super::NumberedParcel;
use super::{Batch, Flow, Frontier};
use crate::tally::KEPT_REJECT;

/// How far a sink's writer has come. It may stop in the middle of a parcel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SinkMarks {
    /// How far it has come with each producer.
    pub producers: Vec<ProducerMark>,
    /// How many results are written.
    pub written: u64,
}

/// How far a sink's writer has come with one producer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProducerMark {
    /// The last parcel that is wholly written.
    pub parcel: u64,
    /// The one that is partly written. After an operator has accepted a loss, it may never come again.
    pub open_parcel: u64,
    /// How many records of that are written.
    pub open_records: u32,
}

/// A result whose turn has come.
pub struct Merged {
    /// What its sink encoded.
    pub bytes: Bytes,
    /// The split or the stage that it came from.
    pub origin: Key,
    /// Where it stands there.
    pub place: Place,
}

impl Merged {
    /// The same each time that it is sent.
    pub fn id(&self) -> u128 {
        result_id(&self.place)
    }
}

#[derive(Default)]
struct Inflow {
    parcels: VecDeque<NumberedParcel>,
    /// For each parcel, the producer's watermark from before it.
    floors: VecDeque<Timestamp>,
    /// Stands at the first record of the first parcel that isn't yet taken.
    reader: Option<ParcelReader>,
    frontier: Frontier,
}

/// What a producer could give next. The least of them has its turn.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    bound: Bound,
    /// Whether it has no result at hand, so that all after it must wait.
    is_awaited: bool,
    producer: usize,
}

/// Puts the results of a stage's groups into one order, by each producer's next result or else its frontier.
pub struct Merge {
    inputs: Vec<Inflow>,
    marks: SinkMarks,
    is_ordered: bool,
    bytes: usize,
}

impl Merge {
    /// A merge that goes on after `marks`. Unless it `is_ordered`, it passes results on as they come.
    pub fn new(producers: usize, mut marks: SinkMarks, is_ordered: bool) -> Self {
        marks.producers.resize(producers, Default::default());
        Self { inputs: (0..producers).map(|_| Inflow::default()).collect(), marks, is_ordered, bytes: 0 }
    }

    /// Takes a batch that an [`Intake`](super::Intake) let through.
    pub fn push(&mut self, producer: usize, batch: Batch) -> Result<(), Malformed> {
        let input = &mut self.inputs[producer];
        let floor = input.frontier.watermark;
        if let Some(frontier) = batch.frontier.filter(|frontier| frontier.stamp > input.frontier.stamp) {
            input.frontier = frontier;
        }
        let last = input.parcels.back().map_or(self.marks.producers[producer].parcel, |it| it.number);
        if let Some(new) = batch.parcel.filter(|it| it.number > last) {
            self.bytes += new.parcel.records.len();
            input.parcels.push_back(new);
            input.floors.push_back(floor);
            if input.reader.is_none() {
                self.open_next(producer)?;
            }
        }
        Ok(())
    }

    /// Starts on a producer's first parcel, past the records that were written before a crash.
    fn open_next(&mut self, producer: usize) -> Result<(), Malformed> {
        let input = &mut self.inputs[producer];
        input.reader = input.parcels.front().map(|it| ParcelReader::new(&it.parcel));
        if let (Some(reader), Some(&NumberedParcel { number, .. })) = (&mut input.reader, input.parcels.front()) {
            let mark = &mut self.marks.producers[producer];
            if mark.open_parcel != number {
                (mark.open_parcel, mark.open_records) = (number, 0);
            }
            for _ in 0..=mark.open_records {
                reader.advance()?.then_some(()).ok_or(Malformed)?;
            }
        }
        Ok(())
    }

    fn head(&self, producer: usize) -> Option<Reverse<Candidate>> {
        let input = &self.inputs[producer];
        let bound = match (&input.reader, input.parcels.front()) {
            (Some(reader), Some(NumberedParcel { parcel, .. })) if self.is_ordered && parcel.phase != Phase::Now => {
                Bound { phase: parcel.phase, time: reader.place.time, key: reader.place.key.clone() }
            }
            (Some(_), _) => Bound { phase: Phase::Now, ..Bound::before(Timestamp::MIN) },
            (None, _) => input.frontier.bound.clone().filter(|_| self.is_ordered)?,
        };
        Some(Reverse(Candidate { bound, is_awaited: input.reader.is_none(), producer }))
    }

    /// Takes about `limit` bytes of the results whose turn has come, and at most `count` of them.
    pub fn take(&mut self, limit: usize, count: usize) -> Result<Vec<Merged>, Malformed> {
        let (mut results, mut bytes) = (Vec::new(), 0);
        if self.bytes == 0 {
            return Ok(results);
        }
        let mut heads: BinaryHeap<_> = (0..self.inputs.len()).filter_map(|producer| self.head(producer)).collect();
        while bytes < limit
            && results.len() < count
            && let Some(mut first) = heads.peek_mut()
            && let producer = first.0.producer
            && let Inflow { reader: Some(reader), parcels, .. } = &mut self.inputs[producer]
            && let Some(NumberedParcel { parcel, .. }) = parcels.front()
        {
            if reader.key != KEPT_REJECT {
                bytes += reader.payload().len() + size_of::<Merged>();
                let (origin, place) = (parcel.origin.clone(), reader.place.clone());
                results.push(Merged { bytes: reader.shared_payload(), origin, place });
                self.marks.written += 1;
            }
            self.marks.producers[producer].open_records += 1;
            if !reader.advance()? {
                let NumberedParcel { number, parcel } =
                    self.inputs[producer].parcels.pop_front().expect("a reader has a parcel");
                self.inputs[producer].floors.pop_front();
                self.bytes -= parcel.records.len();
                self.marks.producers[producer].parcel = number;
                self.open_next(producer)?;
            }
            match self.head(producer) {
                Some(next) => *first = next,
                None => drop(PeekMut::pop(first)),
            }
        }
        Ok(results)
    }

    /// How far the results taken so far reach.
    pub fn marks(&self) -> &SinkMarks {
        &self.marks
    }

    /// The time below which every result has been taken, but for those that come late.
    pub fn watermark(&self) -> Timestamp {
        let watermark = |input: &Inflow| match input.floors.front() {
            None if input.frontier.flow == Flow::Ended => Timestamp::MAX,
            floor => floor.copied().unwrap_or(input.frontier.watermark).min(Timestamp::MAX.saturating_add_nanos(-1)),
        };
        self.inputs.iter().map(watermark).min().unwrap_or(Timestamp::MAX)
    }

    /// Whether every result has been taken, and no more come under this plan.
    pub fn is_drained(&self) -> bool {
        self.bytes == 0 && self.inputs.iter().all(|input| input.frontier.is_last())
    }

    /// The bytes that wait.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Whether every producer has ended, and every result has been taken.
    pub fn is_finished(&self) -> bool {
        self.bytes == 0 && self.inputs.iter().all(|input| input.frontier.flow == Flow::Ended)
    }
}

fn result_id(place: &Place) -> u128 {
    let numbers = [place.time.as_nanos() as u64, place.stream, place.position, place.ordinal.into()];
    let key = xxhash_rust::xxh3::xxh3_64(place.key.as_str().as_bytes());
    xxhash_rust::xxh3::xxh3_128_with_seed(numbers.map(u64::to_le_bytes).as_flattened(), key)
}

#[cfg(test)]
mod tests {
    use keyweir_state::parcel::{Parcel, ParcelWriter};

    use super::*;

    fn written_after(marks: &SinkMarks, number: u64, records: &[u8], limit: usize) -> (Vec<u8>, SinkMarks) {
        let mut writer = ParcelWriter::default();
        for &record in records {
            let write = |out: &mut Vec<u8>| {
                out.push(record);
                Ok::<_, ()>(())
            };
            writer.push("", &Place::default(), write).unwrap();
        }
        let parcel = Some(NumberedParcel { number, parcel: Parcel { records: writer.take(), ..Parcel::default() } });
        let mut merge = Merge::new(1, marks.clone(), false);
        merge.push(0, Batch { from: Default::default(), after: 0, parcel, frontier: None }).unwrap();
        (merge.take(limit, usize::MAX).unwrap().iter().map(|result| result.bytes[0]).collect(), merge.marks().clone())
    }

    #[test]
    fn a_writer_goes_on_in_the_middle_of_the_same_parcel_and_at_the_start_of_any_other() {
        let (first, marks) = written_after(&SinkMarks::default(), 7, b"abc", 1);
        assert_eq!(first, b"a");
        assert_eq!(written_after(&marks, 7, b"abc", usize::MAX).0, b"bc");
        assert_eq!(written_after(&marks, 1 << 40, b"x", usize::MAX).0, b"x");
    }
}
