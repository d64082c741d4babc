//! The as-of join: each left row with the right row that is nearest to it in time, on one side.

use keyweir_state::{Row, Timestamp, Value};
use serde::{Deserialize, Serialize};

use super::driver::{Driver, Left, Occasion, OperatorCall, QueryOperator, Schedule, show_counts};
use super::keying::{Bound, Keying, copied, row_of};
use super::tree::{Item, Tree};
use crate::bugs::Bug;
use crate::expression::order::SortOrder;
use crate::expression::{Comparison, Expression, ExpressionError, RowLayout, Slots};
use crate::{Behaviour, Change, Side};

/// Gives the left side's columns, and then the right's. Of right rows with one time, the last counts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AsOfJoin {
    /// What must be equal, on the left and on the right.
    pub keys: [Vec<Expression>; 2],
    /// Each side's time. A row in which it is NULL matches nothing.
    pub times: [Expression; 2],
    /// How the left time must compare with the right. It is an order.
    pub comparison: Comparison,
    /// The least by which each side's time is ahead of its rows' event time, in nanoseconds. If the left has none, every
    /// right row is kept. If the right has none, it is a reference table.
    pub least_ahead: [Option<i64>; 2],
    /// Whether a left row with no match is given too.
    pub keeps_unmatched: bool,
    /// The fields that each side passes on.
    pub columns: [Vec<String>; 2],
    /// Where those are stored.
    pub slots: [Slots; 2],
}

type AsOfEvent = Side<Change<Row>, Change<Row>>;

impl AsOfJoin {
    /// Binds it to the rows of its `inputs`.
    pub fn bind(
        &self,
        inputs: [&RowLayout; 2],
        schedule: Schedule,
    ) -> Result<Bound<impl Behaviour<Event = AsOfEvent, Output = Change<Row>> + use<>, 2>, ExpressionError> {
        let keying = |side: usize| {
            let input = inputs[side];
            Keying::new(&self.keys[side], input)?.with([&self.times[side]], input)?.with_stored(
                &self.columns[side],
                &self.slots[side],
                input,
            )
        };
        let behaviour = Driver { operator: self.clone(), schedule, description: "an as-of join".to_owned() };
        Ok(Bound { inputs: [keying(0)?, keying(1)?], behaviour, layout: copied(self.columns.iter().flatten(), inputs) })
    }

    fn result(&self, left: &[Value], right: Option<&[Value]>) -> Row {
        let [left, right] = [&left[2..], right.map_or(&[], |right| &right[2..])];
        row_of(self.slots[0].load(self.columns[0].len(), left).chain(self.slots[1].load(self.columns[1].len(), right)))
    }

    fn looks_back(&self) -> bool {
        matches!(self.comparison, Comparison::Greater | Comparison::GreaterOrEqual)
    }

    /// The event time by which every right row up to `time` has come.
    fn settled_at(&self, time: &Value) -> Timestamp {
        match (time, self.least_ahead[1]) {
            (Value::Time(time), Some(ahead)) => time.saturating_add_nanos(-ahead),
            _ => Timestamp::MIN,
        }
    }

    /// The best match so far for a left row at `time`, and the event time by which that is sure.
    fn nearest(&self, time: &Value, right: &Tree, call: &mut AsOfCall<'_, '_>) -> (Option<Item>, Timestamp) {
        let is_match = |row: &[Value]| self.comparison.accepts(time.cmp(&row[0]));
        if time.is_null() {
            return (None, Timestamp::MIN);
        }
        if self.looks_back() {
            return (right.last_before(&|row| !is_match(row), call), self.settled_at(time));
        }
        match right.first_past(&is_match, call) {
            Some(Item { values, .. }) => {
                (right.last_before(&|row| row[0] > values[0], call), self.settled_at(&values[0]))
            }
            None => (None, if self.least_ahead[1].is_some() { Timestamp::MAX } else { Timestamp::MIN }),
        }
    }

    /// Drops the right rows that no left row can have, now or later.
    fn prune(&self, state: &mut AsOfState, call: &mut AsOfCall<'_, '_>) {
        let Some(ahead) = self.least_ahead[0].filter(|_| call.time() > Timestamp::MIN) else { return };
        let to_come = Value::Time(call.time().saturating_add_nanos(ahead));
        let earliest = state.left.first(call).map_or(to_come.clone(), |first| first.values[0].clone().min(to_come));
        let needed = if Bug::AsOfForgetsLastRow.is_planted() { -1 } else { i64::from(self.looks_back()) };
        for _ in needed..state.right.position(&|row| row[0] >= earliest, call) {
            state.right.first(call).into_iter().for_each(|first| state.right.remove(SortOrder::ASCENDING, first, call));
        }
    }
}

/// Each row has its time, its turn, and its columns.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct AsOfState {
    left: Tree,
    right: Tree,
    taken: i64,
}

type AsOfCall<'a, 'b> = OperatorCall<'a, 'b, AsOfState>;

impl QueryOperator for AsOfJoin {
    type Event = AsOfEvent;
    type State = AsOfState;

    fn take(&self, event: AsOfEvent, state: &mut AsOfState, call: &mut AsOfCall<'_, '_>) {
        let (Side::Left(change) | Side::Right(change)) = &event;
        let mut values = change.row().to_vec();
        state.taken += 1;
        values.insert(1, state.taken.into());
        match event {
            Side::Left(_) if values[0].is_null() && self.keeps_unmatched => {
                call.emit(1, self.result(&values, None));
            }
            _ if values[0].is_null() => {}
            Side::Left(_) => {
                call.wake_after(self.settled_at(&values[0]));
                state.left.add(SortOrder::ASCENDING, values.into(), 1, call);
            }
            Side::Right(_) => {
                if !self.looks_back() {
                    call.wake_after(self.settled_at(&values[0]));
                }
                state.right.add(SortOrder::ASCENDING, values.into(), 1, call);
                self.prune(state, call);
            }
        }
    }

    fn work(&self, state: &mut AsOfState, call: &mut AsOfCall<'_, '_>) -> Left {
        while call.occasion != Occasion::Event
            && let Some(first) = state.left.first(call)
        {
            let (nearest, settled_at) = self.nearest(&first.values[0], &state.right, call);
            if !call.has_passed(settled_at) {
                break;
            }
            if call.is_full() {
                return Left::Results;
            }
            if nearest.is_some() || self.keeps_unmatched {
                call.emit(1, self.result(&first.values, nearest.as_ref().map(|right| &right.values[..])));
            }
            state.left.remove(SortOrder::ASCENDING, first, call);
        }
        Left::state_unless(state.left.is_empty() && state.right.is_empty())
    }

    fn works_at_end(&self) -> bool {
        !self.looks_back()
    }

    fn show(&self, state: &AsOfState) -> Value {
        show_counts([("left rows", state.left.weight()), ("right rows", state.right.weight())])
    }
}
