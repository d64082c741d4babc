//! A sink that posts results in batches.
//!
//! ```
//! # use keyweir_connectors::http;
//! let alerts = http::sink("https://example.com/alerts").header("Authorization", "Bearer secret").batch(100);
//! ```

mod client;
mod parts;
mod reply;
mod sink;
mod writer;

pub use sink::{Body, HttpSink, sink};
