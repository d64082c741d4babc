//! What a job must give, worked out the slow and plain way, with none of the engine's code.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::input::{Event, Record};
use super::{Change, JobKind, PLANNED_PANIC};

#[derive(Default)]
pub struct Expected {
    /// The lines of each sink.
    pub sinks: Vec<Vec<String>>,
    pub is_ordered: bool,
    pub rejects: Vec<String>,
    pub table: Vec<String>,
}

/// An event that passed the first filter.
#[derive(Clone)]
pub struct Seen {
    pub event: Event,
    pub position: String,
    /// The latest time before it in its split, less the lag.
    pub watermark: i64,
}

/// A result: its time in half milliseconds, so that a window's can lie just before its end; its key; and its line.
pub type Timed = (i64, String, String);

/// The input in the order in which a finite source reads it, and what has been made of it.
pub struct Naive {
    pub input: Vec<Seen>,
    /// The time of the latest record, kept or not.
    pub latest: i64,
    pub changes: Vec<Change>,
    pub expected: Expected,
}

/// A panic's cause names the stage, and a behaviour's has its own words, so only the kind is compared.
pub fn reject_line(position: &str, cause: &str) -> String {
    let kind = if cause.contains(PLANNED_PANIC) {
        "panic"
    } else if matches!(cause, "late" | "malformed") {
        cause
    } else {
        "other"
    };
    format!("{position} {kind}")
}

pub fn compute(job: &JobKind, splits: &[Arc<[Record]>], lag: Option<Duration>, changes: Vec<Change>) -> Expected {
    let expected = Expected { is_ordered: true, ..Expected::default() };
    let mut naive = Naive { input: Vec::new(), latest: i64::MIN, changes, expected };
    for (rank, records) in splits.iter().enumerate() {
        let mut latest = None;
        for (index, record) in records.iter().enumerate() {
            let position = format!("s{rank}:{}", index + 1);
            let Some(event) = record.event.clone() else {
                naive.expected.rejects.push(reject_line(&position, "malformed"));
                continue;
            };
            let watermark = latest.zip(lag).map_or(i64::MIN, |(latest, lag): (i64, _)| latest - lag.as_millis() as i64);
            latest = latest.max(Some(event.millis));
            naive.latest = naive.latest.max(event.millis);
            naive.input.extend(event.is_kept().then_some(Seen { event, position, watermark }));
        }
    }
    (job.expect)(&mut naive);
    naive.expected
}

impl Naive {
    pub fn reject(&mut self, seen: &Seen, cause: &str) {
        self.expected.rejects.push(reject_line(&seen.position, cause));
    }

    /// Each key's events that are not late for one stage, in order. `deadline` is the highest watermark, in
    /// milliseconds, at which an event of some time is still taken.
    pub fn by_key(&mut self, deadline: impl Fn(i64) -> i64) -> BTreeMap<String, Vec<Seen>> {
        let mut keys = BTreeMap::<_, Vec<_>>::new();
        for seen in self.input.clone() {
            if seen.watermark > deadline(seen.event.millis) {
                self.reject(&seen, "late");
            } else {
                keys.entry(seen.event.key.clone()).or_default().push(seen);
            }
        }
        keys.values_mut().for_each(|events| events.sort_by_key(|seen| seen.event.millis));
        keys
    }

    /// Each key's windows of `size` that start every `slide`, as (key, start, events).
    pub fn windows(&mut self, size: i64, slide: i64) -> Vec<(String, i64, Vec<Event>)> {
        let starts = move |time: i64| (time - size + 1..=time).filter(move |start| start.rem_euclid(slide) == 0);
        let mut windows = BTreeMap::<_, Vec<_>>::new();
        for (key, events) in self.by_key(|time| starts(time).next().map_or(i64::MAX, |start| start + size - 1)) {
            for Seen { event, .. } in events {
                starts(event.millis)
                    .for_each(|start| windows.entry((key.clone(), start)).or_default().push(event.clone()));
            }
        }
        windows.into_iter().map(|((key, start), events)| (key, start, events)).collect()
    }

    /// Gives the next sink the results of some stages, by time, then stage, then key.
    pub fn write(&mut self, stages: impl IntoIterator<Item = Vec<Timed>>) {
        let tagged =
            stages.into_iter().enumerate().flat_map(|(stage, results)| results.into_iter().map(move |it| (stage, it)));
        let mut results: Vec<_> = tagged.collect();
        results.sort_by_key(|(stage, (time, key, _))| (*time, *stage, key.clone()));
        self.expected.sinks.push(results.into_iter().map(|(_, (_, _, line))| line).collect());
    }
}
