//! A sink that posts results in batches.
//!
//! ```
//! # use keyweir_connectors::http;
//! let alerts = http::sink("https://example.com/alerts").header("Authorization", "Bearer secret").batch(100);
//! ```

mod client;
mod reply;
mod sink;

pub use sink::{Body, HttpSink, sink};
