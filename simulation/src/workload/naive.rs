//! What a job must give, worked out the slow and plain way, with none of the engine's code.

use std::collections::BTreeMap;

use keyweir::format::Syntax;

use super::REFUSED;
use super::input::{Event, Input, UNTIMED};
use crate::checkers::expected::Expected;
use crate::world::PLANNED_PANIC;

/// A record that passed the first filter, or a stage's result.
#[derive(Clone)]
pub struct ModelRow {
    pub event: Event,
    /// The record as it was written, or the result's line.
    pub text: String,
    pub position: String,
    /// For a record, the latest time before it in its split, less the lag. A result is never late.
    pub watermark: i64,
    /// How many times every source had fallen silent before it could come.
    pub silences: usize,
}

impl ModelRow {
    /// A result that comes of this row, with its time.
    pub fn result(&self, text: String) -> Self {
        Self { event: self.event.clone(), text, position: String::new(), watermark: i64::MIN, silences: self.silences }
    }

    /// A result that comes of this row, with another time.
    pub fn result_at(&self, nanos: i64, text: String) -> Self {
        let mut result = self.result(text);
        result.event.nanos = nanos;
        result
    }
}

/// One key's events from `start` up to `end`, in order.
pub struct Window {
    pub start: i64,
    pub end: i64,
    pub rows: Vec<ModelRow>,
}

/// The input, and what has been made of it.
pub struct Naive {
    /// By source, split and position.
    pub input: Vec<ModelRow>,
    /// The time of the latest record, kept or not.
    pub latest: i64,
    /// Where the watermark comes to rest.
    pub watermark: i64,
    pub expected: Expected,
}

/// Causes have their own words, so only their kind is compared. A late or malformed record must be kept whole.
pub fn reject_line(position: &str, cause: &str, stage: Option<&str>, record: &str) -> String {
    // A query's steps are named after its stage.
    match stage.and_then(|stage| stage.split('/').next()) {
        _ if cause.contains(PLANNED_PANIC) => format!("{position} panicked"),
        _ if cause == REFUSED => format!("not written: {record}"),
        Some(stage) if cause == "late" => format!("{position} late for {stage}: {record}"),
        Some(stage) => format!("{position} refused by {stage}"),
        None => format!("{position} malformed: {record}"),
    }
}

/// Puts one stage's results in their order: by time, then key.
pub fn in_order(mut results: Vec<ModelRow>) -> Vec<ModelRow> {
    results.sort_by(|a, b| (a.event.nanos, &a.event.key).cmp(&(b.event.nanos, &b.event.key)));
    results
}

/// One key's events, cut wherever they pause for `gap`.
pub fn bursts(rows: &[ModelRow], gap: i64) -> impl Iterator<Item = &[ModelRow]> {
    rows.chunk_by(move |a, b| a.event.nanos == UNTIMED || b.event.nanos - a.event.nanos < gap)
}

impl Naive {
    pub fn new(input: &Input) -> Self {
        let expected = Expected { read: input.records().count() as u64, ..Expected::default() };
        let mut naive = Self { input: Vec::new(), latest: i64::MIN, watermark: i64::MAX, expected };
        for feed in &input.feeds {
            for (rank, split) in feed.splits.iter().enumerate() {
                let mut latest = None;
                for (index, record) in split.records.iter().enumerate() {
                    let (event, text) = (record.event.clone(), feed.text(record));
                    let position = format!("{}:{}", feed.split_name(rank), feed.line_number(index));
                    if record.is_malformed {
                        // Only its time is wrong in CSV, and a record that the filter drops needs none.
                        let is_reject = feed.syntax != Syntax::Csv || event.is_kept();
                        naive.expected.rejects.extend(is_reject.then(|| reject_line(&position, "", None, &text)));
                        continue;
                    }
                    let watermark = latest.zip(feed.lag_nanos()).map_or(i64::MIN, |(latest, lag)| latest - lag);
                    (latest, naive.latest) = (latest.max(Some(event.nanos)), naive.latest.max(event.nanos));
                    let silences = input.silences_before(record.act);
                    naive.input.extend(event.is_kept().then_some(ModelRow {
                        event,
                        text,
                        position,
                        watermark,
                        silences,
                    }));
                }
            }
        }
        let longest_lag = input.feeds.iter().filter(|feed| feed.is_live()).filter_map(|feed| feed.lag_nanos()).max();
        naive.watermark = longest_lag.map_or(i64::MAX, |lag| naive.latest - lag);
        naive
    }

    pub fn reject(&mut self, row: &ModelRow, stage: &str, cause: &str) {
        self.expected.rejects.push(reject_line(&row.position, cause, Some(stage), &row.text));
    }

    /// Each key's events that are not late for a stage, in order. `deadline` is the highest watermark at which an event
    /// of some time is still taken.
    pub fn by_key(
        &mut self,
        stage: &str,
        rows: Vec<ModelRow>,
        deadline: impl Fn(i64) -> i64,
    ) -> BTreeMap<String, Vec<ModelRow>> {
        let mut keys = BTreeMap::<_, Vec<_>>::new();
        for row in rows {
            if row.watermark > deadline(row.event.nanos) {
                self.reject(&row, stage, "late");
            } else {
                keys.entry(row.event.key.clone()).or_default().push(row);
            }
        }
        keys.values_mut().for_each(|rows| rows.sort_by_key(|row| row.event.nanos));
        keys
    }

    /// Each key's windows of `size` that start every `slide`.
    pub fn windows(&mut self, stage: &str, rows: Vec<ModelRow>, size: i64, slide: i64) -> Vec<Window> {
        let starts =
            move |time: i64| ((time - size).div_euclid(slide) + 1..=time.div_euclid(slide)).map(move |n| n * slide);
        let mut windows = BTreeMap::<_, Vec<_>>::new();
        for (key, rows) in self.by_key(stage, rows, |time| starts(time).next().map_or(i64::MAX, |at| at + size - 1)) {
            for row in rows {
                starts(row.event.nanos).for_each(|at| windows.entry((key.clone(), at)).or_default().push(row.clone()));
            }
        }
        windows.into_iter().map(|((_, start), rows)| Window { start, end: start + size, rows }).collect()
    }

    /// Each key's sessions.
    pub fn sessions(&mut self, stage: &str, rows: Vec<ModelRow>, gap: i64) -> Vec<Window> {
        let session = |rows: &[ModelRow]| Window {
            start: rows[0].event.nanos,
            end: rows[rows.len() - 1].event.nanos + gap,
            rows: rows.to_vec(),
        };
        self.by_key(stage, rows, |time| time).values().flat_map(|rows| bursts(rows, gap)).map(session).collect()
    }
}
