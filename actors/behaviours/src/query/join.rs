//! Joins on equal keys, with any further condition. Each side's rows are kept for as long as they can still be matched.

use keyweir_state::{Row, Timestamp, Value};
use serde::{Deserialize, Serialize};

use super::driver::{
    Driver, Flush, Left, Occasion, OperatorCall, QueryOperator, Restated, Schedule, show_counts, time_or_end,
};
use super::keying::{Bound, Keying, copied, row_of};
use super::tree::{Item, Tree, Values};
use crate::bugs::Bug;
use crate::expression::order::SortOrder;
use crate::expression::{Condition, Expression, ExpressionError, Operation, RowLayout, Slots, Term};
use crate::{Behaviour, Change, Delivery, Reject, Side};

/// How many stored rows are read at once.
const ROWS_PER_SCAN: usize = 32;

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

type JoinEvent = Side<Change<Row>, Change<Row>>;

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
    probe: Option<Box<Probe>>,
}

/// A row that is being matched against the other side.
#[derive(Serialize, Deserialize)]
struct Probe {
    side: usize,
    sign: i64,
    values: Vec<Value>,
    /// The last row that it was tried with, and how many have matched.
    tried: Option<Values>,
    matches: i64,
}

type JoinCall<'a, 'b> = OperatorCall<'a, 'b, JoinState>;

impl Joiner {
    /// A row that is missing has no `values`, and its columns are NULL.
    fn columns<'a>(&'a self, side: usize, values: &'a [Value]) -> impl Iterator<Item = &'a Value> {
        let JoinInput { columns, slots, .. } = &self.plan.sides[side];
        slots.load(columns.len(), values.get(2..).unwrap_or_default())
    }

    fn result(&self, [left, right]: [&[Value]; 2]) -> Row {
        row_of(self.columns(0, left).chain(self.columns(1, right).filter(|_| self.plan.kind.gives_pairs())))
    }

    fn pair(&self, [left, right]: [&[Value]; 2]) -> Result<Option<Row>, Reject> {
        let pair = row_of(self.columns(0, left).chain(self.columns(1, right)));
        Ok(self.condition.as_ref().map_or(Ok(true), |condition| condition.holds(&pair))?.then_some(pair))
    }

    fn restate_one(&self, rows: [&[Value]; 2], call: &mut JoinCall<'_, '_>) {
        let earlier = |side: usize| self.plan.sides[side].slots.load_earlier(rows[side].get(2..).unwrap_or_default());
        call.emit_earlier(-1, earlier(0).chain(earlier(1).filter(|_| self.plan.kind.gives_pairs())));
        call.emit(1, self.result(rows));
    }

    fn counts_matches(&self, side: usize) -> bool {
        self.plan.kind.keeps_unmatched(side) || (self.plan.kind, side) == (JoinKind::Semi, 0)
    }

    /// Inserts or deletes a row of `side` by itself.
    fn emit_alone(&self, side: usize, sign: i64, values: &[Value], call: &mut JoinCall<'_, '_>) {
        call.emit(sign, self.result(if side == 0 { [values, &[]] } else { [&[], values] }));
    }

    /// Whether a row of `side` stands by itself in the results so far.
    fn is_given_alone(&self, side: usize, matches: i64, call: &JoinCall<'_, '_>) -> bool {
        match self.plan.kind {
            JoinKind::Semi => side == 0 && matches > 0,
            kind => kind.keeps_unmatched(side) && matches == 0 && call.flush != Flush::AtClose,
        }
    }

    fn try_pair(&self, probe: &mut Probe, other: &Item, others: &mut Tree, call: &mut JoinCall<'_, '_>) {
        let (side, sign) = (1 - probe.side, probe.sign);
        let rows = if side == 0 { [&other.values[..], &probe.values] } else { [&probe.values[..], &other.values] };
        let pair = match self.pair(rows) {
            Ok(Some(pair)) => pair,
            Ok(None) => return,
            Err(cause) => return call.reject(&cause),
        };
        probe.matches += 1;
        let [was_alone, is_alone] = [0, sign].map(|more| self.is_given_alone(side, other.weight - 1 + more, call));
        if was_alone && !is_alone && !Bug::MatchLeavesUnmatchedRow.is_planted() {
            self.emit_alone(side, -1, &other.values, call);
        }
        if self.plan.kind.gives_pairs() {
            call.emit(sign, pair);
        }
        if is_alone && !was_alone {
            self.emit_alone(side, 1, &other.values, call);
        }
        if self.counts_matches(side) && other.weight + sign > 0 {
            others.add(SortOrder::ASCENDING, other.values.clone(), sign, call);
        }
    }

    /// With no further condition, all that `EXISTS` asks is whether the key has a right row. So the right rows count as one
    /// match, and only the first to come and the last to go meet the left ones.
    fn is_settled_by_count(&self, probe: &mut Probe, right: &Tree) -> bool {
        if self.plan.kind.gives_pairs() || self.condition.is_some() || probe.values[0].is_null() {
            return false;
        }
        if probe.side == 0 {
            probe.matches = i64::from(!right.is_empty());
        }
        probe.side == 0 || right.weight() > i64::from(probe.sign < 0)
    }

    /// Says whether it has tried every row of the other side.
    fn match_all(&self, probe: &mut Probe, others: &mut Tree, call: &mut JoinCall<'_, '_>) -> bool {
        // A row that expires after this came after the probe's last possible match.
        let wait = self.plan.sides[1 - probe.side].longest_wait;
        let last_expiry = wait.map_or(Timestamp::MAX, |wait| time_or_end(&probe.values[0]).saturating_add_nanos(wait));
        while !probe.values[0].is_null() {
            let is_untried = |row: &[Value]| {
                probe.tried.as_ref().is_none_or(|tried| SortOrder::ASCENDING.compare(row, tried).is_gt())
            };
            let mut next = others.scan(&is_untried, ROWS_PER_SCAN, call);
            next.retain(|other| time_or_end(&other.values[0]) <= last_expiry);
            if next.is_empty() || call.is_full() {
                return next.is_empty();
            }
            next.iter().for_each(|other| self.try_pair(probe, other, others, call));
            probe.tried = next.pop().map(|last| last.values);
        }
        true
    }

    /// Keeps a row that has been matched, or removes it.
    fn store(&self, Probe { side, sign, values, matches, .. }: Probe, rows: &mut Tree, call: &mut JoinCall<'_, '_>) {
        let expires_at = time_or_end(&values[0]).saturating_add_nanos(-i64::from(Bug::JoinExpiresEarly.is_planted()));
        let is_kept = !values[0].is_null() && (expires_at >= call.time() || !self.is_in_order);
        if self.is_given_alone(side, matches, call) || !is_kept && matches == 0 && self.plan.kind.keeps_unmatched(side)
        {
            self.emit_alone(side, sign, &values, call);
        }
        if !is_kept {
            return;
        }
        let values = match self.plan.sides[side].takes_deletions {
            true => rows.copy_of(SortOrder::ASCENDING, values, sign > 0, call),
            false => values.into(),
        };
        let weight = 1 + if self.counts_matches(side) { matches } else { 0 };
        rows.add(SortOrder::ASCENDING, values, if sign > 0 { weight } else { -i64::MAX }, call);
        if self.plan.sides[side].expires_at.is_some() {
            call.wake_after(expires_at);
        }
    }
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
        let mut values = change.row().to_vec();
        values.insert(1, if self.plan.sides[side].takes_deletions { Value::Null } else { state.taken.into() });
        state.probe = Some(Box::new(Probe { side, sign: change.sign(), values, tried: None, matches: 0 }));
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
            self.store(*probe, &mut state.rows[side], call);
        }
        for (side, rows) in state.rows.iter_mut().enumerate() {
            let is_due = |first: &Item, call: &JoinCall<'_, '_>| {
                call.has_passed(
                    time_or_end(&first.values[0]).saturating_add_nanos(-i64::from(Bug::JoinExpiresEarly.is_planted())),
                )
            };
            while call.occasion != Occasion::Event
                && let Some(first) = rows.first(call).filter(|first| is_due(first, call))
            {
                if call.is_full() {
                    return Left::Results;
                }
                if first.weight == 1 && self.plan.kind.keeps_unmatched(side) && call.flush == Flush::AtClose {
                    self.emit_alone(side, 1, &first.values, call);
                }
                rows.remove(SortOrder::ASCENDING, first, call);
            }
        }
        Left::state_unless(state.rows.iter().all(Tree::is_empty))
    }

    /// The left rows go first, each with its pairs, and then the right rows that stand alone.
    fn restate(&self, state: &mut JoinState, cursor: &mut Restated, call: &mut JoinCall<'_, '_>) -> bool {
        let next = |side: usize, after: &Option<Values>, call: &mut JoinCall<'_, '_>| {
            let is_past = |row: &[Value]| after.as_ref().is_none_or(|it| SortOrder::ASCENDING.compare(row, it).is_gt());
            state.rows[side].first_past(&is_past, call)
        };
        while !call.is_full() {
            let left = next(0, &cursor.rows[0], call);
            let right = next(1, &cursor.rows[1], call).filter(|_| self.plan.kind.gives_pairs());
            match (&left, &right) {
                (None, None) => return true,
                (Some(left), Some(right)) if matches!(self.pair([&left.values, &right.values]), Ok(Some(_))) => {
                    self.restate_one([&left.values, &right.values], call);
                }
                (Some(left), None) if self.is_given_alone(0, left.weight - 1, call) => {
                    self.restate_one([&left.values, &[]], call);
                }
                (None, Some(right)) if self.is_given_alone(1, right.weight - 1, call) => {
                    self.restate_one([&[], &right.values], call);
                }
                _ => {}
            }
            cursor.rows[1] = right.map(|right| right.values);
            if cursor.rows[1].is_none() {
                cursor.rows[0] = left.map(|left| left.values);
            }
        }
        false
    }

    fn works_at_end(&self) -> bool {
        (0..2).any(|side| self.plan.kind.keeps_unmatched(side) && self.plan.sides[side].expires_at.is_none())
    }

    fn show(&self, state: &JoinState) -> Value {
        show_counts([
            ("left rows and matches", state.rows[0].weight()),
            ("right rows and matches", state.rows[1].weight()),
        ])
    }
}
