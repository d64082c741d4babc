//! `GROUP BY` and `DISTINCT`.

use keyweir_state::{Place, Row, Value};
use serde::{Deserialize, Serialize};

use super::accumulators::{Accumulators, Aggregation};
use super::driver::{Closing, Driver, Flush, Left, OperatorCall, QueryOperator, Restated, Schedule, show_counts};
use super::keying::{Bound, Keying, copied, row_of};
use super::packed::{self, Packed};
use crate::expression::{AggregateSlots, Expression, ExpressionError, Grouping, RowLayout, SelectList, Slots, Term};
use crate::{Behaviour, Change};

/// Gives one row for each key: its `columns`, and then its `aggregates`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GroupBy {
    /// The fields of the key.
    pub columns: Vec<String>,
    /// Expressions over aggregates.
    pub aggregates: SelectList,
    /// The time after which a row's key has no more rows. If rows differ in it, as a session's do, the latest counts.
    pub closes_at: Option<Expression>,
    /// Whether it has a row even while it has no input, as an aggregate with no `GROUP BY` has.
    pub is_total: bool,
    /// Whether its input has deletions.
    pub takes_deletions: bool,
    /// Where its accumulators are stored, once it has been edited.
    pub aggregate_slots: Option<AggregateSlots>,
    /// Where the columns of the row that it last gave are.
    pub slots: Slots,
}

impl GroupBy {
    fn aggregation(&self, input: &RowLayout) -> Result<Aggregation, ExpressionError> {
        Ok(Aggregation::new(&self.aggregates, input, self.takes_deletions)?.stored_in(self.aggregate_slots.as_ref()))
    }

    /// Its aggregates, over rows of `input`.
    pub fn grouping(&self, input: &RowLayout) -> Result<Grouping, ExpressionError> {
        Ok(self.aggregation(input)?.grouping)
    }

    /// Binds it to rows of `input`.
    pub fn bind(
        &self,
        input: &RowLayout,
        schedule: Schedule,
    ) -> Result<Bound<impl Behaviour<Event = Change<Packed>, Output = Change<Row>> + use<>>, ExpressionError> {
        let aggregation = self.aggregation(input)?;
        let key: Vec<_> = self.columns.iter().map(|name| Expression::new(Term::Field(name.clone()), name)).collect();
        let keying = Keying::new(&key, input)?.with_optional(self.closes_at.as_ref(), input)?.with(&key, input)?;
        let names: Vec<_> = self.aggregates.names().map(str::to_owned).collect();
        let layout = names.iter().fold(copied(self.columns.iter().chain(&names), [input]), |layout, name| {
            layout.with_time_column(name, aggregation.time_column(name))
        });
        let (inputs, description) =
            ([keying.with_arguments(aggregation.arguments())], format!("groups: {}", self.aggregates));
        let operator = Grouper { aggregation, width: layout.names().len(), plan: self.clone() };
        Ok(Bound { inputs, behaviour: Driver { operator, schedule, description }, layout })
    }
}

struct Grouper {
    aggregation: Aggregation,
    /// How many columns it gives.
    width: usize,
    plan: GroupBy,
}

impl Grouper {
    /// The row that the key has now, as it is stored.
    fn row(&self, state: &GroupState, call: &mut OperatorCall<'_, '_, GroupState>) -> Option<Packed> {
        let mut row = row_of(&state.key);
        (state.accumulators.rows > 0 || self.plan.is_total).then_some(())?;
        self.aggregation.finish(&state.accumulators, &mut row, call).inspect_err(|cause| call.reject(cause)).ok()?;
        let slots = &self.plan.slots;
        Some(
            if slots.has_moved() { Packed::of(&slots.stored(row.to_vec(), Value::Null)) } else { Packed::of(&row) }
                .fitted(),
        )
    }

    fn emit(&self, sign: i64, stored: &[u8], call: &mut OperatorCall<'_, '_, GroupState>) {
        let mut row = Row::new();
        packed::load(&mut row, (&self.plan.slots, self.width), stored);
        call.emit(sign, row);
    }
}

#[derive(Default, Serialize, Deserialize)]
struct GroupState {
    key: Box<[Value]>,
    accumulators: Accumulators,
    closing: Closing,
    /// The row that it last gave, and whether that is still right.
    shown: Option<Packed>,
    is_shown: bool,
    /// Whether it has asked to be woken for its next flush.
    awaits_flush: bool,
}

impl QueryOperator for Grouper {
    type Event = Change<Packed>;
    type State = GroupState;

    fn take(&self, event: Change<Packed>, state: &mut GroupState, call: &mut OperatorCall<'_, '_, GroupState>) {
        let row = packed::unpack(event.row());
        let (key, arguments) = row[1..].split_at(self.plan.columns.len());
        state.closing.extend(&row[0], call);
        // `7` and "7" are one key. Which it is shown as must not depend on the order of arrival.
        let is_fixed = state.shown.is_some() && self.plan.aggregates.names().next().is_none();
        if state.accumulators.rows == 0 || !is_fixed && *key > *state.key {
            state.key = key.into();
        }
        // A deletion doesn't say where its row stood.
        let place = if self.plan.takes_deletions { Place::default() } else { call.place().clone() };
        // After `expire`, a deletion may come for a key that has been forgotten.
        if event.sign() > 0 || state.accumulators.rows > 0 {
            self.aggregation.change(&mut state.accumulators, event.sign(), arguments, &place, call);
        }
        state.is_shown = false;
        if !std::mem::replace(&mut state.awaits_flush, call.flush != Flush::AtClose) {
            call.wake_to_flush();
        }
    }

    fn work(&self, state: &mut GroupState, call: &mut OperatorCall<'_, '_, GroupState>) -> Left {
        let is_closed = state.closing.has_come(call);
        if !is_closed && !call.is_flushing() {
            return Left::State;
        }
        state.awaits_flush = false;
        let has_row = state.accumulators.rows > 0 || self.plan.is_total;
        if !std::mem::replace(&mut state.is_shown, true) {
            let row = self.row(state, call);
            if row != state.shown {
                std::mem::replace(&mut state.shown, row).iter().for_each(|old| self.emit(-1, old, call));
                state.shown.iter().for_each(|new| self.emit(1, new, call));
            }
        }
        if is_closed || !has_row {
            state.accumulators.clear(call);
        }
        Left::state_unless(is_closed || !has_row)
    }

    fn restate(&self, state: &mut GroupState, _: &mut Restated, call: &mut OperatorCall<'_, '_, GroupState>) -> bool {
        if let Some(old) = state.shown.take() {
            call.emit_earlier(-1, self.plan.slots.load_earlier(&packed::unpack(&old)));
            state.shown = self.row(state, call).inspect(|new| self.emit(1, new, call));
        }
        true
    }

    fn refill(&self, live: GroupState, made_again: &mut GroupState) {
        (made_again.shown, made_again.is_shown, made_again.awaits_flush) =
            (live.shown, live.is_shown, live.awaits_flush);
    }

    fn starts_with_a_row(&self) -> bool {
        self.plan.is_total
    }

    fn works_at_end(&self, flush: Flush) -> bool {
        !flush.has_ticks()
    }

    fn show(&self, state: &GroupState) -> Value {
        show_counts([("rows", state.accumulators.rows)])
    }
}
