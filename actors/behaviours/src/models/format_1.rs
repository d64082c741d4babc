//! Accumulators that the first release stored, which must go on as if they had been made today.

use std::fmt::Debug;

use keyweir_state::codec::{self, Data};
use keyweir_state::{Decimal, Place, Row, Timestamp, Value, redo};

use crate::aggregate::*;
use crate::expression::{Aggregates, GroupKind, Grouping, KeyFields, RowLayout, SelectList};
use crate::{Reject, harness};

pub(crate) const EVERY_AGGREGATE: &str = "count(*), count(v), count(DISTINCT v), sum(v), avg(v), stddev(v), min(v), \
    max(v), first(v), last(v), min_by(n, v), max_by(n, v), list(n), sum(v) FILTER (WHERE v > 99), v";
/// The fixtures hold the first four of each.
pub(crate) const USUAL: [&str; 7] = ["2.5", "-7", "30.125", "2.5", "11", "-0.5", "4"];
/// Too far apart for format 1, which dropped a term.
pub(crate) const FAR_APART: [&str; 7] = ["1e37", "1e-60", "1", "2", "3", "4", "5"];
pub(crate) const STORED: usize = 4;

pub(crate) fn fixture<T: Data>(name: &str) -> T {
    let mut lines = include_str!("format_1.hex").lines();
    let hex = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).unwrap();
    let bytes: Vec<_> = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
    let (value, rest) = codec::take(&bytes).unwrap();
    assert!(rest.is_empty(), "{name}");
    value
}

pub(crate) fn time(index: usize) -> Timestamp {
    Timestamp::from_seconds(index as i64)
}

pub(crate) fn numbers(texts: [&str; 7]) -> [Decimal; 7] {
    texts.map(|text| text.parse().unwrap())
}

/// The aggregates of a `select` list, and its events.
pub(crate) fn selected(select: &str, texts: [&str; 7]) -> (Aggregates, Vec<Row>) {
    let layout = RowLayout::new(["v", "n"]);
    let (key, select) = (KeyFields::new(&[], &layout).unwrap(), SelectList::parse(select).unwrap());
    let Grouping { arguments, aggregates, .. } =
        Grouping::new(GroupKind::UpToEvent, key, &select, None, &layout).unwrap();
    let events =
        numbers(texts).into_iter().zip(0..).map(|(v, n)| arguments.event(&[v.into(), Value::from(n)]).unwrap());
    (aggregates, events.collect())
}

fn typed() -> impl Aggregate<Decimal, Output: Debug + PartialEq> {
    let (v, size) = (|v: &Decimal| *v, |v: &Decimal| v.abs());
    (
        (count(), sum(v), average(v), standard_deviation(v), vwap(v, size), ohlc(v)),
        (min(v), max(v), first(v), last(v), min_by(v, size), max_by(v, size)),
        (list(v), distinct_count(v), top_n(2, v, size)),
    )
}

fn add<E, A: Aggregate<E>>(aggregate: &A, mut so_far: A::Accumulator, events: &[E], from: usize) -> A::Accumulator {
    for (index, event) in events.iter().enumerate().skip(from) {
        aggregate.add(&mut so_far, event, &Place { time: time(index), ..Place::default() }).unwrap();
    }
    so_far
}

/// The result after the stored events and the rest, and that of the same events taken afresh.
fn resumed_and_fresh<E, A: Aggregate<E>>(name: &str, aggregate: &A, events: &[E]) -> [Result<A::Output, Reject>; 2] {
    let resumed = add(aggregate, fixture(name), events, STORED);
    let resumed = codec::decode(&codec::encode(&resumed)).unwrap();
    [resumed, add(aggregate, Default::default(), events, 0)].map(|accumulator| aggregate.finish(&accumulator))
}

#[test]
fn typed_accumulators_go_on() {
    let [resumed, fresh] = resumed_and_fresh("typed", &typed(), &numbers(USUAL));
    assert_eq!(resumed.unwrap(), fresh.unwrap());
}

#[test]
fn those_of_a_select_list_go_on() {
    let (aggregates, events) = selected(EVERY_AGGREGATE, USUAL);
    for finished in resumed_and_fresh("selected", &aggregates, &events) {
        assert_eq!(
            Value::List(finished.unwrap().values[..].into()).to_json(),
            "[7,7,6,42.625,6.089285714285714286,11.87932252156782598,-7,30.125,2.5,4,1,2,[0,1,2,3,4,5,6],null,4]"
        );
    }
}

#[test]
fn a_sum_that_lost_a_term_gives_no_wrong_figure() {
    let [resumed, fresh] = resumed_and_fresh("typed-lost", &sum(|v: &Decimal| *v), &numbers(FAR_APART));
    assert!(resumed.unwrap_err().is_lost_result() && fresh.is_ok());
    let (aggregates, events) = selected("sum(v), stddev(v)", FAR_APART);
    let [resumed, fresh] = resumed_and_fresh("selected-lost", &aggregates, &events);
    assert!(resumed.unwrap_err().is_lost_result() && fresh.is_ok());
}

#[test]
fn a_redo_refuses_the_results_that_format_1_refused() {
    let dust = || ["12000000", "5.551115123125783e-17"].map(|text| text.parse::<Decimal>().unwrap());
    let given = || {
        let v = |v: &Decimal| *v;
        [
            harness::aggregate(sum(v), dust()).is_ok(),
            harness::aggregate(average(v), dust()).is_ok(),
            harness::aggregate(standard_deviation(v), dust()).is_ok(),
        ]
    };
    assert_eq!((given(), redo::scope(true, given)), ([true; 3], [false, true, false]));
}
