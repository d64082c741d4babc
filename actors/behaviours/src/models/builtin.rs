use std::collections::BTreeMap;

use keyweir_state::Decimal;

use super::{KEYS, Sample, at, in_time, nanos, run, samples, seeded};
use crate::aggregate::sum;
use crate::builtin::{Distinct, HealthMonitor, Reorder, Running, StatefulMap};
use crate::harness::Harness;
use crate::{Behaviour, Context, Reject, Timer};

/// For each event, the sum of its key's values since the key was last quiet for `expire`.
fn running_sums(events: &[Sample], expire: i64) -> Vec<i64> {
    let mut keys = [None; KEYS.len()];
    let step = |event: &Sample| {
        let alive = keys[event.key].filter(|(latest, _)| event.time - latest < expire);
        let (latest, total): (i64, i64) = alive.unwrap_or((event.time, 0));
        keys[event.key].insert((latest.max(event.time), total + event.value)).1
    };
    events.iter().map(step).collect()
}

#[test]
fn running_aggregates_and_stateful_maps_agree() {
    for (seed, mut rng) in seeded(0..200) {
        let (expire, mut events) = (rng.bool().then(|| rng.i64(1..30)), samples(&mut rng, 1));
        let mut running = Running::new(sum(|event: &Sample| event.value));
        let mut map = StatefulMap::new(|_, total: &mut i64, event: Sample| {
            *total += event.value;
            Some(*total).filter(|total| *total != 0)
        });
        if let Some(expire) = expire {
            (running, map) = (running.expire(nanos(expire)), map.expire(nanos(expire)));
        }
        let mut taken = in_time(&events);
        if rng.bool() {
            (running, map) = (running.in_arrival_order(), map.in_arrival_order());
            // In arrival order the watermark forgets keys too, which this model doesn't follow.
            events.iter_mut().filter(|_| expire.is_some()).for_each(|event| event.watermark = i64::MIN);
            taken = events.clone();
        }
        let sums = running_sums(&taken, expire.unwrap_or(i64::MAX));

        let mut harness = run(running, &events, &mut rng);
        let found: Vec<_> =
            harness.outputs().iter().map(|update| (update.key.as_str(), update.time, update.value)).collect();
        let expected =
            taken.iter().zip(&sums).map(|(event, sum)| (KEYS[event.key], at(event.time), Decimal::from(*sum)));
        assert_eq!(found, expected.collect::<Vec<_>>(), "seed {seed}");
        assert_eq!(harness.late().len(), events.len() - taken.len(), "seed {seed}");
        assert_eq!(harness.holds_state(), expire.is_none(), "seed {seed}");

        let harness = run(map, &events, &mut rng);
        assert_eq!(harness.outputs(), sums.iter().copied().filter(|sum| *sum != 0).collect::<Vec<_>>(), "seed {seed}");
        assert_eq!(harness.left_out() as usize + harness.outputs().len(), taken.len(), "seed {seed}");
    }
}

#[test]
fn distinct_agrees() {
    for (seed, mut rng) in seeded(0..200) {
        let (within, events) = ((rng.u8(..5) > 0).then(|| rng.i64(1..30)), samples(&mut rng, 1));
        let mut passed: Vec<Sample> = Vec::new();
        for event in in_time(&events) {
            if !passed.iter().any(|old| old.key == event.key && event.time - old.time < within.unwrap_or(i64::MAX)) {
                passed.push(event);
            }
        }
        let mut harness = run(Distinct::within(within.map(nanos)), &events, &mut rng);
        assert_eq!(harness.outputs(), passed, "seed {seed}");
        assert_eq!(harness.holds_state(), within.is_none(), "seed {seed}");
    }
}

/// Steps through every nanosecond, and returns each id that is passed on, with its time.
fn reordered(events: &[Sample], mut next: Option<i64>, wait: i64, max_held: usize) -> Vec<(i64, usize)> {
    let (mut held, mut passed) = (Vec::<Sample>::new(), Vec::new());
    for now in -100..1_000 {
        let arrivals = events.iter().filter(|event| event.time == now).map(Some);
        for arrival in [None].into_iter().chain(arrivals) {
            let is_new = |event: &&Sample| Some(event.value) >= next && held.iter().all(|old| old.value != event.value);
            held.extend(arrival.filter(is_new));
            held.sort_by_key(|event| event.value);
            while held.len() > max_held
                || held.iter().any(|event| event.time + wait <= now || Some(event.value) == next)
            {
                let event = held.remove(0);
                next = Some(event.value + 1);
                passed.push((now, event.id));
            }
        }
    }
    passed
}

#[test]
fn reordering_agrees() {
    for (seed, mut rng) in seeded(0..150) {
        let (wait, max_held, first) = (rng.i64(0..30), rng.usize(0..12), rng.bool().then(|| rng.i64(0..3)));
        let mut events = samples(&mut rng, 1);
        events.iter_mut().for_each(|event| (event.key, event.value) = (0, event.id as i64 + rng.i64(0..3)));
        let mut reorder = Reorder::new(|event: &Sample| event.value as u64, nanos(wait)).max_held(max_held);
        if let Some(first) = first {
            reorder = reorder.starting_at(first as u64);
        }
        let harness = run(reorder, &events, &mut rng);
        let times = harness.output_times().iter();
        let found: Vec<_> = times.zip(harness.outputs()).map(|(time, event)| (time.as_nanos(), event.id)).collect();
        assert_eq!(found, reordered(&in_time(&events), first, wait, max_held), "seed {seed}");
        assert_eq!(found.len() + harness.late().len() + harness.rejected().len(), events.len(), "seed {seed}");
    }
}

#[test]
fn the_health_monitor_agrees() {
    for (seed, mut rng) in seeded(0..100) {
        let (interval, events) = (rng.i64(1..40), samples(&mut rng, 1));
        // The last reports have no end here, and come after the others.
        let mut expected = BTreeMap::<_, (u64, u64)>::new();
        for event in &events {
            let end = (event.time.div_euclid(interval) + 1) * interval;
            for end in [end, i64::MAX].into_iter().filter(|_| end > event.watermark) {
                let (valid, failed) = expected.entry((end, KEYS[event.key])).or_default();
                *if event.value >= 0 { valid } else { failed } += 1;
            }
        }
        let monitor = HealthMonitor::new(nanos(interval), |event: &Sample| event.value >= 0);
        let harness = run(monitor, &events, &mut rng);
        assert_eq!(harness.outputs().len(), expected.len(), "seed {seed}");
        for (report, (which, (valid, failed))) in harness.outputs().iter().zip(expected) {
            let end = if report.is_last { i64::MAX } else { report.end.as_nanos() };
            assert_eq!(
                ((end, report.key.as_str()), report.valid, report.failed),
                (which, valid, failed),
                "seed {seed}"
            );
            assert!((report.score.to_f64() - valid as f64 / (valid + failed) as f64).abs() < 1e-12, "seed {seed}");
        }
    }
}

#[test]
fn a_clock_timer_survives_a_restore() {
    struct Reminder;

    impl Behaviour for Reminder {
        type Event = u8;
        type State = u8;
        type Output = u8;

        fn on_event(&self, event: u8, context: &mut Context<'_, u8, u8>) -> Result<(), Reject> {
            *context.state() = event;
            context.set_clock_timer(context.now().saturating_add_nanos(5));
            Ok(())
        }

        fn on_timer(&self, _: Timer, context: &mut Context<'_, u8, u8>) -> Result<(), Reject> {
            let state = context.take_state().unwrap_or_default();
            context.emit(state);
            Ok(())
        }
    }

    let mut harness = Harness::new(Reminder).restore_after_each_input();
    harness.clock(at(100)).event("a", at(0), 7).watermark(at(1)).clock(at(104));
    assert_eq!(harness.state("a"), Some(&7));
    assert_eq!(harness.clock(at(105)).take_outputs(), [7]);
    assert!(harness.outputs().is_empty());
}
