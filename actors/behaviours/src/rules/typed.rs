//! Rules over a program's own types.

use std::sync::Arc;
use std::time::Duration;

use keyweir_state::codec::Data;
use keyweir_state::{AsKey, Decimal, Key, Row, Span, TimeZone, Timestamp, Value};
use serde::{Deserialize, Serialize};

use super::lineage::RuleStage;
use super::pages::RuleState;
use super::rule::{CompiledRule, Holds, Pattern, Test, When};
use super::stage::RulesBehaviour;
use crate::aggregate::named::AggregateKind;
use crate::expression::Aggregates;
use crate::expression::calls::AggregateCall;
use crate::{Behaviour, Context, Delivery, Reject, Settings, Timer};

/// Finds patterns in each key's events. What an event costs doesn't grow with its key's history.
///
/// ```
/// # use std::time::Duration;
/// # use keyweir_behaviours::{harness::Harness, rules::*};
/// # use keyweir_state::Timestamp;
/// let is = |action: char| move |event: &char| *event == action;
/// let minute = Duration::from_secs(60);
/// let rules = Rules::new()
///     .rule(Rule::threshold("two-wins", [Measure::count()], |[wins]| wins >= 2.into()).filter(is('w')).within(minute))
///     .rule(Rule::sequence("comeback", is('l')).then(is('w')))
///     .rule(Rule::absence("gave-up", is('w'), minute).filter(is('l')));
///
/// let mut harness = Harness::new(rules);
/// for (second, action) in [(0, 'w'), (10, 'l'), (70, 'w'), (80, 'w')] {
///     harness.event("ada", Timestamp::from_seconds(second), action);
/// }
/// let fired: Vec<_> = harness.end().outputs().iter().map(|found| (&*found.rule, found.time.as_seconds())).collect();
/// assert_eq!(fired, [("gave-up", 70), ("comeback", 70), ("two-wins", 80)]);
/// ```
pub struct Rules<E>(RulesBehaviour<E, Match>);

/// A rule has fired.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Match {
    /// The rule's name.
    pub rule: String,
    /// The key.
    pub key: Key,
    /// The time of the event that made it fire or, for an absence, the end of the wait.
    pub time: Timestamp,
    /// The values of a threshold's or a streak's measures.
    pub values: Vec<Decimal>,
}

impl<E> Default for Rules<E> {
    fn default() -> Self {
        Self::new()
    }
}

impl<E> Rules<E> {
    /// No rules yet. Events are taken in the order of event time, and days are those of UTC.
    pub fn new() -> Self {
        Self(RulesBehaviour::new())
    }

    /// Adds a rule. Rules that fire at the same event do so in the order in which they were added.
    pub fn rule(mut self, Rule(mut rule): Rule<E>) -> Self {
        if let Pattern::Sequence(steps) = &rule.pattern {
            rule.definition += &format!(" steps={}", steps.len());
        }
        if let Some(within) = rule.within {
            rule.definition += &format!(" within={}", Span::from(within));
        }
        self.0.add(rule);
        self
    }

    /// The zone whose calendar days streaks follow.
    pub fn time_zone(mut self, zone: TimeZone) -> Self {
        self.0.set_zone(zone);
        self
    }

    /// How long events are kept for rules that are added later. By default it is as long as the longest rule looks
    /// back. The present rules don't need them, so 0 saves the space.
    pub fn keep(mut self, time: Duration) -> Self {
        self.0.set_keep(time);
        self
    }

    /// Takes events as they arrive, without waiting for the watermark. See [`Delivery::Arrival`]. An event that is
    /// older than its key's latest then counts as if it had that one's time.
    pub fn in_arrival_order(mut self) -> Self {
        self.0.delivery = Delivery::Arrival;
        self
    }
}

impl<E: Data> Behaviour for Rules<E> {
    type Event = E;
    type State = RuleState;
    type Output = Match;

    fn settings(&self) -> Settings {
        self.0.settings()
    }

    fn check(&self) -> Result<(), String> {
        self.0.check()
    }

    fn on_event(&self, event: E, context: &mut Context<'_, RuleState, Match>) -> Result<(), Reject> {
        self.0.on_event(event, context)
    }

    fn on_timer(&self, timer: Timer, context: &mut Context<'_, RuleState, Match>) -> Result<(), Reject> {
        self.0.on_timer(timer, context)
    }

    fn show_state(&self, slots: &[i64], context: &mut Context<'_, RuleState, Match>) -> Value {
        self.0.show_state(slots, context)
    }
}

impl<E: Data> RuleStage for Rules<E> {
    fn stage(&self) -> &RulesBehaviour<E, Match> {
        &self.0
    }

    fn stage_mut(&mut self) -> &mut RulesBehaviour<E, Match> {
        &mut self.0
    }
}

/// One pattern for [`Rules`] to find.
///
/// Its stored progress goes by its name and settings. A closure can't be compared, so rename a rule whose closures
/// change their meaning.
pub struct Rule<E>(CompiledRule<E, Match>);

fn test<E>(test: impl Fn(&E) -> bool + Send + Sync + 'static) -> Test<E> {
    Box::new(move |event| Ok(test(event)))
}

fn numbers(results: &[Value]) -> Vec<Decimal> {
    results.iter().filter_map(|value| if let Value::Number(number) = value { Some(*number) } else { None }).collect()
}

fn when<const N: usize>(when: impl Fn([Decimal; N]) -> bool + Send + Sync + 'static) -> When {
    let holds =
        Holds::Afresh(Box::new(move |_, _, finished| Ok(numbers(&finished.values).try_into().is_ok_and(&when))));
    When { holds, calls: N, fires_every_time: false }
}

impl<E: 'static> Rule<E> {
    fn new(name: &str, kind: &str, measures: Vec<Measure<E>>, pattern: Pattern<E>) -> Self {
        let names: Vec<_> = measures.iter().map(|measure| measure.name).collect();
        let definition = format!("{kind} ({})", names.join(", "));
        let calls = measures.iter().enumerate().map(|(slot, measure)| AggregateCall {
            kind: measure.kind,
            value: slot,
            rank: slot,
        });
        let mut aggregates = Aggregates::new(definition.clone(), calls.collect(), measures.len());
        aggregates.labels = names.into_iter().map(str::to_owned).collect();
        let rule = name.to_owned();
        Self(CompiledRule {
            name: name.to_owned(),
            aggregates,
            definition,
            picks: None,
            arguments: Box::new(move |event| Ok(measures.iter().map(|measure| (measure.read)(event)).collect::<Row>())),
            within: None,
            pattern,
            output: Box::new(move |key, time, finished| {
                Ok(Match { rule: rule.clone(), key: key.clone(), time, values: numbers(&finished.values) })
            }),
        })
    }

    /// Fires at an event if `holds` is true of the measures with it, and not without it. They cover all the key's events
    /// so far, or those [`within`](Rule::within) a time. Over no events only counts have a value, so `holds` is then
    /// taken as false if there is any other measure.
    pub fn threshold<const N: usize>(
        name: &str,
        measures: [Measure<E>; N],
        holds: impl Fn([Decimal; N]) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, "threshold", measures.into(), Pattern::Threshold(when(holds)))
    }

    /// Fires as a threshold over the event's calendar day, if `holds` was also true of each of the `days` - 1 before it.
    pub fn streak<const N: usize>(
        name: &str,
        days: u32,
        measures: [Measure<E>; N],
        holds: impl Fn([Decimal; N]) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, &format!("streak days={days}"), measures.into(), Pattern::Streak(when(holds), days))
    }

    /// Fires at the event that completes `first` and each [`then`](Rule::then) in order. Other events may come between.
    /// The next match starts after this one ends.
    pub fn sequence(name: &str, first: impl Fn(&E) -> bool + Send + Sync + 'static) -> Self {
        Self::new(name, "sequence", Vec::new(), Pattern::Sequence(vec![test(first)]))
    }

    /// Fires `within` after each event that the [`filter`](Rule::filter) picks, unless a later event of its key `answers`
    /// before then. It doesn't fire for a time after the end of the input.
    pub fn absence(name: &str, answers: impl Fn(&E) -> bool + Send + Sync + 'static, within: Duration) -> Self {
        Self::new(name, "absence", Vec::new(), Pattern::Absence(test(answers))).within(within)
    }

    /// Picks the events that the rule looks at or, for an absence, those that start a wait.
    pub fn filter(mut self, picks: impl Fn(&E) -> bool + Send + Sync + 'static) -> Self {
        let earlier = self.0.picks.take();
        self.0.picks = Some(Box::new(move |event| {
            Ok(earlier.as_ref().map_or(Ok(true), |earlier| earlier(event))? && picks(event))
        }));
        self
    }

    /// Limits a threshold to the events less than `time` old, or a sequence to less than `time` from first to last.
    pub fn within(mut self, time: Duration) -> Self {
        self.0.within = Some(time);
        self
    }

    /// Adds a step to a sequence.
    ///
    /// # Panics
    ///
    /// If the rule is of another kind.
    #[track_caller]
    pub fn then(mut self, step: impl Fn(&E) -> bool + Send + Sync + 'static) -> Self {
        let Pattern::Sequence(steps) = &mut self.0.pattern else {
            panic!("rule `{}` is not a sequence, so it takes no `then`", self.0.name)
        };
        steps.push(test(step));
        self
    }

    /// Makes a threshold or a streak fire at every event at which it holds, not only where it starts to. Other kinds
    /// always fire for every match.
    pub fn every_time(mut self) -> Self {
        if let Pattern::Threshold(when) | Pattern::Streak(when, _) = &mut self.0.pattern {
            when.fires_every_time = true;
            self.0.definition += " fire=every";
        }
        self
    }
}

/// A number that a threshold or a streak keeps of the events that it looks at.
pub struct Measure<E> {
    name: &'static str,
    kind: AggregateKind,
    read: Arc<dyn Fn(&E) -> Value + Send + Sync>,
}

impl<E> Clone for Measure<E> {
    fn clone(&self) -> Self {
        Self { name: self.name, kind: self.kind, read: self.read.clone() }
    }
}

impl<E> Measure<E> {
    fn of<N: Into<Decimal>>(
        name: &'static str,
        kind: AggregateKind,
        number: impl Fn(&E) -> N + Send + Sync + 'static,
    ) -> Self {
        Self { name, kind, read: Arc::new(move |event| Value::Number(number(event).into())) }
    }

    /// How many events there are.
    pub fn count() -> Self {
        Self { name: "count", kind: AggregateKind::Events, read: Arc::new(|_| Value::Null) }
    }

    /// How many of the events pass `test`.
    pub fn count_if(test: impl Fn(&E) -> bool + Send + Sync + 'static) -> Self {
        Self {
            name: "count_if",
            kind: AggregateKind::Count,
            read: Arc::new(move |event| test(event).then_some(true).into()),
        }
    }

    /// How many different values there are. They are compared as text, like keys.
    pub fn distinct_count<K: AsKey>(value: impl Fn(&E) -> K + Send + Sync + 'static) -> Self {
        let read = Arc::new(move |event: &E| value(event).as_key().as_str().into());
        Self { name: "distinct_count", kind: AggregateKind::CountDistinct, read }
    }

    /// The exact sum.
    pub fn sum<N: Into<Decimal>>(number: impl Fn(&E) -> N + Send + Sync + 'static) -> Self {
        Self::of("sum", AggregateKind::Sum, number)
    }

    /// The mean.
    pub fn average<N: Into<Decimal>>(number: impl Fn(&E) -> N + Send + Sync + 'static) -> Self {
        Self::of("average", AggregateKind::Average, number)
    }

    /// The least.
    pub fn min<N: Into<Decimal>>(number: impl Fn(&E) -> N + Send + Sync + 'static) -> Self {
        Self::of("min", AggregateKind::Min, number)
    }

    /// The greatest.
    pub fn max<N: Into<Decimal>>(number: impl Fn(&E) -> N + Send + Sync + 'static) -> Self {
        Self::of("max", AggregateKind::Max, number)
    }

    /// That of the earliest event.
    pub fn first<N: Into<Decimal>>(number: impl Fn(&E) -> N + Send + Sync + 'static) -> Self {
        Self::of("first", AggregateKind::First, number)
    }

    /// That of the latest event.
    pub fn last<N: Into<Decimal>>(number: impl Fn(&E) -> N + Send + Sync + 'static) -> Self {
        Self::of("last", AggregateKind::Last, number)
    }
}
