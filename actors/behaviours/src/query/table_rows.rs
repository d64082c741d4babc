//! Keeps the rows of a table that changes, so that each change can take back the whole row that it replaces.
//!
//! All the rows are in one key's tree, in the order of the changes. So a row can move to another key, and keep the large
//! values that its update left out.

use compact_str::CompactString;
use keyweir_state::{Row, Value};
use serde::{Deserialize, Serialize};

use super::driver::{Driver, Flush, Left, OperatorCall, QueryOperator, Schedule, show_counts};
use super::packed::{self, Packed};
use super::tree::{Item, Point, Tree, whole};
use crate::{Behaviour, Change, Delivery, Reject};

/// What happened to a table.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum TableEvent {
    /// The row with `key` is now `row`. It had `old_key`, if it was there.
    Put {
        /// The key that it had.
        old_key: Value,
        /// The key that it has.
        key: Value,
        /// Its fields.
        row: Value,
        /// Those of them that stay as they were, whatever `row` says.
        unchanged: Vec<CompactString>,
    },
    /// The row with this key is gone.
    Delete(Value),
    /// Every row is gone.
    Truncate,
    /// Each row that there is will now be put.
    SnapshotStart,
    /// Those that weren't are gone.
    SnapshotEnd,
}

/// Gives each change as the deletion and the insertion of a row whose one slot is the record. One that changes nothing, as
/// a repeat does, gives nothing.
pub fn table_rows() -> impl Behaviour<Event = TableEvent, Output = Change<Row>> {
    let schedule = Schedule { flush: Flush::EachBatch, delivery: Delivery::Arrival, is_never_late: true, expire: None };
    Driver { operator: TableRows, schedule, description: "a table's rows".to_owned() }
}

struct TableRows;

#[derive(Default, Serialize, Deserialize)]
struct Rows {
    /// Each is its key, the number of the snapshot during or after which it was put, and its record.
    rows: Tree,
    snapshot: i64,
    /// While those of earlier snapshots are deleted: the key up to which that is done, once it has begun.
    sweep: Option<Option<Packed>>,
}

type Call<'a, 'b> = OperatorCall<'a, 'b, Rows>;

impl Rows {
    fn take(&mut self, key: &Value, call: &mut Call<'_, '_>) -> Option<Value> {
        let key = Packed::of(std::slice::from_ref(key));
        let found = self.rows.first_after(Point::Before(&key), call).filter(|item| item.row.starts_with(&key))?;
        Some(self.remove(&found, call))
    }

    fn remove(&mut self, item: &Item, call: &mut Call<'_, '_>) -> Value {
        self.rows.remove(item, call);
        packed::first(packed::split(&item.row, 2).1)
    }
}

fn give(sign: i64, record: Value, call: &mut Call<'_, '_>) {
    call.emit(sign, Row::from_iter([record]));
}

impl QueryOperator for TableRows {
    type Event = TableEvent;
    type State = Rows;

    fn take(&self, event: TableEvent, state: &mut Rows, call: &mut Call<'_, '_>) {
        match event {
            TableEvent::Put { old_key, key, mut row, unchanged } => {
                let moved = (old_key != key).then(|| state.take(&old_key, call)).flatten();
                let replaced = state.take(&key, call);
                if let Value::Object(fields) = &mut row {
                    for (name, value) in fields.iter_mut().filter(|(name, _)| unchanged.contains(name)) {
                        let known = moved.as_ref().or(replaced.as_ref()).and_then(|old| old.field(name)).cloned();
                        if known.is_none() {
                            call.reject(&Reject::new(format_args!(
                                "the change of row {key} lacks its large `{name}`, which is NULL here"
                            )));
                        }
                        *value = known.unwrap_or_default();
                    }
                }
                state.rows.add(&Packed::of(&[key, state.snapshot.into()]).with(&row), 1, call);
                moved.into_iter().for_each(|old| give(-1, old, call));
                if replaced.as_ref() != Some(&row) {
                    replaced.into_iter().for_each(|old| give(-1, old, call));
                    give(1, row, call);
                }
            }
            TableEvent::Delete(key) => state.take(&key, call).into_iter().for_each(|old| give(-1, old, call)),
            TableEvent::SnapshotStart => state.snapshot += 1,
            TableEvent::SnapshotEnd => state.sweep = Some(None),
            TableEvent::Truncate => (state.snapshot, state.sweep) = (state.snapshot + 1, Some(None)),
        }
    }

    fn work(&self, state: &mut Rows, call: &mut Call<'_, '_>) -> Left {
        while let Some(done) = state.sweep.take() {
            let Some(item) = state.rows.first_after(Point::after(&done), call) else { break };
            let (key, rest) = packed::split(&item.row, 1);
            state.sweep = Some(Some(Packed::joined([key])));
            if whole(&packed::first(rest)) < state.snapshot {
                give(-1, state.remove(&item, call), call);
            } else {
                call.pass_over();
            }
            if call.is_full() {
                return Left::Results;
            }
        }
        Left::state_unless(state.rows.is_empty())
    }

    fn works_at_end(&self, _: Flush) -> bool {
        false
    }

    fn show(&self, state: &Rows) -> Value {
        show_counts([("rows", state.rows.weight())])
    }
}
