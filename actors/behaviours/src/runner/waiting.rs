//! Takes events in, and keeps those that wait for the watermark.
//!
//! On a quiet stream the watermark stands still, so the input *releases* the events that wait. Their keys are then ahead
//! of the watermark, and an event may yet come that its key has passed. It is applied next, out of order.

use std::sync::Arc;

use keyweir_state::keyed::{Agenda, Cells, Changes, Due, DueEvent, OWN_SLOT, RowPrefix, Rows, StateError, StoredCells};
use keyweir_state::{Key, Place, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Call, CallError, Effects, Phase, Runner};
use crate::{Behaviour, Delivery, LATE, Reject};

/// An input that has no event time, of a stage whose other inputs have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Untimed {
    /// It ends, as a reference file does. Its rows come before every timed event.
    Finite,
    /// Its rows take the stage's watermark as they arrive.
    Endless,
}

/// The part of a [`WaitingEvents`] that is saved whole.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Header {
    /// Events below this time need not wait, for as long as the input stays quiet.
    pub released: Option<Timestamp>,
    /// The highest that [`Header::released`] has been in any of the stage's groups, or will be.
    pub ever_released: Option<Timestamp>,
    /// The latest time to which a key has gone ahead of the watermark.
    furthest: Option<Timestamp>,
    stored_ahead: StoredCells,
    /// How many events wait that would have been applied on arrival, but for a reference input.
    held: u64,
    /// How many events have been numbered, since they could not keep their own place in time.
    numbered: u64,
    /// How many events wait.
    pub count: u64,
}

impl Header {
    /// That of a group which has some keys of each of `groups`.
    pub fn regrouped<'a>(groups: impl Iterator<Item = &'a Self>, ahead: u64, count: u64) -> Self {
        let first = Self { stored_ahead: StoredCells::of_rows(ahead), count, ..Self::default() };
        groups.fold(first, |all, one| Self {
            ever_released: all.ever_released.max(one.ever_released),
            furthest: all.furthest.max(one.furthest),
            held: if one.held > 0 { count } else { all.held },
            numbered: all.numbered.max(one.numbered),
            ..all
        })
    }
}

pub(super) struct WaitingEvents {
    pub header: Header,
    pub events: Agenda<DueEvent>,
    /// Whether a reference input has yet to end.
    awaits_reference: bool,
    /// The time of the last event of each key that is ahead of the watermark.
    ahead: Cells<Timestamp>,
    /// The same by time, so that each is forgotten once the watermark has passed it.
    ahead_by_time: Agenda,
}

impl WaitingEvents {
    pub fn new(rows: Arc<dyn Rows>, header: Header) -> Self {
        Self {
            events: Agenda::new(RowPrefix::Waiting, rows.clone()),
            awaits_reference: false,
            ahead: Cells::in_section(RowPrefix::Ahead, rows.clone(), header.stored_ahead),
            ahead_by_time: Agenda::new(RowPrefix::AheadByTime, rows),
            header,
        }
    }

    fn push(&mut self, time: Timestamp, key: &Key, place: Place, event: &[u8]) {
        self.header.count += 1;
        self.events.insert_event(time, key.clone(), place, event);
    }

    /// Takes the first event, which must be there.
    pub fn pop(&mut self) -> Result<Due<DueEvent>, StateError> {
        self.header.held = self.header.held.saturating_sub(1);
        self.header.count = self.header.count.saturating_sub(1);
        Ok(self.events.pop_if(|_| true)?.expect("an event waits"))
    }

    fn next_number(&mut self) -> u64 {
        self.header.numbered += 1;
        self.header.numbered
    }

    /// The time of `key`, if it has been taken to `time` or past it.
    #[inline]
    fn reached(&mut self, key: &Key, time: Timestamp) -> Result<Option<Timestamp>, StateError> {
        if Some(time) > self.header.furthest {
            return Ok(None);
        }
        Ok(self.ahead.get(key, OWN_SLOT)?.copied().filter(|reached| time <= *reached))
    }

    /// Notes that an event of `key` at `time` is applied ahead of the watermark.
    pub fn go_ahead(&mut self, key: &Key, time: Timestamp) -> Result<(), StateError> {
        let earlier = std::mem::replace(self.ahead.get_or_insert(key, OWN_SLOT, || time)?, time);
        self.ahead_by_time.remove(Due::timer(earlier, key.clone()));
        self.ahead_by_time.insert(Due::timer(time, key.clone()));
        self.header.furthest = self.header.furthest.max(Some(time));
        Ok(())
    }

    /// Forgets up to `most` of the keys that `watermark` has caught up with.
    pub fn catch_up(&mut self, watermark: Timestamp, most: usize) -> Result<(), StateError> {
        for _ in 0..if self.header.furthest.is_some() { most } else { 0 } {
            let Some(due) = self.ahead_by_time.pop_if(|due| due.time < watermark)? else { break };
            self.ahead.take(&due.key, OWN_SLOT)?;
        }
        Ok(())
    }

    pub fn save(&mut self, changes: &mut Changes) -> Result<Header, StateError> {
        self.header.stored_ahead = self.ahead.save(changes)?;
        self.events.save(changes);
        self.ahead_by_time.save(changes);
        Ok(self.header.clone())
    }

    /// `share` gives the memory that a part may keep, from what it holds.
    pub fn shrink(&mut self, share: impl Fn(usize) -> usize) {
        self.events.shrink(share(self.events.memory_bytes()));
        self.ahead.shrink(share(self.ahead.memory_bytes()));
        self.ahead_by_time.shrink(share(self.ahead_by_time.memory_bytes()));
    }

    pub fn dirty(&self) -> usize {
        self.events.dirty() + self.ahead.dirty() + self.ahead_by_time.dirty()
    }

    pub fn memory_bytes(&self) -> usize {
        self.events.memory_bytes() + self.ahead.memory_bytes() + self.ahead_by_time.memory_bytes()
    }
}

impl<B: Behaviour> Runner<B> {
    /// Whether an event of this time is late by this group's watermark.
    #[inline]
    pub fn is_late(&self, time: Timestamp) -> bool {
        let watermark = self.header.watermark;
        time < watermark && self.settings.delivery != Delivery::Arrival && self.behaviour.deadline(time) < watermark
    }

    /// Whether it puts events in windows, where one with no time has no place.
    pub fn is_window(&self) -> bool {
        self.settings.delivery == Delivery::AnyOrder && !self.settings.is_of_query
    }

    /// Whether it takes events in the order of their times, so that it has a use for one that comes out of order.
    pub fn orders_events(&self) -> bool {
        self.settings.delivery == Delivery::EventTime
    }

    /// Takes an event, encoded by [`codec`](keyweir_state::codec). It is rejected if it is late.
    #[inline]
    pub fn event(
        &mut self,
        key: &Key,
        place: &Place,
        event: &[u8],
        effects: &mut dyn Effects<B::Output>,
    ) -> Result<(), CallError> {
        if self.is_late(place.time) {
            effects.reject(&Reject::new(LATE), key, place, self.shown_if_late(event));
            return Ok(());
        }
        if self.orders_events() {
            let Some(reached) = self.waiting.reached(key, place.time)? else {
                self.waiting.push(place.time, key, place.clone(), event);
                return Ok(());
            };
            if self.behaviour.deadline(place.time) < reached {
                effects.out_of_order();
            }
        } else if self.waiting.awaits_reference || self.waiting.header.held > 0 {
            // Times before any real one keep these in their order of arrival, and make them due with any watermark.
            let turn = Timestamp::MIN.saturating_add_nanos(self.waiting.next_number() as i64);
            self.waiting.push(turn, key, place.clone(), event);
            self.waiting.header.held += 1;
            return Ok(());
        }
        self.call_promptly(Call::Event(event), key, place, Phase::Now, effects)
    }

    /// Takes an event that [is late](Runner::is_late), and yet must not be lost. It is applied next. A window that has
    /// closed can't take it, so there it counts at the watermark's time.
    #[cold]
    pub fn overdue_event(
        &mut self,
        key: &Key,
        place: &Place,
        event: &[u8],
        effects: &mut dyn Effects<B::Output>,
    ) -> Result<(), CallError> {
        effects.out_of_order();
        let time = if self.orders_events() { place.time } else { self.header.watermark };
        self.call_promptly(Call::Event(event), key, &Place { time, ..place.clone() }, Phase::Now, effects)
    }

    /// Takes a row of an `input` that has no event time. `is_result` says that an earlier stage made it.
    pub fn untimed_event(
        &mut self,
        input: Untimed,
        is_result: bool,
        (key, place, event): (&Key, &Place, &[u8]),
        effects: &mut dyn Effects<B::Output>,
    ) -> Result<(), CallError> {
        let time = if input == Untimed::Finite { Timestamp::MIN } else { self.header.watermark };
        // A result's position tells it only from others of the time that it had.
        let position =
            if is_result && place.time > Timestamp::MIN { self.waiting.next_number() } else { place.position };
        let place = Place { time, position, ..place.clone() };
        match input {
            Untimed::Finite if self.orders_events() => self.waiting.push(time, key, place, event),
            Untimed::Finite => self.call_promptly(Call::Event(event), key, &place, Phase::Now, effects)?,
            Untimed::Endless if !self.orders_events() => self.event(key, &place, event, effects)?,
            // It follows whatever the watermark has made due, and waits for nothing else.
            Untimed::Endless if self.waiting.awaits_reference || self.next_turn()?.is_some() => {
                self.waiting.push(time.saturating_add_nanos(-1), key, place, event);
            }
            Untimed::Endless => self.call_promptly(Call::Event(event), key, &place, Phase::Now, effects)?,
        }
        Ok(())
    }

    /// Takes an encoded partial aggregate into which a producer has [folded](Behaviour::fold) `events`, the first of
    /// them at `place`.
    ///
    /// A producer folds only what can't be late. If an operator has accepted the loss of its log, a partial may be late
    /// all the same, and then each of its events is reported at that one place.
    pub fn partial(
        &mut self,
        key: &Key,
        place: &Place,
        (events, partial): (u32, &[u8]),
        effects: &mut dyn Effects<B::Output>,
    ) -> Result<(), CallError> {
        if self.is_late(place.time) && !self.settings.is_of_query {
            let late = Reject::new(LATE);
            (0..events).for_each(|ordinal| effects.reject(&late, key, &Place { ordinal, ..place.clone() }, None));
            return Ok(());
        }
        self.call_promptly(Call::Partial(partial), key, place, Phase::Now, effects)
    }

    /// Says whether a reference input has yet to end. Until it has, no timed event is applied.
    pub fn await_reference(&mut self, is_awaited: bool) {
        self.waiting.awaits_reference = is_awaited;
    }

    /// Says that, for now, events below `released` need not wait for the watermark. `ever_released` is the highest that
    /// it has been for any group of the stage.
    pub fn release(&mut self, released: Timestamp, ever_released: Timestamp) {
        if !self.settings.waits_for_end && !self.settings.is_of_query {
            let ahead = |time| Some(time).filter(|time| *time > self.header.watermark);
            (self.waiting.header.released, self.waiting.header.ever_released) = (ahead(released), ahead(ever_released));
        }
    }
}
