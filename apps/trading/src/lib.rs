//! Trades to candles, written on the public `keyweir` API alone.
//!
//! ```
//! use keyweir::format::TimeSettings;
//! use keyweir::{Node, Pipeline, file, memory};
//! use keyweir_trading::{CandleOptions, ColumnChoices, TradeFormat, candles};
//!
//! # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
//! let format = TradeFormat {
//!     encoding: Default::default(),
//!     columns: ColumnChoices::default(),
//!     times: TimeSettings::new(),
//!     decimal_mark: None,
//!     layout: Default::default(),
//!     default_symbol: "sample".to_owned(),
//! };
//! let (pipeline, results) = (Pipeline::new("candles"), memory::sink());
//! let trades = pipeline.read(file::source("sample/trades.csv").format(format)).source_time(None);
//! candles(trades, &CandleOptions::default()).write(results.clone());
//!
//! Node::temporary().await?.submit(pipeline).await?.finished().await?;
//! assert_eq!(results.results()[0].symbol, "ACME");
//! # Ok(()) }
//! ```

mod bars;
mod candle;
mod columns;
mod fill;
mod session;
mod stages;
mod trade;
mod unique;

pub use bars::BarSize;
pub use candle::Candle;
pub use columns::ColumnChoices;
pub use session::TradingSession;
pub use stages::{CandleOptions, candles};
pub use trade::{Trade, TradeFormat, symbol_of_file};
