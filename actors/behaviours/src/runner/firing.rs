//! Fires what has come due, and says how far that has brought the results.

use keyweir_state::keyed::{Due, FETCHED_AT_ONCE, MaybeEvent, StateError};
use keyweir_state::parcel::Bound;
use keyweir_state::{Key, Place, Timestamp, redo};

use super::{Call, CallError, Effects, Header, Phase, Runner};
use crate::{Behaviour, Timer};

/// The position of the first result of [`Behaviour::on_end`], above those of all that waited for the watermark.
const FIRST_AT_END: u64 = 1 << 62;

/// How far a runner's results have come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutputProgress {
    /// No later result has a time below this.
    pub watermark: Timestamp,
    /// A later stage need not wait for results below this, for as long as the input stays quiet.
    pub released: Option<Timestamp>,
    /// It has given all that it had to give when any group of its stage was released up to this.
    pub ever_released: Option<Timestamp>,
    /// A sink need not wait for a result that sorts below this. `None` once there will be no more results.
    pub bound: Option<Bound>,
    /// Whether [`Runner::fire_next`] has something to do.
    pub has_due: bool,
}

/// What is next among the timers and the events that wait.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    Timer,
    Event,
    /// An event that the watermark hasn't reached.
    ReleasedEvent,
}

impl<B: Behaviour> Runner<B> {
    #[inline]
    pub(super) fn next_turn(&mut self) -> Result<Option<(Turn, Timestamp, &Key)>, StateError> {
        let Header { watermark, end, .. } = self.header;
        let released = self.waiting.header.released;
        let timer = self.keyed.agenda.first()?.map(|due| (due.time, &due.key));
        let event = self.waiting.events.first()?.map(|due| (due.time, &due.key));
        let is_first = |timer, event| if self.settings.is_of_query { timer < event } else { timer <= event };
        let timer = timer.filter(|timer| event.is_none_or(|event| is_first(*timer, event)));
        let (turn, first) = if timer.is_some() { (Turn::Timer, timer) } else { (Turn::Event, event) };
        if let Some((time, key)) = first.filter(|(time, _)| end.is_some() || *time < watermark) {
            return Ok(Some((turn, time, key)));
        }
        let is_free = timer.is_none() || self.settings.events_pass_timers;
        Ok(event
            .filter(|(time, _)| is_free && Some(*time) < released)
            .map(|(time, key)| (Turn::ReleasedEvent, time, key)))
    }

    /// Handles the next step, timer, waiting event or ending that is due, and says whether there was one.
    pub fn fire_next(&mut self, effects: &mut dyn Effects<B::Output>) -> Result<bool, CallError> {
        if self.is_suspended() {
            self.resume(effects)?;
            return Ok(true);
        }
        if self.header.visiting.is_some() {
            self.visit_next(effects)?;
            return Ok(true);
        }
        if self.change_due()?.is_some() {
            self.change()?;
            return Ok(true);
        }
        let Header { watermark, end, clock, .. } = self.header;
        if let Some((turn, ..)) = self.next_turn()? {
            if turn == Turn::Timer {
                self.expect_timers();
                let due = self.keyed.agenda.pop_if(|_| true)?.expect("a timer is due");
                self.take_turn(turn, &due, effects)?;
                self.hold_turn(Phase::Sorted, due.time, &due.key);
            } else {
                let due = self.waiting.pop()?;
                self.take_turn(turn, &due, effects)?;
                self.hold_turn(Phase::Sorted, due.time, &due.key);
            }
        } else if let Some(latest) = end {
            let Some(due) = self.keyed.endings.pop_if(|_| true)? else { return Ok(false) };
            self.call(Call::End, &due.key, &self.own_place(latest), Phase::Last, FIRST_AT_END, effects)?;
            self.hold_turn(Phase::Last, latest, &due.key);
        } else {
            let Some(due) = self.keyed.clock_timers.pop_if(|due| due.time <= clock)? else { return Ok(false) };
            let timer = Timer { time: due.time, is_clock: true, is_after_end: false };
            let time = if watermark == Timestamp::MIN { due.time } else { watermark };
            self.call_promptly(Call::Timer(timer), &due.key, &self.own_place(time), Phase::Now, effects)?;
        }
        Ok(true)
    }

    /// Fetches the state of the next few timers all at once: the slot of each one's time, and the slot before it.
    #[inline]
    fn expect_timers(&mut self) {
        if self.timers_fetched == 0 && self.keyed.cells.is_large() {
            for back in [0, 1] {
                let slot = |due: &Due| self.behaviour.likely_slot(due.time).saturating_sub(back);
                self.keyed.cells.fetch(self.keyed.agenda.warm().map(|due| (&due.key, slot(due))));
            }
            self.timers_fetched = FETCHED_AT_ONCE;
        }
        self.timers_fetched = self.timers_fetched.saturating_sub(1);
    }

    #[inline]
    fn take_turn(
        &mut self,
        turn: Turn,
        due: &Due<impl MaybeEvent>,
        effects: &mut dyn Effects<B::Output>,
    ) -> Result<(), CallError> {
        // A timer that was set in the past fires now, so that results stay in order.
        let time = due.time.max(self.header.fired.time);
        let is_same = (time, &due.key) == (self.header.fired.time, &self.header.fired.key);
        let first = if is_same { self.header.fired.next_position } else { 0 };
        // Results of its time and key may have been given already, and two at one place would have one id.
        let is_passed = (due.time, &due.key) < (self.header.fired.time, &self.header.fired.key) && !redo::is_format_1();
        let next_position = match due.event.get().map(|event| (&event.place, &event.payload[..])) {
            // It waited only for its turn, and not for its time.
            Some((place, event)) if place.time != due.time => {
                return self.call_promptly(Call::Event(event), &due.key, place, Phase::Now, effects);
            }
            Some((place, event)) if turn == Turn::ReleasedEvent => {
                self.waiting.go_ahead(&due.key, due.time)?;
                return self.call_promptly(Call::Event(event), &due.key, place, Phase::Sorted, effects);
            }
            Some((place, event)) if is_passed => {
                return self.call_promptly(Call::Event(event), &due.key, place, Phase::Sorted, effects);
            }
            Some((place, event)) => self.call(Call::Event(event), &due.key, place, Phase::Sorted, first, effects)?,
            None => {
                let is_after_end = self.header.end.is_some_and(|latest| due.time > latest);
                let timer = Timer { time: due.time, is_clock: false, is_after_end };
                let (call, place) = (Call::Timer(timer), self.own_place(time));
                if is_passed && !is_same || self.settings.numbers_changes && !redo::is_format_1() {
                    return self.call_promptly(call, &due.key, &place, Phase::Sorted, effects);
                }
                self.call(call, &due.key, &place, Phase::Sorted, first, effects)?
            }
        };
        self.header.fired = super::Fired { time, key: due.key.clone(), next_position };
        Ok(())
    }

    pub(super) fn own_place(&self, time: Timestamp) -> Place {
        Place { time, stream: self.stream, ..Place::default() }
    }

    /// The time of the first timer or waiting event, due or not.
    pub(super) fn first_time(&mut self) -> Result<Option<Timestamp>, StateError> {
        let timer = self.keyed.agenda.first()?.map(|due| due.time);
        Ok(timer.into_iter().chain(self.waiting.events.first()?.map(|due| due.time)).min())
    }

    /// How far the results have come.
    pub fn reach(&mut self) -> Result<OutputProgress, StateError> {
        let Header { watermark, end, clock, .. } = self.header;
        // What `on_end` emits has the time of the latest event, so later stages must not be told that it has passed.
        let cap = end.unwrap_or(Timestamp::MAX);
        let busy =
            |watermark, bound| OutputProgress { watermark, released: None, ever_released: None, bound, has_due: true };
        if let Some(turn) = self.header.backlog.turn.clone() {
            let is_released = end.is_none() && turn.time >= watermark;
            return Ok(match is_released {
                true => OutputProgress { released: Some(turn.time), ..busy(watermark, Some(turn)) },
                false => busy(turn.time.min(cap), Some(turn)),
            });
        }
        if self.header.visiting.is_some() {
            return Ok(busy(watermark.min(cap), Some(Bound::before(watermark.min(cap)))));
        }
        if let Some(time) = self.change_due()? {
            let time = self.first_time()?.map_or(time, |first| first.min(time));
            let time = if end.is_some() { time } else { time.min(watermark) };
            return Ok(busy(time.min(cap), Some(Bound::before(time))));
        }
        if let Some((turn, time, key)) = self.next_turn()? {
            let bound = Some(Bound { phase: Phase::Sorted, time, key: key.clone() });
            return Ok(match turn {
                Turn::ReleasedEvent => OutputProgress { released: Some(time), ..busy(watermark, bound) },
                Turn::Timer | Turn::Event => busy(time.min(cap), bound),
            });
        }
        if end.is_some() {
            let bound =
                self.keyed.endings.first()?.map(|due| Bound { phase: Phase::Last, time: cap, key: due.key.clone() });
            return Ok(OutputProgress { has_due: bound.is_some() || self.is_suspended(), ..busy(cap, bound) });
        }
        if self.header.fired.time < watermark {
            self.header.fired = super::Fired { time: watermark, ..Default::default() };
        }
        let has_due = self.is_suspended() || self.next_clock_timer()?.is_some_and(|time| time <= clock);
        let (released, ever_released) = (self.waiting.header.released, self.waiting.header.ever_released);
        let next = if watermark == Timestamp::MIN { watermark } else { self.behaviour.earliest_timer(watermark) };
        // Other groups may have given results up to there. If a sink held those for this group, their outboxes could
        // fill and stop the very input that would move its watermark.
        let next = ever_released.filter(|_| self.orders_events()).map_or(next, |time| time.max(next));
        let bound = Some(Bound::before(next.max(watermark)));
        Ok(OutputProgress { watermark, released, ever_released, bound, has_due })
    }

    /// When the first processing-time timer is due.
    pub fn next_clock_timer(&mut self) -> Result<Option<Timestamp>, StateError> {
        let is_running = self.header.end.is_none();
        Ok(self.keyed.clock_timers.first()?.map(|due| due.time).filter(|_| is_running))
    }
}
