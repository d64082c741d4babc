//! Net changes, and the operator that writes an updating answer's.

use keyweir_state::{Row, Timestamp, Value};
use serde::{Deserialize, Serialize};

use super::driver::{
    Driver, Flush, Left, Occasion, OperatorCall, QueryOperator, Schedule, before_next_tick, show_counts,
};
use super::keying::{Bound, Keying, row_of};
use super::tree::{Pages, Tree, Values};
use crate::expression::order::SortOrder;
use crate::expression::{ExpressionError, RowLayout};
use crate::{Behaviour, Change};

/// The column of a changelog that says `insert` or `delete`.
pub const OP: &str = "_op";
/// The column of a changelog that has the tick.
pub const TICK: &str = "_time";

/// Changes in which an insertion and a deletion of one row cancel each other.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct NetChanges {
    deleted: Tree,
    inserted: Tree,
}

impl NetChanges {
    pub fn add(&mut self, sign: i64, row: Values, pages: &mut dyn Pages) {
        let Self { deleted, inserted } = self;
        let (same, opposite) = if sign > 0 { (inserted, deleted) } else { (deleted, inserted) };
        let next = opposite.first_past(&|known| SortOrder::ASCENDING.compare(known, &row).is_ge(), pages);
        match next {
            Some(next) if next.values == row => opposite.add(SortOrder::ASCENDING, row, -1, pages),
            _ => same.add(SortOrder::ASCENDING, row, 1, pages),
        };
    }

    /// Takes out a change, with its sign. All deletions come before any insertion.
    pub fn pop(&mut self, pages: &mut dyn Pages) -> Option<(i64, Row)> {
        let (sign, tree) = if self.deleted.is_empty() { (1, &mut self.inserted) } else { (-1, &mut self.deleted) };
        let first = tree.first(pages)?.values;
        let row = row_of(&first);
        tree.add(SortOrder::ASCENDING, first, -1, pages);
        Some((sign, row))
    }
}

/// Gives an updating answer as rows that are only ever added. With [`Flush::AtClose`] they are the final answer. Otherwise
/// each is a change, with [`OP`] and [`TICK`] before its own columns.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Changelog;

impl Changelog {
    /// Binds it to rows of `input`.
    pub fn bind(
        self,
        input: &RowLayout,
        schedule: Schedule,
    ) -> Result<Bound<impl Behaviour<Event = Change<Row>, Output = Change<Row>> + use<>>, ExpressionError> {
        let added = [OP, TICK].into_iter().filter(|_| schedule.flush != Flush::AtClose);
        let layout = RowLayout::new(added.chain(input.names().iter().map(String::as_str))).typed_as([input]);
        let behaviour = Driver { operator: self, schedule, description: "an answer's changes".to_owned() };
        Ok(Bound { inputs: [Keying::default().with_fields(input.names(), input)?], behaviour, layout })
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct ChangelogState {
    changes: NetChanges,
    /// The last nanosecond of the tick for which a timer is set.
    awaited: Option<Timestamp>,
}

fn logged(sign: i64, tick: Timestamp, row: &[Value]) -> Row {
    [if sign > 0 { "insert" } else { "delete" }.into(), tick.into()].into_iter().chain(row.iter().cloned()).collect()
}

impl QueryOperator for Changelog {
    type Event = Change<Row>;
    type State = ChangelogState;

    fn take(&self, event: Change<Row>, state: &mut ChangelogState, call: &mut OperatorCall<'_, '_, ChangelogState>) {
        match call.flush {
            Flush::EachBatch => return call.emit(1, logged(event.sign(), call.clock(), event.row())),
            // A reference table's rows are in the first tick that anything else has.
            Flush::EachTick(tick) if state.awaited.is_none() && call.time() > Timestamp::MIN => {
                call.wake_after(*state.awaited.insert(before_next_tick(call.time(), tick)));
            }
            _ => {}
        }
        state.changes.add(event.sign(), event.row()[..].into(), call);
    }

    fn work(&self, state: &mut ChangelogState, call: &mut OperatorCall<'_, '_, ChangelogState>) -> Left {
        // What comes after the input's last event belongs to the last tick, which only the end can tell.
        match call.occasion {
            Occasion::Event => return Left::State,
            Occasion::Timer(timer) if timer.is_after_end() => return Left::State,
            Occasion::Timer(_) | Occasion::End => {}
        }
        // The timer was set before the length of a tick was changed.
        if let (Occasion::Timer(_), Flush::EachTick(tick)) = (call.occasion, call.flush)
            && call.time() < before_next_tick(call.time(), tick)
        {
            call.wake_after(*state.awaited.insert(before_next_tick(call.time(), tick)));
            return Left::State;
        }
        while !call.is_full() {
            let Some((sign, row)) = state.changes.pop(call) else { return Left::Nothing };
            match call.flush {
                Flush::EachTick(tick) => {
                    call.emit(1, logged(sign, before_next_tick(call.time(), tick).saturating_add_nanos(1), &row));
                }
                _ if sign > 0 => call.emit(1, row),
                _ => {}
            }
        }
        Left::Results
    }

    fn show(&self, state: &ChangelogState) -> Value {
        show_counts([("deletions", state.changes.deleted.weight()), ("insertions", state.changes.inserted.weight())])
    }
}
