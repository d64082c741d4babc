//! The calls that were made of a behaviour for one key, in pages.

use std::ops::Range;

use keyweir_state::keyed::{Cells, OWN_SLOT, StateError};
use keyweir_state::{Key, Place, Timestamp, codec};
use serde::{Deserialize, Serialize};

use super::Call;
use crate::Timer;

/// A snapshot rewrites a key's whole open page for one new call, and each page costs a row of its own.
const PAGE_BYTES: usize = 1024;

/// The order of the variants is part of the stored format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Cause<'a> {
    Event(&'a [u8]),
    Timer(Timer),
    /// A timer that was rejected without a call, since it panics.
    SkippedTimer(Timestamp),
    /// A further step of a call that was suspended.
    Resumed {
        #[serde(borrow)]
        call: Call<'a>,
        cursor: &'a [u8],
    },
}

impl Cause<'_> {
    /// Whether an event is behind it, and not a timer.
    pub fn is_of_event(&self) -> bool {
        matches!(self, Self::Event(_) | Self::Resumed { call: Call::Event(_), .. })
    }
}

/// All that a behaviour could see of one call, apart from its key and its state.
#[derive(Serialize, Deserialize)]
pub(super) struct JournalEntry<'a> {
    pub place: Place,
    pub now: Timestamp,
    /// Which revision of the behaviour took it.
    pub revision: u32,
    #[serde(borrow)]
    pub cause: Cause<'a>,
}

/// Calls stay encoded, since they are seldom read and would take several times the memory otherwise.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct JournalPage {
    /// Which of the key's events it has, counted from 0.
    pub events: Range<u64>,
    pub latest: Timestamp,
    records: Vec<u8>,
}

impl JournalPage {
    pub fn records(&self) -> Result<Vec<JournalEntry<'_>>, StateError> {
        let (mut records, mut rest) = (Vec::new(), self.records.as_slice());
        while !rest.is_empty() {
            let record;
            (record, rest) = codec::take(rest)?;
            records.push(record);
        }
        Ok(records)
    }
}

/// A key's own slot has its open page, and the numbers of its closed ones. Each of those is in the slot of its number.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Leaf {
    page: JournalPage,
    closed: Range<i64>,
}

/// The pages of every key of a group.
pub(super) struct Journal(pub Cells<Leaf>);

impl Journal {
    /// Adds a call, and says whether it is the only one that the key has.
    pub fn push(&mut self, key: &Key, record: &JournalEntry<'_>) -> Result<bool, StateError> {
        let JournalEntry { place, cause, .. } = record;
        let Leaf { page, closed } = self.0.get_or_insert(key, OWN_SLOT, Leaf::default)?;
        let is_first = page.records.is_empty();
        let next = JournalPage { events: page.events.end..page.events.end, ..JournalPage::default() };
        let full = (page.records.len() >= PAGE_BYTES).then(|| (closed.end, std::mem::replace(page, next)));
        closed.end += i64::from(full.is_some());
        page.latest = if page.records.is_empty() { place.time } else { page.latest.max(place.time) };
        page.events.end += u64::from(matches!(cause, Cause::Event(_)));
        codec::append(record, &mut page.records)?;
        if let Some((number, mut page)) = full {
            page.records.shrink_to_fit();
            self.0.get_or_insert(key, number, Leaf::default)?.page = page;
        }
        Ok(is_first)
    }

    /// The slots of a key's pages, from the oldest, leaving out those that have only its first `events` events.
    pub fn slots(&mut self, key: &Key, events: u64) -> Result<impl Iterator<Item = i64> + use<>, StateError> {
        let closed = self.0.get(key, OWN_SLOT)?.map(|head| head.closed.clone());
        let (mut low, end) = closed.as_ref().map_or((0, 0), |closed| (closed.start, closed.end));
        let mut high = if events == 0 { low } else { end };
        while low < high {
            let middle = low.midpoint(high);
            match self.page(key, middle)?.is_some_and(|page| page.events.end <= events) {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        Ok((low..end).chain(closed.map(|_| OWN_SLOT)))
    }

    pub fn page(&mut self, key: &Key, slot: i64) -> Result<Option<&JournalPage>, StateError> {
        Ok(self.0.get(key, slot)?.map(|leaf| &leaf.page))
    }

    /// The time of the latest call in a key's oldest page.
    pub fn oldest_ends_at(&mut self, key: &Key) -> Result<Option<Timestamp>, StateError> {
        let Some(slot) = self.slots(key, 0)?.next() else { return Ok(None) };
        Ok(self.page(key, slot)?.map(|page| page.latest))
    }

    /// Removes a key's oldest page.
    pub fn pop(&mut self, key: &Key) -> Result<JournalPage, StateError> {
        let slot = self.0.get_or_insert(key, OWN_SLOT, Leaf::default)?.closed.next().unwrap_or(OWN_SLOT);
        Ok(self.0.take(key, slot)?.unwrap_or_default().page)
    }
}
