//! A keyed join of two inputs whose rows come and go. It scans slots both ways, and gives its results in steps.

use std::collections::BTreeSet;

use keyweir::{Behaviour, Change, Context, Reject, Side, Stream};

use super::keyed;
use crate::workload::input::Event;
use crate::workload::naive::{ModelRow, Naive, in_order};

/// How many different rows a key can have on one side.
const ROWS: i64 = 12;
/// How many pairs one step gives: so few that most events need several.
const STEP: usize = 2;

fn is_left(event: &Event) -> bool {
    event.id.is_multiple_of(2)
}

fn change_of(event: Event) -> Change<i64> {
    let row = i64::from(event.id / 2) % ROWS;
    if event.value % 4 == 0 { Change::Delete(row) } else { Change::Insert(row) }
}

/// Pairs each row with every row of the other side. A left row lies in the slot of its number, and a right row
/// [`ROWS`] above that. Inserting a row that is there, or deleting one that isn't, does nothing.
struct Join;

type Pair = (i64, i64);

impl Behaviour for Join {
    type Event = Side<Change<i64>, Change<i64>>;
    type State = ();
    type Output = Change<Pair>;

    fn on_event(&self, event: Self::Event, context: &mut Context<'_, (), Change<Pair>>) -> Result<(), Reject> {
        let (change, slot) = match event {
            Side::Left(change) => (change, *change.row()),
            Side::Right(change) => (change, ROWS + change.row()),
        };
        let last_paired: Option<i64> = context.resumed();
        if last_paired.is_none() {
            match (change, context.peek_at(slot)) {
                (Change::Insert(_), None) => _ = context.state_at(slot),
                (Change::Delete(_), Some(())) => _ = context.take_at(slot),
                _ => return Ok(()),
            }
        }
        let others = match event {
            Side::Left(_) => context.slots(last_paired.map_or(ROWS, |last| last + 1).., STEP),
            Side::Right(_) => context.slots_back(..last_paired.unwrap_or(ROWS), STEP),
        };
        for &other in &others {
            context.emit(change.map(|_| (slot.min(other), slot.max(other) - ROWS)));
        }
        if let Some(last) = others.get(STEP - 1) {
            context.suspend(last);
        }
        Ok(())
    }
}

pub fn build(mut events: Stream<Event>) -> Stream<String> {
    let left = keyed(events.branch().filter(is_left)).map(change_of);
    let right = keyed(events.filter(|event| !is_left(event))).map(change_of);
    left.connect(right).process("join", Join).map(|pair| format!("{pair:?}"))
}

/// Joins the whole of both sides before and after each event, and gives the difference.
pub fn expect(naive: &mut Naive) -> Vec<ModelRow> {
    let join = |[right, left]: &[BTreeSet<i64>; 2]| -> BTreeSet<Pair> {
        left.iter().flat_map(|left| right.iter().map(|right| (*left, *right))).collect()
    };
    let mut results = Vec::new();
    for rows in naive.by_key("join", naive.input.clone(), |time| time).into_values() {
        let mut sides: [BTreeSet<i64>; 2] = Default::default();
        for row in rows {
            let (before, side) = (join(&sides), usize::from(is_left(&row.event)));
            match change_of(row.event.clone()) {
                Change::Insert(number) => sides[side].insert(number),
                Change::Delete(number) => sides[side].remove(&number),
            };
            let after = join(&sides);
            let mut changes: Vec<_> = after
                .difference(&before)
                .map(Change::Insert)
                .chain(before.difference(&after).map(Change::Delete))
                .collect();
            if !is_left(&row.event) {
                changes.reverse();
            }
            results.extend(changes.iter().map(|change| row.result(format!("{change:?}"))));
        }
    }
    in_order(results)
}
