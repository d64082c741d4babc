//! A job whose rules an operator changes, and what it must give when they change at given times.

use std::ops::Range;

use keyweir::rules::{Match, Rules};
use keyweir::{Stream, Timestamp};

use super::{duration, keyed};
use crate::workload::input::{Event, MS};
use crate::workload::naive::{ModelRow, Naive, in_order};
use crate::workload::rules::{ALL_RULES, Firing, firings, typed};

/// The name of the job, and of its stage.
pub const RULES: &str = "rules";
const FIRST_RULES: &str = "tsqa";
/// Shorter than some rules, so that it shows how far a new one looks back.
const KEEP: i64 = 1500 * MS;

/// From when the rules with this text judge.
pub struct ChangeMade {
    pub from: Timestamp,
    pub text: String,
}

fn compile(text: &str) -> Result<Rules<Event>, String> {
    text.chars().try_fold(Rules::new().keep(duration(KEEP)), |rules, name| Ok(rules.rule(typed(name)?)))
}

pub fn build(events: Stream<Event>) -> Stream<String> {
    let line = |found: Match| format!("{} {} {}", found.rule, found.key, found.time.as_nanos());
    keyed(events).rules_from(RULES, FIRST_RULES, compile).map(line)
}

/// The stretches of time in which a rule is in force without a break.
fn spans(rule: char, changes: &[ChangeMade]) -> Vec<Range<Timestamp>> {
    let (mut spans, mut since) = (Vec::new(), FIRST_RULES.contains(rule).then_some(Timestamp::MIN));
    for ChangeMade { from, text } in changes {
        match text.contains(rule) {
            true => since = since.or(Some(*from)),
            false => spans.extend(since.take().map(|since| since..*from)),
        }
    }
    spans.extend(since.map(|since| since..Timestamp::MAX));
    spans
}

pub fn expect(naive: &mut Naive, changes: &[ChangeMade]) -> Vec<ModelRow> {
    let mut results = Vec::new();
    for (key, rows) in naive.by_key(RULES, naive.input.clone(), |time| time) {
        let mut fired = Vec::new();
        for rule in ALL_RULES.chars() {
            for span in spans(rule, changes) {
                let kept_from =
                    rows.partition_point(|row| row.event.time() <= span.start.saturating_sub(duration(KEEP)));
                let counts = |it: &Firing| it.nanos <= naive.latest && span.contains(&Timestamp::from_nanos(it.nanos));
                fired.extend(firings(rule, &rows, kept_from).into_iter().filter(counts));
            }
        }
        fired.sort_by_key(Firing::order);
        results.extend(
            fired.iter().map(|it| rows[it.index].result_at(it.nanos, format!("{} {key} {}", it.rule, it.nanos))),
        );
    }
    in_order(results)
}
