//! Aggregates that pick one event.

use keyweir_state::Place;
use keyweir_state::codec::Data;

use super::accumulators::{Pick, Picked};
use super::typed::{Size, typed};
use super::{Aggregate, no_events};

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
    picking("min", Pick::Least, value, |_: &E| (), |rank: &V, (): &()| rank.clone())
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
    picking("max", Pick::Greatest, value, |_: &E| (), |rank: &V, (): &()| rank.clone())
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
    picking("min_by", Pick::Least, rank, value, |_: &R, value: &V| value.clone())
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
    picking("max_by", Pick::Greatest, rank, value, |_: &R, value: &V| value.clone())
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
    picking("first", Pick::Least, |_: &E| (), value, |(): &(), value: &V| value.clone())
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
    picking("last", Pick::Latest, |_: &E| (), value, |(): &(), value: &V| value.clone())
}

fn picking<E, R: Data + Clone + Ord, V: Data + Clone, O: Data>(
    name: &'static str,
    pick: Pick,
    rank: impl Fn(&E) -> R + Send + Sync + 'static,
    value: impl Fn(&E) -> V + Send + Sync + 'static,
    result: impl Fn(&R, &V) -> O + Send + Sync + 'static,
) -> impl Aggregate<E, Output = O> {
    typed(
        name,
        Size::Small,
        move |held: &mut Option<Picked<R, Place, V>>, event: &E, place| match held {
            Some(held) => held.add(pick, rank(event), place, || value(event)),
            None => *held = Some(Picked { rank: rank(event), place: place.clone(), value: value(event) }),
        },
        move |held, other| match (held, other) {
            (Some(held), Some(other)) => held.merge(pick, other),
            (held @ None, _) => held.clone_from(other),
            (Some(_), None) => {}
        },
        move |held| held.as_ref().map(|held| result(&held.rank, &held.value)).ok_or_else(no_events),
    )
}
