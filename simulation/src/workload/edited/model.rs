//! What an edited job must give: records go through the text of their side of each cut, one by one.

use std::collections::BTreeMap;

use super::{EditedJob, Text, Totals};
use crate::checkers::expected::{Expected, ExpectedSink, ExpectedTable};
use crate::workload::input::{Event, Input, MS};

/// How long after an event the join looks for others, in milliseconds.
pub const REACH: i64 = 3000;

/// A record that the filter has kept.
struct Row<'a> {
    event: &'a Event,
    time: i64,
    value: i64,
    version: u32,
}

/// The version that each record went through, by what the witness wrote, if that shows proper cuts.
fn versions(witness: &[String], records: usize) -> Result<Vec<u32>, String> {
    let read = |line: &String| {
        let row: serde_json::Value = serde_json::from_str(line).unwrap_or_default();
        (row["id"].as_u64().unwrap_or(0), row["version"].as_u64().unwrap_or(0) as u32)
    };
    let mut seen: Vec<_> = witness.iter().map(read).collect();
    seen.sort_unstable();
    if let Some(id) = (1..=records.max(seen.len())).find(|id| seen.get(id - 1).is_none_or(|it| it.0 != *id as u64)) {
        return Err(format!("record {id} was lost, or the one before it repeated"));
    }
    match seen.windows(2).find(|pair| pair[0].1 > pair[1].1) {
        Some(pair) => Err(format!("record {} went through an older text than the one before it", pair[1].0)),
        None => Ok(seen.into_iter().map(|(_, version)| version).collect()),
    }
}

struct Model<'a> {
    job: &'a EditedJob,
    /// In the order in which they were read.
    rows: Vec<Row<'a>>,
    /// The greatest watermark that each version had.
    watermarks: Vec<i64>,
}

impl EditedJob {
    pub fn expect(&self, input: &Input, witness: &[String]) -> Result<Expected, String> {
        let events: Vec<_> = input.records().map(|record| &record.event).collect();
        let versions = versions(witness, events.len())?;
        let row = |(event, version): (&&'_ Event, &u32)| (event.nanos / MS, *version);
        let times: Vec<_> = events.iter().zip(&versions).map(row).collect();
        let watermark = |text: &Text| {
            let greatest = times.iter().filter(|(_, version)| *version <= text.version).map(|(time, _)| *time).max();
            greatest.map_or(i64::MIN, |time| time - text.lag)
        };
        let mut model = Model { job: self, rows: Vec::new(), watermarks: self.texts.iter().map(watermark).collect() };
        for (event, (time, version)) in events.into_iter().zip(times.iter().copied()) {
            let Text { floor, factor, .. } = self.texts[version as usize];
            model.rows.extend((event.value > floor).then_some(Row {
                event,
                time,
                value: event.value * factor,
                version,
            }));
        }
        let results = |name: String| match name.strip_prefix("running-").and_then(|since| since.parse().ok()) {
            Some(since) => ExpectedSink { lines: model.running(since), ..ExpectedSink::default() },
            None if name == "windows-out" => {
                ExpectedSink { lines: model.windows(), is_ordered: true, ..ExpectedSink::default() }
            }
            None if name == "pairs-out" => ExpectedSink { lines: model.pairs(), ..ExpectedSink::default() },
            None => ExpectedSink { lines: witness.to_vec(), ..ExpectedSink::default() },
        };
        let sinks = self.sinks().into_iter().map(results).collect();
        Ok(Expected { sinks, table: ExpectedTable::Rows(model.answer()), ..Expected::default() })
    }
}

impl Model<'_> {
    /// The text that is in force when the watermark gets to `time`.
    fn text_at(&self, time: i64) -> &Text {
        &self.job.texts
            [self.watermarks.iter().position(|watermark| *watermark >= time).expect("the last record is far ahead")]
    }

    /// A new aggregate has only the rows after its cut, and is NULL in a window that had others.
    fn fields(&self, totals: &Totals, version: u32, rows: &[&Row], is_window: bool) -> String {
        let field = |(name, since): &(&str, u32)| {
            let is_counted = |row: &&&Row| self.job.has_history || row.version >= *since;
            let values: Vec<_> = rows.iter().filter(is_counted).map(|row| row.value).collect();
            let value = match *name {
                _ if is_window && values.len() < rows.len() => None,
                "sum" => values.into_iter().reduce(|sum, value| sum + value),
                "max" => values.into_iter().max(),
                _ => values.into_iter().min(),
            };
            let value = value.map_or("null".to_owned(), |value| (value + totals.offset).to_string());
            format!(r#""{name}{}":{value},"#, totals.offset)
        };
        format!(r#"{}"n":{},"version":{version}"#, totals.aggregates.iter().map(field).collect::<String>(), rows.len())
    }

    fn windows(&self) -> Vec<String> {
        let mut windows = BTreeMap::<_, Vec<_>>::new();
        for row in &self.rows {
            let Text { size, windows: Totals { since, .. }, .. } = self.job.texts[row.version as usize];
            windows.entry(((row.time.div_euclid(size) + 1) * size, &row.event.key, since)).or_default().push(row);
        }
        let result = |((end, key, since), rows): ((i64, _, u32), Vec<_>)| {
            let text = self.text_at(end);
            let is_given = text.windows.since == since && (rows.len() > 1 || !text.has_having);
            let (start, fields) = (end - text.size, self.fields(&text.windows, text.version, &rows, true));
            is_given.then(|| format!(r#"{{"k":"{key}","window_start":{start},"window_end":{end},{fields}}}"#))
        };
        windows.into_iter().filter_map(result).collect()
    }

    /// The results of the life of the `running` stage that began with the version `since`.
    fn running(&self, since: u32) -> Vec<String> {
        let mut rows: Vec<_> = self.rows.iter().filter(|row| row.version >= since).collect();
        if !self.job.runs_on_arrival {
            rows.sort_by_key(|row| row.time);
        }
        let result = |(index, row): (usize, &&Row)| {
            let text = if self.job.runs_on_arrival {
                &self.job.texts[row.version as usize]
            } else {
                self.text_at(row.time + 1)
            };
            let totals = text.running.as_ref().filter(|totals| totals.since == since)?;
            let own: Vec<_> = rows[..=index].iter().copied().filter(|other| other.event.key == row.event.key).collect();
            Some(format!(
                r#"{{"k":"{}","time":{},{}}}"#,
                row.event.key,
                row.time,
                self.fields(totals, text.version, &own, false)
            ))
        };
        rows.iter().enumerate().filter_map(result).collect()
    }

    fn pairs(&self) -> Vec<String> {
        let is_near = |(l, r): &(&Row, &Row)| l.event.key == r.event.key && (1..=REACH).contains(&(r.time - l.time));
        let result = |(l, r): (&Row, &Row)| {
            let wider = self.text_at(r.time + 1).wider_since.map(|since| match l.version >= since {
                true => format!(r#","w":{}"#, l.event.value + 1),
                false => r#","w":null"#.to_owned(),
            });
            format!(r#"{{"id":{},"other":{},"v":{}{}}}"#, l.event.id, r.event.id, l.value, wider.unwrap_or_default())
        };
        self.rows.iter().flat_map(|l| self.rows.iter().map(move |r| (l, r))).filter(is_near).map(result).collect()
    }

    /// Every row is as the last text has it, whether or not its key has had an event since.
    fn answer(&self) -> Vec<String> {
        let (text, mut keys) = (&self.job.texts[self.job.texts.len() - 1], BTreeMap::<_, Vec<_>>::new());
        self.rows.iter().for_each(|row| keys.entry(&row.event.key).or_default().push(row));
        let row = |(key, rows): (_, Vec<_>)| {
            format!(r#"{key} {{"k":"{key}",{}}}"#, self.fields(&text.answer, text.version, &rows, false))
        };
        keys.into_iter().map(row).collect()
    }
}
