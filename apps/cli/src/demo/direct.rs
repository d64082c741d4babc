//! Candles from one plain loop over the trades, with no engine, log or cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use keyweir::{ConnectorError, Decimal, Grid, Key, Timestamp};
use keyweir_trading::Trade;
use serde::Deserialize;

use super::feed::Feed;
use super::tape::TapeReader;

/// A candle's end, and its symbol.
pub type CandleId = (Timestamp, Key);

/// What is compared of a candle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Figures {
    pub open: Decimal,
    pub high: Decimal,
    pub low: Decimal,
    pub close: Decimal,
    pub volume: Decimal,
    pub count: u64,
}

impl std::fmt::Display for Figures {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { open, high, low, close, volume, count } = self;
        write!(formatter, "open {open}, high {high}, low {low}, close {close}, volume {volume}, {count} trades")
    }
}

struct Tracked {
    figures: Figures,
    opened: Timestamp,
    closed: Timestamp,
}

/// It reads only as far as it is asked to, so it holds no more than the job does, however long that is suspended.
pub struct Direct {
    tape: TapeReader,
    grid: Grid,
    lag: Duration,
    life: Duration,
    latest: Timestamp,
    has_ended: bool,
    candles: BTreeMap<CandleId, Tracked>,
}

impl Direct {
    pub async fn open(feed: &Feed) -> Result<Self, ConnectorError> {
        let (tape, grid, lag, life) = (feed.tape.open().await?, feed.grid(), feed.lag.to_duration(), feed.life());
        Ok(Self { tape, grid, lag, life, latest: Timestamp::MIN, has_ended: false, candles: BTreeMap::new() })
    }

    fn watermark(&self) -> Timestamp {
        self.latest.saturating_sub(self.lag)
    }

    /// Reads on until every candle that ends by `time` is final, and forgets those that the table no longer has then.
    pub async fn read_to(&mut self, time: Timestamp) -> Result<(), ConnectorError> {
        while !self.has_ended && self.watermark() < time {
            let Some(block) = self.tape.next().await? else {
                self.has_ended = true;
                break;
            };
            block.trades.iter().for_each(|(time, trade)| self.add(trade, *time));
            let expired = self.watermark().min(time).saturating_sub(self.life);
            self.candles = self.candles.split_off(&(expired, Key::default()));
        }
        Ok(())
    }

    fn add(&mut self, trade: &Trade, time: Timestamp) {
        let (end, price, quantity) = (self.grid.window(time).1, trade.price, trade.quantity);
        let is_late = end <= self.watermark();
        self.latest = self.latest.max(time);
        if is_late || price == Decimal::ZERO || !quantity.is_positive() {
            return;
        }
        let figures = Figures { open: price, high: price, low: price, close: price, volume: Decimal::ZERO, count: 0 };
        let first = Tracked { figures, opened: time, closed: time };
        let Tracked { figures, opened, closed } = self.candles.entry((end, trade.symbol.clone())).or_insert(first);
        let Some(volume) = figures.volume.checked_add(quantity) else { return };
        if time < *opened {
            (figures.open, *opened) = (price, time);
        }
        if time >= *closed {
            (figures.close, *closed) = (price, time);
        }
        (figures.high, figures.low) = (figures.high.max(price), figures.low.min(price));
        (figures.volume, figures.count) = (volume, figures.count + 1);
    }

    pub fn candles(&self) -> impl Iterator<Item = (CandleId, Figures)> {
        self.candles.iter().map(|(id, tracked)| (id.clone(), tracked.figures))
    }
}
