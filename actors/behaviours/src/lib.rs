//! What Keyweir's key groups do with events: windows, aggregates and more.
//!
//! This crate is a part of `keyweir`, which is the only supported API.
