//! One-minute candles from trades that arrive a little out of order.

use std::time::Duration;

use keyweir::aggregate::{ohlc, sum, vwap};
use keyweir::window::Tumbling;
use keyweir::{Decimal, Node, Pipeline, Timestamp, memory, stdout};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Trade {
    symbol: String,
    time: Timestamp,
    price: Decimal,
    quantity: Decimal,
}

#[derive(Serialize)]
struct Candle {
    symbol: String,
    start: Timestamp,
    open: Decimal,
    high: Decimal,
    low: Decimal,
    close: Decimal,
    volume: Decimal,
    vwap: Option<Decimal>,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut trades = Vec::new();
    for (symbol, time, price, quantity) in [
        ("ACME", "2025-03-03T10:00:04Z", "101.5", "2"),
        ("ACME", "2025-03-03T10:00:01Z", "100", "0.5"),
        ("BOLT", "2025-03-03T10:00:30Z", "7.25", "40"),
        ("ACME", "2025-03-03T10:01:02Z", "102", "1"),
        ("ACME", "2025-03-03T10:00:59Z", "99.75", "1.5"),
    ] {
        trades.push(Trade {
            symbol: symbol.into(),
            time: time.parse()?,
            price: price.parse()?,
            quantity: quantity.parse()?,
        });
    }

    let (price, quantity) = (|trade: &Trade| trade.price, |trade: &Trade| trade.quantity);
    let pipeline = Pipeline::new("candles");
    pipeline
        .read(memory::source(trades))
        .event_time(|trade| trade.time, Duration::from_secs(5))
        .filter(|trade| trade.quantity.is_positive())
        .key_by(|trade| &trade.symbol)
        .window(Tumbling::minutes(1))
        .aggregate("minute", (ohlc(price), sum(quantity), vwap(price, quantity)))
        .map(|window| {
            let (prices, volume, vwap) = window.value;
            let (open, high, low, close) = (prices.open, prices.high, prices.low, prices.close);
            Candle { symbol: window.key.to_string(), start: window.start, open, high, low, close, volume, vwap }
        })
        .write(stdout::sink());

    Node::temporary().await?.submit(pipeline).await?.finished().await?;
    Ok(())
}
