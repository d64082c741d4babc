use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::Duration;

use keyweir_state::{Decimal, Place, codec};

use super::{Sample, at, samples, seeded};
use crate::Reject;
use crate::aggregate::*;
use crate::builtin::Running;
use crate::harness::{self, Harness};
use crate::window::{Sliding, Tumbling, Window};

/// Shuffles events into random accumulators, stores and combines those, and compares with `model` of the sorted events.
fn agrees<A: Aggregate<Sample>, M: Debug>(aggregate: A, model: impl Fn(&[Sample]) -> M)
where
    A::Output: PartialEq<M> + Debug,
{
    for (seed, mut rng) in seeded(0..60) {
        let mut events = samples(&mut rng, 1);
        events.truncate(rng.usize(1..=events.len()));
        rng.shuffle(&mut events);
        let mut parts: Vec<A::Accumulator> = (0..rng.usize(1..6)).map(|_| Default::default()).collect();
        for event in &events {
            let place = Place { time: at(event.time), position: event.id as u64, ..Place::default() };
            let part = rng.usize(..parts.len());
            aggregate.add(&mut parts[part], event, &place).unwrap();
        }
        while parts.len() > 1 {
            let part = codec::decode(&codec::encode(&parts.swap_remove(rng.usize(..parts.len())))).unwrap();
            let other = rng.usize(..parts.len());
            aggregate.combine(&mut parts[other], &part).unwrap();
        }
        events.sort_by_key(|event| (event.time, event.id));
        assert_eq!(aggregate.finish(&parts[0]).unwrap(), model(&events), "{}, seed {seed}", aggregate.description());
    }
}

fn value(event: &Sample) -> i64 {
    event.value
}

fn id(event: &Sample) -> usize {
    event.id
}

fn total(events: &[Sample], term: impl Fn(&Sample) -> i64) -> Decimal {
    events.iter().map(term).sum::<i64>().into()
}

#[test]
fn counts_and_sums_agree() {
    agrees(count(), |events| events.len() as u64);
    agrees(distinct_count(value), |events| events.iter().map(value).collect::<BTreeSet<_>>().len() as u64);
    agrees(sum(value), |events| total(events, value));
    agrees(average(value), |events| total(events, value).checked_div(events.len().into()).unwrap());
    agrees(vwap(|event: &Sample| event.time, value), |events| {
        total(events, |event| event.time * event.value).checked_div(total(events, value))
    });
    let squares = custom("squares", |sum: &mut i64, event: &Sample| *sum += event.value.pow(2), |a, b| *a += b, |a| *a);
    agrees(squares, |events| events.iter().map(|event| event.value.pow(2)).sum::<i64>());
}

#[test]
fn the_standard_deviation_agrees() {
    for (seed, mut rng) in seeded(0..100) {
        let numbers: Vec<_> = (0..rng.usize(2..30)).map(|_| rng.i128(0..10_i128.pow(24))).collect();
        let numbers: Vec<_> = numbers.into_iter().map(|digits| Decimal::new(digits, 18).unwrap()).collect();
        let mean = numbers.iter().map(|number| number.to_f64()).sum::<f64>() / numbers.len() as f64;
        let spread: f64 = numbers.iter().map(|number| (number.to_f64() - mean).powi(2)).sum();
        let expected = (spread / (numbers.len() - 1) as f64).sqrt();
        let found = harness::aggregate(standard_deviation(|number: &Decimal| *number), numbers).unwrap().unwrap();
        assert!((found.to_f64() / expected - 1.0).abs() < 1e-9, "seed {seed}");
    }
    assert_eq!(harness::aggregate(standard_deviation(|number: &u8| *number), [1]), Ok(None));
}

#[test]
fn picks_agree_and_the_earliest_wins_a_tie() {
    let extremes =
        |events: &[Sample]| (events.iter().map(value).min().unwrap(), events.iter().map(value).max().unwrap());
    agrees((min(value), max(value)), extremes);
    agrees(min_by(id, value), |events| events.iter().min_by_key(|event| event.value).unwrap().id);
    agrees(max_by(id, value), |events| events.iter().min_by_key(|event| Reverse(event.value)).unwrap().id);
    agrees((first(id), last(id)), |events| (events[0].id, events[events.len() - 1].id));
    agrees(ohlc(value), |events| {
        let (open, close, (low, high)) = (events[0].value, events[events.len() - 1].value, extremes(events));
        Ohlc { open: open.into(), high: high.into(), low: low.into(), close: close.into() }
    });
}

#[test]
fn lists_agree() {
    agrees(list(id), |events| events.iter().map(id).collect::<Vec<_>>());
    for n in [0, 1, 5] {
        agrees(top_n(n, id, value), |events| {
            let mut ranked = events.to_vec();
            ranked.sort_by_key(|event| Reverse(event.value));
            ranked.iter().take(n).map(id).collect::<Vec<_>>()
        });
    }
}

#[test]
fn a_sum_may_pass_38_digits_on_its_way() {
    let total =
        |texts: [&str; 3]| harness::aggregate(sum(|number: &Decimal| *number), texts.map(|text| text.parse().unwrap()));
    assert_eq!(total(["9e37", "9e37", "-9e37"]), Ok("9e37".parse().unwrap()));
    let overflow = total(["9e37", "9e37", "1"]).unwrap_err();
    assert!(overflow.is_lost_result() && overflow.to_string().starts_with("overflow"));
}

#[test]
fn terms_of_any_size_are_added_exactly_and_rounded_once() {
    let number = |text: &str| text.parse::<Decimal>().unwrap();
    let itself = |number: &Decimal| *number;
    let mut terms = ["9e37", "1e-255", "0.5", "-7e37", "3e-100", "-3e-100"].map(number);
    for (seed, mut rng) in seeded(0..40) {
        rng.shuffle(&mut terms);
        let all = (sum(itself), average(itself), standard_deviation(itself), vwap(itself, move |_| number("1e-200")));
        let mean = number("3333333333333333333333333333333333333");
        let deviation = number("50859282994028402510422794301771240870");
        let total = number("20000000000000000000000000000000000001");
        assert_eq!(harness::aggregate(all, terms), Ok((total, mean, Some(deviation), Some(mean))), "seed {seed}");
    }
}

#[test]
fn an_overflow_costs_only_the_results_that_have_it() {
    let total = || sum(|number: &Decimal| *number);
    let events = [(0, "9e37"), (1, "9e37"), (2, "-9e37")].map(|(time, text)| (at(time), text.parse().unwrap()));
    let nanos = Duration::from_nanos;
    let mut sliding = Harness::new(Sliding::new(nanos(2), nanos(1)).aggregate(total()));
    let mut running = Harness::new(Running::new(total()));
    for (time, number) in events {
        sliding.event("a", time, number);
        running.event("a", time, number);
    }
    let (first, last) = (events[0].1, events[2].1);
    assert_eq!(sliding.end().outputs().iter().map(|it| it.value).collect::<Vec<_>>(), [first, Decimal::ZERO, last]);
    assert_eq!(running.end().outputs().iter().map(|it| it.value).collect::<Vec<_>>(), [first, first]);
    assert_eq!((sliding.rejected().len(), running.rejected().len()), (1, 1));
}

/// Adds up bytes, and refuses one that doesn't fit.
struct ByteSum;

impl Aggregate<u8> for ByteSum {
    type Accumulator = u8;
    type Prepared = u8;
    type Output = u8;

    fn description(&self) -> String {
        "byte sum".into()
    }

    fn prepare(&self, sum: &u8, byte: &u8) -> Result<u8, Reject> {
        sum.checked_add(*byte).ok_or_else(|| Reject::new("too much"))
    }

    fn accumulate(&self, sum: &mut u8, prepared: u8, _: &u8, _: &Place) {
        *sum = prepared;
    }

    fn combine(&self, sum: &mut u8, other: &u8) -> Result<(), Reject> {
        self.prepare(sum, other).map(|both| *sum = both)
    }

    fn finish(&self, sum: &u8) -> Result<u8, Reject> {
        Ok(*sum)
    }
}

#[test]
fn a_rejected_event_changes_no_part_of_a_tuple() {
    let mut harness = Harness::new(Tumbling::seconds(1).aggregate((count(), ByteSum)));
    for byte in [200, 100, 2] {
        harness.event("a", at(0), byte);
    }
    assert_eq!(harness.end().outputs()[0].value, (2, 202));
    assert_eq!(harness.rejected().len(), 1);
}
