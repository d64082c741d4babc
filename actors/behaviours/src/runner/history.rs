//! A group's recent past: the calls of its behaviour, and each key's state from before them.
//!
//! That earlier state, the *base*, trails the live one. When a page of calls expires they are made again, on the base,
//! so the cost for each event doesn't grow with the state. Timers are journaled as they fire, so the base needs none.
//! All of it lies in the group's snapshot, and so is mirrored, seeded and spilled to disk as any state is.

use std::sync::Arc;
use std::time::Duration;

use keyweir_state::codec::Data;
use keyweir_state::keyed::{Agenda, Cells, Changes, Due, RowPrefix, Rows, StateError, StoredCells};
use keyweir_state::{Key, Timestamp};
use serde::{Deserialize, Serialize};

use super::journal::{Cause, Journal, JournalEntry};
use super::scratch::Scratch;
use crate::Behaviour;

/// The part of a history that is saved whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Header {
    stored_pages: StoredCells,
    stored_bases: StoredCells,
    latest_event: Timestamp,
    /// Every call at this time or later is in the journal. It never goes back, even if the history is made longer.
    start: Timestamp,
}

impl Default for Header {
    fn default() -> Self {
        let none = StoredCells::default();
        Self { stored_pages: none, stored_bases: none, latest_event: Timestamp::MIN, start: Timestamp::MIN }
    }
}

impl Header {
    /// That of a group which has some keys of each of `groups`.
    pub fn regrouped<'a>(groups: impl Iterator<Item = &'a Self>, pages: u64, bases: u64) -> Self {
        let [stored_pages, stored_bases] = [pages, bases].map(StoredCells::of_rows);
        groups.fold(Self { stored_pages, stored_bases, ..Self::default() }, |all, one| Self {
            latest_event: all.latest_event.max(one.latest_event),
            start: all.start.max(one.start),
            ..all
        })
    }
}

pub(super) struct History<S> {
    length: Duration,
    header: Header,
    pub journal: Journal,
    pub base: Scratch<S>,
    /// For each key in the journal, a time at or before that of the latest call in its oldest page.
    expiries: Agenda,
    /// How many calls were journaled since [`History::expire`] last ran.
    fresh_calls: usize,
    has_expired: bool,
}

impl<S: Data + Default> History<S> {
    pub fn new(length: Duration, rows: Arc<dyn Rows>, header: Header) -> Self {
        Self {
            length,
            journal: Journal(Cells::in_section(RowPrefix::Journal, rows.clone(), header.stored_pages)),
            base: Scratch::new(Cells::in_section(RowPrefix::Bases, rows.clone(), header.stored_bases)),
            expiries: Agenda::new(RowPrefix::Expiries, rows),
            header,
            fresh_calls: 0,
            has_expired: false,
        }
    }

    /// The earliest time whose state can be rebuilt.
    pub fn start(&self) -> Timestamp {
        self.header.start
    }

    /// Whether [`History::expire`] left pages for its next run.
    pub fn has_expired(&self) -> bool {
        self.has_expired
    }

    #[inline(never)]
    pub fn record(&mut self, key: &Key, record: &JournalEntry<'_>) -> Result<(), StateError> {
        let JournalEntry { place, cause, .. } = record;
        if matches!(cause, Cause::Event(_)) {
            self.header.latest_event = self.header.latest_event.max(place.time);
        }
        if self.journal.push(key, record)? {
            self.expiries.insert(Due::timer(place.time, key.clone()));
        }
        self.fresh_calls += 1;
        Ok(())
    }

    /// Folds expired pages into the base, given that event time has `reached` this far. It makes about `steps` calls
    /// more than were journaled since it last ran, so that it keeps up with any input.
    pub fn expire<B: Behaviour<State = S>>(
        &mut self,
        mut recall: impl FnMut(u32) -> Result<Arc<B>, StateError>,
        reached: Timestamp,
        steps: usize,
    ) -> Result<(), StateError> {
        let start = reached.max(self.header.latest_event).saturating_sub(self.length).max(self.header.start);
        self.header.start = start;
        let mut steps_left = steps + std::mem::take(&mut self.fresh_calls);
        while steps_left > 0
            && let Some(Due { key, .. }) = self.expiries.pop_if(|due| due.time < start)?
        {
            steps_left -= 1;
            if self.journal.oldest_ends_at(&key)?.is_some_and(|latest| latest < start) {
                let page = self.journal.pop(&key)?;
                for record in page.records()? {
                    // This call has been made before without a panic. One now must not stop the job for its history.
                    let _ = self.base.repeat(&*recall(record.revision)?, &key, &record)?;
                    steps_left = steps_left.saturating_sub(1);
                }
                self.base.drop_timers();
            }
            if let Some(latest) = self.journal.oldest_ends_at(&key)? {
                self.expiries.insert(Due::timer(latest, key));
            }
        }
        self.has_expired = self.expiries.first()?.is_some_and(|due| due.time < start);
        Ok(())
    }

    pub fn save(&mut self, changes: &mut Changes) -> Result<Header, StateError> {
        self.header.stored_pages = self.journal.0.save(changes)?;
        self.header.stored_bases = self.base.keyed.cells.save(changes)?;
        self.expiries.save(changes);
        Ok(self.header.clone())
    }

    /// `share` gives the memory that a part may keep, from what it holds.
    pub fn shrink(&mut self, share: impl Fn(usize) -> usize) {
        let (pages, bases) = (&mut self.journal.0, &mut self.base.keyed.cells);
        pages.shrink(share(pages.memory_bytes()));
        bases.shrink(share(bases.memory_bytes()));
        self.expiries.shrink(share(self.expiries.memory_bytes()));
    }

    pub fn dirty(&self) -> usize {
        self.journal.0.dirty() + self.base.keyed.cells.dirty() + self.expiries.dirty()
    }

    pub fn memory_bytes(&self) -> usize {
        self.journal.0.memory_bytes() + self.base.keyed.cells.memory_bytes() + self.expiries.memory_bytes()
    }
}
