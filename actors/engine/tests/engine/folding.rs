//! A source folds a chunk's events into parts. That must change nothing but how much is logged.

use std::fmt::Debug;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use keyweir::aggregate::{count, first, max_by, ohlc, sum};
use keyweir::window::{Session, Sliding, Tumbling, Window};
use keyweir::{Aggregate, Decimal, Node, Pipeline, Rejected, Span, Timestamp, memory};
use serde::{Deserialize, Serialize, Serializer};

/// How many events the one test that counts them has had logged.
static LOGGED: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Event {
    key: u8,
    millis: i64,
    value: Decimal,
    #[serde(serialize_with = "counting")]
    is_counted: bool,
}

fn counting<S: Serializer>(is_counted: &bool, serializer: S) -> Result<S::Ok, S::Error> {
    LOGGED.fetch_add(usize::from(*is_counted), Relaxed);
    serializer.serialize_bool(*is_counted)
}

/// The results and the rejects. A chunk of one event is never folded.
async fn outcome<A>(events: &[Event], chunk: usize, window: impl Window, aggregate: A) -> (Vec<String>, Vec<Rejected>)
where
    A: Aggregate<Event, Output: Debug>,
{
    let (results, rejects) = (memory::sink(), memory::sink());
    let pipeline = Pipeline::new("folding").key_groups(2).reject_panics().rejects(rejects.clone());
    pipeline
        .read(memory::source(events.to_vec()).chunk_size(chunk))
        .event_time(|event| Timestamp::from_millis(event.millis), Duration::from_millis(20))
        .key_by(|event| &event.key)
        .window(window)
        .aggregate("windows", aggregate)
        .map(|window| format!("{window:?}"))
        .write(results.clone());
    Node::temporary().await.unwrap().submit(pipeline).await.unwrap().finished().await.unwrap();
    (results.results(), rejects.results())
}

async fn agrees_with_no_folding(window: impl Window + Clone) {
    let (mut random, mut now) = (fastrand::Rng::with_seed(1), -300);
    let event = |_| {
        now += if random.u8(..60) == 0 { 90 } else { random.i64(0..2) };
        let value = Decimal::new(random.i128(-50..50), random.u32(..3)).unwrap();
        Event { key: random.u8(..3), millis: now - random.i64(0..30), value, is_counted: true }
    };
    let events: Vec<_> = (0..600).map(event).collect();
    let value = |event: &Event| event.value;
    let aggregate = || (count(), sum(value), ohlc(value), first(value), max_by(|event: &Event| event.millis, value));
    LOGGED.store(0, Relaxed);
    let expected = outcome(&events, 1, window.clone(), aggregate()).await;
    let logged = LOGGED.swap(0, Relaxed);
    assert!(expected.0.len() > 20 && !expected.1.is_empty(), "{expected:?}");
    // A rejected event is serialised too, for its reject.
    assert_eq!(logged, events.len());
    assert_eq!(outcome(&events, 600, window.clone(), aggregate()).await, expected);
    assert!(LOGGED.load(Relaxed) < logged * 3 / 4, "{LOGGED:?} of {logged}");
    assert_eq!(outcome(&events, 37, window, aggregate()).await, expected);
}

#[tokio::test]
async fn every_window_gives_the_same_results_and_rejects_from_far_fewer_logged_events() {
    let millis = |count| Span::from(Duration::from_millis(count));
    agrees_with_no_folding(Tumbling::new(millis(40)).offset(millis(7))).await;
    agrees_with_no_folding(Sliding::new(millis(100), millis(40))).await;
    agrees_with_no_folding(Sliding::new(millis(45), millis(50))).await;
    agrees_with_no_folding(Session::with_gap(millis(30))).await;
}

fn of_one_window(values: &[&str]) -> Vec<Event> {
    values.iter().map(|value| Event { key: 1, millis: 5, value: value.parse().unwrap(), is_counted: false }).collect()
}

#[tokio::test]
async fn a_panic_in_an_aggregate_rejects_its_own_event_wherever_the_input_was_cut() {
    let events = of_one_window(&["1", "2", "13", "4"]);
    let aggregate = || sum(|event: &Event| if event.value == 13.into() { panic!("unlucky") } else { event.value });
    let expected = outcome(&events, 1, Tumbling::seconds(1), aggregate()).await;
    assert!(expected.0[0].ends_with("value: 7 }") && expected.1[0].position == "list 1:3", "{expected:?}");
    assert_eq!(outcome(&events, 4, Tumbling::seconds(1), aggregate()).await, expected);
}

#[tokio::test]
async fn a_sum_or_its_overflow_is_the_same_wherever_the_input_was_cut() {
    let cases = [
        (["9e37", "1e37", "1e-200"], None),
        (["1e37", "1e-200", "1e37"], Some("2e37")),
        (["1e30", "-1e30", "1e-50"], Some("1e-50")),
        (["1e-50", "1e30", "-1e30"], Some("1e-50")),
    ];
    for ((terms, total), chunk) in cases.iter().flat_map(|case| (1..=3).map(move |chunk| (case, chunk))) {
        let events = of_one_window(terms);
        let (results, rejects) = outcome(&events, chunk, Tumbling::seconds(1), sum(|event: &Event| event.value)).await;
        assert_eq!(results.len() + rejects.len(), 1, "{results:?} {rejects:?}");
        match total.map(|total| total.parse::<Decimal>().unwrap()) {
            Some(total) => assert!(results[0].ends_with(&format!("value: {total} }}")), "{results:?}"),
            None => assert!(rejects[0].cause.starts_with("overflow"), "{rejects:?}"),
        }
    }
}

#[tokio::test]
async fn chunks_that_are_dense_and_then_sparse_give_the_same_results() {
    let event = |at: i64| {
        let key = if at / 300 % 2 == 0 { at % 2 } else { at % 200 } as u8;
        Event { key, millis: at - at % 7 * 5, value: at.into(), is_counted: false }
    };
    let events: Vec<_> = (0..1500).map(event).collect();
    let aggregate = || (count(), ohlc(|event: &Event| event.value));
    let expected = outcome(&events, 1, Tumbling::new(Duration::from_millis(250)), aggregate()).await;
    assert!(expected.0.len() > 400 && !expected.1.is_empty(), "{expected:?}");
    assert_eq!(outcome(&events, 100, Tumbling::new(Duration::from_millis(250)), aggregate()).await, expected);
}
