//! The aggregates that are chosen by name, in `select` lists and rules, and that work on [`Value`]s.
//!
//! To add one, give it an accumulator and a [`AggregateKind`]. Windows, running stages and rules then all have it.

use std::borrow::Cow;

use compact_str::{CompactString, ToCompactString};
use keyweir_state::{Decimal, Place, Value};
use serde::{Deserialize, Serialize};

use super::accumulators::{
    Count, Deviation, DistinctSet, DistinctSketch, Histogram, List, Pairs, Pick, Picked, Scope, SizeLimits, Sum,
    per_total, too_many,
};
use crate::Reject;
use crate::coercion::{number, sort_value};

/// An aggregate function.
// Plans store this by its order, so new kinds go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the manual describes each")]
pub enum AggregateKind {
    /// `count(*)`, which has no argument. Whoever holds the accumulators counts the events anyway, so it has none.
    Events,
    Count,
    CountDistinct,
    Sum,
    Average,
    Deviation,
    Min,
    Max,
    First,
    Last,
    MinBy,
    MaxBy,
    List,
    /// A field outside any aggregate, where each event has a result: its value in that event, even NULL.
    Current,
    PopulationDeviation,
    Variance(Scope),
    Covariance(Scope),
    Correlation,
    /// Its second argument is the fraction, which is the same for every event.
    Quantile,
    ApproximateQuantile,
    ApproximateDistinct,
}

const NAMES: [(&str, AggregateKind); 27] = [
    ("count", AggregateKind::Count),
    ("sum", AggregateKind::Sum),
    ("avg", AggregateKind::Average),
    ("stddev", AggregateKind::Deviation),
    ("stddev_samp", AggregateKind::Deviation),
    ("min", AggregateKind::Min),
    ("max", AggregateKind::Max),
    ("first", AggregateKind::First),
    ("last", AggregateKind::Last),
    ("min_by", AggregateKind::MinBy),
    ("arg_min", AggregateKind::MinBy),
    ("max_by", AggregateKind::MaxBy),
    ("arg_max", AggregateKind::MaxBy),
    ("list", AggregateKind::List),
    ("array_agg", AggregateKind::List),
    ("stddev_pop", AggregateKind::PopulationDeviation),
    ("var_samp", AggregateKind::Variance(Scope::Sample)),
    ("variance", AggregateKind::Variance(Scope::Sample)),
    ("var_pop", AggregateKind::Variance(Scope::Population)),
    ("covar_samp", AggregateKind::Covariance(Scope::Sample)),
    ("covar_pop", AggregateKind::Covariance(Scope::Population)),
    ("corr", AggregateKind::Correlation),
    ("quantile_cont", AggregateKind::Quantile),
    ("approx_quantile", AggregateKind::ApproximateQuantile),
    ("approx_count_distinct", AggregateKind::ApproximateDistinct),
    ("mean", AggregateKind::Average),
    ("any_value", AggregateKind::First),
];

/// What an aggregate asks of a value, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ValueNeed {
    /// Any value, just as it is.
    Itself,
    /// A number or a time, or text that spells either.
    Rank,
    /// The same, for a rank that is also the result. Format 1 took no text that spells a time.
    Order,
    /// A number, or text that spells one.
    Number,
}

/// How an aggregate forgets its oldest events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Forgetting {
    /// Its accumulator retracts them.
    Retract,
    /// It picks one event, so only those that no later one displaces are kept.
    Pick(Pick),
    /// It counts a value until the latest event that had it goes.
    Distinct,
    /// Its events are kept, and accumulated again for each result. That serves any aggregate.
    Refold,
}

impl AggregateKind {
    pub(crate) fn names() -> impl Iterator<Item = &'static str> {
        NAMES.into_iter().map(|(name, _)| name)
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        NAMES.into_iter().find(|(known, _)| *known == name).map(|(_, kind)| kind)
    }

    /// It is empty for [`AggregateKind::Current`].
    pub fn name(self) -> &'static str {
        match self {
            Self::CountDistinct => "count(DISTINCT)",
            _ => NAMES.into_iter().find(|(_, kind)| *kind == self).map_or("", |(name, _)| name),
        }
    }

    /// What it asks of each argument.
    pub(crate) fn needs(self) -> &'static [ValueNeed] {
        match self {
            Self::Events => &[],
            Self::Sum | Self::Average | Self::Deviation | Self::PopulationDeviation | Self::Variance(_) => {
                &[ValueNeed::Number]
            }
            Self::Covariance(_) | Self::Correlation | Self::Quantile | Self::ApproximateQuantile => {
                &[ValueNeed::Number; 2]
            }
            Self::Min | Self::Max => &[ValueNeed::Order],
            Self::MinBy | Self::MaxBy => &[ValueNeed::Itself, ValueNeed::Rank],
            Self::Count
            | Self::CountDistinct
            | Self::ApproximateDistinct
            | Self::First
            | Self::Last
            | Self::List
            | Self::Current => &[ValueNeed::Itself],
        }
    }

    pub(crate) fn forgetting(self) -> Forgetting {
        match self {
            Self::Events | Self::Count | Self::Sum | Self::Average | Self::Deviation => Forgetting::Retract,
            Self::PopulationDeviation | Self::Variance(_) | Self::Covariance(_) | Self::Correlation => {
                Forgetting::Retract
            }
            Self::Min | Self::MinBy | Self::First => Forgetting::Pick(Pick::Least),
            Self::Max | Self::MaxBy => Forgetting::Pick(Pick::Greatest),
            Self::Last => Forgetting::Pick(Pick::Latest),
            Self::Current => Forgetting::Pick(Pick::Newest),
            Self::CountDistinct | Self::ApproximateDistinct => Forgetting::Distinct,
            Self::List | Self::Quantile | Self::ApproximateQuantile => Forgetting::Refold,
        }
    }

    /// Whether its accumulator grows with the events.
    pub fn grows(self) -> bool {
        matches!(self, Self::List | Self::CountDistinct | Self::Quantile)
    }

    /// Whether its result is in the unit of its first argument, as a least time is a time.
    pub fn keeps_unit(self) -> bool {
        !self.counts() && !matches!(self, Self::List | Self::Variance(_) | Self::Covariance(_) | Self::Correlation)
    }

    /// Whether its result is a count, which is 0 for no events.
    pub fn counts(self) -> bool {
        matches!(self, Self::Events | Self::Count | Self::CountDistinct | Self::ApproximateDistinct)
    }

    /// Whether its last argument is compared, to pick an event.
    pub fn is_ranked(self) -> bool {
        matches!(self.needs().last(), Some(ValueNeed::Rank | ValueNeed::Order))
    }

    /// An event's argument as the accumulator takes it. Text is ranked as the number or the time that it spells.
    #[inline]
    pub fn ranked(self, value: &Value) -> Cow<'_, Value> {
        match value {
            Value::Text(_) if self.is_ranked() => sort_value(value),
            _ => Cow::Borrowed(value),
        }
    }

    fn pick(self) -> Pick {
        let Forgetting::Pick(pick) = self.forgetting() else { unreachable!("{self:?} picks no event") };
        pick
    }
}

/// The accumulator of any [`AggregateKind`]. The order of the variants is part of the stored format.
// A tag of its own is quicker to read than one that is hidden in a field.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[repr(u8)]
pub(crate) enum AnyAccumulator {
    #[default]
    Empty,
    Count(Count),
    Sum(#[serde(with = "per_total")] Sum),
    Deviation(#[serde(with = "per_total::of_deviation")] Box<Deviation>),
    Value(Picked<Value, (), ()>),
    Placed(Picked<(), Place, Value>),
    Ranked(Box<Picked<Value, Place, Value>>),
    /// Compared as text, like keys.
    Distinct(DistinctSet<CompactString>),
    List(List<Value>),
    /// It had more values than this limit, and has let go of them.
    Exceeded(u64),
    Pairs(Box<Pairs>),
    Histogram(Box<Histogram>),
    Sketch(DistinctSketch),
    /// Its aggregate was added to the job after some of its events.
    Missed,
}

/// An argument that was checked for [`ValueNeed::Number`].
#[inline]
pub(crate) fn checked_number(value: &Value) -> Decimal {
    number(value).unwrap_or_default()
}

impl AnyAccumulator {
    /// Adds an event's first argument and its last, which have been checked for the kind's needs.
    #[inline(never)]
    pub fn add(&mut self, kind: AggregateKind, value: &Value, rank: &Value, place: &Place) {
        let ranked = || kind.ranked(rank).into_owned();
        if let Self::Empty = self {
            *self = match kind {
                AggregateKind::Events | AggregateKind::Count => Self::Count(Count::default()),
                AggregateKind::Sum | AggregateKind::Average => Self::Sum(Sum::default()),
                AggregateKind::Deviation | AggregateKind::PopulationDeviation | AggregateKind::Variance(_) => {
                    Self::Deviation(Box::default())
                }
                AggregateKind::Covariance(_) | AggregateKind::Correlation => Self::Pairs(Box::default()),
                AggregateKind::Quantile | AggregateKind::ApproximateQuantile => {
                    Self::Histogram(Box::new(Histogram::new(checked_number(rank))))
                }
                AggregateKind::ApproximateDistinct => Self::Sketch(DistinctSketch::default()),
                AggregateKind::CountDistinct => Self::Distinct(DistinctSet::default()),
                AggregateKind::List => Self::List(List::default()),
                AggregateKind::Min | AggregateKind::Max | AggregateKind::Current => {
                    Self::Value(Picked { rank: ranked(), place: (), value: () })
                }
                AggregateKind::First | AggregateKind::Last => {
                    Self::Placed(Picked { rank: (), place: place.clone(), value: value.clone() })
                }
                AggregateKind::MinBy | AggregateKind::MaxBy => {
                    Self::Ranked(Box::new(Picked { rank: ranked(), place: place.clone(), value: value.clone() }))
                }
            };
        }
        match self {
            Self::Count(count) => count.add(),
            Self::Sum(sum) => sum.add(&checked_number(value)),
            Self::Deviation(deviation) => deviation.add(checked_number(value)),
            Self::Value(picked) => picked.add(kind.pick(), ranked(), &(), || ()),
            Self::Placed(picked) => picked.add(kind.pick(), (), place, || value.clone()),
            Self::Ranked(picked) => picked.add(kind.pick(), ranked(), place, || value.clone()),
            Self::Distinct(distinct) => distinct.add(value.to_compact_string()),
            Self::List(list) => list.add(value.clone(), place),
            Self::Pairs(pairs) => pairs.add(checked_number(value), checked_number(rank)),
            Self::Histogram(histogram) if kind == AggregateKind::Quantile => histogram.add(checked_number(value)),
            Self::Histogram(histogram) => histogram.add(Histogram::bucket(checked_number(value))),
            Self::Sketch(sketch) => sketch.add(&value.to_compact_string()),
            Self::Empty | Self::Exceeded(_) | Self::Missed => {}
        }
    }

    /// A short cut of [`AnyAccumulator::add`] for a number and the kinds that most jobs have. Says whether it was taken.
    #[inline(always)]
    pub fn add_number(&mut self, kind: AggregateKind, number: &Decimal, place: &Place) -> bool {
        match (kind, self) {
            (_, Self::Sum(sum)) => sum.add(number),
            (AggregateKind::Min, Self::Value(Picked { rank: Value::Number(least), .. })) if *number < *least => {
                *least = *number
            }
            (AggregateKind::Max, Self::Value(Picked { rank: Value::Number(most), .. })) if *number > *most => {
                *most = *number
            }
            (AggregateKind::Min | AggregateKind::Max, Self::Value(Picked { rank: Value::Number(_), .. })) => {}
            (AggregateKind::First, Self::Placed(first)) if *place > first.place => {}
            (AggregateKind::Last, Self::Placed(Picked { place: last, value: Value::Number(value), .. })) => {
                if *place > *last {
                    last.clone_from(place);
                    *value = *number;
                }
            }
            _ => return false,
        }
        true
    }

    pub fn merge(&mut self, kind: AggregateKind, other: &Self) {
        match (self, other) {
            (Self::Missed, _) => {}
            (this @ Self::Empty, _) | (this, Self::Exceeded(_) | Self::Missed) => this.clone_from(other),
            (Self::Count(count), Self::Count(more)) => count.merge(more),
            (Self::Sum(sum), Self::Sum(more)) => sum.merge(more),
            (Self::Deviation(deviation), Self::Deviation(more)) => deviation.merge(more),
            (Self::Value(picked), Self::Value(other)) => picked.merge(kind.pick(), other),
            (Self::Placed(picked), Self::Placed(other)) => picked.merge(kind.pick(), other),
            (Self::Ranked(picked), Self::Ranked(other)) => picked.merge(kind.pick(), other),
            (Self::Distinct(distinct), Self::Distinct(more)) => distinct.merge(more),
            (Self::List(list), Self::List(more)) => list.merge(more),
            (Self::Pairs(pairs), Self::Pairs(more)) => pairs.merge(more),
            (Self::Histogram(histogram), Self::Histogram(more)) => histogram.merge(more),
            (Self::Sketch(sketch), Self::Sketch(more)) => sketch.merge(more),
            _ => {}
        }
    }

    /// Takes out an event that was added, for a kind with [`Forgetting::Retract`].
    pub fn retract(&mut self, value: &Value, rank: &Value) {
        match self {
            Self::Count(count) => count.retract(),
            Self::Sum(sum) => sum.retract(checked_number(value)),
            Self::Deviation(deviation) => deviation.retract(checked_number(value)),
            Self::Pairs(pairs) => pairs.retract(checked_number(value), checked_number(rank)),
            _ => unreachable!("{self:?} can't retract an event"),
        }
    }

    /// Whether format 1 left it without one of its events.
    pub fn is_lost(&self) -> bool {
        match self {
            Self::Sum(sum) => sum.is_lost(),
            Self::Deviation(deviation) => deviation.0.is_lost(),
            _ => false,
        }
    }

    pub fn keep_within(&mut self, limits: SizeLimits) {
        match self {
            Self::List(list) if list.len() > limits.list => *self = Self::Exceeded(limits.list as u64),
            Self::Histogram(seen) if seen.len() > limits.distinct => *self = Self::Exceeded(limits.distinct as u64),
            Self::Distinct(seen) if seen.len() > limits.distinct => *self = Self::Exceeded(limits.distinct as u64),
            _ => {}
        }
    }

    pub fn finish(&self, kind: AggregateKind) -> Result<Value, Reject> {
        Ok(match self {
            Self::Empty if kind.counts() => 0.into(),
            Self::Empty | Self::Missed => Value::Null,
            Self::Count(count) => Value::Number(count.get().into()),
            Self::Sum(sum) if sum.is_empty() => Value::Null,
            Self::Sum(sum) if kind == AggregateKind::Average => sum.average()?.into(),
            Self::Sum(sum) => sum.total()?.into(),
            Self::Deviation(deviation) => match kind {
                AggregateKind::Variance(scope) => deviation.variance(scope)?.into(),
                AggregateKind::PopulationDeviation => deviation.deviation(Scope::Population)?.into(),
                _ => deviation.of_sample()?.into(),
            },
            Self::Pairs(pairs) if let AggregateKind::Covariance(scope) = kind => pairs.covariance(scope)?.into(),
            Self::Pairs(pairs) => pairs.correlation().into(),
            Self::Histogram(histogram) => histogram.quantile()?.into(),
            Self::Sketch(sketch) => Value::Number(sketch.estimate().into()),
            Self::Value(Picked { rank: value, .. }) | Self::Placed(Picked { value, .. }) => value.clone(),
            Self::Ranked(picked) => picked.value.clone(),
            Self::Distinct(distinct) => Value::Number(distinct.len().into()),
            Self::List(list) => Value::List(list.values().into()),
            Self::Exceeded(limit) => return Err(too_many(kind.name(), *limit as usize)),
        })
    }
}
