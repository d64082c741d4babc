//! Aggregates over a key's recent events, at a constant amortised cost for each event that comes or expires.
//!
//! Counts and sums are exact, so an expired event is subtracted. A least or a greatest keeps only the values that no
//! later one beats, in a queue whose front is the answer.

use compact_str::ToCompactString;
use keyweir_state::{Row, Timestamp, Total, Value};
use serde::{Deserialize, Serialize};

use super::pages::{Entry, Lane, Slots};
use super::queue::Queue;
use crate::Reject;
use crate::aggregate::{MAX_LIST_VALUES, too_many};
use crate::expression::arguments::ordered;
use crate::expression::calls::{Call, Kind};
use crate::expression::cell::{Sum, checked_number, sums_of};

#[derive(Serialize, Deserialize)]
pub(super) struct Tally {
    events: u64,
    /// Each event, with the arguments that must be subtracted when it expires. `None` if events never expire singly.
    window: Option<Queue>,
    /// One for each of the rule's calls.
    gauges: Vec<Gauge>,
    /// What the rule's `when` said of it, until it changes.
    #[serde(skip)]
    pub verdict: Option<bool>,
}

/// The order of the variants is part of the stored format.
#[derive(Serialize, Deserialize)]
enum Gauge {
    Events,
    Count(u64),
    Sum(Sum),
    Sums(Box<[Sum; 2]>),
    /// The only entry that can still be the answer.
    Only(Option<Entry>),
    /// Every entry that can still be the answer, or be in it.
    Candidates(Queue),
    Distinct(Distinct),
}

impl Tally {
    pub fn new(calls: &[Call], slides: bool, lanes: &mut Lane) -> Self {
        let gauges = calls.iter().map(|call| Gauge::new(call.kind, slides, lanes)).collect();
        Self { events: 0, window: slides.then(|| Queue::new(lanes.fresh())), gauges, verdict: None }
    }

    pub fn is_empty(&self) -> bool {
        self.events == 0
    }

    /// `time` must not be before that of any event so far.
    pub fn add(&mut self, calls: &[Call], time: Timestamp, arguments: &[Value], slots: &mut dyn Slots) {
        (self.events, self.verdict) = (self.events + 1, None);
        let mut subtracted = Row::new();
        for (call, gauge) in calls.iter().zip(&mut self.gauges).filter(|(call, _)| !call.skips(arguments)) {
            gauge.add(call, time, arguments, self.window.is_some(), slots);
            if self.window.is_some() && matches!(gauge, Gauge::Count(_) | Gauge::Sum(_) | Gauge::Sums(_)) {
                (subtracted.len()..=call.value).for_each(|_| subtracted.push(Value::Null));
                subtracted[call.value].clone_from(&arguments[call.value]);
            }
        }
        if let Some(window) = &mut self.window {
            window.push(time, &subtracted, slots);
        }
    }

    /// Forgets the events at or before `time`.
    pub fn expire(&mut self, calls: &[Call], time: Timestamp, slots: &mut dyn Slots) {
        let Some(window) = &mut self.window else { return };
        let before = self.events;
        while let Some(entry) = window.pop_through(time, slots) {
            (self.events, self.verdict) = (self.events - 1, None);
            calls.iter().zip(&mut self.gauges).for_each(|(call, gauge)| gauge.subtract(entry.value(call.value)));
        }
        if self.events < before {
            self.gauges.iter_mut().for_each(|gauge| gauge.expire(time, slots));
        }
    }

    pub fn clear(&mut self, slots: &mut dyn Slots) {
        (self.events, self.verdict) = (0, None);
        self.window.iter_mut().for_each(|window| window.clear(slots));
        self.gauges.iter_mut().for_each(|gauge| gauge.clear(slots));
    }

    /// The results of `calls`, which are the first of the rule's.
    pub fn results(&self, calls: &[Call], slots: &mut dyn Slots) -> Result<Row, Reject> {
        let mut results = Row::new();
        self.push_results(calls, slots, &mut results).map(|()| results)
    }

    /// The same, without the cost of moving a row.
    pub fn push_results(&self, calls: &[Call], slots: &mut dyn Slots, results: &mut Row) -> Result<(), Reject> {
        for (call, gauge) in calls.iter().zip(&self.gauges) {
            results.push(gauge.result(call.kind, self.events, slots)?);
        }
        Ok(())
    }
}

impl Gauge {
    fn new(kind: Kind, slides: bool, lanes: &mut Lane) -> Self {
        match kind {
            Kind::Events => Self::Events,
            Kind::Count => Self::Count(0),
            Kind::Sum | Kind::Average => Self::Sum(Sum::none()),
            Kind::Deviation => Self::Sums(Box::new([Sum::none(); 2])),
            Kind::CountDistinct => {
                Self::Distinct(Distinct { count: 0, latest: lanes.fresh(), seen: Queue::new(lanes.fresh()) })
            }
            Kind::Last | Kind::Current => Self::Only(None),
            Kind::Min | Kind::Max | Kind::MinBy | Kind::MaxBy | Kind::First if !slides => Self::Only(None),
            Kind::Min | Kind::Max | Kind::MinBy | Kind::MaxBy | Kind::First | Kind::List => {
                Self::Candidates(Queue::new(lanes.fresh()))
            }
        }
    }

    fn add(&mut self, call: &Call, time: Timestamp, arguments: &[Value], slides: bool, slots: &mut dyn Slots) {
        let value = || &arguments[call.value];
        match self {
            Self::Events => {}
            Self::Count(count) => *count += 1,
            Self::Sum(sum) => sum.add(&Sum::of(checked_number(value()).into())),
            Self::Sums(sums) => sums.iter_mut().zip(&sums_of(value())).for_each(|(sum, more)| sum.add(more)),
            Self::Only(Some(only)) if matches!(call.kind, Kind::Last | Kind::Current) => {
                (only.time, only.values[0]) = (time, value().clone());
            }
            Self::Only(only) => {
                let entry = candidate(call, time, arguments);
                if only.as_ref().is_none_or(|old| replaces(call.kind, &entry, old)) {
                    *only = Some(entry);
                }
            }
            Self::Candidates(queue) => {
                let entry = candidate(call, time, arguments);
                queue.drop_back(slots, |old| replaces(call.kind, &entry, old));
                queue.push(time, &entry.values, slots);
            }
            Self::Distinct(distinct) => distinct.add(time, Value::Text(value().to_compact_string()), slides, slots),
        }
    }

    fn subtract(&mut self, value: &Value) {
        match self {
            _ if value.is_null() => {}
            Self::Count(count) => *count -= 1,
            Self::Sum(sum) => sum.remove((-checked_number(value)).into()),
            Self::Sums(sums) => {
                let number = checked_number(value);
                sums[0].remove((-number).into());
                sums[1].remove(Total::product(-number, number));
            }
            _ => {}
        }
    }

    fn expire(&mut self, time: Timestamp, slots: &mut dyn Slots) {
        match self {
            Self::Only(only) => drop(only.take_if(|entry| entry.time <= time)),
            Self::Candidates(queue) => queue.drop_through(time, slots),
            Self::Distinct(distinct) => distinct.expire(time, slots),
            _ => {}
        }
    }

    fn clear(&mut self, slots: &mut dyn Slots) {
        match self {
            Self::Events => {}
            Self::Count(count) => *count = 0,
            Self::Sum(sum) => *sum = Sum::none(),
            Self::Sums(sums) => **sums = [Sum::none(); 2],
            Self::Only(only) => *only = None,
            Self::Candidates(queue) => queue.clear(slots),
            Self::Distinct(distinct) => distinct.expire(Timestamp::MAX, slots),
        }
    }

    fn result(&self, kind: Kind, events: u64, slots: &mut dyn Slots) -> Result<Value, Reject> {
        let answer = |entry: Option<&Entry>| entry.map_or(Value::Null, |entry| entry.value(0).clone());
        Ok(match self {
            Self::Events => Value::Number(events.into()),
            Self::Count(count) | Self::Distinct(Distinct { count, .. }) => Value::Number((*count).into()),
            Self::Sum(sum) if sum.count == 0 => Value::Null,
            Self::Sum(sum) => sum.finish(kind)?,
            Self::Sums(sums) => sums[0].deviation(&sums[1])?,
            Self::Only(only) => answer(only.as_ref()),
            Self::Candidates(queue) if kind == Kind::List && queue.len() > MAX_LIST_VALUES as u64 => {
                return Err(too_many("list", MAX_LIST_VALUES));
            }
            Self::Candidates(queue) if kind == Kind::List && !queue.is_empty() => {
                Value::List(queue.entries(slots).iter().map(|entry| answer(Some(entry))).collect())
            }
            Self::Candidates(queue) => answer(queue.front(slots).as_ref()),
        })
    }
}

/// An entry whose first value is the answer, and whose last is its rank.
fn candidate(call: &Call, time: Timestamp, arguments: &[Value]) -> Entry {
    let rank = || ordered(&arguments[call.rank]).into_owned();
    match call.kind {
        Kind::Min | Kind::Max => Entry::new(time, [rank()]),
        Kind::MinBy | Kind::MaxBy => Entry::new(time, [arguments[call.value].clone(), rank()]),
        _ => Entry::new(time, [arguments[call.value].clone()]),
    }
}

/// Whether `old` can never be the answer again once `new` has come.
fn replaces(kind: Kind, new: &Entry, old: &Entry) -> bool {
    match kind {
        Kind::Last | Kind::Current => true,
        Kind::Min | Kind::Max => !kind.prefers(old.value(0), new.value(0)),
        Kind::MinBy | Kind::MaxBy => kind.prefers(new.value(1), old.value(1)),
        _ => false,
    }
}

#[derive(Serialize, Deserialize)]
struct Distinct {
    count: u64,
    /// Each value with the time of its latest event, in the slot that its hash names.
    latest: Lane,
    /// The values in the order in which they may expire.
    seen: Queue,
}

impl Distinct {
    fn slot(&self, value: &Value) -> i64 {
        self.latest.slot(xxhash_rust::xxh3::xxh3_64(crate::expression::convert::text(value).as_bytes()))
    }

    fn add(&mut self, time: Timestamp, value: Value, slides: bool, slots: &mut dyn Slots) {
        let slot = self.slot(&value);
        match slots.peek_entries(slot).iter().position(|known| *known.value(0) == value) {
            Some(_) if !slides => return,
            Some(index) => slots.entries(slot)[index].time = time,
            None => {
                self.count += 1;
                slots.entries(slot).push(Entry::new(time, [value.clone()]));
            }
        }
        self.seen.push(time, &[value], slots);
    }

    fn expire(&mut self, time: Timestamp, slots: &mut dyn Slots) {
        while let Some(entry) = self.seen.pop_through(time, slots) {
            let slot = self.slot(entry.value(0));
            let bucket = slots.peek_entries(slot);
            let is_expired = |known: &Entry| known.values == entry.values && known.time <= time;
            let Some(index) = bucket.iter().position(is_expired) else { continue };
            self.count -= 1;
            if bucket.len() == 1 {
                slots.remove(slot);
            } else {
                slots.entries(slot).remove(index);
            }
        }
    }
}
