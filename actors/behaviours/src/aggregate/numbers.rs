//! Aggregates that count and add.

use keyweir_state::{Decimal, Place};

use super::Aggregate;
use super::accumulators::{Count, Deviation, Sum, WeightedAverage};
use super::typed::{Size, typed};

/// How many events there are.
///
/// ```
/// # use keyweir_behaviours::{aggregate::*, harness};
/// assert_eq!(harness::aggregate(count(), ['a', 'b', 'a', 'c']).unwrap(), 4);
/// ```
pub fn count<E>() -> impl Aggregate<E, Output = u64> {
    typed("count", Size::Small, |count: &mut Count, _: &E, _| count.add(), Count::merge, |count| Ok(count.get()))
}

/// The sum, which is kept exactly and rounded once. One with more than 38 digits before its point is a reject.
///
/// ```
/// # use keyweir_behaviours::{aggregate::*, harness};
/// # use keyweir_state::Decimal;
/// # struct Trade { price: u32, quantity: u32 }
/// let trades = [(20, 1), (30, 2), (10, 3), (30, 4)].map(|(price, quantity)| Trade { price, quantity });
/// let result = harness::aggregate(sum(|trade: &Trade| trade.quantity), trades);
/// assert_eq!(result.unwrap(), Decimal::from(10));
/// ```
pub fn sum<E, N: Into<Decimal>>(
    number: impl Fn(&E) -> N + Send + Sync + 'static,
) -> impl Aggregate<E, Output = Decimal> {
    typed("sum", Size::Small, move |sum: &mut Sum, event: &E, _| sum.add(&number(event).into()), Sum::merge, Sum::total)
}

/// The mean, which is exact or has 19 significant digits.
///
/// ```
/// # use keyweir_behaviours::{aggregate::*, harness};
/// # struct Trade { price: u32, quantity: u32 }
/// let trades = [(20, 1), (30, 2), (10, 3), (30, 4)].map(|(price, quantity)| Trade { price, quantity });
/// let result = harness::aggregate(average(|trade: &Trade| trade.price), trades);
/// assert_eq!(result.unwrap(), "22.5".parse().unwrap());
/// ```
pub fn average<E, N: Into<Decimal>>(
    number: impl Fn(&E) -> N + Send + Sync + 'static,
) -> impl Aggregate<E, Output = Decimal> {
    let add = move |sum: &mut Sum, event: &E, _: &Place| sum.add(&number(event).into());
    typed("average", Size::Small, add, Sum::merge, Sum::average)
}

/// The standard deviation of a sample, or `None` for a single event.
///
/// ```
/// # use keyweir_behaviours::{aggregate::*, harness};
/// # struct Trade { price: u32, quantity: u32 }
/// let trades = [(20, 1), (30, 2), (10, 3), (30, 4)].map(|(price, quantity)| Trade { price, quantity });
/// let result = harness::aggregate(standard_deviation(|trade: &Trade| trade.quantity), trades);
/// assert_eq!(result.unwrap(), "1.290994448735805628".parse().ok());
/// ```
pub fn standard_deviation<E, N: Into<Decimal>>(
    number: impl Fn(&E) -> N + Send + Sync + 'static,
) -> impl Aggregate<E, Output = Option<Decimal>> {
    let add = move |deviation: &mut Deviation, event: &E, _: &Place| deviation.add(number(event).into());
    typed("standard_deviation", Size::Small, add, Deviation::merge, Deviation::of_sample)
}

/// The volume-weighted average price, or `None` if the quantities add up to 0.
///
/// ```
/// # use keyweir_behaviours::{aggregate::*, harness};
/// # use keyweir_state::Decimal;
/// # struct Trade { price: u32, quantity: u32 }
/// let trades = [(20, 1), (30, 2), (10, 3), (30, 4)].map(|(price, quantity)| Trade { price, quantity });
/// let result = harness::aggregate(vwap(|trade: &Trade| trade.price, |trade| trade.quantity), trades);
/// assert_eq!(result.unwrap(), Some(Decimal::from(23)));
/// ```
pub fn vwap<E, P: Into<Decimal>, Q: Into<Decimal>>(
    price: impl Fn(&E) -> P + Send + Sync + 'static,
    quantity: impl Fn(&E) -> Q + Send + Sync + 'static,
) -> impl Aggregate<E, Output = Option<Decimal>> {
    typed(
        "vwap",
        Size::Small,
        #[inline(always)]
        move |average: &mut WeightedAverage, event: &E, _| average.add(price(event).into(), quantity(event).into()),
        WeightedAverage::merge,
        WeightedAverage::get,
    )
}
