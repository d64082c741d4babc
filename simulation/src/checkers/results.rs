//! Results equal a naive computation, each once, and in order where an order is promised. So do the rejects, the table
//! and the summary. Where timing decides a key's results, what must hold whatever the timing is checked.

use std::collections::BTreeMap;

use keyweir::Summary;
use serde_json::Value;

use super::Violation;
use super::expected::{Doubt, Expected, ExpectedSink, ExpectedTable};

/// What a job has written.
pub struct Written {
    pub sinks: Vec<SinkContents>,
    /// Only a job with a sink for its rejects has these.
    pub rejects: Option<SinkContents>,
}

/// What the reader of one sink sees.
pub struct SinkContents {
    /// The error says why they can't be told apart.
    pub lines: Result<Vec<String>, String>,
    pub writers: u32,
}

/// What a user can ask a job.
#[derive(Debug)]
pub struct Answers {
    /// Only a job that has finished has one.
    pub summary: Option<Summary>,
    /// Each key of its table and its row, after a space.
    pub table: Vec<String>,
    /// The rejects that it keeps.
    pub rejects: Vec<String>,
    /// How many events it applied after later ones.
    pub out_of_order: u64,
}

fn compare(what: &str, found: &[String], expected: &[String]) -> Result<(), String> {
    let Some(at) = (0..found.len().max(expected.len())).find(|&at| found.get(at) != expected.get(at)) else {
        return Ok(());
    };
    let line = |lines: &[String]| lines.get(at).cloned().unwrap_or_else(|| "missing".to_owned());
    Err(format!(
        "{what} has {} lines, and should have {}; line {} is {}, and should be {}",
        found.len(),
        expected.len(),
        at + 1,
        line(found),
        line(expected)
    ))
}

fn compare_in_any_order(what: &str, found: &[String], expected: &[String]) -> Result<(), String> {
    let sorted = |lines: &[String]| {
        let mut lines = lines.to_vec();
        lines.sort_unstable();
        lines
    };
    compare(what, &sorted(found), &sorted(expected))
}

/// The key of a generated job's result.
fn key_of(line: &str) -> &str {
    line.split_once(r#""k":""#).and_then(|(_, rest)| rest.split('"').next()).unwrap_or_default()
}

/// What a `running` stage's results for one key have in common, in whichever order it took the events: each event gives
/// one at its own time, they count up from 1, and the last has the totals. `untimed` events get their time on arrival.
fn regardless_of_order(results: &[Value], untimed: &[&Value]) -> Vec<String> {
    let mut facts = Vec::new();
    for result in results {
        let (id, count) = (&result["id"], &result["n"]);
        facts.push(format!("event {id} at {}", if untimed.contains(&id) { &Value::Null } else { &result["time"] }));
        facts.push(format!("count {count}"));
        facts.extend((*count == results.len()).then(|| format!("totals {} and {}", result["v"], result["x"])));
    }
    facts
}

fn check_sink(what: &str, sink: &SinkContents, expected: &ExpectedSink) -> Result<(), String> {
    let found = sink.lines.clone().map_err(|message| format!("{what}: {message}"))?;
    let certain = |lines: &[String]| -> Vec<_> {
        lines.iter().filter(|line| !expected.doubts.contains_key(key_of(line))).cloned().collect()
    };
    let compare = if sink.writers == 1 && expected.is_ordered { compare } else { compare_in_any_order };
    compare(what, &certain(&found), &certain(&expected.lines))?;
    for (key, _) in expected.doubts.iter().filter(|(_, doubt)| **doubt == Doubt::Order) {
        let parse = |lines: &[String]| -> Vec<Value> {
            let own = lines.iter().filter(|line| key_of(line) == key);
            own.map(|line| serde_json::from_str(line).unwrap_or_default()).collect()
        };
        let (found, expected) = (parse(&found), parse(&expected.lines));
        let untimed: Vec<_> = expected.iter().filter(|it| it["time"].is_null()).map(|it| &it["id"]).collect();
        let [found, expected] = [&found, &expected].map(|results| regardless_of_order(results, &untimed));
        compare_in_any_order(&format!("what {what} says of {key}"), &found, &expected)?;
    }
    Ok(())
}

fn by(checker: &'static str) -> impl Fn(String) -> Violation {
    move |message| Violation { checker, message }
}

/// Checks what the job has written.
pub fn check_sinks(expected: &Expected, written: &Written) -> Result<(), Violation> {
    let mut sinks = (1..).zip(written.sinks.iter().zip(&expected.sinks));
    sinks
        .try_for_each(|(number, (sink, expected))| check_sink(&format!("sink {number}"), sink, expected))
        .map_err(by("results"))
}

/// Checks all that the job has given. A record that was dropped shows in the rejects, so those come first.
pub fn check(expected: &Expected, written: &Written, answers: &Answers) -> Result<(), Violation> {
    compare_in_any_order("the job's list of rejects", &answers.rejects, &expected.rejects).map_err(by("rejects"))?;
    if let Some(sink) = &written.rejects {
        let compared =
            sink.lines.clone().and_then(|found| compare_in_any_order("the rejects sink", &found, &expected.rejects));
        compared.map_err(by("rejects"))?;
    }
    check_sinks(expected, written)?;
    // A result that came behind the next stage's watermark would be counted here, and not rejected.
    if answers.out_of_order > 0 && expected.sinks.iter().all(|results| results.doubts.is_empty()) {
        return Err(by("results")(format!("{} events were out of order, and none can be", answers.out_of_order)));
    }
    let written: Vec<_> = written.sinks.iter().map(|sink| sink.lines.clone().unwrap_or_default()).collect();
    let rows = match &expected.table {
        ExpectedTable::None => Vec::new(),
        ExpectedTable::Rows(rows) => rows.clone(),
        ExpectedTable::LastOfSink(sink) => {
            let last: BTreeMap<_, _> = written[*sink].iter().map(|line| (key_of(line), line)).collect();
            last.iter().map(|(key, line)| format!("{key} {line}")).collect()
        }
    };
    compare("the table", &answers.table, &rows).map_err(by("tables hold the latest"))?;
    let Some(summary) = &answers.summary else { return Ok(()) };
    let counts =
        |read, rejects, written| [format!("{read} read"), format!("{rejects} rejects"), format!("{written} written")];
    let written: usize = written.iter().map(Vec::len).sum();
    let found = counts(summary.read, summary.late + summary.rejected, summary.written);
    compare("the summary", &found, &counts(expected.read, expected.rejects.len() as u64, written as u64))
        .map_err(by("results"))
}
