//! Aggregates: what windows and running stages make of their events.
//!
//! A tuple of up to eight aggregates is an aggregate, and tuples nest. No result depends on the order in which events
//! arrive.

pub(crate) mod accumulators;
mod closures;
mod collections;
mod contract;
pub(crate) mod named;
mod numbers;
mod picks;
mod prices;
pub(crate) mod summary;
mod typed;

pub use closures::custom;
pub use collections::{distinct_count, list, top_n};
pub use contract::Aggregate;
pub use numbers::{average, count, standard_deviation, sum, vwap};
pub use picks::{first, last, max, max_by, min, min_by};
pub use prices::{Ohlc, ohlc};

use crate::Reject;

fn no_events() -> Reject {
    Reject::new("there are no events to aggregate")
}
