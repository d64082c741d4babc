//! Net changes, and the operator that writes an updating answer's.

use keyweir_state::{Row, Timestamp, Value};
use serde::{Deserialize, Serialize};

use super::driver::{
    Driver, Flush, Left, Occasion, OperatorCall, QueryOperator, Schedule, before_next_tick, show_counts,
};
use super::keying::{Bound, Keying};
use super::packed::{self, Packed};
use super::page::Page;
use super::tree::{Pages, Tree};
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
    pub fn is_empty(&self) -> bool {
        self.deleted.is_empty() && self.inserted.is_empty()
    }

    pub fn add(&mut self, sign: i64, row: &[u8], pages: &mut dyn Pages) {
        let Self { deleted, inserted } = self;
        let (same, opposite) = if sign > 0 { (inserted, deleted) } else { (deleted, inserted) };
        if opposite.weight_of(row, pages) > 0 {
            opposite.add(row, -1, pages)
        } else {
            same.add(row, 1, pages)
        };
    }

    /// Takes out up to `most` changes, unless it has none. All deletions come before any insertion.
    pub fn take(&mut self, mut most: i64, pages: &mut dyn Pages) -> Option<TakenChanges> {
        let (sign, tree) = if self.deleted.is_empty() { (1, &mut self.inserted) } else { (-1, &mut self.deleted) };
        let wanted = |_: &[u8], weight: i64| {
            let taken = weight.min(most);
            most -= taken;
            taken
        };
        Some(TakenChanges { sign, rows: tree.take_first(wanted, pages) }).filter(|taken| !taken.rows.is_empty())
    }
}

/// Some changes with one sign.
pub(super) struct TakenChanges {
    pub sign: i64,
    rows: Page,
}

impl TakenChanges {
    pub fn rows(&self) -> impl Iterator<Item = &[u8]> {
        self.rows.rows().flat_map(|(row, weight)| std::iter::repeat_n(row, weight as usize))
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
    ) -> Result<Bound<impl Behaviour<Event = Change<Packed>, Output = Change<Row>> + use<>>, ExpressionError> {
        let added = [OP, TICK].into_iter().filter(|_| schedule.flush != Flush::AtClose);
        let layout = RowLayout::new(added.chain(input.names().iter().map(String::as_str))).typed_as([input]);
        let behaviour = Driver { operator: self, schedule, description: "an answer's changes".to_owned() };
        Ok(Bound { inputs: [Keying::default().with_fields(input.names(), input)?], behaviour, layout })
    }

    /// Its row for a `change` that is net already, and was given at `time`, with ticks of so many nanoseconds.
    pub fn row_of(change: Change<Row>, time: Timestamp, tick: i64) -> Row {
        let mut logged = logged(change.sign(), tick_after(time, tick), &[]);
        logged.extend(change.into_row().iter_mut().map(std::mem::take));
        logged
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct ChangelogState {
    changes: NetChanges,
    /// The last nanosecond of the tick for which a timer is set.
    awaited: Option<Timestamp>,
}

fn tick_after(time: Timestamp, tick: i64) -> Timestamp {
    before_next_tick(time, tick).saturating_add_nanos(1)
}

fn logged(sign: i64, tick: Timestamp, row: &[u8]) -> Row {
    let mut logged = Row::new();
    logged.push_text(if sign > 0 { "insert" } else { "delete" });
    logged.push(tick.into());
    packed::unpack_into(&mut logged, row, usize::MAX);
    logged
}

impl QueryOperator for Changelog {
    type Event = Change<Packed>;
    type State = ChangelogState;

    fn take(&self, event: Change<Packed>, state: &mut ChangelogState, call: &mut OperatorCall<'_, '_, ChangelogState>) {
        match call.flush {
            Flush::EachBatch => return call.emit(1, logged(event.sign(), call.clock(), event.row())),
            // A reference table's rows are in the first tick that anything else has.
            Flush::EachTick(tick) if state.awaited.is_none() && call.time() > Timestamp::MIN => {
                call.wake_after(*state.awaited.insert(before_next_tick(call.time(), tick)));
            }
            _ => {}
        }
        state.changes.add(event.sign(), event.row(), call);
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
            let Some(taken) = state.changes.take(call.room(), call) else { return Left::Nothing };
            match call.flush {
                Flush::EachTick(tick) => {
                    let tick = tick_after(call.time(), tick);
                    taken.rows().for_each(|row| call.emit(1, logged(taken.sign, tick, row)));
                }
                _ if taken.sign > 0 => taken.rows().for_each(|row| call.emit(1, packed::unpack(row))),
                _ => {}
            }
        }
        Left::Results
    }

    fn show(&self, state: &ChangelogState) -> Value {
        show_counts([("deletions", state.changes.deleted.weight()), ("insertions", state.changes.inserted.weight())])
    }
}
