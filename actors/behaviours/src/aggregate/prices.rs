//! The four prices of a candle.

use keyweir_state::{Decimal, Place};
use serde::{Deserialize, Serialize};

use super::typed::{Size, typed};
use super::{Aggregate, no_events};

/// The result of [`ohlc`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ohlc {
    /// The earliest price.
    pub open: Decimal,
    /// The highest price.
    pub high: Decimal,
    /// The lowest price.
    pub low: Decimal,
    /// The latest price.
    pub close: Decimal,
}

/// The open, high, low and close of a price.
///
/// ```
/// # use keyweir_behaviours::{aggregate::*, harness};
/// # use keyweir_state::Decimal;
/// let candle = harness::aggregate(ohlc(|price: &u32| *price), [20, 30, 10, 25]).unwrap();
/// assert_eq!([candle.open, candle.high, candle.low, candle.close], [20, 30, 10, 25].map(Decimal::from));
/// ```
pub fn ohlc<E, N: Into<Decimal>>(price: impl Fn(&E) -> N + Send + Sync + 'static) -> impl Aggregate<E, Output = Ohlc> {
    typed(
        "ohlc",
        Size::Small,
        #[inline(always)]
        move |candle: &mut Option<Candle>, event: &E, place| {
            let price = price(event).into();
            extend(candle, Ohlc { open: price, high: price, low: price, close: price }, place, place);
        },
        |candle, other| other.iter().for_each(|other| extend(candle, other.prices, &other.opened, &other.closed)),
        |candle| candle.as_ref().map(|candle| candle.prices).ok_or_else(no_events),
    )
}

#[derive(Clone, Serialize, Deserialize)]
struct Candle {
    prices: Ohlc,
    opened: Place,
    closed: Place,
}

#[inline]
fn extend(candle: &mut Option<Candle>, prices: Ohlc, opened: &Place, closed: &Place) {
    let Some(candle) = candle else {
        *candle = Some(Candle { prices, opened: opened.clone(), closed: closed.clone() });
        return;
    };
    if prices.high > candle.prices.high {
        candle.prices.high = prices.high;
    }
    if prices.low < candle.prices.low {
        candle.prices.low = prices.low;
    }
    if *opened < candle.opened {
        candle.prices.open = prices.open;
        candle.opened.clone_from(opened);
    }
    if *closed > candle.closed {
        candle.prices.close = prices.close;
        candle.closed.clone_from(closed);
    }
}
