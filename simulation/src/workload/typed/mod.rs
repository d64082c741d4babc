//! The jobs that no job file can say. Each is built on the public library, beside a naive computation of its results.

pub(super) mod changing_rules;
mod changing_table;
mod clocked;
mod join;

use std::collections::BTreeMap;
use std::time::Duration;

use keyweir::builtin::{HealthMonitor, StatefulMap};
use keyweir::{Keyed, Stream};
use serde::Deserialize;

use super::input::{Event, MS};
use super::naive::{ModelRow, Naive, Window, bursts, in_order};
use crate::world::PLANNED_PANIC;

pub struct TypedJob {
    pub name: &'static str,
    /// Whether all its results come without the input ending.
    pub may_be_endless: bool,
    /// Whether its results come in a fixed order.
    pub is_ordered: bool,
    pub build: fn(Stream<Event>) -> Stream<String>,
    pub expect: fn(&mut Naive) -> Vec<ModelRow>,
}

const fn job(
    name: &'static str,
    build: fn(Stream<Event>) -> Stream<String>,
    expect: fn(&mut Naive) -> Vec<ModelRow>,
) -> TypedJob {
    TypedJob { name, may_be_endless: true, is_ordered: true, build, expect }
}

/// Some events always panic.
pub static POISON: TypedJob = job("poison", poison, expect_poison);
pub static CHANGING_RULES: TypedJob =
    job(changing_rules::RULES, changing_rules::build, |naive| changing_rules::expect(naive, &[]));
/// One key may hold every record, and a timer lets them all go.
pub static CLOCKED: TypedJob =
    TypedJob { may_be_endless: false, is_ordered: false, ..job("clocked", clocked::build, clocked::expect) };
pub static EXPIRING: TypedJob = job("expiring", expiring, expect_expiring);
static JOIN: TypedJob = job("join", join::build, join::expect);
/// Only an input that ends is read in one order.
pub static CHANGING_TABLE: TypedJob = TypedJob {
    may_be_endless: false,
    is_ordered: false,
    ..job("changing table", changing_table::build, changing_table::expect)
};
static REORDER: TypedJob = job("reorder", reorder, expect_reorder);
static HEALTH: TypedJob = TypedJob { may_be_endless: false, ..job("health", health, expect_health) };

pub static TYPED_JOBS: [&TypedJob; 8] =
    [&POISON, &CHANGING_RULES, &CLOCKED, &EXPIRING, &REORDER, &HEALTH, &JOIN, &CHANGING_TABLE];

/// How long state outlasts its key's last event.
const QUIET: i64 = 500 * MS;

/// A record, as a program reads it.
#[derive(Deserialize)]
pub(super) struct Fields {
    id: u32,
    k: String,
    t: i64,
    v: i64,
}

impl Fields {
    pub fn time(&self) -> keyweir::Timestamp {
        keyweir::Timestamp::from_millis(self.t)
    }

    pub fn into_event(self) -> Event {
        Event { id: self.id, key: self.k, nanos: self.t * MS, value: self.v }
    }
}

fn duration(nanos: i64) -> Duration {
    Duration::from_nanos(nanos as u64)
}

fn keyed(events: Stream<Event>) -> Keyed<Event> {
    events.key_by(|event| &event.key)
}

fn expiring(events: Stream<Event>) -> Stream<String> {
    let previous =
        |_: &_, last: &mut u32, event: Event| Some(format!("{} {}", std::mem::replace(last, event.id), event.id));
    keyed(events).process("pairs", StatefulMap::new(previous).expire(duration(QUIET)))
}

fn expect_expiring(naive: &mut Naive) -> Vec<ModelRow> {
    let mut results = Vec::new();
    for burst in naive.by_key("pairs", naive.input.clone(), |time| time).values().flat_map(|rows| bursts(rows, QUIET)) {
        let before = std::iter::once(0).chain(burst.iter().map(|row| row.event.id));
        results.extend(before.zip(burst).map(|(before, row)| row.result(format!("{before} {}", row.event.id))));
    }
    in_order(results)
}

/// They come in pairs, so that the second is in the log before the first is rejected.
fn is_poison(event: &Event) -> bool {
    matches!(event.id % 211, 7 | 8)
}

/// Each panics after it has changed its key's state.
fn poison(events: Stream<Event>) -> Stream<String> {
    let number = |_: &_, seen: &mut u32, event: Event| {
        *seen += 1;
        if is_poison(&event) {
            std::panic::resume_unwind(Box::new(PLANNED_PANIC));
        }
        Some(format!("{} {seen}", event.id))
    };
    keyed(events).process("numbers", StatefulMap::new(number))
}

fn expect_poison(naive: &mut Naive) -> Vec<ModelRow> {
    let mut results = Vec::new();
    for rows in naive.by_key("numbers", naive.input.clone(), |time| time).into_values() {
        let (poison, sound): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| is_poison(&row.event));
        poison.iter().for_each(|row| naive.reject(row, "numbers", PLANNED_PANIC));
        results.extend((1..).zip(&sound).map(|(number, row)| row.result(format!("{} {number}", row.event.id))));
    }
    in_order(results)
}

/// Each pair of ids is swapped, and a key sees only some ids, so there are always gaps to wait for.
fn sequence(event: &Event) -> u64 {
    u64::from(event.id ^ 1)
}

fn reorder(events: Stream<Event>) -> Stream<String> {
    keyed(events).reorder("in order", sequence, duration(QUIET)).map(|event| event.id.to_string())
}

fn expect_reorder(naive: &mut Naive) -> Vec<ModelRow> {
    let mut results = Vec::new();
    for rows in naive.by_key("in order", naive.input.clone(), |time| time).into_values() {
        let (mut next, mut held) = (None, BTreeMap::<u64, &ModelRow>::new());
        let mut moments: Vec<_> =
            rows.iter().flat_map(|row| [(row.event.nanos + QUIET, None), (row.event.nanos, Some(row))]).collect();
        moments.sort_by_key(|(time, row)| (*time, row.is_some()));
        for (time, row) in moments {
            match row {
                Some(row) if next.is_some_and(|next| sequence(&row.event) < next) => {
                    naive.reject(row, "in order", "too late")
                }
                Some(row) => drop(held.insert(sequence(&row.event), row)),
                None => {}
            }
            while let Some((&number, row)) = held.first_key_value()
                && (Some(number) == next || held.values().any(|row| row.event.nanos + QUIET <= time))
            {
                results.push(row.result_at(time, row.event.id.to_string()));
                held.remove(&number);
                next = Some(number + 1);
            }
        }
    }
    in_order(results)
}

fn is_valid(event: &Event) -> bool {
    event.value > 20
}

fn health(events: Stream<Event>) -> Stream<String> {
    let reports = keyed(events).process("health", HealthMonitor::new(Duration::from_secs(1), is_valid));
    reports.map(|it| format!("{} {} {} {}", it.key, it.valid, it.failed, it.is_last))
}

fn expect_health(naive: &mut Naive) -> Vec<ModelRow> {
    let report = |rows: &[ModelRow], time, is_last| {
        let valid = rows.iter().filter(|row| is_valid(&row.event)).count();
        rows[0].result_at(time, format!("{} {valid} {} {is_last}", rows[0].event.key, rows.len() - valid))
    };
    let (mut results, mut keys) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for Window { end, rows, .. } in naive.windows("health", naive.input.clone(), 1000 * MS, 1000 * MS) {
        results.push(report(&rows, end - 1, false));
        keys.entry(rows[0].event.key.clone()).or_default().extend(rows);
    }
    results.extend(keys.values().map(|rows| report(rows, i64::MAX, true)));
    in_order(results)
}
