//! The aggregates of a `select` list, as one [`Aggregate`].

use keyweir_state::{Place, Row, Value};
use serde::{Deserialize, Serialize};

use super::arguments::key_kinds;
use super::calls::AggregateCall;
use super::slots::{AggregateSlots, Feeding};
use crate::aggregate::accumulators::SizeLimits;
use crate::aggregate::named::{AggregateKind, AnyAccumulator};
use crate::{Aggregate, Reject};

/// What [`Aggregates`] keeps of the events so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Accumulator {
    events: u64,
    key_kinds: i64,
    /// One for each aggregate but `count(*)`, so that counting alone allocates nothing.
    columns: Box<[AnyAccumulator]>,
}

/// The results of a list's aggregates, which [`Grouping::context`](super::Grouping::context) takes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Finished {
    pub(crate) key_kinds: i64,
    pub(crate) values: Row,
}

/// All the aggregates of a stage, over the events that its [`Arguments`](super::Arguments) make.
#[derive(Clone, Debug)]
pub struct Aggregates {
    description: String,
    pub(crate) calls: Vec<AggregateCall>,
    /// What people call each.
    pub(crate) labels: Vec<String>,
    /// The calls that have an accumulator.
    kept: Vec<AggregateCall>,
    pub(crate) arguments: usize,
    limits: SizeLimits,
    pub(crate) slots: AggregateSlots,
    /// Whether those are not the first.
    pub(super) is_edited: bool,
}

impl Aggregates {
    pub(crate) fn new(description: String, calls: Vec<AggregateCall>, arguments: usize) -> Self {
        let kept = calls.iter().copied().filter(|call| call.kind != AggregateKind::Events).collect();
        let slots = AggregateSlots::first(&calls, arguments);
        Self {
            description,
            calls,
            labels: Vec::new(),
            kept,
            arguments,
            limits: SizeLimits::USUAL,
            slots,
            is_edited: false,
        }
    }

    /// The accumulator of so many `events`, given that of each call.
    pub(crate) fn accumulator(
        &self,
        events: u64,
        key_kinds: i64,
        of_call: impl Fn(&AggregateCall) -> AnyAccumulator,
    ) -> Accumulator {
        Accumulator { events, key_kinds, columns: self.kept.iter().map(of_call).collect() }
    }

    /// As [`Aggregate::accumulate`], where the accumulator or the event may be from before an edit.
    #[inline(never)]
    fn accumulate_in_slots(&self, accumulator: &mut Accumulator, event: &[Value], place: &Place) {
        let slots = &self.slots;
        if accumulator.columns.len() < slots.columns {
            let mut columns = std::mem::take(&mut accumulator.columns).into_vec();
            let lacking = if accumulator.events == 0 { AnyAccumulator::Empty } else { AnyAccumulator::Missed };
            columns.resize(slots.columns, lacking);
            accumulator.columns = columns.into();
        }
        let kinds = key_kinds(event, slots.kinds_slot);
        accumulator.key_kinds = if accumulator.events == 0 { kinds } else { accumulator.key_kinds & kinds };
        accumulator.events += 1;
        for stored in &slots.calls {
            let Some(column) = stored.column.map(|index| &mut accumulator.columns[index]) else { continue };
            let feeding = slots.feeding(stored, event.len(), matches!(column, AnyAccumulator::Missed));
            match feeding {
                Feeding::Restart => *column = AnyAccumulator::Empty,
                Feeding::Spoil => *column = AnyAccumulator::Missed,
                Feeding::Add | Feeding::Skip => {}
            }
            if matches!(feeding, Feeding::Add | Feeding::Restart) && !stored.call.skips(event) {
                stored.call.add(column, event, place);
                column.keep_within(self.limits);
            }
        }
    }

    /// The result of an aggregate whose accumulator is `column`. One that has none is newer than all the events.
    pub(crate) fn result(&self, kind: AggregateKind, column: Option<&AnyAccumulator>) -> Result<Value, Reject> {
        match column {
            None | Some(AnyAccumulator::Missed) if self.slots.is_of_windows => Ok(Value::Null),
            None | Some(AnyAccumulator::Missed) => AnyAccumulator::Empty.finish(kind),
            Some(column) => column.finish(kind),
        }
    }
}

impl Aggregate<Row> for Aggregates {
    type Accumulator = Accumulator;
    type Prepared = ();
    type Output = Finished;

    fn description(&self) -> String {
        self.description.clone()
    }

    fn grows(&self) -> bool {
        self.calls.iter().any(|call| call.kind.grows())
    }

    fn folds(&self) -> bool {
        !self.calls.iter().any(|call| call.kind.grows() || call.kind == AggregateKind::Current)
    }

    /// The arguments were checked before the event was logged, and an overflow is reported in place of the result.
    #[inline]
    fn prepare(&self, _: &Accumulator, _: &Row) -> Result<(), Reject> {
        Ok(())
    }

    #[inline]
    fn accumulate(&self, accumulator: &mut Accumulator, (): (), event: &Row, place: &Place) {
        let event: &[Value] = event;
        if self.is_edited {
            return self.accumulate_in_slots(accumulator, event, place);
        }
        if accumulator.events == 0 {
            accumulator.key_kinds = -1;
            accumulator.columns = self.kept.iter().map(|_| AnyAccumulator::Empty).collect();
        }
        accumulator.events += 1;
        accumulator.key_kinds &= key_kinds(event, self.arguments);
        for (call, column) in self.kept.iter().zip(&mut accumulator.columns) {
            let is_added =
                matches!(&event[call.value], Value::Number(number) if column.add_number(call.kind, number, place));
            if !is_added && !call.skips(event) {
                call.add(column, event, place);
                column.keep_within(self.limits);
            }
        }
    }

    fn combine(&self, accumulator: &mut Accumulator, other: &Accumulator) -> Result<(), Reject> {
        if accumulator.events == 0 {
            accumulator.clone_from(other);
        } else if other.events > 0 {
            accumulator.events += other.events;
            accumulator.key_kinds &= other.key_kinds;
            for stored in &self.slots.calls {
                let Some(index) = stored.column.filter(|index| *index < accumulator.columns.len()) else { continue };
                let column = &mut accumulator.columns[index];
                column.merge(stored.call.kind, other.columns.get(index).unwrap_or(&AnyAccumulator::Missed));
                column.keep_within(self.limits);
            }
        }
        Ok(())
    }

    fn finish(&self, accumulator: &Accumulator) -> Result<Finished, Reject> {
        let mut values = Row::new();
        for stored in &self.slots.calls {
            let result = |index| self.result(stored.call.kind, accumulator.columns.get(index));
            let value = stored.column.map_or(Ok(Value::Number(accumulator.events.into())), result);
            values.push(value.map_err(|cause| self.failed(&cause))?);
        }
        Ok(Finished { key_kinds: accumulator.key_kinds, values })
    }
}

impl Aggregates {
    #[cold]
    pub(crate) fn failed(&self, cause: &Reject) -> Reject {
        cause.with_cause(format_args!("{cause}, in `{}`", crate::reject::shorten(&self.description)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_or_a_distinct_count_past_its_limit_is_a_reject_however_it_was_grouped() {
        for (kind, limit) in [(AggregateKind::List, 3), (AggregateKind::CountDistinct, 4)] {
            let calls = vec![AggregateCall { kind, value: 0, rank: 0 }];
            let aggregates = Aggregates {
                limits: SizeLimits { list: 3, distinct: 4 },
                ..Aggregates::new("it".to_owned(), calls, 1)
            };
            for (values, first) in (1..8).flat_map(|values| (0..=values).map(move |first| (values, first))) {
                let [mut total, rest] = [0..first, first..values].map(|part| {
                    part.fold(Accumulator::default(), |mut part, value: i64| {
                        aggregates.add(&mut part, &Row::from_iter([value.into()]), &Place::default()).unwrap();
                        part
                    })
                });
                aggregates.combine(&mut total, &rest).unwrap();
                let refusal = aggregates.finish(&total).err().map(|cause| cause.to_string());
                assert_eq!(refusal.is_some_and(|it| it.contains(&format!("more than {limit} values"))), values > limit);
            }
        }
    }
}
