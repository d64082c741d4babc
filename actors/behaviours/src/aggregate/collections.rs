//! Aggregates that keep many values.

use std::collections::BTreeSet;

use keyweir_state::Place;
use keyweir_state::codec::Data;
use serde::{Deserialize, Serialize};

use super::Aggregate;
use crate::Reject;

/// An accumulator is held in memory and stored whole, so its size must have a bound.
pub(crate) const MAX_LIST_VALUES: usize = 1_000_000;
pub(crate) const MAX_DISTINCT_VALUES: usize = 10_000_000;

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
    List { value, limit: MAX_LIST_VALUES }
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
    DistinctCount { value, limit: MAX_DISTINCT_VALUES }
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
    Top { n, value, rank }
}

/// A collection that gives up once it passes a limit. Refusing only the events beyond the limit would make the result
/// depend on the order of their arrival.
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
    /// Applies `grow`, which returns the new size.
    fn grow(&mut self, limit: usize, grow: impl FnOnce(&mut C) -> usize) {
        if let Self::Within(collection) = self
            && grow(collection) > limit
        {
            *self = Self::Exceeded;
        }
    }

    fn merge(&mut self, other: &Self, limit: usize, merge: impl FnOnce(&mut C, &C) -> usize) {
        match other {
            Self::Within(other) => self.grow(limit, |collection| merge(collection, other)),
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

pub(crate) fn too_many(name: &str, limit: usize) -> Reject {
    Reject::new(format_args!("`{name}` has more than {limit} values; use a finer key or less time"))
}

struct List<Value> {
    value: Value,
    limit: usize,
}

impl<E, V: Data + Clone, Value: Fn(&E) -> V + Send + Sync + 'static> Aggregate<E> for List<Value> {
    type Accumulator = Limited<Vec<(Place, V)>>;
    type Prepared = ();
    type Output = Vec<V>;

    shown_by_result!();

    fn description(&self) -> String {
        "list".into()
    }

    fn grows(&self) -> bool {
        true
    }

    fn prepare(&self, _: &Self::Accumulator, _: &E) -> Result<(), Reject> {
        Ok(())
    }

    fn accumulate(&self, list: &mut Self::Accumulator, (): (), event: &E, place: &Place) {
        list.grow(self.limit, |list| {
            list.push((place.clone(), (self.value)(event)));
            list.len()
        });
    }

    fn combine(&self, list: &mut Self::Accumulator, other: &Self::Accumulator) -> Result<(), Reject> {
        list.merge(other, self.limit, |list, other| {
            list.extend_from_slice(other);
            list.len()
        });
        Ok(())
    }

    fn finish(&self, list: &Self::Accumulator) -> Result<Vec<V>, Reject> {
        let mut entries: Vec<_> = list.get("list", self.limit)?.iter().collect();
        entries.sort_by_key(|(place, _)| place);
        Ok(entries.into_iter().map(|(_, value)| value.clone()).collect())
    }
}

struct DistinctCount<Value> {
    value: Value,
    limit: usize,
}

impl<E, V: Data + Clone + Ord, Value: Fn(&E) -> V + Send + Sync + 'static> Aggregate<E> for DistinctCount<Value> {
    type Accumulator = Limited<BTreeSet<V>>;
    type Prepared = ();
    type Output = u64;

    shown_by_result!();

    fn description(&self) -> String {
        "distinct_count".into()
    }

    fn grows(&self) -> bool {
        true
    }

    fn prepare(&self, _: &Self::Accumulator, _: &E) -> Result<(), Reject> {
        Ok(())
    }

    fn accumulate(&self, seen: &mut Self::Accumulator, (): (), event: &E, _: &Place) {
        seen.grow(self.limit, |seen| {
            seen.insert((self.value)(event));
            seen.len()
        });
    }

    fn combine(&self, seen: &mut Self::Accumulator, other: &Self::Accumulator) -> Result<(), Reject> {
        seen.merge(other, self.limit, |seen, other| {
            seen.extend(other.iter().cloned());
            seen.len()
        });
        Ok(())
    }

    fn finish(&self, seen: &Self::Accumulator) -> Result<u64, Reject> {
        Ok(seen.get("distinct_count", self.limit)?.len() as u64)
    }
}

struct Top<Value, Rank> {
    n: usize,
    value: Value,
    rank: Rank,
}

impl<Value, Rank> Top<Value, Rank> {
    fn offer<R: Ord, V>(&self, top: &mut Vec<(R, Place, V)>, rank: R, place: &Place, value: impl FnOnce() -> V) {
        let index = top.partition_point(|(held, held_place, _)| rank.cmp(held).then(held_place.cmp(place)).is_le());
        if index < self.n {
            top.truncate(self.n - 1);
            top.insert(index, (rank, place.clone(), value()));
        }
    }
}

impl<E, V, R, Value, Rank> Aggregate<E> for Top<Value, Rank>
where
    V: Data + Clone,
    R: Data + Clone + Ord,
    Value: Fn(&E) -> V + Send + Sync + 'static,
    Rank: Fn(&E) -> R + Send + Sync + 'static,
{
    type Accumulator = Vec<(R, Place, V)>;
    type Prepared = ();
    type Output = Vec<V>;

    shown_by_result!();

    fn description(&self) -> String {
        format!("top_n({})", self.n)
    }

    fn prepare(&self, _: &Self::Accumulator, _: &E) -> Result<(), Reject> {
        Ok(())
    }

    fn accumulate(&self, top: &mut Self::Accumulator, (): (), event: &E, place: &Place) {
        self.offer(top, (self.rank)(event), place, || (self.value)(event));
    }

    fn combine(&self, top: &mut Self::Accumulator, other: &Self::Accumulator) -> Result<(), Reject> {
        for (rank, place, value) in other {
            self.offer(top, rank.clone(), place, || value.clone());
        }
        Ok(())
    }

    fn finish(&self, top: &Self::Accumulator) -> Result<Vec<V>, Reject> {
        Ok(top.iter().map(|(_, _, value)| value.clone()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::aggregate;

    #[test]
    fn a_collection_over_its_limit_is_a_reject() {
        let value = |event: &u8| *event;
        assert_eq!(aggregate(List { value, limit: 2 }, [7, 7]), Ok(vec![7, 7]));
        assert!(aggregate(List { value, limit: 2 }, [7, 7, 7]).unwrap_err().to_string().contains("more than 2"));
        assert_eq!(aggregate(DistinctCount { value, limit: 2 }, [7, 8, 7]), Ok(2));
        assert!(aggregate(DistinctCount { value, limit: 2 }, [7, 8, 9]).is_err());
    }
}
