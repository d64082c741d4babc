//! Each record is something that happens to a table, whose stage must give the whole rows that come and go.

use std::collections::BTreeMap;

use keyweir::display::object;
use keyweir::{Stream, Value};

use crate::workload::input::Event;
use crate::workload::naive::{ModelRow, Naive};

const ROWS: u32 = 37;

enum Action {
    /// It leaves the row's large value alone unless `is_whole`.
    Put {
        from: u32,
        to: u32,
        is_whole: bool,
    },
    Delete(u32),
    Whole(&'static str),
}

/// Only what follows a row's insertion at once may leave out its large value.
fn actions(event: &Event) -> Vec<Action> {
    let (row, other) = (event.id % ROWS, event.id / 3 % ROWS);
    let put = Action::Put { from: row, to: row, is_whole: true };
    match (event.id % 101, event.value % 5) {
        (0, _) => vec![Action::Whole("t")],
        (30, _) => vec![Action::Whole("snapshot_start")],
        (60, _) => vec![Action::Whole("snapshot_end")],
        (_, 0) => vec![Action::Delete(row)],
        (_, 1) => vec![put, Action::Put { from: row, to: other, is_whole: false }],
        _ => vec![put],
    }
}

fn message(event: &Event, action: &Action) -> Value {
    let key = |id: u32| object([("id", i64::from(id).into())]);
    match *action {
        Action::Whole(op) => object([("op", op.into())]),
        Action::Delete(id) => object([("op", "d".into()), ("before", key(id))]),
        Action::Put { from, to, is_whole } => {
            let large = if is_whole { event.key.as_str() } else { "__debezium_unavailable_value" };
            let row = object([("id", i64::from(to).into()), ("v", (event.value / 50).into()), ("large", large.into())]);
            object([("op", "u".into()), ("before", key(from)), ("after", row)])
        }
    }
}

pub fn build(events: Stream<Event>) -> Stream<String> {
    let messages = events.flat_map(|event| actions(&event).iter().map(|it| message(&event, it)).collect::<Vec<_>>());
    messages.changes("rows", ["id"]).map(|change| format!("{} {}", change.sign(), change.row().to_json()))
}

pub fn expect(naive: &mut Naive) -> Vec<ModelRow> {
    // Each row's JSON, and whether it has been put since the last snapshot began.
    let (mut table, mut results) = (BTreeMap::<u32, (String, bool)>::new(), Vec::new());
    for row in &naive.input {
        for action in actions(&row.event) {
            let before: Vec<_> = table.values().map(|(json, _)| json.clone()).collect();
            match action {
                Action::Whole("t") => table.clear(),
                Action::Whole("snapshot_start") => table.values_mut().for_each(|(_, is_seen)| *is_seen = false),
                Action::Whole(_) => table.retain(|_, (_, is_seen)| *is_seen),
                Action::Delete(id) => drop(table.remove(&id)),
                Action::Put { from, to, .. } => {
                    table.remove(&from);
                    let Event { value, key, .. } = &row.event;
                    table.insert(to, (format!(r#"{{"id":{to},"v":{},"large":"{key}"}}"#, value / 50), true));
                }
            }
            let after: Vec<_> = table.values().map(|(json, _)| json.clone()).collect();
            for (sign, rows, others) in [(-1, &before, &after), (1, &after, &before)] {
                results
                    .extend(rows.iter().filter(|it| !others.contains(it)).map(|it| row.result(format!("{sign} {it}"))));
            }
        }
    }
    results
}
