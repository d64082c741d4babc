//! The stages that make candles of trades.

use keyweir::aggregate::{count, ohlc, sum, vwap};
use keyweir::window::Tumbling;
use keyweir::{Aggregate, Decimal, Grid, Key, Reject, Span, Stream, TimeZone, redo};

use crate::bars::{BarSize, Bars};
use crate::candle::{Candle, Figures};
use crate::fill::Fill;
use crate::session::{SessionDays, TradingSession};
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
    /// How far candles are moved from their usual bounds.
    pub offset: Span,
    /// The hours in which trades count. Candles start at its opening, whatever `offset` says.
    pub session: Option<TradingSession>,
    /// Makes bars of this size, for which `interval`, `offset`, `unique` and `fill` mean nothing.
    pub bars: Option<BarSize>,
}

impl Default for CandleOptions {
    fn default() -> Self {
        Self {
            interval: Span::minutes(1),
            time_zone: TimeZone::UTC,
            unique: false,
            fill: false,
            follow: false,
            offset: Span::ZERO,
            session: None,
            bars: None,
        }
    }
}

fn figures() -> impl Aggregate<Deal, Output = Figures> {
    let (price, quantity) = (|deal: &Deal| deal.price, |deal: &Deal| deal.quantity);
    (ohlc(price), sum(quantity), count(), vwap(price, quantity))
}

/// The trades that count. Format 1 left out negative prices too.
fn counted(trades: Stream<Trade>, session: Option<SessionDays>) -> Stream<Trade> {
    let has_price = |price: Decimal| price.is_positive() || price != Decimal::ZERO && !redo::is_format_1();
    let trades = trades.filter(move |trade| has_price(trade.price) && trade.quantity.is_positive());
    let Some(session) = session else { return trades };
    let timed = trades.map_with_time(|trade, time| (trade, time));
    timed.filter(move |(_, time)| session.is_open(*time)).map(|(trade, _)| trade)
}

/// The candles of `trades`. A trade is left out if its price is 0, its quantity is not above 0, or it is outside the
/// session.
pub fn candles(trades: Stream<Trade>, options: &CandleOptions) -> Stream<Candle> {
    let session = options.session.map(|session| session.in_zone(&options.time_zone));
    let trades = counted(trades, session.clone());
    if let Some(size) = options.bars {
        let deals = trades.key_by(|trade| &trade.symbol).map(Deal::of);
        return deals.process("candles", Bars { size, session, figures: figures() });
    }
    let candles = by_time(trades, options);
    let Some(session) = session.filter(|_| options.interval.to_duration() <= Span::days(1).to_duration()) else {
        return candles;
    };
    // A session's last candle ends with it, and none fills the hours between two.
    candles.flat_map(move |candle| {
        let window_end = candle.window_end.min(session.close(candle.window_start));
        (candle.count > 0 || candle.window_start < window_end).then_some(Candle { window_end, ..candle })
    })
}

fn by_time(trades: Stream<Trade>, options: &CandleOptions) -> Stream<Candle> {
    let offset = options.session.map_or(options.offset, TradingSession::opening);
    let window = Tumbling::new(options.interval).offset(offset).time_zone(options.time_zone.clone());
    // There is no grid for an interval of 0, and the window then refuses the job.
    let grid = Grid::new(options.interval, offset, options.time_zone.clone());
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
    let candles = windows.map(|window| Candle::new(window.key, window.start, window.end, window.value));
    match grid.filter(|_| options.fill) {
        None => candles,
        Some(grid) => candles.key_by(|candle| &candle.symbol).process("fill", Fill { grid, follows: options.follow }),
    }
}
