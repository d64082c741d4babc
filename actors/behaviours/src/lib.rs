//! What Keyweir's key groups do with events: windows, aggregates and more.
//!
//! This crate is a part of `keyweir`, which is the only supported API.

pub mod aggregate;
mod behaviour;
mod context;
pub mod runner;

pub use aggregate::Aggregate;
pub use behaviour::{Behaviour, Delivery, Reject, Settings, Timer};
pub use context::Context;
