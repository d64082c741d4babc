//! Runs a list of rules over each key's events.

use std::fmt::Write;
use std::time::Duration;

use keyweir_state::codec::Data;
use keyweir_state::{Grid, Span, TimeZone, Timestamp, Value};
use serde::{Deserialize, Serialize};

use super::history::EventPages;
use super::lineage::RuleOrigin;
use super::pages::{PageContent, PageEntry, RuleState, SlotRange};
use super::progress::{Moment, RuleProgress};
use super::queue::PagedQueue;
use super::rule::{CompiledRule, EventFacts, Pattern};
use crate::expression::RowLayout;
use crate::{Behaviour, Context, Delivery, Reject, Settings, Timer, display};

/// A key's own state.
#[derive(Serialize, Deserialize)]
pub(super) struct KeyProgress {
    /// The time of its latest event.
    clock: Timestamp,
    /// When its one timer for clearing up is due. Events don't move it; if it fires too soon, it is set again.
    sweep: Option<Timestamp>,
    last_lane: SlotRange,
    history: EventPages,
    /// Each rule's progress, under its id.
    rules: Vec<(u64, RuleProgress)>,
}

/// The behaviour of a `rules` stage.
pub struct RulesBehaviour<E, Output> {
    pub(super) rules: Vec<CompiledRule<E, Output>>,
    ids: Vec<u64>,
    pub(super) origins: Vec<RuleOrigin>,
    /// Earlier rules may have had the events up to this time dropped.
    pub(super) kept_after: Timestamp,
    pub(super) zone: TimeZone,
    days: Grid,
    keep: Option<Duration>,
    pub(super) delivery: Delivery,
    /// The names of an event's fields, where its serde form is a bare list of them.
    pub(super) field_names: Option<Vec<String>>,
}

fn days_in(zone: &TimeZone) -> Grid {
    Grid::new(Span::days(1), Span::ZERO, zone.clone()).expect("a day is above zero")
}

impl<E, Output> RulesBehaviour<E, Output> {
    pub(super) fn new() -> Self {
        let (zone, delivery) = (TimeZone::UTC, Delivery::EventTime);
        let (origins, kept_after) = (Vec::new(), Timestamp::MIN);
        Self {
            rules: Vec::new(),
            ids: Vec::new(),
            origins,
            kept_after,
            days: days_in(&zone),
            zone,
            keep: None,
            delivery,
            field_names: None,
        }
    }

    pub(super) fn add(&mut self, rule: CompiledRule<E, Output>) {
        self.ids.push(rule.id(&self.zone));
        self.origins.push(RuleOrigin::START);
        self.rules.push(rule);
    }

    pub(super) fn set_zone(&mut self, zone: TimeZone) {
        (self.days, self.zone) = (days_in(&zone), zone);
        self.name_rules();
    }

    /// A rule that is removed and added again starts afresh, even for a key that was quiet all the while.
    pub(super) fn name_rules(&mut self) {
        let id = |(rule, origin): (&CompiledRule<E, Output>, &RuleOrigin)| {
            rule.id(&self.zone) ^ origin.since.as_nanos().abs_diff(RuleOrigin::START.since.as_nanos())
        };
        self.ids = self.rules.iter().zip(&self.origins).map(id).collect();
    }

    pub(super) fn set_keep(&mut self, keep: Duration) {
        self.keep = Some(keep);
    }

    fn longest(&self) -> Duration {
        self.rules.iter().filter_map(CompiledRule::length).max().unwrap_or_default()
    }

    pub(super) fn keep(&self) -> Duration {
        self.keep.unwrap_or_else(|| self.longest())
    }

    /// Gives `take` what each rule that cares makes of `event`, with the rule's index.
    #[inline]
    pub(super) fn sight(&self, event: &E, mut take: impl FnMut(usize, EventFacts)) -> Result<(), Reject> {
        for (index, rule) in self.rules.iter().enumerate() {
            match rule.sight(event) {
                Ok(Some(sighting)) => take(index, sighting),
                Ok(None) => {}
                Err(cause) => return Err(rule.failed(&cause)),
            }
        }
        Ok(())
    }

    /// When all that can expire will have, for a key whose latest event is at `clock`.
    fn sweep_time(&self, clock: Timestamp) -> Option<Timestamp> {
        let ends = self.rules.iter().filter_map(|rule| match rule.pattern {
            Pattern::Streak(_, days) => Some(self.days.start(self.days.index(clock) + i64::from(days))),
            _ => clock.checked_add(rule.within?),
        });
        ends.chain(clock.checked_add(self.keep())).max().filter(|end| *end > clock)
    }
}

impl<E: Data, Output> RulesBehaviour<E, Output> {
    /// Takes the head out of its slot, so that it can be changed beside the pages.
    fn take_head(&self, context: &mut Context<'_, RuleState, Output>) -> KeyProgress {
        match std::mem::take(&mut context.state().0) {
            PageContent::Head(head) => head,
            _ => KeyProgress {
                clock: Timestamp::MIN,
                sweep: None,
                last_lane: SlotRange::HISTORY,
                history: EventPages::default(),
                rules: Vec::new(),
            },
        }
    }

    fn put_head(head: KeyProgress, context: &mut Context<'_, RuleState, Output>) {
        if head.history.is_empty() && head.rules.iter().all(|(_, progress)| progress.is_empty()) {
            head.sweep.into_iter().for_each(|time| context.cancel_timer(time));
            context.take_state();
        } else {
            context.state().0 = PageContent::Head(head);
        }
    }

    /// Lines the head up with the rules. An unchanged rule keeps its progress, and a new one looks back over the
    /// history without firing. A new absence goes on with the waits that had not run out when it was added.
    fn adopt(&self, head: &mut KeyProgress, context: &mut Context<'_, RuleState, Output>) -> Result<(), Reject> {
        if head.rules.iter().map(|(id, _)| id).eq(&self.ids) {
            return Ok(());
        }
        let key = context.key;
        let mut old = std::mem::take(&mut head.rules);
        let mut outcome = Ok(());
        for ((id, rule), origin) in self.ids.iter().zip(&self.rules).zip(&self.origins) {
            if let Some(index) = old.iter().position(|(known, _)| known == id) {
                head.rules.push(old.swap_remove(index));
                continue;
            }
            let mut progress = RuleProgress::new(rule, &mut head.last_lane);
            outcome = outcome.and(head.history.replay(origin.kept_after, context, |time, event, slots| {
                // These events were accepted under other rules, so one that this rule can't use is passed over.
                let moment = Moment { key, clock: time, time, days: &self.days };
                if let Ok(Some(sighting)) = rule.sight(event) {
                    let _ = progress.advance(rule, &sighting, &moment, slots);
                }
            }));
            if let RuleProgress::Absence(waits) = &mut progress {
                waits.drop_through(origin.since.saturating_add_nanos(-1), context);
                waits.entries(context).into_iter().for_each(|wait| context.set_timer(wait.time));
            }
            head.rules.push((*id, progress));
        }
        old.iter_mut().for_each(|(_, progress)| progress.clear(context));
        // A key that had nothing to expire may have now.
        if head.sweep.is_none() && head.clock > Timestamp::MIN {
            head.sweep = self.sweep_time(head.clock).map(|time| time.max(context.time()));
            head.sweep.into_iter().for_each(|time| context.set_timer(time));
        }
        outcome
    }

    fn sweep(&self, head: &mut KeyProgress, time: Timestamp, context: &mut Context<'_, RuleState, Output>) {
        let moment = Moment { key: context.key, clock: time, time, days: &self.days };
        for (rule, (_, progress)) in self.rules.iter().zip(&mut head.rules) {
            progress.expire(rule, &moment, context);
        }
        head.history.drop_through(time.saturating_sub(self.keep()), context);
        head.sweep = self.sweep_time(head.clock).filter(|next| *next > time);
        head.sweep.into_iter().for_each(|next| context.set_timer(next));
    }
}

/// Gives an absence an event that its key has passed, after a pause. No wait that it bears on has fired, since the watermark
/// hasn't passed it. So it answers and starts waits as of its own time, and the pause raises no false alarm.
#[cold]
fn place_among_waits<E: Data, Output>(
    rule: &CompiledRule<E, Output>,
    sighting: &EventFacts,
    waits: &mut PagedQueue,
    history: &EventPages,
    context: &mut Context<'_, RuleState, Output>,
) -> Result<(), Reject> {
    let time = context.time();
    let Some(due) = rule.due(time) else { return Ok(()) };
    let mut entries = waits.entries(context);
    entries.retain(|wait| sighting.met == 0 || wait.time <= time || wait.time > due);
    if let Some(arguments) = &sighting.arguments {
        let mut is_answered = false;
        history.replay(time, context, |at, event: &E, _| {
            is_answered |= at < due && matches!(rule.sight(event), Ok(Some(later)) if later.met != 0);
        })?;
        if !is_answered {
            entries.insert(entries.partition_point(|wait| wait.time <= due), PageEntry::new(due, &arguments[..]));
            context.set_timer(due);
        }
    }
    waits.clear(context);
    entries.iter().for_each(|wait| waits.push(wait.time, &wait.values, context));
    Ok(())
}

impl<E: Data, Output: Send + 'static> Behaviour for RulesBehaviour<E, Output> {
    type Event = E;
    type State = RuleState;
    type Output = Output;

    fn settings(&self) -> Settings {
        let mut description = format!("rules time_zone={} keep={}", self.zone, Span::from(self.keep()));
        for rule in &self.rules {
            let _ = write!(description, "; rule `{}`: {}", rule.name, rule.definition);
        }
        Settings {
            runs_rules: true,
            ..Settings::new().description(description).delivery(self.delivery).without_on_end().let_events_pass_timers()
        }
    }

    fn check(&self) -> Result<(), String> {
        if self.rules.is_empty() {
            return Err("there are no rules; add at least one".to_owned());
        }
        for (index, rule) in self.rules.iter().enumerate() {
            if self.rules[..index].iter().any(|earlier| earlier.name == rule.name) {
                return Err(format!("two rules are named `{}`; give each its own name", rule.name));
            }
            rule.check()?;
        }
        Ok(())
    }

    /// A rule that fails once the event is in its state, as on overflow, doesn't keep the event from the other rules.
    fn on_event(&self, event: E, context: &mut Context<'_, RuleState, Output>) -> Result<(), Reject> {
        let mut sightings = Vec::new();
        self.sight(&event, |index, sighting| sightings.push((index, sighting)))?;
        let mut head = self.take_head(context);
        let mut outcome = self.adopt(&mut head, context);
        head.clock = head.clock.max(context.time());
        let moment = Moment { key: context.key, clock: head.clock, time: context.time(), days: &self.days };
        for (index, sighting) in &sightings {
            let (rule, (_, progress)) = (&self.rules[*index], &mut head.rules[*index]);
            if let RuleProgress::Absence(waits) = progress
                && moment.time < moment.clock
                && self.delivery == Delivery::EventTime
            {
                outcome = outcome.and(place_among_waits(rule, sighting, waits, &head.history, context));
                continue;
            }
            if let Some(due) = rule.due(moment.clock).filter(|_| sighting.arguments.is_some()) {
                context.set_timer(due);
            }
            let Some(finished) = progress.advance(rule, sighting, &moment, context).transpose() else { continue };
            let output = finished.and_then(|finished| (rule.output)(moment.key, moment.time, finished));
            match output {
                Ok(output) => context.emit(output),
                Err(cause) => outcome = Err(rule.lost_match(&cause, outcome.err())),
            }
        }
        let keep = self.keep();
        if !keep.is_zero() {
            outcome = outcome.and(head.history.push(head.clock, &event, head.clock.saturating_sub(keep), context));
        }
        if head.sweep.is_none() {
            head.sweep = self.sweep_time(head.clock);
            head.sweep.into_iter().for_each(|time| context.set_timer(time));
        }
        Self::put_head(head, context);
        outcome
    }

    fn on_timer(&self, timer: Timer, context: &mut Context<'_, RuleState, Output>) -> Result<(), Reject> {
        if timer.is_after_end() || context.peek_state().is_none() {
            return Ok(());
        }
        let mut head = self.take_head(context);
        let mut outcome = self.adopt(&mut head, context);
        for (rule, (_, progress)) in self.rules.iter().zip(&mut head.rules) {
            while let Some((time, finished)) = progress.next_unanswered(rule, timer.time(), context) {
                let output = finished.and_then(|finished| (rule.output)(context.key, time, finished));
                match output {
                    Ok(output) => context.emit(output),
                    Err(cause) => outcome = Err(rule.lost_match(&cause, outcome.err())),
                }
            }
        }
        if head.sweep == Some(timer.time()) {
            self.sweep(&mut head, timer.time(), context);
        }
        Self::put_head(head, context);
        outcome
    }

    fn show_state(&self, _: &[i64], context: &mut Context<'_, RuleState, Output>) -> Value {
        let mut head = self.take_head(context);
        if let Err(cause) = self.adopt(&mut head, context) {
            return display::failure(&cause);
        }
        let clock = head.clock.max(context.time());
        let moment = Moment { key: context.key, clock, time: clock, days: &self.days };
        let rules = self.rules.iter().zip(&mut head.rules);
        let rules = rules.map(|(rule, (_, progress))| progress.show(rule, &moment, context)).collect();
        display::object([("last_event", head.clock.into()), ("rules", Value::List(rules))])
    }

    fn show_event(&self, event: &E) -> Value {
        match (&self.field_names, display::to_value(event)) {
            (Some(names), Value::List(fields)) if names[..] == [RowLayout::WHOLE] => fields.into_iter().next().into(),
            (Some(names), Value::List(fields)) => display::object(names.iter().zip(fields)),
            (_, event) => event,
        }
    }
}
