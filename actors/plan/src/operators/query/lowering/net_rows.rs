//! Whether an answer's changes are net as its step with state gives them, so that no further stage need gather them.
//!
//! A ranking or a grouping nets each key's changes for each tick. Those are the answer's, unless two of its rows can become one.

use keyweir_behaviours::Delivery;
use keyweir_behaviours::expression::Term;

use crate::Schema;
use crate::operators::query::origins::{Origin, arguments};
use crate::operators::query::steps::{Step, StepKind};

/// Whether that holds of the rows of the step at `last`, in a query with ticks.
pub(super) fn are_net(steps: &[Step], last: usize, tables: &[&Schema]) -> bool {
    // Other inputs may have rows before the first tick or after the last.
    let is_plain = |table: &&Schema| table.time.is_of_source && table.time.is_timed && table.time.changes.is_none();
    let mut keeping = steps.iter().enumerate().filter(|(_, step)| !step.keeps.is_empty());
    let (Some((index, step)), None) = (keeping.next(), keeping.next()) else { return false };
    let shows_key = match &step.kind {
        StepKind::GroupBy(group) => group.closes_at.is_none() && !group.is_total,
        StepKind::Rank(rank) => {
            let origin = |name: &str| Origin::of(steps, step.inputs[0], name);
            let is_within = |column: &str, name| origin(column)?.path_of(&origin(name)?);
            let is_shown = |name| rank.columns.iter().any(|column| column == name || is_within(column, name).is_some());
            rank.closes_at.is_none() && rank.partition.iter().flat_map(|part| part.term().fields()).all(is_shown)
        }
        _ => false,
    };
    let schedule = step.schedule;
    let is_by_tick =
        schedule.flush.has_ticks() && schedule.delivery == Delivery::EventTime && schedule.expire.is_none();
    let is_carried = |name: &String| !carriers(steps, (index, name), last).is_empty();
    shows_key && is_by_tick && tables.iter().all(is_plain) && step.layout.names().iter().all(is_carried)
}

/// The columns of the step at `last` that hold all of one `column` of an earlier step. There are none if rows may be added between.
fn carriers<'a>(steps: &'a [Step], column: (usize, &'a str), last: usize) -> Vec<&'a str> {
    let before = || carriers(steps, column, steps[last].inputs[0]);
    match &steps[last].kind {
        _ if last == column.0 => vec![column.1],
        StepKind::Filter(_) => before(),
        StepKind::Project(select) => {
            let before = before();
            select.names().filter(|name| select.term_of(name).is_some_and(|term| holds(term, &before))).collect()
        }
        _ => Vec::new(),
    }
}

/// Whether `term` holds all of any of `columns`.
fn holds(term: &Term, columns: &[&str]) -> bool {
    match arguments(term, "$record").or_else(|| arguments(term, "$object")) {
        Some(parts) => parts.iter().any(|part| holds(part, columns)),
        None => matches!(term, Term::Field(name) if columns.contains(&name.as_str())),
    }
}
