//! The as-of join: each left row with the right row that is nearest to it in time, on one side.

use keyweir_state::{Row, Timestamp, Value};
use serde::{Deserialize, Serialize};

use super::driver::{Driver, Flush, Left, Occasion, OperatorCall, QueryOperator, Schedule, show_counts};
use super::keying::{Bound, Keying, copied};
use super::packed::{self, Packed};
use super::tree::{Item, Point, Tree};
use crate::bugs::Bug;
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

type AsOfEvent = Side<Change<Packed>, Change<Packed>>;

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

    /// A right row that is missing is empty.
    fn result(&self, rows: [&[u8]; 2]) -> Row {
        let mut result = Row::new();
        for (side, row) in rows.into_iter().enumerate() {
            packed::load(&mut result, (&self.slots[side], self.columns[side].len()), packed::split(row, 2).1);
        }
        result
    }

    fn looks_back(&self) -> bool {
        matches!(self.comparison, Comparison::Greater | Comparison::GreaterOrEqual)
    }

    /// The event time by which every right row up to the time of `row` has come.
    fn settled_at(&self, row: &[u8]) -> Timestamp {
        match (packed::first(row), self.least_ahead[1]) {
            (Value::Time(time), Some(ahead)) => time.saturating_add_nanos(-ahead),
            _ => Timestamp::MIN,
        }
    }

    /// The best match so far for a `left` row, and the event time by which that is sure.
    fn nearest(&self, left: &[u8], right: &Tree, call: &mut AsOfCall<'_, '_>) -> (Option<Item>, Timestamp) {
        let time = packed::split(left, 1).0;
        let is_after = matches!(self.comparison, Comparison::GreaterOrEqual | Comparison::Less);
        let point = if is_after { Point::After(time) } else { Point::Before(time) };
        if self.looks_back() {
            return (right.last_before(point, call), self.settled_at(left));
        }
        match right.first_after(point, call) {
            Some(Item { row, .. }) => {
                (right.last_before(Point::After(packed::split(&row, 1).0), call), self.settled_at(&row))
            }
            None => (None, if self.least_ahead[1].is_some() { Timestamp::MAX } else { Timestamp::MIN }),
        }
    }

    /// Drops the right rows that no left row can have, now or later.
    fn prune(&self, state: &mut AsOfState, call: &mut AsOfCall<'_, '_>) {
        let Some(ahead) = self.least_ahead[0].filter(|_| call.time() > Timestamp::MIN) else { return };
        let (to_come, first) = (Packed::of(&[call.time().saturating_add_nanos(ahead).into()]), state.left.first(call));
        let earliest = first.as_ref().map_or(&to_come[..], |first| packed::split(&first.row, 1).0.min(&to_come));
        let needed = if Bug::AsOfForgetsLastRow.is_planted() { -1 } else { i64::from(self.looks_back()) };
        for _ in needed..state.right.position(Point::Before(earliest), call) {
            state.right.first(call).into_iter().for_each(|first| state.right.remove(&first, call));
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
        state.taken += 1;
        let row = Packed::with_second(change.row(), &state.taken.into());
        let has_no_time = packed::first(&row).is_null();
        match event {
            Side::Left(_) if has_no_time && self.keeps_unmatched => {
                call.emit(1, self.result([&row, &[]]));
            }
            _ if has_no_time => {}
            Side::Left(_) => {
                call.wake_after(self.settled_at(&row));
                state.left.add(&row, 1, call);
            }
            Side::Right(_) => {
                if !self.looks_back() {
                    call.wake_after(self.settled_at(&row));
                }
                state.right.add(&row, 1, call);
                self.prune(state, call);
            }
        }
    }

    fn work(&self, state: &mut AsOfState, call: &mut AsOfCall<'_, '_>) -> Left {
        while call.occasion != Occasion::Event
            && let Some(first) = state.left.first(call)
        {
            let (nearest, settled_at) = self.nearest(&first.row, &state.right, call);
            if !call.has_passed(settled_at) {
                break;
            }
            if call.is_full() {
                return Left::Results;
            }
            if nearest.is_some() || self.keeps_unmatched {
                call.emit(1, self.result([&first.row, &nearest.map(|right| right.row).unwrap_or_default()]));
            }
            state.left.remove(&first, call);
        }
        Left::state_unless(state.left.is_empty() && state.right.is_empty())
    }

    fn works_at_end(&self, _: Flush) -> bool {
        !self.looks_back()
    }

    fn show(&self, state: &AsOfState) -> Value {
        show_counts([("left rows", state.left.weight()), ("right rows", state.right.weight())])
    }
}
