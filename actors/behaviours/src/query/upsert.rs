//! Makes a changelog fit for a destination that has one row for each key.

use keyweir_state::{Row, Value};
use serde::{Deserialize, Serialize};

use super::driver::{Driver, Left, OperatorCall, QueryOperator, Schedule, show_counts};
use super::packed::{Packed, unpack};
use super::tree::Tree;
use crate::{Behaviour, Change};

/// Gives a key's row whenever it is another, and deletes it only when the key has none left. So a key is never missing
/// between two versions. Of several rows with one key, the last to be inserted stands, and once that is deleted the greatest.
pub fn upserts(schedule: Schedule) -> impl Behaviour<Event = Change<Row>, Output = Change<Row>> {
    Driver { operator: Upserts, schedule, description: "each key's row".to_owned() }
}

struct Upserts;

#[derive(Default, Serialize, Deserialize)]
struct UpsertState {
    rows: Tree,
    newest: Option<Packed>,
    shown: Option<Packed>,
}

impl QueryOperator for Upserts {
    type Event = Change<Row>;
    type State = UpsertState;

    fn take(&self, event: Change<Row>, state: &mut UpsertState, call: &mut OperatorCall<'_, '_, UpsertState>) {
        let row = Packed::of(event.row());
        let copies = state.rows.weight_of(&row, call) + event.sign();
        // After `expire`, a deletion may come for a row that has been forgotten.
        if copies < 0 {
            return;
        }
        if event.sign() > 0 {
            state.newest = Some(row.clone());
        } else {
            state.newest.take_if(|newest| copies == 0 && *newest == row);
        }
        state.rows.add(&row, event.sign(), call);
        call.wake_to_flush();
    }

    fn work(&self, state: &mut UpsertState, call: &mut OperatorCall<'_, '_, UpsertState>) -> Left {
        if !call.is_flushing() {
            return Left::State;
        }
        let row = state.newest.clone().or_else(|| state.rows.last(call).map(|item| item.row));
        match (std::mem::replace(&mut state.shown, row), &state.shown) {
            (old, Some(new)) if old.as_ref() != Some(new) => call.emit(1, unpack(new)),
            (Some(old), None) => call.emit(-1, unpack(&old)),
            _ => {}
        }
        Left::state_unless(state.rows.is_empty())
    }

    fn show(&self, state: &UpsertState) -> Value {
        show_counts([("rows", state.rows.weight())])
    }
}
