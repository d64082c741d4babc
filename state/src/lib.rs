//! Keyweir's values, keyed state and durable store.
//!
//! This crate is a part of `keyweir`, which is the only supported API.

pub mod codec;
mod key;
mod place;
mod time;

pub use key::{AsKey, Key};
pub use place::Place;
pub use time::*;
