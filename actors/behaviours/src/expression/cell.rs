//! What one aggregate of a `select` list keeps of its events.

use std::collections::BTreeSet;

use compact_str::{CompactString, ToCompactString};
use keyweir_state::{Decimal, Place, Total, Value};
use serde::{Deserialize, Serialize};

use super::arguments::ordered;
use super::calls::{Call, Kind};
use super::convert::{number, overflow};
use crate::Reject;
use crate::aggregate::too_many;

/// How many numbers there were, and their exact sum, which is `None` once it has overflowed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Sum {
    pub(crate) count: u64,
    pub(crate) total: Option<Total>,
}

impl Sum {
    pub(crate) fn none() -> Self {
        Self { count: 0, total: Some(Total::default()) }
    }

    /// Takes out a term, given as its negative. With the last term an overflow goes too.
    pub(crate) fn remove(&mut self, negated: Total) {
        let total = self.total.and_then(|total| total.checked_add(negated));
        *self = if self.count > 1 { Self { count: self.count - 1, total } } else { Self::none() };
    }

    #[inline]
    pub(crate) fn of(total: Total) -> Self {
        Self { count: 1, total: Some(total) }
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, other: &Self) {
        self.count += other.count;
        if !self.total.as_mut().zip(other.total.as_ref()).is_some_and(|(total, term)| total.try_add(term)) {
            self.total = None;
        }
    }

    #[inline(always)]
    fn add_number(&mut self, number: &Decimal) {
        self.count += 1;
        if !self.total.as_mut().is_some_and(|total| total.try_add_number(number)) {
            self.total = None;
        }
    }

    #[inline]
    fn sure_total(&self) -> Option<Total> {
        self.total.filter(|total| total.fits_in_any_order(self.count))
    }

    pub(crate) fn finish(&self, kind: Kind) -> Result<Value, Reject> {
        let result = self.sure_total().and_then(|total| match kind {
            Kind::Average => total.checked_div(Decimal::from(self.count).into()),
            _ => total.to_decimal(),
        });
        result.map(Value::Number).ok_or_else(overflow)
    }

    pub(crate) fn deviation(&self, squares: &Self) -> Result<Value, Reject> {
        if self.count < 2 {
            return Ok(Value::Null);
        }
        let totals = self.sure_total().zip(squares.sure_total());
        let deviation = totals.and_then(|(sum, squares)| Total::sample_deviation(self.count, sum, squares));
        deviation.map(Value::Number).ok_or_else(overflow)
    }
}

/// What one aggregate keeps. The order of the variants is part of the stored format.
// A tag of its own is quicker to read than one that is hidden in a field.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[repr(u8)]
pub(super) enum Cell {
    #[default]
    Empty,
    Count(u64),
    Sum(Sum),
    /// Of the numbers, and of their squares.
    Sums(Box<[Sum; 2]>),
    Value(Value),
    Placed(Place, Value),
    /// The rank, then the place and the value.
    Ranked(Box<(Value, Place, Value)>),
    /// Compared as text, like keys.
    Distinct(BTreeSet<CompactString>),
    List(Vec<(Place, Value)>),
    /// It had more values than this limit, and has let go of them.
    Exceeded(u64),
}

/// A checked argument as a number.
#[inline]
pub(crate) fn checked_number(value: &Value) -> Decimal {
    number(value).unwrap_or_default()
}

impl Cell {
    fn of(call: &Call, event: &[Value], place: &Place) -> Self {
        let value = &event[call.value];
        match call.kind {
            Kind::Events | Kind::Count => Self::Count(1),
            Kind::CountDistinct => Self::Distinct([value.to_compact_string()].into()),
            Kind::Sum | Kind::Average => Self::Sum(Sum::of(checked_number(value).into())),
            Kind::Deviation => Self::Sums(Box::new(sums_of(value))),
            Kind::Min | Kind::Max => Self::Value(ordered(value).into_owned()),
            Kind::Current => Self::Value(value.clone()),
            Kind::First | Kind::Last => Self::Placed(place.clone(), value.clone()),
            Kind::MinBy | Kind::MaxBy => {
                Self::Ranked(Box::new((ordered(&event[call.rank]).into_owned(), place.clone(), value.clone())))
            }
            Kind::List => Self::List(vec![(place.clone(), value.clone())]),
        }
    }

    /// Adds a number to the kinds of cell that most jobs have, and says whether it was one.
    #[inline(always)]
    pub(super) fn add_number(&mut self, kind: Kind, number: &Decimal, place: &Place) -> bool {
        match (kind, self) {
            (_, Self::Sum(sum)) => sum.add_number(number),
            (Kind::Min, Self::Value(Value::Number(least))) if *number < *least => *least = *number,
            (Kind::Max, Self::Value(Value::Number(most))) if *number > *most => *most = *number,
            (Kind::Min | Kind::Max, Self::Value(Value::Number(_))) => {}
            (Kind::First, Self::Placed(first, _)) if *place > *first => {}
            (Kind::Last, Self::Placed(last, Value::Number(value))) => {
                if *place > *last {
                    last.clone_from(place);
                    *value = *number;
                }
            }
            _ => return false,
        }
        true
    }

    #[inline(never)]
    pub(super) fn add(&mut self, call: &Call, event: &[Value], place: &Place) {
        let value = &event[call.value];
        match self {
            Self::Empty => *self = Self::of(call, event, place),
            Self::Count(count) => *count += 1,
            Self::Sum(sum) => sum.add(&Sum::of(checked_number(value).into())),
            Self::Sums(sums) => sums.iter_mut().zip(&sums_of(value)).for_each(|(sum, more)| sum.add(more)),
            Self::Value(current) if call.kind == Kind::Current => current.clone_from(value),
            Self::Value(best) => {
                let value = ordered(value);
                if call.kind.prefers(&*value, best) {
                    *best = value.into_owned();
                }
            }
            Self::Placed(best_place, best) => {
                if call.kind.prefers(place, best_place) {
                    best_place.clone_from(place);
                    best.clone_from(value);
                }
            }
            Self::Ranked(best) => {
                let rank = ordered(&event[call.rank]);
                if outranks(call.kind, &rank, place, best) {
                    **best = (rank.into_owned(), place.clone(), value.clone());
                }
            }
            Self::Distinct(seen) => drop(seen.insert(value.to_compact_string())),
            Self::List(items) => items.push((place.clone(), value.clone())),
            Self::Exceeded(_) => {}
        }
    }

    pub(super) fn keep_within(&mut self, (most_listed, most_distinct): (usize, usize)) {
        match self {
            Self::List(items) if items.len() > most_listed => *self = Self::Exceeded(most_listed as u64),
            Self::Distinct(seen) if seen.len() > most_distinct => *self = Self::Exceeded(most_distinct as u64),
            _ => {}
        }
    }

    pub(super) fn combine(&mut self, kind: Kind, other: &Self) {
        let takes_other = match (&mut *self, other) {
            (Self::Empty, _) | (_, Self::Exceeded(_)) => true,
            (Self::Value(best), Self::Value(value)) => kind == Kind::Current || kind.prefers(value, best),
            (Self::Placed(best, _), Self::Placed(place, _)) => kind.prefers(place, best),
            (Self::Ranked(best), Self::Ranked(other)) => outranks(kind, &other.0, &other.1, best),
            _ => false,
        };
        match (self, other) {
            (cell, _) if takes_other => cell.clone_from(other),
            (Self::Count(count), Self::Count(more)) => *count += more,
            (Self::Sum(sum), Self::Sum(more)) => sum.add(more),
            (Self::Sums(sums), Self::Sums(more)) => sums.iter_mut().zip(&**more).for_each(|(sum, more)| sum.add(more)),
            (Self::Distinct(seen), Self::Distinct(more)) => seen.extend(more.iter().cloned()),
            (Self::List(items), Self::List(more)) => items.extend_from_slice(more),
            _ => {}
        }
    }

    pub(super) fn finish(&self, kind: Kind) -> Result<Value, Reject> {
        Ok(match self {
            Self::Empty => kind.of_nothing(),
            Self::Count(count) => Value::Number((*count).into()),
            Self::Sum(sum) => sum.finish(kind)?,
            Self::Sums(sums) => sums[0].deviation(&sums[1])?,
            Self::Value(value) | Self::Placed(_, value) => value.clone(),
            Self::Ranked(best) => best.2.clone(),
            Self::Distinct(seen) => Value::Number((seen.len() as u64).into()),
            Self::Exceeded(limit) => {
                return Err(too_many(if kind == Kind::List { "list" } else { "count(DISTINCT)" }, *limit as usize));
            }
            Self::List(items) => {
                let mut sorted: Vec<_> = items.iter().collect();
                sorted.sort_by_key(|(place, _)| place);
                Value::List(sorted.into_iter().map(|(_, value)| value.clone()).collect())
            }
        })
    }
}

pub(crate) fn sums_of(value: &Value) -> [Sum; 2] {
    let number = checked_number(value);
    [Sum::of(number.into()), Sum::of(Total::product(number, number))]
}

fn outranks(kind: Kind, rank: &Value, place: &Place, best: &(Value, Place, Value)) -> bool {
    kind.prefers(rank, &best.0) || (*rank == best.0 && *place < best.1)
}
