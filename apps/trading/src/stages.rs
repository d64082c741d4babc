//! The stages that make candles of trades.

use keyweir::aggregate::{Ohlc, count, ohlc, sum, vwap};
use keyweir::window::{Tumbling, Windowed};
use keyweir::{Aggregate, Decimal, Grid, Key, Reject, Span, Stream, TimeZone};

use crate::candle::Candle;
use crate::fill::Fill;
use crate::trade::{Deal, Trade};
use crate::unique::{Earliest, InOwnOrder};

/// Which candles to make. The default is one for each minute that has a trade.
#[derive(Clone, Debug)]
pub struct CandleOptions {
    /// The size of a candle, which must be above 0.
    pub interval: Span,
    /// The zone whose clock and calendar the candles follow.
    pub time_zone: TimeZone,
    /// Whether only the earliest of a symbol's trades with one [`Trade::id`] in a candle counts.
    pub unique: bool,
    /// Whether empty candles are made between a symbol's first and last trade. All then wait for the end of the input,
    /// unless that is followed.
    pub fill: bool,
    /// Whether the input may never end. Empty candles then come with their symbol's next candle, and so are in order only
    /// within a symbol.
    pub follow: bool,
}

impl Default for CandleOptions {
    fn default() -> Self {
        Self { interval: Span::minutes(1), time_zone: TimeZone::UTC, unique: false, fill: false, follow: false }
    }
}

type Figures = (Ohlc, Decimal, u64, Option<Decimal>);

fn figures() -> impl Aggregate<Deal, Output = Figures> {
    let (price, quantity) = (|deal: &Deal| deal.price, |deal: &Deal| deal.quantity);
    (ohlc(price), sum(quantity), count(), vwap(price, quantity))
}

fn candle(window: Windowed<Figures>) -> Candle {
    let Windowed { key: symbol, start: window_start, end: window_end, value, .. } = window;
    let (Ohlc { open, high, low, close, .. }, volume, count, vwap) = value;
    Candle { symbol, window_start, window_end, open, high, low, close, volume, count, vwap }
}

/// The candles of `trades`. A trade whose price or quantity is not above 0 is left out.
pub fn candles(trades: Stream<Trade>, options: &CandleOptions) -> Stream<Candle> {
    let window = Tumbling::new(options.interval).time_zone(options.time_zone.clone());
    // There is no grid for an interval of 0, and the window then refuses the job.
    let grid = Grid::new(options.interval, Span::ZERO, options.time_zone.clone());
    let trades = trades.filter(|trade| trade.price.is_positive() && trade.quantity.is_positive());

    let windows = match grid.clone().filter(|_| options.unique) {
        None => trades.key_by(|trade| &trade.symbol).map(Deal::of).window(window).aggregate("candles", figures()),
        Some(grid) => trades
            .try_key_with(|trade| match &trade.id {
                Some(id) => Ok(Key::from_parts([trade.symbol.as_str(), id.as_str()])),
                None => Err(Reject::new("the trade has no id")),
            })
            .map(Deal::of)
            .process("unique", Earliest { grid })
            .key_by(|(symbol, _)| symbol)
            .map(|(_, held)| held)
            .window(window)
            .aggregate("candles", InOwnOrder(figures())),
    };
    let candles = windows.map(candle);
    match grid.filter(|_| options.fill) {
        None => candles,
        Some(grid) => candles.key_by(|candle| &candle.symbol).process("fill", Fill { grid, follows: options.follow }),
    }
}
