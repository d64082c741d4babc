//! Joins on equal keys, with any further condition. Each side's rows are kept for as long as they can still be matched.

use keyweir_state::{Row, Timestamp, Value};
use serde::{Deserialize, Serialize};

use super::driver::{
    Driver, Flush, Left, OperatorCall, QueryOperator, Restated, Schedule, before_next_tick, show_counts, time_or_end,
};
use super::keying::{Bound, Keying, copied};
use super::packed::{self, Packed};
use super::tree::{Point, Tree};
use crate::bugs::Bug;
use crate::expression::{Condition, Expression, ExpressionError, Operation, RowLayout, Slots, Term};
use crate::{Behaviour, Change, Delivery, Reject, Side};

/// How many stored rows are read at once.
const ROWS_PER_SCAN: usize = 32;
/// See [`Joiner::drops_lazily`].
const DROPPING_INTERVAL_NANOS: i64 = 250_000_000;

/// Which rows a join gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JoinKind {
    /// The pairs that match.
    Inner,
    /// Those, and the left rows that have no match, with NULL for the right.
    Left,
    /// The same the other way round.
    Right,
    /// Both.
    Full,
    /// The left rows that have a match, once each.
    Semi,
    /// The left rows that have none.
    Anti,
}

impl JoinKind {
    /// Whether it gives the rows of `side`, 0 or 1, that have no match.
    pub fn keeps_unmatched(self, side: usize) -> bool {
        matches!((self, side), (Self::Left | Self::Anti, 0) | (Self::Right, 1) | (Self::Full, _))
    }

    /// Whether its rows have the right side's columns too.
    pub fn gives_pairs(self) -> bool {
        !matches!(self, Self::Semi | Self::Anti)
    }
}

/// One side of a [`Join`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinInput {
    /// What must be equal.
    pub key: Vec<Expression>,
    /// The last time at which the other side can have a match for a row. Without it, rows are kept for good.
    pub expires_at: Option<Expression>,
    /// The most nanoseconds by which that is after the row's own time.
    pub longest_wait: Option<i64>,
    /// The fields that it keeps.
    pub columns: Vec<String>,
    /// Where those are stored.
    pub slots: Slots,
    /// Whether it has deletions.
    pub takes_deletions: bool,
}

/// Gives the left side's columns, and then the right's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Join {
    /// Which rows. With [`Flush::AtClose`], one with no match is given when it expires, and otherwise at once.
    pub kind: JoinKind,
    /// The left and the right.
    pub sides: [JoinInput; 2],
    /// What else must hold of a pair.
    pub condition: Option<Expression>,
    /// Whether NULL in a key matches NULL.
    pub matches_null: bool,
}

type JoinEvent = Side<Change<Packed>, Change<Packed>>;

impl Join {
    /// Binds it to the rows of its `inputs`.
    pub fn bind(
        &self,
        inputs: [&RowLayout; 2],
        schedule: Schedule,
    ) -> Result<Bound<impl Behaviour<Event = JoinEvent, Output = Change<Row>> + use<>, 2>, ExpressionError> {
        let keying = |side: usize| {
            let (JoinInput { key, expires_at, columns, slots, .. }, input) = (&self.sides[side], inputs[side]);
            // A row that can match nothing has NULL in place of its expiry.
            let nulls = key
                .iter()
                .filter(|_| !self.matches_null)
                .map(|part| Term::apply(Operation::IsNull, [part.term().clone()]));
            let for_good = Expression::new(Term::Constant(Timestamp::MAX.into()), "");
            let expires_at = expires_at.as_ref().unwrap_or(&for_good);
            let cases = nulls.flat_map(|is_null| [is_null, Term::NULL]).chain([expires_at.term().clone()]);
            let expires_at = Expression::new(Term::apply(Operation::Case, cases), expires_at);
            Keying::new(key, input)?.with([&expires_at], input)?.with_stored(columns, slots, input)
        };
        let [left, right] = self.sides.each_ref().map(|side| &side.columns);
        let pair = copied(left.iter().chain(right), inputs);
        let condition = self.condition.as_ref().map(|condition| Condition::new(condition, &pair)).transpose()?;
        let operator = Joiner { condition, plan: self.clone(), is_in_order: schedule.delivery == Delivery::EventTime };
        Ok(Bound {
            inputs: [keying(0)?, keying(1)?],
            behaviour: Driver { operator, schedule, description: format!("a join ({:?})", self.kind).to_lowercase() },
            layout: if self.kind.gives_pairs() { pair } else { copied(left, inputs) },
        })
    }
}

struct Joiner {
    condition: Option<Condition>,
    plan: Join,
    is_in_order: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct JoinState {
    /// When each row expires, its turn or NULL, its columns, and then its number among its equals if it may be deleted.
    /// Its weight is 1, plus its matches if those matter.
    rows: [Tree; 2],
    taken: i64,
    /// The time that it last asked to be woken at.
    awaited: Option<Timestamp>,
    probe: Option<Box<Probe>>,
}

/// A row that is being matched against the other side.
#[derive(Serialize, Deserialize)]
struct Probe {
    side: usize,
    sign: i64,
    row: Packed,
    /// `None` if it can match nothing.
    expires_at: Option<Timestamp>,
    /// The last row that it was tried with, and how many have matched.
    tried: Option<Packed>,
    matches: i64,
}

type JoinCall<'a, 'b> = OperatorCall<'a, 'b, JoinState>;

impl Joiner {
    /// The columns of the first `sides` of `rows`. A row that is missing is empty, and its columns are NULL.
    fn columns(&self, rows: [&[u8]; 2], sides: usize) -> Row {
        let mut all = Row::new();
        for (JoinInput { columns, slots, .. }, row) in self.plan.sides.iter().zip(rows).take(sides) {
            packed::load(&mut all, (slots, columns.len()), packed::split(row, 2).1);
        }
        all
    }

    /// How many sides its results have the columns of.
    fn sides_given(&self) -> usize {
        1 + usize::from(self.plan.kind.gives_pairs())
    }

    fn pair(&self, rows: [&[u8]; 2]) -> Result<Option<Row>, Reject> {
        let pair = self.columns(rows, 2);
        Ok(self.condition.as_ref().map_or(Ok(true), |condition| condition.holds(&pair))?.then_some(pair))
    }

    fn restate_one(&self, rows: [&[u8]; 2], call: &mut JoinCall<'_, '_>) {
        let stored = rows.map(|row| packed::unpack(packed::split(row, 2).1));
        let sides = self.plan.sides.iter().zip(&stored).take(self.sides_given());
        call.emit_earlier(-1, sides.flat_map(|(side, stored)| side.slots.load_earlier(stored)));
        call.emit(1, self.columns(rows, self.sides_given()));
    }

    /// Whether nothing shows when a row is dropped, so that one timer can do for all that expire at about one time.
    fn drops_lazily(&self) -> bool {
        self.is_in_order
            && self.plan.kind == JoinKind::Inner
            && self.plan.sides.iter().all(|side| !side.takes_deletions)
    }

    fn counts_matches(&self, side: usize) -> bool {
        self.plan.kind.keeps_unmatched(side) || (self.plan.kind, side) == (JoinKind::Semi, 0)
    }

    /// Inserts or deletes a row of `side` by itself.
    fn emit_alone(&self, side: usize, sign: i64, row: &[u8], call: &mut JoinCall<'_, '_>) {
        call.emit(sign, self.columns(if side == 0 { [row, &[]] } else { [&[], row] }, self.sides_given()));
    }

    /// Whether a row of `side` stands by itself in the results so far.
    fn is_given_alone(&self, side: usize, matches: i64, call: &JoinCall<'_, '_>) -> bool {
        match self.plan.kind {
            JoinKind::Semi => side == 0 && matches > 0,
            kind => kind.keeps_unmatched(side) && matches == 0 && call.flush != Flush::AtClose,
        }
    }

    fn try_pair(
        &self,
        probe: &mut Probe,
        (other, weight): (&[u8], i64),
        others: &mut Tree,
        call: &mut JoinCall<'_, '_>,
    ) {
        let (side, sign) = (1 - probe.side, probe.sign);
        let rows = if side == 0 { [other, &probe.row] } else { [&probe.row, other] };
        let pair = match self.pair(rows) {
            Ok(Some(pair)) => pair,
            Ok(None) => return,
            Err(cause) => return call.reject(&cause),
        };
        probe.matches += 1;
        let [was_alone, is_alone] = [0, sign].map(|more| self.is_given_alone(side, weight - 1 + more, call));
        if was_alone && !is_alone && !Bug::MatchLeavesUnmatchedRow.is_planted() {
            self.emit_alone(side, -1, other, call);
        }
        if self.plan.kind.gives_pairs() {
            call.emit(sign, pair);
        }
        if is_alone && !was_alone {
            self.emit_alone(side, 1, other, call);
        }
        if self.counts_matches(side) && weight + sign > 0 {
            others.add(other, sign, call);
        }
    }

    /// With no further condition, all that `EXISTS` asks is whether the key has a right row. So the right rows count as one
    /// match, and only the first to come and the last to go meet the left ones.
    fn is_settled_by_count(&self, probe: &mut Probe, right: &Tree) -> bool {
        if self.plan.kind.gives_pairs() || self.condition.is_some() || probe.expires_at.is_none() {
            return false;
        }
        if probe.side == 0 {
            probe.matches = i64::from(!right.is_empty());
        }
        probe.side == 0 || right.weight() > i64::from(probe.sign < 0)
    }

    /// Says whether it has tried every row of the other side.
    fn match_all(&self, probe: &mut Probe, others: &mut Tree, call: &mut JoinCall<'_, '_>) -> bool {
        let Some(expires_at) = probe.expires_at.filter(|_| !others.is_empty()) else { return true };
        // A row that expires after this came after the probe's last possible match.
        let last_expiry =
            self.plan.sides[1 - probe.side].longest_wait.map(|wait| expires_at.saturating_add_nanos(wait));
        let has_expired_rows = self.drops_lazily() && self.plan.sides[1 - probe.side].expires_at.is_some();
        let now = has_expired_rows.then(|| Packed::of(&[call.time().into()]));
        loop {
            let start = probe.tried.as_deref().map(Point::After).or(now.as_deref().map(Point::Before));
            let (next, has_more) = others.scan(start.unwrap_or(Point::Start), ROWS_PER_SCAN, call);
            let count = last_expiry.map_or(next.len(), |last| next.find(|other| expiry(other) > last));
            if count == 0 || call.is_full() {
                return count == 0;
            }
            next.rows().take(count).for_each(|other| self.try_pair(probe, other, others, call));
            if !has_more || count < next.len() {
                return true;
            }
            probe.tried = Some(Packed::joined([next.row(count - 1)]));
        }
    }

    /// Keeps a row that has been matched, or removes it.
    fn store(
        &self,
        Probe { side, sign, row, expires_at, matches, .. }: Probe,
        state: &mut JoinState,
        call: &mut JoinCall<'_, '_>,
    ) {
        let kept_until = expires_at.map(dropped_after).filter(|until| *until >= call.time() || !self.is_in_order);
        if self.is_given_alone(side, matches, call)
            || kept_until.is_none() && matches == 0 && self.plan.kind.keeps_unmatched(side)
        {
            self.emit_alone(side, sign, &row, call);
        }
        let Some(kept_until) = kept_until else { return };
        let rows = &mut state.rows[side];
        let row = if self.plan.sides[side].takes_deletions { rows.copy_of(row, sign > 0, call) } else { row };
        let weight = 1 + if self.counts_matches(side) { matches } else { 0 };
        rows.add(&row, if sign > 0 { weight } else { -i64::MAX }, call);
        let due = if self.drops_lazily() { before_next_tick(kept_until, DROPPING_INTERVAL_NANOS) } else { kept_until };
        if self.plan.sides[side].expires_at.is_some() && state.awaited.replace(due) != Some(due) {
            call.wake_after(due);
        }
    }

    /// Drops the rows of `side` that time has passed, and says whether that was all of them.
    fn drop_expired(&self, side: usize, rows: &mut Tree, call: &mut JoinCall<'_, '_>) -> bool {
        let (passed, gives_unmatched) =
            (call.passed(), self.plan.kind.keeps_unmatched(side) && call.flush == Flush::AtClose);
        while passed.is_some() && !rows.is_empty() {
            let (mut room, mut has_met_live_row) = (call.room(), false);
            let wanted = |row: &[u8], weight| {
                (has_met_live_row, room) = (Some(dropped_after(expiry(row))) > passed, room - 1);
                if has_met_live_row || room < 0 { 0 } else { weight }
            };
            let expired = rows.take_first(wanted, call);
            for (row, _) in expired.rows().filter(|(_, weight)| gives_unmatched && *weight == 1) {
                self.emit_alone(side, 1, row, call);
            }
            if has_met_live_row || expired.is_empty() {
                return has_met_live_row || !call.is_full();
            }
        }
        true
    }
}

/// When a stored row expires.
fn expiry(row: &[u8]) -> Timestamp {
    time_or_end(&packed::first(row))
}

fn dropped_after(expiry: Timestamp) -> Timestamp {
    expiry.saturating_add_nanos(-i64::from(Bug::JoinExpiresEarly.is_planted()))
}

impl QueryOperator for Joiner {
    type Event = JoinEvent;
    type State = JoinState;

    fn take(&self, event: JoinEvent, state: &mut JoinState, _: &mut JoinCall<'_, '_>) {
        let (side, change) = match event {
            Side::Left(change) => (0, change),
            Side::Right(change) => (1, change),
        };
        state.taken += 1;
        let turn = if self.plan.sides[side].takes_deletions { Value::Null } else { state.taken.into() };
        let (row, sign) = (Packed::with_second(change.row(), &turn), change.sign());
        let expires_at = Some(packed::first(&row)).filter(|time| !time.is_null()).map(|time| time_or_end(&time));
        state.probe = Some(Box::new(Probe { side, sign, row, expires_at, tried: None, matches: 0 }));
    }

    fn work(&self, state: &mut JoinState, call: &mut JoinCall<'_, '_>) -> Left {
        if let Some(mut probe) = state.probe.take() {
            let side = probe.side;
            if !self.is_settled_by_count(&mut probe, &state.rows[1])
                && !self.match_all(&mut probe, &mut state.rows[1 - side], call)
            {
                state.probe = Some(probe);
                return Left::Results;
            }
            self.store(*probe, state, call);
        }
        state.awaited.take_if(|_| call.passed().is_some());
        if !state.rows.iter_mut().enumerate().all(|(side, rows)| self.drop_expired(side, rows, call)) {
            return Left::Results;
        }
        Left::state_unless(state.rows.iter().all(Tree::is_empty))
    }

    /// The left rows go first, each with its pairs, and then the right rows that stand alone.
    fn restate(&self, state: &mut JoinState, cursor: &mut Restated, call: &mut JoinCall<'_, '_>) -> bool {
        while !call.is_full() {
            let left = state.rows[0].first_after(Point::after(&cursor.rows[0]), call);
            let right =
                state.rows[1].first_after(Point::after(&cursor.rows[1]), call).filter(|_| self.plan.kind.gives_pairs());
            match (&left, &right) {
                (None, None) => return true,
                (Some(left), Some(right)) if matches!(self.pair([&left.row, &right.row]), Ok(Some(_))) => {
                    self.restate_one([&left.row, &right.row], call);
                }
                (Some(left), None) if self.is_given_alone(0, left.weight - 1, call) => {
                    self.restate_one([&left.row, &[]], call);
                }
                (None, Some(right)) if self.is_given_alone(1, right.weight - 1, call) => {
                    self.restate_one([&[], &right.row], call);
                }
                _ => {}
            }
            cursor.rows[1] = right.map(|right| right.row);
            if cursor.rows[1].is_none() {
                cursor.rows[0] = left.map(|left| left.row);
            }
        }
        false
    }

    fn works_at_end(&self, _: Flush) -> bool {
        (0..2).any(|side| self.plan.kind.keeps_unmatched(side) && self.plan.sides[side].expires_at.is_none())
    }

    fn show(&self, state: &JoinState) -> Value {
        show_counts([
            ("left rows and matches", state.rows[0].weight()),
            ("right rows and matches", state.rows[1].weight()),
        ])
    }
}
