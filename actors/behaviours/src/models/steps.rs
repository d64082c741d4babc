//! A call that is made in steps must give what it would give in one, whenever its runner is restored.

use std::sync::Arc;
use std::time::Duration;

use keyweir_state::keyed::{Changes, MemoryRows};
use keyweir_state::parcel::{Bound, Phase};
use keyweir_state::{AsKey, Key, Place, Timestamp, codec};

use crate::harness::Harness;
use crate::runner::{Effects, Finding, Header, Query, Runner, Trigger};
use crate::{Behaviour, Change, Context, Delivery, Reject, Settings, Side, Timer};

const LAG: Duration = Duration::from_secs(5);
const KEYS: u8 = 3;

/// Keeps a set of numbers on each side. It answers each change with the other side's numbers, and each timer and the
/// end with all of them. Every number that it gives adds to the key's own state.
struct Pairs {
    step: usize,
    delivery: Delivery,
}

type Event = Side<Change<u8>, Change<u8>>;
type PairsContext<'a> = Context<'a, u32, i64>;

impl Pairs {
    /// Gives a step's slots that are in `first..end`, from where the last step stopped.
    fn list(&self, first: i64, end: i64, context: &mut PairsContext<'_>) -> Result<(), Reject> {
        let from = context.resumed().unwrap_or(first);
        let slots = context.slots(from..end, self.step);
        for &slot in &slots {
            *context.state() += 1;
            context.emit(slot);
        }
        if slots.len() == self.step {
            context.suspend(&(slots[self.step - 1] + 1));
        }
        Ok(())
    }
}

impl Behaviour for Pairs {
    type Event = Event;
    type State = u32;
    type Output = i64;

    fn settings(&self) -> Settings {
        Settings::new().delivery(self.delivery).let_events_pass_timers()
    }

    fn on_event(&self, event: Event, context: &mut PairsContext<'_>) -> Result<(), Reject> {
        let (change, own, other) = match event {
            Side::Left(change) => (change, 0, 256),
            Side::Right(change) => (change, 256, 0),
        };
        if context.resumed::<i64>().is_none() {
            match change {
                Change::Insert(number) => *context.state_at(own + i64::from(number)) = 1,
                Change::Delete(number) => drop(context.take_at(own + i64::from(number))),
            }
            context.set_timer(context.time().saturating_add(LAG));
        }
        self.list(other, other + 256, context)
    }

    fn on_timer(&self, _: Timer, context: &mut PairsContext<'_>) -> Result<(), Reject> {
        self.list(0, 512, context)
    }

    fn on_end(&self, context: &mut PairsContext<'_>) -> Result<(), Reject> {
        self.list(0, 512, context)
    }
}

/// Checks each result against what its runner had promised.
#[derive(Default)]
struct Given {
    results: Vec<(i64, Phase, Place)>,
    promised: Option<Bound>,
}

impl Effects<i64> for Given {
    fn emit(&mut self, output: i64, phase: Phase, place: Place, _: Trigger<'_>) {
        let own = Bound { phase, time: place.time, key: place.key.clone() };
        assert!(phase == Phase::Now || self.promised.as_ref().is_some_and(|bound| *bound <= own), "{own:?} is overdue");
        self.results.push((output, phase, place));
    }

    fn reject(&mut self, cause: &Reject, _: &Key, _: &Place, _: Option<String>) {
        panic!("{cause}");
    }

    fn leave_out(&mut self) {}

    fn out_of_order(&mut self) {}
}

struct Rig {
    behaviour: Arc<Pairs>,
    rows: Arc<MemoryRows>,
    runner: Runner<Pairs>,
    given: Given,
}

impl Rig {
    fn start(behaviour: &Arc<Pairs>, rows: &Arc<MemoryRows>, header: Header) -> Runner<Pairs> {
        let mut runner = Runner::new(behaviour.clone(), 0, rows.clone(), header);
        runner.keep_history(4 * LAG, rows.clone());
        runner
    }

    fn restore(&mut self) {
        let mut changes = Changes::default();
        let header = codec::encode(&self.runner.save(&mut changes).unwrap());
        self.rows.apply(&changes);
        self.runner = Self::start(&self.behaviour, &self.rows, codec::decode(&header).unwrap());
    }

    fn fire_all(&mut self) {
        loop {
            let reach = self.runner.reach().unwrap();
            self.given.promised = reach.bound;
            assert_eq!(self.runner.fire_next(&mut self.given).unwrap(), reach.has_due);
            if !reach.has_due {
                return self.runner.tidy(8).unwrap();
            }
            self.restore();
        }
    }

    fn state_at(&mut self, key: u8, time: Timestamp) -> String {
        match self.runner.inspect(&key.as_key(), &Query::StateAt(time), &|_| String::new()).unwrap() {
            Finding::State { json, .. } => json,
            other => panic!("{other:?}"),
        }
    }
}

fn event(random: &mut fastrand::Rng) -> Event {
    let change = [Change::Insert, Change::Insert, Change::Delete][random.usize(..3)](random.u8(..8));
    if random.bool() { Side::Left(change) } else { Side::Right(change) }
}

/// The results, and the states that a person is shown on the way.
fn run(behaviour: Pairs, seed: u64) -> (Vec<(i64, Phase, Place)>, Vec<String>) {
    let (behaviour, rows, mut random) = (Arc::new(behaviour), Arc::default(), fastrand::Rng::with_seed(seed));
    let runner = Rig::start(&behaviour, &rows, Header::default());
    let (mut rig, mut states) = (Rig { behaviour, rows, runner, given: Given::default() }, Vec::new());
    for second in 0..40 {
        let now = Timestamp::from_seconds(second);
        for position in 0..random.u64(..4) {
            let (key, place) = (random.u8(..KEYS).as_key(), Place { time: now, position, ..Place::default() });
            rig.runner.event(&key, &place, &codec::encode(&event(&mut random)), &mut rig.given).unwrap();
            rig.restore();
        }
        states.push(rig.state_at(0, now));
        rig.fire_all();
        rig.runner.advance(now.saturating_sub(LAG));
        if random.u8(..5) == 0 {
            rig.runner.release(now.saturating_add_nanos(1), Timestamp::MIN);
        }
        rig.fire_all();
    }
    rig.runner.end(Timestamp::from_seconds(40));
    rig.fire_all();
    (rig.given.results, states)
}

#[test]
fn steps_of_any_size_give_the_same_results_at_the_same_places() {
    for (seed, delivery) in (0..6).zip([Delivery::EventTime, Delivery::Arrival].into_iter().cycle()) {
        let whole = run(Pairs { step: usize::MAX, delivery }, seed);
        assert!(whole.0.len() > 200);
        for step in [1, 3] {
            assert_eq!(run(Pairs { step, delivery }, seed), whole, "seed {seed}, step {step}");
        }
    }
}

#[test]
fn the_harness_keeps_sides_and_deletions_through_the_wait_for_the_watermark() {
    let (at, pairs) = (Timestamp::from_seconds, Pairs { step: 2, delivery: Delivery::EventTime });
    let mut harness = Harness::new(pairs).restore_after_each_input();
    harness.event("k", at(3), Side::Right(Change::Insert(9))).event("k", at(2), Side::Left(Change::Delete(2)));
    (1..=4).for_each(|number| _ = harness.event("k", at(1), Side::Left(Change::Insert(number))));
    assert_eq!(harness.watermark(at(4)).outputs(), [1, 3, 4]);
    assert_eq!(harness.largest_step(), 2);
}
