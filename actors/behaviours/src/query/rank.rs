//! Rankings by anything but time, and `ORDER BY`.

use keyweir_state::{Row, Value};
use serde::{Deserialize, Serialize};

use super::changes::NetChanges;
use super::driver::{Closing, Driver, Flush, Left, OperatorCall, QueryOperator, Restated, Schedule, show_counts};
use super::keying::{Bound, Keying, SortKey, copied, order_of, row_of};
use super::stateless::place_value;
use super::tree::{Item, Tree, Values, whole};
use crate::expression::order::SortOrder;
use crate::expression::{Expression, ExpressionError, RowLayout, Slots};
use crate::{Behaviour, Change};

/// How rows that tie are numbered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ranking {
    /// 1, 2, 3.
    RowNumber,
    /// 1, 1, 3.
    Rank,
    /// 1, 1, 2.
    DenseRank,
}

/// Sorts each partition, and gives its rows with their ranks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rank {
    /// The key.
    pub partition: Vec<Expression>,
    /// Rows that tie in this go by their places or, if it takes deletions, by their values.
    pub order: Vec<SortKey>,
    /// How they are numbered.
    pub ranking: Ranking,
    /// The highest rank that it gives.
    pub limit: Option<i64>,
    /// The time after which a row's partition has no more rows.
    pub closes_at: Option<Expression>,
    /// The fields that it passes on.
    pub columns: Vec<String>,
    /// Where those are stored.
    pub slots: Slots,
    /// The name of the rank, which follows those. Without one, a row that only moves is no change.
    pub name: Option<String>,
    /// Whether its input has deletions. If not, rows past the limit are dropped.
    pub takes_deletions: bool,
}

impl Rank {
    /// Binds it to rows of `input`.
    pub fn bind(
        &self,
        input: &RowLayout,
        schedule: Schedule,
    ) -> Result<Bound<impl Behaviour<Event = Change<Row>, Output = Change<Row>> + use<>>, ExpressionError> {
        let keying = Keying::new(&self.partition, input)?.with_optional(self.closes_at.as_ref(), input)?;
        let keying = keying.with(self.order.iter().map(|key| &key.value), input)?;
        let keying = keying.with_stored(&self.columns, &self.slots, input)?;
        let operator = Ranker { order: order_of(&self.order), plan: self.clone() };
        let behaviour = Driver { operator, schedule, description: "a ranking".to_owned() };
        Ok(Bound { inputs: [keying], behaviour, layout: copied(self.columns.iter().chain(&self.name), [input]) })
    }
}

struct Ranker {
    order: SortOrder,
    plan: Rank,
}

#[derive(Default, Serialize, Deserialize)]
struct RankState {
    /// What each is sorted by, its place or NULL, its columns, and then its number among its equals if it needs one.
    rows: Tree,
    /// Those that it has given, each after its position and its rank.
    shown: Tree,
    /// The position from which those may be wrong.
    first_changed: Option<i64>,
    changes: NetChanges,
    /// The last row that it gave, while it closes.
    previous: Option<Values>,
    closing: Closing,
}

type RankCall<'a, 'b> = OperatorCall<'a, 'b, RankState>;

impl Ranker {
    /// `row` as it is shown after `previous`, unless its rank is past the limit.
    fn ranked(&self, previous: Option<&[Value]>, row: &[Value]) -> Option<Values> {
        let keys = self.plan.order.len();
        let (position, last_rank) = previous.map_or((0, 0), |shown| (whole(&shown[0]) + 1, whole(&shown[1])));
        let rank = match (self.plan.ranking, previous.is_some_and(|shown| shown[2..][..keys] == row[..keys])) {
            (Ranking::RowNumber, _) | (Ranking::Rank, false) => position + 1,
            (Ranking::Rank | Ranking::DenseRank, true) => last_rank,
            (Ranking::DenseRank, false) => last_rank + 1,
        };
        let is_within = self.plan.limit.is_none_or(|limit| rank <= limit);
        is_within.then(|| [position.into(), rank.into()].into_iter().chain(row.iter().cloned()).collect())
    }

    /// A result as it is kept until it is given: its rank, if that is wanted, and its stored columns.
    fn stored_result(&self, rank: &Value, row: &[Value]) -> Values {
        let columns = row[self.plan.order.len() + 1..].iter().take(self.plan.slots.width(self.plan.columns.len()));
        [if self.plan.name.is_some() { rank } else { &Value::Null }].into_iter().chain(columns).cloned().collect()
    }

    fn result(&self, shown: &[Value]) -> Values {
        self.stored_result(&shown[1], &shown[2..])
    }

    fn rank_of<'a>(&self, result: &'a [Value]) -> Option<&'a Value> {
        self.plan.name.as_ref().map(|_| &result[0])
    }

    fn emit(&self, sign: i64, result: &[Value], call: &mut RankCall<'_, '_>) {
        call.emit(
            sign,
            row_of(self.plan.slots.load(self.plan.columns.len(), &result[1..]).chain(self.rank_of(result))),
        );
    }

    /// Whether it takes changes with [`Ranker::move_limit`], and so keeps no list of the rows that it has given.
    fn moves_limit(&self, call: &RankCall<'_, '_>) -> bool {
        self.plan.name.is_none() && self.plan.ranking != Ranking::DenseRank && call.flush != Flush::AtClose
    }

    fn drop_rows_after(&self, count: i64, rows: &mut Tree, call: &mut RankCall<'_, '_>) {
        while !self.plan.takes_deletions
            && rows.weight() > count
            && let Some(last) = rows.last(call)
        {
            rows.remove(&self.order, last, call);
        }
    }

    /// Works out the changes that bring what is shown up to date.
    fn show_from(&self, position: i64, state: &mut RankState, call: &mut RankCall<'_, '_>) {
        let mut previous = state.shown.last(call);
        while let Some(last) = previous.take_if(|last| whole(&last.values[0]) >= position) {
            state.changes.add(-1, self.result(&last.values), call);
            state.shown.remove(SortOrder::ASCENDING, last, call);
            previous = state.shown.last(call);
        }
        let mut previous = previous.map(|item| item.values);
        while let Some(Item { values, .. }) = state.rows.nth(state.shown.weight(), call)
            && let Some(shown) = self.ranked(previous.as_deref(), &values)
        {
            state.changes.add(1, self.result(&shown), call);
            state.shown.add(SortOrder::ASCENDING, previous.insert(shown).clone(), 1, call);
        }
        self.drop_rows_after(state.shown.weight(), &mut state.rows, call);
    }

    /// How many rows are within the limit, unless ranks are dense.
    fn count_within(&self, rows: &Tree, call: &mut RankCall<'_, '_>) -> i64 {
        let (keys, limit) = (self.plan.order.len(), self.plan.limit.unwrap_or(i64::MAX));
        if limit <= 0 || limit >= rows.weight() || self.plan.ranking == Ranking::RowNumber {
            return limit.clamp(0, rows.weight());
        }
        let last = rows.nth(limit - 1, call).expect("it has more rows than that").values;
        rows.position(&|row| self.order.compare(&row[..keys], &last[..keys]).is_gt(), call)
    }

    /// Takes a change when ranks aren't given. Then only the row itself, and those that cross the limit, are changes.
    fn move_limit(&self, position: i64, sign: i64, row: Values, state: &mut RankState, call: &mut RankCall<'_, '_>) {
        let columns = |row: &[Value]| self.stored_result(&Value::Null, row);
        let (before, own, count) = (self.count_within(&state.rows, call), columns(&row), state.rows.weight());
        state.rows.add(&self.order, row, sign, call);
        // After `expire`, a deletion may come for a row that has been forgotten.
        if state.rows.weight() == count {
            return;
        }
        let after = self.count_within(&state.rows, call);
        let is_within = position < if sign > 0 { after } else { before };
        if is_within {
            state.changes.add(sign, own, call);
        }
        let shown = before + sign * i64::from(is_within);
        for crossing in shown.min(after)..shown.max(after) {
            let row = state.rows.nth(crossing, call).expect("both counts are of these rows").values;
            state.changes.add((after - shown).signum(), columns(&row), call);
        }
        self.drop_rows_after(after, &mut state.rows, call);
        call.wake_to_flush();
    }

    /// Gives the final rows, in their order.
    fn close(&self, state: &mut RankState, call: &mut RankCall<'_, '_>) -> Left {
        while let Some(first) = state.rows.first(call)
            && let Some(shown) = self.ranked(state.previous.as_deref(), &first.values)
        {
            if call.is_full() {
                return Left::Results;
            }
            self.emit(1, &self.result(state.previous.insert(shown)), call);
            state.rows.remove(&self.order, first, call);
        }
        state.rows.clear(call);
        Left::Nothing
    }
}

impl QueryOperator for Ranker {
    type Event = Change<Row>;
    type State = RankState;

    fn take(&self, event: Change<Row>, state: &mut RankState, call: &mut RankCall<'_, '_>) {
        state.closing.extend(&event.row()[0], call);
        let mut values = event.row()[1..].to_vec();
        values.insert(
            self.plan.order.len(),
            if self.plan.takes_deletions { Value::Null } else { place_value(call.place()) },
        );
        let values = match self.plan.takes_deletions {
            true => state.rows.copy_of(&self.order, values, event.sign() > 0, call),
            false => values.into(),
        };
        let position = state.rows.position(&|row| self.order.compare(row, &values).is_ge(), call);
        if self.moves_limit(call) {
            return self.move_limit(position, event.sign(), values, state, call);
        }
        let most_rows = self.plan.limit.filter(|_| self.plan.ranking == Ranking::RowNumber).unwrap_or(i64::MAX);
        if position < most_rows || self.plan.takes_deletions {
            state.rows.add(&self.order, values, event.sign(), call);
            self.drop_rows_after(most_rows, &mut state.rows, call);
        }
        if position < most_rows {
            if state.first_changed.is_none() {
                call.wake_to_flush();
            }
            state.first_changed = Some(state.first_changed.map_or(position, |first| first.min(position)));
        }
    }

    fn work(&self, state: &mut RankState, call: &mut RankCall<'_, '_>) -> Left {
        let is_closed = state.closing.has_come(call);
        if call.flush == Flush::AtClose && is_closed {
            return self.close(state, call);
        }
        if !call.is_flushing() {
            return Left::State;
        }
        if let Some(position) = state.first_changed.take() {
            self.show_from(position, state, call);
        }
        while let Some((sign, row)) = state.changes.pop(call) {
            self.emit(sign, &row, call);
            if call.is_full() {
                return Left::Results;
            }
        }
        if is_closed {
            state.rows.clear(call);
            state.shown.clear(call);
        }
        Left::state_unless(state.rows.is_empty())
    }

    fn restate(&self, state: &mut RankState, cursor: &mut Restated, call: &mut RankCall<'_, '_>) -> bool {
        let earlier = |sign, result: &[Value], call: &mut RankCall<'_, '_>| {
            call.emit_earlier(sign, self.plan.slots.load_earlier(&result[1..]).chain(self.rank_of(result)));
        };
        while !call.is_full() {
            if let Some((sign, result)) = state.changes.pop(call) {
                earlier(sign, &result, call);
                continue;
            }
            let result = if self.moves_limit(call) {
                let is_within = cursor.count < self.count_within(&state.rows, call);
                let row = state.rows.nth(cursor.count, call).filter(|_| is_within);
                row.map(|row| self.stored_result(&Value::Null, &row.values))
            } else {
                state.shown.nth(cursor.count, call).map(|shown| self.result(&shown.values))
            };
            let Some(result) = result else { return true };
            earlier(-1, &result, call);
            self.emit(1, &result, call);
            cursor.count += 1;
        }
        false
    }

    fn show(&self, state: &RankState) -> Value {
        show_counts([("rows", state.rows.weight())])
    }
}
