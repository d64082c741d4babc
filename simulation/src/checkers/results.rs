//! Results and rejects equal a naive computation, each once, and in order where an order is promised.

use keyweir::Summary;

use super::Violation;
use crate::workload::{Destination, Workload};

fn compare(what: &str, found: &[String], expected: &[String]) -> Result<(), Violation> {
    let Some(at) = (0..found.len().max(expected.len())).find(|&at| found.get(at) != expected.get(at)) else {
        return Ok(());
    };
    let message = format!(
        "{what} has {} lines, and should have {}; line {} is {:?}, and should be {:?}",
        found.len(),
        expected.len(),
        at + 1,
        found.get(at),
        expected.get(at)
    );
    Err(Violation { checker: "results", message })
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort_unstable();
    lines
}

fn check_sink(what: &str, sink: &Destination, expected: &[String], is_ordered: bool) -> Result<(), Violation> {
    let found =
        sink.lines().map_err(|message| Violation { checker: "results", message: format!("{what}: {message}") })?;
    if is_ordered { compare(what, &found, expected) } else { compare(what, &sorted(found), &sorted(expected.to_vec())) }
}

/// Whether as much has been written as should be, which is how an endless job is known to be through.
pub fn are_all_written(workload: &Workload) -> bool {
    let has = |sink: &Destination, count: usize| sink.lines().map_or(true, |lines| lines.len() >= count);
    let expected = &workload.expected;
    has(&workload.rejects, expected.rejects.len())
        && workload.sinks.iter().zip(&expected.sinks).all(|(sink, lines)| has(sink, lines.len()))
}

/// `summary` is that of a job that has finished, and `table` its table, if it has one.
pub fn check(workload: &Workload, summary: Option<&Summary>, table: &[String]) -> Result<(), Violation> {
    let expected = &workload.expected;
    for (number, (sink, lines)) in workload.sinks.iter().zip(&expected.sinks).enumerate() {
        check_sink(&format!("sink {}", number + 1), sink, lines, sink.writers == 1 && expected.is_ordered)?;
    }
    check_sink("the rejects sink", &workload.rejects, &expected.rejects, false)?;
    compare("the table", table, &expected.table)?;
    let Some(summary) = summary else { return Ok(()) };
    let counts =
        |read, rejects, written| [format!("{read} read"), format!("{rejects} rejects"), format!("{written} written")];
    let written = expected.sinks.iter().map(Vec::len).sum::<usize>() as u64;
    let read = workload.splits.iter().map(|split| split.len() as u64).sum::<u64>();
    let found = counts(summary.read, summary.late + summary.rejected, summary.written);
    compare("the summary", &found, &counts(read, expected.rejects.len() as u64, written))
}
