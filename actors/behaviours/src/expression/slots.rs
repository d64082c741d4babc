//! How stored state outlasts an edit of its job.
//!
//! Nothing that is stored is rewritten. A value keeps its slot for good, a new one gets a slot after all others, and the
//! slot of one that is gone stays vacant. So a row from before an edit is only shorter than later ones.

use std::collections::BTreeMap;

use keyweir_state::Value;
use serde::{Deserialize, Serialize};

use super::Grouping;
use super::calls::AggregateCall;
use crate::aggregate::named::AggregateKind;

/// Where each of a list of values lies in stored rows. By default they lie in their order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Slots(Option<Moved>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Moved {
    slots: Vec<usize>,
    width: usize,
    /// Those of the list before the last edit.
    earlier: Vec<usize>,
    /// Where a row that is too short for a slot has that value all the same: in the whole record in another slot, at a path.
    within: BTreeMap<usize, (usize, String)>,
}

impl Moved {
    fn value<'a>(&self, slot: usize, stored: &'a [Value]) -> &'a Value {
        let within = || self.within.get(&slot).and_then(|(record, path)| stored.get(*record)?.reach(path));
        stored.get(slot).or_else(within).unwrap_or(&Value::Null)
    }
}

impl Slots {
    /// The slot of the value with this index.
    #[inline]
    pub(crate) fn of(&self, index: usize) -> usize {
        self.0.as_ref().map_or(index, |moved| moved.slots[index])
    }

    /// How long a stored row is, if the list has `count` values.
    pub(crate) fn width(&self, count: usize) -> usize {
        self.0.as_ref().map_or(count, |moved| moved.width)
    }

    /// Those of the list that replaces this one of `count` values. Each of its values comes with its index in this one.
    pub fn followed_by(&self, count: usize, kept: impl IntoIterator<Item = Option<usize>>) -> Self {
        let mut vacant = self.width(count)..;
        let slots =
            kept.into_iter().filter_map(|index| index.map(|it| self.of(it)).or_else(|| vacant.next())).collect();
        let earlier = (0..count).map(|index| self.of(index)).collect();
        let within = self.0.as_ref().map(|moved| moved.within.clone()).unwrap_or_default();
        Self(Some(Moved { slots, width: vacant.start, earlier, within }))
    }

    /// Says that rows from before the value at `index` have it at `path` of a `record`, which is an index in the list before.
    pub fn find_within(&mut self, index: usize, record: usize, path: String) {
        if let Some(Moved { slots, earlier, within, .. }) = &mut self.0 {
            within.entry(slots[index]).or_insert((earlier[record], path));
        }
    }

    /// Puts `items` in their slots.
    pub fn stored<T: Clone>(&self, items: Vec<T>, vacant: T) -> Vec<T> {
        let Some(Moved { slots, width, .. }) = &self.0 else { return items };
        let mut stored = vec![vacant; *width];
        slots.iter().zip(items).for_each(|(slot, item)| stored[*slot] = item);
        stored
    }

    /// The `count` values of a `stored` row. Those that are newer than the row are NULL, unless it has their whole record.
    #[inline]
    pub fn load<'a>(&'a self, count: usize, stored: &'a [Value]) -> impl Iterator<Item = &'a Value> {
        (0..count).map(|index| match &self.0 {
            Some(moved) => moved.value(moved.slots[index], stored),
            None => stored.get(index).unwrap_or(&Value::Null),
        })
    }

    /// The values that the row had before the last edit.
    pub(crate) fn load_earlier<'a>(&'a self, stored: &'a [Value]) -> impl Iterator<Item = &'a Value> {
        self.0.iter().flat_map(|moved| moved.earlier.iter().map(|slot| moved.value(*slot, stored)))
    }

    /// Whether any value lies elsewhere than in its order, or ever may have.
    pub fn has_moved(&self) -> bool {
        self.0.is_some()
    }
}

/// Where the aggregates of a [`Grouping`], and their arguments, are stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AggregateSlots {
    /// For each slot of an event, the index of its argument. The kinds of the key count as the one after the last.
    pub(super) arguments: Vec<Option<usize>>,
    pub(super) kinds_slot: usize,
    pub(crate) calls: Vec<StoredCall>,
    /// How many accumulators a key or a window has.
    pub(crate) columns: usize,
    /// Whether an aggregate that has missed an event has no result. Otherwise it counts from the next.
    pub(crate) is_of_windows: bool,
}

/// One aggregate of an [`AggregateSlots`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredCall {
    /// It reads the slots of stored events.
    pub call: AggregateCall,
    /// Its accumulator. The `count(*)` that a job began with has none.
    pub column: Option<usize>,
    /// An event with fewer slots is from before the aggregate was added.
    least_width: usize,
    /// Those that have this many hold its arguments all the same, and the job's history has them.
    filled_from: Option<usize>,
}

/// What an event does to an accumulator.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Feeding {
    Add,
    /// It is the first that counts.
    Restart,
    Skip,
    /// The window has no result for it.
    Spoil,
}

impl AggregateSlots {
    /// Those of a job that has never been edited.
    pub(super) fn first(calls: &[AggregateCall], arguments: usize) -> Self {
        let mut columns = 0..;
        let stored = |call: &AggregateCall| {
            let column = if call.kind == AggregateKind::Events { None } else { columns.next() };
            StoredCall { call: *call, column, least_width: 0, filled_from: None }
        };
        let calls = calls.iter().map(stored).collect();
        let (kinds_slot, arguments) = (arguments, (0..=arguments).map(Some).collect());
        Self { arguments, kinds_slot, calls, columns: columns.start, is_of_windows: false }
    }

    /// What an event of this `width` does to the accumulator of `stored`, which may have `missed` an earlier one.
    #[inline]
    pub(crate) fn feeding(&self, stored: &StoredCall, width: usize, missed: bool) -> Feeding {
        let is_new = width >= stored.least_width;
        match missed {
            true if is_new && !self.is_of_windows => Feeding::Restart,
            true => Feeding::Skip,
            false if is_new || stored.filled_from.is_some_and(|least| width >= least) => Feeding::Add,
            false if self.is_of_windows => Feeding::Spoil,
            false => Feeding::Skip,
        }
    }

    /// Whether the aggregate with this index takes events from before it was added.
    pub fn is_filled_in(&self, index: usize) -> bool {
        self.calls[index].filled_from.is_some()
    }
}

/// What an edit's new [`Grouping`] has of the one before.
pub struct KeptAggregates<'a> {
    /// For each of its [arguments](Grouping::argument_terms), the index of the same one.
    pub arguments: &'a [Option<usize>],
    /// Whether the aggregates are those of windows.
    pub is_of_windows: bool,
    /// Whether the job keeps a history.
    pub has_history: bool,
}

impl Grouping {
    /// What people call each of its aggregates.
    pub fn labels(&self) -> &[String] {
        &self.aggregates.labels
    }

    /// For each of its aggregates, the index of the same one of `earlier`, given those of its `arguments`.
    pub fn same_calls(&self, earlier: &Self, arguments: &[Option<usize>]) -> Vec<Option<usize>> {
        let is_same = |new: &AggregateCall, old: &AggregateCall| {
            let has_arguments = || (arguments[new.value], arguments[new.rank]) == (Some(old.value), Some(old.rank));
            new.kind == old.kind && (new.kind == AggregateKind::Events || has_arguments())
        };
        let find = |new| earlier.aggregates.calls.iter().position(|old| is_same(new, old));
        self.aggregates.calls.iter().map(find).collect()
    }

    /// Where it must store its aggregates, to go on with the state of `earlier`.
    pub fn slots_after(&self, earlier: &Self, kept: &KeptAggregates<'_>) -> AggregateSlots {
        let (old, calls) = (&earlier.aggregates.slots, self.same_calls(earlier, kept.arguments));
        let mut slots = AggregateSlots {
            arguments: vec![None; old.arguments.len()],
            calls: Vec::new(),
            is_of_windows: kept.is_of_windows,
            ..*old
        };
        slots.arguments[old.kinds_slot] = Some(self.arguments.len());
        let mut places = Vec::new();
        for (index, before) in kept.arguments.iter().enumerate() {
            // An aggregate that is kept may read a twin of the argument, so each of its slots is filled.
            let twins = (0..old.arguments.len()).filter(|slot| before.is_some() && old.arguments[*slot] == *before);
            let twins: Vec<_> = twins.collect();
            twins.iter().for_each(|slot| slots.arguments[*slot] = Some(index));
            let is_checked = before.is_some_and(|it| earlier.arguments.need(it) >= self.arguments.need(index));
            places.push(twins.last().copied().filter(|_| is_checked).unwrap_or_else(|| {
                slots.arguments.push(Some(index));
                slots.arguments.len() - 1
            }));
        }
        if calls.contains(&None) && slots.arguments.len() == old.arguments.len() {
            slots.arguments.push(None);
        }
        for (call, before) in self.aggregates.calls.iter().zip(calls) {
            let stored = before.map(|index| old.calls[index]).unwrap_or_else(|| {
                let [value, rank] = [call.value, call.rank].map(|index| places.get(index).copied().unwrap_or(0));
                let needed = if call.kind == AggregateKind::Events { 0 } else { value.max(rank) + 1 };
                slots.columns += 1;
                StoredCall {
                    call: AggregateCall { kind: call.kind, value, rank },
                    column: Some(slots.columns - 1),
                    least_width: slots.arguments.len(),
                    filled_from: (kept.has_history && needed <= old.arguments.len()).then_some(needed),
                }
            });
            slots.calls.push(stored);
        }
        slots
    }

    /// The same grouping, with its state where an edit has put it, if one has.
    pub fn stored_in(mut self, slots: Option<&AggregateSlots>) -> Self {
        if let Some(slots) = slots {
            let name = |index: &Option<usize>| index.and_then(|it| self.argument_names.get(it)).cloned();
            self.argument_names = slots.arguments.iter().map(|index| name(index).unwrap_or_default()).collect();
            self.arguments.store_in(slots.arguments.clone());
            (self.aggregates.slots, self.aggregates.is_edited) = (slots.clone(), true);
        }
        self
    }
}
