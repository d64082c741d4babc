//! A candle.

use keyweir::aggregate::Ohlc;
use keyweir::{Decimal, Key, Timestamp};
use serde::{Deserialize, Serialize};

/// One symbol's trades in one interval.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candle {
    /// The instrument.
    pub symbol: Key,
    /// The interval's first instant, or the time of a bar's first trade.
    pub window_start: Timestamp,
    /// The first instant after the interval, or the time of a bar's last trade.
    pub window_end: Timestamp,
    /// The earliest price.
    pub open: Decimal,
    /// The highest price.
    pub high: Decimal,
    /// The lowest price.
    pub low: Decimal,
    /// The latest price.
    pub close: Decimal,
    /// The sum of the quantities.
    pub volume: Decimal,
    /// The number of trades.
    pub count: u64,
    /// The mean price, weighted by quantity. An empty candle has none.
    pub vwap: Option<Decimal>,
}

/// The prices, the volume, the count and the mean price.
pub(crate) type Figures = (Ohlc, Decimal, u64, Option<Decimal>);

impl Candle {
    /// The names of its fields, in order.
    pub const COLUMNS: [&str; 10] =
        ["symbol", "window_start", "window_end", "open", "high", "low", "close", "volume", "count", "vwap"];

    pub(crate) fn new(symbol: Key, window_start: Timestamp, window_end: Timestamp, figures: Figures) -> Self {
        let (Ohlc { open, high, low, close, .. }, volume, count, vwap) = figures;
        Self { symbol, window_start, window_end, open, high, low, close, volume, count, vwap }
    }

    /// The candle with no trades that follows this one.
    pub(crate) fn empty_until(&self, window_end: Timestamp) -> Self {
        let (symbol, window_start, close) = (self.symbol.clone(), self.window_end, self.close);
        let (volume, count, vwap) = (Decimal::ZERO, 0, None);
        Self { symbol, window_start, window_end, open: close, high: close, low: close, close, volume, count, vwap }
    }
}
