//! A query's aggregates over rows that may be taken out again, in any order, and whose distinct values may be very many.

use std::num::NonZero;

use keyweir_state::{Decimal, Place, Row, Value};
use serde::{Deserialize, Serialize};

use super::packed::{self, Packed};
use super::tree::{Pages, Tree};
use crate::Reject;
use crate::aggregate::accumulators::{Pick, SizeLimits, quantile, too_many};
use crate::aggregate::named::{AggregateKind, AnyAccumulator, Forgetting, checked_number};
use crate::coercion::spelling;
use crate::expression::calls::AggregateCall;
use crate::expression::slots::{Feeding, StoredCall};
use crate::expression::{
    AggregateSlots, Arguments, ColumnType, ExpressionError, GroupKind, Grouping, KeyFields, RowLayout, SelectList,
};

/// Some expressions over aggregates.
pub(super) struct Aggregation {
    pub grouping: Grouping,
    can_remove: bool,
}

/// What an [`Aggregation`] keeps of one key's rows.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Accumulators {
    pub rows: i64,
    calls: Vec<KeptCall>,
}

#[derive(Serialize, Deserialize)]
enum KeptCall {
    Folded(AnyAccumulator),
    /// Each value, weighed by how many rows have it.
    Sorted {
        values: Tree,
        distinct: i64,
        fraction: Decimal,
        #[serde(skip)]
        recent: Recent,
    },
}

/// Some whole numbers that a large count of distinct values has met lately. Ids tend to come again soon, and finding one
/// here saves a search.
#[derive(Default)]
struct Recent(Option<Box<[Option<NonZero<i64>>; Self::SIZE]>>);

impl Recent {
    const SIZE: usize = 1024;
    /// With fewer values than this, it would take more memory than they do.
    const WORTH_FROM: i64 = Self::SIZE as i64;

    /// Notes a value that is about to be counted, and says whether it is known to have been.
    fn note(&mut self, value: &Value) -> bool {
        let Value::Number(number) = value else { return false };
        let Some(whole) = number.short_digits(0).and_then(NonZero::new) else { return false };
        let known = self.0.get_or_insert_with(|| Box::new([None; Self::SIZE]));
        known[whole.get() as usize % Self::SIZE].replace(whole) == Some(whole)
    }
}

impl Aggregation {
    pub fn new(select: &SelectList, input: &RowLayout, can_remove: bool) -> Result<Self, ExpressionError> {
        let grouping = Grouping::new(GroupKind::Query, KeyFields::new(&[], input)?, select, None, input)?;
        Ok(Self { grouping, can_remove })
    }

    /// The same, with its state where an edit has put it.
    pub fn stored_in(self, slots: Option<&AggregateSlots>) -> Self {
        Self { grouping: self.grouping.stored_in(slots), ..self }
    }

    pub fn arguments(&self) -> &Arguments {
        &self.grouping.arguments
    }

    pub fn time_column(&self, name: &str) -> Option<ColumnType> {
        self.grouping.result.layout().time_column(name)
    }

    fn start(&self, kind: AggregateKind) -> KeptCall {
        let is_sorted = matches!(kind, AggregateKind::CountDistinct | AggregateKind::Quantile)
            || self.can_remove && kind.forgetting() != Forgetting::Retract;
        match is_sorted {
            true => KeptCall::Sorted {
                values: Tree::default(),
                distinct: 0,
                fraction: Decimal::ZERO,
                recent: Recent::default(),
            },
            false => KeptCall::Folded(AnyAccumulator::Empty),
        }
    }

    /// Adds a row's `arguments` if `sign` is 1, and takes them out if it is -1. A row that is taken out must be given the
    /// position that it had in its `place`.
    pub fn change(
        &self,
        kept: &mut Accumulators,
        sign: i64,
        arguments: &[Value],
        place: &Place,
        pages: &mut dyn Pages,
    ) {
        let slots = &self.grouping.aggregates.slots;
        let is_fresh = kept.calls.is_empty() && kept.rows == 0;
        kept.calls.resize_with(slots.columns, || KeptCall::Folded(AnyAccumulator::Missed));
        kept.rows += sign;
        for stored @ StoredCall { call, column, .. } in &slots.calls {
            let Some(kept) = column.map(|index| &mut kept.calls[index]) else { continue };
            let has_missed = !is_fresh && matches!(kept, KeptCall::Folded(AnyAccumulator::Missed));
            let feeding = slots.feeding(stored, arguments.len(), has_missed);
            if feeding == Feeding::Spoil {
                std::mem::replace(kept, KeptCall::Folded(AnyAccumulator::Missed)).clear(pages);
            } else if is_fresh || feeding == Feeding::Restart {
                *kept = self.start(call.kind);
            }
            match kept {
                _ if matches!(feeding, Feeding::Skip | Feeding::Spoil) || call.skips(arguments) => {}
                KeptCall::Folded(folded) if sign < 0 => folded.retract(&arguments[call.value], &arguments[call.rank]),
                KeptCall::Folded(folded) => {
                    call.add(folded, arguments, place);
                    folded.keep_within(SizeLimits::USUAL);
                }
                KeptCall::Sorted { values, distinct, fraction, recent } => {
                    let is_counted = call.kind.counts() && !self.can_remove;
                    if is_counted && *distinct > Recent::WORTH_FROM && recent.note(&arguments[call.value]) {
                        continue;
                    }
                    // How often a value has come matters to a count only if it can go again.
                    let row = sorted(call, arguments, place);
                    if is_counted && values.weight_of(&row, pages) > 0 {
                        continue;
                    }
                    let before = values.add(&row, sign, pages);
                    *distinct += i64::from(before + sign > 0) - i64::from(before > 0);
                    if matches!(call.kind, AggregateKind::Quantile | AggregateKind::ApproximateQuantile) {
                        *fraction = checked_number(&arguments[call.rank]);
                    }
                }
            }
        }
    }

    /// Adds the value of each expression to `row`.
    pub fn finish(&self, kept: &Accumulators, row: &mut Row, pages: &mut dyn Pages) -> Result<(), Reject> {
        let (aggregates, times) = (&self.grouping.aggregates, GroupKind::Query.times().len());
        let mut context: Row = std::iter::repeat_n(Value::Null, times).collect();
        for StoredCall { call, column, .. } in &aggregates.slots.calls {
            let value = match column.and_then(|index| kept.calls.get(index)) {
                _ if column.is_none() => Ok(kept.rows.into()),
                None => aggregates.result(call.kind, None),
                Some(KeptCall::Folded(folded)) => aggregates.result(call.kind, Some(folded)),
                Some(KeptCall::Sorted { distinct, .. }) if call.kind.counts() => Ok((*distinct).into()),
                Some(KeptCall::Sorted { values, fraction, .. }) => finish_sorted(call.kind, values, *fraction, pages),
            };
            context.push(value.map_err(|cause| aggregates.failed(&cause))?);
        }
        row.extend(self.grouping.result.apply(&context)?.iter_mut().skip(times).map(std::mem::take));
        Ok(())
    }
}

impl Accumulators {
    pub fn clear(&mut self, pages: &mut dyn Pages) {
        std::mem::take(self).calls.into_iter().for_each(|call| call.clear(pages));
    }
}

impl KeptCall {
    fn clear(self, pages: &mut dyn Pages) {
        if let Self::Sorted { mut values, .. } = self {
            values.clear(pages);
        }
    }
}

/// What a row is kept as. The aggregate's value comes last, and the row that it picks is the first or the last.
fn sorted(call: &AggregateCall, arguments: &[Value], place: &Place) -> Packed {
    let (kind, value, turn) = (call.kind, &arguments[call.value], place.position.cast_signed());
    let rank = || kind.ranked(&arguments[call.rank]).into_owned();
    match kind {
        _ if kind.counts() => Packed::of(&[Value::Text(spelling(value))]),
        AggregateKind::Quantile | AggregateKind::ApproximateQuantile => Packed::of(&[checked_number(value).into()]),
        AggregateKind::Min | AggregateKind::Max => Packed::of(&[rank()]),
        AggregateKind::MinBy => Packed::of(&[rank(), turn.into(), value.clone()]),
        AggregateKind::MaxBy => Packed::of(&[rank(), (-turn).into(), value.clone()]),
        _ => Packed::of(&[turn.into(), value.clone()]),
    }
}

fn finish_sorted(
    kind: AggregateKind,
    values: &Tree,
    fraction: Decimal,
    pages: &mut dyn Pages,
) -> Result<Value, Reject> {
    let count = values.weight();
    let mut nth =
        |index| values.nth(index, pages).and_then(|item| packed::values(&item.row).last()).unwrap_or_default();
    Ok(match kind.forgetting() {
        _ if count == 0 => Value::Null,
        Forgetting::Pick(Pick::Least) => nth(0),
        Forgetting::Pick(_) => nth(count - 1),
        _ if kind != AggregateKind::List => {
            quantile(count.cast_unsigned(), fraction, |index| checked_number(&nth(index.cast_signed())))?.into()
        }
        _ if count > SizeLimits::USUAL.list as i64 => return Err(too_many(kind.name(), SizeLimits::USUAL.list)),
        _ => Value::List((0..count).map(nth).collect()),
    })
}
