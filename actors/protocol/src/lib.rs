//! Keyweir's state machines: groups, edges, replication and placement.
//!
//! Nothing here sends, writes, sleeps or reads a clock. Inputs are methods, time is an argument (a `Duration` since the
//! node started), and what must be done comes back for the caller to do. This crate is a part of `keyweir`, which is
//! the only supported API.

pub mod assignment;
pub mod detector;
pub mod edge;
pub mod entry;
pub mod format_1;
pub mod machine;
pub mod placement;
pub mod replication;
mod tuning;

pub use keyweir_behaviours::{activity, tally};
pub use tuning::Tuning;

pub use keyweir_behaviours::bugs;
