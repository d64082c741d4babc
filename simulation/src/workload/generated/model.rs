//! What a generated job must give: each stage as a batch computation over all its input.

use super::{GeneratedJob, GeneratedKind, GeneratedStage, Origin};
use crate::checkers::expected::{Doubt, Doubts, Expected, ExpectedSink, ExpectedTable};
use crate::workload::input::{Event, Input, MS, UNTIMED};
use crate::workload::naive::{ModelRow, Naive, Window, bursts, in_order};
use crate::workload::rules::{Firing, firings};

/// The keys of a stage that regroups.
const GROUPS: u32 = 3;

/// All that a source or a stage gives.
#[derive(Clone, Default)]
struct Dataset {
    rows: Vec<ModelRow>,
    doubts: Doubts,
}

impl Dataset {
    fn regrouped(mut self) -> Self {
        self.rows.iter_mut().for_each(|row| row.event.key = format!("g{}", row.event.id % GROUPS));
        if !self.doubts.is_empty() {
            self.doubts = (0..GROUPS).map(|group| (format!("g{group}"), Doubt::Results)).collect();
        }
        self
    }
}

fn unix_ms(nanos: i64) -> String {
    if nanos == UNTIMED { "null".to_owned() } else { nanos.div_euclid(MS).to_string() }
}

/// Whether one of a key's events, which are in order, may come after a silence in which one as late was applied.
fn may_be_overtaken(rows: &[ModelRow]) -> bool {
    rows.windows(2).any(|pair| {
        pair[0].silences > pair[1].silences
            || pair[0].silences != pair[1].silences && pair[0].event.nanos == pair[1].event.nanos
    })
}

struct Model<'a> {
    job: &'a GeneratedJob,
    input: &'a Input,
    naive: Naive,
}

impl GeneratedJob {
    pub fn expect(&self, input: &Input) -> Expected {
        let mut model = Model { job: self, input, naive: Naive::new(input) };
        let records = Dataset { rows: std::mem::take(&mut model.naive.input), doubts: Doubts::new() };
        let mut streams: Vec<Dataset> = Vec::new();
        for stage in &self.stages {
            let read = if let Origin::Stage(index) = stage.from { &streams[index] } else { &records }.clone();
            streams.push(model.run(stage, if stage.regroups { read.regrouped() } else { read }));
        }
        let results = |origins: &Vec<Origin>| {
            let mut results = ExpectedSink { is_ordered: model.is_ordered(origins), ..ExpectedSink::default() };
            let mut rows = Vec::new();
            for origin in origins {
                let Origin::Stage(index) = origin else {
                    return ExpectedSink {
                        lines: records.rows.iter().map(|row| row.event.json()).collect(),
                        ..results
                    };
                };
                rows.extend(&streams[*index].rows);
                results.doubts.extend(streams[*index].doubts.clone());
            }
            rows.sort_by_key(|row| row.event.nanos);
            ExpectedSink { lines: rows.into_iter().map(|row| row.text.clone()).collect(), ..results }
        };
        let sinks = self.sinks.iter().map(results).collect();
        let table = match self.table {
            None => ExpectedTable::None,
            Some(sink) if self.sinks[sink] == [Origin::Sources] => {
                let keys = model.naive.by_key("", records.rows, |_| i64::MAX);
                ExpectedTable::Rows(
                    keys.iter().map(|(key, rows)| format!("{key} {}", rows[rows.len() - 1].event.json())).collect(),
                )
            }
            Some(sink) => ExpectedTable::LastOfSink(sink),
        };
        Expected { sinks, table, ..model.naive.expected }
    }
}

impl Model<'_> {
    /// Whether a sink of these gets its results in a fixed order.
    fn is_ordered(&self, origins: &[Origin]) -> bool {
        let waits_for_watermark = !self.input.falls_silent() && self.input.feeds.iter().all(|feed| feed.is_timed);
        match origins {
            [Origin::Sources] => self.input.feeds.len() == 1 && !self.input.is_endless(),
            [Origin::Stage(index)] => match &self.job.stages[*index].kind {
                GeneratedKind::RunningOnArrival => false,
                kind => kind.is_window() || waits_for_watermark,
            },
            _ => waits_for_watermark,
        }
    }

    fn run(&mut self, stage: &GeneratedStage, Dataset { rows, mut doubts }: Dataset) -> Dataset {
        doubts.values_mut().for_each(|doubt| *doubt = Doubt::Results);
        let (name, naive) = (&stage.name, &mut self.naive);
        let windows = match stage.kind {
            GeneratedKind::Tumbling { size } => naive.windows(name, rows, size, size),
            GeneratedKind::Sliding { size, slide } => naive.windows(name, rows, size, slide),
            GeneratedKind::Session { gap } => naive.sessions(name, rows, gap),
            _ => return self.run_each_key(stage, Dataset { rows, doubts }),
        };
        let is_given = |it: &&Window| it.end <= self.naive.watermark && !(stage.has_having && it.rows.len() == 1);
        Dataset { rows: in_order(windows.iter().filter(is_given).map(|it| self.window(it)).collect()), doubts }
    }

    /// A stage that takes each key's events one by one.
    fn run_each_key(&mut self, stage: &GeneratedStage, Dataset { rows, mut doubts }: Dataset) -> Dataset {
        let is_on_arrival = matches!(stage.kind, GeneratedKind::RunningOnArrival);
        let keys = self.naive.by_key(&stage.name, rows, |time| if is_on_arrival { i64::MAX } else { time });
        let takes_stamps = self.input.feeds.iter().any(|feed| feed.is_endless && !feed.is_timed);
        let mut results = Vec::new();
        for (key, rows) in keys {
            if is_on_arrival || takes_stamps && rows[0].event.nanos == UNTIMED || may_be_overtaken(&rows) {
                let keeps_totals =
                    matches!(stage.kind, GeneratedKind::RunningOnArrival | GeneratedKind::Running { expire: None });
                doubts.entry(key).or_insert(if keeps_totals { Doubt::Order } else { Doubt::Results });
            }
            results.extend(match &stage.kind {
                GeneratedKind::Distinct { within } => distinct(&rows, *within),
                GeneratedKind::Rules(letters) => self.matches(&rows, letters),
                GeneratedKind::Running { expire: Some(gap) } => {
                    bursts(&rows, *gap).flat_map(|it| self.running(it)).collect()
                }
                _ => self.running(&rows),
            });
        }
        Dataset { rows: in_order(results), doubts }
    }

    /// The sum of the values, and the fields that all aggregating stages give.
    fn totals(&self, rows: &[ModelRow]) -> (i64, String) {
        let sum = rows.iter().map(|row| row.event.value).sum();
        let count = |remainder| rows.iter().filter(|row| row.event.value % 3 == remainder).count() as i64;
        // Beside a multiple of 1e20, the multiples of 1e-25 are all rounded away.
        let wide = match (count(0) - count(1), count(2)) {
            _ if !self.job.has_wide_sum => String::new(),
            (0, 0) => r#","x":0"#.to_owned(),
            (0, small) => format!(r#","x":0.{}"#, format!("{small:025}").trim_end_matches('0')),
            (large, _) => format!(r#","x":{large}{:020}"#, 0),
        };
        (sum, format!(r#""n":{},"v":{sum}{wide}"#, rows.len()))
    }

    fn window(&self, Window { start, end, rows }: &Window) -> ModelRow {
        let (last, (sum, totals)) = (&rows[rows.len() - 1], self.totals(rows));
        let (Event { key, id, .. }, head) = (&last.event, rows[0].event.id);
        let bounds = format!(r#""window_start":{},"window_end":{}"#, unix_ms(*start), unix_ms(*end));
        let mut result =
            last.result_at(end - 1, format!(r#"{{"k":"{key}",{bounds},{totals},"head":{head},"id":{id}}}"#));
        // Only the watermark closes a window, so no silence changes the order of their results.
        (result.event.value, result.silences) = (sum, 0);
        result
    }

    fn running(&self, rows: &[ModelRow]) -> Vec<ModelRow> {
        let update = |(index, row): (usize, &ModelRow)| {
            let (Event { key, id, nanos, .. }, (sum, totals)) = (&row.event, self.totals(&rows[..=index]));
            let mut result = row.result(format!(r#"{{"k":"{key}","time":{},{totals},"id":{id}}}"#, unix_ms(*nanos)));
            result.event.value = sum;
            result
        };
        rows.iter().enumerate().map(update).collect()
    }

    fn matches(&self, rows: &[ModelRow], letters: &str) -> Vec<ModelRow> {
        let is_due = |it: &Firing| !it.is_absence || it.nanos < self.naive.watermark && it.nanos <= self.naive.latest;
        let mut fired: Vec<_> = letters.chars().flat_map(|rule| firings(rule, rows, 0)).filter(is_due).collect();
        fired.sort_by_key(Firing::order);
        let result = |Firing { rule, nanos, index, is_absence }| {
            let (Event { key, id, value, .. }, time) = (&rows[index].event, unix_ms(nanos));
            let line = format!(r#"{{"rule":"{rule}","k":"{key}","time":{time},"v":{value},"id":{id}}}"#);
            let mut result = rows[index].result_at(nanos, line);
            // An absence waits for the watermark, and later matches may be given in a silence before that comes.
            if is_absence && self.input.falls_silent() {
                result.silences = usize::MAX;
            }
            result
        };
        fired.into_iter().map(result).collect()
    }
}

fn distinct(rows: &[ModelRow], within: Option<i64>) -> Vec<ModelRow> {
    let mut passed: Vec<ModelRow> = Vec::new();
    for row in rows {
        let Event { key, id, nanos, value } = &row.event;
        if passed.last().is_none_or(|last| within.is_some_and(|within| nanos - last.event.nanos >= within)) {
            passed.push(row.result(format!(r#"{{"k":"{key}","v":{value},"id":{id}}}"#)));
        }
    }
    passed
}
