//! A rebuilt state must equal that of a runner which was stopped at the time, whatever was spilled or has expired.

use std::time::Duration;

use keyweir_state::keyed::MemoryRows;
use keyweir_state::{AsKey, Span};

use super::*;
use crate::Timer;
use crate::aggregate::{count, first, list, sum};
use crate::builtin::{Distinct, HealthMonitor, Reorder, Running, StatefulMap};
use crate::rules::{Measure, Rule, Rules};
use crate::window::{Session, Sliding, Tumbling, Window};

const KEYS: u8 = 4;
const LAG_SECONDS: i64 = 8;
const LAST_SECOND: i64 = 300;

/// Takes a snapshot, and sheds its memory or starts again, at random moments.
struct Rig<B: Behaviour> {
    runner: Runner<B>,
    rows: Arc<MemoryRows>,
    history: Option<Duration>,
    random: fastrand::Rng,
}

impl<B: Behaviour<Event = u32>> Rig<B> {
    fn new(behaviour: &Arc<B>, history: Option<Duration>, seed: u64) -> Self {
        let rows = Arc::new(MemoryRows::default());
        let mut runner = Runner::new(behaviour.clone(), 9, rows.clone(), Header::default());
        history.into_iter().for_each(|length| runner.keep_history(length, rows.clone()));
        Self { runner, rows, history, random: fastrand::Rng::with_seed(seed) }
    }

    fn snapshot(&mut self) -> Header {
        let mut changes = Changes::default();
        let header = self.runner.save(&mut changes).unwrap();
        self.rows.apply(&changes);
        header
    }

    fn event(&mut self, (place, key, value): &(Place, Key, u32)) {
        self.runner.event(key, place, &codec::encode(value), &mut scratch::Nowhere).unwrap();
    }

    fn advance(&mut self, watermark: Timestamp) {
        self.runner.advance(watermark);
        while self.runner.fire_next(&mut scratch::Nowhere).unwrap() {}
        self.runner.tidy(2).unwrap();
        match self.random.u8(..30) {
            0 => {
                let header = self.snapshot();
                self.runner = Runner::new(self.runner.behaviour.clone(), 9, self.rows.clone(), header);
                self.history.into_iter().for_each(|length| self.runner.keep_history(length, self.rows.clone()));
            }
            1..4 => {
                self.snapshot();
                self.runner.shrink(0);
            }
            _ => {}
        }
    }

    fn ask(&mut self, key: u8, query: &Query) -> Finding {
        self.runner.inspect(&key.as_key(), query, &|place| place.position.to_string()).unwrap()
    }

    fn state(&mut self, key: u8, query: &Query) -> String {
        match self.ask(key, query) {
            Finding::State { json, .. } => json,
            other => panic!("{other:?}"),
        }
    }

    fn stored_rows(&mut self, section: RowPrefix) -> usize {
        self.snapshot();
        let rows = self.rows.scan(&[section as u8], usize::MAX).unwrap();
        rows.iter().filter(|(row, _)| row[0] == section as u8).count()
    }
}

/// Events in the order of their arrival. Low keys are busy, and high ones have gaps.
fn input(random: &mut fastrand::Rng) -> Vec<(Place, Key, u32)> {
    let event = |position: i64| {
        let time = Timestamp::from_seconds(position / 2 - random.i64(0..LAG_SECONDS));
        let key = random.u8(..KEYS).min(random.u8(..KEYS)).as_key();
        (Place { time, position: position as u64, ..Place::default() }, key, random.u32(..40))
    };
    (0..2 * LAST_SECOND).map(event).collect()
}

fn feed<B: Behaviour<Event = u32>>(rig: &mut Rig<B>, events: &[(Place, Key, u32)]) {
    for event in events {
        rig.event(event);
        rig.advance(event.0.time.saturating_sub(Duration::from_secs(LAG_SECONDS as u64)));
    }
}

fn check<B: Behaviour<Event = u32>>(behaviour: B) {
    let (behaviour, mut has_seen_state) = (Arc::new(behaviour), false);
    for seed in 0..4 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (events, mut live) = (input(&mut random), Rig::new(&behaviour, Some(Duration::from_secs(100)), seed));
        feed(&mut live, &events);
        // The last of these are above the watermark.
        for second in (0..4).map(|_| random.i64(LAST_SECOND - 100..LAST_SECOND)).chain([LAST_SECOND - 2]) {
            let (time, mut stopped) = (Timestamp::from_seconds(second), Rig::new(&behaviour, None, seed));
            feed(&mut stopped, &events.iter().filter(|event| event.0.time <= time).cloned().collect::<Vec<_>>());
            stopped.advance(time.saturating_add_nanos(1));
            for key in 0..KEYS {
                let held = stopped.state(key, &Query::State);
                assert_eq!(live.state(key, &Query::StateAt(time)), held, "seed {seed}, key {key}, at {time}");
                has_seen_state |= held != "null";
            }
        }
        let early = live.ask(0, &Query::StateAt(Timestamp::from_seconds(LAST_SECOND - 130)));
        assert!(matches!(early, Finding::Forgotten(_)), "{early:?}");
    }
    assert!(has_seen_state);
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn value(event: &u32) -> u32 {
    *event
}

#[test]
fn windows_are_rebuilt_as_they_were() {
    check(Tumbling::seconds(140).aggregate((count(), sum(value), first(value))));
    check(Tumbling::seconds(7).aggregate(list(value)));
    check(Sliding::new(Span::seconds(130), Span::seconds(20)).aggregate((sum(value), first(value))));
    check(Sliding::new(Span::seconds(14), Span::seconds(6)).aggregate(list(value)));
    check(Sliding::new(Span::seconds(4), Span::seconds(6)).aggregate(count()));
    check(Session::with_gap(Span::seconds(5)).aggregate((count(), first(value))));
}

#[test]
fn other_behaviours_are_rebuilt_as_they_were() {
    check(Running::new(list(value)).expire(seconds(9)));
    check(Running::new(list(value)).in_arrival_order());
    check(Distinct::within(seconds(11)));
    check(StatefulMap::new(|_: &Key, hash: &mut u32, event: u32| {
        *hash = hash.wrapping_mul(31).wrapping_add(event);
        Some(())
    }));
    check(Reorder::new(|event: &u32| u64::from(*event), seconds(6)));
    check(HealthMonitor::new(seconds(13), |event: &u32| *event > 20));
}

fn rules() -> Rules<u32> {
    let total = || [Measure::sum(value), Measure::distinct_count(value)];
    Rules::new()
        .rule(Rule::threshold("much", total(), |[sum, _]| sum > 300.into()).within(seconds(120)))
        .rule(Rule::streak("daily", 2, [Measure::count()], |[count]| count > 3.into()))
        .rule(
            Rule::sequence("up", |event| *event < 9)
                .then(|event| *event > 30)
                .then(|event| *event == 5)
                .within(seconds(40)),
        )
        .rule(Rule::absence("quiet", |event| *event < 3, seconds(25)))
}

#[test]
fn rules_are_rebuilt_as_they_were() {
    check(rules());
    check(rules().in_arrival_order());
}

#[test]
fn the_open_windows_that_are_shown_are_those_that_the_end_would_close() {
    fn check<B: Behaviour<Event = u32, Output = crate::window::Windowed<u64>>>(behaviour: B) {
        struct Closed(Vec<String>);
        impl Effects<crate::window::Windowed<u64>> for Closed {
            fn emit(&mut self, it: crate::window::Windowed<u64>, _: Phase, _: Place, _: Trigger<'_>) {
                let json =
                    format!(r#"{{"window_start":"{}","window_end":"{}","value":{}}}"#, it.start, it.end, it.value);
                self.0.extend((it.key == "1").then_some(json));
            }
            fn reject(&mut self, cause: &crate::Reject, _: &Key, _: &Place, _: Option<String>) {
                panic!("{cause}");
            }
            fn leave_out(&mut self) {}
            fn out_of_order(&mut self) {}
        }
        let (mut rig, mut closed) = (Rig::new(&Arc::new(behaviour), None, 0), Closed(Vec::new()));
        feed(&mut rig, &input(&mut fastrand::Rng::with_seed(1)));
        let shown = rig.state(1, &Query::State);
        rig.runner.end(Timestamp::from_seconds(LAST_SECOND));
        while rig.runner.fire_next(&mut closed).unwrap() {}
        assert_eq!(shown, format!(r#"{{"windows":[{}]}}"#, closed.0.join(",")));
        assert_eq!(rig.state(1, &Query::State), "null");
    }
    check(Tumbling::seconds(3).aggregate(count()));
    check(Sliding::new(Span::seconds(50), Span::seconds(7)).aggregate(count()));
    check(Sliding::new(Span::seconds(2), Span::seconds(1)).aggregate(count()));
    check(Session::with_gap(Span::seconds(2)).aggregate(count()));
}

#[test]
fn pages_of_events_make_up_the_kept_history_and_then_those_that_wait() {
    let mut events = input(&mut fastrand::Rng::with_seed(5));
    let mut rig = Rig::new(&Arc::new(Running::new(count())), Some(seconds(200)), 5);
    feed(&mut rig, &events);
    let (mut listed, mut kept_from) = (Vec::<ListedEvent>::new(), None);
    while let Finding::Events { events, has_more, start } =
        rig.ask(0, &Query::Events { after: listed.last().map_or(0, |event| event.number), limit: 7 })
    {
        listed.extend(events);
        kept_from = start;
        if !has_more {
            break;
        }
    }
    events.sort();
    let watermark = rig.runner.header.watermark;
    let expected = (1..).zip(events.iter().filter(|(_, key, _)| *key == "0"));
    let expected =
        expected.filter(|(_, (place, ..))| Some(place.time) >= kept_from).map(|(number, (place, _, value))| {
            (number, place.time, place.position.to_string(), place.time >= watermark, value.to_string())
        });
    let listed: Vec<_> =
        listed.into_iter().map(|it| (it.number, it.time, it.position, it.is_waiting, it.json)).collect();
    assert_eq!(listed, expected.collect::<Vec<_>>());
    assert!(listed[0].0 > 1 && listed.last().unwrap().3 && kept_from == watermark.checked_sub(seconds(200)));
}

#[test]
fn expired_history_leaves_the_snapshot() {
    let mut rig = Rig::new(&Arc::new(Tumbling::seconds(140).aggregate(count())), Some(seconds(60)), 0);
    feed(&mut rig, &input(&mut fastrand::Rng::with_seed(0)));
    assert!(rig.stored_rows(RowPrefix::Journal) > 0 && rig.stored_rows(RowPrefix::Bases) > 0);
    rig.advance(Timestamp::from_seconds(1000));
    rig.runner.tidy(2).unwrap();
    while rig.runner.has_expired_history() {
        rig.runner.tidy(2).unwrap();
    }
    assert_eq!(
        [RowPrefix::Journal, RowPrefix::Bases, RowPrefix::Expiries].map(|section| rig.stored_rows(section)),
        [0; 3]
    );
}

#[test]
fn results_behind_the_watermark_have_places_of_their_own() {
    /// Nothing is late for it. It answers each event, and again from a timer at the event's time.
    struct Echo(Delivery);
    impl Behaviour for Echo {
        type Event = u32;
        type State = ();
        type Output = ();

        fn settings(&self) -> Settings {
            Settings::new().delivery(self.0)
        }
        fn deadline(&self, _: Timestamp) -> Timestamp {
            Timestamp::MAX
        }
        fn on_event(&self, _: u32, context: &mut Context<'_, (), ()>) -> Result<(), Reject> {
            context.emit(());
            context.set_timer(context.time());
            Ok(())
        }
        fn on_timer(&self, _: Timer, context: &mut Context<'_, (), ()>) -> Result<(), Reject> {
            context.emit(());
            Ok(())
        }
    }
    struct Places(std::collections::BTreeSet<Place>);
    impl Effects<()> for Places {
        fn emit(&mut self, (): (), _: Phase, place: Place, _: Trigger<'_>) {
            assert!(self.0.insert(place.clone()), "{place:?} comes twice");
        }
        fn reject(&mut self, cause: &Reject, _: &Key, _: &Place, _: Option<String>) {
            panic!("{cause}");
        }
        fn leave_out(&mut self) {}
        fn out_of_order(&mut self) {}
    }
    for delivery in [Delivery::EventTime, Delivery::Arrival] {
        let (mut runner, mut places) = (Rig::new(&Arc::new(Echo(delivery)), None, 0).runner, Places([].into()));
        let events = input(&mut fastrand::Rng::with_seed(3));
        for (place, key, value) in &events {
            runner.event(key, place, &codec::encode(value), &mut places).unwrap();
            runner.advance(place.time.saturating_add_nanos(1));
            while runner.fire_next(&mut places).unwrap() {}
            runner.reach().unwrap();
        }
        assert_eq!(places.0.len(), 2 * events.len());
    }
}
