//! A WebSocket feed as a source.
//!
//! ```
//! # use keyweir_connectors::{format, message::MessageFormat, websocket};
//! #[derive(serde::Deserialize)]
//! struct Trade {
//!     price: f64,
//! }
//!
//! let trades = websocket::source("wss://example.com/feed")
//!     .send(r#"{"op": "subscribe", "args": ["trades"]}"#)
//!     .format(MessageFormat::json(format::json::<Trade>().records("data")));
//! ```

mod connection;
mod reader;
mod source;

pub use source::{SourceBuilder, WebSocketSource, source};
