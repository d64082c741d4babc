//! Aggregates that pick one event.

use std::cmp::Ordering;

use keyweir_state::Place;
use keyweir_state::codec::Data;

use super::{Aggregate, no_events};
use crate::Reject;

/// The least value.
///
/// ```
/// # use keyweir_behaviours::{aggregate::*, harness};
/// # struct Trade { price: u32, quantity: u32 }
/// let trades = [(20, 1), (30, 2), (10, 3), (30, 4)].map(|(price, quantity)| Trade { price, quantity });
/// let result = harness::aggregate(min(|trade: &Trade| trade.price), trades);
/// assert_eq!(result.unwrap(), 10);
/// ```
pub fn min<E, V: Data + Clone + Ord>(value: impl Fn(&E) -> V + Send + Sync + 'static) -> impl Aggregate<E, Output = V> {
    Pick { name: "min", rank: value, value: |_: &E| (), rule: Rule::Least, result: |rank: &V, (): &()| rank.clone() }
}

/// The greatest value.
///
/// ```
/// # use keyweir_behaviours::{aggregate::*, harness};
/// # struct Trade { price: u32, quantity: u32 }
/// let trades = [(20, 1), (30, 2), (10, 3), (30, 4)].map(|(price, quantity)| Trade { price, quantity });
/// let result = harness::aggregate(max(|trade: &Trade| trade.price), trades);
/// assert_eq!(result.unwrap(), 30);
/// ```
pub fn max<E, V: Data + Clone + Ord>(value: impl Fn(&E) -> V + Send + Sync + 'static) -> impl Aggregate<E, Output = V> {
    Pick { name: "max", rank: value, value: |_: &E| (), rule: Rule::Greatest, result: |rank: &V, (): &()| rank.clone() }
}

/// The `value` of the event whose `rank` is least. The earliest wins a tie.
///
/// ```
/// # use keyweir_behaviours::{aggregate::*, harness};
/// # struct Trade { price: u32, quantity: u32 }
/// let trades = [(20, 1), (30, 2), (10, 3), (30, 4)].map(|(price, quantity)| Trade { price, quantity });
/// let result = harness::aggregate(min_by(|trade: &Trade| trade.quantity, |trade| trade.price), trades);
/// assert_eq!(result.unwrap(), 3);
/// ```
pub fn min_by<E, V: Data + Clone, R: Data + Clone + Ord>(
    value: impl Fn(&E) -> V + Send + Sync + 'static,
    rank: impl Fn(&E) -> R + Send + Sync + 'static,
) -> impl Aggregate<E, Output = V> {
    Pick { name: "min_by", rank, value, rule: Rule::Least, result: |_: &R, value: &V| value.clone() }
}

/// The `value` of the event whose `rank` is greatest. The earliest wins a tie.
///
/// ```
/// # use keyweir_behaviours::{aggregate::*, harness};
/// # struct Trade { price: u32, quantity: u32 }
/// let trades = [(20, 1), (30, 2), (10, 3), (30, 4)].map(|(price, quantity)| Trade { price, quantity });
/// let result = harness::aggregate(max_by(|trade: &Trade| trade.quantity, |trade| trade.price), trades);
/// assert_eq!(result.unwrap(), 2);
/// ```
pub fn max_by<E, V: Data + Clone, R: Data + Clone + Ord>(
    value: impl Fn(&E) -> V + Send + Sync + 'static,
    rank: impl Fn(&E) -> R + Send + Sync + 'static,
) -> impl Aggregate<E, Output = V> {
    Pick { name: "max_by", rank, value, rule: Rule::Greatest, result: |_: &R, value: &V| value.clone() }
}

/// The `value` of the earliest event: by time, then split, then position in the split.
///
/// ```
/// # use keyweir_behaviours::{aggregate::*, harness};
/// # struct Trade { price: u32, quantity: u32 }
/// let trades = [(20, 1), (30, 2), (10, 3), (30, 4)].map(|(price, quantity)| Trade { price, quantity });
/// let result = harness::aggregate(first(|trade: &Trade| trade.price), trades);
/// assert_eq!(result.unwrap(), 20);
/// ```
pub fn first<E, V: Data + Clone>(value: impl Fn(&E) -> V + Send + Sync + 'static) -> impl Aggregate<E, Output = V> {
    Pick { name: "first", rank: |_: &E| (), value, rule: Rule::Least, result: |(): &(), value: &V| value.clone() }
}

/// The `value` of the latest event: by time, then split, then position in the split.
///
/// ```
/// # use keyweir_behaviours::{aggregate::*, harness};
/// # struct Trade { price: u32, quantity: u32 }
/// let trades = [(20, 1), (30, 2), (10, 3), (30, 4)].map(|(price, quantity)| Trade { price, quantity });
/// let result = harness::aggregate(last(|trade: &Trade| trade.quantity), trades);
/// assert_eq!(result.unwrap(), 4);
/// ```
pub fn last<E, V: Data + Clone>(value: impl Fn(&E) -> V + Send + Sync + 'static) -> impl Aggregate<E, Output = V> {
    Pick { name: "last", rank: |_: &E| (), value, rule: Rule::Latest, result: |(): &(), value: &V| value.clone() }
}

#[derive(Clone, Copy)]
enum Rule {
    Least,
    Greatest,
    Latest,
}

impl Rule {
    #[inline]
    fn prefers<R: Ord, V>(self, rank: &R, place: &Place, held: &Option<(R, Place, V)>) -> bool {
        let Some((held_rank, held_place, _)) = held else { return true };
        let order = match self {
            Self::Least => rank.cmp(held_rank).then_with(|| place.cmp(held_place)),
            Self::Greatest => held_rank.cmp(rank).then_with(|| place.cmp(held_place)),
            Self::Latest => held_place.cmp(place),
        };
        order == Ordering::Less
    }
}

struct Pick<Rank, Value, Result> {
    name: &'static str,
    rank: Rank,
    value: Value,
    rule: Rule,
    result: Result,
}

impl<E, R, V, O, Rank, Value, Finish> Aggregate<E> for Pick<Rank, Value, Finish>
where
    R: Data + Clone + Ord,
    V: Data + Clone,
    O: Data,
    Rank: Fn(&E) -> R + Send + Sync + 'static,
    Value: Fn(&E) -> V + Send + Sync + 'static,
    Finish: Fn(&R, &V) -> O + Send + Sync + 'static,
{
    type Accumulator = Option<(R, Place, V)>;
    type Prepared = ();
    type Output = O;

    shown_by_result!();

    fn folds(&self) -> bool {
        true
    }

    fn description(&self) -> String {
        self.name.into()
    }

    #[inline]
    fn prepare(&self, _: &Self::Accumulator, _: &E) -> Result<(), Reject> {
        Ok(())
    }

    #[inline]
    fn accumulate(&self, held: &mut Self::Accumulator, (): (), event: &E, place: &Place) {
        let rank = (self.rank)(event);
        if self.rule.prefers(&rank, place, held) {
            *held = Some((rank, place.clone(), (self.value)(event)));
        }
    }

    fn combine(&self, held: &mut Self::Accumulator, other: &Self::Accumulator) -> Result<(), Reject> {
        if other.as_ref().is_some_and(|(rank, place, _)| self.rule.prefers(rank, place, held)) {
            held.clone_from(other);
        }
        Ok(())
    }

    fn finish(&self, held: &Self::Accumulator) -> Result<O, Reject> {
        held.as_ref().map(|(rank, _, value)| (self.result)(rank, value)).ok_or_else(no_events)
    }
}
