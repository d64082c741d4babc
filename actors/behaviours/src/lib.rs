//! What Keyweir's key groups do with events: windows, aggregates and more.
//!
//! This crate is a part of `keyweir`, which is the only supported API.

pub mod activity;
pub mod aggregate;
mod behaviour;
pub mod bugs;
pub mod builtin;
mod coercion;
mod context;
pub mod display;
pub mod expression;
pub mod harness;
#[cfg(test)]
mod models;
pub mod output;
pub mod query;
mod records;
mod reject;
pub mod rules;
pub mod runner;
pub mod tally;
pub mod window;

pub use aggregate::Aggregate;
pub use behaviour::{Behaviour, Delivery, Settings, Timer};
pub use context::Context;
pub use records::{Change, Side};
pub use reject::{LATE, Reject};
