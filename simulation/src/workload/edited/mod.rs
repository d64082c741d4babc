//! A job file that is edited at random while it runs.
//!
//! One sink, the *witness*, writes each record's id with the version of the text that it went through. That shows where
//! the cuts fell, and the model works out from it what every other sink must hold.

mod model;

use std::time::Duration;

use keyweir::format::Syntax;

use super::generated::list;
use super::input::{Event, Feed, FeedSplit, Input, MS, Record};
use super::{Size, TABLE};

/// Records are about this far apart, in milliseconds, and no more than two places out of order.
const SPACING: i64 = 400;
const AGGREGATES: [&str; 3] = ["sum", "max", "min"];
const WITNESS: &str = "witness";

/// A stage that aggregates.
#[derive(Clone, Debug, Default)]
struct Totals {
    /// The version with which it last started empty.
    since: u32,
    /// Those beside `count(*)`, each with the version that added it.
    aggregates: Vec<(&'static str, u32)>,
    /// What its columns add to their aggregates. It is in their names too.
    offset: i64,
}

/// One version of the job.
#[derive(Clone, Debug, Default)]
struct Text {
    version: u32,
    key_groups: u32,
    lag: i64,
    /// The filter keeps greater values, and a map then multiplies them.
    floor: i64,
    factor: i64,
    size: i64,
    has_having: bool,
    windows: Totals,
    running: Option<Totals>,
    /// An updating answer, which is kept in the table.
    answer: Totals,
    /// The version from which the join gives, and so stores, one more field.
    wider_since: Option<u32>,
    /// What the edit that made it must be allowed to drop.
    dropped: Vec<&'static str>,
}

pub struct EditedJob {
    texts: Vec<Text>,
    /// Whether it keeps a history that is longer than its input, so that a new aggregate is filled in.
    pub has_history: bool,
    has_windows_in_sql: bool,
    runs_on_arrival: bool,
}

impl Totals {
    /// It always has a sum, so that its history always has the field.
    fn new(version: u32) -> Self {
        Self { since: version, aggregates: vec![("sum", version)], offset: 0 }
    }

    fn edit(&mut self, version: u32, has_history: bool, random: &mut fastrand::Rng) {
        let name = AGGREGATES[random.usize(usize::from(has_history)..AGGREGATES.len())];
        match self.aggregates.iter().position(|(known, _)| *known == name) {
            _ if random.u8(..4) == 0 => self.offset = random.i64(0..3),
            Some(at) => drop(self.aggregates.remove(at)),
            None => self.aggregates.push((name, version)),
        }
        random.shuffle(&mut self.aggregates);
    }

    fn select(&self, version: u32) -> String {
        let offset = self.offset;
        let columns = self.aggregates.iter().map(|(name, _)| format!("{name}(v) + {offset} AS {name}{offset}, "));
        format!("{}count(*) AS n, {version} AS version", columns.collect::<String>())
    }
}

impl Text {
    fn edited(&self, has_history: bool, random: &mut fastrand::Rng) -> Self {
        let version = self.version + 1;
        let mut next = Self { version, dropped: Vec::new(), ..self.clone() };
        for kind in (0..12).filter(|_| random.u8(..4) == 0).collect::<Vec<_>>() {
            match kind {
                0 => next.key_groups = random.u32(1..=3),
                1 => next.lag = SPACING * random.i64(3..=8),
                2 => next.floor = random.i64(0..40),
                3 => next.factor = random.i64(1..4),
                4 => next.has_having = random.bool(),
                5 | 6 if next.windows.aggregates == self.windows.aggregates => {
                    next.windows.edit(version, has_history, random)
                }
                7 => next.running.iter_mut().for_each(|totals| totals.edit(version, has_history, random)),
                8 if self.running.is_none() => next.running = Some(Totals::new(version)),
                8 if random.bool() => (next.running, next.dropped) = (None, vec!["running"]),
                9 => next.answer.edit(version, has_history, random),
                10 => next.wider_since = self.wider_since.or(Some(version)),
                11 if random.bool() => {
                    (next.size, next.windows) = (self.size + SPACING, Totals::new(version));
                    next.dropped.push("windows");
                }
                _ => {}
            }
        }
        next
    }

    /// The name of the sink of its `running` stage. Each life of that has its own.
    fn running_sink(&self) -> Option<String> {
        self.running.as_ref().map(|totals| format!("running-{}", totals.since))
    }
}

impl EditedJob {
    pub fn new(size: Size, random: &mut fastrand::Rng) -> Self {
        let has_history = random.u8(..3) == 0;
        let mut texts = vec![Text {
            key_groups: size.key_groups,
            lag: 4 * SPACING,
            factor: 1,
            size: SPACING * random.i64(5..60),
            windows: Totals::new(0),
            running: random.bool().then(|| Totals::new(0)),
            answer: Totals::new(0),
            ..Text::default()
        }];
        for last in 0..random.usize(1..=4) {
            texts.push(texts[last].edited(has_history, random));
        }
        Self { texts, has_history, has_windows_in_sql: random.bool(), runs_on_arrival: random.bool() }
    }

    /// One endless split. No two records have the same time, none is late, and the last closes every window.
    pub fn input(size: Size, random: &mut fastrand::Rng) -> Input {
        let count = size.records as i64;
        let record = |index: i64| {
            let is_last = index == count - 1;
            let millis = (index - random.i64(0..=2)) * SPACING + index + if is_last { 1_000_000 } else { 0 };
            let (key, value) = (format!("k{}", random.u32(..size.keys)), if is_last { 0 } else { random.i64(-5..100) });
            Record {
                event: Event { id: index as u32 + 1, key, nanos: millis * MS, value },
                is_malformed: false,
                available_at: size.span * index as u32 / count as u32,
                act: 0,
                follows_silence: false,
            }
        };
        let splits = vec![FeedSplit { records: (0..count).map(record).collect(), ..FeedSplit::default() }];
        let (idle, syntax) = (Duration::from_secs(10), Syntax::JsonLines);
        let feed = Feed { name: "a", is_endless: true, is_timed: true, lag: None, idle, syntax, splits };
        Input { feeds: vec![feed], ..Input::default() }
    }

    pub fn last_version(&self) -> u32 {
        self.texts.len() as u32 - 1
    }

    /// Whether `version` has a shorter lag than the one before. That moves the watermark once the source is read again.
    pub fn shortens_lag(&self, version: u32) -> bool {
        self.texts[version as usize].lag < self.texts[version as usize - 1].lag
    }

    /// The stages that the edit which makes `version` costs their state.
    pub fn dropped(&self, version: u32) -> &[&'static str] {
        &self.texts[version as usize].dropped
    }

    /// The names of all the sinks that it ever has, but its table.
    pub fn sinks(&self) -> Vec<String> {
        let mut running: Vec<_> = self.texts.iter().filter_map(Text::running_sink).collect();
        running.dedup();
        [WITNESS, "windows-out", "pairs-out"].map(str::to_owned).into_iter().chain(running).collect()
    }

    /// The file of a version, but for its name and its copies.
    pub fn text(&self, version: u32) -> String {
        let text = &self.texts[version as usize];
        let Text { key_groups, lag, floor, factor, size, .. } = text;
        let sql = |name, query: String| format!(r#"type = "sql", name = "{name}", query = "{query}""#);
        let select = text.windows.select(version);
        let windows = if self.has_windows_in_sql {
            let having = if text.has_having { " HAVING count(*) > 1" } else { "" };
            let rest =
                format!("FROM TUMBLE(e, t, INTERVAL '{size} milliseconds') GROUP BY k, window_start, window_end");
            sql("windows", format!("SELECT k, window_start, window_end, {select} {rest}{having}"))
        } else {
            let having = if text.has_having { r#", having = "n > 1""# } else { "" };
            format!(
                r#"type = "tumbling", name = "windows", from = "e", key = "k", size = "{size}ms", select = "{select}"{having}"#
            )
        };
        let wider = if text.wider_since.is_some() { ", l.w AS w" } else { "" };
        let near = format!("l.k = r.k AND r.t > l.t AND r.t <= l.t + INTERVAL '{} milliseconds'", model::REACH);
        let mut stages = vec![
            format!(r#"type = "map", name = "seen", from = "a", select = "id, {version} AS version""#),
            format!(r#"type = "filter", name = "kept", from = "a", where = "v > {floor}""#),
            format!(r#"type = "map", name = "e", from = "kept", select = "id, k, t, v * {factor} AS v, v + 1 AS w""#),
            windows,
            sql("answer", format!("SELECT k, {} FROM e GROUP BY k", text.answer.select(version))) + r#", emit = "now""#,
            sql("pairs", format!("SELECT l.id AS id, r.id AS other, l.v AS v{wider} FROM e l JOIN e r ON {near}")),
        ];
        let sink = |name: &str, from: &str| {
            format!(
                r#"type = "file", name = "{name}", from = "{from}", path = "{name}.jsonl", time_format = "unix_ms""#
            )
        };
        let mut sinks = vec![sink(WITNESS, "seen"), sink("windows-out", "windows"), sink("pairs-out", "pairs")];
        sinks.push(format!(r#"type = "table", name = "{TABLE}", from = "answer", key = "k""#));
        if let Some((totals, name)) = text.running.as_ref().zip(text.running_sink()) {
            let (select, order) =
                (totals.select(version), if self.runs_on_arrival { r#", order = "arrival""# } else { "" });
            stages.push(format!(
                r#"type = "running", name = "running", from = "e", key = "k", select = "{select}"{order}"#
            ));
            sinks.push(sink(&name, "running"));
        }
        let source = format!(
            r#"type = "file", name = "a", path = "a", format = "jsonl", time = "t", time_unit = "ms", lag = "{lag}ms""#
        );
        let history = if self.has_history { "history = \"1d\"\n" } else { "" };
        format!(
            "key_groups = {key_groups}\n{history}{}{}{}",
            list("source", &[source]),
            list("stage", &stages),
            list("sink", &sinks)
        )
    }
}
