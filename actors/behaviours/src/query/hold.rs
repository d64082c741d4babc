//! Holds rows back: to put them in the order of another time than their own, or until their session has ended.

use keyweir_state::{Row, Value};
use serde::{Deserialize, Serialize};

use super::driver::{Driver, Left, Occasion, OperatorCall, QueryOperator, Schedule, show_counts, time_or_end};
use super::keying::{Bound, Keying, copied};
use super::packed::{self, Packed};
use super::tree::Tree;
use crate::expression::{Expression, ExpressionError, RowLayout, Slots};
use crate::{Behaviour, Change};

/// Gives each row at the time `until`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    /// What the rows are spread by.
    pub key: Vec<Expression>,
    /// When a row is due. It is never before the row's own time.
    pub until: Expression,
    /// The fields that it passes on.
    pub columns: Vec<String>,
    /// Where those are stored.
    pub slots: Slots,
    /// If it has these two names, a key's rows all wait for the last of them, and get the first `until` and the last.
    pub session: Option<[String; 2]>,
}

impl Hold {
    /// Binds it to rows of `input`.
    pub fn bind(
        &self,
        input: &RowLayout,
        schedule: Schedule,
    ) -> Result<Bound<impl Behaviour<Event = Change<Packed>, Output = Change<Row>> + use<>>, ExpressionError> {
        let keying = Keying::new(&self.key, input)?.with([&self.until], input)?.with_stored(
            &self.columns,
            &self.slots,
            input,
        )?;
        let layout = copied(self.columns.iter().chain(self.session.iter().flatten()), [input]);
        let operator =
            Holder { is_session: self.session.is_some(), columns: self.columns.len(), slots: self.slots.clone() };
        Ok(Bound {
            inputs: [keying],
            behaviour: Driver { operator, schedule, description: "holds rows".to_owned() },
            layout,
        })
    }
}

struct Holder {
    is_session: bool,
    columns: usize,
    slots: Slots,
}

#[derive(Default, Serialize, Deserialize)]
struct HoldState {
    /// When each is due, its turn, and its columns.
    rows: Tree,
    taken: i64,
    session: [Value; 2],
}

impl QueryOperator for Holder {
    type Event = Change<Packed>;
    type State = HoldState;

    fn take(&self, event: Change<Packed>, state: &mut HoldState, call: &mut OperatorCall<'_, '_, HoldState>) {
        let due = packed::first(event.row());
        if state.rows.is_empty() || !self.is_session {
            call.wake_after(time_or_end(&due));
            state.session[0] = due.clone();
        }
        (state.session[1], state.taken) = (due, state.taken + 1);
        state.rows.add(&Packed::with_second(event.row(), &state.taken.into()), 1, call);
    }

    fn work(&self, state: &mut HoldState, call: &mut OperatorCall<'_, '_, HoldState>) -> Left {
        while call.occasion != Occasion::Event
            && let Some(first) = state.rows.first(call)
        {
            let due = time_or_end(&if self.is_session { state.session[1].clone() } else { packed::first(&first.row) });
            if !call.has_passed(due) {
                call.wake_after(due);
                break;
            }
            if call.is_full() {
                return Left::Results;
            }
            let mut row = Row::new();
            packed::load(&mut row, (&self.slots, self.columns), packed::split(&first.row, 2).1);
            row.extend(state.session.iter().filter(|_| self.is_session).cloned());
            call.emit(1, row);
            state.rows.remove(&first, call);
        }
        Left::state_unless(state.rows.is_empty())
    }

    fn show(&self, state: &HoldState) -> Value {
        show_counts([("rows", state.rows.weight())])
    }
}
