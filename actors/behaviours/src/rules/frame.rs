//! A rule's aggregates over a key's recent events, at a constant amortised cost for each event that comes or expires.
//!
//! The frame only decides which events each aggregate is kept for, by its [`Forgetting`], and spreads those over pages.

use keyweir_state::{Place, Row, Timestamp, Value, redo};
use serde::{Deserialize, Serialize, Serializer};

use super::distinct::DistinctValues;
use super::pages::{PageEntry, SlotRange, Slots};
use super::queue::PagedQueue;
use crate::Reject;
use crate::aggregate::accumulators::{Count, Deviation, SizeLimits, Sum, per_total, too_many};
use crate::aggregate::named::{AggregateKind, AnyAccumulator, Forgetting};
use crate::expression::calls::AggregateCall;

#[derive(Serialize, Deserialize)]
pub(super) struct Frame {
    events: u64,
    /// Each event, with the arguments that must be retracted when it expires. `None` if events never expire singly.
    window: Option<PagedQueue>,
    /// One for each of the rule's calls.
    columns: Vec<CallState>,
    /// What the rule's `when` said of it, until it changes.
    #[serde(skip)]
    pub verdict: Option<bool>,
}

/// What a frame keeps for one call.
#[derive(Deserialize)]
#[serde(from = "StoredColumn")]
enum CallState {
    /// The frame's own count serves.
    Events,
    Accumulated(AnyAccumulator),
    /// The only event that can still be picked.
    Only(Option<PageEntry>),
    /// Every event that can still be picked, or is to be refolded.
    Queued(PagedQueue),
    Distinct(DistinctValues),
}

impl Frame {
    pub fn new(calls: &[AggregateCall], slides: bool, lanes: &mut SlotRange) -> Self {
        let columns = calls.iter().map(|call| CallState::new(call.kind, slides, lanes)).collect();
        Self { events: 0, window: slides.then(|| PagedQueue::new(lanes.fresh())), columns, verdict: None }
    }

    pub fn is_empty(&self) -> bool {
        self.events == 0
    }

    /// `time` must not be before that of any event so far.
    pub fn add(&mut self, calls: &[AggregateCall], time: Timestamp, arguments: &[Value], slots: &mut dyn Slots) {
        (self.events, self.verdict) = (self.events + 1, None);
        let mut retracted = Row::new();
        for (call, column) in calls.iter().zip(&mut self.columns).filter(|(call, _)| !call.skips(arguments)) {
            column.add(call, time, arguments, self.window.is_some(), slots);
            if self.window.is_some() && matches!(column, CallState::Accumulated(_)) {
                for slot in [call.value, call.rank] {
                    (retracted.len()..=slot).for_each(|_| retracted.push(Value::Null));
                    retracted[slot].clone_from(&arguments[slot]);
                }
            }
        }
        if let Some(window) = &mut self.window {
            window.push(time, &retracted, slots);
        }
    }

    /// Forgets the events at or before `time`.
    pub fn expire(&mut self, calls: &[AggregateCall], time: Timestamp, slots: &mut dyn Slots) {
        let Some(window) = &mut self.window else { return };
        let before = self.events;
        while let Some(entry) = window.pop_through(time, slots) {
            (self.events, self.verdict) = (self.events - 1, None);
            for (call, column) in calls.iter().zip(&mut self.columns) {
                if let CallState::Accumulated(accumulator) = column
                    && let (value, rank) = (entry.value(call.value), entry.value(call.rank))
                    && !(value.is_null() || rank.is_null())
                {
                    accumulator.retract(value, rank);
                }
            }
        }
        if self.events == before {
            return;
        }
        for (call, column) in calls.iter().zip(&mut self.columns) {
            match column {
                CallState::Accumulated(accumulator) if accumulator.is_lost() && !redo::is_format_1() => {
                    *accumulator = refold(&window.entries(slots), call);
                }
                CallState::Events | CallState::Accumulated(_) => {}
                CallState::Only(only) => drop(only.take_if(|entry| entry.time <= time)),
                CallState::Queued(queue) => queue.drop_through(time, slots),
                CallState::Distinct(distinct) => distinct.expire(time, slots),
            }
        }
    }

    pub fn clear(&mut self, slots: &mut dyn Slots) {
        (self.events, self.verdict) = (0, None);
        self.window.iter_mut().for_each(|window| window.clear(slots));
        for column in &mut self.columns {
            match column {
                CallState::Events => {}
                CallState::Accumulated(accumulator) => *accumulator = AnyAccumulator::Empty,
                CallState::Only(only) => *only = None,
                CallState::Queued(queue) => queue.clear(slots),
                CallState::Distinct(distinct) => distinct.expire(Timestamp::MAX, slots),
            }
        }
    }

    /// The results of `calls`, which are the first of the rule's.
    pub fn results(&self, calls: &[AggregateCall], slots: &mut dyn Slots) -> Result<Row, Reject> {
        let mut results = Row::new();
        self.push_results(calls, slots, &mut results).map(|()| results)
    }

    /// The same, without the cost of moving a row.
    pub fn push_results(
        &self,
        calls: &[AggregateCall],
        slots: &mut dyn Slots,
        results: &mut Row,
    ) -> Result<(), Reject> {
        for (call, column) in calls.iter().zip(&self.columns) {
            results.push(column.result(call.kind, self.events, slots)?);
        }
        Ok(())
    }
}

impl CallState {
    fn new(kind: AggregateKind, slides: bool, lanes: &mut SlotRange) -> Self {
        match kind.forgetting() {
            _ if kind == AggregateKind::Events => Self::Events,
            Forgetting::Retract => Self::Accumulated(AnyAccumulator::Empty),
            Forgetting::Distinct => Self::Distinct(DistinctValues::new(lanes)),
            Forgetting::Pick(pick) if !slides || pick.is_of_latest() => Self::Only(None),
            Forgetting::Pick(_) | Forgetting::Refold => Self::Queued(PagedQueue::new(lanes.fresh())),
        }
    }

    fn add(&mut self, call: &AggregateCall, time: Timestamp, arguments: &[Value], slides: bool, slots: &mut dyn Slots) {
        match self {
            Self::Events => {}
            Self::Accumulated(accumulator) => call.add(accumulator, arguments, &Place::default()),
            Self::Only(Some(only)) if matches!(call.kind.forgetting(), Forgetting::Pick(pick) if pick.is_of_latest()) =>
            {
                (only.time, only.values[0]) = (time, arguments[call.value].clone());
            }
            Self::Only(only) => {
                let entry = entry(call, time, arguments);
                if only.as_ref().is_none_or(|old| displaces(call.kind, &entry, old)) {
                    *only = Some(entry);
                }
            }
            Self::Queued(queue) => {
                let entry = entry(call, time, arguments);
                queue.drop_back(slots, |old| displaces(call.kind, &entry, old));
                queue.push(time, &entry.values, slots);
            }
            Self::Distinct(distinct) => distinct.add(time, &arguments[call.value], slides, slots),
        }
    }

    fn result(&self, kind: AggregateKind, events: u64, slots: &mut dyn Slots) -> Result<Value, Reject> {
        let picked = |entry: Option<&PageEntry>| entry.map_or(Value::Null, |entry| entry.value(0).clone());
        match self {
            Self::Events => Ok(Value::Number(events.into())),
            Self::Accumulated(accumulator) => accumulator.finish(kind),
            Self::Only(only) => Ok(picked(only.as_ref())),
            Self::Queued(queue) if kind.forgetting() != Forgetting::Refold => Ok(picked(queue.front(slots).as_ref())),
            Self::Queued(queue) if queue.len() > SizeLimits::USUAL.list as u64 => {
                Err(too_many(kind.name(), SizeLimits::USUAL.list))
            }
            Self::Queued(queue) => {
                refold(&queue.entries(slots), &AggregateCall { kind, value: 0, rank: kind.needs().len() - 1 })
                    .finish(kind)
            }
            Self::Distinct(distinct) => Ok(Value::Number(distinct.count().into())),
        }
    }
}

/// An event with the call's own arguments: the value first, and the rank last.
fn entry(call: &AggregateCall, time: Timestamp, arguments: &[Value]) -> PageEntry {
    let last = call.kind.ranked(&arguments[call.rank]).into_owned();
    match call.kind.needs() {
        [_] => PageEntry::new(time, [last]),
        _ => PageEntry::new(time, [arguments[call.value].clone(), last]),
    }
}

/// Whether `old` need never be picked again once the later event `new` has come.
fn displaces(kind: AggregateKind, new: &PageEntry, old: &PageEntry) -> bool {
    let Forgetting::Pick(pick) = kind.forgetting() else { return false };
    let [new_rank, old_rank] = [new, old].map(|entry| entry.values.last().filter(|_| kind.is_ranked()));
    pick.prefers(&new_rank, &1, &old_rank, &0) || new.values == old.values
}

fn refold(entries: &[PageEntry], call: &AggregateCall) -> AnyAccumulator {
    let mut accumulator = AnyAccumulator::Empty;
    for (position, entry) in (0..).zip(entries).filter(|(_, entry)| !entry.value(call.value).is_null()) {
        call.add(&mut accumulator, &entry.values, &Place { position, ..Place::default() });
    }
    accumulator
}

/// The order of the variants is the stored format. Only format 1 wrote the three that name an aggregate.
#[derive(Deserialize)]
enum StoredColumn {
    Events,
    Count(Count),
    Sum(#[serde(with = "per_total")] Sum),
    Deviation(#[serde(with = "per_total::of_deviation")] Box<Deviation>),
    Only(Option<PageEntry>),
    Queued(PagedQueue),
    Distinct(DistinctValues),
    Accumulated(AnyAccumulator),
}

impl From<StoredColumn> for CallState {
    fn from(stored: StoredColumn) -> Self {
        match stored {
            StoredColumn::Events => Self::Events,
            StoredColumn::Count(count) => Self::Accumulated(AnyAccumulator::Count(count)),
            StoredColumn::Sum(sum) => Self::Accumulated(AnyAccumulator::Sum(sum)),
            StoredColumn::Deviation(deviation) => Self::Accumulated(AnyAccumulator::Deviation(deviation)),
            StoredColumn::Only(only) => Self::Only(only),
            StoredColumn::Queued(queue) => Self::Queued(queue),
            StoredColumn::Distinct(distinct) => Self::Distinct(distinct),
            StoredColumn::Accumulated(accumulator) => Self::Accumulated(accumulator),
        }
    }
}

impl Serialize for CallState {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Events => serializer.serialize_unit_variant("Column", 0, "Events"),
            Self::Only(only) => serializer.serialize_newtype_variant("Column", 4, "Only", only),
            Self::Queued(queue) => serializer.serialize_newtype_variant("Column", 5, "Queued", queue),
            Self::Distinct(distinct) => serializer.serialize_newtype_variant("Column", 6, "Distinct", distinct),
            Self::Accumulated(it) => serializer.serialize_newtype_variant("Column", 7, "Accumulated", it),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use keyweir_state::codec;

    use super::*;
    use crate::models::format_1::{EVERY_AGGREGATE, FAR_APART, STORED, USUAL, fixture, selected, time};
    use crate::rules::pages::PageContent;

    type Stored = (Frame, BTreeMap<i64, PageContent>);

    /// The results at each event from the one at `from`, in a frame of the last four, if it slides.
    fn go_on(
        (mut frame, mut slots): Stored,
        calls: &[AggregateCall],
        events: &[Row],
        from: usize,
    ) -> Vec<Result<Row, Reject>> {
        let results = events.iter().enumerate().skip(from).map(|(index, event)| {
            frame.expire(calls, time(index).saturating_add_nanos(-4_000_000_000), &mut slots);
            frame.add(calls, time(index), event, &mut slots);
            frame = codec::decode(&codec::encode(&frame)).unwrap();
            frame.results(calls, &mut slots)
        });
        results.collect()
    }

    #[test]
    fn a_frame_of_format_1_goes_on_and_mends_a_sum_that_lost_a_term() {
        for (name, slides, terms) in
            [("frame", false, USUAL), ("sliding", true, USUAL), ("sliding-lost", true, FAR_APART)]
        {
            let (aggregates, events) = selected(EVERY_AGGREGATE, terms);
            let calls = &aggregates.calls;
            let fresh =
                go_on((Frame::new(calls, slides, &mut SlotRange::default()), BTreeMap::new()), calls, &events, 0);
            assert!(fresh.iter().all(Result::is_ok), "{name}: {fresh:?}");
            assert_eq!(go_on(fixture(name), calls, &events, STORED), fresh[STORED..], "{name}");
        }
    }
}
