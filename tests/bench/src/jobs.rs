//! The three jobs, as Keyweir's users would write them.

use std::path::Path;
use std::time::Duration;

use keyweir::aggregate::{Ohlc, count, ohlc, sum};
use keyweir::format::{Encoding, Syntax};
use keyweir::window::Tumbling;
use keyweir::{Decimal, Key, Node, Pipeline, Timestamp, file};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Job {
    Ohlc,
    Sliding,
    Session,
}

impl Job {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ohlc => "ohlc",
            Self::Sliding => "sliding",
            Self::Session => "session",
        }
    }

    /// Its job file, given the keys of its source and its sink.
    pub fn file(self, source: &str, sink: &str) -> String {
        let window = match self {
            Self::Ohlc => {
                "type = 'tumbling'\nsize = '1m'\nselect = 'first(price) AS open, max(price) AS high, min(price) AS low, \
                 last(price) AS close, sum(quantity) AS volume, count(*) AS count'"
            }
            Self::Sliding => {
                "type = 'sliding'\nsize = '1m'\nslide = '10s'\nselect = 'avg(price) AS avg_price, count(*) AS count'"
            }
            Self::Session => "type = 'session'\ngap = '5m'\nselect = 'count(*) AS count'",
        };
        format!(
            "name = 'bench'\n[[source]]\n{source}\ntime = 'timestamp'\nlag = '5s'\n\
             [[stage]]\ntype = 'filter'\nwhere = 'price > 0 AND quantity > 0'\n\
             [[stage]]\nname = 'windows'\nkey = 'symbol'\n{window}\n\
             [[sink]]\n{sink}\ntime_format = 'unix_ms'\n"
        )
    }
}

/// The keys of a file source or sink.
pub fn file_keys(path: &Path) -> String {
    format!("type = 'file'\npath = '{}'", path.display())
}

/// The keys of a sink that keeps every result.
pub const TABLE: &str = "type = 'table'\nname = 'results'\nkey = ['symbol', 'window_start']";
/// Where a file of results goes, within a run's own folder.
pub const RESULTS: &str = "out/results.jsonl";

#[derive(Serialize, Deserialize)]
struct Trade {
    symbol: String,
    price: Decimal,
    quantity: Decimal,
    timestamp: Timestamp,
}

#[derive(Serialize)]
struct Candle {
    symbol: Key,
    window_start: Timestamp,
    window_end: Timestamp,
    #[serde(flatten)]
    prices: Ohlc,
    volume: Decimal,
    count: u64,
}

/// The candle job from the typed builder, over plain serde types.
#[tokio::main(flavor = "current_thread")]
pub async fn run_typed(input: &Path) -> anyhow::Result<()> {
    let pipeline = Pipeline::new("bench");
    pipeline
        .read(file::source(input).json::<Trade>())
        .event_time(|trade| trade.timestamp, Duration::from_secs(5))
        .filter(|trade| trade.price.is_positive() && trade.quantity.is_positive())
        .key_by(|trade| &trade.symbol)
        .window(Tumbling::minutes(1))
        .aggregate("windows", (ohlc(|trade: &Trade| trade.price), sum(|trade: &Trade| trade.quantity), count()))
        .map(|window| {
            let (prices, volume, count) = window.value;
            Candle { symbol: window.key, window_start: window.start, window_end: window.end, prices, volume, count }
        })
        .write(file::sink(RESULTS).encoding(Encoding::new(Syntax::JsonLines).unix_ms()));
    Node::open("state").await?.submit(pipeline).await?.finished().await?;
    Ok(())
}
