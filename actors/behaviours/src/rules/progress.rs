//! How far one key has come with one rule, and what each kind of rule does with an event.

use keyweir_state::{Grid, Key, Place, Row, Timestamp, Value};
use serde::{Deserialize, Serialize};

use super::frame::Frame;
use super::pages::{PageEntry, SlotRange, Slots};
use super::queue::PagedQueue;
use super::rule::{CompiledRule, EventFacts, Holds, Pattern, When};
use crate::expression::arguments::key_kinds;
use crate::expression::{Accumulator, Aggregates, Finished};
use crate::{Aggregate, Reject};

/// The order of the variants is part of the stored format.
#[derive(Serialize, Deserialize)]
pub(super) enum RuleProgress {
    Threshold(Frame),
    Streak(Frame, Option<Streak>),
    /// For each number of steps, the events of the partial match that started last, since it will expire last.
    Sequence(Vec<Vec<PageEntry>>),
    /// The picked events that nothing has answered, by the time at which each fires.
    Absence(PagedQueue),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Streak {
    /// The latest day with a picked event.
    pub day: i64,
    /// Whether `when` holds over that day so far.
    pub holds: bool,
    /// For how many days running it held before that one.
    pub days_before: u32,
}

/// Where and when a rule is run.
pub(super) struct Moment<'a> {
    pub key: &'a Key,
    /// The key's time, which never goes back.
    pub clock: Timestamp,
    /// The event's own time. It differs from `clock` in arrival order, and after a pause.
    pub time: Timestamp,
    pub days: &'a Grid,
}

impl RuleProgress {
    pub fn new<E, O>(rule: &CompiledRule<E, O>, lanes: &mut SlotRange) -> Self {
        let calls = &rule.aggregates.calls;
        match &rule.pattern {
            Pattern::Threshold(_) => Self::Threshold(Frame::new(calls, rule.within.is_some(), lanes)),
            Pattern::Streak(..) => Self::Streak(Frame::new(calls, false, lanes), None),
            Pattern::Sequence(steps) => Self::Sequence(vec![Vec::new(); steps.len()]),
            Pattern::Absence(_) => Self::Absence(PagedQueue::new(lanes.fresh())),
        }
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Threshold(frame) | Self::Streak(frame, _) => frame.is_empty(),
            Self::Sequence(partials) => partials.iter().all(Vec::is_empty),
            Self::Absence(waits) => waits.is_empty(),
        }
    }

    /// Forgets everything. It needs no rule, so it also clears up after one that has been removed.
    pub fn clear(&mut self, slots: &mut dyn Slots) {
        match self {
            Self::Threshold(frame) => frame.clear(slots),
            Self::Streak(frame, streak) => {
                frame.clear(slots);
                *streak = None;
            }
            Self::Sequence(partials) => partials.iter_mut().for_each(Vec::clear),
            Self::Absence(waits) => waits.clear(slots),
        }
    }

    /// Forgets what can't matter to an event at the key's clock or later.
    pub fn expire<E, O>(&mut self, rule: &CompiledRule<E, O>, moment: &Moment<'_>, slots: &mut dyn Slots) {
        let expired = rule.within.map(|within| moment.clock.saturating_sub(within));
        match (&mut *self, &rule.pattern, expired) {
            (Self::Threshold(frame), _, Some(expired)) => frame.expire(&rule.aggregates.calls, expired, slots),
            (Self::Sequence(partials), _, Some(expired)) => {
                let is_over =
                    |partial: &&mut Vec<PageEntry>| partial.first().is_some_and(|first| first.time <= expired);
                partials.iter_mut().filter(is_over).for_each(Vec::clear);
            }
            (Self::Streak(_, Some(streak)), Pattern::Streak(_, days), _)
                if moment.days.index(moment.clock) >= streak.day + i64::from(*days) =>
            {
                self.clear(slots);
            }
            _ => {}
        }
    }

    /// Takes an event, and gives the results of the rule's aggregates if it fires.
    pub fn advance<E, O>(
        &mut self,
        rule: &CompiledRule<E, O>,
        sighting: &EventFacts,
        moment: &Moment<'_>,
        slots: &mut dyn Slots,
    ) -> Result<Option<Finished>, Reject> {
        if let Self::Absence(waits) = self {
            if sighting.met != 0 {
                // In arrival order a wait can be over while its timer has yet to fire.
                waits.drop_back(slots, |wait| wait.time > moment.clock);
            }
            if let Some((arguments, due)) = sighting.arguments.as_ref().zip(rule.due(moment.clock)) {
                waits.push(due, arguments, slots);
            }
            return Ok(None);
        }
        let Some(arguments) = &sighting.arguments else { return Ok(None) };
        self.expire(rule, moment, slots);
        let trial = |when| WhenTest { when, aggregates: &rule.aggregates, arguments, moment };
        match (self, &rule.pattern) {
            (Self::Threshold(frame), Pattern::Threshold(when)) => trial(when).threshold(frame, slots),
            (Self::Streak(frame, streak), Pattern::Streak(when, days)) => {
                trial(when).streak(*days, frame, streak, slots)
            }
            (Self::Sequence(partials), _) => {
                let matched = extend_sequence(partials, sighting.met, &PageEntry::new(moment.clock, &arguments[..]));
                matched.map(|events| fold(&rule.aggregates, &events)).transpose()
            }
            _ => Ok(None),
        }
    }

    /// Takes an absence's next wait that has run out by `time`, and gives when it did.
    pub fn next_unanswered<E, O>(
        &mut self,
        rule: &CompiledRule<E, O>,
        time: Timestamp,
        slots: &mut dyn Slots,
    ) -> Option<(Timestamp, Result<Finished, Reject>)> {
        let Self::Absence(waits) = self else { return None };
        let wait = waits.pop_through(time, slots)?;
        Some((wait.time, fold(&rule.aggregates, &[wait])))
    }
}

impl<E, O> CompiledRule<E, O> {
    /// When a wait that starts at `clock` runs out, if this is an absence and that time can come. A reference row has no
    /// time to wait from.
    pub fn due(&self, clock: Timestamp) -> Option<Timestamp> {
        let within = self.within.filter(|_| matches!(self.pattern, Pattern::Absence(_)) && clock > Timestamp::MIN);
        clock.checked_add(within?)
    }
}

/// Goes from the last step to the first, so that one event never serves as two.
fn extend_sequence(partials: &mut [Vec<PageEntry>], met: u64, event: &PageEntry) -> Option<Vec<PageEntry>> {
    for step in (0..partials.len()).rev().filter(|step| met >> step & 1 == 1) {
        let mut extended = match step.checked_sub(1) {
            Some(before) if partials[before].is_empty() => continue,
            Some(before) => std::mem::take(&mut partials[before]),
            None => Vec::new(),
        };
        extended.push(event.clone());
        if step + 1 == partials.len() {
            partials.iter_mut().for_each(Vec::clear);
            return Some(extended);
        }
        partials[step] = extended;
    }
    None
}

fn fold(aggregates: &Aggregates, events: &[PageEntry]) -> Result<Finished, Reject> {
    let mut accumulator = Accumulator::default();
    for (position, event) in (0..).zip(events) {
        let arguments: Row = (0..=aggregates.arguments).map(|index| event.value(index).clone()).collect();
        aggregates.add(&mut accumulator, &arguments, &Place { position, ..Place::default() })?;
    }
    aggregates.finish(&accumulator)
}

/// One picked event against a `when`.
struct WhenTest<'a> {
    when: &'a When,
    aggregates: &'a Aggregates,
    arguments: &'a [Value],
    moment: &'a Moment<'a>,
}

impl WhenTest<'_> {
    fn key_kinds(&self) -> i64 {
        key_kinds(self.arguments, self.aggregates.arguments)
    }

    fn finished(&self, frame: &Frame, slots: &mut dyn Slots) -> Result<Finished, Reject> {
        Ok(Finished { key_kinds: self.key_kinds(), values: frame.results(&self.aggregates.calls, slots)? })
    }

    fn holds(&self, frame: &mut Frame, slots: &mut dyn Slots) -> Result<bool, Reject> {
        if let Some(holds) = frame.verdict {
            return Ok(holds);
        }
        let mut results = Row::new();
        frame.push_results(&self.aggregates.calls[..self.when.calls], slots, &mut results)?;
        let holds = self.when.holds.judge(self.moment.key, self.moment.time, self.key_kinds(), &results)?;
        frame.verdict = matches!(self.when.holds, Holds::OverResults(_)).then_some(holds);
        Ok(holds)
    }

    /// Adds the event, and says whether `when` now holds, and whether that fires.
    fn add(&self, frame: &mut Frame, slots: &mut dyn Slots) -> Result<(bool, bool), Reject> {
        // A failure without the event is not the event's, and so only means that `when` didn't hold.
        let is_old_news = !self.when.fires_every_time && self.holds(frame, slots).unwrap_or(false);
        frame.add(&self.aggregates.calls, self.moment.clock, self.arguments, slots);
        self.holds(frame, slots).map(|holds| (holds, holds && !is_old_news))
    }

    fn threshold(&self, frame: &mut Frame, slots: &mut dyn Slots) -> Result<Option<Finished>, Reject> {
        let (_, fires) = self.add(frame, slots)?;
        fires.then(|| self.finished(frame, slots)).transpose()
    }

    fn streak(
        &self,
        days: u32,
        frame: &mut Frame,
        streak: &mut Option<Streak>,
        slots: &mut dyn Slots,
    ) -> Result<Option<Finished>, Reject> {
        let day = self.moment.days.index(self.moment.clock);
        let streak = match *streak {
            Some(today) if today.day == day => streak.insert(Streak { holds: false, ..today }),
            last => {
                frame.clear(slots);
                let days_before = days_before(day, last, self.holds(frame, slots).unwrap_or(false));
                streak.insert(Streak { day, holds: false, days_before })
            }
        };
        let fires;
        (streak.holds, fires) = self.add(frame, slots)?;
        (fires && streak.days_before >= days - 1).then(|| self.finished(frame, slots)).transpose()
    }
}

/// For how many days running `when` held before `day`. A condition such as `count(*) < 3` holds over empty days too.
fn days_before(day: i64, last: Option<Streak>, holds_when_empty: bool) -> u32 {
    let empty_days = last.map_or(u32::MAX, |last| u32::try_from(day - last.day - 1).unwrap_or(u32::MAX));
    if empty_days > 0 && !holds_when_empty {
        return 0;
    }
    empty_days.saturating_add(last.filter(|last| last.holds).map_or(0, |last| last.days_before.saturating_add(1)))
}
