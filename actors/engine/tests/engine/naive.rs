//! Pipelines against a naive computation, on random out-of-order input.
//!
//! Each input runs under several layouts of key groups, threads and chunks. The last two decide how splits interleave.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use keyweir::aggregate::{count, list};
use keyweir::window::{Session, Sliding, Tumbling, Window, Windowed};
use keyweir::{Node, Pipeline, Span, Stream, Timestamp, memory};
use serde::{Deserialize, Serialize};

const SEEDS: u64 = 6;
/// Key groups, threads, and the most events in a chunk.
const LAYOUTS: [(u32, usize, usize); 3] = [(1, 1, 1_000), (3, 2, 5), (16, 4, 40)];

/// Times are in milliseconds. Ids rise with the split and the position in it, so they break ties as places do.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Event {
    id: u32,
    key: u8,
    time: i64,
}

/// A window or a running result: its end, key and start, and the ids of its events in order.
type Outcome = (i64, String, i64, Vec<u32>);

/// What a stage should make of some events: its results in order, and how many events are late.
type Expected = (Vec<Outcome>, u64);

struct Input {
    splits: Vec<Vec<Event>>,
    lag: Option<i64>,
}

impl Input {
    fn random(rng: &mut Rng) -> Self {
        let mut ids = 0..;
        let mut split = |rng: &mut Rng| {
            let (mut now, disorder) = (rng.i64(-300..0), rng.i64(1..40));
            let length = if rng.u8(..8) == 0 { 0 } else { rng.usize(50..150) };
            let event = |id| {
                now += if rng.u8(..30) == 0 { rng.i64(0..100) } else { rng.i64(0..5) };
                Event { id, key: rng.u8(..6), time: now - rng.i64(0..disorder) }
            };
            ids.by_ref().take(length).map(event).collect()
        };
        let splits = (0..rng.usize(2..5)).map(|_| split(rng)).collect();
        Self { splits, lag: (rng.u8(..4) > 0).then(|| rng.i64(0..25)) }
    }

    /// Each event with its watermark, in the order of their places.
    fn events(&self) -> Vec<(Event, i64)> {
        let mut events = Vec::new();
        for split in &self.splits {
            for (position, event) in split.iter().enumerate() {
                let latest = split[..position].iter().map(|earlier| earlier.time).max();
                events.push((*event, latest.zip(self.lag).map_or(i64::MIN, |(latest, lag)| latest - lag)));
            }
        }
        events.sort_by_key(|(event, _)| (event.time, event.id));
        events
    }

    fn read(&self, pipeline: &Pipeline, splits: &[Vec<Event>], chunk: usize) -> Stream<Event> {
        let lag = self.lag.map(|lag| Duration::from_millis(lag.unsigned_abs()));
        let source = memory::splits(splits.to_vec()).chunk_size(chunk);
        pipeline.read(source).event_time(|event| Timestamp::from_millis(event.time), lag)
    }
}

fn naive_windows(events: &[(Event, i64)], size: u32, slide: u32) -> Expected {
    let (size, slide) = (i64::from(size), i64::from(slide));
    let (mut windows, mut late) = (BTreeMap::<_, Vec<u32>>::new(), 0);
    for (event, watermark) in events {
        let starts = (event.time - size + 1..=event.time).filter(|start| start % slide == 0);
        if starts.clone().any(|start| start + size <= *watermark) {
            late += 1;
            continue;
        }
        starts
            .for_each(|start| windows.entry((start + size, event.key.to_string(), start)).or_default().push(event.id));
    }
    (windows.into_iter().map(|((end, key, start), ids)| (end, key, start, ids)).collect(), late)
}

/// Each key's events that are not below their watermark, and how many are.
fn in_time_by_key(events: &[(Event, i64)]) -> (BTreeMap<String, Vec<Event>>, u64) {
    let mut keys = BTreeMap::<_, Vec<Event>>::new();
    for (event, _) in events.iter().filter(|(event, watermark)| event.time >= *watermark) {
        keys.entry(event.key.to_string()).or_default().push(*event);
    }
    let late = events.len() - keys.values().map(Vec::len).sum::<usize>();
    (keys, late as u64)
}

fn ids(events: &[Event]) -> Vec<u32> {
    events.iter().map(|event| event.id).collect()
}

fn naive_sessions(events: &[(Event, i64)], gap: u32) -> Expected {
    let ((keys, late), gap) = (in_time_by_key(events), i64::from(gap));
    let mut sessions = Vec::new();
    for (key, events) in keys {
        for session in events.chunk_by(|earlier, later| later.time - earlier.time < gap) {
            sessions.push((session[session.len() - 1].time + gap, key.clone(), session[0].time, ids(session)));
        }
    }
    sessions.sort();
    (sessions, late)
}

fn naive_running(events: &[(Event, i64)]) -> Expected {
    let (keys, late) = in_time_by_key(events);
    let mut results = Vec::new();
    for (key, events) in keys {
        for (index, event) in events.iter().enumerate() {
            results.push((event.time, key.clone(), event.time, ids(&events[..=index])));
        }
    }
    results.sort();
    (results, late)
}

fn outcome(window: Windowed<Vec<u32>>) -> Outcome {
    (window.end.as_millis(), window.key.to_string(), window.start.as_millis(), window.value)
}

fn windows(events: Stream<Event>, name: &str, window: impl Window) -> Stream<Outcome> {
    events.key_by(|event| &event.key).window(window).aggregate(name, list(|event: &Event| event.id)).map(outcome)
}

fn running(events: Stream<Event>, name: &str) -> Stream<Outcome> {
    let updates = events.key_by(|event| &event.key).running(name, list(|event: &Event| event.id));
    updates.map(|update| (update.time.as_millis(), update.key.to_string(), update.time.as_millis(), update.value))
}

/// Checks that the streams that `build` makes hold what `model` says, in its order. Both get the same two random sizes.
/// The input is one source, or with `merges`, two.
async fn agrees(
    merges: bool,
    build: impl Fn(Stream<Event>, u32, u32) -> Vec<Stream<Outcome>>,
    model: impl Fn(&[(Event, i64)], u32, u32) -> Vec<Expected>,
) {
    for seed in 0..SEEDS {
        let mut rng = Rng::with_seed(seed);
        let (input, long, short) = (Input::random(&mut rng), rng.u32(10..60), rng.u32(3..25));
        let events = input.events();
        let expected = model(&events, long, short);
        for (groups, threads, chunk) in LAYOUTS {
            let case = format!("seed {seed}, {groups} groups, {threads} threads");
            let pipeline = Pipeline::new("naive").key_groups(groups);
            let (first, rest) = input.splits.split_at(if merges { 1 } else { input.splits.len() });
            let mut stream = input.read(&pipeline, first, rng.usize(1..=chunk));
            if merges {
                stream = stream.merge(input.read(&pipeline, rest, rng.usize(1..=chunk)));
            }
            let sinks: Vec<_> = expected.iter().map(|_| memory::sink()).collect();
            for (results, sink) in build(stream, long, short).into_iter().zip(&sinks) {
                results.write(sink.clone());
            }

            let node = Node::builder().in_memory().threads(threads).open().await.unwrap();
            let summary = node.submit(pipeline).await.unwrap().finished().await.unwrap();
            node.stop().await;

            for (sink, (results, _)) in sinks.iter().zip(&expected) {
                assert_eq!(&sink.results(), results, "{case}");
            }
            let late = expected.iter().map(|(_, late)| late).sum();
            assert_eq!((summary.read, summary.late), (events.len() as u64, late), "{case}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn tumbling_windows() {
    let build = |events, size, _| vec![windows(events, "tumbling", Tumbling::new(Span::millis(size)))];
    agrees(false, build, |events, size, _| vec![naive_windows(events, size, size)]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sliding_windows() {
    let build =
        |events, size, slide| vec![windows(events, "sliding", Sliding::new(Span::millis(size), Span::millis(slide)))];
    agrees(false, build, |events, size, slide| vec![naive_windows(events, size, slide)]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sessions() {
    let build = |events, _, gap| vec![windows(events, "sessions", Session::with_gap(Span::millis(gap)))];
    agrees(false, build, |events, _, gap| vec![naive_sessions(events, gap)]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn running_aggregates() {
    agrees(false, |events, _, _| vec![running(events, "running")], |events, _, _| vec![naive_running(events)]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_stages_in_a_row() {
    // The second stage lists the first one's counts, each marked with its key, under a new key: the count's parity.
    let counted = |key: &str, count: usize, end: i64| Event {
        id: key.parse::<u32>().unwrap() * 1_000 + count as u32,
        key: (count % 2) as u8,
        time: end - 1,
    };
    let build = |events: Stream<Event>, long, short| {
        let counts =
            events.key_by(|event| &event.key).window(Tumbling::new(Span::millis(short))).aggregate("first", count());
        let counts =
            counts.map(move |window| counted(window.key.as_str(), window.value as usize, window.end.as_millis()));
        vec![windows(counts, "second", Tumbling::new(Span::millis(long)))]
    };
    let model = |events: &[(Event, i64)], long, short| {
        let (first, late) = naive_windows(events, short, short);
        let counts: Vec<_> = first.iter().map(|(end, key, _, ids)| (counted(key, ids.len(), *end), i64::MIN)).collect();
        vec![(naive_windows(&counts, long, long).0, late)]
    };
    agrees(false, build, model).await;
}

fn fanned_out(mut events: Stream<Event>, size: u32, gap: u32) -> Vec<Stream<Outcome>> {
    vec![
        windows(events.branch(), "tumbling", Tumbling::new(Span::millis(size))),
        windows(events.branch(), "sessions", Session::with_gap(Span::millis(gap))),
        running(events, "running"),
    ]
}

fn naive_fan_out(events: &[(Event, i64)], size: u32, gap: u32) -> Vec<Expected> {
    vec![naive_windows(events, size, size), naive_sessions(events, gap), naive_running(events)]
}

#[tokio::test(flavor = "multi_thread")]
async fn fan_out_to_several_stages_and_sinks() {
    agrees(false, fanned_out, naive_fan_out).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn merged_sources() {
    agrees(true, fanned_out, naive_fan_out).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn merged_stages_reach_a_sink_by_time_then_stage_then_key() {
    let build = |mut events: Stream<Event>, size, gap| {
        let tumbling = windows(events.branch(), "first", Tumbling::new(Span::millis(size)));
        vec![tumbling.merge(windows(events, "second", Session::with_gap(Span::millis(gap))))]
    };
    let model = |events: &[(Event, i64)], size, gap| {
        let ((mut results, late), (sessions, more_late)) =
            (naive_windows(events, size, size), naive_sessions(events, gap));
        results.extend(sessions);
        results.sort_by_key(|(end, ..)| *end);
        vec![(results, late + more_late)]
    };
    agrees(false, build, model).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn merged_finite_sources_reach_a_sink_by_time_however_far_out_of_order() {
    let mut rng = Rng::with_seed(1);
    let times = [(); 2].map(|()| (0..2000).map(|second| second - rng.i64(0..500)).collect::<Vec<_>>());
    let (pipeline, results) = (Pipeline::new("merged"), memory::sink());
    let [first, second] = times.clone().map(|times| {
        let seconds = pipeline.read(memory::source(times).chunk_size(10));
        seconds.event_time(|second| Timestamp::from_seconds(*second), Duration::from_secs(1))
    });
    first.merge(second).write(results.clone());
    Node::temporary().await.unwrap().submit(pipeline).await.unwrap().finished().await.unwrap();
    let mut expected = times.concat();
    expected.sort_unstable();
    assert_eq!(results.results(), expected);
}
