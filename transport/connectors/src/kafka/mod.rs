//! Apache Kafka: a source that keeps its offsets in the job's own log, and a sink that writes in transactions.
//!
//! ```
//! # use keyweir_connectors::kafka;
//! #[derive(serde::Deserialize, serde::Serialize)]
//! struct Visit {
//!     page: String,
//!     #[serde(rename(deserialize = "_headers.user"))]
//!     user: String,
//! }
//!
//! let visits = kafka::source("localhost:9092", "visits").json::<Visit>();
//! let by_user = kafka::sink("localhost:9092", "by-user")
//!     .key(|visit: &Visit| visit.user.clone())
//!     .property("compression.type", "zstd");
//! ```

mod batch_size;
mod client;
mod damage;
mod gap;
mod marks;
mod monitor;
pub(crate) mod oauth;
mod position;
mod reader;
mod reports;
mod session;
mod settings;
mod sink;
mod source;
pub(crate) mod topic;
mod writer;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use sink::{KafkaSink, sink};
pub use source::{KafkaSource, SourceBuilder, source};

pub use crate::message::Start;

/// What these locks guard is whole after each statement, so a panic elsewhere leaves it usable.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
