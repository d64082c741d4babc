//! Each kind of rule against a naive model that looks at a key's whole history afresh for every event.

use std::time::Duration;

use fastrand::Rng;
use keyweir_state::{Place, Row, Timestamp, Value};

use super::pages::RuleState;
use super::sql::{Definition, RuleShape, RulesBehaviour, RulesOptions, SqlRules};
use super::*;
use crate::expression::{Accumulator, Expression, GroupKind, Grouping, KeyFields, RowLayout, SelectList};
use crate::harness::Harness;
use crate::runner::Revise;
use crate::{Aggregate, Behaviour, Context, Reject, Settings, Timer};

const HOUR: i64 = 3600;
const EVERY_AGGREGATE: &str = "count(*), count(v), count(DISTINCT v), sum(v), avg(v), stddev(v), min(v), max(v), \
    first(v), last(v), min_by(n, v), max_by(n, v), list(n) FILTER (WHERE v > 5), v";

#[derive(Clone, Copy, Debug)]
struct Event {
    key: i64,
    hour: i64,
    action: i64,
    value: Option<i64>,
    number: i64,
}

impl Event {
    fn time(&self) -> Timestamp {
        Timestamp::from_seconds(self.hour * HOUR)
    }

    fn row(&self) -> Row {
        [self.key.into(), self.action.into(), self.value.into(), self.number.into()].into_iter().collect()
    }
}

fn layout() -> RowLayout {
    RowLayout::new(["k", "a", "v", "n"])
}

fn key() -> KeyFields {
    KeyFields::new(&["k".to_owned()], &layout()).unwrap()
}

/// In order, with ties, long gaps, and runs that rise or fall so that the queues of `min` and `max` span pages.
fn events(random: &mut Rng, count: i64, step_hours: i64) -> Vec<Event> {
    let (mut hour, trend) = (-50, random.i64(-1..=1));
    let event = |number| {
        hour += if random.u8(..60) == 0 { random.i64(..200).rem_euclid(200) } else { random.i64(0..=step_hours) };
        let noise = if trend == 0 || random.u8(..50) == 0 { random.i64(-99..99) % 12 } else { trend * number };
        let value = (random.u8(..8) > 0).then_some(noise);
        Event { key: random.i64(0..9) / 7, hour, action: random.i64(0..4), value, number }
    };
    (0..count).map(event).collect()
}

fn hours(count: i64) -> Duration {
    Duration::from_secs((count * HOUR) as u64)
}

fn expression(text: &str) -> Expression {
    Expression::parse(text).unwrap()
}

fn definition(picks: &str, shape: RuleShape, within: Option<i64>, select: &str) -> Definition {
    let (picks, select) = (Some(expression(picks)), SelectList::parse(select).unwrap());
    Definition { name: "r".to_owned(), picks, shape, within: within.map(hours), select }
}

fn when(text: &str, days: Option<u32>, fires_every_time: bool) -> RuleShape {
    RuleShape::When { when: expression(text), days, fires_every_time }
}

/// Feeds the events with watermarks and restores between them. With `outlast`, time then passes until all has expired.
fn run(
    definition: &Definition,
    options: &RulesOptions,
    events: &[Event],
    random: &mut Rng,
    outlast: bool,
) -> Vec<String> {
    let rules = SqlRules::new(std::slice::from_ref(definition), &key(), options, &layout()).unwrap();
    let mut harness = Harness::new(rules.stage);
    for event in events {
        if random.u8(..4) == 0 {
            harness.watermark(event.time());
        }
        if random.u8(..40) == 0 {
            harness.restore();
        }
        harness.event(event.key, event.time(), rules.events.event(event.row()).unwrap());
    }
    if outlast {
        harness.watermark(Timestamp::from_seconds(1_000_000 * HOUR));
        assert!(!harness.holds_state(), "expired state is left by {definition}");
    }
    assert_eq!(harness.end().rejected(), []);
    sorted(harness.outputs().iter().map(Value::to_json))
}

fn sorted(matches: impl Iterator<Item = String>) -> Vec<String> {
    let mut matches: Vec<_> = matches.collect();
    matches.sort();
    matches
}

/// Works out `when` and `select` from scratch, with the aggregates that windows use.
struct Naive(Grouping);

impl Naive {
    fn new(definition: &Definition) -> Self {
        let when = if let RuleShape::When { when, .. } = &definition.shape { Some(when) } else { None };
        Self(Grouping::new(GroupKind::UpToEvent, key(), &definition.select, when, &layout()).unwrap())
    }

    fn context(&self, at: &Event, events: &[Event]) -> Row {
        let mut accumulator = Accumulator::default();
        for event in events {
            let place = Place { position: event.number as u64, ..Place::default() };
            self.0.aggregates.add(&mut accumulator, &self.0.arguments.event(&event.row()).unwrap(), &place).unwrap();
        }
        let finished = self.0.aggregates.finish(&accumulator).unwrap();
        self.0.context(&self.0.key.key(&at.row()).unwrap(), &[at.time()], finished)
    }

    fn holds(&self, at: &Event, events: &[Event]) -> bool {
        self.0.having.as_ref().unwrap().holds(&self.context(at, events)).unwrap()
    }

    /// Whether a threshold fires at the last of `events`.
    fn fires(&self, events: &[Event], every_time: bool) -> bool {
        let (last, before) = events.split_last().unwrap();
        self.holds(last, events) && (every_time || !self.holds(last, before))
    }

    fn result(&self, at: &Event, events: &[Event]) -> String {
        let record = self.0.result.layout().record(self.0.result.apply(&self.context(at, events)).unwrap());
        record.to_json().replacen('{', r#"{"rule":"r","#, 1)
    }
}

/// The picked events of `at`'s key, up to and including it, that pass `test`.
fn so_far(events: &[Event], at: &Event, test: impl Fn(&Event) -> bool) -> Vec<Event> {
    let is_wanted =
        |event: &&Event| event.key == at.key && event.number <= at.number && event.action > 0 && test(event);
    events.iter().filter(is_wanted).copied().collect()
}

const CONDITIONS: [&str; 7] = [
    "count(*) >= 2",
    "count(*) < 3",
    "sum(v) > 10",
    "max(v) - min(v) > 8",
    "count(DISTINCT v) % 3 = 1",
    "last(v) > first(v) OR v IS NULL",
    "count(*) + k > 2 AND extract(hour FROM time) % 3 > 0",
];

#[test]
fn thresholds_agree_with_the_model() {
    let mut matches = 0;
    for seed in 0..36 {
        let random = &mut Rng::with_seed(seed);
        let (within, every_time) = ([None, Some(1), Some(7), Some(60)][random.usize(..4)], random.bool());
        let shape = when(CONDITIONS[seed as usize % 7], None, every_time);
        let (definition, events) = (definition("a > 0", shape, within, EVERY_AGGREGATE), events(random, 200, 1));
        let naive = Naive::new(&definition);
        let expected = sorted(events.iter().filter(|at| at.action > 0).filter_map(|at| {
            let window = so_far(&events, at, |event| within.is_none_or(|within| event.hour > at.hour - within));
            naive.fires(&window, every_time).then(|| naive.result(at, &window))
        }));
        let options = RulesOptions { in_arrival_order: random.bool(), ..RulesOptions::default() };
        assert_eq!(run(&definition, &options, &events, random, within.is_some()), expected, "seed {seed}");
        matches += expected.len();
    }
    assert!(matches > 500);
}

#[test]
fn streaks_agree_with_the_model() {
    let mut matches = 0;
    for seed in 0..48 {
        let random = &mut Rng::with_seed(seed);
        let (days, every_time) = (random.u32(1..5), random.bool());
        let shape = when(CONDITIONS[seed as usize % 6], Some(days), every_time);
        let (definition, events) = (definition("a > 0", shape, None, EVERY_AGGREGATE), events(random, 120, 9));
        let naive = Naive::new(&definition);
        let day_in_tokyo = |event: &Event| (event.hour + 9).div_euclid(24);
        let expected = sorted(events.iter().filter(|at| at.action > 0).filter_map(|at| {
            let day =
                |back: u32| so_far(&events, at, |event| day_in_tokyo(event) == day_in_tokyo(at) - i64::from(back));
            let fires = naive.fires(&day(0), every_time) && (1..days).all(|back| naive.holds(at, &day(back)));
            fires.then(|| naive.result(at, &day(0)))
        }));
        let options = RulesOptions {
            zone: "Asia/Tokyo".parse().unwrap(),
            keep: random.bool().then_some(hours(0)),
            ..RulesOptions::default()
        };
        assert_eq!(run(&definition, &options, &events, random, true), expected, "seed {seed}");
        matches += expected.len();
    }
    assert!(matches > 300);
}

#[test]
fn sequences_agree_with_the_model() {
    let mut matches = 0;
    for seed in 0..100 {
        let random = &mut Rng::with_seed(seed);
        // Each step takes one action or two, so an event can meet several steps.
        let steps: Vec<_> = (0..random.usize(1..5)).map(|_| [random.i64(1..4), random.i64(1..4)]).collect();
        let within = [None, Some(2), Some(5), Some(12)][random.usize(..4)];
        let shape = RuleShape::Sequence(steps.iter().map(|[a, b]| expression(&format!("a IN ({a}, {b})"))).collect());
        let (definition, events) = (definition("a > 0", shape, within, "n"), events(random, 100, 2));
        let (naive, mut last_match) = (Naive::new(&definition), [-1, -1]);
        let expected = sorted(events.iter().filter(|at| steps.last().unwrap().contains(&at.action)).filter_map(|at| {
            let last_match = &mut last_match[at.key as usize];
            let is_usable =
                |event: &Event| event.number > *last_match && within.is_none_or(|within| at.hour - event.hour < within);
            let mut earlier = so_far(&events, at, |event| event.number < at.number && is_usable(event)).into_iter();
            let fires = steps[..steps.len() - 1].iter().all(|step| earlier.any(|event| step.contains(&event.action)));
            fires.then(|| {
                *last_match = at.number;
                naive.result(at, &[*at])
            })
        }));
        assert_eq!(
            run(&definition, &RulesOptions::default(), &events, random, within.is_some()),
            expected,
            "seed {seed}"
        );
        matches += expected.len();
    }
    assert!(matches > 500);
}

#[test]
fn absences_agree_with_the_model() {
    let mut matches = 0;
    for seed in 0..100 {
        let random = &mut Rng::with_seed(seed);
        let (within, limit, outlast) = (random.i64(1..70), random.i64(-5..12), random.bool());
        let shape = RuleShape::Absence(expression(&format!("a < 2 AND v > {limit}")));
        let (definition, events) = (definition("a > 0", shape, Some(within), "n, v"), events(random, 150, 1));
        let naive = Naive::new(&definition);
        let expected = sorted(events.iter().filter(|at| at.action > 0).filter_map(|at| {
            let due = Event { hour: at.hour + within, ..*at };
            let mut later = events.iter().filter(|event| event.key == at.key && event.number > at.number);
            let is_answered = later.any(|event| event.hour < due.hour && event.action < 2 && event.value > Some(limit));
            let is_reached = outlast || due.hour <= events.last().unwrap().hour;
            (is_reached && !is_answered).then(|| naive.result(&due, &[*at]))
        }));
        let options = RulesOptions { in_arrival_order: random.bool(), ..RulesOptions::default() };
        assert_eq!(run(&definition, &options, &events, random, outlast), expected, "seed {seed}");
        matches += expected.len();
    }
    assert!(matches > 500);
}

fn fired(outputs: &[Match]) -> Vec<(&str, i64)> {
    outputs.iter().map(|found| (found.rule.as_str(), found.time.as_seconds())).collect()
}

fn nth(name: &str, count: i32) -> Rule<u32> {
    Rule::threshold(name, [Measure::count()], move |[events]| events >= count.into()).within(Duration::from_secs(100))
}

#[test]
fn in_arrival_order_an_old_event_counts_at_once_and_keeps_its_time() {
    let mut harness = Harness::new(Rules::new().rule(nth("second", 2)).in_arrival_order());
    harness.event("k", Timestamp::from_seconds(500), 0).watermark(Timestamp::from_seconds(500));
    assert_eq!(fired(harness.event("k", Timestamp::from_seconds(7), 0).outputs()), [("second", 7)]);
}

#[test]
fn a_measure_can_count_only_some_of_the_events() {
    let measures = [Measure::count(), Measure::count_if(|event: &u32| event % 2 == 1)];
    let rule = Rule::threshold("two odd", measures, |[all, odd]| all == 5.into() && odd == 2.into());
    let mut harness = Harness::new(Rules::new().rule(rule.within(Duration::from_secs(100))));
    for second in 0..7 {
        harness.event("k", Timestamp::from_seconds(second.into()), second);
    }
    assert_eq!(fired(harness.end().outputs()), [("two odd", 4)]);
}

/// Runs one list of rules before a time and another from then on, over the same state.
struct Switch(Rules<u32>, Timestamp, Rules<u32>);

impl Switch {
    fn at(&self, time: Timestamp) -> &Rules<u32> {
        if time < self.1 { &self.0 } else { &self.2 }
    }
}

impl Behaviour for Switch {
    type Event = u32;
    type State = RuleState;
    type Output = Match;

    fn settings(&self) -> Settings {
        self.0.settings()
    }

    fn on_event(&self, event: u32, context: &mut Context<'_, RuleState, Match>) -> Result<(), Reject> {
        self.at(context.time()).on_event(event, context)
    }

    fn on_timer(&self, timer: Timer, context: &mut Context<'_, RuleState, Match>) -> Result<(), Reject> {
        self.at(context.time()).on_timer(timer, context)
    }
}

#[test]
fn progress_goes_by_name_and_definition_and_a_new_rule_looks_back_over_what_is_kept() {
    let keep = Duration::from_secs(25);
    let removed = Rule::threshold("removed", [Measure::distinct_count(|event: &u32| *event)], |_| false);
    let before = Rules::new().rule(removed).rule(nth("kept", 5)).keep(keep);
    let after = |_: &[u8]| Ok(Rules::new().rule(nth("kept", 5)).rule(nth("past", 2)).rule(nth("added", 5)).keep(keep));
    let (compiler, from) = (RulesReviser { compile: after, in_arrival_order: false }, Timestamp::from_seconds(35));
    let succession = compiler.succeed(b"", &before, from).unwrap();
    assert!(succession.wakes_keys, "a quiet key would keep the removed rule's progress, which never expires");
    let after = compiler.compile(b"", &succession.memo).unwrap();
    let mut harness = Harness::new(Switch(before, from, after)).restore_after_each_input();
    for second in (0..80).step_by(10) {
        harness.event("k", Timestamp::from_seconds(second), second as u32);
    }
    assert_eq!(fired(harness.watermark(Timestamp::from_seconds(999)).outputs()), [("kept", 40), ("added", 60)]);
    assert!(!harness.holds_state());
}

#[test]
fn the_head_stays_small_however_long_the_history() {
    let definition = definition("true", when("false", None, false), Some(1000), EVERY_AGGREGATE);
    let rules = SqlRules::new(&[definition], &key(), &RulesOptions::default(), &layout()).unwrap();
    let mut harness = Harness::<RulesBehaviour<Row, Value>>::new(rules.stage);
    for number in 0..3000 {
        let event = Event { key: 0, hour: number / 10, action: 1, value: Some(number), number };
        harness.event(0, event.time(), rules.events.event(event.row()).unwrap());
    }
    harness.watermark(Timestamp::from_seconds(301 * HOUR));
    // It has only the last page of each queue, and of the history.
    let bytes = keyweir_state::codec::encode(harness.state(0).unwrap()).len();
    assert!(bytes < 8000, "{bytes} bytes");
}

#[test]
fn wrong_rules_are_refused() {
    let check = |rule: Rule<u32>| Rules::new().rule(nth("first", 1)).rule(rule).check().unwrap_err();
    assert_eq!(check(nth("first", 2)), "two rules are named `first`; give each its own name");
    assert_eq!(check(nth("brief", 2).within(Duration::ZERO)), "rule `brief`: `within` must be above 0");
    assert_eq!(check(Rule::streak("never", 0, [], |[]| true)), "rule `never`: `days` must be above 0");
}
