//! Rankings by anything but time, and `ORDER BY`.

use keyweir_state::{Row, Value};
use serde::{Deserialize, Serialize};

use super::changes::NetChanges;
use super::driver::{Closing, Driver, Flush, Left, OperatorCall, QueryOperator, Restated, Schedule, show_counts};
use super::keying::{Bound, Keying, SortKey, copied};
use super::packed::{self, Packed};
use super::page::{Page, compare};
use super::tree::{Point, Tree};
use crate::expression::{Expression, ExpressionError, RowLayout, Slots};
use crate::{Behaviour, Change};

/// With a higher limit, few of a chunk's rows are outranked within it.
const MOST_SCREENED: i64 = 128;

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
    ) -> Result<Bound<impl Behaviour<Event = Change<Packed>, Output = Change<Row>> + use<>>, ExpressionError> {
        let keying = Keying::new(&self.partition, input)?.with_optional(self.closes_at.as_ref(), input)?;
        let keying = keying.sorted_by(&self.order, input)?;
        let keying = keying.with_stored(&self.columns, &self.slots, input)?;
        let operator = Ranker(self.clone());
        let behaviour = Driver { operator, schedule, description: "a ranking".to_owned() };
        Ok(Bound { inputs: [keying], behaviour, layout: copied(self.columns.iter().chain(&self.name), [input]) })
    }
}

struct Ranker(Rank);

#[derive(Default, Serialize, Deserialize)]
struct RankState {
    /// What each is sorted by, its place or NULL, its columns, and then its number among its equals if it needs one.
    rows: Tree,
    /// What they are sorted by, once each, if ranks are dense.
    ties: Option<Box<Tree>>,
    /// The results of so many of the first rows stand, once `changes` are given too. No other row has one.
    settled: i64,
    /// Whether a row has come or gone since it last gave its changes.
    has_changed: bool,
    /// Each is a result: its rank, if that is wanted, and its stored columns.
    changes: NetChanges,
    closing: Closing,
}

impl RankState {
    fn clear(&mut self, call: &mut RankCall<'_, '_>) {
        self.rows.clear(call);
        self.ties.iter_mut().for_each(|ties| ties.clear(call));
    }
}

type RankCall<'a, 'b> = OperatorCall<'a, 'b, RankState>;

impl Ranker {
    /// What a row is sorted by.
    fn keys<'a>(&self, row: &'a [u8]) -> &'a [u8] {
        packed::split(row, self.0.order.len()).0
    }

    fn limit(&self) -> i64 {
        self.0.limit.unwrap_or(i64::MAX)
    }

    /// Those that a stored row gives.
    fn columns<'a>(&self, row: &'a [u8]) -> &'a [u8] {
        let columns = packed::split(row, self.0.order.len() + 1).1;
        if self.0.takes_deletions {
            packed::split(columns, self.0.slots.width(self.0.columns.len())).0
        } else {
            columns
        }
    }

    /// The result of `row`, with its `rank` if that is wanted.
    fn result(&self, rank: i64, row: &[u8]) -> Packed {
        Packed::with_room().with(&self.0.name.as_ref().map(|_| rank).into()).and(self.columns(row))
    }

    /// The row at `position` after its rank, unless that is past the limit.
    fn ranked_at(&self, position: i64, state: &RankState, call: &mut RankCall<'_, '_>) -> Option<(i64, Packed)> {
        let row = state.rows.nth(position, call)?.row;
        let rank = 1 + match self.0.ranking {
            Ranking::RowNumber => position,
            _ => state.ties.as_deref().unwrap_or(&state.rows).position(Point::Before(self.keys(&row)), call),
        };
        (rank <= self.limit()).then_some((rank, row))
    }

    fn result_at(&self, position: i64, state: &RankState, call: &mut RankCall<'_, '_>) -> Option<Packed> {
        self.ranked_at(position, state, call).map(|(rank, row)| self.result(rank, &row))
    }

    fn emit(&self, sign: i64, result: &[u8], call: &mut RankCall<'_, '_>) {
        let (rank, columns) = packed::split(result, 1);
        self.emit_columns(sign, packed::first(rank), columns, call);
    }

    fn emit_columns(&self, sign: i64, rank: Value, columns: &[u8], call: &mut RankCall<'_, '_>) {
        let mut row = Row::new();
        packed::load(&mut row, (&self.0.slots, self.0.columns.len()), columns);
        row.extend(self.0.name.as_ref().map(|_| rank));
        call.emit(sign, row);
    }

    fn emit_earlier(&self, sign: i64, result: &[u8], call: &mut RankCall<'_, '_>) {
        let result = packed::unpack(result);
        call.emit_earlier(
            sign,
            self.0.slots.load_earlier(&result[1..]).chain(self.0.name.as_ref().map(|_| &result[0])),
        );
    }

    /// Adds a row or removes it, and says whether that changed anything.
    fn change_rows(&self, row: &[u8], sign: i64, state: &mut RankState, call: &mut RankCall<'_, '_>) -> bool {
        // After `expire`, a deletion may come for a row that has been forgotten.
        let is_change = state.rows.add(row, sign, call) > 0 || sign > 0;
        if self.0.ranking == Ranking::DenseRank {
            let (keys, ties) = (self.keys(row), state.ties.get_or_insert_default());
            let has_any = state.rows.first_after(Point::Before(keys), call).is_some_and(|it| it.row.starts_with(keys));
            ties.add(keys, i64::from(has_any) - ties.weight_of(keys, call), call);
        }
        is_change
    }

    fn drop_rows_after(&self, count: i64, state: &mut RankState, call: &mut RankCall<'_, '_>) {
        while !self.0.takes_deletions
            && state.rows.weight() > count
            && let Some(last) = state.rows.last(call)
        {
            self.change_rows(&last.row, -1, state, call);
        }
    }

    /// Takes back the results from `position` on, before a change there moves their rows.
    fn unsettle(&self, position: i64, state: &mut RankState, call: &mut RankCall<'_, '_>) {
        while state.settled > position {
            state.settled -= 1;
            self.result_at(state.settled, state, call).into_iter().for_each(|it| state.changes.add(-1, &it, call));
        }
    }

    /// Gives each row within the limit its result. Those that are the same as before cancel out.
    fn settle(&self, state: &mut RankState, call: &mut RankCall<'_, '_>) {
        while let Some(result) = self.result_at(state.settled, state, call) {
            state.changes.add(1, &result, call);
            state.settled += 1;
        }
        self.drop_rows_after(state.settled, state, call);
    }

    /// Whether it takes changes with [`Ranker::move_limit`], which leaves every row settled.
    fn moves_limit(&self, call: &RankCall<'_, '_>) -> bool {
        self.0.name.is_none() && self.0.ranking != Ranking::DenseRank && call.flush != Flush::AtClose
    }

    /// How many rows are within the limit, unless ranks are dense.
    fn count_within(&self, rows: &Tree, call: &mut RankCall<'_, '_>) -> i64 {
        if self.limit() <= 0 || self.limit() >= rows.weight() || self.0.ranking == Ranking::RowNumber {
            return self.limit().clamp(0, rows.weight());
        }
        let last = rows.nth(self.limit() - 1, call);
        last.map_or(0, |last| rows.position(Point::After(self.keys(&last.row)), call))
    }

    /// Takes a change when ranks aren't given. Then only the row itself, and those that cross the limit, are changes.
    fn move_limit(&self, position: i64, sign: i64, row: &[u8], state: &mut RankState, call: &mut RankCall<'_, '_>) {
        if !self.change_rows(row, sign, state, call) {
            return;
        }
        let (before, after) = (state.settled, self.count_within(&state.rows, call));
        let is_within = position < if sign > 0 { after } else { before };
        let shown = before + sign * i64::from(is_within);
        for crossing in shown.min(after)..shown.max(after) {
            let Some(other) = state.rows.nth(crossing, call) else { break };
            state.changes.add((after - shown).signum(), &self.result(0, &other.row), call);
        }
        if is_within {
            state.changes.add(sign, &self.result(0, row), call);
        }
        state.settled = after;
        self.drop_rows_after(after, state, call);
    }

    /// Gives the results that aren't settled, in their order, and says whether that was all of them.
    fn give_unsettled(&self, state: &mut RankState, call: &mut RankCall<'_, '_>) -> bool {
        while let Some((rank, row)) = self.ranked_at(state.settled, state, call) {
            if call.is_full() {
                return false;
            }
            self.emit_columns(1, rank.into(), self.columns(&row), call);
            state.settled += 1;
        }
        true
    }
}

impl QueryOperator for Ranker {
    type Event = Change<Packed>;
    type State = RankState;

    fn take(&self, event: Change<Packed>, state: &mut RankState, call: &mut RankCall<'_, '_>) {
        let (sign, (closes_at, row)) = (event.sign(), packed::split(event.row(), 1));
        state.closing.extend(&packed::first(closes_at), call);
        let (keys, columns) = packed::split(row, self.0.order.len());
        let row = Packed::with_room().and(keys);
        let row = match self.0.takes_deletions {
            true => state.rows.copy_of(row.with(&Value::Null).and(columns), sign > 0, call),
            false => row.with_place(call.place()).and(columns),
        };
        let position = state.rows.position(Point::Before(&row), call);
        let most_rows = if self.0.ranking == Ranking::RowNumber { self.limit() } else { i64::MAX };
        if position >= most_rows && !self.0.takes_deletions {
            return;
        }
        if self.moves_limit(call) {
            self.move_limit(position, sign, &row, state, call);
        } else {
            self.unsettle(position, state, call);
            self.change_rows(&row, sign, state, call);
            self.drop_rows_after(most_rows, state, call);
        }
        if position < most_rows && !std::mem::replace(&mut state.has_changed, true) {
            call.wake_to_flush();
        }
    }

    fn work(&self, state: &mut RankState, call: &mut RankCall<'_, '_>) -> Left {
        let is_closed = state.closing.has_come(call);
        if call.flush == Flush::AtClose && is_closed {
            if !self.give_unsettled(state, call) {
                return Left::Results;
            }
            state.clear(call);
            return Left::Nothing;
        }
        if !call.is_flushing() {
            return Left::State;
        }
        if state.has_changed && !self.moves_limit(call) {
            // With nothing to take back, the new results need no netting.
            if state.changes.is_empty() && !self.give_unsettled(state, call) {
                return Left::Results;
            }
            self.settle(state, call);
        }
        state.has_changed = false;
        while let Some(taken) = state.changes.take(call.room(), call) {
            taken.rows().for_each(|result| self.emit(taken.sign, result, call));
            if call.is_full() {
                return Left::Results;
            }
        }
        if is_closed {
            state.clear(call);
        }
        Left::state_unless(state.rows.is_empty())
    }

    fn restate(&self, state: &mut RankState, cursor: &mut Restated, call: &mut RankCall<'_, '_>) -> bool {
        if call.flush != Flush::AtClose {
            self.settle(state, call);
        }
        while !call.is_full() {
            if let Some(taken) = state.changes.take(call.room(), call) {
                taken.rows().for_each(|result| self.emit_earlier(taken.sign, result, call));
                continue;
            }
            let result = self.result_at(cursor.count, state, call).filter(|_| cursor.count < state.settled);
            let Some(result) = result else { return true };
            self.emit_earlier(-1, &result, call);
            self.emit(1, &result, call);
            cursor.count += 1;
        }
        false
    }

    fn screens(&self) -> bool {
        let Rank { ranking, closes_at, takes_deletions, .. } = &self.0;
        (1..=MOST_SCREENED).contains(&self.limit())
            && *ranking != Ranking::DenseRank
            && closes_at.is_none()
            && !takes_deletions
    }

    /// `seen` has what the best rows so far are sorted by.
    fn is_needless(&self, event: &Change<Packed>, seen: &mut Page) -> bool {
        let (keys, limit) = (self.keys(packed::split(event.row(), 1).1), self.limit() as usize);
        let better = seen.find(|other| compare(other, keys).is_ge());
        if better < limit {
            seen.insert(better, keys, 1, 0);
            seen.remove(limit.min(seen.len())..seen.len());
        }
        better >= limit
    }

    fn works_at_end(&self, flush: Flush) -> bool {
        !flush.has_ticks()
    }

    fn show(&self, state: &RankState) -> Value {
        show_counts([("rows", state.rows.weight())])
    }
}
