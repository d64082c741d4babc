//! What a key's slots hold.

use keyweir_state::{Timestamp, Value};
use serde::{Deserialize, Serialize};

use super::history::HistoryPage;
use super::stage::KeyProgress;
use crate::Context;

/// A page is full once it has this much. A snapshot rewrites a key's unfinished pages after any event, and each full one
/// costs a row. Four rows of this size fit in a page of the store.
pub(super) const PAGE_BYTES: usize = 940;
const NANOS_PER_MILLI: u64 = 1_000_000;
const PAGE_BITS: u32 = 40;

/// One slot of a key's state in a `rules` stage.
#[derive(Default, Serialize, Deserialize)]
pub struct RuleState(pub(super) PageContent);

/// The order of the variants is part of the stored format.
#[derive(Default, Serialize, Deserialize)]
pub(super) enum PageContent {
    #[default]
    Blank,
    Head(KeyProgress),
    Entries(Vec<PageEntry>),
    History(HistoryPage),
    Queued(#[serde(with = "serde_bytes")] Vec<u8>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct PageEntry {
    pub time: Timestamp,
    pub values: Box<[Value]>,
}

impl PageEntry {
    pub fn new(time: Timestamp, values: impl Into<Box<[Value]>>) -> Self {
        Self { time, values: values.into() }
    }

    /// An entry whose page could not be read is blank, and the runner then throws the step away.
    pub fn value(&self, index: usize) -> &Value {
        self.values.get(index).unwrap_or(&Value::Null)
    }
}

/// A key's slots.
pub(super) trait Slots {
    fn peek(&mut self, slot: i64) -> Option<&PageContent>;
    fn change(&mut self, slot: i64) -> &mut PageContent;
    fn remove(&mut self, slot: i64);

    fn peek_entries(&mut self, slot: i64) -> &[PageEntry] {
        match self.peek(slot) {
            Some(PageContent::Entries(entries)) => entries,
            _ => &[],
        }
    }

    fn entries(&mut self, slot: i64) -> &mut Vec<PageEntry> {
        let content = self.change(slot);
        if !matches!(content, PageContent::Entries(_)) {
            *content = PageContent::Entries(Vec::new());
        }
        let PageContent::Entries(entries) = content else { unreachable!("it was just made so") };
        entries
    }
}

impl<Output> Slots for Context<'_, RuleState, Output> {
    fn peek(&mut self, slot: i64) -> Option<&PageContent> {
        self.peek_at(slot).map(|cell| &cell.0)
    }

    fn change(&mut self, slot: i64) -> &mut PageContent {
        &mut self.state_at(slot).0
    }

    fn remove(&mut self, slot: i64) {
        self.take_at(slot);
    }
}

/// A range of a key's slots that one structure has to itself.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct SlotRange(u32);

impl SlotRange {
    pub const HISTORY: Self = Self(0);

    /// Moves on to a lane that nothing has used, and returns it.
    pub fn fresh(&mut self) -> Self {
        self.0 += 1;
        *self
    }

    pub fn slot(self, page: u64) -> i64 {
        i64::from(self.0) << PAGE_BITS | (page & ((1 << PAGE_BITS) - 1)) as i64
    }
}

/// The time from one entry of a page to the next, which mostly takes half the bytes of a time.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum TimeDelta {
    Nanos(u64),
    Millis(u64),
}

impl TimeDelta {
    pub fn between(earlier: Timestamp, later: Timestamp) -> Self {
        let nanos = later.as_nanos().wrapping_sub(earlier.as_nanos()).cast_unsigned();
        if nanos.is_multiple_of(NANOS_PER_MILLI) { Self::Millis(nanos / NANOS_PER_MILLI) } else { Self::Nanos(nanos) }
    }

    pub fn after(self, earlier: Timestamp) -> Timestamp {
        Timestamp::from_nanos(earlier.as_nanos().wrapping_add_unsigned(self.nanos()))
    }

    pub fn before(self, later: Timestamp) -> Timestamp {
        Timestamp::from_nanos(later.as_nanos().wrapping_sub_unsigned(self.nanos()))
    }

    fn nanos(self) -> u64 {
        match self {
            Self::Nanos(nanos) => nanos,
            Self::Millis(millis) => millis.wrapping_mul(NANOS_PER_MILLI),
        }
    }
}
