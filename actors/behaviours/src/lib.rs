//! What Keyweir's key groups do with events: windows, aggregates and more.
//!
//! This crate is a part of `keyweir`, which is the only supported API.

pub mod aggregate;
mod behaviour;
pub mod builtin;
mod context;
pub mod expression;
pub mod harness;
#[cfg(test)]
mod models;
pub mod rules;
pub mod runner;
pub mod showing;
pub mod window;

pub use aggregate::Aggregate;
pub use behaviour::{Behaviour, Delivery, Reject, Settings, Timer};
pub use context::Context;
