//! Answers questions about one key: its state now, its state at an earlier time, and its events.

use std::collections::BTreeSet;

use std::sync::Arc;
use std::time::Duration;

use keyweir_state::keyed::{Due, DueEvent, Rows, StateError};
use keyweir_state::{Key, Place, Timestamp, codec};
use serde::{Deserialize, Serialize};

use super::backlog::Queued;
use super::history::History;
use super::journal::{Cause, JournalEntry};
use super::scratch::Scratch;
use super::{Call, Runner};
use crate::{Behaviour, Delivery, Timer};

/// A time far ahead of the watermark would otherwise keep a periodic timer firing for as good as ever.
const MAX_STEPS_AHEAD: usize = 1_000_000;
/// A page of events ends once it has this much, so that it is a small message.
const EVENT_PAGE_BYTES: usize = 512 << 10;

/// A question about a key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Query {
    /// Its state now.
    State,
    /// Its state after every event and timer up to this time.
    StateAt(Timestamp),
    /// Some of its events.
    Events {
        /// The number of the last one that is not wanted.
        after: u64,
        /// How many.
        limit: u32,
    },
}

/// One of a key's events.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListedEvent {
    /// Its turn among the key's events, from 1.
    pub number: u64,
    /// Its time.
    pub time: Timestamp,
    /// Where it came from.
    pub position: String,
    /// Whether it still waits for the watermark.
    pub is_waiting: bool,
    /// The event.
    pub json: String,
}

/// The answer to a [`Query`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Finding {
    /// A key's state.
    State {
        /// The state, which is `null` if it has none.
        json: String,
        /// The group's watermark.
        watermark: Option<Timestamp>,
        /// The key's events that wait for the watermark, and are not in the state.
        waiting: u64,
    },
    /// A page of events.
    Events {
        /// The events.
        events: Vec<ListedEvent>,
        /// Whether more follow.
        has_more: bool,
        /// The time from which events are kept.
        start: Option<Timestamp>,
    },
    /// No history is kept.
    NoHistory,
    /// The history starts later than the time asked for, at this one.
    Forgotten(Timestamp),
    /// Too many timers lie between the watermark and the time asked for.
    TooFarAhead,
    /// The behaviour panicked, and said this.
    Panicked(String),
}

fn known(time: Timestamp) -> Option<Timestamp> {
    Some(time).filter(|time| *time > Timestamp::MIN)
}

/// A key's timers and waiting events.
type Pending = BTreeSet<Due<Option<DueEvent>>>;

/// A call that the runner has yet to make, or to finish.
struct Ahead<'a, B> {
    behaviour: &'a B,
    key: &'a Key,
    place: &'a Place,
    now: Timestamp,
    call: Call<'a>,
}

impl<B: Behaviour> Ahead<'_, B> {
    /// Makes its steps from `cursor` on, or says why it can't.
    fn finish(
        &self,
        scratch: &mut Scratch<B::State>,
        cursor: Option<&[u8]>,
        steps_left: &mut usize,
    ) -> Result<Option<Finding>, StateError> {
        let mut cursor = cursor.map(<[u8]>::to_vec);
        while *steps_left > 0 {
            *steps_left -= 1;
            cursor = match scratch.step(self.behaviour, self.key, self.place, self.now, self.call, cursor)? {
                Ok(None) => return Ok(None),
                Ok(next) => next,
                Err(message) => return Ok(Some(Finding::Panicked(message))),
            };
        }
        Ok(Some(Finding::TooFarAhead))
    }
}

impl<B: Behaviour> Runner<B> {
    /// Keeps each key's calls for `length` of event time. `rows` are those that the runner was restored from.
    pub fn keep_history(&mut self, length: Duration, rows: Arc<dyn Rows>) {
        self.history = Some(Box::new(History::new(length, rows, self.header.history.clone())));
    }

    /// Lets go of history that has expired, in about `steps` calls. It changes no result.
    pub(super) fn expire_history(&mut self, steps: usize) -> Result<(), StateError> {
        let Some(mut history) = self.history.take() else { return Ok(()) };
        let reached = self.header.end.unwrap_or(self.header.watermark);
        let outcome = history.expire(|revision| self.recall(revision), reached, steps);
        self.history = Some(history);
        outcome
    }

    /// Whether [`Runner::tidy`] has more history to let go of.
    pub fn has_expired_history(&self) -> bool {
        self.history.as_ref().is_some_and(|history| history.has_expired())
    }

    /// Whether a rule has fired since the last call.
    pub fn take_rule_fired(&mut self) -> bool {
        std::mem::take(&mut self.keyed.has_emitted) && self.settings.runs_rules
    }

    /// Counts some of the keys that have state, from `from` on, and says where the next count starts, unless it found none.
    pub fn count_keys(&self, from: &Key) -> Result<(u64, Option<Key>), StateError> {
        let keys = self.keyed.cells.keys(from)?;
        Ok((keys.len() as u64, keys.last().map(Key::successor)))
    }

    /// Answers `query` about `key`. `position` says where the event at a place came from.
    pub fn inspect(
        &mut self,
        key: &Key,
        query: &Query,
        position: &dyn Fn(&Place) -> String,
    ) -> Result<Finding, StateError> {
        let timers = self.keyed.agenda.of_key(key)?.into_iter().map(|due| (due.time, None));
        let events = self.waiting.events.of_key(key)?.into_iter().map(|due| (due.time, Some(due.event)));
        let pending: Pending =
            timers.chain(events).map(|(time, event)| Due { time, key: key.clone(), event }).collect();
        match *query {
            Query::State => {
                let waiting = pending.iter().filter(|due| due.event.is_some()).count();
                self.show(&self.behaviour, Scratch::copy(&self.keyed.cells, key)?, key, self.present(&pending), waiting)
            }
            Query::StateAt(time) => self.rebuild(key, time, pending),
            Query::Events { after, limit } => self.list(key, after, limit as usize, pending, position),
        }
    }

    /// The time up to which everything has been done for a key.
    fn present(&self, pending: &Pending) -> Timestamp {
        let before_next = pending.first().map(|due| due.time.saturating_add_nanos(-1));
        match self.header.end {
            Some(end) => before_next.unwrap_or(end),
            None => self.header.watermark.saturating_add_nanos(-1).min(before_next.unwrap_or(Timestamp::MAX)),
        }
    }

    fn show(
        &self,
        behaviour: &B,
        mut scratch: Scratch<B::State>,
        key: &Key,
        time: Timestamp,
        waiting: usize,
    ) -> Result<Finding, StateError> {
        let slots: Vec<_> = scratch.keyed.cells.of_key(key)?.into_keys().collect();
        let (place, watermark) = (self.own_place(time), known(self.header.watermark));
        let state = scratch.with_context(key, &place, self.header.clock, |context| {
            if slots.is_empty() { Default::default() } else { behaviour.show_state(&slots, context) }
        })?;
        let found = |json| Finding::State { json, watermark, waiting: waiting as u64 };
        Ok(state.map_or_else(Finding::Panicked, |state| found(state.to_json())))
    }

    fn rebuild(&mut self, key: &Key, time: Timestamp, mut pending: Pending) -> Result<Finding, StateError> {
        let Some(history) = &mut self.history else { return Ok(Finding::NoHistory) };
        if time < history.start() {
            return Ok(Finding::Forgotten(history.start()));
        }
        let fires_timers = !self.settings.waits_for_end || self.header.end.is_some_and(|end| time > end);
        let is_wanted =
            |record: &&JournalEntry<'_>| record.place.time <= time && (fires_timers || record.cause.is_of_event());
        let (mut scratch, slots) = (Scratch::copy(&history.base.keyed.cells, key)?, history.journal.slots(key, 0)?);
        // In arrival order, an event may have been taken by rules that are later than its time.
        let mut last_revision = self.revision_at(time)?;
        for slot in slots {
            let page = self.history.as_mut().map_or(Ok(None), |history| history.journal.page(key, slot))?.cloned();
            for record in page.unwrap_or_default().records()?.iter().filter(is_wanted) {
                last_revision = last_revision.max(record.revision);
                if let Err(message) = scratch.repeat(&*self.recall(record.revision)?, key, record)? {
                    return Ok(Finding::Panicked(message));
                }
            }
        }
        // What is still to come by that time: the backlog, and whatever the watermark has not reached.
        let timers = pending.extract_if(.., |due| due.event.is_none());
        timers.for_each(|due| scratch.keyed.agenda.insert(Due::timer(due.time, due.key)));
        let mut steps_left = MAX_STEPS_AHEAD;
        for DueEvent { place, payload } in self.backlog.of_key(key)?.into_iter().map(|due| due.event) {
            let Queued { call, cursor, .. } = codec::decode_stored(&payload)?;
            if place.time > time || matches!(call, Call::End | Call::Restate) {
                continue;
            }
            let ahead = Ahead { behaviour: &*self.behaviour, key, place: &place, now: self.header.clock, call };
            if let Some(failure) = ahead.finish(&mut scratch, cursor, &mut steps_left)? {
                return Ok(failure);
            }
        }
        while let Some(due) = scratch.next_due(&mut pending, time)? {
            let timer = Timer { time: due.time, is_clock: false, is_after_end: false };
            let (place, call) = match &due.event {
                Some(event) => (event.place.clone(), Call::Event(&event.payload)),
                None if !fires_timers => continue,
                None => (self.own_place(due.time), Call::Timer(timer)),
            };
            let revision =
                if self.settings.delivery == Delivery::EventTime { self.revision_at(due.time)? } else { last_revision };
            let behaviour = self.recall(revision)?;
            let ahead = Ahead { behaviour: &*behaviour, key, place: &place, now: self.header.clock, call };
            if let Some(failure) = ahead.finish(&mut scratch, None, &mut steps_left)? {
                return Ok(failure);
            }
        }
        let behaviour = self.recall(last_revision)?;
        self.show(&behaviour, scratch, key, time, 0)
    }

    fn list(
        &mut self,
        key: &Key,
        after: u64,
        limit: usize,
        pending: Pending,
        position: &dyn Fn(&Place) -> String,
    ) -> Result<Finding, StateError> {
        let Some(history) = &mut self.history else { return Ok(Finding::NoHistory) };
        let (start, mut events, mut bytes) = (history.start(), Vec::new(), 0);
        // Says whether the page is too full to take the event.
        let mut offer = |number: u64, place: &Place, event: &[u8], is_waiting: bool| -> Result<bool, StateError> {
            if number <= after || place.time < start && !is_waiting {
                return Ok(false);
            }
            if events.len() >= limit || bytes >= EVENT_PAGE_BYTES {
                return Ok(true);
            }
            let json = self.behaviour.show_event(&codec::decode(event)?).to_json();
            bytes += json.len();
            events.push(ListedEvent { number, time: place.time, position: position(place), is_waiting, json });
            Ok(false)
        };
        let (mut number, mut has_more) = (0, false);
        for slot in history.journal.slots(key, after)? {
            let Some(page) = history.journal.page(key, slot)?.filter(|_| !has_more) else { break };
            number = page.events.start;
            for JournalEntry { place, cause, .. } in page.records()? {
                let Cause::Event(event) = cause else { continue };
                number += 1;
                has_more |= offer(number, &place, event, false)?;
            }
        }
        for DueEvent { place, payload } in pending.iter().filter_map(|due| due.event.as_ref()) {
            number += 1;
            has_more = has_more || offer(number, place, payload, true)?;
        }
        Ok(Finding::Events { events, has_more, start: known(start) })
    }
}
