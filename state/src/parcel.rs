//! Records packed for one consumer. A parcel is made once, and then sent, logged and read as the same bytes.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use crate::varint::Malformed;
use crate::varint::{push_number, take_bytes, take_number};
use crate::{Key, Place, Timestamp};

/// Where a parcel's results stand in a sink's order. Later phases come after earlier ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    /// In no fixed order: written as they come.
    #[default]
    Now,
    /// By time, then key.
    Sorted,
    /// Made at the end of the input: by key.
    Last,
}

/// A point in a sink's order, below which a producer has no more results.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bound {
    /// The phase.
    pub phase: Phase,
    /// The time within that.
    pub time: Timestamp,
    /// The key within that.
    pub key: Key,
}

impl Bound {
    /// The point before every sorted result of `time`.
    pub fn before(time: Timestamp) -> Self {
        Self { phase: Phase::Sorted, time, key: Key::default() }
    }
}

/// Records from one split or one group, for one consumer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parcel {
    /// Its place in a sink's order.
    pub phase: Phase,
    /// The [`Place::stream`] of its records.
    pub stream: u64,
    /// The name of their split or stage, for a reject's position.
    pub origin: Key,
    /// What a [`ParcelWriter`] made.
    pub records: Bytes,
}

/// The low bits of a record's first number, whose other bits are the length of its key.
const HAS_PLACE_KEY: u64 = 1;
const HAS_ORDINAL: u64 = 2;
const IS_PARTIAL: u64 = 4;
const FLAG_BITS: u32 = 3;
const NANOS_PER_MILLI: i64 = 1_000_000;

/// Packs records. Each is its key, its time and position as steps from those before, and its payload.
#[derive(Debug, Default)]
pub struct ParcelWriter {
    bytes: Vec<u8>,
    time: i64,
    position: u64,
}

impl ParcelWriter {
    /// A writer with room for `bytes`.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), ..Self::default() }
    }

    /// Adds a record, whose payload `write` appends. If that fails, nothing is added.
    #[inline(always)]
    pub fn push<E>(
        &mut self,
        key: &str,
        place: &Place,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.push_partial(key, place, 0, write)
    }

    /// Adds a partial aggregate: a record that stands for this many `events`, which were folded into its payload.
    #[inline(always)]
    pub fn push_partial<E>(
        &mut self,
        key: &str,
        place: &Place,
        events: u32,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<(), E> {
        let out = &mut self.bytes;
        let start = out.len();
        let place_key = place.key.as_str();
        let flags = u64::from(!place_key.is_empty()) * HAS_PLACE_KEY
            + u64::from(place.ordinal != 0) * HAS_ORDINAL
            + u64::from(events != 0) * IS_PARTIAL;
        push_number(out, (key.len() as u64) << FLAG_BITS | flags);
        out.extend_from_slice(key.as_bytes());
        // Most times are whole milliseconds, which saves 20 bits. A lone 1 says that nanoseconds follow.
        let step = place.time.as_nanos().wrapping_sub(self.time);
        if step % NANOS_PER_MILLI == 0 {
            push_number(out, zigzag(step / NANOS_PER_MILLI) << 1);
        } else {
            out.push(1);
            push_number(out, zigzag(step));
        }
        push_number(out, zigzag(place.position.wrapping_sub(self.position) as i64));
        if flags & HAS_PLACE_KEY != 0 {
            push_number(out, place_key.len() as u64);
            out.extend_from_slice(place_key.as_bytes());
        }
        if flags & HAS_ORDINAL != 0 {
            push_number(out, place.ordinal.into());
        }
        if flags & IS_PARTIAL != 0 {
            push_number(out, events.into());
        }
        let length_at = out.len();
        out.push(0);
        if let Err(error) = write(out) {
            out.truncate(start);
            return Err(error);
        }
        match out.len() - length_at - 1 {
            short @ 0..0x80 => out[length_at] = short as u8,
            long => widen_length(out, length_at, long),
        }
        (self.time, self.position) = (place.time.as_nanos(), place.position);
        Ok(())
    }

    /// How many bytes it holds.
    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Whether it holds no record.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The records so far. The writer starts afresh.
    pub fn take(&mut self) -> Bytes {
        std::mem::take(self).bytes.into()
    }
}

/// Writes the `length` of the payload that follows the byte at `at`, and moves the payload to make room.
fn widen_length(out: &mut Vec<u8>, at: usize, length: usize) {
    let end = out.len();
    push_number(out, length as u64);
    let mut number = [0; 10];
    let number = &mut number[..out.len() - end];
    number.copy_from_slice(&out[end..]);
    out.pop();
    out.copy_within(at + 1..end, at + number.len());
    out[at..][..number.len()].copy_from_slice(number);
}

/// Reads a parcel's records one by one.
#[derive(Debug)]
pub struct ParcelReader {
    records: Bytes,
    offset: usize,
    payload_start: usize,
    /// The key of the record last read.
    pub key: Key,
    /// Its place.
    pub place: Place,
    /// How many events were folded into it, or 0 if it is an event itself.
    pub folded: u32,
}

impl ParcelReader {
    /// A reader before the first record.
    pub fn new(parcel: &Parcel) -> Self {
        let place = Place { stream: parcel.stream, ..Place::default() };
        Self { records: parcel.records.clone(), offset: 0, payload_start: 0, key: Key::default(), place, folded: 0 }
    }

    /// Moves to the next record, and says whether there was one.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<bool, Malformed> {
        let mut rest = &self.records[self.offset..];
        if rest.is_empty() {
            return Ok(false);
        }
        let first = take_number(&mut rest)?;
        self.key = take_key(&mut rest, first >> FLAG_BITS)?;
        let step = match take_number(&mut rest)? {
            1 => unzigzag(take_number(&mut rest)?),
            millis => unzigzag(millis >> 1).wrapping_mul(NANOS_PER_MILLI),
        };
        let place = &mut self.place;
        place.time = Timestamp::from_nanos(place.time.as_nanos().wrapping_add(step));
        place.position = place.position.wrapping_add(unzigzag(take_number(&mut rest)?) as u64);
        if first & HAS_PLACE_KEY != 0 {
            let length = take_number(&mut rest)?;
            place.key = take_key(&mut rest, length)?;
        } else if !place.key.as_str().is_empty() {
            place.key = Key::default();
        }
        place.ordinal = if first & HAS_ORDINAL == 0 { 0 } else { take_number(&mut rest)? as u32 };
        self.folded = if first & IS_PARTIAL == 0 { 0 } else { take_number(&mut rest)? as u32 };
        let length = take_number(&mut rest)?;
        self.payload_start = self.records.len() - rest.len();
        self.offset = self.payload_start + take_bytes(&mut rest, length)?.len();
        Ok(true)
    }

    /// The payload of the record last read.
    #[inline]
    pub fn payload(&self) -> &[u8] {
        &self.records[self.payload_start..self.offset]
    }

    /// The same, sharing the parcel's memory.
    pub fn shared_payload(&self) -> Bytes {
        self.records.slice(self.payload_start..self.offset)
    }
}

#[inline(always)]
fn take_key(bytes: &mut &[u8], length: u64) -> Result<Key, Malformed> {
    str::from_utf8(take_bytes(bytes, length)?).map(Key::new).map_err(|_| Malformed)
}

#[inline]
fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63) as u64
}

#[inline]
fn unzigzag(number: u64) -> i64 {
    (number >> 1) as i64 ^ -((number & 1) as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_come_back_as_they_went_in() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut writer = ParcelWriter::default();
        let mut records = Vec::new();
        for _ in 0..2000 {
            let nanos = [random.i64(..), random.i64(-9..9) * NANOS_PER_MILLI, i64::MIN, i64::MAX][random.usize(..4)];
            let place = Place {
                time: Timestamp::from_nanos(nanos),
                stream: 7,
                key: Key::new(["", "é"][random.usize(..2)]),
                position: random.u64(..) >> random.u32(..64),
                ordinal: random.u32(..3),
            };
            let (key, payload) = (Key::new(&"k".repeat(random.usize(..40))), vec![9; random.usize(..300)]);
            let outcome = if random.u8(..9) == 0 { Err(()) } else { Ok(()) };
            let write = |out: &mut Vec<u8>| {
                out.extend(&payload);
                outcome
            };
            let folded = [0, random.u32(..)][random.usize(..2)];
            if writer.push_partial(key.as_str(), &place, folded, write).is_ok() {
                records.push((key, place, folded, payload));
            }
        }
        let mut reader = ParcelReader::new(&Parcel { stream: 7, records: writer.take(), ..Parcel::default() });
        for (key, place, folded, payload) in records {
            assert_eq!((reader.advance(), reader.folded), (Ok(true), folded));
            assert_eq!((&reader.key, &reader.place, reader.payload()), (&key, &place, payload.as_slice()));
        }
        assert_eq!(reader.advance(), Ok(false));
    }

    #[test]
    fn any_bytes_are_read_without_a_panic() {
        let mut random = fastrand::Rng::with_seed(2);
        let malformed = (0..2000).filter(|_| {
            let records = (0..random.usize(1..24)).map(|_| random.u8(..) >> random.u32(..8)).collect();
            let mut reader = ParcelReader::new(&Parcel { records, ..Parcel::default() });
            std::iter::repeat_with(|| reader.advance()).find(|read| *read != Ok(true)) == Some(Err(Malformed))
        });
        assert!(malformed.count() > 1000);
    }
}
