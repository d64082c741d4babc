//! Aggregates that count and add.

use keyweir_state::{Decimal, Place, Total};
use serde::{Deserialize, Serialize};

use super::Aggregate;
use crate::Reject;

/// How many events there are.
///
/// ```
/// # use keyweir_behaviours::{aggregate::*, harness};
/// assert_eq!(harness::aggregate(count(), ['a', 'b', 'a', 'c']).unwrap(), 4);
/// ```
pub fn count<E>() -> impl Aggregate<E, Output = u64> {
    Count
}

/// The exact sum. One of more than 38 digits is a reject.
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
    let terms = move |event: &E| [Total::from(number(event).into())];
    Sums { name: "sum", terms, result: |_, [sum]| sum.to_decimal() }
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
    let terms = move |event: &E| [Total::from(number(event).into())];
    Sums { name: "average", terms, result: |count, [sum]| sum.checked_div(Decimal::from(count).into()) }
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
    let terms = move |event: &E| {
        let number = number(event).into();
        [number.into(), Total::product(number, number)]
    };
    let result = |count, [sum, squares]: [Total; 2]| match count {
        0 | 1 => Some(None),
        _ => Total::sample_deviation(count, sum, squares).map(Some),
    };
    Sums { name: "standard_deviation", terms, result }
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
    let terms = move |event: &E| {
        let quantity = quantity(event).into();
        [Total::product(price(event).into(), quantity), quantity.into()]
    };
    let result = |_, [turnover, volume]: [Total; 2]| match volume.is_zero() {
        true => Some(None),
        false => turnover.checked_div(volume).map(Some),
    };
    Sums { name: "vwap", terms, result }
}

struct Count;

impl<E> Aggregate<E> for Count {
    type Accumulator = u64;
    type Prepared = ();
    type Output = u64;

    shown_by_result!();

    fn folds(&self) -> bool {
        true
    }

    fn description(&self) -> String {
        "count".into()
    }

    #[inline]
    fn prepare(&self, _: &u64, _: &E) -> Result<(), Reject> {
        Ok(())
    }

    #[inline]
    fn accumulate(&self, count: &mut u64, (): (), _: &E, _: &Place) {
        *count += 1;
    }

    fn combine(&self, count: &mut u64, other: &u64) -> Result<(), Reject> {
        *count += other;
        Ok(())
    }

    fn finish(&self, count: &u64) -> Result<u64, Reject> {
        Ok(*count)
    }
}

/// Adds up `N` terms of each event, and makes a result of the count and the totals, or `None` on overflow.
struct Sums<Terms, Output, const N: usize> {
    name: &'static str,
    terms: Terms,
    result: fn(u64, [Total; N]) -> Option<Output>,
}

/// An overflow is kept, and reported in place of the result. Which event would be blamed for it depends on their order.
#[derive(Default, Serialize, Deserialize)]
struct Counted<Totals> {
    count: u64,
    totals: Totals,
    has_overflowed: bool,
}

impl<const N: usize> Counted<[Total; N]> {
    #[inline(always)]
    fn add(&mut self, count: u64, terms: &[Total; N]) {
        self.count += count;
        for (total, term) in self.totals.iter_mut().zip(terms) {
            self.has_overflowed |= !total.try_add(term);
        }
    }
}

impl<E, Terms, Output, const N: usize> Aggregate<E> for Sums<Terms, Output, N>
where
    Terms: Fn(&E) -> [Total; N] + Send + Sync + 'static,
    Output: Serialize + Send + 'static,
    [Total; N]: keyweir_state::codec::Data + Default,
{
    type Accumulator = Counted<[Total; N]>;
    type Prepared = ();
    type Output = Output;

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
    fn accumulate(&self, accumulator: &mut Self::Accumulator, (): (), event: &E, _: &Place) {
        accumulator.add(1, &(self.terms)(event));
    }

    fn combine(&self, accumulator: &mut Self::Accumulator, other: &Self::Accumulator) -> Result<(), Reject> {
        accumulator.add(other.count, &other.totals);
        accumulator.has_overflowed |= other.has_overflowed;
        Ok(())
    }

    fn finish(&self, accumulator: &Self::Accumulator) -> Result<Output, Reject> {
        let Counted { count, totals, has_overflowed } = *accumulator;
        let fits = !has_overflowed && totals.iter().all(|total| total.fits_in_any_order(count));
        let result = (self.result)(count, totals).filter(|_| fits);
        result.ok_or_else(|| {
            Reject::new(format_args!("overflow: `{}` needs more than 38 digits; round or scale its numbers", self.name))
        })
    }
}
