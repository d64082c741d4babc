//! Aggregates that keep many values.

use keyweir_state::Place;
use keyweir_state::codec::Data;
use serde::{Deserialize, Serialize};

use super::Aggregate;
use super::accumulators::{DistinctSet, List, Pick, Picked, SizeLimits, too_many};
use super::typed::{Size, typed};
use crate::Reject;

/// Every event's `value`, in the order of the events. A list of more than 1,000,000 is a reject.
///
/// ```
/// # use keyweir_behaviours::{aggregate::*, harness};
/// # struct Trade { price: u32, quantity: u32 }
/// let trades = [(20, 1), (30, 2), (10, 3), (30, 4)].map(|(price, quantity)| Trade { price, quantity });
/// let result = harness::aggregate(list(|trade: &Trade| trade.price), trades);
/// assert_eq!(result.unwrap(), [20, 30, 10, 30]);
/// ```
pub fn list<E, V: Data + Clone>(value: impl Fn(&E) -> V + Send + Sync + 'static) -> impl Aggregate<E, Output = Vec<V>> {
    list_within(SizeLimits::USUAL.list, value)
}

/// Exactly how many different values there are. More than 10,000,000 is a reject.
///
/// ```
/// # use keyweir_behaviours::{aggregate::*, harness};
/// # struct Trade { price: u32, quantity: u32 }
/// let trades = [(20, 1), (30, 2), (10, 3), (30, 4)].map(|(price, quantity)| Trade { price, quantity });
/// let result = harness::aggregate(distinct_count(|trade: &Trade| trade.price), trades);
/// assert_eq!(result.unwrap(), 3);
/// ```
pub fn distinct_count<E, V: Data + Clone + Ord>(
    value: impl Fn(&E) -> V + Send + Sync + 'static,
) -> impl Aggregate<E, Output = u64> {
    distinct_count_within(SizeLimits::USUAL.distinct, value)
}

/// The `value` of the `n` events whose `rank` is greatest, from the greatest down. The earlier wins a tie.
///
/// ```
/// # use keyweir_behaviours::{aggregate::*, harness};
/// # struct Trade { price: u32, quantity: u32 }
/// let trades = [(20, 1), (30, 2), (10, 3), (30, 4)].map(|(price, quantity)| Trade { price, quantity });
/// let result = harness::aggregate(top_n(3, |trade: &Trade| trade.quantity, |trade| trade.price), trades);
/// assert_eq!(result.unwrap(), [2, 4, 1]);
/// ```
pub fn top_n<E, V: Data + Clone, R: Data + Clone + Ord>(
    n: usize,
    value: impl Fn(&E) -> V + Send + Sync + 'static,
    rank: impl Fn(&E) -> R + Send + Sync + 'static,
) -> impl Aggregate<E, Output = Vec<V>> {
    typed(
        format!("top_n({n})"),
        Size::Bounded,
        move |top: &mut Vec<Picked<R, Place, V>>, event: &E, place| offer(top, n, rank(event), place, || value(event)),
        move |top, other| other.iter().for_each(|it| offer(top, n, it.rank.clone(), &it.place, || it.value.clone())),
        |top| Ok(top.iter().map(|picked| picked.value.clone()).collect()),
    )
}

fn offer<R: Ord, V>(top: &mut Vec<Picked<R, Place, V>>, n: usize, rank: R, place: &Place, value: impl FnOnce() -> V) {
    let index = top.partition_point(|held| !Pick::Greatest.prefers(&rank, place, &held.rank, &held.place));
    if index < n {
        top.truncate(n - 1);
        top.insert(index, Picked { rank, place: place.clone(), value: value() });
    }
}

/// A collection that gives up once it passes its limit.
#[derive(Serialize, Deserialize)]
enum Limited<C> {
    Within(C),
    Exceeded,
}

impl<C: Default> Default for Limited<C> {
    fn default() -> Self {
        Self::Within(C::default())
    }
}

impl<C> Limited<C> {
    fn grow(&mut self, limit: usize, size: fn(&C) -> usize, grow: impl FnOnce(&mut C)) {
        let Self::Within(collection) = self else { return };
        grow(collection);
        if size(collection) > limit {
            *self = Self::Exceeded;
        }
    }

    fn merge(&mut self, other: &Self, limit: usize, size: fn(&C) -> usize, merge: fn(&mut C, &C)) {
        match other {
            Self::Within(other) => self.grow(limit, size, |collection| merge(collection, other)),
            Self::Exceeded => *self = Self::Exceeded,
        }
    }

    fn get(&self, name: &str, limit: usize) -> Result<&C, Reject> {
        match self {
            Self::Within(collection) => Ok(collection),
            Self::Exceeded => Err(too_many(name, limit)),
        }
    }
}

fn list_within<E, V: Data + Clone>(
    limit: usize,
    value: impl Fn(&E) -> V + Send + Sync + 'static,
) -> impl Aggregate<E, Output = Vec<V>> {
    typed(
        "list",
        Size::Growing,
        move |list: &mut Limited<List<V>>, event: &E, place| {
            list.grow(limit, List::len, |list| list.add(value(event), place));
        },
        move |list, other| list.merge(other, limit, List::len, List::merge),
        move |list| list.get("list", limit).map(List::values),
    )
}

fn distinct_count_within<E, V: Data + Clone + Ord>(
    limit: usize,
    value: impl Fn(&E) -> V + Send + Sync + 'static,
) -> impl Aggregate<E, Output = u64> {
    typed(
        "distinct_count",
        Size::Growing,
        move |seen: &mut Limited<DistinctSet<V>>, event: &E, _| {
            seen.grow(limit, DistinctSet::len, |seen| seen.add(value(event)));
        },
        move |seen, other| seen.merge(other, limit, DistinctSet::len, DistinctSet::merge),
        move |seen| seen.get("distinct_count", limit).map(|seen| seen.len() as u64),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::aggregate;

    #[test]
    fn a_collection_over_its_limit_is_a_reject() {
        let value = |event: &u8| *event;
        assert_eq!(aggregate(list_within(2, value), [7, 7]), Ok(vec![7, 7]));
        assert!(aggregate(list_within(2, value), [7, 7, 7]).unwrap_err().to_string().contains("more than 2"));
        assert_eq!(aggregate(distinct_count_within(2, value), [7, 8, 7]), Ok(2));
        assert!(aggregate(distinct_count_within(2, value), [7, 8, 9]).is_err());
    }
}
