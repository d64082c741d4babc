use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fastrand::Rng;
use keyweir_state::{Place, Span, TimeZone, Timestamp};

use super::{KEYS, Sample, at, in_time, nanos, run, samples, seeded};
use crate::aggregate::{count, custom};
use crate::harness::Harness;
use crate::window::{Session, Sliding, Tumbling, Window};
use crate::{Aggregate, Behaviour, Reject};

const HOUR_NANOS: i64 = 3_600_000_000_000;
/// An event with this value is rejected.
const UNUSABLE: i64 = 9;

/// Lists the ids of a window's events, so that one that is missing or doubled shows.
struct Ids {
    grows: bool,
}

impl Aggregate<Sample> for Ids {
    type Accumulator = Vec<usize>;
    type Prepared = ();
    type Output = Vec<usize>;

    fn description(&self) -> String {
        "ids".into()
    }

    fn grows(&self) -> bool {
        self.grows
    }

    fn prepare(&self, _: &Vec<usize>, event: &Sample) -> Result<(), Reject> {
        if event.value == UNUSABLE { Err(Reject::new("unusable")) } else { Ok(()) }
    }

    fn accumulate(&self, ids: &mut Vec<usize>, (): (), event: &Sample, _: &Place) {
        ids.push(event.id);
    }

    fn combine(&self, ids: &mut Vec<usize>, other: &Vec<usize>) -> Result<(), Reject> {
        ids.extend(other);
        Ok(())
    }

    fn finish(&self, ids: &Vec<usize>) -> Result<Vec<usize>, Reject> {
        let mut ids = ids.clone();
        ids.sort_unstable();
        Ok(ids)
    }
}

/// The ids in each window, by its end, key and start, which is the order of results.
type Expected = BTreeMap<(i64, &'static str, i64), Vec<usize>>;

fn assert_results(window: impl Window, events: &[Sample], expected: Expected, late: usize, rng: &mut Rng, seed: u64) {
    let mut harness = run(window.aggregate(Ids { grows: rng.bool() }), events, rng);
    let results = harness.outputs().iter();
    let found: Vec<_> = results.map(|w| ((w.end.as_nanos(), w.key.as_str(), w.start.as_nanos()), &w.value)).collect();
    assert_eq!(found, expected.iter().map(|(window, ids)| (*window, ids)).collect::<Vec<_>>(), "seed {seed}");
    let last_instants: Vec<_> = expected.keys().map(|(end, ..)| at(end - 1)).collect();
    assert_eq!(harness.output_times(), last_instants, "seed {seed}");
    assert_eq!(harness.late().len(), late, "seed {seed}");
    assert!(!harness.holds_state(), "seed {seed}");
}

/// Tries every one of `all` windows for every event.
fn assert_windows(window: impl Window, all: &[(i64, i64)], events: &[Sample], rng: &mut Rng, seed: u64) {
    let (mut expected, mut late) = (Expected::new(), 0);
    for event in events {
        let holding = || all.iter().filter(|(start, end)| (*start..*end).contains(&event.time));
        if holding().any(|(_, end)| *end <= event.watermark) {
            late += 1;
        } else if event.value != UNUSABLE {
            holding()
                .for_each(|(start, end)| expected.entry((*end, KEYS[event.key], *start)).or_default().push(event.id));
        }
    }
    assert_results(window, events, expected, late, rng, seed);
}

fn signed(count: i64) -> Span {
    if count < 0 { -Span::from(nanos(count)) } else { nanos(count).into() }
}

#[test]
fn fixed_windows_agree() {
    for (seed, mut rng) in seeded(0..200) {
        let (size, slide, offset) = (rng.i64(1..40), rng.i64(1..15), rng.i64(-20..20));
        let events = samples(&mut rng, 1);
        let all = |slide| (-200..900).map(|n| (n * slide + offset, n * slide + offset + size)).collect::<Vec<_>>();
        assert_windows(Tumbling::new(nanos(size)).offset(signed(offset)), &all(size), &events, &mut rng, seed);
        let sliding = Sliding::new(nanos(size), nanos(slide)).offset(signed(offset));
        assert_windows(sliding, &all(slide), &events, &mut rng, seed);
    }
}

#[test]
fn windows_below_a_day_follow_the_zone_s_clock() {
    // New York changed its clocks on 26 October 1969 and 26 April 1970. No window here starts in the hours that changed.
    let zone: TimeZone = "America/New_York".parse().unwrap();
    let instant = |hour: i64| {
        let local = jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0) + jiff::SignedDuration::from_hours(hour);
        zone.as_jiff().to_timestamp(local).unwrap().as_nanosecond() as i64
    };
    for (seed, mut rng) in seeded(0..20) {
        let (slide, steps, offset) = ([6, 12][rng.usize(..2)], rng.i64(1..4), rng.i64(3..6));
        let starts = (-9000 / slide..27_000 / slide).map(|number| number * slide + offset);
        let all: Vec<_> = starts.map(|start| (instant(start), instant(start + slide * steps))).collect();
        let events = samples(&mut rng, 30 * HOUR_NANOS + 1_000_000_000);
        let [size, slide, offset] = [slide * steps, slide, offset].map(|hours| Span::hours(hours as u32));
        assert_windows(Sliding::new(size, slide).offset(offset).time_zone(zone.clone()), &all, &events, &mut rng, seed);
        if size == slide {
            assert_windows(Tumbling::new(size).offset(offset).time_zone(zone.clone()), &all, &events, &mut rng, seed);
        }
    }
}

#[test]
fn calendar_windows_agree() {
    // New York changed its clocks on 26 October 1969 and 26 April 1970, and the samples span both.
    let zone: TimeZone = "America/New_York".parse().unwrap();
    let instant = |date: jiff::civil::Date| zone.as_jiff().to_timestamp(date.into()).unwrap().as_nanosecond() as i64;
    let sizes = [("1d", "P1D"), ("3d", "P3D"), ("1w", "P1W"), ("1mo", "P1M"), ("2mo", "P2M")];
    for (seed, mut rng) in seeded(0..60) {
        let (size, length) = sizes[rng.usize(..sizes.len())];
        let (size, length): (Span, jiff::Span) = (size.parse().unwrap(), length.parse().unwrap());
        let (slide, step, origin) = [
            (Span::days(1), jiff::Span::new().days(1), jiff::civil::date(1969, 1, 1)),
            (Span::weeks(1), jiff::Span::new().weeks(1), jiff::civil::date(1968, 12, 30)),
            (Span::months(1), jiff::Span::new().months(1), jiff::civil::date(1969, 1, 1)),
        ][rng.usize(..3)];
        let starts = origin.series(step).take_while(|date| date.year() < 1973);
        let all: Vec<_> = starts.map(|start| (instant(start), instant(start + length))).collect();
        let events = samples(&mut rng, 30 * HOUR_NANOS);
        assert_windows(Sliding::new(size, slide).time_zone(zone.clone()), &all, &events, &mut rng, seed);
        if size == slide {
            assert_windows(Tumbling::new(size).time_zone(zone.clone()), &all, &events, &mut rng, seed);
        }
    }
}

#[test]
fn sessions_agree() {
    for (seed, mut rng) in seeded(0..300) {
        let (gap, events) = (rng.i64(1..25), samples(&mut rng, 1));
        let kept = in_time(&events);
        let mut expected = Expected::new();
        for (index, key) in KEYS.into_iter().enumerate() {
            let own: Vec<_> = kept.iter().filter(|event| event.key == index && event.value != UNUSABLE).collect();
            for session in own.chunk_by(|earlier, later| later.time - earlier.time < gap) {
                let mut ids: Vec<_> = session.iter().map(|event| event.id).collect();
                ids.sort_unstable();
                expected.insert((session[session.len() - 1].time + gap, key, session[0].time), ids);
            }
        }
        assert_results(Session::with_gap(nanos(gap)), &events, expected, events.len() - kept.len(), &mut rng, seed);
    }
}

#[test]
fn a_window_closes_as_the_watermark_reaches_its_end() {
    fn check(window: impl Window) {
        let mut harness = Harness::new(window.aggregate(count()));
        assert!(harness.event("a", at(0), ()).watermark(at(9)).outputs().is_empty());
        assert_eq!(harness.watermark(at(10)).outputs().len(), 1);
    }
    check(Tumbling::new(nanos(10)));
    check(Sliding::new(nanos(20), nanos(10)));
    check(Session::with_gap(nanos(10)));
}

#[test]
fn the_work_for_each_sliding_result_does_not_grow_with_the_overlap() {
    let combinations = Arc::new(AtomicUsize::new(0));
    let counter = combinations.clone();
    let combine = move |total: &mut u64, other: &u64| {
        counter.fetch_add(1, Ordering::Relaxed);
        *total += other;
    };
    let counting = custom("count", |total: &mut u64, (): &()| *total += 1, combine, |total| *total);
    let mut harness = Harness::new(Sliding::new(nanos(500), nanos(1)).aggregate(counting));
    for time in 0..2_000 {
        harness.event("a", at(time), ());
    }
    assert_eq!(harness.end().outputs().iter().map(|window| window.value).sum::<u64>(), 2_000 * 500);
    assert!(combinations.load(Ordering::Relaxed) <= 4 * harness.outputs().len());
}

#[test]
fn times_at_the_ends_of_the_range_are_counted_or_rejected() {
    fn check(window: impl Window + Clone) {
        for time in [Timestamp::MIN, at(i64::MIN + 1), at(i64::MAX - 1), Timestamp::MAX] {
            let mut harness = Harness::new(window.clone().aggregate(count()));
            harness.event("a", time, ()).end();
            assert_ne!(harness.outputs().is_empty(), harness.rejected().is_empty(), "{time}");
        }
    }
    for size in [nanos(1).into(), Span::minutes(7), Span::months(1), Span::weeks(u32::MAX)] {
        check(Tumbling::new(size));
        check(Sliding::new(size, size));
        check(Session::with_gap(size));
    }
    check(Sliding::new(Span::months(1), Span::days(1)));
}

#[test]
fn wrong_settings_are_named() {
    fn problem(window: impl Window) -> String {
        window.aggregate(count::<()>()).check().unwrap_err()
    }
    assert!(problem(Tumbling::seconds(0)).contains("`size` must be above 0"));
    assert!(problem(Sliding::new(Span::days(1), Span::ZERO)).contains("`slide` must be above 0"));
    assert!(problem(Sliding::new(Span::days(1), Span::millis(1))).contains("86400000 windows"));
    assert!(problem(Sliding::new(Span::months(1), Span::hours(1))).contains("must slide by days"));
    assert!(problem(Session::with_gap(-Span::seconds(5))).contains("`-5s`"));
}
