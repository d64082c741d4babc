//! What an agenda holds.

use std::cmp::Ordering;

use bytes::Bytes;

use super::rows::{RowPrefix, push_key, sortable};
use crate::codec::{self, CodecError};
use crate::{Key, Place, Timestamp};

/// A timer, or with a [`DueEvent`] an event that waits. They come due by time, and then by key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Due<E = ()> {
    /// When.
    pub time: Timestamp,
    /// For which key.
    pub key: Key,
    /// The event, if it is one.
    pub event: E,
}

/// An event that waits. It is known by its place.
#[derive(Clone, Debug)]
pub struct DueEvent {
    /// Where it stands among all events.
    pub place: Place,
    /// The event, encoded.
    pub payload: Bytes,
}

impl Ord for DueEvent {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.place.cmp(&other.place)
    }
}

impl PartialOrd for DueEvent {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for DueEvent {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.place == other.place
    }
}

impl Eq for DueEvent {}

/// What an agenda's items have besides their times and keys. Timers have nothing, and so take a third of the memory.
pub trait MaybeEvent: Clone + Ord {
    /// Its event, if it has one.
    fn get(&self) -> Option<&DueEvent>;

    /// That of `event`. With none, it is the least that there is.
    fn of(event: Option<DueEvent>) -> Self;
}

impl MaybeEvent for () {
    fn get(&self) -> Option<&DueEvent> {
        None
    }

    fn of(_: Option<DueEvent>) {}
}

impl MaybeEvent for DueEvent {
    fn get(&self) -> Option<&DueEvent> {
        Some(self)
    }

    fn of(event: Option<DueEvent>) -> Self {
        event.unwrap_or(Self { place: Place { time: Timestamp::MIN, ..Place::default() }, payload: Bytes::new() })
    }
}

impl MaybeEvent for Option<DueEvent> {
    fn get(&self) -> Option<&DueEvent> {
        self.as_ref()
    }

    fn of(event: Self) -> Self {
        event
    }
}

impl Due {
    /// A timer.
    pub fn timer(time: Timestamp, key: Key) -> Self {
        Self { time, key, event: () }
    }
}

impl<E: MaybeEvent> Due<E> {
    /// The same, with memory of its own for the part of its payload that it `keeps`.
    pub(super) fn detached(&self, keeps: impl FnOnce(&[u8]) -> &[u8]) -> Self {
        let own =
            |it: &DueEvent| DueEvent { place: it.place.clone(), payload: Bytes::copy_from_slice(keeps(&it.payload)) };
        Self { time: self.time, key: self.key.clone(), event: E::of(self.event.get().map(own)) }
    }

    /// The key of its row in `section`.
    pub fn row_key(&self, section: RowPrefix) -> Vec<u8> {
        let mut row = Vec::with_capacity(64);
        row.push(section as u8);
        row.extend(sortable(self.time.as_nanos()));
        push_key(&self.key, &mut row);
        if let Some(DueEvent { place, .. }) = self.event.get() {
            row.extend(sortable(place.time.as_nanos()));
            row.extend(place.stream.to_be_bytes());
            push_key(&place.key, &mut row);
            row.extend(place.position.to_be_bytes());
            row.extend(place.ordinal.to_be_bytes());
        }
        row
    }

    /// Adds the value of its row to `out`.
    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        let event = self.event.get();
        codec::append(&(self.time, &self.key, event.map(|it| &it.place)), out).expect("a due item always encodes");
        out.extend_from_slice(event.map_or(&[], |it| &it.payload));
    }

    /// Reads the value of its row.
    pub fn decode(value: &[u8]) -> Result<Self, CodecError> {
        let ((time, key, place), payload): ((_, _, Option<Place>), _) = codec::take(value)?;
        Ok(Self {
            time,
            key,
            event: E::of(place.map(|place| DueEvent { place, payload: Bytes::copy_from_slice(payload) })),
        })
    }
}
