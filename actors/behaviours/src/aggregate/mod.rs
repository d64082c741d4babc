//! Aggregates: what windows and running stages make of their events.

mod contract;

pub use contract::Aggregate;
